"""Layers that normalize each example on its own, and so do the same in training as after it."""

from typing import Any, Unpack

from minigraph.annotations import Integers
from minigraph.core import dtypes
from minigraph.core.errors import blame
from minigraph.core.spec import merge
from minigraph.core.tensor import Tensor
from minigraph.core.tensor_shape import TensorShape
from minigraph.layers.arguments import (
    InitializerOrName,
    NormalizationOptions,
    known_size,
    read_axis,
)
from minigraph.layers.base import Layer
from minigraph.ops.arguments import static_int, static_ints
from minigraph.ops.batch_norm import parameter_dtype
from minigraph.ops.identity import cast
from minigraph.ops.layer_norm import read_epsilon, standardize
from minigraph.ops.rules import positive_axis
from minigraph.ops.shapes import reshape, reshape_like, shape
from minigraph.variables.constraints import Constraint
from minigraph.variables.regularizers import Regularizer


class LayerNormalization(Layer):
    """`gamma * (inputs - mean) / sqrt(variance + epsilon) + beta`, with the moments along `axis`.

    `gamma` and `beta` have the sizes of those axes. For float16 inputs they are float32.
    """

    needs_floats = True

    def __init__(
        self,
        axis: Integers = -1,
        epsilon: float = 1e-3,
        center: bool = True,
        scale: bool = True,
        beta_initializer: InitializerOrName | None = "zeros",
        gamma_initializer: InitializerOrName | None = "ones",
        beta_regularizer: Regularizer | None = None,
        gamma_regularizer: Regularizer | None = None,
        beta_constraint: Constraint | None = None,
        gamma_constraint: Constraint | None = None,
        trainable: bool = True,
        name: str | None = None,
        **kwargs: Unpack[NormalizationOptions],
    ) -> None:
        super().__init__(trainable, name, **kwargs)
        self.axis = list(static_ints(type(self).__name__, "axis", axis))
        self.epsilon = read_epsilon(type(self).__name__, epsilon)
        self.center, self.scale = center, scale
        self.beta_initializer, self.gamma_initializer = beta_initializer, gamma_initializer
        self.beta_regularizer, self.gamma_regularizer = beta_regularizer, gamma_regularizer
        self.beta_constraint, self.gamma_constraint = beta_constraint, gamma_constraint

    def build(self, input_shape: Any) -> None:
        input_shape = TensorShape(input_shape)
        if (rank := input_shape.ndims) is None:
            raise ValueError("the input's rank must be known; give its placeholder a shape")
        # Counted from the end, the axes also fit an input with more or fewer leading axes.
        axes = sorted({read_axis(axis, rank) - rank for axis in self.axis})
        if len(axes) < len(self.axis) or not axes:
            raise ValueError(f"the axes must be distinct, and at least one, but are {self.axis}")
        self._sizes = {axis: known_size(input_shape, axis) for axis in axes}
        sizes, dtype = list(self._sizes.values()), parameter_dtype(self.dtype or dtypes.float32)
        self.gamma = self.beta = None
        if self.scale:
            options = self.gamma_initializer, self.gamma_regularizer, None, self.gamma_constraint
            self.gamma = self.add_weight("gamma", sizes, dtype, *options)
        if self.center:
            options = self.beta_initializer, self.beta_regularizer, None, self.beta_constraint
            self.beta = self.add_weight("beta", sizes, dtype, *options)
        self.built = True

    def standardize(self, inputs: Tensor) -> Tensor:
        return standardize(inputs, list(self._sizes), self.epsilon)

    def call(self, inputs: Tensor) -> Tensor:
        last = [self._sizes.get(axis) for axis in range(min(self._sizes), 0)]
        try:
            given = inputs.spec.shape and inputs.spec.shape[-len(last) :]
            merge(given, tuple(last), "the last sizes of this input and of the first one")
        except ValueError as error:
            raise blame(f"{type(self).__name__} {self.name!r}", error) from None

        def aligned(weight: Any) -> Any:
            return reshape(weight, [size or 1 for size in last]) if None in last else weight

        y = self.standardize(inputs)
        y = y if self.gamma is None else y * aligned(self.gamma)
        return cast(y if self.beta is None else y + aligned(self.beta), inputs.dtype)


class GroupNormalization(LayerNormalization):
    """Layer normalization of each of `groups` runs of channels, over all of an example's positions.

    `gamma` and `beta` have one number for each channel, along `axis`. With `groups=-1` each channel
    is a group, which is called instance normalization.
    """

    def __init__(
        self,
        groups: int = 32,
        axis: int = -1,
        epsilon: float = 1e-3,
        center: bool = True,
        scale: bool = True,
        beta_initializer: InitializerOrName | None = "zeros",
        gamma_initializer: InitializerOrName | None = "ones",
        beta_regularizer: Regularizer | None = None,
        gamma_regularizer: Regularizer | None = None,
        beta_constraint: Constraint | None = None,
        gamma_constraint: Constraint | None = None,
        trainable: bool = True,
        name: str | None = None,
        **kwargs: Unpack[NormalizationOptions],
    ) -> None:
        super().__init__(
            static_int("GroupNormalization", "axis", axis), epsilon, center, scale,
            beta_initializer, gamma_initializer, beta_regularizer, gamma_regularizer,
            beta_constraint, gamma_constraint, trainable, name, **kwargs,
        )  # fmt: skip
        self.groups = static_int("GroupNormalization", "groups", groups)

    def build(self, input_shape: Any) -> None:
        input_shape = TensorShape(input_shape)
        if rank := input_shape.ndims:
            if (axis := positive_axis(self.axis[0], rank)) == 0:
                raise ValueError(f"axis 0 of {input_shape} is the batch, and not the channels")
            channels = known_size(input_shape, axis)
            groups = channels if self.groups == -1 else self.groups
            if groups < 1 or channels % groups:
                raise ValueError(f"{channels} channels do not make {self.groups} equal groups")
            self._split = [groups, channels // groups]
        super().build(input_shape)

    def standardize(self, inputs: Tensor) -> Tensor:
        sizes: list[Any] = [shape(inputs)[axis] for axis in range(len(inputs.shape))]
        axis = min(self._sizes) + len(sizes)
        grouped = reshape(inputs, sizes[:axis] + self._split + sizes[axis + 1 :])
        others = [other for other in range(1, len(sizes) + 1) if other != axis]
        return reshape_like(standardize(grouped, others, self.epsilon), inputs)
