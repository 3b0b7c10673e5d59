"""Looking rows up in a large table, and the losses that score only a few of its rows.

A table may be a partitioned variable, which is why these are not among the ops.
"""

from collections.abc import Sequence

import numpy as np

from minigraph.core import dtypes
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.errors import blame
from minigraph.core.scopes import name_scope
from minigraph.core.spec import compatible
from minigraph.core.tensor import Operand, Tensor, TensorLike
from minigraph.ops import cross_entropy
from minigraph.ops.clipping import clip_by_norm
from minigraph.ops.constants import ones_like, range_, zeros_like
from minigraph.ops.gathering import boolean_mask, gather, unsorted_segment_sum
from minigraph.ops.identity import cast, stop_gradient
from minigraph.ops.joining import concat
from minigraph.ops.logic import equal, select
from minigraph.ops.matmul import matmul
from minigraph.ops.random import log_uniform_candidate_sampler as sample
from minigraph.ops.reductions import cumsum, reduce_any, reduce_prod, reduce_sum
from minigraph.ops.shapes import reshape, reshape_like, shape, size
from minigraph.ops.unary import log
from minigraph.variables.partitioned import PartitionedVariable


def embedding_lookup(
    params: TensorLike,
    ids: TensorLike,
    partition_strategy: str = "mod",
    name: str | None = None,
    validate_indices: bool = True,
    max_norm: TensorLike | None = None,
) -> Tensor:
    """Return the rows `ids` of a table, each cut to the length `max_norm` if that is given.

    A table in `n` parts holds row `i` in part `i % n` ("mod"), or its rows in order ("div").
    """
    if partition_strategy not in ("mod", "div"):
        raise blame("embedding_lookup", ValueError("partition_strategy is 'mod' or 'div'"))
    if getattr(params, "axis", 0):
        raise blame("embedding_lookup", ValueError("the table must be partitioned along axis 0"))
    parts = list(params) if isinstance(params, (list, tuple, PartitionedVariable)) else [params]
    with name_scope(name, "embedding_lookup", [parts, ids]):
        tables = [part if isinstance(part, Operand) else convert_to_tensor(part) for part in parts]
        rows = _gather_from_parts(tables, ids, partition_strategy)
        if max_norm is None:
            return rows
        vectors = reshape(rows, [size(ids), reduce_prod(shape(tables[0])[1:])])
        return reshape_like(clip_by_norm(vectors, max_norm, [1]), rows)


def _gather_from_parts(parts: Sequence[Operand], ids: TensorLike, strategy: str) -> Tensor:
    if len(parts) == 1:
        return gather(parts[0], ids)
    flat = cast(reshape(ids, [-1]), dtypes.int64)
    if strategy == "mod":
        owners, rows = flat % len(parts), flat // len(parts)
    else:
        starts = cumsum([shape(part, out_type=dtypes.int64)[0] for part in parts], exclusive=True)
        owners = reduce_sum(cast(flat[:, None] >= starts[1:], dtypes.int64), 1)
        rows = flat - gather(starts, owners)
    masks = [equal(owners, number) for number in range(len(parts))]
    found = [gather(parts[number], boolean_mask(rows, mask)) for number, mask in enumerate(masks)]
    # The rows are now grouped by part. Put each back where its id stood.
    positions = range_(size(flat))
    origins = concat([boolean_mask(positions, mask) for mask in masks], 0)
    places = unsorted_segment_sum(positions, origins, size(flat))
    return gather(concat(found, 0), reshape_like(places, ids))


def nce_loss(
    weights: TensorLike,
    biases: TensorLike,
    labels: TensorLike,
    inputs: TensorLike,
    num_sampled: int,
    num_classes: int,
    num_true: int = 1,
    sampled_values: Sequence[TensorLike] | None = None,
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
        drawn = sampled_values or sample(labels, num_true, num_sampled, True, num_classes)
        logits, targets = _logits_and_targets(
            weights, biases, labels, inputs, drawn, remove_accidental_hits, partition_strategy
        )
        targets /= num_true
        losses = cross_entropy.sigmoid_cross_entropy_with_logits(labels=targets, logits=logits)
        return reduce_sum(losses, 1)


def sampled_softmax_loss(
    weights: TensorLike,
    biases: TensorLike,
    labels: TensorLike,
    inputs: TensorLike,
    num_sampled: int,
    num_classes: int,
    num_true: int = 1,
    sampled_values: Sequence[TensorLike] | None = None,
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
        drawn = sampled_values or sample(labels, num_true, num_sampled, True, num_classes, seed)
        logits, targets = _logits_and_targets(
            weights, biases, labels, inputs, drawn, remove_accidental_hits, partition_strategy
        )
        return cross_entropy.softmax_cross_entropy_with_logits_v2(targets / num_true, logits)


def _read_labels(subject: str, labels: TensorLike, num_true: int) -> Tensor:
    ids = cast(labels, dtypes.int64)
    if not compatible(ids.spec.shape, (None, num_true)):
        problem = f"`labels` must have the shape [batch, {num_true}], not {ids.shape}"
        raise blame(subject, ValueError(problem))
    return ids


def _logits_and_targets(
    weights: TensorLike,
    biases: TensorLike,
    labels: Tensor,
    inputs: TensorLike,
    candidates: Sequence[TensorLike],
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
    true.set_shape([labels.shape[0], None])
    if remove_accidental_hits:  # A drawn class that is true for an example must not count as false.
        hits = reduce_any(equal(labels[:, :, None], sampled), 1)
        drawn = select(hits, np.finfo(drawn.dtype.numpy).min / 2, drawn)
    return concat([true, drawn], 1), concat([ones_like(true), zeros_like(drawn)], 1)
