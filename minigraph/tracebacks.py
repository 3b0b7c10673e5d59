"""Tracebacks that show the user's frames, and few of ours.

An error that says what the user did wrong gains nothing from twenty frames of the framework. One
that nobody foresaw keeps them all, since the fault may well be ours.
"""

import contextlib
import functools
import os
import traceback
from collections.abc import Callable
from types import TracebackType
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])

OUR_FILES = (os.path.dirname(__file__) + os.sep, contextlib.__file__)
_shows_all = os.environ.get("MINIGRAPH_FULL_TRACEBACKS", "0") not in ("", "0")


def full_tracebacks(enabled: bool = True) -> None:
    """Show minigraph's own frames in tracebacks too, as `MINIGRAPH_FULL_TRACEBACKS=1` does."""
    global _shows_all
    _shows_all = enabled


def shorten(error: BaseException) -> None:
    """Take our frames out of the traceback so far. A bare `raise` then passes the error on."""
    entries = list(traceback.walk_tb(error.__traceback__))
    ours = [frame.f_code.co_filename.startswith(OUR_FILES) for frame, _ in entries]
    if _shows_all or not (hasattr(error, "location") or (ours and not ours[-1])):
        return
    kept, entry = [], error.__traceback__
    for is_ours in ours:
        assert entry is not None
        kept += [] if is_ours else [entry]
        entry = entry.tb_next
    for each in reversed(kept):
        entry = TracebackType(entry, each.tb_frame, each.tb_lasti, each.tb_lineno)
    error.__traceback__ = entry


def with_short_traceback(function: Function) -> Function:
    """Decorate a function through which users' programs enter a deep part of the framework."""

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        try:
            return function(*arguments, **keywords)
        except Exception as error:
            shorten(error)
            raise

    return cast(Function, call)
