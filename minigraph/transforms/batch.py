"""A batch of examples, and the tensors that have a value for each of them."""

from collections.abc import Callable, Iterable
from typing import Any, NoReturn, TypeGuard

from minigraph.core import dtypes
from minigraph.core.errors import blame
from minigraph.core.mode import Branch
from minigraph.core.op import Call
from minigraph.core.slices import map_parts
from minigraph.core.spec import Shape, Spec, is_known, merge
from minigraph.core.tensor import Tensor, TensorLike
from minigraph.core.tensor_shape import ShapeLike
from minigraph.ops.constants import zeros
from minigraph.ops.containers import absent
from minigraph.ops.identity import cast
from minigraph.ops.joining import concat
from minigraph.ops.rules import positive_axis
from minigraph.ops.shapes import broadcast_to, expand_dims, reshape, shape, transpose

Leaf = Tensor | Call | None  # One of a function's results. A graph's op without outputs is a call.
Sizes = tuple[int | Tensor, ...] | Tensor


class Batched(Tensor):
    """It has the shape of one example. `value` has them all, along its first axis."""

    __slots__ = ("batch", "graph", "value")
    graph: Any  # Its `Batch`, and no mode's graph, so that no mode takes it by mistake.
    name = "a batched tensor"

    def __init__(self, batch: "Batch", value: Tensor, known: Shape) -> None:
        self.batch, self.graph, self.value = batch, batch, value
        sizes = value.spec.shape
        self.spec = Spec(value.dtype, merge(sizes and sizes[1:], known), None, value.spec.optional)

    @property
    def bare(self) -> Tensor:
        return self.value.bare

    def set_shape(self, shape: ShapeLike) -> None:
        super().set_shape(shape)
        if self.spec.shape is not None:
            self.value.set_shape((None, *self.spec.shape))

    def __len__(self) -> int:
        return int(self.shape[0])

    def _refuse(self, problem: str) -> NoReturn:
        raise blame("Under vmap, this tensor", TypeError(f"has many values, so {problem}"))

    def __repr__(self) -> str:
        return f"<Tensor shape={self.shape} dtype={self.dtype}, for each example of a vmap>"


class Batch:
    """The examples of one call of `vmap`. Its methods call ops on whole batches."""

    def __init__(self, first: Tensor) -> None:
        self.size = first.spec.shape[0] if first.spec.shape else None  # If it is known.
        self.sizes = _sizes_of(first)[:1]  # A shape with that one size, known or not.

    def owns(self, x: Leaf) -> TypeGuard[Batched]:
        return isinstance(x, Batched) and x.graph is self

    def owns_any(self, tensors: Iterable[Tensor]) -> bool:
        return any(map(self.owns, tensors))

    def wrap(self, value: Tensor, known: Shape = None) -> Tensor:
        return Batched(self, value, known)

    def unwrap(self, x: Tensor) -> Tensor:
        """Return all the examples of `x`, or `x` itself if they share it."""
        return x.value if self.owns(x) else x

    def stack(self, x: Tensor) -> Tensor:
        """Return all the examples of `x`, in copies if they share it.

        A list that a loop builds holds a batch in each item, and so an empty one serves as it is.
        """
        if self.owns(x) or x.dtype is dtypes.variant:
            return self.unwrap(x)
        return broadcast_to(x, _joined(self.sizes, _sizes_of(x)))

    def like_all(self, x: Tensor) -> Tensor:
        """Return something with the shape of `stack(x)`. Here `x` may be a variable's handle."""
        if self.owns(x) or x.dtype is dtypes.variant:
            return self.unwrap(x)
        return zeros(_joined(self.sizes, _sizes_of(x)), x.dtype.base_dtype)

    def like_one(self, x: Tensor) -> Tensor:
        """Return something with the shape of one example of `x`."""
        if not self.owns(x) or x.dtype is dtypes.variant:
            return self.unwrap(x)
        return zeros(_sizes_of(x.value)[1:], x.dtype)

    def align(self, x: Tensor, rank: int) -> Tensor:
        """Like `unwrap`, with axes of size one after the batch's, up to an example of this rank."""
        value = self.unwrap(x)
        for _ in range(rank - rank_of(x) if self.owns(x) else 0):
            value = expand_dims(value, 1)
        return value

    def shape_for(self, example: Tensor) -> Tensor:
        """Return the shape of a batch, given that of one example."""
        return prepend(self.sizes, example)

    def explain_misuse(self, item: Tensor, where: str) -> str:
        return (
            "a tensor that has a value for each example of a vmap cannot be used here. Return it "
            "from the mapped function; pass it to a `function` as an argument; and differentiate "
            "it with `grad` or a GradientTape, not with `gradients`"
        )


def or_absent(function: Callable[[], object]) -> tuple[Branch, Branch]:
    """Return two branches: `[function()]`, and absent tensors in its place (eagerly, `[]`)."""
    results: list[object] = []

    def run() -> list[object]:
        results.append(function())
        return results

    def skip() -> list[object]:
        return map_parts(lambda y: absent(spec=y.spec) if isinstance(y, Tensor) else None, results)

    return run, skip


# Arithmetic on the shapes of batches


def _sizes_of(x: Tensor) -> Sizes:
    """Python's own numbers, where they are known, save most of the ops that eager `vmap` runs."""
    return x.spec.shape if is_known(x.spec.shape) and not x.spec.optional else shape(x)


def _joined(*parts: Sizes) -> Sizes:
    """Concatenate them, with no op if they are all known."""
    plain = [part for part in parts if isinstance(part, tuple)]
    return sum(plain, ()) if len(plain) == len(parts) else concat(parts, 0)


def rank_of(x: Tensor) -> int:
    if x.spec.shape is None:
        raise ValueError("under vmap, the rank of each input must be known; call set_shape")
    return len(x.spec.shape)


def move_axis(value: Tensor, source: int, target: int) -> Tensor:
    order = list(range(rank := rank_of(value)))
    order.insert(positive_axis(target, rank), order.pop(positive_axis(source, rank)))
    return value if order == sorted(order) else transpose(value, order)


def prepend(first: TensorLike, sizes: Tensor) -> Tensor:
    """Return a vector of sizes, or one size, with some more in front."""
    sizes = reshape(sizes, [-1]) if sizes.spec.shape == () else sizes
    return concat([cast(first, sizes.dtype), sizes], 0)


def fold_examples(value: Tensor, axis: int = 0) -> Tensor:
    """Turn a batch of examples, each with several rows along `axis`, into one long run of rows."""
    value = move_axis(value, 0, axis) if axis else value
    sizes = _sizes_of(value)
    count = sizes[axis] * sizes[axis + 1]
    return reshape(value, _joined(sizes[:axis], (count,), sizes[axis + 2 :]))


def unfold_examples(rows: Tensor, like: Tensor, axis: int = 0) -> Tensor:
    """Undo `fold_examples(like)`, on rows along `axis` that may have changed their shape."""
    sizes = _sizes_of(rows)
    value = reshape(rows, _joined(sizes[:axis], _sizes_of(like)[:2], sizes[axis + 1 :]))
    return move_axis(value, axis, 0) if axis else value
