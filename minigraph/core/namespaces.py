"""Public namespaces import their leaves on first use, so that a program loads only what it runs."""

import importlib
import sys
from collections.abc import Callable

from minigraph.core.hints import missing_name


def on_first_use(
    namespace: str, homes: dict[str, str]
) -> tuple[Callable[[str], object], Callable[[], list[str]]]:
    """Return a module's `__getattr__` and `__dir__`. `homes` has modules, each with some names.

    A name that its home lacks stands for that module, and one with no home for its own.
    A namespace lists the same names for type checkers, under `TYPE_CHECKING`. One that saw a
    `__getattr__` would accept any misspelt name.
    """
    home_of = {name: home for home, names in homes.items() for name in names.split()}
    module = sys.modules[namespace]

    def find(name: str) -> object:
        if name not in home_of:
            raise missing_name(namespace, name)
        home = importlib.import_module(home_of[name] or f".{name}", "minigraph")
        found = vars(module)[name] = getattr(home, name, home) if home_of[name] else home
        return found

    return find, lambda: sorted({*vars(module), *home_of})
