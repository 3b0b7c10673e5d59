"""Formulas as data. NumPy's functions, given a `Value`, note the operation that they would do.

So `np.sqrt(x * x + 1)` gives a small graph, which a back end writes out for its compiler. Each
operation rounds by itself, as in NumPy: no compiler is allowed to join or reorder them.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from minigraph.ops.arithmetic import SMALL_POWERS

Kind = np.dtype[Any]
FLOAT, DOUBLE, INTEGER, LONG, BOOL = map(np.dtype, ("float32", "float64", "int32", "int64", "bool"))
_numbers = itertools.count()


class Value(np.lib.mixins.NDArrayOperatorsMixin):
    """One element of an array: the result of an `operation`, such as "add", on other values."""

    def __init__(self, dtype: Kind, operation: str, *operands: Value, wide: bool = False) -> None:
        self.dtype, self.operation, self.operands = dtype, operation, operands
        self.number = next(_numbers)
        self.wide: bool = wide or any(x.wide for x in operands)  # Does it vary along a row?
        self.stage: int = max((x.stage for x in operands), default=0)  # Reductions on the way here.

    __hash__ = object.__hash__

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Value:
        if method != "__call__" or set(options) - {"out"}:
            raise TypeError(f"a formula cannot use {ufunc.__name__}.{method} with {[*options]}")
        return self.__array_function__(ufunc, (), inputs, {})  # `x += y` makes a new `x`.

    def __array_function__(self, function: Any, types: Any, inputs: Any, options: Any) -> Value:
        if function not in FUNCTIONS:
            known = ", ".join(sorted(each.__name__ for each in FUNCTIONS))
            raise TypeError(f"a formula cannot use {function.__name__}, but only {known}")
        return FUNCTIONS[function](*_as_values(inputs), **options)

    def __bool__(self) -> bool:
        raise TypeError("a formula cannot branch on an element; use np.where")

    def to(self, dtype: Kind) -> Value:
        return self if dtype == self.dtype else Value(dtype, "convert", self)

    def bits_as(self, dtype: Kind) -> Value:
        return Value(dtype, "reinterpret", self)


class Literal(Value):
    """A number that is known when the formula is compiled."""

    def __init__(self, dtype: Kind, value: float) -> None:
        super().__init__(dtype, "literal")
        self.value = value


class Setting(Literal):
    """One that differs between uses of a formula. A back end may make it an argument instead."""


class Reduction(Value):
    """All of a row's `x`, combined, beginning with `start`."""

    def __init__(self, x: Value, combine: Operation, start: float) -> None:
        super().__init__(x.dtype, "reduce", x)
        self.combine, self.start = combine, Literal(x.dtype, start)
        self.wide, self.stage = False, x.stage + 1


Operand = Value | float
Operation = Callable[..., Value]
WIDTH = Value(DOUBLE, "width")  # The number of elements in the row.


def as_value(x: Operand, dtype: Kind = FLOAT) -> Value:
    if isinstance(x, Value):
        return x
    return Literal(BOOL if np.result_type(x).kind == "b" else dtype, x)


def _as_values(operands: Sequence[Operand]) -> list[Value]:
    """As in NumPy, a Python number takes the dtype of the values beside it."""
    dtypes = [x.dtype for x in operands if isinstance(x, Value) and x.dtype != BOOL]
    return [as_value(x, *dtypes[:1]) for x in operands]


def in_order(results: Iterable[Value], stop: type | tuple[()] = ()) -> list[Value]:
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

    def apply(*operands: Operand) -> Value:
        first, *others = _as_values(operands)
        if first.dtype.kind not in takes or any(x.dtype != first.dtype for x in others):
            raise TypeError(f"a formula cannot mix booleans with numbers, in {name}; use np.where")
        return Value(first.dtype if gives is None else gives, name, first, *others)

    return apply


def select(condition: Operand, x: Operand, y: Operand) -> Value:
    condition, x, y = _as_values([condition, x, y])
    if condition.dtype != BOOL or x.dtype != y.dtype:
        raise TypeError("a formula's np.where needs a condition, and two values of one type")
    return Value(x.dtype, "select", condition, x, y)


def clip(x: Value, low: Operand, high: Operand) -> Value:
    return select(x < low, low, select(x > high, high, x))


def _power(x: Value, y: Value) -> Value:
    if not (isinstance(y, Literal) and float(y.value) in (1, *SMALL_POWERS)):
        raise TypeError("a formula's exponent must be a Python number from 1 to 4")
    return functools.reduce(operator.mul, [x] * int(y.value))


# `exp`, `tanh` and `log` for float32, from additions, products and bits alone.
#
# A library's own cannot be called on a vector from within a loop. These can, and they give the same
# bits for an element whether it comes alone or among others. Each is within four ulp.

_LN2_HIGH = float(np.float32(math.log(2)))
_LN2_LOW = math.log(2) - _LN2_HIGH
_ROUNDER = 1.5 * 2**23  # Adding this pushes a float's fraction out, and its integer to the end.
_multiply_add = operation("fma")  # `a * b + c`, rounded once.
_shift_left, _shift_right = operation("left", "i"), operation("right", "i")


def polynomial(coefficients: Sequence[float], x: Value) -> Value:
    """Horner's rule, from the highest power down."""
    result = as_value(coefficients[0], x.dtype)
    for coefficient in coefficients[1:]:
        result = _multiply_add(result, x, coefficient)
    return result


def _power_of_two(n: Value) -> Value:
    """Write the whole number `n`, from -126 to 127, into the exponent of a float."""
    return _shift_left((n + (_ROUNDER + 127)).bits_as(INTEGER), 23).bits_as(FLOAT)


def _split_exp(x: Value) -> tuple[Value, Value]:
    """Return `n` and a small `q`, for which `exp(x) = 2 ** n * (1 + q)`."""
    n = np.rint(x * (1 / math.log(2)))
    rest = _multiply_add(n, -_LN2_LOW, _multiply_add(n, -_LN2_HIGH, x))
    taylor = polynomial([1 / math.factorial(k) for k in range(7, 1, -1)], rest)
    return n, _multiply_add(taylor, rest * rest, rest)


def _exp(x: Value) -> Value:
    n, q = _split_exp(clip(x, -104, 89))  # Beyond, it is 0 or infinite.
    half = np.floor(n * 0.5)  # Near those ends `2 ** n` is no float, but its root is.
    return (1 + q) * _power_of_two(half) * _power_of_two(n - half)


def expm1_to_88(x: Value) -> Value:
    """`exp(x) - 1`, with an `x` above 88 taken for 88."""
    n, q = _split_exp(clip(x, -20, 88))
    power = _power_of_two(n)
    return _multiply_add(power, q, power - 1)


def _expm1(x: Value) -> Value:
    is_float = x.dtype == FLOAT  # Only the GPU has formulas on float64, and a library for them.
    return select(x > 88, _exp(x), expm1_to_88(x)) if is_float else operation("expm1")(x)


def _tanh(x: Value) -> Value:
    growth = expm1_to_88(2 * abs(x))
    return operation("copysign")(growth / (growth + 2), x)


def _log(x: Value) -> Value:
    """With `x = 2 ** n * m` and `s = (m - 1) / (m + 1)`, `log(m) = 2 (s + s**3 / 3 + ...)`."""
    is_tiny, root_of_half = x < 2.0**-126, int(np.float32(0.5**0.5).view(np.int32))
    bits = select(is_tiny, x * 2.0**23, x).bits_as(INTEGER)
    bits += (127 << 23) - root_of_half  # So `m` lies between the roots of 1/2 and 2.
    n = _shift_right(bits, 23).to(FLOAT) - select(is_tiny, 150, 127)
    f = ((bits & (1 << 23) - 1) + root_of_half).bits_as(FLOAT) - 1
    s = f / (2 + f)
    rest = s * s * polynomial([2 / k for k in (11, 9, 7, 5, 3)], s * s)
    y = _multiply_add(n, _LN2_HIGH, _multiply_add(n, _LN2_LOW, _multiply_add(s, rest - f, f)))
    return select(x > 0, select(x < np.inf, y, x), select(x == 0, -np.inf, np.nan))


_ARITHMETIC = np.add, np.subtract, np.multiply, np.divide, np.negative, np.absolute, np.sqrt
_PICKING = np.floor, np.ceil, np.rint, np.copysign, np.maximum, np.minimum
_COMPARING = np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal

# What a formula may call. All but the last four give NumPy's bits.
FUNCTIONS: dict[Callable[..., Any], Operation] = {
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
    np.sign: lambda x: select(x > 0, 1, select(x < 0, -1, abs(x))),
    np.fmax: lambda x, y: select((x >= y) | np.isnan(y), x, y),
    np.clip: clip,
    np.power: _power,
    np.exp: _exp,
    np.expm1: _expm1,
    np.tanh: _tanh,
    np.log: _log,
}
