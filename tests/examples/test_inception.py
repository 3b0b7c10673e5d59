import numpy as np

import minigraph as mg
from examples import inception


def test_the_model_has_its_published_size():
    with mg.Graph().as_default():
        logits = inception.inception_v3(mg.placeholder(mg.float32, [None, 299, 299, 3]))
        assert logits.shape.as_list() == [None, 1000]
        assert sum(v.shape.num_elements() for v in mg.global_variables()) == 23_851_784


def test_a_training_step_at_full_size_is_identical_in_both_modes():
    batch = inception.random_batch(2)
    in_graph = inception.step_in_graph(*batch)
    np.testing.assert_equal(inception.step_eagerly(*batch), in_graph)
    assert all(np.isfinite(value).all() for value in in_graph.values())
    started_at_zero = [name for name in in_graph if name.endswith(("beta:0", "moving_mean:0"))]
    assert len(started_at_zero) == 2 * 94 and all(in_graph[name].any() for name in started_at_zero)
