"""What goes into a picture: the ops of a graph or a tape, and perhaps their values."""

import warnings
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from minigraph import GradientTape, Operation, Session, Tensor
from minigraph.core.resources import Cell
from minigraph.debug import digraph as digraphs
from minigraph.debug.digraph import TIMES, Digraph, digraph_of, fold
from minigraph.debug.dry_run import DryRun, Gradients
from minigraph.debug.linting import findings_in
from minigraph.debug.picture import Drawing, Picture
from minigraph.debug.subject import Subject, examine, with_nested
from minigraph.debug.taped import Taped
from minigraph.extend import Array, blame, user_location
from minigraph.graph.control_flow.cond import cond_op
from minigraph.graph.control_flow.loop import while_op
from minigraph.ops.identity import const

MOST_BOXES = 500  # Beyond that, Graphviz may take minutes.
MOST_OPS_OF_A_TAPE = 200  # Nothing folds them, and the backward pass doubles them.
MOST_OPS_WITH_VALUES = 100
_MOST_ROWS = _MOST_COLUMNS = 4  # Of an array that is shown whole.


def draw(
    target: Any,
    /,
    *args: Any,
    depth: int | None = None,
    expand: Collection[str] | str = (),
    **kwargs: Any,
) -> Picture:
    """Return a picture of the ops that fetches or a `function` would run, or that a tape holds.

    Name scopes fold into boxes: at `depth` levels, or so that the picture fits a screen. The
    scopes, loops and conds in `expand` are opened besides. Constants are left out, the backward
    pass is orange, and `lint`'s findings are marked in red.

    `draw(tape, loss)` adds the backward pass of `loss`, and does not use the tape up. Keywords name
    a tape's tensors, as in `draw(tape, loss, x=x)`.
    """
    if isinstance(target, GradientTape):
        if depth is not None or expand:
            problem = "a tape has no scopes or bodies to open, so it takes no `depth` or `expand`"
            raise blame("draw", ValueError(problem))
        taped = Taped("draw", target, args, kwargs, MOST_OPS_OF_A_TAPE)
        if taped.loss is not None:
            taped.add_backward_pass(taped.loss)
        _drop_constants(taped.digraph)
        return Drawing(taped.digraph).finish()
    subject = examine(target, args, kwargs)
    digraph = digraph_of(subject)
    asked = digraphs.open_as_asked(digraph, depth, [expand] if isinstance(expand, str) else expand)
    _drop_constants(digraph)
    _mark_findings(digraph, subject)
    boxes = fold(digraph, depth, asked)
    if len(boxes) > MOST_BOXES:
        problem = f"draw: laying out {len(boxes):,} boxes may take minutes; fold them with depth="
        warnings.warn_explicit(f"{problem} and name scopes", UserWarning, *user_location())
    return Drawing(digraph, boxes).finish()


def draw_values(
    target: Any, /, *args: Any, session: Session | None = None, **kwargs: Any
) -> Picture:
    """Return a picture of a small computation, with each tensor's value and gradient in its box.

    `target` is a tape, which the loss may follow; fetches, with a `feed_dict`, for `session` or the
    default one; or a `function`, with its arguments. The gradients are those of the loss: by
    default a tape's last float result, or the first float that is fetched or returned. No variable
    changes, and no tape is used up.
    """
    if isinstance(target, GradientTape):
        if session is not None:
            raise blame("draw_values", ValueError("a tape has its values, and takes no session"))
        taped = Taped("draw_values", target, args, kwargs, MOST_OPS_WITH_VALUES)
        _drop_constants(taped.digraph, keep_operands=True)
        return _with_tapes_values(taped)
    subject = examine(target, args, kwargs, session)
    subject.require_runnable("draw_values")
    if (count := digraphs.count_shown(subject.operations)) > MOST_OPS_WITH_VALUES:
        problem = f"shows up to {MOST_OPS_WITH_VALUES} ops, but this run has {count:,}"
        fix = "fetch an earlier tensor, or feed a later one, to draw a part"
        raise blame("draw_values", ValueError(f"{problem}; {fix}"))
    digraph = digraph_of(subject)
    digraphs.open_bodies(digraph, lambda owner, path: True)
    _drop_constants(digraph, keep_operands=True)
    return _with_graphs_values(digraph, subject)


def _drop_constants(digraph: Digraph, keep_operands: bool = False) -> None:
    """Operands are the constants that are computed with, as axes and shapes are not."""

    def is_operand(constant: Operation) -> bool:
        return any(
            x is constant.output and not kind.static
            for user in digraph.successors(constant)
            for kind, x in zip(user.op.kinds(len(user.inputs)), user.inputs, strict=True)
        )

    for constant in [o for o in digraph if o.op is const and digraph.out_degree(o)]:
        is_wired = any("role" in edge for edge in digraph[constant].values())
        if not (is_wired or (keep_operands and is_operand(constant))):
            digraph.remove_node(constant)


def _mark_findings(digraph: Digraph, subject: Subject) -> None:
    """The updates that a run misses are the very ones to show."""
    findings = findings_in(subject)
    involved = [o for finding in findings for o in finding.operations if o.graph is subject.graph]
    missed = [operation for operation in involved if operation not in digraph]
    digraph.add_nodes_from(missed, kind="idle", notes=["never runs"])
    edges = [(x.op, o) for o in missed for x in o.inputs if x.op in digraph]
    digraph.add_edges_from(edges, control=False, shape="")
    for operation, node in digraph.nodes.items():
        hidden = {o for o in with_nested([operation]) if o is operation or o not in digraph}
        node["findings"] = {f.kind for f in findings if not hidden.isdisjoint(f.operations)}


# Writing each tensor's value and gradient into the node of the op that made it.


def _with_tapes_values(taped: Taped) -> Picture:
    results = [y for call in taped.calls for y in call.outputs if _is_float(y)]
    loss = results[-1] if taped.loss is None and results else taped.loss
    name = taped.names.get(loss, "the last result") if loss is not None else ""
    gradients, caption = _gradients(loss, name, taped.gradients)
    for tensor, twin in taped.twins.items():
        if twin.op in taped.digraph:
            array = taped.array_of(tensor)
            lines = ["not kept"] if array is None else _lines(array)
            _add_rows(taped.digraph, twin.op, lines, gradients.get(tensor))
    return Drawing(taped.digraph).finish(caption)


def _with_graphs_values(digraph: Digraph, subject: Subject) -> Picture:
    """They come from a run that changes nothing."""
    run = DryRun(subject)
    floats = [y for y in subject.ends if isinstance(y, Tensor) and _is_float(run.first.get(y))]
    loss, name = (run.first[floats[0]], floats[0].name.removesuffix(":0")) if floats else (None, "")
    gradients, caption = _gradients(loss, name, run.gradients)
    handles = {node.output: x for x, node in digraph.graph.get("variables", {}).items()}
    for operation, node in digraph.nodes.items():
        outputs = [handles.get(y, y) for y in _outputs_shown(operation)]
        if operation not in run.ran and run.first.keys().isdisjoint(outputs):
            node.update(notes=["did not run"], kind="idle")
            continue
        for value in map(run.first.get, outputs):
            gradient = gradients.get(value) if isinstance(value, Tensor) else None
            _add_rows(digraph, operation, _lines(getattr(value, "array", value)), gradient)
    if any(operation.op is while_op for operation in digraph):
        caption.append("in a loop: the first time that each op ran")
    return Drawing(digraph).finish(caption)


def _is_float(value: Tensor | None) -> bool:
    return isinstance(value, Tensor) and value.dtype.is_floating and not value.dtype.is_ref


def _gradients(
    loss: Tensor | None, name: str, compute: Callable[[Tensor], Gradients]
) -> tuple[Gradients, list[str]]:
    """Return the gradients, and a line on what they are. If an op has none, the values remain."""
    if loss is None:
        return {}, []
    try:
        gradients = compute(loss)
    except LookupError as error:
        op, found, _ = str(error).partition(": has no gradient")
        if not found:
            raise
        return {}, [f"{op} has no gradient, so none is shown"]
    name = name if loss.spec.shape == () else f"the sum of {name}"
    return gradients, [f"grad: the gradient of {name}"]


def _outputs_shown(operation: Operation) -> Sequence[Tensor]:
    """A loop and a cond have further outputs, for their gradients."""
    outputs = operation.outputs[1:] if operation.op is cond_op else operation.outputs
    return outputs[: operation.bodies[-1].count] if operation.bodies else outputs


def _add_rows(digraph: Digraph, maker: Operation, lines: list[str], grad: Tensor | None) -> None:
    rows = digraph.nodes[maker].setdefault("rows", [])
    rows.append(("value", lines))
    if grad is not None:
        rows.append(("grad", _lines(grad.static_value())))


def _lines(array: Array | Cell | None) -> list[str]:
    """Return all the elements of a small array, and the shape and range of any other."""
    if isinstance(array, Cell):
        return _lines(array.peek())
    if not isinstance(array, (np.ndarray, np.generic)):
        return ["none" if array is None else "a list"]  # Of a `TensorArray`, or a loop's history.
    if array.ndim == 0:
        return [_number(array)]
    if array.ndim <= 2 and array.size:
        rows = np.atleast_2d(array)
        if len(rows) <= _MOST_ROWS and rows.shape[1] <= _MOST_COLUMNS:
            lines = [f"[{', '.join(map(_number, row))}]" for row in rows]
            return [f"[{lines[0]}]"] if array.ndim == 2 and len(rows) == 1 else lines
    numbers = array[~np.isnan(array)]
    lines = [f"shape {TIMES.join(map(str, array.shape))}"]
    lines += [f"{_number(numbers.min())} to {_number(numbers.max())}"] if numbers.size else []
    return lines + [f"{array.size - numbers.size} nan"] * (numbers.size < array.size)


def _number(value: Array) -> str:
    return f"{value.item() + 0:.4g}" if value.dtype.kind == "f" else str(value.item())
