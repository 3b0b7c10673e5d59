"""Branches and loops whose condition differs between the examples of a batch.

Both branches run, on the whole batch, and `where` picks each example's result. A loop runs until no
example wants another turn, and those that are done keep their state.

An example must not run code that it has not chosen, where it might take the root of a negative
number, index out of range or loop for ever. So there it stands in for one that has chosen that
code, and a branch that no example has chosen does not run at all:

    x                     [-1,  4,  9]     cond(x > 0, lambda: sqrt(x), lambda: -x)
    pred                  [no, yes, yes]
    sources               [ 1,  1,  2]     Whose values each example uses in the first branch.
    guard(x)              [ 4,  4,  9]
    sqrt of that          [ 2,  2,  3]
    the other branch      [ 1,  1,  1]     Here all three use the first example's values.
    where(pred, ...)      [ 1,  2,  3]
"""

import copy
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from minigraph import nest
from minigraph.core import dtypes
from minigraph.core.context import Result
from minigraph.core.errors import blame
from minigraph.core.mode import Branch, LoopBody, LoopCondition, current_mode
from minigraph.core.op import Attributes, Call, Op, define_op
from minigraph.core.slices import flatten_parts, map_parts, pack_parts
from minigraph.core.spec import ANY, BOOL, INDEX, Array, Shape, compatible
from minigraph.core.tensor import Tensor
from minigraph.core.transform import Transform, dispatch_cond, dispatch_while_loop, transforming
from minigraph.ops.constants import constant, range_, zeros_like
from minigraph.ops.containers import as_present, or_zeros
from minigraph.ops.identity import cast, group
from minigraph.ops.joining import concat
from minigraph.ops.logic import select, where
from minigraph.ops.reductions import argmax, reduce_any
from minigraph.ops.rules import like_input
from minigraph.ops.shapes import size
from minigraph.transforms.batch import Batch, Batched, Leaf, or_absent

_DISCRETE = dtypes.ELEMENTS - dtypes.FLOATS


def plain_cond(pred: Tensor, true_fn: Branch, false_fn: Branch) -> Any:
    if not isinstance(pred, Batched):
        return dispatch_cond(pred, true_fn, false_fn)
    opposite = ~pred
    some, others = _anywhere(pred), _anywhere(opposite)
    is_empty = ~(some | others)  # Then both run, since nothing else would tell their shapes.
    yes = dispatch_cond(some | is_empty, *or_absent(lambda: _only_where(pred, true_fn)))
    no = dispatch_cond(others | is_empty, *or_absent(lambda: _only_where(opposite, false_fn)))
    yes, no = yes or map_parts(_zeros, no), no or map_parts(_zeros, yes)
    if nest.outline(yes) != nest.outline(no):
        problem = "the branches must return the same structure, not {} and {}"
        raise blame("cond", ValueError(problem.format(*nest.outline(yes + no))))

    def pick(a: Leaf, b: Any) -> Leaf:
        if not isinstance(a, Tensor):
            return group(a, b)
        if not compatible(a.spec.shape, b.spec.shape):
            problem = f"under vmap, the branches must give one shape, not {a.shape} and {b.shape}"
            raise blame("cond", ValueError(problem))
        a = as_present(or_zeros(a, b, b))  # A graph leaves it absent if its branch does not run.
        return _pick(pred, a, as_present(or_zeros(b, a, a)))

    return pack_parts(yes, map(pick, flatten_parts(yes), flatten_parts(no)))[0]


def plain_while_loop(
    condition: LoopCondition, body: LoopBody, state: list[Tensor], shapes: Sequence[Shape]
) -> list[Tensor]:
    def turn(state: list[Tensor]) -> list[Tensor]:
        active, *old = state
        new = _only_where(active, lambda: body(old))
        if isinstance(active, Batched):
            new = [_pick(active, *pair) for pair in zip(new, old, strict=True)]
        return [active & condition(new), *new]

    # Eager mode must guard the first turn as a graph does, before it sees what a turn makes of the
    # floats and flags. So here they count as batched, as the results of any branch do.
    has_lists = any(x.dtype is dtypes.variant for x in state)
    loose = [x for x in state if x.dtype.is_floating or (x.dtype.is_bool and not has_lists)]
    spread = dict(zip(loose, dispatch_cond(constant(True), loose.copy, loose.copy), strict=True))
    first = condition([spread.get(x, x) for x in state])
    if isinstance(first, Batched):  # Then even a counter will come to differ.
        state = [where(first, x, x) if x.dtype in _DISCRETE else x for x in state]
    return _batched_as_in_a_graph(turn, [first, *state], [(), *shapes])[1:]


@dataclass(eq=False)
class StartAgain(Exception):
    """A turn has made some of a loop's variables differ between the examples of a `batch`."""

    batch: Batch
    places: list[int]  # Of those that are integers. It is empty if the turn cannot be repeated.
    has_run: bool  # Or was it only recorded?


def _batched_as_in_a_graph(
    body: LoopBody, state: list[Tensor], shapes: list[Shape]
) -> list[Tensor]:
    """Loop while `state[0]` holds anywhere. An integer is batched in all turns, or in none.

    That matters to the bits: an op on a batch may round otherwise than on a shared value.
    """
    mode, streams, has_turned, final = current_mode(), None, False, list[Tensor]()

    def turn(state: list[Tensor]) -> list[Tensor]:
        nonlocal streams, has_turned
        if not has_turned and current_mode() is mode:  # The turn runs now, and may be undone.
            streams = copy.deepcopy(mode.resources().streams)
        has_turned = True
        return body(state)

    def loop(_: object = None) -> list[Tensor]:
        final[:] = dispatch_while_loop(lambda state: _anywhere(state[0]), turn, state, shapes)
        return list(final)

    try:
        results = loop()
    except StartAgain as again:
        if not again.places or max(again.places) >= len(state):
            problem = (
                "a loop starts again when one of its integers comes to differ by example, and that "
                "would repeat its py_func or dataset. Start that integer as a batched one"
            )
            raise blame("vmap", ValueError(problem)) from None
        mode.resources().streams.clear()
        mode.resources().streams.update(streams or {})
        state = [_spread(x, again.batch) if n in again.places else x for n, x in enumerate(state)]
        return _batched_as_in_a_graph(body, state, shapes)
    if not has_turned:  # Only a recording can tell which of the `final` values a turn would batch.
        mode.root.rehearse(loop, [], always=True)
        for n, x in enumerate(final):
            while isinstance(x, Batched) and x.dtype in _DISCRETE:
                results[n], x = _spread(results[n], x.batch), x.value
    return results


def _spread(x: Tensor, batch: Batch) -> Tensor:
    """Return `x`, made to count as batched."""
    return where(batch.wrap(batch.stack(constant(True))), x, x)


def _pick(pred: Tensor, a: Tensor, b: Tensor) -> Tensor:
    if a.dtype is dtypes.variant:
        problem = "a TensorArray cannot pass a branch or loop whose condition differs by example"
        raise blame("vmap", ValueError(problem))
    return where(pred, a, b)


def _zeros(result: Leaf) -> Tensor | None:
    return zeros_like(result) if isinstance(result, Tensor) else None


def _anywhere(pred: Tensor) -> Tensor:
    """Under several `vmap`s, a batch of conditions is in turn batched."""
    return _anywhere(reduce_any(pred.value)) if isinstance(pred, Batched) else pred


# Keeping examples out of code that they have not chosen


def _only_where(pred: Tensor, function: Callable[[], Result]) -> Result:
    if not isinstance(pred, Batched):
        return function()

    def guarded() -> Result:
        with transforming(_Guarding(pred)):
            return function()

    return _only_where(reduce_any(pred.value), guarded)


class _Guarding(Transform):
    """Passes each tensor that comes from outside a branch through `guard`."""

    def __init__(self, pred: Batched) -> None:
        flags, self._pred = pred.value, pred
        first = argmax(concat([cast(flags, dtypes.int32), [0]], 0), output_type=dtypes.int32)
        self._sources = select(flags, range_(size(flags)), first)
        self._inside: weakref.WeakSet[Tensor] = weakref.WeakSet()

    def apply(
        self, op: Op, inputs: Sequence[Tensor], attributes: Attributes, name: str | None
    ) -> Any:
        guarded = inputs if op.is_control_flow else map(self._guard, inputs)
        result = op(*guarded, name=name, **attributes)
        if not any(x.dtype.is_ref for x in inputs):  # A variable's value comes from outside.
            self._inside.update(y for y in nest.flatten(result) if isinstance(y, Tensor))
        return result

    def _guard(self, x: Tensor) -> Tensor:
        matters = x.dtype in dtypes.FLOATS or (isinstance(x, Batched) and x.dtype in ANY.accepts)
        if x in self._inside or not matters:
            return x
        return guard(x, self._pred, self._sources, batch=self._pred.graph)


@define_op(like_input, ANY, BOOL, INDEX, plain_attributes=False)
def guard(x: Array, pred: Array, sources: Array, batch: Batch) -> Array:
    """Give example `i` the value of example `sources[i]`, and a gradient only if `pred` holds."""
    raise NotImplementedError("the transform of `batch` puts a gather in this op's place")


@guard.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return select(call.inputs[1], grad, 0)
