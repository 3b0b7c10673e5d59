"""Ways to say which names a module of `tensorflow` holds."""

import re
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple, get_origin

Names = dict[str, Any]
# By a module's path, such as `tf.nn`. Names that need an extra are behind a function.
Table = dict[str, Names | Callable[[], Names]]


class Later(NamedTuple):
    """One name that needs an extra, and so is looked up only when it is used."""

    find: Callable[[], type]


def path_of(module: str) -> str:
    """`tensorflow.nn` and `tensorflow.compat.v1.nn` both have the path `tf.nn`."""
    return re.sub(r"^tensorflow(\.compat\.v1\b)*", "tf", module)


def public(module: ModuleType) -> Names:
    """Take all that a module offers, apart from other modules and the types for annotations."""
    names = vars(module).get("__all__", vars(module))
    found = {name: getattr(module, name) for name in names if not name.startswith("_")}
    return {
        name: value
        for name, value in found.items()
        if not isinstance(value, ModuleType)
        and get_origin(value) is None
        and getattr(value, "__module__", None) not in ("typing", "collections.abc", "__future__")
    }


def pick(module: ModuleType, names: str) -> Names:
    """Take some of a module's names. `new=old` renames one."""
    pairs = [name.split("=") for name in names.split()]
    return {pair[0]: getattr(module, pair[-1]) for pair in pairs}
