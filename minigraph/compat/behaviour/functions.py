"""Functions whose results differ in TensorFlow, in ways that its programs may count on."""

import functools
from collections.abc import Callable
from typing import Any

import minigraph as mg
from minigraph import Tensor, TensorLike
from minigraph.compat.arguments import Arguments, adapted
from minigraph.core.mode import use_mode_of
from minigraph.core.op import Effect
from minigraph.graph.operation import GraphTensor
from minigraph.ops.arithmetic import as_pair
from minigraph.variables.collections import VariableTable

Function = Callable[..., Any]


def not_training_by_default(layer: Function) -> Function:
    return adapted(layer, lambda given: {"training": False} | given)


# Three results that TensorFlow gets wrong


def floordiv(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Return `x // y`. For floats that is the floor of the rounded quotient: `1 // 0.1` is 10."""
    x, y = as_pair(x, y)
    return mg.floor(x / y, name) if x.dtype.is_floating else mg.floordiv(x, y, name)


def through_float32(parameter: str, function: Function) -> Function:
    """A Python float becomes float32 before any cast."""

    def rounded(given: Arguments) -> Arguments:
        if hasattr(given[parameter], "dtype"):
            return given
        with use_mode_of(given.values()):
            return given | {parameter: mg.convert_to_tensor(given[parameter])}

    return adapted(function, rounded)


class _Rows(mg.IndexedSlices):
    may_repeat = False


def row_by_row(clip: Function) -> Function:
    """Clipping `t`, or each of `t_list`, does not add up a sparse gradient's repeated rows."""

    def as_rows(t: TensorLike) -> TensorLike:
        return _Rows(t.values, t.indices, t.dense_shape) if isinstance(t, mg.IndexedSlices) else t

    def marked(given: Arguments) -> Arguments:
        if "t" in given:
            return given | {"t": as_rows(given["t"])}
        return given | {"t_list": list(map(as_rows, given["t_list"]))}

    return adapted(clip, marked)


# A softmax cross-entropy flattens labels and logits to matrices, so the labels may have any shape
# with as many rows as the logits, or with one row. minigraph refuses those shapes, since they may
# pair up the wrong rows.


def pair_rows(given: Arguments) -> Arguments:
    if any(given.get(name) not in (None, -1) for name in ("axis", "dim")):
        return given
    with use_mode_of([given["labels"], given["logits"]]):
        logits = mg.convert_to_tensor(given["logits"])
        labels = mg.convert_to_tensor(given["labels"], preferred_dtype=logits.dtype)
        return given | {"labels": _lined_up(labels, logits), "logits": logits}


def _lined_up(labels: Tensor, logits: Tensor) -> Tensor:
    """Give the labels the leading sizes of the logits, or ones if they are a single row."""
    ranks = labels.shape.ndims, logits.shape.ndims
    is_flat = ranks[0] in (0, 1) or ranks[1] == 0 or ranks == (2, 2)
    if is_flat or (labels.shape.is_fully_defined() and labels.shape == logits.shape):
        return labels
    width = labels.shape[-1:]
    if width != [1] and not width.is_compatible_with(logits.shape[-1:]):
        return labels  # They may be class numbers, and the loss says what to do with those.
    sizes = mg.shape(labels)
    is_one_row = mg.equal(mg.reduce_prod(sizes[:-1]), 1)
    leading = mg.where_v2(is_one_row, 1, mg.shape(logits)[:-1])
    return mg.reshape(labels, mg.concat([leading, sizes[-1:]], 0))


# TensorFlow's writes return the variable itself, so old optimizers say `m = tf.assign(m, m * beta)`
# and then `tf.scatter_add(m, rows, values)`. Ours return a value, which in a graph can be traced.


def chaining(write: Callable[..., Tensor]) -> Callable[..., Tensor]:
    @functools.wraps(write)
    def chained(ref: mg.Variable | Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if (variable := _variable_written_by(ref)) is None:
            return write(ref, *args, **kwargs)
        with mg.control_dependencies([ref]):
            return write(variable, *args, **kwargs)

    return chained


def _variable_written_by(result: mg.Variable | Tensor) -> mg.Variable | None:
    if not isinstance(result, GraphTensor) or not result.op.op.effects & Effect.WRITES:
        return None
    variables = result.graph.store.part(VariableTable).by_key.values()
    return next((v for v in variables if v.anchor is result.op.input), None)
