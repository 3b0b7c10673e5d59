"""The ways to run a program of `programs.py`, and the bits that each gives."""

from unittest import mock

import numpy as np

import minigraph as mg
from minigraph.backends.groups import InBlocks
from minigraph.testing import evaluate
from tests.hot import at_once
from tests.parity.programs import Model


def in_a_session(model, batches):
    x = mg.placeholder(model.dtype, [None, 3])
    fetches = model.step(x, model.forward)
    mg.global_variables_initializer().run()
    return [mg.get_default_session().run(fetches, {x: batch})[0] for batch in batches]


def fused_in_a_session(model, batches):
    """Even these small arrays count as large, and the plan as hot."""
    with (
        at_once(),
        mock.patch.object(InBlocks, "smallest", 2),
        mock.patch("minigraph.backends.groups.BLOCK", 1),
    ):
        return in_a_session(model, batches)


def eagerly(model, batches):
    return [model.step(mg.constant(batch), model.forward)[0] for batch in batches]


def replayed_eagerly(model, batches):
    with at_once(eager_runs=0):
        return eagerly(model, batches)


def under_function(model, batches):
    signature = [mg.TensorSpec([None, 3], model.dtype)]
    step = mg.function(lambda x: model.step(x, model.forward), signature)
    return [step(batch)[0] for batch in batches]


def with_a_tape_around_function(model, batches):
    forward = mg.function(model.forward)
    return [model.step(mg.constant(batch), forward)[0] for batch in batches]


SESSIONS = in_a_session, fused_in_a_session

# One way may refuse a program that another runs, but only for one of these reasons.
FIXES = [
    "Look the rows up in `1 * variable`",
    "call its layer once, before the cond",
    "Make the variable before that op",
    "make the variable first, then assign to it",
    "Leave it None",
    "watch before it",
    "Ask for the gradient after the loop",
    "give it with set_shape",
    "make layer objects outside the step",  # One line makes all the late variables.
]


def bits(way, *program, **options):
    """Return the bits of the results and the variables, or None if the program is refused."""
    try:
        return _bits(way, *program, **options)
    except (ValueError, mg.errors.InvalidArgumentError) as error:
        if not any(fix in str(error) for fix in FIXES):
            raise
        return None


def agree(found, eager):
    """Eager mode has not made the variables, or the slots, that no step has needed."""
    return {key: found.get(key) for key in eager} == eager


def _bits(way, block, optimizer, dtype, data_seed, steps=2):
    random = np.random.default_rng(data_seed)
    sizes = (4, 2) if data_seed % 4 == 3 else (4, 4)
    batches = [random.normal(size=(rows, 3)).astype(dtype) for rows in (sizes * steps)[:steps]]
    with mg.Graph().as_default(), mg.Session() if way in SESSIONS else mg.eager_mode():
        model = Model(block, optimizer, dtype)
        results = evaluate(way(model, batches))
        named = dict(enumerate(mg.nest.flatten(results)))
        named |= {name: variable.eval() for name, variable in model.state().items()}
    return {key: (x.dtype.name, x.shape, x.tobytes().hex()) for key, x in named.items()}
