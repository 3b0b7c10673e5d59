"""Layers without variables that change the height and width of images."""

from typing import Unpack

from minigraph.annotations import Integers
from minigraph.core.errors import blame
from minigraph.core.tensor import Tensor
from minigraph.layers.arguments import (
    LayerOptions,
    op_format,
    read_choice,
    read_data_format,
    read_pair,
)
from minigraph.layers.base import Layer
from minigraph.ops.joining import tile
from minigraph.ops.reductions import reduce_mean
from minigraph.ops.resizing import interpolate
from minigraph.ops.shapes import reshape, size_along
from minigraph.ops.windows import in_format


class GlobalAveragePooling2D(Layer):
    """Takes each channel's mean over the whole image, which gives `[batch, channels]`."""

    has_variables = False
    needs_floats = True

    def __init__(
        self,
        data_format: str | None = None,
        keepdims: bool = False,
        name: str | None = None,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(name=name, **kwargs)
        self.data_format = read_data_format("GlobalAveragePooling2D", data_format)
        self.keepdims = keepdims

    def call(self, inputs: Tensor) -> Tensor:
        _require_images(self, inputs)
        axes = (1, 2) if self.data_format == "channels_last" else (2, 3)
        return reduce_mean(inputs, axes, self.keepdims)


class UpSampling2D(Layer):
    """Enlarges images `size` times. "nearest" repeats their pixels, and "bilinear" mixes them."""

    has_variables = False

    def __init__(
        self,
        size: Integers = (2, 2),
        data_format: str | None = None,
        interpolation: str = "nearest",
        name: str | None = None,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(name=name, **kwargs)
        layer = "UpSampling2D"
        self.size = read_pair(layer, "size", size)
        self.data_format = read_data_format(layer, data_format)
        self.interpolation = read_choice(
            layer, "interpolation", interpolation, "nearest", "bilinear"
        )
        self.needs_floats = self.interpolation == "bilinear"

    def call(self, inputs: Tensor) -> Tensor:
        _require_images(self, inputs)
        return in_format(op_format(self.data_format), inputs, self._enlarge)

    def _enlarge(self, images: Tensor) -> Tensor:
        batch, height, width, channels = (size_along(images, axis) for axis in range(4))
        down, across = self.size
        size = [height * down, width * across]
        if self.interpolation == "bilinear":
            return interpolate(images, size, half_pixel_centers=True)
        copies = tile(images[:, :, None, :, None], [1, 1, down, 1, across, 1])
        return reshape(copies, [batch, *size, channels])


def _require_images(layer: Layer, inputs: Tensor) -> None:
    if inputs.shape.ndims not in (4, None):
        problem = f"needs images of rank 4, but the input has the shape {inputs.shape}"
        raise blame(f"{type(layer).__name__} {layer.name!r}", ValueError(problem))
    inputs.set_shape([None] * 4)
