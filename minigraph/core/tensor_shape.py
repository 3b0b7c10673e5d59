"""Static shapes as users see them. Inside the framework they are plain tuples: see `spec.py`."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from minigraph.core.annotations import Integer
from minigraph.core.spec import Shape, Size, compatible, is_known, merge

ShapeLike = Iterable[Integer | None] | Integer | None  # A `TensorShape` is such an iterable.


class TensorShape:
    """A shape in which some sizes, or even the rank, may be unknown."""

    def __init__(self, dims: ShapeLike) -> None:
        self.sizes: Shape = as_shape(dims)

    @classmethod
    def of(cls, sizes: Shape) -> TensorShape:
        """Wrap sizes that need no checking."""
        shape = cls.__new__(cls)
        shape.sizes = sizes
        return shape

    @property
    def ndims(self) -> int | None:
        return None if self.sizes is None else len(self.sizes)

    rank = ndims

    @property
    def dims(self) -> list[Any] | None:
        return None if self.sizes is None else list(self)

    def as_list(self) -> list[Any]:
        if self.sizes is None:
            raise ValueError("the rank of this shape is unknown; call set_shape on its tensor")
        return list(self.sizes)

    def is_fully_defined(self) -> bool:
        return is_known(self.sizes)

    def assert_is_fully_defined(self) -> None:
        if not self.is_fully_defined():
            raise ValueError(f"the shape {self} must be fully known")

    def num_elements(self) -> int | None:
        return math.prod(self.sizes) if is_known(self.sizes) else None

    def is_compatible_with(self, other: ShapeLike) -> bool:
        return compatible(self.sizes, as_shape(other))

    def assert_is_compatible_with(self, other: ShapeLike) -> None:
        self.merge_with(other)

    def merge_with(self, other: ShapeLike) -> TensorShape:
        return TensorShape(merge(self.sizes, as_shape(other)))

    def with_rank(self, rank: int) -> TensorShape:
        return self.merge_with([None] * rank)

    assert_has_rank = with_rank

    def with_rank_at_least(self, rank: int) -> TensorShape:
        if self.sizes is not None and len(self.sizes) < rank:
            raise ValueError(f"the shape {self} must have a rank of at least {rank}")
        return self

    def concatenate(self, other: ShapeLike) -> TensorShape:
        tail = as_shape(other)
        return TensorShape(None if self.sizes is None or tail is None else self.sizes + tail)

    __add__ = concatenate

    def __radd__(self, other: ShapeLike) -> TensorShape:
        return TensorShape(other).concatenate(self)

    def __getitem__(self, key: int | slice) -> Any:
        if isinstance(key, slice):
            return TensorShape(self.sizes and self.sizes[key])
        return Dimension(None if self.sizes is None else self.sizes[key])

    def __iter__(self) -> Iterator[Any]:
        return map(Dimension, self.as_list())

    def __len__(self) -> int:
        return len(self.as_list())

    def __bool__(self) -> bool:
        return self.sizes is not None

    def __eq__(self, other: object) -> bool:
        try:
            return self.sizes == as_shape(other)
        except (TypeError, ValueError):
            return False

    def __hash__(self) -> int:
        return hash(self.sizes)

    def __str__(self) -> str:
        return "<unknown>" if self.sizes is None else str(self.sizes)

    def __repr__(self) -> str:
        return f"TensorShape({None if self.sizes is None else list(self.sizes)})"


def as_shape(value: Any) -> Shape:
    """Return the plain form of a `TensorShape`, a sequence of sizes, one size, or None."""
    if isinstance(value, TensorShape):
        return value.sizes
    if value is None:
        return None
    return tuple(map(_as_size, value)) if hasattr(value, "__iter__") else (_as_size(value),)


def _as_size(value: Integer | None) -> Size:
    if value is None or value is _UNKNOWN:
        return None
    if operator.index(value) < 0:
        fix = "write None for one that is unknown. For reshape's -1, use shape.as_list()"
        raise ValueError(f"a size cannot be {value}; {fix}")
    return operator.index(value)


class UnknownDimension:
    """A size that only a run will tell. Arithmetic on it stays unknown."""

    value = None

    def __index__(self) -> int:
        raise TypeError("this size is unknown until the graph runs; use shape(x)[axis], a tensor")

    def _absorb(self, other: object) -> UnknownDimension:
        return self

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __floordiv__ = _absorb

    def __str__(self) -> str:
        return "?"

    def __repr__(self) -> str:
        return "None"


def _keeping_dimension(method: Callable[[int, int], int]) -> Callable[[int, int], int]:
    def arithmetic(self: int, other: int) -> int:
        result = method(self, other)
        return Dimension(result) if isinstance(result, int) and result >= 0 else result

    return arithmetic


class Dimension(int):
    """An `int` that also has a `value`. `Dimension(None)` gives the unknown dimension."""

    def __new__(cls, value: Integer | None) -> Any:
        size = _as_size(value)
        return _UNKNOWN if size is None else super().__new__(cls, size)

    @property
    def value(self) -> int:
        return int(self)

    __add__ = __radd__ = _keeping_dimension(int.__add__)
    __mul__ = __rmul__ = _keeping_dimension(int.__mul__)
    __sub__, __floordiv__ = _keeping_dimension(int.__sub__), _keeping_dimension(int.__floordiv__)


_UNKNOWN = UnknownDimension()
