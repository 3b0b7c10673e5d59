"""What a layer keeps besides its attributes, and what one call of it carries.

They are here, below the layers, because `get_variable` gives its variables to the running layer.
"""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias

from minigraph.core.context import Binding, Result

if TYPE_CHECKING:
    from minigraph.core.store import Names
    from minigraph.core.tensor import Tensor, TensorLike
    from minigraph.graph.operation import Operation
    from minigraph.layers.base import Layer
    from minigraph.layers.weights import Loading
    from minigraph.variables.partitioned import PartitionedVariable
    from minigraph.variables.variable import Variable
    from minigraph.variables.variable_scopes import VariableScope

    Named = dict[str, Variable | PartitionedVariable]  # By full name.

Update: TypeAlias = "Tensor | Operation"


@dataclass(eq=False)
class Records:
    """A layer's own lists, kept apart from the attributes that are searched."""

    weights: dict[Variable, bool] = field(default_factory=dict)  # `add_weight`'s, by `trainable`.
    gathered: dict[Variable, None] = field(default_factory=dict)  # The others that calls have got.
    named: Named = field(default_factory=dict)  # All that `get_variable` has returned to it.
    kept: list[Variable] = field(default_factory=list)  # Every variable made in its scope.
    private_table: Named | None = None  # A copy looks names up here, and not in the store.
    inner_scopes: dict[str, bool] = field(default_factory=dict)  # Did a call make their layers?
    routes: list[tuple[Any, ...]] = field(default_factory=list)  # To layers in other objects.
    updates: list[Update] = field(default_factory=list)
    step_losses: list[Tensor] = field(default_factory=list)
    loss_functions: list[Callable[[], Tensor | None]] = field(default_factory=list)
    waiting: Loading | None = None  # Values that `load_state_dict` has left for the first call.
    # The attributes that may hold something, until one is assigned; and which `vars` they are of.
    searched: tuple[object, list[str]] = (None, [])
    was_built: bool = False
    got_trainable: bool = False  # Assigned, or spread to its parts? If not, an outer layer decides.
    got_training: bool = False  # Has any call said whether it is training?

    def __getstate__(self) -> dict[str, object]:
        """A twin has the original's scope, so it must look up names in a table of its own."""
        table = dict(self.named) if self.was_built or self.named else None
        # What a trace has left here has no value, and the next call would drop it.
        losses = [x for x in self.step_losses if not x.graph or x.graph.store is x.graph.root.store]
        return vars(self) | {"private_table": table, "step_losses": losses}


class TakenScopes:
    """The variable scopes of the layers in a call, run or not, and of those that they once held."""

    def __init__(self, layers: Iterable[Layer]) -> None:
        self._names: dict[str, list[str]] = defaultdict(list)  # By the scope around them.
        self._reserved: dict[Names, int] = defaultdict(int)  # How many, in each open block.
        self.add(layers)

    def add(self, layers: Iterable[Layer]) -> None:
        for layer in layers:
            held = [name for name, in_call in layer._own.inner_scopes.items() if not in_call]
            for name in filter(None, [getattr(layer._scope, "name", None), *held]):
                parent, _, own_name = name.rpartition("/")
                self._names[parent].append(own_name)

    def reserve_in(self, around: VariableScope) -> None:
        """Keep a new layer from taking one of them."""
        for name in self._names[around.name][self._reserved[around.opened] :]:
            around.opened.reserve(name)
        self._reserved[around.opened] = len(self._names[around.name])


class LayerCall:
    """A call of a layer that is under way, inside the call `outer`."""

    __slots__ = (
        "_scopes", "arguments", "is_default", "layer", "losses", "new_layers", "outer",
        "taking_part", "training", "undecided", "updates",
    )  # fmt: skip

    def __init__(self, layer: Layer, outer: LayerCall | None, arguments: object = ()) -> None:
        self.layer, self.outer, self.arguments = layer, outer, arguments
        self.training: TensorLike | None = outer.training if outer else None
        self.is_default = False  # Was the layer's own parameter `training` left at its default?
        self.taking_part: set[Layer] = outer.taking_part if outer else set()
        self._scopes: TakenScopes | None = None
        self.undecided: list[Layer] = outer.undecided if outer else []  # They got no `training`.
        # What this call has made.
        self.new_layers: list[Layer] = []
        self.updates: list[Update] = []
        self.losses: list[Tensor] = []

    def taken_scopes(self) -> TakenScopes:
        *_, outermost = self.and_outer_ones()
        outermost._scopes = outermost._scopes or TakenScopes(self.taking_part)
        return outermost._scopes

    def and_outer_ones(self) -> Iterator[LayerCall]:
        call: LayerCall | None = self
        while call:
            yield call
            call = call.outer

    def run_traced(self, body: Callable[[], Result], training: TensorLike | None) -> Result:
        """Trace a function inside this call, which is left as it is until the trace has run."""
        twin = copy.copy(self)
        twin.training, twin.taking_part, twin.new_layers = training, set(self.taking_part), []
        with Binding(layer_call, twin):
            result = body()
            self.layer._adopt(twin.new_layers)
        return result


layer_call: ContextVar[LayerCall | None] = ContextVar("innermost layer's call", default=None)

# The layers that are running on other weights than their own, whose updates are not collected.
held_still: ContextVar[frozenset[Layer]] = ContextVar("held still", default=frozenset())

# While a function is traced: each loss that a layer gets, and None where one starts a new step.
LossLog: TypeAlias = "list[tuple[Layer, Tensor | None]]"
loss_log: ContextVar[LossLog | None] = ContextVar("losses of a trace", default=None)


def repeat_losses(log: LossLog, values: dict[Tensor, Tensor]) -> None:
    """Leave the layers with the losses that they would have after an eager call."""
    taking_part = call.taking_part if (call := layer_call.get()) else set()
    for layer, loss in log:
        if loss is not None:
            layer._own.step_losses.append(values.get(loss, loss))
        elif layer not in taking_part:
            layer._own.step_losses.clear()
            taking_part.add(layer)


def withdraw_losses(log: LossLog) -> None:
    """Take back the losses that a trace has left, which have no values."""
    for layer, loss in log:
        layer._own.step_losses[:] = [x for x in layer._own.step_losses if x is not loss]
