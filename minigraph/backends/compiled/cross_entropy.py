"""The softmax cross-entropies. A task is one row of logits: its loss, and that loss's slopes."""

import numpy as np

from minigraph.backends.compiled.builders import replaces
from minigraph.backends.compiled.fusing import elementwise
from minigraph.backends.compiled.kernels import compiled
from minigraph.backends.compiled.launches import Buffer, Launches, new, require
from minigraph.backends.compiled.machine_code import HAS_FMA
from minigraph.backends.compiled.moving import checked_rows
from minigraph.backends.formulas.table import exponentials
from minigraph.core.spec import Array
from minigraph.ops.cross_entropy import softmax_cross_entropy_op, sparse_softmax_cross_entropy_op


@compiled
def _finish(
    first: int, last: int, logits: Array, labels: Array, rows: Array, losses: Array, slopes: Array
) -> None:
    """`slopes` come as `exponentials`, and `rows` as each row's top and the sum of the others."""
    for row in range(first, last):
        top, excess, total = rows[0, row], np.log1p(np.float64(rows[1, row])), 1 + rows[1, row]
        for j in range(logits.shape[1]):
            slopes[row, j] /= np.float32(total)
        if labels.ndim == 1:
            losses[row] = excess - (logits[row, labels[row]] - top)
            slopes[row, labels[row]] = np.expm1(-losses[row])
        else:
            loss = 0.0
            for j in range(logits.shape[1]):
                label, cost = labels[row, j], excess - (logits[row, j] - top)
                if label:  # A class without a share costs nothing, even at a logit of -inf.
                    loss += label * cost
                    slopes[row, j] = np.expm1(-cost) if label == 1 else slopes[row, j] - label
            losses[row] = loss


@replaces(softmax_cross_entropy_op, sparse_softmax_cross_entropy_op)
def _(code: Launches, logits: Buffer, labels: Buffer, axis: int = -1) -> list[Buffer]:
    require(HAS_FMA and logits.shape and axis in (len(logits.shape) - 1, -1))
    losses, slopes, classes = new(logits.shape[:-1]), new(logits.shape), logits.shape[-1]
    if labels.dtype.kind in "iu":
        checked_rows(code, labels := labels.ravel(), classes)
    else:
        labels = labels.reshape(-1, classes)
    logits, powers = logits.reshape(-1, classes), slopes.reshape(-1, classes)
    rows = new((2, losses.size))
    elementwise(code, exponentials, [logits], [powers, *rows.rows()], along_rows=True)
    code.launch(_finish, losses.size, logits.size, logits, labels, rows, losses.ravel(), powers)
    return [losses, slopes]
