"""What Numba's Python cannot say, in LLVM's instructions, which it fits to the processor.

One is the innermost loop of every product: a small tile of the result, summed in vector registers.
Numba cannot be trusted to keep a dozen vectors there. The others let the driver use bare addresses.
"""

import platform
from collections.abc import Callable, Sequence

from llvmlite import binding, ir
from llvmlite.ir import IRBuilder, Value
from numba.core import cgutils, types
from numba.core.base import BaseContext
from numba.core.types.containers import StarArgTuple
from numba.core.types.misc import CPointer
from numba.core.typing import Signature
from numba.extending import intrinsic

LANES = 16 if binding.get_host_cpu_features().get("avx512f") else 8
ROWS = 8 if LANES == 16 else 6  # Two sums for each, and three vectors more, fit in the registers.
COLUMNS = 2 * LANES

_INDEX, _LANE = ir.IntType(64), ir.IntType(32)
_VECTOR, _ORDER = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(_LANE, LANES)


def _intrinsic(write: Callable[..., Value | None]) -> Callable[..., int]:
    """Let compiled code call `write(builder, *arguments)`, less the builder, to get its code.

    It sees each array as a pointer to its first element. Its result, if any, is an integer.
    """

    def generate(
        context: BaseContext, builder: IRBuilder, signature: Signature, values: Sequence[Value]
    ) -> Value:
        arguments = cgutils.unpack_tuple(builder, values[0])
        for n, kind in enumerate(signature.args[0]):
            if isinstance(kind, types.Array):
                arguments[n] = context.make_array(kind)(context, builder, arguments[n]).data
        return write(builder, *arguments) or _INDEX(0)

    return intrinsic(lambda _, *kinds: (types.int64(StarArgTuple(kinds)), generate))


def _vector_at(builder: IRBuilder, data: Value, offset: Value) -> Value:
    return builder.bitcast(builder.gep(data, [offset]), _VECTOR.as_pointer())


@_intrinsic
def multiply_tile(builder: IRBuilder, wide: Value, *arguments: Value) -> None:
    """`out[o + i * stride + j] = sum of a[rows[r + i] + depths[k]] * panel[k * COLUMNS + j]`.

    The `arguments` are `a, rows, depths, panel, out, (r, deep, o, stride)`: slices of the arrays
    would cost as much as a shallow tile. `i` is below `ROWS` and `k` below `deep`. `j` covers one
    vector, or two if one is less than `wide`.
    """
    with builder.if_else(builder.icmp_signed(">", wide, _INDEX(LANES))) as branches:
        for branch, vectors in zip(branches, (2, 1), strict=True):
            with branch:
                _write_tile(vectors, builder, *arguments)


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


@_intrinsic
def copy_row(builder: IRBuilder, target: Value, source: Value) -> None:
    """`target[:COLUMNS] = source[:COLUMNS]`, as vectors, with no check for overlap."""
    cgutils.raw_memcpy(builder, target, source, _INDEX(COLUMNS), itemsize=4)


@_intrinsic
def transpose_square(builder: IRBuilder, panel: Value, source: Value, stride: Value) -> None:
    """`panel[k * COLUMNS + j] = source[j * stride + k]`, for `j` and `k` below `LANES`."""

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


@_intrinsic
def call(builder: IRBuilder, loop: Value, first: Value, last: Value, words: Value) -> Value:
    return builder.call(builder.inttoptr(loop, _LOOP), [first, last, words])


@_intrinsic
def pause(builder: IRBuilder) -> None:
    """Tell the processor that this thread only waits."""
    nothing = ir.FunctionType(ir.VoidType(), [])
    builder.call(cgutils.get_or_insert_function(builder.module, nothing, _PAUSE), [])


@intrinsic
def words_at(_: object, address: types.Type) -> tuple[Signature, Callable[..., Value]]:
    """Return a pointer, which can be indexed as an array of int64 is."""
    signature = CPointer(types.int64)(types.int64)
    return signature, lambda _, builder, __, values: builder.inttoptr(*values, _WORD)


# These are *atomic*: all threads see them whole, in one order, and after the writes before them.
# Each gives the word as it was.


@_intrinsic
def load(builder: IRBuilder, address: Value) -> Value:
    return builder.load_atomic(builder.inttoptr(address, _WORD), "seq_cst", 8)


@_intrinsic
def exchange(builder: IRBuilder, address: Value, value: Value) -> Value:
    return builder.atomic_rmw("xchg", builder.inttoptr(address, _WORD), value, "seq_cst")


@_intrinsic
def add(builder: IRBuilder, address: Value, value: Value) -> Value:
    return builder.atomic_rmw("add", builder.inttoptr(address, _WORD), value, "seq_cst")
