"""Functions on variables: listing them, initializing them, and writing to them."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from minigraph.core.annotations import ArrayLike
from minigraph.core.errors import blame, refuse_unsupported
from minigraph.core.resources import VARIABLE_LOCK
from minigraph.core.slices import IndexedSlices
from minigraph.core.store import GraphKeys
from minigraph.core.tensor import Tensor, TensorLike
from minigraph.ops.handles import moving_average_op, var_is_initialized_op
from minigraph.ops.identity import group
from minigraph.variables.collections import get_collection, unfrozen
from minigraph.variables.variable import Variable

if TYPE_CHECKING:
    from minigraph.graph.session import Session


def global_variables(scope: str | None = None) -> list[Variable]:
    """Return the variables that an initializer or a checkpoint should cover."""
    return get_collection(GraphKeys.GLOBAL_VARIABLES, scope)


def local_variables(scope: str | None = None) -> list[Variable]:
    """Return the variables that no checkpoint keeps, such as a metric's totals."""
    return get_collection(GraphKeys.LOCAL_VARIABLES, scope)


def trainable_variables(scope: str | None = None) -> list[Variable]:
    """Return the variables that optimizers train unless told otherwise: none of a frozen layer."""
    return unfrozen(get_collection(GraphKeys.TRAINABLE_VARIABLES, scope))


def model_variables(scope: str | None = None) -> list[Variable]:
    """Return the variables of slim's layers."""
    return get_collection(GraphKeys.MODEL_VARIABLES, scope)


def moving_average_variables(scope: str | None = None) -> list[Variable]:
    """Return the moving statistics of slim's batch norm, and variables that are averaged."""
    return get_collection(GraphKeys.MOVING_AVERAGE_VARIABLES, scope)


def variables_initializer(var_list: Iterable[Variable], name: str = "init") -> Any:
    """Return the op that gives these variables their initial values. Eagerly they have them."""
    return group([variable.initializer for variable in var_list], name=name)


def global_variables_initializer() -> Any:
    """Return the op that initializes all the global variables made so far."""
    return variables_initializer(global_variables())


def local_variables_initializer() -> Any:
    """Return the op that initializes all the local variables made so far."""
    return variables_initializer(local_variables())


def is_variable_initialized(variable: Variable) -> Tensor:
    """Tell whether the variable has a value."""
    return var_is_initialized_op(variable.anchor)


def assign(
    ref: Variable | Tensor,
    value: TensorLike,
    validate_shape: bool | None = None,
    use_locking: bool | None = None,
    name: str | None = None,
) -> Tensor:
    """Replace the value of a variable, or of a part such as `v[1:3]`. Return all the new value."""
    refuse_unsupported("assign", validate_shape=validate_shape is False)
    return (ref if hasattr(ref, "writer") else _variable("assign", ref)).assign(value, name=name)


def assign_add(
    ref: Variable, value: TensorLike, use_locking: bool | None = None, name: str | None = None
) -> Tensor:
    """Do `ref += value`, and return the new value."""
    return _variable("assign_add", ref).assign_add(value, name=name)


def assign_sub(
    ref: Variable, value: TensorLike, use_locking: bool | None = None, name: str | None = None
) -> Tensor:
    """Do `ref -= value`, and return the new value."""
    return _variable("assign_sub", ref).assign_sub(value, name=name)


def scatter_update(
    ref: Variable,
    indices: TensorLike,
    updates: TensorLike,
    use_locking: bool | None = None,
    name: str | None = None,
) -> Tensor:
    """Do `ref[indices[i]] = updates[i]` for each `i` in turn, and return the new value."""
    rows = IndexedSlices(updates, indices)
    return _variable("scatter_update", ref).scatter_update(rows, name=name)


def scatter_add(
    ref: Variable,
    indices: TensorLike,
    updates: TensorLike,
    use_locking: bool | None = None,
    name: str | None = None,
) -> Tensor:
    """Do `ref[indices[i]] += updates[i]` for each `i` in turn, and return the new value."""
    return _variable("scatter_add", ref).scatter_add(IndexedSlices(updates, indices), name=name)


def scatter_sub(
    ref: Variable,
    indices: TensorLike,
    updates: TensorLike,
    use_locking: bool | None = None,
    name: str | None = None,
) -> Tensor:
    """Do `ref[indices[i]] -= updates[i]` for each `i` in turn, and return the new value."""
    return _variable("scatter_sub", ref).scatter_sub(IndexedSlices(updates, indices), name=name)


def assign_moving_average(
    variable: Variable,
    value: TensorLike,
    momentum: TensorLike,
    enabled: TensorLike = True,
    name: str | None = None,
) -> Tensor:
    """Do `variable -= (variable - value) * (1 - momentum)` if `enabled`; return the new value.

    Every moving average in minigraph is this one atomic op. A momentum of 1 could not stand in
    for `enabled`: an infinite `value` would still write NaN.
    """
    return moving_average_op(variable.anchor, value, momentum, enabled, name=name)


def load_all(values: Mapping[Variable, ArrayLike], session: "Session | None" = None) -> None:
    """Set variables from arrays, without adding an op. If one fails, none changes."""
    arrays = {variable.cell(session): variable.fitting(x) for variable, x in values.items()}
    if arrays:
        with VARIABLE_LOCK:
            next(iter(values)).mode.resources(session).assign_all(arrays)


def guard_loaded(variables: Iterable[Variable], session: "Session | None" = None) -> None:
    """Have a session refuse an initializer that would wipe the values which these just got."""
    if guarded := [v for v in variables if v.initializer and v.store.checks_layers]:
        guarded[0].mode.resources(session).loads[frozenset(v.initializer for v in guarded)] = False


def _variable(op: str, ref: object) -> Variable:
    if not isinstance(ref, Variable):
        raise blame(op, TypeError(f"can only write to a Variable, not to {ref!r}"))
    return ref
