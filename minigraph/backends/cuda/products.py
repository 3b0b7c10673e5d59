"""Products of matrices, and what is made of them: `einsum` and the LSTM.

CuPy will not call NVIDIA's library while a CUDA graph is captured, so the product is our own. Its
operands are C code that finds an element, which lets it serve for convolutions too.
"""

import functools
import math
from typing import Any, NamedTuple

import cupy as cp
import numpy as np

from minigraph.backends.cuda import launching
from minigraph.backends.cuda.elementwise import Load, Writer
from minigraph.backends.cuda.launching import PROCESSORS, THREADS, blocks_for, replaces
from minigraph.backends.cuda.sums import sums
from minigraph.backends.formulas.values import FLOAT
from minigraph.core.spec import Array
from minigraph.ops import lstm
from minigraph.ops.contraction import contract
from minigraph.ops.matmul import matmul_op, matrix_product
from minigraph.ops.summation import add_up, widen

Sizes = tuple[int, int, int, int]

_DEPTH = 32  # Of the slices of both operands that a block holds at a time.


class Operand(NamedTuple):
    """C statements that return an element: of `z`, `m` and `k`, or of `z`, `k` and `n`."""

    code: str
    along_k: bool  # Are its neighbors in memory those along `k`? Threads should read neighbors.


def product(sizes: Sizes, a: Operand, b: Operand, z_first: bool, /, **given: Any) -> Array:
    """For `Z, M, N, K = sizes`, return the sum over `k` of `a * b`, at `[z, m, n]` or `[m, z, n]`.

    A block computes a tile of the result, and each of its threads a small square of that. The block
    copies slices of `a` and `b` to shared memory, so a number is fetched once and used often.
    The operands read the arrays `x` and `other` that are `given`.
    """
    (batch, rows, columns, depth), count = sizes, math.prod(sizes[:3])
    dtype, x = given["x"].dtype, widen(given["x"])
    given |= dict(zip("ZMNK", sizes, strict=True), x=x, other=widen(given["other"]))
    prelude = f"""typedef {launching.c_type(x.dtype)} T;
        auto left = [&](int z, int m, int k) -> T {{ {a.code} }};
        auto right = [&](int z, int k, int n) -> T {{ {b.code} }};\n"""
    y = cp.empty(count, x.dtype)
    if min(rows, columns) <= 2 or depth <= 4:  # A tile would be nearly empty.
        z, m = ("c / N / M", "c / N % M") if z_first else ("c / N % Z", "c / N / Z")
        term = f"double(left({z}, {m}, r)) * right({z}, r, c % N)"
        side_by_side = 1 if (a if columns <= 2 else b).along_k else count
        sums(count, depth, side_by_side, [term], "y[c] = s[0];", y=y, prelude=prelude, **given)
        return y.astype(dtype, copy=False)
    high, wide, splits = _tiling(*sizes)
    span = blocks_for(depth, _DEPTH * splits) * _DEPTH
    splits = blocks_for(depth, span)
    parts = y if splits == 1 else cp.empty((splits, count), x.dtype)
    down, across = blocks_for(rows, 16 * high), blocks_for(columns, 16 * wide)
    given |= {"down": down, "across": across, "span": span}
    body = prelude + _tile_code(high, wide, a.along_k, b.along_k, z_first)
    launching.launch(down * across * batch * splits, body, y=parts, **given)
    if splits > 1:
        sums(count, splits, count, ["parts_[r * count + c]"], "y[c] = s[0];", parts_=parts, y=y)
    return y.astype(dtype, copy=False)


@functools.lru_cache(1024)
def _tiling(batch: int, rows: int, columns: int, depth: int) -> tuple[int, int, int]:
    """Return the sides of a thread's square, and among how many blocks the sum is split."""

    def tiles() -> int:
        return blocks_for(rows, 16 * high) * blocks_for(columns, 16 * wide) * batch

    high, wide = (1 if size <= 16 else 2 if size <= 32 else 4 for size in (rows, columns))
    while tiles() * max(1, depth // 256) < 0.9 * PROCESSORS and high * wide > 1:
        high, wide = (high // 2, wide) if high >= wide else (high, wide // 2)
    return high, wide, max(1, min(depth // 128, 2 * PROCESSORS // max(tiles(), 1)))


@functools.cache
def _tile_code(high: int, wide: int, a_along_k: bool, b_along_k: bool, z_first: bool) -> str:
    def copying(tile: str, axis: str, side: int, along_k: bool, element: str) -> tuple[str, str]:
        """The next slice waits in registers while the threads work on this one."""
        where = f"place = e % {16 * side}, d = e / {16 * side}"
        if along_k:
            where = f"place = e / 8 % {16 * side}, d = e % 8 + e / (8 * {16 * side}) * 8"
        loop = f"""_Pragma("unroll") for (int j = 0; j < {2 * side}; j++) {{
            int e = t + {THREADS} * j, {where};
            int {axis} = {axis}0 + place, k = k0 + d;"""
        fetch = f"{loop} next_{tile}[j] = {axis} < {axis.upper()} && k < end ? {element} : 0; }}"
        return fetch, f"{loop} {tile}[d][place] = next_{tile}[j]; }}"

    fetch_a, keep_a = copying("A", "m", high, a_along_k, "left(z, m, k)")
    fetch_b, keep_b = copying("B", "n", wide, b_along_k, "right(z, k, n)")
    square = f"""_Pragma("unroll") for (int p = 0; p < {high}; p++)
        _Pragma("unroll") for (int q = 0; q < {wide}; q++)"""
    return f"""
        __shared__ __align__(16) T A[{_DEPTH}][{16 * high + 4}];
        __shared__ __align__(16) T B[{_DEPTH}][{16 * wide + 4}];
        int t = threadIdx.x % {THREADS}, block = blockIdx.x, layer = block / across / down;
        int n0 = block % across * {16 * wide}, m0 = block / across % down * {16 * high};
        int z = layer % Z, split = layer / Z, k0 = split * span, end = min(k0 + span, K.n);
        int row = t / 16 * {high}, column = t % 16 * {wide};
        T total[{high}][{wide}] = {{}}, next_A[{2 * high}], next_B[{2 * wide}];
        {fetch_a} {fetch_b}
        while (k0 < end) {{
            {keep_a} {keep_b}
            __syncthreads();
            k0 += {_DEPTH};
            if (k0 < end) {{ {fetch_a} {fetch_b} }}
            _Pragma("unroll") for (int d = 0; d < {_DEPTH}; d++)
                {square} total[p][q] = fma(A[d][row + p], B[d][column + q], total[p][q]);
            __syncthreads();
        }}
        {square} {{
            int m = m0 + row + p, n = n0 + column + q;
            int line = split * Z * M + {"z * M + m" if z_first else "m * Z + z"};
            if (m < M && n < N) y[line * N + n] = total[p][q];
        }}"""


@replaces(matmul_op, matrix_product)
def _matmul(a: Array, b: Array, transpose_a: bool = False, transpose_b: bool = False) -> Array:
    if a.dtype.kind != "f":
        return cp.matmul(a.mT if transpose_a else a, b.mT if transpose_b else b)
    (rows, depth), columns = a.shape[-2:][:: -1 if transpose_a else 1], b.shape[-1 - transpose_b]
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2]) if a.ndim + b.ndim > 4 else ()
    shape, count = (*batch, rows, columns), math.prod(batch)
    if b.ndim == 2 and not transpose_a:  # The batch's rows make one tall matrix.
        count, rows = 1, count * rows
    fits = (), batch  # Any other batch is first copied out in full.
    a, b = (x if x.shape[:-2] in fits else cp.broadcast_to(x, batch + x.shape[-2:]) for x in (a, b))
    in_a = "k * M + m" if transpose_a else "m * K + k"
    in_b = "n * K + k" if transpose_b else "k * N + n"
    left = Operand(f"return x[z * each_a + {in_a}];", not transpose_a)
    right = Operand(f"return other[z * each_b + {in_b}];", transpose_b)
    steps = {"each_a": rows * depth * (a.ndim > 2), "each_b": depth * columns * (b.ndim > 2)}
    y = product((count, rows, columns, depth), left, right, True, x=a, other=b, **steps)
    return y.reshape(shape)


@replaces(contract)
def _(*operands: Array, terms: tuple[str, ...], result: str) -> Array:
    """Take the operands in turn. With its axes in order, each pair is a batch of products."""
    pairs = list(zip(map(widen, operands), terms, strict=True))
    size = {letter: n for x, term in pairs for letter, n in zip(term, x.shape, strict=True)}

    def arranged(x: Array, term: str, *groups: list[str]) -> Array:
        """Make one axis of each group of letters, and add up along the other letters."""
        order = [letter for group in groups for letter in group]
        if others := tuple(n for n, letter in enumerate(term) if letter not in order):
            x, term = add_up(x, others), "".join(letter for letter in term if letter in order)
        sizes = [math.prod(map(size.__getitem__, group)) for group in groups]
        return x.transpose(list(map(term.index, order))).reshape(sizes)

    a, of_a = pairs.pop(0)
    while pairs:
        b, of_b = pairs.pop(0)
        needed = result + "".join(term for _, term in pairs)
        batch = [x for x in of_a if x in of_b and x in needed]
        inner = [x for x in of_a if x in of_b and x not in needed]
        rows = [x for x in of_a if x not in of_b and x in needed]
        columns = [x for x in of_b if x not in of_a and x in needed]
        a = _matmul(arranged(a, of_a, batch, rows, inner), arranged(b, of_b, batch, inner, columns))
        of_a = "".join(batch + rows + columns)
        a = a.reshape([size[letter] for letter in of_a])
    return arranged(a, of_a, *map(list, result)).astype(operands[0].dtype, order="C")


# A step of an LSTM is one product and one kernel, which is made of the op's own formulas.

_GATES = [f"[(i / units * 4 + {gate}) * units + i % units]" for gate in range(4)]


def _loads(name: str, places: Any = ("[i]",)) -> list[Any]:
    return [Load(FLOAT, name + place) for place in places]


@functools.cache
def _lstm_steps() -> tuple[str, str]:
    logits = map(np.add, _loads("given", _GATES), _loads("from_h", _GATES))
    places = *(f"gates{place}" for place in _GATES), "c[i]", "h[i]"
    forward = Writer().compute(lstm.advance(list(logits), *_loads("old_c")), places)
    names = "old_c", "c", "given_c", "given_h", "for_c", "for_h"
    old_c, c, given_c, given_h, later_c, later_h = (_loads(name)[0] for name in names)
    grads = lstm.retreat(_loads("gates", _GATES), old_c, c, given_c + later_c, given_h + later_h)
    return forward, Writer().compute(grads, [*(f"for_given{at}" for at in _GATES), "for_c[i]"])


@replaces(lstm.lstm_op)
def _(given: Array, c: Array, h: Array, weights: Array) -> list[Array]:
    if c.dtype != FLOAT:
        return lstm.lstm_op.kernel(given, c, h, weights)
    cs, hs = (cp.empty((len(given) + 1, *c.shape), FLOAT) for _ in range(2))
    cs[0], hs[0], gates = c, h, cp.empty_like(given)
    for t in range(len(given)):
        now = {"given": given[t], "gates": gates[t], "old_c": cs[t], "c": cs[t + 1], "h": hs[t + 1]}
        from_h = _matmul(hs[t], weights)
        launching.each(c.size, _lstm_steps()[0], from_h=from_h, units=c.shape[1], **now)
    return [cs, hs, gates]


@replaces(lstm.lstm_gradient)
def _(*arrays: Array) -> list[Array]:
    given, c, h, weights, for_cs, for_hs, cs, gates = arrays
    if c.dtype != FLOAT:
        return lstm.lstm_gradient.kernel(*arrays)
    for_given, for_c, for_h = cp.empty_like(given), cp.zeros_like(c), cp.zeros_like(h)
    for t in reversed(range(len(given))):
        now = {"gates": gates[t], "old_c": cs[t], "c": cs[t + 1], "for_given": for_given[t]}
        now |= {"given_c": for_cs[t + 1], "given_h": for_hs[t + 1], "for_c": for_c, "for_h": for_h}
        launching.each(c.size, _lstm_steps()[1], units=c.shape[1], **now)
        for_h = _matmul(for_given[t], weights, transpose_b=True)
    return [for_given, for_c + for_cs[0], for_h + for_hs[0]]
