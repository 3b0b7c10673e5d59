"""What all the elements of a dataset have in common: their nesting, dtypes and shapes.

Tuples and dicts nest an element. A list does not: it is one tensor, or one shape.
"""

import functools
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self, cast

from minigraph import nest
from minigraph.core import errors
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.dtypes import DType, as_dtype
from minigraph.core.errors import advise
from minigraph.core.spec import Array, Shape, Spec, compatible
from minigraph.core.tensor import Tensor
from minigraph.core.tensor_shape import TensorShape, as_shape

Nesting = tuple["Nesting", ...] | dict[Hashable, "Nesting"] | None  # With None for each tensor.


def blamed(function: errors.Function) -> errors.Function:
    """Have the errors for a function's bad arguments name it, and the user's line."""

    @functools.wraps(function)
    def call(*arguments: object, **keywords: object) -> object:
        try:
            return function(*arguments, **keywords)
        except (TypeError, ValueError) as error:
            errors.blame(function.__qualname__, error)
            if function.__name__.startswith("from_tensor") and len(arguments) > 1:
                advise(error, "Put the arrays in one tuple: (x, y)")
            errors.shorten(error)
            raise

    return cast(errors.Function, call)


@dataclass(frozen=True)
class Layout:
    """Inside a pipeline an element is a flat sequence of arrays, one for each of `specs`."""

    nesting: Nesting
    specs: tuple[Spec, ...]

    @classmethod
    def declared(cls, types: Any, shapes: Any) -> Self:
        """Read the user's `output_types` and `output_shapes`."""
        nesting = _nesting_of(tuple(types) if isinstance(types, list) else types)
        dtypes = map(as_dtype, nest.flatten(types))
        sizes = parts_of(nesting if shapes is None else shapes, nesting, "output_shapes")
        return cls(nesting, tuple(map(Spec, dtypes, map(as_shape, sizes))))

    def pack(self, parts: Iterable[Tensor | DType | TensorShape]) -> Any:
        return nest.pack_sequence_as(self.nesting, parts)

    def with_shapes(self, shapes: Iterable[Shape]) -> "Layout":
        return Layout(self.nesting, tuple(map(Spec.with_shape, self.specs, shapes)))

    def checked(self, element: Sequence[Array], source: str) -> Sequence[Array]:
        """Return `element`, or raise if it lacks the shapes that later stages count on."""
        for array, spec in zip(element, self.specs, strict=True):
            if array.shape != spec.shape and not compatible(array.shape, spec.shape):
                raise ValueError(f"{source} the shape {array.shape}, not {spec.shape}")
        return element


class Described:
    """A dataset or an iterator, whose elements have one layout."""

    layout: Layout

    @property
    def output_types(self) -> Any:
        return self.layout.pack(spec.dtype for spec in self.layout.specs)

    @property
    def output_shapes(self) -> Any:
        return self.layout.pack(TensorShape(spec.shape) for spec in self.layout.specs)

    def _pair_shapes(self, other: "Described") -> list[tuple[Shape, Shape]]:
        """Return both shapes of each part, or raise if the elements differ in more than those."""
        mine, theirs = self.output_types, other.output_types
        if nest.outline(mine) != nest.outline(theirs):
            raise ValueError(f"needs elements nested as {mine}, but got {theirs}")
        if nest.flatten(mine) != nest.flatten(theirs):
            raise TypeError(f"needs the dtypes {mine}, but got {theirs}")
        pairs = zip(self.layout.specs, other.layout.specs, strict=True)
        return [(a.shape, b.shape) for a, b in pairs]


def convert_element(element: Any) -> tuple[Layout, list[Tensor]]:
    """Return the layout of an element, and its parts as tensors."""
    nesting = _nesting_of(element)
    try:
        tensors = list(map(convert_to_tensor, parts_of(element, nesting, "the element")))
    except (TypeError, ValueError) as error:
        if isinstance(element, list):
            advise(error, "A list is one tensor; for features and labels, pass a tuple: (x, y)")
        raise
    return Layout(nesting, tuple(Spec(x.dtype, x.spec.shape) for x in tensors)), tensors


def parts_of(value: Any, nesting: Nesting, what: str) -> list[Any]:
    """Flatten `value` only as deep as `nesting` goes."""
    if nesting is None:
        return [value]
    if isinstance(nesting, dict):
        if not isinstance(value, dict) or value.keys() != nesting.keys():
            raise ValueError(f"{what} must be a dict with the keys {list(nesting)}")
    elif not isinstance(value, (tuple, list)) or len(value) != len(nesting):
        raise ValueError(f"{what} must be a tuple of {len(nesting)} parts, one for each dtype")
    keys = nest.ordered_keys(nesting) if isinstance(nesting, dict) else range(len(nesting))
    return [part for key in keys for part in parts_of(value[key], nesting[key], what)]


def _nesting_of(element: Any) -> Nesting:
    if isinstance(element, dict):
        return {key: _nesting_of(item) for key, item in element.items()}
    if isinstance(element, tuple):
        return getattr(element, "_make", tuple)(map(_nesting_of, element))
    return None
