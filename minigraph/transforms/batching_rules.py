"""How each family of ops works on a whole batch.

A rule gets the batch, and then what the op got. It returns the op's results with the examples along
their first axis, or `NotImplemented` to leave this call to a loop. Where an input only lends its
shape, the results still count as batched: so the gradient of a batched tensor always is.
"""

import functools
import string
from collections.abc import Callable, Sequence
from types import NotImplementedType
from typing import Any

import numpy as np

from minigraph import nest
from minigraph.core import dtypes
from minigraph.core.op import Attributes, Effect, Op, define_op
from minigraph.core.scopes import control_dependencies
from minigraph.core.spec import INDEX, LIKE, POSITION, Array, Shape, Spec, library_of
from minigraph.core.tensor import Tensor, TensorLike
from minigraph.ops import (
    activations,
    constants,
    containers,
    cross_entropy,
    gathering,
    indexing,
    joining,
    linear_algebra,
    normalization,
    pooling,
    random,
    reductions,
    shapes,
    sorting,
)
from minigraph.ops.arithmetic import add, add_n_op
from minigraph.ops.constants import range_, zeros
from minigraph.ops.contraction import einsum_op
from minigraph.ops.control_flow import as_condition, cond
from minigraph.ops.convolution import conv2d_op, conv2d_transpose_op
from minigraph.ops.external import check_numerics_op
from minigraph.ops.handles import resource_gather_op
from minigraph.ops.identity import group, identity, identity_op, stop_gradient_op, with_default_op
from minigraph.ops.logic import select, where_op
from minigraph.ops.lstm import lstm_gradient, lstm_op
from minigraph.ops.matmul import matmul_op
from minigraph.ops.sequences import Output, loop_over_rows
from minigraph.ops.shapes import broadcast_like, expand_dims, reshape, reshape_like, shape
from minigraph.ops.summation import require_in_range
from minigraph.transforms import running_sums, segments
from minigraph.transforms.batch import (
    Batch,
    Leaf,
    fold_examples,
    move_axis,
    or_absent,
    prepend,
    rank_of,
    unfold_examples,
)
from minigraph.transforms.custom import detach

Results = Tensor | list[Tensor] | NotImplementedType
Rule = Callable[..., Results]
RULES: dict[Op, Rule] = {}


def apply_to_batch(
    batch: Batch, op: Op, inputs: Sequence[Tensor], attributes: Attributes, specs: list[Spec]
) -> list[Tensor] | Leaf:
    """Return the op's stacked outputs or, if it has none, what to wait for.

    `specs` are those of one example's outputs.
    """
    rule = RULES.get(op, _elementwise if op.elementwise else None)
    if rule and (results := rule(batch, op, *inputs, **attributes)) is not NotImplemented:
        return results
    pairs = zip(op.kinds(len(inputs)), inputs, strict=True)
    inputs = [batch.like_one(x) if kind is LIKE else x for kind, x in pairs]
    if batch.owns_any(inputs) or op.effects & Effect.RANDOM or not specs:
        return _apply_to_each(batch, op, inputs, attributes, specs)
    return [batch.stack(y) for y in nest.flatten(op(*inputs, **attributes))]


def _batches(*ops: Op, **options: object) -> Callable[[Rule], Rule]:
    """Make a function, with `options` as further keywords, the rule for some ops."""

    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(ops, functools.partial(rule, **options)))
        return rule

    return register


def _stack_all(batch: Batch, op: Op, inputs: Sequence[Tensor]) -> list[Tensor]:
    pairs = zip(op.kinds(len(inputs)), inputs, strict=True)
    return [batch.like_all(x) if kind is LIKE else batch.stack(x) for kind, x in pairs]


# Ops that broadcast


def _elementwise(batch: Batch, op: Op, /, *inputs: Tensor, **attributes: object) -> Results:
    rank = max(map(rank_of, inputs))
    return op(*[batch.align(x, rank) for x in inputs], **attributes)


@_batches(activations.bias_add_op)
def _bias_add(batch: Batch, op: Op, x: Tensor, bias: Tensor) -> Results:
    rank = rank_of(x)
    return (add if batch.owns(bias) else op)(batch.align(x, rank), batch.align(bias, rank))


@_batches(where_op)
def _where(batch: Batch, op: Op, condition: Tensor, x: Tensor, y: Tensor) -> Results:
    """Unlike NumPy's, its condition is for the leading axes."""
    value = batch.unwrap(condition)
    for _ in range(rank_of(x) - rank_of(condition)):
        value = expand_dims(value, -1)
    return select(value, batch.unwrap(x), batch.unwrap(y))


@_batches(broadcast_like, shapes.weights_like, cross_entropy.stretch_labels)
def _broadcast_like(batch: Batch, op: Op, x: Tensor, like: Tensor, **_: int | None) -> Results:
    return broadcast_like(batch.align(x, rank_of(like)), batch.like_all(like))


@_batches(shapes.broadcast_to_op, constants.fill_op)
def _broadcast_to(batch: Batch, op: Op, *inputs: Tensor) -> Results:
    x, sizes = inputs if op.takes[1].static else inputs[::-1]
    if batch.owns(sizes):
        return NotImplemented
    return _broadcast_like(batch, op, x, zeros(sizes, dtypes.bool))


@_batches(shapes.sum_like)
def _sum_like(batch: Batch, op: Op, x: Tensor, like: Tensor) -> Results:
    wanted = batch.like_all(like)
    return reshape_like(op(batch.stack(x), batch.align(batch.wrap(wanted), rank_of(x))), wanted)


@_batches(normalization.normalize_by_batch, normalization.normalize_by_statistics, data=1)
@_batches(normalization.batch_norm_gradient, data=2)
def _batch_norm(batch: Batch, op: Op, *inputs: Tensor, data: int, epsilon: float) -> Results:
    """Once the parameters have the examples' axis too, each example gets its own statistics."""
    values, rank = list(map(batch.stack, inputs)), rank_of(inputs[0])
    parameters = [batch.align(batch.wrap(value), rank) for value in values[data:]]
    y, *by_channel = nest.flatten(op(*values[:data], *parameters, epsilon=epsilon))
    return [y, *[reshape_like(each, values[data]) for each in by_channel]] if by_channel else y


# Ops that leave leading axes alone, or name the axes that they work on


@_batches(
    add_n_op, check_numerics_op, normalization.unbiased, constants.fill_like,
    identity_op, stop_gradient_op, detach, segments.recomputing, containers.push,
    containers.or_zeros, containers.as_optional, containers.as_present, containers.empty_list,
    normalization.center, normalization.rms_norm, normalization.rms_norm_gradient,
    activations.relu_gradient, activations.softmax_op, activations.log_softmax_op,
    cross_entropy.softmax_cross_entropy_op, cross_entropy.sparse_softmax_cross_entropy_op,
    cross_entropy.sigmoid_cross_entropy, joining.reverse_op,
    joining.concat_op, joining.split_op, joining.split_like, joining.stack_op, joining.unstack_op,
    linear_algebra.matrix_diag_like, linear_algebra.matrix_determinant_op,
    linear_algebra.matrix_diag_part_op, linear_algebra.matrix_band_part_op,
    linear_algebra.matrix_inverse_op, linear_algebra.matrix_solve_op,
    linear_algebra.cholesky_op, linear_algebra.self_adjoint_eig_op, linear_algebra.slogdet_op,
    linear_algebra.triangular_solve_op, linear_algebra.qr_op, linear_algebra.svd_op,
    reductions.reduce_sum_op, reductions.reduce_mean_op, reductions.reduce_prod_op,
    reductions.reduce_max_op, reductions.reduce_min_op, reductions.reduce_logsumexp_op,
    reductions.reduce_all_op, reductions.reduce_any_op, reductions.euclidean_norm_op,
    reductions.arg_max_op, reductions.arg_min_op, reductions.cumsum_op, reductions.spread,
    reductions.balancing_exponents, reductions.exclusive_cumprod, reductions.recurrence,
    running_sums.accumulate, running_sums.along_with, sorting.take_along_op, sorting.put_along,
    shapes.require_same_shape, shapes.reshape_like, shapes.expand_dims_op, shapes.swap_axes_op,
)  # fmt: skip
@_batches(running_sums.join_slices, running_sums.separate_slices, axis=0)
@_batches(sorting.top_k_op, constants.one_hot_op, joining.repeat_op, joining.roll_op, data=1)
@_batches(segments.end_segment, data=1)
@_batches(gathering.gather_gradient_op, joining.repeat_gradient, data=2)
@_batches(joining.tile_op, data=1, firsts=[[1]])
@_batches(joining.tile_gradient, data=2, firsts=[[1]])
@_batches(joining.slice_op, data=1, firsts=[[0], [-1]])
@_batches(joining.slice_gradient, data=2, firsts=[[0], [-1]])
@_batches(joining.pad_op, data=1, firsts=[[[0, 0]]])
def _leading_axis(
    batch: Batch,
    op: Op,
    /,
    *inputs: Tensor,
    data: int | None = None,
    firsts: Sequence[TensorLike] = (),
    **attributes: Any,
) -> Results:
    """The first `data` inputs get the batch's axis, and the next get `firsts` as sizes for it.

    Unlike `_elementwise`, this need not know the inputs' ranks, unless the op reduces all axes.
    """
    values, others = _stack_all(batch, op, inputs[:data]), list(inputs[len(inputs[:data]) :])
    if batch.owns_any(others):
        return NotImplemented
    others[: len(firsts)] = map(prepend, firsts, others)
    if "axis" in attributes:
        attributes["axis"] += attributes["axis"] >= 0
    if "axes" in attributes:
        if (axes := attributes["axes"]) is None:
            axes = range(max(map(rank_of, inputs)))
        attributes["axes"] = tuple(axis + (axis >= 0) for axis in axes)
    return op(*values, *others, **attributes)


@_batches(with_default_op)
def _default(batch: Batch, op: Op, x: Tensor, shape: Shape) -> Results:
    return identity(batch.unwrap(x))  # One example's value is nothing that a run could feed.


@_batches(shapes.transpose_op)
def _transpose(batch: Batch, op: Op, x: Tensor, perm: Sequence[int] | None) -> Results:
    rank = rank_of(x)
    order = range(rank)[::-1] if perm is None else perm
    return op(batch.unwrap(x), perm=(0, *(axis % rank + 1 for axis in order)))


@_batches(shapes.reshape_op, shapes.flatten, shapes.squeeze_op)
@_batches(as_condition, gathering.as_rows, gathering.pad_rank)
def _reshape(batch: Batch, op: Op, x: Tensor, *others: Tensor, **attributes: object) -> Results:
    """Try the op on one example, to learn the shape."""
    kinds = op.kinds(1 + len(others))[1:]
    if any(batch.owns(y) for y, kind in zip(others, kinds, strict=True) if kind is not LIKE):
        return NotImplemented
    example = op(*map(batch.like_one, (x, *others)), **attributes)
    return reshape(batch.stack(x), batch.shape_for(shape(example)))


@_batches(indexing.strided_slice_op, data=1)
@_batches(indexing.strided_slice_gradient, data=2)
def _strided_slice(batch: Batch, op: Op, *inputs: Tensor, data: int, index: Any) -> Results:
    if not batch.owns_any(inputs[data:]):
        return _leading_axis(batch, op, *inputs, data=data, index=((None, None, None), *index))
    if len(index) != 1 or isinstance(index[0], tuple):
        return NotImplemented
    # This is `x[row]`, with a row for each example.
    sizes = shape(batch.like_one(inputs[data - 1]), out_type=inputs[data].dtype)
    row = batch.unwrap(inputs[data])
    row = batch.wrap(select(row < 0, row + sizes[0], row))
    if data == 1:
        return _gather(batch, gathering.gather_op, inputs[0], row, axis=0)
    return _add_rows(batch, gathering.densify, inputs[0], row, sizes)


# Products


@_batches(matmul_op)
def _matmul(batch: Batch, op: Op, a: Tensor, b: Tensor, **flips: bool) -> Results:
    rank = max(rank_of(a), rank_of(b))
    if rank == 2 and not batch.owns(b) and not flips.get("transpose_a"):  # One tall product.
        rows = batch.unwrap(a)
        return unfold_examples(op(fold_examples(rows), b, **flips), rows)
    return op(batch.align(a, rank), batch.align(b, rank), **flips)


@_batches(einsum_op)
def _einsum(batch: Batch, op: Op, *inputs: Tensor, terms: tuple[str, ...], result: str) -> Results:
    letter = next(x for x in string.ascii_letters if x not in "".join(terms))
    terms = tuple(letter * batch.owns(x) + term for x, term in zip(inputs, terms, strict=True))
    return op(*map(batch.unwrap, inputs), terms=terms, result=letter + result)


@_batches(conv2d_op, conv2d_transpose_op, data=1)
@_batches(pooling.max_pool_op, pooling.max_pool_gradient, pooling.pick_at_maxima, data=3)
@_batches(pooling.avg_pool_op, pooling.avg_pool_gradient, data=3)
def _on_images(batch: Batch, op: Op, *inputs: Tensor, data: int, **attributes: object) -> Results:
    """Each example is itself a batch of images, so they all become one."""
    others = list(inputs[data:])
    if batch.owns_any(others):
        return NotImplemented
    values = _stack_all(batch, op, inputs[:data])
    images = list(map(fold_examples, values))
    others[1:] = [prepend(shape(images[0])[:1], sizes[1:]) for sizes in others[1:]]
    return unfold_examples(op(*images, *others, **attributes), values[0])


@_batches(lstm_op, lstm_gradient)
def _lstm(batch: Batch, op: Op, *inputs: Tensor) -> Results:
    """Sequences that share their weights can join the op's own batch."""
    if batch.owns(inputs[3]):
        return NotImplemented
    # An example's sequences are along its last axis but one.
    folded = [fold_examples(batch.stack(x), rank_of(x) - 2) for x in (*inputs[:3], *inputs[4:])]
    results, like = op(*folded[:3], inputs[3], *folded[3:]), batch.stack(inputs[1])
    return [unfold_examples(y, like, rank_of(y) - 2) for y in results]


# Rows by index. Where each example has a table of its own, the tables become one.


@define_op(lambda indices, size: Spec(dtypes.int64, indices.shape), INDEX, POSITION)
def _rows_of_merged_table(indices: Array, size: Array) -> Array:
    require_in_range(indices, int(size))
    starts = library_of(indices).arange(len(indices), dtype=np.int64) * int(size)
    return indices + starts.reshape(-1, *[1] * (indices.ndim - 1))


@_batches(gathering.gather_op, resource_gather_op)
def _gather(batch: Batch, op: Op, table: Tensor, indices: Tensor, **attributes: int) -> Results:
    axis = attributes.get("axis", 0) % rank_of(table)
    if not batch.owns(table):
        return move_axis(op(table, batch.unwrap(indices), **attributes), axis, 0)
    tables = batch.unwrap(table)
    if not batch.owns(indices):
        return op(tables, indices, axis=axis + 1)
    if axis:
        return NotImplemented
    rows = _rows_of_merged_table(batch.unwrap(indices), shape(tables)[1])
    return gathering.gather(fold_examples(tables), rows)


@_batches(gathering.densify, running_sums.accumulate_rows)
def _add_rows(batch: Batch, op: Op, *inputs: Tensor) -> Results:
    *so_far, rows, indices, sizes = inputs
    if batch.owns(sizes):
        return NotImplemented
    wanted = batch.shape_for(sizes)
    merged = op(
        *[fold_examples(batch.stack(dense)) for dense in so_far],
        batch.stack(rows),
        _rows_of_merged_table(batch.stack(indices), sizes[0]),
        joining.concat([wanted[:1] * wanted[1:2], wanted[2:]], 0),
    )
    return reshape(merged, wanted)


# The lists of a loop over rows. Each item holds a batch.


@_batches(containers.pop, containers.pop_like, axis=0)
@_batches(containers.to_list, containers.from_list, containers.from_list_like, axis=1)
def _on_list(batch: Batch, op: Op, *inputs: Tensor, axis: int, **attributes: Any) -> Results:
    """One item has the examples along `axis` 0, and a stack of all the items along 1."""

    def swap(x: Tensor) -> Tensor:
        return move_axis(x, axis, 0) if axis and x.dtype is not dtypes.variant else x

    if not batch.owns(inputs[0]):
        return NotImplemented
    if (item := attributes.get("item")) and item.shape is not None:
        attributes["item"] = item.with_shape((batch.size, *item.shape))
    return nest.map_structure(swap, op(*map(swap, _stack_all(batch, op, inputs)), **attributes))


# A TensorArray that is made under `vmap` holds a batch in each element too.


@_batches(containers.new_elements)
def _new_array(batch: Batch, op: Op, size: Tensor, **attributes: bool) -> Results:
    if batch.owns(size):
        raise ValueError("under vmap, the size cannot differ by example")
    return op(size, **attributes)


@_batches(containers.read_elements, containers.write_elements, containers.read_like)
def _on_array(
    batch: Batch, op: Op, array: Tensor, indices: Tensor, *rows: Tensor, **of: Any
) -> Results:
    if not (batch.owns(array) or array.spec.optional):  # A loop's gradient starts out absent.
        if rows:
            raise ValueError("under vmap, make the TensorArray inside the mapped function")
        return op(array, batch.unwrap(indices), **of)
    if batch.owns(indices):
        raise ValueError("under vmap, the index cannot differ by example; use stack() and gather")
    if (item := of.get("item")) and item.shape is not None:
        of["item"] = item.with_shape((batch.size, *item.shape))
    axis = rank_of(indices)  # That of the batch, among the rows that are read or written.
    values = [move_axis(batch.stack(x), axis, 0) for x in rows]
    result = op(batch.unwrap(array), indices, *values, **of)
    return result if result.dtype is dtypes.variant else move_axis(result, axis, 0)


# Random ops. Each example gets numbers of its own.


@_batches(random.random_normal_op, random.truncated_normal_op)
@_batches(random.random_uniform_op, random.random_integers)
def _draw(batch: Batch, op: Op, sizes: Tensor, *bounds: Tensor, **attributes: object) -> Results:
    if batch.owns_any([sizes, *bounds]):
        return NotImplemented
    return op(batch.shape_for(sizes), *bounds, **attributes)


@_batches(random.dropout_mask)
def _dropout(
    batch: Batch, op: Op, x: Tensor, keep: Tensor, sizes: Tensor, seed: int | None
) -> Results:
    if batch.owns_any([keep, sizes]):
        return NotImplemented
    sizes = batch.shape_for(sizes)
    return op(zeros(sizes, dtypes.bool), keep, sizes, seed=seed)


# An op that has no rule, such as a user's, runs in a loop over the examples.


def _apply_to_each(
    batch: Batch, op: Op, inputs: Sequence[Tensor], attributes: Attributes, specs: list[Spec]
) -> list[Tensor] | Leaf:
    is_summary = op.is_built_in and op.name.endswith("Summary")  # A writer takes no stack of them.
    if is_summary or any(spec.dtype is dtypes.variant for spec in [x.spec for x in inputs] + specs):
        raise ValueError("under vmap, it has no meaning; return its input, and use that afterwards")
    values = list(map(batch.unwrap, inputs))

    def loop() -> list[Tensor]:
        present = list(map(containers.as_present, values))
        batched = {n: value for n, value in enumerate(present) if batch.owns(inputs[n])}

        def step(state: tuple[()], example: tuple[Tensor, dict[int, Tensor]]) -> tuple[Any, ...]:
            number, rows = example
            result = op(*[rows.get(n, value) for n, value in enumerate(present)], **attributes)
            if specs:
                return state, nest.flatten(result)
            with control_dependencies([result]):
                return state, [identity(number)]

        outputs = [Output(spec.dtype, spec.shape) for spec in specs] or [Output(dtypes.int32)]
        return loop_over_rows("vmap", step, (), (range_(batch.sizes[0]), batched), outputs)[1]

    # An op is skipped if an input is absent. A loop is not, so it goes into a branch.
    if optional := [value for value in values if value.spec.optional]:
        [results] = cond(containers.all_present(*optional), *or_absent(loop), strict=True)
    else:
        results = list(map(identity, loop()))
    return results if specs else group(results)
