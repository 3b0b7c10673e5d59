"""Calling a `function` while a graph is being built: its body simply adds its ops there."""

from collections.abc import Callable
from typing import Any

from minigraph.core import nest
from minigraph.core.context import Setting
from minigraph.core.dispatch import recorders
from minigraph.core.mode import Mode, use_mode
from minigraph.core.op import Effect
from minigraph.core.scopes import control_dependencies
from minigraph.core.slices import map_parts
from minigraph.core.tensor import Operand
from minigraph.graph.operation import Operation
from minigraph.graph.recording import keeps_effects
from minigraph.ops.identity import identity, no_op


class _Effects:
    """A recorder that chains the ops with effects, so that no schedule can reorder them.

    Like any recorder, it hears of no initializer.
    """

    def __init__(self) -> None:
        self.stateful: dict[Mode, list[Operation]] = {}  # For the graph, and for each branch.
        self._reads: dict[Mode, list[Operation]] = {}  # Since the last stateful op.

    def notice_variable(self, variable: Any) -> None:
        pass

    def record(self, op: Any, inputs: Any, attributes: Any, result: Any) -> None:
        first = next(iter(nest.flatten(result)), None)
        operation = first if isinstance(first, Operation) else getattr(first, "op", None)
        if operation is None or not operation.effects & ~Effect.FED:
            return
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
        Setting(keeps_effects, True),
        Setting(recorders, (*recorders.get(), effects)),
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
