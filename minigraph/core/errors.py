"""Errors, and how they come to name the user's own line.

A graph fails long after, and far from, the line that built it. So every node remembers that
line, and every message has one form: the op, the problem, the line.
"""

import contextlib
import functools
import importlib
import linecache
import os
import sys
from collections.abc import Callable
from types import TracebackType
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, cast

if TYPE_CHECKING:
    from minigraph.graph.operation import Operation
    from minigraph.summary.graph_def import NodeDef


class OpError(Exception):
    """An op failed while it ran. Give it a message alone, or TensorFlow's three arguments."""

    op: Any = None  # The graph's node, if there is one.

    def __init__(
        self,
        node_def: "str | NodeDef | None" = None,
        op: "Operation | None" = None,
        message: str | None = None,
        error_code: int | None = None,
    ) -> None:
        super().__init__((node_def or "") if message is None else message)
        self.op = op

    @property
    def message(self) -> str:
        return str(self)


class InvalidArgumentError(OpError):
    """An op got a value that it cannot work with, or a placeholder got none."""


class FailedPreconditionError(OpError):
    """A variable was used before it was initialized."""


class ResourceExhaustedError(OpError):
    """An op ran out of memory."""


class NotFoundError(OpError):
    """A checkpoint does not exist, or lacks a variable."""


class DataLossError(OpError):
    """A checkpoint is damaged, or in a format that this version does not read."""


class OutOfRangeError(OpError):
    """An iterator has reached the end of its dataset."""


class UnavailableError(OpError):
    """A parameter server is lost."""


class DeadlineExceededError(OpError):
    """A wait has timed out."""


class UnknownError(OpError):
    """The user's function in a `py_func` raised."""


# Naming the culprit

Error = TypeVar("Error", bound=BaseException)

OUR_FILES = (os.path.dirname(os.path.dirname(__file__)) + os.sep, contextlib.__file__)
NOT_THE_USERS = (*OUR_FILES, "<plan", "<frozen importlib")


class Location(NamedTuple):
    """A line of source code."""

    file: str
    line: int

    def __str__(self) -> str:
        source = linecache.getline(self.file, self.line).strip()
        return f"{self.file}:{self.line}" + (f": {source}" if source else "")


def user_location() -> Location:
    """Return the innermost line on the call stack that is not minigraph's."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(NOT_THE_USERS):
        frame = frame.f_back
    return Location(frame.f_code.co_filename, frame.f_lineno)


def blame(subject: str, error: Error, location: Location | None = None) -> Error:
    """Make `error` name `subject` and the user's line, unless it already names a culprit."""
    if not hasattr(error, "location"):
        location = vars(error)["location"] = location or user_location()
        error.args = (f"{subject}: {error}\n  at {location}",)
    return error


class blaming(contextlib.ContextDecorator):
    """Have the `TypeError`s and `ValueError`s of a `with` block, or a function, name `subject`."""

    def __init__(self, subject: str) -> None:
        self._subject = subject

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, (TypeError, ValueError)):
            blame(self._subject, error)


def advise(error: Error, advice: str) -> Error:
    """Add a line to an error's message, above the one that says where it happened."""
    problem, separator, place = str(error).partition("\n  at ")
    if advice and advice not in problem:
        error.args = (f"{problem}\n  {advice}{separator}{place}",)
    return error


def kernel_failure(subject: str, error: Exception, location: Location | None = None) -> OpError:
    """Return the `OpError` to raise for whatever a kernel raised."""
    if not isinstance(error, OpError):
        kind = ResourceExhaustedError if isinstance(error, MemoryError) else InvalidArgumentError
        cause, error = error, kind(str(error))
        error.__cause__ = cause
    return blame(subject, error, location)


def refuse_unsupported(subject: str, **arguments: object) -> None:
    """Raise if the user gave one of these TensorFlow arguments, which minigraph lacks."""
    for name, value in arguments.items():
        if value is not None and value is not False:
            raise blame(subject, NotImplementedError(f"the argument `{name}` is not supported"))


# An error that says what the user did wrong gains nothing from twenty frames of the framework. One
# that nobody foresaw keeps them all, since the fault may well be ours.

Function = TypeVar("Function", bound=Callable[..., Any])
_shows_all = os.environ.get("MINIGRAPH_FULL_TRACEBACKS", "0") not in ("", "0")


def full_tracebacks(enabled: bool = True) -> None:
    """Show minigraph's own frames in tracebacks too, as `MINIGRAPH_FULL_TRACEBACKS=1` does."""
    global _shows_all
    _shows_all = enabled


def shorten(error: BaseException) -> None:
    """Take our frames out of the traceback so far. A bare `raise` then passes the error on."""
    users, entry, ends_in_ours = [], error.__traceback__, True
    while entry:
        ends_in_ours = entry.tb_frame.f_code.co_filename.startswith(OUR_FILES)
        if not ends_in_ours:
            users.append(entry)
        entry = entry.tb_next
    if not _shows_all and (hasattr(error, "location") or not ends_in_ours):
        for each in reversed(users):
            entry = TracebackType(entry, each.tb_frame, each.tb_lasti, each.tb_lineno)
        error.__traceback__ = entry


def with_short_traceback(function: Function) -> Function:
    """Decorate a function through which users' programs enter a deep part of the framework."""

    @functools.wraps(function)
    def call(*arguments: object, **keywords: object) -> object:
        try:
            return function(*arguments, **keywords)
        except Exception as error:
            shorten(error)
            raise

    return cast(Function, call)


# Packages that only some features need. They are imported on first use.


class MissingExtra(ImportError):
    """A feature's package is not installed."""


def import_extra(module: str, extra: str) -> Any:
    """Import `module`, or say which of minigraph's extras brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        problem = f'this needs {module}; in minigraph\'s folder, run: pip install ".[{extra}]"'
        raise MissingExtra(problem, name=module) from error
