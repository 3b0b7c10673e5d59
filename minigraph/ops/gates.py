"""Activations that are written in other ops. GELU and SiLU let through a share of each input."""

import math
from collections.abc import Callable

from minigraph.core.errors import blame
from minigraph.core.scopes import name_scope
from minigraph.core.tensor import Tensor, TensorLike
from minigraph.ops.activations import elu
from minigraph.ops.arguments import read_floats
from minigraph.ops.clipping import clip_by_value
from minigraph.ops.identity import at_least_float32, cast
from minigraph.ops.logic import select
from minigraph.ops.masking import zero_or_product
from minigraph.ops.special import erf
from minigraph.ops.unary import sigmoid, square

_SATURATED = 1000  # From here on, each gate is exactly 0 or 1, even in float64.
_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


def _gated(op: str, x: TensorLike, gate: Callable[[Tensor], Tensor], name: str | None) -> Tensor:
    """Return `x * gate(x)`. Clipping keeps a huge `x` from making a slope of `inf * 0`."""
    with name_scope(name, op, [x]):
        x = read_floats(op, x)
        wide = at_least_float32(x)
        share = gate(clip_by_value(wide, -_SATURATED, _SATURATED))
        return cast(zero_or_product(share, wide), x.dtype)


def _normal_probability(x: Tensor) -> Tensor:
    return 0.5 + 0.5 * erf(x * math.sqrt(0.5))


def _nearly_normal_probability(x: Tensor) -> Tensor:
    """`(1 + tanh(u)) / 2` is `sigmoid(2 * u)`, which keeps its digits near zero."""
    factor = 2 * math.sqrt(2 / math.pi)
    return sigmoid(x * (factor + factor * 0.044715 * square(x)))


def gelu(features: TensorLike, approximate: bool = False, name: str | None = None) -> Tensor:
    """Return `x * (1 + erf(x / sqrt(2))) / 2`: `x` times the chance that a normal draw is below it.

    With `approximate`, as in GPT-2, `tanh(sqrt(2 / pi) * (x + 0.044715 * x**3))` replaces the erf.
    """
    if approximate not in (True, False):  # PyTorch's "none" would count as true.
        raise blame("gelu", TypeError(f"`approximate` is True or False, not {approximate!r}"))
    gate = _nearly_normal_probability if approximate else _normal_probability
    return _gated("gelu", features, gate, name)


def silu(features: TensorLike, name: str | None = None) -> Tensor:
    """Return `features * sigmoid(features)`. Its other name is `swish`."""
    return _gated("silu", features, sigmoid, name)


def selu(features: TensorLike, name: str | None = None) -> Tensor:
    """Return `1.0507 * x` where `x` is positive, and `1.0507 * 1.6733 * (exp(x) - 1)` elsewhere.

    With these constants, inputs from a standard normal give outputs of mean 0 and variance 1.
    """
    with name_scope(name, "selu", [features]):
        x = read_floats("selu", features)
        wide = at_least_float32(x)
        return cast(_SELU_SCALE * select(wide > 0, wide, _SELU_ALPHA * elu(wide)), x.dtype)
