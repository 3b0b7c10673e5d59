"""Layers without variables that change the height and width of images."""

from typing import Unpack

from minigraph.core.errors import blame
from minigraph.core.tensor import Tensor
from minigraph.layers.arguments import LayerOptions, read_data_format
from minigraph.layers.base import Layer
from minigraph.ops.reductions import reduce_mean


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


def _require_images(layer: Layer, inputs: Tensor) -> None:
    if inputs.shape.ndims not in (4, None):
        problem = f"needs images of rank 4, but the input has the shape {inputs.shape}"
        raise blame(f"{type(layer).__name__} {layer.name!r}", ValueError(problem))
    inputs.set_shape([None] * 4)
