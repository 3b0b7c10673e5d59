"""The softmax cross-entropies. A task is one row of logits: its loss, and that loss's slopes."""

import numpy as np

from minigraph.backends.compiled.builders import replaces
from minigraph.backends.compiled.kernels import compiled
from minigraph.backends.compiled.launches import Buffer, Launches, new, require
from minigraph.backends.compiled.moving import checked_rows
from minigraph.core.spec import Array
from minigraph.ops.cross_entropy import softmax_cross_entropy_op, sparse_softmax_cross_entropy_op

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


@replaces(softmax_cross_entropy_op, sparse_softmax_cross_entropy_op)
def _(code: Launches, logits: Buffer, labels: Buffer, axis: int = -1) -> list[Buffer]:
    require(logits.shape and axis in (len(logits.shape) - 1, -1))
    classes, is_sparse = logits.shape[-1], labels.dtype.kind in "iu"
    if is_sparse:
        checked_rows(code, labels, classes)
    losses, slopes = new(logits.shape[:-1]), new(logits.shape)
    labels = labels.ravel() if is_sparse else labels.reshape(-1, classes)
    arrays = logits.reshape(-1, classes), labels, losses.ravel(), slopes.reshape(-1, classes)
    work = logits.size * _WORK_OF_AN_EXPONENTIAL
    code.launch(_sparse_rows if is_sparse else _dense_rows, losses.size, work, *arrays)
    return [losses, slopes]
