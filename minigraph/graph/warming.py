"""Fusing takes time, so a plan starts without it. No bit changes, so it can switch in any run."""

import time
from collections.abc import Sequence

from minigraph.core.spec import Array
from minigraph.graph.emit import Program
from minigraph.graph.plan import Pass, Plan

RUNS, SECONDS = 3, 0.1  # A plan is hot once it has had both,
SECONDS_PER_STEP = 0.0005  # and this much for each of its steps, since those take time to fuse.


class WarmingProgram:
    """Runs a plan as it is until it is hot, and fused from then on."""

    def __init__(self, plan: Plan, when_hot: Pass | None = None, is_hot: bool = False) -> None:
        self._when_hot = when_hot
        self._plans = [plan]  # Only one thread can pop it.
        steps = sum(len(each.steps) for each in plan.walk())
        self._runs, self._seconds = RUNS, SECONDS + SECONDS_PER_STEP * steps
        if is_hot:
            self._fuse()
        else:
            self._program = Program(plan)

    @property
    def source(self) -> str:
        return self._program.source

    def __call__(self, arguments: Sequence[Array]) -> Sequence[Array]:
        if not self._plans:
            return self._program(arguments)
        if self._runs <= 0 and self._seconds <= 0:
            self._fuse()
        start = time.perf_counter()
        results = self._program(arguments)
        self._runs, self._seconds = self._runs - 1, self._seconds - (time.perf_counter() - start)
        return results

    def _fuse(self) -> None:
        try:
            plan = self._plans.pop()
        except IndexError:
            return
        from minigraph.backends.fusion import speed_up  # Only a program that gets hot loads it.

        (self._when_hot or speed_up)(plan)
        self._program = Program(plan)
