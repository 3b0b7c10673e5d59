"""What a layer holds: nested layers, variables, updates and losses, and what is frozen."""

from __future__ import annotations

import inspect
import operator
import types
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any

from minigraph import nest
from minigraph.core.advice import assume
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.dtypes import DType
from minigraph.core.errors import blame
from minigraph.core.mode import current_mode
from minigraph.core.store import GraphKeys
from minigraph.variables.collections import Owner, unfrozen
from minigraph.variables.copying import Stateful
from minigraph.variables.initializers import ones_initializer, zeros_initializer
from minigraph.variables.partitioned import PartitionedVariable, parts_of
from minigraph.variables.regularizers import Penalty
from minigraph.variables.variable import Variable
from minigraph.variables.variable_scopes import VariableScope

# The layers that are running on other weights than their own, and so make no updates.
held_still: ContextVar[frozenset[Any]] = ContextVar("held still", default=frozenset())


class Records(Owner):
    """A layer's own lists, kept apart from the attributes that are searched."""

    def __init__(self) -> None:
        self.weights: dict[Variable, bool] = {}  # From `add_weight`, with its `trainable`.
        self.kept: list[Any] = []  # Every variable made in the layer's scope.
        super().__init__()
        self.updates: list[Any] = []
        self.step_losses: list[Any] = []
        self.loss_functions: list[_LossFunction] = []
        self.waiting: Any = None  # Values that `load_state_dict` has left for the first call.
        self.was_built = False
        self.was_told = False  # Has `trainable` been assigned? If not, an outer layer may decide.

    def __getstate__(self) -> dict[str, Any]:
        """A twin has the original's scope, so it must look up names in a table of its own."""
        table = dict(self.named) if self.was_built or self.named else None
        # What a trace has left here has no value, and the next call would drop it.
        losses = [x for x in self.step_losses if not (x.graph and x.graph.store.builds_as_it_runs)]
        return vars(self) | {"private_table": table, "step_losses": losses}


class Container(Stateful):
    """The part of `Layer` that keeps track of its contents.

    Attributes are searched on each request, so a list that grows later needs no registration.
    """

    built: bool
    # Attributes in which a variable is only a setting, as it is in any `..._initializer`.
    setting_names: tuple[str, ...] = ()
    _list_name = ""  # An attribute that paths leave out, as in `head.1.bias`.

    def __init__(self, name: str, trainable: bool) -> None:
        self.name, self._trainable, self._own = name, trainable, Records()

    # Nested layers

    def _contents(self) -> dict[Any, list[Variable]]:
        """Return each nested layer, outer ones first, with the variables in its attributes."""
        found: dict[Any, list[Variable]] = {}
        _search([self], [], found)
        return found

    def all_layers(self) -> list[Any]:
        """Return this layer and those nested in it, each once, outer ones first."""
        return list(self._contents())

    def _adopt(self, layers: Iterable[Container]) -> None:
        """Take over from the layers that a call has made and not kept in an attribute."""
        own, nested = self._own, self._contents()
        for layer in (inner for each in layers for inner in each.all_layers()):
            if layer not in nested:
                nested[layer] = []
                own.named |= layer._own.named
                variables = *layer._own.weights, *layer._contents()[layer], *layer._own.gathered
                own.gathered |= dict.fromkeys(variables)
                own.updates += layer._own.updates
                own.step_losses += layer._own_losses()

    # Freezing

    @property
    def trainable(self) -> bool:
        """If it is False, the layer lists no trainable variables and makes no updates.

        Optimizers then leave its variables alone, unless they are told to train them.
        """
        return assume(self, "_trainable")

    @trainable.setter
    def trainable(self, value: bool) -> None:
        for layer, in_attributes in self._contents().items():
            layer._own.was_told = True
            layer._set_trainable(value, in_attributes)

    def _set_trainable(self, value: bool, in_attributes: list[Variable]) -> None:
        assume(self, "_trainable")  # A trace that sets it depends on what it was before.
        if self._own.updates and bool(value) != bool(self._trainable):
            updates = self._own.updates
            collected = updates[0].graph.store.editable(GraphKeys.UPDATE_OPS)
            others = [op for op in collected if op not in updates]
            collected[:] = others + updates if value else others
        self._trainable, added = value, self._own.weights
        for variable in (*added, *in_attributes, *self._own.gathered):
            variable.freeze(not value)
            if value and added.get(variable):  # It may have been made while the layer was frozen.
                variable.make_trainable()

    def _spread_freeze(self) -> None:
        """Freeze what this frozen layer has come to hold since it was frozen."""
        assume(self, "_trainable")  # A tape must watch its variables once it thaws.
        for layer, in_attributes in self._contents().items():
            if layer is self:
                # What `add_weight` gave it is untrainable, or shared with a layer that learns.
                for variable in (*in_attributes, *self._own.gathered):
                    if variable not in self._own.weights:
                        variable.freeze(True)
            elif layer._trainable and not layer._own.was_told:
                layer._set_trainable(False, in_attributes)

    # The variables that it holds

    def _weights(self) -> dict[Variable, bool]:
        """Return every variable, and whether training should change it."""
        weights: dict[Variable, bool] = {}
        for layer, in_attributes in self._contents().items():
            added = layer._own.weights
            # A trace notices a freeze through `unfrozen`, and a thaw through `trainable`.
            learns = (self._trainable or self.trainable) and (layer._trainable or layer.trainable)
            for variable in (*added, *in_attributes, *layer._own.gathered):
                if variable not in weights:
                    weights[variable] = learns and added.get(variable, variable.trainable)
        return weights

    @property
    def trainable_variables(self) -> list[Variable]:
        return unfrozen([variable for variable, trainable in self._weights().items() if trainable])

    @property
    def non_trainable_variables(self) -> list[Variable]:
        trainable = set(self.trainable_variables)
        return [variable for variable in self._weights() if variable not in trainable]

    @property
    def variables(self) -> list[Variable]:
        """The trainable variables, then the others."""
        return [*dict.fromkeys([*self.trainable_variables, *self._weights()])]

    weights = variables
    trainable_weights = trainable_variables
    non_trainable_weights = non_trainable_variables

    def count_params(self) -> int:
        """Return how many numbers the variables hold, trainable or not."""
        return sum(variable.shape.num_elements() or 0 for variable in self._weights())

    # Updates and losses

    def add_update(self, updates: Any, inputs: Any = None) -> None:
        """Declare ops, or functions that make them, as part of each training step.

        Eagerly they run at once. A graph lists them in `updates` and in the collection
        `UPDATE_OPS`, and runs them only when asked. A frozen layer does not call the functions.
        """
        if self.trainable and self not in held_still.get():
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
            losses += layer._own_losses()
        return [loss for loss in losses if loss is not None]

    def _own_losses(self) -> list[Any]:
        values = [each.penalty.value(each) for each in self._own.loss_functions]
        return [loss for loss in values if loss is not None] + self._own.step_losses


# Most attributes are of these types, and a training loop has them searched in every step.
_PLAIN = {type(None), bool, int, float, str, types.FunctionType, DType, VariableScope, Records}
_PLAIN |= {zeros_initializer, ones_initializer}
SEQUENCES = (list, tuple, PartitionedVariable)


def searched_attributes(layer: Container) -> dict[str, Any]:
    return {
        name: value
        for name, value in vars(layer).items()
        if type(value) not in _PLAIN
        and not (name.endswith("initializer") and not isinstance(value, Container))
        and name not in type(layer).setting_names
    }


def _search(items: Any, variables: list[Variable], found: dict[Any, list[Variable]]) -> None:
    """Add the variables among `items` to `variables`, and the layers, with theirs, to `found`."""
    for item in items:
        if type(item) in _PLAIN:
            continue
        if isinstance(item, Variable):
            variables.append(item)
        elif isinstance(item, Container):
            if item not in found:
                _search(searched_attributes(item).values(), found.setdefault(item, []), found)
        elif isinstance(item, SEQUENCES):
            _search(item, variables, found)
        elif isinstance(item, dict):
            _search(nest.flatten(item), variables, found)


class _LossFunction:
    def __init__(self, name: str, function: Callable[[], Any]) -> None:
        self.name, self.function = name, function
        self.penalty = Penalty(self, operator.methodcaller("function"))

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A twin's loss joins the collection too."""
        _LossFunction.__init__(self, state["name"], state["function"])


# Naming a model's variables by the attributes that lead to them, as in `blocks.0.kernel`.
#
# Such a path belongs to the model. A variable's own name depends on what else the program has made.


class Paths:
    """The paths of what `model` holds now. What it holds twice has the first of its paths.

    A variable that is in no attribute has its layer's path, and its name within that layer.
    `running` has those of a layer that a call has made, and the model has yet to take over.
    """

    def __init__(self, model: Container, running: Owner | None = None) -> None:
        self.layers: dict[Any, str] = {}  # With the start that their variables' paths share.
        self._paths: dict[Variable, str] = {}
        self._search(model, "")
        owners = [layer._own for layer in self.layers] + ([running] if running else [])
        names = {id(v): name for owner in owners for name, v in owner.named.items()}
        for variable in (
            *model._weights(),
            *parts_of([*running.named.values()] if running else []),
        ):
            if variable not in self._paths:
                name = names.get(id(variable), variable.checkpoint_key)
                self._paths[variable] = self._by_scope(name).replace("/", ".")
        self.variables: dict[str, Variable] = {}
        for variable, path in self._paths.items():
            if self.variables.setdefault(path, variable) is not variable:
                problem = f"two variables have the path {path!r}; rename an attribute or a key"
                raise blame(f"Layer {model.name!r}", ValueError(problem))

    def _search(self, item: Any, prefix: str) -> None:
        parts: Iterable[tuple[Any, Any]] = ()
        if isinstance(item, Variable):
            self._paths.setdefault(item, prefix.removesuffix("."))
        elif isinstance(item, Container) and item not in self.layers:
            self.layers[item] = prefix
            for name, value in searched_attributes(item).items():
                self._search(value, prefix if name == item._list_name else f"{prefix}{name}.")
        elif isinstance(item, dict):
            parts = item.items()
        elif isinstance(item, SEQUENCES):
            parts = enumerate(item)
        for key, part in parts:
            self._search(part, f"{prefix}{key}.")

    def _by_scope(self, name: str) -> str:
        """Put the path of the innermost layer whose scope has `name` in the place of that scope."""
        scopes = {
            f"{layer._scope.name}/": prefix
            for layer, prefix in reversed(self.layers.items())
            if isinstance(layer._scope, VariableScope)
        }
        scope = max(filter(name.startswith, scopes), key=len, default="")
        return scopes.get(scope, "") + name.removeprefix(scope)

    def layer_at(self, path: str) -> Any:
        """Return the innermost layer that would hold a variable with this path."""
        around = [layer for layer, prefix in self.layers.items() if path.startswith(prefix)]
        return max(around, key=lambda layer: len(self.layers[layer]))


# What `print(model)` shows: each layer's settings and size, with nested layers indented.


def describe(model: Any) -> str:
    layers, lines = Paths(model).layers, []
    for layer, prefix in layers.items():
        depth = sum(prefix.startswith(outer) for outer in layers.values()) - 1
        lines.append("  " * depth + (prefix and f"{prefix[:-1]}: ") + _one_line(layer))
    return "\n".join(lines)


def _one_line(layer: Any) -> str:
    facts = [f"{name}={value}" for name, value in _settings(layer).items()]
    if count := layer.count_params():
        facts.append(f"{count:,} parameters")
    elif layer.has_variables and not layer.built:
        facts.append("not built yet")
    facts += ["frozen"] * (not layer._trainable)
    return f"<{type(layer).__name__} {layer.name!r}" + (" " * bool(facts)) + ", ".join(facts) + ">"


def _settings(layer: Container) -> dict[str, str]:
    """Return the arguments that the layer has kept under their names, unless they are defaults."""
    settings = {}
    for name, parameter in inspect.signature(type(layer).__init__).parameters.items():
        value, default = vars(layer).get(name), parameter.default
        if inspect.isfunction(value) and value is not default:
            settings[name] = value.__name__
        elif isinstance(value, (int, float, str, tuple)) and name != "name":
            parts = value if isinstance(value, tuple) else [value]
            is_plain = all(isinstance(part, (int, float, str)) for part in parts)
            if is_plain and value != default and set(parts) != {default}:
                settings[name] = repr(value)
    return settings
