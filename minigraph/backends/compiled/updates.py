"""The ops that write variables: the optimizers' rules, scatters and the moving average.

Each is one pass, in place. `ops/updates.py` has the same formulas in NumPy.
"""

import functools
import math
from typing import Any

import numpy as np

from minigraph.backends.compiled.kernels import (
    BLOCK,
    FLOAT32,
    compiled,
    count_tasks,
    numpy_kernel,
    replaces,
)
from minigraph.backends.compiled.threads import over_tasks
from minigraph.core.op import Kernel
from minigraph.core.spec import Array
from minigraph.ops.buffers import full
from minigraph.ops.summation import require_in_range

# One compiled function takes the rule as a number, since Numba can only cache plain functions.
_DESCENT, _MOMENTUM, _NESTEROV, _ADAM, _ADAGRAD, _RMS_PROP, _CENTERED = range(7)
_RULES = {  # Each with the number of variables that it writes, and of its hyperparameters.
    "GradientDescent": (_DESCENT, 1, 1),
    "Momentum": (_MOMENTUM, 2, 2),
    "Adam": (_ADAM, 3, 6),
    "Adagrad": (_ADAGRAD, 2, 1),
    "RMSProp": (_RMS_PROP, 3, 4),
    "CenteredRMSProp": (_CENTERED, 4, 4),
}
_ZERO, _ONE, _ROUNDING = np.float32(0), np.float32(1), np.finfo(np.float32).eps


@compiled
def _scaled(weight: Any, x: Any) -> Any:
    return x * weight if weight else _ZERO


@compiled
def _blend(average: Any, value: Any, decay: Any) -> Any:
    return _scaled(decay, average) + _scaled(_ONE - decay, value)


@compiled
def _blend_square(average: Any, grad: Any, decay: Any) -> Any:
    return _scaled(decay, average) + (grad * (_ONE - decay) * grad if decay != 1 else _ZERO)


@compiled
def _update(rule: int, arrays: Any, start: int, grad: Array, settings: Array) -> None:
    """Apply a rule to the variable and slots in `arrays`, from `start` on, for all of `grad`."""
    variable, last = arrays[0][start:], arrays[len(arrays) - 1][start:]
    middle, rate = arrays[max(len(arrays) - 2, 0)][start:], settings[0]
    if rule == _DESCENT:
        for i in range(len(grad)):
            variable[i] -= _scaled(rate, grad[i])
    elif rule in (_MOMENTUM, _NESTEROV):
        momentum = settings[1]
        for i in range(len(grad)):
            g = grad[i]
            last[i] = velocity = _scaled(momentum, last[i]) + g
            step = _scaled(momentum, velocity) + g if rule == _NESTEROV else velocity
            variable[i] -= _scaled(rate, step)
    elif rule == _ADAM:
        power1, power2, rate, beta1, beta2, epsilon = settings
        rate *= np.sqrt(_ONE - power2) / (_ONE - power1)
        for i in range(len(grad)):
            m, v = _blend(middle[i], grad[i], beta1), _blend_square(last[i], grad[i], beta2)
            middle[i], last[i] = m, v
            variable[i] -= _scaled(rate, m / (np.sqrt(v) + epsilon))
    elif rule == _ADAGRAD:
        for i in range(len(grad)):
            last[i] = squares = last[i] + grad[i] * grad[i]
            variable[i] -= _scaled(rate, grad[i] / np.sqrt(squares))
    else:
        _, decay, momentum, epsilon = settings
        mean = arrays[min(1, len(arrays) - 1)][start:]
        for i in range(len(grad)):
            g = grad[i]
            middle[i] = spread = _blend_square(middle[i], g, decay)
            if rule == _CENTERED:
                mean[i] = center = _blend(mean[i], g, decay)
                spread = np.fmax(spread - center * center, spread * _ROUNDING)
            step = _scaled(rate, g / np.sqrt(spread + epsilon))
            last[i] = velocity = _scaled(momentum, last[i]) + step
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


def _dense(
    rule: int, count: int, settings: int, *inputs: Any, nesterov: bool = False
) -> Kernel | None:
    if len(inputs) != count + 1 + settings:  # The op's rule has checked the shapes.
        return None
    size = math.prod(inputs[0].shape)
    update = over_tasks(_update_blocks, count_tasks(size), 2 * count * size)
    rule = _NESTEROV if nesterov else rule

    def apply(*inputs: Any, nesterov: bool = False) -> None:
        arrays = tuple([cell.writable().ravel() for cell in inputs[:count]])
        update(rule, arrays, inputs[count].ravel(), np.array(inputs[count + 1 :], np.float32))

    return apply


def _sparse(
    rule: int, count: int, settings: int, *inputs: Any, nesterov: bool = False
) -> Kernel | None:
    if len(inputs) != count + 2 + settings:
        return None
    rule = _NESTEROV if nesterov else rule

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


for name, (number, *counts) in _RULES.items():
    replaces(f"Apply{name}")(functools.partial(_dense, number, *counts))
    if number not in (_DESCENT, _ADAM):  # The one is a scatter, and the other moves every row.
        replaces(f"SparseApply{name}")(functools.partial(_sparse, number, *counts))


def _scatter(rate: int, handle: Any, indices: Any, rows: Any, returns: bool) -> Kernel | None:
    """Adding rows is a step of gradient descent at the rate -1."""

    def scatter(cell: Any, indices: Array, rows: Array, returns: bool) -> Array:
        _apply_to_rows(_DESCENT, [cell], rows, indices, [rate])
        return cell.array

    return scatter if rows.shape else None


replaces("ScatterAdd")(functools.partial(_scatter, -1))
replaces("ScatterSub")(functools.partial(_scatter, 1))


@replaces("UnsortedSegmentSum")
def _(data: Any, ids: Any, count: Any, in_turn: bool = False) -> Kernel | None:
    """This form adds up an embedding's gradient: row by row, as scattering into zeros does."""

    def add_in_turn(data: Array, ids: Array, count: Array, in_turn: bool) -> Array:
        if ids.min() < 0 or ids.max() >= count:
            return numpy_kernel("UnsortedSegmentSum")(data, ids, count, in_turn)
        sums, rows = full((int(count), *data.shape[1:]), 0, FLOAT32), data.reshape(len(ids), -1)
        _update_rows(_DESCENT, (sums.ravel(),), rows, ids.astype(np.int64), np.array([-1], "f"))
        return sums

    return add_in_turn if in_turn and len(ids.shape) == 1 else None


@compiled
def _blend_blocks(first: int, last: int, average: Array, value: Array, decay: float) -> None:
    average, value = average[first * BLOCK : last * BLOCK], value[first * BLOCK :]
    for i in range(len(average)):
        average[i] = _blend(average[i], value[i], decay)


@replaces("MovingAverage")
def _(handle: Any, *_: Any) -> Kernel:
    size = math.prod(handle.shape)
    blend = over_tasks(_blend_blocks, count_tasks(size), 2 * size)

    def average(cell: Any, value: Array, momentum: Array, enabled: Array) -> Array:
        if enabled:
            blend(cell.writable().ravel(), value.ravel(), float(momentum))
        return cell.read()

    return average
