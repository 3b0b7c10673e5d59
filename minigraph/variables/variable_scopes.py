"""Variable scopes: a path for `get_variable`'s names, and defaults for its arguments."""

from __future__ import annotations

import copy
import enum
import functools
import re
import weakref
from collections.abc import Callable, Generator, Hashable, Sequence
from contextlib import nullcontext
from contextvars import ContextVar
from typing import Any, ClassVar

from minigraph import nest
from minigraph.core import dtypes
from minigraph.core.context import Binding, Scoped, block
from minigraph.core.dtypes import DTypeLike
from minigraph.core.errors import blame
from minigraph.core.mode import current_mode, use_mode_of
from minigraph.core.scopes import name_prefix, name_scope
from minigraph.core.store import GraphKeys, Names, Seed
from minigraph.core.tensor import TensorLike, moments
from minigraph.ops.control_flow import path
from minigraph.variables.collections import get_collection, unfrozen
from minigraph.variables.constraints import Constraint
from minigraph.variables.initializers import InitializerLike
from minigraph.variables.regularizers import Regularizer


class _Reuse(enum.Enum):
    AUTO_REUSE = "share a variable if it exists, and make it if not"


AUTO_REUSE = _Reuse.AUTO_REUSE
Reuse = bool | _Reuse | None
Partitioner = Callable[..., Sequence[int]]  # From a shape, the number of parts along each axis.
Getter = Callable[..., TensorLike]  # A custom one calls the true one, and may change its result.

entered_scope: Scoped[VariableScope | None] = Scoped("variable scope", None)

# The name of the template that is running, and whether it has been called before.
template_call: ContextVar[tuple[str, bool] | None] = ContextVar("template call", default=None)

numbers = moments  # Of variables and layers, in the order in which they are made.


class Maker:
    """A layer's or a template's place in the order of making. Its scope comes with a first call."""

    waiting: ClassVar[weakref.WeakSet[Maker]] = weakref.WeakSet()  # For that call.

    def __init__(self, stem: str, waits: bool = True) -> None:
        self.stem, self.number = stem, next(numbers)
        self._rank: int | None = None  # Among the layers that every path makes.
        if waits:
            self.waiting.add(self)
            if not path.get().is_in_branch:
                self._rank = Seed.layers_made = Seed.layers_made + 1

    def __reduce__(self) -> tuple[type[Maker], tuple[str, bool]]:
        return Maker, (self.stem, self in self.waiting)

    def take(self, scope: VariableScope) -> None:
        self.waiting.discard(self)
        scope.makers += ((self.number, self.stem),)
        scope.is_held |= self.number < path.get().start
        if self._rank and path.get().is_in_branch:  # The scope's name depends on the paths taken.
            scope.identity = f"layer {self._rank - current_mode().store.seed.layers_before}"
        elif self._rank == Seed.layers_made:  # It may be a functional layer, new in each step.
            Seed.layers_made -= 1


class VariableScope:
    """What a `variable_scope` block has set, or inherited from the blocks around it."""

    def __init__(
        self,
        reuse: Reuse = False,
        name: str = "",
        initializer: InitializerLike | None = None,
        regularizer: Regularizer | None = None,
        caching_device: object = None,
        partitioner: Partitioner | None = None,
        custom_getter: Getter | None = None,
        name_scope: str = "",
        dtype: DTypeLike = dtypes.float32,
        use_resource: bool | None = None,
        constraint: Constraint | None = None,
    ) -> None:
        self.name, self.original_name_scope = name, name_scope
        self.stem = name  # The name, without the numbers that made default names unique.
        self.identity = name  # A name that is the same whichever branches have run.
        self.opened_at = -1  # The moment at which its block began.
        self.numbered_at = 0  # The moment at which a branch or a loop gave it a default name.
        self.is_held = False  # Is it that of a layer from before the branch or the loop?
        self.makers: tuple[tuple[int, str], ...] = ()  # Of it and those around it, outer first.
        self.reuse, self.dtype, self.custom_getter = reuse, dtype, custom_getter
        self.initializer, self.regularizer = initializer, regularizer
        self.partitioner, self.constraint = partitioner, constraint
        self.opened = Names()  # The scopes opened in this one, so that default names are unique.
        self.owned: list[Any] | None = None  # A layer object's list, which keeps variables alive.

    def qualify(self, name: str) -> str:
        return f"{self.name}/{name}" if self.name else name

    def stem_of(self, name: str) -> str:
        """Return a full name as it would be if this scope had needed no numbers."""
        is_inside = name.startswith(f"{self.name}/")
        return self.stem + name.removeprefix(self.name) if is_inside else name

    def reuse_variables(self) -> None:
        """Share existing variables for the rest of this block."""
        self.reuse = True

    def set_initializer(self, initializer: InitializerLike | None) -> None:
        self.initializer = initializer

    def set_regularizer(self, regularizer: Regularizer | None) -> None:
        self.regularizer = regularizer

    def set_partitioner(self, partitioner: Partitioner | None) -> None:
        self.partitioner = partitioner

    def set_dtype(self, dtype: DTypeLike) -> None:
        self.dtype = dtype

    def get_collection(self, name: Hashable) -> list[Any]:
        return get_collection(name, re.escape(self.qualify("")))

    def trainable_variables(self) -> list[Any]:
        return unfrozen(self.get_collection(GraphKeys.TRAINABLE_VARIABLES))

    def global_variables(self) -> list[Any]:
        return self.get_collection(GraphKeys.GLOBAL_VARIABLES)

    def note_entered(self, inner: VariableScope) -> None:
        """Keep a default name from being that of a scope which is opened again inside this one."""
        parent, _, own_name = inner.name.rpartition("/")
        if parent == self.name:
            self.opened.reserve(own_name)

    def reopened(self) -> VariableScope:
        """Return a copy for a block to use, so that this one is as before when the block ends."""
        scope = VariableScope.__new__(VariableScope)
        vars(scope).update(vars(self), opened=Names(self.opened.counts), opened_at=next(numbers))
        return scope

    def __repr__(self) -> str:
        return f"<VariableScope {self.name!r} reuse={self.reuse}>"


def get_variable_scope() -> VariableScope:
    """Return the innermost variable scope."""
    store = current_mode().store
    return entered_scope.get(store) or store.part(VariableScope)


@block
def variable_scope(
    name_or_scope: str | VariableScope | None,
    default_name: str | None = None,
    values: object = None,
    initializer: InitializerLike | None = None,
    regularizer: Regularizer | None = None,
    caching_device: object = None,
    partitioner: Partitioner | None = None,
    custom_getter: Getter | None = None,
    reuse: Reuse = None,
    dtype: DTypeLike | None = None,
    use_resource: bool | None = None,
    constraint: Constraint | None = None,
    auxiliary_name_scope: bool = True,
) -> Generator[VariableScope, None, None]:
    """Open a scope by name, by a `default_name` that is made unique, or again by its object.

    With `reuse=True`, `get_variable` returns existing variables; with `AUTO_REUSE`, it also makes
    missing ones. Inner scopes inherit that, and cannot turn it off.
    """
    with use_mode_of(nest.flatten(values)) as mode:
        scope = _open(get_variable_scope(), name_or_scope, default_name, reuse)
        settings: dict[str, object] = {"initializer": initializer, "regularizer": regularizer}
        settings |= {"partitioner": partitioner, "constraint": constraint}
        settings |= {"dtype": dtype, "reuse": reuse or None}
        vars(scope).update({key: value for key, value in settings.items() if value is not None})
        if custom_getter:
            scope.custom_getter = _chain(custom_getter, scope.custom_getter)
        label = name_or_scope if isinstance(name_or_scope, str) else scope.name.rpartition("/")[2]
        with name_scope(label) if label and auxiliary_name_scope else nullcontext() as prefix:
            if not isinstance(name_or_scope, VariableScope):
                scope.original_name_scope = prefix or name_prefix.get(mode.store)
            try:
                with entered_scope.set(mode.store, scope):
                    yield scope
            finally:
                scope.opened = Names()  # Default names start again when it is reopened.


def reenter(scope: VariableScope, reuse: Reuse = None) -> Binding[Any]:
    """Do just the part of `variable_scope(scope, reuse=reuse)` that a layer needs in each call."""
    scope = _open(get_variable_scope(), scope, None, reuse)
    scope.reuse = reuse or scope.reuse
    return entered_scope.set(current_mode().store, scope)


def _open(outer: VariableScope, name: Any, default_name: str | None, reuse: Reuse) -> VariableScope:
    if isinstance(name, VariableScope):
        outer.note_entered(name)
        return name.reopened()
    is_default = name is None
    stem = default_name if is_default else name
    if is_default:
        if default_name is None or reuse:
            problem = "needs a name; a `default_name` will do, unless variables are to be reused"
            raise blame("variable_scope", ValueError(problem))
        name = outer.opened.unique(default_name)
    elif not isinstance(name, str):
        raise blame("variable_scope", TypeError(f"needs a name or a scope, not {name!r}"))
    outer.opened.reserve(name)
    scope = copy.copy(outer)
    scope.name, scope.opened, scope.opened_at = outer.qualify(name), Names(), next(numbers)
    scope.identity = f"{outer.identity}/{name}"
    if is_default and outer.opened_at < path.get().start:
        scope.numbered_at = scope.opened_at
    scope.stem = f"{outer.stem}/{stem}" if outer.name else f"{stem}"
    return scope


def _chain(inner: Getter, outer: Getter | None) -> Getter:
    """An inner scope's custom getter gets the outer one in the place of the true getter."""
    if outer is None:
        return inner
    return lambda getter, *args, **kwargs: inner(functools.partial(outer, getter), *args, **kwargs)
