"""The interpreter that records each op as a node, for a whole graph or for a branch of one."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any

from minigraph.core import nest
from minigraph.core.context import Scoped, Setting
from minigraph.core.devices import device_stack, place
from minigraph.core.errors import blame, user_location
from minigraph.core.mode import Mode, use_mode
from minigraph.core.names import Names
from minigraph.core.op import Attributes, Call, Effect, Op
from minigraph.core.resources import Resources
from minigraph.core.scopes import name_prefix
from minigraph.core.spec import Array, Shape, Spec
from minigraph.core.tensor import Operand, Tensor
from minigraph.graph.cond import build_cond
from minigraph.graph.default_session import session_for
from minigraph.graph.inputs import const, placeholder_op
from minigraph.graph.loop import build_while
from minigraph.graph.operation import Operation, ancestors

_waiting_for: Scoped[tuple[Operation, ...]] = Scoped("control dependencies", ())
_differentiated: ContextVar[Operation | None] = ContextVar("differentiated op", default=None)
# Inside a `function` every stateful op runs, as it would eagerly, even if nothing needs it.
keeps_effects: ContextVar[bool] = ContextVar("keeping effects", default=False)


class GraphMode(Mode):
    """Checks an op's inputs by its rule, and adds a node whose outputs have the rule's specs."""

    names: Names
    operations: list[Operation]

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
        operation.gradient_of = _differentiated.get()
        place(operation, inputs, device_stack.get(self.store))
        may_be_skipped = not op.takes_absent and any(x.spec.optional for x in inputs)
        for spec in [specs] if isinstance(specs, Spec) else specs or ():
            operation.add_output(spec._replace(optional=True) if may_be_skipped else spec)
        operation.returns_list = isinstance(specs, list)
        self.operations.append(operation)
        if specs is None:
            return operation
        return operation.output if isinstance(specs, Spec) else operation.outputs

    def constant(self, array: Array, name: str | None = None) -> Tensor:
        return self.apply(const, [], {"value": array}, name)

    def adopt(self, tensor: Tensor) -> Tensor:
        self.require_member(tensor)
        return tensor

    def require_member(self, item: Any) -> None:
        """Raise unless a tensor or an operation is this graph's own."""
        if item.graph is None:
            raise ValueError(
                "got a tensor or variable that was made in eager mode, while building a graph; "
                "pass its `.numpy()` value, or use `function`, which shares eager variables"
            )
        if item.graph is not self:
            raise ValueError(item.graph.explain_stranger(item, "another graph"))

    def explain_stranger(self, item: Any, where: str) -> str:
        """Say why one of this graph's tensors or operations cannot be used `where`."""
        made = getattr(item, "location", None) or item.op.location
        return f"{item.name!r} belongs to a graph, and cannot be used in {where} (made at {made})"

    # Scopes

    def control_dependencies(self, inputs: Iterable[Any] | None) -> AbstractContextManager[Any]:
        if inputs is None:
            return _waiting_for.set(self, ())
        operations = dict.fromkeys(_waiting_for.get(self))
        for item in inputs:
            if item is not None and not isinstance(item, (Operand, Operation)):
                raise blame("control_dependencies", TypeError(f"{item!r} is no tensor or op"))
            try:
                if item is not None and (operation := self.wait_for(item)):
                    operations[operation] = None
            except ValueError as error:
                raise blame("control_dependencies", error) from None
        return _waiting_for.set(self, tuple(operations))

    def wait_for(self, item: Any) -> Operation | None:
        """Return the operation of this graph that must run for `item` to have happened."""
        item = item.anchor if isinstance(item, Operand) else item
        self.require_member(item)
        return item if isinstance(item, Operation) else item.op

    def scope_name(self, name: str) -> str:
        return self.names.unique(name)

    @contextmanager
    def outermost(self) -> Iterator[None]:
        with use_mode(self), self.control_dependencies(None):
            yield

    def differentiating(self, call: Call) -> AbstractContextManager[Any]:
        return Setting(_differentiated, getattr(call.output, "op", None))

    def resources(self, session: Any = None) -> Resources:
        session = session_for("Using a variable's value in graph mode", session)
        if session.graph is not self.root:
            raise blame("Session", ValueError("it runs another graph than the variable's"))
        return session.resources

    # Control flow

    def subgraph(self, label: str) -> Subgraph:
        return Subgraph(self, label)

    def cond(self, pred: Tensor, true_fn: Callable[[], Any], false_fn: Callable[[], Any]) -> Any:
        return build_cond(self, pred, true_fn, false_fn)

    def while_loop(
        self,
        condition: Callable[[list[Tensor]], Tensor],
        body: Callable[[list[Tensor]], list[Tensor]],
        state: list[Tensor],
        shapes: Sequence[Shape],
    ) -> list[Tensor]:
        return build_while(self, condition, body, state, shapes)

    # Steps

    def defer(self, compute: Callable[[], Any]) -> Any:
        return compute()

    def add_update(self, updates: list[Any], collection: Any) -> list[Any]:
        for update in updates:
            self.store.add(collection, update)
        return updates

    def forget_step(self, results: list[Any]) -> None:
        pass

    def history(self, targets: Sequence[Tensor]) -> Sequence[Call]:
        try:
            return ancestors([self.adopt(target) for target in targets])
        except ValueError as error:
            raise blame("gradients", error) from None


class Subgraph(GraphMode):
    """A branch or a loop's body. Like a Python closure, it may use the tensors around it."""

    def __init__(self, parent: Any, label: str) -> None:
        self.parent, self.label = parent, label
        self.root, self.store = parent.root, parent.store
        self.names, self.operations = getattr(parent, "names", None) or Names(), []
        self.parameters: list[Any] = []
        self.captured: dict[Tensor, None] = {}  # Sets that keep their order.
        self.awaited: dict[Any, None] = {}
        self.results: list[Any] = []  # Tensors, or None where the owner's output is absent.
        self.targets: list[Operation] = []  # They run too, for their effects.
        self.keeps_effects = keeps_effects.get()
        self.lifted: set[Operation] = set()
        # A gradient's subgraph also uses the values inside the subgraph that it differentiates.
        self.forward: Subgraph | None = None
        self.recall: Callable[[Tensor], Tensor] = lambda tensor: tensor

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
        if self.forward and tensor.graph is self.forward:
            tensor = self.recall(tensor)
        if tensor.graph is not self:
            tensor = self.parent.adopt(tensor)
            self.captured[tensor] = None
        return tensor

    def wait_for(self, item: Any) -> Operation | None:
        if (item.anchor if isinstance(item, Operand) else item).graph is self:
            return super().wait_for(item)
        self.awaited[item] = None  # The op that owns this subgraph waits instead.
        return None

    @contextmanager
    def outermost(self) -> Iterator[None]:
        with use_mode(self.parent), self.parent.outermost():
            yield

    def lift(self, tensor: Tensor) -> Tensor:
        """Repeat outside this subgraph the ops that `tensor` comes from."""
        outside: dict[Tensor, Tensor] = {}
        for operation in ancestors([tensor], within=self):
            if operation.op.effects & Effect.FED or operation.op.backward:
                raise ValueError(
                    f"the initial value depends on {operation.name!r} in {self.label}, which has "
                    "no value when variables are made; make the variable first, then assign to it"
                )
            with use_mode(self.parent):
                inputs = [outside.get(x, x) for x in operation.inputs]
                result = (
                    self.parent.constant(operation.attributes["value"])
                    if operation.op is const
                    else operation.op(*inputs, **operation.attributes)
                )
            outside.update(zip(operation.outputs, nest.flatten(result), strict=False))
            self.lifted.add(operation)
        return self.parent.lift(outside.get(tensor, tensor))

    def explain_stranger(self, item: Any, where: str) -> str:
        made = getattr(item, "location", None) or item.op.location
        return (
            f"{item.name!r} exists only inside {self.label} (made at {made}). Return it from "
            "there; for an update op, make the result wait for it with control_dependencies"
        )

    # What a step is, the outermost mode decides.

    def defer(self, compute: Callable[[], Any]) -> Any:
        return self.parent.defer(compute)

    def add_update(self, updates: list[Any], collection: Any) -> list[Any]:
        return self.parent.add_update(updates, collection)

    def forget_step(self, results: list[Any]) -> None:
        self.parent.forget_step(results)

    def call_setting(self, setting: Callable[[], Any]) -> Any:
        return self.parent.call_setting(setting)

    def require_values(self, subject: str) -> None:
        self.parent.require_values(subject)
