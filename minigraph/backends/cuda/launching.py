"""Compiling and launching CUDA C, and checking values without waiting for the GPU.

A kernel is written here as its body alone. Its parameters follow from the arguments that it is
launched with. Sizes are arguments too, so that one compiled kernel serves every shape.
"""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import cupy as cp
import numpy as np

from minigraph.core.op import Function
from minigraph.core.spec import Array
from minigraph.graph.operation import Operation
from minigraph.graph.plan import Step
from minigraph.ops.summation import require_in_range, twins

Check = Callable[[Array], None]  # It raises, on the host, if an element is at fault.

THREADS = 256  # In a block, of every kernel.
PROCESSORS = 132  # That work is cut up for. Asking the card would change the order of sums.
_MOST_ELEMENTS = 2**31 - 2**20  # Kernels count in `int`, and their last threads count a little on.
_MOST_TOGETHER = 24  # Launches. All their arguments must fit in 4 KB.

C_TYPES = {
    "f4": "float", "f8": "double", "b1": "bool", "i1": "signed char", "i2": "short", "i4": "int",
    "i8": "long long", "u1": "unsigned char", "u2": "unsigned short",
    "f2": "unsigned short",  # It can only be copied.
}  # fmt: skip

_PRELUDE = """\
// A GPU divides slowly, so a size brings along the multiplier that divides by it.
struct Size { int n; unsigned multiplier, shift; operator int() const { return n; } };
inline int operator/(int i, Size size) { return (__umulhi(i, size.multiplier) + i) >> size.shift; }
inline int operator%(int i, Size size) { return i - i / size * size.n; }
// A number from the host travels as an argument, and is read as if it were an array.
template <class T> struct One { T value; T operator[](int) const { return value; } };
"""
_SIZE = np.dtype([("n", "i4"), ("multiplier", "u4"), ("shift", "u4")])
# Without the first, a product and a sum might round as one when they are fused, but not when alone.
_OPTIONS = "--fmad=false", "-default-device"


@functools.cache
def c_type(dtype: np.dtype) -> str:
    return C_TYPES[dtype.str[1:]]


@functools.lru_cache(4096)
def _size(n: int) -> Array:
    shift = max(n - 1, 0).bit_length()
    return np.array((n, 2**32 * (2**shift - n) // n + 1 if n else 0, shift), _SIZE)


@functools.cache
def _compiled(body: str, names: tuple[str, ...], types: tuple[str, ...]) -> cp.RawKernel:
    parameters = ", ".join(map("{} {}".format, types, names))
    head = f'extern "C" __global__ void __launch_bounds__({THREADS}) run({parameters})'
    return cp.RawKernel(f"{_PRELUDE}{head} {{\n{body}\n}}", "run", _OPTIONS)


def launch(blocks: int, body: str, /, **arguments: Any) -> None:
    """Run `body` in so many blocks. An argument is a GPU's array, a NumPy scalar, or a size."""
    types, values = [], []
    for x in arguments.values():
        if type(x) is int:
            types.append("Size")
            x = _size(x)
        elif isinstance(x, cp.ndarray):
            if x.size > _MOST_ELEMENTS:
                raise ValueError(f"a GPU's tensor holds at most {_MOST_ELEMENTS:,} elements")
            types.append(c_type(x.dtype) + " *__restrict__")
            x = x if x.flags.c_contiguous else x.copy()
        else:
            types.append(f"One<{c_type(x.dtype)}>")
            x = x[()]
        values.append(x)
    if blocks:
        _compiled(body, tuple(arguments), tuple(types))((blocks,), (THREADS,), tuple(values))


def blocks_for(count: int, each: int = THREADS) -> int:
    return -(-count // each)


def each(count: int, body: str, /, **arguments: Any) -> None:
    """Run `body` in one thread for each `i` below `count`."""
    if recording and (jobs := recording[-1].jobs) is not None:
        jobs.append((count, body, arguments))
    else:
        start = f"int i = blockIdx.x * {THREADS} + threadIdx.x;\nif (i >= count) return;\n"
        launch(blocks_for(count), start + body, count=count, **arguments)


@dataclass
class Recording:
    """What kernels need to know while a CUDA graph is being captured."""

    fault: Array  # The number of the first check that failed, or 0; and the value at fault.
    step: Step  # Whose kernel is running.
    checks: list[tuple[Operation, np.dtype, Check]] = field(default_factory=list)
    jobs: list[tuple[int, str, dict[str, Any]]] | None = None  # Those that `together` holds back.


recording: list[Recording] = []  # One at most. Only the thread with the variables' lock looks.


@contextmanager
def together() -> Iterator[None]:
    """Make one launch of a block's calls of `each`, none of which may need another's result."""
    jobs = recording[-1].jobs = []
    try:
        yield
    finally:
        recording[-1].jobs = None
    for first in range(0, len(jobs), _MOST_TOGETHER):
        code, merged, blocks = "", dict[str, Any](), 0
        for n, (count, body, arguments) in enumerate(jobs[first : first + _MOST_TOGETHER]):
            end = blocks + blocks_for(count)
            arguments = {"count": count, "start": blocks, "end": end, **arguments}
            code += f"""if (blockIdx.x < end_{n}.n) {{
                {" ".join(f"auto {name} = {name}_{n};" for name in arguments)}
                int i = (blockIdx.x - start.n) * {THREADS} + threadIdx.x;
                if (i < count) {{ {body} }}
                return; }}\n"""
            merged |= {f"{name}_{n}": x for name, x in arguments.items()}
            blocks = end
        launch(blocks, code, **merged)


def require(x: Array, is_fine: str, check: Check, **arguments: Any) -> None:
    """Do `check(x)`, which raises on the host unless the C code `is_fine` holds for each `x[i]`.

    A CUDA graph cannot stop. It notes the first fault, and `check` sees that after the run.
    """
    if not (recording and isinstance(x, cp.ndarray)):
        return check(cp.asnumpy(x))
    state = recording[-1]
    state.checks.append((state.step.operation, x.dtype, check))
    body = f"""__shared__ int first;
        if (!threadIdx.x) first = count;
        __syncthreads();
        for (int i = threadIdx.x; i < count; i += {THREADS}) if (!({is_fine})) atomicMin(&first, i);
        __syncthreads();
        if (threadIdx.x || (number > 1 && fault[0])) return;
        fault[0] = first < count ? number.n : 0;
        if (first < count) *({c_type(x.dtype)} *)(fault + 1) = x[first];"""
    launch(1, body, x=x, count=x.size, number=len(state.checks), fault=state.fault, **arguments)


def fault() -> Array | np.int64:
    """A kernel that writes a variable does nothing if `fault[0]`, as the CPU would have stopped."""
    return recording[-1].fault if recording and recording[-1].checks else np.int64(0)


def replaces(*originals: Callable[..., object]) -> Callable[[Function], Function]:
    """Register the GPU's *twin* of some ops' kernels, or of functions that those call.

    An op's twin gets an input of rank 0 where it is, since `launch` takes it from there.
    """

    def register(twin: Function) -> Function:
        twins.update(dict.fromkeys(originals, twin))
        return twin

    return register


@replaces(require_in_range)
def _(indices: Array, size: int, what: str = "index") -> None:
    check = functools.partial(require_in_range, size=size, what=what)
    require(indices, "x[i] >= 0 && x[i] < size[0]", check, size=np.int64(size))
