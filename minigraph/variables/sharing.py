"""`get_variable`: making a variable by name, or finding the one that already has the name."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

from minigraph.callbacks import takes_keyword
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.dtypes import DType, DTypeLike, as_dtype
from minigraph.core.errors import blame, refuse_unsupported
from minigraph.core.scopes import name_scope
from minigraph.core.spec import compatible, is_known
from minigraph.core.tensor_shape import ShapeLike, as_shape
from minigraph.ops.slicing import slice_
from minigraph.variables.constraints import Constraint
from minigraph.variables.initializers import (
    InitializerLike,
    glorot_uniform_initializer,
    zeros_initializer,
)
from minigraph.variables.partitioned import PartitionedVariable, PartitionInfo, partition, parts_of
from minigraph.variables.regularizers import Regularizer
from minigraph.variables.replicas import VariableAggregation, VariableSynchronization, is_trainable
from minigraph.variables.table import layer_call, shared_variables, variable_table
from minigraph.variables.variable import Variable
from minigraph.variables.variable_scopes import get_variable_scope


def get_variable(
    name: str,
    shape: ShapeLike = None,
    dtype: DTypeLike | None = None,
    initializer: InitializerLike | None = None,
    regularizer: Regularizer | None = None,
    trainable: bool | None = None,
    collections: Iterable[Any] | None = None,
    caching_device: Any = None,
    partitioner: Callable[..., Any] | None = None,
    validate_shape: bool = True,
    use_resource: bool | None = None,
    custom_getter: Callable[..., Any] | None = None,
    constraint: Constraint | None = None,
    synchronization: VariableSynchronization = VariableSynchronization.AUTO,
    aggregation: VariableAggregation = VariableAggregation.NONE,
) -> Variable | Any:
    """Make the variable `name` in the current scope or, under `reuse`, return the existing one.

    `initializer` is a value, or a function of the shape and dtype. It defaults to the scope's, and
    then to Glorot-uniform for floats and zeros for the rest.

    >>> with mg.variable_scope("model", reuse=mg.AUTO_REUSE):
    ...     print(mg.get_variable("w", [2]) is mg.get_variable("w", [2]))
    True
    """
    refuse_unsupported("get_variable", validate_shape=not validate_shape)
    scope = get_variable_scope()
    initializer = scope.initializer if initializer is None else initializer
    arguments = {
        "name": scope.qualify(name),
        "shape": shape,
        "dtype": dtype or (scope.dtype if initializer is None or callable(initializer) else None),
        "initializer": initializer,
        "regularizer": regularizer or scope.regularizer,
        "trainable": is_trainable(trainable, synchronization),
        "collections": collections,
        "partitioner": partitioner or scope.partitioner,
        "constraint": constraint or scope.constraint,
        "reuse": scope.reuse,
    }
    getter = custom_getter or scope.custom_getter
    true_getter = _find_for_layer if layer_call.get() else find_or_make
    return getter(true_getter, **arguments) if getter else true_getter(**arguments)


def _find_for_layer(name: str, *args: Any, **kwargs: Any) -> Any:
    """The layer that is running lists the variable, whatever a custom getter makes of it."""
    variable = find_or_make(name, *args, **kwargs)
    if call := layer_call.get():
        call.owner.named[name] = variable
        call.owner.gathered |= dict.fromkeys(parts_of([variable]))
    return variable


def find_or_make(
    name: str, shape: Any = None, dtype: Any = None, *, reuse: Any = None, **options: Any
) -> Any:
    """The true getter, which a custom getter is given. It takes the variable's full name."""
    subject, table = f"get_variable {name!r}", shared_variables()
    try:
        shape, dtype = as_shape(shape), dtype and as_dtype(dtype).base_dtype
        found = table.get(name)
        if found is None and reuse is not True:
            found = table[name] = _make(name, shape, dtype, **options)
            scope = get_variable_scope()
            (variable_table().kept if scope.owned is None else scope.owned).append(found)
        elif found is None:
            raise ValueError(
                "it does not exist, but reuse=True; to make it if need be, use AUTO_REUSE"
            )
        elif not reuse:
            raise ValueError(
                f"it already exists (made at {found.location}); to share it, open the scope with "
                "reuse=True or reuse=AUTO_REUSE"
            )
        elif not compatible(shape, found.spec.shape) or (dtype or found.dtype) is not found.dtype:
            raise ValueError(f"it is {found.dtype} {found.shape}, but {dtype} {shape} is asked for")
    except (TypeError, ValueError) as error:
        blame(subject, error)
        raise
    return found


def _make(
    name: str,
    shape: Any,
    dtype: DType | None,
    initializer: Any = None,
    regularizer: Any = None,
    partitioner: Any = None,
    **options: Any,
) -> Variable | PartitionedVariable:
    value = None
    if initializer is not None and not callable(initializer):
        if shape is not None:
            raise ValueError(
                "the initializer is a value, which has its own shape; leave `shape` out"
            )
        value = convert_to_tensor(initializer, dtype)
        shape, dtype = value.spec.shape, value.dtype
    dtype = dtype or as_dtype("float32")
    if initializer is None:
        initializer = glorot_uniform_initializer if dtype.is_floating else zeros_initializer
    if isinstance(initializer, type):
        initializer = initializer()
    if not is_known(shape) and (value is not None or _needs_shape(initializer)):
        raise ValueError(f"a new variable needs a fully known shape, not {shape}")

    def make_one(name: str, shape: Any, info: PartitionInfo | None = None) -> Variable:
        def initial_value() -> Any:
            if not _needs_shape(initializer):
                return initializer()
            extra = {"partition_info": info} if takes_keyword(initializer, "partition_info") else {}
            typed = {"dtype": dtype} if takes_keyword(initializer, "dtype") else {}
            return initializer(list(shape), **typed, **extra)

        start = (
            initial_value
            if value is None
            else slice_(value, info.var_offset, shape)
            if info
            else value
        )
        with name_scope(None):
            variable = Variable(
                start,
                name=name,
                dtype=dtype,
                shape=shape,
                checkpoint_key=name,
                kept_by_store=get_variable_scope().owned is None,
                **options,
            )
        if regularizer:
            variable.regularize(regularizer)
        return variable

    return (
        partition(name, shape, dtype, partitioner, make_one)
        if partitioner and shape
        else make_one(name, shape)
    )


def _needs_shape(initializer: Callable[..., Any]) -> bool:
    return bool(inspect.signature(initializer).parameters)
