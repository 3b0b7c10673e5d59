"""`Layer`: a function with variables, which it makes when it first sees its input's shape."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from contextvars import ContextVar
from typing import Any

import numpy as np

from minigraph.core import dtypes, nest
from minigraph.core.context import Setting
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.errors import blame
from minigraph.core.mode import current_mode, use_mode_of
from minigraph.core.scopes import name_scope
from minigraph.core.store import GraphKeys
from minigraph.core.tensor import Operand, TensorLike
from minigraph.variables.partitioned import PartitionedVariable, parts_of
from minigraph.variables.penalty import Penalty
from minigraph.variables.scope import AUTO_REUSE, VariableScope, get_variable_scope, variable_scope
from minigraph.variables.sharing import get_variable
from minigraph.variables.variable import Variable

_outermost_layer: ContextVar[Layer | None] = ContextVar("outermost layer", default=None)


class Layer:
    """Subclass it: make variables with `add_weight` in `build`, and compute in `call`.

    Layers and variables in its attributes, even inside lists and dicts, count as its own.
    """

    has_variables = True  # If not, it needs no variable scope.

    def __init__(
        self,
        trainable: bool = True,
        name: str | None = None,
        dtype: Any = None,
        activity_regularizer: Callable[[Any], Any] | None = None,
        _scope: str | VariableScope | None = None,
        _reuse: Any = None,
    ) -> None:
        self._stem = name or _snake_case(type(self).__name__)
        self.name = name or current_mode().store.layer_names.unique(self._stem)
        self.dtype = None if dtype is None else dtypes.as_dtype(dtype)  # Or the first input's.
        self.activity_regularizer, self.built = activity_regularizer, False
        self._trainable, self._reuse = trainable, _reuse
        self._scope: Any = _scope or (self._stem if _reuse else None)
        self.is_functional = (
            False  # Then nobody holds the layer, and the store keeps its variables.
        )
        self.make_variable: Callable[..., Any] = get_variable
        self._own = _Holdings()

    # What subclasses define

    def build(self, input_shape: Any) -> None:
        """Make the variables. It is called once, before the first `call`."""

    def call(self, *inputs: Any, **kwargs: Any) -> Any:
        """Compute the output, from the arguments that the layer is called with."""
        raise blame(self.name, NotImplementedError("a subclass of Layer must define `call`"))

    # Calling

    def __call__(self, inputs: TensorLike, *args: Any, **kwargs: Any) -> Any:
        with use_mode_of(nest.flatten(inputs)) as mode:
            inputs, outermost = self._convert(inputs), _outermost_layer.get()
            if outermost is None:
                for layer in self.all_layers():
                    mode.forget_step(layer._own.step_losses)
            with self._scopes(), Setting(_outermost_layer, outermost or self):
                if not self.built:
                    self._build_for(inputs)
                outputs = self.call(inputs, *args, **kwargs)
                if self.activity_regularizer:
                    self.add_loss([self.activity_regularizer(y) for y in nest.flatten(outputs)])
        return outputs

    apply = __call__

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
        if self.dtype is None and tensors and tensors[0].dtype.is_floating:
            self.dtype = tensors[0].dtype
        try:
            self.build(nest.map_structure(lambda x: getattr(x, "shape", None), inputs))
        except (TypeError, ValueError) as error:
            blame(f"{type(self).__name__} {self.name!r}", error)
            raise
        self.built = True

    def _scopes(self) -> Any:
        """Return the block in which this layer's ops and variables are named."""
        if not self.has_variables:
            return name_scope(self._stem)
        if self.scope is get_variable_scope():  # The caller has opened it.
            return nullcontext()
        # `call` may use get_variable or functional layers, which later calls must share.
        return variable_scope(self.scope, reuse=AUTO_REUSE if self.built else self._reuse)

    @property
    def scope(self) -> VariableScope:
        """The layer's variable scope, inside the one that is current when it is first needed."""
        if not isinstance(self._scope, VariableScope):
            outer, outermost = get_variable_scope(), _outermost_layer.get()
            for sibling in outermost.all_layers() if outermost else ():
                if isinstance(sibling._scope, VariableScope):  # It may not have run in this call.
                    parent, _, name = sibling._scope.name.rpartition("/")
                    if parent == outer.name:
                        outer.opened.reserve(name)
            with variable_scope(self._scope, self._stem, auxiliary_name_scope=False) as scope:
                self._scope = scope
            if not (outer.name or outer.reuse or self.is_functional):
                scope.owned = self._own.kept
        return self._scope

    # Variables

    def add_weight(
        self,
        name: str,
        shape: Any = (),
        dtype: Any = None,
        initializer: Any = None,
        regularizer: Any = None,
        trainable: bool | None = None,
        constraint: Any = None,
        use_resource: bool | None = None,
        partitioner: Any = None,
    ) -> Any:
        """Return a new variable of this layer, or under `reuse` the one that has the name."""
        trainable, scope = trainable is None or trainable, get_variable_scope()
        scope = scope if scope.name == self.scope.name else self.scope
        is_value = initializer is not None and not callable(initializer)
        with variable_scope(scope, reuse=self._reuse, auxiliary_name_scope=False):
            variable = self.make_variable(
                name,
                None if is_value else shape,
                dtype or self.dtype,
                initializer,
                regularizer,
                trainable and self.trainable,
                partitioner=partitioner,
                constraint=constraint,
            )
        self._own.weights.update(dict.fromkeys(parts_of([variable]), trainable))
        return variable

    add_variable = add_weight

    @property
    def trainable(self) -> bool:
        """A layer that is not trainable reports no trainable variables, and makes no updates."""
        return self._trainable

    @trainable.setter
    def trainable(self, value: bool) -> None:
        for layer in self.all_layers():
            layer._trainable = value

    def _attributes(self) -> list[Any]:
        return nest.flatten(
            [value for value in vars(self).values() if isinstance(value, _MAY_HOLD)]
        )

    def all_layers(self) -> list[Layer]:
        """Return this layer and those nested in it, each once, outer ones first."""
        found: dict[Layer, None] = {}
        pending: list[Layer] = [self]
        while pending:
            if (layer := pending.pop()) not in found:
                found[layer] = None
                pending += [item for item in layer._attributes() if isinstance(item, Layer)][::-1]
        return list(found)

    def _weights(self) -> dict[Variable, bool]:
        """Return every variable, and whether training should change it."""
        weights: dict[Variable, bool] = {}
        for layer in self.all_layers():
            held = parts_of(
                [x for x in layer._attributes() if isinstance(x, (Variable, PartitionedVariable))]
            )
            for variable, trainable in [
                *layer._own.weights.items(),
                *((v, v.trainable) for v in held),
            ]:
                weights.setdefault(variable, trainable and layer.trainable and self.trainable)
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
        return sum(variable.shape.num_elements() or 0 for variable in self.variables)

    def get_weights(self, session: Any = None) -> list[Any]:
        """Return copies of the variables' values. In a graph, they are the default session's."""
        return [variable.eval(session) for variable in self.variables]

    def set_weights(self, weights: Sequence[Any], session: Any = None) -> None:
        """Load values in the order of `get_weights`. If one does not fit, none is loaded."""
        variables = self.variables
        if len(weights) != len(variables):
            problem = f"has {len(variables)} variables, but got {len(weights)} arrays"
            raise blame(
                f"Layer {self.name!r}",
                ValueError(problem + "; call it once to build it" * (not self.built)),
            )
        arrays = [
            variable.fitting(value) for variable, value in zip(variables, weights, strict=True)
        ]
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
            self._own.updates += current_mode().add_update(
                [u for u in nest.flatten(made) if u is not None], GraphKeys.UPDATE_OPS
            )

    @property
    def updates(self) -> list[Any]:
        """The update ops that this layer and those nested in it have added to a graph."""
        return [u for layer in self.all_layers() if layer.trainable for u in layer._own.updates]

    def add_loss(self, losses: Any, inputs: Any = None) -> None:
        """Add terms to `losses`: tensors from this call, or functions of no arguments."""
        mode = current_mode()
        for loss in nest.flatten(losses):
            if callable(loss):
                self._own.loss_functions.append(_LossFunction(self.name, loss))
            elif loss is not None:
                self._own.step_losses.append(loss := convert_to_tensor(loss))
                mode.store.add_step_result(GraphKeys.REGULARIZATION_LOSSES, loss)

    @property
    def losses(self) -> list[Any]:
        """The regularizers' losses and those from `add_loss`; eagerly, of the latest call."""
        losses = [variable.regularization_loss() for variable in self._weights()]
        for layer in self.all_layers():
            losses += [
                f.penalty.value(f) for f in layer._own.loss_functions
            ] + layer._own.step_losses
        return [loss for loss in losses if loss is not None]

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r}>"


_MAY_HOLD = (Layer, Variable, PartitionedVariable, list, tuple, dict)


class _Holdings:
    """A layer's own records, kept apart from the attributes that are searched for layers."""

    def __init__(self) -> None:
        self.weights: dict[Variable, bool] = {}
        self.kept: list[Any] = []  # Every variable made in the layer's scope.
        self.updates: list[Any] = []
        self.step_losses: list[Any] = []
        self.loss_functions: list[Any] = []


class _LossFunction:
    def __init__(self, name: str, function: Callable[[], Any]) -> None:
        self.name, self.function = name, function
        self.penalty = Penalty(self, lambda owner: owner.function())


def _snake_case(name: str) -> str:
    """`MaxPooling2D` gives `max_pooling2d`, and `LSTMCell` gives `lstm_cell`."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[^_])(?=[A-Z][a-z])", "_", name).lower().lstrip("_")
