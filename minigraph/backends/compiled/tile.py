"""The innermost loop of every product: one small tile of the result, summed in vector registers.

Numba cannot be trusted to keep a dozen vectors in registers, so this loop is written in LLVM's
instructions. They are portable: LLVM fits the vectors to the processor.
"""

from functools import partial
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

LANES = 16 if binding.get_host_cpu_features().get("avx512f") else 8
ROWS = 8 if LANES == 16 else 6  # Two sums for each, and three vectors more, fit in the registers.
COLUMNS = 2 * LANES


def _tile_of(vectors: int) -> Any:
    @intrinsic
    def tile(context: Any, a: Any, rows: Any, depths: Any, panel: Any, out: Any, at: Any) -> Any:
        """`out[o + i * stride + j] = sum of a[rows[r + i] + depths[k]] * panel[k * COLUMNS + j]`.

        `at` is `(r, deep, o, stride)`: slices of the arrays would cost as much as a shallow tile.
        `i` is below `ROWS`, `j` below `vectors * LANES` and `k` below `deep`.
        """
        return types.void(a, rows, depths, panel, out, at), partial(_write_loop, vectors)

    return tile


multiply_tile, multiply_half_tile = _tile_of(2), _tile_of(1)


def _write_loop(vectors: int, context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    *arrays, at = arguments
    first_row, deep, corner, stride = cgutils.unpack_tuple(builder, at)
    a, rows, depths, panel, out = _arrays(context, builder, signature, arrays)
    number, vector = stride.type, ir.VectorType(ir.FloatType(), LANES)
    lanes = ir.Constant(ir.VectorType(ir.IntType(32), LANES), None)
    multiply_add = cgutils.get_or_insert_function(
        builder.module, ir.FunctionType(vector, [vector] * 3), f"llvm.fmuladd.v{LANES}f32"
    )

    def vectors_at(data: Any, offset: Any) -> list[Any]:
        starts = [builder.add(offset, number(LANES * v)) for v in range(vectors)]
        return [
            builder.bitcast(builder.gep(data, [start]), vector.as_pointer()) for start in starts
        ]

    def load_everywhere(pointer: Any) -> Any:
        single = builder.insert_element(vector(None), builder.load(pointer), ir.IntType(32)(0))
        return builder.shuffle_vector(single, single, lanes)

    starts = [
        builder.gep(
            a.data, [builder.load(builder.gep(rows.data, [builder.add(first_row, number(i))]))]
        )
        for i in range(ROWS)
    ]
    sums = [
        [cgutils.alloca_once_value(builder, vector(None)) for _ in range(vectors)] for _ in starts
    ]
    with cgutils.for_range(builder, deep) as loop:
        depth = builder.load(builder.gep(depths.data, [loop.index]))
        places = vectors_at(panel.data, builder.mul(loop.index, number(COLUMNS)))
        right = [builder.load(place, align=4) for place in places]
        for start, row_sums in zip(starts, sums, strict=True):
            left = load_everywhere(builder.gep(start, [depth]))
            for factor, total in zip(right, row_sums, strict=True):
                builder.store(
                    builder.call(multiply_add, [left, factor, builder.load(total)]), total
                )
    for i, row_sums in enumerate(sums):
        places = vectors_at(out.data, builder.add(corner, builder.mul(stride, number(i))))
        for place, total in zip(places, row_sums, strict=True):
            builder.store(builder.load(total), place, align=4)


@intrinsic
def copy_row(context: Any, target: Any, source: Any) -> Any:
    """`target[:COLUMNS] = source[:COLUMNS]`, as vectors, with no check for overlap."""

    def write(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        to, origin = (array.data for array in _arrays(context, builder, signature, arguments))
        cgutils.raw_memcpy(builder, to, origin, ir.IntType(64)(COLUMNS), 4)

    return types.void(target, source), write


@intrinsic
def transpose_square(context: Any, panel: Any, source: Any, stride: Any) -> Any:
    """`panel[k * COLUMNS + j] = source[j * stride + k]`, for `j` and `k` below `LANES`."""

    def write(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        to, origin = (array.data for array in _arrays(context, builder, signature, arguments[:2]))
        number, half = arguments[2].type, LANES // 2

        def row(data: Any, step: Any, n: int) -> Any:
            start = builder.gep(data, [builder.mul(step, number(n))])
            return builder.bitcast(start, ir.VectorType(ir.FloatType(), LANES).as_pointer())

        def zipped(x: Any, y: Any, start: int) -> Any:
            order = [start + lane // 2 + lane % 2 * LANES for lane in range(LANES)]
            return builder.shuffle_vector(x, y, ir.VectorType(ir.IntType(32), LANES)(order))

        rows = [builder.load(row(origin, arguments[2], j), align=4) for j in range(LANES)]
        for _ in range(half.bit_length()):  # Each round turns an element's index by one bit.
            rows = [zipped(rows[j], rows[j + half], s) for j in range(half) for s in (0, half)]
        for k, values in enumerate(rows):
            builder.store(values, row(to, number(COLUMNS), k), align=4)

    return types.void(panel, source, stride), write


def _arrays(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    pairs = zip(signature.args, values, strict=False)
    return [context.make_array(kind)(context, builder, value) for kind, value in pairs]
