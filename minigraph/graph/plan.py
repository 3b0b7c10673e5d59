"""A plan: the steps that one kind of run needs, in the order in which they were recorded.

Control dependencies decide what runs; creation order decides when. That is always a valid order,
and it is the one that eager mode would take.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from minigraph import nest
from minigraph.core.arrays import quietly
from minigraph.core.callbacks import needs_arguments
from minigraph.core.context import Binding
from minigraph.core.devices import backend_for
from minigraph.core.errors import blame
from minigraph.core.mode import current_mode, use_mode
from minigraph.core.op import Attributes, Call, Effect, Kernel
from minigraph.core.resources import Resources, on_host
from minigraph.core.scopes import name_scope
from minigraph.core.spec import Array, Shape, Spec, compatible, merge
from minigraph.core.tensor import Tensor
from minigraph.core.transform import transforms
from minigraph.graph.graph import Graph
from minigraph.graph.operation import Element, GraphTensor, Operation, ancestors
from minigraph.graph.recording import GraphMode
from minigraph.ops.identity import identity, placeholder_op


@dataclass(eq=False, repr=False, slots=True)
class Step(Call):
    """A copy of an operation that passes may rewrite. Its subgraphs have become plans."""

    operation: Operation
    # Set once the op's rule has accepted the inputs. Until then, each run must ask the rule.
    kernel: Kernel | None = None
    # The outputs' shapes, if the graph claims more than the rule can prove, as by `set_shape`.
    claimed: list[Shape] | None = None
    usual_kernel: Kernel | None = None  # The one that the op would have in any mode.

    @property
    def has_chosen_kernel(self) -> bool:
        """Has a pass given it another kernel than the usual one?"""
        return self.kernel is not self.usual_kernel

    @property
    def verified(self) -> bool:
        return self.kernel is not None

    @property
    def backend(self) -> str:
        return backend_for(self.operation.device)

    @property
    def subplans(self) -> list[Plan]:
        return [value for value in self.attributes.values() if isinstance(value, Plan)]

    @property
    def is_pure(self) -> bool:
        """Do the outputs follow from the inputs, with nothing else happening?"""
        return self.op.effects in (Effect.NONE, Effect.FED) and not self.op.is_control_flow

    @property
    def effects(self) -> Effect:
        """The op's own effects, and those in any branch or body that it owns."""
        return self.operation.effects if self.op.is_control_flow else self.op.effects

    def __repr__(self) -> str:
        return f"<Step {self.operation.name!r} type={self.op.name}>"

    # Running

    def runnable(self) -> Kernel:
        """Return the function that a run calls for this step."""
        kernel = self.kernel or self._checking()
        return self._holding_to(self.claimed, kernel) if self.claimed else kernel

    def compute(self, arrays: Sequence[Array | None], keywords: Attributes) -> list[Any]:
        """Run the step, and return a NumPy array for each output. None is an absent value."""
        if not self.op.takes_absent and any(array is None for array in arrays):
            return [None] * len(self.outputs)
        result = quietly(self.runnable(), *arrays, **keywords)
        results = result if self.operation.returns_list else [result] * len(self.outputs)
        return list(map(on_host, results))

    def _holding_to(self, shapes: list[Shape], kernel: Kernel) -> Kernel:
        """Later steps count on these shapes, and a compiled kernel would read beyond its array."""
        what = "its shape and the one given to set_shape, or to its placeholder,"

        def checked(*arrays: Array, **keywords: object) -> object:
            result = kernel(*arrays, **keywords)
            results = result if self.operation.returns_list else [result]
            for array, shape in zip(results, shapes, strict=True):
                if array is not None:
                    merge(array.shape, shape, what)
            return result

        return checked

    def _checking(self) -> Kernel:
        """Apply the rule in the run itself, whenever the inputs' shapes are new."""
        op, attributes, backend = self.op, self.attributes, self.backend
        inputs = list(zip(op.kinds(len(self.inputs)), self.inputs, strict=True))
        accepted: tuple[list[Shape] | None, Kernel] = None, op.kernel

        def checked(*arrays: Array, **keywords: object) -> object:
            nonlocal accepted
            shapes, kernel = accepted
            if op.takes_absent and any(array is None for array in arrays):
                specs = [x.spec for _, x in inputs]
                return op.prepare(specs, attributes, backend).kernel(*arrays, **keywords)
            if op.sees_values or shapes != [array.shape for array in arrays]:
                specs = [
                    Spec(x.dtype, array.shape).holding(array if kind.static else None)
                    for (kind, x), array in zip(inputs, arrays, strict=True)
                ]
                kernel = op.prepare(specs, attributes, backend).kernel
                accepted = [array.shape for array in arrays], kernel
            return kernel(*arrays, **keywords)

        return checked


@dataclass(eq=False, repr=False)
class Plan:
    """A function from `parameters` to `results`. A subplan shares its owner's knowledge."""

    resources: Resources
    constants: dict[Tensor, Any] = field(default_factory=dict)  # Values known before the run.
    specs: dict[Tensor, Spec] = field(default_factory=dict)  # Where the graph knows less.
    parameters: list[Tensor] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    results: list[Any] = field(default_factory=list)  # Tensors, or None.
    fetched: set[Operation | None] = field(default_factory=set)  # What the run was asked for.
    awaited: set[Tensor] = field(default_factory=set)  # To be computed, even if nothing uses them.

    def __repr__(self) -> str:
        counts = Counter(step.op.name for step in self.steps).most_common()
        ops = ", ".join(f"{count} {name}" for name, count in counts)
        return f"<Plan from {[x.name for x in self.parameters]}, {len(self.steps)} steps: {ops}>"

    def spec(self, tensor: Tensor) -> Spec:
        return self.specs.get(tensor) or tensor.spec

    @property
    def parameter_specs(self) -> list[Spec]:
        return list(map(self.spec, self.parameters))

    @property
    def result_specs(self) -> list[Spec | None]:
        return [None if result is None else self.spec(result) for result in self.results]

    def keywords(self, step: Step) -> Attributes:
        """Return what the step's kernel takes besides its inputs."""
        return step.attributes | ({"resources": self.resources} if step.op.uses_resources else {})

    @property
    def uses_gpu(self) -> bool:
        return any(step.backend == "cuda" for plan in self.walk() for step in plan.steps)

    def walk(self) -> Iterator[Plan]:
        """Yield this plan and all that are nested in it, outer ones first."""
        yield self
        for step in self.steps:
            for subplan in step.subplans:
                yield from subplan.walk()

    # Making it from a graph

    def prune(
        self,
        graph: GraphMode,
        parameters: Sequence[Tensor],
        results: Sequence[Tensor | None],
        targets: Sequence[Element],
    ) -> Plan:
        """Take from `graph` just the operations that `results` and `targets` need."""
        self.parameters, self.results, fed = list(parameters), list(results), set(parameters)
        self.fetched = {x if isinstance(x, Operation) else getattr(x, "op", None) for x in targets}
        needed: set[Element] = {x for x in (*results, *targets) if x is not None} - fed
        for operation in reversed(ancestors(needed, fed, within=graph)):
            is_fed = operation.op is placeholder_op and operation.output in fed
            if not is_fed and not needed.isdisjoint([operation, *operation.outputs]):
                step = self.add_step(operation, fed, needed)
                needed.update([x for x in step.inputs if x not in fed], operation.control_inputs)
        self.steps.reverse()
        self.awaited = {y for step in self.steps if step.operation in needed for y in step.outputs}
        return self

    def add_step(
        self, operation: Operation, fed: set[Tensor], needed: set[Element] | None = None
    ) -> Step:
        """Add a step for `operation`. Of a branch or a loop, leave out what is not `needed`."""
        self.constants.update({x: x.static_value() for x in operation.inputs if x.graph is None})
        # An output that is fed keeps the fed value, so the step's own goes to a stand-in.
        outputs = [
            GraphTensor(y.op, y.value_index, y.spec) if y in fed else y for y in operation.outputs
        ]
        op: Any = operation.op  # Only those of `control_flow/` have `add_subplans`.
        step = Step(op, list(operation.inputs), dict(operation.attributes), outputs, operation)
        if op.is_control_flow:
            op.add_subplans(self, step, {operation, *outputs} if needed is None else needed)
        self.steps.append(step)
        return step

    # Rewriting it

    def replace(self, replacements: dict[Tensor, Tensor]) -> None:
        """Make every use of some tensors a use of others, and drop the steps that made them."""
        self.steps = [
            s for s in self.steps if not s.outputs or not all(y in replacements for y in s.outputs)
        ]
        for step in self.steps:
            step.inputs = [replacements.get(tensor, tensor) for tensor in step.inputs]
        self.results = [replacements.get(tensor, tensor) for tensor in self.results]
        self.awaited = {replacements.get(tensor, tensor) for tensor in self.awaited}

    def record(self, compute: Callable[[], object], origin: Operation) -> list[Step]:
        """Return steps for the ops that `compute` calls. They have `origin`'s device and line."""
        scratch = _Scratch(self)
        with use_mode(scratch), Binding(transforms, ()), name_scope(f"{origin.name}/"):
            compute()
        part = Plan(self.resources, self.constants, self.specs)
        for operation in scratch.operations:
            if scratch.originals.keys().isdisjoint(operation.outputs):
                operation.location, operation.gradient_of = origin.location, origin.gradient_of
                operation.device = origin.device
                step = part.add_step(operation, set())
                step.inputs = [scratch.originals.get(x, x) for x in step.inputs]
        return part.steps

    def rewrite(self, step: Step, compute: Callable[..., object]) -> None:
        """Put the ops that `compute(*step.inputs)` calls in the place of `step`.

        It returns what stands for the step's outputs, and may use any tensor that the plan has by
        then. A `compute` that needs no arguments gets none. The user's graph stays as it is.
        """

        def replacement() -> None:
            inputs = map(current_mode().adopt, step.inputs) if needs_arguments(compute) else ()
            results = [x for x in nest.flatten(compute(*inputs)) if not isinstance(x, Operation)]
            _require_alike([identity(x).spec for x in results if x is not None], step, self)

        plan = next((each for each in self.walk() if step in each.steps), None)
        if plan is None:
            raise blame("rewrite", ValueError(f"{step.operation} is no longer in the plan"))
        new, place = plan.record(replacement, step.operation), plan.steps.index(step)
        missing = {x for s in new for x in s.inputs if x not in self.constants} - {*step.inputs}
        missing = missing.difference(plan.parameters, *[s.outputs for s in new])
        for earlier in range(place - 1, -1, -1):
            if not missing:
                break
            missing.difference_update(plan.steps[earlier].outputs)
        if missing:
            problem = f"the plan has no {missing.pop()!r} before {step.operation}"
            raise blame("rewrite", ValueError(problem))
        for copy, output in zip(reversed(new), reversed(step.outputs), strict=False):
            copy.outputs = [output]  # So later steps need no change.
        plan.steps = [*plan.steps[:place], *new, *plan.steps[place + 1 :]]


Pass = Callable[[Plan], None]  # It rewrites a plan in place.


class _Scratch(GraphMode):
    """The throwaway graph in which a pass records ops, so that the user's own graph stays alone.

    Each tensor of the plan gets a stand-in here, which has all that the plan knows of it.
    """

    def __init__(self, plan: Plan) -> None:
        root = Graph()
        super().__init__(root, root.store, root.names)
        self._plan = plan
        self.originals: dict[Tensor, Tensor] = {}  # By their stand-ins.

    def adopt(self, tensor: Tensor) -> Tensor:
        if tensor.graph is self or tensor.graph in self.importers:
            return super().adopt(tensor)
        if tensor.graph is None:
            self._plan.constants[tensor] = tensor.static_value()
        if isinstance(value := self._plan.constants.get(tensor), (np.ndarray, np.generic)):
            stand_in = self.constant(np.asarray(value))
        else:
            stand_in = self.apply(placeholder_op, [], {"spec": self._plan.spec(tensor)}, None)
        self.originals[stand_in] = tensor
        return stand_in


def _require_alike(new: list[Spec], step: Step, plan: Plan) -> None:
    old = list(map(plan.spec, step.outputs))
    pairs = zip(old, new, strict=False)
    if len(old) != len(new) or any(
        a.dtype is not b.dtype or not compatible(a.shape, b.shape) for a, b in pairs
    ):
        given, wanted = ([f"{x.dtype} {x.shape}" for x in specs] for specs in (new, old))
        raise blame("rewrite", ValueError(f"{step.operation} gives {wanted}, not {given}"))
