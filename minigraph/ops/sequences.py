"""Sequences: lists that a loop fills, loops over rows, and batches padded to one length.

A graph's loop cannot append to a Python list, since its body is built only once. These do that
work on the tensors of `containers.py`, in either mode.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from minigraph import nest
from minigraph.core import dtypes
from minigraph.core.annotations import Integer
from minigraph.core.context import Binding
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.dtypes import DType, DTypeLike, as_dtype
from minigraph.core.errors import blame, blaming, refuse_unsupported
from minigraph.core.mode import current_mode, use_mode, use_mode_of
from minigraph.core.op import define_op
from minigraph.core.scopes import control_dependencies, name_scope
from minigraph.core.spec import ANY, INDEX, Array, Shape, Size, Spec, library_of, merge
from minigraph.core.tensor import Tensor, TensorLike
from minigraph.core.tensor_shape import ShapeLike, TensorShape, as_shape
from minigraph.core.transform import transforms
from minigraph.ops import containers, rules
from minigraph.ops.arithmetic import maximum
from minigraph.ops.buffers import contiguous
from minigraph.ops.constants import range_
from minigraph.ops.control_flow import Diverging, constant_value, while_loop
from minigraph.ops.identity import cast, identity, stop_gradient
from minigraph.ops.joining import concat
from minigraph.ops.reductions import reduce_max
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
        handle: Tensor | None = None,
        flow: Tensor | None = None,
        infer_shape: bool = True,
        element_shape: ShapeLike = None,
        colocate_with_first_write_call: bool = True,
        name: str | None = None,
    ) -> TensorArray:
        refuse_unsupported("TensorArray", handle=handle, flow=flow)
        if size is None:
            problem = "needs a `size`; with `dynamic_size`, it may be 0"
            raise blame("TensorArray", ValueError(problem))
        size, grows = convert_to_tensor(size), bool(dynamic_size)
        flow = containers.new_elements(size, grows=grows, is_uniform=infer_shape, name=name)
        count = None if grows or (value := constant_value(size)) is None else int(value)
        dtype = as_dtype(dtype, "TensorArray").base_dtype
        array = super().__new__(cls, [flow])
        array._known = _Known(dtype, count, as_shape(element_shape), infer_shape)
        return array

    def _make(self, flows: Iterable[Tensor]) -> TensorArray:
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
        return containers.count_elements(self.flow, name=name)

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

    def _write(
        self, indices: TensorLike, rank: int, value: TensorLike, name: str | None
    ) -> TensorArray:
        with use_mode_of([self.flow, indices, value]), blaming("TensorArray"):
            rows, known = convert_to_tensor(value, preferred_dtype=self.dtype), self._known
            if rows.dtype is not self.dtype:
                raise TypeError(f"holds {self.dtype}, but got {rows.dtype}; try cast()")
            if rank and rows.spec.shape == ():
                raise ValueError("a scalar has no rows")
            given = rows.spec.shape and rows.spec.shape[rank:]
            merged = merge(known.element_shape, given, "the elements' shapes")
            flow = containers.write_elements(self.flow, _as_indices(indices, rank), rows, name=name)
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
        with use_mode_of([self.flow]) as mode:
            is_blank = self._known.element_shape is None and constant_value(self.size()) == 0
            if is_blank and mode.store.matches_eager_mode:
                problem = "nothing was written; to stack no elements, give an `element_shape`"
                raise blame("TensorArray", ValueError(problem))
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

    def _read(self, indices: TensorLike, rank: int, name: str | None) -> Tensor:
        with use_mode_of([self.flow, indices]), blaming("TensorArray"):
            indices, item = _as_indices(indices, rank), Spec(self.dtype, self._known.element_shape)
            return containers.read_elements(self.flow, indices, item=item, name=name)

    def __repr__(self) -> str:
        return f"<TensorArray dtype={self.dtype} element_shape={self.element_shape}>"


def _as_indices(value: TensorLike, rank: int) -> Tensor:
    indices = convert_to_tensor(value, preferred_dtype="int32")
    rules.with_rank(indices.spec, rank, "the indices" if rank else "the index")
    return reshape(indices, [-1] * rank) if indices.spec.shape is None else indices


# Loops over the rows of tensors, built on `while_loop`.


State = TypeVar("State")


class Output:
    """What is known of one output of a loop over rows. The first turn fills in its shape."""

    def __init__(self, dtype: DTypeLike, shape: Shape = None) -> None:
        self.dtype, self.shape = as_dtype(dtype), shape

    def take(self, op: str, value: TensorLike) -> Tensor:
        """Convert and check what one turn gives, and note its shape."""
        item = convert_to_tensor(value, preferred_dtype=self.dtype)
        if item.dtype is not self.dtype:
            raise blame(op, TypeError(f"the function must return {self.dtype}, not {item.dtype}"))
        self.shape = item.spec.shape
        return item


def loop_over_rows(
    op: str,
    step: Callable[[State, Any], tuple[State, Any]],
    state: State,
    elems: object,
    outputs: object,
    reverse: bool = False,
) -> tuple[State, Any]:
    """Do `state, output = step(state, row)` for each row; return the state and stacked outputs.

    `outputs` is nested as `output` is, and holds an `Output` for each tensor.
    """
    sequences = [convert_to_tensor(leaf) for leaf in nest.flatten(elems)]
    same_length, specs = containers.require_same_length(*sequences), nest.flatten(outputs)
    rows = [x.spec.with_shape(x.spec.shape and x.spec.shape[1:]) for x in sequences]
    turns = 0

    def turn(state: State, unread: list[Tensor], written: list[Tensor]) -> Any:
        nonlocal turns
        popped = [containers.pop(left, item=row) for left, row in zip(unread, rows, strict=True)]
        state, output = step(state, nest.pack_sequence_as(elems, [row for row, _ in popped]))
        if (given := nest.outline(output)) != (wanted := nest.outline(outputs)):
            raise blame(op, ValueError(f"the function must return {wanted}, not {given}"))
        items = [spec.take(op, x) for spec, x in zip(specs, nest.flatten(output), strict=True)]
        turns += 1
        return state, [rest for _, rest in popped], list(map(containers.push, items, written))

    with control_dependencies([same_length]):
        unread = [containers.to_list(x, reverse=reverse) for x in sequences]
        start = state, unread, [containers.empty_list() for _ in specs]
    state, _, written = while_loop(lambda _, left, __: containers.has_items(left[0]), turn, start)
    if not turns:  # Then record one, as a graph does, to learn the shapes. It never runs.
        from minigraph.graph.control_flow.subgraph import Subgraph

        batching = tuple(each for each in transforms.get() if isinstance(each, Diverging))
        try:
            with use_mode(Subgraph(current_mode(), op)) as aside, Binding(transforms, batching):
                turn(state, [aside.add_parameter(x.spec) for x in unread], written)
        except TypeError:  # The function needs values, so it is for eager mode alone.
            specs = [Output(spec.dtype, spec.shape or ()) for spec in specs]
    results = []
    for items, spec in zip(written, specs, strict=True):
        result = containers.from_list(items, item=Spec(spec.dtype, spec.shape), reverse=not reverse)
        result.set_shape(None if spec.shape is None else (sequences[0].shape[0], *spec.shape))
        results.append(result)
    return state, nest.pack_sequence_as(outputs, results)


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
        elems = nest.map_structure(convert_to_tensor, elems)
        kinds = nest.map_structure(lambda x: x.dtype, elems) if dtype is None else dtype
        outputs = nest.map_structure(Output, kinds)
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

    def step(state: State, row: object) -> tuple[State, State]:
        state = fn(state, row)
        return state, state

    with name_scope(name, "scan", [elems, initializer]):
        elems = nest.map_structure(convert_to_tensor, elems)
        if initializer is None:
            state = nest.map_structure(lambda x: x[-1 if reverse else 0], elems)
            elems = nest.map_structure(lambda x: x[:-1] if reverse else x[1:], elems)
        else:
            state = nest.map_structure(convert_to_tensor, initializer)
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
    with name_scope(name, "SequenceMask", [lengths, maxlen]), blaming("sequence_mask"):
        lengths = convert_to_tensor(lengths)
        maxlen = maximum(reduce_max(lengths), 0) if maxlen is None else convert_to_tensor(maxlen)
        rules.with_rank(maxlen.spec, 0, "`maxlen`")
        return cast(range_(maxlen) < cast(expand_dims(lengths, -1), maxlen.dtype), dtype)


def _reverse_sequence_rule(x: Spec, lengths: Spec, time_axis: int, batch_axis: int) -> Spec:
    batch = rules.with_rank(lengths, 1, "the lengths")
    if x.shape is not None:
        rules.require_axes(x, time_axis, batch_axis)
        if (time_axis - batch_axis) % len(x.shape) == 0:
            raise ValueError("`seq_axis` and `batch_axis` must differ")
        count = merge(batch, (x.shape[batch_axis],), "the numbers of lengths and sequences")
        return x.with_shape(rules.replace_axis(x.shape, batch_axis, *count or batch))
    return rules.like_input(x)


@rules.self_adjoint
@define_op(_reverse_sequence_rule, ANY, INDEX)
def _reverse_sequence(x: Array, lengths: Array, time_axis: int, batch_axis: int) -> Array:
    require_in_range(lengths, x.shape[time_axis] + 1, "the length")
    sequences, xp = np.moveaxis(x, (batch_axis, time_axis), (0, 1)), library_of(x)
    times, ends = xp.arange(sequences.shape[1]), lengths.astype(np.int64)[:, None]
    sources = np.where(times < ends, ends - 1 - times, times)
    result = sequences[xp.arange(len(lengths))[:, None], sources]
    return contiguous(np.moveaxis(result, (0, 1), (batch_axis, time_axis)))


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
    time = rules.either_name(op, seq_axis=seq_axis, seq_dim=seq_dim)
    batch = rules.either_name(op, 0, batch_axis=batch_axis, batch_dim=batch_dim)
    time, batch = rules.static_int(op, "seq_axis", time), rules.static_int(op, "batch_axis", batch)
    return _reverse_sequence(input, seq_lengths, time_axis=time, batch_axis=batch, name=name)
