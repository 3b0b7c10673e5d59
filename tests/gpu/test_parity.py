"""A short search for programs whose bits differ between the ways to run them on the GPU.

`PARITY_PROGRAMS=2000 pytest tests/gpu/test_parity.py` searches further.
"""

import os
import random

import numpy as np
import pytest

from tests.parity.programs import OPTIMIZERS, random_block
from tests.parity.ways import (
    SESSIONS,
    agree,
    bits,
    eagerly,
    under_function,
    with_a_tape_around_function,
)


def values(way, *program):
    """The bits of a NaN are not promised."""
    found = bits(way, *program, steps=3) or {}
    arrays = {key: np.frombuffer(bytes.fromhex(x), dtype) for key, (dtype, _, x) in found.items()}
    return {
        key: (found[key][:2], np.where(x == x, x, np.nan).tobytes()) for key, x in arrays.items()
    }


@pytest.mark.parametrize("seed", range(int(os.environ.get("PARITY_PROGRAMS", 24))))
def test_every_way_to_run_a_program_gives_the_same_bits(seed, hot):
    dtype = "float64" if seed % 5 == 4 else "float32"
    program = random_block(random.Random(seed).choice), seed % len(OPTIMIZERS), dtype, seed
    expected = values(eagerly, *program)
    for way in (SESSIONS[0], under_function, with_a_tape_around_function):
        found = values(way, *program)  # Nothing, if the program is refused.
        assert not found or agree(found, expected), way.__name__
