"""What Numba's Python cannot say, in LLVM's instructions, which it fits to the processor.

One is the innermost loop of every product: a small tile of the result, summed in vector registers.
Numba cannot be trusted to keep a dozen vectors there. The others let the driver use bare addresses.
"""

import platform
from collections.abc import Callable, Sequence
from functools import partial

from llvmlite import binding, ir
from llvmlite.ir import IRBuilder, Value
from numba.core import cgutils, types
from numba.core.base import BaseContext
from numba.core.types import Type
from numba.core.types.misc import CPointer
from numba.core.typing import Context, Signature
from numba.extending import intrinsic

LANES = 16 if binding.get_host_cpu_features().get("avx512f") else 8
ROWS = 8 if LANES == 16 else 6  # Two sums for each, and three vectors more, fit in the registers.
COLUMNS = 2 * LANES

# An intrinsic gets its arguments' types. It returns its signature, and what writes its code.
Intrinsic = tuple[Signature, Callable[..., None]]

_INDEX, _LANE = ir.IntType(64), ir.IntType(32)
_VECTOR, _ORDER = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(_LANE, LANES)


def _written_by(write: Callable[..., None], *kinds: Type) -> Intrinsic:
    """`write(builder, *arguments)` gets each array as a pointer to its first element."""

    def with_pointers(
        context: BaseContext, builder: IRBuilder, signature: Signature, values: Sequence[Value]
    ) -> None:
        arguments = list(values)
        for n, kind in enumerate(kinds):
            if isinstance(kind, types.Array):
                arguments[n] = context.make_array(kind)(context, builder, values[n]).data
        write(builder, *arguments)

    return types.void(*kinds), with_pointers


def _vector_at(builder: IRBuilder, data: Value, offset: Value) -> Value:
    return builder.bitcast(builder.gep(data, [offset]), _VECTOR.as_pointer())


def _tile_of(vectors: int) -> Callable[..., None]:
    @intrinsic
    def tile(
        _: Context, a: Type, rows: Type, depths: Type, panel: Type, out: Type, at: Type
    ) -> Intrinsic:
        """`out[o + i * stride + j] = sum of a[rows[r + i] + depths[k]] * panel[k * COLUMNS + j]`.

        `at` is `(r, deep, o, stride)`: slices of the arrays would cost as much as a shallow tile.
        `i` is below `ROWS`, `j` below `vectors * LANES` and `k` below `deep`.
        """
        return _written_by(partial(_write_tile, vectors), a, rows, depths, panel, out, at)

    return tile


multiply_tile, multiply_half_tile = _tile_of(2), _tile_of(1)


def _write_tile(vectors: int, builder: IRBuilder, *arguments: Value) -> None:
    a, rows, depths, panel, out, at = arguments
    first_row, deep, corner, stride = cgutils.unpack_tuple(builder, at)
    multiply_add = cgutils.get_or_insert_function(
        builder.module, ir.FunctionType(_VECTOR, [_VECTOR] * 3), f"llvm.fmuladd.v{LANES}f32"
    )

    def item(data: Value, index: Value) -> Value:
        return builder.load(builder.gep(data, [index]))

    def vectors_at(data: Value, offset: Value) -> list[Value]:
        starts = [builder.add(offset, _INDEX(LANES * n)) for n in range(vectors)]
        return [_vector_at(builder, data, start) for start in starts]

    starts = [builder.gep(a, [item(rows, builder.add(first_row, _INDEX(i)))]) for i in range(ROWS)]
    zeros = _VECTOR(None)
    sums = [[cgutils.alloca_once_value(builder, zeros) for _ in range(vectors)] for _ in starts]
    with cgutils.for_range(builder, deep) as loop:
        depth = item(depths, loop.index)
        places = vectors_at(panel, builder.mul(loop.index, _INDEX(COLUMNS)))
        right = [builder.load(place, align=4) for place in places]
        for start, row_sums in zip(starts, sums, strict=True):
            single = builder.insert_element(zeros, item(start, depth), _LANE(0))
            left = builder.shuffle_vector(single, single, _ORDER(None))  # It is in every lane.
            for factor, total in zip(right, row_sums, strict=True):
                more = builder.call(multiply_add, [left, factor, builder.load(total)])
                builder.store(more, total)
    for i, row_sums in enumerate(sums):
        places = vectors_at(out, builder.add(corner, builder.mul(stride, _INDEX(i))))
        for place, total in zip(places, row_sums, strict=True):
            builder.store(builder.load(total), place, align=4)


@intrinsic
def copy_row(_: Context, target: Type, source: Type) -> Intrinsic:
    """`target[:COLUMNS] = source[:COLUMNS]`, as vectors, with no check for overlap."""
    copy = partial(cgutils.raw_memcpy, count=_INDEX(COLUMNS), itemsize=4)
    return _written_by(copy, target, source)


@intrinsic
def transpose_square(_: Context, panel: Type, source: Type, stride: Type) -> Intrinsic:
    """`panel[k * COLUMNS + j] = source[j * stride + k]`, for `j` and `k` below `LANES`."""
    return _written_by(_write_transpose, panel, source, stride)


def _write_transpose(builder: IRBuilder, panel: Value, source: Value, stride: Value) -> None:
    def zipped(x: Value, y: Value, start: int) -> Value:
        order = [start + lane // 2 + lane % 2 * LANES for lane in range(LANES)]
        return builder.shuffle_vector(x, y, _ORDER(order))

    places = [_vector_at(builder, source, builder.mul(stride, _INDEX(j))) for j in range(LANES)]
    rows, half = [builder.load(place, align=4) for place in places], LANES // 2
    for _ in range(half.bit_length()):  # Each round turns an element's index by one bit.
        rows = [zipped(rows[j], rows[j + half], s) for j in range(half) for s in (0, half)]
    for k, values in enumerate(rows):
        builder.store(values, _vector_at(builder, panel, _INDEX(k * COLUMNS)), align=4)


# Addresses, as integers

_WORD = _INDEX.as_pointer()
_LOOP = ir.FunctionType(_INDEX, [_INDEX] * 3).as_pointer()
_PAUSE = "llvm.x86.sse2.pause" if platform.machine() in ("x86_64", "AMD64") else "llvm.donothing"


def _on_integers(count: int, result: Type, write: Callable[..., Value]) -> Intrinsic:
    return result(*[types.int64] * count), lambda _, builder, __, values: write(builder, *values)


@intrinsic
def words_at(_: Context, address: Type) -> Intrinsic:
    """Return a pointer, which can be indexed as an array of int64 is."""
    return _on_integers(1, CPointer(types.int64), partial(IRBuilder.inttoptr, typ=_WORD))


@intrinsic
def call(_: Context, loop: Type, first: Type, last: Type, words: Type) -> Intrinsic:
    return _on_integers(4, types.int64, lambda b, at, *rest: b.call(b.inttoptr(at, _LOOP), rest))


@intrinsic
def pause(_: Context) -> Intrinsic:
    """Tell the processor that this thread only waits."""

    def write(builder: IRBuilder) -> None:
        nothing = ir.FunctionType(ir.VoidType(), [])
        builder.call(cgutils.get_or_insert_function(builder.module, nothing, _PAUSE), [])

    return _on_integers(0, types.void, write)


# These are *atomic*: all threads see them whole, in one order, and after the writes before them.


@intrinsic
def load(_: Context, address: Type) -> Intrinsic:
    def write(builder: IRBuilder, address: Value) -> Value:
        return builder.load_atomic(builder.inttoptr(address, _WORD), "seq_cst", 8)

    return _on_integers(1, types.int64, write)


def _changing(how: str) -> Callable[[int, int], int]:
    """Return a function that changes a word by a value, and gives what it was before."""

    def write(builder: IRBuilder, address: Value, value: Value) -> Value:
        return builder.atomic_rmw(how, builder.inttoptr(address, _WORD), value, "seq_cst")

    return intrinsic(lambda _, address, value: _on_integers(2, types.int64, write))


exchange, add = _changing("xchg"), _changing("add")
