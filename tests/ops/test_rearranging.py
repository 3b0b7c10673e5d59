"""Images, sorting, counting and scattering: what the conformance cases cannot ask TensorFlow."""

import numpy as np
import pytest

import minigraph as mg
from minigraph.testing import evaluate, run_in_graph_and_eager_modes

IMAGES = np.cos(np.arange(72, dtype=np.float32)).reshape(3, 2, 3, 4, 1)  # Three batches of two.

FUNCTIONS = {
    "bilinear": lambda x: mg.image.resize_bilinear(x, [5, 3], half_pixel_centers=True),
    "nearest": lambda x: mg.image.resize_nearest_neighbor(x, mg.shape(x)[1:3] * 2),
    "resize": lambda x: mg.image.resize(x[0], [6, 6], preserve_aspect_ratio=True),
    "flip": lambda x: mg.image.flip_up_down(mg.image.flip_left_right(x)),
    "pad": lambda x: mg.pad(x, [[0, 0], [3, 0], [mg.shape(x)[0], 1], [0, 0]], "SYMMETRIC"),
    "erf": lambda x: mg.erf(x) * mg.erfc(x),
    "sort": lambda x: mg.sort(x, 1),
    "cumprod": lambda x: mg.cumprod(x, -2, reverse=True),
    "meshgrid": lambda x: mg.add_n(mg.meshgrid(x[0], x[1, 1])),
    "count": lambda x: x * mg.count_nonzero(x > 0, 0, dtype=x.dtype),
    "scatter": lambda x: mg.scatter_nd(mg.argsort(x[:, 0, 0, 0])[:, None], x, mg.shape(x)),
    "confusion": lambda x: mg.confusion_matrix(
        x.ravel() > 0, x.ravel() > 0.5, 2, x.dtype, None, x.ravel()
    ),
    "gather": lambda x: mg.gather(x, mg.argsort(x[:, 0, :, 0]), axis=2, batch_dims=1),
    "index": lambda x: x[mg.range(2), :, x[:, 0, :, 0].argmax(1)] + x[0, :, [-1]],
    "methods": lambda x: x.T.reshape(4, -1).std(0, ddof=1).clip(0.1),
    "switch": lambda x: mg.switch_case(x.argmax() % 3, [lambda: x * x, lambda: -x], lambda: x + 1),
}


@pytest.mark.parametrize("f", FUNCTIONS.values(), ids=FUNCTIONS)
def test_the_transforms_agree_with_each_other_and_the_modes_to_the_bit(f):
    slope = mg.grad(lambda x: mg.sin(f(x)).sum())

    def program(x):
        _, tangent = mg.jvp(lambda x: mg.sin(f(x)).sum(), (x[0],), (x[1],))
        return [mg.vmap(f)(x), mg.vmap(slope)(x), tangent]

    with mg.eager_mode():
        x = mg.constant(IMAGES)
        expected = [[f(row) for row in x], [slope(row) for row in x], (slope(x[0]) * x[1]).sum()]
        eager, traced = evaluate([program(x), mg.function(program)(x)])
    with mg.Graph().as_default(), mg.Session() as session:
        x = mg.placeholder(mg.float32, [None] * 5)
        in_graph = session.run(program(x), {x: IMAGES})
    for right, *results in zip(expected, eager, traced, in_graph, strict=True):
        np.testing.assert_allclose(results[0], np.array(right), atol=1e-5)
        assert len({result.tobytes() for result in results}) == 1


@run_in_graph_and_eager_modes
def test_each_image_is_flipped_or_not_on_its_own():
    mg.set_random_seed(0)
    images = np.tile(np.uint8([[1, 2], [3, 4]])[..., None], [200, 1, 1, 1])
    flips = mg.image.random_flip_left_right, mg.image.random_flip_up_down
    across, down = evaluate([flip(images) for flip in flips])
    for result, flipped in [(across, [2, 1, 4, 3]), (down, [3, 4, 1, 2])]:
        kinds, counts = np.unique(result.reshape(200, 4), axis=0, return_counts=True)
        assert kinds.tolist() == [[1, 2, 3, 4], flipped] and counts.min() > 70
    return across, down, flips[0](images[0], seed=1)


@run_in_graph_and_eager_modes
def test_a_random_crop_is_a_block_from_any_place():
    mg.set_random_seed(0)
    images = np.tile(np.arange(12).reshape(3, 4), [100, 1, 1])
    crops = evaluate(mg.vmap(lambda x: mg.random_crop(x, [2, 2]))(images))
    assert set(crops[:, 0, 0]) == {0, 1, 2, 4, 5, 6}
    assert (crops - crops[:, :1, :1] == [[0, 1], [4, 5]]).all()
    return crops


@run_in_graph_and_eager_modes
def test_gather_can_take_one_element_from_each_row():
    rows = mg.gather([[1, 2], [3, 4]], np.uint8([1, 0]), batch_dims=1)
    assert evaluate(rows).tolist() == [2, 3]


@run_in_graph_and_eager_modes
def test_a_running_product_that_goes_unused_leaves_no_nan_in_the_gradient():
    slopes = mg.grad(lambda x: mg.cumprod(x)[1])(np.float32([2, 3, np.inf, 4]))
    assert evaluate(slopes).tolist() == [3, 2, 0, 0]


@run_in_graph_and_eager_modes
def test_sort_handles_nan_the_lowest_integer_and_no_elements():
    np.testing.assert_array_equal(evaluate(mg.sort([np.nan, 1, -np.inf])), [-np.inf, 1, np.nan])
    assert evaluate(mg.argsort(np.int8([127, -128, 127]))).tolist() == [1, 0, 2]
    assert evaluate(mg.sort(mg.zeros([2, 0]))).shape == (2, 0)


@run_in_graph_and_eager_modes
def test_a_layer_takes_the_orthogonal_initializer_by_name():
    mg.set_random_seed(0)
    layer = mg.layers.Dense(3, kernel_initializer="orthogonal")
    layer(mg.ones([1, 5]))
    evaluate(mg.global_variables_initializer())
    np.testing.assert_allclose(evaluate(layer.kernel.T @ layer.kernel), np.eye(3), atol=1e-6)
    return layer.kernel


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: mg.image.resize_bilinear(x[0], [2, 2]), "must have rank 4"),
        (lambda x: mg.image.resize_bilinear(x, [2, 2], True, None, True), "only one of"),
        (lambda x: mg.image.resize(x, [2, 0]), "must not be below 1"),
        (lambda x: mg.image.resize(x, [2.0, 2.0]), "two integers"),
        (lambda x: mg.image.resize(x, 2), "two integers"),
        (lambda x: mg.image.resize(x, [2, 2], "bicubic"), "ResizeMethod.BILINEAR or"),
        (lambda x: mg.image.flip_up_down(x[0, 0]), "height, width, channels"),
        (lambda x: mg.random_crop(x, [2, 4, 4, 1]), "cannot take the size"),
        (lambda x: mg.random_crop(x, [2, 2]), "cannot take the size"),
        (lambda x: mg.sort(x, 4), "axis 4 is out of range"),
        (lambda x: mg.argsort(x, direction="UP"), "'ASCENDING' or"),
        (lambda x: mg.meshgrid(x, indexing="yx"), "'xy' or 'ij'"),
        (lambda x: mg.scatter_nd([[0], [1]], x, [2, 4, 3, 1]), "must match"),
        (lambda x: mg.scatter_nd([[0], [-1]], x, mg.shape(x)), "index -1 is not in"),
        (lambda x: mg.scatter_nd([[0, 0]], [1], [2]), "too many"),
        (lambda x: mg.confusion_matrix([0, 1], [0]), "labels and predictions must match"),
        (lambda x: mg.gather(x, [[0]], batch_dims=1), "must match"),
        (lambda x: mg.gather(x, [[3], [0]], batch_dims=1), r"index 3 is not in \[0, 3\)"),
        (lambda x: mg.gather(x, [0, 0], batch_dims=2), "batch_dims=2 exceeds"),
        (lambda x: mg.pad(x, [[1, 1]], "REFLECT"), r"\(rank, 2\)"),
        (lambda x: mg.switch_case(0, {1: lambda: x}), "numbered 0, 1, 2"),
        (lambda x: mg.switch_case(0, [x]), "must be a function"),
        (lambda x: mg.switch_case(0.0, [lambda: x]), "one integer"),
    ],
)
@pytest.mark.parametrize("shape", [IMAGES[0].shape, [None] * 4])
@run_in_graph_and_eager_modes
def test_a_mistake_is_explained_at_the_users_line(mistake, message, shape):
    with pytest.raises((TypeError, ValueError, mg.errors.OpError), match=message) as error:
        evaluate(mistake(mg.placeholder_with_default(IMAGES[0], shape)))
    assert f"{__file__}:{mistake.__code__.co_firstlineno}" in str(error.value)
