"""The one walk that finds what a layer holds, and the paths that lead there, as `blocks.0.kernel`.

A path belongs to the model. A variable's own name depends on what else the program has made.
Attributes are searched on each request, so a list that grows later needs no registration.
"""

from __future__ import annotations

import dataclasses
import functools
import inspect
import types
from collections import deque
from collections.abc import Callable, Container, Hashable, Iterable, Mapping, Sequence, Set
from typing import TYPE_CHECKING, Any, TypeGuard

from minigraph import nest
from minigraph.core.callbacks import taken_by
from minigraph.core.errors import blame
from minigraph.variables.calls import Records
from minigraph.variables.partitioned import PartitionedVariable, parts_of
from minigraph.variables.variable import Variable
from minigraph.variables.variable_scopes import VariableScope

if TYPE_CHECKING:
    from minigraph.layers.base import Layer

Parts = Iterable[tuple[Hashable, object]]  # Keys and items. A path leaves out the key False.
Route = tuple[Hashable, ...]  # The keys that lead from one layer to another.
Trail = tuple[Any, ...]  # The trail so far and a key, or nothing at the model itself.

_FUNCTION = types.FunctionType
_FARTHEST = 4  # Steps from a layer, through objects that are no containers, to another layer.


class Contents:
    """The layers and variables of `model`, outer ones first."""

    def __init__(self, model: Layer, enters_frozen: bool = True) -> None:
        self._enters_frozen = enters_frozen
        self.layers: dict[Layer, list[Variable]] = {}  # With the variables in their attributes.
        self.places: list[tuple[Layer | Variable, Trail]] = []  # What is held twice has two.
        self._inside: set[int] = set()  # The containers on the way here, one of which may recur.
        self._search_layer(model, ())

    def _search_layer(self, layer: Layer, trail: Trail) -> None:
        self.places.append((layer, trail))
        if layer not in self.layers:
            variables = self.layers[layer] = []
            attributes, own = vars(layer), layer._own
            if own.searched[0] != (key := (id(attributes), len(attributes))):
                own.searched = key, [x for x in attributes if _is_searched(layer, x)]
            for name in own.searched[1]:
                if type(value := attributes[name]) is Variable:  # A training loop comes here often.
                    variables.append(value)
                    self.places.append((value, (trail, name)))
                else:
                    self._search(value, (trail, name != layer._list_name and name), variables)
            for route in layer._own.routes:
                self._search(*_follow(layer, route, trail), variables)

    def _search(self, item: object, trail: Trail, variables: list[Variable]) -> None:
        if isinstance(item, Variable):
            variables.append(item)
            self.places.append((item, trail))
        elif is_layer(item):
            if self._enters_frozen or item._trainable:
                self._search_layer(item, trail)
        elif (opener := _opener(item)) and id(item) not in self._inside:
            self._inside.add(id(item))
            for key, part in opener(item):
                if _OPENERS.get(type(part), True) and (type(part) is not _FUNCTION or vars(part)):
                    self._search(part, (trail, key), variables)
            self._inside.remove(id(item))

    def variables(self) -> dict[Variable, Layer]:
        """Return each variable with its holder. Those made to learn come first, frozen or not."""
        first: dict[Variable, Layer] = {}
        last: dict[Variable, Layer] = {}
        for layer, in_attributes in self.layers.items():
            added = layer._own.weights
            for variable in (*added, *in_attributes, *layer._own.gathered):
                if variable not in first and variable not in last:
                    (first if added.get(variable, variable.trainable) else last)[variable] = layer
        return first | last


def _is_searched(layer: Layer, name: str) -> bool:
    """A variable in a setting, such as any `..._initializer`, is none of the layer's own."""
    value = vars(layer)[name]
    if name in layer.setting_names or name.endswith("initializer"):
        return is_layer(value) and name not in layer.setting_names
    if isinstance(value, types.FunctionType):
        return hasattr(value, "__wrapped__")
    if type(value) is tuple and all(isinstance(x, int | None) for x in value):  # Such as `strides`.
        return False
    return isinstance(value, Variable) or is_layer(value) or bool(_opener(value))


def is_layer(item: object) -> TypeGuard[Layer]:
    return hasattr(type(item), "_list_name")


# What can hold a layer

# For each class that has been met, what lists an object's parts. Most attributes have none.
_OPENERS: dict[type, Callable[[Any], Parts] | None] = {Records: None}


def _opener(item: object) -> Callable[[Any], Parts] | None:
    kind = type(item)
    if kind not in _OPENERS:
        if len(_OPENERS) > 1000:  # It keeps classes alive, which a notebook defines over and over.
            _OPENERS.clear()
        _OPENERS[kind] = _opener_for(item)
    return _OPENERS[kind]


def _opener_for(item: object) -> Callable[[Any], Parts] | None:
    if isinstance(item, (str, bytes, bytearray, memoryview, range, type, Records)):
        return None
    if isinstance(item, (Sequence, deque, PartitionedVariable)):
        return enumerate
    if isinstance(item, Mapping):
        return lambda mapping: [(key, mapping[key]) for key in nest.ordered_keys(mapping)]
    if isinstance(item, Set):  # It has no order, so that in which its items were made serves.
        return lambda items: enumerate(sorted(filter(_number, items), key=_number))
    if dataclasses.is_dataclass(item) or isinstance(item, types.SimpleNamespace):
        return _attributes
    wraps = "__wrapped__" in getattr(item, "__dict__", ())
    if wraps or isinstance(item, (types.FunctionType, functools.partial)):
        return _wrapped  # Such as `recompute_grad(layer)`, whose path is the layer's.
    return None


def _number(item: object) -> int:
    return item.number + 1 if isinstance(item, Variable) else getattr(item, "_number", -1) + 1


def _attributes(item: object) -> Parts:
    names = [*getattr(item, "__dict__", ()), *getattr(type(item), "__slots__", ())]
    return [(name, getattr(item, name, None)) for name in names]


def _wrapped(function: object) -> Parts:
    inner = function.func if isinstance(function, functools.partial) else None
    inner = inner or getattr(function, "__dict__", {}).get("__wrapped__")
    return () if inner is None else [(False, inner)]


# Any other object may lead anywhere, even to another model. So it is searched only for a layer that
# a call has been seen to run, and the route is kept.


def _all_parts(item: object) -> Parts:
    if isinstance(item, types.FunctionType):
        return [*_wrapped(item), *taken_by(item).items()]
    if isinstance(item, types.MethodType):
        return [(False, item.__self__)]
    if isinstance(item, functools.partial):
        return [(False, item.func), *enumerate(item.args), *item.keywords.items()]
    if isinstance(item, (type, types.ModuleType, Variable, Records, VariableScope)):
        return ()
    opener = None if is_layer(item) else _opener(item)
    return (_attributes if opener in (None, _wrapped) else opener)(item)


def find_route(holder: Layer, wanted: Layer) -> Route | None:
    """Return the keys that lead from one layer to another, by the shortest way."""
    level: list[tuple[object, Route]] = [(holder, ())]
    for _ in range(_FARTHEST):
        level = [(x, (*route, key)) for item, route in level for key, x in _all_parts(item)]
        for item, route in level:
            if item is wanted:
                return route
        level = [(item, route) for item, route in level if not is_layer(item)]
    return None


def _follow(item: object, route: Route, trail: Trail) -> tuple[object, Trail]:
    for key in route:
        item = next((x for k, x in _all_parts(item) if k == key and type(k) is type(key)), None)
        trail = trail, key
    return item, trail


# Paths


def _prefix(trail: Trail) -> str:
    return "" if not trail else _prefix(trail[0]) + ("" if trail[1] is False else f"{trail[1]}.")


class Paths:
    """The paths of what `model` holds now. What it holds twice has the first of its paths.

    A variable that is in no attribute has its layer's path, and its name within that layer.
    `running` is a layer that a call has made, and the model has yet to take over.
    """

    def __init__(self, model: Layer, running: Layer | None = None) -> None:
        contents = Contents(model)
        self._others: dict[str, str] = {}  # The further starts of what is held twice.
        starts: dict[Layer | Variable, str] = {}
        for item, trail in contents.places:
            if starts.setdefault(item, prefix := _prefix(trail)) != prefix:
                self._others[prefix] = starts[item]
        # Each layer, with the start that its variables' paths share.
        self.layers = {layer: starts[layer] for layer in contents.layers}
        owners = [layer._own for layer in (*self.layers, running) if layer]
        names = {id(v): name for owner in owners for name, v in owner.named.items()}
        self.variables: dict[str, Variable] = {}
        self._by_prefix = {prefix: layer for layer, prefix in reversed(self.layers.items())}
        unlisted = parts_of([*running._own.named.values()] if running else [])
        for variable in dict.fromkeys([*contents.variables(), *unlisted]):
            if variable in starts:
                path = starts[variable].removesuffix(".")
            else:
                path = self._by_scope(names.get(id(variable), variable.checkpoint_key))
            if self.variables.setdefault(path, variable) is not variable:
                problem = f"two variables have the path {path!r}; rename an attribute or a key"
                raise blame(f"Layer {model.name!r}", ValueError(problem))

    @functools.cached_property
    def _scopes(self) -> dict[str, str]:
        scoped = [x for x in reversed(self.layers) if isinstance(x._scope, VariableScope)]
        return {f"{layer._scope.name}/": self.layers[layer] for layer in scoped}

    def _by_scope(self, name: str) -> str:
        """Put the path of the innermost layer whose scope has `name` in the place of that scope."""
        scope = _longest_start(name, "/", self._scopes)
        return self._scopes.get(scope, "") + name.removeprefix(scope).replace("/", ".")

    def first_path(self, path: str) -> str:
        """Return the path under which a tied weight is listed, given any of its paths."""
        for other, first in self._others.items():
            if f"{path}.".startswith(other):
                return self.first_path((first + f"{path}.".removeprefix(other))[:-1])
        return path

    def layer_at(self, path: str) -> Layer:
        """Return the innermost layer that would hold a variable with this path."""
        return self._by_prefix[_longest_start(path, ".", self._by_prefix)]


def _longest_start(path: str, separator: str, starts: Container[str]) -> str:
    while path and path not in starts:
        path = path[: path.rfind(separator, 0, -1) + 1]
    return path


# What `print(model)` shows: each layer's settings and size, with nested layers indented.


def describe(model: Layer) -> str:
    layers, lines = Paths(model).layers, []
    for layer, prefix in layers.items():
        depth = sum(prefix.startswith(outer) for outer in layers.values()) - 1
        lines.append("  " * depth + (prefix and f"{prefix[:-1]}: ") + _one_line(layer))
    return "\n".join(lines)


def _one_line(layer: Layer) -> str:
    facts = [f"{name}={value}" for name, value in _settings(layer).items()]
    if count := layer.count_params():
        facts.append(f"{count:,} parameters")
    elif layer.has_variables and not layer.built:
        facts.append("not built yet")
    facts += ["frozen"] * (not layer._trainable)
    return f"<{type(layer).__name__} {layer.name!r}" + (" " * bool(facts)) + ", ".join(facts) + ">"


def _settings(layer: Layer) -> dict[str, str]:
    """Return the arguments that the layer has kept under their names, unless they are defaults."""
    settings = {}
    for name, parameter in inspect.signature(type(layer).__init__).parameters.items():
        value, default = vars(layer).get(name), parameter.default
        if inspect.isfunction(value) and value is not default:
            settings[name] = value.__name__
        elif isinstance(value, (int, float, str, tuple)) and name != "name":
            parts = value if isinstance(value, tuple) else [value]
            is_plain = all(isinstance(part, (int, float, str)) for part in parts)
            if is_plain and value != default and set(parts) != {default}:
                settings[name] = repr(value)
    return settings
