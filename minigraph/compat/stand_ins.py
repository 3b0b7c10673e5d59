"""What a program gets for a part of TensorFlow that is left out, such as `tf.keras`.

Research code often imports such a part, or defines a class on it, for the sake of a function that
it never calls. So naming a stand-in does no harm, and only using it is an error.
"""

import linecache
import re
from types import ModuleType
from typing import Any, NoReturn

from minigraph.compat.askers import DOTTED, IMPORT, IMPORT_FROM, callers_instruction
from minigraph.compat.out_of_scope import MissingName, explain_missing
from minigraph.compat.tables import path_of
from minigraph.core.errors import user_location

# Decorators that only enter something in a list, and so can leave it as it is.
_REGISTERS = re.compile(r"\.(register_\w+|\w+_export)$")


class ModeKeys:
    """Models that were written for Estimators compare with these, even where they need no more."""

    TRAIN, EVAL, PREDICT, INFER = "train", "eval", "infer", "infer"


def stand_in_for(name: str) -> Any:
    return ModeKeys if name.endswith(".ModeKeys") else StandIn(name)


def is_named_in_the_source() -> bool:
    """Tell whether the program spells the name out, where `hasattr` and `getattr` only probe."""
    return callers_instruction() in (*DOTTED, IMPORT, IMPORT_FROM)


class StandIn(ModuleType):
    """A module, class, function or value that can be imported, subclassed and decorated with."""

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise MissingName(explain_missing(path_of(self.__name__)))

    __iter__ = __getitem__ = __contains__ = __enter__ = __exit__ = _refuse
    __array__ = __index__ = __float__ = __fspath__ = __neg__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _refuse

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if is_named_in_the_source():
            return stand_in_for(f"{self.__name__}.{name}")
        raise MissingName(explain_missing(path_of(f"{self.__name__}.{name}")))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if _REGISTERS.search(self.__name__):
            return args[0] if args and callable(args[0]) else lambda decorated: decorated
        is_function = self.__name__.rpartition(".")[2].islower()
        wraps = is_function and len(args) == 1 and callable(args[0]) and not kwargs
        if wraps or linecache.getline(*user_location()).lstrip().startswith("@"):
            return self  # What it decorates becomes a stand-in too.
        self._refuse()

    def __mro_entries__(self, bases: tuple[Any, ...]) -> tuple[type]:
        """Python calls this for `class Model(stand_in)`. The class gets no instances."""
        return (type(self.__name__.rpartition(".")[2], (), {"__new__": self._refuse}),)

    def __instancecheck__(self, other: object) -> bool:
        return False  # Nothing is a sparse tensor, so code that asks goes on to the dense case.

    __subclasscheck__ = __instancecheck__

    def __eq__(self, other: object) -> bool:
        """A constant's value is unknown, so comparing it with a plain value is a use."""
        if isinstance(other, (str, bytes, int, float)):
            self._refuse()
        return isinstance(other, StandIn) and path_of(other.__name__) == path_of(self.__name__)

    def __hash__(self) -> int:
        return hash(path_of(self.__name__))

    def __repr__(self) -> str:
        return f"<{path_of(self.__name__)}, which minigraph leaves out>"
