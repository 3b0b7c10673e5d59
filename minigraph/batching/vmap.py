"""`vmap` itself: which axes of the arguments hold the examples, and where the results get them."""

import functools
import numbers
from collections.abc import Callable
from typing import Any

from minigraph import nest
from minigraph.batching.batch import Batch, rank_of
from minigraph.batching.transform import Batching
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.errors import blame
from minigraph.core.mode import use_mode_of
from minigraph.core.scopes import control_dependencies
from minigraph.core.tensor import Tensor
from minigraph.core.transform import transforming
from minigraph.ops.identity import identity
from minigraph.ops.linked_lists import require_same_length
from minigraph.ops.rules import positive_axis
from minigraph.ops.shapes import transpose


def vmap(f: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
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
    if not callable(f):
        raise blame("vmap", TypeError(f"needs a function, not {f!r}"))

    @functools.wraps(f, updated=())
    def mapped(*args: Any, **kwargs: Any) -> Any:
        leaves = nest.flatten([args, kwargs])
        axes = _axes_for("in_axes", in_axes, args) + _axes_for("in_axes", 0, kwargs)
        places = [n for n, x in enumerate(leaves) if x is not None and axes[n] is not None]
        with use_mode_of(leaves):
            values = _examples_first([leaves[n] for n in places], [axes[n] for n in places])
            batch = Batch(values[0])
            for place, value in zip(places, values, strict=True):
                leaves[place] = batch.wrap(value)
            args, kwargs = nest.pack_sequence_as([args, kwargs], leaves)
            with transforming(Batching(batch)):
                results = nest.map_structure(_as_result, f(*args, **kwargs))
            place_examples = functools.partial(_with_examples, batch)
            outputs = map(
                place_examples, nest.flatten(results), _axes_for("out_axes", out_axes, results)
            )
            return nest.pack_sequence_as(results, list(outputs))

    return mapped


def vectorized_map(fn: Callable[[Any], Any], elems: Any) -> Any:
    """Like `map_fn`, but on all the rows at once: TensorFlow's spelling of `vmap(fn)(elems)`."""
    return vmap(fn)(elems)


def _axes_for(argument: str, axes: Any, structure: Any) -> list[int | None]:
    """Return an axis for each leaf. One axis may stand for a whole part of the structure."""
    if axes is None or (isinstance(axes, numbers.Integral) and not isinstance(axes, bool)):
        return [None if axes is None else int(axes)] * len(nest.flatten(structure))
    if isinstance(axes, dict) and isinstance(structure, dict) and axes.keys() == structure.keys():
        parts = {key: _axes_for(argument, axes[key], structure[key]) for key in structure}
        return nest.flatten(parts)
    are_sequences = isinstance(axes, (list, tuple)) and isinstance(structure, (list, tuple))
    if are_sequences and len(axes) == len(structure):
        return nest.flatten(
            [_axes_for(argument, *pair) for pair in zip(axes, structure, strict=True)]
        )
    problem = f"{argument} must be an integer, None, or nested as {nest.outline(structure)}"
    raise blame("vmap", ValueError(f"{problem}, but is {axes!r}"))


def _examples_first(arguments: list[Any], axes: list[Any]) -> list[Tensor]:
    try:
        values = [convert_to_tensor(argument) for argument in arguments]
        if not values:
            raise ValueError("no argument holds examples, so their number is unknown")
        if any(value.spec.shape == () for value in values):
            raise ValueError(
                "a scalar has no axis to map over. Give None for it in in_axes; and note that a "
                "Python list counts as several arguments, so pass an array"
            )
        values = [_moved(value, axis, 0) for value, axis in zip(values, axes, strict=True)]
        if len(sizes := {value.shape.as_list()[0] for value in values} - {None}) > 1:
            raise ValueError(f"the arguments must hold equally many examples, not {sorted(sizes)}")
    except (TypeError, ValueError) as error:
        raise blame("vmap", error) from None
    if len(values) == 1:
        return values
    with control_dependencies([require_same_length(*values)]):  # For sizes that a run will tell.
        return list(map(identity, values))


def _as_result(leaf: Any) -> Any:
    """None, and an op that has no value, go back as they are."""
    return leaf if leaf is None or hasattr(leaf, "outputs") else convert_to_tensor(leaf)


def _with_examples(batch: Batch, result: Any, axis: int | None) -> Any:
    try:
        if axis is None and batch.owns(result):
            raise ValueError("out_axes is None for a result that is computed for each example")
        if axis is None or not isinstance(result, Tensor):
            return result
        value = batch.stack(result)
        if result.spec.shape is not None:
            value.set_shape((batch.size, *result.spec.shape))
        return _moved(value, 0, axis) if axis else value
    except ValueError as error:
        raise blame("vmap", error) from None


def _moved(value: Tensor, source: int, target: int) -> Tensor:
    order = list(range(rank := rank_of(value)))
    order.insert(positive_axis(target, rank), order.pop(positive_axis(source, rank)))
    return value if order == sorted(order) else transpose(value, order)
