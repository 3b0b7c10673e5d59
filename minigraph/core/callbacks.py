"""Users' callbacks get some arguments only if they want them."""

import inspect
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
