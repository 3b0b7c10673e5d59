"""The optimizers' update rules. Each is one atomic op, with a twin that updates only some rows.

A formula gets the variable, its slots, the gradient and then the hyperparameters, all in one dtype.
It changes nothing, and returns the new variable and slots, which are then written together.
On the GPU, the same formulas are compiled.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from minigraph.core.errors import refuse_unsupported
from minigraph.core.kinds import FLOAT, HANDLE, HYPERPARAMETER, INDEX, OTHER_HANDLE
from minigraph.core.op import Op, define_op
from minigraph.core.resources import Cell
from minigraph.core.spec import Array, Spec, merge
from minigraph.core.tensor import Tensor, TensorLike
from minigraph.ops.gathering import densify, require_rows_fit
from minigraph.ops.handles import WRITING_OP, blend, scaled, unless_zero
from minigraph.ops.rules import with_rank
from minigraph.ops.summation import repeats, require_in_range
from minigraph.ops.writing import Arrays, Formula, update_all, update_parts

FORMULAS: dict[str, tuple[Formula, int]] = {}  # By op, with the number of variables that it writes.


def _rounds(indices: Array, grad: Array) -> Iterator[tuple[Array, Array]]:
    """Yield the indices and their rows, in order, in groups within which no index is repeated."""
    while (later := repeats(indices)).size:
        yield np.delete(indices, later), np.delete(grad, later, 0)
        indices, grad = indices[later], grad[later]
    yield indices, grad


def _check(handles: Sequence[Spec], settings: Sequence[Spec]) -> None:
    variable, *slots = handles
    wide = variable.dtype.name == "float16_ref" and all(
        s.dtype.name == "float32_ref" for s in slots
    )
    for slot in slots:
        merge(variable.shape, slot.shape, "the shapes of the variable and its slot")
        if slot.dtype is not variable.dtype and not wide:
            raise TypeError(
                f"a {variable.dtype.base_dtype} variable cannot have a {slot.dtype.base_dtype} slot"
            )
    for setting in settings:
        with_rank(setting, 0, "a hyperparameter")


def _dense_op(name: str, formula: Formula, slots: int) -> Op:
    """Return the op `(variable, *slots, grad, *hyperparameters)`."""
    count = 1 + slots
    FORMULAS[name] = formula, count

    def rule(*inputs: Spec, **options: Any) -> None:
        _check(inputs[:count], inputs[count + 1 :])
        merge(inputs[0].shape, inputs[count].shape, "the shapes of the variable and its gradient")

    def kernel(*inputs: Any, **options: Any) -> None:
        update_all(formula, inputs[:count], inputs[count], inputs[count + 1 :], options)

    return Op(
        name, kernel, rule, (HANDLE, *[OTHER_HANDLE] * slots, FLOAT, HYPERPARAMETER), **WRITING_OP
    )


def _sparse_op(name: str, formula: Formula, slots: int) -> Op:
    """Return the op `(variable, *slots, rows, indices, *hyperparameters)`."""
    count = 1 + slots
    FORMULAS[name] = formula, count

    def rule(*inputs: Spec, **options: Any) -> None:
        _check(inputs[:count], inputs[count + 2 :])
        with_rank(inputs[count + 1], 1, "the indices")
        require_rows_fit(inputs[0].shape, inputs[count + 1], inputs[count])

    def kernel(*inputs: Any, **options: Any) -> None:
        cells: Sequence[Cell] = inputs[:count]
        grad, indices, *settings = inputs[count:]
        require_in_range(indices, cells[0].shape[0])
        arrays = [cell.writable() for cell in cells]
        update_parts(formula, arrays, list(_rounds(indices, grad)), settings, options)

    return Op(
        name,
        kernel,
        rule,
        (HANDLE, *[OTHER_HANDLE] * slots, FLOAT, INDEX, HYPERPARAMETER),
        **WRITING_OP,
    )


def _blend_square(average: Array, grad: Array, kept: Any, share: Any) -> Array:
    """Like `blend` of `grad ** 2`, which might overflow where its share does not."""
    blended, square = scaled(kept, average), grad * share
    square *= grad
    blended += unless_zero(share, square)
    return blended


def _descend(variable: Array, grad: Array, rate: Any) -> Arrays:
    return [variable - scaled(rate, grad)]


def _momentum(
    variable: Array, velocity: Array, grad: Array, rate: Any, momentum: Any, nesterov: bool
) -> Arrays:
    velocity = scaled(momentum, velocity) + grad
    step = scaled(momentum, velocity) + grad if nesterov else velocity
    return variable - scaled(rate, step), velocity


def _descend_by_root(variable: Array, grad: Array, rate: Any, root: Array) -> Array:
    """Return `variable - grad / root * rate`, in the memory of `root` if it has any."""
    memory = root if isinstance(root, np.ndarray) else None
    step = np.divide(grad, root, out=memory)
    step *= rate
    return np.subtract(variable, unless_zero(rate, step), out=memory)


@functools.lru_cache(4, typed=True)
def _adam_weights(power1: Any, power2: Any, rate: Any, beta1: Any, beta2: Any) -> Arrays:
    """A step's variables share these. NumPy multiplies by arrays sooner than by scalars."""
    rate *= np.sqrt(1 - power2) / (1 - power1)
    return [np.copy(weight) for weight in (rate, beta1, 1 - beta1, beta2, 1 - beta2)]


def _adam(variable: Array, m: Array, v: Array, grad: Array, *settings: Any) -> Arrays:
    rate, kept1, share1, kept2, share2 = _adam_weights(*settings[:-1])
    m, v = blend(m, grad, kept1, share1), _blend_square(v, grad, kept2, share2)
    root = np.sqrt(v)
    root += settings[-1]  # Epsilon.
    return _descend_by_root(variable, m, rate, root), m, v


def _adagrad(variable: Array, squares: Array, grad: Array, rate: Any) -> Arrays:
    total = grad * grad
    total += squares
    return _descend_by_root(variable, grad, rate, np.sqrt(total)), total


def _rms_prop(
    variable: Array,
    mean_square: Array,
    velocity: Array,
    grad: Array,
    rate: Any,
    decay: Any,
    momentum: Any,
    epsilon: Any,
    center: Array | None = None,
) -> Arrays:
    spread = mean_square = _blend_square(mean_square, grad, decay, 1 - decay)
    if center is not None:
        # For a steady gradient the difference cancels, to zero or less. The slots cannot tell a
        # variance from their own rounding error, so it counts as at least that.
        spread = np.fmax(mean_square - center * center, mean_square * np.finfo(grad.dtype).eps)
    velocity = scaled(momentum, velocity) + scaled(rate, grad / np.sqrt(spread + epsilon))
    return variable - velocity, mean_square, velocity


def _centered_rms_prop(
    variable: Array,
    mean: Array,
    mean_square: Array,
    velocity: Array,
    grad: Array,
    rate: Any,
    decay: Any,
    momentum: Any,
    epsilon: Any,
) -> Arrays:
    mean = blend(mean, grad, decay, 1 - decay)
    variable, mean_square, velocity = _rms_prop(
        variable, mean_square, velocity, grad, rate, decay, momentum, epsilon, center=mean
    )
    return variable, mean, mean_square, velocity


apply_gradient_descent = _dense_op("ApplyGradientDescent", _descend, slots=0)
apply_momentum = _dense_op("ApplyMomentum", _momentum, slots=1)
apply_adam = _dense_op("ApplyAdam", _adam, slots=2)
apply_adagrad = _dense_op("ApplyAdagrad", _adagrad, slots=1)
apply_rms_prop = _dense_op("ApplyRMSProp", _rms_prop, slots=2)
apply_centered_rms_prop = _dense_op("ApplyCenteredRMSProp", _centered_rms_prop, slots=3)
sparse_apply_momentum = _sparse_op("SparseApplyMomentum", _momentum, slots=1)
sparse_apply_adagrad = _sparse_op("SparseApplyAdagrad", _adagrad, slots=1)
sparse_apply_rms_prop = _sparse_op("SparseApplyRMSProp", _rms_prop, slots=2)
sparse_apply_centered_rms_prop = _sparse_op(
    "SparseApplyCenteredRMSProp", _centered_rms_prop, slots=3
)


@define_op(sparse_apply_rms_prop.rule, *sparse_apply_rms_prop.takes, **WRITING_OP)
def sparse_apply_adam(*inputs: Any) -> None:
    """Adam moves every row, so here the gradient is made dense, next to the variable."""
    cells, (rows, indices, *settings) = inputs[:3], inputs[3:]
    grad = densify.kernel(rows, indices, np.array(cells[0].shape))
    update_all(_adam, cells, grad, settings, {})


def resource_apply_momentum(
    var: Tensor,
    accum: Tensor,
    lr: TensorLike,
    grad: TensorLike,
    momentum: TensorLike,
    use_locking: bool = False,
    use_nesterov: bool = False,
    name: str | None = None,
) -> Any:
    """On handles: `accum = momentum * accum + grad`, then `var -= lr * accum`.

    With `use_nesterov`, the step is `lr * (grad + momentum * accum)`.
    """
    return apply_momentum(var, accum, grad, lr, momentum, nesterov=bool(use_nesterov), name=name)


def resource_sparse_apply_momentum(
    var: Tensor,
    accum: Tensor,
    lr: TensorLike,
    grad: TensorLike,
    indices: TensorLike,
    momentum: TensorLike,
    use_locking: bool = False,
    use_nesterov: bool = False,
    name: str | None = None,
) -> Any:
    """Do `resource_apply_momentum` on the rows `indices`, once for each time an index is listed."""
    return sparse_apply_momentum(
        var, accum, grad, indices, lr, momentum, nesterov=bool(use_nesterov), name=name
    )


def resource_apply_adam(
    var: Tensor,
    m: Tensor,
    v: Tensor,
    beta1_power: TensorLike,
    beta2_power: TensorLike,
    lr: TensorLike,
    beta1: TensorLike,
    beta2: TensorLike,
    epsilon: TensorLike,
    grad: TensorLike,
    use_locking: bool = False,
    use_nesterov: bool = False,
    name: str | None = None,
) -> Any:
    """On handles: one step of Adam, whose formula `AdamOptimizer` gives."""
    refuse_unsupported("ApplyAdam", use_nesterov=use_nesterov)
    return apply_adam(
        var, m, v, grad, beta1_power, beta2_power, lr, beta1, beta2, epsilon, name=name
    )
