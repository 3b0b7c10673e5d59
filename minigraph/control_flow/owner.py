"""What `Cond` and `While` share: they own subgraphs, whose values a gradient may need later.

Running a branch again would repeat its effects and its random draws. So when a gradient uses a
tensor from inside, that tensor becomes a further output of the op that owns the subgraph.
"""

from collections.abc import Callable, Sequence
from typing import Any

from minigraph.autodiff.blocks import original
from minigraph.control_flow.subgraph import Subgraph
from minigraph.core.errors import blame
from minigraph.core.op import Op
from minigraph.core.tensor import Tensor
from minigraph.core.transform import Transform, transforms
from minigraph.graph.operation import Operation
from minigraph.graph.plan import Plan
from minigraph.ops.inputs import const


class Body(Subgraph):
    """A branch, or a loop's body.

    One that belongs to a gradient *follows* the body that it differentiates: it runs whenever that
    one ran, and may use its tensors. A body and its followers, of any order, are a `family`.
    """

    owner: Operation

    def __init__(self, parent: Any, label: str) -> None:
        super().__init__(parent, label)
        self.family, self.is_gradient, self.runs_backwards = [self], False, False
        self.count = 0  # Of the results, those that are not just saved for a gradient.
        self.saved: dict[Tensor, Any] = {}  # The owner's output that holds each saved tensor.

    def follow(self, forward: "Body", fetch: Callable[["Body", Tensor], Tensor]) -> None:
        """Join a family. `fetch(member, tensor)` brings here a tensor of another member."""
        self.label, self.is_gradient = f"the gradient of {forward.label}", True
        self.family, self.runs_backwards = forward.family, not forward.runs_backwards
        copies: dict[Tensor, Any] = {}

        def copy(tensor: Tensor) -> Tensor:
            if tensor not in copies:
                if tensor.op.op is const:
                    copies[tensor] = self.constant(tensor.op.attributes["value"])
                else:
                    copies[tensor] = fetch(tensor.graph, tensor)
                copies[tensor].copy_of = original(tensor)
            return copies[tensor]

        self.importers |= dict.fromkeys(self.family, copy)

    def close(self, owner: Operation) -> None:
        self.owner, self.count = owner, len(self.results)
        if self.is_gradient:
            self.family.append(self)

    def is_within_family(self, tensor: Tensor) -> bool:
        """Does the tensor have one value for each time that this body runs?"""
        graph = tensor.bare.graph
        while isinstance(graph, Subgraph) and graph not in self.family:
            graph = graph.parent
        return graph in self.family

    def as_subplan(self, plan: Plan, results: Sequence[Any], targets: list[Operation]) -> Plan:
        subplan = Plan(plan.resources, plan.constants, plan.specs)
        return subplan.prune(self, [*self.parameters, *self.captured], results, targets)


class Owner(Op):
    """An op that owns bodies. A graph has it `record` them, and a plan has it `add_subplans`."""

    is_control_flow = True
    subgraph = Body

    def show(self, transform: Transform, inputs: list[Any], outputs: list[Any]) -> list[Any]:
        """Let a transform that has no rule for control flow see that new tensors stand for old.

        One that only looks at ops, or rewrites them, passes this one on. One that keeps something
        for each tensor would lose it here, and so must not go on in silence.
        """
        inputs, below = [x for x in inputs if isinstance(x, Tensor)], transforms.get()

        def pass_on(given: Sequence[Tensor]) -> list[Any]:
            if list(given) != inputs or transforms.get() != below:
                raise ValueError(
                    f"{type(transform).__name__} may only pass this op on as it is. To carry "
                    "values through branches and loops, subclass extend.Tagging, or define `cond` "
                    "and `while_loop`"
                )
            return [y for y in outputs if isinstance(y, Tensor)]

        results = iter(transform.apply(self, inputs, {"pass_on": pass_on}, None))
        return [next(results) if isinstance(y, Tensor) else y for y in outputs]

    def __call__(self, *inputs: Tensor, pass_on: Any, name: str | None = None) -> Any:
        try:
            return pass_on(inputs)
        except ValueError as error:
            raise blame(self.name, error) from None
