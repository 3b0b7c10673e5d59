"""Snapshots of Python values, which are equal only if the values would give the same trace."""

import array
import contextlib
import enum
import functools
import io
import pickle
import random
import reprlib
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Set, ValuesView
from contextvars import ContextVar
from dataclasses import dataclass
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from minigraph.core.promises import is_ours
from minigraph.layers.base import Layer

Snapshot = tuple[Any, ...]  # The type; the value or its identity; then a pair for each part.

_PLAIN = {type(None), bool, int, str, bytes}
_IMMUTABLE_TYPE = 1 << 8  # Among a class's `__flags__`. Nearly all that are written in C have it.

# While a function is traced, this hears of the ordinary objects that snapshots come across.
on_object: ContextVar[Callable[[Any], None] | None] = ContextVar("on an object", default=None)


@dataclass(frozen=True, eq=False, slots=True)
class ByIdentity:
    """Stands for an object in a dict's key, and keeps it alive so that no other gets its id."""

    value: Any

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ByIdentity) and other.value is self.value

    def __repr__(self) -> str:
        return reprlib.repr(self.value)


def snapshot(value: Any, within: tuple[int, ...] = ()) -> Snapshot:
    """Of an ordinary object, it holds just the identity: `attributes.py` sees to the rest."""
    kind = type(value)
    if kind in _PLAIN or isinstance(value, enum.Enum):
        return kind, value
    if isinstance(value, (float, complex, np.generic)):  # NaN equals no NaN, and 0.0 equals -0.0.
        return kind, repr(value)
    if id(value) in within or (is_ours(kind) and _is_opaque(value)):
        return kind, ByIdentity(value)
    inside = (*within, id(value))
    if isinstance(value, (bytearray, memoryview, array.array)) or hasattr(kind, "__array__"):
        data = np.asarray(value)
        contents = snapshot(data.tolist(), inside) if data.dtype == object else data.tobytes()
        return kind, f"an array of {data.dtype} {data.shape}", ("contents", contents)
    if isinstance(value, (list, tuple, deque, Set, Mapping, ValuesView)):
        items = value.items() if isinstance(value, Mapping) else enumerate(value)
        pairs = [(snapshot(key, inside), snapshot(item, inside)) for key, item in items]
        return kind, f"a {kind.__name__} of {len(pairs)}", *pairs, *fields_of(value, inside)
    if isinstance(value, (FunctionType, MethodType, functools.partial)):
        own = value.__func__ if isinstance(value, MethodType) else value
        return kind, ByIdentity(own), ("values", snapshot(_held_by(value), inside))
    if isinstance(value, slice):
        return kind, repr(value), ("bounds", snapshot((value.start, value.stop, value.step)))
    if _has_hidden_state(value):
        with contextlib.suppress(TypeError, AttributeError, pickle.PicklingError):
            return kind, ByIdentity(value), ("state", pickle.dumps(value))
        raise _cannot_compare(kind)
    if kind.__eq__ is object.__eq__ and not kind.__flags__ & _IMMUTABLE_TYPE:
        if not isinstance(value, type) and (note := on_object.get()):
            note(value)
        return kind, ByIdentity(value), *fields_of(value, inside) * isinstance(value, type)
    fields = fields_of(value, inside)
    if _is_hashable(value):
        return kind, value, *fields
    if kind.__flags__ & _IMMUTABLE_TYPE and not hasattr(value, "__dict__"):
        raise _cannot_compare(kind)
    return kind, ByIdentity(value), *fields


def _is_opaque(value: Any) -> bool:
    """Our own objects keep what changes in variables. But a layer has settings, such as a rate."""
    return not isinstance(value, Layer) and type(value).__hash__ is object.__hash__


def _has_hidden_state(value: Any) -> bool:
    """Using an iterator or a source of random numbers changes it, yet no attribute shows that."""
    is_built_in_iterator = isinstance(value, Iterator) and type(value).__flags__ & _IMMUTABLE_TYPE
    is_random = isinstance(value, (random.Random, np.random.Generator, np.random.RandomState))
    return is_random or bool(is_built_in_iterator and not isinstance(value, io.IOBase))


def _cannot_compare(kind: type) -> TypeError:
    return TypeError(
        f"cannot tell whether a {kind.__name__} has changed since the last call; pass its contents "
        "as arrays, numbers, lists or dicts"
    )


def _is_hashable(value: Any) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True


def _held_by(function: Any) -> list[Any]:
    if isinstance(function, MethodType):
        return [function.__self__]
    if isinstance(function, functools.partial):
        return [function.func, function.args, function.keywords]
    cells = [] if is_ours(function) else function.__closure__ or []
    held = []
    for cell in cells:
        with contextlib.suppress(ValueError):  # The variable has no value yet.
            held.append(cell.cell_contents)
    return held


def fields_of(value: Any, within: tuple[int, ...]) -> tuple[tuple[str, Snapshot], ...]:
    """Return snapshots of the attributes. Of a class or a module, take just the plain values."""
    fields = dict(getattr(value, "__dict__", {}))
    if isinstance(value, (type, ModuleType)):
        plain = (*_PLAIN, float)
        fields = {name: x for name, x in fields.items() if isinstance(x, plain) and name[0] != "_"}
    elif getattr(value, "__dict__", None) is value:
        return ()  # It is a dict whose items are its attributes.
    for cls in type(value).__mro__:
        slots = vars(cls).items() if "__slots__" in vars(cls) else ()
        names = [name for name, member in slots if isinstance(member, MemberDescriptorType)]
        fields |= {name: getattr(value, name) for name in names if hasattr(value, name)}
    return tuple((name, snapshot(x, within)) for name, x in fields.items())


def describe(taken: Snapshot) -> str:
    kind, head, *parts = taken
    fields = [f"{n}={describe(x)}" for n, x in parts if isinstance(n, str) and type(x) is tuple]
    if isinstance(head, str):
        return reprlib.repr(head) if kind is str else head
    return f"a {kind.__name__} with {', '.join(fields)}" if fields else reprlib.repr(head)
