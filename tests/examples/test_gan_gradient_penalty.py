import numpy as np

from examples import gan_gradient_penalty as gan


def test_the_generated_points_move_onto_the_real_ones():
    assert np.linalg.norm(gan.in_a_graph(0).mean(0) - gan.CENTER) > 1.5
    points = gan.in_a_graph(300)
    np.testing.assert_allclose(points.mean(0), gan.CENTER, atol=0.4)
    np.testing.assert_allclose(points.std(0), gan.SPREAD, atol=0.25)


def test_both_modes_generate_the_same_points():
    np.testing.assert_array_equal(gan.eagerly(30), gan.in_a_graph(30))
