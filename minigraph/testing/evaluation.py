"""Getting values out of tensors, whichever mode made them."""

from typing import Any

from minigraph.context import Binding
from minigraph.core.errors import blame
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


def require_no_gpu_demand(force_gpu: bool) -> None:
    if force_gpu:
        problem = "needs a GPU, and there is none to run on; use_gpu=True falls back to the CPU"
        raise blame("force_gpu=True", RuntimeError(problem))
