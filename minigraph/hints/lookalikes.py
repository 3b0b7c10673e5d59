"""Warnings for NumPy's ways where they are legal on tensors, but do something else."""

import dis
import sys
from typing import Any

import numpy as np

from minigraph import nest
from minigraph.core.advice import warn_once
from minigraph.core.errors import OUR_FILES, blame
from minigraph.core.tensor import Operand, Tensor
from minigraph.core.transform import transforms
from minigraph.eager.tensor import EagerTensor
from minigraph.transforms.custom import VariableUses
from minigraph.transforms.tape import GradientTape
from minigraph.variables.variable import Variable

_COMPARES = dis.opmap["COMPARE_OP"]
_OPERATORS: dict[Any, str] = {
    np.add: "__radd__", np.subtract: "__rsub__", np.multiply: "__rmul__", np.divide: "__rtruediv__",
    np.floor_divide: "__rfloordiv__", np.remainder: "__rmod__", np.power: "__rpow__",
    np.matmul: "__rmatmul__", np.bitwise_and: "__rand__", np.bitwise_or: "__ror__",
    np.bitwise_xor: "__rxor__", np.less: "__gt__", np.less_equal: "__ge__", np.greater: "__lt__",
    np.greater_equal: "__le__",
}  # fmt: skip


def _equals(self: Operand, other: Any) -> Any:
    """`==` stays identity. `x in items` comes here too, and means that."""
    if self is other:
        return True
    caller = sys._getframe(1)
    if (
        _is_about_values(self, other)
        and caller.f_code.co_code[caller.f_lasti] == _COMPARES
        and not caller.f_code.co_filename.startswith(OUR_FILES)
    ):
        warn_once(
            "`==` and `!=` ask whether two tensors are the same object, and never look at their "
            "values. Write equal(a, b) or not_equal(a, b) for the values, and `is` for the objects"
        )
    return NotImplemented


def _is_about_values(x: Operand, other: Any) -> bool:
    """Code that walks a graph, or a list of variables, does compare the objects."""
    if not isinstance(other, Operand):
        numbers = (int, float, np.ndarray, np.generic)
        return isinstance(other[0] if isinstance(other, list) and other else other, numbers)
    if isinstance(x, EagerTensor) or isinstance(other, EagerTensor):
        return True
    return all(isinstance(each, Tensor) and each.dtype.is_integer for each in (x, other))


def _note_numpy(function: Any, arguments: Any, result: Any) -> None:
    """Only floats could have carried a gradient: `np.argmax` and `np.isnan` are harmless."""
    stack = transforms.get()
    if not stack or getattr(result, "dtype", np.dtype(bool)).kind != "f":
        return
    if any(isinstance(each, VariableUses) for each in stack):  # It has a custom gradient.
        return
    tapes = [each for each in stack if isinstance(each, GradientTape)]
    operands = [x for x in nest.flatten(arguments) if isinstance(x, Operand)]
    if any(tape.is_watching(x) for tape in tapes for x in operands if x.dtype.is_floating):
        warn_once(
            f"a tape cannot see inside np.{function.__name__}, so no gradient flows through its "
            "result. Use minigraph's own op; or, if you only want the numbers, pass x.numpy()"
        )


def _after_ufunc(self: Tensor, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
    """NumPy calls this with the result of `np.exp(tensor)` and its kin."""
    if context:
        _note_numpy(context[0], context[1], array)
    return array[()] if return_scalar else array


def _ufunc_of_variable(self: Variable, ufunc: Any, method: str, *inputs: Any, **more: Any) -> Any:
    """`array * variable` arrives here too, and is an op."""
    if method == "__call__" and not more and inputs[0] is not self:
        if ufunc in _OPERATORS:
            return getattr(self, _OPERATORS[ufunc])(inputs[0])
        if ufunc in (np.equal, np.not_equal):
            return ufunc is np.not_equal
    problem = (
        "a Variable does not support NumPy's ufuncs, which would cut it off from its gradient. "
        "Use minigraph's own op; or, if you only want the numbers, pass variable.numpy()"
    )
    raise blame(f"np.{ufunc.__name__}", TypeError(problem))


def _subtract_in_place(self: Variable, step: Any) -> Any:
    if self.trainable and self.graph is None:
        warn_once(
            "`v -= step` leaves the variable as it is, and turns the name `v` into a tensor, which "
            "no tape watches. Write v.assign_sub(step)"
        )
    return self - step


def install() -> None:
    array_function = vars(Operand)["__array_function__"]

    def watched(self: Operand, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        result = array_function(self, function, types, args, kwargs)
        if not function.__name__.endswith("_like"):
            _note_numpy(function, args, result)
        return result

    for cls, name, method in (
        (Operand, "__eq__", _equals),
        (Operand, "__array_function__", watched),
        (EagerTensor, "__array_wrap__", _after_ufunc),
        (Variable, "__array_ufunc__", _ufunc_of_variable),
        (Variable, "__isub__", _subtract_in_place),
    ):
        setattr(cls, name, method)
