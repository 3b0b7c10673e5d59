"""Where a run spends its time and memory."""

import copy
import operator
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np

from minigraph import Operation, Session, nest
from minigraph.core.op import Kernel
from minigraph.core.resources import Cell, on_host
from minigraph.debug.subject import examine, steps_in
from minigraph.debug.text import table
from minigraph.extend import Array, Plan, blame, rewriting

_ROWS_SHOWN = 12


@dataclass
class Cost:
    """The average over the runs: kernel calls, their time, and the new arrays that they return."""

    calls: float = 0
    seconds: float = 0
    bytes: float = 0

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(*map(operator.add, astuple(self), astuple(other)))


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
    for x in subject.unfed if subject.is_function else ():
        shape = [1 if size is None else size for size in x.spec.shape or ()]
        subject.arguments.append(np.zeros(shape, x.dtype.numpy))
    subject.require_runnable("profile")
    arguments, resources = subject.arguments, subject.resources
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
    return Profile({o: Cost(*(x / runs for x in astuple(cost))) for o, cost in costs.items()})


def _measured(kernel: Kernel, operation: Operation, costs: dict[Operation, Cost]) -> Kernel:
    def measured(*arrays: Array, **keywords: Any) -> Any:
        start = time.perf_counter()
        result = kernel(*arrays, **keywords)
        outputs = list(map(on_host, nest.flatten(result)))  # This waits for the GPU.
        seconds = time.perf_counter() - start
        # A view of an input, or a snapshot of a variable, takes no memory of its own.
        old = [x.array if isinstance(x, Cell) else x for x in arrays]
        old = [x for x in old if isinstance(x, np.ndarray)]
        made = [y for y in outputs if isinstance(y, (np.ndarray, np.generic))]
        size = sum(y.nbytes for y in made if not any(np.may_share_memory(x, y) for x in old))
        costs[operation] += Cost(1, seconds, size)
        return result

    return measured
