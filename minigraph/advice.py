"""Telling a user what was probably meant: in an error that was raised further in, or a warning."""

import warnings
from typing import TypeVar

from minigraph.core.errors import Location, user_location
from minigraph.core.mode import current_mode

Error = TypeVar("Error", bound=BaseException)


class _Warned(set[tuple[str, Location]]):
    """The warnings that a store has given, each with its line."""


def advise(error: Error, advice: str) -> Error:
    """Add a line to an error's message, above the one that says where it happened."""
    problem, separator, place = str(error).partition("\n  at ")
    if advice and advice not in problem:
        error.args = (f"{problem}\n  {advice}{separator}{place}",)
    return error


def warn_once(message: str) -> None:
    """Warn at the user's line, unless that line has had this warning, as in a training loop."""
    warned, location = current_mode().store.part(_Warned), user_location()
    if (message, location) not in warned:
        warnings.warn_explicit(message, UserWarning, *location)
        warned.add((message, location))
