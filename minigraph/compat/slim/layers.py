"""slim's layers as functions: each makes one of minigraph's layers, and applies it in a scope."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Annotated, Any, TypedDict, Unpack

import minigraph as mg
from minigraph import DTypeLike, Tensor, TensorLike, layers, reshape
from minigraph.compat.arguments import spelled_out
from minigraph.compat.slim import conventions
from minigraph.compat.slim.arg_scopes import add_arg_scope
from minigraph.compat.slim.conventions import Keys, collect_named_outputs, layer_format
from minigraph.compat.slim.variables import Scope
from minigraph.core.annotations import Integers
from minigraph.core.errors import blame, refuse_unsupported
from minigraph.core.mode import current_mode
from minigraph.core.tensor import ScalarLike
from minigraph.layers.arguments import Activation, known_size, read_sizes
from minigraph.ops.shapes import size_along
from minigraph.variables.initializers import Initializer, InitializerLike
from minigraph.variables.regularizers import Regularizer
from minigraph.variables.variable_scopes import Reuse

# Layers with a kernel


def xavier_initializer(
    uniform: bool = True, seed: int | None = None, dtype: DTypeLike = mg.float32
) -> Initializer:
    """Glorot's initializer: evenly, or from a normal distribution that is cut off at two."""
    return (mg.glorot_uniform_initializer if uniform else mg.glorot_normal_initializer)(seed, dtype)


def variance_scaling_initializer(
    factor: float = 2.0,
    mode: str = "FAN_IN",
    uniform: bool = False,
    seed: int | None = None,
    dtype: DTypeLike = mg.float32,
) -> Initializer:
    """He's initializer, by default: draw with the variance `factor / fan`."""
    distribution = "uniform" if uniform else "truncated_normal"
    return mg.variance_scaling_initializer(factor, mode.lower(), distribution, seed, dtype)


def apply_regularization(
    regularizer: Regularizer, weights_list: Iterable[mg.Variable | Tensor] | None = None
) -> Tensor:
    """Return the sum of the weights' penalties, which also joins the regularization losses.

    The weights default to the collection "weights".
    """
    if not (weights := list(weights_list or mg.get_collection("weights"))):
        raise blame("apply_regularization", ValueError("there are no weights; pass a list of them"))
    penalties = [penalty for each in weights if (penalty := regularizer(each)) is not None]
    if any(penalty.shape.ndims for penalty in penalties):
        raise blame("apply_regularization", ValueError("the regularizer must return a scalar"))
    total = mg.add_n(penalties) if penalties else mg.constant(0.0)
    current_mode().store.add_step_result(mg.GraphKeys.REGULARIZATION_LOSSES, total)
    return total


class _Options(TypedDict, total=False):
    """The last arguments of every layer with a kernel, and their defaults other than None."""

    activation_fn: Annotated[Activation | None, mg.nn.relu]
    normalizer_fn: Callable[..., Tensor] | None
    normalizer_params: Mapping[str, Any] | None
    weights_initializer: Annotated[InitializerLike | None, mg.glorot_uniform_initializer()]
    weights_regularizer: Regularizer | None
    biases_initializer: Annotated[InitializerLike | None, mg.zeros_initializer()]
    biases_regularizer: Regularizer | None
    reuse: Reuse
    variables_collections: conventions.VariableKeys
    outputs_collections: Keys
    trainable: Annotated[bool, True]
    scope: Scope
    restore: bool | None


def _apply(make: Callable[..., layers.Layer], name: str, x: TensorLike, given: _Options) -> Tensor:
    """Apply a layer in a scope of its own, by default `name`, then a normalizer and activation."""
    normalizer = given["normalizer_fn"]
    with mg.variable_scope(given["scope"], name, [x], reuse=given["reuse"]) as scope:
        layer = make(
            use_bias=normalizer is None and given["biases_initializer"] is not None,
            kernel_initializer=given["weights_initializer"],
            kernel_regularizer=given["weights_regularizer"],
            bias_initializer=given["biases_initializer"],
            bias_regularizer=given["biases_regularizer"],
            trainable=given["trainable"],
            name=name,
            _scope=scope,
        )
        conventions.use_model_variables(layer, given["variables_collections"], given["restore"])
        y = normalizer(layer(x), **(given["normalizer_params"] or {})) if normalizer else layer(x)
        return conventions.activated(y, given["activation_fn"], given["outputs_collections"], scope)


@add_arg_scope
@spelled_out()
def fully_connected(inputs: TensorLike, num_outputs: int, **options: Unpack[_Options]) -> Tensor:
    """`activation_fn(inputs @ weights + biases)`, by default with ReLU.

    A `normalizer_fn`, such as `batch_norm`, takes the place of the biases.
    """
    return _apply(functools.partial(layers.Dense, num_outputs), "fully_connected", inputs, options)


@add_arg_scope
@spelled_out()
def conv2d(
    inputs: TensorLike,
    num_outputs: int,
    kernel_size: Integers,
    stride: Integers = 1,
    padding: str = "SAME",
    data_format: str | None = None,
    rate: Integers = 1,
    **options: Unpack[_Options],
) -> Tensor:
    """A convolution, by default with "SAME" padding and ReLU. See `fully_connected`."""
    window = num_outputs, kernel_size, stride, padding, layer_format(data_format), rate
    return _apply(functools.partial(layers.Conv2D, *window), "Conv", inputs, options)


@add_arg_scope
@spelled_out()
def conv2d_transpose(
    inputs: TensorLike,
    num_outputs: int,
    kernel_size: Integers,
    stride: Integers = 1,
    padding: str = "SAME",
    data_format: str = "NHWC",
    **options: Unpack[_Options],
) -> Tensor:
    """A transposed convolution, with the defaults and options of `conv2d`."""
    window = num_outputs, kernel_size, stride, padding, layer_format(data_format)
    layer = functools.partial(layers.Conv2DTranspose, *window)
    return _apply(layer, "Conv2d_transpose", inputs, options)


@add_arg_scope
@spelled_out(pointwise_initializer="weights_initializer")
def separable_convolution2d(
    inputs: TensorLike,
    num_outputs: int | None,
    kernel_size: Integers,
    depth_multiplier: int = 1,
    stride: Integers = 1,
    padding: str = "SAME",
    data_format: str = "NHWC",
    rate: Integers = 1,
    pointwise_initializer: InitializerLike | None = None,
    **options: Unpack[_Options],
) -> Tensor:
    """Filter each channel with `depthwise_weights`, then mix channels with `pointwise_weights`.

    With `num_outputs=None` nothing is mixed. The other options are those of `conv2d`.
    """

    def layer(
        kernel_initializer: InitializerLike, kernel_regularizer: Regularizer, **rest: Any
    ) -> layers.Layer:
        rest |= {"kernel_size": kernel_size, "strides": stride, "padding": padding}
        rest |= {"data_format": layer_format(data_format), "dilation_rate": rate}
        rest |= {"depth_multiplier": depth_multiplier, "depthwise_initializer": kernel_initializer}
        rest["depthwise_regularizer"] = kernel_regularizer
        if num_outputs is None:
            return layers.DepthwiseConv2D(**rest)
        pointwise = kernel_initializer if pointwise_initializer is None else pointwise_initializer
        rest["pointwise_regularizer"] = kernel_regularizer
        return layers.SeparableConv2D(num_outputs, pointwise_initializer=pointwise, **rest)

    return _apply(layer, "SeparableConv2d", inputs, options)


# Layers without variables. The path of a layer's name scope is also the alias of its output.


@add_arg_scope
def max_pool2d(
    inputs: TensorLike,
    kernel_size: Integers,
    stride: Integers = 2,
    padding: str = "VALID",
    data_format: str = "NHWC",
    outputs_collections: Keys = None,
    scope: str | None = None,
) -> Tensor:
    """Take the maximum of each window, by default with a stride of two."""
    order = layer_format(data_format)
    with mg.name_scope(scope or "MaxPool2D", values=[inputs]) as path:
        pool = layers.MaxPooling2D(kernel_size, stride, padding, order, name=path)
        return collect_named_outputs(outputs_collections, path, pool(inputs))


@add_arg_scope
def avg_pool2d(
    inputs: TensorLike,
    kernel_size: Integers,
    stride: Integers = 2,
    padding: str = "VALID",
    data_format: str = "NHWC",
    outputs_collections: Keys = None,
    scope: str | None = None,
) -> Tensor:
    """Take the mean of each window, by default with a stride of two."""
    order = layer_format(data_format)
    with mg.name_scope(scope or "AvgPool2D", values=[inputs]) as path:
        pool = layers.AveragePooling2D(kernel_size, stride, padding, order, name=path)
        return collect_named_outputs(outputs_collections, path, pool(inputs))


@add_arg_scope
def flatten(
    inputs: TensorLike, outputs_collections: Keys = None, scope: str | None = None
) -> Tensor:
    """Keep the batch axis, and join the others."""
    with mg.name_scope(scope or "Flatten", values=[inputs]) as path:
        return collect_named_outputs(outputs_collections, path, layers.Flatten(name=path)(inputs))


@add_arg_scope
def dropout(
    inputs: TensorLike,
    keep_prob: ScalarLike = 0.5,
    noise_shape: TensorLike | None = None,
    is_training: TensorLike = True,
    outputs_collections: Keys = None,
    scope: str | None = None,
    seed: int | None = None,
) -> Tensor:
    """In training, keep each element with the probability `keep_prob`, and scale those up."""
    with mg.name_scope(scope or "Dropout", values=[inputs]) as path:
        layer = layers.Dropout(1 - keep_prob, noise_shape, seed, path)
        outputs = layer(inputs, training=is_training)
    alias = mg.get_variable_scope().qualify(scope or path.split("/")[-2])
    return collect_named_outputs(outputs_collections, alias, outputs)


@add_arg_scope
def softmax(logits: TensorLike, scope: str | None = None) -> Tensor:
    """Turn the last axis into probabilities."""
    with mg.name_scope(scope, "softmax", [logits]):
        return mg.nn.softmax(logits)


@add_arg_scope
def one_hot_encoding(
    labels: TensorLike,
    num_classes: int,
    on_value: ScalarLike = 1.0,
    off_value: ScalarLike = 0.0,
    outputs_collections: Keys = None,
    scope: str | None = None,
) -> Tensor:
    """Turn each label into a vector with `on_value` at that place, and `off_value` elsewhere."""
    with mg.name_scope(scope, "OneHotEncoding", [labels]) as path:
        outputs = mg.one_hot(labels, num_classes, on_value, off_value)
    return collect_named_outputs(outputs_collections, path, outputs)


# Layers for videos, `(batch, frames, height, width, channels)`, from the ops for images.
#
# Each frame is treated as an image of its own. A convolution first lays the frames of a window side
# by side as further channels, and a pooling goes over the frames afterwards.


def _sizes(layer: str, videos: Tensor) -> list[int | Tensor]:
    """Return the five sizes: numbers where they are known, and tensors otherwise."""
    if videos.shape.ndims != 5:
        raise blame(layer, ValueError(f"needs videos of rank 5, but the shape is {videos.shape}"))
    return [size_along(videos, axis) for axis in range(5)]


def _frame_by_frame(layer: str, op: Callable[[Tensor], Tensor], videos: Tensor) -> Tensor:
    batch, frames, *image = _sizes(layer, videos)
    images = op(reshape(videos, [batch * frames, *image]))[None]
    return reshape(images, [batch, frames, *_sizes(layer, images)[2:]])


class _Conv3D(layers.Conv2D):
    rank = 3

    def build(self, input_shape: mg.ShapeLike) -> None:
        if (shape := mg.TensorShape(input_shape)).ndims != 5:
            raise ValueError(f"needs videos of rank 5, but the shape is {shape}")
        self.frames, channels = known_size(shape, 1), known_size(shape, 4)
        self.add_kernel_and_bias([*self.kernel_size, channels, self.filters], self.filters)

    def call(self, videos: Tensor) -> Tensor:
        (length, *window), (stride, *strides) = self.kernel_size, self.strides
        rate, *rates = self.dilation_rate
        span, frames = (length - 1) * rate + 1, self.frames
        if self.padding == "same":
            missing = max((frames - 1) // stride * stride + span - frames, 0)
            videos = mg.pad(videos, [[0, 0], [missing // 2, missing - missing // 2], *[[0, 0]] * 3])
            frames += missing
        if span > frames:
            raise blame("conv3d", ValueError(f"the kernel spans {span} of only {frames} frames"))
        starts = frames - span + 1
        taps = [videos[:, offset : offset + starts : stride] for offset in range(0, span, rate)]
        kernel = mg.transpose(self.kernel, [1, 2, 0, 3, 4])
        kernel = reshape(kernel, [*window, -1, self.filters])

        def convolve(images: Tensor) -> Tensor:
            y = mg.nn.conv2d(images, kernel, strides, self.padding.upper(), dilations=rates)
            return self.bias_and_activate(y, "NHWC")

        return _frame_by_frame("conv3d", convolve, mg.concat(taps, 4))


@add_arg_scope
@spelled_out()
def convolution3d(
    inputs: TensorLike,
    num_outputs: int,
    kernel_size: Integers,
    stride: Integers = 1,
    padding: str = "SAME",
    data_format: str | None = None,
    rate: Integers = 1,
    **options: Unpack[_Options],
) -> Tensor:
    """`conv2d` with a further axis, for a known number of frames."""
    refuse_unsupported("conv3d", data_format=data_format not in (None, "NDHWC"))
    layer = functools.partial(
        _Conv3D, num_outputs, kernel_size, stride, padding, dilation_rate=rate
    )
    return _apply(layer, "Conv", inputs, options)


def _pooling(name: str, default_name: str, pool2d: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def pool3d(
        inputs: TensorLike,
        kernel_size: Integers,
        stride: Integers = 2,
        padding: str = "VALID",
        data_format: str = "NDHWC",
        outputs_collections: Keys = None,
        scope: str | None = None,
    ) -> Tensor:
        """Pool over windows of frames, height and width, by default with a stride of two."""
        refuse_unsupported(name, data_format=data_format != "NDHWC")
        length, *window = read_sizes(name, "kernel_size", kernel_size, 3)
        step, *strides = read_sizes(name, "stride", stride, 3)
        pool = functools.partial(pool2d, padding=padding.upper())
        with mg.name_scope(scope, default_name, [inputs]) as path:
            x = mg.convert_to_tensor(inputs)
            x = _frame_by_frame(name, lambda images: pool(images, window, strides), x)
            batch, frames, height, width, channels = _sizes(name, x)
            rows = reshape(x, [batch, frames, height * width, channels])
            rows = pool(rows, [length, 1], [step, 1])[None]
            x = reshape(rows, [batch, _sizes(name, rows)[2], height, width, channels])
            return collect_named_outputs(outputs_collections, path, x)

    pool3d.__name__ = pool3d.__qualname__ = name
    return add_arg_scope(pool3d)


max_pool3d = _pooling("max_pool3d", "MaxPool3D", mg.nn.max_pool)
avg_pool3d = _pooling("avg_pool3d", "AvgPool3D", mg.nn.avg_pool)


# One layer several times


def repeat(
    inputs: TensorLike, repetitions: int, layer: Callable[..., Tensor], *args: Any, **kwargs: Any
) -> Tensor:
    """Apply `layer` several times with the same arguments, in the scopes `scope/scope_1`, ..."""
    return _chain("Repeat", inputs, layer, [args] * repetitions, kwargs)


def stack(
    inputs: TensorLike, layer: Callable[..., Tensor], stack_args: Iterable[Any], **kwargs: Any
) -> Tensor:
    """Apply `layer` once for each of `stack_args`, an argument or a tuple of them."""
    arguments = [each if isinstance(each, (list, tuple)) else [each] for each in stack_args]
    return _chain("Stack", inputs, layer, arguments, kwargs)


def _chain(
    default_name: str,
    x: Any,
    layer: Callable[..., Tensor],
    arguments: Sequence[Sequence[Any]],
    options: dict[str, Any],
) -> Tensor:
    scope = options.pop("scope", None)
    stem = scope or getattr(layer, "__name__", default_name.lower())
    with mg.variable_scope(scope, default_name, [x]):
        for number, each in enumerate(arguments, 1):
            x = layer(x, *each, scope=f"{stem}_{number}", **options)
    return x
