"""Ops on a batch of sequences that are padded to one length, given their true lengths."""

from typing import Any

import numpy as np

from minigraph.annotations import Integer
from minigraph.core import dtypes
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.dtypes import DTypeLike
from minigraph.core.errors import blame
from minigraph.core.kinds import ANY, INDEX
from minigraph.core.op import Call, define_op
from minigraph.core.scopes import name_scope
from minigraph.core.spec import Array, Spec, library_of, merge
from minigraph.core.tensor import Tensor, TensorLike
from minigraph.ops.arguments import either_name, static_int
from minigraph.ops.arithmetic import maximum
from minigraph.ops.buffers import contiguous
from minigraph.ops.constants import range_
from minigraph.ops.identity import cast
from minigraph.ops.reductions import reduce_max
from minigraph.ops.rules import like_input, positive_axis, replace_axis, with_rank
from minigraph.ops.shapes import expand_dims
from minigraph.ops.summation import require_in_range


def sequence_mask(
    lengths: TensorLike,
    maxlen: TensorLike | None = None,
    dtype: DTypeLike = dtypes.bool,
    name: str | None = None,
) -> Tensor:
    """Return `mask[..., time] = time < lengths[...]`. `maxlen` defaults to the longest length."""
    with name_scope(name, "SequenceMask", [lengths, maxlen]):
        lengths = convert_to_tensor(lengths)
        maxlen = maximum(reduce_max(lengths), 0) if maxlen is None else convert_to_tensor(maxlen)
        if maxlen.shape.ndims:
            problem = f"`maxlen` must be a scalar, but has the shape {maxlen.shape}"
            raise blame("sequence_mask", ValueError(problem))
        return cast(range_(maxlen) < cast(expand_dims(lengths, -1), maxlen.dtype), dtype)


def _reverse_sequence_rule(x: Spec, lengths: Spec, time_axis: int, batch_axis: int) -> Spec:
    batch = with_rank(lengths, 1, "the lengths")
    if x.shape is not None:
        if positive_axis(time_axis, len(x.shape)) == positive_axis(batch_axis, len(x.shape)):
            raise ValueError("`seq_axis` and `batch_axis` must differ")
        count: Any = merge(batch, (x.shape[batch_axis],), "the numbers of lengths and sequences")
        return x.with_shape(replace_axis(x.shape, batch_axis, *count))
    return like_input(x)


@define_op(_reverse_sequence_rule, ANY, INDEX)
def _reverse_sequence(x: Array, lengths: Array, time_axis: int, batch_axis: int) -> Array:
    require_in_range(lengths, x.shape[time_axis] + 1, "the length")
    sequences, xp = np.moveaxis(x, (batch_axis, time_axis), (0, 1)), library_of(x)
    times, ends = xp.arange(sequences.shape[1]), lengths.astype(np.int64)[:, None]
    sources = np.where(times < ends, ends - 1 - times, times)
    result = sequences[xp.arange(len(lengths))[:, None], sources]
    return contiguous(np.moveaxis(result, (0, 1), (batch_axis, time_axis)))


@_reverse_sequence.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return _reverse_sequence(grad, call.inputs[1], **call.attributes)


def reverse_sequence(
    input: TensorLike,
    seq_lengths: TensorLike,
    seq_axis: Integer | None = None,
    batch_axis: Integer | None = None,
    name: str | None = None,
    seq_dim: Integer | None = None,
    batch_dim: Integer | None = None,
) -> Tensor:
    """Reverse each sequence within its length, and leave the padding after it where it is."""
    op = "ReverseSequence"
    time = static_int(op, "seq_axis", either_name(op, seq_axis=seq_axis, seq_dim=seq_dim))
    batch = static_int(
        op, "batch_axis", either_name(op, 0, batch_axis=batch_axis, batch_dim=batch_dim)
    )
    return _reverse_sequence(input, seq_lengths, time_axis=time, batch_axis=batch, name=name)
