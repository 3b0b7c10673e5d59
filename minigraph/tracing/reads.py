"""The Python values that a function can read. Its trace is stale once one of them has changed.

A search starts at the function and its arguments, and goes wherever their code could: to globals,
closures, helper functions, attributes and items. It follows only names that the code mentions, so
a trainer may count its steps in an attribute that the traced step does not use.

Searching is slow, and is done only around a trace. A call just looks again at the places found.
"""

import array
import inspect
import operator
import os
import pickle
import random
import re
import reprlib
import sys
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import is_dataclass
from functools import cached_property, lru_cache, partial
from itertools import pairwise
from types import BuiltinMethodType, CellType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from minigraph import nest
from minigraph.core.callbacks import (
    Assumptions,
    assumed,
    chains_in,
    codes_in,
    content_of,
    outer_variables,
)
from minigraph.core.context import Binding
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.errors import OUR_FILES
from minigraph.core.op import is_ours
from minigraph.core.slices import IndexedSlices
from minigraph.core.tensor import Operand, Tensor
from minigraph.layers.base import Layer
from minigraph.layers.contents import Contents
from minigraph.tracing import signature
from minigraph.tracing.signature import CONTAINERS, PLAIN, attributes_of, items_of, snapshot
from minigraph.variables.copying import Stateful
from minigraph.variables.variable import numbers

_MISSING = "<missing>"
_WHOLE = "<whole>"  # The step after a name whose value is passed on, and may be used in any way.
_SURFACE = {"append", "extend", "len()", "shape", "dtype", "ndim", "size"}  # These read no item.
_ANY_ATTRIBUTE = {"getattr", "attrgetter", "vars", "__dict__", "asdict", "astuple"}
_BOOKKEEPING = {"built", "dtype", "_scope", "_traced_methods"}  # A layer's first call sets these.
_FOR_BUILDING = re.compile(r".*initializer|_stem|_number|_maker|_own|_made_in_.*")  # Ours too.
_NOT_IN_A_STEP = {"__init__", "__post_init__", "__repr__", "__str__", "__eq__", "__hash__"}
_WRAPPERS = (BuiltinMethodType, partial, property, cached_property, staticmethod, classmethod)
_FILLED = (*CONTAINERS, bytearray, array.array)
_WRAPPED = ("__self__", "__func__", "func", "args", "keywords", "fget")
_NEW_GENERATORS = {"default_rng", "RandomState", "Generator", "Random", "SystemRandom", "urandom"}
_SHOW_SIZES = {"shape", "get_shape", "__array_function__"}  # Members of a tensor.
_FIRST_CHANGE = """def first_change():
    try:
        return {}
    except (KeyError, ValueError):  # A variable or an attribute has gone.
        return next(filter(None, map(changed, places)), None)"""

Roots = dict[str, object]  # The arguments by name, and the function under an empty one.


class Place(NamedTuple):
    """Somewhere that holds a value, with the `value` that was seen there."""

    path: str
    read: Callable[[], object]
    value: object
    write: Callable[..., None] | None = None
    test: tuple[Any, ...] = ()  # A quick way to see no change: an expression, and its operands.

    def __str__(self) -> str:
        """Say how it has changed. A place that is only a test has no value to show."""
        old, new = reprlib.repr(self.value), reprlib.repr(self.read())
        return signature.change_of(self.path, old, new if self.write or old != "True" else old)


class Search:
    """Finds the `places` that can be reached from the `roots`.

    `deferred` has the ids of functions, and of their code, that run in each call, as `py_func`'s.
    Starting from the names that a `like` search has found saves a round.
    """

    def __init__(
        self, roots: Roots, deferred: Collection[int] = (), like: "Search | None" = None
    ) -> None:
        self._package = str(getattr(roots[""], "__module__", "")).split(".")[0]
        self._deferred = deferred
        self.words: set[str] = set(like.words if like else ())  # Every name in the code.
        self._steps: dict[str, set[str]] = defaultdict(set)  # `model.rate` is a step from "model".
        self._steps |= {name: set(steps) for name, steps in like._steps.items()} if like else {}
        self._all_steps: set[str] = set(like._all_steps if like else ())
        known = -1
        while known < (known := sum(map(len, self._steps.values()))):  # New code has new names.
            self.places: dict[Hashable, Place] = {}
            self.tensors: dict[int, Tensor] = {}  # By id.
            self.generators: list[Place] = []  # Of random numbers, each with its state.
            self.iterators: list[str] = []  # Their paths. They cannot show their state.
            self._found = [(name or "self", name or _WHOLE, x) for name, x in roots.items()]
            seen = set()
            for path, name, value in self._found:  # The list grows meanwhile.
                if type(value) not in PLAIN and (id(value), name) not in seen:
                    seen.add((id(value), name))
                    self._open(path, self._steps[name] or {_WHOLE}, value)

    def _open(self, path: str, steps: set[str], value: object) -> None:
        if id(value) in self._deferred and "()" not in steps:
            return
        if isinstance(value, (type, ModuleType)) or inspect.isroutine(value):
            self.words.update(getattr(value, "__name__", "").split("."))  # It may have an alias.
        if isinstance(value, Tensor):
            self.tensors[id(value)] = value
        elif isinstance(value, ContextVar):
            self.places[id(value)] = place = _seen(path, partial(value.get, _MISSING))
            self._found.append((path, _WHOLE, place.value))
        elif type(value) is weakref.ref:
            self._found.append((path, _WHOLE, value()))
        elif isinstance(value, (random.Random, np.random.Generator, np.random.RandomState)):
            if not isinstance(value, random.SystemRandom):
                self.generators.append(_seen(path, partial(pickle.dumps, value)))
        elif isinstance(value, Iterator) and not hasattr(value, "__dict__"):
            self.iterators.append(path)
        elif isinstance(value, MethodType):
            first = getattr(getattr(value, "__code__", None), "co_varnames", ()) or [_WHOLE]
            self._found += [(path, _WHOLE, value.__func__), (path, first[0], value.__self__)]
        elif isinstance(value, _WRAPPERS):
            self._found += [(path, _WHOLE, getattr(value, part, None)) for part in _WRAPPED]
        elif isinstance(value, Operand):
            for key in ("values", "indices") if isinstance(value, IndexedSlices) else ():
                self._follow(path, _WHOLE, vars(value), key)
            self._found.append((path, _WHOLE, getattr(value, "constraint", None)))
        else:
            if isinstance(value, FunctionType):
                self._open_function(path, value)
            elif signature.is_array(value) or isinstance(value, _FILLED):
                self._open_container(path, steps, value)
            self._open_object(path, steps, value)

    def _open_function(self, path: str, function: FunctionType) -> None:
        self._found.append((path, _WHOLE, (function.__defaults__, function.__kwdefaults__)))
        if not self._is_users(function.__globals__.get("__name__", "")):  # It may wrap the user's.
            self._found += [(path, _WHOLE, content_of(cell)) for cell in function.__closure__ or ()]
            return
        code = self._follow(path, _WHOLE, function, "__code__")  # A notebook may reload it.
        libraries = set()  # `mg.losses` says nothing about a trainer's `losses`.
        for name, holder in outer_variables(function, self._deferred).items():
            value = self._follow(name, name, holder, name)
            if isinstance(value, ModuleType) and not self._is_users(value.__name__):
                libraries.add(name)
        is_method = code.co_qualname.split(".")[-2:-1] not in ([], ["<locals>"])
        renamed = {code.co_varnames[0]: "self"} if is_method and code.co_argcount else {}
        for inner in codes_in(code, self._deferred):
            for first, *rest in chains_in(inner):
                self.words.update([first, *rest])
                if first not in libraries:
                    self._all_steps.update(rest)
                    for name, step in pairwise([renamed.get(first, first), *rest, _WHOLE]):
                        self._steps[name].add(step)

    def _open_container(self, path: str, steps: set[str], value: Any) -> None:
        surface = {"len()"} if isinstance(value, Mapping) else _SURFACE  # Keys may be attributes.
        if steps <= surface:
            if "len()" in steps:
                self.places[id(value), "len()"] = _seen(f"len({path})", partial(len, value))
        elif not isinstance(value, CONTAINERS):
            seen = snapshot(value)
            self.places[id(value), "items"] = _seen(path, lambda: snapshot(value) == seen)
        elif isinstance(value, dict) and all(step.startswith("[") for step in steps):
            for step in steps:
                self._follow(f"{path}[{step[1:-1]!r}]", step, value, step[1:-1])
        else:
            if not isinstance(value, tuple):
                test = _same_items(value)
                self.places[id(value), "items"] = _seen(path, partial(items_of, value), test)
            self._found += [(f"{path}[...]", _WHOLE, item) for item in items_of(value)]

    def _open_object(self, path: str, steps: set[str], value: Any) -> None:
        """Follow the attributes that are mentioned: its own, and those of the user's classes."""
        is_class, own = isinstance(value, type), getattr(value, "__dict__", {})
        lineage = (value.__mro__ if is_class else ()) + value.__class__.__mro__
        classes = [cls for cls in lineage if self._is_users(cls.__module__)]
        self._found.append((path, _WHOLE, own.get("__wrapped__")))
        is_library = isinstance(value, ModuleType) and not self._is_users(value.__name__)
        is_opaque = is_ours(type(value)) and not isinstance(value, Stateful)
        if not classes and (is_class or is_library or is_opaque):
            for key, x in own.items() if is_opaque and callable(value) else ():
                if callable(x) or type(x) is float:  # An initializer's scale, or an op's gradient.
                    self._follow(f"{path}.{key}", _WHOLE, own, key)
            return
        if classes and not is_class:  # A notebook that reloads a module swaps the class.
            self.places[id(value), "class"] = _seen(path, partial(type, value))
        attributes = {} if is_class else attributes_of(value)
        names = steps | self._steps[""] | (self._steps["self"] if classes else set())
        if _WHOLE in steps or "__dict__" in names or (classes and _WHOLE in self._steps["self"]):
            names |= self._all_steps | (attributes.keys() if self.words & _ANY_ATTRIBUTE else set())
        is_passed_on = _WHOLE in steps and steps is not self._steps["self"]
        if is_passed_on and is_dataclass(value):  # It may be used as a tree.
            fields = signature.parts_of(value) or {}
            names |= {key for key in fields if type(fields[key]) not in PLAIN}
        unseen: set[str] = set()  # What a library's own code may read.
        if isinstance(value, Stateful):
            unseen = unseen.union(*[_words_of(cls) for cls in lineage if cls not in classes])
        elif not classes and hasattr(type(value), "__getattr__"):
            unseen = set(attributes)
        names = (names | unseen) - (_BOOKKEEPING if isinstance(value, Layer) else set())
        for key in names.intersection(attributes):
            holder = own if key in own and not isinstance(value, threading.local) else value
            self._follow(f"{path}.{key}", _WHOLE if key in unseen else key, holder, key)
        for cls in classes:
            for key, member in vars(cls).items():
                is_special = key.startswith("__") and callable(member)
                if key in names or (is_special and (is_class or key not in _NOT_IN_A_STEP)):
                    self._follow(f"{cls.__name__}.{key}", key, cls, key)
        for holder in [value, *classes] if attributes or classes else ():
            if hasattr(holder, "__dict__"):  # A new attribute may hide one of a base class.
                absent = frozenset(names - vars(holder).keys())
                check = partial(absent.isdisjoint, vars(holder))
                self.places[id(holder), absent] = _seen(path, check, _no_new_keys(vars(holder)))
        if isinstance(value, Layer):
            self._open_layer(path, value, names, unseen)

    def _open_layer(self, path: str, layer: Layer, names: set[str], unseen: set[str]) -> None:
        """What a layer holds counts even if it is not mentioned, since `variables` lists it."""
        contents, attributes = Contents(layer), vars(layer)
        variables = contents.variables()
        is_watched = all(
            isinstance(value, (int, float, str))
            or key in unseen
            or key in _BOOKKEEPING
            or _FOR_BUILDING.fullmatch(key)
            or (key in names and (_WHOLE in self._steps[key] or not isinstance(value, CONTAINERS)))
            for key, value in attributes.items()
        )

        def holds_the_same() -> bool:
            return Contents(layer).variables() == variables

        test = ("len({}) == {}", attributes, len(attributes)) if is_watched else ()
        self.places[id(layer), "contents"] = _seen(path, holds_the_same, test)
        self._found += [(inner.name, _WHOLE, inner) for inner in contents.layers]

    def _follow(self, path: str, name: str, holder: Any, key: str) -> Any:
        """Watch a dict's item, a closure's cell or an attribute, and search its value later."""
        test = ""
        if isinstance(holder, CellType):
            read, write = partial(content_of, holder), partial(setattr, holder, "cell_contents")
            test = "{}.cell_contents is {}"
        elif isinstance(holder, dict):
            read, write = partial(holder.get, key, _MISSING), partial(holder.__setitem__, key)
            if type(holder) is dict and key in holder and key.isidentifier():
                test = f"{{}}[{key!r}] is {{}}"
        elif isinstance(holder, type):
            read, write = partial(vars(holder).get, key, _MISSING), partial(setattr, holder, key)
        else:
            read, write = partial(getattr, holder, key, _MISSING), partial(setattr, holder, key)
            test = "{}.__code__ is {}" if key == "__code__" else ""
        place = Place(path, read, value := read(), write, (test, holder, value) if test else ())
        place = self.places.setdefault((id(holder), key), place)
        self._found.append((path, name, place.value))
        return place.value

    def _is_users(self, module: str) -> bool:
        """Tell whether a module is no library, or else is in the traced function's own package."""
        package, file = module.split(".")[0], getattr(sys.modules.get(module), "__file__", None)
        if package in ("minigraph", "tensorflow") or package in sys.stdlib_module_names:
            return False
        return package in (self._package, "__main__") or "-packages" not in str(file)


def _seen(path: str, read: Callable[[], object], test: tuple[object, ...] = ()) -> Place:
    return Place(path, read, read(), None, test)


def _same_items(container: Collection[object]) -> tuple[object, ...]:
    length = f"len({{0}}) == {len(container)}"
    if type(container) is list and len(container) < 20:
        tests = [f"{{0}}[{n}] is {{{n + 1}}}" for n in range(len(container))]
        return " and ".join([length, *tests]), container, *container
    items = "[*{0}, *{0}.values()]" if isinstance(container, Mapping) else "{0}"
    return f"{length} and all(map(is_, {items}, {{1}}))", container, items_of(container)


def _no_new_keys(names: Any) -> tuple[object, ...]:
    """A new key would be the last one, even if another had gone to make room for it."""
    test = f"len({{0}}) == {len(names)} and next(reversed({{0}}), None) is {{1}}"
    return test, names, next(reversed(names), None)


@lru_cache(256)
def _words_of(cls: type) -> set[str]:
    methods = [x for x in vars(cls).values() if isinstance(x, FunctionType)]
    codes = [code for method in methods for code in codes_in(inspect.unwrap(method).__code__)]
    names = {name for code in codes for name in code.co_names} - {"__init__"}
    return {name for name in names if not _FOR_BUILDING.fullmatch(name)}


class Reads:
    """What one trace has read in Python, and what its Python has changed.

    Each call repeats the ops, but not the Python. If that only assigns plain values, as in
    `self.training = True`, a call repeats those `writes`. After any other change to what the body
    reads, such as a draw from NumPy's generator, the trace is good for one call only.
    """

    def __init__(
        self, function: Callable[..., object], arguments: Roots, has_open_sizes: bool
    ) -> None:
        self._blank = convert_to_tensor(0)  # The trace does not depend on the values of its inputs.
        self.roots = {"": function, **signature.map_inputs(lambda *_: self._blank, arguments)}
        self._has_open_sizes = has_open_sizes
        self.writes: list[Callable[[], None]] = []
        self.effect = ""  # Describes a change that the body has made.
        self.is_repeatable = True
        self.counts = False  # Has it counted or drawn? Then it must not run twice for one call.

    @cached_property
    def first_change(self) -> Callable[[], Place | None]:
        """A function that returns a place with another value than the trace needs, if any.

        Each call asks, and a loop over the places would take longer than a small plan. So, like a
        plan, this is written as Python: `not (x0['a'] is x1) and changed(x2) or ...`.
        """
        scope: dict[str, Any] = {"is_": operator.is_, "changed": _if_changed}
        scope["places"] = self._places

        def named(value: object) -> str:
            scope[name := f"x{len(scope)}"] = value
            return "None" if value is None else name

        terms = []
        for place in self._places:
            test, *operands = place.test or ("{}() is {}", place.read, place.value)
            is_same = test.format(*map(named, operands))
            terms.append(f"not ({is_same}) and changed({named(place)})")
        exec(_FIRST_CHANGE.format(" or ".join([*terms, "None"])), scope)
        return scope["first_change"]

    def record(self, trace: Callable[[], set[int]]) -> None:
        """Search before and after `trace()`, which returns what `Search` is to defer."""
        before, start = Search(self.roots), next(numbers)
        self.tensors, self.words = before.tensors, before.words
        self.tensors.pop(id(self._blank), None)
        if threading.active_count() == 1 or "random" in before.words:  # Another thread may draw.
            for path, draw in {"np.random": np.random.rand, "random": random.random}.items():
                before.generators.append(_seen(path, partial(pickle.dumps, draw)))
        listens = (self._has_open_sizes or before.words & _NEW_GENERATORS) and not sys.getprofile()
        self.needs_sizes = self._has_open_sizes and (not listens or "constant_value" in self.words)
        try:
            if listens:
                sys.setprofile(self._hear_call)
            with Binding(assumed, assumptions := Assumptions()):
                deferred = trace()
        finally:
            if listens:
                sys.setprofile(None)
        after = Search(self.roots, deferred, None if deferred else before)
        if deferred:  # A rate's function is tried once while tracing, but runs in every call.
            for key in Search(self.roots, (), before).places.keys() - after.places.keys():
                before.places.pop(key, None)
        for path in after.iterators + [x.path for x in before.generators if x.read() != x.value]:
            self._note_draw(f"`{path}`")
        self._choose_places(before, after, assumptions, start)

    def _choose_places(
        self, before: Search, after: Search, assumptions: Assumptions, start: int
    ) -> None:
        """Watch the values that the body has left, or for its `writes` those that it found."""
        taken: dict[Hashable, Place] = {}
        for owner, name, value in assumptions.values():
            if getattr(owner, "number", getattr(owner, "_number", -1)) > start:
                value = getattr(owner, name)  # The trace has made this variable or layer.
            if isinstance(owner, ContextVar):  # What counts is its value around the call.
                taken[id(owner)] = _seen(owner.name, owner.get)
                continue
            read, write = partial(getattr, owner, name), partial(setattr, owner, name)
            test = f"{{}}.{name} is {{}}", owner, value
            taken[id(vars(owner)), name] = Place(name, read, value, write, test)
        places = after.places | taken
        for key, place in (taken | before.places).items():
            old, new = place.value, place.read()
            if _is_same(old, new):
                continue
            if _is_left_by_a_trace(old) and _is_left_by_a_trace(new):
                places.pop(key, None)  # The body only sets it, since reading it would fail.
                continue
            self.effect, kinds = str(place), {type(old), type(new)}
            self.counts |= kinds <= {int, float} and key not in taken
            if place.write and kinds <= PLAIN and old is not _MISSING:
                places[key] = place
                self.writes.append(partial(place.write, new))
            else:
                self.is_repeatable = False
        self._places = list(places.values())

    def _hear_call(self, frame: FrameType, event: str, function: object) -> None:
        """Notice what no search can: a look at an open size, or a new generator with no seed."""
        if self._has_open_sizes and frame.f_code.co_name in _SHOW_SIZES and frame.f_back:
            x, caller = frame.f_locals.get("self"), frame.f_back.f_code.co_filename
            if isinstance(x, Tensor) and not caller.startswith(OUR_FILES):
                self.needs_sizes |= x.spec.shape is None or None in x.spec.shape
        is_seeding = frame.f_code is random.Random.seed.__code__ and frame.f_locals["a"] is None
        if is_seeding or function is os.urandom:
            self._note_draw("a new generator")

    def _note_draw(self, source: str) -> None:
        self.effect, self.counts, self.is_repeatable = f"it draws from {source}", True, False


def _if_changed(place: Place) -> Place | None:
    return None if _is_same(place.value, place.read()) else place


def _is_same(old: Any, new: Any) -> bool:
    are_alike = type(old) is type(new) is list and len(old) == len(new)
    is_identical = old is new or (are_alike and all(map(operator.is_, old, new)))
    return is_identical or snapshot(old) == snapshot(new)


def _is_left_by_a_trace(value: object) -> bool:
    """Tell whether it is or holds a tensor without a value, as after `self.attention = weights`."""
    parts = nest.flatten([value, {} if isinstance(value, Stateful) else attributes_of(value)])
    return any(isinstance(part, Tensor) and part.graph is not None for part in parts)
