"""The nonlinearities between layers, the bias before them, and softmax with attention on top."""

import math
import weakref
from collections.abc import Callable

import numpy as np

from minigraph.core import dtypes
from minigraph.core.annotations import Integer
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.errors import blame, blaming
from minigraph.core.op import Call, define_op
from minigraph.core.scopes import name_scope
from minigraph.core.spec import FLOAT, NUMBER, Array, Spec, compatible, merge
from minigraph.core.tensor import Tensor, TensorLike
from minigraph.ops import buffers, rules
from minigraph.ops.buffers import universal_op
from minigraph.ops.clipping import clip_by_value
from minigraph.ops.constants import constant, range_
from minigraph.ops.identity import at_least_float32, cast
from minigraph.ops.logic import keep_where, not_equal, select, zero_or_product
from minigraph.ops.matmul import matmul
from minigraph.ops.reductions import reduce_any, reduce_sum
from minigraph.ops.rules import Gradients
from minigraph.ops.shapes import shape, sum_like, swap_axes, swap_axes_op
from minigraph.ops.summation import add_up, extreme, log_sum_exp, widen
from minigraph.ops.unary import exp, negative, normal_probability, rsqrt, sigmoid, sloped, square

# The bias


def _bias_add_rule(x: Spec, bias: Spec) -> Spec:
    channels = rules.with_rank(bias, 1, "the bias")
    if x.shape is None:
        return rules.like_input(x)
    last = merge(x.shape[-1:], channels, "the input's last size and the bias's")
    return x.with_shape(x.shape[:-1] + (last or ()))


bias_add_op = universal_op(np.add, _bias_add_rule, NUMBER, NUMBER, name="BiasAdd")


@bias_add_op.gradient
def _(call: Call, grad: Tensor) -> Gradients:
    return grad, lambda: sum_like(grad, call.inputs[1])


def bias_add(
    value: TensorLike, bias: TensorLike, data_format: str | None = None, name: str | None = None
) -> Tensor:
    """Add one number to each channel: the last axis, or axis 1 for the format "NCHW"."""
    if data_format in (None, "NHWC"):
        return bias_add_op(value, bias, name=name)
    rules.require_either("BiasAdd", "data_format", data_format, "NHWC", "NCHW")
    channels_last = swap_axes("BiasAdd", convert_to_tensor(value), 1, -1)
    return swap_axes_op(bias_add_op(channels_last, bias), axes=(1, -1), name=name)


# Activations that are one op


@define_op(rules.like_input, NUMBER, name="Relu", elementwise=True)
def relu_op(x: Array) -> Array:
    zeros = buffers.full(x.shape, 0, x.dtype, x)  # With a scalar, `maximum` is four times slower.
    return np.maximum(x, zeros, out=zeros)


@relu_op.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return relu_gradient(grad, call.output)


@rules.self_adjoint
@define_op(lambda grad, y: grad.with_shape(merge(grad.shape, y.shape)), FLOAT, FLOAT)
def relu_gradient(grad: Array, y: Array) -> Array:
    return keep_where(y > 0, grad)


def relu(features: TensorLike, name: str | None = None) -> Tensor:
    """Return `max(features, 0)`.

    >>> with mg.eager_mode():
    ...     print(mg.nn.relu([-1.0, 2.0]).numpy())
    [0. 2.]
    """
    return relu_op(features, name=name)


@define_op(rules.like_input, NUMBER, name="Relu6", elementwise=True)
def relu6_op(x: Array) -> Array:
    return np.clip(x, 0, 6)


@relu6_op.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return select((call.output > 0) & (call.output < 6), grad, 0)


def relu6(features: TensorLike, name: str | None = None) -> Tensor:
    """Return `min(max(features, 0), 6)`."""
    return relu6_op(features, name=name)


@define_op(rules.like_input, FLOAT, name="Elu", elementwise=True)
def elu_op(x: Array) -> Array:
    return np.where(x < 0, np.expm1(x), x)


sloped(elu_op, times=lambda x, y: exp(select(x < 0, x, 0)))


def elu(features: TensorLike, name: str | None = None) -> Tensor:
    """Return `features` where they are positive, and `exp(features) - 1` elsewhere."""
    return elu_op(features, name=name)


@define_op(rules.like_input, FLOAT, name="Softplus", elementwise=True)
def softplus_op(x: Array) -> Array:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


sloped(softplus_op, times=lambda x, y: sigmoid(x))


def softplus(features: TensorLike, name: str | None = None) -> Tensor:
    """Return `log(1 + exp(features))`."""
    return softplus_op(features, name=name)


@define_op(rules.like_input, FLOAT, name="Softsign", elementwise=True)
def softsign_op(x: Array) -> Array:
    return np.where(np.isinf(x), np.sign(x), x / (1 + np.abs(x)))


sloped(softsign_op, times=lambda x, y: 1 / (1 + abs(x)), over=lambda x, y: 1 + abs(x))


def softsign(features: TensorLike, name: str | None = None) -> Tensor:
    """Return `features / (1 + abs(features))`."""
    x = convert_to_tensor(features)
    return softsign_op(x / 1 if x.dtype.is_integer else x, name=name)


# Activations that are written in other ops. GELU and SiLU let through a share of each input.

_SATURATED = 1000  # From here on, each gate is exactly 0 or 1, even in float64.
_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


def log_sigmoid(x: TensorLike, name: str | None = None) -> Tensor:
    """Return `log(sigmoid(x))`, which stays finite where the sigmoid rounds to zero."""
    return negative(softplus(negative(x)), name or "LogSigmoid")


def leaky_relu(features: TensorLike, alpha: TensorLike = 0.2, name: str | None = None) -> Tensor:
    """Return `features` where they are positive, and `alpha * features` elsewhere."""
    x = convert_to_tensor(features)
    return select(x > 0, x, x * alpha, name=name or "LeakyRelu")


def _gated(op: str, x: TensorLike, gate: Callable[[Tensor], Tensor], name: str | None) -> Tensor:
    """Return `x * gate(x)`."""
    with name_scope(name, op, [x]):
        x = rules.read_floats(op, x)
        wide = at_least_float32(x)
        return cast(zero_or_product(gate(wide), wide), x.dtype)


def _clipped(x: Tensor) -> Tensor:
    """This keeps a huge `x` from giving a sigmoid gate the slope `inf * 0`."""
    return clip_by_value(x, -_SATURATED, _SATURATED)


def _nearly_normal_probability(x: Tensor) -> Tensor:
    """`(1 + tanh(u)) / 2` is `sigmoid(2 * u)`, which keeps its digits near zero."""
    x, factor = _clipped(x), 2 * math.sqrt(2 / math.pi)
    return sigmoid(x * (factor + factor * 0.044715 * square(x)))


def gelu(features: TensorLike, approximate: bool = False, name: str | None = None) -> Tensor:
    """Return `x * (1 + erf(x / sqrt(2))) / 2`: `x` times the chance that a normal draw is below it.

    With `approximate`, as in GPT-2, `tanh(sqrt(2 / pi) * (x + 0.044715 * x**3))` replaces the erf.
    """
    if approximate not in (True, False):  # PyTorch's "none" would count as true.
        raise blame("gelu", TypeError(f"`approximate` is True or False, not {approximate!r}"))
    gate = _nearly_normal_probability if approximate else normal_probability
    return _gated("gelu", features, gate, name)


def silu(features: TensorLike, name: str | None = None) -> Tensor:
    """Return `features * sigmoid(features)`. Its other name is `swish`."""
    return _gated("silu", features, lambda x: sigmoid(_clipped(x)), name)


def selu(features: TensorLike, name: str | None = None) -> Tensor:
    """Return `1.0507 * x` where `x` is positive, and `1.0507 * 1.6733 * (exp(x) - 1)` elsewhere.

    With these constants, inputs from a standard normal give outputs of mean 0 and variance 1.
    """
    with name_scope(name, "selu", [features]):
        x = rules.read_floats("selu", features)
        wide = at_least_float32(x)
        return cast(_SELU_SCALE * select(wide > 0, wide, _SELU_ALPHA * elu(wide)), x.dtype)


# Softmax, which turns scores into probabilities


def _below_maximum(logits: Array, axis: int) -> Array:
    """Subtracting the maximum changes no probability, and keeps `exp` finite."""
    return widen(logits) - extreme(logits, True, (axis,), True)


def log_probabilities(logits: Array, axis: int = -1) -> Array:
    """The NumPy routine behind `log_softmax`."""
    shifted = _below_maximum(logits, axis)
    shifted -= log_sum_exp(shifted, (axis,))
    return shifted


@define_op(rules.along_axis, FLOAT, name="Softmax")
def softmax_op(logits: Array, axis: int) -> Array:
    powers = np.exp(_below_maximum(logits, axis))
    powers /= add_up(powers, (axis,), True)
    return powers.astype(logits.dtype, copy=False)


def balanced(grad: Tensor, shares: Tensor, axis: int) -> Tensor:
    """Return `grad - shares * sum(grad)`, which adds up to zero, as the gradient of logits does.

    At a share near one the difference cancels. What it lost is left in the sum, for a second round.
    """
    for _ in range(2):
        grad -= zero_or_product(reduce_sum(grad, axis, True), shares)
    return grad


@softmax_op.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return balanced(zero_or_product(grad, call.output), call.output, **call.attributes)


softmax_results: weakref.WeakSet[Tensor] = weakref.WeakSet()  # A loss refuses them as logits.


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
    axis = rules.static_int("Softmax", "axis", rules.either_name("Softmax", -1, axis=axis, dim=dim))
    probabilities = softmax_op(logits, axis=axis, name=name)
    softmax_results.add(probabilities)
    return probabilities


@define_op(rules.along_axis, FLOAT, name="LogSoftmax")
def log_softmax_op(logits: Array, axis: int) -> Array:
    return log_probabilities(logits, axis).astype(logits.dtype, copy=False)


@log_softmax_op.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return balanced(grad, exp(call.output), **call.attributes)


def log_softmax(
    logits: TensorLike,
    axis: Integer | None = None,
    name: str | None = None,
    dim: Integer | None = None,
) -> Tensor:
    """Return `log(softmax(logits))`, without its overflows."""
    axis = rules.either_name("LogSoftmax", -1, axis=axis, dim=dim)
    return log_softmax_op(logits, axis=rules.static_int("LogSoftmax", "axis", axis), name=name)


# Attention: each query takes a mean of the values, weighted by how well it matches their keys.


def scaled_dot_product_attention(
    q: TensorLike,
    k: TensorLike,
    v: TensorLike,
    attn_mask: TensorLike | None = None,
    is_causal: bool = False,
    name: str | None = None,
) -> Tensor:
    """Return `softmax(q @ k.T / sqrt(depth) + mask) @ v`, for inputs of `[..., time, depth]`.

    `attn_mask` broadcasts to `[..., queries, keys]`. It is True where a query may attend to a key,
    or holds floats to add to the scores. With `is_causal`, query `i` sees only the keys up to `i`.
    A query that may see no key gives zeros.
    """
    op = "scaled_dot_product_attention"
    with name_scope(name, "attention", [q, k, v, attn_mask]), blaming(op):
        q = rules.read_floats(op, q)
        k, v = (convert_to_tensor(x, preferred_dtype=q.dtype) for x in (k, v))
        check_attention_inputs(q, k, v)
        weights = attention_weights(q, k, attn_mask, is_causal)
        return cast(matmul(weights, at_least_float32(v)), v.dtype)


def check_attention_inputs(q: Tensor, k: Tensor, v: Tensor) -> None:
    if not q.dtype is k.dtype is v.dtype:
        raise TypeError(f"cannot mix {q.dtype}, {k.dtype} and {v.dtype}; try cast()")
    queries, keys, values = (
        (None, None) if x.spec.shape is None else x.spec.shape for x in (q, k, v)
    )
    if min(len(queries), len(keys), len(values)) < 2:
        raise ValueError(f"needs [..., time, depth], but got {q.shape}, {k.shape} and {v.shape}")
    merge(queries[-1:], keys[-1:], "the depths of the queries and the keys")
    merge(keys[-2:-1], values[-2:-1], "the numbers of keys and values")


def attention_weights(q: Tensor, k: Tensor, mask: TensorLike | None, is_causal: bool) -> Tensor:
    """Return each query's share of each value, as `[..., queries, keys]` in float32 at least."""
    q, k = at_least_float32(q), at_least_float32(k)
    scores = matmul(q * rsqrt(cast(shape(q)[-1], q.dtype)), k, transpose_b=True)
    causal = range_(shape(q)[-2])[:, None] >= range_(shape(k)[-2]) if is_causal else None
    if mask is None:
        return softmax(scores if causal is None else select(causal, scores, -math.inf))

    allowed = _read_mask(mask, scores)
    if allowed.dtype.is_floating:
        scores, allowed = scores + allowed, not_equal(allowed, -math.inf)
    allowed = allowed if causal is None else allowed & causal
    # A softmax of nothing but -inf is 0 / 0. Such a row gets any finite scores, and then no weight.
    sees_any = reduce_any(allowed, -1, True)
    hidden = select(sees_any, constant(-math.inf, scores.dtype), 0)
    return softmax(select(allowed, scores, hidden)) * cast(sees_any, scores.dtype)


def _read_mask(value: TensorLike, scores: Tensor) -> Tensor:
    mask = convert_to_tensor(value)
    if mask.dtype.is_integer:
        raise TypeError(f"a mask holds booleans, or floats to add, not {mask.dtype}; try cast()")
    sizes, full = mask.spec.shape, scores.spec.shape
    if sizes == ():
        raise ValueError("a mask needs an axis for the keys, but is a scalar")
    if sizes and full is not None and not compatible(rules.stretchable(sizes), full[-len(sizes) :]):
        raise ValueError(f"a mask of {sizes} does not broadcast to the scores' shape {full}")
    return mask if mask.dtype is dtypes.bool else cast(value, scores.dtype)
