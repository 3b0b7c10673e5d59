"""Windows that slide over images, and pooling in them.

A loop over the window's positions would be slow in Python. So the kernels loop over the few places
*within* the window, its *taps*, and treat all positions at once. Convolution shares the geometry.
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from minigraph.core.annotations import Integers
from minigraph.core.errors import blame
from minigraph.core.op import Call, define_op
from minigraph.core.spec import FLOAT, LIKE, Array, Size, Spec
from minigraph.core.tensor import Tensor, TensorLike
from minigraph.ops import buffers, rules
from minigraph.ops.logic import keep_where
from minigraph.ops.shapes import transpose
from minigraph.ops.summation import widen

Pair = tuple[int, int]  # Height, width.


class Sliding(NamedTuple):
    """How a window moves. "SAME" pads so that each stride gives an output; "VALID" never pads."""

    strides: Pair
    padding: str
    dilations: Pair = (1, 1)

    def output_size(self, axis: int, image: Size, window: Size) -> Size:
        if image is None or (window is None and self.padding == "VALID"):
            return None
        if self.padding == "VALID":
            image -= ((window or 1) - 1) * self.dilations[axis]
            if image < 1:
                problem = f"a window of {window} is larger than the image; try 'SAME' padding"
                raise ValueError(problem)
        return -(-image // self.strides[axis])


class Windows:
    """All the positions of a window on images of one shape, (batch, height, width, channels)."""

    def __init__(self, shape: tuple[int, ...], window: Pair, sliding: Sliding) -> None:
        self.shape, self.window, self.sliding = shape, window, sliding
        rows, columns = (sliding.output_size(i, shape[i + 1], window[i]) or 0 for i in (0, 1))
        self.size = rows, columns
        reach = [
            (self.size[i] - 1) * sliding.strides[i] + (window[i] - 1) * sliding.dilations[i] + 1
            for i in (0, 1)
        ]
        height, width = (max(reach[i], shape[i + 1]) for i in (0, 1))
        self.padded_shape = (shape[0], height, width, shape[3])
        # Of an odd amount of padding, the extra row goes below and the extra column to the right.
        self.top, self.left = (height - shape[1]) // 2, (width - shape[2]) // 2

    def inside(self, padded: Array) -> Array:
        """Return a view of the images within their padding."""
        return padded[:, self.top : self.top + self.shape[1], self.left : self.left + self.shape[2]]

    def pad(self, images: Array, value: float = 0) -> Array:
        if self.padded_shape == images.shape:
            return images
        padded = buffers.full(self.padded_shape, value, images.dtype)
        self.inside(padded)[...] = images
        return padded

    def patches(self, padded: Array) -> Array:
        """Return a view with the axes (batch, row, column, window row, window column, channel)."""
        batch, row, column, channel = padded.strides
        (down, across), (gap_down, gap_across) = self.sliding.strides, self.sliding.dilations
        strides = (batch, row * down, column * across, row * gap_down, column * gap_across, channel)
        shape = (len(padded), *self.size, *self.window, padded.shape[3])
        return np.ndarray(shape, padded.dtype, padded, 0, strides)

    def taps(self, padded: Array) -> Iterator[Array]:
        """For each place in the window, yield a view of what it sees from every position."""
        for row in self.patches(padded).transpose(3, 4, 0, 1, 2, 5):
            yield from row

    def combine(self, function: np.ufunc, padded: Array) -> Array:
        """Return the sum or the maximum of each window, for `np.add` or `np.maximum`."""
        first, *others = self.taps(padded)
        result = buffers.full(first.shape, first, first.dtype)
        for tap in others:
            function(result, tap, out=result)
        return result


windows_on = functools.lru_cache(256)(Windows)  # For kernels, which meet the same shapes again.


def _spatial_pair(op: str, argument: str, value: Integers | None, data_format: str | None) -> Pair:
    """Return (height, width) from one number, two, or one for each of the four axes."""
    numbers = rules.static_ints(op, argument, value)
    if len(numbers) == 4:
        batch, *rest = numbers
        if (batch, rest.pop(0 if data_format == "NCHW" else -1)) == (1, 1):
            numbers = tuple(rest)
    if len(numbers) not in (1, 2) or min(numbers) < 1:
        problem = f"`{argument}` must be positive, and 1 for the batch and channels, not {value}"
        raise blame(op, ValueError(problem))
    return numbers[0], numbers[-1]


def read_sliding(
    op: str,
    strides: Integers | None,
    padding: str | None,
    data_format: str | None,
    dilations: Integers | None = None,
) -> Sliding:
    """Check the arguments that convolution and pooling share."""
    if data_format is not None:
        rules.require_either(op, "data_format", data_format, "NHWC", "NCHW")
    padding = rules.require_either(op, "padding", padding, "SAME", "VALID")
    steps = _spatial_pair(op, "strides", 1 if strides is None else strides, data_format)
    gaps = _spatial_pair(op, "dilations", 1 if dilations is None else dilations, data_format)
    return Sliding(steps, padding, gaps)


def in_format(data_format: str | None, images: TensorLike, op: Callable[..., Tensor]) -> Tensor:
    """Apply an op that takes the channels last to images in either format."""
    if data_format == "NCHW":
        return transpose(op(transpose(images, (0, 2, 3, 1))), (0, 3, 1, 2))
    return op(images)


# Pooling. Padding never wins a maximum, and does not count in an average.

_MOST_TAPS = 128  # In a window whose sum does not yet drift in float32.


def _pool_rule(images: Spec, *_: Spec, window: Pair, sliding: Sliding) -> Spec:
    batch, *image, channels = rules.with_rank(images, 4, "the input")
    size = [sliding.output_size(axis, image[axis], window[axis]) for axis in (0, 1)]
    return images.with_shape((batch, *size, channels))


@define_op(_pool_rule, FLOAT, name="MaxPool")
def max_pool_op(images: Array, window: Pair, sliding: Sliding) -> Array:
    windows = windows_on(images.shape, window, sliding)
    return windows.combine(np.maximum, windows.pad(images, -np.inf))


@max_pool_op.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return max_pool_gradient(grad, call.input, call.output, **call.attributes)


def _winners(windows: Windows, images: Array, maxima: Array) -> Iterator[Array]:
    """For each place in the window, yield where it holds the first maximum."""
    undecided = np.ones(maxima.shape, bool)
    for tap in windows.taps(windows.pad(images, np.nan)):
        wins = tap == maxima
        wins &= undecided
        undecided ^= wins
        yield wins


@define_op(rules.shaped_like_second, FLOAT, FLOAT, FLOAT)
def max_pool_gradient(
    grad: Array, images: Array, maxima: Array, window: Pair, sliding: Sliding
) -> Array:
    windows = windows_on(images.shape, window, sliding)
    padded = buffers.full(windows.padded_shape, 0, grad.dtype)
    for tap, wins in zip(windows.taps(padded), _winners(windows, images, maxima), strict=True):
        tap += keep_where(wins, grad)
    return buffers.contiguous(windows.inside(padded))


@define_op(_pool_rule, FLOAT, FLOAT, FLOAT)
def pick_at_maxima(x: Array, images: Array, maxima: Array, window: Pair, sliding: Sliding) -> Array:
    windows = windows_on(images.shape, window, sliding)
    pairs = zip(windows.taps(windows.pad(x)), _winners(windows, images, maxima), strict=True)
    return np.ascontiguousarray(sum(keep_where(wins, tap) for tap, wins in pairs))


@max_pool_gradient.gradient
@pick_at_maxima.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    """Each is the other's adjoint."""
    other = pick_at_maxima if call.op is max_pool_gradient else max_pool_gradient
    return other(grad, *call.inputs[1:], **call.attributes)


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
    images = rules.either_name("MaxPool", value=value, input=input)
    sliding = read_sliding("MaxPool", strides, padding, data_format)
    window = _spatial_pair("MaxPool", "ksize", ksize, data_format)
    pool = functools.partial(max_pool_op, window=window, sliding=sliding, name=name)
    return in_format(data_format, images, pool)


@functools.lru_cache(32)
def _counts(windows: Windows, dtype: np.dtype) -> Array:
    """Return how many real pixels the window covers at each position."""
    single = Windows((1, *windows.shape[1:3], 1), windows.window, windows.sliding)
    return single.combine(np.add, single.pad(np.ones(single.shape, dtype)))


@define_op(_pool_rule, FLOAT, name="AvgPool")
def avg_pool_op(images: Array, window: Pair, sliding: Sliding) -> Array:
    windows = windows_on(images.shape, window, sliding)
    wide = widen(images) if math.prod(window) <= _MOST_TAPS else images.astype(np.float64)
    sums = windows.combine(np.add, windows.pad(wide))
    sums /= _counts(windows, sums.dtype)
    return sums.astype(images.dtype, copy=False)


@rules.adjoint_of(avg_pool_op)
@define_op(rules.shaped_like_second, FLOAT, LIKE)
def avg_pool_gradient(grad: Array, like: Array, window: Pair, sliding: Sliding) -> Array:
    windows, wide = windows_on(like.shape, window, sliding), widen(grad)
    shares = np.divide(wide, _counts(windows, wide.dtype), out=buffers.like(wide))
    padded = buffers.full(windows.padded_shape, 0, wide.dtype)
    for tap in windows.taps(padded):
        tap += shares
    return buffers.contiguous(windows.inside(padded)).astype(grad.dtype, copy=False)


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
    images = rules.either_name("AvgPool", value=value, input=input)
    sliding = read_sliding("AvgPool", strides, padding, data_format)
    window = _spatial_pair("AvgPool", "ksize", ksize, data_format)
    pool = functools.partial(avg_pool_op, window=window, sliding=sliding, name=name)
    return in_format(data_format, images, pool)
