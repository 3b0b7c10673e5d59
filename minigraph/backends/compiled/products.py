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
    multiply_tile,
    transpose_square,
)
from minigraph.backends.compiled.kernels import compiled
from minigraph.backends.compiled.launches import Buffer, Launches, count_tasks, new, require
from minigraph.backends.compiled.running import replaces
from minigraph.backends.groups import Sizes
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


Matrices = tuple[Buffer, Offsets, Offsets]  # `a`, with a row for each matrix, `rows` and `depths`.


@replaces(matmul_op)
def _(
    code: Launches, a: Buffer, b: Buffer, transpose_a: bool = False, transpose_b: bool = False
) -> Buffer:
    (*batch_a, height, width), batch_b = a.shape, list(b.shape[:-2])
    require(not (batch_a and batch_b) or batch_a == batch_b)
    columns = b.shape[-2 if transpose_b else -1]
    shape = (*(batch_a or batch_b), width if transpose_a else height, columns)
    if not (batch_b or transpose_a):  # The batch's rows make one tall matrix.
        height = a.size // width
    down, across = Offsets(height, width), Offsets(width, 1)
    rows, depths = (across, down) if transpose_a else (down, across)
    require(height * width * columns <= (_LARGEST if rows.length > 1 else _LARGEST_ROW))
    return product(code, (a.reshape(-1, height * width), rows, depths), b, shape, transpose_b)


def product(
    code: Launches, left: Matrices, b: Buffer, shape: Sizes, transpose_b: bool = False
) -> Buffer:
    """Return products of this `shape`. Either side has a matrix for each, or one for all."""
    (a, rows, depths), columns = left, shape[-1]
    b = b.reshape(-1, *((columns, depths.length) if transpose_b else (depths.length, columns)))
    part_depth = max(_BLOCK_DEPTH, rows.length * columns // _RESULTS_PER_DEPTH)
    block_depth = part_depth if depths.length > 2 * part_depth else depths.length
    parts = count_tasks(depths.length, block_depth)
    blocks = count_tasks(rows.length, _BLOCK_ROWS)
    block_rows = ROWS * count_tasks(rows.length, ROWS * blocks)  # As even as whole tiles allow.
    count = max(a.shape[0], b.shape[0])
    tasks = parts * count * count_tasks(rows.length, block_rows) * count_tasks(columns, COLUMNS)
    work = math.prod(shape) * max(depths.length // _PRODUCTS_PER_ELEMENT_OF_WORK, 1)
    sizes = np.array([*rows[:2], *depths[:2], columns, block_rows, block_depth, transpose_b])
    out = new((parts, *shape) if parts > 1 else shape)
    code.launch(_multiply, tasks, work, a, b, out.ravel(), rows.table, depths.table, sizes)
    return add_up_parts(code, out, shape) if parts > 1 else out


@compiled
def _multiply(
    tasks: range, a: Array, b: Array, out: Array, row_table: Array, depth_table: Array, sizes: Array
) -> None:
    """A task is a part of one product's sum, a block of rows and a panel of `COLUMNS` columns."""
    height, row_stride, depth, depth_stride, width, block_rows, block_depth, transpose_b = sizes
    panels, blocks, count = -(-width // COLUMNS), -(-height // block_rows), max(len(a), len(b))
    rows, depths = np.empty(block_rows, np.int64), np.empty(block_depth, np.int64)
    panel = np.empty((block_depth + ROWS) * COLUMNS + LANES, np.float32)
    panel = panel[-np.int64(panel.ctypes.data // 4) % LANES :]  # Vectors start on cache lines.
    spare = panel[block_depth * COLUMNS :]  # For a tile that sticks out of the result.
    for task in tasks:
        result, top = task // panels // blocks, task // panels % blocks * block_rows
        start, left = result // count * block_depth, task % panels * COLUMNS
        x, y = a[result % len(a)], b[result % len(b)]
        tall, deep = min(block_rows, height - top), min(block_depth, depth - start)
        wide = min(COLUMNS, width - left)
        if task == tasks.start or left == 0:
            _list_offsets(rows[:tall], top, row_table, row_stride)
            _list_offsets(depths[:deep], start, depth_table, depth_stride)
            rows[tall : tall + ROWS] = rows[0]
        pack(panel, y, start, deep, left, transpose_b)
        corner = (result * height + top) * width + left
        inside = tall - tall % ROWS if wide % LANES == 0 else 0  # The rows whose tiles fit.
        for i in range(0, inside, ROWS):
            multiply_tile(wide, x, rows, depths, panel, out, (i, deep, corner + i * width, width))
        for i in range(inside, tall, ROWS):
            multiply_tile(wide, x, rows, depths, panel, spare, (i, deep, 0, COLUMNS))
            for row in range(min(ROWS, tall - i)):
                for j in range(wide):
                    out[np.uint64(corner + (i + row) * width + j)] = spare[row * COLUMNS + j]


@compiled
def _list_offsets(offsets: Array, start: int, table: Array, stride: int) -> None:
    base, position = start // len(table) * stride, start % len(table)
    for i in range(len(offsets)):
        offsets[i] = base + table[position]
        position += 1
        if position == len(table):
            base, position = base + stride, 0


@compiled
def pack(panel: Array, b: Array, top: int, deep: int, left: int, transposed: int) -> None:
    """Copy a block of `b` or of its transpose, so that the tiles read it in one straight run."""
    wide = min(COLUMNS, b.shape[1 - transposed] - left)
    if wide < COLUMNS:
        panel[: deep * COLUMNS] = 0
    if transposed:
        across, down = wide - wide % LANES, deep - deep % LANES  # What whole squares cover.
        for j in range(0, across, LANES):
            for k in range(0, down, LANES):
                transpose_square(panel[k * COLUMNS + j :], b[left + j, top + k :], b.shape[1])
        for j in range(wide):
            source, target = b[left + j, top:], panel[j:]
            for k in range(down if j < across else 0, deep):
                target[k * COLUMNS] = source[k]
    elif wide == COLUMNS:
        for k in range(deep):
            copy_row(panel[k * COLUMNS :], b[top + k, left:])
    else:
        for k in range(deep):
            target, source = panel[k * COLUMNS :], b[top + k, left:]
            for j in range(wide):
                target[j] = source[j]
