"""Rewrites of a plan. None may change a bit of any result."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from minigraph.core.context import Setting
from minigraph.graph.passes.fold import fold_constants
from minigraph.graph.passes.forward import forward_identities
from minigraph.graph.passes.specialize import specialize_shapes
from minigraph.graph.plan import Plan

Pass = Callable[[Plan], None]

# Each runs on a whole plan, subplans included, before the next begins.
PASSES: list[Pass] = [specialize_shapes, fold_constants, forward_identities]

extra_passes: ContextVar[tuple[Pass, ...]] = ContextVar("extra passes", default=())


def rewriting(*passes: Pass) -> Setting[Any]:
    """Within a `with` block, have sessions and functions apply `passes` after the built-in ones."""
    return Setting(extra_passes, (*extra_passes.get(), *passes))
