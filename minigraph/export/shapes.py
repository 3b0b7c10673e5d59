"""ONNX for the ops that measure, make and rearrange tensors."""

from functools import partial, reduce

import numpy as np

from minigraph.core.dtypes import float64
from minigraph.export import writer
from minigraph.export.arithmetic import select, where
from minigraph.export.writer import RULES, Value, constant, current_step, current_writer, node
from minigraph.ops import constants, gathering, handles, identity, indexing, joining, shapes
from minigraph.ops.containers import as_present, require_same_length
from minigraph.ops.control_flow import as_condition
from minigraph.ops.linear_algebra import matrix_band_part_op
from minigraph.transforms.custom import custom_gradient_op, detach
from minigraph.transforms.segments import end_segment

_END = np.iinfo(np.int64).max

# These hand their input on. The writer itself reads variables, and casts each result.
RULES(
    identity.identity_op, identity.stop_gradient_op, identity.with_default_op, identity.cast_op,
    handles.read_op, shapes.require_same_shape, as_present, detach, end_segment,
)(lambda x, *_, **__: x)  # fmt: skip
RULES[identity.nothing_op] = RULES[require_same_length] = lambda *_: []
RULES[custom_gradient_op] = lambda *inputs, count, backward: inputs[:count]
RULES[shapes.shape_op] = lambda x, dtype: x.sizes()
RULES[shapes.size_op] = lambda x, dtype: node("Size", x)
RULES[shapes.rank_op] = lambda x: constant(x.rank)
RULES[shapes.reshape_op] = lambda x, sizes: node("Reshape", x, _vector(sizes), allowzero=1)
RULES[as_condition] = lambda x: node("Reshape", x, [])
RULES[shapes.expand_dims_op] = lambda x, axis: node("Unsqueeze", x, [axis])
RULES[shapes.squeeze_op] = lambda x, axes: node("Squeeze", x, *[axes] if axes else [])
RULES[shapes.flatten] = partial(node, "Flatten", axis=1)
RULES[shapes.broadcast_to_op] = lambda x, sizes: node("Expand", x, _vector(sizes))
RULES[shapes.broadcast_like] = lambda x, like: node("Expand", x, like.sizes())
RULES[constants.fill_op] = lambda sizes, x: node("Expand", x, _vector(sizes))
RULES[constants.fill_like] = lambda x, value, dtype: node(
    "Expand", constant(value, dtype), x.sizes()
)
RULES[joining.tile_op] = lambda x, multiples: node("Tile", x, _vector(multiples))
RULES[joining.reverse_op] = lambda x, axes: reduce(Value.flipped, axes, x)
RULES[joining.concat_op] = partial(node, "Concat")
RULES[gathering.gather_op] = RULES[handles.resource_gather_op] = partial(node, "Gather")
RULES[gathering.gather_nd_op] = partial(node, "GatherND")


def _vector(sizes: writer.Input) -> writer.Input:
    """One size may stand for a list of one."""
    if isinstance(sizes, Value):
        return sizes if sizes.shape else node("Reshape", sizes, [-1])
    return [sizes] if isinstance(sizes, int) else sizes


@RULES(shapes.transpose_op)
def _transpose(x: Value, perm: tuple[int, ...] | None) -> Value:
    return node("Transpose", x, perm=[axis % len(perm) for axis in perm] if perm else None)


@RULES(constants.range_op)
def _range(start: Value, limit: Value, delta: Value, count: int | None) -> Value:
    """ONNX would count floats in float64, and add up their steps one by one."""
    if start.dtype.is_integer:
        return node("Range", start, limit, delta)
    dtype = current_step().output.dtype
    steps = ((limit - start).cast(dtype).widened() / delta).cast(dtype).cast(float64)
    start, limit, delta = (bound.cast(float64) for bound in (start, limit, delta))
    steps = where(node("IsInf", steps), limit / delta - start / delta, steps)
    return (start / 2 + node("Range", 0, node("Ceil", steps), 1) * (delta / 2)) * 2


@RULES(constants.one_hot_op)
def _one_hot(indices: Value, depth: Value, on: Value, off: Value, axis: int) -> Value:
    """ONNX's own would count a negative index from the end."""
    rank = indices.rank + 1
    sizes = [-1 if number == axis % rank else 1 for number in range(rank)]
    classes = node("Reshape", node("Range", 0, depth, 1), sizes)
    return select(node("Unsqueeze", indices, [axis]).equals(classes), on, off)


@RULES(joining.stack_op)
def _stack(*parts: Value, axis: int) -> Value:
    return node("Concat", *[node("Unsqueeze", part, [axis]) for part in parts], axis=axis)


@RULES(joining.unstack_op)
def _unstack(x: Value, count: int | None, axis: int) -> list[Value]:
    rows = range(len(current_step().outputs))
    return [node("Gather", x, constant(row), axis=axis) for row in rows]


@RULES(joining.split_op)
def _split(x: Value, parts: int | tuple[int, ...], axis: int) -> list[Value]:
    if isinstance(parts, int):
        sizes: list[writer.Input] = [x.sizes(axis) / parts] * parts
    else:
        sizes = [x.sizes(axis) - (sum(parts) + 1) if size == -1 else [size] for size in parts]
    inputs = [x, node("Concat", *sizes, axis=0)]
    return current_writer.get().add("Split", inputs, [x.dtype] * len(sizes), axis=axis)


@RULES(joining.repeat_op)
def _repeat(x: Value, repeats: Value, axis: int) -> Value:
    if repeats.shape not in ((), (1,)):
        raise NotImplementedError("ONNX needs one number of repeats for all the elements")
    times = node("Reshape", repeats, [])
    count = node("Squeeze", x.sizes(axis)) * times
    return node("Gather", x, node("Range", 0, count, 1) / node("Max", times, 1), axis=axis)


@RULES(joining.roll_op)
def _roll(x: Value, shifts: Value, axes: tuple[int, ...]) -> Value:
    for number, axis in enumerate(axes):
        size, shift = node("Squeeze", x.sizes(axis)), node("Gather", _vector(shifts), [number])
        x = node("Gather", x, (node("Range", 0, size, 1) - shift) % node("Max", size, 1), axis=axis)
    return x


@RULES(joining.pad_op)
def _pad(x: Value, paddings: Value, value: Value) -> Value:
    margins = node("Reshape", node("Transpose", paddings), [-1])
    return x if x.shape == () else node("Pad", x.widened(), margins, value.widened())


@RULES(joining.positions_op)
def _mirrored_positions(size: Value, margins: Value, mode: str) -> Value:
    """Count on beyond both ends, and fold back at each."""
    before, after = (node("Gather", margins, constant(side)) for side in (0, 1))
    places, repeated = node("Range", -before, size + after, 1), int(mode == "SYMMETRIC")
    return node("Min", node("Max", places, -places - repeated), 2 * size - 2 + repeated - places)


@RULES(joining.slice_op)
def _slice(x: Value, begin: Value, size: Value) -> Value:
    return node("Slice", x, begin, where(size < 0, _END, begin + size))


@RULES(indexing.strided_slice_op)
def _subscript(x: Value, *inputs: Value, index: indexing.Index) -> Value:
    """Apply one entry at a time. A string marks where the index has the next of `inputs`."""
    remaining, axis, value = iter(inputs), 0, x
    for entry in index:
        if entry is ...:
            axis += x.rank - sum(other not in (None, ...) for other in index)
        elif entry is None:
            value, axis = node("Unsqueeze", value, [axis]), axis + 1
        elif not isinstance(entry, tuple):
            row = next(remaining) if isinstance(entry, str) else constant(entry)
            value = node("Gather", value, row, axis=axis)
        elif isinstance(entry[2], str):
            raise NotImplementedError("ONNX needs the step of a slice to be a constant")
        else:
            bounds = [next(remaining) if isinstance(part, str) else part for part in entry[:2]]
            if (step := entry[2] or 1) < 0:  # Backwards, ONNX limits the bounds in another way.
                value = value.flipped(axis)
                bounds = [None if bound is None else -1 - bound for bound in bounds]
            start, stop = (
                _vector(end if b is None else b) for b, end in zip(bounds, (0, _END), strict=True)
            )
            value, axis = node("Slice", value, start, stop, [axis], [abs(step)]), axis + 1
    return value


@RULES(gathering.boolean_mask_op)
def _boolean_mask(x: Value, mask: Value) -> Value:
    if mask.shape == ():
        x, mask = node("Unsqueeze", x, [0]), node("Unsqueeze", mask, [0])
    return node("GatherND", x, node("Transpose", node("NonZero", mask)))


@RULES(matrix_band_part_op)
def _band(x: Value, below: int, above: int) -> Value:
    x = x if below < 0 else node("Trilu", x.widened(), constant(-below), upper=1)
    return x if above < 0 else node("Trilu", x.widened(), constant(above), upper=0)
