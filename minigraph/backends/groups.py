"""Letting a user's op into the Numba back end's loops, without importing Numba before its time."""

import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from minigraph.core import dtypes
from minigraph.core.errors import blame
from minigraph.core.op import Attributes, Function, Kernel, Op, define_op
from minigraph.core.spec import LIKE, UNCHECKED, Array, Spec
from minigraph.graph.plan import Plan, Step

# Which steps can share a loop: those that work on each element, or on each row, by itself.
#
# A *row* runs along the last axis. A sum of each row can be fused, because it adds up the same
# numbers in the same order wherever the row is. A sum across rows depends on how they are divided.


class Role(enum.Enum):
    ELEMENTS = enum.auto()  # Its inputs broadcast to its output.
    ROWS = enum.auto()  # It reduces or normalizes each row of its first input.
    TOTAL = enum.auto()  # It adds up all of its input.


# These do not broadcast at will, and so `vmap` must not take them for elementwise.
_ALSO_ELEMENTS = {"Accumulate", "ReluGradient", "BroadcastLike"}


def role_of(op: Op, inputs: Sequence[Spec], attributes: Attributes) -> Role | None:
    """The inputs' shapes must be known."""
    if any(x.dtype is dtypes.string for x in inputs):
        return None
    if op.elementwise or (op.is_built_in and op.name in _ALSO_ELEMENTS):
        return None if op.moves_elements else Role.ELEMENTS
    if not (op.is_built_in and inputs):
        return None
    shape, axes = inputs[0].shape or (), attributes.get("axes", (attributes.get("axis"),))
    along_rows = len(shape) > 1 and axes in ((-1,), (len(shape) - 1,))
    match op.name:
        case "Spread" if attributes["keepdims"] or not shape:
            return Role.ELEMENTS
        case "ReduceSum" | "ReduceMean" | "ReduceMax" | "Softmax" | "LogSoftmax" if along_rows:
            return Role.ROWS
        case "ReduceSum" | "ReduceMean" if shape and (axes is None or len(axes) == len(shape)):
            return Role.TOTAL
        case "SumLike" if len(shape) > 1 and shape != inputs[1].shape == (*shape[:-1], 1):
            return Role.ROWS
    return None


# A group of steps that run as one, and the op that stands for it in a plan.


@dataclass(eq=False, repr=False)
class Group:
    """The steps of `body` work on `shape`, or on one number for each of its rows."""

    body: Plan  # Its parameters are all that the steps take from outside, but constant scalars.
    shape: tuple[int, ...]
    roles: list[Role]
    runner: "Runner"
    run: Kernel = field(init=False)

    def __post_init__(self) -> None:
        self.run = self.runner.kernel_for(self)

    @property
    def label(self) -> str:
        return " ".join(step.op.name for step in self.body.steps)


class Runner(Protocol):
    """A way to run groups, with the bits that their steps would give one by one."""

    description: str
    smallest: int  # The elements in a group's shape, below which its steps are better off alone.
    smallest_alone: int  # The same for a group of one step, which gains only threads.

    def takes(self, step: Step, plan: Plan, role: Role) -> bool: ...

    def kernel_for(self, group: Group) -> Kernel:
        """Return a function from the arrays of the body's parameters to those of its results."""


compiled_runners: dict[str, Runner] = {}  # By the name of a back end.


@define_op(lambda *_, group: group.body.result_specs, UNCHECKED, plain_attributes=False)
def fused(*arrays: Array, group: Group) -> Any:
    return group.run(*arrays)


# Letting a user's op into the Numba back end's loops, without importing Numba before its time.

users_formulas: dict[Op, Callable[..., Any]] = {}


def formula_for(op: Op) -> Callable[[Function], Function]:
    """Register `formula(*inputs, **attributes)`, which computes one element of an elementwise op.

    It uses operators, and NumPy's `where`, `exp`, `tanh`, `log` and the like, so the op's kernel
    may serve. On Numba and on the GPU, the op is then compiled for float32, and can be fused.
    """
    if not op.elementwise or op.is_built_in or LIKE in op.takes:
        raise blame(
            "formula_for",
            ValueError(f"needs an elementwise op of yours that reads all its inputs, not {op}"),
        )

    def choose(*inputs: Any, **attributes: Any) -> Any:
        from minigraph.backends.compiled.fusing import kernel_alone

        return kernel_alone(op, inputs, attributes)

    def register(formula: Function) -> Function:
        users_formulas[op] = formula
        op.kernel_for("numba")(choose)
        return formula

    return register
