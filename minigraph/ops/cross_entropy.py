"""Cross-entropies, computed from logits: the logarithm of a rounded probability may be infinite.

Labels come as class numbers or as one-hot rows, and the two are easily confused. So this module
also tells the user what was probably meant.
"""

import contextlib
from collections.abc import Iterator

import numpy as np

from minigraph.core import dtypes, spec
from minigraph.core.annotations import Integer
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.errors import advise
from minigraph.core.hints import explaining
from minigraph.core.mode import refuse_mistake, use_mode_of
from minigraph.core.op import Call, Op, define_op
from minigraph.core.spec import FLOAT, INDEX, LIKE, Array, Spec
from minigraph.core.tensor import Operand, Tensor, TensorLike
from minigraph.ops import activations, buffers, rules, shapes
from minigraph.ops.arithmetic import add
from minigraph.ops.constants import ones
from minigraph.ops.identity import cast, stop_gradient
from minigraph.ops.joining import concat
from minigraph.ops.logic import equal, zero_or_product
from minigraph.ops.rules import Gradients
from minigraph.ops.summation import add_up, require_in_range, widen
from minigraph.ops.unary import sigmoid

# The two softmax ops have a second output, the slope of each loss along its logits. It is nearly
# free in the forward pass, and leaves the backward pass one multiplication. At the right class it
# is `p - 1`, which `expm1` gives even if the probability `p` rounds to one.


def _logits_gradient(call: Call, grad: Tensor | None, grad_slope: Tensor | None) -> Tensor:
    axis, terms = call.attributes.get("axis", -1), []
    if grad is not None:
        terms.append(zero_or_product(shapes.expand_dims(grad, axis), call.outputs[1]))
    if grad_slope is not None:  # Only in a second derivative.
        shares = activations.softmax(call.input, axis)
        terms.append(activations.balanced(zero_or_product(grad_slope, shares), shares, axis))
    return terms[0] if len(terms) == 1 else terms[0] + terms[1]


def _dense_rule(logits: Spec, labels: Spec, axis: int) -> list[Spec]:
    shape = spec.merge(logits.shape, labels.shape, "the shapes of the logits and the labels")
    return [logits.with_shape(rules.replace_axis(shape, axis)), logits.with_shape(shape)]


@define_op(_dense_rule, FLOAT, FLOAT, name="SoftmaxCrossEntropy")
def softmax_cross_entropy_op(logits: Array, labels: Array, axis: int) -> list[Array]:
    logs = activations.log_probabilities(logits, axis)
    slope = np.where(labels == 1, np.expm1(logs), np.exp(logs) - labels)
    results = -add_up(zero_or_product.kernel(labels, logs), (axis,)), slope
    return [result.astype(logits.dtype, copy=False) for result in results]


@softmax_cross_entropy_op.gradient
def _(call: Call, grad: Tensor | None, grad_slope: Tensor | None) -> Gradients:
    axis = call.attributes["axis"]

    def for_labels() -> Tensor:
        logs = activations.log_softmax(call.input, axis)
        direct = 0 if grad is None else zero_or_product(shapes.expand_dims(grad, axis), logs)
        total = add(direct, 0 if grad_slope is None else grad_slope)
        return shapes.known_like(-total, call.inputs[1])

    return lambda: _logits_gradient(call, grad, grad_slope), for_labels


def _stretched_rule(labels: Spec, logits: Spec, axis: int | None) -> Spec:
    """Class numbers might broadcast too: a column over the classes, or a vector as one row."""
    if labels.shape is None or logits.shape is None:
        return labels.with_shape(logits.shape)
    sizes = (1,) * (len(logits.shape) - len(labels.shape)) + labels.shape
    if not labels.shape or not spec.compatible(rules.stretchable(sizes), logits.shape):
        raise ValueError(f"labels of the shape {labels.shape} do not fit logits of {logits.shape}")
    if axis is not None:
        rows = rules.replace_axis(logits.shape, axis)
        is_one_each = spec.is_known(rows) and labels.shape == rows
        if is_one_each or (sizes[axis] == 1 and logits.shape[axis] not in (1, None)):
            raise ValueError(f"the labels have the shape {labels.shape}. {_ONE_HOT}")
    return labels.with_shape(spec.merge(rules.stretchable(sizes), logits.shape))


@define_op(_stretched_rule, FLOAT, LIKE, name="BroadcastLabels", changes_only_shape=True)
def stretch_labels(labels: Array, logits: Array, axis: int | None) -> Array:
    return shapes.broadcast_like.kernel(labels, logits)


stretch_labels.gradient(shapes.sum_back)


def softmax_cross_entropy_with_logits_v2(
    labels: TensorLike,
    logits: TensorLike,
    axis: Integer | None = None,
    name: str | None = None,
    dim: Integer | None = None,
) -> Tensor:
    """Return `-sum(labels * log_softmax(logits))`. Each row of labels must add up to one.

    The labels broadcast to the shape of the logits, so `[1, classes]` can serve a whole batch.
    """
    op = softmax_cross_entropy_op
    axis = rules.static_int(op.name, "axis", rules.either_name(op.name, -1, axis=axis, dim=dim))
    with use_mode_of([labels, logits]) as mode:
        logits = convert_to_tensor(logits)
        labels = cast(labels, logits.dtype) if isinstance(labels, Operand) else labels
        with _advising(op, labels, logits):
            labels = convert_to_tensor(labels, logits.dtype)
            if labels.spec.shape != logits.spec.shape or not spec.is_known(logits.spec.shape):
                classes = axis if mode.store.checks_intent else None
                labels = stretch_labels(labels, logits, axis=classes)
            return op(logits, labels, axis=axis, name=name)[0]


@explaining
def softmax_cross_entropy_with_logits(
    *,
    labels: TensorLike,
    logits: TensorLike,
    dim: Integer | None = None,
    name: str | None = None,
    axis: Integer | None = None,
) -> Tensor:
    """Like `softmax_cross_entropy_with_logits_v2`, but the labels get no gradient."""
    labels = stop_gradient(labels) if isinstance(labels, Operand) else labels
    return softmax_cross_entropy_with_logits_v2(labels, logits, axis, name, dim)


def row_by_row_cross_entropy(labels: Tensor, logits: Tensor) -> Tensor:
    """Like `softmax_cross_entropy_with_logits`, for labels that must have the logits' shape."""
    with _advising(softmax_cross_entropy_op, labels, logits):
        return softmax_cross_entropy_op(logits, stop_gradient(labels), axis=-1)[0]


def _sparse_rule(logits: Spec, labels: Spec) -> list[Spec]:
    what = "the shapes of the logits, less their last axis, and labels"
    rows = spec.merge(rules.replace_axis(logits.shape, -1), labels.shape, what)
    return [logits.with_shape(rows), logits.with_shape(logits.shape)]


@define_op(_sparse_rule, FLOAT, INDEX, name="SparseSoftmaxCrossEntropy")
def sparse_softmax_cross_entropy_op(logits: Array, labels: Array) -> list[Array]:
    require_in_range(labels, logits.shape[-1], "label")
    rows = widen(logits).reshape(labels.size, logits.shape[-1] or 1)
    starts = spec.library_of(rows).arange(0, rows.size, rows.shape[1])
    tops, targets = starts + rows.argmax(1), starts + labels.ravel()
    slope = np.subtract(rows, rows.take(tops[:, None]), out=buffers.like(rows))
    flat = slope.ravel()
    chosen = flat[targets]
    np.exp(slope, out=slope)
    flat[tops] -= 1  # The largest power is 1. In the sum, it would round the others away.
    others = add_up(slope, (1,))
    flat[tops] += 1
    slope /= (1 + others)[:, None]
    losses = np.log1p(others) - chosen
    flat[targets] = np.expm1(-losses)
    results = [losses.reshape(labels.shape), slope.reshape(logits.shape)]
    return results if rows.dtype == logits.dtype else [x.astype(logits.dtype) for x in results]


sparse_softmax_cross_entropy_op.gradient(_logits_gradient)


@explaining
def sparse_softmax_cross_entropy_with_logits(
    *, labels: TensorLike, logits: TensorLike, name: str | None = None
) -> Tensor:
    """Return `-log_softmax(logits)[label]` for each row and its label, a class number."""
    with _advising(sparse_softmax_cross_entropy_op, labels, logits):
        return sparse_softmax_cross_entropy_op(logits, labels, name=name)[0]


# One yes-or-no question for each logit


def _sigmoid_rule(logits: Spec, labels: Spec) -> Spec:
    shape = spec.merge(logits.shape, labels.shape, "the shapes of logits and labels")
    return logits.with_shape(shape)


@define_op(_sigmoid_rule, FLOAT, FLOAT)
def sigmoid_cross_entropy(logits: Array, labels: Array) -> Array:
    # A logit costs its size times the label's share on the other side of zero.
    return zero_or_product.kernel((logits > 0) - labels, logits) + np.log1p(np.exp(-np.abs(logits)))


@sigmoid_cross_entropy.gradient
def _(call: Call, grad: Tensor) -> Gradients:
    logits, labels = call.inputs
    # The slope is `sigmoid(x) - labels`. Above zero, `1 - sigmoid(-x)` lets a label cancel the 1.
    above = cast(logits > 0, logits.dtype)
    side = 1 - 2 * above
    slope = above - labels + side * sigmoid(side * logits)
    return (
        shapes.known_like(zero_or_product(grad, slope), call.output),
        lambda: shapes.known_like(zero_or_product(-grad, logits), call.output),
    )


@explaining
def sigmoid_cross_entropy_with_logits(
    *, labels: TensorLike, logits: TensorLike, name: str | None = None
) -> Tensor:
    """Return `-labels * log(p) - (1 - labels) * log(1 - p)`, where `p = sigmoid(logits)`."""
    return sigmoid_cross_entropy(logits, labels, name=name)


def weighted_cross_entropy_with_logits(
    labels: TensorLike | None = None,
    logits: TensorLike | None = None,
    pos_weight: TensorLike | None = None,
    name: str | None = None,
    targets: TensorLike | None = None,
) -> Tensor:
    """Like the sigmoid cross-entropy, with its first term multiplied by `pos_weight`."""
    labels = rules.either_name("weighted_cross_entropy_with_logits", labels=labels, targets=targets)
    with use_mode_of([labels, logits, pos_weight]):
        dtype = labels.dtype if isinstance(labels, Operand) else None
        scores = convert_to_tensor(logits, dtype)  # type: ignore[arg-type]  # It refuses None.
        positive = shapes.require_same_shape(convert_to_tensor(labels, scores.dtype), scores)
    return add(
        zero_or_product(positive * pos_weight, activations.softplus(-scores)),
        zero_or_product(1 - positive, activations.softplus(scores)),
        name,
    )


# The usual mistakes with a cross-entropy's labels and logits, and what to say about each.

_ONE_HOT = (
    "This loss takes one-hot labels, with the rank of the logits. For class numbers, use "
    "sparse_softmax_cross_entropy, or pass one_hot(labels, classes)"
)


@contextlib.contextmanager
def _advising(op: Op, labels: TensorLike, logits: TensorLike) -> Iterator[None]:
    """Refuse probabilities for one of the two softmax ops, and explain the errors of the block."""
    if isinstance(logits, Tensor) and logits in activations.softmax_results:
        problem = "these logits have been through a softmax, and the loss applies another"
        refuse_mistake(op.name, f"{problem}. Leave the softmax out of the model's last layer")
    try:
        yield
    except (TypeError, ValueError) as error:
        advise(error, _explain_labels(labels, logits, sparse=op is not softmax_cross_entropy_op))
        raise


def _explain_labels(labels: TensorLike, logits: TensorLike, sparse: bool) -> str:
    """Say why a cross-entropy may have refused these inputs."""
    try:
        given, scores = (x if isinstance(x, Operand) else np.asarray(x) for x in (labels, logits))
        extra_axes = len(scores.shape) - len(given.shape)
    except (TypeError, ValueError):
        return ""
    labels_float, logits_float = ("float" in x.dtype.name for x in (given, scores))
    if extra_axes < 0 or (labels_float and not logits_float):
        return "Are the arguments swapped? The order is the labels first, then the logits"
    if sparse and extra_axes == 0:
        return (
            "This loss takes one class number for each example. For one-hot labels, use "
            "softmax_cross_entropy, or pass argmax(labels, -1)"
        )
    if sparse and labels_float:
        return 'The labels are class numbers: pass cast(labels, "int32")'
    return _ONE_HOT if not sparse and extra_axes == 1 else ""


# A last axis of size one, which losses and metrics overlook: (n, 1) serves for (n,).
#
# Whether there is one follows from the ranks. If a rank is unknown, each run decides.


def without_column(x: Tensor, other: Tensor, more: int = 1) -> Tensor:
    """Drop a last axis of size one, if `x` has `more` axes more than `other`."""
    sizes, others = x.spec.shape, other.spec.shape
    if sizes is not None and sizes[-1:] not in ((1,), (None,)):
        return x
    if sizes is not None and others is not None:
        return shapes.squeeze(x, -1) if len(sizes) == len(others) + more else x
    dropped = cast(equal(shapes.rank(x), shapes.rank(other) + more), dtypes.int32)
    return shapes.reshape(x, shapes.shape(x)[: shapes.rank(x) - dropped])


def with_column(x: Tensor, other: Tensor) -> Tensor:
    """Add a last axis of size one, if `x` is no scalar and has one axis less than `other`."""
    sizes, others = x.spec.shape, other.spec.shape
    if sizes == ():
        return x
    if sizes is not None and others is not None:
        return shapes.expand_dims(x, -1) if len(sizes) + 1 == len(others) else x
    added = cast(equal(shapes.rank(x) + 1, shapes.rank(other)), dtypes.int32)
    return shapes.reshape(x, concat([shapes.shape(x), ones([added], dtypes.int32)], 0))
