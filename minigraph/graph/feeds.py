"""Checking what a user asks a session for, and what they feed it."""

import reprlib
from typing import Any

import numpy as np

from minigraph.core import dtypes
from minigraph.core.arrays import QUIET, to_array
from minigraph.core.errors import blame
from minigraph.core.resources import Cell
from minigraph.core.spec import compatible
from minigraph.core.tensor import Operand, Tensor
from minigraph.graph.graph import Graph
from minigraph.graph.operation import Operation


def resolve(graph: Graph, item: Any, verb: str) -> Any:
    """Return the tensor or operation of `graph` that a fetch or a feed's key stands for."""
    shown = reprlib.repr(item) if isinstance(item, np.ndarray) else repr(item)
    subject = f"Session.run cannot {verb} {shown}"
    if not isinstance(item, (str, Operand, Operation)):
        hint = "; did a result replace its tensor, as in `loss = session.run(loss)`?"
        if callable(item) or hasattr(item, "minimize"):
            hint = "; call it, or an optimizer's minimize(loss), and run the result"
        hint *= item is not None
        raise blame(subject, TypeError(f"it is no tensor, variable, operation or name{hint}"))
    try:
        if isinstance(item, str):
            return (graph.get_tensor_by_name if ":" in item else graph.get_operation_by_name)(item)
        item = item.anchor if isinstance(item, Operand) else item
        graph.require_member(item)
    except (KeyError, ValueError) as error:
        raise blame(subject, ValueError(error.args[0])) from None
    return item


def as_feeds(feed_dict: Any) -> Any:
    if isinstance(feed_dict, (Operand, Operation, np.ndarray)):
        problem = "feed_dict is a dict, as in {x: batch}; several fetches go in one list"
        raise blame("Session.run", TypeError(problem))
    return feed_dict or {}


def resolve_feed(graph: Graph, key: Any) -> Tensor:
    tensor = resolve(graph, key, "feed")
    if not isinstance(tensor, Tensor):
        problem = f"it is an op; feed its output: the placeholder itself, or '{tensor.name}:0'"
        raise blame(f"Session.run cannot feed {key!r}", TypeError(problem))
    if tensor in graph.unfeedable:
        problem = "the graph was built around its value, for a shape or a branch; use a placeholder"
        raise blame(f"Session.run cannot feed {key!r}", ValueError(problem))
    return tensor


def feed_value(tensor: Any, value: Any) -> Any:
    """Return `value` in the dtype of `tensor`. No kernel writes to it, so it need not be copied."""
    dtype, shape = tensor.spec.dtype, tensor.spec.shape
    try:
        if dtype is dtypes.string:
            value = to_array(value, dtype)
        elif not (
            type(value) is np.ndarray and value.dtype is dtype.numpy and value.flags.c_contiguous
        ):
            if value is None or (isinstance(value, Operand) and value.graph is not None):
                raise TypeError(f"the value must be an array or a number, not {value!r}")
            value = QUIET.copy().run(np.asarray, value, dtype.numpy, order="C")
        if value.shape != shape and not compatible(value.shape, shape):
            is_one_example = shape and compatible(value.shape, shape[1:])
            fix = "; for one example, add the batch's axis with value[None]" * bool(is_one_example)
            raise ValueError(f"it has the shape {shape}, but the value has {value.shape}{fix}")
    except (TypeError, ValueError, OverflowError) as error:
        raise blame(
            f"Session.run cannot feed {tensor.name!r} (made at {tensor.op.location})", error
        ) from None
    if not dtype.is_ref:
        return value
    cell = Cell(tensor.op.name, dtype, value.shape)  # A fed variable is another for this one run.
    cell.assign(value)
    return cell
