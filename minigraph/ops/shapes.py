"""Ops that measure a tensor, or give its elements another shape.

A graph may not know a shape until it runs. So the gradients use ops such as `reshape_like`, which
take the shape from another tensor, and work however little is known.
"""

import math

import numpy as np

from minigraph.core import dtypes
from minigraph.core.annotations import Integer, Integers
from minigraph.core.dtypes import DType, DTypeLike, as_dtype
from minigraph.core.errors import blame, blaming, refuse_unsupported
from minigraph.core.op import Call, define_op
from minigraph.core.spec import ANY, LIKE, NUMBER, SIZES, Array, Spec, compatible, library_of, merge
from minigraph.core.tensor import Operand, Tensor, TensorLike
from minigraph.core.transform import transforms
from minigraph.ops import rules
from minigraph.ops.buffers import contiguous
from minigraph.ops.identity import pass_on
from minigraph.ops.summation import sum_to

# Measuring. These rules state their output's values too, so that `reshape(y, shape(x))` has a
# static shape.


def _shape_rule(x: Spec, dtype: DType) -> Spec:
    return Spec(dtype, (None if x.shape is None else len(x.shape),), values=x.shape)


@define_op(_shape_rule, LIKE, name="Shape")
def shape_op(x: Array, dtype: DType) -> Array:
    return np.array(x.shape, dtype.numpy)


def shape(input: TensorLike, name: str | None = None, out_type: DTypeLike = dtypes.int32) -> Tensor:
    """Return the shape as a tensor, which a run fills in. `input.shape` is the static one."""
    return shape_op(input, dtype=as_dtype(out_type), name=name)


def size_along(x: Operand, axis: int) -> int | Tensor:
    """Return the size of one axis: a number if it is known now, and else a tensor."""
    known = x.spec.shape and x.spec.shape[axis]
    return known if isinstance(known, int) else shape(x)[axis]


@define_op(lambda x, dtype: Spec(dtype, (), values=(rules.product(x.shape),)), LIKE, name="Size")
def size_op(x: Array, dtype: DType) -> Array:
    return np.array(math.prod(x.shape), dtype.numpy)


def size(input: TensorLike, name: str | None = None, out_type: DTypeLike = dtypes.int32) -> Tensor:
    """Return the number of elements."""
    return size_op(input, dtype=as_dtype(out_type), name=name)


def _rank_rule(x: Spec) -> Spec:
    return Spec(dtypes.int32, (), values=(None if x.shape is None else len(x.shape),))


@define_op(_rank_rule, LIKE, name="Rank")
def rank_op(x: Array) -> Array:
    return np.array(len(x.shape), np.int32)


def rank(input: TensorLike, name: str | None = None) -> Tensor:
    """Return the number of axes."""
    return rank_op(input, name=name)


def _same_shape_rule(x: Spec, like: Spec) -> Spec:
    return x.with_shape(merge(x.shape, like.shape))


@define_op(_same_shape_rule, ANY, LIKE, name="SameShape", changes_only_shape=True)
def require_same_shape(x: Array, like: Array) -> Array:
    return x


require_same_shape.gradient(pass_on)


def known_like(new: Tensor, like: Tensor) -> Tensor:
    """Give a newly made tensor the static shape of `like`, as a gradient has its input's."""
    if new.spec.shape != like.spec.shape:
        new.set_shape(like.shape)
    return new


# Reshaping


def _reshape_rule(x: Spec, shape: Spec) -> Spec:
    sizes = rules.sizes_in(shape, least=-1)
    if sizes is None:
        return x.with_shape(None)
    count, free = rules.product(x.shape), None
    given = rules.product(tuple(size for size in sizes if size != -1))
    if sizes.count(-1) > 1:
        raise ValueError(f"only one size can be -1, but the shape is {list(sizes)}")
    if count is not None and given is not None:
        free = count // given if given else 0
        if count != (free * given if -1 in sizes else given):
            raise ValueError(f"the {count} elements of {x.shape} do not fill {list(sizes)}")
    elif count is not None and sizes.count(None) == 1 and -1 not in sizes:
        others = math.prod(size for size in sizes if size is not None)
        free = count // others if others and not count % others else None  # No other would fit.
    return x.with_shape(tuple(free if size in (-1, None) else size for size in sizes))


@define_op(_reshape_rule, ANY, SIZES, name="Reshape", changes_only_shape=True)
def reshape_op(x: Array, shape: Array) -> Array:
    return x.reshape(shape.tolist())


def reshape(tensor: TensorLike, shape: TensorLike, name: str | None = None) -> Tensor:
    """Give the same elements another shape. One size may be -1, for whatever is left.

    >>> print(mg.reshape(mg.zeros([4, 3, 2]), [4, -1]).shape)
    (4, 6)
    """
    if isinstance(name, int):
        raise blame("Reshape", TypeError("takes the sizes in one list, as in reshape(x, [2, 3])"))
    return reshape_op(tensor, shape, name=name)


@define_op(rules.shaped_like_second, ANY, LIKE, changes_only_shape=True)
def reshape_like(x: Array, like: Array) -> Array:
    return x.reshape(like.shape)


@define_op(
    lambda x, axis: x.with_shape(rules.insert_axis(x.shape, axis, 1)), ANY, name="ExpandDims"
)
def expand_dims_op(x: Array, axis: int) -> Array:
    axis %= x.ndim + 1
    return x.reshape(*x.shape[:axis], 1, *x.shape[axis:])


def expand_dims(
    input: TensorLike,
    axis: Integer | None = None,
    name: str | None = None,
    dim: Integer | None = None,
) -> Tensor:
    """Insert an axis of size one."""
    axis = rules.either_name("ExpandDims", axis=axis, dim=dim)
    return expand_dims_op(input, axis=rules.static_int("ExpandDims", "axis", axis), name=name)


def _squeeze_rule(x: Spec, axes: tuple[int, ...] | None) -> Spec:
    if x.shape is None or (axes is None and None in x.shape):
        return x.with_shape(None)
    if axes is None:
        return x.with_shape(tuple(size for size in x.shape if size != 1))
    dropped = {rules.positive_axis(axis, len(x.shape)) for axis in axes}
    if any(x.shape[axis] not in (1, None) for axis in dropped):
        raise ValueError(f"the axes {list(axes)} of the shape {x.shape} must have size 1")
    return x.with_shape(tuple(size for axis, size in enumerate(x.shape) if axis not in dropped))


@define_op(_squeeze_rule, ANY, name="Squeeze")
def squeeze_op(x: Array, axes: tuple[int, ...] | None) -> Array:
    return np.squeeze(x, axes)


def squeeze(
    input: TensorLike,
    axis: Integers | None = None,
    name: str | None = None,
    squeeze_dims: Integers | None = None,
) -> Tensor:
    """Remove the given axes of size one, or all of them."""
    axes = rules.either_name("Squeeze", (), axis=axis, squeeze_dims=squeeze_dims)
    return squeeze_op(input, axes=rules.static_ints("Squeeze", "axis", axes) or None, name=name)


def _flatten_rule(x: Spec) -> Spec:
    if x.shape == ():
        raise ValueError("a scalar has no batch axis to keep")
    return x.with_shape((rules.size_of_axis(x, 0), rules.product(x.shape and x.shape[1:])))


@define_op(_flatten_rule, ANY, name="Flatten")
def flatten(x: Array) -> Array:
    return x.reshape(len(x), math.prod(x.shape[1:]))


@reshape_op.gradient
@reshape_like.gradient
@expand_dims_op.gradient
@squeeze_op.gradient
@flatten.gradient
def reshape_back(call: Call, grad: Tensor) -> Tensor:
    """The gradient of any op that keeps the elements and their order."""
    return reshape_like(grad, call.input)


# Reordering the axes


def _transpose_rule(x: Spec, perm: tuple[int, ...] | None) -> Spec:
    if perm is None:
        return x.with_shape(x.shape and x.shape[::-1])
    shape = (None,) * len(perm) if x.shape is None else x.shape
    if sorted(rules.positive_axis(axis, len(shape)) for axis in perm) != list(range(len(shape))):
        raise ValueError(f"{list(perm)} is not an order of the axes of the shape {shape}")
    return x.with_shape(tuple(shape[axis] for axis in perm))


@define_op(_transpose_rule, ANY, name="Transpose")
def transpose_op(x: Array, perm: tuple[int, ...] | None) -> Array:
    return contiguous(x.transpose(perm))


@transpose_op.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    perm = call.attributes["perm"]
    return transpose(grad, perm and np.argsort(np.mod(perm, len(perm))))


def transpose(
    a: TensorLike, perm: Integers | None = None, name: str | None = None, conjugate: bool = False
) -> Tensor:
    """Put the axes in the order `perm`, by default in reverse."""
    refuse_unsupported("Transpose", conjugate=conjugate)
    perm = None if perm is None else rules.static_ints("Transpose", "perm", perm)
    return transpose_op(a, perm=perm, name=name)


def _swap_rule(x: Spec, axes: tuple[int, int]) -> Spec:
    first, second = axes
    swapped = rules.replace_axis(x.shape, first, rules.size_of_axis(x, second))
    return x.with_shape(rules.replace_axis(swapped, second, rules.size_of_axis(x, first)))


@rules.self_adjoint
@define_op(_swap_rule, ANY, name="SwapAxes")
def swap_axes_op(x: Array, axes: tuple[int, int]) -> Array:
    """Unlike `transpose`, this need not know the rank."""
    return contiguous(x.swapaxes(*axes))


def swap_axes(op: str, x: Tensor, first: int, second: int) -> Tensor:
    """Exchange two axes, unless they are one. Errors name `op`."""
    with blaming(op):
        rules.require_axes(x.spec, first, second)
    is_idle = abs(first - second) in (0, x.shape.ndims)
    return x if is_idle else swap_axes_op(x, axes=(first, second))


# Broadcasting and its gradient. Gradients use `sum_like` even where shapes are known to match:
# skipping it would group the sums of a second derivative differently when they are not known.


def _broadcast_to_rule(x: Spec, shape: Spec) -> Spec:
    sizes = rules.sizes_in(shape)
    if not compatible(stretched := rules.broadcast_shapes(x.shape, sizes), sizes):
        raise ValueError(f"the shape {x.shape} does not broadcast to {sizes}")
    return x.with_shape(merge(stretched, sizes))


@define_op(_broadcast_to_rule, ANY, SIZES, name="BroadcastTo")
def broadcast_to_op(x: Array, shape: Array) -> Array:
    return library_of(x).full(shape.tolist(), x, x.dtype)


def broadcast_to(input: TensorLike, shape: TensorLike, name: str | None = None) -> Tensor:
    """Repeat a tensor along new or size-one axes until it has `shape`."""
    return broadcast_to_op(input, shape, name=name)


@define_op(rules.shaped_like_second, ANY, LIKE, changes_only_shape=True)
def broadcast_like(x: Array, like: Array) -> Array:
    return x if x.shape == like.shape else library_of(x).full(like.shape, x, x.dtype)


def _weights_rule(weights: Spec, like: Spec) -> Spec:
    if weights.shape and like.shape is not None:
        if not compatible(stretched := rules.stretchable(weights.shape), like.shape):
            problem = f"weights of the shape {weights.shape} do not fit losses of {like.shape}"
            raise ValueError(problem)
        return weights.with_shape(merge(stretched, like.shape))
    return weights.with_shape(like.shape)


# Stricter than broadcasting: a vector of weights for rows must not be taken for columns.
weights_like = define_op(_weights_rule, ANY, LIKE, name="BroadcastWeights")(broadcast_like.kernel)


@weights_like.gradient
@broadcast_to_op.gradient
@broadcast_like.gradient
def sum_back(call: Call, grad: Tensor) -> Tensor:
    """The gradient of any op that broadcasts its first input."""
    return sum_like(grad, call.input)


@define_op(rules.shaped_like_second, NUMBER, LIKE, changes_only_shape=True)
def sum_like(x: Array, like: Array) -> Array:
    return sum_to(x, like.shape)


def unbroadcast(grad: Tensor, x: Tensor) -> Tensor:
    """`sum_like`, but skipped if it is idle and nothing can record it for a second derivative."""
    is_idle = grad.graph is None and grad.spec.shape == x.spec.shape and not transforms.get()
    return grad if is_idle else sum_like(grad, x)


sum_like.gradient(lambda call, grad: broadcast_like(grad, call.input))
