"""Uniform random numbers and dropout's masks, drawn on the GPU, yet the same as the CPU's.

NumPy's generator, PCG64, steps by `state = state * MULTIPLIER + increment`, and any number of such
steps make one step of the same form. So the host only notes the state, and jumps past the numbers.
Each of the GPU's threads then jumps to its own. Other distributions use up a varying count of
numbers, and so are drawn on the host.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import cupy as cp
import numpy as np

from minigraph.backends.cuda.kernels import to_gpu
from minigraph.backends.cuda.launching import blocks_for, each, replaces, require
from minigraph.core import dtypes
from minigraph.core.dtypes import DType
from minigraph.core.op import Kernel, Op, define_op
from minigraph.core.resources import VARIABLE_LOCK, Resources
from minigraph.core.spec import FLOAT, INDEX, SIZES, Array, Spec
from minigraph.graph.plan import Step
from minigraph.ops import random
from minigraph.ops.rules import sizes_in
from minigraph.ops.summation import widen

_WORDS = 8  # Of 64 bits, for each thread. A word makes one float64, or two float32.

_GENERATOR = f"""
    typedef unsigned long long Word;
    struct Wide {{ Word high, low; }};
    auto step = [](Wide a, Wide b, Wide c) {{  // a * b + c, in 128 bits.
        Word a0 = unsigned(a.low), a1 = a.low >> 32, b0 = unsigned(b.low), b1 = b.low >> 32;
        Word middle = a1 * b0 + (a0 * b0 >> 32), other = a0 * b1 + unsigned(middle);
        Word high = a1 * b1 + (middle >> 32) + (other >> 32), low = a.low * b.low + c.low;
        return Wide{{high + a.high * b.low + a.low * b.high + c.high + (low < c.low), low}};
    }};
    const Wide multiplier = {{0x2360ED051FC65DA4, 0x4385DF649FCCF645}};
    const Wide increment = {{Word(start[2]), Word(start[3])}};
    Wide state = {{Word(start[0]), Word(start[1])}}, times = multiplier, plus = increment;
    for (int jump = i * {_WORDS}; jump; jump /= 2) {{
        if (jump % 2) state = step(state, times, plus);
        plus = step(times, plus, plus), times = step(times, times, Wide{{}});
    }}
    for (int word = i * {_WORDS}; word < (i + 1) * {_WORDS}; word++) {{
        state = step(state, multiplier, increment);
        Word bits = state.high ^ state.low, turn = state.high >> 58;
        bits = bits >> turn | bits << (-turn & 63);
"""
_FLOAT64 = "if (word < size) y[word] = (bits >> 11) * 0x1p-53; }"
# The generator may have half a word left over from an earlier draw, which comes first.
_FLOAT32 = """unsigned halves[] = {{unsigned(start[5]), unsigned(bits), unsigned(bits >> 32)}};
        for (int half = word > 0; half < 3; half++) {{
            int at = 2 * word + half - 1 + start[4];
            float uniform = (halves[half] >> 8) * 0x1p-24f;
            if (at >= 0 && at < size) y[at] = {};
        }}
    }}"""


@define_op(lambda *_, **__: Spec(dtypes.int64, (6,)), SIZES, **random.RANDOM_OP)
def _reserve_draws(
    shape: Array, dtype: DType, kind: str, seed: random.Seed, resources: Resources
) -> Array:
    """Return a stream's state, and leave the stream as drawing the numbers would."""
    stream, count = random.stream_for(kind, seed, resources), math.prod(shape.ravel().tolist())
    with VARIABLE_LOCK:
        generator = stream.bit_generator
        before = generator.state
        if dtype is dtypes.float64:
            generator.state = before | {"state": generator.advance(count).state["state"]}
        else:  # The last word is really drawn, since half of it may be left over.
            if (new := count - before["has_uint32"]) > 2:
                generator.advance((new - 1) // 2)
                count = 2 - new % 2
            stream.random(count, np.float32)
    words = [*divmod(before["state"]["state"], 2**64), *divmod(before["state"]["inc"], 2**64)]
    return np.array([*words, before["has_uint32"], before["uinteger"]], np.uint64).view(np.int64)


def _drawn(start: Array, shape: Array, dtype: Any, code: str, **given: Any) -> Array:
    y = cp.empty(shape.tolist(), dtype)
    threads = blocks_for(y.size, _WORDS if dtype == np.float64 else 2 * _WORDS)
    each(threads, _GENERATOR + code, start=to_gpu(start), y=y, size=y.size, **given)
    return y


@define_op(lambda start, shape, dtype: Spec(dtype, sizes_in(shape)), INDEX, SIZES)
def _uniform_from(start: Array, shape: Array, dtype: DType) -> Array:
    if dtype is dtypes.float64:
        return _drawn(start, shape, np.float64, _FLOAT64)
    value = "uniform" if dtype is dtypes.float32 else "floor(uniform * 2048) / 2048"
    return _drawn(start, shape, np.float32, _FLOAT32.format(value)).astype(dtype.numpy, copy=False)


@define_op(lambda start, keep, shape: Spec(dtypes.bool, sizes_in(shape)), INDEX, FLOAT, SIZES)
def _mask_from(start: Array, keep: Array, shape: Array) -> Array:
    require(keep := widen(keep), "x[i] > 0 && x[i] <= 1", random.require_probability)
    return _drawn(start, shape, np.bool_, _FLOAT32.format("uniform < keep[0]"), keep=keep)


replaces(_mask_from)(_mask_from.kernel)


# A draw is two ops: the host's, and one that a CUDA graph can hold. `run` calls them.


def _uniform(run: Callable[..., Any], shape: Any, **options: Any) -> Any:
    start = run(_reserve_draws, shape, kind="RandomUniform", **options)
    return run(_uniform_from, start, shape, dtype=options["dtype"])


def _mask(run: Callable[..., Any], x: Any, keep: Any, noise: Any, **options: Any) -> Any:
    start = run(_reserve_draws, noise, dtype=dtypes.float32, kind="Dropout", **options)
    return run(_mask_from, start, keep, noise)


def _run_kernel(op: Op, *arrays: Array, **attributes: Any) -> Array:
    return op.kernel(*arrays, **attributes)


DRAWS: dict[Op, Kernel] = {random.random_uniform_op: _uniform, random.dropout_mask: _mask}
for _op, _draw in DRAWS.items():
    replaces(_op)(functools.partial(_draw, _run_kernel))


class EarlyDraw:
    """A draw that goes before a graph, though `position` of the graph's steps came first.

    If one of those fails, the CPU would not have drawn, and so the numbers are put back.
    """

    def __init__(self, step: Step, position: int) -> None:
        self.position, kernel = position, step.runnable()

        def noting(*arrays: Array, **options: Any) -> Any:
            kind = options.get("kind", step.op.name)
            self._stream = random.stream_for(kind, options["seed"], options["resources"])
            self._state = self._stream.bit_generator.state
            return kernel(*arrays, **options)

        step.kernel = noting

    def take_back(self) -> None:
        self._stream.bit_generator.state = self._state
