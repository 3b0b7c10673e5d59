"""Sequences: lists that a loop fills, loops over rows, and batches padded to one length."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from minigraph import nest
from minigraph.core import dtypes
from minigraph.core.annotations import Integer
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.dtypes import DType, DTypeLike, as_dtype
from minigraph.core.errors import blame, refuse_unsupported
from minigraph.core.mode import use_mode_of
from minigraph.core.op import Call, define_op
from minigraph.core.scopes import control_dependencies, name_scope
from minigraph.core.spec import ANY, INDEX, Array, Shape, Size, Spec, library_of, merge
from minigraph.core.tensor import Tensor, TensorLike
from minigraph.core.tensor_shape import ShapeLike, TensorShape, as_shape
from minigraph.ops.arithmetic import maximum
from minigraph.ops.buffers import contiguous
from minigraph.ops.constants import range_
from minigraph.ops.containers import (
    count_elements,
    empty_list,
    from_list,
    has_items,
    new_elements,
    pop,
    push,
    read_elements,
    require_same_length,
    to_list,
    write_elements,
)
from minigraph.ops.control_flow import constant_value, while_loop
from minigraph.ops.identity import cast, identity, stop_gradient
from minigraph.ops.joining import concat
from minigraph.ops.reductions import reduce_max
from minigraph.ops.rules import (
    either_name,
    like_input,
    positive_axis,
    replace_axis,
    static_int,
    with_rank,
)
from minigraph.ops.shapes import expand_dims, reshape, shape, size_along
from minigraph.ops.summation import require_in_range

# `TensorArray`: a list of tensors that a graph's loop can fill, one element a turn.


@dataclass
class _Known:
    """What all versions of one array share. So a write inside a loop informs the code after it."""

    dtype: DType
    size: Size
    element_shape: Shape
    infer_shape: bool


class TensorArray(tuple[Tensor]):
    """A list of `size` tensors. A write returns a new array, and leaves the old one as it was.

        _, squares = while_loop(
            lambda i, _: i < 3,
            lambda i, array: (i + 1, array.write(i, i * i)),
            (0, TensorArray(int32, size=3)),
        )
        squares.stack()  # [0, 1, 4]

    With `dynamic_size`, a write past the end makes it longer. With `infer_shape=False`, the
    elements may differ in shape. It is a tuple of one tensor, its `flow`, which is all that
    `while_loop`, `cond` and `function` need to know.
    """

    _known: _Known

    def __new__(
        cls,
        dtype: DTypeLike,
        size: TensorLike | None = None,
        dynamic_size: bool | None = None,
        clear_after_read: bool | None = None,
        tensor_array_name: str | None = None,
        handle: Any = None,
        flow: Any = None,
        infer_shape: bool = True,
        element_shape: ShapeLike = None,
        colocate_with_first_write_call: bool = True,
        name: str | None = None,
    ) -> TensorArray:
        refuse_unsupported("TensorArray", handle=handle, flow=flow)
        if size is None:
            raise blame(
                "TensorArray", ValueError("needs a `size`; with `dynamic_size`, it may be 0")
            )
        size, grows = convert_to_tensor(size), bool(dynamic_size)
        array = super().__new__(
            cls, [new_elements(size, grows=grows, is_uniform=infer_shape, name=name)]
        )
        count = None if grows else constant_value(size)
        array._known = _Known(
            as_dtype(dtype, "TensorArray").base_dtype,
            None if count is None else int(count),
            as_shape(element_shape),
            infer_shape,
        )
        return array

    def _make(self, flows: Iterable[Any]) -> TensorArray:
        """Return the same array with another flow. This is how `nest` rebuilds a tuple."""
        array = tuple.__new__(type(self), flows)
        array._known = self._known
        return array

    @property
    def flow(self) -> Tensor:
        return self[0]

    @property
    def dtype(self) -> DType:
        return self._known.dtype

    @property
    def element_shape(self) -> TensorShape:
        return TensorShape(self._known.element_shape)

    def size(self, name: str | None = None) -> Tensor:
        """Return the number of elements, written or not."""
        return count_elements(self.flow, name=name)

    def identity(self) -> TensorArray:
        """Return the same array, which can carry new control dependencies."""
        return self._make([identity(self.flow)])

    # Writing

    def write(self, index: TensorLike, value: TensorLike, name: str | None = None) -> TensorArray:
        """Return the array with `value` at `index`."""
        return self._write(index, 0, value, name)

    def scatter(
        self, indices: TensorLike, value: TensorLike, name: str | None = None
    ) -> TensorArray:
        """Return the array with each row of `value` at one of `indices`."""
        return self._write(indices, 1, value, name)

    def unstack(self, value: TensorLike, name: str | None = None) -> TensorArray:
        """Return the array with the rows of `value` as its first elements."""
        with use_mode_of([self.flow, value]):
            rows = convert_to_tensor(value, preferred_dtype=self.dtype)
            count = 0 if rows.spec.shape == () else size_along(rows, 0)  # `scatter` refuses that.
            return self.scatter(range_(count), rows, name)

    def _write(self, indices: Any, rank: int, value: Any, name: str | None) -> TensorArray:
        with use_mode_of([self.flow, indices, value]):
            rows, known = convert_to_tensor(value, preferred_dtype=self.dtype), self._known
            try:
                if rows.dtype is not self.dtype:
                    raise TypeError(f"holds {self.dtype}, but got {rows.dtype}; try cast()")
                if rank and rows.spec.shape == ():
                    raise ValueError("a scalar has no rows")
                given = rows.spec.shape and rows.spec.shape[rank:]
                merged = merge(known.element_shape, given, "the elements' shapes")
            except (TypeError, ValueError) as error:
                raise blame("TensorArray", error) from None
            flow = write_elements(self.flow, _as_indices(indices, rank), rows, name=name)
        if known.infer_shape:
            known.element_shape = merged
        return self._make([flow])

    # Reading. An element that was never written is zeros, if its shape is known.

    def read(self, index: TensorLike, name: str | None = None) -> Tensor:
        """Return the element at `index`."""
        return self._read(index, 0, name)

    def gather(self, indices: TensorLike, name: str | None = None) -> Tensor:
        """Return the elements at `indices`, stacked."""
        return self._read(indices, 1, name)

    def stack(self, name: str | None = None) -> Tensor:
        """Return all the elements, along a new first axis."""
        with use_mode_of([self.flow]):
            return self.gather(range_(self._known.size or self.size()), name)

    def concat(self, name: str | None = None) -> Tensor:
        """Join all the elements along their first axis."""
        known = self._known.element_shape
        if known == ():
            raise blame("TensorArray", ValueError("scalars have no axis to join along; use stack"))
        with name_scope(name, "TensorArrayConcat", [self.flow]):
            if self._known.infer_shape:
                sizes = shape(rows := self.stack())
                joined = reshape(rows, concat([sizes[:1] * sizes[1:2], sizes[2:]], 0))
            else:
                _, joined = while_loop(
                    lambda i, _: i < self.size(),
                    lambda i, so_far: (i + 1, concat([so_far, self.read(i)], 0)),
                    (1, first := self.read(0)),
                    (TensorShape([]), TensorShape(first.spec.shape and (None, *first.shape[1:]))),
                )
        joined.set_shape(known and (None, *known[1:]))
        return joined

    def _read(self, indices: Any, rank: int, name: str | None) -> Tensor:
        with use_mode_of([self.flow, indices]):
            item = Spec(self.dtype, self._known.element_shape)
            return read_elements(self.flow, _as_indices(indices, rank), item=item, name=name)

    def __repr__(self) -> str:
        return f"<TensorArray dtype={self.dtype} element_shape={self.element_shape}>"


def _as_indices(value: TensorLike, rank: int) -> Tensor:
    indices = convert_to_tensor(value, preferred_dtype="int32")
    try:
        with_rank(indices.spec, rank, "the indices" if rank else "the index")
    except ValueError as error:
        raise blame("TensorArray", error) from None
    return reshape(indices, [-1] * rank) if indices.spec.shape is None else indices


# Loops over the rows of tensors, built on `while_loop`.


def loop_over_rows(
    op: str,
    step: Callable[[Any, Any], tuple[Any, Any]],
    state: Any,
    elems: Any,
    outputs: Any,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """Do `state, output = step(state, row)` for each row; return the state and stacked outputs.

    `outputs` is nested as `output` is, and holds an `Output` for each tensor.
    """
    sequences = [convert_to_tensor(leaf) for leaf in nest.flatten(elems)]
    same_length, specs = require_same_length(*sequences), nest.flatten(outputs)
    rows = [x.spec.with_shape(x.spec.shape and x.spec.shape[1:]) for x in sequences]

    def turn(state: Any, unread: list[Tensor], written: list[Tensor]) -> Any:
        popped = [pop(items, item=spec) for items, spec in zip(unread, rows, strict=True)]
        state, output = step(state, nest.pack_sequence_as(elems, [row for row, _ in popped]))
        if nest.outline(output) != nest.outline(outputs):
            problem = (
                f"the function must return {nest.outline(outputs)}, not {nest.outline(output)}"
            )
            raise blame(op, ValueError(problem))
        items = [
            convert_to_tensor(x, preferred_dtype=s.dtype)
            for x, s in zip(nest.flatten(output), specs, strict=True)
        ]
        for spec, item in zip(specs, items, strict=True):
            if item.dtype is not spec.dtype:
                raise blame(
                    op, TypeError(f"the function must return {spec.dtype}, not {item.dtype}")
                )
            spec.shape = item.spec.shape
        return state, [rest for _, rest in popped], list(map(push, items, written))

    with control_dependencies([same_length]):
        start = (
            state,
            [to_list(x, reverse=reverse) for x in sequences],
            [empty_list() for _ in specs],
        )
    state, _, written = while_loop(lambda _, unread, __: has_items(unread[0]), turn, start)
    results = []
    for items, spec in zip(written, specs, strict=True):
        results.append(from_list(items, item=Spec(spec.dtype, spec.shape), reverse=not reverse))
        results[-1].set_shape(None if spec.shape is None else (sequences[0].shape[0], *spec.shape))
    return state, nest.pack_sequence_as(outputs, results)


class Output:
    """What is known of one output of a loop over rows. The first turn fills in its shape."""

    def __init__(self, dtype: DTypeLike, shape: Any = None) -> None:
        self.dtype, self.shape = as_dtype(dtype), shape


def _as_tensors(elems: Any) -> Any:
    return nest.map_structure(convert_to_tensor, elems)


def map_fn(
    fn: Callable[[Any], Any],
    elems: Any,
    dtype: Any = None,
    parallel_iterations: int | None = None,
    back_prop: bool = True,
    swap_memory: bool = False,
    infer_shape: bool = True,
    name: str | None = None,
) -> Any:
    """Stack `fn(row)` for each row of `elems`, a tensor or a nest of them.

    `dtype` gives the dtypes of the results, nested as they are, where those differ from `elems`.
    """
    with name_scope(name, "map", [elems]):
        elems = _as_tensors(elems)
        outputs = nest.map_structure(
            lambda x: Output(x.dtype if isinstance(x, Tensor) else x),
            elems if dtype is None else dtype,
        )
        _, results = loop_over_rows("map_fn", lambda _, row: ((), fn(row)), (), elems, outputs)
        return results if back_prop else nest.map_structure(stop_gradient, results)


def scan(
    fn: Callable[[Any, Any], Any],
    elems: Any,
    initializer: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    infer_shape: bool = True,
    reverse: bool = False,
    name: str | None = None,
) -> Any:
    """Do `state = fn(state, row)` for each row of `elems`, and stack all the states.

    Without an `initializer`, the first row is the first state.
    """

    def step(state: Any, row: Any) -> tuple[Any, Any]:
        state = fn(state, row)
        return state, state

    with name_scope(name, "scan", [elems, initializer]):
        elems = _as_tensors(elems)
        if initializer is None:
            state = nest.map_structure(lambda x: x[-1 if reverse else 0], elems)
            elems = nest.map_structure(lambda x: x[:-1] if reverse else x[1:], elems)
        else:
            state = _as_tensors(initializer)
        outputs = nest.map_structure(lambda x: Output(x.dtype, x.spec.shape), state)
        _, results = loop_over_rows("scan", step, state, elems, outputs, reverse)
        if initializer is None:
            pairs = zip(nest.flatten(state), nest.flatten(results), strict=True)
            joined = [
                concat([rest, first[None]] if reverse else [first[None], rest], 0)
                for first, rest in pairs
            ]
            results = nest.pack_sequence_as(results, joined)
        return results if back_prop else nest.map_structure(stop_gradient, results)


# Ops on a batch of sequences that are padded to one length, given their true lengths.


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
