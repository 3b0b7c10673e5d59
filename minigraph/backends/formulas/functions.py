"""`exp`, `tanh` and `log` for float32, from additions, products and bits alone.

A library's own cannot be called on a vector from within a loop. These can, and they give the same
bits for an element whether it comes alone or among others. Each is within four ulp.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from minigraph.backends.formulas.values import FLOAT, FUNCTIONS, INTEGER, multiply_add, operation

_LN2_HIGH = float(np.float32(math.log(2)))
_LN2_LOW = math.log(2) - _LN2_HIGH
_ROUNDER = 1.5 * 2**23  # Adding this pushes a float's fraction out, and its integer to the end.
_shift_left, _shift_right = operation("left", "i"), operation("right", "i")


def polynomial(coefficients: Sequence[float], x: Any) -> Any:
    """Horner's rule, from the highest power down."""
    result: Any = coefficients[0]
    for coefficient in coefficients[1:]:
        result = multiply_add(result, x, coefficient)
    return result


def _power_of_two(n: Any) -> Any:
    """Write the whole number `n`, from -126 to 127, into the exponent of a float."""
    return _shift_left((n + (_ROUNDER + 127)).bits_as(INTEGER), 23).bits_as(FLOAT)


def _split_exp(x: Any) -> tuple[Any, Any]:
    """Return `n` and a small `q`, for which `exp(x) = 2 ** n * (1 + q)`."""
    n = np.rint(x * (1 / math.log(2)))
    rest = multiply_add(n, -_LN2_LOW, multiply_add(n, -_LN2_HIGH, x))
    taylor = polynomial([1 / math.factorial(k) for k in range(7, 1, -1)], rest)
    return n, multiply_add(taylor, rest * rest, rest)


def _exp(x: Any) -> Any:
    n, q = _split_exp(np.clip(x, -104, 89))  # Beyond, it is 0 or infinite.
    half = np.floor(n * 0.5)  # Near those ends `2 ** n` is no float, but its root is.
    return (1 + q) * _power_of_two(half) * _power_of_two(n - half)


def expm1_to_20(x: Any) -> Any:
    """`exp(x) - 1`, with an `x` above 20 taken for 20."""
    n, q = _split_exp(np.clip(x, -20, 20))
    power = _power_of_two(n)
    return multiply_add(power, q, power - 1)


def _tanh(x: Any) -> Any:
    growth = expm1_to_20(2 * abs(x))
    return np.copysign(growth / (growth + 2), x)


def _log(x: Any) -> Any:
    """With `x = 2 ** n * m` and `s = (m - 1) / (m + 1)`, `log(m) = 2 (s + s**3 / 3 + ...)`."""
    is_tiny, root_of_half = x < 2.0**-126, int(np.float32(0.5**0.5).view(np.int32))
    bits = np.where(is_tiny, x * 2.0**23, x).bits_as(INTEGER)
    bits += (127 << 23) - root_of_half  # So `m` lies between the roots of 1/2 and 2.
    n = _shift_right(bits, 23).to(FLOAT) - np.where(is_tiny, 150, 127)
    f = ((bits & (1 << 23) - 1) + root_of_half).bits_as(FLOAT) - 1
    s = f / (2 + f)
    rest = s * s * polynomial([2 / k for k in (11, 9, 7, 5, 3)], s * s)
    y = multiply_add(n, _LN2_HIGH, multiply_add(n, _LN2_LOW, multiply_add(s, rest - f, f)))
    return np.where(x > 0, np.where(x < np.inf, y, x), np.where(x == 0, -np.inf, np.nan))


FUNCTIONS.update({np.exp: _exp, np.tanh: _tanh, np.log: _log})
