"""The interpreter that records each op as a node, for a whole graph or for a branch of one."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from minigraph.core.context import Scoped, block
from minigraph.core.devices import device_stack, place
from minigraph.core.errors import blame, blaming, user_location
from minigraph.core.mode import Branch, LoopBody, LoopCondition, Mode, differentiated, use_mode
from minigraph.core.op import Attributes, Call, Op
from minigraph.core.resources import Resources
from minigraph.core.scopes import name_prefix
from minigraph.core.spec import Array, Shape, Spec
from minigraph.core.store import Names, Store
from minigraph.core.tensor import Operand, Tensor
from minigraph.graph.operation import Element, Operation, ancestors, operation_of, session_for
from minigraph.ops.identity import const

if TYPE_CHECKING:
    from minigraph.graph.graph import Graph
    from minigraph.graph.operation import GraphTensor
    from minigraph.graph.session import Session
    from minigraph.transforms.running_sums import Outcome
    from minigraph.variables.calls import Update

_waiting_for: Scoped[tuple[Operation, ...]] = Scoped("control dependencies", ())


class GraphMode(Mode):
    """Checks an op's inputs by its rule, and adds a node whose outputs have the rule's specs."""

    def __init__(self, root: Graph, store: Store, names: Names) -> None:
        self.root, self.store, self.names = root, store, names
        self.operations: list[Operation] = []
        self.outcomes: dict[Tensor, list[Outcome]] = {}
        # Other graphs whose tensors it may use, each with the function that brings one here.
        self.importers: dict[Mode | None, Callable[[Tensor], Tensor]] = {}

    def apply(
        self, op: Op, inputs: Sequence[Tensor], attributes: Attributes, name: str | None
    ) -> Any:
        self.store.require_open()
        specs = op.infer(op.specs_of(inputs), attributes)
        if name and name.endswith("/"):  # The name of a scope that was reserved for this op.
            name = name[:-1]
        else:
            name = self.names.unique(name_prefix.get(self.store) + (name or op.name))
        operation = Operation(self, name, op, list(inputs), attributes, user_location())
        operation.control_inputs += _waiting_for.get(self)
        if (forward := differentiated.get()) and forward.outputs:
            operation.gradient_of = getattr(forward.output.bare, "op", None)
        place(operation, inputs, device_stack.get(self.store))
        may_be_skipped = not op.takes_absent and any(x.spec.optional for x in inputs)
        for spec in [specs] if isinstance(specs, Spec) else specs or ():
            operation.add_output(spec._replace(optional=True) if may_be_skipped else spec)
        operation.returns_list = isinstance(specs, list)
        self.operations.append(operation)
        if specs is None:
            return operation
        return operation.output if isinstance(specs, Spec) else list(operation.outputs)

    def constant(self, array: Array, name: str | None = None) -> GraphTensor:
        return self.apply(const, [], {"value": array}, name)

    def adopt(self, tensor: Tensor) -> Tensor:
        if tensor.graph in self.importers:
            tensor = self.importers[tensor.graph](tensor)
        self.require_member(tensor)
        return tensor

    def require_member(self, item: Element) -> None:
        """Raise unless a tensor or an operation is this graph's own."""
        if item.graph is None:
            raise ValueError(
                "got a tensor or variable that was made in eager mode, while building a graph; "
                "use it inside `with eager_mode():`, pass its `.numpy()` value, or use "
                "`function`, which shares eager variables"
            )
        if item.graph is not self:
            raise ValueError(item.graph.explain_misuse(item, "another graph"))

    def explain_misuse(self, item: Element, where: str) -> str:
        """Say why one of this graph's tensors or operations cannot be used `where`."""
        made = operation_of(item).location
        return f"{item.name!r} belongs to a graph, and cannot be used in {where} (made at {made})"

    # Scopes

    def control_dependencies(
        self, control_inputs: Iterable[Operand | Operation | None] | None
    ) -> AbstractContextManager[object]:
        if control_inputs is None:
            return _waiting_for.set(self, ())
        operations = dict.fromkeys(_waiting_for.get(self))
        with blaming("control_dependencies"):
            for item in (item for item in control_inputs if item is not None):
                if not isinstance(item, (Operand, Operation)):
                    raise TypeError(f"{item!r} is no tensor or op")
                if operation := self.wait_for(item):
                    operations[operation] = None
        return _waiting_for.set(self, tuple(operations))

    def wait_for(self, item: Operand | Operation) -> Operation | None:
        """Return the operation of this graph that must run for `item` to have happened."""
        element = item.bare if isinstance(item, Operand) else item
        self.require_member(element)
        return operation_of(element)

    def scope_name(self, name: str) -> str:
        return self.names.unique(name)

    @block
    def outermost(self) -> Generator[None, None, None]:
        with use_mode(self), self.control_dependencies(None):
            yield

    def resources(self, session: Session | None = None) -> Resources:
        session = session_for("Using a variable's value in graph mode", session)
        if session.graph is not self.root:
            raise blame("Session", ValueError("it runs another graph than the variable's"))
        return session.resources

    # Control flow. Branches and bodies are graphs themselves, so their modules import this one.

    def cond(self, pred: Tensor, true_fn: Branch, false_fn: Branch) -> Any:
        from minigraph.graph.control_flow.cond import record_cond

        return record_cond(self, pred, true_fn, false_fn)

    def while_loop(
        self, condition: LoopCondition, body: LoopBody, state: list[Tensor], shapes: Sequence[Shape]
    ) -> list[Tensor]:
        from minigraph.graph.control_flow.loop import record_loop

        return record_loop(self, condition, body, state, shapes)

    def rehearse(self, body: LoopBody, state: list[Tensor], always: bool = False) -> None:
        from minigraph.graph.control_flow.loop import rehearse

        rehearse(body, state, always)

    # Gradients

    def updates_behind(self, gradients: Sequence[Tensor]) -> list[Update]:
        operations = ancestors(gradients) if self.store.tied_updates else []
        return self._updates_among(ancestors([*operations, *(o.gradient_of for o in operations)]))

    def _updates_among(self, operations: list[Operation]) -> list[Update]:
        """Return the updates of the layer calls that these ops belong to, such as batch norm's.

        Nothing can wait for an op inside a branch or a loop. So that op runs its own from now on,
        and stands for them.
        """
        found: list[Update] = []
        for operation in operations:
            for y in operation.outputs:
                for layer, updates in self.store.tied_updates.get(y, ()):
                    found += updates if layer.trainable else ()
            for body in operation.bodies:
                inner = self._updates_among(ancestors(body.results, within=body))
                waited = [body.wait_for(update) for update in inner if update.graph is body]
                body.targets += [each for each in waited if each and each not in body.targets]
                found += [operation] if waited else []
        return list(dict.fromkeys(found))

    def outcomes_behind(self, gradients: Sequence[Tensor]) -> dict[Tensor, list[Outcome]]:
        found: dict[Tensor, list[Outcome]] = {}
        since = ancestors(gradients, fed=self.outcomes)  # Such as the ops that clip them.
        for gradient in dict.fromkeys([*gradients, *(x for o in since for x in o.inputs)]):
            for outcome in self.outcomes.get(gradient, ()):
                found.setdefault(outcome.source, []).append(outcome)
        return found if self.store.matches_eager_mode else {}

    def history(self, targets: Sequence[Tensor]) -> Sequence[Call]:
        with blaming("gradients"):
            return ancestors([self.adopt(target) for target in targets])
