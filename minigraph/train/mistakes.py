"""The usual mistakes with an optimizer, and the error for each."""

import reprlib
import types
from collections.abc import Sequence
from typing import Any

from minigraph.core.tensor import Operand
from minigraph.variables.variable import Variable

_RECORDING = (
    "A loss must be computed inside the function or the tape that records it, not before or "
    "after, as in minimize(lambda: loss(model(x)))"
)


def in_hyperparameter(name: str, value: Any) -> Exception | None:
    is_list = isinstance(value, list | tuple) and all(isinstance(x, Variable) for x in value)
    if is_list or isinstance(value, types.GeneratorType):
        return TypeError(
            f"`{name}` is a number, not a list of variables. An optimizer finds the variables "
            "itself, or takes them in minimize(loss, var_list=...)"
        )
    return None


def in_arguments(pairs: Sequence[Any], global_step: Any) -> Exception | None:
    for pair in pairs:
        if type(pair) is tuple and len(pair) == 2 and isinstance(pair[1], Variable):
            continue
        if pair is None or isinstance(pair, Operand):
            return TypeError("takes (gradient, variable) pairs, as in zip(gradients, variables)")
        if isinstance(pair, tuple) and pair and isinstance(pair[0], Variable):
            return TypeError("in each pair the gradient comes first, and then the variable")
    if not (global_step is None or isinstance(global_step, Variable)):
        fix = "; variables to train go in `var_list=`" * isinstance(global_step, list | tuple)
        return TypeError(f"global_step is a Variable, not {reprlib.repr(global_step)}{fix}")
    return None


def no_variables(loss: Any) -> Exception:
    if callable(loss):
        cause = f"the loss function has used no trainable Variable. {_RECORDING}"
    else:
        cause = "make the model's weights with Variable or with layers, before minimize"
    return ValueError(f"there are no variables to optimize: {cause}")


def no_gradients(variables: Sequence[Variable]) -> Exception:
    problem = (
        f"no variable has a gradient; does the loss depend on any of {[v.name for v in variables]}?"
    )
    if variables and not any(variable.dtype.is_floating for variable in variables):
        return ValueError(f"{problem} Only floats have gradients: write Variable(1.0), not 1")
    return ValueError(
        f"{problem} {_RECORDING}. And no gradient passes through argmax, a comparison, integers "
        "or NumPy"
    )
