"""The ops that write variables: the optimizers' rules, scatters and the moving average.

Each is one pass, in place. `ops/updates.py` has the same formulas in NumPy.
"""

import functools
import math
from typing import Any

import numpy as np

from minigraph.backends.compiled.kernels import BLOCK, compiled, count_tasks, replaces
from minigraph.backends.compiled.threads import over_tasks
from minigraph.core.op import Kernel
from minigraph.core.spec import Array
from minigraph.ops.summation import require_in_range

# One compiled function takes the rule as a number, since Numba can only cache plain functions.
_DESCENT, _MOMENTUM, _NESTEROV, _ADAM, _ADAGRAD, _RMS_PROP, _CENTERED, _AVERAGE = range(8)
_RULES = {"GradientDescent": _DESCENT, "Momentum": _MOMENTUM, "Adam": _ADAM, "Adagrad": _ADAGRAD}
_RULES |= {"RMSProp": _RMS_PROP, "CenteredRMSProp": _CENTERED}
_ONE = np.float32(1)


@compiled
def _update(rule: int, arrays: Any, start: int, grad: Array, settings: Array) -> None:
    """Apply a rule to the variable and slots in `arrays`, from `start` on, for all of `grad`."""
    variable, last = arrays[0][start:], arrays[len(arrays) - 1][start:]
    middle, rate = arrays[max(len(arrays) - 2, 0)][start:], settings[0]
    if rule == _DESCENT:
        for i in range(len(grad)):
            variable[i] -= rate * grad[i]
    elif rule == _AVERAGE:
        for i in range(len(grad)):
            variable[i] -= (variable[i] - grad[i]) * rate
    elif rule in (_MOMENTUM, _NESTEROV):
        momentum = settings[1]
        for i in range(len(grad)):
            last[i] = velocity = last[i] * momentum + grad[i]
            variable[i] -= rate * (grad[i] + momentum * velocity if rule == _NESTEROV else velocity)
    elif rule == _ADAM:
        power1, power2, rate, beta1, beta2, epsilon = settings
        rate *= np.sqrt(_ONE - power2) / (_ONE - power1)
        for i in range(len(grad)):
            g = grad[i]
            m = middle[i] + (g - middle[i]) * (_ONE - beta1)
            v = last[i] + (g * g - last[i]) * (_ONE - beta2)
            middle[i], last[i] = m, v
            variable[i] -= m * rate / (np.sqrt(v) + epsilon)
    elif rule == _ADAGRAD:
        for i in range(len(grad)):
            last[i] = squares = last[i] + grad[i] * grad[i]
            variable[i] -= rate * grad[i] / np.sqrt(squares)
    else:
        _, decay, momentum, epsilon = settings
        mean = arrays[min(1, len(arrays) - 1)][start:]
        for i in range(len(grad)):
            g = grad[i]
            middle[i] = spread = middle[i] + (g * g - middle[i]) * (_ONE - decay)
            if rule == _CENTERED:
                mean[i] = center = mean[i] + (g - mean[i]) * (_ONE - decay)
                spread -= center * center
            last[i] = velocity = last[i] * momentum + rate * g / np.sqrt(spread + epsilon)
            variable[i] -= velocity


@compiled
def _update_blocks(
    first: int, last: int, rule: int, arrays: Any, grad: Array, settings: Array
) -> None:
    _update(rule, arrays, first * BLOCK, grad[first * BLOCK : last * BLOCK], settings)


@compiled
def _update_rows(rule: int, arrays: Any, rows: Array, indices: Array, settings: Array) -> None:
    for position in range(len(indices)):
        _update(rule, arrays, indices[position] * rows.shape[1], rows[position], settings)


def _dense(rule: int, *inputs: Any, nesterov: bool = False) -> Kernel:
    count, size = sum(x.dtype.is_ref for x in inputs), math.prod(inputs[0].shape)
    update = over_tasks(_update_blocks, count_tasks(size), 2 * count * size)
    rule = _NESTEROV if nesterov else rule

    def apply(*inputs: Any, nesterov: bool = False) -> None:
        arrays = tuple([cell.writable().ravel() for cell in inputs[:count]])
        update(rule, arrays, inputs[count].ravel(), np.array(inputs[count + 1 :], np.float32))

    return apply


def _sparse(rule: int, *inputs: Any, nesterov: bool = False) -> Kernel:
    count, rule = sum(x.dtype.is_ref for x in inputs), _NESTEROV if nesterov else rule

    def apply(*inputs: Any, nesterov: bool = False) -> None:
        rows, indices, *settings = inputs[count:]
        _apply_to_rows(rule, inputs[:count], rows, indices, settings)

    return apply


def _apply_to_rows(rule: int, cells: Any, rows: Array, indices: Array, settings: Any) -> None:
    require_in_range(indices, cells[0].shape[0])
    arrays = tuple([cell.writable().ravel() for cell in cells])
    indices = indices.astype(np.int64).ravel()
    _update_rows(
        rule, arrays, rows.reshape(len(indices), -1), indices, np.array(settings, np.float32)
    )


for name, number in _RULES.items():
    replaces(f"Apply{name}")(functools.partial(_dense, number))
    if number not in (_DESCENT, _ADAM):  # The one is a scatter, and the other moves every row.
        replaces(f"SparseApply{name}")(functools.partial(_sparse, number))


def _scatter(rate: int, handle: Any, indices: Any, rows: Any, returns: bool) -> Kernel | None:
    """Adding rows is a step of gradient descent at the rate -1."""

    def scatter(cell: Any, indices: Array, rows: Array, returns: bool) -> Array:
        _apply_to_rows(_DESCENT, [cell], rows, indices, [rate])
        return cell.array

    return scatter if rows.shape else None


replaces("ScatterAdd")(functools.partial(_scatter, -1))
replaces("ScatterSub")(functools.partial(_scatter, 1))


@replaces("MovingAverage")
def _(handle: Any, *_: Any) -> Kernel:
    size = math.prod(handle.shape)
    update = over_tasks(_update_blocks, count_tasks(size), 2 * size)

    def average(cell: Any, value: Array, momentum: Array, enabled: Array) -> Array:
        if enabled:
            rate = np.array([1 - float(momentum)], np.float32)
            update(_AVERAGE, (cell.writable().ravel(),), value.ravel(), rate)
        return cell.read()

    return average
