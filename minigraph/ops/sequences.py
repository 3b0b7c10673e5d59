"""Loops over the rows of tensors, built on `while_loop`."""

from collections.abc import Callable
from typing import Any

from minigraph import nest
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.dtypes import DTypeLike, as_dtype
from minigraph.core.errors import blame
from minigraph.core.scopes import control_dependencies, name_scope
from minigraph.core.spec import Spec
from minigraph.core.tensor import Tensor
from minigraph.ops.control_flow import while_loop
from minigraph.ops.identity import stop_gradient
from minigraph.ops.joining import concat
from minigraph.ops.linked_lists import (
    empty_list,
    from_list,
    has_items,
    pop,
    push,
    require_same_length,
    to_list,
)


def loop_over_rows(
    op: str,
    step: Callable[[Any, Any], tuple[Any, Any]],
    state: Any,
    elems: Any,
    outputs: Any,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """Do `state, output = step(state, row)` for each row; return the state and stacked outputs.

    `outputs` is nested as `output` is, and holds an `Output` for each tensor.
    """
    sequences = [convert_to_tensor(leaf) for leaf in nest.flatten(elems)]
    same_length, specs = require_same_length(*sequences), nest.flatten(outputs)
    rows = [x.spec.with_shape(x.spec.shape and x.spec.shape[1:]) for x in sequences]

    def turn(state: Any, unread: list[Tensor], written: list[Tensor]) -> Any:
        popped = [pop(items, item=spec) for items, spec in zip(unread, rows, strict=True)]
        state, output = step(state, nest.pack_sequence_as(elems, [row for row, _ in popped]))
        if nest.outline(output) != nest.outline(outputs):
            problem = (
                f"the function must return {nest.outline(outputs)}, not {nest.outline(output)}"
            )
            raise blame(op, ValueError(problem))
        items = [
            convert_to_tensor(x, preferred_dtype=s.dtype)
            for x, s in zip(nest.flatten(output), specs, strict=True)
        ]
        for spec, item in zip(specs, items, strict=True):
            if item.dtype is not spec.dtype:
                raise blame(
                    op, TypeError(f"the function must return {spec.dtype}, not {item.dtype}")
                )
            spec.shape = item.spec.shape
        return state, [rest for _, rest in popped], list(map(push, items, written))

    with control_dependencies([same_length]):
        start = (
            state,
            [to_list(x, reverse=reverse) for x in sequences],
            [empty_list() for _ in specs],
        )
    state, _, written = while_loop(lambda _, unread, __: has_items(unread[0]), turn, start)
    results = []
    for items, spec in zip(written, specs, strict=True):
        results.append(from_list(items, item=Spec(spec.dtype, spec.shape), reverse=not reverse))
        results[-1].set_shape(None if spec.shape is None else (sequences[0].shape[0], *spec.shape))
    return state, nest.pack_sequence_as(outputs, results)


class Output:
    """What is known of one output of a loop over rows. The first turn fills in its shape."""

    def __init__(self, dtype: DTypeLike, shape: Any = None) -> None:
        self.dtype, self.shape = as_dtype(dtype), shape


def _as_tensors(elems: Any) -> Any:
    return nest.map_structure(convert_to_tensor, elems)


def map_fn(
    fn: Callable[[Any], Any],
    elems: Any,
    dtype: Any = None,
    parallel_iterations: int | None = None,
    back_prop: bool = True,
    swap_memory: bool = False,
    infer_shape: bool = True,
    name: str | None = None,
) -> Any:
    """Stack `fn(row)` for each row of `elems`, a tensor or a nest of them.

    `dtype` gives the dtypes of the results, nested as they are, where those differ from `elems`.
    """
    with name_scope(name, "map", [elems]):
        elems = _as_tensors(elems)
        outputs = nest.map_structure(
            lambda x: Output(x.dtype if isinstance(x, Tensor) else x),
            elems if dtype is None else dtype,
        )
        _, results = loop_over_rows("map_fn", lambda _, row: ((), fn(row)), (), elems, outputs)
        return results if back_prop else nest.map_structure(stop_gradient, results)


def scan(
    fn: Callable[[Any, Any], Any],
    elems: Any,
    initializer: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    infer_shape: bool = True,
    reverse: bool = False,
    name: str | None = None,
) -> Any:
    """Do `state = fn(state, row)` for each row of `elems`, and stack all the states.

    Without an `initializer`, the first row is the first state.
    """

    def step(state: Any, row: Any) -> tuple[Any, Any]:
        state = fn(state, row)
        return state, state

    with name_scope(name, "scan", [elems, initializer]):
        elems = _as_tensors(elems)
        if initializer is None:
            state = nest.map_structure(lambda x: x[-1 if reverse else 0], elems)
            elems = nest.map_structure(lambda x: x[:-1] if reverse else x[1:], elems)
        else:
            state = _as_tensors(initializer)
        outputs = nest.map_structure(lambda x: Output(x.dtype, x.spec.shape), state)
        _, results = loop_over_rows("scan", step, state, elems, outputs, reverse)
        if initializer is None:
            pairs = zip(nest.flatten(state), nest.flatten(results), strict=True)
            joined = [
                concat([rest, first[None]] if reverse else [first[None], rest], 0)
                for first, rest in pairs
            ]
            results = nest.pack_sequence_as(results, joined)
        return results if back_prop else nest.map_structure(stop_gradient, results)
