"""`tensorflow.python.training.moving_averages`, whose average is debiased by default."""

from minigraph.core.errors import blame
from minigraph.core.tensor import Tensor, TensorLike
from minigraph.train.averaging import assign_debiased_average
from minigraph.variables import state
from minigraph.variables.variable import Variable


def assign_moving_average(
    variable: Variable,
    value: TensorLike,
    decay: TensorLike,
    zero_debias: bool = True,
    name: str | None = None,
) -> Tensor:
    """Move `variable` towards `value` by the share `1 - decay`, and return its new value.

    With `zero_debias`, its starting value has no weight in the average.
    """
    if not isinstance(variable, Variable):
        raise blame("assign_moving_average", TypeError(f"needs a Variable, not {variable!r}"))
    assign = assign_debiased_average if zero_debias else state.assign_moving_average
    return assign(variable, value, decay, name=name)
