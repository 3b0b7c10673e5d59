"""Formulas as data. NumPy's functions, given a `Value`, note the instruction that they would need.

So `np.sqrt(x * x + 1)` gives a small graph, which `loops.py` writes out for LLVM to compile. Each
instruction rounds by itself, as in NumPy: LLVM is never allowed to join or reorder them.
"""

from __future__ import annotations

import itertools
import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from minigraph.backends.compiled.tile import LANES

FLOAT, DOUBLE, INTEGER, BOOL = "float", "double", "i32", "i1"  # LLVM's names.
_numbers = itertools.count()


def vector(kind: str) -> str:
    return f"<{LANES} x {kind}>"


class Value(np.lib.mixins.NDArrayOperatorsMixin):
    """One element of an array. The machine computes `LANES` of them at once.

    In `code`, `{0}` is the name of the first operand, and `{T}` is that operand's type.
    """

    def __init__(self, kind: str, code: str, *operands: Value, wide: bool = False) -> None:
        self.kind, self.code, self.operands, self.number = kind, code, operands, next(_numbers)
        self.wide: bool = wide or any(x.wide for x in operands)  # Does it vary along a row?
        self.stage: int = max(
            (x.stage for x in operands), default=0
        )  # Reductions on the way to it.

    __hash__ = object.__hash__

    def __array_ufunc__(self, function: Any, method: Any, /, *operands: Any, **options: Any) -> Any:
        if method != "__call__" or set(options) - {"out"}:
            raise TypeError(f"a formula cannot use {function.__name__}.{method} with {[*options]}")
        return self.__array_function__(function, None, operands, {})  # `x += y` makes a new `x`.

    def __array_function__(self, function: Any, types: Any, operands: Any, options: Any) -> Any:
        if function not in FUNCTIONS:
            known = ", ".join(sorted(each.__name__ for each in FUNCTIONS))
            raise TypeError(f"a formula cannot use {function.__name__}, but only {known}")
        return FUNCTIONS[function](*map(as_value, operands), **options)

    def __bool__(self) -> bool:
        raise TypeError("a formula cannot branch on an element; use np.where")

    def to(self, kind: str, conversion: str) -> Value:
        return Value(kind, f"{conversion} {{T}} {{0}} to {vector(kind)}", self)


class Literal(Value):
    def __init__(self, kind: str, value: Any) -> None:
        bits = struct.pack(">d", np.float32(value) if kind == FLOAT else value).hex()
        text = f"0x{bits}" if kind in (FLOAT, DOUBLE) else int(value)
        super().__init__(kind, f"splat ({kind} {text})")
        self.value = value


class Reduction(Value):
    """All of a row's `x`, combined. Each lane keeps its own running result until the row ends."""

    def __init__(self, x: Value, combine: Callable[[Value, Value], Value], start: float) -> None:
        super().__init__(x.kind, "", x)
        self.combine, self.start = combine, Literal(x.kind, start)
        self.wide, self.stage = False, x.stage + 1


def as_value(x: Any) -> Value:
    return (
        x if isinstance(x, Value) else Literal(BOOL if np.result_type(x).kind == "b" else FLOAT, x)
    )


def instruction(name: str, takes: str = FLOAT, gives: str | None = None) -> Callable[..., Any]:
    """Return a function that applies an instruction such as `fadd`, or one such as `@llvm.sqrt`."""

    def apply(*operands: Any) -> Value:
        values = [x if isinstance(x, Value) else Literal(takes, x) for x in operands]
        if any(x.kind != takes for x in values):
            raise TypeError(f"a formula cannot mix booleans with numbers, in {name}; use np.where")
        names = [f"{{{number}}}" for number in range(len(values))]
        if name.startswith("@"):
            code = f"call {{T}} {name}({', '.join('{T} ' + each for each in names)})"
        else:
            code = f"{name} {{T}} {', '.join(names)}"
        return Value(gives or takes, code, *values)

    return apply


def select(condition: Value, x: Value, y: Value) -> Value:
    if condition.kind != BOOL or x.kind != y.kind:
        raise TypeError("a formula's np.where needs a condition, and two values of one type")
    kind = vector(x.kind)
    return Value(x.kind, f"select {{T}} {{0}}, {kind} {{1}}, {kind} {{2}}", condition, x, y)


multiply_add = instruction("@llvm.fma")  # `a * b + c`, rounded once.

# These round correctly, and so give NumPy's bits. `functions.py` adds some that do not.
FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.add: instruction("fadd"),
    np.subtract: instruction("fsub"),
    np.multiply: instruction("fmul"),
    np.divide: instruction("fdiv"),
    np.negative: instruction("fneg"),
    np.absolute: instruction("@llvm.fabs"),
    np.sqrt: instruction("@llvm.sqrt"),
    np.floor: instruction("@llvm.floor"),
    np.ceil: instruction("@llvm.ceil"),
    np.rint: instruction("@llvm.roundeven"),
    np.copysign: instruction("@llvm.copysign"),
    np.maximum: instruction("@llvm.maximum"),
    np.minimum: instruction("@llvm.minimum"),
    np.equal: instruction("fcmp oeq", gives=BOOL),
    np.not_equal: instruction("fcmp une", gives=BOOL),
    np.less: instruction("fcmp olt", gives=BOOL),
    np.less_equal: instruction("fcmp ole", gives=BOOL),
    np.greater: instruction("fcmp ogt", gives=BOOL),
    np.greater_equal: instruction("fcmp oge", gives=BOOL),
    **dict.fromkeys([np.logical_and, np.bitwise_and], instruction("and", BOOL)),
    **dict.fromkeys([np.logical_or, np.bitwise_or], instruction("or", BOOL)),
    **dict.fromkeys([np.logical_xor, np.bitwise_xor], instruction("xor", BOOL)),
    **dict.fromkeys([np.logical_not, np.invert], lambda x: x ^ True),
    np.where: select,
    np.square: lambda x: x * x,
    np.reciprocal: lambda x: 1 / x,
    np.isnan: lambda x: x != x,
    np.isinf: lambda x: abs(x) == np.inf,
    np.isfinite: lambda x: abs(x) < np.inf,
    np.sign: lambda x: np.where(x > 0, 1, np.where(x < 0, -1, abs(x))),
    np.clip: lambda x, low, high: np.where(x < low, low, np.where(x > high, high, x)),
}
