"""Members that TensorFlow's classes have, and that `install()` adds to minigraph's.

These classes get no subclass, since it is minigraph that makes their instances. A member here only
adds: none takes the place of one of ours, so a program that ran before gives the same results.
"""

from typing import Any

from minigraph.compat.behaviour.optimizers import op_of_an_eager_tensor
from minigraph.compat.gradient_overrides import gradient_override_map
from minigraph.core.errors import blame
from minigraph.core.scopes import name_prefix
from minigraph.core.spec import either
from minigraph.core.tensor_shape import Dimension, ShapeLike, TensorShape, UnknownDimension
from minigraph.eager.tensor import EagerTensor
from minigraph.graph.graph import Graph
from minigraph.graph.operation import Operation
from minigraph.summary.graph_def import NodeDef

Size = int | UnknownDimension | None


def unique_name(self: Graph, name: str, mark_as_used: bool = True) -> str:
    """Return what an op that asked for `name` would be called, in the open name scope."""
    return self.names.unique(name_prefix.get(self.store) + name, take=mark_as_used)


def assert_same_rank(self: TensorShape, other: ShapeLike) -> None:
    other = TensorShape(other)
    if self and other and len(self) != len(other):
        raise blame("TensorShape", ValueError(f"{self} and {other} must have the same rank"))


def with_rank_at_most(self: TensorShape, rank: int) -> TensorShape:
    if self and len(self) > rank:
        raise blame("TensorShape", ValueError(f"{self} must have a rank of at most {rank}"))
    return self


def most_specific_compatible_shape(self: TensorShape, other: ShapeLike) -> TensorShape:
    """Return what the two shapes agree on."""
    return TensorShape(either(self.sizes, TensorShape(other).sizes))


def is_compatible_with(self: Size, other: Size) -> bool:
    return TensorShape([self]).is_compatible_with([other])


def merge_with(self: Size, other: Size) -> Size:
    return TensorShape([self]).merge_with([other])[0]


def assert_is_compatible_with(self: Size, other: Size) -> None:
    merge_with(self, other)


_OF_A_SIZE = {
    each.__name__: each for each in (is_compatible_with, merge_with, assert_is_compatible_with)
}

MEMBERS: dict[type, dict[str, Any]] = {
    Graph: {"gradient_override_map": gradient_override_map, "unique_name": unique_name},
    Operation: {"node_def": property(NodeDef.of)},  # For device functions.
    EagerTensor: {"op": property(op_of_an_eager_tensor)},
    TensorShape: {
        "assert_same_rank": assert_same_rank,
        "with_rank_at_most": with_rank_at_most,
        "most_specific_compatible_shape": most_specific_compatible_shape,
    },
    Dimension: _OF_A_SIZE,
    UnknownDimension: {
        **_OF_A_SIZE,
        **dict.fromkeys(["__mod__", "__rmod__", "__rfloordiv__"], lambda self, other: self),
        # Nobody knows which size is larger, and an `if` takes None for no.
        **dict.fromkeys(["__lt__", "__le__", "__gt__", "__ge__"], lambda self, other: None),
    },
}
