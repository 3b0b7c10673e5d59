"""TensorFlow's softmax cross-entropies, which pair labels with logits row by row.

It flattens both to matrices first, so the labels may have any shape with as many rows as the
logits, or with one row. minigraph refuses those shapes, since they may pair up the wrong rows.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import minigraph as mg
from minigraph import Tensor
from minigraph.core.mode import use_mode_of


def _row_by_row(loss: Callable[..., Tensor]) -> Callable[..., Tensor]:
    signature = inspect.signature(loss)

    @functools.wraps(loss)
    def lining_up(*args: Any, **kwargs: Any) -> Tensor:
        try:
            given = signature.bind(*args, **kwargs).arguments
        except TypeError:
            return loss(*args, **kwargs)  # It says what is wrong with the call.
        if all(given.get(name) in (None, -1) for name in ("axis", "dim")):
            with use_mode_of([given["labels"], given["logits"]]):
                logits = given["logits"] = mg.convert_to_tensor(given["logits"])
                labels = mg.convert_to_tensor(given["labels"], preferred_dtype=logits.dtype)
                given["labels"] = _lined_up(labels, logits)
        return loss(**given)

    return lining_up


def _lined_up(labels: Tensor, logits: Tensor) -> Tensor:
    """Give the labels the leading sizes of the logits, or ones if they are a single row."""
    ranks = labels.shape.ndims, logits.shape.ndims
    is_flat = ranks[0] in (0, 1) or ranks[1] == 0 or ranks == (2, 2)
    if is_flat or (labels.shape.is_fully_defined() and labels.shape == logits.shape):
        return labels
    width = labels.shape[-1:]
    if width != [1] and not width.is_compatible_with(logits.shape[-1:]):
        return labels  # They may be class numbers, and the loss says what to do with those.
    sizes = mg.shape(labels)
    is_one_row = mg.equal(mg.reduce_prod(sizes[:-1]), 1)
    leading = mg.where_v2(is_one_row, 1, mg.shape(logits)[:-1])
    return mg.reshape(labels, mg.concat([leading, sizes[-1:]], 0))


softmax_cross_entropy_with_logits = _row_by_row(mg.nn.softmax_cross_entropy_with_logits)
softmax_cross_entropy_with_logits_v2 = _row_by_row(mg.nn.softmax_cross_entropy_with_logits_v2)
