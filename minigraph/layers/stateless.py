"""Layers without variables: flattening, dropout, and those that shrink or enlarge images."""

from collections.abc import Callable
from typing import Unpack

from minigraph.core.annotations import Integers
from minigraph.core.errors import blame
from minigraph.core.tensor import Operand, ScalarLike, Tensor, TensorLike
from minigraph.layers import arguments
from minigraph.layers.arguments import LayerOptions
from minigraph.layers.base import Layer
from minigraph.ops.control_flow import smart_cond
from minigraph.ops.images import interpolate
from minigraph.ops.joining import tile
from minigraph.ops.pooling import avg_pool, in_format, max_pool
from minigraph.ops.random import dropout
from minigraph.ops.reductions import reduce_mean
from minigraph.ops.shapes import flatten, reshape, size_along, transpose


class _Stateless(Layer):
    has_variables, is_plain_call = False, True


class Flatten(_Stateless):
    """Keeps the batch axis and joins the others, with the channels last."""

    def __init__(
        self,
        data_format: str | None = "channels_last",
        *,
        name: str | None = None,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(name=name, **kwargs)
        self.data_format = arguments.read_data_format("Flatten", data_format)

    def call(self, inputs: Tensor) -> Tensor:
        if self.data_format == "channels_first" and len(inputs.shape) > 2:
            inputs = transpose(inputs, [0, *range(2, len(inputs.shape)), 1])
        return flatten(inputs)


class Dropout(_Stateless):
    """In training, zeroes the share `rate` of the elements, and scales up the rest."""

    setting_names = ("rate", "noise_shape")

    def __init__(
        self,
        rate: ScalarLike = 0.5,
        noise_shape: TensorLike | None = None,
        seed: int | None = None,
        name: str | None = None,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(name=name, **kwargs)
        if not isinstance(rate, Operand) and not 0 <= rate < 1:
            raise blame("Dropout", ValueError(f"the rate must be in [0, 1), but is {rate}"))
        self.rate, self.noise_shape, self.seed = rate, noise_shape, seed
        self.needs_training = isinstance(rate, Operand) or bool(rate > 0)

    def call(self, inputs: Tensor, training: TensorLike = False) -> Tensor:
        return smart_cond(
            False if training is None else training,
            lambda: dropout(inputs, noise_shape=self.noise_shape, seed=self.seed, rate=self.rate),
            lambda: inputs,
        )


class _Pooling2D(_Stateless):
    pool: Callable[..., Tensor]

    def __init__(
        self,
        pool_size: Integers,
        strides: Integers,
        padding: str = "valid",
        data_format: str = "channels_last",
        name: str | None = None,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(name=name, **kwargs)
        layer = type(self).__name__
        self.pool_size = arguments.read_sizes(layer, "pool_size", pool_size)
        self.strides = arguments.read_sizes(layer, "strides", strides)
        self.padding = arguments.read_choice(layer, "padding", padding, "valid", "same")
        self.data_format = arguments.read_data_format(layer, data_format)

    def call(self, inputs: Tensor) -> Tensor:
        padding, layout = self.padding.upper(), arguments.op_format(self.data_format)
        return self.pool(inputs, self.pool_size, self.strides, padding, layout)


class MaxPooling2D(_Pooling2D):
    """Takes the maximum of each window."""

    pool = staticmethod(max_pool)


class AveragePooling2D(_Pooling2D):
    """Takes the mean of each window."""

    pool = staticmethod(avg_pool)


class GlobalAveragePooling2D(_Stateless):
    """Takes each channel's mean over the whole image, which gives `[batch, channels]`."""

    needs_floats = True

    def __init__(
        self,
        data_format: str | None = None,
        keepdims: bool = False,
        name: str | None = None,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(name=name, **kwargs)
        self.data_format = arguments.read_data_format("GlobalAveragePooling2D", data_format)
        self.keepdims = keepdims

    def call(self, inputs: Tensor) -> Tensor:
        _require_images(self, inputs)
        axes = (1, 2) if self.data_format == "channels_last" else (2, 3)
        return reduce_mean(inputs, axes, self.keepdims)


class UpSampling2D(_Stateless):
    """Enlarges images `size` times. "nearest" repeats their pixels, and "bilinear" mixes them."""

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
        self.size = arguments.read_sizes(layer, "size", size)
        self.data_format = arguments.read_data_format(layer, data_format)
        choices = "nearest", "bilinear"
        self.interpolation = arguments.read_choice(layer, "interpolation", interpolation, *choices)
        self.needs_floats = self.interpolation == "bilinear"

    def call(self, inputs: Tensor) -> Tensor:
        _require_images(self, inputs)
        return in_format(arguments.op_format(self.data_format), inputs, self._enlarge)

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
