"""Values that are computed anew whenever they are asked for, as eager mode's schedules are.

In a graph, `0.1 * rate` is a formula, which follows `rate` from step to step. Eagerly it would be
one number for ever. So arithmetic on a `Deferred` computes nothing yet, and gives another one.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar, cast

import numpy as np

from minigraph.core.tensor import Tensor

Function = TypeVar("Function", bound=Callable[..., Tensor])


def _operator(function: Callable[..., Tensor], order: int = 1) -> Callable[..., Deferred]:
    """Return a method. With the `order` -1, it is the one for `other + self` and the like."""
    return lambda *operands: Deferred(function, *operands[::order])


class Deferred:
    """A call that has not been made. Calling it makes that call, on its arguments' values now."""

    def __init__(self, function: Callable[..., Tensor], /, *args: object, **kwargs: object) -> None:
        self._function, self._args, self._kwargs = function, args, kwargs

    def __call__(self) -> Tensor:
        kwargs = {key: present_value(value) for key, value in self._kwargs.items()}
        return self._function(*map(present_value, self._args), **kwargs)

    __add__, __radd__ = _operator(operator.add), _operator(operator.add, -1)
    __sub__, __rsub__ = _operator(operator.sub), _operator(operator.sub, -1)
    __mul__, __rmul__ = _operator(operator.mul), _operator(operator.mul, -1)
    __truediv__, __rtruediv__ = _operator(operator.truediv), _operator(operator.truediv, -1)
    __pow__, __rpow__ = _operator(operator.pow), _operator(operator.pow, -1)
    __neg__, __abs__ = _operator(operator.neg), _operator(operator.abs)
    __array_ufunc__ = None  # Makes NumPy leave `np.float32(2) * schedule` to our `__rmul__`.

    def __float__(self) -> float:
        return float(self())

    def __format__(self, format_spec: str) -> str:
        return format(float(self), format_spec) if format_spec else str(self)

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> NoReturn:
        raise TypeError(
            "this would freeze an eager schedule at its present value. For that value, call it: "
            "`schedule()`. To follow the step, put it first, as in `schedule * variable`, or give "
            "the optimizer a function, as in `lambda: tanh(schedule())`"
        )


def present_value(value: Any) -> Any:
    """Return what a `Deferred` gives now, and anything else as it is."""
    return value() if isinstance(value, Deferred) else value


def deferrable(function: Function) -> Function:
    """Let a function of tensors take a `Deferred`, and then return one."""

    @functools.wraps(function)
    def call(*args: object, **kwargs: object) -> Any:
        if Deferred in map(type, (*args, *kwargs.values())):
            return Deferred(call, *args, **kwargs)
        return function(*args, **kwargs)

    return cast(Function, call)
