"""Refusing batch norm's moving statistics if a step that was written by hand left them behind."""

from collections.abc import Callable, Iterator
from typing import Any

from minigraph.core.errors import FailedPreconditionError, blame
from minigraph.core.op import Effect
from minigraph.core.resources import Cell
from minigraph.core.spec import Array
from minigraph.core.tensor import Tensor
from minigraph.graph.graph import Graph
from minigraph.graph.operation import Operation
from minigraph.graph.plan import Plan
from minigraph.ops.control_flow import as_condition
from minigraph.ops.handles import moving_average_op, read_op
from minigraph.ops.identity import const, with_default_op
from minigraph.ops.normalization import normalize_by_batch, normalize_by_statistics


class StatisticsCheck:
    """Notes the statistics that a training plan skips, and raises if they are used or saved."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._seen = graph, 0
        self._updates: dict[Operation, Operation] = {}  # Each with its `BatchNorm` op.
        # While an array is held here, any write or restore must give the cell another.
        self._skipped: dict[Tensor, tuple[Cell, Any, Operation]] = {}
        self._examined: set[object] = set()  # Plans, each with the values of its flags.
        self.has_suspects = False  # Only then need a repeated run be noted.

    def note_run(self, make_plan: Callable[[], Plan], flags: dict[Tensor, Array]) -> None:
        """Examine a plan once for each setting of its boolean feeds."""
        if (key := (make_plan, *map(bool, flags.values()))) not in self._examined:
            if self._examine(make_plan, flags):
                self._examined.clear()
            self._examined.add(key)
            self.has_suspects = bool(self._skipped)

    def _examine(self, make_plan: Callable[[], Plan], feeds: dict[Tensor, Array]) -> bool:
        """Return whether more statistics are now suspect, so that older plans need a new look."""
        added = self._graph.operations[self._seen :]
        self._seen += len(added)
        self._updates |= {o: source for o in added if (source := normalization_behind(o))}
        if not (self._updates and self._graph.store.checks_layers):
            return False
        plan, suspects = make_plan(), len(self._skipped)
        running = dict.fromkeys(_certain_to_run(plan, feeds))
        if any(operation.op is normalize_by_statistics for operation in running):
            for operation in running:
                if operation.op is read_op:
                    self._refuse_if_new(operation.input, "inference reads")
        if any(operation.effects & Effect.WRITES for operation in running):
            trained = {step.operation.gradient_of for each in plan.walk() for step in each.steps}
            for update, source in self._updates.items():
                if source in running and source in trained and update not in running:
                    cell = update.input.op.attributes["declaration"].cell_in(plan.resources)
                    self._skipped.setdefault(update.input, (cell, cell.peek(), source))
                    plan.resources.before_saving = self._refuse_if_new
        return len(self._skipped) > suspects

    def _refuse_if_new(self, handle: Tensor, subject: str = "the saved file holds") -> None:
        """A file is refused too, since a session that restores it could not tell what is wrong."""
        if handle not in self._skipped:
            return
        cell, _, source = self._skipped[handle]
        layer = [(cell, array) for cell, array, other in self._skipped.values() if other is source]
        # Values other than zeros and ones were restored or chosen, so they may well be right.
        is_untouched = all(x is not None and _still_holds(each, x) for each, x in layer)
        if is_untouched and all((array == 0).all() or (array == 1).all() for _, array in layer):
            problem = (
                f"{subject} {cell.name!r}, which was never updated although its layer was "
                "trained. An optimizer's step runs the updates; with a step of your own, fetch "
                f"get_collection(GraphKeys.UPDATE_OPS)\n  the layer was called at {source.location}"
            )
            raise blame("Batch norm", FailedPreconditionError(problem))


def _is_cond(operation: Operation) -> bool:
    return operation.op.is_control_flow and "true" in operation.attributes


def _still_holds(cell: Cell, array: Array) -> bool:
    """The GPU writes in place, so there only the values can tell."""
    return cell.array is array if cell.array is not None else (cell.read() == array).all()


def normalization_behind(update: Operation) -> Operation | None:
    """Return the `BatchNorm` op whose statistics `update` averages, if it is such an update."""
    tensors: list[Any] = list(update.inputs[1:2]) if update.op is moving_average_op else []
    seen = set()
    for tensor in tensors:
        if tensor is None or tensor.graph is None or tensor in seen:
            continue
        seen.add(tensor)
        if _is_cond(tensor.op) and tensor.value_index:
            tensors += [b.results[tensor.value_index - 1] for b in tensor.op.attributes.values()]
        elif tensor.op.op is not normalize_by_batch:
            tensors += tensor.op.inputs
        elif tensor.value_index:
            return tensor.op
    return None


def _certain_to_run(plan: Plan, feeds: dict[Tensor, Array]) -> Iterator[Operation]:
    """Yield the plan's operations, and those of the branches that the feeds decide on."""
    for step in plan.steps:
        yield step.operation
        if _is_cond(step.operation):
            flag: Any = step.input
            while flag not in feeds and flag.op.op in (as_condition, with_default_op):
                flag = flag.op.input
            value = feeds.get(flag, flag.op.attributes["value"] if flag.op.op is const else None)
            if value is not None:
                branch = step.attributes["true" if value.all() else "false"]
                yield from _certain_to_run(branch, feeds)
