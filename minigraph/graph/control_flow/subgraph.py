"""A graph inside another: a branch, a loop's body, or the trace of a `function`."""

import functools
from collections.abc import Callable, Generator, MutableMapping, Sequence
from contextvars import ContextVar
from typing import Any

from minigraph import nest
from minigraph.core.context import Binding, block
from minigraph.core.devices import colocate_with, device_stack
from minigraph.core.errors import blaming
from minigraph.core.mode import NOTHING, Mode, current_mode, use_mode
from minigraph.core.op import Effect, Op
from minigraph.core.spec import Spec
from minigraph.core.store import Names
from minigraph.core.tensor import Operand, Tensor
from minigraph.core.transform import Transform, transforms
from minigraph.graph.operation import Element, GraphTensor, Operation, ancestors, operation_of
from minigraph.graph.plan import Plan
from minigraph.graph.recording import GraphMode
from minigraph.ops.identity import const, placeholder_op
from minigraph.transforms.backward import original

# Inside a `function` every stateful op runs, as it would eagerly, even if nothing needs it.
keeps_effects: ContextVar[bool] = ContextVar("keeping effects", default=False)


class Subgraph(GraphMode):
    """Like a Python closure, it may use the tensors around it, which it then *captures*."""

    def __init__(self, parent: Mode, label: str) -> None:
        super().__init__(parent.root, parent.store, getattr(parent, "names", None) or Names())
        self.parent, self.label = parent, label
        self.outcomes = {} if parent.outcomes is None else parent.outcomes
        self.parameters: list[Tensor] = []
        self.captured: dict[Tensor, None] = {}  # Sets that keep their order.
        self.awaited: dict[Operand | Operation, None] = {}
        self.results: list[Any] = []  # Tensors, or None where the owner's output is absent.
        self.targets: list[Operation] = []  # They run too, for their effects.
        self.keeps_effects = keeps_effects.get()
        self.lifted: set[Operation] = set()  # Those that only give a variable its initial value.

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

    def add_parameter(self, spec: Spec, name: str = "state") -> Tensor:
        self.parameters.append(self.apply(placeholder_op, [], {"spec": spec}, name))
        return self.parameters[-1]

    def adopt(self, tensor: Tensor) -> Tensor:
        if tensor.graph in self.importers:
            tensor = self.importers[tensor.graph](tensor)
        if tensor.graph is not self:
            tensor = self.parent.adopt(tensor)
            self.captured[tensor] = None
        return tensor

    def wait_for(self, item: Operand | Operation) -> Operation | None:
        if (item.bare if isinstance(item, Operand) else item).graph is self:
            return super().wait_for(item)
        self.awaited[item] = None  # The op that owns this subgraph waits instead.
        return None

    def explain_misuse(self, item: Element, where: str) -> str:
        made = operation_of(item).location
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

    def call_setting(self, setting: Callable[[], Any]) -> tuple[Any, Any]:
        return self.parent.call_setting(setting)

    def require_values(self, subject: str) -> None:
        self.parent.require_values(subject)


def repeat(
    operation: Operation, values: MutableMapping[Tensor, Tensor], **attributes: object
) -> None:
    """Call a recorded op again, on what `values` has for its inputs, and put its outputs there."""
    if operation.op is const:
        result = current_mode().constant(operation.attributes["value"])
    else:
        inputs = [values.get(x, x) for x in operation.inputs]
        with colocate_with(operation) if operation.device or device_stack.values.get() else NOTHING:
            result = operation.op(*inputs, **operation.attributes | attributes)
    values.update(zip(operation.outputs, nest.flatten(result), strict=False))


class Body(Subgraph):
    """A branch, or a loop's body.

    Running it again would repeat its effects and its random draws. So when a gradient uses a tensor
    from inside, that tensor is *saved*: it becomes a further output of the op that owns the body.

    A body that belongs to a gradient *follows* the one that it differentiates: it runs whenever
    that one ran, and may use its tensors. A body and its followers, of any order, are a `family`.
    """

    owner: Operation

    def __init__(self, parent: Mode, label: str) -> None:
        super().__init__(parent, label)
        self.family, self.is_gradient, self.runs_backwards = [self], False, False
        self.count = 0  # Of the results, those that are not just saved for a gradient.
        self.saved: dict[Tensor, GraphTensor] = {}  # Each with the owner's output that holds it.
        self.lifts_state = False  # Has a variable made here started from a variable, or a draw?

    def lift(self, tensor: Tensor) -> Tensor:
        needed = ancestors([tensor]) if self.store.matches_eager_mode else []
        if state := {each for operation in needed for each in operation.state()}:
            self.lifts_state = True
            for other in set(self.operations).difference(needed, self.lifted):
                if other.is_stateful and state & other.state():
                    raise ValueError(
                        f"its initial value would be computed before {other} in {self.label}. "
                        "Make the variable before that op"
                    )
        return super().lift(tensor)

    def follow(self, forward: "Body", fetch: Callable[["Body", Tensor], GraphTensor]) -> None:
        """Join a family. `fetch(member, tensor)` brings here a tensor of another member."""
        self.label, self.is_gradient = f"the gradient of {forward.label}", True
        self.family, self.runs_backwards = forward.family, not forward.runs_backwards
        copies: dict[Tensor, GraphTensor] = {}

        def copy(member: Body, tensor: Tensor) -> Tensor:
            if tensor not in copies:
                if tensor.op.op is const:
                    copies[tensor] = self.constant(tensor.op.attributes["value"])
                else:
                    copies[tensor] = fetch(member, tensor)
                copies[tensor].copy_of = original(tensor)
            return copies[tensor]

        self.importers |= {member: functools.partial(copy, member) for member in self.family}

    def close(self, owner: Operation) -> None:
        self.owner, self.count = owner, len(self.results)
        if self.is_gradient:
            self.family.append(self)

    def is_within_family(self, tensor: Tensor) -> bool:
        """Does the tensor have one value for each time that this body runs?"""
        graph: Mode | None = tensor.bare.graph
        while isinstance(graph, Subgraph) and graph not in self.family:
            graph = graph.parent
        return graph in self.family

    def as_subplan(
        self, plan: Plan, results: Sequence[Tensor | None], targets: list[Operation]
    ) -> Plan:
        subplan = Plan(plan.resources, plan.constants, plan.specs)
        return subplan.prune(self, [*self.parameters, *self.captured], results, targets)


class ControlFlow(Op):
    """An op whose attributes are bodies: `Cond` or `While`.

    Each defines `add_subplans` for a plan, `as_call` for the backward pass, and `show_to` for a
    transform.
    """

    is_control_flow = True

    def show(self, transform: Transform, inputs: list[Tensor], outputs: list[Any]) -> list[Any]:
        """Let a transform that has no rule for control flow see that new tensors stand for old.

        One that only looks at ops, or rewrites them, passes this one on. One that keeps something
        for each tensor would lose it here, and so must not go on in silence.
        """
        inputs, below = [x for x in inputs if isinstance(x, Tensor)], transforms.get()

        def pass_on(given: Sequence[Tensor]) -> list[Tensor]:
            if list(given) != inputs or transforms.get() != below:
                raise ValueError(
                    f"{type(transform).__name__} may only pass this op on as it is. To carry "
                    "values through branches and loops, subclass extend.Tagging, or define `cond` "
                    "and `while_loop`"
                )
            return [y for y in outputs if isinstance(y, Tensor)]

        results = iter(transform.apply(self, inputs, {"pass_on": pass_on}, None))
        return [next(results) if isinstance(y, Tensor) else y for y in outputs]

    def __call__(
        self, *inputs: Tensor, pass_on: Callable[..., list[Tensor]], name: str | None = None
    ) -> list[Tensor]:
        with blaming(self.name):
            return pass_on(inputs)
