import minigraph as mg
from examples import per_example_clipping, physics_informed


def test_the_physics_informed_network_finds_the_solution_of_its_equation():
    with mg.Graph().as_default(), mg.eager_mode():
        assert physics_informed.main() < 0.05


def test_training_with_clipped_gradients_and_noise_still_learns_the_digits():
    with mg.Graph().as_default(), mg.eager_mode():
        assert per_example_clipping.main(200) > 0.9


def test_no_examples_gradient_is_longer_than_the_limit():
    with mg.Graph().as_default(), mg.eager_mode():
        weights = {"hidden": mg.ones([64, 32]) / 64, "output": mg.eye(32, 10)}
        images = mg.ones([2, 64]) * [[1.0], [1e-3]]
        each = mg.vmap(per_example_clipping.clipped_gradient, (None, 0, 0))(
            weights, images, mg.constant([0, 1])
        )
        large, small = mg.vmap(mg.global_norm)(each).numpy()
    assert abs(large - per_example_clipping.LIMIT) < 1e-6
    assert 0 < small < 0.1
