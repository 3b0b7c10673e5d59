"""Layers without variables."""

from collections.abc import Callable
from typing import Unpack

from minigraph.annotations import Integers
from minigraph.core.errors import blame
from minigraph.core.tensor import Operand, ScalarLike, Tensor, TensorLike
from minigraph.layers.arguments import LayerOptions, op_format, read_choice, read_pair
from minigraph.layers.base import Layer
from minigraph.ops.control_flow import smart_cond
from minigraph.ops.pooling import avg_pool, max_pool
from minigraph.ops.random import dropout
from minigraph.ops.shapes import flatten, transpose


class Flatten(Layer):
    """Keeps the batch axis and joins the others, with the channels last."""

    has_variables = False

    def __init__(
        self,
        data_format: str | None = "channels_last",
        *,
        name: str | None = None,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(name=name, **kwargs)
        self.data_format = read_choice(
            "Flatten",
            "data_format",
            data_format or "channels_last",
            "channels_last",
            "channels_first",
        )

    def call(self, inputs: Tensor) -> Tensor:
        if self.data_format == "channels_first" and len(inputs.shape) > 2:
            inputs = transpose(inputs, [0, *range(2, len(inputs.shape)), 1])
        return flatten(inputs)


class Dropout(Layer):
    """In training, zeroes the share `rate` of the elements, and scales up the rest."""

    has_variables = False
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

    def call(self, inputs: Tensor, training: TensorLike = False) -> Tensor:
        return smart_cond(
            False if training is None else training,
            lambda: dropout(inputs, noise_shape=self.noise_shape, seed=self.seed, rate=self.rate),
            lambda: inputs,
        )


class _Pooling2D(Layer):
    has_variables = False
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
        self.pool_size = read_pair(layer, "pool_size", pool_size)
        self.strides = read_pair(layer, "strides", strides)
        self.padding = read_choice(layer, "padding", padding, "valid", "same")
        self.data_format = read_choice(
            layer, "data_format", data_format, "channels_last", "channels_first"
        )

    def call(self, inputs: Tensor) -> Tensor:
        return self.pool(
            inputs, self.pool_size, self.strides, self.padding.upper(), op_format(self.data_format)
        )


class MaxPooling2D(_Pooling2D):
    """Takes the maximum of each window."""

    pool = staticmethod(max_pool)


class AveragePooling2D(_Pooling2D):
    """Takes the mean of each window."""

    pool = staticmethod(avg_pool)
