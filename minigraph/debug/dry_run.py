"""Computing values and gradients just to look at them, so that the user's program cannot tell."""

import copy
from collections import ChainMap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from minigraph import ConfigProto, Operation, Tensor, nest
from minigraph.core.context import Binding
from minigraph.core.errors import kernel_failure
from minigraph.core.op import Attributes
from minigraph.core.resources import Cell, Resources
from minigraph.core.store import Seed
from minigraph.core.transform import transforms
from minigraph.debug.subject import Subject, steps_in, with_nested
from minigraph.eager.store import EagerStore
from minigraph.eager.tensor import EagerTensor, tensor_of
from minigraph.extend import Call, EagerMode, Effect, Op, Transform, blame, current_mode, use_mode
from minigraph.graph.control_flow.loop import while_op
from minigraph.graph.control_flow.subgraph import Body
from minigraph.graph.recording import GraphMode
from minigraph.ops.handles import new_handle
from minigraph.ops.identity import identity_op
from minigraph.tracing.replay import Replay, Values
from minigraph.transforms.backward import BackwardPass, differentiate

Gradients = dict[Tensor, Tensor]


class Sandbox(Transform):
    """An eager mode of its own, with copies of the random streams and of each variable.

    Like a tape, it keeps the `calls` that are made in it.
    """

    def __init__(self, resources: Resources, seed: Seed) -> None:
        store = EagerStore()
        store.seed = seed
        store.resources.streams.update(copy.deepcopy(resources.streams))
        self._mode = EagerMode(current_mode().root, store, ConfigProto(allow_soft_placement=True))
        self._handles: dict[Cell, Tensor] = {}  # By the user's cell.
        self.calls: list[Call] = []

    @contextmanager
    def entered(self) -> Iterator[None]:
        with use_mode(self._mode), Binding(transforms, (self,)):  # No tape of the user's sees it.
            yield

    def apply(
        self, op: Op, inputs: Sequence[Tensor], attributes: Attributes, name: str | None
    ) -> Any:
        own = [self._own(x) if op.uses_variable else x for x in inputs]
        result = op(*own, name=name, **attributes)
        if result is not None:
            self.calls.append(Call(op, inputs, attributes, nest.flatten(result)))
        return result

    def _own(self, x: Tensor) -> Tensor:
        """Give a handle a copy of its cell. The two share the array, until one is written."""
        if not isinstance(cell := getattr(x, "array", None), Cell):
            return x
        if cell not in self._handles:
            twin: Any = copy.copy(cell)
            self._handles[cell] = tensor_of(twin, x.spec, x.device)
        return self._handles[cell]

    def gradients(self, calls: list[Call], loss: Tensor, sources: list[Tensor]) -> Gradients:
        """Return the gradient of the sum of `loss` for each of `sources` that has one."""
        with self.entered():  # A custom gradient is the user's own code, and may assign or draw.
            results = differentiate(BackwardPass(calls, sources), [loss], None, sources, "none")
            pairs = zip(sources, results, strict=True)
            return {x: gradient.as_tensor() for x, gradient in pairs if gradient is not None}


class DryRun(Replay):
    """Replays in a sandbox just the operations that a session or a function would run.

    `ran` holds those that did, and `first` the value that each tensor had the first time.
    """

    def __init__(self, subject: Subject) -> None:
        resources, plan = subject.resources, subject.plan
        self._sandbox = Sandbox(resources, subject.graph.store.seed)
        self._planned = [step.operation for step in steps_in(plan)]
        fed = zip(subject.parameters, subject.arguments, strict=True)
        self._given: dict[Tensor, Tensor] = {x: tensor_of(array, x.spec) for x, array in fed}
        self._given |= {x: x for x in plan.constants}  # The eager tensors that a function captures.
        for operation in self._planned:
            op = operation.op
            if op is new_handle:
                cell = op.kernel(**operation.attributes, resources=resources)
                self._given[operation.output] = EagerTensor(cell, operation.output.spec)
            elif op.effects & Effect.EXTERNAL and op.uses_resources and not op.differentiable:
                problem = f"{operation} would move an iterator on; feed its outputs a batch instead"
                raise blame("draw_values", ValueError(problem))
        self.ran: set[Operation] = set()
        self.first: dict[Tensor, Any] = dict(self._given)
        self._kept = set(self._given.values())
        # What the plan leaves out stays absent, such as a branch's result that nothing needs.
        absent = dict.fromkeys(y for o in with_nested(subject.operations) for y in o.outputs)
        values: Values = ChainMap(absent | self._given)
        with self._sandbox.entered():
            for operation in self.operations_of(subject.graph):
                self.run(operation, values)

    def gradients(self, loss: Tensor) -> Gradients:
        """Return the gradient of `loss`, an eager tensor, for each value in `first`."""
        sources = [x for x in self.first.values() if isinstance(x, Tensor)]
        return self._sandbox.gradients(self._sandbox.calls, loss, sources)

    def operations_of(self, graph: GraphMode) -> list[Operation]:
        return [o for o in self._planned if o.graph is graph and o.op is not new_handle]

    def run(self, operation: Operation, values: Values) -> None:
        self.ran.add(operation)
        try:
            super().run(operation, values)
        except Exception as error:
            raise error if operation.op.is_control_flow else _failure(operation, error)  # noqa: B904
        values.update({y: self._keep(y, values[y]) for y in operation.outputs})
        if operation.op is while_op:  # A loop of no turns has had its variables all the same.
            variables = operation.attributes["body"].parameters
            for x, start in zip(variables, operation.inputs, strict=False):
                self.first.setdefault(x, values[start])

    def run_body(self, body: Body, arguments: Sequence[Tensor], outer: Values) -> list[Tensor]:
        return super().run_body(body, list(map(self._keep, body.parameters, arguments)), outer)

    def _keep(self, tensor: Tensor, value: Any) -> Any:
        """Return the value for `tensor`. Even if it is only handed on, it has its own gradient."""
        if tensor in self._given:
            return self._given[tensor]
        if isinstance(value, Tensor):
            value = identity_op(value) if value in self._kept else value
            self._kept.add(value)
        if self.first.get(tensor) is None:
            self.first[tensor] = value
        return value


def _failure(operation: Operation, error: Exception) -> Exception:
    """Eager mode has blamed the tool's caller. Blame the line that made the op, as a run does."""
    if location := vars(error).pop("location", None):
        problem = str(error).removesuffix(f"\n  at {location}")
        error.args = (problem.removeprefix(f"{operation.type}: "),)
    return kernel_failure(str(operation), error, operation.location)
