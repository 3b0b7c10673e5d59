"""Sharing variables by name: `get_variable`, and templates, which share all that they get."""

import functools
import inspect
import itertools
import weakref
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

from minigraph.core.callbacks import takes_keyword
from minigraph.core.context import Binding
from minigraph.core.devices import DeviceFunction
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.dtypes import DType, DTypeLike, as_dtype
from minigraph.core.errors import blame, blaming, refuse_unsupported
from minigraph.core.mode import current_mode
from minigraph.core.scopes import name_scope
from minigraph.core.spec import compatible, is_known
from minigraph.core.store import GraphKeys, Store, own_numbers
from minigraph.core.tensor_shape import ShapeLike, as_shape
from minigraph.ops.control_flow import path
from minigraph.ops.joining import slice_
from minigraph.variables import initializers, variable_scopes
from minigraph.variables.calls import layer_call
from minigraph.variables.collections import shared_variables, unfrozen, variable_table
from minigraph.variables.constraints import Constraint
from minigraph.variables.copying import Stateful
from minigraph.variables.initializers import InitializerLike
from minigraph.variables.partitioned import PartitionedVariable, PartitionInfo, partition, parts_of
from minigraph.variables.regularizers import Regularizer
from minigraph.variables.variable import (
    Variable,
    VariableAggregation,
    VariableSynchronization,
    is_trainable,
)
from minigraph.variables.variable_scopes import Getter, Maker, Partitioner, Reuse, VariableScope


def get_variable(
    name: str,
    shape: ShapeLike = None,
    dtype: DTypeLike | None = None,
    initializer: InitializerLike | None = None,
    regularizer: Regularizer | None = None,
    trainable: bool | None = None,
    collections: Iterable[Hashable] | None = None,
    caching_device: str | DeviceFunction | None = None,
    partitioner: Partitioner | None = None,
    validate_shape: bool = True,
    use_resource: bool | None = None,
    custom_getter: Getter | None = None,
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
    scope = variable_scopes.get_variable_scope()
    initializer = scope.initializer if initializer is None else initializer
    arguments: dict[str, Any] = {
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


def _find_for_layer(name: str, *args: Any, **kwargs: Any) -> Variable | PartitionedVariable:
    """The layer that is running lists the variable, whatever a custom getter makes of it."""
    variable = find_or_make(name, *args, **kwargs)
    if call := layer_call.get():
        call.layer._own.named[name] = variable
        call.layer._own.gathered |= dict.fromkeys(parts_of([variable]))
    return variable


def find_or_make(
    name: str,
    shape: Any = None,
    dtype: DTypeLike | None = None,
    *,
    reuse: Reuse = None,
    **options: Any,
) -> Any:
    """The true getter, which a custom getter is given. It takes the variable's full name."""
    table, scope = shared_variables(), variable_scopes.get_variable_scope()
    with blaming(f"get_variable {name!r}"):
        shape, dtype = as_shape(shape), as_dtype(dtype).base_dtype if dtype else None
        found = table.get(name)
        if scope.numbered_at:
            _require_own(scope, found, reuse)
        if found is None and reuse is not True:
            found = table[name] = _make(name, shape, dtype, **options)
            (variable_table().kept if scope.owned is None else scope.owned).append(found)
        elif found is None:
            raise ValueError("it does not exist, but reuse=True; AUTO_REUSE would make it")
        elif not reuse:
            raise ValueError(
                f"it already exists (made at {found.location}). To run that code again, as a "
                "notebook's cell, start afresh with reset_default_graph() or in `with "
                "Graph().as_default():`. Only to share it, use reuse=True or reuse=AUTO_REUSE"
            )
        elif not compatible(shape, found.spec.shape) or (dtype or found.dtype) is not found.dtype:
            raise ValueError(f"it is {found.dtype} {found.shape}, but {dtype} {shape} is asked for")
    if isinstance(found, Variable) and found.is_confined:
        found.require_branch()
    return found


def _require_own(scope: VariableScope, found: Variable | None, reuse: Reuse) -> None:
    """A graph numbers the layers of both branches and of one turn, and eager mode cannot."""
    mode = current_mode()
    is_own = scope.is_held if found is None else found.number > scope.numbered_at
    matters = reuse or mode.store.seed.value is not None
    if matters and not is_own and mode.store.matches_eager_mode and not mode.sees_every_path:
        raise ValueError(
            "an unnamed layer in a branch or a loop would find other weights on each path. Give "
            "it a `name`, or make a layer object outside"
        )


def _make(
    name: str,
    shape: Any,
    dtype: DType | None,
    initializer: Any = None,
    regularizer: Regularizer | None = None,
    partitioner: Partitioner | None = None,
    **options: Any,
) -> Variable | PartitionedVariable:
    value = None
    if initializer is not None and not callable(initializer):
        if shape is not None:
            raise ValueError("the initializer is a value with its own shape; leave `shape` out")
        value = convert_to_tensor(initializer, dtype)
        shape, dtype = value.spec.shape, value.dtype
    dtype = dtype or as_dtype("float32")
    if initializer is None:
        for_floats = initializers.glorot_uniform_initializer
        initializer = for_floats if dtype.is_floating else initializers.zeros_initializer
    if isinstance(initializer, type):
        initializer = initializer()
    needs_shape = value is not None or bool(inspect.signature(initializer).parameters)
    if needs_shape and not is_known(shape):
        raise ValueError(f"a new variable needs a fully known shape, not {shape}")

    def make_one(name: str, shape: Sequence[int], info: PartitionInfo | None = None) -> Variable:
        start = initializer
        if value is not None:
            start = slice_(value, info.var_offset, shape) if info else value
        elif needs_shape:
            offered = {"dtype": dtype, "partition_info": info}
            taken = {key: x for key, x in offered.items() if takes_keyword(initializer, key)}
            start = functools.partial(initializer, list(shape), **taken)
        scope = variable_scopes.get_variable_scope()
        identity = f"{scope.identity}/{name.removeprefix(scope.qualify(''))}"
        numbers = (f"{n} of {identity}" for n in itertools.count())
        with name_scope(None), Binding(own_numbers, numbers if path.get().is_in_branch else None):
            variable = Variable(
                start,
                name=name,
                dtype=dtype,
                shape=shape,
                checkpoint_key=name,
                kept_by_store=scope.owned is None,
                **options,
            )
        if regularizer:
            variable.regularize(regularizer)
        return variable

    if partitioner and shape:
        return partition(name, shape, dtype, partitioner, make_one)
    return make_one(name, shape)


class Template(Stateful):
    """What `make_template` returns. It has one set of variables in each graph, and one eagerly."""

    def __init__(
        self, name: str, func: Callable[..., Any], unique_name: str | None, getter: Getter | None
    ) -> None:
        self.name, self.func, self._maker = name, func, Maker(name)
        self._unique_name, self._getter = unique_name, getter
        self._scopes: weakref.WeakKeyDictionary[Store, VariableScope] = weakref.WeakKeyDictionary()
        self._called: weakref.WeakSet[Store] = weakref.WeakSet()

    def open_scope(self) -> VariableScope:
        """Return the template's scope, which lies in the one that is current the first time."""
        store = current_mode().store
        if store not in self._scopes:
            with variable_scopes.variable_scope(
                self._unique_name, self.name, custom_getter=self._getter, auxiliary_name_scope=False
            ) as self._scopes[store]:
                self._maker.take(self._scopes[store])
        return self._scopes[store]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        store = current_mode().store
        repeated = store in self._called
        with (
            variable_scopes.variable_scope(self.open_scope(), reuse=repeated),
            Binding(variable_scopes.template_call, (self.name, repeated)),
        ):
            result = self.func(*args, **kwargs)
        self._called.add(store)
        return result

    @property
    def variable_scope(self) -> VariableScope | None:
        return self._scopes.get(current_mode().store)

    def _collected(self, key: str) -> list[Variable]:
        if not (scope := self.variable_scope):
            return []
        prefix = scope.qualify("")
        return [v for v in current_mode().store.get(key) if v.checkpoint_key.startswith(prefix)]

    @property
    def global_variables(self) -> list[Variable]:
        return self._collected(GraphKeys.GLOBAL_VARIABLES)

    @property
    def variables(self) -> list[Variable]:
        return self.global_variables + self._collected(GraphKeys.LOCAL_VARIABLES)

    @property
    def trainable_variables(self) -> list[Variable]:
        return unfrozen(self._collected(GraphKeys.TRAINABLE_VARIABLES))

    @property
    def non_trainable_variables(self) -> list[Variable]:
        trainable = set(self.trainable_variables)
        return [variable for variable in self.variables if variable not in trainable]

    def __getstate__(self) -> dict[str, Any]:
        if self._scopes:
            problem = (
                "it cannot be copied or pickled once it has a scope, where a copy would find the "
                "same variables. Call make_template again, and assign the values to the new ones"
            )
            raise blame(f"Template {self.name!r}", TypeError(problem))
        return vars(self) | {"_scopes": None, "_called": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _scopes=weakref.WeakKeyDictionary(), _called=weakref.WeakSet())


def make_template(
    name_: str,
    func_: Callable[..., Any],
    create_scope_now_: bool = False,
    unique_name_: str | None = None,
    custom_getter_: Getter | None = None,
    **kwargs: Any,
) -> Template:
    """Wrap `func_` so that all its calls share the variables that it gets by `get_variable`.

    That is what functional and slim layers need in eager mode, which calls them in every step.
    """
    func = functools.partial(func_, **kwargs) if kwargs else func_
    template = Template(name_, func, unique_name_, custom_getter_)
    if create_scope_now_:
        template.open_scope()
    return template
