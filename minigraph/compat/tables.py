"""Ways to say which names a module of `tensorflow` holds."""

import functools
import re
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple, get_origin

Names = dict[str, Any]
Table = dict[str, Callable[[], Names]]  # For each module, such as `tf.nn`, what gathers its names.


class Later(NamedTuple):
    """A name that needs an extra, and so is looked up only when it is used."""

    find: Callable[[], Any]


def path_of(module: str) -> str:
    """`tensorflow.nn` and `tensorflow.compat.v1.nn` both have the path `tf.nn`."""
    return re.sub(r"^tensorflow(\.compat\.v1\b)*", "tf", module)


def public(module: ModuleType) -> Names:
    return {
        name: value
        for name, value in vars(module).items()
        if not name.startswith("_") and not isinstance(value, ModuleType) and not _annotates(value)
    }


def _annotates(value: Any) -> bool:
    """Tell whether `value` is only there for annotations, as `Any` and `TensorLike` are."""
    homes = "typing", "collections.abc", "__future__"
    return get_origin(value) is not None or getattr(value, "__module__", None) in homes


def pick(module: Any, names: str) -> Names:
    """Take some of a module's names. `new=old` renames one."""
    pairs = [name.split("=") for name in names.split()]
    return {pair[0]: getattr(module, pair[-1]) for pair in pairs}


def all_of(*modules: ModuleType, **more: Any) -> Callable[[], Names]:
    return lambda: {name: x for module in modules for name, x in public(module).items()} | more


def some_of(module: Any, names: str) -> Callable[[], Names]:
    return functools.partial(pick, module, names)


def merged(*tables: Table) -> Table:
    """Join tables. A module that is in several gets the names of all, and the later ones win."""

    def gather(path: str) -> Names:
        return {name: x for table in tables for name, x in table.get(path, dict)().items()}

    return {path: functools.partial(gather, path) for table in tables for path in table}
