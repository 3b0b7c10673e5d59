"""Looking into users' functions: which arguments they want, and what else they use."""

import inspect
import types
from collections.abc import Callable
from typing import Any


def needs_arguments(function: Callable[..., Any]) -> bool:
    return any(p.default is p.empty for p in inspect.signature(function).parameters.values())


def takes_keyword(function: Callable[..., Any], keyword: str) -> bool:
    code = getattr(function, "__code__", None)
    if code and not hasattr(function, "__wrapped__"):  # Much faster than `signature`.
        names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        return keyword in names or bool(code.co_flags & inspect.CO_VARKEYWORDS)
    parameters = inspect.signature(function).parameters.values()
    return any(p.name == keyword or p.kind is p.VAR_KEYWORD for p in parameters)


def taken_by(function: types.FunctionType) -> dict[str, object]:
    """Return what a function takes from its closure and, unless it is ours, from its module."""
    try:
        used = inspect.getclosurevars(function)
    except ValueError:  # A variable of its closure has no value yet, so it cannot run.
        return {}
    if function.__globals__.get("__name__", "").startswith("minigraph."):
        return {**used.nonlocals}
    codes = [function.__code__]
    for code in codes:  # `getclosurevars` leaves out its lambdas and comprehensions.
        codes += [inner for inner in code.co_consts if isinstance(inner, types.CodeType)]
    inner = {name for code in codes[1:] for name in code.co_names} & function.__globals__.keys()
    return {name: function.__globals__[name] for name in sorted(inner)} | {
        **used.globals,
        **used.nonlocals,
    }
