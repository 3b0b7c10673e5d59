"""The softmax cross-entropies. A task is one row of logits: its loss, and that loss's slopes."""

import math

import numpy as np

from minigraph.backends.compiled.kernels import FLOAT32, Known, compiled, replaces
from minigraph.backends.compiled.threads import over_tasks
from minigraph.core.op import Kernel
from minigraph.core.spec import Array
from minigraph.ops.buffers import empty
from minigraph.ops.cross_entropy import softmax_cross_entropy_op, sparse_softmax_cross_entropy_op
from minigraph.ops.summation import require_in_range

_WORK_OF_AN_EXPONENTIAL = 8


@compiled
def _softmax(logits: Array, shares: Array) -> tuple[float, float]:
    """Fill in the softmax of one row. Return its maximum, and the log-sum-exp above that."""
    top, others, tops = logits[0], 0.0, 0
    for logit in logits:
        top = max(top, logit)
    for j in range(len(logits)):
        shares[j] = np.exp(logits[j] - top)
        others += shares[j] - (logits[j] == top)  # As in `log_sum_exp`.
        tops += logits[j] == top
    for j in range(len(logits)):
        shares[j] /= np.float32(others + tops)
    return top, np.log1p(others + (tops - 1))


@compiled
def _sparse_rows(
    first: int, last: int, logits: Array, labels: Array, losses: Array, slopes: Array
) -> None:
    for row in range(first, last):
        top, excess = _softmax(logits[row], slopes[row])
        losses[row] = excess - (logits[row, labels[row]] - top)
        slopes[row, labels[row]] = np.expm1(-losses[row])


@compiled
def _dense_rows(
    first: int, last: int, logits: Array, labels: Array, losses: Array, slopes: Array
) -> None:
    for row in range(first, last):
        (top, excess), loss = _softmax(logits[row], slopes[row]), 0.0
        for j in range(logits.shape[1]):
            if labels[row, j]:  # A class without a share costs nothing, even at a logit of -inf.
                label, cost = labels[row, j], excess - (logits[row, j] - top)
                loss += label * cost
                slopes[row, j] = np.expm1(-cost) if label == 1 else slopes[row, j] - label
        losses[row] = loss


@compiled
def _all_in_range(labels: Array, classes: int) -> bool:
    return labels.min() >= 0 and labels.max() < classes


@replaces(softmax_cross_entropy_op, sparse_softmax_cross_entropy_op)
def _(logits: Known, labels: Known, axis: int = -1) -> Kernel | None:
    if axis not in (len(logits.shape) - 1, -1):
        return None
    (*batch, classes), sparse = logits.shape, labels.dtype.is_integer
    rows = math.prod(batch)
    work = rows * classes * _WORK_OF_AN_EXPONENTIAL
    for_rows = over_tasks(_sparse_rows if sparse else _dense_rows, rows, work)

    def cross_entropy(logits: Array, labels: Array, axis: int = -1) -> list[Array]:
        if sparse and not _all_in_range(labels, classes):
            require_in_range(labels, classes, "label")
        losses, slopes = empty((rows,), FLOAT32), empty((rows, classes), FLOAT32)
        if len(batch) == 1:
            for_rows(logits, labels, losses, slopes)
            return [losses, slopes]
        labels = labels.reshape(rows if sparse else slopes.shape)
        for_rows(logits.reshape(slopes.shape), labels, losses, slopes)
        return [losses.reshape(batch), slopes.reshape(logits.shape)]

    return cross_entropy
