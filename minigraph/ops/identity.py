"""Ops that compute nothing new: they hand a value on, wait for others, or let a value in.

They matter for what happens around them. A gradient stops there, a control dependency takes hold,
or a run feeds a value.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from minigraph import nest
from minigraph.core import dtypes
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.dtypes import DType, DTypeLike, as_dtype
from minigraph.core.errors import blame, blaming
from minigraph.core.mode import current_mode, use_mode_of
from minigraph.core.op import Call, Effect, define_op
from minigraph.core.scopes import control_dependencies
from minigraph.core.slices import IndexedSlices, map_parts
from minigraph.core.spec import ANY, UNCHECKED, Array, Shape, Spec, either, merge
from minigraph.core.tensor import Operand, Tensor, TensorLike
from minigraph.core.tensor_shape import ShapeLike, as_shape
from minigraph.ops.rules import like_input, no_output


def _identity_rule(x: Spec, boundary: bool = False) -> Spec:
    return Spec(x.dtype, x.shape)  # Unlike with `like_input`, a handle stays a handle.


@define_op(_identity_rule, UNCHECKED, name="Identity", moves_elements=True, is_identity=True)
def identity_op(x: Array, boundary: bool = False) -> Array:
    return x


@identity_op.gradient
def pass_on(call: Call, grad: Tensor) -> Tensor:
    """The one gradient function that takes `IndexedSlices` as they are, so they stay sparse."""
    return grad


def identity(input: TensorLike, name: str | None = None) -> Tensor:
    """Return a new tensor with the same value, which can carry new control dependencies."""
    return identity_op(input, name=name)


def boundary(x: TensorLike) -> Tensor:
    """Like `identity`, and its gradient is a new tensor too, at every order."""
    return identity_op(x, boundary=True)


@define_op(like_input, ANY, name="StopGradient", differentiable=False, is_identity=True)
def stop_gradient_op(x: Array) -> Array:
    return x


def stop_gradient(input: TensorLike, name: str | None = None) -> Tensor:
    """Return the same value, which differentiation treats as a constant."""
    return stop_gradient_op(input, name=name)


@define_op(lambda x, dtype: Spec(dtype, x.shape), ANY, name="Cast", elementwise=True)
def cast_op(x: Array, dtype: DType) -> Array:
    return x.astype(dtype.numpy)


cast_op.gradient(lambda call, grad: cast(grad, call.input.dtype))


def cast(x: TensorLike, dtype: DTypeLike, name: str | None = None) -> Tensor | Any:
    """Change the dtype. Floats are cut towards zero, and anything but zero is true.

    >>> with mg.eager_mode():
    ...     print(mg.cast([True, False], "float32").numpy())
    [1. 0.]
    """
    if isinstance(x, IndexedSlices):
        return IndexedSlices(cast(x.values, dtype, name), x.indices, x.dense_shape)
    dtype = as_dtype(dtype, "Cast").base_dtype
    # Python's floats would become float32, and lose digits that `dtype` may have room for.
    has_floats = not isinstance(x, Operand) and float in map(type, nest.flatten(x))
    hint = dtypes.float64 if has_floats and dtype is not dtypes.float32 else None
    x = convert_to_tensor(x, preferred_dtype=hint)
    if dtype is dtypes.string and x.dtype is not dtype:
        raise blame("Cast", TypeError("needs a dtype of numbers, but got string; use Python's str"))
    return x if x.dtype is dtype else cast_op(x, dtype=dtype, name=name)


def at_least_float32(x: TensorLike) -> Tensor:
    """Cast float16 to float32, and leave other dtypes alone."""
    x = convert_to_tensor(x)
    return cast(x, dtypes.float32) if x.dtype is dtypes.float16 else x


# Waiting for other ops


@define_op(no_output, name="NoOp")
def nothing_op() -> None:
    pass


def no_op(name: str | None = None) -> Any:
    """Return an op that does nothing (eagerly, None)."""
    return nothing_op(name=name)


def group(*inputs: object, name: str | None = None) -> Any:
    """Return one op that runs all of `inputs` (eagerly, None: they have run)."""
    leaves = nest.flatten(inputs)
    with use_mode_of(leaves), control_dependencies(leaves):
        return nothing_op(name=name or "group")


def tuple_(
    tensors: Sequence[Any], name: str | None = None, control_inputs: Iterable[Any] | None = None
) -> list[Any]:
    """Return copies of `tensors` that each wait for all of them, and for `control_inputs`."""
    with use_mode_of(tensors := list(tensors)):
        plain = int, float, list, tuple, np.ndarray, np.generic
        tensors = [convert_to_tensor(x) if isinstance(x, plain) else x for x in tensors]
        with control_dependencies([*tensors, *(control_inputs or ())]):
            return map_parts(lambda x: x if x is None else identity(x, name), tensors)


# The ops at which values enter a graph: constants, placeholders, and a loop's parameters


@define_op(
    lambda value: Spec(as_dtype(value.dtype), value.shape), plain_attributes=False, on_host=True
)
def const(value: Array) -> Array:
    return value


@define_op(lambda spec: spec, name="Placeholder", effects=Effect.FED)
def placeholder_op(spec: Spec) -> Array:
    """A plan never calls this kernel: it takes the value as a parameter, or refuses to run."""
    raise ValueError("was not fed")


def placeholder(dtype: DTypeLike, shape: ShapeLike = None, name: str | None = None) -> Tensor:
    """Return a tensor whose value each run supplies in `feed_dict`. None is an unknown size.

    >>> x = mg.placeholder(mg.float32, [None, 2])
    >>> print(mg.Session().run(x * 2, {x: [[1, 2]]}))
    [[2. 4.]]
    """
    with blaming("Placeholder"):
        spec = Spec(as_dtype(dtype).base_dtype, as_shape(shape))
    if current_mode() is not current_mode().root:
        problem = (
            "belongs at the top level of a graph; elsewhere, as in eager mode or under `function`, "
            "pass arrays or tensors in"
        )
        raise blame("Placeholder", RuntimeError(problem))
    return placeholder_op(spec=spec, name=name)


def _with_default_rule(default: Spec, shape: Shape) -> Spec:
    merge(default.shape, shape, "the shapes of the default and the placeholder")
    return default.with_shape(either(default.shape, shape))  # Only this much is proved.


@define_op(
    _with_default_rule, ANY, name="PlaceholderWithDefault", effects=Effect.FED, is_identity=True
)
def with_default_op(default: Array, shape: Shape) -> Array:
    return default


with_default_op.gradient(pass_on)


def placeholder_with_default(
    input: TensorLike, shape: ShapeLike, name: str | None = None
) -> Tensor:
    """Return a placeholder that has the value `input` when it is not fed."""
    result = with_default_op(input, shape=as_shape(shape), name=name)
    result.set_shape(shape)  # A run checks whatever the default's own shape leaves open.
    return result
