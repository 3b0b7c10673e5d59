"""Pooling. Padding never wins a maximum, and does not count in an average."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from minigraph.annotations import Integers
from minigraph.core.kinds import FLOAT, LIKE
from minigraph.core.op import Call, Op, define_op
from minigraph.core.spec import Array, Spec
from minigraph.core.tensor import Tensor, TensorLike
from minigraph.ops import buffers
from minigraph.ops.arguments import either_name
from minigraph.ops.masking import keep_where
from minigraph.ops.rules import shaped_like_second, with_rank
from minigraph.ops.summation import widen
from minigraph.ops.windows import Pair, Sliding, Windows, in_format, read_sliding, spatial_pair

_MOST_TAPS = 128  # In a window whose sum does not yet drift in float32.


def _pool_rule(images: Spec, *_: Spec, window: Pair, sliding: Sliding) -> Spec:
    batch, *image, channels = with_rank(images, 4, "the input")
    size = [sliding.output_size(axis, image[axis], window[axis]) for axis in (0, 1)]
    return images.with_shape((batch, *size, channels))


def _pool(
    op: Op, images: Any, ksize: Any, strides: Any, padding: str, data_format: str, name: Any
) -> Tensor:
    sliding = read_sliding(op.name, strides, padding, data_format)
    window = spatial_pair(op.name, "ksize", ksize, data_format)
    return in_format(
        data_format, images, lambda x: op(x, window=window, sliding=sliding, name=name)
    )


@define_op(_pool_rule, FLOAT)
def _max_pool(images: Array, window: Pair, sliding: Sliding) -> Array:
    windows = Windows(images.shape, window, sliding)
    first, *others = windows.taps(windows.pad(images, -np.inf))
    maxima = buffers.full(first.shape, first, first.dtype)
    for tap in others:
        np.maximum(maxima, tap, out=maxima)
    return maxima


@_max_pool.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return _max_pool_gradient(grad, call.input, call.output, **call.attributes)


def max_pool(
    value: TensorLike | None = None,
    ksize: Integers | None = None,
    strides: Integers | None = None,
    padding: str = "",
    data_format: str = "NHWC",
    name: str | None = None,
    input: TensorLike | None = None,
) -> Tensor:
    """Return the maximum of each window. Of tied elements, the first gets the gradient."""
    images = either_name("MaxPool", value=value, input=input)
    return _pool(_max_pool, images, ksize, strides, padding, data_format, name)


def _winners(windows: Windows, images: Array, maxima: Array) -> Iterator[Array]:
    """For each place in the window, yield where it holds the first maximum."""
    undecided = np.ones(maxima.shape, bool)
    for tap in windows.taps(windows.pad(images, np.nan)):
        wins = tap == maxima
        wins &= undecided
        undecided ^= wins
        yield wins


@define_op(shaped_like_second, FLOAT, FLOAT, FLOAT)
def _max_pool_gradient(
    grad: Array, images: Array, maxima: Array, window: Pair, sliding: Sliding
) -> Array:
    windows = Windows(images.shape, window, sliding)
    padded = buffers.full(windows.padded_shape, 0, grad.dtype)
    for tap, wins in zip(windows.taps(padded), _winners(windows, images, maxima), strict=True):
        tap += keep_where(wins, grad)
    return buffers.contiguous(windows.inside(padded))


@_max_pool_gradient.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return _pick_at_maxima(grad, *call.inputs[1:], **call.attributes)


@define_op(_pool_rule, FLOAT, FLOAT, FLOAT)
def _pick_at_maxima(
    x: Array, images: Array, maxima: Array, window: Pair, sliding: Sliding
) -> Array:
    windows = Windows(images.shape, window, sliding)
    pairs = zip(windows.taps(windows.pad(x)), _winners(windows, images, maxima), strict=True)
    return np.ascontiguousarray(sum(keep_where(wins, tap) for tap, wins in pairs))


@_pick_at_maxima.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return _max_pool_gradient(grad, *call.inputs[1:], **call.attributes)


def _counts(windows: Windows, dtype: Any) -> Array:
    """Return how many real pixels the window covers at each position."""
    single = Windows((1, *windows.shape[1:3], 1), windows.window, windows.sliding)
    return functools.reduce(np.add, single.taps(single.pad(np.ones(single.shape, dtype))))


@define_op(_pool_rule, FLOAT)
def _avg_pool(images: Array, window: Pair, sliding: Sliding) -> Array:
    windows = Windows(images.shape, window, sliding)
    wide = widen(images) if math.prod(window) <= _MOST_TAPS else images.astype(np.float64)
    sums = functools.reduce(np.add, windows.taps(windows.pad(wide)))
    return np.ascontiguousarray(sums / _counts(windows, sums.dtype), images.dtype)


@_avg_pool.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return _avg_pool_gradient(grad, call.input, **call.attributes)


def avg_pool(
    value: TensorLike | None = None,
    ksize: Integers | None = None,
    strides: Integers | None = None,
    padding: str = "",
    data_format: str = "NHWC",
    name: str | None = None,
    input: TensorLike | None = None,
) -> Tensor:
    """Return the mean of each window."""
    images = either_name("AvgPool", value=value, input=input)
    return _pool(_avg_pool, images, ksize, strides, padding, data_format, name)


@define_op(shaped_like_second, FLOAT, LIKE)
def _avg_pool_gradient(grad: Array, like: Array, window: Pair, sliding: Sliding) -> Array:
    windows, wide = Windows(like.shape, window, sliding), widen(grad)
    shares, padded = wide / _counts(windows, wide.dtype), np.zeros(windows.padded_shape, wide.dtype)
    for tap in windows.taps(padded):
        tap += shares
    return np.ascontiguousarray(windows.inside(padded), grad.dtype)


@_avg_pool_gradient.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return _avg_pool(grad, **call.attributes)
