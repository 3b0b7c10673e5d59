"""The usual mistakes with a cross-entropy's labels and logits, and what to say about each."""

from typing import Any

import numpy as np

from minigraph.advice import warn_once
from minigraph.core.tensor import Operand, Tensor
from minigraph.ops.activations import latest_softmax


def warn_of_second_softmax(logits: Any) -> None:
    if any(latest() is logits for latest in latest_softmax):
        warn_once(
            "these logits have been through a softmax, and the loss applies another, which makes "
            "learning slow. Leave the softmax out of the model's last layer"
        )


def warn_of_one_column(labels: Tensor, logits: Tensor, axis: int) -> None:
    """A column of class numbers broadcasts over the classes, where nobody means it to."""
    given, wanted = labels.spec.shape, logits.spec.shape
    if axis == -1 and given and wanted and given[-1] == 1 and wanted[-1] not in (1, None):
        warn_once(
            f"labels of the shape {given} are repeated for each of the {wanted[-1]} classes. For "
            "class numbers, use sparse_softmax_cross_entropy, or pass one_hot(labels, classes)"
        )


def explain_labels(labels: Any, logits: Any, sparse: bool) -> str:
    """Say why a cross-entropy may have refused these inputs."""
    try:
        labels, logits = (x if isinstance(x, Operand) else np.asarray(x) for x in (labels, logits))
        extra_axes = len(logits.shape) - len(labels.shape)
    except (TypeError, ValueError):
        return ""
    labels_float, logits_float = ("float" in x.dtype.name for x in (labels, logits))
    if extra_axes < 0 or (labels_float and not logits_float):
        return "Are the arguments swapped? The order is the labels first, then the logits"
    if sparse and extra_axes == 0:
        return (
            "This loss takes one class number for each example. For one-hot labels, use "
            "softmax_cross_entropy, or pass argmax(labels, -1)"
        )
    if sparse and labels_float:
        return 'The labels are class numbers: pass cast(labels, "int32")'
    if not sparse and extra_axes == 1:
        return (
            "This loss takes one-hot labels. For class numbers, use "
            "sparse_softmax_cross_entropy, or pass one_hot(labels, classes)"
        )
    return ""
