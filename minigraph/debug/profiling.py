"""Where a run spends its time and memory."""

import copy
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from minigraph import nest
from minigraph.core.errors import blame
from minigraph.core.op import Kernel
from minigraph.core.resources import Cell, on_host
from minigraph.core.spec import Array
from minigraph.debug.subject import examine, steps_in
from minigraph.debug.text import table
from minigraph.graph.compiler import rewriting
from minigraph.graph.operation import Operation
from minigraph.graph.plan import Plan
from minigraph.graph.session import Session

_ROWS_SHOWN = 12


@dataclass
class Cost:
    """The average over the runs: kernel calls, their time, and the new arrays that they return."""

    calls: float = 0
    seconds: float = 0
    bytes: float = 0

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(
            self.calls + other.calls, self.seconds + other.seconds, self.bytes + other.bytes
        )


@dataclass(repr=False)
class Profile:
    """The cost of each operation in one run. It prints as tables, the slowest rows first."""

    operations: dict[Operation, Cost]

    @property
    def total(self) -> Cost:
        return sum(self.operations.values(), Cost())

    @property
    def by_op(self) -> dict[str, Cost]:
        """The cost of each type of op."""
        return self._grouped(lambda operation: operation.type)

    @property
    def by_layer(self) -> dict[str, Cost]:
        """The cost of each name scope, with that of its gradient."""
        return self._grouped(_layer_of)

    def _grouped(self, key: Callable[[Operation], str]) -> dict[str, Cost]:
        groups: dict[str, Cost] = defaultdict(Cost)
        for operation, cost in self.operations.items():
            groups[key(operation)] += cost
        return dict(sorted(groups.items(), key=lambda item: -item[1].seconds))

    def __repr__(self) -> str:
        return f"{self._table('op', self.by_op)}\n\n{self._table('layer', self.by_layer)}"

    def _table(self, title: str, groups: dict[str, Cost]) -> str:
        items, total = list(groups.items()), self.total
        if rest := [cost for _, cost in items[_ROWS_SHOWN:]]:
            items[_ROWS_SHOWN:] = [(f"({len(rest)} more)", sum(rest, Cost()))]
        rows = []
        for name, cost in [*items, ("total", total)]:
            times = f"{cost.seconds * 1e3:.3f}", f"{cost.seconds / (total.seconds or 1):.0%}"
            rows.append([name, f"{cost.calls:g}", *times, f"{cost.bytes / 1024:,.1f}"])
        return table([title, "calls", "ms", "share", "KiB made"], rows)


def _layer_of(operation: Operation) -> str:
    while operation.gradient_of:
        operation = operation.gradient_of
    return operation.name.rpartition("/")[0] or "(no scope)"


def profile(
    target: Any, /, *args: Any, session: Session | None = None, runs: int = 5, **kwargs: Any
) -> Profile:
    """Time each op over `runs` runs, and then put the variables and random streams back.

    `target` is fetches with their `feed_dict`, for `session` or the default one, or a `function`.
    One that has been called may come without arguments, and then gets zeros.
    """
    if runs < 1:
        raise blame("profile", ValueError(f"needs at least one run, not {runs}"))
    subject = examine(target, args, kwargs, session)
    if subject.unfed and not subject.is_function:
        problem = f"needs a value for {subject.unfed[0].name!r}, as in profile(fetches, feed_dict)"
        raise blame("profile", ValueError(problem))
    arguments = subject.arguments + [
        np.zeros([1 if size is None else size for size in x.spec.shape or ()], x.dtype.numpy)
        for x in subject.unfed
    ]
    resources = subject.local_resources("profile")
    costs: dict[Operation, Cost] = defaultdict(Cost)
    streams, arrays = copy.deepcopy(resources.streams), dict[Cell, Array | None]()

    def measure_steps(plan: Plan) -> None:
        # Holding a cell's array is enough to keep it: a write then moves to a copy.
        arrays.update({x: x.peek() for x in plan.constants.values() if isinstance(x, Cell)})
        for step in steps_in(plan):
            if not step.subplans:
                step.kernel = _measured(step.runnable(), step.operation, costs)

    with rewriting(measure_steps):
        program = subject.compiler.compile(tuple(array.shape for array in arguments))
    try:
        program(arguments)  # The first run fills caches, and may compile kernels.
        costs.clear()
        for _ in range(runs):
            program(arguments)
    finally:
        for cell, array in arrays.items():
            cell.array = array
        resources.streams.clear()
        resources.streams.update(streams)
    return Profile(
        {o: Cost(c.calls / runs, c.seconds / runs, c.bytes / runs) for o, c in costs.items()}
    )


def _measured(kernel: Kernel, operation: Operation, costs: dict[Operation, Cost]) -> Kernel:
    def measured(*arrays: Array, **keywords: Any) -> Any:
        start = time.perf_counter()
        result = kernel(*arrays, **keywords)
        outputs = list(map(on_host, nest.flatten(result)))  # This waits for the GPU.
        seconds = time.perf_counter() - start
        old = [x.array if isinstance(x, Cell) else x for x in arrays]
        costs[operation] += Cost(1, seconds, sum(_new_bytes(y, old) for y in outputs))
        return result

    return measured


def _new_bytes(output: Array | None, inputs: list[Array]) -> int:
    """A view of an input, or a snapshot of a variable, takes no memory of its own."""
    if not isinstance(output, (np.ndarray, np.generic)):
        return 0
    shared = any(isinstance(x, np.ndarray) and np.may_share_memory(x, output) for x in inputs)
    return 0 if shared else output.nbytes
