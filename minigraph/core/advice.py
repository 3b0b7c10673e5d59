"""Notes on the side of a program: advice for its author, and what a trace has taken for granted."""

from contextvars import ContextVar
from typing import Any

from minigraph.core.errors import Error, blame
from minigraph.core.mode import current_mode

# Telling a user what was probably meant: in an error that was raised further in, or in a new one.


def advise(error: Error, advice: str) -> Error:
    """Add a line to an error's message, above the one that says where it happened."""
    problem, separator, place = str(error).partition("\n  at ")
    if advice and advice not in problem:
        error.args = (f"{problem}\n  {advice}{separator}{place}",)
    return error


def refuse_mistake(subject: str, problem: str) -> None:
    """Raise for code that could run, but whose result cannot be what its author meant."""
    if current_mode().store.checks_intent:
        raise blame(subject, ValueError(problem))


# Python values that a trace has taken for granted, such as whether a layer is trainable.
#
# Code that decides by such a value asks for it through `assume`. A `function` then uses the trace
# only for as long as the value stays the same.

Assumptions = dict[tuple[int, str], tuple[object, str, object]]  # An owner, an attribute, a value.
assumed: ContextVar[Assumptions | None] = ContextVar("assumptions", default=None)


def assume(owner: object, attribute: str) -> Any:
    """Return `getattr(owner, attribute)`, and note it for the trace that is being made."""
    value = getattr(owner, attribute)
    if (noted := assumed.get()) is not None:
        seen = value.copy() if isinstance(value, list) else value
        noted.setdefault((id(owner), attribute), (owner, attribute, seen))
    return value
