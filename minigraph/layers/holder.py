"""What a layer holds: variables, update ops, losses, and other layers that hold more of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from minigraph.core import nest
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.errors import blame
from minigraph.core.mode import current_mode
from minigraph.core.store import GraphKeys
from minigraph.variables.partitioned import PartitionedVariable
from minigraph.variables.penalty import Penalty
from minigraph.variables.variable import Variable

_PLAIN = {type(None), bool, int, float, str}


class Holder:
    """The bookkeeping half of `Layer`.

    Layers and variables in its attributes, even inside lists and dicts, count as its own. They are
    searched for on each request, so a list that grows later needs no registration.
    """

    def __init__(self, name: str, trainable: bool) -> None:
        self.name, self.built = name, False
        self._trainable, self._own = trainable, _Records()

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

    # Variables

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


def _search(items: Any, variables: list[Variable], found: dict[Any, list[Variable]]) -> None:
    """Add the variables among `items` to `variables`, and the layers, with theirs, to `found`."""
    for item in items:
        if type(item) in _PLAIN:  # Most attributes are, and a training loop asks in every step.
            continue
        if isinstance(item, Variable):
            variables.append(item)
        elif isinstance(item, (list, tuple, dict, PartitionedVariable)):
            _search(nest.flatten(item) if isinstance(item, dict) else item, variables, found)
        elif isinstance(item, Holder) and item not in found:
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
