"""slim's losses: those of `minigraph.losses`, but with the predictions before the labels.

`weights` lines up with the losses' first axes, so a vector gives each example its weight.
"""

import numpy as np

from minigraph import losses as weighted
from minigraph.core.tensor import Operand, Tensor, TensorLike
from minigraph.core.tensor_shape import TensorShape
from minigraph.losses import add_loss as add_loss
from minigraph.losses import get_losses as get_losses
from minigraph.losses import get_regularization_losses as get_regularization_losses
from minigraph.losses import get_total_loss as get_total_loss
from minigraph.ops.shapes import squeeze


def _lined_up(weights: TensorLike, predictions: TensorLike, reduced_axes: int = 0) -> TensorLike:
    """Give `weights` the rank of the losses, by adding or dropping a last axis of size one."""
    weights, predictions = (
        x if isinstance(x, Operand) else np.asarray(x) for x in (weights, predictions)
    )
    given, wanted = (TensorShape(x.shape).ndims for x in (weights, predictions))
    if not given or wanted is None:
        return weights
    missing = wanted - reduced_axes - given
    for _ in range(missing):
        weights = weights[..., None]
    return squeeze(weights, -1) if missing < 0 else weights


def compute_weighted_loss(
    losses: TensorLike, weights: TensorLike = 1.0, scope: str | None = None
) -> Tensor:
    """The weighted sum, over the number of nonzero weights."""
    return weighted.compute_weighted_loss(losses, _lined_up(weights, losses), scope)


def absolute_difference(
    predictions: TensorLike, labels: TensorLike, weights: TensorLike = 1.0, scope: str | None = None
) -> Tensor:
    """The mean of `abs(predictions - labels)`."""
    return weighted.absolute_difference(labels, predictions, _lined_up(weights, predictions), scope)


def mean_squared_error(
    predictions: TensorLike, labels: TensorLike, weights: TensorLike = 1.0, scope: str | None = None
) -> Tensor:
    """The mean of `(predictions - labels) ** 2`."""
    return weighted.mean_squared_error(labels, predictions, _lined_up(weights, predictions), scope)


def log_loss(
    predictions: TensorLike,
    labels: TensorLike,
    weights: TensorLike = 1.0,
    epsilon: float = 1e-7,
    scope: str | None = None,
) -> Tensor:
    """The binary cross-entropy of probabilities."""
    return weighted.log_loss(labels, predictions, _lined_up(weights, predictions), epsilon, scope)


def hinge_loss(logits: TensorLike, labels: TensorLike, scope: str | None = None) -> Tensor:
    """The hinge loss of each element. It is not reduced, and joins no collection."""
    return weighted.hinge_loss(labels, logits, 1.0, scope, None, weighted.Reduction.NONE)


def sigmoid_cross_entropy(
    logits: TensorLike,
    multi_class_labels: TensorLike,
    weights: TensorLike = 1.0,
    label_smoothing: float = 0,
    scope: str | None = None,
) -> Tensor:
    """The binary cross-entropy of logits."""
    weights = _lined_up(weights, logits)
    return weighted.sigmoid_cross_entropy(
        multi_class_labels, logits, weights, label_smoothing, scope
    )


def softmax_cross_entropy(
    logits: TensorLike,
    onehot_labels: TensorLike,
    weights: TensorLike = 1.0,
    label_smoothing: float = 0,
    scope: str | None = None,
) -> Tensor:
    """The cross-entropy of logits."""
    weights = _lined_up(weights, logits, reduced_axes=1)
    return weighted.softmax_cross_entropy(onehot_labels, logits, weights, label_smoothing, scope)


def sparse_softmax_cross_entropy(
    logits: TensorLike, labels: TensorLike, weights: TensorLike = 1.0, scope: str | None = None
) -> Tensor:
    """The cross-entropy of logits, for labels that are class numbers."""
    weights = _lined_up(weights, logits, reduced_axes=1)
    return weighted.sparse_softmax_cross_entropy(labels, logits, weights, scope)
