"""Keeping threads apart: locks, and values that last for a `with` block, in context variables.

Ctrl-C can strike as any Python function begins, even an `__exit__`, which then never runs. So these
blocks borrow the `__exit__` of files, which is written in C and just calls the object's `close`.
"""

import functools
import io
import os
import threading
import weakref
from collections.abc import Callable, Generator, Hashable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar

Value = TypeVar("Value")
Result = TypeVar("Result")
Parameters = ParamSpec("Parameters")

if TYPE_CHECKING:

    class Closing:
        close: Callable[[], object]

        def __exit__(self, *exception: object) -> None: ...

else:

    class Closing(io.IOBase):
        """At the end of a `with` block it calls `close`, which must be written in C too."""

        closed = True  # Or the garbage collector would call `close` again.


class Binding(Closing, Generic[Value]):
    """Give a context variable a value until the block ends, however it ends."""

    def __init__(self, variable: ContextVar[Value], value: Value) -> None:
        self._variable, self._value = variable, value

    def __enter__(self) -> Value:
        variable = self._variable
        before = variable.get()
        try:
            self.close = functools.partial(variable.reset, variable.set(self._value))
            return self._value
        except BaseException:
            variable.set(before)
            raise


class Block(Closing, Generic[Value]):
    """A block that a generator describes: it runs up to its `yield`, and is closed afterwards."""

    def __init__(self, start: Callable[[], Generator[Value, None, None]]) -> None:
        self._start = start

    def __enter__(self) -> Value:
        self.close = (generator := self._start()).close
        try:
            return next(generator)
        except BaseException:
            generator.close()
            raise

    def __call__(self, function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
        """As a decorator, it puts each call of `function` in a block of its own."""

        @functools.wraps(function)
        def inside(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
            with Block(self._start):
                return function(*args, **kwargs)

        return inside


def block(
    function: Callable[Parameters, Generator[Value, None, None]],
) -> Callable[Parameters, Block[Value]]:
    """Like `contextlib.contextmanager`, but what must follow the `yield` needs a `finally`."""
    return functools.wraps(function)(lambda *a, **k: Block(functools.partial(function, *a, **k)))


class Scoped(Generic[Value]):
    """A context variable with a value for each owner: a graph's scopes don't reach another's."""

    def __init__(self, name: str, default: Value) -> None:
        self.values: ContextVar[dict[Hashable, Value] | None] = ContextVar(name, default=None)
        self._default = default

    def get(self, owner: Hashable) -> Value:
        values = self.values.get()
        return values.get(owner, self._default) if values else self._default

    def set(self, owner: Hashable, value: Value) -> Binding[dict[Hashable, Value] | None]:
        return Binding(self.values, {**(self.values.get() or {}), owner: value})


# Locks that survive `fork`, after which the thread that held one is gone.

_renewed: weakref.WeakSet[Any] = weakref.WeakSet()


def guarding_lock() -> "threading.RLock":
    """Return a lock for a module's short critical sections. `fork` waits for one to end."""
    lock = threading.RLock()
    if hasattr(os, "fork"):
        release = lock.release
        os.register_at_fork(before=lock.acquire, after_in_parent=release, after_in_child=release)
    return lock


def renewed_lock() -> "threading.RLock":
    """Return a lock that may be held for long, as around a user's code. A child finds it free."""
    _renewed.add(lock := threading.RLock())
    return lock


def _renew() -> None:
    for lock in _renewed:
        if lock.acquire(blocking=False):  # It is free, or the thread that forked has it.
            lock.release()
        else:
            lock._at_fork_reinit()


if hasattr(os, "fork"):
    os.register_at_fork(after_in_child=_renew)
