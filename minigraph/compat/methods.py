"""Methods and attributes that TensorFlow's classes have. `install()` adds them to minigraph's."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from minigraph.compat.gradient_overrides import gradient_override_map
from minigraph.core.errors import blame
from minigraph.core.scopes import name_prefix
from minigraph.core.slices import IndexedSlices
from minigraph.core.tensor import Tensor
from minigraph.core.tensor_shape import Dimension, TensorShape, UnknownDimension
from minigraph.eager.tensor import EagerTensor
from minigraph.graph.graph import Graph
from minigraph.graph.operation import Operation
from minigraph.summary.graph_def import NodeDef
from minigraph.train.optimizer import Optimizer, hook_spellings, step_values
from minigraph.variables.variable import Variable

Function = TypeVar("Function", bound=Callable[..., Any])
_members: list[tuple[type, str, Any]] = [(Graph, "gradient_override_map", gradient_override_map)]


def attach() -> None:
    for cls, name, member in _members:
        setattr(cls, name, member)


def _method_of(*classes: type) -> Callable[[Function], Function]:
    def note(function: Function) -> Function:
        _members.extend((cls, function.__name__, function) for cls in classes)
        return function

    return note


# Graphs


@_method_of(Graph)
def unique_name(self: Graph, name: str, mark_as_used: bool = True) -> str:
    """Return what an op that asked for `name` would be called, in the open name scope."""
    return self.names.unique(name_prefix.get(self.store) + name, take=mark_as_used)


_members.append((Operation, "node_def", property(NodeDef.of)))  # For device functions.


# Shapes


@_method_of(TensorShape)
def assert_is_fully_defined(self: TensorShape) -> None:
    if not self.is_fully_defined():
        raise blame("TensorShape", ValueError(f"the shape {self} is not fully defined"))


@_method_of(TensorShape)
def assert_same_rank(self: TensorShape, other: Any) -> None:
    other = TensorShape(other)
    if self and other and len(self) != len(other):
        raise blame("TensorShape", ValueError(f"{self} and {other} must have the same rank"))


@_method_of(TensorShape)
def with_rank_at_most(self: TensorShape, rank: int) -> TensorShape:
    if self and len(self) > rank:
        raise blame("TensorShape", ValueError(f"{self} must have a rank of at most {rank}"))
    return self


@_method_of(TensorShape)
def most_specific_compatible_shape(self: TensorShape, other: Any) -> TensorShape:
    """Return what the two shapes agree on."""
    other = TensorShape(other)
    if not self or self.ndims != other.ndims:
        return TensorShape(None)
    pairs = zip(self.as_list(), other.as_list(), strict=True)
    return TensorShape([mine if mine == theirs else None for mine, theirs in pairs])


# One size of a shape


@_method_of(Dimension, UnknownDimension)
def is_compatible_with(self: Any, other: Any) -> bool:
    return TensorShape([self]).is_compatible_with([other])


@_method_of(Dimension, UnknownDimension)
def merge_with(self: Any, other: Any) -> Any:
    return TensorShape([self]).merge_with([other])[0]


@_method_of(Dimension, UnknownDimension)
def assert_is_compatible_with(self: Any, other: Any) -> None:
    merge_with(self, other)


def _stay_unknown(self: UnknownDimension, other: Any) -> UnknownDimension:
    return self


def _undecided(self: UnknownDimension, other: Any) -> None:
    """Nobody knows which size is larger, and an `if` takes that for no."""


_members += [(UnknownDimension, f"__{op}__", _stay_unknown) for op in ("mod", "rmod", "rfloordiv")]
_members += [(UnknownDimension, f"__{op}__", _undecided) for op in ("lt", "le", "gt", "ge")]
_members.append((UnknownDimension, "__str__", lambda self: "?"))  # Programs compare with it.


def dimension_value(dimension: Any) -> int | None:
    return getattr(dimension, "value", dimension)


def dimension_at_index(shape: TensorShape, index: int) -> Any:
    return shape[index]


# Optimizers


@_method_of(Optimizer)
def _update(self: Optimizer, grad: Tensor | IndexedSlices, var: Variable) -> Any:
    """Of two spellings of a hook, TensorFlow calls the old one in a graph.

    In research code that is often the only one that works, since nothing ever ran the other.
    """
    has_old, has_new = hook_spellings(type(self).__mro__, isinstance(grad, IndexedSlices))
    if not (has_old and has_new):
        return self._update_by(has_old, grad, var)
    old = var.graph is not None
    try:
        return self._update_by(old, grad, var)
    except NotImplementedError:
        return self._update_by(not old, grad, var)


_no_op_attribute = inspect.getattr_static(EagerTensor, "op")


def _op_of_an_update(self: EagerTensor) -> Any:
    """Hooks that were written for graphs end in `assign(...).op`. Eagerly an op is None."""
    in_a_step = step_values.get() is not None
    return None if in_a_step else _no_op_attribute.__get__(self, type(self))


_members.append((EagerTensor, "op", property(_op_of_an_update)))


class _Setting:
    """An attribute in which TensorFlow's optimizers keep a hyperparameter, for their subclasses.

    `_lr` is the value as it was given, and `_lr_t` the tensor. A subclass may assign either.
    """

    def __init__(self, name: str, as_tensor: bool) -> None:
        self._name, self._as_tensor = name, as_tensor

    def __get__(self, optimizer: Any, owner: type) -> Any:
        if optimizer is None or self._name not in vars(optimizer).get("_hyper", ()):
            raise AttributeError(f"{owner.__name__} has no hyperparameter {self._name!r}")
        return optimizer._get_hyper(self._name) if self._as_tensor else optimizer._hyper[self._name]


_SETTINGS = ["learning_rate", "beta1", "beta2", "epsilon", "momentum", "decay"]
_members += [
    (Optimizer, f"_{short}{suffix}", _Setting(name, as_tensor=bool(suffix)))
    for short, name in [("lr", "learning_rate"), *zip(_SETTINGS, _SETTINGS, strict=True)]
    for suffix in ("", "_t", "_tensor")
]
