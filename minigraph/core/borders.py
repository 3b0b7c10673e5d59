"""Where tensors meet Python's and NumPy's ways: `==`, and NumPy's functions."""

import opcode
import sys
from collections.abc import Callable
from contextvars import ContextVar
from types import FrameType
from typing import Any

import numpy as np

from minigraph import nest
from minigraph.core.context import Binding
from minigraph.core.errors import OUR_FILES, blame
from minigraph.core.mode import current_mode
from minigraph.core.spec import Array
from minigraph.core.tensor import Operand, Tensor, TensorLike, registry
from minigraph.core.transform import announce_value

# `==` compares values, and `variable in variables` looks for the very object. Python calls `__eq__`
# for both, so only the instruction that the caller is running tells them apart.

_COMPARES = opcode.opmap["COMPARE_OP"]
_INFIX = _COMPARES, opcode.opmap["BINARY_OP"]


def compare(op: str, x: Operand, other: object, caller: FrameType) -> Any:
    """Return `Equal` or `NotEqual` of the values, or a bool where the objects are meant."""
    code = caller.f_code
    is_written_out = code.co_code[caller.f_lasti] == _COMPARES
    if (is_written_out or x is not other) and not code.co_filename.startswith(OUR_FILES):
        store = x.graph.store if x.graph else current_mode().store
        if store.compares_values and _has_values(other, x):
            return registry[op](x, other) if is_written_out else Comparison(op, x, other, caller)
    return (op == "Equal") if x is other else NotImplemented


def _has_values(other: object, like: Operand) -> bool:
    first = next(iter(nest.flatten(other)), 0) if isinstance(other, (list, tuple)) else other
    kinds = (str, bytes) if like.dtype.name == "string" else (int, float, range)
    return isinstance(first, (Operand, *kinds)) or hasattr(type(first), "__array__")


class Comparison(Operand):
    """What a function gets that compares two operands. It may be `operator.eq`, or a search.

    A search, such as `in` or `list.remove`, asks for its truth while the caller is still at the
    same instruction. It looks for the very object, unless two integers meet, as in
    `step in (10, 20)`. For anybody else it is the comparison of the values.
    """

    def __init__(self, op: str, x: Operand, other: object, caller: FrameType) -> None:
        self._op, self._operands, self._place = op, (x, other), (id(caller), caller.f_lasti)
        self._tensor: Tensor | None = None

    def as_tensor(self) -> Tensor:
        if self._tensor is None:
            self._tensor = registry[self._op](*self._operands)
        return self._tensor

    anchor = property(as_tensor)
    spec = property(lambda self: self.as_tensor().spec)
    graph = property(lambda self: self._operands[0].graph)

    def __bool__(self) -> bool:
        caller = sys._getframe(1)
        is_search, (x, other) = (id(caller), caller.f_lasti) == self._place, self._operands
        are_integers = x.dtype.is_integer and x.spec.shape == () and isinstance(other, int)
        return self._op != "Equal" if is_search and not are_integers else bool(self.as_tensor())


def floor_divide(x: TensorLike, y: TensorLike) -> Tensor:
    """Serve `x // y`."""
    store = current_mode().responsible_for([x, y]).store
    return (store.floor_division or registry["FloorDivide"])(x, y)


# NumPy computes with a tensor's value, which no tape sees. Floats that come out of it would have
# lost their gradient, so a tape that watches the tensor refuses them.

_OPERATORS: dict[np.ufunc, str] = {
    np.add: "Add", np.subtract: "Subtract", np.multiply: "Multiply", np.divide: "Divide",
    np.remainder: "Mod", np.power: "Pow", np.matmul: "MatMul",
    np.bitwise_and: "LogicalAnd", np.bitwise_or: "LogicalOr", np.bitwise_xor: "LogicalXor",
    np.less: "Less", np.less_equal: "LessEqual", np.greater: "Greater",
    np.greater_equal: "GreaterEqual",
}  # fmt: skip
_taken: ContextVar[list[Operand] | None] = ContextVar("what NumPy has read", default=None)


def array_of(x: Operand, dtype: np.dtype[Any] | None) -> Array:
    """Serve `np.asarray(x)`."""
    if (taken := _taken.get()) is None:
        announce_value(x, "np.asarray")
    else:
        taken.append(x)
    return np.asarray(x.numpy(), dtype)


def call_numpy(
    function: Callable[..., Any], name: str, args: Any, kwargs: dict[str, object]
) -> Any:
    """Call a function of NumPy's on operands. `np.argmax` and `np.isnan` cut no gradient."""

    def plain(x: object) -> object:
        if isinstance(x, (list, tuple)) and any(isinstance(y, Operand) for y in nest.flatten(x)):
            return list(map(plain, x))
        return np.asarray(x) if isinstance(x, Operand) else x

    if function in (np.shape, np.ndim):  # A graph's tensors have those too.
        return getattr(args[0], name)
    taken: list[Operand] = []
    with Binding(_taken, taken):
        result = function(*map(plain, args), **{key: plain(x) for key, x in kwargs.items()})
    if result is None and args and isinstance(args[0], Operand):  # Such as `np.copyto`.
        raise blame(f"np.{name}", TypeError("would change only a copy; use a Variable's `assign`"))
    written = args[0] if result is None and args and isinstance(args[0], np.ndarray) else result
    kinds = [np.asarray(y).dtype.kind for y in nest.flatten(written) if y is not None]
    lends_shape = name.endswith("_like") and bool(args) and isinstance(args[0], Operand)
    for x in taken[lends_shape:] if "f" in kinds else ():
        if x.graph:
            problem = (
                "would freeze a graph's variable at its present value, with no gradient. Use "
                "minigraph's own op; or, if you only want the numbers, pass variable.eval()"
            )
            raise blame(f"np.{name}", TypeError(problem))
        announce_value(x, f"np.{name}")
    return result


def call_ufunc(
    x: Operand, ufunc: np.ufunc, method: str, inputs: Any, options: Any, caller: FrameType
) -> Any:
    """Serve `np.exp(x)` and its kin. `array * x` arrives here too, and is an op."""
    code = caller.f_code
    is_named = ufunc.__name__ in code.co_names and code.co_code[caller.f_lasti] not in _INFIX
    if method == "__call__" and not is_named and not isinstance(inputs[0], Operand):
        if ufunc in _OPERATORS:
            return registry[_OPERATORS[ufunc]](*inputs)
        if ufunc is np.floor_divide:
            return floor_divide(*inputs)
        if ufunc in (np.equal, np.not_equal):
            result = compare("Equal" if ufunc is np.equal else "NotEqual", x, inputs[0], caller)
            return ufunc is np.not_equal if result is NotImplemented else result
    return call_numpy(getattr(ufunc, method), ufunc.__name__, inputs, options)
