"""The backward pass: visit the calls in reverse, and hand each one's gradients to its inputs."""

from __future__ import annotations

import copy
import functools
import reprlib
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from minigraph import nest
from minigraph.core import dtypes
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.errors import blame, with_short_traceback
from minigraph.core.mode import current_mode
from minigraph.core.op import Call, is_ours
from minigraph.core.scopes import name_scope
from minigraph.core.slices import IndexedSlices, map_parts
from minigraph.core.spec import compatible
from minigraph.core.tensor import Operand, Tensor, TensorLike
from minigraph.ops.constants import fill_like, zeros_like
from minigraph.ops.containers import or_zeros
from minigraph.ops.gathering import sum_into_first_rows
from minigraph.ops.identity import boundary, pass_on
from minigraph.ops.shapes import require_same_shape, shape
from minigraph.transforms import running_sums
from minigraph.transforms.custom import custom_gradient_op
from minigraph.transforms.running_sums import Gradient, Outcome
from minigraph.transforms.segments import SegmentCall, with_segments

if TYPE_CHECKING:
    from minigraph.graph.control_flow.subgraph import Body

_PERHAPS_DENSE, _SPARSE, _DENSE = range(3)  # Of the terms of a sum. The highest counts.


class BackwardPass:
    """Gradients with respect to `sources`, through `calls` in the order they were made."""

    def __init__(
        self, calls: Sequence[Call], sources: Iterable[Tensor], stops: Collection[Tensor] = ()
    ) -> None:
        self.sources, self.stops = set(filter(has_gradient, sources)), stops
        self.sums: dict[Tensor, Gradient] = {}
        self.wanted = set(self.sources)  # Only what depends on a source needs a gradient.
        self.kinds: dict[Tensor, int] = {}  # See `note_kind`.
        self.has_blocks = self.is_in_block = False
        self.calls = self._select(calls)

    def _select(self, calls: Sequence[Call]) -> list[Call]:
        """Return the calls that depend on a source, and add their outputs to `wanted`."""
        selected: list[Call] = []
        for call in with_segments(calls):
            if type(call) is BlockCall:
                self.has_blocks = True
                spread_through(call, self.wanted, self._select)
                selected.append(call)
            elif call.op.differentiable and not self.wanted.isdisjoint(_carriers(call)):
                self.wanted.update(filter(has_gradient, call.outputs))
                selected.append(call)
        return selected

    def add(self, tensor: Tensor, gradient: Gradient | None) -> None:
        """Add one term to the gradient of `tensor`."""
        if gradient is not None and tensor in self.wanted:
            if (earlier := self.sums.get(tensor)) is not None:
                gradient = running_sums.add_gradients(earlier, gradient)
            self.sums[tensor] = gradient

    def run(self) -> None:
        """Visit every call. Afterwards `sums` holds the gradients of the sources."""
        mode = current_mode()
        while self.calls:
            call = self.calls.pop()  # Letting go of it frees the forward values early.
            grads = list(map(self._take, call.outputs))
            if any(grad is not None for grad in grads) or self._has_gradients_inside(call):
                with mode.differentiating(call):
                    (call.op.backward or _apply_gradient_function)(call, grads, self)

    def _take(self, tensor: Tensor) -> Gradient | None:
        if tensor in self.stops:
            return None
        return self.sums.get(tensor) if tensor in self.sources else self.sums.pop(tensor, None)

    # A graph's branches and loops. `control_flow/` runs a pass of its own inside each block.

    def reached_in(self, block: Block, used: bool = True) -> list[Tensor]:
        """Return the tensors with a gradient that a block makes and, with `used`, that it uses."""
        found = [*block.parameters, *block.results * used]
        for call in self._select(block.calls):
            found += [*list(_carriers(call)) * used, *call.outputs]
            for inner in call.blocks if type(call) is BlockCall else ():
                found += self.reached_in(inner, used)
        return [tensor for tensor in dict.fromkeys(found) if tensor in self.wanted]

    def _has_gradients_inside(self, call: Call) -> bool:
        """In a second derivative, gradients also come from the first one's use of inner values."""
        blocks = call.blocks if type(call) is BlockCall else ()
        return any(x in self.sums for block in blocks for x in self.reached_in(block, used=False))

    def inside(self, block: Block) -> Self:
        """Return the pass for a block. It takes over the sums of the tensors inside."""
        inner = copy.copy(self)
        own = filter(block.graph.is_within_family, self.reached_in(block))
        inner.sums = {tensor: self.sums.pop(tensor) for tensor in own if tensor in self.sums}
        inner.calls, inner.is_in_block = self._select(block.calls), True
        return inner

    def note_kind(self, tensor: Tensor, term: Gradient, call: Call) -> None:
        """A sum is sparse, unless it has a dense term. And only a run may tell whether it has."""
        if isinstance(term, IndexedSlices):
            kind = _SPARSE
        elif call.op.gradient_function is pass_on:
            kind = self.kinds.get(call.output, _PERHAPS_DENSE)
        else:
            kind = _PERHAPS_DENSE if self.is_in_block or term.spec.optional else _DENSE
        self.kinds[tensor] = max(kind, self.kinds.get(tensor, kind))

    def keep_for_later(self, tensor: Tensor, gradient: Gradient) -> None:
        """Keep the sum for a tensor inside an earlier block, until the pass gets to that block."""
        if tensor not in self.sources:  # A source inside a block has no one gradient outside it.
            self.sums[tensor] = gradient


def has_gradient(tensor: Tensor) -> bool:
    """Tell whether the dtype can carry a gradient. Integers and booleans cannot."""
    return tensor.spec.dtype.is_floating or tensor.spec.dtype is dtypes.variant


def _carriers(call: Call) -> Sequence[Tensor]:
    """Return the inputs that a gradient can reach. One that only lends its shape is not."""
    if call.op.all_inputs_carry_gradients:
        return call.inputs
    pairs = zip(call.op.kinds(len(call.inputs)), call.inputs, strict=True)
    return [tensor for kind, tensor in pairs if kind.carries_gradient]


# One call's gradient

_is_ours = functools.lru_cache(1024)(is_ours)  # It is asked for every call.


def _apply_gradient_function(call: Call, grads: list[Any], backward: BackwardPass) -> None:
    function = call.op.gradient_function
    if function is None:
        problem = "has no gradient; register one with @op.gradient, or use stop_gradient"
        raise blame(call.op.name, LookupError(problem))
    inputs = call.inputs
    if function is not pass_on:
        call = call.segment.with_values(call) if type(call) is SegmentCall else call
        grads = [None if grad is None else grad.as_tensor() for grad in grads]
    elif isinstance(grads[0], IndexedSlices) and call.input in backward.sums:
        # One sum joins another. A graph's branch may have made it dense, so it must round as that.
        grads = [sum_into_first_rows(grads[0])]
    if len(grads) > 1 and len(given := [grad for grad in grads if grad is not None]) > 1:
        # The op takes its outputs' gradients together, so one that is absent must count as zeros.
        grads = [
            or_zeros(grad, output, *given) if grad is not None and grad.spec.optional else grad
            for grad, output in zip(grads, call.outputs, strict=True)
        ]
    if function is pass_on and call.attributes.get("boundary"):
        grads = [running_sums.map_rows(boundary, grads[0])]
    results = function(call, *grads)
    results = results if isinstance(results, (list, tuple)) else [results]
    fit = _fitted if _is_ours(function) and call.op is not custom_gradient_op else _checked
    for tensor, value, result in zip(inputs, call.inputs, results, strict=False):
        if tensor in backward.wanted:
            result = result() if callable(result) else result
            if result is not None:
                backward.add(tensor, term := fit(call.op.name, result, value))
                if backward.has_blocks:
                    backward.note_kind(tensor, term, call)


def _fitted(subject: str, gradient: TensorLike, tensor: Tensor) -> Gradient:
    """Return `gradient` as a tensor or as slices, and raise if it cannot be that of `tensor`."""
    dtype, sizes = tensor.spec.dtype.base_dtype, tensor.spec.shape
    if isinstance(gradient, Tensor) and gradient.spec[:2] == (dtype, sizes):
        return gradient
    if isinstance(gradient, IndexedSlices):
        gradient = map_parts(convert_to_tensor, gradient)
        if gradient.values.spec.optional:  # Its indices must be absent whenever its values are.
            gradient.indices = running_sums.along_with(gradient.indices, gradient.values)
        if gradient.dense_shape is None:
            gradient.dense_shape = shape(tensor)
    elif not isinstance(gradient, Tensor):
        gradient = convert_to_tensor(gradient, dtype)
    if gradient.spec.dtype is not dtype or not compatible(gradient.spec.shape, sizes):
        problem = f"a gradient of {gradient.dtype} {gradient.shape} does not fit {dtype} {sizes}"
        raise blame(subject, ValueError(problem))
    return gradient


def _checked(subject: str, gradient: TensorLike, tensor: Tensor) -> Gradient:
    """Like `_fitted`, for a gradient from the user, whose shape may be known only in a run."""
    gradient = _fitted(subject, gradient, tensor)
    if isinstance(gradient, IndexedSlices):  # The ops that take slices check that the rows fit.
        claimed = gradient.dense_shape.static_value()
        if claimed is not None and not compatible(tuple(claimed.tolist()), tensor.spec.shape):
            problem = f"slices of the dense_shape {claimed.tolist()} do not fit {tensor.shape}"
            raise blame(subject, ValueError(problem))
        return IndexedSlices(gradient.values, gradient.indices, shape(tensor))
    is_list = gradient.dtype is dtypes.variant
    return gradient if is_list else require_same_shape(gradient, tensor, name="gradient")


# From targets to sources


def differentiate(
    backward: BackwardPass,
    targets: Sequence[Tensor],
    upstream: Sequence[TensorLike | None] | None,
    sources: Sequence[Tensor],
    unconnected: str,
) -> list[Gradient | None]:
    """Run a pass from the sum of `targets`, weighted by `upstream`, and return the gradients."""
    if unconnected not in ("none", "zero"):
        raise blame("gradients", ValueError("unconnected_gradients is 'none' or 'zero'"))
    if upstream is not None and len(upstream) != len(targets):
        problem = f"got {len(upstream)} output gradients for {len(targets)} targets"
        raise blame("gradients", ValueError(problem))
    for target, weight in zip(targets, upstream or [None] * len(targets), strict=True):
        if target in backward.wanted:
            weight = 1 if weight is None else weight
            if isinstance(weight, (int, float)):
                seed = fill_like(target, value=weight, dtype=target.dtype.base_dtype, name="seed")
                backward.add(target, seed)
            else:
                backward.add(target, _checked("gradients", weight, target))
    backward.run()
    outcomes = current_mode().outcomes

    def result(source: Tensor) -> Gradient | None:
        if (total := backward.sums.get(source)) is None:
            return zeros_like(source) if unconnected == "zero" else None
        gradient = running_sums.made_present(total, source)
        if outcomes is not None:
            is_mixed = isinstance(total, Tensor) and backward.kinds.get(source) == _SPARSE
            zeroed = unconnected == "zero" and total.anchor.spec.optional
            outcome = Outcome(source, total.anchor.bare, zeroed, is_mixed)
            outcomes.setdefault(gradient.anchor.bare, []).append(outcome)
        return gradient

    return list(map(result, sources))


def as_anchor(subject: str, value: object) -> Tensor:
    """Return the tensor that stands for a source: itself, or a variable's handle."""
    if not isinstance(value, Operand):
        cause = (
            "does a function lack its `return`?"
            if value is None
            else "an array or a Python number has no gradient, so stay with tensors"
        )
        problem = f"needs tensors or variables, but got {reprlib.repr(value)}; {cause}"
        raise blame(subject, TypeError(problem))
    return value.anchor


def anchors_in(subject: str, structure: object) -> list[Tensor]:
    return [as_anchor(subject, leaf) for leaf in nest.flatten(structure)]


@with_short_traceback
def gradients(
    ys: Any,
    xs: Any,
    grad_ys: Any = None,
    name: str = "gradients",
    colocate_gradients_with_ops: bool = False,
    gate_gradients: bool = False,
    aggregation_method: int | None = None,
    stop_gradients: Any = None,
    unconnected_gradients: str = "none",
) -> list[Any]:
    """Return the gradient of the sum of `ys` for each of `xs`, or None where there is no path.

    `grad_ys` weights the sum, and tensors in `stop_gradients` count as constants. Eager mode keeps
    no history, so there, and in code for both modes, use a `GradientTape`.

    >>> x = mg.constant(3.0)
    >>> (slope,) = mg.gradients(x * x, [x])
    >>> print(mg.Session().run(slope))
    6.0
    """
    with name_scope(name, "gradients", [ys, xs]):
        targets, sources = anchors_in("gradients", ys), anchors_in("gradients", xs)
        stops = anchors_in("gradients", [] if stop_gradients is None else stop_gradients)
        calls = calls_of(current_mode().history(targets + sources))
        backward = BackwardPass(calls, sources, set(stops))
        several = isinstance(ys, (list, tuple)) or (isinstance(grad_ys, list) and len(grad_ys) == 1)
        upstream = None if grad_ys is None else list(grad_ys) if several else [grad_ys]
        return differentiate(backward, targets, upstream, sources, unconnected_gradients)


# What the backward pass is given for a graph's `cond` or loop: one call, with blocks of calls.


@dataclass(eq=False)
class Block:
    """A branch or a loop's body, as a tape or the graph itself has recorded it."""

    graph: Body | Any  # The subgraph that its ops went to or, if they ran at once, the mode.
    parameters: list[Tensor]  # The loop variables. A branch has none.
    calls: list[Call]
    results: list[Tensor]


@dataclass(eq=False, slots=True)
class BlockCall(Call):
    """`inputs` start the blocks' parameters, and `outputs` are the results of the last to run."""

    blocks: list[Block]


def spread_through(
    call: BlockCall, marked: set[Tensor], spread: Callable[[list[Call]], object]
) -> None:
    """Mark what depends on a `marked` tensor. `spread(calls)` does that for the calls of a block.

    A loop variable may come to depend on one in any turn, so this repeats until no more do.
    """

    def mark(pairs: Iterable[tuple[Tensor, Tensor]]) -> bool:
        new = {after for before, after in pairs if before in marked and after not in marked}
        marked.update(new)
        return bool(new)

    for block in call.blocks:
        mark(zip(call.inputs, block.parameters, strict=True))
        spread(block.calls)
        while mark(zip(block.results, block.parameters, strict=False)):
            spread(block.calls)
        mark(zip(block.parameters or block.results, call.outputs, strict=True))


def calls_of(operations: Iterable[Any]) -> list[Call]:
    """Return a graph's operations as the calls that a tape would have seen."""
    calls: list[Call] = []
    for operation in operations:
        if operation.op.is_control_flow:
            operation = operation.op.as_call(operation)
        elif any(x.copy_of is not None for x in operation.inputs):
            inputs = list(map(original, operation.inputs))
            operation = Call(operation.op, inputs, operation.attributes, operation.outputs)
        calls.append(operation)
    return calls


def original(tensor: Tensor) -> Tensor:
    """See through the tensor that brought a value out of a branch or a loop."""
    return tensor if tensor.copy_of is None else tensor.copy_of
