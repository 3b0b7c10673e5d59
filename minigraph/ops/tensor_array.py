"""`TensorArray`: a list of tensors that a graph's loop can fill, one element a turn."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.dtypes import DType, DTypeLike, as_dtype
from minigraph.core.errors import blame, refuse_unsupported
from minigraph.core.mode import use_mode_of
from minigraph.core.scopes import name_scope
from minigraph.core.spec import Shape, Size, Spec, merge
from minigraph.core.tensor import Tensor, TensorLike
from minigraph.core.tensor_shape import ShapeLike, TensorShape, as_shape
from minigraph.ops.array_elements import count_elements, new_elements, read_elements, write_elements
from minigraph.ops.constants import range_
from minigraph.ops.control_flow import constant_value, while_loop
from minigraph.ops.identity import identity
from minigraph.ops.joining import concat
from minigraph.ops.rules import with_rank
from minigraph.ops.shapes import reshape, shape, size_along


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
