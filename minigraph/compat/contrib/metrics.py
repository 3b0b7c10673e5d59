"""`contrib.metrics`, of which minigraph has the accuracy of a single batch."""

import minigraph as mg
from minigraph import Tensor, TensorLike
from minigraph.core.errors import blame

__all__ = ["accuracy"]


def accuracy(
    predictions: TensorLike,
    labels: TensorLike,
    weights: TensorLike | None = None,
    name: str | None = None,
) -> Tensor:
    """The share of right predictions. Unlike `minigraph.metrics`, it has no state."""
    with mg.name_scope(name, "accuracy", [predictions, labels]):
        if (labels := mg.convert_to_tensor(labels)).dtype.is_floating:
            problem = f"needs class numbers as labels, not {labels.dtype.name}; try argmax()"
            raise blame("accuracy", ValueError(problem))
        correct = mg.cast(mg.equal(predictions, labels), mg.float32)
        if weights is None:
            return mg.reduce_mean(correct)
        return mg.reduce_sum(correct * weights) / mg.reduce_sum(mg.ones_like(correct) * weights)
