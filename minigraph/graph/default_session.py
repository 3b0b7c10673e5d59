"""The session that `tensor.eval()` and `operation.run()` use."""

from contextvars import ContextVar
from typing import Any

from minigraph.core.errors import blame

entered_session: ContextVar[Any] = ContextVar("session", default=None)
interactive_sessions: list[Any] = []  # Not a context variable: it outlasts a notebook's cell.


def get_default_session() -> Any:
    """Return the session of the innermost `with` block, or an `InteractiveSession`, or None."""
    return entered_session.get() or (interactive_sessions[-1] if interactive_sessions else None)


def session_for(method: str, session: Any) -> Any:
    if not (session := session or get_default_session()):
        problem = "needs a session: pass `session=`, or call it inside `with Session():`"
        raise blame(method, ValueError(f"{problem}. In eager_mode(), values need none"))
    return session
