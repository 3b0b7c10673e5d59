"""Values that last for a `with` block. They are context variables, so threads stay apart."""

from contextvars import ContextVar
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


class Binding(Generic[Value]):
    """Give a context variable a value until the block ends, however it ends."""

    __slots__ = ("_token", "_value", "_variable")

    def __init__(self, variable: ContextVar[Value], value: Value) -> None:
        self._variable, self._value = variable, value

    def __enter__(self) -> Value:
        self._token = self._variable.set(self._value)
        return self._value

    def __exit__(self, *exception: object) -> None:
        self._variable.reset(self._token)


class Scoped(Generic[Value]):
    """A context variable with a value for each owner: a graph's scopes don't reach another's."""

    def __init__(self, name: str, default: Value) -> None:
        self.values: ContextVar[dict[Any, Value] | None] = ContextVar(name, default=None)
        self._default = default

    def get(self, owner: object) -> Value:
        values = self.values.get()
        return values.get(owner, self._default) if values else self._default

    def set(self, owner: object, value: Value) -> Binding[Any]:
        return Binding(self.values, {**(self.values.get() or {}), owner: value})
