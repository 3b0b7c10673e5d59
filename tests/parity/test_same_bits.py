"""The guarantee, tested by search: random programs give the same bits however they are run.

`PARITY_PROGRAMS=20000 PARITY_SEED=1 pytest tests/parity` searches further.
"""

import os
from unittest import mock

import numpy as np
from hypothesis import HealthCheck, example, given, seed, settings
from hypothesis import strategies as st

import minigraph as mg
from minigraph.fusion import warming
from minigraph.fusion.blocks import InBlocks
from minigraph.testing import evaluate
from tests.parity.programs import OPTIMIZERS, Model, blocks


def in_a_session(model, batches):
    x = mg.placeholder(model.dtype, [None, 3])
    fetches = model.step(x, model.forward)
    mg.global_variables_initializer().run()
    return [mg.get_default_session().run(fetches, {x: batch})[0] for batch in batches]


def fused_in_a_session(model, batches):
    """Even these small arrays count as large, and the plan as hot."""
    with (
        mock.patch.multiple(warming, RUNS=0, SECONDS=-np.inf),
        mock.patch.object(InBlocks, "smallest", 2),
        mock.patch("minigraph.fusion.blocks.BLOCK", 1),
    ):
        return in_a_session(model, batches)


def eagerly(model, batches):
    return [model.step(mg.constant(batch), model.forward)[0] for batch in batches]


def under_function(model, batches):
    signature = [mg.TensorSpec([None, 3], model.dtype)]
    step = mg.function(lambda x: model.step(x, model.forward), signature)
    return [step(batch)[0] for batch in batches]


def with_a_tape_around_function(model, batches):
    forward = mg.function(model.forward)
    return [model.step(mg.constant(batch), forward)[0] for batch in batches]


SESSIONS = in_a_session, fused_in_a_session


def bits(way, block, optimizer, dtype, data_seed):
    random = np.random.default_rng(data_seed)
    sizes = (4, 2) if data_seed % 4 == 3 else (4, 4)
    batches = [random.normal(size=(rows, 3)).astype(dtype) for rows in sizes]
    with mg.Graph().as_default(), mg.Session() if way in SESSIONS else mg.eager_mode():
        model = Model(block, optimizer, dtype)
        results = evaluate(way(model, batches))
        variables = sorted(mg.global_variables(), key=lambda variable: variable.checkpoint_key)
        named = dict(enumerate(mg.nest.flatten(results)))
        named |= {variable.checkpoint_key: variable.eval() for variable in variables}
    return {key: (x.dtype.name, x.shape, x.tobytes().hex()) for key, x in named.items()}


@seed(int(os.environ.get("PARITY_SEED", 0)))
@settings(
    max_examples=int(os.environ.get("PARITY_PROGRAMS", 150)),
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
@example(  # A gradient that is sparse in one branch and dense in the other.
    [
        ("read", 2, 36, 35),
        ("rows", 1, 45, 50),
        ("cond", 2, 35, 34, [("read", 0, 28, 20)], [("binary", 2, 24, 25)]),
        ("cond", 0, 7, 20, [("on_batch", 1, 2, 49)], [("binary", 1, 19, 0)]),
    ],
    0,
    "float32",
    12,
)
@example(  # A sparse gradient that only the untaken branch gives.
    [
        ("rows", 1, 4, 46),
        ("read", 1, 17, 49),
        ("cond", 0, 29, 5, [("unary", 0, 39, 23)], [("on_batch", 1, 38, 44)]),
    ],
    5,
    "float32",
    12,
)
@given(
    blocks(),
    st.integers(0, len(OPTIMIZERS) - 1),
    st.sampled_from(["float32", "float64"]),
    st.integers(0, 20),
)
def test_every_way_to_run_a_program_gives_the_same_bits(block, optimizer, dtype, data_seed):
    expected = bits(eagerly, block, optimizer, dtype, data_seed)
    for way in (*SESSIONS, under_function, with_a_tape_around_function):
        assert bits(way, block, optimizer, dtype, data_seed) == expected, way.__name__
