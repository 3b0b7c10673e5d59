"""Weighted losses, which also join the collection `LOSSES` in a graph. The labels come first."""

from collections.abc import Hashable

from minigraph.core import dtypes
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.errors import advise, blame
from minigraph.core.mode import current_mode
from minigraph.core.scopes import name_scope
from minigraph.core.store import GraphKeys
from minigraph.core.tensor import Operand, ScalarLike, Tensor, TensorLike
from minigraph.ops import cross_entropy
from minigraph.ops.activations import relu
from minigraph.ops.arithmetic import add_n, div_no_nan
from minigraph.ops.clipping import clip_by_value
from minigraph.ops.constants import constant
from minigraph.ops.identity import at_least_float32, cast, stop_gradient
from minigraph.ops.logic import equal, not_equal, select, zero_or_product
from minigraph.ops.normalization import parameter_dtype
from minigraph.ops.reductions import reduce_sum
from minigraph.ops.shapes import require_same_shape, shape, size, weights_like
from minigraph.ops.unary import abs_, log, square
from minigraph.variables.collections import get_collection


class Reduction:
    """How the weighted losses of a batch become the result."""

    NONE = "none"
    SUM = "weighted_sum"
    MEAN = "weighted_mean"  # The sum, over the sum of the weights.
    SUM_OVER_BATCH_SIZE = "weighted_sum_over_batch_size"
    SUM_BY_NONZERO_WEIGHTS = SUM_OVER_NONZERO_WEIGHTS = "weighted_sum_by_nonzero_weights"


_DEFAULT = Reduction.SUM_BY_NONZERO_WEIGHTS


def compute_weighted_loss(
    losses: TensorLike,
    weights: TensorLike = 1.0,
    scope: str | None = None,
    loss_collection: Hashable = GraphKeys.LOSSES,
    reduction: str = _DEFAULT,
) -> Tensor:
    """Weight and reduce `losses`. `weights` is a scalar, or has their rank and broadcasts.

    A loss with the weight zero does not count, even if it is infinite or NaN.
    """
    with name_scope(scope, "weighted_loss", [losses, weights]):
        losses = convert_to_tensor(losses)
        wide = at_least_float32(losses)
        weights = weights_like(_as(wide.dtype, weights), wide)
        divisors = {
            Reduction.MEAN: lambda: reduce_sum(weights),
            Reduction.SUM_OVER_BATCH_SIZE: lambda: size(wide),
            Reduction.SUM_BY_NONZERO_WEIGHTS: lambda: not_equal(weights, 0).sum(dtype="int32"),
        }
        if reduction not in (Reduction.NONE, Reduction.SUM, *divisors):
            raise blame("losses", ValueError(f"{reduction!r} is not one of losses.Reduction"))
        loss = zero_or_product(weights, wide) if wide.dtype.is_floating else weights * wide
        loss = loss if reduction == Reduction.NONE else reduce_sum(loss)
        if reduction in divisors:
            loss = div_no_nan(loss, cast(divisors[reduction](), wide.dtype))
        add_loss(loss := cast(loss, losses.dtype), loss_collection)
        return loss


def _as(dtype: dtypes.DType, value: TensorLike) -> Tensor:
    return cast(value, dtype) if isinstance(value, Operand) else convert_to_tensor(value, dtype)


def _matched(labels: TensorLike, predictions: TensorLike) -> tuple[Tensor, Tensor]:
    """Return both as float32, or as float64 predictions are. (n,) with (n, 1) is refused."""
    is_wide = dtypes.float64 == getattr(predictions, "dtype", None)
    dtype = dtypes.float64 if is_wide else dtypes.float32
    labels, predictions = _as(dtype, labels), _as(dtype, predictions)
    try:
        return require_same_shape(labels, predictions), predictions
    except ValueError as error:
        advise(error, "Labels and predictions need one shape: reshape one, as in y[:, None]")
        raise


def _float32_loss(
    losses: Tensor, weights: TensorLike, scope: str, collection: Hashable, reduction: str
) -> Tensor:
    """The dtype is TensorFlow's. Only the result is rounded, so gradients keep their digits."""
    loss = cast(compute_weighted_loss(losses, weights, scope, None, reduction), dtypes.float32)
    add_loss(loss, collection)
    return loss


def mean_squared_error(
    labels: TensorLike,
    predictions: TensorLike,
    weights: TensorLike = 1.0,
    scope: str | None = None,
    loss_collection: Hashable = GraphKeys.LOSSES,
    reduction: str = _DEFAULT,
) -> Tensor:
    """The mean of `(predictions - labels) ** 2`."""
    with name_scope(scope, "mean_squared_error", [labels, predictions, weights]) as scope:
        labels, predictions = _matched(labels, predictions)
        losses = square(predictions - labels)
        return _float32_loss(losses, weights, scope, loss_collection, reduction)


def absolute_difference(
    labels: TensorLike,
    predictions: TensorLike,
    weights: TensorLike = 1.0,
    scope: str | None = None,
    loss_collection: Hashable = GraphKeys.LOSSES,
    reduction: str = _DEFAULT,
) -> Tensor:
    """The mean of `abs(predictions - labels)`."""
    with name_scope(scope, "absolute_difference", [labels, predictions, weights]) as scope:
        labels, predictions = _matched(labels, predictions)
        losses = abs_(predictions - labels)
        return _float32_loss(losses, weights, scope, loss_collection, reduction)


def huber_loss(
    labels: TensorLike,
    predictions: TensorLike,
    weights: TensorLike = 1.0,
    delta: float = 1.0,
    scope: str | None = None,
    loss_collection: Hashable = GraphKeys.LOSSES,
    reduction: str = _DEFAULT,
) -> Tensor:
    """Half the squared error up to `delta`, and a straight line from there on."""
    with name_scope(scope, "huber_loss", [labels, predictions, weights]) as scope:
        labels, predictions = _matched(labels, predictions)
        error = predictions - labels  # Its absolute value would have a kink, which the loss lacks.
        near = clip_by_value(error, -delta, delta)
        losses = near * (error - 0.5 * near)
        return _float32_loss(losses, weights, scope, loss_collection, reduction)


def log_loss(
    labels: TensorLike,
    predictions: TensorLike,
    weights: TensorLike = 1.0,
    epsilon: float = 1e-7,
    scope: str | None = None,
    loss_collection: Hashable = GraphKeys.LOSSES,
    reduction: str = _DEFAULT,
) -> Tensor:
    """The binary cross-entropy of probabilities."""
    with name_scope(scope, "log_loss", [labels, predictions, weights]) as scope:
        labels, predictions = _matched(labels, predictions)
        positive = zero_or_product(labels, log(predictions + epsilon))
        others = 1 - predictions + epsilon  # It rounds a small prediction off, so that is put back.
        logs = log(others) + stop_gradient(1 - others + (epsilon - predictions))
        losses = -positive - zero_or_product(1 - labels, logs)
        return _float32_loss(losses, weights, scope, loss_collection, reduction)


def hinge_loss(
    labels: TensorLike,
    logits: TensorLike,
    weights: TensorLike = 1.0,
    scope: str | None = None,
    loss_collection: Hashable = GraphKeys.LOSSES,
    reduction: str = _DEFAULT,
) -> Tensor:
    """The mean of `max(0, 1 - sign * logits)`, where a label of 0 or -1 has the sign -1."""
    with name_scope(scope, "hinge_loss", [labels, logits, weights]) as scope:
        labels, logits = _matched(labels, logits)
        if current_mode().store.checks_intent:  # TensorFlow gives -1 the sign -3.
            labels = select(equal(labels, -1), 0, labels)
        losses = relu(1 - (2 * labels - 1) * logits)
        return _float32_loss(losses, weights, scope, loss_collection, reduction)


def sigmoid_cross_entropy(
    multi_class_labels: TensorLike,
    logits: TensorLike,
    weights: TensorLike = 1.0,
    label_smoothing: ScalarLike = 0,
    scope: str | None = None,
    loss_collection: Hashable = GraphKeys.LOSSES,
    reduction: str = _DEFAULT,
) -> Tensor:
    """The binary cross-entropy of logits. Smoothing moves the labels towards one half."""
    with name_scope(scope, "sigmoid_cross_entropy", [multi_class_labels, logits, weights]) as scope:
        logits = convert_to_tensor(logits)
        labels = _as(logits.dtype, multi_class_labels)
        if isinstance(label_smoothing, Operand) or label_smoothing:
            labels = labels * (1 - label_smoothing) + label_smoothing / 2
        losses = cross_entropy.sigmoid_cross_entropy_with_logits(labels=labels, logits=logits)
        return compute_weighted_loss(losses, weights, scope, loss_collection, reduction)


def softmax_cross_entropy(
    onehot_labels: TensorLike,
    logits: TensorLike,
    weights: TensorLike = 1.0,
    label_smoothing: ScalarLike = 0,
    scope: str | None = None,
    loss_collection: Hashable = GraphKeys.LOSSES,
    reduction: str = _DEFAULT,
) -> Tensor:
    """The cross-entropy of logits. Smoothing spreads that share of a label over all classes."""
    with name_scope(scope, "softmax_cross_entropy", [onehot_labels, logits, weights]) as scope:
        logits = convert_to_tensor(logits)
        labels = _as(logits.dtype, onehot_labels)
        if isinstance(label_smoothing, Operand) or label_smoothing:
            share = label_smoothing / cast(shape(labels)[-1], labels.dtype)
            labels = labels * (1 - label_smoothing) + share
        losses = cross_entropy.row_by_row_cross_entropy(labels, logits)
        return compute_weighted_loss(losses, weights, scope, loss_collection, reduction)


def sparse_softmax_cross_entropy(
    labels: TensorLike,
    logits: TensorLike,
    weights: TensorLike = 1.0,
    scope: str | None = None,
    loss_collection: Hashable = GraphKeys.LOSSES,
    reduction: str = _DEFAULT,
) -> Tensor:
    """The cross-entropy of logits, for labels that are class numbers. They may be a column.

    >>> with mg.eager_mode():
    ...     loss = mg.losses.sparse_softmax_cross_entropy(labels=[1], logits=[[0.0, 0.0]])
    ...     print(f"{loss:.3f}")
    0.693
    """
    with name_scope(scope, "sparse_softmax_cross_entropy", [labels, logits, weights]) as scope:
        logits = convert_to_tensor(logits)
        labels = _without_column(labels, logits)
        weights = _without_column(weights, logits, parameter_dtype(logits.dtype))
        losses = cross_entropy.sparse_softmax_cross_entropy_with_logits(
            labels=labels, logits=logits
        )
        return compute_weighted_loss(losses, weights, scope, loss_collection, reduction)


def _without_column(value: TensorLike, logits: Tensor, dtype: dtypes.DType | None = None) -> Tensor:
    x = convert_to_tensor(value, preferred_dtype=dtype)
    if x.shape.ndims == 1 and logits.shape.ndims is None:  # It is a batch, and keeps its shape.
        return x
    return cross_entropy.without_column(x, logits, more=0)


def add_loss(loss: Tensor, loss_collection: Hashable = GraphKeys.LOSSES) -> None:
    """Collect a loss. Eager mode makes a new one in each step, and so collects none."""
    if loss_collection:
        current_mode().responsible_for([loss]).store.add_step_result(loss_collection, loss)


def get_losses(
    scope: str | None = None, loss_collection: Hashable = GraphKeys.LOSSES
) -> list[Tensor]:
    """Return the collected losses. That is an error in eager mode, once it has skipped one."""
    return get_collection(loss_collection, scope)


def get_regularization_losses(scope: str | None = None) -> list[Tensor]:
    """Return the regularizers' losses, for the variables' present values."""
    return get_collection(GraphKeys.REGULARIZATION_LOSSES, scope)


def get_regularization_loss(
    scope: str | None = None, name: str = "total_regularization_loss"
) -> Tensor:
    """Return the sum of the regularizers' losses, or zero."""
    losses = get_regularization_losses(scope)
    return add_n(losses, name) if losses else constant(0.0)


def get_total_loss(
    add_regularization_losses: bool = True, name: str = "total_loss", scope: str | None = None
) -> Tensor:
    """Return the sum of a graph's collected losses."""
    regularization = get_regularization_losses(scope) if add_regularization_losses else []
    return add_n(get_losses(scope) + regularization, name)
