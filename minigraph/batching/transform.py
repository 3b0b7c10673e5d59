"""The transform behind `vmap`: it takes ops on one example, and calls ops on the whole batch."""

import itertools
from collections.abc import Sequence
from typing import Any

from minigraph import nest
from minigraph.batching import paths
from minigraph.batching.batch import Batch
from minigraph.batching.looping import apply_to_each
from minigraph.batching.rules import rule_for
from minigraph.core import dtypes
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.errors import blame
from minigraph.core.kinds import LIKE
from minigraph.core.mode import NOTHING, Branch, LoopBody, LoopCondition, current_mode
from minigraph.core.op import Attributes, Effect, Op
from minigraph.core.slices import flatten_parts, pack_parts
from minigraph.core.spec import Shape, Spec
from minigraph.core.tensor import Tensor, registry
from minigraph.core.transform import dispatch_cond, dispatch_while_loop, transforming
from minigraph.listening import OnNewVariable
from minigraph.ops.absent import all_present
from minigraph.ops.array_elements import count_elements, new_elements
from minigraph.ops.control_flow import Diverging
from minigraph.ops.gathering import gather
from minigraph.ops.identity import identity
from minigraph.ops.linked_lists import empty_list, has_items, require_same_length
from minigraph.ops.reductions import reduce_sum
from minigraph.ops.shapes import rank_op, shape_op, size_op


class _MoreIsBatched(Exception):
    """A turn has made a loop variable differ between the examples, so record the loop again."""


class Batching(Diverging):
    def __init__(self, batch: Batch) -> None:
        self.batch = batch

    def apply(
        self, op: Op, inputs: Sequence[Tensor], attributes: Attributes, name: str | None
    ) -> Any:
        batch = self.batch
        if op.effects & Effect.WRITES:
            raise ValueError(
                "under vmap, a write to a variable has no meaning, since the examples have no "
                "order. Return the value and write it afterwards; call batch norm with "
                "training=False"
            )
        if op is registry["CustomGradient"]:
            return self._custom_gradient(op, inputs, **attributes)
        starts_batched = op.effects & Effect.RANDOM or op in (empty_list, new_elements)
        if not (starts_batched or any(map(batch.owns, inputs))):
            return op(*inputs, name=name, **attributes)
        if op is paths.guard:
            return self._guard(inputs, **attributes)
        if op in (has_items, count_elements, all_present):  # The examples agree on these.
            return op(*map(batch.unwrap, inputs))
        if op in (shape_op, size_op, rank_op, require_same_length):  # And on their shapes.
            return op(*map(batch.like_one, inputs), name=name, **attributes)
        specs = op.infer(op.specs_of(inputs), attributes)  # So errors speak of one example.
        listed = [specs] if isinstance(specs, Spec) else specs or []
        results = self._on_whole_batch(op, inputs, attributes, listed)
        if not listed:
            return results
        pairs = zip(nest.flatten(results), listed, strict=True)
        outputs = [batch.wrap(value, spec.shape) for value, spec in pairs]
        return outputs[0] if isinstance(specs, Spec) else outputs

    def _on_whole_batch(
        self, op: Op, inputs: Sequence[Tensor], attributes: Attributes, specs: list[Spec]
    ) -> Any:
        batch, rule = self.batch, rule_for(op)
        if rule and (results := rule(batch, op, *inputs, **attributes)) is not NotImplemented:
            return results
        pairs = zip(op.kinds(len(inputs)), inputs, strict=True)
        inputs = [batch.like_one(x) if kind is LIKE else x for kind, x in pairs]
        if any(map(batch.owns, inputs)) or op.effects & Effect.RANDOM or not specs:
            return apply_to_each(batch, op, inputs, attributes, specs)
        return [batch.stack(y) for y in nest.flatten(op(*inputs, **attributes))]

    def _guard(self, inputs: Sequence[Tensor], batch: Batch) -> Tensor:
        x, pred, sources = inputs
        value = self.batch.unwrap(x)
        if batch is not self.batch:  # It is for a `vmap` further out.
            return self.batch.wrap(paths.guard(value, pred, sources, batch=batch))
        return batch.wrap(gather(value, sources)) if batch.owns(x) else identity(x)

    def _custom_gradient(self, op: Op, inputs: Sequence[Tensor], count: int, backward: Any) -> Any:
        """The user's gradient is for one example too. What the examples share gets their sum."""
        batch, results, sources = self.batch, inputs[:count], inputs[count:]

        def for_source(x: Tensor, grad: Tensor | None) -> Tensor | None:
            grads = None if grad is None else batch.stack(grad)
            return grads if grads is None or batch.owns(x) else reduce_sum(grads, 0)

        def on_whole_batch(*upstream: Tensor) -> list[Tensor | None]:
            with transforming(self):
                pairs = zip(backward(*map(batch.wrap, upstream)), sources, strict=True)
                grads = [
                    None if grad is None else convert_to_tensor(grad, x.dtype.base_dtype)
                    for grad, x in pairs
                ]
            return list(map(for_source, sources, grads))

        values = *map(batch.stack, results), *map(batch.unwrap, sources)
        return list(map(batch.wrap, op(*values, count=count, backward=on_whole_batch)))

    # Control flow. `paths` has seen to it that all the examples agree on these conditions.

    plain_cond = staticmethod(paths.plain_cond)
    plain_while_loop = staticmethod(paths.plain_while_loop)

    def cond(self, pred: Tensor, true_fn: Branch, false_fn: Branch) -> Any:
        """Every result counts as batched: eager mode cannot know what the other branch gives."""
        batch, batched = self.batch, set[int]()

        def on_batched(function: Any, results: Any) -> Any:
            parts = enumerate(flatten_parts(results))
            return pack_parts(results, [function(y) if n in batched else y for n, y in parts])

        def stacked(results: Any) -> Any:
            parts = enumerate(flatten_parts(results))
            batched.update(n for n, y in parts if _is_data(y) or batch.owns(y))
            return on_batched(lambda y: batch.stack(y) if isinstance(y, Tensor) else y, results)

        results = dispatch_cond(pred, lambda: stacked(true_fn()), lambda: stacked(false_fn()))
        return on_batched(batch.wrap, results)

    def while_loop(
        self, condition: LoopCondition, body: LoopBody, state: list[Tensor], shapes: Sequence[Shape]
    ) -> list[Tensor]:
        """Floats count as batched from the start, and counters once a turn makes them differ."""
        batch, outside, again = self.batch, current_mode(), _MoreIsBatched()
        batched = [batch.owns(x) or x.dtype in dtypes.FLOATS for x in state]

        def wrap(values: list[Tensor]) -> list[Tensor]:
            return [batch.wrap(x) if flag else x for x, flag in zip(values, batched, strict=True)]

        def stack(state: list[Tensor]) -> list[Tensor]:
            return [batch.stack(x) if flag else x for x, flag in zip(state, batched, strict=True)]

        def turn(values: list[Tensor]) -> list[Tensor]:
            results, before = body(wrap(values)), list(batched)
            batched[:] = [flag or batch.owns(x) for x, flag in zip(results, before, strict=True)]
            if batched != before and current_mode() is not outside:
                raise again
            return stack(results)

        for attempt in itertools.count():
            sizes = [
                (batch.size, *shape) if flag and _is_data(x) and shape is not None else shape
                for x, flag, shape in zip(state, batched, shapes, strict=True)
            ]
            try:
                with OnNewVariable(outside.store, _refuse_variable) if attempt else NOTHING:
                    final = dispatch_while_loop(
                        lambda x: condition(wrap(x)), turn, stack(state), sizes
                    )
                break
            except _MoreIsBatched as error:
                if error is not again:
                    raise
        return wrap(final)


def _refuse_variable(variable: Any) -> None:
    problem = f"a graph records this loop's body twice, so make {variable.name} before the loop"
    raise blame("vmap", ValueError(problem))


def _is_data(x: Any) -> bool:
    return isinstance(x, Tensor) and x.dtype in dtypes.ELEMENTS
