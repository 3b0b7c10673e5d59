"""Transforms: things that sit between a program and its mode, and are called in place of each op.

A gradient tape, `vmap` and a counter of operations are all transforms. They form a stack. The top
one gets each op that the program calls. The ops that it calls in turn go to the one below it, and
from the lowest to the mode. So a transform never learns which mode runs, and any two compose.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeVar

from minigraph.core.context import Binding, Result, block
from minigraph.core.errors import blame
from minigraph.core.mode import Branch, LoopBody, LoopCondition, current_mode
from minigraph.core.spec import Shape
from minigraph.core.tensor import Operand, Tensor

if TYPE_CHECKING:
    from minigraph.core.op import Attributes, Op
    from minigraph.variables.variable import Variable


class Transform:
    """Subclass it, define `apply`, and run a program inside `with transforming(it):`.

    It also gets the ops inside branches and loops. Where a `cond` or a loop gives new tensors for
    those inside it, as in a graph, `apply` then gets the op `Cond` or `While`, whose inputs are the
    inner tensors. It must pass that op on as it is, or the class must define `cond` and
    `while_loop`, as `Tagging` does.
    """

    is_debugger = False  # If so it stays on in `init_scope`, and watches a `function` by a pass.

    def apply(
        self, op: Op, inputs: Sequence[Tensor], attributes: Attributes, name: str | None
    ) -> Any:
        """Return what stands for the op's result. This default passes the op on."""
        return op(*inputs, name=name, **attributes)

    def cond(self, pred: Tensor, true_fn: Branch, false_fn: Branch) -> Any:
        """Return what the branch that `pred` picks returns."""
        from minigraph.graph.control_flow.cond import cond_op

        return cond_op.show_to(self, pred, true_fn, false_fn)

    def while_loop(
        self, condition: LoopCondition, body: LoopBody, state: list[Tensor], shapes: Sequence[Shape]
    ) -> list[Tensor]:
        """Replace `state` by `body(state)` while `condition(state)` holds."""
        from minigraph.graph.control_flow.loop import while_op

        return while_op.show_to(self, condition, body, state, shapes)

    def notice_variable(self, variable: Variable) -> bool | None:
        """Hear of a variable that is about to be read. True keeps it from the transforms below."""
        return None

    def notice_value(self, x: Operand, user: str | None) -> bool | None:
        """Hear of a value that leaves the ops: for the `user` in NumPy, or else by `numpy()`."""
        return None


SomeTransform = TypeVar("SomeTransform", bound=Transform)
transforms: ContextVar[tuple[Transform, ...]] = ContextVar("transforms", default=())  # Top last.


@block
def transforming(transform: SomeTransform) -> Generator[SomeTransform, None, None]:
    """Put `transform` on top of the stack within a `with` block, which yields it."""
    if not isinstance(transform, Transform):
        raise blame("transforming", TypeError(f"needs a Transform object, not {transform!r}"))
    depth = transforms.get().count(transform)  # It may be on the stack already, further down.
    try:
        transforms.set((*transforms.get(), transform))
        yield transform
    finally:
        try:
            remove_transform(transform, depth)
        finally:
            remove_transform(transform, depth)  # In case Ctrl-C has cut the first try short.


def remove_transform(transform: Transform, depth: int = 0) -> None:
    """Take a transform off the stack. A tape need not be on top: it stops when it is used."""
    stack = transforms.get()
    if stack.count(transform) > depth:
        place = len(stack) - 1 - stack[::-1].index(transform)
        transforms.set(stack[:place] + stack[place + 1 :])


def announce_read(variable: Variable) -> None:
    for transform in reversed(transforms.get()):
        if transform.notice_variable(variable):
            break


def announce_value(x: Operand, user: str | None = None) -> None:
    for transform in reversed(transforms.get()):
        if transform.notice_value(x, user):
            break


def is_transformed() -> bool:
    """Must ops go through dispatch now, where otherwise a plan or an earlier result would do?"""
    stack = transforms.get()
    return bool(stack) and any(not transform.is_debugger for transform in stack)


def untransformed() -> Binding[tuple[Transform, ...]]:
    """Within a `with` block, let ops go straight to the mode."""
    return Binding(transforms, tuple(each for each in transforms.get() if each.is_debugger))


# Branches and loops go down the stack as ops do. Their own functions run under the whole stack.


def dispatch_cond(pred: Tensor, true_fn: Branch, false_fn: Branch) -> Any:
    if not (stack := transforms.get()):
        return current_mode().cond(pred, true_fn, false_fn)
    with Binding(transforms, stack[:-1]):
        return stack[-1].cond(pred, _under(stack, true_fn), _under(stack, false_fn))


def dispatch_while_loop(
    condition: LoopCondition, body: LoopBody, state: list[Tensor], shapes: Sequence[Shape]
) -> list[Tensor]:
    if not (stack := transforms.get()):
        return current_mode().while_loop(condition, body, state, shapes)
    with Binding(transforms, stack[:-1]):
        return stack[-1].while_loop(_under(stack, condition), _under(stack, body), state, shapes)


def _under(stack: tuple[Transform, ...], function: Callable[..., Result]) -> Callable[..., Result]:
    def call(*arguments: object) -> Result:
        with Binding(transforms, stack):
            return function(*arguments)

    return call
