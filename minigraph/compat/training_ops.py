"""What the optimizers that users write call: `training_ops`, `slot_creator` and moving averages.

A rule has up to four names. `resource_apply_x` takes the handles of a variable and its slots, and
returns the op. `apply_x` takes the variables, and returns the first one's new value. With
`sparse_`, only the rows `indices` change. The formulas are those of the optimizers in `train/`.
"""

import functools
import inspect
from collections.abc import Callable
from inspect import Parameter
from typing import Any

import minigraph as mg
from minigraph import DTypeLike, Tensor, TensorLike, Variable
from minigraph.compat.arguments import adapted
from minigraph.core.errors import blame, refuse_unsupported
from minigraph.ops import updates
from minigraph.ops.handles import assign_op, assign_sub_variable_op, read_op
from minigraph.train.averaging import assign_debiased_average
from minigraph.train.slots import make_slot
from minigraph.variables import state
from minigraph.variables.initializers import Initializer, InitializerLike

Name = str | None
Update = mg.Operation | None  # Eagerly it is done, and there is no op.

_STATE = {"var", "accum", "accum_update", "m", "v", "mg", "ms", "mom"}
_GRADIENT = {"delta", "grad", "indices"}

# The rules that are ops of minigraph's, with their inputs in TensorFlow's order.
_INPUTS = {
    "apply_gradient_descent": "var alpha delta",
    "apply_adagrad": "var accum lr grad",
    "apply_rms_prop": "var ms mom lr rho momentum epsilon grad",
    "apply_centered_rms_prop": "var mg ms mom lr rho momentum epsilon grad",
}
_INPUTS |= {f"sparse_{op}": f"{names} indices" for op, names in _INPUTS.items() if "grad" in names}


def _reordered(op_name: str) -> Callable[..., Update]:
    """Return `resource_apply_x` for our op `apply_x`, which takes the settings last."""
    op, names = getattr(updates, op_name), _INPUTS[op_name].split()
    order = sorted(names, key=lambda name: 0 if name in _STATE else 1 if name in _GRADIENT else 2)

    def rule(update_slots: bool = True, name: Name = None, **given: TensorLike) -> Update:
        refuse_unsupported(op.name, update_slots=not update_slots)
        return op(*(given[each] for each in order), name=name)

    rule.__name__ = rule.__qualname__ = f"resource_{op_name}"
    defaults: dict[str, Any] = dict.fromkeys(names, Parameter.empty) | {"use_locking": False}
    defaults |= {"update_slots": True, "name": None} if "accum" in names else {"name": None}
    kind = Parameter.POSITIONAL_OR_KEYWORD
    return adapted(rule, dict, [Parameter(name, kind, default=x) for name, x in defaults.items()])


# The rules that no optimizer of minigraph's has are written in ordinary ops.


def _store(slot: Tensor, value: Tensor) -> Tensor:
    return assign_op(slot, value, returns=True)


def _like(var: Tensor, *values: TensorLike) -> list[Tensor]:
    return [mg.convert_to_tensor(value, var.dtype.base_dtype) for value in values]


def resource_apply_adam(
    var: Tensor, m: Tensor, v: Tensor, beta1_power: TensorLike, beta2_power: TensorLike,
    lr: TensorLike, beta1: TensorLike, beta2: TensorLike, epsilon: TensorLike, grad: TensorLike,
    use_locking: bool = False, use_nesterov: bool = False, name: Name = None,
) -> Update:  # fmt: skip
    """With `use_nesterov`, the step uses what `m` would be after the same gradient once more."""
    inputs = beta1_power, beta2_power, lr, beta1, beta2, epsilon, grad
    if not use_nesterov:
        return updates.resource_apply_adam(var, m, v, *inputs, name=name)
    beta1_power, beta2_power, lr, beta1, beta2, epsilon, grad = _like(var, *inputs)
    mean = _store(m, beta1 * read_op(m) + (1 - beta1) * grad)
    square = _store(v, beta2 * read_op(v) + (1 - beta2) * grad * grad)
    rate = lr * mg.sqrt(1 - beta2_power) / (1 - beta1_power)
    step = rate * (beta1 * mean + (1 - beta1) * grad) / (mg.sqrt(square) + epsilon)
    return assign_sub_variable_op(var, step, name)


def resource_apply_ada_max(
    var: Tensor, m: Tensor, v: Tensor, beta1_power: TensorLike, lr: TensorLike, beta1: TensorLike,
    beta2: TensorLike, epsilon: TensorLike, grad: TensorLike,
    use_locking: bool = False, name: Name = None,
) -> Update:  # fmt: skip
    """Adam, with a fading maximum of the gradient's size in place of its root mean square."""
    inputs = beta1_power, lr, beta1, beta2, epsilon, grad
    beta1_power, lr, beta1, beta2, epsilon, grad = _like(var, *inputs)
    mean = _store(m, beta1 * read_op(m) + (1 - beta1) * grad)
    largest = _store(v, mg.maximum(beta2 * read_op(v), abs(grad)))
    return assign_sub_variable_op(var, lr / (1 - beta1_power) * mean / (largest + epsilon), name)


def resource_apply_adadelta(
    var: Tensor, accum: Tensor, accum_update: Tensor, lr: TensorLike, rho: TensorLike,
    epsilon: TensorLike, grad: TensorLike, use_locking: bool = False, name: Name = None,
) -> Update:  # fmt: skip
    """Scale the gradient by the root mean square of past steps over that of past gradients."""
    lr, rho, epsilon, grad = _like(var, lr, rho, epsilon, grad)
    gradients = _store(accum, rho * read_op(accum) + (1 - rho) * grad * grad)
    steps = read_op(accum_update)
    step = mg.sqrt(steps + epsilon) * mg.rsqrt(gradients + epsilon) * grad
    with mg.control_dependencies([_store(accum_update, rho * steps + (1 - rho) * step * step)]):
        return assign_sub_variable_op(var, lr * step, name)


def _on_variables(rule: Callable[..., Update]) -> Callable[..., Variable | Tensor]:
    """Make `apply_x` of `resource_apply_x`."""

    @functools.wraps(rule)
    def apply(**arguments: Any) -> Variable | Tensor:
        var = arguments["var"]
        for name in sorted(_STATE.intersection(arguments)):
            if not isinstance(arguments[name], Variable):
                problem = f"`{name}` must be a Variable, but is {arguments[name]!r}"
                raise blame(rule.__name__.removeprefix("resource_"), TypeError(problem))
            arguments[name] = arguments[name].handle
        update = rule(**arguments)
        if update is None:  # It is done. Callers go on to `.op`, which an eager tensor lacks.
            return var
        with mg.control_dependencies([update]):
            return var.read_value()

    return adapted(apply, dict, [*inspect.signature(rule).parameters.values()])


# The rules above, and momentum's two, which need no change.
_FOUND = vars(updates) | globals() | {f"resource_{op}": _reordered(op) for op in _INPUTS}
RULES = {name: rule for name, rule in _FOUND.items() if name.startswith("resource_")}
RULES |= {name.removeprefix("resource_"): _on_variables(rule) for name, rule in RULES.items()}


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


# Slots, for code that keeps track of them itself. Each is untrainable, is named `primary/name`, and
# lives on the device of `primary`.


def create_slot(
    primary: Variable | Tensor, val: InitializerLike, name: str, colocate_with_primary: bool = True
) -> Variable:
    """Return a slot that starts at `val`."""
    return make_slot(primary, val, name, colocate=colocate_with_primary)


def create_slot_with_initializer(
    primary: Variable | Tensor,
    initializer: Initializer,
    shape: mg.TensorShape,
    dtype: DTypeLike,
    name: str,
    colocate_with_primary: bool = True,
) -> Variable:
    """Return a slot that starts at `initializer(shape, dtype)`."""
    return create_slot(primary, lambda: initializer(shape, dtype), name, colocate_with_primary)


def create_zeros_slot(
    primary: Variable | Tensor,
    name: str,
    dtype: DTypeLike | None = None,
    colocate_with_primary: bool = True,
) -> Variable:
    """Return a slot of zeros, shaped like `primary`."""
    dtype = dtype or primary.dtype.base_dtype
    return create_slot(primary, lambda: mg.zeros(primary.shape, dtype), name, colocate_with_primary)
