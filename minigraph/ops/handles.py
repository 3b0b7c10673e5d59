"""Ops on a variable's cell, reached through its handle. Each checks its inputs before it writes.

A write returns the new value only if asked (`returns`), since whoever holds that snapshot makes
the next write copy the array.
"""

import math
from typing import Any

import numpy as np

from minigraph.core import spec
from minigraph.core.annotations import Number
from minigraph.core.dtypes import DType, DTypeLike, as_dtype
from minigraph.core.errors import blame, refuse_unsupported
from minigraph.core.op import Effect, define_op
from minigraph.core.resources import Cell, Resources
from minigraph.core.spec import ANY, BOOL, FLOAT, HANDLE, HYPERPARAMETER, INDEX, NUMBER, Array, Spec
from minigraph.core.tensor import Tensor, TensorLike
from minigraph.core.tensor_shape import ShapeLike, as_shape
from minigraph.ops.gathering import gather_gradient, gather_rule, require_rows_fit
from minigraph.ops.identity import pass_on
from minigraph.ops.rules import like_input, one_boolean, with_rank
from minigraph.ops.summation import add_rows, require_in_range, widen

WRITING_OP: dict[str, Any] = {"effects": Effect.READS | Effect.WRITES, "differentiable": False}


class Declaration:
    """A variable's name, dtype and shape. Each session makes its own cell from it."""

    def __init__(self, name: str, dtype: DType, shape: Any) -> None:
        self.name, self.dtype, self.shape = name, dtype, shape

    def cell_in(self, resources: Resources) -> Cell:
        return resources.get_or_create(self, lambda: Cell(self.name, self.dtype, self.shape))


def _handle_rule(declaration: Declaration) -> Spec:
    if not spec.is_known(declaration.shape):
        raise ValueError(f"a variable's shape must be fully known, but is {declaration.shape}")
    return Spec(declaration.dtype.ref, declaration.shape)


@define_op(
    _handle_rule, name="VarHandleOp", uses_resources=True, plain_attributes=False, on_host=True
)
def new_handle(declaration: Declaration, resources: Resources) -> Cell:
    return declaration.cell_in(resources)


def var_handle_op(
    dtype: DTypeLike,
    shape: ShapeLike,
    container: str = "",
    shared_name: str = "",
    name: str | None = None,
) -> Tensor:
    """Return the handle of a new, uninitialized variable."""
    refuse_unsupported("VarHandleOp", container=container or None, shared_name=shared_name or None)
    declaration = Declaration(name or "VarHandleOp", as_dtype(dtype), as_shape(shape))
    return new_handle(declaration=declaration, name=name)


# Reading


def _require_dtype(op: str, handle: Tensor, dtype: DTypeLike | None) -> None:
    if dtype is not None and handle.dtype.base_dtype != dtype:
        raise blame(op, TypeError(f"the variable is {handle.dtype.base_dtype}, not {dtype}"))


@define_op(like_input, HANDLE, name="ReadVariable", effects=Effect.READS)
def read_op(cell: Cell) -> Array:
    return cell.read()


read_op.gradient(pass_on)  # So the handle collects the gradients of all its reads.


def read_variable_op(
    resource: Tensor, dtype: DTypeLike | None = None, name: str | None = None
) -> Tensor:
    """Return a snapshot of a variable, which later writes do not change."""
    _require_dtype("ReadVariable", resource, dtype)
    return read_op(resource, name=name)


@define_op(gather_rule, HANDLE, INDEX, name="ResourceGather", effects=Effect.READS)
def resource_gather_op(cell: Cell, indices: Array) -> Array:
    require_in_range(indices, cell.shape[0])
    return cell.read().take(indices, 0)


resource_gather_op.gradient(gather_gradient)


def resource_gather(
    resource: Tensor,
    indices: TensorLike,
    dtype: DTypeLike | None = None,
    *,
    name: str | None = None,
) -> Tensor:
    """Return some rows of a variable, without reading the rest."""
    _require_dtype("ResourceGather", resource, dtype)
    return resource_gather_op(resource, indices, name=name)


@define_op(one_boolean, HANDLE, effects=Effect.READS, differentiable=False, on_host=True)
def _is_initialized(cell: Cell) -> Array:
    return np.array(cell.is_initialized)


def var_is_initialized_op(resource: Tensor, name: str | None = None) -> Tensor:
    """Tell whether a variable has a value."""
    return _is_initialized(resource, name=name)


# Writing all of a variable


def _assign_rule(handle: Spec, value: Spec, returns: bool) -> Spec | None:
    spec.merge(handle.shape, value.shape, "the shapes of the variable and the value")
    return like_input(handle) if returns else None


@define_op(_assign_rule, HANDLE, ANY, name="Assign", effects=Effect.WRITES, differentiable=False)
def assign_op(cell: Cell, value: Array, returns: bool) -> Array | None:
    cell.assign(value)
    return cell.array


@define_op(_assign_rule, HANDLE, NUMBER, name="AssignAdd", **WRITING_OP)
def assign_add_op(cell: Cell, value: Array, returns: bool) -> Array:
    array = cell.writable()
    return np.add(array, value, out=array)


@define_op(_assign_rule, HANDLE, NUMBER, name="AssignSub", **WRITING_OP)
def assign_sub_op(cell: Cell, value: Array, returns: bool) -> Array:
    array = cell.writable()
    return np.subtract(array, value, out=array)


def assign_variable_op(resource: Tensor, value: TensorLike, name: str | None = None) -> Any:
    """Give a variable a new value, of its own shape and dtype."""
    return assign_op(resource, value, returns=False, name=name)


def assign_add_variable_op(resource: Tensor, value: TensorLike, name: str | None = None) -> Any:
    """Do `variable += value`."""
    return assign_add_op(resource, value, returns=False, name=name)


def assign_sub_variable_op(resource: Tensor, value: TensorLike, name: str | None = None) -> Any:
    """Do `variable -= value`."""
    return assign_sub_op(resource, value, returns=False, name=name)


# Writing some rows


def _scatter_rule(handle: Spec, indices: Spec, rows: Spec, returns: bool) -> Spec | None:
    if rows.shape != () or handle.shape == ():  # A scalar serves for every element.
        require_rows_fit(handle.shape, indices, rows)
    return like_input(handle) if returns else None


@define_op(_scatter_rule, HANDLE, INDEX, ANY, name="ScatterUpdate", **WRITING_OP)
def scatter_update_op(cell: Cell, indices: Array, rows: Array, returns: bool) -> Array | None:
    require_in_range(indices, cell.shape[0])
    cell.writable()[indices] = rows
    return cell.array


@define_op(_scatter_rule, HANDLE, INDEX, NUMBER, name="ScatterAdd", **WRITING_OP)
def scatter_add_op(cell: Cell, indices: Array, rows: Array, returns: bool) -> Array:
    """Repeated indices take several writes, and Ctrl-C may come between them."""
    require_in_range(indices, cell.shape[0])
    table = cell.writable()
    before = table.take(indices, 0)
    try:
        add_rows(table, indices, rows)
    except BaseException:
        table[indices] = before
        raise
    return table


@define_op(_scatter_rule, HANDLE, INDEX, NUMBER, name="ScatterSub", **WRITING_OP)
def scatter_sub_op(cell: Cell, indices: Array, rows: Array, returns: bool) -> Array:
    return scatter_add_op.kernel(cell, indices, np.negative(rows), returns)


def resource_scatter_update(
    resource: Tensor, indices: TensorLike, updates: TensorLike, name: str | None = None
) -> Any:
    """Do `variable[indices] = updates`. For a repeated index, the last row wins."""
    return scatter_update_op(resource, indices, updates, returns=False, name=name)


def resource_scatter_add(
    resource: Tensor, indices: TensorLike, updates: TensorLike, name: str | None = None
) -> Any:
    """Do `variable[indices] += updates`. Rows for a repeated index all count."""
    return scatter_add_op(resource, indices, updates, returns=False, name=name)


def resource_scatter_sub(
    resource: Tensor, indices: TensorLike, updates: TensorLike, name: str | None = None
) -> Any:
    """Do `variable[indices] -= updates`. Rows for a repeated index all count."""
    return scatter_sub_op(resource, indices, updates, returns=False, name=name)


# Moving averages


_KNOWN = np.ndarray, np.generic, float


def unless_zero(weight: Number, x: Array) -> Array:
    """Return `x`, or zeros if `weight` is zero. That drops even an infinite `x`."""
    if isinstance(weight, _KNOWN):
        return x if weight else np.zeros_like(x)
    return np.where(weight == 0, 0, x)  # A compiled formula learns the weight only as it runs.


def scaled(weight: Number, x: Array) -> Array:
    return unless_zero(weight, x * weight)


def blend(average: Array, value: Array, kept: Number, share: Number) -> Array:
    """Return `kept * average + share * value`, for weights that add up to one.

    The faster form goes through `average - value`, which can overflow, or round `value` away.
    """
    blended = scaled(kept, average)
    blended += scaled(share, value)
    return blended


@define_op(lambda handle, value: None, HANDLE, FLOAT, on_host=True, **WRITING_OP)
def assign_provisionally(cell: Cell, value: Array) -> None:
    cell.assign(value)
    cell.provisional = cell.array


@define_op(one_boolean, HANDLE, effects=Effect.READS, differentiable=False, on_host=True)
def is_provisional(cell: Cell) -> Array:
    if cell.array is not cell.provisional:
        cell.provisional = None  # It has been written or restored since.
    return np.array(cell.provisional is not None)


def _moving_average_rule(handle: Spec, value: Spec, momentum: Spec, enabled: Spec) -> Spec | None:
    with_rank(momentum, 0, "the momentum")
    with_rank(enabled, 0, "the training flag")
    return _assign_rule(handle, value, returns=True)


@define_op(
    _moving_average_rule, HANDLE, FLOAT, HYPERPARAMETER, BOOL, name="MovingAverage", **WRITING_OP
)
def moving_average_op(cell: Cell, value: Array, momentum: Array, enabled: Array) -> Array:
    if enabled:
        average, decay = cell.writable(), float(momentum)
        step = widen(average) - value
        step *= 1 - decay
        if decay >= 0.5 and math.isfinite(np.vdot(step, step)):  # Then this faster form is sound.
            average -= step
        else:
            wide = blend(average.astype(np.float64), value.astype(np.float64), decay, 1 - decay)
            average[...] = np.where(np.isfinite(step) & (decay >= 0.5), average - step, wide)
    return cell.read()
