"""What PyTorch's answers in `tests/pytorch` do not cover."""

import re

import numpy as np
import pytest

import minigraph as mg
from minigraph import train
from minigraph.testing import evaluate, run_in_graph_and_eager_modes


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@run_in_graph_and_eager_modes
def test_with_a_zero_gradient_only_the_decay_acts(dtype):
    kernel, bias = mg.Variable(np.ones((1, 1), dtype)), mg.Variable(np.ones(1, dtype))
    optimizer = train.AdamWOptimizer(
        0.5, 0.25, exclude_from_weight_decay=lambda variable: variable.shape.rank < 2
    )
    update = optimizer.apply_gradients([(mg.zeros_like(v), v) for v in (kernel, bias)])
    evaluate(mg.global_variables_initializer())
    evaluate(update)
    assert (evaluate(kernel).item(), evaluate(bias).item()) == (0.875, 1)


@pytest.mark.parametrize("partitioner", [None, mg.fixed_size_partitioner(2)])
def test_training_resumes_from_a_checkpoint(partitioner, tmp_path):
    with mg.Graph().as_default(), mg.Session() as session:
        table = mg.get_variable("table", [4, 2], partitioner=partitioner)
        update = train.AdamWOptimizer(0.1).minimize(mg.reduce_sum(mg.square(table)))
        saver, values = train.Saver(), mg.convert_to_tensor(table)
        session.run(mg.global_variables_initializer())
        session.run(update)
        path = saver.save(session, str(tmp_path / "model"))
        session.run(update)
        expected = session.run(values)
        saver.restore(session, path)
        session.run(update)
        assert session.run(values).tobytes() == expected.tobytes()


@pytest.mark.parametrize(
    ("setting", "value", "error"),
    [
        ("learning_rate", -1, ValueError),
        ("weight_decay", float("nan"), ValueError),
        ("beta2", 1.0, ValueError),
        ("exclude_from_weight_decay", ["bias"], TypeError),
    ],
)
def test_a_bad_setting_is_named(setting, value, error):
    with pytest.raises(error, match=f"{setting} must be"):
        train.AdamWOptimizer(**{setting: value})


def test_the_documented_filter_spares_every_bias_and_normalization():
    [recipe] = re.findall("`(lambda .*)`", train.AdamWOptimizer.__doc__)
    with mg.Graph().as_default(), mg.eager_mode():
        model, x = mg.layers.Sequential(), mg.ones([1, 2, 4])
        model.parts = mg.layers.MultiHeadAttention(2, 3), mg.layers.LayerNormalization([1, 2])
        model.parts[1](model.parts[0](x, x))
        model.set_weights([np.ones(v.shape) for v in model.variables])
        optimizer = train.AdamWOptimizer(0.5, 1.0, exclude_from_weight_decay=eval(recipe))
        optimizer.apply_gradients([(mg.zeros_like(v), v) for v in model.variables])
        after = {(path.split(".")[-1], x.mean()) for path, x in model.state_dict().items()}
    assert after == {("kernel", 0.5), ("bias", 1), ("gamma", 1), ("beta", 1)}
