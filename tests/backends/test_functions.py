"""The Numba back end's own `exp`, `tanh` and their kin."""

import math

import numpy as np
import pytest

import minigraph as mg

EXACT = {
    mg.exp: np.exp,
    mg.log: np.log,
    mg.tanh: np.tanh,
    mg.erf: np.vectorize(math.erf),
    mg.sigmoid: lambda x: 1 / (1 + np.exp(-x)),
    mg.nn.elu: lambda x: np.where(x < 0, np.expm1(x), x),
}


@pytest.fixture(autouse=True)
def on_numba():
    before = mg.get_backend()
    mg.set_backend("numba")
    with mg.eager_mode(), np.errstate(all="ignore"):
        yield
    mg.set_backend(before)


@pytest.mark.parametrize("f", EXACT, ids=lambda f: f.__name__)
def test_it_is_within_four_ulp_over_all_of_float32(f):
    x = np.arange(0, 1 << 32, 9973, dtype=np.uint32).view(np.float32)
    x = np.concatenate([x, np.float32([-0.0, np.inf, -np.inf, 1, 88.72, 88.73, -103.9])])
    x = x[~(x < -87)] if f is mg.sigmoid else x  # There `exp(-x)` overflows, on NumPy too.
    exact, found = EXACT[f](x.astype(float)), f(x).numpy()
    rounded = exact.astype(np.float32)
    is_edge = ~np.isfinite(rounded) | (exact == 0)
    np.testing.assert_array_equal(found[is_edge], rounded[is_edge])
    assert (np.signbit(found) == np.signbit(rounded))[~np.isnan(rounded)].all()
    assert (abs(found - exact) / np.spacing(abs(rounded)))[~is_edge].max() <= 4


@pytest.mark.parametrize("f", EXACT, ids=lambda f: f.__name__)
def test_an_element_has_the_same_bits_alone_as_among_others(f):
    x = np.random.default_rng(0).uniform(0, 3, 37).astype(np.float32)
    assert [f(each).numpy() for each in x] == f(x).numpy().tolist()


def test_a_formula_that_cannot_be_compiled_says_why():
    op = mg.extend.define_op(mg.extend.like_input, mg.extend.FLOAT, name="Wave", elementwise=True)
    mg.extend.formula_for(wave := op(lambda x: np.sin(x)))(wave.kernel)
    with pytest.raises(TypeError, match=r"Wave.*cannot use sin, but only .*tanh"):
        wave(np.float32([1]))
