"""A mode is an object, and nothing else knows which one is active.

Ops, gradients, layers and optimizers are written once. The little that must differ between
running an op and recording it is a method here.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from minigraph.core.context import Binding
from minigraph.core.errors import blame
from minigraph.core.resources import Resources
from minigraph.core.spec import Array, Shape
from minigraph.core.store import Store
from minigraph.core.tensor import Operand, Tensor

if TYPE_CHECKING:
    from minigraph.core.op import Attributes, Call, Op
    from minigraph.graph.graph import Graph
    from minigraph.graph.operation import Operation
    from minigraph.graph.session import Session
    from minigraph.transforms.running_sums import Outcome
    from minigraph.variables.calls import Update

Branch = Callable[[], Any]
LoopCondition = Callable[[list[Tensor]], Tensor]
LoopBody = Callable[[list[Tensor]], list[Tensor]]

NOTHING = nullcontext()
differentiated: ContextVar[Call | None] = ContextVar("the call being differentiated", default=None)


class Mode(ABC):
    """An interpreter of ops."""

    store: Store  # Where names, collections and shared variables live.
    root: Graph  # To which this mode belongs. Eager mode has one too.
    names_ops = True  # If not, name scopes matter only to new variables.
    sees_every_path = True  # If not, it never meets an untaken branch, and meets each turn anew.
    ready_type: type[Tensor] | None = None  # Tensors of exactly this class need no `adopt`.
    outcomes: dict[Tensor, list[Outcome]] | None = None  # By gradient, where it has no value yet.

    # Ops

    @abstractmethod
    def apply(
        self, op: Op, inputs: Sequence[Tensor], attributes: Attributes, name: str | None
    ) -> Any:
        """Run or record an op. Return its output, a list of several, or something to wait for."""

    @abstractmethod
    def constant(self, array: Array, name: str | None = None) -> Tensor:
        """Return a tensor that holds `array`, which nobody will change."""

    @abstractmethod
    def adopt(self, tensor: Tensor) -> Tensor:
        """Return `tensor` as this mode's ops can use it, or raise if it is another's."""

    def responsible_for(self, values: Iterable[object]) -> Mode:
        """Return the mode that an op on `values` belongs to."""
        return self

    # Scopes

    @abstractmethod
    def control_dependencies(
        self, control_inputs: Iterable[Operand | Operation | None] | None
    ) -> AbstractContextManager[object]:
        """Make the ops of a block wait for `control_inputs`."""

    @abstractmethod
    def scope_name(self, name: str) -> str:
        """Return the name for a name scope that asks for `name`."""

    @abstractmethod
    def outermost(self) -> AbstractContextManager[object]:
        """Step out of control flow and control dependencies, as a new variable must."""

    def differentiating(self, call: Call) -> AbstractContextManager[object]:
        """Mark the ops of a block as the gradient of `call`, for error messages and tools."""
        return Binding(differentiated, call)

    # Variables

    def lift(self, tensor: Tensor) -> Tensor:
        """Return `tensor` as it can be used in `outermost`, for a variable's initial value."""
        return tensor

    @abstractmethod
    def resources(self, session: Session | None = None) -> Resources:
        """Return the cells and streams: eager mode's own, or those of a session."""

    def require_values(self, subject: str) -> None:  # noqa: B027
        """Raise if Python must not get or set a variable's value now, behind the ops' backs."""

    # Control flow

    @abstractmethod
    def cond(self, pred: Tensor, true_fn: Branch, false_fn: Branch) -> Any:
        """Return what the branch that `pred` picks returns."""

    @abstractmethod
    def while_loop(
        self, condition: LoopCondition, body: LoopBody, state: list[Tensor], shapes: Sequence[Shape]
    ) -> list[Tensor]:
        """Replace `state` by `body(state)` while `condition(state)` holds."""

    # Gradients

    @abstractmethod
    def history(self, targets: Sequence[Tensor]) -> Sequence[Call]:
        """Return the calls that led to `targets`, in order, for gradients that have no tape."""

    def run_backward(self, work: Callable[..., Any], calls: list[Call], *tensors: Any) -> Any:
        """Return `work(calls, *tensors)`, a backward pass. Eager mode may have a plan of it."""
        return work(calls, *tensors)

    # Steps. What one is, the store decides: `Store` and `EagerStore` have the two policies.

    def updates_behind(self, gradients: Sequence[Tensor]) -> list[Update]:
        """Return the layers' updates that a step with these gradients has yet to wait for."""
        return []

    def run_step(
        self, key: Hashable, step: Callable[[list[Any]], Any], inputs: list[Any], *owners: object
    ) -> Any:
        """Return `step(inputs)`. While its `owners` last, the same key means the same ops."""
        return step(inputs)

    def call_setting(self, setting: Callable[[], Any]) -> tuple[Any, Any]:
        """Call a hyperparameter. Return its value, and that before any rounding to float32."""
        return (value := setting()), value

    def outcomes_behind(self, gradients: Sequence[Tensor]) -> dict[Tensor, list[Outcome]]:
        """Return, by source, what backward passes have said of the gradients behind these."""
        return {}


active_mode: ContextVar[Mode | None] = ContextVar("mode", default=None)
default_mode: list[Mode] = []  # One element for all threads. `eager/switching.py` sets it.


def current_mode() -> Mode:
    """Return the mode of the innermost `with` block, or else the default one."""
    return active_mode.get() or default_mode[0]


def use_mode(mode: Mode) -> Binding[Any]:
    """Make `mode` the current one within a `with` block."""
    return Binding(active_mode, mode)


def use_mode_of(values: Iterable[object]) -> AbstractContextManager[Mode]:
    """Within a `with` block, add ops to the graph that `values` come from."""
    current = current_mode()
    mode = current.responsible_for(values)
    return nullcontext(mode) if mode is current else use_mode(mode)


def refuse_mistake(subject: str, problem: str) -> None:
    """Raise for code that could run, but whose result cannot be what its author meant."""
    if current_mode().store.checks_intent:
        raise blame(subject, ValueError(problem))
