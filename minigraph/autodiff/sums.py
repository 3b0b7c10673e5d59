"""The running sum of a tensor's gradients, which may be dense, sparse, or absent.

Eagerly, a tensor that the taken branch did not use gets no gradient. A graph must build ops for
it all the same, and zeros would not do: `0 * inf` is NaN, and `0 + -0.0` changes a bit. So such a
gradient is *optional*: a run may leave it absent (None) and skip the ops that would use it. Only
the ops here look at an absent value.
"""

from typing import Any

import numpy as np

from minigraph.core import dtypes
from minigraph.core.kinds import FLOAT, INDEX, LIKE, SIZES, WHATEVER
from minigraph.core.op import Call, define_op
from minigraph.core.slices import IndexedSlices
from minigraph.core.spec import Array, Spec, merge
from minigraph.core.tensor import Tensor
from minigraph.ops.chains import Chain
from minigraph.ops.constants import constant, zeros_like
from minigraph.ops.gathering import densify, gather
from minigraph.ops.identity import cast, pass_on
from minigraph.ops.rules import like_input, sizes_in, total
from minigraph.ops.sums import add_rows, require_in_range

Gradient = Tensor | IndexedSlices


def add_gradients(a: Gradient, b: Gradient) -> Gradient:
    """Return the sum, which is sparse if both are. Either way each element adds in one order."""
    if not isinstance(b, IndexedSlices):
        return _accumulate(a, b)
    if not isinstance(a, IndexedSlices):
        return _accumulate_rows(a, b.values, b.indices, b.dense_shape)
    dtype = a.indices.dtype if a.indices.dtype is b.indices.dtype else dtypes.int64
    indices = _join(cast(a.indices, dtype), cast(b.indices, dtype))
    return IndexedSlices(_join(a.values, b.values), indices, a.dense_shape)


def made_present(gradient: Gradient, tensor: Tensor) -> Gradient:
    """Return the gradient of `tensor` with zeros, or no rows, in the runs where it is absent."""
    if not gradient.anchor.spec.optional:
        return gradient
    if not isinstance(gradient, IndexedSlices):
        return or_zeros(gradient, tensor, tensor)
    indices = _join(gradient.indices, constant([], gradient.indices.dtype))
    return IndexedSlices(_join(gradient.values, _no_rows(tensor)), indices, gradient.dense_shape)


def absent_together(slices: IndexedSlices) -> IndexedSlices:
    """Return slices whose indices are absent whenever their values are."""
    if not slices.values.spec.optional:
        return slices
    return IndexedSlices(
        slices.values, _along_with(slices.indices, slices.values), slices.dense_shape
    )


@define_op(like_input, INDEX, LIKE)
def _along_with(indices: Array, values: Array) -> Array:
    return indices


@define_op(lambda spec: spec._replace(optional=True), name="Absent")
def absent(spec: Spec) -> None:
    return None


def _accumulate_rule(a: Spec, b: Spec) -> Spec:
    return Spec(a.dtype, merge(a.shape, b.shape), optional=a.optional and b.optional)


@define_op(_accumulate_rule, FLOAT, FLOAT, takes_absent=True)
def _accumulate(a: Array, b: Array) -> Array:
    return b if a is None else a if b is None else np.add(a, b)


@_accumulate.gradient
def _(call: Call, grad: Tensor) -> Any:
    return grad, grad


def _accumulate_rows_rule(dense: Spec, rows: Spec, indices: Spec, dense_shape: Spec) -> Spec:
    return _accumulate_rule(dense, rows._replace(shape=sizes_in(dense_shape)))


@define_op(_accumulate_rows_rule, FLOAT, FLOAT, INDEX, SIZES, takes_absent=True)
def _accumulate_rows(dense: Array, rows: Array, indices: Array, dense_shape: Array) -> Array:
    if rows is None:
        return dense
    if dense is None:
        return densify.kernel(rows, indices, dense_shape)
    require_in_range(indices, len(dense))
    add_rows(result := dense + 0, indices, rows)  # As in a dense sum, -0.0 turns into 0.0.
    return result


@_accumulate_rows.gradient
def _(call: Call, grad: Tensor) -> Any:
    return grad, lambda: gather(grad, call.inputs[2])


def _join_rule(a: Spec, b: Spec) -> Spec:
    optional = a.optional and b.optional
    if a.shape is None or b.shape is None:
        return Spec(a.dtype, None, optional=optional)
    length = None if a.optional or b.optional else total((a.shape[0], b.shape[0]))
    return Spec(a.dtype, (length, *(merge(a.shape[1:], b.shape[1:]) or ())), optional=optional)


@define_op(_join_rule, WHATEVER, WHATEVER, name="JoinSlices", takes_absent=True)
def _join(a: Array, b: Array) -> Array:
    return b if a is None else a if b is None else np.concatenate([a, b])


@_join.gradient
def _(call: Call, grad: Tensor) -> Any:
    return _unjoin(grad, *call.inputs)


def _unjoin_rule(joined: Spec, *parts: Spec) -> list[Spec]:
    return [Spec(joined.dtype, p.shape, optional=joined.optional or p.optional) for p in parts]


@define_op(_unjoin_rule, FLOAT, LIKE, LIKE, name="SeparateSlices", takes_absent=True)
def _unjoin(joined: Array, a: Array, b: Array) -> list[Array]:
    if joined is None or a is None or b is None:
        return [None if a is None else joined, None if b is None else joined]
    return [joined[: len(a)], joined[len(a) :]]


@_unjoin.gradient
def _(call: Call, *grads: Tensor | None) -> Tensor:
    pairs = zip(call.outputs, grads, strict=True)
    return _join(*[zeros_like(part) if grad is None else grad for part, grad in pairs])


def _or_zeros_rule(grad: Spec, like: Spec, *witnesses: Spec) -> Spec:
    optional = like.optional or all(witness.optional for witness in witnesses)
    return Spec(grad.dtype, merge(grad.shape, like.shape), optional=optional)


@define_op(_or_zeros_rule, WHATEVER, LIKE, LIKE, name="OrZeros", takes_absent=True)
def or_zeros(grad: Array, like: Any, *witnesses: Array) -> Any:
    """Put zeros in the place of an absent gradient, provided that some witness is present."""
    if grad is not None or like is None or all(witness is None for witness in witnesses):
        return grad
    return Chain() if isinstance(like, Chain) else np.zeros(like.shape, like.dtype)


or_zeros.gradient(pass_on)


@define_op(lambda like: like.with_shape(like.shape and (0, *like.shape[1:])), LIKE)
def _no_rows(like: Array) -> Array:
    return np.zeros((0, *like.shape[1:]), like.dtype)
