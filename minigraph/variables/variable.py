"""The one kind of variable: a handle to a cell, which a session or eager mode owns."""

from __future__ import annotations

import copy
import enum
import functools
import weakref
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from minigraph.core import transform
from minigraph.core.arrays import to_array
from minigraph.core.callbacks import assume
from minigraph.core.devices import Node
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.dtypes import DType, DTypeLike, string
from minigraph.core.errors import OpError, blame, blaming, refuse_unsupported, user_location
from minigraph.core.mode import current_mode, use_mode, use_mode_of
from minigraph.core.op import Attributes, Effect, Op
from minigraph.core.resources import VARIABLE_LOCK, Cell
from minigraph.core.scopes import init_scope, name_prefix, name_scope
from minigraph.core.slices import IndexedSlices
from minigraph.core.spec import Array, merge
from minigraph.core.store import GraphKeys, own_numbers
from minigraph.core.tensor import Operand, Tensor, TensorLike
from minigraph.core.tensor_shape import ShapeLike
from minigraph.core.transform import Transform
from minigraph.ops import handles, indexing
from minigraph.ops.control_flow import cond, path
from minigraph.ops.random import InitializerSeed
from minigraph.variables.calls import layer_call
from minigraph.variables.collections import VariableTable
from minigraph.variables.copying import DeepCopy, Stateful
from minigraph.variables.regularizers import Penalty, Regularizer
from minigraph.variables.variable_scopes import get_variable_scope, numbers, template_call

if TYPE_CHECKING:
    from minigraph.graph.session import Session
    from minigraph.layers.base import Layer

# How copies of a variable on several devices would be kept alike. Here there is only one copy.


class VariableSynchronization(enum.IntEnum):
    """When copies agree. A variable that agrees `ON_READ` is not trainable unless it says so."""

    AUTO, NONE, ON_WRITE, ON_READ = range(4)


class VariableAggregation(enum.IntEnum):
    """How the copies' updates are joined, which for one copy makes no difference."""

    NONE, SUM, MEAN, ONLY_FIRST_REPLICA = range(4)


def is_trainable(trainable: bool | None, synchronization: VariableSynchronization) -> bool:
    if trainable is None:
        return synchronization != VariableSynchronization.ON_READ
    return bool(trainable)


_FREEZE = "set `trainable` when you make the variable, or on its layer; or give minimize `var_list`"
_NOT_SETTINGS = dict.fromkeys(["value", "data"], "write variable.assign(value)")
_NOT_SETTINGS |= {"trainable": _FREEZE, "requires_grad": _FREEZE}
_NOT_SETTINGS |= {"regularizer": "give it to the layer, or to get_variable"}


class _Starting(Transform):
    """Watches an initial value being computed, which the modes do at different moments."""

    def __init__(self) -> None:
        self.handles: list[Tensor] = []  # Of the variables that it reads.
        self.is_random = False

    def apply(
        self, op: Op, inputs: Sequence[Tensor], attributes: Attributes, name: str | None
    ) -> Any:
        self.handles += [x for x in inputs if x.dtype.is_ref]
        if op.effects & Effect.RANDOM and current_mode().store.matches_eager_mode:
            self.is_random, seed = True, attributes.get("seed")
            if isinstance(seed, int | None) and op.is_built_in:  # Keep it off the steps' streams.
                attributes = attributes | {"seed": InitializerSeed(seed)}
        return op(*inputs, name=name, **attributes)


# Tensors that may have taken a variable's name, as in `w = w - step`. Tapes explain that mistake.
stepped: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()


def _stepping(op: Callable[..., Tensor]) -> Callable[[Operand, TensorLike], Tensor]:
    def operator(variable: Operand, other: TensorLike) -> Tensor:
        result = op(variable, other)
        if not isinstance(other, (int, float)) and not transform.transforms.get():
            stepped[result.moment] = result
        return result

    return operator


class Variable(Operand, Stateful):
    """An array that outlives a step. Using it as a tensor takes a snapshot of its value.

    `initial_value` may be a function, which is called once. In a graph, the variable has no value
    until a session runs its `initializer`. An optimizer applies `constraint` after each update.

    >>> with mg.eager_mode():
    ...     v = mg.Variable([1.0, 2.0])
    ...     print(v.assign_add([10.0, 10.0]).numpy())
    [11. 12.]
    """

    trainable: bool
    is_confined = False  # See `confine_to_branches`.
    is_assigned = False  # Has the program written to it, or made an op that would?
    undecided: Iterable[Layer] = ()  # Layers that ran beside it, and were not told `training`.

    def __init__(
        self,
        initial_value: TensorLike | Callable[[], TensorLike] | None = None,
        trainable: bool | None = None,
        collections: Iterable[Hashable] | None = None,
        validate_shape: bool = True,
        caching_device: object = None,
        name: str | None = None,
        variable_def: object = None,
        dtype: DTypeLike | None = None,
        expected_shape: ShapeLike = None,
        import_scope: str | None = None,
        constraint: Callable[[Tensor], Tensor] | None = None,
        use_resource: bool | None = None,
        synchronization: VariableSynchronization = VariableSynchronization.AUTO,
        aggregation: VariableAggregation = VariableAggregation.NONE,
        shape: ShapeLike = None,
        *,
        checkpoint_key: str | None = None,
        kept_by_store: bool = False,
        is_optimizer_state: bool = False,
    ) -> None:
        if dtype is None and isinstance(variable_def, DType):  # As `ResourceVariable` orders them.
            dtype, variable_def = variable_def, None
        refuse_unsupported(
            "Variable",
            variable_def=variable_def,
            import_scope=import_scope,
            validate_shape=not validate_shape,
        )
        shape = expected_shape if shape is None else shape
        vars(self)["trainable"] = is_trainable(trainable, synchronization)
        template, repeated = template_call.get() or ("", False)
        if repeated and self.trainable:
            problem = "a later call makes a trainable variable; use get_variable, which shares it"
            raise blame(f"Template {template!r}", ValueError(problem))
        self.constraint = constraint
        self.kept_by_store, self.is_optimizer_state = kept_by_store, is_optimizer_state
        self.number, self.location = next(numbers), user_location()
        self._penalty: Penalty | None = None
        self.is_frozen = False  # Is it held by a layer that is not trainable?
        name = name or "Variable"
        if (turns := path.get().turns) and not (checkpoint_key or is_optimizer_state):
            is_again = turns.made.setdefault(self.location, turns.count) != turns.count
            if is_again and not layer_call.get() and current_mode().store.matches_eager_mode:
                problem = "each turn makes a new one, but a graph has one; make it before the loop"
                raise blame(f"Variable {name!r}", ValueError(problem))
        with use_mode_of([initial_value]) as mode:
            scope = get_variable_scope()
            key = checkpoint_key or scope.qualify(name)
            self.stem = key if is_optimizer_state else scope.stem_of(key)  # With no number added.
            self.makers = scope.makers
            with blaming(f"Variable {name!r}"):
                if isinstance(initial_value, Tensor):
                    initial_value = mode.lift(initial_value)
                with init_scope():
                    sources = self._create(initial_value, name, dtype, shape)
                for source in sources:  # A trace refuses one that it has yet to write to.
                    mode.lift(handles.read_op(source))
        self._table = self.store.part(VariableTable)
        checkpoint_keys = self._table.checkpoint_keys
        self.checkpoint_key = checkpoint_keys.unique(key, take=False)
        keys = [GraphKeys.GLOBAL_VARIABLES] if collections is None else list(collections)
        self.collections = [*dict.fromkeys(keys + [GraphKeys.TRAINABLE_VARIABLES] * self.trainable)]
        with use_mode(self.mode):
            for listener in list(self.store.listeners):
                listener.note_variable(self)  # It may refuse, and then the key must stay free.
        self.checkpoint_key = checkpoint_keys.unique(key)
        self._table.by_key[self.checkpoint_key] = self
        for collection in self.collections:
            self.store.add_for(collection, self)

    def _create(self, initial_value: Any, name: str, dtype: Any, shape: ShapeLike) -> list[Tensor]:
        self.mode = current_mode()
        self.store = self.mode.store
        name = self.store.names.unique(name_prefix.get(self.store) + name)
        with name_scope(f"{name}/Initializer/"), transform.transforming(_Starting()) as starting:
            value = initial_value() if callable(initial_value) else initial_value
            value = convert_to_tensor(value, dtype)
            value.set_shape(shape)
        if value.dtype is string:
            raise blame("Variable", TypeError("needs numbers, but got string; use a constant"))
        self.name, self.spec = f"{name}:0", value.spec.with_shape(value.spec.shape)
        self._declaration = handles.Declaration(name, value.dtype, value.spec.shape)
        self._handle: Tensor = handles.new_handle(declaration=self._declaration, name=f"{name}/")
        self.graph = self._handle.graph
        with name_scope(f"{name}/"):
            self.initializer = handles.assign_variable_op(self._handle, value)  # Eagerly, None.
        self._is_seeded = starting.is_random and self.store.seed.value is not None
        self._has_own_numbers = own_numbers.get() is not None
        return starting.handles

    def confine_to_branches(self, starts_from_state: bool) -> None:
        """Hear that only one branch has made it, so that eager mode may make it elsewhere."""
        self.is_confined = self._is_seeded
        if starts_from_state or (self._is_seeded and not self._has_own_numbers):
            self._refuse_branch()

    def require_branch(self, may_be_update: bool = False) -> None:
        """Refuse a model's use of it outside the branches. An optimizer's does no harm."""
        is_taped = any(hasattr(each, "watch") for each in transform.transforms.get())
        if not path.get().is_in_branch and (is_taped or layer_call.get() or not may_be_update):
            self._refuse_branch()

    def _refuse_branch(self) -> NoReturn:
        problem = (
            f"only one branch makes {self.name!r}, so eagerly, initial values would depend on the "
            "branch taken. Make it, or call its layer once, before the cond"
        )
        raise blame("cond", ValueError(problem))

    # What it is

    @property
    def handle(self) -> Tensor:
        """The tensor through which ops reach the cell. Tapes notice who asks for it."""
        transform.announce_read(self)
        if self.is_confined:
            self.require_branch(may_be_update=True)
        return self._handle

    @property
    def anchor(self) -> Tensor:
        return self._handle

    @property
    def device(self) -> str:
        return self._handle.device

    @property
    def op(self) -> Any:
        """The handle's operation, or eagerly a stand-in with its name, type and device."""
        return getattr(self._handle, "op", None) or Node(self.name[:-2], "VarHandleOp", self.device)

    @property
    def initial_value(self) -> Tensor:
        if self.initializer is None:
            problem = "an eager variable does not keep its initial value"
            raise blame(self.name, RuntimeError(problem))
        return self.initializer.inputs[1]

    # Reading

    def read_value(self) -> Tensor:
        """Return a snapshot, which later writes do not change."""
        for each in reversed(transform.transforms.get()):  # As `handle` does, in two calls fewer.
            if each.notice_variable(self):
                break
        if self.is_confined:
            self.require_branch(may_be_update=True)
        return handles.read_op(self._handle)

    as_tensor = value = read_value

    def initialized_value(self) -> Tensor:
        """Return the value, or else the initial value: safe in another variable's initializer."""
        if self.initializer is None:
            return self.read_value()
        with use_mode_of([self]), init_scope():
            initialized = handles.var_is_initialized_op(self._handle)
            return cond(initialized, self.read_value, lambda: self.initial_value)

    def __getitem__(self, key: Any) -> Tensor:
        """Read a part. `v[1:3].assign(x)` writes there, and returns the whole new value."""
        part = indexing.subscript(self, key)  # If its writer held it, each write would copy.
        shape = part.spec.shape
        part.writer = functools.partial(indexing.assign_to_slice, self._handle, key, shape)
        return part

    def sparse_read(self, indices: TensorLike, name: str | None = None) -> Tensor:
        """Return some rows. Their gradient is an `IndexedSlices`."""
        return handles.resource_gather(self.handle, indices, name=name)

    # Writing. Each returns the new value, or with `read_value=False` only the op (eagerly, None).

    def assign(
        self,
        value: TensorLike,
        use_locking: bool | None = None,
        name: str | None = None,
        read_value: bool = True,
    ) -> Tensor | Any:
        """Replace the value by one of the same shape and dtype."""
        self.is_assigned = True
        return handles.assign_op(self._handle, value, returns=read_value, name=name)

    def assign_add(
        self,
        delta: TensorLike,
        use_locking: bool | None = None,
        name: str | None = None,
        read_value: bool = True,
    ) -> Tensor | Any:
        """Add `delta`, which has the variable's shape."""
        self.is_assigned = True
        return handles.assign_add_op(self._handle, delta, returns=read_value, name=name)

    def assign_sub(
        self,
        delta: TensorLike,
        use_locking: bool | None = None,
        name: str | None = None,
        read_value: bool = True,
    ) -> Tensor | Any:
        """Subtract `delta`, which has the variable's shape."""
        return handles.assign_sub_op(self._handle, delta, returns=read_value, name=name)

    def scatter_update(
        self, sparse_delta: IndexedSlices, use_locking: bool | None = None, name: str | None = None
    ) -> Tensor:
        """Replace the rows that `sparse_delta` holds."""
        return self._scatter(handles.scatter_update_op, sparse_delta, name)

    def scatter_add(
        self, sparse_delta: IndexedSlices, use_locking: bool | None = None, name: str | None = None
    ) -> Tensor:
        """Add the rows that `sparse_delta` holds."""
        return self._scatter(handles.scatter_add_op, sparse_delta, name)

    def scatter_sub(
        self, sparse_delta: IndexedSlices, use_locking: bool | None = None, name: str | None = None
    ) -> Tensor:
        """Subtract the rows that `sparse_delta` holds."""
        return self._scatter(handles.scatter_sub_op, sparse_delta, name)

    def _scatter(self, op: Op, rows: IndexedSlices, name: str | None) -> Tensor:
        if not isinstance(rows, IndexedSlices):
            raise blame(op.name, TypeError("needs IndexedSlices(values, indices)"))
        return op(self._handle, rows.indices, rows.values, returns=True, name=name)

    # From outside the ops. In graph mode these use `session`, or the default one.

    def cell(self, session: Session | None = None) -> Cell:
        current_mode().require_values(f"Variable {self.name!r}")
        resources = self.mode.resources(session)
        self.store.announce_use(resources, session)
        if self.initializer:  # The session will now leave its initial value as it is.
            resources.used.add(self._handle)
        return self._declaration.cell_in(resources)

    def eval(self, session: Session | None = None) -> Any:
        """Return a copy of the value, as an array."""
        transform.announce_value(self)
        with VARIABLE_LOCK:
            try:
                value = np.array(self.cell(session).read())[()]
            except OpError as error:
                raise blame("ReadVariable", error) from None
            loads = self.mode.resources(session).loads
            loads |= {load: True for load in loads if self.initializer in load}
        return value

    def numpy(self) -> Any:
        return self.eval()

    def fitting(self, value: object) -> Array:
        """Return `value` as an array of this variable's dtype, or raise if it does not fit."""
        with blaming(f"Variable {self.name!r}"):
            array = to_array(value, self.dtype, copy=False)
            merge(self.spec.shape, array.shape, "the shapes of the variable and the value")
        return array

    def load(self, value: object, session: Session | None = None) -> None:
        """Set the value from an array, without adding an op."""
        self.is_assigned = True
        with VARIABLE_LOCK:
            self.cell(session).assign(self.fitting(value))

    __add__, __sub__ = _stepping(Operand.__add__), _stepping(Operand.__sub__)

    if not TYPE_CHECKING:

        def __setattr__(self, name: str, value: object) -> None:
            changes = name in _NOT_SETTINGS and getattr(self, name, None) is not value
            if changes and self.store.checks_intent:
                raise blame(f"`{name}` of {self.name!r}", AttributeError(_NOT_SETTINGS[name]))
            super().__setattr__(name, value)

        def __iadd__(self, other: TensorLike) -> Tensor:
            """Python would go on to `v = v + x`, which changes the name and not the variable."""
            if self.store.allows_rebinding:
                return NotImplemented
            problem = (
                "to change the variable, write v.assign_sub(x), v.assign_add(x) or "
                "v.assign(value); for a new tensor, write y = v - x"
            )
            raise blame(f"`v -= x` or its kin, for {self.name!r}", TypeError(problem))

        __isub__ = __imul__ = __itruediv__ = __ifloordiv__ = __iadd__
        __imod__ = __ipow__ = __imatmul__ = __iadd__

    def __bool__(self) -> bool:
        return bool(self.read_value())

    def __contains__(self, value: TensorLike) -> bool:
        return value in self.read_value()

    # Freezing, which is for layers to do

    def freeze(self, frozen: bool) -> None:
        """Keep it out of the trainable variables, or let it back in."""
        assume(self, "is_frozen")  # A trace that sets it depends on what it was before.
        self.is_frozen = frozen

    def make_trainable(self) -> None:
        if not self.trainable:
            self.store.add_for(GraphKeys.TRAINABLE_VARIABLES, self)
            self.collections.append(GraphKeys.TRAINABLE_VARIABLES)
            vars(self)["trainable"] = True

    # Copying

    def __getstate__(self) -> dict[str, Any]:
        """Return what a twin is given after it has been made."""
        regularizer = self._penalty and self._penalty.compute
        return {"constraint": self.constraint, "regularizer": regularizer, "frozen": self.is_frozen}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.constraint, self.is_frozen = state["constraint"], state["frozen"]
        if state["regularizer"]:
            self.regularize(state["regularizer"])

    def _maker(self, name: str) -> Callable[..., Variable]:
        return functools.partial(
            Variable,
            trainable=self.trainable,
            collections=[key for key in self.collections if key != GraphKeys.GLOBAL_STEP],
            name=name,
            is_optimizer_state=self.is_optimizer_state,
        )

    def _twin(self, memo: dict[int, Any]) -> Any:
        """Return a new variable beside this one, which starts at its value."""
        with use_mode(current_mode() if current_mode().store is self.store else self.mode):
            make = self._maker(self.op.name.rpartition("/")[2])
            twin = memo[id(self)] = make(self.initialized_value)
            DeepCopy.of(memo).add(self, twin)
            twin.__setstate__(copy.deepcopy(self.__getstate__(), memo))
        return twin

    def _recipe(self, protocol: object) -> tuple[object, ...]:
        if self.initializer:
            problem = "cannot be pickled, since its value belongs to a session; use a Saver"
            raise blame(f"Variable {self.name!r}", TypeError(problem))
        return self._maker(self.checkpoint_key), (self.eval(),), self.__getstate__()

    def withdraw(self) -> None:
        """Take a variable that nobody will get out of the collections, and free its names."""
        self.store.discard(self)
        if self._penalty and self._penalty.collected is not None:
            self.store.discard(self._penalty.collected)
        self._table.by_key.pop(self.checkpoint_key, None)
        self._table.checkpoint_keys.release(self.checkpoint_key)
        self.store.names.release(self.name.removesuffix(":0"))

    # Regularization

    def regularize(self, regularizer: Regularizer) -> None:
        """Make `regularizer(self)` one of the regularization losses."""
        with name_scope(f"{self.op.name}/Regularizer/", values=[self]):
            self._penalty = Penalty(self, regularizer)

    def regularization_loss(self) -> Tensor | None:
        return self._penalty.value(self) if self._penalty else None

    def __repr__(self) -> str:
        cell: Any = self._handle.static_value()  # Where it is known without a session.
        array = cell and cell.peek()
        value = "" if array is None else ":" + ("\n" if array.ndim > 1 else " ") + str(array)
        return f"<Variable {self.name!r} shape={self.shape} dtype={self.dtype}{value}>"
