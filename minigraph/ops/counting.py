"""Counting elements, and pairs of labels."""

from minigraph.annotations import Integers
from minigraph.core import dtypes
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.dtypes import DTypeLike
from minigraph.core.errors import blame
from minigraph.core.scopes import name_scope
from minigraph.core.spec import merge
from minigraph.core.tensor import Tensor, TensorLike
from minigraph.ops.arguments import either_name
from minigraph.ops.arithmetic import maximum
from minigraph.ops.constants import ones_like
from minigraph.ops.identity import cast, identity
from minigraph.ops.joining import stack
from minigraph.ops.reductions import reduce_max, reduce_sum
from minigraph.ops.scattering import scatter_nd
from minigraph.ops.shapes import squeeze


def count_nonzero(
    input_tensor: TensorLike | None = None,
    axis: Integers | None = None,
    keepdims: bool | None = None,
    dtype: DTypeLike = dtypes.int64,
    name: str | None = None,
    reduction_indices: Integers | None = None,
    keep_dims: bool | None = None,
    input: TensorLike | None = None,
) -> Tensor:
    """Count the elements that are not zero along one axis, a list of them, or all."""
    x = either_name("count_nonzero", input_tensor=input_tensor, input=input)
    with name_scope(name, "count_nonzero", [x]) as scope:
        ones = cast(cast(x, dtypes.bool), dtypes.int64)
        count = reduce_sum(ones, axis, keepdims, None, reduction_indices, keep_dims)
        return identity(cast(count, dtype), scope)


def confusion_matrix(
    labels: TensorLike,
    predictions: TensorLike,
    num_classes: TensorLike | None = None,
    dtype: DTypeLike = dtypes.int32,
    name: str | None = None,
    weights: TensorLike | None = None,
) -> Tensor:
    """Count at `[i, j]` the examples with the label `i` and the prediction `j`, or their weights.

    Unless `num_classes` is given, the largest class that occurs is the last.
    """
    with name_scope(name, "confusion_matrix", [labels, predictions, num_classes, weights]) as scope:
        labels, predictions = _as_classes(labels), _as_classes(predictions)
        weights = ones_like(labels) if weights is None else convert_to_tensor(weights)
        try:
            shape = merge(labels.spec.shape, predictions.spec.shape, "the labels and predictions")
            merge(shape, weights.spec.shape, "the shapes of the labels and the weights")
        except ValueError as error:
            raise blame("confusion_matrix", error) from None
        pairs = stack([labels, predictions], -1)
        if num_classes is None:
            num_classes = maximum(reduce_max(pairs), -1) + 1
        return scatter_nd(pairs, cast(weights, dtype), [num_classes, num_classes], scope)


def _as_classes(x: TensorLike) -> Tensor:
    """A column counts as a vector."""
    classes = cast(x, dtypes.int64)
    return squeeze(classes, 1) if (classes.spec.shape or ())[1:] == (1,) else classes
