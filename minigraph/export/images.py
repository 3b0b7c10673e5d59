"""ONNX for convolution and pooling. It has the channels first, so each op goes between transposes.

A runtime cancels the transposes that meet between two layers.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from minigraph.core.dtypes import float32
from minigraph.core.spec import is_known
from minigraph.export.arithmetic import in_float32, where
from minigraph.export.control_flow import choose, repeat
from minigraph.export.writer import RULES, Value, constant, current_step, node
from minigraph.ops.convolution import conv2d_op, conv2d_transpose_op
from minigraph.ops.pooling import Pair, Sliding, Windows, avg_pool_op, max_pool_op


def _channels_first(kind: str, images: Value, *others: Value, **attributes: Any) -> Value:
    y = node(kind, node("Transpose", images, perm=[0, 3, 1, 2]), *others, **attributes)
    return node("Transpose", y, perm=[0, 2, 3, 1])


def _margins(sizes: Value, window: Pair, sliding: Sliding) -> Value:
    """Return how many rows and columns "SAME" adds. ONNX's `auto_pad` would even take some away."""
    reach = [(size - 1) * gap for size, gap in zip(window, sliding.dilations, strict=True)]
    return node("Max", reach - (sizes - 1) % sliding.strides, 0)


def _fixed_pads(images: Value, window: Pair, sliding: Sliding) -> list[int] | None:
    """Return a node's `pads`, unless they depend on sizes that only the run tells."""
    if sliding.padding == "VALID":
        return [0] * 4
    sizes = (1, 1) if sliding.strides == (1, 1) else images.shape and images.shape[1:3]
    if not is_known(sizes):
        return None
    total = np.subtract(Windows((1, *sizes, 1), window, sliding).padded_shape[1:3], sizes)
    return [*total // 2, *total - total // 2]


def _padded(images: Value, window: Pair, sliding: Sliding, fill: float) -> tuple[Value, list[int]]:
    """Return images and a node's `pads`. One of the two has the padding."""
    if images.shape and 0 in images.shape[1:]:
        raise NotImplementedError("onnxruntime cannot run it on images without pixels")
    if fixed := _fixed_pads(images, window, sliding):
        return images, fixed
    margins = _margins(images.sizes(1, 2), window, sliding)
    pads = node("Concat", margins / 2, margins - margins / 2, axis=0)
    return node("Pad", images, pads, constant(fill, images.dtype), [1, 2]), [0] * 4


def _sizes_of(kernel: Value) -> tuple[Pair, int, int]:
    if not is_known(shape := kernel.shape) or 0 in shape:
        raise NotImplementedError("ONNX needs the kernel's shape to be known, and not empty")
    return (shape[0], shape[1]), shape[2], shape[3]


def _convolve(kind: str, x: Value, kernel: Value, sliding: Sliding, **attributes: Any) -> Value:
    kernel = node("Transpose", in_float32(kernel), perm=[3, 2, 0, 1])
    attributes |= {"strides": sliding.strides, "dilations": sliding.dilations}
    return _channels_first(kind, x, kernel, **attributes)


@RULES(conv2d_op)
def _conv2d(images: Value, kernel: Value, sliding: Sliding) -> Value:
    (window, inputs, outputs), channels = _sizes_of(kernel), images.shape and images.shape[3]
    images, pads = _padded(images, window, sliding, 0)
    if channels:
        return _convolve("Conv", images, kernel, sliding, pads=pads, group=channels // inputs)

    # Only the run tells the number of groups. So each gets a turn, and keeps its own outputs.
    def turn(first: Value, y: Value) -> list[Value]:
        group = node("Slice", images, first, first + inputs, [3])
        is_done = range(outputs) * images.sizes(3) < first * outputs
        return [
            first + inputs,
            where(is_done, y, _convolve("Conv", group, kernel, sliding, pads=pads)),
        ]

    start = [constant([0]), constant(0, float32)]
    return repeat(lambda first, _: first < images.sizes(3), turn, start)[1]


@RULES(conv2d_transpose_op)
def _spread(y: Value, kernel: Value, shape: Value, sliding: Sliding) -> Value:
    """Spread as far as the windows reach. Then crop the padding, and add what none has reached."""
    (window, outputs, _), known = _sizes_of(kernel), current_step().output.spec.shape
    if not (channels := known and known[3]):
        raise NotImplementedError("ONNX needs the channels of its output to be known")
    spread = _convolve("ConvTranspose", y, kernel, sliding, group=channels // outputs)
    sizes = node("Gather", shape, [1, 2])
    before = _margins(sizes, window, sliding) / 2 if sliding.padding == "SAME" else constant([0, 0])
    pads = node("Concat", -before, sizes + before - spread.sizes(1, 2), axis=0)
    return node("Pad", spread, pads, constant(0, y.dtype), [1, 2])


def _pool(kind: str, images: Value, window: Pair, sliding: Sliding, fill: float) -> Value:
    images, pads = _padded(images, window, sliding, fill)
    return _channels_first(kind, images, kernel_shape=window, strides=sliding.strides, pads=pads)


@RULES(max_pool_op)
def _max_pool(images: Value, window: Pair, sliding: Sliding) -> Value:
    """Runtimes overlook NaN and -inf. If there are any, a second pool ranks them as 2 and 0."""
    maxima = _pool("MaxPool", images, window, sliding, -np.inf)

    def repaired() -> list[Value]:
        ranks = where(node("IsNaN", images), 2, (images > -np.inf).cast(float32))
        rank = _pool("MaxPool", replace(ranks, shape=images.shape), window, sliding, 0)
        return [where(rank > 1, np.nan, where(rank < 1, -np.inf, maxima))]

    is_plain = node("ReduceSum", images, keepdims=0) > -np.inf
    return choose(is_plain, [images.dtype], lambda: [maxima], repaired)[0]


@RULES(avg_pool_op)
def _avg_pool(images: Value, window: Pair, sliding: Sliding) -> Value:
    """If the images got padding, it counts in the mean. The mean of ones tells by how much."""
    means = _pool("AveragePool", in_float32(images), window, sliding, 0)
    if _fixed_pads(images, window, sliding):
        return means
    ones = node("Expand", constant(1, float32), node("Concat", images.sizes(1, 2), [1], axis=0))
    return means / _pool("AveragePool", node("Unsqueeze", ones, [0]), window, sliding, 0)
