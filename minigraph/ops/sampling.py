"""Drawing classes at random: by their logits, or by their rank in a vocabulary."""

from typing import NamedTuple

import numpy as np

from minigraph.core import dtypes
from minigraph.core.dtypes import DType, DTypeLike, as_dtype
from minigraph.core.kinds import FLOAT, INDEX, SIZES
from minigraph.core.op import define_op
from minigraph.core.resources import Resources
from minigraph.core.spec import Array, Spec, merge
from minigraph.core.tensor import Tensor, TensorLike
from minigraph.ops.arguments import static_int
from minigraph.ops.random import RANDOM_OP, Seed, stream_for
from minigraph.ops.rules import sizes_in, with_rank


def _multinomial_rule(logits: Spec, count: Spec, dtype: DType, seed: Seed) -> Spec:
    if dtype not in (dtypes.int32, dtypes.int64):
        raise TypeError(f"draws int32 or int64, not {dtype}")
    with_rank(count, 0, "num_samples")
    return Spec(dtype, (with_rank(logits, 2, "the logits")[0], *(sizes_in(count) or (None,))))


@define_op(_multinomial_rule, FLOAT, SIZES, **RANDOM_OP)
def _multinomial(
    logits: Array, count: Array, dtype: DType, seed: Seed, resources: Resources
) -> Array:
    largest = logits.max(1, keepdims=True, initial=-np.inf).astype(np.float64)
    if not np.isfinite(largest).all():
        raise ValueError("each row of logits needs a finite one, and may hold no NaN or +inf")
    # Each class owns a stretch of a line, as long as its probability. Points fall on it evenly.
    ends = np.exp(logits - largest).cumsum(1)
    points = stream_for("Multinomial", seed, resources).random((len(logits), count)) * ends[:, -1:]
    classes = np.empty(points.shape, dtype.numpy)
    for row in range(len(logits)):
        classes[row] = ends[row].searchsorted(points[row], side="right")
    return classes


def multinomial(
    logits: TensorLike,
    num_samples: TensorLike,
    seed: Seed = None,
    name: str | None = None,
    output_dtype: DTypeLike | None = None,
) -> Tensor:
    """Draw `num_samples` classes for each row, with the probabilities `softmax(logits)`."""
    dtype = as_dtype(output_dtype or dtypes.int64, "Multinomial")
    return _multinomial(logits, num_samples, dtype=dtype, seed=seed, name=name)


class Candidates(NamedTuple):
    """Drawn classes, and how often each true class and each drawn one is expected in a draw."""

    sampled_candidates: Tensor
    true_expected_count: Tensor
    sampled_expected_count: Tensor


def _candidates_rule(
    true: Spec, num_true: int, count: int, unique: bool, classes: int, seed: Seed
) -> list[Spec]:
    shape = merge(true.shape, (None, num_true), "the shape of the labels and [batch, num_true]")
    if min(count, classes) < 1 or (unique and count > classes):
        raise ValueError(f"cannot draw {count}{' distinct' * unique} classes out of {classes}")
    return [
        Spec(dtypes.int64, (count,)),
        Spec(dtypes.float32, shape),
        Spec(dtypes.float32, (count,)),
    ]


@define_op(_candidates_rule, INDEX, **RANDOM_OP)
def _log_uniform_candidate_sampler(
    true: Array,
    num_true: int,
    count: int,
    unique: bool,
    classes: int,
    seed: Seed,
    resources: Resources,
) -> list[Array]:
    stream, log_range = stream_for("LogUniformCandidateSampler", seed, resources), np.log1p(classes)
    drawn: list[int] = []
    tries = 0
    while missing := count - len(drawn):
        drawn += (np.expm1(stream.random(missing) * log_range).astype(np.int64) % classes).tolist()
        drawn, tries = list(dict.fromkeys(drawn)) if unique else drawn, tries + missing

    def expected_count(ids: Array) -> Array:
        chance = np.log1p(1 / (ids + 1.0)) / log_range
        # Where repeats were thrown away, it is the chance of coming up in any of the tries.
        expected = chance * count if tries == count else -np.expm1(tries * np.log1p(-chance))
        return expected.astype(np.float32)

    sampled = np.array(drawn, np.int64)
    return [sampled, expected_count(true), expected_count(sampled)]


def log_uniform_candidate_sampler(
    true_classes: TensorLike,
    num_true: int,
    num_sampled: int,
    unique: bool,
    range_max: int,
    seed: Seed = None,
    name: str | None = None,
) -> Candidates:
    """Draw class `c` with the probability `log((c + 2) / (c + 1)) / log(range_max + 1)`.

    That is roughly how often words occur, if they are numbered from the most frequent down.
    """
    op = _log_uniform_candidate_sampler
    return Candidates(
        *op(
            true_classes,
            num_true=static_int(op.name, "num_true", num_true),
            count=static_int(op.name, "num_sampled", num_sampled),
            unique=bool(unique),
            classes=static_int(op.name, "range_max", range_max),
            seed=seed,
            name=name,
        )
    )
