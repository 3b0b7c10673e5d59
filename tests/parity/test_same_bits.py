"""The guarantee, tested by search: random programs give the same bits however run, or are refused.

`PARITY_PROGRAMS=20000 PARITY_SEED=1 pytest tests/parity` searches further.
"""

import os

from hypothesis import HealthCheck, assume, event, example, given, seed, settings
from hypothesis import strategies as st

from tests.parity.programs import OPTIMIZERS, random_block
from tests.parity.ways import (
    SESSIONS,
    agree,
    bits,
    eagerly,
    replayed_eagerly,
    under_function,
    with_a_tape_around_function,
)


@st.composite
def blocks(draw):
    return random_block(lambda options: draw(st.sampled_from(options)))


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
    program = block, optimizer, dtype, data_seed
    assume(expected := bits(eagerly, *program))
    for way in (*SESSIONS, replayed_eagerly, under_function, with_a_tape_around_function):
        found = bits(way, *program)
        event(f"{way.__name__} {'ran' if found else 'refused'}")
        assert found is None or agree(found, expected), way.__name__
