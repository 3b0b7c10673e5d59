"""Layers that normalize: by the batch, or each example on its own.

The latter do the same in training as after it. `docs/batch-norm.md` has batch norm's conventions.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Unpack

import numpy as np

from minigraph.core import dtypes
from minigraph.core.annotations import Integers
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.errors import blame, refuse_unsupported
from minigraph.core.mode import current_mode, use_mode_of
from minigraph.core.scopes import control_dependencies
from minigraph.core.spec import Shape, merge
from minigraph.core.tensor import Operand, Tensor, TensorLike
from minigraph.core.tensor_shape import ShapeLike, TensorShape
from minigraph.layers import arguments
from minigraph.layers.arguments import InitializerOrName, NormalizationOptions
from minigraph.layers.base import Layer
from minigraph.ops import normalization, rules, shapes
from minigraph.ops.arithmetic import div_no_nan, maximum, minimum
from minigraph.ops.constants import fill
from minigraph.ops.control_flow import constant_value, smart_cond
from minigraph.ops.identity import at_least_float32, cast, stop_gradient
from minigraph.ops.logic import select
from minigraph.ops.normalization import FUSED_EPSILON_FLOOR, normalize_by_batch
from minigraph.ops.unary import sqrt, square
from minigraph.variables.constraints import Constraint
from minigraph.variables.initializers import ones_initializer, zeros_initializer
from minigraph.variables.regularizers import Regularizer
from minigraph.variables.state import assign_moving_average
from minigraph.variables.variable import Variable
from minigraph.variables.variable_scopes import variable_scope

_ZEROS, _ONES = zeros_initializer(), ones_initializer()


class BatchNormalization(Layer):
    """`gamma * (inputs - mean) / sqrt(variance + epsilon) + beta`, for each feature along `axis`.

    With `training`, a bool or a tensor, the mean and variance are the batch's, and update the
    moving ones; otherwise the moving ones are used. In a graph the updates go to `UPDATE_OPS`, and
    run with the optimizer's step. An empty batch updates nothing. See Ioffe and Szegedy (2015).

    `fused` applies to images with their channels first or last, where it is the default: then the
    moving variance is the unbiased one. `renorm` corrects each batch towards moving statistics.

    >>> with mg.eager_mode():
    ...     norm = mg.layers.BatchNormalization(epsilon=0)
    ...     print(norm([[1.0], [3.0]], training=True).numpy().ravel())
    [-1.  1.]
    """

    needs_floats = needs_training = is_plain_call = True
    setting_names = ("momentum", "renorm_momentum", "renorm_clipping", "axis")

    def __init__(
        self,
        axis: Integers = -1,
        momentum: TensorLike = 0.99,
        epsilon: float = 1e-3,
        center: bool = True,
        scale: bool = True,
        beta_initializer: InitializerOrName | None = _ZEROS,
        gamma_initializer: InitializerOrName | None = _ONES,
        moving_mean_initializer: InitializerOrName | None = _ZEROS,
        moving_variance_initializer: InitializerOrName | None = _ONES,
        beta_regularizer: Regularizer | None = None,
        gamma_regularizer: Regularizer | None = None,
        beta_constraint: Constraint | None = None,
        gamma_constraint: Constraint | None = None,
        renorm: bool = False,
        renorm_clipping: Mapping[str, TensorLike] | None = None,
        renorm_momentum: TensorLike = 0.99,
        fused: bool | None = None,
        trainable: bool = True,
        virtual_batch_size: int | None = None,
        adjustment: Callable[[Tensor], tuple[Tensor, Tensor]] | None = None,
        name: str | None = None,
        **kwargs: Unpack[NormalizationOptions],
    ) -> None:
        super().__init__(trainable, name, **kwargs)
        refuse_unsupported(
            "BatchNormalization", virtual_batch_size=virtual_batch_size, adjustment=adjustment
        )
        self.axis = list(rules.static_ints("BatchNormalization", "axis", axis))
        self.momentum, self.epsilon, self.fused = momentum, float(epsilon), fused
        self.center, self.scale = center, scale
        self.beta_initializer, self.gamma_initializer = beta_initializer, gamma_initializer
        self.beta_regularizer, self.gamma_regularizer = beta_regularizer, gamma_regularizer
        self.beta_constraint, self.gamma_constraint = beta_constraint, gamma_constraint
        self.moving_mean_initializer = moving_mean_initializer
        self.moving_variance_initializer = moving_variance_initializer
        self.renorm, self.renorm_momentum = renorm, renorm_momentum
        self.renorm_clipping = renorm_clipping
        if renorm and (unknown := set(renorm_clipping or ()) - {"rmin", "rmax", "dmax"}):
            problem = f"renorm_clipping takes 'rmin', 'rmax' and 'dmax', not {sorted(unknown)}"
            raise blame("BatchNormalization", ValueError(problem))

    def build(self, input_shape: ShapeLike) -> None:
        sizes, rank = _sizes_along(self.axis, TensorShape(input_shape))
        self.axis, self._input_shape = list(sizes), tuple(map(sizes.get, range(rank)))
        self.fused = self.fused is not False and not self.renorm and self._can_fuse(rank)
        shape = tuple(sizes.get(axis, 1) for axis in (sizes if len(sizes) == 1 else range(rank)))
        self._shape, dtype = shape, normalization.parameter_dtype(self.dtype or dtypes.float32)
        self.gamma = self._add_as_set("gamma", shape, dtype) if self.scale else None
        self.beta = self._add_as_set("beta", shape, dtype) if self.center else None

        def add(name: str, start: InitializerOrName | None, shape: ShapeLike = shape) -> Variable:
            return self.add_weight(name, shape, dtype, start, trainable=False)

        with variable_scope(self.scope, auxiliary_name_scope=False) as scope:
            scope.set_partitioner(None)  # An update is one op on one variable.
            self.moving_mean = add("moving_mean", self.moving_mean_initializer)
            self.moving_variance = add("moving_variance", self.moving_variance_initializer)
            if self.renorm:
                self.renorm_mean = add("renorm_mean", _ZEROS)
                self.renorm_mean_weight = add("renorm_mean_weight", _ZEROS, shape=())
                self.renorm_stddev = add("renorm_stddev", _ZEROS)
                self.renorm_stddev_weight = add("renorm_stddev_weight", _ZEROS, shape=())
        self.built = True

    def _can_fuse(self, rank: int) -> bool:
        return rank == 4 and self.axis in ([1], [3])

    def call(self, inputs: Tensor, training: TensorLike = False) -> Tensor:
        shape = _merged(self, inputs.spec.shape, self._input_shape, "shapes")
        if shape != inputs.spec.shape:
            inputs.set_shape(shape)
        training = False if training is None else training
        epsilon = max(self.epsilon, FUSED_EPSILON_FLOOR) if self.fused else self.epsilon
        gamma, beta = self._or_constant(self.gamma, 1), self._or_constant(self.beta, 0)

        def aligned(*parameters: Tensor) -> Sequence[Tensor]:
            if len(self.axis) > 1 or self.axis[0] == len(self._input_shape) - 1:
                return parameters
            return [normalization.align(x, inputs, self.axis[0]) for x in parameters]

        def by_batch() -> list[Tensor]:
            parameters = self._renormalize(inputs, gamma, beta) if self.renorm else (gamma, beta)
            y, mean, variance = normalize_by_batch(inputs, *aligned(*parameters), epsilon=epsilon)
            statistics = mean, normalization.unbiased(variance, inputs) if self.fused else variance
            if mean.spec.shape != self._shape:
                return [y, *(shapes.reshape(x, self._shape) for x in statistics)]
            return [y, *statistics]

        def by_moving_statistics() -> list[Tensor]:
            statistics = self.moving_mean.read_value(), self.moving_variance.read_value()
            given = aligned(gamma, beta, *statistics)
            y = normalization.normalize_by_statistics(inputs, *given, epsilon=epsilon)
            return [y, *statistics]

        y, mean, variance = smart_cond(training, by_batch, by_moving_statistics)
        known = constant_value(training)
        if known is None or known:
            self.add_update(lambda: self._update_statistics(inputs, mean, variance, training))
        return y

    def _or_constant(self, variable: Variable | None, value: int) -> Tensor:
        if variable is None:
            return fill(self._shape, self.moving_mean.dtype.as_numpy_dtype(value))
        return variable.as_tensor()

    def _update_statistics(
        self, inputs: Tensor, mean: Tensor, variance: Tensor, training: TensorLike
    ) -> list[Tensor]:
        enabled = training if isinstance(training, Operand) else True
        if self.renorm:
            mean, variance = self._update_renorm(inputs, mean, variance, enabled)
        momentum = _unless_empty(inputs, self.momentum)
        if type(momentum) is float and enabled is True:  # The two updates share these constants.
            momentum, enabled = map(current_mode().constant, (np.array(momentum), np.array(True)))
        settings = momentum, enabled
        return [
            assign_moving_average(self.moving_mean, mean, *settings, "update_mean"),
            assign_moving_average(self.moving_variance, variance, *settings, "update_variance"),
        ]

    # Batch renormalization, after Ioffe (2017), keeps averages of the mean and the deviation. They
    # start at zero, so each has a weight, the same average of ones, that says how much is real.

    def _renormalize(self, inputs: Tensor, gamma: Tensor, beta: Tensor) -> tuple[Tensor, Tensor]:
        """Return the gamma and beta that give `(normalized * r + d) * gamma + beta`.

        `r` and `d` move the batch's statistics to the averaged ones, and count as constants.
        """
        batch_axes = [axis for axis in range(len(inputs.shape)) if axis not in self.axis]
        x = at_least_float32(stop_gradient(inputs))
        mean, variance = normalization.moments(x, batch_axes, keepdims=len(self.axis) > 1)
        stddev, given = sqrt(variance + self.epsilon), self.renorm_clipping or {}
        limits: dict[str, Any] = {key: x for key, x in given.items() if x is not None}
        # The batch makes up the weight that the averages still lack.
        mixed_mean = self.renorm_mean + (1 - self.renorm_mean_weight) * mean
        mixed_stddev = self.renorm_stddev + (1 - self.renorm_stddev_weight) * stddev
        r, d = stddev / mixed_stddev, (mean - mixed_mean) / mixed_stddev
        r = minimum(maximum(r, limits.get("rmin", -np.inf)), limits.get("rmax", np.inf))
        d = minimum(maximum(d, -limits.get("dmax", np.inf)), limits.get("dmax", np.inf))
        return gamma * stop_gradient(r), gamma * stop_gradient(d) + beta

    def _update_renorm(
        self, inputs: Tensor, mean: Tensor, variance: Tensor, enabled: TensorLike
    ) -> tuple[Tensor, Tensor]:
        """Update the averages, and return the mean and variance that they now stand for."""
        momentum = _unless_empty(inputs, self.renorm_momentum)

        def averaged(average: Variable, weight: Variable, value: Tensor) -> Tensor:
            new_average = assign_moving_average(average, value, momentum, enabled)
            return div_no_nan(new_average, assign_moving_average(weight, 1, momentum, enabled))

        with control_dependencies([mean]):  # The weights too must wait until they have been read.
            mean = averaged(self.renorm_mean, self.renorm_mean_weight, mean)
            stddev = sqrt(variance + self.epsilon)
            stddev = averaged(self.renorm_stddev, self.renorm_stddev_weight, stddev)
        return mean, square(stddev) - self.epsilon


def _unless_empty(batch: Tensor, momentum: TensorLike) -> TensorLike:
    """An empty batch gets the momentum 1, which leaves an average where it is."""
    if all(batch.spec.shape or [None]):
        return momentum
    dtype = None if hasattr(momentum, "dtype") else dtypes.float64
    with use_mode_of([batch]):
        return select(shapes.size(batch) > 0, convert_to_tensor(momentum, dtype), 1)


class _PerExample(Layer):
    """`standardize(inputs) * gamma + beta`, whose weights have the input's sizes along `axis`."""

    needs_floats = is_plain_call = True
    setting_names = ("axis",)
    _is_centered = True

    def __init__(
        self,
        axis: Integers = -1,
        epsilon: float = 1e-6,
        name: str | None = None,
        **kwargs: Unpack[arguments.LayerOptions],
    ) -> None:
        super().__init__(name=name, **kwargs)
        self.axis = list(rules.static_ints(type(self).__name__, "axis", axis))
        self.epsilon = normalization.read_epsilon(type(self).__name__, epsilon)

    def _weights_spec(self, input_shape: ShapeLike) -> tuple[list[int], dtypes.DType]:
        sizes, rank = _sizes_along(self.axis, TensorShape(input_shape))
        # Counted from the end, the axes also fit an input with more or fewer leading axes.
        self._axes = tuple(axis - rank for axis in sorted(sizes))
        self._last = tuple(map(sizes.get, range(min(sizes), rank)))
        dtype = normalization.parameter_dtype(self.dtype or dtypes.float32)
        return [sizes[axis] for axis in sorted(sizes)], dtype

    def standardize(self, inputs: Tensor) -> Tensor:
        return normalization.standardize(inputs, self._axes, self.epsilon, self._is_centered)

    def _normalize(self, x: Tensor, gamma: Variable | None, beta: Variable | None) -> Tensor:
        last = self._last
        _merged(self, x.spec.shape and x.spec.shape[-len(last) :], last, "last sizes")

        def aligned(weight: Variable) -> Operand:
            return shapes.reshape(weight, [size or 1 for size in last]) if None in last else weight

        y = self.standardize(x)
        y = y if gamma is None else y * aligned(gamma)
        return cast(y if beta is None else y + aligned(beta), x.dtype)


class RMSNormalization(_PerExample):
    """`scale * inputs / sqrt(mean(inputs ** 2) + epsilon)`, with the mean along `axis`.

    `scale` has the sizes of those axes, and starts at one. See Zhang and Sennrich (2019).
    """

    _is_centered = False

    def build(self, input_shape: ShapeLike) -> None:
        self.scale = self.add_weight("scale", *self._weights_spec(input_shape), "ones")
        self.built = True

    def call(self, inputs: Tensor) -> Tensor:
        return self._normalize(inputs, self.scale, None)


class LayerNormalization(_PerExample):
    """`gamma * (inputs - mean) / sqrt(variance + epsilon) + beta`, with the moments along `axis`.

    `gamma` and `beta` have the sizes of those axes. For float16 inputs they are float32.
    """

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
        super().__init__(axis, epsilon, name, trainable=trainable, **kwargs)
        self.center, self.scale = center, scale
        self.beta_initializer, self.gamma_initializer = beta_initializer, gamma_initializer
        self.beta_regularizer, self.gamma_regularizer = beta_regularizer, gamma_regularizer
        self.beta_constraint, self.gamma_constraint = beta_constraint, gamma_constraint

    def build(self, input_shape: ShapeLike) -> None:
        shape, dtype = self._weights_spec(input_shape)
        self.gamma = self._add_as_set("gamma", shape, dtype) if self.scale else None
        self.beta = self._add_as_set("beta", shape, dtype) if self.center else None
        self.built = True

    def call(self, inputs: Tensor) -> Tensor:
        return self._normalize(inputs, self.gamma, self.beta)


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
            rules.static_int("GroupNormalization", "axis", axis), epsilon, center, scale,
            beta_initializer, gamma_initializer, beta_regularizer, gamma_regularizer,
            beta_constraint, gamma_constraint, trainable, name, **kwargs,
        )  # fmt: skip
        self.groups = rules.static_int("GroupNormalization", "groups", groups)

    def build(self, input_shape: ShapeLike) -> None:
        if (rank := TensorShape(input_shape).ndims) and rules.positive_axis(
            self.axis[0], rank
        ) == 0:
            raise ValueError(f"axis 0 of {input_shape} is the batch, and not the channels")
        (channels,), _ = self._weights_spec(input_shape)
        groups = channels if self.groups == -1 else self.groups
        if groups < 1 or channels % groups:
            raise ValueError(f"{channels} channels do not make {self.groups} equal groups")
        self._split = groups, channels // groups
        super().build(input_shape)

    def standardize(self, inputs: Tensor) -> Tensor:
        sizes = [shapes.size_along(inputs, axis) for axis in range(len(inputs.shape))]
        axis = self._axes[0] + len(sizes)
        grouped = shapes.reshape(inputs, [*sizes[:axis], *self._split, *sizes[axis + 1 :]])
        others = [other for other in range(1, len(sizes) + 1) if other != axis]
        return shapes.reshape_like(normalization.standardize(grouped, others, self.epsilon), inputs)


def _merged(layer: Layer, given: Shape, first: Shape, what: str) -> Shape:
    try:
        return merge(given, first, f"the {what} of this input and of the first one")
    except ValueError as error:
        raise blame(f"{type(layer).__name__} {layer.name!r}", error) from None


def _sizes_along(axes: list[int], shape: TensorShape) -> tuple[dict[int, int], int]:
    """Return the size of each axis, by its number from the start; and the rank."""
    if shape.ndims is None:
        raise ValueError("the input's rank must be known; give its placeholder a shape")
    numbers = [arguments.read_axis(axis, shape.ndims) for axis in axes]
    if len(set(numbers)) < len(axes) or not axes:
        raise ValueError(f"the axes must be distinct, and at least one, but are {axes}")
    return {axis: arguments.known_size(shape, axis) for axis in numbers}, shape.ndims
