"""A tensor that is zero except in a few rows: the gradient of looking rows up."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from minigraph import nest
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.errors import blame
from minigraph.core.spec import Spec
from minigraph.core.tensor import Operand, Tensor, TensorLike, registry

if TYPE_CHECKING:
    from minigraph.graph.recording import GraphMode


class IndexedSlices(Operand):
    """Stands for `dense` after `dense = zeros(dense_shape); dense[indices[i]] += values[i]`."""

    may_repeat = True  # If not, each row of `values` is taken for a whole row of `dense`.

    def __init__(self, values: TensorLike, indices: TensorLike, dense_shape: Any = None) -> None:
        self.values: Tensor | Any = values
        self.indices: Tensor | Any = indices
        self.dense_shape = dense_shape

    @property
    def spec(self) -> Spec:  # type: ignore[override]
        values = convert_to_tensor(self.values).spec
        return values.with_shape(values.shape and (None, *values.shape[1:]))

    @property
    def graph(self) -> "GraphMode | None":  # type: ignore[override]
        return getattr(self.values, "graph", None)

    @property
    def anchor(self) -> Tensor:
        return convert_to_tensor(self.values)

    def as_tensor(self) -> Tensor:
        if self.dense_shape is None:
            raise blame("IndexedSlices", ValueError("needs a dense_shape to become a tensor"))
        return registry["Densify"](self.values, self.indices, self.dense_shape)

    def __neg__(self) -> Any:
        return IndexedSlices(-self.values, self.indices, self.dense_shape)

    def __repr__(self) -> str:
        return f"IndexedSlices({self.values!r}, {self.indices!r}, {self.dense_shape!r})"


def map_parts(function: Callable[[Any], Any], structure: object) -> Any:
    """Like `nest.map_structure`, but it also goes into indexed slices."""

    def visit(leaf: object) -> object:
        if not isinstance(leaf, IndexedSlices):
            return function(leaf)
        values, indices, shape = function(leaf.values), function(leaf.indices), leaf.dense_shape
        return IndexedSlices(values, indices, None if shape is None else function(shape))

    return nest.map_structure(visit, structure)


def flatten_parts(structure: object) -> list[Any]:
    """Return the leaves that `map_parts` visits."""
    parts: list[Any] = []
    map_parts(parts.append, structure)
    return parts


def pack_parts(structure: object, parts: Iterable[object]) -> Any:
    """Undo `flatten_parts`."""
    remaining = iter(parts)
    return map_parts(lambda _: next(remaining), structure)
