"""The paths that kernels take only for large inputs, against plain NumPy."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import minigraph as mg
from minigraph.ops import summation


@pytest.fixture(autouse=True)
def eagerly():
    with mg.eager_mode():
        yield


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.uint8, np.int64])
@pytest.mark.parametrize("k", [1, 7, 200])
def test_top_k_of_long_rows_is_the_start_of_a_sort_with_ties_and_nan(dtype, k, random):
    x = random.integers(0, 250, (2, 3, 1000)).astype(dtype)
    x[0, 0] = 3
    if x.dtype.kind == "f":
        x[0, 1, ::100], x[0, 2], x[1, 0, 5:9] = np.nan, np.nan, [np.inf, -np.inf, np.inf, np.nan]
    values, indices = mg.nn.top_k(x, k)
    assert_array_equal(indices, mg.argsort(x, direction="DESCENDING")[..., :k], strict=True)
    assert_array_equal(values, np.sort(x)[..., ::-1][..., :k])


@pytest.mark.parametrize("shape", [(9, 7, 11, 3), (5, 1, 40, 6), (3, 4, 2, 50), (700, 1, 1, 1)])
def test_a_sum_along_outer_axes_rounds_only_once(shape, random):
    x = random.normal(5, 1, shape).astype(np.float32)
    for count, keepdims in itertools.product((1, 2, 3, 4), (False, True)):
        for axes in set(itertools.combinations((0, -3, 2, -1), count)) - {(-1,)}:
            expected = x.sum(axes, np.float64, keepdims=keepdims).astype(np.float32)
            assert_array_equal(mg.reduce_sum(x, axes, keepdims), expected, strict=True)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.int8])
@pytest.mark.parametrize("width", [1, 3, 100])
def test_rows_are_added_in_their_order_however_often_an_index_comes(dtype, width, random):
    indices, rows = random.zipf(1.3, 900) % 50, random.normal(0, 9, (900, width)).astype(dtype)
    table = random.normal(0, 9, (60, width)).astype(dtype)
    np.add.at(expected := table.copy(), indices, rows)
    summation.add_rows(table, indices, rows)
    assert table.tobytes() == expected.tobytes()


@pytest.mark.parametrize("axis", [1, 2, -1])
@pytest.mark.parametrize("count", [0, 5, 90])
def test_the_gradient_of_a_gather_rounds_only_once(axis, count, random):
    x, indices = mg.zeros([20, 30, 31, 32]), random.zipf(1.5, (count, 2)) % 25
    with mg.GradientTape() as tape:
        tape.watch(x)
        y = mg.gather(x, indices, axis=axis)
    upstream, expected = random.standard_normal(y.shape, np.float32), np.zeros(x.shape)
    np.add.at(expected, (*[slice(None)] * (axis % 4), indices), upstream)
    assert_array_equal(tape.gradient(y, x, upstream), expected.astype(np.float32))


@pytest.mark.parametrize("dtype", [np.int8, np.int64])
def test_a_segment_sum_of_wide_rows_drops_negative_ids(dtype, random):
    ids, data = random.integers(-3, 100, 400, dtype), random.standard_normal((400, 90), np.float32)
    np.add.at(expected := np.zeros((120, 90)), ids[ids >= 0], data[ids >= 0])
    assert_array_equal(mg.unsorted_segment_sum(data, ids, 120), expected.astype(np.float32))


@pytest.mark.parametrize("exclusive", [False, True])
@pytest.mark.parametrize("reverse", [False, True])
def test_running_sums_of_wide_rows_are_those_of_each_column(exclusive, reverse, random):
    x = random.standard_normal((2, 9, 600), np.float32)
    by_column = mg.cumsum(x.swapaxes(1, 2), -1, exclusive, reverse).numpy().swapaxes(1, 2)
    assert_array_equal(mg.cumsum(x, -2, exclusive, reverse), by_column)


@pytest.mark.parametrize("shapes", [[(40, 30, 1), (40, 1, 20)], [(200, 1), (3, 1, 100)]])
def test_outer_products_are_numpys(shapes, random):
    a, b = (random.standard_normal(shape, np.float32) for shape in shapes)
    assert_array_equal(mg.matmul(a.mT, b, transpose_a=True), a @ b, strict=True)


@pytest.mark.parametrize(("channels", "inputs", "outputs"), [(6, 1, 6), (3, 1, 6), (6, 2, 9)])
@pytest.mark.parametrize("window", [(3, 5), (2, 3)])
@pytest.mark.parametrize(("strides", "dilations"), [(1, 1), (1, [2, 3]), ([2, 1], 1), ([1, 2], 1)])
def test_groups_and_their_gradients_are_separate_convolutions(
    channels, inputs, outputs, window, strides, dilations, random, monkeypatch
):
    def whole(x, kernel):
        return mg.nn.conv2d(x, kernel, strides, "SAME", dilations=dilations)

    def separately(x, kernel):
        parts = (mg.split(each, channels // inputs, 3) for each in (x, kernel))
        return mg.concat(list(map(whole, *parts)), 3)

    def results(convolve):
        return convolve(x, kernel), *mg.grad(lambda *a: mg.sin(convolve(*a)).sum(), (0, 1))(
            x, kernel
        )

    monkeypatch.setattr("minigraph.ops.convolution._BLOCK", 1000)
    x = mg.constant(random.normal(size=(3, 7, 20, channels)))
    kernel = mg.constant(random.normal(size=(*window, inputs, outputs)))
    for found, expected in zip(results(whole), results(separately), strict=True):
        assert_allclose(found, expected, 1e-10, 1e-10)


@pytest.mark.parametrize("resize", [mg.image.resize_bilinear, mg.image.resize_nearest_neighbor])
@pytest.mark.parametrize("options", [{}, {"align_corners": True}, {"half_pixel_centers": True}])
@pytest.mark.parametrize("size", [[1, 23], [17, 4]])
def test_resizing_gives_the_same_bits_if_the_sizes_are_unknown(resize, options, size, random):
    def step(x, size):
        return resize(x, size, **options)

    x = random.standard_normal((2, 7, 9, 3), np.float32)
    specs = [mg.TensorSpec([None] * 4, mg.float32), mg.TensorSpec([2], mg.int64)]
    found = mg.function(step, input_signature=specs)(x, np.int64(size))
    assert found.numpy().tobytes() == step(x, size).numpy().tobytes()
