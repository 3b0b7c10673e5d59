"""A plan: the steps that one kind of run needs, in the order in which they were recorded.

Control dependencies decide what runs; creation order decides when. That is always a valid order,
and it is the one that eager mode would take.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from minigraph.core.op import Call, Effect, Kernel
from minigraph.core.resources import Resources
from minigraph.core.spec import Shape, Spec, merge
from minigraph.core.tensor import Tensor
from minigraph.graph.cond import cond_op
from minigraph.graph.inputs import placeholder_op
from minigraph.graph.operation import Operation, ancestors
from minigraph.graph.recording import Subgraph


@dataclass(eq=False, slots=True)
class Step(Call):
    """A copy of an operation that passes may rewrite. Its subgraphs have become plans."""

    operation: Operation
    # Set once the op's rule has accepted the inputs. Until then, each run must ask the rule.
    kernel: Kernel | None = None
    # The outputs' shapes, if `set_shape` has claimed more than the rule can prove.
    claimed: list[Shape] | None = None

    @property
    def verified(self) -> bool:
        return self.kernel is not None

    def runnable(self) -> Kernel:
        """Return the function that a run calls for this step."""
        kernel = self.kernel or self._checking()
        return self._holding_to(self.claimed, kernel) if self.claimed else kernel

    def _holding_to(self, shapes: list[Shape], kernel: Kernel) -> Kernel:
        """Later steps count on these shapes, and a compiled kernel would read beyond its array."""

        def checked(*arrays: Any, **keywords: Any) -> Any:
            result = kernel(*arrays, **keywords)
            for array, shape in zip(
                result if self.operation.returns_list else [result], shapes, strict=True
            ):
                if array is not None:
                    merge(array.shape, shape, "its shape and the one given to set_shape")
            return result

        return checked

    def _checking(self) -> Kernel:
        op, attributes = self.op, self.attributes
        inputs = list(zip(op.kinds(len(self.inputs)), self.inputs, strict=True))
        accepted: Any = None, None

        def checked(*arrays: Any, **keywords: Any) -> Any:
            nonlocal accepted
            shapes, kernel = accepted
            if op.sees_values or shapes != [array.shape for array in arrays]:
                specs = [
                    Spec(x.dtype, array.shape).holding(array if kind.static else None)
                    for (kind, x), array in zip(inputs, arrays, strict=True)
                ]
                kernel = op.prepare(specs, attributes).kernel
                accepted = [array.shape for array in arrays], kernel
            return kernel(*arrays, **keywords)

        return checked

    @property
    def subplans(self) -> list[Plan]:
        return [value for value in self.attributes.values() if isinstance(value, Plan)]

    @property
    def is_pure(self) -> bool:
        """Do the outputs follow from the inputs, with nothing else happening?"""
        return not (self.op.effects & ~Effect.FED or self.subplans)


@dataclass(eq=False)
class Plan:
    """A function from `parameters` to `results`. A subplan shares its owner's knowledge."""

    resources: Resources
    constants: dict[Tensor, Any] = field(default_factory=dict)  # Values known before the run.
    specs: dict[Tensor, Spec] = field(
        default_factory=dict
    )  # Where more is known than in the graph.
    parameters: list[Tensor] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    results: list[Any] = field(default_factory=list)  # Tensors, or None.
    fetched: set[Any] = field(default_factory=set)  # The operations that the run was asked for.

    def spec(self, tensor: Tensor) -> Spec:
        return self.specs.get(tensor) or tensor.spec

    @property
    def parameter_specs(self) -> list[Spec]:
        return list(map(self.spec, self.parameters))

    @property
    def result_specs(self) -> list[Spec | None]:
        return [None if result is None else self.spec(result) for result in self.results]

    def keywords(self, step: Step) -> dict[str, Any]:
        """Return what the step's kernel takes besides its inputs."""
        return step.attributes | ({"resources": self.resources} if step.op.uses_resources else {})

    def replace(self, replacements: dict[Tensor, Tensor]) -> None:
        """Make every use of some tensors a use of others, and drop the steps that made them."""
        self.steps = [
            s for s in self.steps if not s.outputs or not all(y in replacements for y in s.outputs)
        ]
        for step in self.steps:
            step.inputs = [replacements.get(tensor, tensor) for tensor in step.inputs]
        self.results = [replacements.get(tensor, tensor) for tensor in self.results]

    def walk(self) -> Iterator[Plan]:
        """Yield this plan and all that are nested in it, outer ones first."""
        yield self
        for step in self.steps:
            for subplan in step.subplans:
                yield from subplan.walk()

    def fill(
        self,
        graph: Any,
        parameters: Sequence[Tensor],
        results: Sequence[Any],
        targets: Sequence[Any],
    ) -> Plan:
        """Take from `graph` the operations that `results` and `targets` need. This is pruning."""
        self.parameters, self.results, fed = list(parameters), list(results), set(parameters)
        self.fetched = {x if isinstance(x, Operation) else getattr(x, "op", None) for x in targets}
        needed = {*results, *targets} - fed
        for operation in reversed(ancestors(needed, fed, within=graph)):
            is_fed = operation.op is placeholder_op and operation.output in fed
            if not is_fed and not needed.isdisjoint([operation, *operation.outputs]):
                step = self.add_step(operation, fed, None if operation in needed else needed)
                needed.update([x for x in step.inputs if x not in fed], operation.control_inputs)
        self.steps.reverse()
        return self

    def add_step(
        self, operation: Operation, fed: set[Tensor], needed: set[Any] | None = None
    ) -> Step:
        """Add a step for all of `operation`, or for just its outputs in `needed`."""
        self.constants.update({x: x.static_value() for x in operation.inputs if x.graph is None})
        # An output that is fed keeps the fed value, so the step's own goes to a stand-in.
        outputs = [
            type(y)(y.op, y.value_index, y.spec) if y in fed else y for y in operation.outputs
        ]
        step = Step(
            operation.op, list(operation.inputs), dict(operation.attributes), outputs, operation
        )
        if step.op is cond_op and needed is not None:
            self._prune_branches(step, needed)
        for key, value in step.attributes.items():
            if isinstance(value, Subgraph):
                step.attributes[key] = self._subplan(value, value.results, value.required)
        self.steps.append(step)
        return step

    def _subplan(self, graph: Subgraph, results: list[Any], targets: list[Operation]) -> Plan:
        subplan = Plan(self.resources, self.constants, self.specs)
        return subplan.fill(graph, [*graph.parameters, *graph.captured], results, targets)

    def _prune_branches(self, step: Step, needed: set[Any]) -> None:
        """Leave a `cond` only the results that are needed, and the inputs that those take."""
        taken, *outputs = step.outputs
        kept, used = [n for n, y in enumerate(outputs) if y in needed], set[Any]()
        for key, branch in step.operation.attributes.items():
            targets = branch.required if branch.keeps_effects else []
            subplan = step.attributes[key] = self._subplan(
                branch, [branch.results[n] for n in kept], targets
            )
            used.update(subplan.results, *[inner.inputs for inner in subplan.steps])
        captured = [x for x in step.inputs[1:] if x in used]
        step.inputs, step.outputs = [step.input, *captured], [taken, *[outputs[n] for n in kept]]
        for subplan in step.subplans:
            subplan.parameters = list(captured)
