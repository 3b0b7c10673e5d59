"""What it takes to add an op, a kernel, a pass or a mode. The built-in ones use nothing else.

`docs/extending.md` shows each.
"""

from minigraph.core.errors import blame, user_location
from minigraph.core.kinds import ANY, BOOL, FLOAT, HANDLE, INDEX, LIKE, NUMBER, SIZES, Kind
from minigraph.core.mode import Mode, current_mode, use_mode
from minigraph.core.op import Call, Effect, Op, define_op
from minigraph.core.spec import Array, Shape, Spec, is_known
from minigraph.eager.mode import EagerMode
from minigraph.graph.passes import Pass, rewriting
from minigraph.graph.plan import Plan, Step
from minigraph.ops.rules import broadcasting, like_input, no_output, predicate
from minigraph.ops.shapes import sum_like

__all__ = [  # noqa: RUF022 (They are in the order of the manual.)
    # Ops
    "define_op",
    "Op",
    "Call",
    "Effect",
    "Array",
    "sum_like",
    "blame",
    # Kinds of input
    "Kind",
    "ANY",
    "NUMBER",
    "FLOAT",
    "BOOL",
    "INDEX",
    "SIZES",
    "LIKE",
    "HANDLE",
    # Rules
    "Spec",
    "Shape",
    "is_known",
    "like_input",
    "broadcasting",
    "predicate",
    "no_output",
    # Passes
    "rewriting",
    "Pass",
    "Plan",
    "Step",
    # Modes
    "Mode",
    "EagerMode",
    "use_mode",
    "current_mode",
    "user_location",
]
