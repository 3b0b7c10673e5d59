"""Calling a `function` while a graph is being built: its body simply adds its ops there."""

from collections.abc import Callable, Sequence
from typing import Any

from minigraph.context import Binding
from minigraph.control_flow.subgraph import keeps_effects
from minigraph.core.mode import Mode, current_mode, use_mode
from minigraph.core.op import Attributes, Effect, Op
from minigraph.core.scopes import control_dependencies
from minigraph.core.slices import map_parts
from minigraph.core.tensor import Operand, Tensor
from minigraph.core.transform import Transform, transforms
from minigraph.graph.operation import Operation
from minigraph.graph.recording import GraphMode
from minigraph.ops.identity import identity, no_op


class _Effects(Transform):
    """Chains the ops with effects, so that no schedule can reorder them.

    At the bottom of the stack, it sees the ops that the graph gets, apart from initializers.
    """

    def __init__(self) -> None:
        self.stateful: dict[Mode, list[Operation]] = {}  # For the graph, and for each branch.
        self._reads: dict[Mode, list[Operation]] = {}  # Since the last stateful op.

    def apply(
        self, op: Op, inputs: Sequence[Tensor], attributes: Attributes, name: str | None
    ) -> Any:
        result = op(*inputs, name=name, **attributes)
        graph = current_mode().responsible_for(inputs)
        if isinstance(graph, GraphMode) and graph.operations[-1].effects & ~Effect.FED:
            self._chain(graph.operations[-1])
        return result

    def _chain(self, operation: Operation) -> None:
        stateful = self.stateful.setdefault(operation.graph, [])
        before = stateful[-1:]
        if operation.is_stateful:
            before += self._reads.pop(operation.graph, [])
            stateful.append(operation)
        else:
            self._reads.setdefault(operation.graph, []).append(operation)
        operation.control_inputs = list(dict.fromkeys(operation.control_inputs + before))


def inline(graph: Mode, body: Callable[[], Any]) -> Any:
    """Return the results of `body()`, made to wait for every stateful op that it adds.

    A variable among them is read after those ops. For None, return an op that stands for them.
    """
    if keeps_effects.get() and getattr(graph, "keeps_effects", False):
        with use_mode(graph):  # This is inside another function, where every stateful op runs.
            return body()
    effects = _Effects()
    with (
        use_mode(graph),
        Binding(keeps_effects, True),
        Binding(transforms, (effects, *transforms.get())),
    ):
        results = body()
    if not (stateful := effects.stateful.get(graph)):
        return results

    def waiting(result: Any) -> Any:
        if isinstance(result, Operation):
            with control_dependencies([result]):
                return no_op()
        return identity(result) if isinstance(result, Operand) else result

    with use_mode(graph), control_dependencies(stateful):
        return no_op() if results is None else map_parts(waiting, results)
