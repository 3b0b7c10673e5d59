"""Special functions, scatters and factors give PyTorch's values, and its first two derivatives."""

import json

import numpy as np
import pytest

import minigraph as mg
from minigraph import linalg
from minigraph.testing import evaluate
from tests.pytorch.record_functions import ANSWERS, IDS, INPUT, PLACES, TAILS

RECORDED = json.loads(ANSWERS.read_text("utf-8"))


def flat(parts):
    return mg.concat([part.ravel() for part in parts], 0)


def singular_parts(x):
    s, u, v = linalg.svd(x)
    return flat([s, u**2, v**2, u @ v.T])


FUNCTIONS = {
    **{name: getattr(mg.math, name) for name in ("atan", "sinh", "cosh", "asinh", "lgamma")},
    "asin": lambda x: mg.asin(x / 3),
    "acos": lambda x: mg.acos(x / 3),
    "atanh": lambda x: mg.atanh(x / 3),
    "acosh": lambda x: mg.acosh(x + 4),
    "digamma": lambda x: mg.digamma(x + 3),
    "log_sigmoid": mg.log_sigmoid,
    "atan2": lambda x: mg.atan2(x, x[0, ::-1]),
    "segment max": lambda x: mg.math.unsorted_segment_max(x, IDS, 3),
    "segment mean": lambda x: mg.math.unsorted_segment_mean(x, IDS, 3),
    "scatter update": lambda x: mg.tensor_scatter_nd_update(x, PLACES, x[0, :3] ** 2),
    "scatter add": lambda x: mg.tensor_scatter_nd_add(x, PLACES // 2, x[0, :3] ** 2),
    "repeat": lambda x: mg.repeat(x, 2, 1),
    "repeat each": lambda x: mg.repeat(x, [2, 0, 3], 0),
    "roll": lambda x: mg.roll(x, [1, -6], [0, 1]),
    "slogdet": lambda x: mg.multiply(*linalg.slogdet(x[:, :3])),
    "lower solve": lambda x: linalg.triangular_solve(x[:, :3], x[:, 2:]),
    "upper solve": lambda x: linalg.triangular_solve(x[:, :3], x[:, 2:], lower=False),
    "singular values": lambda x: linalg.svd(x, compute_uv=False),
    "wide svd": singular_parts,
    "tall svd": lambda x: singular_parts(x.T),
    "square svd": lambda x: singular_parts(x[:, :3]),
    "wide qr": lambda x: flat(linalg.qr(x)),
    "tall qr": lambda x: flat(linalg.qr(x.T)),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_it_gives_pytorchs_answers_with_the_same_bits_however_little_is_known(name):
    function = FUNCTIONS[name]
    first = mg.grad(lambda x: mg.sin(function(x)).sum())

    def answers(x):
        return [function(x), first(x), mg.grad(lambda x: mg.square(first(x)).sum())(x)]

    with mg.eager_mode():
        eager = evaluate(answers(mg.constant(INPUT)))
        others = [evaluate(mg.function(answers)(INPUT))]
    for result, answer in zip(eager, RECORDED[name], strict=True):
        # PyTorch's own slope of digamma has only 9 digits.
        tolerance = 1e-8 if name.endswith("gamma") else 1e-11
        np.testing.assert_allclose(result, answer, tolerance, tolerance)
    for shape in [None, None], None:
        with mg.Graph().as_default(), mg.Session() as session:
            x = mg.placeholder(mg.float64, shape)
            others.append(session.run(answers(x), {x: INPUT}))
    for results in others:
        assert [y.tobytes() for y in results] == [y.tobytes() for y in eager]


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-6), (np.float64, 1e-12)])
@pytest.mark.parametrize("name", TAILS)
def test_a_function_and_its_slope_keep_their_digits_in_the_tails(name, dtype, tolerance):
    function, (value, slope) = getattr(mg.math, name), RECORDED[f"tails of {name}"]
    with mg.eager_mode():
        x = mg.constant(np.float32(TAILS[name]), dtype)
        found = evaluate([function(x), mg.grad(lambda x: function(x).sum())(x)])
    tiny = np.finfo(dtype).tiny
    np.testing.assert_allclose(found[0], value, tolerance, tiny)
    np.testing.assert_allclose(found[1], slope, max(tolerance, 1e-8 * (name == "digamma")), tiny)
