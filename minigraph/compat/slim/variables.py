"""slim's variables: making them on a device and in its collections, and finding them again."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import minigraph as mg
from minigraph import DTypeLike, GraphKeys, ShapeLike, Variable, get_collection
from minigraph.compat.behaviour import Saver
from minigraph.compat.slim.arg_scopes import add_arg_scope
from minigraph.core.devices import DeviceFunction, Node, merge_devices
from minigraph.core.errors import blame
from minigraph.train.checkpoints.archive import PathLike
from minigraph.variables.collections import shared_variables, unfrozen
from minigraph.variables.constraints import Constraint
from minigraph.variables.initializers import InitializerLike
from minigraph.variables.regularizers import Regularizer
from minigraph.variables.sharing import find_or_make
from minigraph.variables.variable import VariableAggregation, VariableSynchronization

Device = str | DeviceFunction | None
Scope = str | mg.VariableScope | None

MODEL_VARIABLES = GraphKeys.MODEL_VARIABLES
VARIABLES_TO_RESTORE = "variables_to_restore"
_MADE_BY_MODEL_VARIABLE = "slim_model_variables"

# Making variables


@add_arg_scope
def variable(
    name: str,
    shape: ShapeLike = None,
    dtype: DTypeLike | None = None,
    initializer: InitializerLike | None = None,
    regularizer: Regularizer | None = None,
    trainable: bool = True,
    collections: Iterable[str] | None = None,
    caching_device: Device = None,
    device: Device = None,
    partitioner: Callable[..., Sequence[int]] | None = None,
    custom_getter: Callable[..., mg.TensorLike] | None = None,
    use_resource: bool | None = None,
    synchronization: VariableSynchronization = VariableSynchronization.AUTO,
    aggregation: VariableAggregation = VariableAggregation.NONE,
    *,
    restore: bool = True,
    constraint: Constraint | None = None,
) -> Variable | Any:
    """Like `get_variable`, on a `device`, and always among the global and the model variables.

    With `restore`, `get_variables_to_restore` lists it too. `synchronization` and `aggregation`
    are about a variable's copies on several devices, and here it has only one.
    """
    keys = [*(collections or ()), GraphKeys.GLOBAL_VARIABLES, MODEL_VARIABLES]
    keys += [VARIABLES_TO_RESTORE] * bool(restore)
    options: dict[str, Any] = {"partitioner": partitioner, "custom_getter": custom_getter}
    options |= {"collections": keys, "constraint": constraint}
    with _placement(device, name, partitioner is not None):
        return mg.get_variable(name, shape, dtype, initializer, regularizer, trainable, **options)


@add_arg_scope
def model_variable(
    name: str,
    shape: ShapeLike = None,
    dtype: DTypeLike | None = None,
    initializer: InitializerLike | None = None,
    regularizer: Regularizer | None = None,
    trainable: bool = True,
    collections: Iterable[str] | None = None,
    caching_device: Device = None,
    device: Device = None,
    partitioner: Callable[..., Sequence[int]] | None = None,
    custom_getter: Callable[..., mg.TensorLike] | None = None,
    use_resource: bool | None = None,
    synchronization: VariableSynchronization = VariableSynchronization.AUTO,
    aggregation: VariableAggregation = VariableAggregation.NONE,
    *,
    restore: bool | None = None,
    constraint: Constraint | None = None,
) -> Variable | Any:
    """`variable`, as slim's layers call it. An `arg_scope` on this reaches just their variables."""
    keys = [*(collections or ()), _MADE_BY_MODEL_VARIABLE]
    options: dict[str, Any] = {"device": device, "partitioner": partitioner}
    options |= {"custom_getter": custom_getter, "restore": restore, "constraint": constraint}
    options |= {"initializer": initializer, "regularizer": regularizer}
    # What is not given is left to an `arg_scope` on `variable`.
    given = {key: value for key, value in options.items() if value is not None}
    return variable(name, shape, dtype, trainable=trainable, collections=keys, **given)


@add_arg_scope
def global_step(device: Device = "") -> Variable:
    """Return the one step counter: int64, untrainable and restorable."""
    if (step := mg.train.get_global_step()) is not None:
        return step
    keys = [GraphKeys.GLOBAL_VARIABLES, GraphKeys.GLOBAL_STEP, VARIABLES_TO_RESTORE]
    with mg.device(variable_device(device, "global_step")):
        return find_or_make("global_step", (), mg.int64, trainable=False, collections=keys)


def add_model_variable(var: Variable) -> None:
    """Count a variable that was made in another way among the model variables."""
    for key in (MODEL_VARIABLES, _MADE_BY_MODEL_VARIABLE):
        if not any(known is var for known in get_collection(key)):
            var.store.add_for(key, var)


# Choosing their devices


class VariableDeviceChooser:
    """A device function that gives the next parameter server on each call.

    Without servers it gives just `placement`. `num_tasks` is another name for their number.
    TensorFlow 1.15 spells `ps_device` as `job_name`, and `placement` as the last three.
    """

    def __init__(
        self,
        num_parameter_servers: int = 0,
        ps_device: str = "/job:ps",
        placement: str = "CPU:0",
        *,
        num_tasks: int = 0,
        job_name: str | None = None,
        device_type: str | None = None,
        device_index: int | None = None,
        replica: int | None = None,
    ) -> None:
        if job_name is not None:
            ps_device = f"/job:{job_name}"
        if device_type is not None or device_index is not None:
            placement = f"{device_type or 'CPU'}:{device_index or 0}"
        if replica is not None:
            placement = merge_devices(f"/replica:{replica}", placement)
        self._count, self._next_task = num_parameter_servers or num_tasks, 0
        self._ps_device, self._placement = ps_device, placement

    def __call__(self, op: Node) -> str:
        if not self._count:
            return merge_devices(self._placement)
        task, self._next_task = self._next_task, (self._next_task + 1) % self._count
        return merge_devices(f"{self._ps_device}/task:{task}", self._placement)


def variable_device(device: Device, name: str) -> str:
    """Return the device for the variable `name` in the current scope.

    A function is called with a node that has the variable's full name; None gives "".
    """
    if callable(device):
        device = device(Node(mg.get_variable_scope().qualify(name), "VarHandleOp"))
    return device or ""


def _placement(device: Device, name: str, is_partitioned: bool) -> AbstractContextManager[Any]:
    """A chooser takes one turn for each new variable or part, and none for one that exists."""
    scope = mg.get_variable_scope()
    if scope.qualify(name) in shared_variables():
        return nullcontext()
    if callable(device) and (is_partitioned or scope.partitioner):
        return mg.device(lambda op: device(op) if op.type == "VarHandleOp" else op.device)
    return mg.device(variable_device(device, name))


# Finding them


def get_variables(
    scope: Scope = None, suffix: str | None = None, collection: str = GraphKeys.GLOBAL_VARIABLES
) -> list[Variable]:
    """Return the variables whose names start with `scope` and end with `suffix`, two patterns."""
    pattern = scope.name if isinstance(scope, mg.VariableScope) else scope
    if suffix is not None:
        pattern = f"{pattern or ''}.*{suffix}{'' if ':' in suffix else ':'}"
    return get_collection(collection, pattern)


def get_model_variables(scope: Scope = None, suffix: str | None = None) -> list[Variable]:
    """Return the variables that `model_variable` has made, as slim's layers do.

    `minigraph.model_variables()` also lists those from `variable`.
    """
    return get_variables(scope, suffix, _MADE_BY_MODEL_VARIABLE)


def get_trainable_variables(scope: Scope = None, suffix: str | None = None) -> list[Variable]:
    """Return the trainable ones among `get_variables`."""
    return unfrozen(get_variables(scope, suffix, GraphKeys.TRAINABLE_VARIABLES))


def get_variables_by_name(given_name: str, scope: Scope = None) -> list[Variable]:
    """Return the variables whose own name, after the last slash, is `given_name`."""
    return [v for v in get_variables(scope) if re.search(f"(^|/){given_name}:", v.name)]


def get_variables_by_suffix(suffix: str, scope: Scope = None) -> list[Variable]:
    """Return the variables whose names end with `suffix`."""
    return get_variables(scope, suffix)


def get_unique_variable(var_op_name: str) -> Variable:
    """Return the variable with exactly this full name."""
    for candidate in get_variables():
        if candidate.op.name == var_op_name:
            return candidate
    raise blame("get_unique_variable", ValueError(f"no variable is named {var_op_name!r}"))


def get_variables_to_restore(
    include: Sequence[str] | None = None, exclude: Sequence[str] | None = None
) -> list[Variable]:
    """Return the variables made with `restore=True`, in the scopes `include` but not `exclude`."""
    if isinstance(include, str) or isinstance(exclude, str):
        raise blame("get_variables_to_restore", TypeError("needs lists of scopes, not a string"))

    def within(scopes: Iterable[str | None]) -> dict[Variable, None]:
        return {v: None for scope in scopes for v in get_collection(VARIABLES_TO_RESTORE, scope)}

    excluded = within(exclude or ())
    return [v for v in within([None] if include is None else include) if v not in excluded]


def assign_from_checkpoint_fn(
    model_path: PathLike,
    var_list: Sequence[Variable] | Mapping[str, Variable],
    ignore_missing_vars: bool = False,
    reshape_variables: bool = False,
) -> Callable[[Any], None]:
    """Return a function of a session that restores some variables: a list, or a dict by name.

    With `ignore_missing_vars`, those that the checkpoint lacks keep their values.
    """
    if not var_list:
        raise blame("assign_from_checkpoint_fn", ValueError("var_list is empty"))
    saver = Saver(var_list, reshape=reshape_variables)
    return lambda session: saver.restore(session, model_path, partial=ignore_missing_vars)
