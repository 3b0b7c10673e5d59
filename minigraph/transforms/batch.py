"""A batch of examples, and the tensors that have a value for each of them."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from minigraph import nest
from minigraph.core import dtypes
from minigraph.core.errors import blame
from minigraph.core.op import Attributes, Op
from minigraph.core.scopes import control_dependencies
from minigraph.core.spec import Shape, Spec, merge
from minigraph.core.tensor import Tensor, TensorLike
from minigraph.ops.constants import range_, zeros
from minigraph.ops.containers import absent, all_present, as_present
from minigraph.ops.control_flow import cond
from minigraph.ops.identity import cast, group, identity
from minigraph.ops.joining import concat
from minigraph.ops.sequences import Output, loop_over_rows
from minigraph.ops.shapes import broadcast_to, expand_dims, reshape, shape


class Batched(Tensor):
    """It has the shape of one example. `value` has them all, along its first axis."""

    __slots__ = ("graph", "value")
    name = "a batched tensor"

    def __init__(self, batch: "Batch", value: Tensor) -> None:
        self.graph, self.value = batch, value  # It belongs to no mode, so none takes it by mistake.
        sizes = value.spec.shape
        self.spec = Spec(value.dtype, sizes and sizes[1:], optional=value.spec.optional)

    @property
    def bare(self) -> Tensor:
        return self.value.bare

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def set_shape(self, shape: Any) -> None:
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
        self._sizes = shape(first)[:1]

    def owns(self, x: Any) -> bool:
        return isinstance(x, Batched) and x.graph is self

    def wrap(self, value: Tensor, known: Shape = None) -> Tensor:
        x = Batched(self, value)
        x.spec = x.spec._replace(shape=merge(x.spec.shape, known))
        return x

    def unwrap(self, x: Any) -> Tensor:
        """Return all the examples of `x`, or `x` itself if they share it."""
        return x.value if self.owns(x) else x

    def stack(self, x: Any) -> Tensor:
        """Return all the examples of `x`, in copies if they share it.

        A list that a loop builds holds a batch in each item, and so an empty one serves as it is.
        """
        if self.owns(x) or x.dtype is dtypes.variant:
            return self.unwrap(x)
        return broadcast_to(x, self.shape_for(shape(x)))

    def like_all(self, x: Any) -> Tensor:
        """Return something with the shape of `stack(x)`. Here `x` may be a variable's handle."""
        if self.owns(x) or x.dtype is dtypes.variant:
            return self.unwrap(x)
        return zeros(self.shape_for(shape(x)), x.dtype.base_dtype)

    def like_one(self, x: Any) -> Tensor:
        """Return something with the shape of one example of `x`."""
        if not self.owns(x) or x.dtype is dtypes.variant:
            return self.unwrap(x)
        return zeros(shape(x.value)[1:], x.dtype)

    def align(self, x: Any, rank: int) -> Tensor:
        """Like `unwrap`, with axes of size one after the batch's, up to an example of this rank."""
        value = self.unwrap(x)
        for _ in range(rank - rank_of(x) if self.owns(x) else 0):
            value = expand_dims(value, 1)
        return value

    def shape_for(self, example: Tensor) -> Tensor:
        """Return the shape of a batch, given that of one example."""
        return prepend(self._sizes, example)

    def count(self) -> Tensor:
        return self._sizes[0]

    def explain_misuse(self, item: Any, where: str) -> str:
        return (
            "a tensor that has a value for each example of a vmap cannot be used here. Return it "
            "from the mapped function; pass it to a `function` as an argument; and differentiate "
            "it with `grad` or a GradientTape, not with `gradients`"
        )


def rank_of(x: Tensor) -> int:
    if x.spec.shape is None:
        raise ValueError("under vmap, the rank of each input must be known; call set_shape")
    return len(x.spec.shape)


def prepend(first: TensorLike, sizes: Tensor) -> Tensor:
    """Return a vector of sizes, or one size, with some more in front."""
    sizes = reshape(sizes, [-1]) if sizes.spec.shape == () else sizes
    return concat([cast(first, sizes.dtype), sizes], 0)


def merge_first_axes(value: Tensor) -> Tensor:
    """Turn a batch of examples, each of several rows, into one long run of rows."""
    sizes = shape(value)
    return reshape(value, concat([sizes[:1] * sizes[1:2], sizes[2:]], 0))


def split_first_axis(rows: Tensor, like: Tensor) -> Tensor:
    """Undo `merge_first_axes(like)`, on rows that may have changed their shape."""
    return reshape(rows, concat([shape(like)[:2], shape(rows)[1:]], 0))


# What `vmap` does with an op that has no rule, such as a user's: it loops over the examples.


def apply_to_each(
    batch: Batch, op: Op, inputs: Sequence[Tensor], attributes: Attributes, specs: list[Spec]
) -> Any:
    """Return the list of the op's stacked outputs or, if it has none, what to wait for."""

    is_summary = op.name.endswith("Summary")  # A writer takes one message, and not a stack of them.
    if is_summary or any(spec.dtype is dtypes.variant for spec in [x.spec for x in inputs] + specs):
        raise ValueError("under vmap, it has no meaning; return its input, and use that afterwards")

    def loop(values: list[Tensor]) -> list[Tensor]:
        def step(_: Any, rows: list[Tensor]) -> Any:
            remaining = iter(rows[1:])
            pairs = zip(inputs, values, strict=True)
            result = op(*[next(remaining) if batch.owns(x) else v for x, v in pairs], **attributes)
            if specs:
                return (), nest.flatten(result)
            with control_dependencies([result]):
                return (), [identity(rows[0])]

        batched = [value for x, value in zip(inputs, values, strict=True) if batch.owns(x)]
        outputs = [Output(spec.dtype, spec.shape) for spec in specs] or [Output(dtypes.int32)]
        return loop_over_rows("vmap", step, (), [range_(batch.count()), *batched], outputs)[1]

    results = _unless_absent(loop, list(map(batch.unwrap, inputs)))
    return results if specs else group(results)


def _unless_absent(loop: Callable[[list[Tensor]], list[Tensor]], values: list[Tensor]) -> Any:
    """An op is skipped if an input is absent. A loop is not, so it goes into a branch."""
    results: list[Tensor] = []

    def run() -> list[Tensor]:
        results[:] = loop(list(map(as_present, values)))
        return results

    if not (optional := [value for value in values if value.spec.optional]):
        return list(map(identity, run()))
    return cond(all_present(*optional), run, lambda: [absent(spec=y.spec) for y in results], True)
