"""What a session checks, besides running its graph."""

from typing import Any

from minigraph.core import dtypes
from minigraph.core.errors import InvalidArgumentError, blame
from minigraph.core.tensor import Tensor
from minigraph.diagnostics.growth import GrowthCheck
from minigraph.diagnostics.paths import describe_need
from minigraph.diagnostics.shuffle import shuffle_steps
from minigraph.diagnostics.statistics import StatisticsCheck
from minigraph.graph.compiler import Compiler
from minigraph.graph.graph import Graph
from minigraph.graph.plan import Plan
from minigraph.ops.inputs import placeholder_op
from minigraph.train.mistakes import UnrunSteps


class SessionChecks:
    """Looks for missing feeds, a growing graph and forgotten updates, and may shuffle the steps."""

    def __init__(self, graph: Graph, schedule_seed: int | None) -> None:
        self._operations, self._schedule_seed = graph.operations, schedule_seed
        self._growth, self._statistics = GrowthCheck(graph), StatisticsCheck(graph)
        self._has_run: set[Compiler] = set()
        graph.store.part(UnrunSteps).has_session = True

    def note_plan(self, plan: Plan) -> None:
        """Refuse a plan that lacks a feed, before any of it runs."""
        for operation in (step.operation for step in plan.steps if step.op is placeholder_op):
            error = InvalidArgumentError(describe_need(plan, operation))
            error.op = operation
            raise blame(str(operation), error, operation.location)
        if self._schedule_seed is not None:
            shuffle_steps(plan, self._schedule_seed)

    def note_run(self, compiler: Compiler, fed: list[Tensor], arrays: list[Any]) -> None:
        if len(self._operations) != self._growth.seen:
            self._growth.note_new_ops()
        if compiler not in self._has_run or self._statistics.has_suspects:
            self._has_run.add(compiler)
            pairs = zip(fed, arrays, strict=True)
            flags = {x: array for x, array in pairs if x.dtype is dtypes.bool and array.size == 1}
            self._statistics.note_run(compiler.make_plan, flags)
