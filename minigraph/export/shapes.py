"""ONNX for the ops that measure, make and rearrange tensors."""

from typing import Any

import numpy as np

from minigraph.core.dtypes import DType
from minigraph.core.tensor import Tensor
from minigraph.export.writer import Rules, Writer
from minigraph.ops import (
    constants,
    containers,
    control_flow,
    gathering,
    identity,
    joining,
    linear_algebra,
    shapes,
    slicing,
)
from minigraph.transforms import custom, segments

RULES = Rules()

_END = np.iinfo(np.int64).max

RULES[shapes.shape_op] = lambda w, x, dtype: w.cast(w.shape_of(x), dtype)
RULES[shapes.size_op] = lambda w, x, dtype: w.cast(w.node("Size", x), dtype)
RULES[shapes.rank_op] = lambda w, x: np.int32(w.rank(x))
RULES[shapes.reshape_like] = lambda w, x, like: w.node("Reshape", x, w.shape_of(like), allowzero=1)
RULES[shapes.reshape_op] = lambda w, x, sizes: w.node("Reshape", x, _vector(w, sizes), allowzero=1)
RULES[control_flow.as_condition] = lambda w, x: w.node("Reshape", x, [])
RULES[shapes.expand_dims_op] = lambda w, x, axis: w.node("Unsqueeze", x, [axis])
RULES[shapes.squeeze_op] = lambda w, x, axes: w.node(
    "Squeeze", x, *[] if axes is None else [list(axes)]
)
RULES[shapes.flatten] = lambda w, x: w.node("Flatten", x, axis=1)
RULES[shapes.broadcast_to_op] = lambda w, x, sizes: w.node("Expand", x, _vector(w, sizes))
RULES[shapes.broadcast_like] = lambda w, x, like: w.node("Expand", x, w.shape_of(like))
RULES[constants.fill_op] = lambda w, sizes, x: w.node("Expand", x, _vector(w, sizes))
RULES[constants.range_op] = lambda w, *bounds, count: w.node("Range", *bounds)
RULES[joining.tile_op] = lambda w, x, multiples: w.node("Tile", x, w.sizes(multiples))
RULES[joining.concat_op] = lambda w, *parts, axis: w.node("Concat", *parts, axis=axis)
RULES[gathering.gather_op] = lambda w, x, indices, axis: w.node(
    "Gather", x, w.sizes(indices), axis=axis
)
RULES[gathering.gather_nd_op] = lambda w, x, indices: w.node("GatherND", x, w.sizes(indices))


def _vector(w: Writer, sizes: Tensor) -> Any:
    """One size may stand for a list of one."""
    value = w.sizes(sizes)
    return w.node("Reshape", value, [1]) if w.spec(sizes).shape == () else value


@RULES(
    identity.identity_op,
    identity.stop_gradient_op,
    custom.detach,
    segments.end_segment,
    shapes.require_same_shape,
    identity.with_default_op,
    containers.as_present,
)
def _hand_on(w: Writer, x: Tensor, *_: Tensor, **__: Any) -> Any:
    return x


@RULES(custom.custom_gradient_op)
def _results(w: Writer, *inputs: Tensor, count: int, backward: Any) -> Any:
    return inputs[:count]


@RULES(identity.nothing_op, containers.require_same_length)
def _nothing(w: Writer, *_: Tensor) -> Any:
    return []


@RULES(constants.fill_like)
def _fill_like(w: Writer, like: Tensor, value: float, dtype: DType) -> Any:
    return w.node("Expand", np.array(value, dtype.numpy), w.shape_of(like))


@RULES(shapes.transpose_op)
def _transpose(w: Writer, x: Tensor, perm: tuple[int, ...] | None) -> Any:
    return w.node("Transpose", x, perm=[axis % len(perm) for axis in perm] if perm else None)


@RULES(constants.one_hot_op)
def _one_hot(w: Writer, indices: Tensor, depth: Tensor, on: Tensor, off: Tensor, axis: int) -> Any:
    """ONNX's own would count a negative index from the end."""
    rank = w.rank(indices) + 1
    sizes = [-1 if number == axis % rank else 1 for number in range(rank)]
    classes = w.node("Reshape", w.node("Range", 0, w.sizes(depth), 1), sizes)
    is_hot = w.node("Equal", w.node("Unsqueeze", w.sizes(indices), [axis]), classes)
    return w.node("Where", is_hot, on, off)


@RULES(joining.stack_op)
def _stack(w: Writer, *parts: Tensor, axis: int) -> Any:
    return w.node("Concat", *[w.node("Unsqueeze", part, [axis]) for part in parts], axis=axis)


@RULES(joining.unstack_op)
def _unstack(w: Writer, x: Tensor, count: int | None, axis: int) -> Any:
    return [w.node("Gather", x, row, axis=axis) for row in range(len(w.step.outputs))]


@RULES(joining.split_op)
def _split(w: Writer, x: Tensor, parts: int | tuple[int, ...], axis: int) -> Any:
    if isinstance(parts, int):
        return w.node("Split", x, outputs=parts, axis=axis, num_outputs=parts)
    rest = w.node("Sub", w.node("Gather", w.shape_of(x), [axis]), [sum(parts) + 1])
    sizes = w.node("Concat", *[rest if size == -1 else [size] for size in parts], axis=0)
    return w.node("Split", x, sizes if -1 in parts else list(parts), outputs=len(parts), axis=axis)


@RULES(joining.pad_op)
def _pad(w: Writer, x: Tensor, paddings: Tensor, value: Tensor) -> Any:
    return w.node("Pad", x, w.node("Reshape", w.node("Transpose", w.sizes(paddings)), [-1]), value)


@RULES(joining.reverse_op)
def _reverse(w: Writer, x: Any, axes: tuple[int, ...]) -> Any:
    count = len(axes)
    return (
        w.node("Slice", x, [-1] * count, [-_END] * count, list(axes), [-1] * count) if axes else x
    )


@RULES(slicing.slice_op)
def _slice(w: Writer, x: Tensor, begin: Tensor, size: Tensor) -> Any:
    starts, lengths = w.sizes(begin), w.sizes(size)
    ends = w.node("Where", w.node("Less", lengths, 0), _END, w.node("Add", starts, lengths))
    return w.node("Slice", x, starts, ends)


@RULES(slicing.strided_slice_op)
def _subscript(w: Writer, x: Tensor, *inputs: Tensor, index: tuple[Any, ...]) -> Any:
    """Apply one entry at a time. A string marks where the index has the next of `inputs`."""
    remaining, axis, value = iter(inputs), 0, w.name(x)

    def number(part: Any, default: int) -> Any:
        return (
            w.sizes(next(remaining)) if isinstance(part, str) else default if part is None else part
        )

    for entry in index:
        if entry is ...:
            axis += w.rank(x) - sum(other not in (None, ...) for other in index)
        elif entry is None:
            value, axis = w.node("Unsqueeze", value, [axis]), axis + 1
        elif not isinstance(entry, tuple):
            value = w.node("Gather", value, number(entry, 0), axis=axis)
        elif isinstance(entry[2], str):
            raise NotImplementedError("ONNX needs the step of a slice to be a constant")
        else:
            step = entry[2] or 1
            bounds = map(number, entry[:2], (0, _END) if step > 0 else (-1, -_END))
            starts, ends = (w.node("Reshape", bound, [1]) for bound in bounds)
            value, axis = w.node("Slice", value, starts, ends, [axis], [step]), axis + 1
    return value


@RULES(gathering.boolean_mask_op)
def _boolean_mask(w: Writer, x: Tensor, mask: Tensor) -> Any:
    return w.node("GatherND", x, w.node("Transpose", w.node("NonZero", mask)))


@RULES(linear_algebra.matrix_band_part_op)
def _band(w: Writer, x: Any, below: int, above: int) -> Any:
    x = x if below < 0 else w.node("Trilu", x, -below, upper=1)
    return x if above < 0 else w.node("Trilu", x, above, upper=0)
