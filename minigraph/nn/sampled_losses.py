"""Losses over many classes that score only the true ones and a random few of the others.

They look rows up in tables that may be partitioned, which is why they are not among the ops.
"""

from typing import Any

import numpy as np

from minigraph.core import dtypes
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.errors import blame
from minigraph.core.scopes import name_scope
from minigraph.core.spec import compatible
from minigraph.core.tensor import Tensor, TensorLike
from minigraph.nn.embedding import embedding_lookup
from minigraph.ops.constants import ones_like, zeros_like
from minigraph.ops.cross_entropy import (
    sigmoid_cross_entropy_with_logits,
    softmax_cross_entropy_with_logits_v2,
)
from minigraph.ops.identity import cast, stop_gradient
from minigraph.ops.joining import concat
from minigraph.ops.logic import equal, select
from minigraph.ops.matmul import matmul
from minigraph.ops.reductions import reduce_any, reduce_sum
from minigraph.ops.sampling import log_uniform_candidate_sampler
from minigraph.ops.unary import log


def nce_loss(
    weights: Any,
    biases: Any,
    labels: TensorLike,
    inputs: TensorLike,
    num_sampled: int,
    num_classes: int,
    num_true: int = 1,
    sampled_values: Any = None,
    remove_accidental_hits: bool = False,
    partition_strategy: str = "mod",
    name: str | None = "nce_loss",
) -> Tensor:
    """Return each example's logistic loss for telling its true classes from the drawn ones.

    `weights` is `[classes, features]` and `labels` is `[batch, num_true]`. Classes are drawn by
    `log_uniform_candidate_sampler`, unless `sampled_values` holds the result of another sampler.
    """
    with name_scope(name, "nce_loss", [weights, biases, labels, inputs]):
        labels = _read_labels("nce_loss", labels, num_true)
        if sampled_values is None:
            sampled_values = log_uniform_candidate_sampler(
                labels, num_true, num_sampled, True, num_classes
            )
        logits, targets = _logits_and_targets(
            weights,
            biases,
            labels,
            inputs,
            sampled_values,
            remove_accidental_hits,
            partition_strategy,
        )
        losses = sigmoid_cross_entropy_with_logits(labels=targets / num_true, logits=logits)
        return reduce_sum(losses, 1)


def sampled_softmax_loss(
    weights: Any,
    biases: Any,
    labels: TensorLike,
    inputs: TensorLike,
    num_sampled: int,
    num_classes: int,
    num_true: int = 1,
    sampled_values: Any = None,
    remove_accidental_hits: bool = True,
    partition_strategy: str = "mod",
    name: str | None = "sampled_softmax_loss",
    seed: int | None = None,
) -> Tensor:
    """Return each example's softmax cross-entropy over its true classes and the drawn ones.

    It takes what `nce_loss` takes. It is for training, and tends to be below the full loss.
    """
    with name_scope(name, "sampled_softmax_loss", [weights, biases, labels, inputs]):
        labels = _read_labels("sampled_softmax_loss", labels, num_true)
        if sampled_values is None:
            sampled_values = log_uniform_candidate_sampler(
                labels, num_true, num_sampled, True, num_classes, seed
            )
        logits, targets = _logits_and_targets(
            weights,
            biases,
            labels,
            inputs,
            sampled_values,
            remove_accidental_hits,
            partition_strategy,
        )
        return softmax_cross_entropy_with_logits_v2(targets / num_true, logits)


def _read_labels(subject: str, labels: TensorLike, num_true: int) -> Tensor:
    ids = cast(labels, dtypes.int64)
    if not compatible(ids.spec.shape, (None, num_true)):
        problem = f"`labels` must have the shape [batch, {num_true}], not {ids.shape}"
        raise blame(subject, ValueError(problem))
    return ids


def _logits_and_targets(
    weights: Any,
    biases: Any,
    labels: Tensor,
    inputs: TensorLike,
    candidates: Any,
    remove_accidental_hits: bool,
    strategy: str,
) -> tuple[Tensor, Tensor]:
    """Return the logits of the true classes and then the drawn ones, and ones for the former.

    `logit = inputs @ weights[class] + biases[class] - log(expected count of class)`, where the
    last term makes up for the sampler's preferences.
    """
    sampled, true_counts, sampled_counts = map(stop_gradient, candidates)
    sampled = cast(sampled, dtypes.int64)

    def offset(ids: Tensor, counts: Tensor) -> Tensor:
        bias = embedding_lookup(biases, ids, strategy)
        return bias - cast(log(cast(counts, dtypes.float64)), bias.dtype)

    true_rows = embedding_lookup(weights, labels, strategy)
    inputs = convert_to_tensor(inputs, true_rows.dtype)
    true = matmul(true_rows, inputs[:, :, None])[:, :, 0] + offset(labels, true_counts)
    drawn = matmul(inputs, embedding_lookup(weights, sampled, strategy), transpose_b=True)
    drawn += offset(sampled, sampled_counts)
    if true.shape.ndims is None:
        true.set_shape([labels.shape[0], None])
    if remove_accidental_hits:  # A drawn class that is true for an example must not count as false.
        hits = reduce_any(equal(labels[:, :, None], sampled), 1)
        drawn = select(hits, np.finfo(drawn.dtype.numpy).min / 2, drawn)
    return concat([true, drawn], 1), concat([ones_like(true), zeros_like(drawn)], 1)
