"""`erf` and `erfc` against the C library's, in units of the last place."""

import math

import numpy as np
import pytest

import minigraph as mg

POINTS = np.concatenate([np.linspace(-7, 7, 40001), np.geomspace(1e-300, 26, 4000)])


@pytest.mark.parametrize(
    ("name", "dtype", "units"),
    [
        ("erf", "float16", 1),
        ("erf", "float32", 3.5),
        ("erf", "float64", 2),
        ("erfc", "float32", 1),
        ("erfc", "float64", 8),
    ],
)
def test_the_error_is_a_few_units_of_the_last_place(name, dtype, units):
    x = POINTS.astype(dtype)
    exact = np.array([getattr(math, name)(each) for each in x.tolist()])
    with mg.eager_mode():
        errors = abs(getattr(mg, name)(x).numpy() - exact)
    assert np.max(errors / np.spacing(abs(exact).astype(dtype))) <= units


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_the_edges_are_exact(dtype):
    x = np.array([0, -0.0, np.inf, -np.inf, np.finfo(dtype).max, np.nan], dtype)
    with mg.eager_mode():
        np.testing.assert_array_equal(mg.erf(x), [0, 0, 1, -1, 1, np.nan])
        np.testing.assert_array_equal(mg.erfc(x), [1, 1, 0, 2, 0, np.nan])
        assert np.signbit(mg.erf(x[:2]).numpy()).tolist() == [False, True]
        assert mg.erf(x[:0]).shape == [0]
        assert abs(mg.erf(np.linspace(3, 7, 9999, dtype=dtype))).max() <= 1
