"""Getting values out of tensors, whichever mode made them."""

from contextlib import AbstractContextManager
from typing import Any

from minigraph.context import Binding
from minigraph.core.devices import GPU, device, why_no_gpu
from minigraph.core.errors import blame
from minigraph.core.mode import NOTHING
from minigraph.core.slices import flatten_parts, pack_parts
from minigraph.core.tensor import Operand
from minigraph.diagnostics.growth import growth_is_intended
from minigraph.graph.default_session import get_default_session
from minigraph.graph.operation import Operation
from minigraph.graph.session import Session
from minigraph.variables.partitioned import PartitionedVariable


def evaluate(tensors: Any, session: Session | None = None) -> Any:
    """Return NumPy values for nested tensors and variables, and None for ops and for None.

    What belongs to a graph is computed in one run of `session`, or of the default session. A
    function of no arguments, such as an eager schedule, is called first.
    """
    leaves = flatten_parts(tensors)
    if any(map(callable, leaves)):
        return evaluate(pack_parts(tensors, [x() if callable(x) else x for x in leaves]), session)
    leaves = [x.as_tensor() if isinstance(x, PartitionedVariable) else x for x in leaves]
    symbolic = [x for x in leaves if isinstance(x, (Operand, Operation)) and x.graph is not None]
    results = dict(zip(symbolic, _run(symbolic, session), strict=True)) if symbolic else {}

    def value(leaf: Any) -> Any:
        if not isinstance(leaf, (Operand, Operation)):
            return leaf
        return results[leaf] if leaf in results else leaf.numpy()  # type: ignore[union-attr]

    return pack_parts(tensors, map(value, leaves))


def _run(fetches: list[Any], session: Session | None) -> list[Any]:
    if session := session or get_default_session():
        with Binding(growth_is_intended, True):
            return session.run(fetches)
    with Session(graph=fetches[0].graph.root) as temporary:
        return temporary.run(fetches)


def placement(use_gpu: bool, force_gpu: bool) -> AbstractContextManager[Any]:
    """Place the ops of a test's block. With neither flag, the back end's default device serves."""
    if not (use_gpu or force_gpu):
        return NOTHING
    if (lack := why_no_gpu()) and force_gpu:
        problem = f"needs a GPU, but {lack}. With use_gpu=True, the test falls back to the CPU"
        raise blame("force_gpu=True", RuntimeError(problem))
    return NOTHING if lack else device(GPU)
