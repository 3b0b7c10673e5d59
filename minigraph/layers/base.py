"""`Layer`: a function with variables, which it makes when it first sees its input's shape."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, Protocol, TypeVar

import numpy as np

from minigraph import nest
from minigraph.annotations import free_form
from minigraph.core import dtypes
from minigraph.core.context import Binding
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.dtypes import DTypeLike
from minigraph.core.errors import blame
from minigraph.core.mode import NOTHING, current_mode, use_mode_of
from minigraph.core.names import Names
from minigraph.core.scopes import name_scope
from minigraph.core.store import GraphKeys
from minigraph.core.tensor import Operand, Tensor, TensorLike
from minigraph.core.tensor_shape import ShapeLike
from minigraph.layers.arguments import InitializerOrName, read_initializer
from minigraph.ops.identity import cast
from minigraph.ops.shapes import shape as shape_of
from minigraph.variables.constraints import Constraint
from minigraph.variables.partitioned import PartitionedVariable, parts_of
from minigraph.variables.penalty import Penalty
from minigraph.variables.regularizers import Regularizer
from minigraph.variables.sharing import get_variable
from minigraph.variables.table import variable_table
from minigraph.variables.variable import Variable
from minigraph.variables.variable_scopes import (
    AUTO_REUSE,
    Reuse,
    VariableScope,
    get_variable_scope,
    reenter,
    variable_scope,
)

Inputs = TensorLike | Mapping[Any, Any]

_PLAIN = {type(None), bool, int, float, str}

# The layers that take part in the outermost call under way.
_taking_part: ContextVar[set[Layer] | None] = ContextVar("layers in this call", default=None)


class _LayerNames(Names):
    """The default names that a store's layers have taken."""


Output = TypeVar("Output", covariant=True)


class _Computing(Protocol[Output]):
    """A layer as a type checker sees it: calling it gives what its `call` gives."""

    @property
    def call(self) -> Callable[..., Output]: ...


class Layer:
    """Subclass it: make variables with `add_weight` in `build`, and compute in `call`.

    Its `dtype` defaults to that of its first input. Layers and variables in its attributes, even
    inside lists and dicts, count as its own. They are searched for on each request, so a list that
    grows later needs no registration.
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
        self.name = name or current_mode().store.part(_LayerNames).unique(self._stem)
        self.built, self._trainable, self._own = False, trainable, _Records()
        self.dtype = None if dtype is None else dtypes.as_dtype(dtype)
        self.activity_regularizer, self._reuse = activity_regularizer, _reuse
        self._scope: Any = _scope or (self._stem if _reuse else None)
        self.make_variable: Callable[..., Any] = get_variable

    # What subclasses define

    @free_form
    def build(self, input_shape: Any) -> None:
        """Make the variables. It is called once, before the first `call`."""
        self.built = True

    @free_form
    def call(self, *inputs: Any, **kwargs: Any) -> Any:
        """Compute the output, from the arguments that the layer is called with."""
        raise blame(self.name, NotImplementedError("a subclass of Layer must define `call`"))

    # Calling

    def __call__(
        self: _Computing[Output],
        inputs: Inputs,
        *args: Any,
        scope: str | VariableScope | None = None,
        **kwargs: Any,
    ) -> Output:
        """Build the layer if need be, and call it. The first call may choose its `scope`."""
        assert isinstance(self, Layer)
        if scope is not None and not isinstance(self._scope, VariableScope):
            self._scope = scope
        with use_mode_of(nest.flatten(inputs)), self._take_part():
            inputs = self._convert(inputs)
            op_names, variable_names = self._scopes()
            with op_names, variable_names:
                if not self.built:
                    self._build_for(inputs)
                outputs = self.call(inputs, *args, **kwargs)
                if self.activity_regularizer:
                    self.add_loss(nest.map_structure(self._activity_loss, outputs))
        return outputs

    def apply(self, inputs: Inputs, *args: Any, **kwargs: Any) -> Any:
        """The same as calling the layer."""
        return self(inputs, *args, **kwargs)

    def _take_part(self) -> Binding[Any]:
        """Join the outermost call, or start one. Eagerly, that ends the last step's losses."""
        layers = _taking_part.get() or set()
        if self not in layers:
            for layer in set(self.all_layers()) - layers:
                current_mode().forget_step(layer._own.step_losses)
                layers.add(layer)
        return Binding(_taking_part, layers)

    def _activity_loss(self, output: Tensor) -> Tensor | None:
        """The loss is for one example, so that it does not grow with the batch."""
        loss = self.activity_regularizer(output) if self.activity_regularizer else None
        return None if loss is None else loss / cast(shape_of(output)[0], loss.dtype)

    def _convert(self, inputs: Any) -> Any:
        """Turn arrays, and plain lists of numbers, into tensors. Leave other structures nested."""
        if isinstance(inputs, Operand):
            return inputs.as_tensor()
        leaves = nest.flatten(inputs)
        if isinstance(inputs, np.ndarray) or (
            leaves and all(isinstance(x, (int, float)) for x in leaves)
        ):
            floats = self.dtype and self.dtype.is_floating and np.asarray(inputs).dtype.kind == "f"
            return convert_to_tensor(inputs, self.dtype if floats else None)
        return nest.map_structure(
            lambda x: self._convert(x) if isinstance(x, (Operand, np.ndarray)) else x, inputs
        )

    def _build_for(self, inputs: Any) -> None:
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
        self.built = True

    def _scopes(self) -> tuple[Any, Any]:
        """Return the two blocks in which this layer's ops and its variables are named."""
        if not self.has_variables:
            return name_scope(self._stem), NOTHING
        if (scope := self.scope) is get_variable_scope():  # The caller has opened it.
            return NOTHING, NOTHING
        # `call` may use get_variable or functional layers, which later calls must share.
        reuse = AUTO_REUSE if self.built else self._reuse
        return name_scope(scope.name.rpartition("/")[2]), reenter(scope, reuse)

    @property
    def scope_name(self) -> str:
        return self.scope.name

    @property
    def scope(self) -> VariableScope:
        """The layer's variable scope, inside the one that is current when it is first needed."""
        if not isinstance(self._scope, VariableScope):
            outer = get_variable_scope()
            for sibling in _taking_part.get() or ():
                if isinstance(sibling._scope, VariableScope):  # It may not have run in this call.
                    parent, _, name = sibling._scope.name.rpartition("/")
                    if parent == outer.name:
                        outer.opened.reserve(name)
            with variable_scope(self._scope, self._stem, auxiliary_name_scope=False) as scope:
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
        *,
        partitioner: Callable[..., Any] | None = None,
    ) -> Variable | Any:
        """Return a new variable of this layer, or under `reuse` the one that has the name."""
        trainable, scope = trainable is None or trainable, get_variable_scope()
        scope = scope if scope.name == self.scope.name else self.scope
        initializer = read_initializer(type(self).__name__, initializer)
        is_value = initializer is not None and not callable(initializer)
        with variable_scope(scope, reuse=self._reuse, auxiliary_name_scope=False):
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
        made = variable_table().shared.get(scope.qualify(name))
        made = variable if isinstance(variable, (Variable, PartitionedVariable)) else made
        self._own.weights.update(dict.fromkeys(parts_of([] if made is None else [made]), trainable))
        return variable

    add_variable = add_weight

    # Nested layers

    def _contents(self) -> dict[Any, list[Variable]]:
        """Return each nested layer, outer ones first, with the variables in its attributes."""
        found: dict[Any, list[Variable]] = {}
        _search([self], [], found)
        return found

    def all_layers(self) -> list[Any]:
        """Return this layer and those nested in it, each once, outer ones first."""
        return list(self._contents())

    @property
    def trainable(self) -> bool:
        """A layer that is not trainable reports no trainable variables, and makes no updates."""
        return self._trainable

    @trainable.setter
    def trainable(self, value: bool) -> None:
        for layer in self.all_layers():
            layer._trainable = value

    # The variables that it holds

    def _weights(self) -> dict[Variable, bool]:
        """Return every variable, and whether training should change it."""
        weights: dict[Variable, bool] = {}
        for layer, in_attributes in self._contents().items():
            added, learns = layer._own.weights, layer._trainable and self._trainable
            for variable in (*added, *in_attributes):
                if variable not in weights:
                    weights[variable] = learns and added.get(variable, variable.trainable)
        return weights

    @property
    def trainable_variables(self) -> list[Variable]:
        return [variable for variable, trainable in self._weights().items() if trainable]

    @property
    def non_trainable_variables(self) -> list[Variable]:
        return [variable for variable, trainable in self._weights().items() if not trainable]

    @property
    def variables(self) -> list[Variable]:
        """The trainable variables, then the others."""
        return self.trainable_variables + self.non_trainable_variables

    weights = variables
    trainable_weights = trainable_variables
    non_trainable_weights = non_trainable_variables

    def count_params(self) -> int:
        """Return how many numbers the variables hold, trainable or not."""
        return sum(variable.shape.num_elements() or 0 for variable in self._weights())

    def get_weights(self, session: Any = None) -> list[Any]:
        """Return copies of the variables' values. In a graph, they are the default session's."""
        return [variable.eval(session) for variable in self.variables]

    def set_weights(self, weights: Sequence[Any], session: Any = None) -> None:
        """Load values in the order of `get_weights`. If one does not fit, none is loaded."""
        variables = self.variables
        if len(weights) != len(variables):
            problem = f"has {len(variables)} variables, but got {len(weights)} arrays"
            advice = "" if self.built else "; call it once to build it"
            raise blame(f"Layer {self.name!r}", ValueError(problem + advice))
        arrays = list(map(Variable.fitting, variables, weights))
        for variable, array in zip(variables, arrays, strict=True):
            variable.load(array, session)

    # Updates and losses

    def add_update(self, updates: Any, inputs: Any = None) -> None:
        """Declare ops, or functions that make them, as part of each training step.

        Eagerly they run at once. A graph lists them in `updates` and in the collection
        `UPDATE_OPS`, and runs them only when asked. A frozen layer does not call the functions.
        """
        if self.trainable:
            made = [update() if callable(update) else update for update in nest.flatten(updates)]
            ops = [op for op in nest.flatten(made) if op is not None]
            self._own.updates += current_mode().add_update(ops, GraphKeys.UPDATE_OPS)

    @property
    def updates(self) -> list[Any]:
        """The update ops that this layer and those nested in it have added to a graph."""
        return [op for layer in self.all_layers() if layer.trainable for op in layer._own.updates]

    def add_loss(self, losses: Any, inputs: Any = None) -> None:
        """Add terms to `losses`: tensors from this call, or functions of no arguments."""
        for loss in nest.flatten(losses):
            if callable(loss):
                self._own.loss_functions.append(_LossFunction(self.name, loss))
            elif loss is not None:
                self._own.step_losses.append(loss := convert_to_tensor(loss))
                current_mode().store.add_step_result(GraphKeys.REGULARIZATION_LOSSES, loss)

    @property
    def losses(self) -> list[Any]:
        """The regularizers' losses and those from `add_loss`; eagerly, of the latest call."""
        losses = [variable.regularization_loss() for variable in self._weights()]
        for layer in self.all_layers():
            losses += [each.penalty.value(each) for each in layer._own.loss_functions]
            losses += layer._own.step_losses
        return [loss for loss in losses if loss is not None]

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r}>"


def _search(items: Any, variables: list[Variable], found: dict[Any, list[Variable]]) -> None:
    """Add the variables among `items` to `variables`, and the layers, with theirs, to `found`."""
    for item in items:
        if type(item) in _PLAIN:  # Most attributes are, and a training loop asks in every step.
            continue
        if isinstance(item, Variable):
            variables.append(item)
        elif isinstance(item, (list, tuple, dict, PartitionedVariable)):
            _search(nest.flatten(item) if isinstance(item, dict) else item, variables, found)
        elif isinstance(item, Layer) and item not in found:
            _search(vars(item).values(), found.setdefault(item, []), found)


class _Records:
    """A layer's own lists, kept apart from the attributes that are searched."""

    def __init__(self) -> None:
        self.weights: dict[Variable, bool] = {}  # From `add_weight`, with its `trainable`.
        self.kept: list[Any] = []  # Every variable made in the layer's scope.
        self.updates: list[Any] = []
        self.step_losses: list[Any] = []
        self.loss_functions: list[_LossFunction] = []


class _LossFunction:
    def __init__(self, name: str, function: Callable[[], Any]) -> None:
        self.name, self.function = name, function
        self.penalty = Penalty(self, lambda owner: owner.function())


def _snake_case(name: str) -> str:
    """`MaxPooling2D` gives `max_pooling2d`, and `LSTMCell` gives `lstm_cell`."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[^_])(?=[A-Z][a-z])", "_", name).lower().lstrip("_")
