"""Finding the attributes of its arguments that a function reads while it is traced.

A trace is stale once one of those changes. Comparing all attributes would not do: a trainer that
counts its steps would be traced anew in each. So while the body runs, the class of each ordinary
object among the arguments, or reached from them, gets a `__getattribute__` that takes notes.
"""

import inspect
import sys
from collections import Counter
from collections.abc import Generator
from types import GetSetDescriptorType, MemberDescriptorType
from typing import Any

from minigraph.core.advice import Assumptions, assumed
from minigraph.core.context import Binding, block, guarding_lock
from minigraph.tracing.signature import (
    Snapshot,
    describe,
    describe_change,
    on_object,
    signature_of,
    snapshot,
)

_MISSING = "<missing>"
_LOCK = guarding_lock()
_users: Counter[type] = Counter()  # For each class, how many traces are watching it now.
_own_methods: dict[type, Any] = {}  # The `__getattribute__` that it had itself, or None.


class Reads:
    """The attributes that one trace has read, with the values for which it holds.

    Those are the value that it saw and the one that it left: like Python's other effects, a
    `self.calls += 1` in the body happens only while it is traced.
    """

    def __init__(self) -> None:
        self._owners: dict[int, Any] = {}
        self._classes: set[type] = set()
        self._seen: dict[tuple[int, str], tuple[Any, str, list[Snapshot]]] = {}

    def stale_part(self) -> str | None:
        """Say what has changed since the trace, if anything has."""
        for owner, name, values in self._seen.values():
            if (now := snapshot(_stored(owner, name))) not in values:
                subject = f"{type(owner).__name__}.{name}"
                return describe_change(subject, describe(values[-1]), describe(now))
        return None

    @block
    def noting(self, arguments: list[Any]) -> Generator[None, None, None]:
        """Take notes within a `with` block."""
        assumptions: Assumptions = {}
        try:
            with Binding(on_object, self), Binding(assumed, assumptions):
                for argument in arguments:
                    signature_of(argument, [])  # Its snapshots come across the objects.
                yield
        finally:
            for cls in self._classes:
                _stop_watching(cls)
            for key, (owner, name, value) in assumptions.items():
                self._seen.setdefault(key, (owner, name, [snapshot(value)]))
            for owner, name, values in self._seen.values():
                values.append(snapshot(_stored(owner, name)))
            self._owners.clear()

    def __call__(self, owner: Any) -> None:
        if type(owner) not in self._classes:
            self._classes.add(type(owner))
            _watch(type(owner))
        self._owners[id(owner)] = owner

    def note(self, owner: Any, name: str) -> None:
        if id(owner) in self._owners and (id(owner), name) not in self._seen:
            found = inspect.getattr_static(type(owner), name, None)
            is_stored = isinstance(found, (MemberDescriptorType, GetSetDescriptorType))
            is_stored = is_stored or name in _own_attributes(owner)  # It may hide a method.
            if is_stored or not hasattr(found, "__get__"):  # A method's own reads are noted.
                self._seen[id(owner), name] = owner, name, (values := list[Snapshot]())
                values.append(snapshot(_stored(owner, name)))


def _stored(owner: Any, name: str) -> Any:
    try:
        return object.__getattribute__(owner, name)
    except AttributeError:
        return _MISSING


def _own_attributes(owner: Any) -> Any:
    own = _stored(owner, "__dict__")
    return () if own is _MISSING else own


def _watch(cls: Any) -> None:
    plain = cls.__getattribute__

    def noting(owner: Any, name: str) -> Any:
        reader = sys._getframe(1).f_globals.get("__name__", "")
        is_bookkeeping = name.startswith("_") and reader.startswith("minigraph.")
        if isinstance(reads := on_object.get(), Reads) and not is_bookkeeping:
            reads.note(owner, name)
        return plain(owner, name)

    with _LOCK:
        if not _users[cls]:
            _own_methods[cls], cls.__getattribute__ = vars(cls).get("__getattribute__"), noting
        _users[cls] += 1


def _stop_watching(cls: Any) -> None:
    with _LOCK:
        _users[cls] -= 1
        if not _users[cls]:
            del _users[cls], cls.__getattribute__
            if own := _own_methods.pop(cls):
                cls.__getattribute__ = own
