"""What all the elements of a dataset have in common: their nesting, dtypes and shapes.

Tuples and dicts nest an element. A list does not: it is one tensor, or one shape.
"""

import itertools
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

from minigraph import nest
from minigraph.core.advice import advise
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.dtypes import DType, as_dtype
from minigraph.core.spec import Array, Shape, Spec, compatible
from minigraph.core.tensor import Tensor
from minigraph.core.tensor_shape import TensorShape, as_shape
from minigraph.ops.external import strings_as_tensor

Nesting = tuple["Nesting", ...] | dict[Hashable, "Nesting"] | None  # With None for each tensor.


@dataclass(frozen=True)
class Layout:
    """Inside a pipeline an element is a flat sequence of arrays, one for each of `specs`."""

    nesting: Nesting
    specs: tuple[Spec, ...]

    @classmethod
    def declared(cls, types: Any, shapes: Any) -> Self:
        """Read the user's `output_types` and `output_shapes`."""
        types = tuple(types) if isinstance(types, list) else types
        nesting, dtypes = _nesting_of(types), map(as_dtype, nest.flatten(types))
        if shapes is None:
            return cls(nesting, tuple(Spec(dtype, None) for dtype in dtypes))
        sizes = map(as_shape, parts_of(shapes, nesting, "output_shapes"))
        return cls(nesting, tuple(map(Spec, dtypes, sizes)))

    def pack(self, parts: Iterable[Tensor | DType | TensorShape]) -> Any:
        return nest.pack_sequence_as(self.nesting, parts)

    def with_shapes(self, shapes: Iterable[Shape]) -> "Layout":
        return Layout(self.nesting, tuple(map(Spec.with_shape, self.specs, shapes)))

    @property
    def types(self) -> Any:
        return self.pack(spec.dtype for spec in self.specs)

    @property
    def shapes(self) -> Any:
        return self.pack(TensorShape(spec.shape) for spec in self.specs)

    def checked(self, element: Sequence[Array], source: str) -> Sequence[Array]:
        """Return `element`, or raise if it lacks the shapes that later stages count on."""
        for array, spec in zip(element, self.specs, strict=True):
            if array.shape != spec.shape and not compatible(array.shape, spec.shape):
                raise ValueError(f"{source} the shape {array.shape}, not {spec.shape}")
        return element

    def require_fit(self, other: "Layout") -> None:
        """Raise unless `other`'s elements can be this layout's."""
        if nest.outline(self.nesting) != nest.outline(other.nesting):
            raise ValueError(f"needs elements nested as {self.types}, but got {other.types}")
        pairs = list(zip(self.specs, other.specs, strict=True))
        if any(mine.dtype is not theirs.dtype for mine, theirs in pairs):
            raise TypeError(f"needs the dtypes {self.types}, but got {other.types}")
        if not all(compatible(mine.shape, theirs.shape) for mine, theirs in pairs):
            raise TypeError(f"needs the shapes {self.shapes}, but got {other.shapes}")


def convert_element(element: Any) -> tuple[Layout, list[Tensor]]:
    """Return the layout of an element, and its parts as tensors."""
    nesting = _nesting_of(element)
    try:
        parts = parts_of(element, nesting, "the element")
        tensors = [convert_to_tensor(strings_as_tensor(part)) for part in parts]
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
        # `nest` decides the order of the keys. To it, an iterator is a leaf.
        groups = nest.flatten({k: iter(parts_of(value[k], nesting[k], what)) for k in nesting})
    elif isinstance(value, (tuple, list)) and len(value) == len(nesting):
        groups = [parts_of(item, inner, what) for item, inner in zip(value, nesting, strict=True)]
    else:
        raise ValueError(f"{what} must be a tuple of {len(nesting)} parts, one for each dtype")
    return list(itertools.chain(*groups))


def _nesting_of(element: Any) -> Nesting:
    if isinstance(element, dict):
        return {key: _nesting_of(item) for key, item in element.items()}
    if isinstance(element, tuple):
        return getattr(element, "_make", tuple)(map(_nesting_of, element))
    return None
