"""`deepcopy` and `pickle` of objects that hold variables: a whole twin, or a refusal.

Making a variable adds it to a store, so a copy must not fail half-way. It is therefore rehearsed:
a pickler that writes nothing visits all the parts, and meets whatever cannot be copied.
"""

from __future__ import annotations

import copy
import io
import pickle
import types
import weakref
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from minigraph import nest
from minigraph.core.callbacks import taken_by
from minigraph.core.errors import blame
from minigraph.core.hints import Explaining
from minigraph.core.tensor import Operand

if TYPE_CHECKING:
    from minigraph.variables.variable import Variable

_ADVICE = "; or build a second one, and give it the values with `set_weights` or a Saver"
_NEVER_COPIED = (type, types.FunctionType, types.BuiltinFunctionType, weakref.ref, property)


class Stateful(Explaining):
    """A variable, or something that holds some, such as a layer or an optimizer."""

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        progress = DeepCopy.of(memo)
        try:
            progress.check(self, memo)
            return self._twin(memo)
        except BaseException:
            for variable in progress.variables:  # Earlier items of a tuple may have been copied.
                variable.withdraw()
            raise

    def _twin(self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = object.__new__(type(self))
        state: Any = copy.deepcopy(self.__getstate__(), memo)
        getattr(twin, "__setstate__", vars(twin).update)(state)
        return twin

    def __reduce_ex__(self, protocol: Any) -> Any:
        rehearsal = _Rehearsal(self, {})
        _refuse_closures(self, rehearsal.functions, rehearsal.parts)
        # Without variables it is plain settings, and the pickler may know how to write lambdas.
        if any(isinstance(part, Operand) for part in rehearsal.parts):
            for function in rehearsal.functions:
                if "<" in function.__qualname__:
                    problem = (
                        f"pickle cannot write the local function {function.__qualname__}. Use "
                        f"copy.deepcopy, or a function at the top of a module{_ADVICE}"
                    )
                    raise blame(repr(self), TypeError(problem))
        return self._recipe(protocol)

    def _recipe(self, protocol: Any) -> Any:
        return super().__reduce_ex__(protocol)


class DeepCopy:
    """What the parts of one call of `copy.deepcopy` need to know of each other."""

    def __init__(self) -> None:
        self.variables: list[Variable] = []  # The new ones.
        self.followers: list[Callable[[Variable, Variable], None]] = []  # They hear of each twin.
        self._checked: set[Stateful] = set()
        self._functions: list[Any] = []

    @classmethod
    def of(cls, memo: dict[int, Any]) -> DeepCopy:
        return memo.setdefault(id(cls), cls())

    def check(self, item: Stateful, memo: dict[int, Any]) -> None:
        if item not in self._checked:
            rehearsal = _Rehearsal(item, memo)
            self._checked |= rehearsal.parts
            self._functions += rehearsal.functions
            _refuse_closures(item, self._functions, self._checked)

    def add(self, variable: Variable, twin: Variable) -> None:
        self.variables.append(twin)
        for follow in self.followers:
            follow(variable, twin)


class _Rehearsal(pickle.Pickler):
    """Finds the stateful `parts` and the `functions` that a copy of `item` would come across."""

    def __init__(self, item: Stateful, already_copied: dict[int, Any]) -> None:
        super().__init__(io.BytesIO())
        self.parts: set[Stateful] = set()
        self.functions: set[Any] = set()
        self._already_copied = already_copied
        try:
            self.dump(item)
        except TypeError as error:
            raise blame(repr(item), error) from None
        finally:
            self.clear_memo()

    def persistent_id(self, part: Any) -> str | None:
        """Return a name for a part that need not be entered."""
        if isinstance(part, types.FunctionType):
            self.functions.add(part)
        is_done = isinstance(part, (*_NEVER_COPIED, np.ndarray)) or id(part) in self._already_copied
        return "" if is_done else None

    def reducer_override(self, part: Any) -> Any:
        if isinstance(part, Stateful):
            self.parts.add(part)
            return object, (), part.__getstate__()
        if hasattr(type(part), "__deepcopy__"):  # It has its own way, as a traced function has.
            return object, (), getattr(part, "__wrapped__", None)
        return NotImplemented


def _refuse_closures(item: Stateful, functions: Any, copied: set[Stateful]) -> None:
    """Python copies no function, so the twin's would go on using the original's variables.

    That is right only for a setting outside the copy, such as the step that a schedule reads.
    """
    for function in functions:
        for used in _used_by(function, set()):
            if isinstance(used, Stateful) and (used in copied or getattr(used, "trainable", True)):
                problem = (
                    f"cannot be copied or pickled, because the function {function.__qualname__} "
                    f"would go on using the original {used!r}. Use a method or functools.partial, "
                    f"which are copied with their arguments{_ADVICE}"
                )
                raise blame(repr(item), TypeError(problem))


def _used_by(function: Any, seen: set[Any]) -> Iterator[Any]:
    """Yield what a function takes from its closure, its defaults and its module."""
    seen.add(function)
    for value in nest.flatten([function.__defaults__, function.__kwdefaults__, taken_by(function)]):
        if isinstance(value, types.FunctionType) and value not in seen:
            yield from _used_by(value, seen)
        yield value.__self__ if isinstance(value, types.MethodType) else value
