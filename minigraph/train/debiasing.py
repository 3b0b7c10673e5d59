"""A moving average without its bias towards zero.

An average that starts at zero has, after `n` steps, given all the values together only the weight
`1 - decay ** n`. Dividing by that weight undoes the pull towards zero, as Adam does.
"""

import weakref

from minigraph.core import dtypes
from minigraph.core.devices import colocate_with
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.scopes import init_scope, name_scope
from minigraph.core.tensor import Tensor, TensorLike
from minigraph.ops.arithmetic import div_no_nan
from minigraph.ops.identity import cast
from minigraph.variables.initializers import zeros_initializer
from minigraph.variables.sharing import find_or_make
from minigraph.variables.state import assign_moving_average
from minigraph.variables.table import shared_variables
from minigraph.variables.variable import Variable
from minigraph.variables.variable_scopes import get_variable_scope


def assign_debiased_average(
    variable: Variable,
    value: TensorLike,
    decay: TensorLike,
    enabled: TensorLike = True,
    name: str | None = None,
) -> Tensor:
    """If `enabled`, set `variable` to the debiased average of the values so far. Return it.

    Two further variables hold the plain average and the number of steps.
    """
    with name_scope(name, "AssignMovingAvg", [variable, value]):
        biased, steps = _state_of(variable)
        decay = convert_to_tensor(decay, None if hasattr(decay, "dtype") else dtypes.float64)
        total = assign_moving_average(biased, value, decay, enabled)
        count = steps.assign_add(cast(enabled, steps.dtype))
        weight = 1 - cast(decay, dtypes.float64) ** cast(count, dtypes.float64)
        average = cast(div_no_nan(cast(total, dtypes.float64), weight), variable.dtype)
        return assign_moving_average(variable, average, 0, enabled)  # An `assign` with a switch.


class _States(weakref.WeakKeyDictionary[Variable, tuple[Variable, Variable]]):
    """The plain average and the number of steps that each variable was last updated with."""


def _state_of(variable: Variable) -> tuple[Variable, Variable]:
    """A graph's second update of a variable counts for itself, unless its scope reuses."""
    scope, states = get_variable_scope(), variable.store.part(_States)
    if variable not in states or not (scope.reuse or variable.store.builds_as_it_runs):
        path = scope.qualify(variable.op.name)
        with init_scope(), colocate_with(variable):
            biased = _new_zeros(f"{path}/biased", variable.shape, variable.dtype)
            states[variable] = biased, _new_zeros(f"{path}/local_step", (), variable.dtype)
    return states[variable]


def _new_zeros(stem: str, shape: object, dtype: dtypes.DType) -> Variable:
    name, number = stem, 0
    while name in shared_variables():
        name = f"{stem}_{(number := number + 1)}"
    return find_or_make(name, shape, dtype, initializer=zeros_initializer(), trainable=False)
