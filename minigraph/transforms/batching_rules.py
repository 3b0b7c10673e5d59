"""How each family of ops works on a whole batch.

A rule gets the batch, and then what the op got. It returns the op's results with the examples along
their first axis, or `NotImplemented` to leave this call to a loop. Where an input only lends its
shape, the results still count as batched: so the gradient of a batched tensor always is.
"""

import functools
import string
from collections.abc import Callable
from typing import Any

import numpy as np

from minigraph.core import dtypes
from minigraph.core.op import Op, define_op
from minigraph.core.spec import INDEX, LIKE, POSITION, Array, Spec, library_of
from minigraph.core.tensor import Tensor, registry
from minigraph.ops.arithmetic import add
from minigraph.ops.constants import zeros
from minigraph.ops.gathering import gather
from minigraph.ops.identity import identity
from minigraph.ops.joining import concat
from minigraph.ops.logic import select
from minigraph.ops.shapes import (
    broadcast_like,
    expand_dims,
    reshape,
    reshape_like,
    shape,
    transpose,
)
from minigraph.ops.summation import require_in_range
from minigraph.transforms.batch import Batch, merge_first_axes, prepend, rank_of, split_first_axis

Rule = Callable[..., Any]
RULES: dict[str, Rule] = {}  # By the name of a built-in op.


def rule_for(op: Op) -> Rule | None:
    own = RULES.get(op.name) if registry.get(op.name) is op else None
    return own or (_elementwise if op.elementwise else None)


def _batches(names: str, **options: Any) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(names.split(), functools.partial(rule, **options)))
        return rule

    return register


def _any_batched(batch: Batch, *inputs: Tensor) -> bool:
    return any(map(batch.owns, inputs))


def _stack_all(batch: Batch, op: Op, inputs: Any) -> list[Tensor]:
    pairs = zip(op.kinds(len(inputs)), inputs, strict=True)
    return [batch.like_all(x) if kind is LIKE else batch.stack(x) for kind, x in pairs]


def _swap(value: Tensor, axis: int = 1) -> Tensor:
    """Move an axis to the front."""
    others = [number for number in range(rank_of(value)) if number != axis]
    return transpose(value, [axis, *others]) if axis else value


# Ops that broadcast


def _elementwise(batch: Batch, op: Op, /, *inputs: Tensor, **attributes: Any) -> Any:
    rank = max(map(rank_of, inputs))
    return op(*[batch.align(x, rank) for x in inputs], **attributes)


@_batches("BiasAdd")
def _bias_add(batch: Batch, op: Op, x: Tensor, bias: Tensor) -> Any:
    rank = rank_of(x)
    return (add if batch.owns(bias) else op)(batch.align(x, rank), batch.align(bias, rank))


@_batches("Where")
def _where(batch: Batch, op: Op, condition: Tensor, x: Tensor, y: Tensor) -> Any:
    """Unlike NumPy's, its condition is for the leading axes."""
    value = batch.unwrap(condition)
    for _ in range(rank_of(x) - rank_of(condition)):
        value = expand_dims(value, -1)
    return select(value, batch.unwrap(x), batch.unwrap(y))


@_batches("BatchNormInference")
def _by_statistics(batch: Batch, op: Op, x: Tensor, *statistics: Tensor, epsilon: float) -> Any:
    if _any_batched(batch, *statistics):
        return NotImplemented
    return op(batch.stack(x), *statistics, epsilon=epsilon)


@_batches("BroadcastLike BroadcastWeights BroadcastLabels")
def _broadcast_like(batch: Batch, op: Op, x: Tensor, like: Tensor) -> Any:
    return broadcast_like(batch.align(x, rank_of(like)), batch.like_all(like))


@_batches("BroadcastTo Fill")
def _broadcast_to(batch: Batch, op: Op, *inputs: Tensor) -> Any:
    x, sizes = inputs if op.takes[1].static else inputs[::-1]
    if batch.owns(sizes):
        return NotImplemented
    return _broadcast_like(batch, op, x, zeros(sizes, dtypes.bool))


@_batches("SumLike")
def _sum_like(batch: Batch, op: Op, x: Tensor, like: Tensor) -> Any:
    wanted = batch.like_all(like)
    return reshape_like(op(batch.stack(x), batch.align(batch.wrap(wanted), rank_of(x))), wanted)


# Ops that leave leading axes alone, or name the axes that they work on


@_batches("""
    AddN Accumulate AlongWith OrZeros SameShape CheckNumerics ReluGradient FillLike ReshapeLike
    ReduceSum ReduceMean ReduceProd ReduceMax ReduceMin ReduceLogsumexp ReduceAll ReduceAny Spread
    ArgMax ArgMin Cumsum Softmax LogSoftmax SoftmaxCrossEntropy SparseSoftmaxCrossEntropy
    SigmoidCrossEntropy Concat Split SplitLike Stack Unstack Reverse ExpandDims TakeAlong PutAlong
    MatrixDiag MatrixDiagLike MatrixDiagPart MatrixBandPart MatrixTranspose MatrixDeterminant
    MatrixInverse MatrixSolve Cholesky SelfAdjointEig Cross UnbiasedVariance EuclideanNorm
    BalancingExponents ExclusiveCumprod Recurrence
""")  # fmt: skip
@_batches("JoinSlices SeparateSlices", axis=0)
@_batches("TopK OneHot", data=1)
@_batches("GatherGradient", data=2)
@_batches("Tile", data=1, firsts=[[1]])
@_batches("TileGradient", data=2, firsts=[[1]])
@_batches("Slice", data=1, firsts=[[0], [-1]])
@_batches("SliceGradient", data=2, firsts=[[0]])
@_batches("Pad", data=1, firsts=[[[0, 0]]])
def _leading_axis(
    batch: Batch, op: Op, /, *inputs: Tensor, data: Any = None, firsts: Any = (), **attributes: Any
) -> Any:
    """The first `data` inputs get the batch's axis, and the next get `firsts` as sizes for it."""
    values, others = _stack_all(batch, op, inputs[:data]), list(inputs[len(inputs[:data]) :])
    if _any_batched(batch, *others):
        return NotImplemented
    others[: len(firsts)] = map(prepend, firsts, others)
    if "axis" in attributes:
        attributes["axis"] += attributes["axis"] >= 0
    if "axes" in attributes:
        axes = (
            range(max(map(rank_of, inputs))) if attributes["axes"] is None else attributes["axes"]
        )
        attributes["axes"] = tuple(axis + (axis >= 0) for axis in axes)
    return op(*values, *others, **attributes)


@_batches("Identity StopGradient Detach AsOptional AsPresent EndSegment Recomputing")
def _hand_on(batch: Batch, op: Op, x: Tensor, *others: Tensor, **attributes: Any) -> Any:
    return op(batch.stack(x), *map(batch.unwrap, others), **attributes)  # It needs no rank.


@_batches("PlaceholderWithDefault")
def _default(batch: Batch, op: Op, x: Tensor, shape: Any) -> Any:
    return identity(batch.unwrap(x))  # One example's value is nothing that a run could feed.


@_batches("Transpose")
def _transpose(batch: Batch, op: Op, x: Tensor, perm: Any) -> Any:
    rank = rank_of(x)
    order = range(rank)[::-1] if perm is None else perm
    return op(batch.unwrap(x), perm=(0, *(axis % rank + 1 for axis in order)))


@_batches("Reshape Flatten Squeeze Condition AsRows PadRank")
def _reshape(batch: Batch, op: Op, x: Tensor, *others: Tensor, **attributes: Any) -> Any:
    """Try the op on one example, to learn the shape."""
    kinds = op.kinds(1 + len(others))[1:]
    if any(batch.owns(y) for y, kind in zip(others, kinds, strict=True) if kind is not LIKE):
        return NotImplemented
    example = op(*map(batch.like_one, (x, *others)), **attributes)
    return reshape(batch.stack(x), batch.shape_for(shape(example)))


@_batches("StridedSlice", data=1)
@_batches("StridedSliceGradient", data=2)
def _strided_slice(batch: Batch, op: Op, *inputs: Tensor, data: int, index: Any) -> Any:
    if not _any_batched(batch, *inputs[data:]):
        values = _stack_all(batch, op, inputs[:data])
        return op(*values, *inputs[data:], index=((None, None, None), *index))
    if len(index) != 1 or isinstance(index[0], tuple):
        return NotImplemented
    # This is `x[row]`, with a row for each example.
    sizes = shape(batch.like_one(inputs[data - 1]), out_type=inputs[data].dtype)
    row = batch.unwrap(inputs[data])
    row = batch.wrap(select(row < 0, row + sizes[0], row))
    if data == 1:
        return _gather(batch, registry["Gather"], inputs[0], row, axis=0)
    return _add_rows(batch, registry["Densify"], inputs[0], row, sizes)


# Products


@_batches("MatMul")
def _matmul(batch: Batch, op: Op, a: Tensor, b: Tensor, **flips: bool) -> Any:
    rank = max(rank_of(a), rank_of(b))
    if rank == 2 and not batch.owns(b) and not flips.get("transpose_a"):  # One tall product.
        rows = batch.unwrap(a)
        return split_first_axis(op(merge_first_axes(rows), b, **flips), rows)
    return op(batch.align(a, rank), batch.align(b, rank), **flips)


@_batches("Einsum")
def _einsum(batch: Batch, op: Op, *inputs: Tensor, terms: tuple[str, ...], result: str) -> Any:
    letter = next(x for x in string.ascii_letters if x not in "".join(terms))
    terms = tuple(letter * batch.owns(x) + term for x, term in zip(inputs, terms, strict=True))
    return op(*map(batch.unwrap, inputs), terms=terms, result=letter + result)


@_batches("Conv2D Conv2DTranspose", data=1)
@_batches("MaxPool MaxPoolGradient PickAtMaxima AvgPool AvgPoolGradient", data=3)
def _on_images(batch: Batch, op: Op, *inputs: Tensor, data: int, **attributes: Any) -> Any:
    """Each example is itself a batch of images, so they all become one."""
    others = list(inputs[data:])
    if _any_batched(batch, *others):
        return NotImplemented
    values = _stack_all(batch, op, inputs[:data])
    images = list(map(merge_first_axes, values))
    others[1:] = [prepend(shape(images[0])[:1], sizes[1:]) for sizes in others[1:]]
    return split_first_axis(op(*images, *others, **attributes), values[0])


# Rows by index. Where each example has a table of its own, the tables become one.


@define_op(lambda indices, size: Spec(dtypes.int64, indices.shape), INDEX, POSITION)
def _rows_of_merged_table(indices: Array, size: Array) -> Array:
    require_in_range(indices, int(size))
    starts = library_of(indices).arange(len(indices), dtype=np.int64) * int(size)
    return indices + starts.reshape(-1, *[1] * (indices.ndim - 1))


@_batches("Gather ResourceGather")
def _gather(batch: Batch, op: Op, table: Tensor, indices: Tensor, **attributes: int) -> Any:
    axis = attributes.get("axis", 0) % rank_of(table)
    if not batch.owns(table):
        return _swap(op(table, batch.unwrap(indices), **attributes), axis)
    tables = batch.unwrap(table)
    if not batch.owns(indices):
        return op(tables, indices, axis=axis + 1)
    if axis:
        return NotImplemented
    rows = _rows_of_merged_table(batch.unwrap(indices), shape(tables)[1])
    return gather(merge_first_axes(tables), rows)


@_batches("Densify AccumulateRows")
def _add_rows(batch: Batch, op: Op, *inputs: Tensor) -> Any:
    *so_far, rows, indices, sizes = inputs
    if batch.owns(sizes):
        return NotImplemented
    wanted = batch.shape_for(sizes)
    merged = op(
        *[merge_first_axes(batch.stack(dense)) for dense in so_far],
        batch.stack(rows),
        _rows_of_merged_table(batch.stack(indices), sizes[0]),
        concat([wanted[:1] * wanted[1:2], wanted[2:]], 0),
    )
    return reshape(merged, wanted)


# The lists of a loop over rows. Each item holds a batch.


@_batches("EmptyList Push")
def _push(batch: Batch, op: Op, *inputs: Tensor) -> Any:
    return op(*map(batch.stack, inputs))


@_batches("ToList")
def _to_list(batch: Batch, op: Op, x: Tensor, reverse: bool) -> Any:
    return op(_swap(batch.unwrap(x)), reverse=reverse)


@_batches("Pop FromList")
def _from_list(batch: Batch, op: Op, items: Tensor, item: Spec, **attributes: Any) -> Any:
    item = item.with_shape(None if item.shape is None else (batch.size, *item.shape))
    result = op(batch.unwrap(items), item=item, **attributes)
    return _swap(result) if isinstance(result, Tensor) else result


@_batches("PopLike")
def _pop_like(batch: Batch, op: Op, items: Tensor, like: Tensor) -> Any:
    return op(batch.unwrap(items), batch.like_all(like)) if batch.owns(items) else NotImplemented


@_batches("FromListLike")
def _from_list_like(batch: Batch, op: Op, items: Tensor, like: Tensor, reverse: bool) -> Any:
    if not batch.owns(items):
        return NotImplemented
    return _swap(op(batch.unwrap(items), _swap(batch.like_all(like)), reverse=reverse))


# A TensorArray that is made under `vmap` holds a batch in each element too.


@_batches("TensorArray")
def _new_array(batch: Batch, op: Op, size: Tensor, **attributes: bool) -> Any:
    if batch.owns(size):
        raise ValueError("under vmap, the size cannot differ by example")
    return op(size, **attributes)


@_batches("TensorArrayRead TensorArrayWrite TensorArrayReadLike")
def _on_array(
    batch: Batch, op: Op, array: Tensor, indices: Tensor, *rows: Tensor, **of: Any
) -> Any:
    if not (batch.owns(array) or array.spec.optional):  # A loop's gradient starts out absent.
        if rows:
            raise ValueError("under vmap, make the TensorArray inside the mapped function")
        return op(array, batch.unwrap(indices), **of)
    if batch.owns(indices):
        raise ValueError("under vmap, the index cannot differ by example; use stack() and gather")
    if (item := of.get("item")) and item.shape is not None:
        of["item"] = item.with_shape((batch.size, *item.shape))
    axis = rank_of(indices)  # That of the batch, among the rows that are read or written.
    result = op(batch.unwrap(array), indices, *[_swap(batch.stack(x), axis) for x in rows], **of)
    return result if result.dtype is dtypes.variant else _swap(result, axis)


# Random ops. Each example gets numbers of its own.


@_batches("RandomNormal TruncatedNormal RandomUniform RandomIntegers")
def _draw(batch: Batch, op: Op, sizes: Tensor, *bounds: Tensor, **attributes: Any) -> Any:
    if _any_batched(batch, sizes, *bounds):
        return NotImplemented
    return op(batch.shape_for(sizes), *bounds, **attributes)


@_batches("DropoutMask")
def _dropout(batch: Batch, op: Op, x: Tensor, keep: Tensor, sizes: Tensor, seed: Any) -> Any:
    if _any_batched(batch, keep, sizes):
        return NotImplemented
    sizes = batch.shape_for(sizes)
    return op(zeros(sizes, dtypes.bool), keep, sizes, seed=seed)
