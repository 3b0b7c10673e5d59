"""The running sum of a tensor's gradients, which may be dense, sparse, or absent."""

import functools
import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from minigraph.core import dtypes, spec
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.errors import blame
from minigraph.core.mode import current_mode
from minigraph.core.op import Attributes, Call, Effect, Op, define_op
from minigraph.core.slices import IndexedSlices
from minigraph.core.spec import FLOAT, INDEX, LIKE, SIZES, UNCHECKED, Array, Kind, Spec
from minigraph.core.tensor import Tensor
from minigraph.core.transform import Transform
from minigraph.ops.buffers import contiguous
from minigraph.ops.constants import constant, with_zeros
from minigraph.ops.containers import or_zeros
from minigraph.ops.gathering import densify, gather
from minigraph.ops.identity import cast
from minigraph.ops.rules import like_input, replace_axis, sizes_in, total
from minigraph.ops.summation import add_rows, require_in_range
from minigraph.variables.variable import Variable, stepped

Gradient = Tensor | IndexedSlices


def add_gradients(a: Gradient, b: Gradient) -> Gradient:
    """Return the sum, which is sparse if both are. Either way each element adds in one order."""
    if not isinstance(b, IndexedSlices):
        return accumulate(a, b)
    if not isinstance(a, IndexedSlices):
        return accumulate_rows(a, b.values, b.indices, b.dense_shape)
    dtype = a.indices.dtype if a.indices.dtype is b.indices.dtype else dtypes.int64
    indices = join_slices(cast(a.indices, dtype), cast(b.indices, dtype))
    return IndexedSlices(join_slices(a.values, b.values), indices, a.dense_shape)


def map_rows(function: Callable[[Tensor], Tensor], gradient: Gradient) -> Gradient:
    """Apply `function` to a dense gradient, or to the values and indices of a sparse one."""
    if isinstance(gradient, Tensor):
        return function(gradient)
    values, indices = function(gradient.values), function(gradient.indices)
    return IndexedSlices(values, indices, gradient.dense_shape)


def made_present(gradient: Gradient, tensor: Tensor) -> Gradient:
    """Return the gradient of `tensor` with zeros, or no rows, in the runs where it is absent."""
    if not gradient.anchor.spec.optional:
        return gradient
    if not isinstance(gradient, IndexedSlices):
        return or_zeros(gradient, tensor, tensor)
    indices = join_slices(gradient.indices, constant([], gradient.indices.dtype))
    values = join_slices(gradient.values, _no_rows(tensor))
    return IndexedSlices(values, indices, gradient.dense_shape)


@define_op(lambda like: like.with_shape(like.shape and (0, *like.shape[1:])), LIKE)
def _no_rows(like: Array) -> Array:
    return spec.library_of(like).zeros((0, *like.shape[1:]), like.dtype)


@define_op(like_input, UNCHECKED, LIKE, differentiable=False)
def along_with(x: Array, witness: Array) -> Array:
    return x


class Outcome(NamedTuple):
    """What a graph's gradient cannot show, and an optimizer must know to act as it does eagerly."""

    source: Tensor
    total: Tensor  # It is absent in the runs in which eager mode finds no gradient.
    zeroed: bool  # Eager mode then gives dense zeros, rather than None.
    may_be_sparse: bool  # It is dense, but on some paths eager mode would give slices.


class WritingOnlyWith(Transform):
    """Has a run skip each write to a variable, unless one of these gradients is there."""

    def __init__(self, outcomes: Sequence[Outcome]) -> None:
        self._witness = functools.reduce(accumulate, [along_with(0.0, x.total) for x in outcomes])

    def apply(
        self, op: Op, inputs: Sequence[Tensor], attributes: Attributes, name: str | None
    ) -> Any:
        if op.effects & Effect.WRITES:
            inputs = [*inputs[:-1], along_with(inputs[-1], self._witness)]
        return op(*inputs, name=name, **attributes)


class _Missing(Counter[int]):
    """How often each handle, by its moment, has got None since its last step, behind a branch."""


def note_missing(source: Tensor, is_watched: bool) -> None:
    """Hear that a tape has found no gradient for `source`."""
    mode = current_mode()
    if not is_watched and source.moment in stepped and mode.store.checks_intent:
        problem = (
            "a source is no longer a variable: `w = w - step` gives the name to a plain tensor, "
            "which the tape does not watch. Write w.assign_sub(step), or else tape.watch(w)"
        )
        raise blame("GradientTape", ValueError(problem))
    if mode.store.skipped_a_path and not mode.sees_every_path and source.dtype.is_ref:
        mode.store.part(_Missing)[source.moment] += 1


@contextmanager
def refusing_own_zeros(
    pairs: Sequence[tuple[Any, Variable]], slots_of: Callable[[Variable], dict[str, Variable]]
) -> Iterator[None]:
    """Python puts them in the place of None, which it never sees in a graph's `cond`.

    A graph would skip that variable, so the step that this block takes must not change it.
    """
    store, before = current_mode().store, []
    missing = store.part(_Missing)
    for gradient, variable in pairs:
        was_none = missing.pop(variable.anchor.moment, 0) == 1  # More would be an accumulation.
        if was_none and gradient is not None and store.matches_eager_mode:
            value = convert_to_tensor(gradient).static_value()
            if value is not None and not value.any():
                for state in (variable, *slots_of(variable).values()):
                    before.append((variable, state, state.cell().read()))
    store.skipped_a_path = bool(missing)  # Another optimizer may have the rest.
    yield
    for variable, state, array in before:
        if not np.array_equal(state.cell().read(), array, equal_nan=True):
            problem = (
                "its gradient was None after a branch or a loop, and has become zeros, with which "
                "a graph would take no step. Leave it None; or, for a step in every mode, ask the "
                'tape for unconnected_gradients="zero"'
            )
            raise blame(repr(variable.name), ValueError(problem))


# Adding to a dense sum

_ADDABLE = Kind("floats, or a TensorArray", FLOAT.accepts | {dtypes.variant}, tied=True)


def _accumulate_rule(a: Spec, b: Spec) -> Spec:
    return Spec(a.dtype, spec.merge(a.shape, b.shape), optional=a.optional and b.optional)


@define_op(_accumulate_rule, _ADDABLE, _ADDABLE, takes_absent=True)
def accumulate(a: Array, b: Array) -> Array:
    return b if a is None else a if b is None else np.add(a, b)


@accumulate.gradient
def _(call: Call, grad: Tensor) -> tuple[Tensor, Tensor]:
    return grad, grad


def _accumulate_rows_rule(dense: Spec, rows: Spec, indices: Spec, dense_shape: Spec) -> Spec:
    return _accumulate_rule(dense, rows._replace(shape=sizes_in(dense_shape)))


@define_op(_accumulate_rows_rule, FLOAT, FLOAT, INDEX, SIZES, takes_absent=True)
def accumulate_rows(dense: Array, rows: Array, indices: Array, dense_shape: Array) -> Array:
    if rows is None:
        return dense
    if dense is None:
        return densify.kernel(rows, indices, dense_shape)
    require_in_range(indices, len(dense))
    add_rows(result := dense + 0, indices, rows)  # As in a dense sum, -0.0 turns into 0.0.
    return result


@accumulate_rows.gradient
def _(call: Call, grad: Tensor) -> tuple[Tensor, Callable[[], Tensor]]:
    return grad, lambda: gather(grad, call.inputs[2])


# Adding to a sparse sum, which only lists more rows

_LONG = 1 << 15  # Bytes. Fewer are quicker to copy than to append to.


def _join_rule(a: Spec, b: Spec, axis: int = 0) -> Spec:
    optional = a.optional and b.optional
    if a.shape is None or b.shape is None:
        return Spec(a.dtype, None, optional=optional)
    length = None if a.optional or b.optional else total((a.shape[axis], b.shape[axis]))
    common: Any = spec.merge(replace_axis(a.shape, axis, None), replace_axis(b.shape, axis, None))
    return Spec(a.dtype, replace_axis(common, axis, length), optional=optional)


@define_op(_join_rule, UNCHECKED, UNCHECKED, takes_absent=True)
def join_slices(a: Array, b: Array, axis: int = 0) -> Array:
    if a is None or b is None:
        return b if a is None else a
    return np.concatenate([a, b], axis) if axis or a.nbytes < _LONG else _appended(a, b)


# Arrays with rows to spare, each by the id of the one view of it that may be appended to, once.
_room: dict[int, Array] = {}


def _appended(rows: Array, more: Array) -> Array:
    """A loop adds a few rows in each turn, so copying the others each time would be quadratic."""
    whole, end = _room.pop(id(rows), None), len(rows) + len(more)
    if whole is None or len(whole) < end:
        whole = spec.library_of(rows).empty((2 * end, *rows.shape[1:]), rows.dtype)
        whole[: len(rows)] = rows
    whole[len(rows) : end] = more
    joined = whole[:end]
    _room[id(joined)] = whole
    weakref.finalize(joined, _room.pop, id(joined), None)
    return joined


@join_slices.gradient
def _(call: Call, grad: Tensor) -> list[Tensor]:
    return separate_slices(grad, *call.inputs, **call.attributes)


def _separate_rule(joined: Spec, *parts: Spec, axis: int = 0) -> list[Spec]:
    return [Spec(joined.dtype, p.shape, optional=joined.optional or p.optional) for p in parts]


@define_op(_separate_rule, FLOAT, LIKE, LIKE, takes_absent=True)
def separate_slices(joined: Array, a: Array, b: Array, axis: int = 0) -> list[Array]:
    if joined is None or a is None or b is None:
        return [None if a is None else joined, None if b is None else joined]
    return [contiguous(part) for part in np.split(joined, [a.shape[axis]], axis)]


@separate_slices.gradient
def _(call: Call, *grads: Tensor | None) -> Tensor:
    return join_slices(*with_zeros(call, grads), **call.attributes)
