"""Random ops. They draw, in the order they run, from one stream for each op type and op seed.

So the numbers do not depend on how a graph numbers its nodes, and both modes get the same ones.
"""

import operator
from typing import Any, NamedTuple

import numpy as np

from minigraph.core import dtypes, spec
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.dtypes import DType, DTypeLike, as_dtype
from minigraph.core.errors import blame
from minigraph.core.hints import refusing
from minigraph.core.mode import current_mode, use_mode_of
from minigraph.core.op import Effect, define_op
from minigraph.core.resources import Resources, new_stream
from minigraph.core.spec import BOOL, FLOAT, INDEX, LIKE, NUMBER, SIZES, Array, Spec
from minigraph.core.tensor import Operand, ScalarLike, Tensor, TensorLike
from minigraph.ops.arithmetic import add
from minigraph.ops.gathering import gather
from minigraph.ops.logic import zero_or_product
from minigraph.ops.rules import broadcast_shapes, size_in, sizes_in, static_int, with_rank
from minigraph.ops.shapes import expand_dims, known_like, reshape_like
from minigraph.ops.shapes import shape as shape_of

RANDOM_OP: dict[str, Any] = {
    "effects": Effect.RANDOM,
    "uses_resources": True,
    "plain_attributes": False,
    "differentiable": False,
}


def set_random_seed(seed: int | None) -> None:
    """Make the default graph's random numbers repeatable, in its sessions and its eager mode."""
    current_mode().root.seed = None if seed is None else operator.index(seed)


class InitializerSeed:
    """A stream for one call of an initializer, which the modes run at different moments."""

    def __init__(self, op_seed: int | None) -> None:
        seed = current_mode().store.seed
        number = next(seed.initializer_numbers)
        self.graph_seed, self.name = seed.value, None
        if op_seed is not None:
            self.name = f"initializer with seed {op_seed}"
        elif seed.value is not None:
            self.name = f"initializer {number}"


Seed = int | InitializerSeed | None


def stream_for(op: str, seed: Seed, resources: Resources) -> Any:
    if isinstance(seed, InitializerSeed):
        return resources.get_or_create(seed, lambda: new_stream(seed.graph_seed, seed.name))
    return resources.stream(op, seed)


# Numbers

_sizes_in_one_list = refusing(
    lambda *args: all(type(x) is int and x > 0 for x in args),
    "the second argument is no size. For a matrix, write [{0}, {1}]; for a vector, [{0}]",
)


def _draw_rule(shape: Spec, dtype: DType, seed: Seed) -> Spec:
    if not dtype.is_floating:
        raise TypeError(f"draws floating-point numbers, not {dtype}")
    return Spec(dtype, sizes_in(shape))


def _drawn_as(dtype: DType) -> type[np.float32 | np.float64]:
    return np.float64 if dtype is dtypes.float64 else np.float32


@define_op(_draw_rule, SIZES, name="RandomNormal", **RANDOM_OP)
def random_normal_op(shape: Array, dtype: DType, seed: Seed, resources: Resources) -> Array:
    stream = stream_for("RandomNormal", seed, resources)
    return stream.standard_normal(shape.tolist(), _drawn_as(dtype)).astype(dtype.numpy, copy=False)


@_sizes_in_one_list
def random_normal(
    shape: TensorLike,
    mean: TensorLike = 0.0,
    stddev: TensorLike = 1.0,
    dtype: DTypeLike = dtypes.float32,
    seed: Seed = None,
    name: str | None = None,
) -> Tensor:
    """Draw from a normal distribution."""
    with use_mode_of([shape, mean, stddev]):
        sample = random_normal_op(shape, dtype=as_dtype(dtype, "RandomNormal"), seed=seed)
        return add(sample * stddev, mean, name or "random_normal")


@define_op(_draw_rule, SIZES, name="TruncatedNormal", **RANDOM_OP)
def truncated_normal_op(shape: Array, dtype: DType, seed: Seed, resources: Resources) -> Array:
    stream = stream_for("TruncatedNormal", seed, resources)
    sample = stream.standard_normal(shape.tolist(), _drawn_as(dtype))
    outside = np.flatnonzero(abs(sample) > 2)
    while outside.size:
        sample.flat[outside] = again = stream.standard_normal(outside.size, sample.dtype)
        outside = outside[abs(again) > 2]
    return sample.astype(dtype.numpy, copy=False)


@_sizes_in_one_list
def truncated_normal(
    shape: TensorLike,
    mean: TensorLike = 0.0,
    stddev: TensorLike = 1.0,
    dtype: DTypeLike = dtypes.float32,
    seed: Seed = None,
    name: str | None = None,
) -> Tensor:
    """Draw from a normal distribution, and again where a value is over two deviations out."""
    with use_mode_of([shape, mean, stddev]):
        sample = truncated_normal_op(shape, dtype=as_dtype(dtype, "TruncatedNormal"), seed=seed)
        return add(sample * stddev, mean, name or "truncated_normal")


@define_op(_draw_rule, SIZES, name="RandomUniform", **RANDOM_OP)
def random_uniform_op(shape: Array, dtype: DType, seed: Seed, resources: Resources) -> Array:
    sample = stream_for("RandomUniform", seed, resources).random(shape.tolist(), _drawn_as(dtype))
    if dtype is dtypes.float16:  # Rounding to the nearest could give 1.
        return (np.floor(sample * 2048) / 2048).astype(np.float16)
    return sample


def _integers_rule(shape: Spec, low: Spec, high: Spec, seed: Seed) -> Spec:
    with_rank(low, 0, "minval")
    with_rank(high, 0, "maxval")
    return low.with_shape(sizes_in(shape))


@define_op(_integers_rule, SIZES, NUMBER, NUMBER, **RANDOM_OP)
def random_integers(
    shape: Array, low: Array, high: Array, seed: Seed, resources: Resources
) -> Array:
    stream = stream_for("RandomIntegers", seed, resources)
    return stream.integers(low, high, shape.tolist(), low.dtype)


@_sizes_in_one_list
def random_uniform(
    shape: TensorLike,
    minval: TensorLike = 0,
    maxval: TensorLike | None = None,
    dtype: DTypeLike = dtypes.float32,
    seed: Seed = None,
    name: str | None = None,
) -> Tensor:
    """Draw evenly from [minval, maxval). For floats, `maxval` is 1 unless given."""
    with use_mode_of([shape, minval, maxval]):
        low, name = convert_to_tensor(minval, dtype), name or "random_uniform"
        if low.dtype.is_floating:
            width = (1 if maxval is None else maxval) - low
            return add(random_uniform_op(shape, dtype=low.dtype, seed=seed) * width, low, name)
        if maxval is None:
            raise blame("random_uniform", ValueError("integers need a `maxval`"))
        return random_integers(shape, low, maxval, seed=seed, name=name)


# Shuffling and dropout


@define_op(lambda count, seed: Spec(dtypes.int64, sizes_in(count)), SIZES, **RANDOM_OP)
def _random_permutation(count: Array, seed: Seed, resources: Resources) -> Array:
    numbers = np.arange(int(count), dtype=np.int64)  # In a browser, NumPy's default is int32.
    return stream_for("RandomPermutation", seed, resources).permutation(numbers)


def random_shuffle(value: TensorLike, seed: Seed = None, name: str | None = None) -> Tensor:
    """Return the rows in a random order."""
    value = convert_to_tensor(value)
    if value.shape.ndims:
        return gather(value, _random_permutation(shape_of(value)[0], seed=seed), name=name)
    rows = expand_dims(value, -1)  # It may be a scalar, which counts as one row.
    order = _random_permutation(shape_of(rows)[0], seed=seed)
    return reshape_like(gather(rows, order), value, name=name)


def _dropout_rule(x: Spec, keep: Spec, noise: Spec, seed: Seed) -> Spec:
    with_rank(keep, 0, "the probability")
    if not spec.compatible(broadcast_shapes(x.shape, sizes_in(noise)), x.shape):
        raise ValueError(f"the noise_shape {sizes_in(noise)} does not broadcast to {x.shape}")
    return Spec(dtypes.bool, sizes_in(noise))


def require_probability(keep: Array) -> None:
    if not 0 < keep <= 1:
        raise ValueError(f"the probability of keeping must be in (0, 1], but is {keep}")


@define_op(_dropout_rule, LIKE, FLOAT, SIZES, **RANDOM_OP)
def dropout_mask(x: Array, keep: Array, noise: Array, seed: Seed, resources: Resources) -> Array:
    require_probability(keep)
    sample = stream_for("Dropout", seed, resources).random(noise.tolist(), np.float32)
    return np.asarray(sample < keep)


def _scale_rule(mask: Spec, keep: Spec) -> Spec:
    return keep.with_shape(broadcast_shapes(mask.shape, keep.shape))


@define_op(_scale_rule, BOOL, FLOAT, differentiable=False, elementwise=True)
def dropout_scale(mask: Array, keep: Array) -> Array:
    """An op of its own, so that `recompute_grad` need keep only the mask, a byte an element."""
    return mask * (1 / keep)


@refusing(
    lambda x, share, *_: not (share is None or (isinstance(share, float) and share == 0.5)),
    "write `rate=` for the share that is dropped, or `keep_prob=` for the share that is kept",
)
def dropout(
    x: TensorLike,
    keep_prob: ScalarLike | None = None,
    noise_shape: TensorLike | None = None,
    seed: int | None = None,
    name: str | None = None,
    rate: ScalarLike | None = None,
) -> Tensor:
    """Zero elements at random, and scale the rest up. Name `rate`, or `keep_prob = 1 - rate`."""
    given = rate if keep_prob is None else keep_prob
    if given is None or (keep_prob is not None and rate is not None):
        raise blame("dropout", ValueError("give either `keep_prob` or `rate`"))
    with use_mode_of([x, keep_prob, rate]):
        x = convert_to_tensor(x)
        if not isinstance(given, Operand) and not 0 < (given if rate is None else 1 - given) <= 1:
            problem = f"needs keep_prob in (0, 1] or rate in [0, 1), but got {given}"
            raise blame("dropout", ValueError(problem))
        keep = convert_to_tensor(given, x.dtype)
        sizes = shape_of(x)
        if isinstance(noise_shape, (list, tuple)):
            noise_shape = [sizes[i] if size is None else size for i, size in enumerate(noise_shape)]
        keep = 1 - keep if keep_prob is None else keep
        mask = dropout_mask(x, keep, sizes if noise_shape is None else noise_shape, seed=seed)
        y = zero_or_product(dropout_scale(mask, keep), x, name=name or "dropout")
        return known_like(y, x)


# Drawing classes at random: by their logits, or by their rank in a vocabulary


def _multinomial_rule(logits: Spec, count: Spec, dtype: DType, seed: Seed) -> Spec:
    if dtype not in (dtypes.int32, dtypes.int64):
        raise TypeError(f"draws int32 or int64, not {dtype}")
    return Spec(dtype, (with_rank(logits, 2, "the logits")[0], size_in(count, "num_samples")))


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
    classes = [row.searchsorted(each, side="right") for row, each in zip(ends, points, strict=True)]
    return np.array(classes, dtype.numpy).reshape(points.shape)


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
    shape = spec.merge(true.shape, (None, num_true), "the labels' shape and [batch, num_true]")
    if min(count, classes) < 1 or (unique and count > classes):
        raise ValueError(f"cannot draw {count}{' distinct' * unique} classes out of {classes}")
    drawn = Spec(dtypes.int64, (count,))
    return [drawn, Spec(dtypes.float32, shape), Spec(dtypes.float32, drawn.shape)]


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
    counts = {
        "num_true": static_int(op.name, "num_true", num_true),
        "count": static_int(op.name, "num_sampled", num_sampled),
        "classes": static_int(op.name, "range_max", range_max),
    }
    return Candidates(*op(true_classes, **counts, unique=bool(unique), seed=seed, name=name))
