"""`training_ops`: the optimizers' update rules, as the optimizers that users write call them.

A rule has up to four names. `resource_apply_x` takes the handles of a variable and its slots, and
returns the op. `apply_x` takes the variables, and returns the first one's new value. With
`sparse_`, only the rows `indices` change. The formulas are those of the optimizers in `train/`.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import minigraph as mg
from minigraph import Tensor, TensorLike
from minigraph.compat.tables import Names
from minigraph.core.errors import blame, refuse_unsupported
from minigraph.ops import updates
from minigraph.ops.handles import assign_op, assign_sub_variable_op, read_op

Name = str | None
Update = mg.Operation | None  # Eagerly it is done, and there is no op.


def resource_apply_gradient_descent(
    var: Tensor, alpha: TensorLike, delta: TensorLike, use_locking: bool = False, name: Name = None
) -> Update:
    return updates.apply_gradient_descent(var, delta, alpha, name=name)


def resource_apply_adagrad(
    var: Tensor, accum: Tensor, lr: TensorLike, grad: TensorLike,
    use_locking: bool = False, update_slots: bool = True, name: Name = None,
) -> Update:  # fmt: skip
    refuse_unsupported("ApplyAdagrad", update_slots=not update_slots)
    return updates.apply_adagrad(var, accum, grad, lr, name=name)


def resource_sparse_apply_adagrad(
    var: Tensor, accum: Tensor, lr: TensorLike, grad: TensorLike, indices: TensorLike,
    use_locking: bool = False, update_slots: bool = True, name: Name = None,
) -> Update:  # fmt: skip
    refuse_unsupported("SparseApplyAdagrad", update_slots=not update_slots)
    return updates.sparse_apply_adagrad(var, accum, grad, indices, lr, name=name)


def resource_apply_rms_prop(
    var: Tensor, ms: Tensor, mom: Tensor, lr: TensorLike, rho: TensorLike, momentum: TensorLike,
    epsilon: TensorLike, grad: TensorLike, use_locking: bool = False, name: Name = None,
) -> Update:  # fmt: skip
    return updates.apply_rms_prop(var, ms, mom, grad, lr, rho, momentum, epsilon, name=name)


def resource_sparse_apply_rms_prop(
    var: Tensor, ms: Tensor, mom: Tensor, lr: TensorLike, rho: TensorLike, momentum: TensorLike,
    epsilon: TensorLike, grad: TensorLike, indices: TensorLike,
    use_locking: bool = False, name: Name = None,
) -> Update:  # fmt: skip
    settings = lr, rho, momentum, epsilon
    return updates.sparse_apply_rms_prop(var, ms, mom, grad, indices, *settings, name=name)


def resource_apply_centered_rms_prop(
    var: Tensor, mg: Tensor, ms: Tensor, mom: Tensor, lr: TensorLike, rho: TensorLike,
    momentum: TensorLike, epsilon: TensorLike, grad: TensorLike,
    use_locking: bool = False, name: Name = None,
) -> Update:  # fmt: skip
    settings = lr, rho, momentum, epsilon
    return updates.apply_centered_rms_prop(var, mg, ms, mom, grad, *settings, name=name)


def resource_sparse_apply_centered_rms_prop(
    var: Tensor, mg: Tensor, ms: Tensor, mom: Tensor, lr: TensorLike, rho: TensorLike,
    momentum: TensorLike, epsilon: TensorLike, grad: TensorLike, indices: TensorLike,
    use_locking: bool = False, name: Name = None,
) -> Update:  # fmt: skip
    state, settings = (var, mg, ms, mom), (lr, rho, momentum, epsilon)
    return updates.sparse_apply_centered_rms_prop(*state, grad, indices, *settings, name=name)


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


_STATE = {"var", "accum", "accum_update", "m", "v", "mg", "ms", "mom"}


def _on_variables(rule: Callable[..., Update]) -> Callable[..., mg.Variable | Tensor]:
    """Make `apply_x` of `resource_apply_x`."""

    @functools.wraps(rule)
    def apply(*args: Any, **kwargs: Any) -> mg.Variable | Tensor:
        arguments = inspect.signature(rule).bind(*args, **kwargs).arguments
        var = arguments["var"]
        for name in sorted(_STATE.intersection(arguments)):
            if not isinstance(arguments[name], mg.Variable):
                problem = f"`{name}` must be a Variable, but is {arguments[name]!r}"
                raise blame(rule.__name__.removeprefix("resource_"), TypeError(problem))
            arguments[name] = arguments[name].handle
        update = rule(**arguments)
        if update is None:  # It is done. Callers go on to `.op`, which an eager tensor lacks.
            return var
        with mg.control_dependencies([update]):
            return var.read_value()

    return apply


# The rules above, and momentum's two, which need no change.
_FOUND = vars(updates) | globals()
NAMES: Names = {name: rule for name, rule in _FOUND.items() if name.startswith("resource_")}
NAMES |= {name.removeprefix("resource_"): _on_variables(rule) for name, rule in NAMES.items()}
