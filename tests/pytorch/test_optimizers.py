"""AdamW and the warm-up give PyTorch's values, and the same bits in all three modes."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import minigraph as mg
from minigraph import train
from minigraph.testing import evaluate
from tests.pytorch import record_optimizers as cases
from tests.pytorch.record_optimizers import DECAY, RATE, START, STEPS, WARMUP

ANSWERS = json.loads(cases.ANSWERS.read_text("utf-8"))
SCHEDULES = {
    "warm-up": lambda rate, step: train.linear_warmup(rate, step, WARMUP, 0.1),
    "warm-up times decay": lambda rate, step: train.linear_warmup(
        train.exponential_decay(rate, step, 1, 0.8), step, WARMUP, 0.1
    ),
    "warm-up, then cosine": lambda rate, step: train.linear_warmup(
        rate, step, WARMUP, 0.1, then=lambda rate, step: train.cosine_decay(rate, step, DECAY)
    ),
}


def in_all_modes(program):
    """`program(run)` does each step as `run(function, *arguments)`. Return its one result."""

    def in_a_session(function, *arguments):
        fetches = function(*arguments)
        evaluate([v.initializer for v in mg.global_variables() if v not in ready])
        ready.update(mg.global_variables())
        return evaluate(fetches)

    with mg.Graph().as_default(), mg.Session():
        ready = set()
        results = [program(in_a_session)]
    for wrap in (lambda function: function, mg.function):
        with mg.Graph().as_default(), mg.eager_mode():
            results.append(program(lambda f, *arguments, wrap=wrap: wrap(f)(*arguments)))
    assert len({np.array(result).tobytes() for result in results}) == 1
    return np.array(results[0])


@pytest.mark.parametrize("name", SCHEDULES)
def test_a_warm_up_has_pytorchs_rates(name):
    def program(run):
        step = mg.Variable(0)
        rate = SCHEDULES[name](RATE, step)

        def advance():
            return rate() if callable(rate) else rate, step.assign_add(1)

        return [run(advance)[0] for _ in range(STEPS)]

    assert_allclose(in_all_modes(program), ANSWERS[name], rtol=2e-6)


@pytest.mark.parametrize("backend", ["numpy", "numba"], indirect=True)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-6), (np.float64, 1e-13)])
@pytest.mark.parametrize("case", cases.SETTINGS)
def test_adamw_takes_pytorchs_steps(case, dtype, tolerance, backend):
    def program(run):
        variables = [mg.Variable(START.astype(dtype)) for _ in range(2)]
        step, settings = mg.Variable(0), dict(cases.SETTINGS[case])
        if dtype is np.float64:  # Python's numbers would be rounded to float32.
            defaults = {"learning_rate": 0.001, "weight_decay": 0.01, "epsilon": 1e-8}
            defaults |= {"beta1": 0.9, "beta2": 0.999}
            settings = {key: np.float64(x) for key, x in (defaults | settings).items()}
        if case == "scheduled":
            rate = settings["learning_rate"]
            settings["learning_rate"] = SCHEDULES["warm-up, then cosine"](rate, step)
        if case == "second is exempt":
            settings["exclude_from_weight_decay"] = lambda variable: variable is variables[1]
        optimizer = train.AdamWOptimizer(**settings)

        def apply(grads):
            return optimizer.apply_gradients(zip(grads, variables, strict=True), step)

        for number in range(STEPS):
            grads = [x if x is None else x.astype(dtype) for x in cases.gradients(case, number)]
            if case == "sparse":  # Each row that is not zero comes in two halves.
                rows = np.tile(np.flatnonzero(grads[0][:, 0]), 2)
                grads[0] = mg.IndexedSlices(grads[0][rows] / 2, rows)
            run(apply, grads)
        return [variable.eval() for variable in variables]

    assert_allclose(in_all_modes(program), ANSWERS[f"{case}, {dtype.__name__}"], rtol=tolerance)
