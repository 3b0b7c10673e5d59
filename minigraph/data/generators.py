"""Running a user's generator inside a pipeline.

Python runs a generator in the context of whoever resumes it. A `with` block around a `yield` would
then change the settings of the code that asks for elements, and could not end in another thread.
So each generator gets a context of its own.
"""

import contextvars
from collections.abc import Callable, Generator
from typing import Any

import numpy as np

from minigraph.core import dtypes
from minigraph.core.arrays import as_the_user, to_array
from minigraph.core.errors import UnknownError
from minigraph.core.spec import Array
from minigraph.data.layout import Layout, parts_of
from minigraph.data.stages import Elements

_NOTHING: Any = object()


def generated(generator: Callable[..., Any], arguments: list[Array], layout: Layout) -> Elements:
    items, context = _reporting_failure(generator, arguments), _OwnContext()
    try:
        while (item := context.run(next, items, _NOTHING)) is not _NOTHING:
            parts = parts_of(item, layout.nesting, "what the generator yields")
            # A copy, since a generator may fill one buffer again and again.
            arrays = [
                to_array(part, spec.dtype)
                if spec.dtype is dtypes.string
                else np.array(part, spec.dtype.numpy, order="C")
                for part, spec in zip(parts, layout.specs, strict=True)
            ]
            yield layout.checked(arrays, "the generator yielded")
    finally:
        context.run(items.close)  # The blocks of an abandoned generator end where they began.


def _reporting_failure(
    generator: Callable[..., Any], arguments: list[Array]
) -> Generator[Any, None, None]:
    try:
        yield from generator(*[np.array(argument)[()] for argument in arguments])
    except (TypeError, ValueError):
        raise
    except Exception as error:
        raise UnknownError(f"the generator raised {type(error).__name__}: {error}") from error


class _OwnContext:
    """Its variables follow the caller's, except those that the code inside has changed."""

    def __init__(self) -> None:
        self._context = contextvars.Context()
        self._inherited: dict[Any, Any] = {}
        self._first_tokens: dict[Any, Any] = {}  # Only a token can take a variable's value away.

    def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        with as_the_user():
            callers = contextvars.copy_context()
        self._context.run(self._follow, callers)
        return self._context.run(function, *arguments)

    def _follow(self, callers: contextvars.Context) -> None:
        for variable in {*callers, *self._inherited}:
            old, new = self._inherited.get(variable, _NOTHING), callers.get(variable, _NOTHING)
            if new is not old and variable.get(_NOTHING) is old:
                self._inherited[variable] = new
                if new is _NOTHING:
                    variable.reset(self._first_tokens.pop(variable))
                else:
                    self._first_tokens.setdefault(variable, variable.set(new))
