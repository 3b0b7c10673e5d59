"""Running a graph's plan step by step in a sandbox, to keep each value and find its gradient."""

import copy
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from minigraph.core.context import Binding
from minigraph.core.errors import blame, kernel_failure
from minigraph.core.mode import current_mode, use_mode
from minigraph.core.op import Attributes, Call, Effect, Op
from minigraph.core.resources import Resources
from minigraph.core.slices import map_parts
from minigraph.core.spec import Spec
from minigraph.core.tensor import Tensor
from minigraph.core.transform import Transform, transforms
from minigraph.debug.export import bodies_of
from minigraph.debug.subject import Subject, operations_in
from minigraph.distribute.servers import RemoteResources
from minigraph.eager.mode import EagerMode
from minigraph.eager.store import EagerStore
from minigraph.eager.tensor import EagerTensor
from minigraph.graph.control_flow.loop import History, while_op
from minigraph.graph.control_flow.subgraph import Body
from minigraph.graph.operation import Operation
from minigraph.graph.plan import Plan, Step
from minigraph.ops.gathering import densify
from minigraph.ops.handles import new_handle
from minigraph.ops.identity import identity_op
from minigraph.transforms.backward import BackwardPass, differentiate
from minigraph.transforms.custom import custom_gradient_op
from minigraph.transforms.running_sums import accumulate_rows

# Computing something just to look at it, so that the user's program cannot tell.


class Sandbox(Transform):
    """An eager mode of its own, with copies of the random streams and of each variable."""

    def __init__(self, resources: Resources, seed: Any) -> None:
        store = EagerStore()
        store.seed, self.resources = seed, store.resources
        self.resources.streams.update(copy.deepcopy(resources.streams))
        self._mode = EagerMode(current_mode().root, store)
        self.stand_ins: dict[Any, Any] = {}  # For a graph's tensors, and for the user's handles.

    def _own(self, handle: Any) -> EagerTensor:
        """Return a handle to a copy of the cell. The two share the array, until one is written."""
        if handle not in self.stand_ins:
            self.stand_ins[handle] = EagerTensor(copy.copy(handle.array), handle.spec)
        return self.stand_ins[handle]

    def apply(
        self, op: Op, inputs: Sequence[Tensor], attributes: Attributes, name: str | None
    ) -> Any:
        # A custom gradient is the user's own code: it may use a graph's tensors, or assign.
        inputs = [self.stand_ins.get(x, x) for x in inputs]
        if op.effects & Effect.WRITES:
            inputs = [self._own(x) if x.dtype.is_ref and x.graph is None else x for x in inputs]
        return op(*inputs, name=name, **attributes)

    def gradients(
        self, calls: Sequence[Call], target: Tensor, sources: Iterable[Tensor]
    ) -> dict[Tensor, Tensor]:
        """Return the gradient of the sum of `target` for each of `sources` that has one."""
        sources = list(sources)
        with use_mode(self._mode), Binding(transforms, (self,)):  # No tape of the user's sees it.
            results = differentiate(BackwardPass(calls, sources), [target], None, sources, "none")
            pairs = zip(sources, results, strict=True)
            return {x: gradient.as_tensor() for x, gradient in pairs if gradient is not None}


# Running a graph's plan step by step in a sandbox, to keep each value and find its gradient.

Values = dict[Any, Any]  # For each tensor: an eager one, a loop's history, or None if it is absent.


class DryRun:
    """One run, as the calls that a tape would have recorded if it had been eager.

    `first` has the value that each tensor had the first time that its op ran.
    """

    def __init__(self, subject: Subject) -> None:
        session, plan = subject.session, subject.plan()
        self._resources = session.resources if session else subject.graph.parent.resources()
        _require_harmless(plan, self._resources)
        self._sandbox = Sandbox(self._resources, subject.graph.store.seed)
        self._calls: list[Call] = []
        self.first: Values = {}
        self.operations: set[Operation] = set()  # Those that ran.
        self.before: dict[Tensor, Any] = {}  # For each handle, the variable's array at the start.
        for x in plan.constants:  # The eager tensors that a function captures.
            self._keep({}, x, self._handle(x, x.static_value()) if x.dtype.is_ref else x)
        self._run(plan, *map(_as_eager, subject.arguments, plan.parameters))

    def gradients(self, target: Tensor) -> dict[Tensor, Tensor]:
        """Return the gradient of `target`, an eager tensor, for each value in `first`."""
        sources = [x for x in self.first.values() if isinstance(x, EagerTensor)]
        return self._sandbox.gradients(self._calls, target, sources)

    def _run(self, plan: Plan, *arguments: Any) -> list[Any]:
        values = {x: self.first[x] for x in plan.constants}
        for x, value in zip(plan.parameters, arguments, strict=True):
            self._keep(values, x, value)
        for step in plan.steps:
            inputs, operation = [values[x] for x in step.inputs], step.operation
            self.operations.add(operation)
            try:
                outputs = self._run_step(step, inputs, values)
            except Exception as error:
                raise kernel_failure(str(operation), error, operation.location)  # noqa: B904
            for y, value in zip(step.outputs, outputs, strict=True):
                self._keep(values, y, value)
        return [values.get(y) for y in plan.results]

    def _run_body(self, body: Body, plan: Plan, *arguments: Any) -> list[Any]:
        state, captured = arguments[: len(body.parameters)], arguments[len(body.parameters) :]
        return self._run(plan, *map(self._linked, state), *captured)

    def _keep(self, values: Values, tensor: Tensor, value: Any) -> None:
        values[tensor] = value
        if self.first.get(tensor) is None:
            self.first[tensor] = value

    def _run_step(self, step: Step, inputs: list[Any], values: Values) -> list[Any]:
        op, keywords = step.op, dict(step.attributes)
        if op is new_handle:
            return [self._handle(step.output, keywords["declaration"].cell_in(self._resources))]
        if op.is_control_flow:  # Its kernel only hands values from one subplan to the next.
            for key, body in bodies_of(step.operation).items():
                keywords[key] = functools.partial(self._run_body, body, keywords[key])
            results = op.kernel(*inputs, **keywords)
            if op is while_op:  # A loop of no turns has had its variables all the same.
                parameters = step.operation.attributes["body"].parameters
                for x, start in zip(parameters, inputs, strict=False):
                    self.first.setdefault(x, start)
            return [
                self._linked(_as_eager(*pair)) for pair in zip(results, step.outputs, strict=True)
            ]
        if op.uses_resources:
            keywords["resources"] = self._sandbox.resources
        arrays = [x.array if isinstance(x, EagerTensor) else x for x in inputs]
        results = step.compute(arrays, keywords)
        outputs = list(map(_as_eager, results, step.outputs))
        if all(isinstance(x, EagerTensor) for x in [*inputs, *outputs]):
            attributes = dict(step.attributes)
            if op is custom_gradient_op:
                attributes["backward"] = self._seeing(values, attributes["backward"])
            self._calls.append(Call(op, inputs, attributes, outputs))
        elif op is accumulate_rows and inputs[0] is None and outputs[0] is not None:
            self._calls.append(Call(densify, inputs[1:], {}, outputs))
        else:  # The op picked among its inputs, or took a value from a loop's history.
            given = {id(a): x for a, x in zip(arrays, inputs, strict=True)}
            pairs = zip(results, outputs, strict=True)
            return [self._linked(given.get(id(result), output)) for result, output in pairs]
        return outputs

    def _seeing(self, values: Values, backward: Callable[..., Any]) -> Callable[..., Any]:
        """A custom gradient is a closure over a graph's tensors, but will be called eagerly."""

        def translated(*upstream: Tensor) -> Any:
            self._sandbox.stand_ins.update(values)
            grads = backward(*upstream)
            return map_parts(lambda x: values.get(x, x) if isinstance(x, Tensor) else x, grads)

        return translated

    def _handle(self, tensor: Tensor, cell: Any) -> EagerTensor:
        self.before[tensor] = cell.peek()
        return EagerTensor(copy.copy(cell), tensor.spec)

    def _linked(self, value: Any) -> Any:
        """Return a new tensor for the same value, so that each of the two has its own gradient."""
        if not isinstance(value, EagerTensor):
            return value
        twin = EagerTensor(value.array, value.spec)
        self._calls.append(Call(identity_op, [value], {}, [twin]))
        return twin


def _as_eager(value: Any, tensor: Tensor) -> Any:
    if value is None or isinstance(value, (EagerTensor, History)):
        return value
    return EagerTensor(value, Spec(tensor.dtype, value.shape))


def _require_harmless(plan: Plan, resources: Any) -> None:
    if isinstance(resources, RemoteResources):
        problem = "cannot copy variables that live on servers; use a local session"
        raise blame("draw_values", ValueError(problem))
    for operation in operations_in(plan):
        op = operation.op
        if op.effects & Effect.EXTERNAL and op.uses_resources and not op.differentiable:
            problem = f"{operation} would move an iterator on; feed its outputs a batch instead"
            raise blame("draw_values", ValueError(problem))
