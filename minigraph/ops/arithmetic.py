"""Arithmetic on pairs of tensors, which broadcast as in NumPy.

Broadcasting uses an element many times, so each gradient ends by adding up what its copies get.
"""

import functools
from collections.abc import Callable, Iterable

import numpy as np

from minigraph.core import dtypes
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.mode import use_mode_of
from minigraph.core.op import Call, define_op
from minigraph.core.spec import FLOAT, NUMBER, Array, Kind, Spec, is_on_gpu
from minigraph.core.tensor import Operand, Tensor, TensorLike
from minigraph.ops.buffers import universal_op
from minigraph.ops.deferred import deferrable
from minigraph.ops.identity import stop_gradient
from minigraph.ops.logic import equal, select, zero_or_product, zero_or_quotient
from minigraph.ops.rules import Gradients, binary, broadcast_shapes, broadcasting, common_shape
from minigraph.ops.shapes import sum_like, unbroadcast
from minigraph.ops.summation import widen
from minigraph.ops.unary import log, square


def _unbroadcast(call: Call, for_x: Callable[[], Tensor], for_y: Callable[[], Tensor]) -> Gradients:
    """Sum two gradients that have the output's shape down to the shapes of the inputs."""
    x, y = call.inputs
    return lambda: unbroadcast(for_x(), x), lambda: unbroadcast(for_y(), y)


# Sums and products

_TERM = Kind("numbers", NUMBER.accepts | {dtypes.string}, tied=True)  # `+` also joins strings.
add_op = universal_op(np.add, broadcasting, _TERM, _TERM)


@add_op.gradient
def _(call: Call, grad: Tensor) -> Gradients:
    return _unbroadcast(call, lambda: grad, lambda: grad)


@deferrable
def add(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Return `x + y`."""
    if type(x) in (str, bytes):
        with use_mode_of([y]):
            x = convert_to_tensor(x, dtypes.string)
    return add_op(x, y, name=name)


def _add_n_rule(*terms: Spec) -> Spec:
    shape = common_shape(x.shape for x in terms)
    return terms[0].with_shape(shape)


@define_op(_add_n_rule, NUMBER, name="AddN")
def add_n_op(*terms: Array) -> Array:
    return functools.reduce(np.add, map(widen, terms)).astype(terms[0].dtype, copy=False)


@add_n_op.gradient
def _(call: Call, grad: Tensor) -> Gradients:
    return [functools.partial(sum_like, grad, term) for term in call.inputs]


def add_n(inputs: Iterable[TensorLike], name: str | None = None) -> Tensor:
    """Add up tensors of one shape."""
    return add_n_op(*inputs, name=name)


subtract_op = universal_op(np.subtract, broadcasting, NUMBER, NUMBER)
subtract = deferrable(binary(subtract_op, "subtract", "Return `x - y`."))


@subtract_op.gradient
def _(call: Call, grad: Tensor) -> Gradients:
    return _unbroadcast(call, lambda: grad, lambda: -grad)


multiply_op = universal_op(np.multiply, broadcasting, NUMBER, NUMBER)
multiply = deferrable(binary(multiply_op, "multiply", "Return `x * y`."))


@multiply_op.gradient
def _(call: Call, grad: Tensor) -> Gradients:
    x, y = call.inputs
    return _unbroadcast(call, lambda: zero_or_product(grad, y), lambda: zero_or_product(grad, x))


# Division


def _divide_rule(x: Spec, y: Spec) -> Spec:
    for_integers = dtypes.float32 if x.dtype.size <= 2 else dtypes.float64
    dtype = x.dtype if x.dtype.is_floating else for_integers
    return Spec(dtype, broadcast_shapes(x.shape, y.shape))


@define_op(_divide_rule, NUMBER, NUMBER, name="Divide", elementwise=True)
def divide_op(x: Array, y: Array) -> Array:
    return np.divide(x, y, dtype=None if x.dtype.kind == "f" else np.promote_types(x.dtype, "f"))


@divide_op.gradient
def _(call: Call, grad: Tensor) -> Gradients:
    y = call.inputs[1]
    return _unbroadcast(
        call, lambda: zero_or_quotient(grad, y), lambda: zero_or_product(-grad, call.output / y)
    )


@deferrable
def divide(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Return `x / y`. Integers give floats: float64 for int32 and int64."""
    return divide_op(x, y, name=name)


def as_pair(x: TensorLike, y: TensorLike) -> tuple[Tensor, Tensor]:
    """Convert two inputs as an op does: a plain value takes the other's dtype."""
    with use_mode_of([x, y]):
        hint = y.dtype if isinstance(y, Operand) and not isinstance(x, Operand) else None
        x = convert_to_tensor(x, hint)
        return x, convert_to_tensor(y, None if isinstance(y, Operand) else x.dtype)


def div_no_nan(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Return `x / y`, but zero where `y` is zero."""
    x, y = as_pair(x, y)
    is_zero = equal(y, 0)
    return select(is_zero, 0, x / select(is_zero, 1, y), name=name)


def _require_nonzero_integers(divisor: Array) -> None:
    if divisor.dtype.kind != "f" and not divisor.all():
        raise ZeroDivisionError("integer division by zero")


@define_op(broadcasting, NUMBER, NUMBER, name="FloorDivide", differentiable=False, elementwise=True)
def floor_divide_op(x: Array, y: Array) -> Array:
    _require_nonzero_integers(y)
    if x.dtype.kind != "f":
        return np.floor_divide(x, y)
    # `1 / 0.1` rounds up to 10. NumPy's routine is exact but slow, so it gets only such quotients.
    result = np.asarray(np.floor(quotient := x / y))
    return np.floor_divide(x, y, result, where=result == quotient)


floordiv = binary(floor_divide_op, "floordiv", "Return `x // y`, rounded down. No gradient passes.")


@define_op(broadcasting, NUMBER, NUMBER, name="Mod", elementwise=True)
def mod_op(x: Array, y: Array) -> Array:
    _require_nonzero_integers(y)
    return np.mod(x, y)


@mod_op.gradient
def _(call: Call, grad: Tensor) -> Gradients:
    x, y = call.inputs
    return _unbroadcast(call, lambda: grad, lambda: zero_or_product(-grad, floordiv(x, y)))


mod = binary(mod_op, "mod", "Return `x % y`, which has the sign of `y`.")


def div(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Return `x / y` for floats, and `x // y` for integers."""
    x, y = as_pair(x, y)
    return (divide if x.dtype.is_floating else floordiv)(x, y, name or "div")


# Powers, and the larger or smaller of two

SMALL_POWERS = 2, 3, 4


def _power(x: Array, y: Array, out: Array | None = None) -> Array:
    """NumPy's general routine takes up to a hundred times as long as a few products."""
    if x.dtype.kind == "i" and x.size and (y < 0).any():
        raise ValueError("an integer has no negative power; cast it to a float type")
    if y.ndim or is_on_gpu(y) or x.dtype.char not in "fd" or float(y) not in SMALL_POWERS:
        return np.power(x, y, out)
    result = np.square(x, out)
    for _ in range(int(y) - 2):
        result *= x
    return result


pow_op = universal_op(_power, broadcasting, NUMBER, NUMBER, name="Pow")
pow_ = deferrable(binary(pow_op, "pow_", "Return `x ** y`."))


@pow_op.gradient
def _(call: Call, grad: Tensor) -> Gradients:
    x, y = call.inputs
    return _unbroadcast(
        call,
        # x ** 0 is flat even at x = 0, where the formula would give 0 * inf.
        lambda: zero_or_product(grad, zero_or_product(y, x ** (y - 1))),
        lambda: zero_or_product(
            grad, zero_or_product(select(x > 0, call.output, 0), log(select(x > 0, x, 1)))
        ),
    )


def squared_difference(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Return `(x - y) ** 2`."""
    return square(subtract(x, y), name)


maximum_op = universal_op(np.maximum, broadcasting, NUMBER, NUMBER)
maximum = deferrable(binary(maximum_op, "maximum", "Take the larger. `x` gets a tie's gradient."))

minimum_op = universal_op(np.minimum, broadcasting, NUMBER, NUMBER)
minimum = deferrable(binary(minimum_op, "minimum", "Take the smaller. `x` gets a tie's gradient."))


@maximum_op.gradient
@minimum_op.gradient
def _(call: Call, grad: Tensor) -> Gradients:
    """Each element's gradient goes to the input that it was taken from."""
    x, y = call.inputs
    x_wins = x >= y if call.op is maximum_op else x <= y
    return _unbroadcast(call, lambda: select(x_wins, grad, 0), lambda: select(x_wins, 0, grad))


# The angle of a point

atan2_op = universal_op(np.arctan2, broadcasting, FLOAT, FLOAT, name="Atan2")


@atan2_op.gradient
def _(call: Call, grad: Tensor) -> Gradients:
    """`(x, -y) / (x * x + y * y)`, in a unit in which the squares neither overflow nor vanish."""
    unit = stop_gradient(maximum(abs(call.inputs[0]), abs(call.inputs[1])))
    y, x = (zero_or_quotient(side, unit) for side in call.inputs)
    divisor = (square(x) + square(y)) * unit
    return _unbroadcast(
        call,
        lambda: zero_or_product(grad, zero_or_quotient(x, divisor)),
        lambda: zero_or_product(grad, zero_or_quotient(-y, divisor)),
    )


def atan2(y: TensorLike, x: TensorLike, name: str | None = None) -> Tensor:
    """Return the angle of the point `(x, y)`, from -pi to pi. At the origin, its slopes are 0."""
    return atan2_op(y, x, name=name)
