"""ONNX for branches and loops. Its subgraphs may use the values around them, as ours do."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from minigraph.core import dtypes
from minigraph.core.dtypes import DType
from minigraph.core.spec import Spec
from minigraph.core.tensor import Tensor
from minigraph.export.writer import RULES, Value, constant, current_writer, element_type, node, wide
from minigraph.graph.control_flow.cond import cond_op
from minigraph.graph.control_flow.loop import while_op
from minigraph.graph.plan import Plan
from minigraph.ops.containers import from_list, has_items, pop, push, to_list


def choose(pred: Value, gives: list[DType], *branches: Callable[[], list[Value]]) -> list[Value]:
    """Add two branches, whose results have the dtypes in `gives`."""
    writer = current_writer.get()
    true, false = (writer.graph([], branch) for branch in branches)
    return writer.add("If", [pred], gives, then_branch=true, else_branch=false) if gives else []


@RULES(cond_op)
def _cond(pred: Value, *captured: Value, true: Plan, false: Plan) -> list[Value]:
    branches = [partial(current_writer.get().write, plan, captured) for plan in (true, false)]
    return [pred, *choose(pred, [y.dtype.base_dtype for y in true.results], *branches)]


def repeat(
    condition: Callable[..., Value], body: Callable[..., list[Value]], start: list[Value]
) -> list[Value]:
    """Add a loop. ONNX takes the condition for the first turn, and each gives it for the next."""
    writer = current_writer.get()
    counters = [Value(writer.names.unique("turn"), t, ()) for t in (dtypes.int64, dtypes.bool)]
    state = [Value(writer.names.unique("state"), x.dtype) for x in start]

    def turn() -> list[Value]:
        results = body(*state)
        return [node("Squeeze", condition(*results)), *results]

    inputs = [Value("", dtypes.int64), node("Squeeze", condition(*start)), *start]
    graph = writer.graph([*counters, *state], turn)
    return writer.add("Loop", inputs, [x.dtype for x in start], body=graph)


@RULES(while_op)
def _loop(*inputs: Value, condition: Plan, body: Plan, count: int, saves: int) -> list[Value]:
    if saves:
        raise NotImplementedError("ONNX cannot hold the gradient of a branch or a loop")
    writer, start, captured = current_writer.get(), list(inputs[:count]), inputs[count:]
    for number, x in enumerate(writer.steps[-1].inputs[:count]):
        if x.dtype is dtypes.variant and x in body.constants:
            start[number] = _sequence(body, x, body.parameters[number])
    return repeat(
        lambda *state: writer.write(condition, [*state, *captured])[0],
        lambda *state: writer.write(body, [*state, *captured]),
        start,
    )


# The lists of `scan` and `map_fn` become sequences of widened items, with the top one last.


def _as_list(sequence: Value) -> Value:
    return replace(sequence, dtype=dtypes.variant)


def _sequence(body: Plan, first: Tensor, variable: Tensor) -> Value:
    """Return the constant list that a loop starts with. Only its use tells an empty one's dtype."""
    for step in body.steps:
        if variable in step.inputs and step.op in (push, pop):
            dtype = wide((step.input if step.op is push else step.output).dtype)
            if rows := list(body.constants[first]):
                return _to_list(constant(np.stack(rows), dtype), False)
            return _as_list(node("SequenceEmpty", dtype=element_type(dtype)))
    raise NotImplementedError("it has a loop variable that is no tensor")


@RULES(to_list)
def _to_list(x: Value, reverse: bool) -> Value:
    return _as_list(node("SplitToSequence", (x if reverse else x.flipped(0)).widened(), keepdims=0))


@RULES(from_list)
def _from_list(items: Value, item: Spec, reverse: bool) -> Value:
    """ONNX cannot join no rows. So one more is joined and cut off: the first again, or a blank."""
    blank = node("Expand", constant(0, wide(item.dtype)), [size or 0 for size in item.shape or ()])
    spare = node("SequenceAt", node("SequenceInsert", items, blank), constant(0))
    rows = node("ConcatFromSequence", node("SequenceInsert", items, spare), axis=0, new_axis=1)
    rows = node("Slice", replace(rows, dtype=blank.dtype), [0], [-1])
    return rows if reverse else rows.flipped(0)


@RULES(pop)
def _pop(items: Value, item: Spec) -> list[Value]:
    top = replace(node("SequenceAt", items, constant(-1)), dtype=wide(item.dtype))
    return [top, node("SequenceErase", items)]


RULES[has_items] = lambda items: node("SequenceLength", items) > 0
RULES[push] = lambda item, items: node("SequenceInsert", items, item.widened())
