"""A graph inside another: a branch, a loop's body, or the trace of a `function`."""

from collections.abc import Callable, Generator, MutableMapping
from contextvars import ContextVar
from typing import Any

from minigraph import nest
from minigraph.context import Binding, block
from minigraph.core.devices import colocate_with, device_stack
from minigraph.core.mode import NOTHING, current_mode, use_mode
from minigraph.core.op import Effect
from minigraph.core.spec import Spec
from minigraph.core.tensor import Operand, Tensor
from minigraph.core.transform import transforms
from minigraph.graph.operation import Operation, ancestors
from minigraph.graph.recording import GraphMode
from minigraph.names import Names
from minigraph.ops.inputs import const, placeholder_op

# Inside a `function` every stateful op runs, as it would eagerly, even if nothing needs it.
keeps_effects: ContextVar[bool] = ContextVar("keeping effects", default=False)


class Subgraph(GraphMode):
    """Like a Python closure, it may use the tensors around it, which it then *captures*."""

    def __init__(self, parent: Any, label: str) -> None:
        super().__init__(parent.root, parent.store, getattr(parent, "names", None) or Names())
        self.parent, self.label = parent, label
        self.parameters: list[Any] = []
        self.captured: dict[Tensor, None] = {}  # Sets that keep their order.
        self.awaited: dict[Any, None] = {}
        self.results: list[Any] = []  # Tensors, or None where the owner's output is absent.
        self.targets: list[Operation] = []  # They run too, for their effects.
        self.keeps_effects = keeps_effects.get()
        self.lifted: set[Operation] = set()

    @property
    def required(self) -> list[Operation]:
        """The operations that run whether or not a result needs them."""
        candidates = self.operations if self.keeps_effects else []
        return self.targets + [o for o in candidates if o.is_stateful and o not in self.lifted]

    @property
    def parameter_specs(self) -> list[Spec]:
        return [parameter.spec for parameter in self.parameters]

    @property
    def result_specs(self) -> list[Spec | None]:
        return [None if result is None else result.spec for result in self.results]

    @property
    def effects(self) -> Effect:
        effects = Effect.NONE
        for operation in self.operations:
            effects |= operation.effects
        return effects & ~Effect.FED

    def add_parameter(self, spec: Spec, name: str = "state") -> Any:
        self.parameters.append(self.apply(placeholder_op, [], {"spec": spec}, name))
        return self.parameters[-1]

    def adopt(self, tensor: Tensor) -> Tensor:
        if tensor.graph in self.importers:
            tensor = self.importers[tensor.graph](tensor)
        if tensor.graph is not self:
            tensor = self.parent.adopt(tensor)
            self.captured[tensor] = None
        return tensor

    def wait_for(self, item: Any) -> Operation | None:
        if (item.bare if isinstance(item, Operand) else item).graph is self:
            return super().wait_for(item)
        self.awaited[item] = None  # The op that owns this subgraph waits instead.
        return None

    def explain_misuse(self, item: Any, where: str) -> str:
        made = getattr(item, "location", None) or item.op.location
        return (
            f"{item.name!r} exists only inside {self.label} (made at {made}). Return it from "
            "there; for an update op, make the result wait for it with control_dependencies"
        )

    # Variables, which are made outside

    @block
    def outermost(self) -> Generator[None, None, None]:
        with use_mode(self.parent), self.parent.outermost():
            yield

    def lift(self, tensor: Tensor) -> Tensor:
        """Repeat outside this subgraph the ops that `tensor` comes from."""
        operations = ancestors([tensor], within=self) if tensor.graph is self else []
        with use_mode(self.parent), Binding(transforms, ()):
            values = self.values_outside()
            operations = [o for o in operations if not any(y in values for y in o.outputs)]
            for operation in operations:
                if not self.can_lift(operation):
                    raise ValueError(
                        f"the initial value depends on {operation.name!r} in {self.label}, which "
                        "has no value when variables are made; make the variable first, then "
                        "assign to it"
                    )
            for operation in operations:
                self.lift_operation(operation, values)
        return self.parent.lift(values.get(tensor, tensor))

    def values_outside(self) -> dict[Tensor, Tensor]:
        """Return what the parent has for those of the parameters that are known."""
        return {}

    def can_lift(self, operation: Operation) -> bool:
        return not (operation.op.effects & Effect.FED or operation.op.is_control_flow)

    def lift_operation(self, operation: Operation, values: dict[Tensor, Tensor]) -> None:
        repeat(operation, values)
        self.lifted.add(operation)

    def call_setting(self, setting: Callable[[], Any]) -> Any:
        return self.parent.call_setting(setting)

    def require_values(self, subject: str) -> None:
        self.parent.require_values(subject)


def repeat(operation: Operation, values: MutableMapping[Any, Any], **attributes: Any) -> None:
    """Call a recorded op again, on what `values` has for its inputs, and put its outputs there."""
    if operation.op is const:
        result = current_mode().constant(operation.attributes["value"])
    else:
        inputs = [values.get(x, x) for x in operation.inputs]
        with colocate_with(operation) if operation.device or device_stack.values.get() else NOTHING:
            result = operation.op(*inputs, **operation.attributes | attributes)
    values.update(zip(operation.outputs, nest.flatten(result), strict=False))
