"""Formulas as data. NumPy's functions, given a `Value`, note the operation that they would do.

So `np.sqrt(x * x + 1)` gives a small graph, which a back end writes out for its compiler. Each
operation rounds by itself, as in NumPy: no compiler is allowed to join or reorder them.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

Kind = np.dtype[Any]
FLOAT, DOUBLE, INTEGER, BOOL = map(np.dtype, ("float32", "float64", "int32", "bool"))
_numbers = itertools.count()


class Value(np.lib.mixins.NDArrayOperatorsMixin):
    """One element of an array: the result of an `operation`, such as "add", on other values."""

    def __init__(self, dtype: Kind, operation: str, *operands: Value, wide: bool = False) -> None:
        self.dtype, self.operation, self.operands = dtype, operation, operands
        self.number = next(_numbers)
        self.wide: bool = wide or any(x.wide for x in operands)  # Does it vary along a row?
        self.stage: int = max((x.stage for x in operands), default=0)  # Reductions on the way here.

    __hash__ = object.__hash__

    def __array_ufunc__(self, function: Any, method: Any, /, *operands: Any, **options: Any) -> Any:
        if method != "__call__" or set(options) - {"out"}:
            raise TypeError(f"a formula cannot use {function.__name__}.{method} with {[*options]}")
        return self.__array_function__(function, None, operands, {})  # `x += y` makes a new `x`.

    def __array_function__(self, function: Any, types: Any, operands: Any, options: Any) -> Any:
        if function not in FUNCTIONS:
            known = ", ".join(sorted(each.__name__ for each in FUNCTIONS))
            raise TypeError(f"a formula cannot use {function.__name__}, but only {known}")
        return FUNCTIONS[function](*_as_values(operands), **options)

    def __bool__(self) -> bool:
        raise TypeError("a formula cannot branch on an element; use np.where")

    def to(self, dtype: Kind) -> Value:
        return self if dtype == self.dtype else Value(dtype, "convert", self)

    def bits_as(self, dtype: Kind) -> Value:
        return Value(dtype, "reinterpret", self)


class Literal(Value):
    """A number that is known when the formula is compiled."""

    def __init__(self, dtype: Kind, value: Any) -> None:
        super().__init__(dtype, "literal")
        self.value = value


class Setting(Literal):
    """One that differs between uses of a formula. A back end may make it an argument instead."""


class Reduction(Value):
    """All of a row's `x`, combined, beginning with `start`."""

    def __init__(self, x: Value, combine: Callable[..., Any], start: float) -> None:
        super().__init__(x.dtype, "reduce", x)
        self.combine, self.start = combine, Literal(x.dtype, start)
        self.wide, self.stage = False, x.stage + 1


WIDTH = Value(DOUBLE, "width")  # The number of elements in the row.


def as_value(x: Any, dtype: Kind = FLOAT) -> Value:
    if isinstance(x, Value):
        return x
    return Literal(BOOL if np.result_type(x).kind == "b" else dtype, x)


def _as_values(operands: Iterable[Any]) -> list[Value]:
    """As in NumPy, a Python number takes the dtype of the values beside it."""
    dtypes = [x.dtype for x in operands if isinstance(x, Value) and x.dtype != BOOL]
    return [as_value(x, *dtypes[:1]) for x in operands]


def in_order(results: Iterable[Value], stop: Any = ()) -> list[Value]:
    """Return `results` and all that they come from, each after its operands.

    Values of the class `stop` count as known already.
    """
    found, pending = set[Value](), list(results)
    while pending:
        if (value := pending.pop()) not in found and not isinstance(value, stop):
            found.add(value)
            pending += value.operands
    return sorted(found, key=lambda value: value.number)


def operation(name: str, takes: str = "fiu", gives: Kind | None = None) -> Callable[..., Any]:
    """Return a function that applies an operation to values of one dtype, of a kind in `takes`."""

    def apply(*operands: Any) -> Value:
        first, *others = _as_values(operands)
        if first.dtype.kind not in takes or any(x.dtype != first.dtype for x in others):
            raise TypeError(f"a formula cannot mix booleans with numbers, in {name}; use np.where")
        return Value(first.dtype if gives is None else gives, name, first, *others)

    return apply


def select(condition: Value, x: Value, y: Value) -> Value:
    if condition.dtype != BOOL or x.dtype != y.dtype:
        raise TypeError("a formula's np.where needs a condition, and two values of one type")
    return Value(x.dtype, "select", condition, x, y)


multiply_add = operation("fma")  # `a * b + c`, rounded once.

_ARITHMETIC = np.add, np.subtract, np.multiply, np.divide, np.negative, np.absolute, np.sqrt
_PICKING = np.floor, np.ceil, np.rint, np.copysign, np.maximum, np.minimum
_COMPARING = np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal

# These round correctly, and so give NumPy's bits. `functions.py` adds some that do not.
FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **{function: operation(function.__name__) for function in _ARITHMETIC + _PICKING},
    **{function: operation(function.__name__, gives=BOOL) for function in _COMPARING},
    **dict.fromkeys([np.logical_and, np.bitwise_and], operation("and", "bi")),
    **dict.fromkeys([np.logical_or, np.bitwise_or], operation("or", "b")),
    **dict.fromkeys([np.logical_xor, np.bitwise_xor], operation("xor", "b")),
    **dict.fromkeys([np.logical_not, np.invert], lambda x: x ^ True),
    np.where: select,
    np.copy: lambda x: x,
    np.square: lambda x: x * x,
    np.reciprocal: lambda x: 1 / x,
    np.isnan: lambda x: x != x,
    np.isinf: lambda x: abs(x) == np.inf,
    np.isfinite: lambda x: abs(x) < np.inf,
    np.sign: lambda x: np.where(x > 0, 1, np.where(x < 0, -1, abs(x))),
    np.fmax: lambda x, y: np.where((x >= y) | np.isnan(y), x, y),
    np.clip: lambda x, low, high: np.where(x < low, low, np.where(x > high, high, x)),
}
