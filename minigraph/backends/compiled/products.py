"""One matrix product for `matmul` and the three convolution ops.

The left matrix is never laid out. Its element (i, k) is `a[rows[i] + depths[k]]`, for two tables of
offsets, which can describe a transposed matrix or the patches of images just as well.
"""

import math
from typing import NamedTuple

import numpy as np

from minigraph.backends.compiled.columns import add_up_parts
from minigraph.backends.compiled.intrinsics import (
    COLUMNS,
    LANES,
    ROWS,
    copy_row,
    multiply_half_tile,
    multiply_tile,
    transpose_square,
)
from minigraph.backends.compiled.kernels import compiled
from minigraph.backends.compiled.launches import Buffer, Launches, count_tasks, new, require
from minigraph.backends.compiled.running import replaces
from minigraph.core.spec import Array
from minigraph.ops.matmul import matmul_op

_BLOCK_ROWS = 64 * ROWS
# A long sum is cut into parts, so that it does not drift and threads have some tasks. Each part
# needs a whole result to itself, so a large result has longer parts.
_BLOCK_DEPTH, _RESULTS_PER_DEPTH = 1024, 16
_PRODUCTS_PER_ELEMENT_OF_WORK = 16
_LARGEST = 1 << 28  # Multiplications. For more, BLAS's blocking for the caches pays.
_LARGEST_ROW = 1 << 16  # The same for one row, where copying `b` takes longer than the product.


class Offsets(NamedTuple):
    """`length` offsets: those in `table`, then the same plus `stride`, and so on."""

    length: int
    stride: int
    table: Array = np.zeros(1, np.int64)


@replaces(matmul_op)
def _(
    code: Launches, a: Buffer, b: Buffer, transpose_a: bool = False, transpose_b: bool = False
) -> Buffer:
    (*batch_a, height, width), batch_b = a.shape, list(b.shape[:-2])
    require(not (batch_a and batch_b) or batch_a == batch_b)
    batch, columns = batch_a or batch_b, b.shape[-2 if transpose_b else -1]
    count, shape = math.prod(batch), (*batch, width if transpose_a else height, columns)
    if not (batch_b or transpose_a):  # The batch's rows make one tall matrix.
        count, height = 1, count * height
    down, across = Offsets(height, width), Offsets(width, 1)
    rows, depths = (across, down) if transpose_a else (down, across)
    largest = _LARGEST if rows.length > 1 else _LARGEST_ROW
    require(rows.length * depths.length * columns <= largest)
    strides = height * width * bool(batch_a), depths.length * columns * bool(batch_b)
    return product(code, a, rows, depths, b, shape, transpose_b, (count, *strides))


def product(
    code: Launches,
    a: Buffer,
    rows: Offsets,
    depths: Offsets,
    b: Buffer,
    shape: tuple[int, ...],
    transpose_b: bool = False,
    batch: tuple[int, int, int] = (1, 0, 0),
) -> Buffer:
    """Multiply `a`, read through offsets, by `b`. The result has `shape`.

    `batch` is the number of such products, and how far apart they lie in `a` and in `b`.
    """
    columns = shape[-1]
    part_depth = max(_BLOCK_DEPTH, rows.length * columns // _RESULTS_PER_DEPTH)
    block_depth = part_depth if depths.length > 2 * part_depth else depths.length
    parts = count_tasks(depths.length, block_depth)
    blocks = count_tasks(rows.length, _BLOCK_ROWS)
    block_rows = ROWS * count_tasks(rows.length, ROWS * blocks)  # As even as whole tiles allow.
    tasks = parts * batch[0] * count_tasks(rows.length, block_rows) * count_tasks(columns, COLUMNS)
    work = batch[0] * rows.length * columns * max(depths.length // _PRODUCTS_PER_ELEMENT_OF_WORK, 1)
    sizes = [*rows[:2], *depths[:2], columns, block_rows, block_depth, transpose_b, *batch]
    tables = rows.table, depths.table, np.array(sizes, np.int64)
    out = new((parts, *shape) if parts > 1 else shape)
    code.launch(_multiply, tasks, work, a.ravel(), b.ravel(), out.ravel(), *tables)
    return add_up_parts(code, out, shape) if parts > 1 else out


@compiled
def _multiply(
    first: int,
    last: int,
    a: Array,
    b: Array,
    out: Array,
    row_table: Array,
    depth_table: Array,
    sizes: Array,
) -> None:
    """A task is a part of one product's sum, a block of rows and a panel of `COLUMNS` columns."""
    height, row_stride, depth, depth_stride, width, block_rows, block_depth, transpose_b = sizes[:8]
    count, a_stride, b_stride = sizes[8:]
    panels, blocks = -(-width // COLUMNS), -(-height // block_rows)
    rows, depths = np.empty(block_rows, np.int64), np.empty(block_depth, np.int64)
    panel = np.empty((block_depth + ROWS) * COLUMNS + LANES, np.float32)
    panel = panel[-np.int64(panel.ctypes.data // 4) % LANES :]  # Vectors start on cache lines.
    spare = panel[block_depth * COLUMNS :]  # For a tile that sticks out of the result.
    for task in range(first, last):
        result, top = task // panels // blocks, task // panels % blocks * block_rows
        start, left = result // count * block_depth, task % panels * COLUMNS
        x, y = a[result % count * a_stride :], b[result % count * b_stride :]
        tall, deep = min(block_rows, height - top), min(block_depth, depth - start)
        wide = min(COLUMNS, width - left)
        if task == first or left == 0:
            _list_offsets(rows[:tall], top, row_table, row_stride)
            _list_offsets(depths[:deep], start, depth_table, depth_stride)
            rows[tall : tall + ROWS] = rows[0]
        if transpose_b:
            pack_transposed(panel, y[left * depth + start :], deep, wide, depth)
        else:
            pack(panel, y[start * width + left :], deep, wide, width)
        corner = (result * height + top) * width + left
        inside = tall - tall % ROWS if wide % LANES == 0 else 0  # The rows whose tiles fit.
        for i in range(0, inside, ROWS):
            at = i, deep, corner + i * width, width
            multiply_any_tile(x, rows, depths, panel, out, at, wide)
        for i in range(inside, tall, ROWS):
            multiply_any_tile(x, rows, depths, panel, spare, (i, deep, 0, COLUMNS), wide)
            for row in range(min(ROWS, tall - i)):
                for j in range(wide):
                    out[np.uint64(corner + (i + row) * width + j)] = spare[row * COLUMNS + j]


@compiled
def multiply_any_tile(
    a: Array, rows: Array, depths: Array, panel: Array, out: Array, at: tuple[int, ...], wide: int
) -> None:
    if wide > LANES:
        multiply_tile(a, rows, depths, panel, out, at)
    else:
        multiply_half_tile(a, rows, depths, panel, out, at)


@compiled
def _list_offsets(offsets: Array, start: int, table: Array, stride: int) -> None:
    base, position = start // len(table) * stride, start % len(table)
    for i in range(len(offsets)):
        offsets[i] = base + table[position]
        position += 1
        if position == len(table):
            base, position = base + stride, 0


@compiled
def pack(panel: Array, b: Array, deep: int, wide: int, stride: int) -> None:
    """Copy some columns of `b`, so that the tiles read them in one straight run."""
    if wide == COLUMNS:
        for k in range(deep):
            copy_row(panel[k * COLUMNS :], b[k * stride :])
    else:
        panel[: deep * COLUMNS] = 0
        for k in range(deep):
            target, source = panel[k * COLUMNS :], b[k * stride :]
            for j in range(wide):
                target[j] = source[j]


@compiled
def pack_transposed(panel: Array, b: Array, deep: int, wide: int, stride: int) -> None:
    if wide < COLUMNS:
        panel[: deep * COLUMNS] = 0
    across, down = wide - wide % LANES, deep - deep % LANES  # What whole squares cover.
    for j in range(0, across, LANES):
        for k in range(0, down, LANES):
            transpose_square(panel[k * COLUMNS + j :], b[j * stride + k :], stride)
    for j in range(wide):
        source, target = b[j * stride :], panel[j:]
        for k in range(down if j < across else 0, deep):
            target[k * COLUMNS] = source[k]
