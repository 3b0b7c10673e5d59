"""Argument scopes: defaults for a set of functions, within a `with` block."""

import functools
import inspect
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

from minigraph.core.callbacks import assume
from minigraph.core.context import Binding
from minigraph.core.errors import blame

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")
Function = Callable[..., Any]
Defaults = dict[Function, dict[str, Any]]

_defaults: ContextVar[Defaults | None] = ContextVar("arg scope", default=None)


def add_arg_scope(func: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Decorate a function so that `arg_scope` can give it defaults."""
    kinds = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.POSITIONAL_ONLY
    positional = [p.name for p in inspect.signature(func).parameters.values() if p.kind in kinds]

    @functools.wraps(func)
    def scoped(*args: Any, **kwargs: Any) -> Result:
        defaults = current_arg_scope().get(func, {})
        given = positional[: len(args)]
        return func(*args, **{k: v for k, v in defaults.items() if k not in given} | kwargs)

    vars(scoped)["arg_scope_key"] = func
    return scoped


def arg_scope(list_ops_or_scope: Sequence[Function] | Defaults, **kwargs: Any) -> Binding[Any]:
    """Give the listed functions `kwargs` as defaults, on top of those of the blocks around.

    The block yields all its defaults. Passing that dict instead of a list puts them back in force.
    """
    if isinstance(list_ops_or_scope, dict):
        if kwargs:
            raise blame("arg_scope", ValueError("a captured scope takes no further defaults"))
        return Binding(_defaults, dict(list_ops_or_scope))
    if not isinstance(list_ops_or_scope, (list, tuple)):
        raise blame("arg_scope", TypeError("needs a list of functions, or a captured scope"))
    defaults = dict(current_arg_scope())
    for function in list_ops_or_scope:
        if not has_arg_scope(function):
            raise blame("arg_scope", ValueError(f"{function!r} lacks the decorator @add_arg_scope"))
        key = arg_scope_func_key(function)
        defaults[key] = defaults.get(key, {}) | kwargs
    return Binding(_defaults, defaults)


def current_arg_scope() -> Defaults:
    """Return the defaults that are in force, under each function's `arg_scope_func_key`."""
    return assume(_defaults, "get")() or {}  # A `function` traces again under other defaults.


def arg_scope_func_key(op: Function) -> Function:
    """Return the key under which a captured scope has a function's defaults."""
    return getattr(op, "arg_scope_key", op)


def has_arg_scope(func: Function) -> bool:
    """Tell whether a function is decorated with `add_arg_scope`."""
    return hasattr(func, "arg_scope_key")
