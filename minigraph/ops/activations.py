"""The nonlinearities between layers, and the bias before them."""

import weakref
from typing import Any

import numpy as np

from minigraph.annotations import Integer
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.errors import blame
from minigraph.core.kinds import FLOAT, NUMBER
from minigraph.core.op import Call, define_op
from minigraph.core.spec import Array, Spec, merge
from minigraph.core.tensor import Tensor, TensorLike
from minigraph.ops import buffers
from minigraph.ops.arguments import either_name, static_int
from minigraph.ops.elementwise import universal_op
from minigraph.ops.logic import select
from minigraph.ops.masking import keep_where, zero_or_product, zero_or_quotient
from minigraph.ops.reductions import reduce_sum
from minigraph.ops.rules import along_axis, like_input, require_axes, with_rank
from minigraph.ops.shapes import sum_like, transpose
from minigraph.ops.summation import add_up, extreme, widen
from minigraph.ops.unary import exp, sigmoid


def _bias_add_rule(x: Spec, bias: Spec) -> Spec:
    channels = with_rank(bias, 1, "the bias")
    if x.shape is None:
        return like_input(x)
    last: Any = merge(x.shape[-1:], channels, "the input's last size and the bias's")
    return x.with_shape(x.shape[:-1] + last)


_bias_add = universal_op(np.add, _bias_add_rule, NUMBER, NUMBER, name="BiasAdd")


@_bias_add.gradient
def _(call: Call, grad: Tensor) -> Any:
    return grad, lambda: sum_like(grad, call.inputs[1])


def _swap_channels_rule(x: Spec) -> Spec:
    if x.shape is None:
        return like_input(x)
    require_axes(x, 1)
    sizes = list(x.shape)
    sizes[1], sizes[-1] = sizes[-1], sizes[1]
    return x.with_shape(tuple(sizes))


@define_op(_swap_channels_rule, NUMBER)
def _swap_channels(x: Array) -> Array:
    """A `transpose` that needs no rank: axis 1 and the last trade places."""
    return buffers.contiguous(x.swapaxes(1, -1))


@_swap_channels.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return _swap_channels(grad)


def bias_add(
    value: TensorLike, bias: TensorLike, data_format: str | None = None, name: str | None = None
) -> Tensor:
    """Add one number to each channel: the last axis, or axis 1 for the format "NCHW"."""
    if data_format in (None, "NHWC"):
        return _bias_add(value, bias, name=name)
    if data_format != "NCHW":
        raise blame("BiasAdd", ValueError(f"data_format is 'NHWC' or 'NCHW', not {data_format!r}"))
    value = convert_to_tensor(value)
    if value.shape.ndims is None:
        return _swap_channels(_bias_add(_swap_channels(value), bias), name=name)
    swap = list(range(len(value.shape)))
    swap[1], swap[-1] = swap[-1], swap[1]
    return transpose(_bias_add(transpose(value, swap), bias), swap, name)


@define_op(like_input, NUMBER, elementwise=True)
def _relu(x: Array) -> Array:
    zeros = buffers.full(x.shape, 0, x.dtype, x)  # With a scalar, `maximum` is four times slower.
    return np.maximum(x, zeros, out=zeros)


@_relu.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return _relu_gradient(grad, call.output)


def relu(features: TensorLike, name: str | None = None) -> Tensor:
    """Return `max(features, 0)`.

    >>> with mg.eager_mode():
    ...     print(mg.nn.relu([-1.0, 2.0]).numpy())
    [0. 2.]
    """
    return _relu(features, name=name)


@define_op(lambda grad, y: grad.with_shape(merge(grad.shape, y.shape)), FLOAT, FLOAT)
def _relu_gradient(grad: Array, y: Array) -> Array:
    return keep_where(y > 0, grad)


@_relu_gradient.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return _relu_gradient(grad, call.inputs[1])


@define_op(like_input, NUMBER, elementwise=True)
def _relu6(x: Array) -> Array:
    return np.clip(x, 0, 6)


@_relu6.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return select((call.output > 0) & (call.output < 6), grad, 0)


def relu6(features: TensorLike, name: str | None = None) -> Tensor:
    """Return `min(max(features, 0), 6)`."""
    return _relu6(features, name=name)


def leaky_relu(features: TensorLike, alpha: TensorLike = 0.2, name: str | None = None) -> Tensor:
    """Return `features` where they are positive, and `alpha * features` elsewhere."""
    x = convert_to_tensor(features)
    return select(x > 0, x, x * alpha, name=name or "LeakyRelu")


@define_op(like_input, FLOAT, elementwise=True)
def _elu(x: Array) -> Array:
    return np.where(x < 0, np.expm1(x), x)


@_elu.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return zero_or_product(grad, select(call.output < 0, call.output + 1, 1))


def elu(features: TensorLike, name: str | None = None) -> Tensor:
    """Return `features` where they are positive, and `exp(features) - 1` elsewhere."""
    return _elu(features, name=name)


@define_op(like_input, FLOAT, elementwise=True)
def _softplus(x: Array) -> Array:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


@_softplus.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return zero_or_product(grad, sigmoid(call.input))


def softplus(features: TensorLike, name: str | None = None) -> Tensor:
    """Return `log(1 + exp(features))`."""
    return _softplus(features, name=name)


@define_op(like_input, FLOAT, elementwise=True)
def _softsign(x: Array) -> Array:
    return np.where(np.isinf(x), np.sign(x), x / (1 + np.abs(x)))


@_softsign.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    divisor = 1 + abs(call.input)
    return zero_or_quotient(zero_or_quotient(grad, divisor), divisor)


def softsign(features: TensorLike, name: str | None = None) -> Tensor:
    """Return `features / (1 + abs(features))`."""
    x = convert_to_tensor(features)
    return _softsign(x / 1 if x.dtype.is_integer else x, name=name)


def _below_maximum(logits: Array, axis: int) -> Array:
    """Subtracting the maximum changes no probability, and keeps `exp` finite."""
    return widen(logits) - extreme(logits, True, (axis,), True)


def log_probabilities(logits: Array, axis: int = -1) -> Array:
    """The NumPy routine behind `log_softmax`."""
    shifted = _below_maximum(logits, axis)
    shifted -= np.log(add_up(np.exp(shifted), (axis,), True))
    return shifted


@define_op(along_axis, FLOAT)
def _softmax(logits: Array, axis: int) -> Array:
    powers = np.exp(_below_maximum(logits, axis))
    powers /= add_up(powers, (axis,), True)
    return powers.astype(logits.dtype, copy=False)


@_softmax.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    mean = reduce_sum(zero_or_product(grad, call.output), call.attributes["axis"], True)
    return zero_or_product(grad - mean, call.output)


# One element at most. A cross-entropy warns if that is given to it as logits.
latest_softmax: list[weakref.ref[Tensor]] = []


def note_softmax(probabilities: Tensor) -> Tensor:
    latest_softmax[:] = [weakref.ref(probabilities)]
    return probabilities


def softmax(
    logits: TensorLike,
    axis: Integer | None = None,
    name: str | None = None,
    dim: Integer | None = None,
) -> Tensor:
    """Return `exp(logits) / sum(exp(logits))` along `axis`, by default the last.

    >>> with mg.eager_mode():
    ...     print(mg.nn.softmax([1.0, 1.0]).numpy())
    [0.5 0.5]
    """
    axis = static_int("Softmax", "axis", either_name("Softmax", -1, axis=axis, dim=dim))
    return note_softmax(_softmax(logits, axis=axis, name=name))


@define_op(along_axis, FLOAT)
def _log_softmax(logits: Array, axis: int) -> Array:
    return log_probabilities(logits, axis).astype(logits.dtype, copy=False)


@_log_softmax.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return grad - zero_or_product(reduce_sum(grad, call.attributes["axis"], True), exp(call.output))


def log_softmax(
    logits: TensorLike,
    axis: Integer | None = None,
    name: str | None = None,
    dim: Integer | None = None,
) -> Tensor:
    """Return `log(softmax(logits))`, without its overflows."""
    axis = static_int("LogSoftmax", "axis", either_name("LogSoftmax", -1, axis=axis, dim=dim))
    return _log_softmax(logits, axis=axis, name=name)
