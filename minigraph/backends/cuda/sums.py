"""Sums across many threads, in an order that follows from the shapes alone; and batch norm.

Atomic additions would be simpler, but they round in whatever order the threads arrive.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import cupy as cp
import numpy as np
from numpy.typing import DTypeLike

from minigraph.backends.cuda import launching
from minigraph.backends.cuda.kernels import to_gpu
from minigraph.backends.cuda.launching import PROCESSORS, THREADS, blocks_for, each, replaces
from minigraph.core.op import Kernel, Op
from minigraph.core.spec import Array
from minigraph.ops import normalization, reductions
from minigraph.ops.reductions import Axes
from minigraph.ops.summation import add_up, extreme, widen


def _power_of_two(least: int) -> int:
    return 1 << max(least - 1, 0).bit_length()


def sums(
    count: int, length: int, side_by_side: int, terms: Sequence[str], finish: str, /, **given: Any
) -> None:
    """For each `c` below `count`, add up `terms` of `r` below `length`, and then do `finish`.

    That gets the sums in float64, as `s[0]`, `s[1]` and so on. A block takes some `c`s across and
    some `r`s down; `side_by_side` says how many `c`s are neighbors in memory. A long sum is cut
    into chunks for several blocks, and a second launch adds those up.
    """
    across = min(_power_of_two(side_by_side), 8 if count < 8 * PROCESSORS else 32)
    across = max(across, THREADS // _power_of_two(blocks_for(length, 4)))
    down, strips = THREADS // across, blocks_for(count, across)
    chunks = min(length // (8 * down), 4 * PROCESSORS // max(strips, 1))
    each_sum = f"for (int k = 0; k < {len(terms)}; k++)"
    if length <= 32 * down or chunks < 2:
        chunks, last = 1, finish
    else:
        given["parts"] = cp.empty((chunks, len(terms), count), np.float64)
        last = f"{each_sum} parts[(chunk * {len(terms)} + k) * count + c] = s[k];"
    body = f"""__shared__ double tree[{len(terms)}][{THREADS}];
        int t = threadIdx.x, level = t / across, down = {THREADS} / across;
        int c = int(blockIdx.x) % strips * across + t % across, chunk = int(blockIdx.x) / strips;
        double s[{len(terms)}] = {{}};
        #pragma unroll 4
        for (int r = chunk * down + level; r < (c < count ? length.n : 0); r += chunks * down) {{
            {" ".join(f"s[{k}] += {term};" for k, term in enumerate(terms))} }}
        for (int half = down / 2; half; half /= 2) {{
            if (level / half == 1) {each_sum} tree[k][t] = s[k];
            __syncthreads();
            if (level < half) {each_sum} s[k] += tree[k][t + half * across];
        }}
        if (level == 0 && c < count) {{ {last} }}"""
    sizes = {"count": count, "length": length, "across": across, "strips": strips, "chunks": chunks}
    launching.launch(strips * chunks, given.pop("prelude", "") + body, **sizes, **given)
    if chunks > 1:
        parts = [f"parts[(r * {len(terms)} + {k}) * count + c]" for k in range(len(terms))]
        sums(count, chunks, count, parts, finish, **given)


def _summed(
    x: Array, axes: Axes, keepdims: bool, dtype: DTypeLike, term: str = "{}", divisor: int = 1
) -> Array:
    """Add up `term` of each element. Each run of neighboring axes takes a pass, the last first."""
    gone = set(range(x.ndim)) if axes is None else {axis % x.ndim for axis in axes}
    shape = [1 if k in gone else n for k, n in enumerate(x.shape) if keepdims or k not in gone]
    runs = [[1, 1]]  # Each is the size that is kept, and the size after it that is added up.
    for axis, size in enumerate(x.shape):
        if axis not in gone and size != 1 and runs[-1][1] != 1:
            runs.append([1, 1])
        runs[-1][axis in gone] *= size
    inner = runs.pop()[0] if len(runs) > 1 and runs[-1][1] == 1 else 1
    x = widen(x)
    while runs:
        kept, length = runs.pop()
        count = math.prod(map(math.prod, runs)) * kept * inner
        y = cp.empty(count, np.float64 if runs else dtype)
        terms = [term.format("x[(c / inner * length + r) * inner + c % inner]")]
        given = {"x": x, "y": y, "inner": inner, "divisor": np.float64(1 if runs else divisor)}
        sums(count, length, inner, terms, "y[c] = s[0] / divisor[0];", **given)
        x, inner, term = y, inner * kept, "{}"
    return x.reshape(shape)


@replaces(add_up)
def _(x: Array, axes: Axes, keepdims: bool = False) -> Array:
    if x.dtype.kind != "f":
        return x.sum(axes, x.dtype, keepdims=keepdims)
    return _summed(x, axes, keepdims, np.promote_types(x.dtype, np.float32))


def _reduce(op: Op, x: Array, axes: Axes, keepdims: bool) -> Array:
    if (x := to_gpu(x)).dtype != np.float32:  # No sum of float32 overflows in float64.
        return op.kernel(x, axes, keepdims)
    count = math.prod(x.shape if axes is None else [x.shape[axis] for axis in axes])
    divisor = count if op is reductions.reduce_mean_op else 1
    return _summed(x, axes, keepdims, x.dtype, divisor=divisor)


for _op in reductions.reduce_sum_op, reductions.reduce_mean_op:
    replaces(_op)(functools.partial(_reduce, _op))


@replaces(reductions.euclidean_norm_op)
def _(x: Array, axes: Axes, keepdims: bool) -> Array:
    if (x := to_gpu(x)).dtype != np.float64:
        return cp.sqrt(_summed(x, axes, keepdims, np.float64, "double({0}) * {0}"))
    largest = extreme(abs(x), True, axes, True)  # In units of it, no square overflows.
    unit = cp.where(cp.isfinite(largest) & (largest > 0), largest, 1)
    lengths = cp.sqrt(_summed(x / unit, axes, keepdims, np.float64, "{0} * {0}"))
    return lengths * unit.reshape(lengths.shape)


# Batch norm, with the channels last. Any other layout, and float16, run the ops' own kernels.

_HERE = "[r * count + c]"
_INVERSE = "(1 / sqrt(variance[c] + epsilon[0]))"
_NORMALIZE = f"int c = i % channels; y[i] = (x[i] - mean[c]) * (gamma[c] * {_INVERSE}) + beta[c];"


def _batch_norm(op: Op, *names: str) -> Callable[[Kernel], None]:
    """Register a function of the inputs, by name, with the numbers of rows and channels."""

    def register(kernel: Kernel) -> None:
        @replaces(op)
        def _(*arrays: Array, epsilon: float) -> Any:
            given = dict(zip(names, map(to_gpu, arrays), strict=True))
            x, gamma = given["x"], given["gamma"]
            has_channels_last = x.shape[x.ndim - gamma.ndim :] == gamma.shape
            if not (x.size and x.dtype == gamma.dtype and has_channels_last):
                return op.kernel(*given.values(), epsilon=epsilon)
            sizes = {"rows": x.size // gamma.size, "channels": gamma.size}
            return kernel(x, gamma, given | sizes | {"epsilon": x.dtype.type(epsilon)})

    return register


@_batch_norm(normalization.normalize_by_statistics, "x", "gamma", "beta", "mean", "variance")
def _(x: Array, gamma: Array, given: dict[str, Any]) -> Array:
    each(x.size, _NORMALIZE, y=(y := cp.empty_like(x)), **given)
    return y


@_batch_norm(normalization.normalize_by_batch, "x", "gamma", "beta")
def _(x: Array, gamma: Array, given: dict[str, Any]) -> list[Array]:
    """Measuring from the first row keeps the digits that E[x²] - E[x]² would cancel."""
    given |= {"mean": cp.empty_like(gamma), "variance": cp.empty_like(gamma)}
    first = "(isfinite(x[c]) ? x[c] : 0)"
    rest = f"(double(x{_HERE}) - {first})"
    finish = f"""double shift = s[0] / rows.n;
        mean[c] = {first} + shift, variance[c] = fabs(s[1] / rows.n - shift * shift);"""
    sums(gamma.size, given["rows"], gamma.size, [rest, f"{rest} * {rest}"], finish, **given)
    each(x.size, _NORMALIZE, y=(y := cp.empty_like(x)), **given)
    return [y, given["mean"], given["variance"]]


@_batch_norm(normalization.batch_norm_gradient, "grad", "x", "gamma", "mean", "variance")
def _(x: Array, gamma: Array, given: dict[str, Any]) -> list[Array]:
    given |= {"dgamma": cp.empty_like(gamma), "dbeta": cp.empty_like(gamma)}
    terms = [f"grad{_HERE}", f"grad{_HERE} * (x{_HERE} - mean[c])"]
    finish = f"dbeta[c] = s[0], dgamma[c] = s[1] * {_INVERSE};"
    sums(gamma.size, given["rows"], gamma.size, terms, finish, **given)
    body = f"""int c = i % channels; auto inverse = {_INVERSE};
        auto explained = (dbeta[c] + (x[i] - mean[c]) * inverse * dgamma[c]) / rows.n;
        dx[i] = gamma[c] * inverse * (grad[i] - explained);"""
    each(x.size, body, dx=(dx := cp.empty_like(x)), **given)
    return [dx, given["dgamma"], given["dbeta"]]
