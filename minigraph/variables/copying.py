"""`deepcopy` and `pickle` of objects that hold variables: a whole twin, or a refusal.

Python copies no function, so a twin's lambda would go on using the original's variables. A copy
therefore first looks through all its parts. If it fails later, it withdraws the variables it made.
"""

from __future__ import annotations

import copy
import copyreg
import types
import weakref
from collections.abc import Callable, Container, Iterable, Iterator
from typing import TYPE_CHECKING, Any, Self, SupportsIndex

from minigraph import nest
from minigraph.core.callbacks import taken_by
from minigraph.core.errors import blame, blaming
from minigraph.core.hints import Explaining
from minigraph.core.tensor import Operand

if TYPE_CHECKING:
    from minigraph.variables.variable import Variable

_ADVICE = "; or build a second one, and give it the values with `set_weights` or a Saver"
_PLAIN = {type(None), bool, int, float, str, bytes}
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

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        found = DeepCopy()
        found.check(self, {})
        local = [function for function in found.functions if "<" in function.__qualname__]
        # Without variables it is plain settings, and the pickler may know how to write lambdas.
        if local and any(isinstance(part, Operand) for part in found.stateful):
            problem = (
                f"pickle cannot write the local function {local[0].__qualname__}. Use "
                f"copy.deepcopy, or a function at the top of a module{_ADVICE}"
            )
            raise blame(repr(self), TypeError(problem))
        return self._recipe(protocol)

    def _recipe(self, protocol: SupportsIndex) -> Any:
        return super().__reduce_ex__(protocol)


class DeepCopy:
    """What the parts of one call of `copy.deepcopy` need to know of each other."""

    def __init__(self) -> None:
        self.variables: list[Variable] = []  # The new ones.
        self.followers: list[Callable[[Variable, Variable], None]] = []  # They hear of each twin.
        self.stateful: set[Stateful] = set()  # The originals that have been checked,
        self.functions: list[types.FunctionType] = []  # and the functions that they hold.

    @classmethod
    def of(cls, memo: dict[int, Any]) -> DeepCopy:
        return memo.setdefault(id(cls), cls())

    def add(self, variable: Variable, twin: Variable) -> None:
        self.variables.append(twin)
        for follow in self.followers:
            follow(variable, twin)

    def check(self, item: Stateful, copied: Container[int]) -> None:
        """Raise unless `item` can have a whole twin. `copied` has the ids of what has one."""
        if item in self.stateful:
            return
        with blaming(repr(item)):
            parts = _all_parts(item, copied)
            self.stateful.update(x for x in parts if isinstance(x, Stateful))
            self.functions += [x for x in parts if isinstance(x, types.FunctionType)]
            for function in self.functions:
                self._refuse_sharing(function)

    def _refuse_sharing(self, function: types.FunctionType) -> None:
        """It may use only a setting outside the copy, such as the step that a schedule reads."""
        for used in _used_by(function, set()):
            if used in self.stateful or getattr(used, "trainable", True):
                raise TypeError(
                    f"cannot be copied or pickled, because the function {function.__qualname__} "
                    f"would go on using the original {used!r}. Use a method or functools.partial, "
                    f"which are copied with their arguments{_ADVICE}"
                )


def _all_parts(item: Stateful, copied: Container[int]) -> Iterable[object]:
    """Return all that a copy of `item` would come across, each once."""
    parts, waiting = {}, list[object]([item])
    while waiting:
        part = waiting.pop()
        if type(part) not in _PLAIN and id(part) not in parts and id(part) not in copied:
            parts[id(part)] = part
            waiting += _parts_of(part)
    return parts.values()


def _parts_of(item: Any) -> Iterable[object]:
    """Return what `item` is rebuilt from. What cannot be, such as a lock, raises `TypeError`."""
    kind = type(item)
    if kind in (list, tuple, dict):
        return [*item, *item.values()] if kind is dict else item
    if isinstance(item, _NEVER_COPIED):
        return ()
    if isinstance(item, Stateful):
        return [item.__getstate__()]
    if hasattr(kind, "__deepcopy__"):  # It has its own way, as an array or a traced function has.
        return [getattr(item, "__wrapped__", None)]
    reduce = copyreg.dispatch_table.get(kind)
    recipe = reduce(item) if reduce else item.__reduce_ex__(4)
    # After its maker, a recipe has arguments, a state, and iterators over items and over pairs.
    return () if isinstance(recipe, str) else [recipe[1:3], *map(list, filter(None, recipe[3:5]))]


def _used_by(function: types.FunctionType, seen: set[types.FunctionType]) -> Iterator[Stateful]:
    """Yield the state that a function takes from its closure, its defaults and its module."""
    seen.add(function)
    for value in nest.flatten([function.__defaults__, function.__kwdefaults__, taken_by(function)]):
        if isinstance(value, types.FunctionType) and value not in seen:
            yield from _used_by(value, seen)
        owner = value.__self__ if isinstance(value, types.MethodType) else value
        if isinstance(owner, Stateful):
            yield owner
