"""`tensorflow.python.training.moving_averages`, whose average is debiased by default."""

from minigraph.core.errors import blame
from minigraph.core.tensor import Operand, Tensor, TensorLike
from minigraph.train.debiasing import assign_debiased_average
from minigraph.variables import state
from minigraph.variables.variable import Variable


def assign_moving_average(
    variable: Variable,
    value: TensorLike,
    decay: TensorLike | None = None,
    zero_debias: bool = True,
    name: str | None = None,
    *,
    momentum: TensorLike | None = None,
    enabled: TensorLike | None = None,
) -> Tensor:
    """Move `variable` towards `value` by the share `1 - decay`, and return its new value.

    With `zero_debias`, its starting value has no weight in the average. A call with minigraph's
    own `momentum=` or `enabled=`, or with a tensor as the switch, is never debiased.
    """
    if not isinstance(variable, Variable):
        raise blame("assign_moving_average", TypeError(f"needs a Variable, not {variable!r}"))
    if isinstance(zero_debias, Operand):
        enabled = zero_debias
    is_debiased = momentum is None and enabled is None and zero_debias
    if (decay := momentum if decay is None else decay) is None:
        raise blame("assign_moving_average", TypeError("needs a `decay`"))
    assign = assign_debiased_average if is_debiased else state.assign_moving_average
    return assign(variable, value, decay, True if enabled is None else enabled, name)
