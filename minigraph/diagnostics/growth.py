"""A session's warning about a loop that builds ops where it means to run them."""

import warnings
from collections import Counter, defaultdict
from contextvars import ContextVar
from typing import Any

from minigraph.graph.graph import Graph

_REPEATS_BEFORE_WARNING = 10

# `testing.evaluate`, and `check_gradients` through it, build and run as eager code does.
growth_is_intended: ContextVar[bool] = ContextVar("growth is intended", default=False)


class GrowthCheck:
    """Counts how often each line has added the same ops between two runs."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self.seen, self._warned = graph, len(graph.operations), False
        self._repeats: Counter[Any] = Counter()

    def note_new_ops(self) -> None:
        added, types = self._graph.operations[self.seen :], defaultdict(list)
        self.seen += len(added)
        for operation in [] if self._warned else added:
            types[operation.location].append(operation.type)
        for location, names in types.items():
            self._repeats[key := (location, *names)] += 1
            if self._repeats[key] >= _REPEATS_BEFORE_WARNING and not growth_is_intended.get():
                self._warned = True
                message = (
                    f"this line keeps adding ops ({names[-1]}) between runs, so the graph grows "
                    "and may be compiled anew. Build them once, before the loop, and feed "
                    f"what changes through a placeholder\n  at {location}"
                )
                return warnings.warn_explicit(message, UserWarning, *location)
