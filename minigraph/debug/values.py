"""Writing each tensor's value and gradient into the node of the op that made it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from minigraph.control_flow.loop import while_op
from minigraph.core.tensor import Tensor
from minigraph.debug.bodies import bodies_of
from minigraph.debug.dry_run import DryRun
from minigraph.debug.export import TIMES
from minigraph.debug.subject import Subject
from minigraph.debug.taped import Taped
from minigraph.graph.operation import Operation

Gradients = dict[Tensor, Tensor]

_MOST_ROWS = _MOST_COLUMNS = 4


def add_tapes_values(taped: Taped) -> list[str]:
    """Fill in the nodes of a tape's digraph, and return a caption."""
    results = [y for call in taped.calls for y in call.outputs if _is_float(y)]
    loss = results[-1] if taped.loss is None and results else taped.loss
    gradients, caption = _gradients(loss, taped.names.get(loss, "the last result"), taped.gradients)
    for tensor, twin in taped.twins.items():
        if twin.op in taped.digraph:
            array = taped.array_of(tensor)
            lines = ["not kept"] if array is None else _lines(array)
            _add_rows(taped.digraph.nodes[twin.op], lines, gradients.get(tensor))
    return caption


def add_graphs_values(digraph: Any, subject: Subject) -> list[str]:
    """Fill in the nodes from a run that changes nothing, and return a caption."""
    run = DryRun(subject)
    loss: Any = next((y for y in subject.ends if _is_float(run.first.get(y))), None)
    name = loss.name.removesuffix(":0") if loss is not None else ""
    gradients, caption = _gradients(run.first.get(loss), name, run.gradients)
    handles = {node.output: x for x, node in digraph.graph.get("variables", {}).items()}
    for operation, node in digraph.nodes.items():
        outputs = [handles.get(y, y) for y in _outputs_shown(operation)]
        if operation not in run.operations and run.first.keys().isdisjoint(outputs):
            node.update(notes=["did not run"], kind="idle")
            continue
        for y in outputs:
            value = run.first.get(y)
            array = run.before.get(y, getattr(value, "array", value))
            gradient = gradients.get(value) if isinstance(value, Tensor) else None
            _add_rows(node, ["none"] if array is None else _lines(array), gradient)
    if any(operation.op is while_op for operation in digraph):
        caption.append("in a loop: the first time that each op ran")
    return caption


def _is_float(value: Any) -> bool:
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
    return gradients, [f"grad: the gradient of {'the sum of ' * (loss.spec.shape != ())}{name}"]


def _outputs_shown(operation: Operation) -> list[Any]:
    """A loop and a cond have further outputs, for their gradients."""
    bodies = bodies_of(operation)
    if operation.op is while_op:
        return operation.outputs[: bodies["body"].count]
    return operation.outputs[1 : 1 + bodies["true"].count] if bodies else operation.outputs


def _add_rows(node: dict[str, Any], lines: list[str], gradient: Any) -> None:
    node.setdefault("rows", []).append(("value", lines))
    if gradient is not None:
        node["rows"].append(("grad", _lines(gradient.array)))


def _lines(array: Any) -> list[str]:
    """Return all the elements of a small array, and the shape and range of any other."""
    if not hasattr(array, "dtype"):
        return ["a list"]  # Of a `TensorArray`, or a loop's history.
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


def _number(value: Any) -> str:
    return f"{value.item() + 0:.4g}" if value.dtype.kind == "f" else str(value.item())
