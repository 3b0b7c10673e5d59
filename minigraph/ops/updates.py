"""The optimizers' update rules. Each is one atomic op, with a twin that updates only some rows.

A formula gets the variable, its slots, the gradient and then the hyperparameters, all in one dtype.
It changes nothing, and returns the new variable and slots, which are then written together.
On the GPU, the same formulas are compiled.
"""

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from itertools import repeat
from typing import Any

import numpy as np

from minigraph.core import dtypes, spec
from minigraph.core.annotations import Number
from minigraph.core.errors import refuse_unsupported
from minigraph.core.op import Attributes, Op
from minigraph.core.resources import Cell
from minigraph.core.spec import FLOAT, HANDLE, HYPERPARAMETER, INDEX, OTHER_HANDLE, Array, Spec
from minigraph.core.tensor import Tensor, TensorLike
from minigraph.ops.gathering import densify, require_rows_fit
from minigraph.ops.handles import WRITING_OP, blend, scaled, unless_zero
from minigraph.ops.rules import with_rank
from minigraph.ops.summation import repeats, require_in_range, widen

Arrays = Sequence[Array]
Formula = Callable[..., Arrays]  # From the variables, a gradient and settings to their new values.


# The formulas


def _blend_square(average: Array, grad: Array, kept: Number, share: Number) -> Array:
    """Like `blend` of `grad ** 2`, which might overflow where its share does not."""
    blended, square = scaled(kept, average), grad * share
    square *= grad
    blended += unless_zero(share, square)
    return blended


def _descend(variable: Array, grad: Array, rate: Number) -> Arrays:
    return [variable - scaled(rate, grad)]


def _momentum(
    variable: Array, velocity: Array, grad: Array, rate: Number, momentum: Number, nesterov: bool
) -> Arrays:
    velocity = scaled(momentum, velocity) + grad
    step = scaled(momentum, velocity) + grad if nesterov else velocity
    return variable - scaled(rate, step), velocity


def _descend_by_root(variable: Array, grad: Array, rate: Number, root: Array) -> Array:
    """Return `variable - grad / root * rate`, in the memory of `root` if it has any."""
    memory = root if isinstance(root, np.ndarray) else None
    step = np.divide(grad, root, out=memory)
    step *= rate
    return np.subtract(variable, unless_zero(rate, step), out=memory)


def _adam_step(variable: Array, m: Array, v: Array, grad: Array, *settings: np.floating) -> Arrays:
    rate, beta1, beta2, epsilon = settings
    m, v = blend(m, grad, beta1, 1 - beta1), _blend_square(v, grad, beta2, 1 - beta2)
    root = np.sqrt(v)
    root += epsilon
    return _descend_by_root(variable, m, rate, root), m, v


def _adam(variable: Array, m: Array, v: Array, grad: Array, *settings: np.floating) -> Arrays:
    power1, power2, rate, *others = settings
    return _adam_step(variable, m, v, grad, rate * (np.sqrt(1 - power2) / (1 - power1)), *others)


def _adam_w(variable: Array, m: Array, v: Array, grad: Array, *settings: np.floating) -> Arrays:
    """It takes the betas' logarithms too: `1 - beta ** t` would keep only four digits at first."""
    t, rate, decay, beta1, beta2, log1, log2, epsilon = settings
    root = np.sqrt(-np.expm1(t * log2))
    corrected = rate * root / -np.expm1(t * log1)
    shrunk = variable - scaled(rate * decay, variable)
    return _adam_step(shrunk, m, v, grad, corrected, beta1, beta2, epsilon * root)


def _adagrad(variable: Array, squares: Array, grad: Array, rate: Number) -> Arrays:
    total = grad * grad
    total += squares
    return _descend_by_root(variable, grad, rate, np.sqrt(total)), total


def _rms_prop(
    variable: Array, mean_square: Array, velocity: Array, *inputs: Any, mean: Array | None = None
) -> Arrays:
    grad, rate, decay, momentum, epsilon = inputs
    spread = mean_square = _blend_square(mean_square, grad, decay, 1 - decay)
    if mean is not None:
        # For a steady gradient the difference cancels, to zero or less. The slots cannot tell a
        # variance from their own rounding error, so it counts as at least that.
        spread = np.fmax(mean_square - mean * mean, mean_square * np.finfo(grad.dtype).eps)
    velocity = scaled(momentum, velocity) + scaled(rate, grad / np.sqrt(spread + epsilon))
    return variable - velocity, mean_square, velocity


def _centered_rms_prop(variable: Array, mean: Array, *others: Any) -> Arrays:
    mean_square, velocity, grad, _rate, decay, *_ = others
    mean = blend(mean, grad, decay, 1 - decay)
    variable, mean_square, velocity = _rms_prop(variable, *others, mean=mean)
    return variable, mean, mean_square, velocity


# Writing variables so that Ctrl-C cannot leave them half written.
#
# Python runs a signal's handler, which may raise, between any two of its own instructions, but not
# inside a call of C code such as NumPy's. So a write is either one such call, or a series of them
# that can go on from where it was stopped.

_dtype_of = operator.attrgetter("dtype")
_BLOCK = 1 << 16  # Elements. A formula makes many passes, which are fastest within the cache.
_ATTEMPTS = 1000  # An error that comes back this often is no interrupt.


def run_to_the_end(resume: Callable[[], None]) -> None:
    """Call `resume`, which does what is left of some work, until it returns. Then raise what
    interrupted it, if anything did.
    """
    interrupts = []
    for _ in range(_ATTEMPTS):
        try:
            resume()
            break
        except BaseException as interrupt:
            interrupts.append(interrupt)
    if interrupts:
        del interrupts[1:]
        raise interrupts.pop()  # If this frame kept it, a cycle would keep the work's arrays.


@functools.lru_cache(4)  # All the variables of a step have the same.
def _scalars(dtype: np.dtype, *settings: float) -> list[np.floating]:
    return [dtype.type(setting) for setting in settings]


def _evaluate(formula: Formula, arrays: Arrays, settings: Arrays, options: Attributes) -> Arrays:
    if arrays[0].itemsize == 2:  # float16 would lose small rates and squares, and large products.
        arrays = list(map(widen, arrays))
    return formula(*arrays, *_scalars(arrays[0].dtype, *map(float, settings)), **options)


def _update_parts(
    formula: Formula,
    arrays: Arrays,
    parts: Sequence[tuple[slice | Array, Array]],
    settings: Arrays,
    options: Attributes,
) -> None:
    """Update the arrays part by part, to the end. A part is an index and the gradient there."""
    written: list[None] = []

    def resume() -> None:
        for index, grad in parts[len(written) // len(arrays) :]:
            old = [x[index] if isinstance(index, slice) else x.take(index, 0) for x in arrays]
            new = _evaluate(formula, [*old, grad], settings, options)
            # One call of C code writes to all the arrays and counts the writes.
            written.extend(map(np.ndarray.__setitem__, arrays, repeat(index), new))

    run_to_the_end(resume)


def _update_all(
    formula: Formula, cells: Sequence[Cell], grad: Array, settings: Arrays, options: Attributes
) -> None:
    """Give the cells the values that `formula` finds for them."""
    if grad.size <= _BLOCK:  # New arrays replace the old ones, again in one call of C code.
        old = [*map(Cell.read, cells), grad]
        new = _evaluate(formula, old, settings, options)
        list(map(setattr, cells, repeat("array"), map(np.asarray, new, map(_dtype_of, old))))
    else:
        blocks = [slice(start, start + _BLOCK) for start in range(0, grad.size, _BLOCK)]
        parts = [(block, grad.ravel()[block]) for block in blocks]
        arrays = [cell.writable().ravel() for cell in cells]
        _update_parts(formula, arrays, parts, settings, options)


# Making the ops of a formula

# Each op's formula, the number of variables that it writes, and whether it spares unlisted rows.
FORMULAS: dict[Op, tuple[Formula, int, bool]] = {}


def _rounds(indices: Array, grad: Array) -> Iterator[tuple[Array, Array]]:
    """Yield the indices and their rows, in order, in groups within which no index is repeated."""
    while (later := repeats(indices)).size:
        yield np.delete(indices, later), np.delete(grad, later, 0)
        indices, grad = indices[later], grad[later]
    yield indices, grad


def _check(handles: Sequence[Spec], settings: Sequence[Spec]) -> None:
    variable, *slots = handles
    dtype, slot_dtypes = variable.dtype.base_dtype, {slot.dtype.base_dtype for slot in slots}
    is_widened = dtype is dtypes.float16 and slot_dtypes == {dtypes.float32}
    for slot in slots:
        spec.merge(variable.shape, slot.shape, "the shapes of the variable and its slot")
        if slot.dtype is not variable.dtype and not is_widened:
            raise TypeError(f"a {dtype} variable cannot have a {slot.dtype.base_dtype} slot")
    for setting in settings:
        with_rank(setting, 0, "a hyperparameter")


def _dense_op(name: str, formula: Formula, slots: int) -> Op:
    """Return the op `(variable, *slots, grad, *hyperparameters)`."""
    count = 1 + slots

    def rule(*inputs: Spec, **options: bool) -> None:
        _check(inputs[:count], inputs[count + 1 :])
        variable, grad = inputs[0], inputs[count]
        spec.merge(variable.shape, grad.shape, "the shapes of the variable and its gradient")

    def kernel(*inputs: Any, **options: bool) -> None:
        _update_all(formula, inputs[:count], inputs[count], inputs[count + 1 :], options)

    takes = HANDLE, *[OTHER_HANDLE] * slots, FLOAT, HYPERPARAMETER
    FORMULAS[op := Op(name, kernel, rule, takes, **WRITING_OP)] = formula, count, False
    return op


def _sparse_op(dense: Op, spares_rows: bool = True) -> Op:
    """Return the op `(variable, *slots, rows, indices, *hyperparameters)`."""
    formula, count, _ = FORMULAS[dense]

    def rule(*inputs: Spec, **options: bool) -> None:
        _check(inputs[:count], inputs[count + 2 :])
        with_rank(inputs[count + 1], 1, "the indices")
        require_rows_fit(inputs[0].shape, inputs[count + 1], inputs[count])

    def kernel(*inputs: Any, **options: bool) -> None:
        cells, (grad, indices, *settings) = inputs[:count], inputs[count:]
        if not spares_rows:  # Adam moves them all. Its gradient is made dense next to the variable.
            grad = densify.kernel(grad, indices, np.array(cells[0].shape))
            return _update_all(formula, cells, grad, settings, options)
        require_in_range(indices, cells[0].shape[0])
        arrays = [cell.writable() for cell in cells]
        _update_parts(formula, arrays, list(_rounds(indices, grad)), settings, options)

    takes = *dense.takes[:-1], INDEX, HYPERPARAMETER
    op = Op(f"Sparse{dense.name}", kernel, rule, takes, **WRITING_OP)
    FORMULAS[op] = formula, count, spares_rows
    return op


apply_gradient_descent = _dense_op("ApplyGradientDescent", _descend, slots=0)
apply_momentum = _dense_op("ApplyMomentum", _momentum, slots=1)
apply_adam = _dense_op("ApplyAdam", _adam, slots=2)
apply_adam_w = _dense_op("ApplyAdamW", _adam_w, slots=2)
apply_adagrad = _dense_op("ApplyAdagrad", _adagrad, slots=1)
apply_rms_prop = _dense_op("ApplyRMSProp", _rms_prop, slots=2)
apply_centered_rms_prop = _dense_op("ApplyCenteredRMSProp", _centered_rms_prop, slots=3)
sparse_apply_momentum = _sparse_op(apply_momentum)
sparse_apply_adam = _sparse_op(apply_adam, spares_rows=False)
sparse_apply_adam_w = _sparse_op(apply_adam_w, spares_rows=False)
sparse_apply_adagrad = _sparse_op(apply_adagrad)
sparse_apply_rms_prop = _sparse_op(apply_rms_prop)
sparse_apply_centered_rms_prop = _sparse_op(apply_centered_rms_prop)


# The public functions, for optimizers that users write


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
    inputs = grad, indices, lr, momentum
    return sparse_apply_momentum(var, accum, *inputs, nesterov=bool(use_nesterov), name=name)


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
    settings = beta1_power, beta2_power, lr, beta1, beta2, epsilon
    return apply_adam(var, m, v, grad, *settings, name=name)
