"""The compiled matrix product, in each of its forms, against float64."""

import itertools

import numpy as np
import pytest

import minigraph as mg
from minigraph.extend import Spec, find_op

RNG = np.random.default_rng(0)


def kernels(op, arrays, attributes):
    specs = [Spec(mg.as_dtype(x.dtype), x.shape) for x in arrays]
    before = mg.get_backend()
    mg.set_backend("numba")
    try:
        return find_op(op).prepare(specs, attributes).kernel, find_op(op).kernel
    finally:
        mg.set_backend(before)


@pytest.mark.parametrize("batches", [((), ()), ((3, 2), (3, 2)), ((5,), ()), ((), (5,))])
@pytest.mark.parametrize("sizes", [(67, 80, 83), (64, 96, 48), (9, 2500, 13), (900, 1, 32)])
def test_batched_and_transposed_products(batches, sizes):
    a = RNG.standard_normal((*batches[0], *sizes[:2]), np.float32)
    b = RNG.standard_normal((*batches[1], *sizes[1:]), np.float32)
    for flip_a, flip_b in itertools.product([False, True], repeat=2):
        arrays = [x.mT.copy() if flip else x for x, flip in ((a, flip_a), (b, flip_b))]
        flags = {"transpose_a": flip_a, "transpose_b": flip_b}
        compiled, plain = kernels("MatMul", arrays, flags)
        assert compiled is not plain
        np.testing.assert_allclose(compiled(*arrays, **flags), a.astype(float) @ b, atol=5e-4)


def test_one_row_is_left_to_blas():
    compiled, plain = kernels("MatMul", [np.ones((1, 768), "f"), np.ones((768, 768), "f")], {})
    assert compiled is plain


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
@pytest.mark.parametrize("strides", [(2, 2), (3, 1), (2, 4), (9, 9)])
@pytest.mark.parametrize("window", [(1, 1), (3, 3), (2, 5)])
def test_a_transposed_convolution_in_phases(window, strides, padding):
    x, kernel = np.zeros((2, 7, 8, 3), "f"), RNG.standard_normal((*window, 3, 4), np.float32)
    results, before = [], mg.get_backend()
    with mg.eager_mode():
        y = RNG.standard_normal(mg.nn.conv2d(x, kernel, strides, padding).shape, np.float32)
        for backend in ("numpy", "numba"):
            mg.set_backend(backend)
            results.append(mg.nn.conv2d_transpose(y, kernel, x.shape, strides, padding))
        mg.set_backend(before)
    np.testing.assert_allclose(*results, atol=1e-5)
