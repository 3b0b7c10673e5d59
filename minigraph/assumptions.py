"""Python values that a trace has taken for granted, such as whether a layer is trainable.

Code that decides by such a value asks for it through `assume`. A `function` then uses the trace
only for as long as the value stays the same.
"""

from contextvars import ContextVar
from typing import Any

Assumptions = dict[tuple[int, str], tuple[Any, str, Any]]  # An owner, an attribute, and its value.
assumed: ContextVar[Assumptions | None] = ContextVar("assumptions", default=None)


def assume(owner: object, attribute: str) -> Any:
    """Return `getattr(owner, attribute)`, and note it for the trace that is being made."""
    value = getattr(owner, attribute)
    if (noted := assumed.get()) is not None:
        noted.setdefault((id(owner), attribute), (owner, attribute, value))
    return value
