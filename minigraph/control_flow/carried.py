"""Gradients as a loop's state. That is plain tensors, while a gradient may be sparse, or none."""

import enum
from collections.abc import Iterator, Sequence
from typing import Any

from minigraph.autodiff.running_sums import Gradient
from minigraph.core import dtypes
from minigraph.core.slices import IndexedSlices
from minigraph.core.spec import Spec
from minigraph.core.tensor import Tensor
from minigraph.ops.absent import absent
from minigraph.ops.identity import cast
from minigraph.ops.shapes import shape


class Form(enum.IntEnum):
    """How a gradient is held. Each form can also hold the gradients of those before it."""

    NONE, SPARSE_INT32, SPARSE_INT64, DENSE = range(4)


_INDEX_DTYPES = {Form.SPARSE_INT32: dtypes.int32, Form.SPARSE_INT64: dtypes.int64}


def form_of(gradient: Gradient | None) -> Form:
    if isinstance(gradient, IndexedSlices):
        return Form.SPARSE_INT32 if gradient.indices.dtype is dtypes.int32 else Form.SPARSE_INT64
    return Form.NONE if gradient is None else Form.DENSE


def part_specs(tensor: Tensor, form: Form) -> list[Spec]:
    """Return the specs of the tensors that hold the gradient of `tensor`."""
    dense = Spec(tensor.dtype.base_dtype, tensor.spec.shape, optional=True)
    if form in _INDEX_DTYPES:
        rows = dense._replace(shape=dense.shape and (None, *dense.shape[1:]))
        return [rows, Spec(_INDEX_DTYPES[form], (None,), optional=True)]
    return [dense] if form else []


def to_parts(
    gradients: Sequence[Any], tensors: Sequence[Tensor], forms: Sequence[Form]
) -> list[Tensor]:
    """Return the tensors that hold each gradient in its form: absent ones if there is none."""
    parts: list[Tensor] = []
    for gradient, tensor, form in zip(gradients, tensors, forms, strict=True):
        if gradient is None:
            parts += [absent(spec=spec) for spec in part_specs(tensor, form)]
        elif form is Form.DENSE:
            parts.append(gradient.as_tensor())
        else:
            parts += [gradient.values, cast(gradient.indices, _INDEX_DTYPES[form])]
    return parts


def from_parts(
    parts: Iterator[Tensor], tensors: Sequence[Tensor], forms: Sequence[Form]
) -> list[Any]:
    """Undo `to_parts`."""

    def gradient(tensor: Tensor, form: Form) -> Gradient | None:
        if form in _INDEX_DTYPES:
            return IndexedSlices(next(parts), next(parts), shape(tensor))
        return next(parts) if form else None

    return list(map(gradient, tensors, forms))
