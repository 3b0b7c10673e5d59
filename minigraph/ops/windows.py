"""The geometry of a window that slides over images, for convolution and pooling."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from minigraph.core.errors import blame
from minigraph.core.spec import Array, Size
from minigraph.core.tensor import Tensor, TensorLike
from minigraph.ops import buffers
from minigraph.ops.arguments import static_ints
from minigraph.ops.shapes import transpose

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
                raise ValueError(
                    f"a window of {window} is larger than the image; try 'SAME' padding"
                )
        return -(-image // self.strides[axis])


class Windows:
    """All the positions of a window on images of one shape, (batch, height, width, channels)."""

    def __init__(self, shape: tuple[int, ...], window: Pair, sliding: Sliding) -> None:
        self.shape, self.window, self.sliding = shape, window, sliding
        self.size: Any = tuple(sliding.output_size(i, shape[i + 1], window[i]) for i in (0, 1))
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

    def pad(self, images: Array, value: Any = 0) -> Array:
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
        return np.lib.stride_tricks.as_strided(padded, shape, strides)

    def taps(self, padded: Array) -> Iterator[Array]:
        """For each place in the window, yield a view of what it sees from every position."""
        patches = self.patches(padded)
        for row, column in itertools.product(*map(range, self.window)):
            yield patches[:, :, :, row, column]


def spatial_pair(op: str, argument: str, value: Any, data_format: str | None) -> Pair:
    """Return (height, width) from one number, two, or one for each of the four axes."""
    numbers = static_ints(op, argument, value)
    if len(numbers) == 4:
        batch, *rest = numbers
        if (batch, rest.pop(0 if data_format == "NCHW" else -1)) == (1, 1):
            numbers = tuple(rest)
    if len(numbers) not in (1, 2) or min(numbers) < 1:
        problem = f"`{argument}` must be positive, and 1 for the batch and channels, not {value}"
        raise blame(op, ValueError(problem))
    return numbers[0], numbers[-1]


def read_sliding(
    op: str, strides: Any, padding: Any, data_format: str | None, dilations: Any = None
) -> Sliding:
    """Check the arguments that convolution and pooling share."""
    if data_format not in (None, "NHWC", "NCHW"):
        raise blame(op, ValueError(f"data_format is 'NHWC' or 'NCHW', not {data_format!r}"))
    if not isinstance(padding, str) or padding not in ("SAME", "VALID"):
        raise blame(op, ValueError(f"padding is 'SAME' or 'VALID', not {padding!r}"))
    strides = spatial_pair(op, "strides", 1 if strides is None else strides, data_format)
    dilations = spatial_pair(op, "dilations", 1 if dilations is None else dilations, data_format)
    return Sliding(strides, padding, dilations)


def in_format(data_format: str | None, images: TensorLike, op: Callable[[Any], Tensor]) -> Tensor:
    """Apply an op that takes the channels last to images in either format."""
    if data_format == "NCHW":
        return transpose(op(transpose(images, (0, 2, 3, 1))), (0, 3, 1, 2))
    return op(images)
