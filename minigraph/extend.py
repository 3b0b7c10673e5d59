"""What it takes to add an op, a transform, a pass, a back end or a mode: the names that ours use.

`docs/extending.md` shows each.
"""

import difflib  # noqa: I001 (A namespace lists its names several to a line.)

# fmt: off
from minigraph.backends.fusion import formula_for, fuse
from minigraph.core.errors import blame, user_location
from minigraph.core.mode import Mode, current_mode, use_mode
from minigraph.core.op import Call, Op, define_op
from minigraph.core.spec import (
    ANY, BOOL, FLOAT, HANDLE, INDEX, LIKE, NUMBER, SIZES, Array, Effect, Kind, Shape, Spec,
    is_known,
)
from minigraph.core.transform import Transform, transforming
from minigraph.eager.mode import EagerMode
from minigraph.graph.all_ops import ALL_OPS
from minigraph.graph.compiler import Pass, compiling, rewriting
from minigraph.graph.emit import Program
from minigraph.graph.plan import Plan, Step
from minigraph.ops.rules import broadcasting, like_input, no_output, predicate
from minigraph.ops.shapes import sum_like
from minigraph.transforms.tagging import Tagging

__all__ = [  # noqa: RUF022 (They are in the order of the manual.)
    # Ops
    "define_op", "find_op", "list_ops", "formula_for", "Op", "Call", "Effect", "Array", "sum_like",
    "blame",
    # Kinds of input
    "Kind", "ANY", "NUMBER", "FLOAT", "BOOL", "INDEX", "SIZES", "LIKE", "HANDLE",
    # Rules
    "Spec", "Shape", "is_known", "like_input", "broadcasting", "predicate", "no_output",
    # Transforms
    "Transform", "transforming", "Tagging",
    # Passes
    "rewriting", "Pass", "Plan", "Step", "compiling", "Program", "fuse",
    # Modes
    "Mode", "EagerMode", "use_mode", "current_mode", "user_location",
]
# fmt: on


def list_ops() -> list[Op]:
    """Return the built-in ops and your own, sorted by type. `docs/ops.md` describes the former.

    The few that a back end makes for itself are listed once it has loaded them.
    """
    from minigraph import data, distribute, summary, tracing  # noqa: F401 (They define ops too.)
    from minigraph.layers import substitution  # noqa: F401

    return [ALL_OPS[name] for name in sorted(ALL_OPS)]


def find_op(name: str) -> Op:
    """Return the op of this type, such as "MatMul": to give it a kernel, or to use it in a pass."""
    if name not in ALL_OPS and name not in [op.name for op in list_ops()]:
        similar = difflib.get_close_matches(name, ALL_OPS)
        hint = f"; did you mean {' or '.join(map(repr, similar))}?" if similar else ""
        raise blame("find_op", LookupError(f"there is no op {name!r}{hint}"))
    return ALL_OPS[name]
