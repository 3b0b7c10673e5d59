"""Putting tensors together and taking them apart.

The ops come in pairs, each of which is the other's gradient: `concat` and `split`, `stack` and
`unstack`, `pad` and `slice`.
"""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import numpy as np

from minigraph import nest
from minigraph.core import dtypes, spec
from minigraph.core.annotations import Integer, Integers
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.errors import blame
from minigraph.core.op import Call, define_op
from minigraph.core.scopes import name_scope
from minigraph.core.spec import ANY, LIKE, NUMBER, POSITION, SIZES, Array, Size, Spec
from minigraph.core.tensor import Operand, Tensor, TensorLike
from minigraph.core.tensor_shape import TensorShape
from minigraph.ops import rules, shapes
from minigraph.ops.buffers import contiguous
from minigraph.ops.constants import with_zeros, zeros_like
from minigraph.ops.gathering import gather
from minigraph.ops.identity import cast, identity
from minigraph.ops.rules import Gradients
from minigraph.ops.shapes import known_like, reshape, shape, size_along, sum_like
from minigraph.ops.summation import add_up, sum_by_index

# Along an existing axis


def _concat_rule(*parts: Spec, axis: int) -> Spec:
    others = (rules.replace_axis(part.shape, axis, None) for part in parts)
    common = rules.common_shape(others, f"apart from axis {axis}, shapes")
    length = rules.total(tuple(None if part.shape is None else part.shape[axis] for part in parts))
    return parts[0].with_shape(rules.replace_axis(common, axis, length))


@define_op(_concat_rule, ANY, name="Concat", moves_elements=True)
def concat_op(*parts: Array, axis: int) -> Array:
    return np.concatenate(parts, axis)


def concat(values: Sequence[TensorLike], axis: Integer, name: str | None = None) -> Tensor:
    """Join tensors along an existing axis.

    >>> print(mg.concat([mg.zeros([2, 3]), mg.ones([2, 5])], axis=1).shape)
    (2, 8)
    """
    parts = values if isinstance(values, (list, tuple)) else [values]
    return concat_op(*parts, axis=rules.static_int("Concat", "axis", axis), name=name)


def _cut(x: Array, sizes: Iterable[int], axis: int) -> list[Array]:
    ends = list(itertools.accumulate(sizes))
    return [contiguous(part) for part in np.split(x, ends[:-1], axis)]


@define_op(lambda x, *likes, axis: [x.with_shape(like.shape) for like in likes], ANY, LIKE)
def split_like(x: Array, *likes: Array, axis: int) -> list[Array]:
    return _cut(x, [like.shape[axis] for like in likes], axis)


concat_op.gradient(lambda call, grad: split_like(grad, *call.inputs, **call.attributes))


def _part_sizes(whole: Size, parts: int | tuple[int, ...]) -> Sequence[Any]:
    if isinstance(parts, int):
        if parts < 1 or (whole or 0) % parts:
            raise ValueError(f"an axis of size {whole} has no {parts} equal parts")
        return [None if whole is None else whole // parts] * parts
    rest = None if whole is None else whole - sum(size for size in parts if size != -1)
    if parts.count(-1) > 1 or min(parts) < -1 or (rest and (rest < 0 or -1 not in parts)):
        raise ValueError(f"the sizes {list(parts)} do not add up to the axis's {whole}")
    return [rest if size == -1 else size for size in parts]


def _split_rule(x: Spec, parts: int | tuple[int, ...], axis: int) -> list[Spec]:
    sizes = _part_sizes(rules.size_of_axis(x, axis), parts)
    return [x.with_shape(rules.replace_axis(x.shape, axis, size)) for size in sizes]


@define_op(_split_rule, ANY, name="Split")
def split_op(x: Array, parts: int | tuple[int, ...], axis: int) -> list[Array]:
    return _cut(x, _part_sizes(x.shape[axis], parts), axis)


def _split_by_tensor_rule(x: Spec, sizes: Spec, count: int, axis: int) -> list[Spec]:
    spec.merge(sizes.shape, (count,), "the shape of the sizes and the number of parts")
    parts = rules.sizes_in(sizes, least=-1) or (None,) * count
    if spec.is_known(parts):
        return _split_rule(x, parts, axis)
    lengths = [None if size == -1 else size for size in parts]
    return [x.with_shape(rules.replace_axis(x.shape, axis, size)) for size in lengths]


@define_op(_split_by_tensor_rule, ANY, SIZES)
def _split_by_tensor(x: Array, sizes: Array, count: int, axis: int) -> list[Array]:
    return _cut(x, _part_sizes(x.shape[axis], tuple(sizes.tolist())), axis)


@split_op.gradient
@_split_by_tensor.gradient
@split_like.gradient
def _(call: Call, *grads: Tensor | None) -> Tensor:
    return known_like(concat(with_zeros(call, grads), call.attributes["axis"]), call.input)


def split(
    value: TensorLike,
    num_or_size_splits: TensorLike,
    axis: Integer = 0,
    num: int | None = None,
    name: str | None = None,
) -> list[Tensor]:
    """Cut a tensor into a number of equal parts, or into parts of given sizes (one may be -1)."""
    sizes: Any = num_or_size_splits
    axis = rules.static_int("Split", "axis", axis)
    is_list = isinstance(sizes, (list, tuple)) or np.shape(sizes) != ()
    if is_list and any(isinstance(size, Operand) for size in nest.flatten(sizes)):
        vector = convert_to_tensor(sizes)
        sizes = rules.sizes_in(vector.spec.holding(vector.static_value()), least=-1)
        if sizes is None and num is None:
            raise blame("Split", ValueError("the number of sizes is unknown, so give `num`"))
        if sizes is None or None in sizes:
            count = num or len(sizes or ())
            return _split_by_tensor(value, vector, count=count, axis=axis, name=name)
    parts = (rules.static_ints if is_list else rules.static_int)("Split", "sizes", sizes)
    return split_op(value, parts=parts, axis=axis, name=name)


# Along a new axis


def _stack_rule(*parts: Spec, axis: int) -> Spec:
    common = rules.common_shape(part.shape for part in parts)
    return parts[0].with_shape(rules.insert_axis(common, axis, len(parts)))


@define_op(_stack_rule, ANY, name="Stack", moves_elements=True)
def stack_op(*parts: Array, axis: int) -> Array:
    return contiguous(np.stack(parts, axis))


def stack(values: Iterable[TensorLike], axis: Integer = 0, name: str | None = None) -> Tensor:
    """Join tensors of one shape along a new axis."""
    axis = rules.static_int("Stack", "axis", axis)
    if isinstance(values, Operand) and not axis and values.shape[:1].num_elements() is None:
        return identity(values, name)  # Its rows cannot be counted, and are stacked already.
    if isinstance(values, TensorShape) and not axis:
        return convert_to_tensor(values, name=name)  # It may have no sizes at all.
    return stack_op(*values, axis=axis, name=name)


def _unstack_rule(x: Spec, count: int | None, axis: int) -> list[Spec]:
    size = rules.size_of_axis(x, axis)
    if count is None and size is None:
        raise ValueError(f"axis {axis} of the shape {x.shape} is unknown, so give `num`")
    if None not in (count, size) and count != size:
        raise ValueError(f"axis {axis} of the shape {x.shape} does not have {count} parts")
    return [x.with_shape(x.shape and rules.replace_axis(x.shape, axis))] * (count or size or 0)


@define_op(_unstack_rule, ANY, name="Unstack", moves_elements=True)
def unstack_op(x: Array, count: int | None, axis: int) -> list[Array]:
    rows = np.moveaxis(x, axis, 0)
    return [contiguous(rows[n, ...]) for n in range(len(rows))]


stack_op.gradient(lambda call, grad: unstack_op(grad, count=len(call.inputs), **call.attributes))


@unstack_op.gradient
def _(call: Call, *grads: Tensor | None) -> Tensor:
    return stack(with_zeros(call, grads), call.attributes["axis"])


def unstack(
    value: TensorLike, num: int | None = None, axis: Integer = 0, name: str | None = None
) -> list[Tensor]:
    """Return the slices along an axis, each without that axis."""
    count = None if num is None else rules.static_int("Unstack", "num", num)
    return unstack_op(value, count=count, axis=rules.static_int("Unstack", "axis", axis), name=name)


# Repeating and reordering


def _tile_rule(x: Spec, multiples: Spec) -> Spec:
    counts = rules.sizes_in(multiples)
    if counts is None:
        return x.with_shape(x.shape and (None,) * len(x.shape))
    sizes = rules.with_rank(x, len(counts), f"for {len(counts)} multiples, the input")
    return x.with_shape(tuple(map(rules.product, zip(sizes, counts, strict=True))))


@define_op(_tile_rule, ANY, SIZES, name="Tile")
def tile_op(x: Array, multiples: Array) -> Array:
    return np.tile(x, multiples.tolist())


@rules.adjoint_of(tile_op)
@define_op(rules.shaped_like_second, NUMBER, LIKE, POSITION)
def tile_gradient(tiled: Array, like: Array, multiples: Array) -> Array:
    """Cut each axis in two, the copies and the elements of one, and add up the copies."""
    sizes = [*itertools.chain(*zip(multiples.ravel().tolist(), like.shape, strict=True))]
    return add_up(tiled.reshape(sizes), tuple(range(0, len(sizes), 2))).astype(tiled.dtype)


def tile(input: TensorLike, multiples: TensorLike, name: str | None = None) -> Tensor:
    """Repeat a tensor `multiples[i]` times along each axis `i`."""
    return tile_op(input, multiples, name=name)


def _repeat_rule(x: Spec, repeats: Spec, axis: int) -> Spec:
    counts, size = rules.sizes_in(repeats), rules.size_of_axis(x, axis)
    if counts is not None and len(counts) != 1:
        spec.merge((len(counts),), (size,), "the numbers of repeats and of elements")
    length = rules.product((*counts, size)) if counts and len(counts) == 1 else rules.total(counts)
    return x.with_shape(rules.replace_axis(x.shape, axis, length))


@define_op(_repeat_rule, ANY, SIZES, name="Repeat")
def repeat_op(x: Array, repeats: Array, axis: int) -> Array:
    return x.repeat(repeats.tolist(), axis)


@rules.adjoint_of(repeat_op)
@define_op(rules.shaped_like_second, NUMBER, LIKE, POSITION)
def repeat_gradient(copies: Array, like: Array, repeats: Array, axis: int) -> Array:
    """Add up each element's copies. If all have as many, those can get an axis of their own."""
    axis %= copies.ndim
    if repeats.size != 1:
        sources = spec.library_of(copies).arange(len(repeats)).repeat(repeats.tolist())
        return sum_by_index(copies, sources, like.shape, axis)
    sizes = *like.shape[: axis + 1], repeats.item(), *like.shape[axis + 1 :]
    return add_up(copies.reshape(sizes), (axis + 1,)).astype(copies.dtype, copy=False)


def repeat(
    input: TensorLike, repeats: TensorLike, axis: Integer | None = None, name: str | None = None
) -> Tensor:
    """Repeat each element along an axis or, without one, of the flattened input.

    `repeats` is one number, or one for each element: `repeat([7, 8], [1, 2])` is `[7, 8, 8]`.
    """
    if axis is None:
        input, axis = reshape(input, [-1]), 0
    return repeat_op(input, repeats, axis=rules.static_int("Repeat", "axis", axis), name=name)


def meshgrid(
    *args: TensorLike, indexing: Literal["xy", "ij"] = "xy", name: str | None = None
) -> list[Tensor]:
    """Repeat each vector along the axes of the others. With "xy", the first two swap their axes.

    `meshgrid([1, 2], [3, 4])` is `[[1, 2], [1, 2]]` and `[[3, 3], [4, 4]]`.
    """
    rules.require_either("meshgrid", "indexing", indexing, "xy", "ij")
    axes = list(range(len(args)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    with name_scope(name, "meshgrid", args):
        vectors = [convert_to_tensor(x) for x in args]
        grid = [shapes.size(vectors[axis]) for axis in axes]
        return [
            shapes.broadcast_to(reshape(x, [-1] + [1] * (len(axes) - 1 - axis)), grid)
            for x, axis in zip(vectors, axes, strict=True)
        ]


@rules.self_adjoint
@define_op(rules.along_axes, ANY, name="Reverse")
def reverse_op(x: Array, axes: tuple[int, ...]) -> Array:
    return np.flip(x, axes).copy()


def reverse(tensor: TensorLike, axis: Integers, name: str | None = None) -> Tensor:
    """Reverse the order of the elements along the listed axes."""
    return reverse_op(tensor, axes=rules.static_ints("Reverse", "axis", axis), name=name)


def _roll_rule(x: Spec, shifts: Spec, axes: tuple[int, ...]) -> Spec:
    spec.merge(shifts.shape if shifts.shape != () else (1,), (len(axes),), "`shift` and `axis`")
    return rules.along_axes(x, axes=axes)


@define_op(_roll_rule, ANY, POSITION, name="Roll")
def roll_op(x: Array, shifts: Array, axes: tuple[int, ...]) -> Array:
    return np.roll(x, shifts.ravel().tolist(), axes)


@roll_op.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return roll_op(grad, -cast(call.inputs[1], dtypes.int64), **call.attributes)


def roll(input: TensorLike, shift: TensorLike, axis: Integers, name: str | None = None) -> Tensor:
    """Move the elements on by a `shift` for each axis. Those that pass the end come in again.

    `roll([1, 2, 3], 1, 0)` is `[3, 1, 2]`.
    """
    return roll_op(input, shift, axes=rules.static_ints("Roll", "axis", axis), name=name)


# Cutting a block out, and putting a margin around one


def _slice_rule(x: Spec, begin: Spec, size: Spec) -> Spec:
    given = x.shape, rules.sizes_in(begin), rules.sizes_in(size, least=-1)
    if not (ranks := {len(sizes) for sizes in given if sizes is not None}):
        return x.with_shape(None)
    wholes, starts, lengths = ((None,) * max(ranks) if sizes is None else sizes for sizes in given)
    problem = f"cannot take the size {list(lengths)} from {list(starts)} in the shape {x.shape}"
    if len(ranks) > 1:
        raise ValueError(problem)
    result = []
    for whole, start, length in zip(wholes, starts, lengths, strict=True):
        rest = None if whole is None or start is None else whole - start
        if rest is not None and rest < max(length or 0, 0):
            raise ValueError(problem)
        result.append(rest if length == -1 else length)
    return x.with_shape(tuple(result))


def _block(begin: Array, size: Array) -> tuple[slice, ...]:
    pairs = zip(begin.tolist(), size.tolist(), strict=True)
    return tuple(slice(start, None if n == -1 else start + n) for start, n in pairs)


@define_op(_slice_rule, ANY, SIZES, SIZES, name="Slice")
def slice_op(x: Array, begin: Array, size: Array) -> Array:
    return spec.library_of(x).asarray(x[_block(begin, size)], order="C")


@rules.adjoint_of(slice_op)
@define_op(rules.shaped_like_second, ANY, LIKE, POSITION)
def slice_gradient(part: Array, like: Array, begin: Array, size: Array) -> Array:
    whole = spec.library_of(part).zeros(like.shape, part.dtype)
    whole[_block(begin, size)] = part
    return whole


def slice_(
    input_: TensorLike, begin: TensorLike, size: TensorLike, name: str | None = None
) -> Tensor:
    """Return the block of `size` that starts at `begin`. A size of -1 takes all that is left."""
    return slice_op(input_, begin, size, name=name)


def _pad_rule(x: Spec, paddings: Spec, value: Spec) -> Spec:
    rules.with_rank(value, 0, "constant_values")
    wanted = (None if x.shape is None else len(x.shape), 2)
    rank, _ = spec.merge(paddings.shape, wanted, "paddings and (rank, 2)") or wanted
    if x.shape is None or paddings.shape is None or paddings.values is None:
        return x.with_shape(None if rank is None else (None,) * rank)
    if any(size is not None and size < 0 for size in paddings.values):
        raise ValueError("paddings cannot be negative")
    before, after = paddings.values[::2], paddings.values[1::2]
    return x.with_shape(tuple(map(rules.total, zip(before, x.shape, after, strict=True))))


@define_op(_pad_rule, ANY, SIZES, ANY, name="Pad")
def pad_op(x: Array, paddings: Array, value: Array) -> Array:
    margins = list(zip(x.shape, paddings.tolist(), strict=True))
    padded = spec.library_of(x).full([size + sum(pair) for size, pair in margins], value, x.dtype)
    padded[tuple(slice(before, before + size) for size, (before, _) in margins)] = x
    return padded


@pad_op.gradient
def _(call: Call, grad: Tensor) -> Gradients:
    x, paddings, value = call.inputs
    return (
        lambda: slice_(grad, paddings[:, 0], shape(x)),
        None,
        lambda: sum_like(grad * pad_op(zeros_like(x), paddings, 1), value),
    )


def pad(
    tensor: TensorLike,
    paddings: TensorLike,
    mode: str = "CONSTANT",
    name: str | None = None,
    constant_values: TensorLike = 0,
) -> Tensor:
    """Add `paddings[i] = [before, after]` elements along each axis `i`.

    They are `constant_values`, or a mirror image. "SYMMETRIC" repeats the edge; "REFLECT" does not.
    """
    if mode.upper() in ("REFLECT", "SYMMETRIC"):
        return _mirror_pad(tensor, paddings, mode.upper(), name)
    if mode.upper() != "CONSTANT":
        problem = f"mode is 'CONSTANT', 'REFLECT' or 'SYMMETRIC', not {mode!r}"
        raise blame("Pad", ValueError(problem))
    return pad_op(convert_to_tensor(tensor), paddings, constant_values, name=name)


# Padding with a mirror image. It is a `gather` along each axis, of positions such as these:
#
# REFLECT      2 1 | 0 1 2 | 1 0
# SYMMETRIC    1 0 | 0 1 2 | 2 1


def _positions_rule(size: Spec, margins: Spec, mode: str) -> Spec:
    (count,), widths = rules.sizes_in(size) or (None,), rules.sizes_in(margins) or (None,)
    if count is not None and any(width and width > count - (mode == "REFLECT") for width in widths):
        raise ValueError(f"an axis of size {count} is too short to {mode}-pad by {list(widths)}")
    return Spec(dtypes.int32, (rules.total((count, *widths)),))


@define_op(_positions_rule, SIZES, SIZES, name="MirroredPositions", on_host=True)
def positions_op(size: Array, margins: Array, mode: str) -> Array:
    """Count on beyond both ends, and fold back at each."""
    (before, after), repeated = margins.tolist(), int(mode == "SYMMETRIC")
    places = np.arange(-before, int(size) + after, dtype=np.int32)
    return np.minimum(np.maximum(places, -places - repeated), 2 * int(size) - 2 + repeated - places)


def _mirror_pad(x: TensorLike, paddings: TensorLike, mode: str, name: str | None) -> Tensor:
    """Do `pad` in the mode "REFLECT" or "SYMMETRIC"."""
    with name_scope(name, "MirrorPad", [x, paddings]) as scope:
        x, paddings = convert_to_tensor(x), convert_to_tensor(paddings)
        rank = x.shape.ndims or (paddings.spec.shape or (None,))[0]
        if rank is None or not paddings.shape.is_compatible_with([rank, 2]):
            problem = f"paddings must be (rank, 2) for the shape {x.shape}, not {paddings.shape}"
            raise blame("Pad", ValueError(problem))
        known = paddings.static_value()
        for axis in range(rank):
            if known is None or known[axis].tolist() != [0, 0]:
                margins = paddings[axis] if known is None or None in known[axis] else known[axis]
                positions = positions_op(size_along(x, axis), margins, mode=mode)
                x = gather(x, positions, axis=axis)
        return identity(x, scope)
