"""Hearing of the variables that a block of code makes, and of those that are saved."""

import threading
from collections.abc import Callable, Iterable
from typing import Any

from minigraph.core.store import Listener, Store


class OnNewVariable(Listener):
    """Within a `with` block, calls `action` for each variable that this thread makes."""

    def __init__(self, store: Store, action: Callable[[Any], None]) -> None:
        self._listeners, self._action = store.listeners, action
        self._thread = threading.get_ident()

    def note_variable(self, variable: Any) -> None:
        if threading.get_ident() == self._thread:
            self._action(variable)

    def __enter__(self) -> None:
        self._listeners.insert(0, self)

    def __exit__(self, *exception: object) -> None:
        self._listeners.remove(self)


# Each is called with the cells whose values have been saved, and may warn.
save_checks: list[Callable[[Any], None]] = []


def announce_save(variables: Iterable[Any], session: Any) -> None:
    cells = {variable.cell(session) for variable in variables}
    for check in save_checks:
        check(cells)
