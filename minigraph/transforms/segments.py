"""Stretches of calls whose values a backward pass computes again, so that nobody need keep them.

`recompute_grad` marks such a *segment* with two ops, which tapes and graphs record like any other.
For `y = recompute_grad(lambda x: sin(tanh(x)))(x)`, a tape first holds the calls on the left. At
the end mark it lets go of `a` and `b`, and holds those on the right:

    begin                  begin
    a = Tanh(x)            ?a = Tanh(x)       # `?a` is a `Forgotten`: it names `a`, and is empty.
    b = Sin(a)             ?b = Sin(?a)
    y = end(b)             y = end(b)

The backward pass visits the same calls in the same order as without the marks, and so gets the same
bits. Only, on reaching `Sin` it has the `Segment` compute `a` and `b` again, and gives those copies
to the gradient functions. What has an effect, such as a random draw or an update, is never
repeated: its outputs are kept.
"""

import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from minigraph import nest
from minigraph.core import dtypes
from minigraph.core.context import Binding
from minigraph.core.dispatch import dispatch
from minigraph.core.op import Call, Op, define_op
from minigraph.core.spec import ANY, BOOL, Array, Spec
from minigraph.core.tensor import Tensor
from minigraph.core.transform import Transform, transforms
from minigraph.ops.containers import as_optional
from minigraph.ops.identity import pass_on
from minigraph.ops.rules import like_input

Stack = tuple[Transform, ...]

# The marks


class _Begin(Op):
    """Its output tells `end_segment` which segment is meant. It notes the transforms on its way."""

    def __call__(self, name: str | None = None, passed: Stack = ()) -> Tensor:
        passed += tuple(filter(_is_users, transforms.get()[-1:]))
        return dispatch(self, name=name, passed=passed)


def _begin(passed: Stack) -> Array:
    return np.array(True)


def _is_users(transform: Transform) -> bool:
    """Those may change what an op gives. Ours only look on, or wrap tensors."""
    return not type(transform).__module__.startswith("minigraph.")


begin_segment = _Begin(
    "BeginSegment", _begin, lambda passed: Spec(dtypes.bool, ()), (), plain_attributes=False
)


@define_op(like_input, ANY, BOOL, is_identity=True, gradient_function=pass_on)
def end_segment(result: Array, segment: Array) -> Array:
    return result


# Forgetting


@dataclass(eq=False, slots=True)
class KeptCall(Call):
    """A call from a branch or a loop that ran eagerly. A graph would not repeat it either."""


def kept(call: Call) -> Call:
    is_kept = type(call) is not Call or isinstance(call.output, Forgotten)
    return call if is_kept else KeptCall(call.op, call.inputs, call.attributes, call.outputs)


class Forgotten(Tensor):
    """Stands on a tape for a tensor that the tape no longer keeps alive."""

    def __init__(self, tensor: Tensor) -> None:
        self.spec, self._tensor = tensor.spec, weakref.ref(tensor)

    def original(self) -> Tensor:
        """Return the tensor if something else still has it, since later calls may then use it."""
        return self if (tensor := self._tensor()) is None else tensor


def forget(calls: list[Call], token: Tensor) -> list[Tensor]:
    """Make the calls since `token` let go of what they can compute again, and return that."""
    start = next((n for n in reversed(range(len(calls))) if token in calls[n].outputs), len(calls))
    stand_ins: dict[Tensor, Tensor] = {}
    for place, call in _repeatable(calls, start, len(calls)):
        if not isinstance(call.output, Forgotten):  # An inner segment has seen to it.
            stand_ins |= {y: Forgotten(y) for y in call.outputs}
            calls[place] = _with_tensors(call, stand_ins)
    return list(stand_ins)


def _repeatable(calls: Sequence[Call], start: int, end: int) -> Iterator[tuple[int, Call]]:
    """Yield the calls in a range that can be computed again, each with its place."""
    for place in range(start, end):
        call = calls[place]
        is_plain = not (isinstance(call, (KeptCall, SegmentCall)) or call.op.is_control_flow)
        is_pure = not call.op.effects and not any(y.dtype.is_ref for y in call.outputs)
        is_border = call.op in (end_segment, as_optional)  # The second reaches into a branch.
        if is_plain and is_pure and call.inputs and call.outputs and not is_border:
            yield place, call


def _with_tensors(call: Call, others: dict[Tensor, Tensor]) -> Call:
    inputs, outputs = ([others.get(x, x) for x in xs] for xs in (call.inputs, call.outputs))
    return Call(call.op, inputs, call.attributes, outputs)


# Computing again


@define_op(like_input, ANY, elementwise=True, moves_elements=True, gradient_function=pass_on)
def recomputing(x: Array) -> Array:
    """A copy that no pass sees through, or the repeated steps would merge with the first ones."""
    return x


class Segment:
    """Computes its calls again, all at once, when the backward pass reaches the first of them."""

    def __init__(self, passed: Stack, below: Stack = ()) -> None:
        """The calls have `passed` some transforms, and then went to those `below` the tape."""
        self.calls: list[Call] = []  # Those that have yet to be computed.
        self._passed, self._below, self._copies = passed, below, dict[Tensor, Tensor]()

    def with_values(self, call: Call) -> Call:
        """Return `call` with copies in the place of the segment's own tensors."""
        if self.calls:
            active = transforms.get()
            again = [each for each in self._below if each in active or _is_users(each)]
            new = [each for each in active if each not in (*self._passed, *self._below)]
            with Binding(transforms, (*again, *new)):
                self._compute()
        return _with_tensors(call, self._copies)

    def _compute(self) -> None:
        copies, given = self._copies, dict[Tensor, Tensor]()
        for call in self.calls:
            for x in call.inputs:
                if x not in copies and x not in given:
                    given[x] = recomputing(x) if x.dtype in ANY.accepts else x
            inputs = [copies[x] if x in copies else given[x] for x in call.inputs]
            results = call.op(*inputs, **call.attributes)
            copies.update(zip(call.outputs, nest.flatten(results), strict=True))
        self.calls = []


@dataclass(eq=False, slots=True)
class SegmentCall(Call):
    """A call whose tensors only say where gradients go. Its `segment` has the values."""

    segment: Segment


def with_segments(calls: Sequence[Call]) -> Sequence[Call]:
    """Return the calls, with a `SegmentCall` for each that is to be computed again."""
    if end_segment not in [call.op for call in calls]:
        return calls
    calls, starts = list(calls), dict[Tensor, int]()
    for end, mark in enumerate(calls):
        if mark.op is begin_segment:
            starts[mark.output] = end
        elif mark.op is end_segment and mark.inputs[1] in starts:
            start = starts.pop(mark.inputs[1])
            segment = Segment(**calls[start].attributes)
            for n, call in _repeatable(calls, start, end):
                forgotten = [x for x in (*call.inputs, *call.outputs) if isinstance(x, Forgotten)]
                call = _with_tensors(call, {x: x.original() for x in forgotten})
                calls[n] = SegmentCall(call.op, call.inputs, call.attributes, call.outputs, segment)
                segment.calls.append(call)
    return calls
