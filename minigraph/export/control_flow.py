"""ONNX for branches and loops. Its subgraphs may use the values around them, as ours do."""

from typing import Any

import numpy as np

from minigraph.core import dtypes
from minigraph.core.spec import Spec
from minigraph.core.tensor import Tensor
from minigraph.export.writer import Rules, Writer
from minigraph.graph.control_flow import cond, loop
from minigraph.graph.plan import Plan
from minigraph.ops import containers
from minigraph.ops.containers import LinkedList

RULES = Rules()

_FLAG = Spec(dtypes.bool, ())


def _write(w: Writer, plan: Plan, arguments: list[Any]) -> list[str]:
    """Write a subplan's steps, and return the names of its results."""
    if any(x is None or w.spec(x).optional for x in plan.results):
        raise NotImplementedError("ONNX cannot hold the gradient of a branch or a loop")
    outer, step = w.values, w.step
    w.values = outer | dict(zip(plan.parameters, arguments, strict=True))
    w.write_steps(plan)
    w.step = step
    results, w.values = [w.node("Identity", x) for x in plan.results], outer
    return results


def _captured(w: Writer, tensors: tuple[Tensor, ...]) -> list[Any]:
    return [w.values.get(x, w.plan.constants.get(x)) for x in tensors]


@RULES(cond.cond_op)
def _cond(w: Writer, pred: Tensor, *captured: Tensor, true: Plan, false: Plan) -> Any:
    def branch(plan: Plan) -> Any:
        def write() -> list[Any]:
            names = _write(w, plan, _captured(w, captured))
            return list(map(w.described, names, map(w.spec, plan.results)))

        return w.subgraph([], write)

    branches = {"then_branch": branch(true), "else_branch": branch(false)}
    return [
        pred,
        *(w.node("If", pred, outputs=len(true.results), **branches) if true.results else []),
    ]


@RULES(loop.while_op)
def _loop(w: Writer, *inputs: Tensor, condition: Plan, body: Plan, count: int, saves: int) -> Any:
    """ONNX takes the condition for the first turn, and each turn gives it for the next."""
    if saves:
        raise NotImplementedError("ONNX cannot hold the gradient of a branch or a loop")
    variables, captured = body.parameters[:count], _captured(w, inputs[count:])
    items = [_item_dtype(body, x) if x.dtype is dtypes.variant else None for x in variables]

    def described(names: list[str]) -> list[Any]:
        return [
            w.onnx.helper.make_tensor_sequence_value_info(name, w.element_type(item), None)
            if item
            else w.described(name, w.spec(x))
            for name, x, item in zip(names, variables, items, strict=True)
        ]

    def turn() -> list[Any]:
        results = _write(w, body, [*state, *captured])
        (again,) = _write(w, condition, [*results, *captured])
        return [w.described(again, _FLAG), *described(results)]

    start = [
        _as_sequence(w, x, item) if item else x for x, item in zip(inputs, items, strict=False)
    ]
    (first,), state = _write(w, condition, [*start, *captured]), [w.fresh("state") for _ in start]
    counters = (
        w.described(w.fresh("turn"), Spec(dtypes.int64, ())),
        w.described(w.fresh("go"), _FLAG),
    )
    graph = w.subgraph([*counters, *described(state)], turn)
    return w.node("Loop", "", first, *start, outputs=count, body=graph)


# The lists of `scan` and `map_fn` become sequences, with the top item last.


def _item_dtype(body: Plan, items: Tensor) -> dtypes.DType:
    for step in body.steps:
        if items in step.inputs and step.op in (containers.push, containers.pop):
            return (step.input if step.op is containers.push else step.output).dtype
    raise NotImplementedError("it has a loop variable that is no tensor")


def _as_sequence(w: Writer, items: Tensor, dtype: dtypes.DType) -> Any:
    if not isinstance(known := w.plan.constants.get(items), LinkedList):
        return items
    if rows := list(known):
        return w.node("SplitToSequence", np.stack(rows[::-1]), keepdims=0)
    return w.node("SequenceEmpty", dtype=w.element_type(dtype))


def _upside_down(w: Writer, rows: Any) -> Any:
    return w.node("Slice", rows, [-1], [np.iinfo(np.int64).min], [0], [-1])


@RULES(containers.to_list)
def _to_list(w: Writer, x: Tensor, reverse: bool) -> Any:
    return w.node("SplitToSequence", x if reverse else _upside_down(w, x), keepdims=0)


@RULES(containers.from_list)
def _from_list(w: Writer, items: Tensor, item: Spec, reverse: bool) -> Any:
    rows = w.node("ConcatFromSequence", items, axis=0, new_axis=1)
    return rows if reverse else _upside_down(w, rows)


RULES[containers.has_items] = lambda w, items: w.node("Greater", w.node("SequenceLength", items), 0)
RULES[containers.push] = lambda w, item, items: w.node("SequenceInsert", items, item)
RULES[containers.pop] = lambda w, items, item: [
    w.node("SequenceAt", items, -1),
    w.node("SequenceErase", items),
]
