"""A tape is a transform that passes each op on, and keeps those that depend on what it watches."""

import functools
import math
import weakref
from collections.abc import Callable, Generator, Sequence
from typing import Any, Self

from minigraph import nest
from minigraph.core import transform
from minigraph.core.context import Binding, Closing, Result, block
from minigraph.core.errors import blame, with_short_traceback
from minigraph.core.mode import Branch, LoopBody, LoopCondition, Mode, current_mode
from minigraph.core.op import Attributes, Call, Op
from minigraph.core.scopes import name_scope
from minigraph.core.slices import flatten_parts
from minigraph.core.spec import Shape, compatible
from minigraph.core.tensor import Operand, Tensor, moments
from minigraph.core.transform import Transform, remove_transform, transforming, transforms
from minigraph.ops.constants import eye
from minigraph.ops.identity import identity_op
from minigraph.ops.joining import concat
from minigraph.ops.reductions import reduce_prod
from minigraph.ops.shapes import broadcast_like, reshape, shape
from minigraph.transforms import backward
from minigraph.transforms.backward import BackwardPass, Block, BlockCall, anchors_in, as_anchor
from minigraph.transforms.custom import tensors_in
from minigraph.transforms.running_sums import Gradient, note_missing
from minigraph.transforms.segments import KeptCall, begin_segment, end_segment, forget, kept
from minigraph.variables.variable import Variable


class GradientTape(Transform, Closing):
    """Records the ops of a `with` block, in either mode, so that they can be differentiated.

    It watches the trainable variables that the block uses, and whatever `watch` is given. Unless
    it is `persistent`, it answers one call of `gradient`, and then lets go of what it recorded.

    >>> with mg.eager_mode():
    ...     w = mg.Variable(3.0)
    ...     with mg.GradientTape() as tape:
    ...         loss = w * w
    ...     print(tape.gradient(loss, w).numpy())
    6.0
    """

    def __init__(self, persistent: bool = False, watch_accessed_variables: bool = True) -> None:
        self._persistent, self._watches_variables = persistent, watch_accessed_variables
        self._stopped_at = math.inf
        # The branches and loops of a graph that it is now inside: each one's start and parameters.
        self._open_blocks: list[tuple[int, list[Tensor]]] = []
        self.reset()

    def reset(self) -> None:
        """Forget everything recorded and watched."""
        self._calls: list[Call] = []
        self._tracked: set[Tensor] = set()
        self._variables: dict[Variable, None] = {}  # A set that keeps its order.
        self._used_up = False
        # For `recompute_grad`: the segments that have begun, and what they no longer keep alive.
        self._segments: list[Tensor] = []
        self._tracked_weakly: weakref.WeakSet[Tensor] | None = None

    def __enter__(self) -> Self:
        if self in transforms.get():
            raise blame("GradientTape", ValueError("this tape is already recording"))
        self.close = (recording := self._recording()).close
        try:
            return next(recording)
        except BaseException:
            recording.close()
            raise

    def _recording(self) -> Generator[Self, None, None]:
        self._stopped_at = math.inf
        with transforming(self):
            try:
                yield self
            finally:
                self._stopped_at = next(moments)

    @block
    def stop_recording(self) -> Generator[None, None, None]:
        """Leave the ops of an inner block off this tape."""
        if self not in transforms.get():
            raise blame("stop_recording", RuntimeError("this tape is not recording"))
        with Binding(transforms, tuple(each for each in transforms.get() if each is not self)):
            yield

    def watch(self, tensor: Any) -> None:
        """Record what depends on these tensors or variables from now on."""
        for leaf in nest.flatten(tensor):
            anchor = as_anchor("watch", leaf)
            is_late = self._open_blocks and anchor.bare.moment < self._open_blocks[-1][0]
            if is_late and current_mode().store.guards_gradients and not self.is_watching(leaf):
                problem = "a graph records a branch or loop once for all its runs; watch before it"
                raise blame("watch", ValueError(problem))
            self._tracked.add(anchor)
            if not isinstance(leaf, Tensor):
                self._variables[leaf] = None

    def watched_variables(self) -> tuple[Variable, ...]:
        """Return the watched variables, in the order in which they were made."""
        return tuple(sorted(self._variables, key=lambda variable: variable.number))

    def is_watching(self, x: Operand) -> bool:
        """Tell whether the tape would record an op on `x`."""
        is_trained = self._watches_variables and getattr(x, "trainable", False)
        return is_trained or self._tracks([x.anchor])

    def notice_value(self, x: Operand, user: str | None) -> None:
        is_guarded = user and x.dtype.is_floating and current_mode().store.guards_gradients
        if user and is_guarded and self.is_watching(x):
            problem = (
                "it takes the value of a tensor that a tape watches, so the result would have no "
                "gradient. Use minigraph's own op; or, if you only want the numbers, pass x.numpy()"
            )
            raise blame(user, TypeError(problem))

    def recorded_calls(self) -> list[Call] | None:
        """Return the calls of ops that the tape holds, in order, or None once it is used up."""
        return None if self._used_up else list(self._calls)

    def __repr__(self) -> str:
        state = "recording" if self in transforms.get() else "used" if self._used_up else "stopped"
        names = [variable.name for variable in self.watched_variables()]
        return f"<GradientTape, {state}: {len(self._calls)} ops, watching {names}>"

    # Recording

    def notice_variable(self, variable: Variable) -> None:
        if variable.trainable and self._watches_variables:
            self._tracked.add(variable.anchor)
            self._variables[variable] = None

    def apply(
        self, op: Op, inputs: Sequence[Tensor], attributes: Attributes, name: str | None
    ) -> Any:
        result = op(*inputs, name=name, **attributes)
        self.record(op, inputs, attributes, result)
        return result

    def record(self, op: Op, inputs: Sequence[Tensor], attributes: Attributes, result: Any) -> None:
        """Keep a call if it depends on something watched, or may yet turn out to be needed."""
        outputs = [result] if isinstance(result, Tensor) else result
        if not isinstance(outputs, list):
            return
        if op is begin_segment:
            self._segments.append(result)
            attributes = attributes | {"below": transforms.get()}
        if op.differentiable and self._tracks(inputs):
            self._tracked.update(outputs)
        elif not (self._open_blocks and op.differentiable) and (not self._segments or op.effects):
            return
        self._calls.append(Call(op, inputs, attributes, tuple(outputs)))
        if op is end_segment and inputs[1] in self._segments:
            self._segments.remove(inputs[1])
            if not self._open_blocks:  # A graph's tensors hold no memory.
                forgotten = self._tracked.intersection(forget(self._calls, inputs[1]))
                self._tracked -= forgotten
                self._tracked_weakly = self._tracked_weakly or weakref.WeakSet()
                self._tracked_weakly |= forgotten

    def _tracks(self, tensors: Sequence[Tensor]) -> bool:
        if not self._tracked.isdisjoint(tensors):
            return True
        return self._tracked_weakly is not None and not self._tracked_weakly.isdisjoint(tensors)

    # Differentiating

    @with_short_traceback
    def gradient(
        self,
        target: Any,
        sources: Any,
        output_gradients: Any = None,
        unconnected_gradients: str = "none",
    ) -> Any:
        """Return the gradients of the sum of `target`, nested as `sources` is.

        A source that the target does not depend on, or that was not watched, gets None.
        """
        targets = anchors_in("GradientTape", target)
        calls, watched, anchors = self._hand_over(targets, sources)
        is_weighted = output_gradients is not None
        upstream = nest.flatten(output_gradients) if is_weighted else [None] * len(targets)
        work = _backward_pass(unconnected_gradients)
        results = current_mode().run_backward(work, calls, watched, targets, upstream, anchors)
        for anchor, result in zip(anchors, results, strict=True):
            if result is None:
                note_missing(anchor, anchor in set(watched) and backward.has_gradient(anchor))
        by_source = dict(zip(anchors, results, strict=True))  # One listed twice gets one object.
        return nest.pack_sequence_as(sources, list(map(by_source.get, anchors)))

    def jacobian(
        self,
        target: Tensor,
        sources: Any,
        unconnected_gradients: str = "none",
        parallel_iterations: int | None = None,
        experimental_use_pfor: bool = True,
    ) -> Any:
        """Return the slope of each element of `target` along each element of each source.

        The results are nested as `sources` is, and have the shape `target.shape + source.shape`.
        """
        target = as_anchor("GradientTape.jacobian", target)
        calls, watched, anchors = self._hand_over([target], sources)
        results = jacobians(BackwardPass(calls, watched), target, anchors, unconnected_gradients)
        return nest.pack_sequence_as(sources, results)

    def batch_jacobian(
        self,
        target: Tensor,
        source: Operand,
        unconnected_gradients: str = "none",
        parallel_iterations: int | None = None,
        experimental_use_pfor: bool = True,
    ) -> Tensor | Any:
        """Return the Jacobian of `target[i]` along `source[i]` for each `i`, stacked.

        `target[i]` must not depend on the other rows of `source`.
        """
        subject = "GradientTape.batch_jacobian"
        target, source = as_anchor(subject, target), as_anchor(subject, source)
        calls, watched, sources = self._hand_over([target], source)
        shapes = target.spec.shape, source.spec.shape
        if () in shapes or not compatible(*[sizes and sizes[:1] for sizes in shapes]):
            problem = "needs one batch size in the target and the source, but they are {} and {}"
            raise blame("batch_jacobian", ValueError(problem.format(*shapes)))
        return jacobians(BackwardPass(calls, watched), target, sources, unconnected_gradients, 1)[0]

    def _hand_over(self, targets: list[Tensor], sources: object) -> tuple[list[Any], ...]:
        """Return the calls for a backward pass, the watched ones among the sources, and all."""
        if self._used_up:
            problem = "this tape has been used; for several gradients, pass persistent=True"
            raise blame("GradientTape", RuntimeError(problem))
        anchors = anchors_in("GradientTape", sources)
        if current_mode().store.guards_gradients:
            self._require_history(targets, anchors)
        watched = [x for x in anchors if x in self._tracked or self._tracks([x])]
        calls = list(self._calls) if self._persistent else self._calls
        if not self._persistent:
            remove_transform(self)
            self._calls, self._tracked, self._used_up = [], set(), True
        return calls, watched, anchors

    def _require_history(self, targets: list[Tensor], sources: list[Tensor]) -> None:
        """Refuse targets whose gradient would lack a part that the tape cannot see."""
        if any(y.bare.moment > self._stopped_at and not self._tracks([y]) for y in targets):
            problem = "the target was computed after the tape's block; move that line into it"
            raise blame("GradientTape", ValueError(problem))
        for start, parameters in self._open_blocks:
            is_carried = not BackwardPass(self._calls, parameters).wanted.isdisjoint(targets)
            if is_carried and any(x.bare.moment < start for x in sources):
                problem = (
                    "the target depends on a loop's earlier turns, and a graph records only one. "
                    "Ask for the gradient after the loop, or open a tape inside its body"
                )
                raise blame("GradientTape", ValueError(problem))

    # Branches and loops. Eagerly, their calls stay on the tape like any others. In a graph, where
    # they may run any number of times, the calls of each branch or body become a block.

    def cond(self, pred: Tensor, true_fn: Branch, false_fn: Branch) -> Any:
        outside, blocks = current_mode(), []

        def branch(function: Callable[[], Result]) -> Result:
            results, recorded = self._run_block(outside, [], function)
            blocks.append(recorded)
            return results

        results = transform.dispatch_cond(pred, lambda: branch(true_fn), lambda: branch(false_fn))
        self._end_blocks([], blocks, tensors_in(flatten_parts(results)))
        return results

    def while_loop(
        self, condition: LoopCondition, body: LoopBody, state: list[Tensor], shapes: Sequence[Shape]
    ) -> list[Tensor]:
        outside = current_mode()
        latest = Block(outside, [], [], state)

        def holds(values: list[Tensor]) -> Tensor:
            return self._run_block(outside, values, lambda: condition(values))[0]

        def turn(values: list[Tensor]) -> list[Tensor]:
            nonlocal latest
            if current_mode() is outside:
                self._link(latest.results, values)
            else:
                pairs = zip(state, values, strict=True)
                self._tracked.update(y for x, y in pairs if self._tracks([x]))
            results, latest = self._run_block(outside, values, lambda: body(values))
            return results

        final = transform.dispatch_while_loop(holds, turn, state, shapes)
        self._end_blocks(state, [latest], final)
        return final

    def _run_block(
        self, outside: Mode, parameters: list[Tensor], function: Callable[[], Result]
    ) -> tuple[Result, Block]:
        graph, start = current_mode(), len(self._calls)
        is_subgraph = graph is not outside
        if is_subgraph:
            began = parameters[0].bare.moment if parameters else next(moments)
            self._open_blocks.append((began, parameters))
        try:
            results = function()
        finally:
            if is_subgraph:
                self._open_blocks.pop()
            calls = self._calls[start:]
            if is_subgraph or self._segments:
                self._calls[start:] = [] if is_subgraph else map(kept, calls)
        return results, Block(graph, parameters, calls, tensors_in(flatten_parts(results)))

    def _end_blocks(self, start: list[Tensor], blocks: list[Block], final: list[Tensor]) -> None:
        if blocks[0].graph is current_mode():
            return self._link(blocks[0].results, final)
        self._calls.append(BlockCall(blocks[0].graph.owner.op, start, {}, final, blocks))
        self._track_through(self._calls[-1:])
        if not self._open_blocks:
            self._calls[-1:] = self._without_untracked(self._calls[-1:])

    def _track_through(self, calls: Sequence[Call]) -> None:
        """A call in a loop may depend on something watched only from the second turn on."""
        for call in calls:
            if isinstance(call, BlockCall):
                backward.spread_through(call, self._tracked, self._track_through)
            elif call.op.differentiable and self._tracks(call.inputs):
                self._tracked.update(call.outputs)

    def _without_untracked(self, calls: Sequence[Call]) -> list[Call]:
        """So a block has kept all its calls until now. Leave those that eager mode would have."""
        in_segment = any(call.op is begin_segment for call in calls)
        for inner in (b for call in calls if isinstance(call, BlockCall) for b in call.blocks):
            inner.calls = self._without_untracked(inner.calls)
        return [
            c for c in calls if isinstance(c, BlockCall) or in_segment or self._tracks(c.inputs)
        ]

    def _link(self, old: Sequence[Tensor], new: Sequence[Tensor]) -> None:
        """A transform below, such as `vmap`, may hand on new tensors in the place of results."""
        for x, y in zip(old, new, strict=True):
            if x is not y and self._tracks([x]):
                self._tracked.add(y)
                self._calls.append(KeptCall(identity_op, [x], {}, [y]))


@functools.cache
def _backward_pass(unconnected: str) -> Callable[..., list[Gradient | None]]:
    def run(calls: list[Call], *tensors: list[Any]) -> list[Gradient | None]:
        watched, targets, upstream, sources = tensors
        back = BackwardPass(calls, watched)
        calls.clear()  # The pass lets go of each call as soon as it can.
        with name_scope("gradients", values=targets):
            return backward.differentiate(back, targets, upstream, sources, unconnected)

    return run


def jacobians(
    back: BackwardPass, target: Tensor, sources: Sequence[Tensor], unconnected: str, axis: int = 0
) -> list[Tensor | None]:
    """Return, for each source, the slopes in the shape `target.shape + source.shape[axis:]`.

    A backward pass gives one row of a Jacobian, so `vmap` makes it give all the rows at once. Axes
    before `axis` hold examples that do not affect each other, so one pass gives a row for them all.
    """
    from minigraph.transforms.vmap import vmap  # A program that only trains never loads it.

    def example(x: Tensor) -> Tensor:
        return shape(x)[axis:] if axis else shape(x)

    def row(unit: Tensor) -> list[Gradient | None]:
        weight = reshape(unit, sizes)
        weight = broadcast_like(weight, target) if axis else weight
        return backward.differentiate(back, [target], [weight], sources, unconnected)

    with name_scope("batch_jacobian" if axis else "jacobian", values=[target]):
        sizes = example(target)
        rows = vmap(row, out_axes=axis)(eye(reduce_prod(sizes), dtype=target.dtype))
        return [
            None if slopes is None else reshape(slopes, concat([shape(target), example(source)], 0))
            for slopes, source in zip(rows, sources, strict=True)
        ]
