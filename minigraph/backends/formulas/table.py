"""What each op computes for one element of float32, or for one row. Kernels are made of these.

An op must give the same bits alone as in a group. Where IEEE arithmetic leaves only one answer,
NumPy's kernel does that. Any other op runs its formula when it is alone too, as a group of one.
"""

import math
from typing import Any

import numpy as np

from minigraph.backends.formulas import Formula, values
from minigraph.backends.formulas.values import BOOL, DOUBLE, FLOAT, Reduction, Value, clip, select
from minigraph.backends.groups import sizes
from minigraph.core.op import Op
from minigraph.core.spec import Spec
from minigraph.ops import activations, arithmetic, logic, normalization, reductions, shapes, unary
from minigraph.ops.identity import cast_op
from minigraph.ops.random import dropout_scale
from minigraph.transforms.running_sums import accumulate


def row_sum(x: Value) -> Value:
    """In float64, so that it neither drifts nor overflows on the way."""
    return Reduction(x.to(DOUBLE), np.add, 0)


def _sum(x: Value, *_: Spec, **__: Any) -> Value:
    return row_sum(x).to(FLOAT)


def _maximum(x: Value) -> Value:
    return Reduction(x, np.maximum, -np.inf)


def _softmax(x: Value, axis: int) -> Value:
    powers = np.exp(x - _maximum(x))
    return powers / _sum(powers)


def exponentials(x: Value) -> tuple[Value, Value, Value]:
    """As in `log_sum_exp`: `exp(x - top)`, the row's `top`, and their sum less the top's own 1."""
    is_top, powers = (shifted := x - (top := _maximum(x))) == 0, np.exp(shifted)
    return powers, top, _sum(select(is_top, 0, powers)) + (_sum(select(is_top, 1, 0)) - 1)


def _log_softmax(x: Value, axis: int) -> Value:
    """What `1 + others` rounds off, times the slope of `log`, is put back."""
    _, top, others = exponentials(x)
    shifted, total = x - top, 1 + others
    return shifted - (np.log(total) + (others - (total - 1)) / total)


def _erf(x: Value) -> Value:
    x = clip(x, -4, 4)
    return np.tanh(x + x * values.polynomial(unary.ERF_INSIDE_TANH, x * x))


def _tanh_slope(x: Value) -> Value:
    """It starts as `tanh` does, so a loop that has both does that part once."""
    below_one = 2 / (values.expm1_to_88(2 * abs(x)) + 2)
    return select(abs(x) > 44, 0, below_one * (2 - below_one))


def _zero_where(is_zero: Value, result: Value) -> Value:
    return select(is_zero & np.isnan(result), 0, result)


def _mean(x: Value, **_: Any) -> Value:
    return (row_sum(x) / values.WIDTH).to(FLOAT)


def _center(x: Value, **_: Any) -> Value:
    """The mean is taken out in two parts, since float32 does not hold all its digits."""
    mean = row_sum(x) / values.WIDTH
    return x - (high := mean.to(FLOAT)) - (mean - high.to(DOUBLE)).to(FLOAT)


def _root_mean_square(x: Value, epsilon: float, **_: Any) -> Value:
    wide = x.to(DOUBLE)
    return np.sqrt(Reduction(wide * wide, np.add, 0) / values.WIDTH + epsilon).to(FLOAT)


def _rms_norm_gradient(grad: Value, x: Value, **attributes: Any) -> Value:
    y = x / (root := _root_mean_square(x, **attributes))
    return _zero_where(_maximum(abs(grad)) == 0, (grad - y * _mean(grad * y)) / root)


def _spread(
    x: Value, like: Spec, axes: reductions.Axes, keepdims: bool, mean: bool = False
) -> Value:
    shape = sizes(like)
    count = math.prod(shape if axes is None else [shape[axis] for axis in axes])
    return x / values.Setting(FLOAT, count) if mean else x


_KERNEL_SERVES = (
    accumulate, activations.bias_add_op, arithmetic.add_op, arithmetic.subtract_op,
    arithmetic.multiply_op, unary.negative_op, unary.abs_op, unary.sign_op, unary.square_op,
    unary.sqrt_op, unary.rsqrt_op, unary.reciprocal_op, unary.floor_op, unary.ceil_op,
    logic.equal_op, logic.not_equal_op, logic.less_op, logic.less_equal_op, logic.greater_op,
    logic.greater_equal_op, logic.logical_and_op, logic.logical_or_op, logic.logical_xor_op,
    logic.logical_not_op, logic.is_nan_op, logic.is_inf_op, logic.is_finite_op,
)  # fmt: skip
LIKE_NUMPY: dict[Op, Formula] = {
    **{op: op.kernel for op in _KERNEL_SERVES},
    arithmetic.divide_op: np.divide,
    arithmetic.pow_op: np.power,
    unary.round_op: np.rint,
    logic.select: select,
    logic.zero_or_product: lambda x, y: _zero_where(x == 0, x * y),
    logic.zero_or_quotient: lambda x, y: _zero_where(x == 0, x / y),
    logic.zeros_or_product: lambda x, y: _zero_where((x == 0) | (y == 0), x * y),
    dropout_scale: lambda mask, keep: select(mask, 1, 0) * (1 / keep),
    cast_op: lambda x, dtype: select(x, 1, 0) if x.dtype == BOOL else x != 0,
    shapes.broadcast_like: lambda x, like: x,
    reductions.spread: _spread,
}
OUR_OWN: dict[Op, Formula] = {
    unary.exp_op: np.exp,
    unary.log_op: np.log,
    unary.tanh_op: np.tanh,
    unary.tanh_slope: _tanh_slope,
    unary.erf_op: _erf,
    unary.normal_probability: lambda x: abs(np.where(x > 0, 1, 0) - unary.normal_tail(x)),
    unary.sigmoid_op: lambda x: 1 / (1 + np.exp(-x)),
    arithmetic.maximum_op: np.maximum,  # Of 0.0 and -0.0, NumPy may give either.
    arithmetic.minimum_op: np.minimum,
    activations.elu_op: lambda x: select(x < 0, values.expm1_to_88(x), x),
    activations.relu_op: lambda x: select(x <= 0, 0, x),
    activations.relu6_op: lambda x: clip(x, 0, 6),
    activations.relu_gradient: lambda grad, y: select(y > 0, grad, 0),
    activations.softmax_op: _softmax,
    activations.log_softmax_op: _log_softmax,
    normalization.center: _center,
    normalization.rms_norm: lambda x, **attributes: x / _root_mean_square(x, **attributes),
    normalization.rms_norm_gradient: _rms_norm_gradient,
    shapes.sum_like: _sum,
    reductions.reduce_sum_op: _sum,
    reductions.reduce_mean_op: _mean,
    reductions.reduce_max_op: lambda x, **_: _maximum(x),
}
