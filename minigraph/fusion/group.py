"""A group of steps that run as one, and the op that stands for it in a plan."""

from dataclasses import dataclass, field
from typing import Any, Protocol

from minigraph.core.kinds import UNCHECKED
from minigraph.core.op import Kernel, define_op
from minigraph.core.spec import Array
from minigraph.fusion.roles import Role
from minigraph.graph.plan import Plan, Step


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
