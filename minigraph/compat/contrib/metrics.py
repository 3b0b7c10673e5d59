"""`contrib.metrics`, of which minigraph has the accuracy of a single batch."""

from minigraph.core import dtypes
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.errors import blame
from minigraph.core.scopes import name_scope
from minigraph.core.tensor import Tensor, TensorLike
from minigraph.ops.constants import ones_like
from minigraph.ops.identity import cast
from minigraph.ops.logic import equal
from minigraph.ops.reductions import reduce_mean, reduce_sum

__all__ = ["accuracy"]


def accuracy(
    predictions: TensorLike,
    labels: TensorLike,
    weights: TensorLike | None = None,
    name: str | None = None,
) -> Tensor:
    """The share of right predictions. Unlike `minigraph.metrics`, it has no state."""
    with name_scope(name, "accuracy", [predictions, labels]):
        if (labels := convert_to_tensor(labels)).dtype.is_floating:
            problem = f"needs class numbers as labels, not {labels.dtype.name}; try argmax()"
            raise blame("accuracy", ValueError(problem))
        correct = cast(equal(predictions, labels), dtypes.float32)
        if weights is None:
            return reduce_mean(correct)
        return reduce_sum(correct * weights) / reduce_sum(ones_like(correct) * weights)
