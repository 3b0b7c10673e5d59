"""`vmap`: running a function for one example on a whole batch of them.

The function gets tensors that look like one example (`batch.py`). The transform `Batching` gets
each op that it calls on those, and calls ops on the whole batch instead (`batching_rules.py`).
"""

import functools
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Protocol

from minigraph import nest
from minigraph.core import dtypes
from minigraph.core.annotations import Integer
from minigraph.core.context import Result
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.errors import blame, blaming
from minigraph.core.mode import Branch, LoopBody, LoopCondition, current_mode, use_mode_of
from minigraph.core.op import Attributes, Call, Effect, Op
from minigraph.core.scopes import control_dependencies
from minigraph.core.slices import flatten_parts, pack_parts
from minigraph.core.spec import Shape, Spec
from minigraph.core.store import OnNewVariable
from minigraph.core.tensor import Tensor, TensorLike
from minigraph.core.transform import dispatch_cond, dispatch_while_loop, transforming
from minigraph.ops import containers
from minigraph.ops.containers import all_present, count_elements, has_items, require_same_length
from minigraph.ops.control_flow import Diverging
from minigraph.ops.gathering import gather
from minigraph.ops.identity import identity
from minigraph.ops.reductions import reduce_sum
from minigraph.ops.shapes import rank_op, shape_op, size_op
from minigraph.transforms import batching_paths
from minigraph.transforms.batch import Batch, Leaf, move_axis
from minigraph.transforms.batching_rules import apply_to_batch
from minigraph.transforms.custom import Backward, custom_gradient_op, require_function
from minigraph.variables.variable import Variable


class _Dataclass(Protocol):
    __dataclass_fields__: ClassVar[dict[str, object]]


Axes = Integer | Sequence["Axes"] | Mapping[Any, "Axes"] | _Dataclass | None
_NEW_LISTS = containers.empty_list, containers.new_elements


def vmap(f: Callable[..., Any], in_axes: Axes = 0, out_axes: Axes = 0) -> Callable[..., Any]:
    """Return a function that gives what `f` gives for each example, stacked, without a loop.

    `in_axes` says along which axis the arguments hold the examples, with None for an argument that
    they share: one value for all, or a tuple with one for each, which may be nested as far as the
    argument is. Keyword arguments hold them along axis 0. `out_axes` does the same for the results.

        dots = vmap(lambda a, b: reduce_sum(a * b), in_axes=(0, None))(rows, vector)

    A random op gives each example its own numbers. A write to a variable is refused.

    >>> with mg.eager_mode():
    ...     print(mg.vmap(mg.reduce_sum)(mg.constant([[1, 2], [3, 4]])).numpy())
    [3 7]
    """

    @functools.wraps(require_function("vmap", f), updated=())
    def mapped(*args: object, **kwargs: object) -> object:
        leaves, shared = nest.flatten([args, kwargs]), nest.settings([args, kwargs])
        axes = _axes_for("in_axes", in_axes, args) + _axes_for("in_axes", 0, kwargs)
        given = [n for n, x in enumerate(leaves) if x is not None and not shared[n]]
        places = {n: axis for n in given if (axis := axes[n]) is not None}
        with use_mode_of(leaves):
            values = _examples_first([leaves[n] for n in places], list(places.values()))
            batch = Batch(values[0])
            for place, value in zip(places, values, strict=True):
                leaves[place] = batch.wrap(value)
            args, kwargs = nest.pack_sequence_as([args, kwargs], leaves)
            with transforming(Batching(batch)):
                results = f(*args, **kwargs)
                leaves = list(map(_as_result, nest.flatten(results), nest.settings(results)))
            pairs = zip(leaves, _axes_for("out_axes", out_axes, results), strict=True)
            return nest.pack_sequence_as(results, [_with_examples(batch, *pair) for pair in pairs])

    return mapped


def vectorized_map(fn: Callable[[Any], Any], elems: Any) -> Any:
    """Like `map_fn`, but on all the rows at once: TensorFlow's spelling of `vmap(fn)(elems)`."""
    return vmap(fn)(elems)


def _axes_for(argument: str, axes: Axes, structure: object) -> list[int | None]:
    """Return an axis for each leaf. One axis may stand for a whole part of the structure."""
    if axes is None or (isinstance(axes, numbers.Integral) and not isinstance(axes, bool)):
        return [None if axes is None else int(axes)] * len(nest.flatten(structure))
    parts, given = nest.branches(structure), nest.branches(axes)
    if hasattr(axes, "__dataclass_fields__"):  # A None in it may look like a static field.
        given = {name: getattr(axes, name) for name in parts if hasattr(axes, name)}
    if parts.keys() == given.keys() and (parts or not nest.flatten([axes, structure])):
        return [axis for key in parts for axis in _axes_for(argument, given[key], parts[key])]
    problem = f"{argument} must be an integer, None, or nested as {nest.outline(structure)}"
    raise blame("vmap", ValueError(f"{problem}, but is {axes!r}"))


def _examples_first(arguments: list[TensorLike], axes: list[int]) -> list[Tensor]:
    with blaming("vmap"):
        values = [convert_to_tensor(argument) for argument in arguments]
        if not values:
            raise ValueError("no argument holds examples, so their number is unknown")
        if any(value.spec.shape == () for value in values):
            raise ValueError(
                "a scalar has no axis to map over. Give None for it in in_axes; and note that a "
                "Python list counts as several arguments, so pass an array"
            )
        values = [move_axis(value, axis, 0) for value, axis in zip(values, axes, strict=True)]
        if len(sizes := {value.shape.as_list()[0] for value in values} - {None}) > 1:
            raise ValueError(f"the arguments must hold equally many examples, not {sorted(sizes)}")
    if len(values) == 1:
        return values
    with control_dependencies([require_same_length(*values)]):  # For sizes that a run will tell.
        return list(map(identity, values))


def _as_result(leaf: Any, setting: object) -> Leaf:
    """None, a dataclass's setting, and an op that has no value, go back as they are."""
    return leaf if leaf is None or setting or isinstance(leaf, Call) else convert_to_tensor(leaf)


def _with_examples(batch: Batch, result: Leaf, axis: int | None) -> Leaf:
    with blaming("vmap"):
        if axis is None and batch.owns(result):
            raise ValueError("out_axes is None for a result that is computed for each example")
        if axis is None or not isinstance(result, Tensor):
            return result
        value = batch.stack(result)
        if result.spec.shape is not None:
            value.set_shape((batch.size, *result.spec.shape))
        return move_axis(value, 0, axis) if axis else value


class Batching(Diverging):
    """Takes ops on one example, and calls ops on the whole batch."""

    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self._unrepeatable = 0  # How many ops have called Python, or read a dataset.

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
        if op.effects & Effect.EXTERNAL and not op.differentiable:
            self._unrepeatable += 1
        if op is custom_gradient_op:
            return self._custom_gradient(inputs, **attributes)
        starts_batched = op.effects & Effect.RANDOM or op in _NEW_LISTS
        if not (starts_batched or batch.owns_any(inputs)):
            return op(*inputs, name=name, **attributes)
        if op is batching_paths.guard:
            return self._guard(inputs, **attributes)
        if op in (has_items, count_elements, all_present):  # The examples agree on these.
            return op(*map(batch.unwrap, inputs))
        if op in (shape_op, size_op, rank_op, require_same_length):  # And on their shapes.
            return op(*map(batch.like_one, inputs), name=name, **attributes)
        specs = op.infer(op.specs_of(inputs), attributes)  # So errors speak of one example.
        listed = [specs] if isinstance(specs, Spec) else specs or []
        results = apply_to_batch(batch, op, inputs, attributes, listed)
        if not listed:
            return results
        pairs = zip(nest.flatten(results), listed, strict=True)
        outputs = [batch.wrap(value, spec.shape) for value, spec in pairs]
        return outputs[0] if isinstance(specs, Spec) else outputs

    def _guard(self, inputs: Sequence[Tensor], batch: Batch) -> Tensor:
        x, pred, sources = inputs
        value = self.batch.unwrap(x)
        if batch is not self.batch:  # It is for a `vmap` further out.
            return self.batch.wrap(batching_paths.guard(value, pred, sources, batch=batch))
        return batch.wrap(gather(value, sources)) if batch.owns(x) else identity(x)

    def _custom_gradient(
        self, inputs: Sequence[Tensor], count: int, backward: Backward
    ) -> list[Tensor]:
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
        outputs = custom_gradient_op(*values, count=count, backward=on_whole_batch)
        return list(map(batch.wrap, outputs))

    # Control flow. `batching_paths.py` sees to it that all the examples agree on the conditions.

    plain_cond = staticmethod(batching_paths.plain_cond)
    plain_while_loop = staticmethod(batching_paths.plain_while_loop)

    def cond(self, pred: Tensor, true_fn: Branch, false_fn: Branch) -> Any:
        """Every result counts as batched: eager mode cannot know what the other branch gives."""
        batch, batched = self.batch, set[int]()

        def stacked(results: Result) -> Result:
            parts = flatten_parts(results)
            batched.update(n for n, y in enumerate(parts) if _is_data(y) or batch.owns(y))
            return pack_parts(results, _map_at(batched, batch.stack, parts))

        results = dispatch_cond(pred, lambda: stacked(true_fn()), lambda: stacked(false_fn()))
        return pack_parts(results, _map_at(batched, batch.wrap, flatten_parts(results)))

    def while_loop(
        self, condition: LoopCondition, body: LoopBody, state: list[Tensor], shapes: Sequence[Shape]
    ) -> list[Tensor]:
        """Floats count as batched from the start. So does an integer that a turn makes differ.

        Only a turn can show that, so a graph records it again, and eager mode runs it again.
        """
        batch, outside, unrepeatable = self.batch, current_mode(), self._unrepeatable
        batched = {n for n, x in enumerate(state) if batch.owns(x) or x.dtype in dtypes.FLOATS}
        wrap = functools.partial(_map_at, batched, batch.wrap)
        stack = functools.partial(_map_at, batched, batch.stack)

        def turn(values: list[Tensor]) -> list[Tensor]:
            results = body(wrap(values))
            more = [n for n, x in enumerate(results) if batch.owns(x) and n not in batched]
            batched.update(more)
            has_run, integers = current_mode() is outside, [n for n in more if _is_data(results[n])]
            if integers or (more and not has_run):
                places = integers if self._unrepeatable == unrepeatable else []
                raise batching_paths.StartAgain(batch, places, has_run)
            return stack(results)

        def loop() -> list[Tensor]:
            sizes = [
                (batch.size, *dims) if n in batched and _is_data(x) and dims is not None else dims
                for n, (x, dims) in enumerate(zip(state, shapes, strict=True))
            ]
            try:
                return dispatch_while_loop(lambda x: condition(wrap(x)), turn, stack(state), sizes)
            except batching_paths.StartAgain as again:
                if again.batch is not batch or again.has_run:  # Tapes above must start again too.
                    raise
            with OnNewVariable(outside.store, _refuse_variable):
                return loop()

        return wrap(loop())


def _map_at(places: set[int], function: Callable[..., Tensor], xs: list[Tensor]) -> list[Tensor]:
    """Apply `function` to the tensors at some places. A branch may give an op there instead."""
    return [function(x) if n in places and isinstance(x, Tensor) else x for n, x in enumerate(xs)]


def _refuse_variable(variable: Variable) -> None:
    problem = f"a graph records this loop's body twice, so make {variable.name} before the loop"
    raise blame("vmap", ValueError(problem))


def _is_data(x: Leaf) -> bool:
    return isinstance(x, Tensor) and x.dtype in dtypes.ELEMENTS
