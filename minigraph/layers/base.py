"""`Layer`: a function with variables, which it makes when it first sees its input's shape."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any, Protocol, TypeVar

import numpy as np

from minigraph import nest
from minigraph.core import dtypes
from minigraph.core.annotations import free_form
from minigraph.core.context import Binding
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.dtypes import DTypeLike
from minigraph.core.errors import blame, with_short_traceback
from minigraph.core.mode import NOTHING, current_mode, use_mode
from minigraph.core.scopes import name_prefix, name_scope
from minigraph.core.store import Names
from minigraph.core.tensor import Operand, Tensor, TensorLike
from minigraph.core.tensor_shape import ShapeLike
from minigraph.layers.arguments import InitializerOrName, read_initializer
from minigraph.layers.contents import describe
from minigraph.layers.weights import Weights
from minigraph.ops.identity import cast
from minigraph.ops.shapes import shape as shape_of
from minigraph.variables.collections import LayerCall, layer_call, shared_variables
from minigraph.variables.constraints import Constraint
from minigraph.variables.partitioned import PartitionedVariable, parts_of
from minigraph.variables.regularizers import Regularizer
from minigraph.variables.sharing import get_variable
from minigraph.variables.variable import (
    Variable,
    VariableAggregation,
    VariableSynchronization,
    is_trainable,
)
from minigraph.variables.variable_scopes import (
    AUTO_REUSE,
    Reuse,
    VariableScope,
    get_variable_scope,
    reenter,
    variable_scope,
)

Inputs = TensorLike | Mapping[Any, Any]


class _LayerNames(Names):
    """The default names that a store's layers have taken."""


Output = TypeVar("Output", covariant=True)


class _Computing(Protocol[Output]):
    """A layer as a type checker sees it: calling it gives what its `call` gives."""

    @property
    def call(self) -> Callable[..., Output]: ...


class Layer(Weights):
    """Subclass it: make variables with `add_weight` in `build`, and compute in `call`.

    Its `dtype` defaults to that of its first input. Layers and variables in its attributes, even
    inside lists and dicts, count as its own, unless `setting_names` has the attribute's name. So
    do the variables that `call` gets from `get_variable`, or through layers that it makes.
    """

    has_variables = True  # If not, it needs no variable scope.
    needs_floats = False  # If so, another input is refused before any variable is made.
    is_functional = False  # If so, nobody holds the layer, and the store keeps its variables.

    def __init__(
        self,
        trainable: bool = True,
        name: str | None = None,
        dtype: DTypeLike | None = None,
        activity_regularizer: Callable[[Any], Any] | None = None,
        _scope: str | VariableScope | None = None,
        _reuse: Reuse = None,
    ) -> None:
        self._stem = name or _snake_case(type(self).__name__)
        self.built, self._is_named = False, bool(name)
        name = name or current_mode().store.part(_LayerNames).unique(self._stem)
        super().__init__(name, trainable)
        self.dtype = None if dtype is None else dtypes.as_dtype(dtype)
        self.activity_regularizer, self._reuse = activity_regularizer, _reuse
        self._scope: Any = _scope or (self._stem if _reuse else None)
        self.make_variable: Callable[..., Any] = get_variable
        self._made_in_call = False
        if call := layer_call.get():
            self._made_in_call = call.layer.built  # Else `build` is making it, to keep.
            call.new_layers.append(self)

    # What subclasses define

    @free_form
    def build(self, input_shape: Any) -> None:
        """Make the variables. It is called once, before the first `call`."""
        self.built = True

    @free_form
    def call(self, *inputs: Any, **kwargs: Any) -> Any:
        """Compute the output, from the arguments that the layer is called with."""
        problem = "a subclass of Layer must define `call`"
        fix = "; rename its `forward` to that" * hasattr(self, "forward")
        raise blame(self.name, NotImplementedError(problem + fix))

    # Calling

    @with_short_traceback
    def __call__(
        self: _Computing[Output],
        inputs: Inputs,
        *args: Any,
        scope: str | VariableScope | None = None,
        **kwargs: Any,
    ) -> Output:
        """Build the layer if need be, and call it. The first call may choose its `scope`."""
        assert isinstance(self, Layer)
        if waiting := self._own.waiting:
            return waiting.first_call(
                lambda: Layer.__call__(self, inputs, *args, scope=scope, **kwargs)
            )
        if scope is not None and not isinstance(self._scope, VariableScope):
            self._scope = scope
        outer, mode = layer_call.get(), current_mode()
        is_ready = type(inputs) is mode.ready_type
        responsible = mode if is_ready else mode.responsible_for(nest.flatten(inputs))
        with (
            NOTHING if responsible is mode else use_mode(responsible),
            self._begin_call(outer) as call,
        ):
            inputs = inputs if is_ready else self._convert(inputs)
            if outer and self.has_variables and not isinstance(self._scope, VariableScope):
                self._take_scope_among(outer.owner.inner_scopes)
            op_names, variable_names = self._scopes()
            with op_names, variable_names:
                if not self.built:
                    self._build_for(inputs, outer)
                    call.new_layers.clear()  # What `build` does not keep is never called.
                outputs = self.call(inputs, *args, **kwargs)
                if self.activity_regularizer:
                    self.add_loss(nest.map_structure(self._activity_loss, outputs))
            if call.new_layers:
                self._adopt(call.new_layers)
            if not self._trainable:
                self._spread_freeze()
        return outputs

    def apply(self, inputs: Inputs, *args: Any, **kwargs: Any) -> Any:
        """The same as calling the layer."""
        return self(inputs, *args, **kwargs)

    def _begin_call(self, outer: LayerCall | None) -> Binding[Any]:
        """Join the outermost call, or start one. Eagerly, that ends the last step's losses."""
        layers = outer.taking_part if outer else set()
        if self not in layers:
            for layer in self._contents():
                if layer._own.step_losses and layer not in layers:
                    current_mode().forget_step(layer._own.step_losses)
                layers.add(layer)
        return Binding(layer_call, LayerCall(self._own, self, layers, []))

    def _activity_loss(self, output: Tensor) -> Tensor | None:
        """The loss is for one example, so that it does not grow with the batch."""
        loss = self.activity_regularizer(output) if self.activity_regularizer else None
        return None if loss is None else loss / cast(shape_of(output)[0], loss.dtype)

    def _convert(self, inputs: Any) -> Any:
        """Turn arrays, and plain lists of numbers, into tensors. Leave other structures nested."""
        if isinstance(inputs, Operand):
            return inputs.as_tensor()
        leaves = nest.flatten(inputs)
        if isinstance(inputs, (np.ndarray, np.generic)) or (
            leaves and all(isinstance(x, (int, float)) for x in leaves)
        ):
            floats = self.dtype and self.dtype.is_floating and np.asarray(inputs).dtype.kind == "f"
            return convert_to_tensor(inputs, self.dtype if floats else None)
        return nest.map_structure(
            lambda x: self._convert(x) if isinstance(x, (Operand, np.ndarray)) else x, inputs
        )

    def _build_for(self, inputs: Any, outer: LayerCall | None) -> None:
        # A twin's layers must not find the original's variables.
        if outer and self._own.private_table is None:
            self._own.private_table = outer.owner.private_table
        tensors = [leaf for leaf in nest.flatten(inputs) if isinstance(leaf, Operand)]
        floats = bool(tensors) and tensors[0].dtype.is_floating
        if self.dtype is None and floats:
            self.dtype = tensors[0].dtype
        try:
            if self.needs_floats and not floats:
                raise TypeError("needs floating-point inputs; try cast()")
            self.build(nest.map_structure(lambda x: getattr(x, "shape", None), inputs))
        except (TypeError, ValueError) as error:
            blame(f"{type(self).__name__} {self.name!r}", error)
            raise
        self.built = self._own.was_built = True
        if outer and self in outer.new_layers and not outer.layer.trainable:
            self._trainable = False
        if not self._trainable:
            self._spread_freeze()

    def _scopes(self) -> tuple[Any, Any]:
        """Return the two blocks in which this layer's ops and its variables are named."""
        if not self.has_variables:
            return name_scope(self._stem), NOTHING
        if (scope := self.scope) is get_variable_scope():  # The caller has opened it.
            return NOTHING, NOTHING
        # `call` may use get_variable or functional layers, which later calls must share.
        reuse = AUTO_REUSE if self.built else self._reuse
        return _op_names(scope.name.rpartition("/")[2]), reenter(scope, reuse)

    def _take_scope_among(self, earlier: dict[str, bool]) -> None:
        """A layer that a call makes finds the last call's variables. One put in later must not."""
        around = get_variable_scope()
        for name, made_in_call in earlier.items():
            parent, _, own_name = name.rpartition("/")
            if parent == around.name and not made_in_call:
                around.opened.reserve(own_name)
        if self._scope is None and not self._made_in_call:
            names = Names(around.opened.counts)  # A copy, for the others will want their names.
            first = name = names.unique(self._stem)
            while around.qualify(name) in earlier:
                name = names.unique(self._stem)
            self._scope = None if name == first else name
        earlier[self.scope.name] = self._made_in_call

    @property
    def scope_name(self) -> str:
        return self.scope.name

    @property
    def scope(self) -> VariableScope:
        """The layer's variable scope, inside the one that is current when it is first needed."""
        if not isinstance(self._scope, VariableScope):
            outer, call = get_variable_scope(), layer_call.get()
            for sibling in call.taking_part if call else ():
                if isinstance(sibling._scope, VariableScope):  # It may not have run in this call.
                    parent, _, name = sibling._scope.name.rpartition("/")
                    if parent == outer.name:
                        outer.opened.reserve(name)
            with variable_scope(self._scope, self._stem, auxiliary_name_scope=False) as scope:
                # Within another layer, the numbers are the same whenever that one is made.
                if self._is_named and self._scope is None and outer.owned is None:
                    scope.note_chosen_name(self._stem)
                self._scope = scope
            if not (outer.name or outer.reuse or self.is_functional):
                scope.owned = self._own.kept
        return self._scope

    # Making variables

    def add_weight(
        self,
        name: str,
        shape: ShapeLike = (),
        dtype: DTypeLike | None = None,
        initializer: InitializerOrName | None = None,
        regularizer: Regularizer | None = None,
        trainable: bool | None = None,
        constraint: Constraint | None = None,
        use_resource: bool | None = None,
        synchronization: VariableSynchronization = VariableSynchronization.AUTO,
        aggregation: VariableAggregation = VariableAggregation.NONE,
        partitioner: Callable[..., Any] | None = None,
    ) -> Variable | Any:
        """Return a new variable of this layer, or under `reuse` the one that has the name."""
        trainable, scope = is_trainable(trainable, synchronization), get_variable_scope()
        scope = scope if scope.name == self.scope.name else self.scope
        initializer = read_initializer(type(self).__name__, initializer)
        is_value = initializer is not None and not callable(initializer)
        call = layer_call.get()  # Unless it is another layer's, which must not list the variable.
        call = call if call and call.layer is self else LayerCall(self._own, self, set(), [])
        with (
            variable_scope(scope, reuse=self._reuse, auxiliary_name_scope=False),
            Binding(layer_call, call),
        ):
            variable = self.make_variable(
                name,
                None if is_value else shape,
                dtype or self.dtype,
                initializer=initializer,
                regularizer=regularizer,
                trainable=trainable and self.trainable,
                partitioner=partitioner,
                constraint=constraint,
            )
            # A custom getter may return a tensor, which it computes from the variable.
            made = shared_variables().get(scope.qualify(name))
        made = variable if isinstance(variable, (Variable, PartitionedVariable)) else made
        for part in parts_of([] if made is None else [made]):
            self._own.weights[part] = trainable
            self._own.gathered.pop(part, None)
        return variable

    add_variable = add_weight

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A twin keeps its own variables, and not those of the model around the original."""
        vars(self).update(state)
        if self._own.private_table is not None and isinstance(self._scope, VariableScope):
            self._scope.owned = self._own.kept

    def __repr__(self) -> str:
        return describe(self) if "_own" in vars(self) else object.__repr__(self)


def _op_names(name: str) -> Binding[Any]:
    """Do just the part of `name_scope(name)` that a layer needs in each call."""
    mode = current_mode()
    prefix = name and mode.scope_name(name_prefix.get(mode.store) + name) + "/"
    return name_prefix.set(mode.store, prefix)


def _snake_case(name: str) -> str:
    """`MaxPooling2D` gives `max_pooling2d`, and `LSTMCell` gives `lstm_cell`."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[^_])(?=[A-Z][a-z])", "_", name).lower().lstrip("_")
