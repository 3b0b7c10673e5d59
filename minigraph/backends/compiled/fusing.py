"""Kernels from formulas: one loop for a group of steps, or for an op that is alone."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from minigraph.backends.compiled.loops import Load, Place, loop_for
from minigraph.backends.compiled.threads import over_tasks
from minigraph.backends.formulas.steps import ByFormulas, inputs_read, parameters_read
from minigraph.backends.formulas.table import OUR_OWN
from minigraph.backends.formulas.values import Value
from minigraph.backends.groups import Group, Role, compiled_runners, role_of
from minigraph.core.op import Attributes, Kernel, Op
from minigraph.core.spec import Array, Spec
from minigraph.core.tensor import Tensor, registry
from minigraph.ops.buffers import LARGE, empty

# Seeing arrays that broadcast to one shape as rows, and running a loop over those rows.

Shape = tuple[int, ...]

_RUN = 1 << 12  # Elements, in a row where nothing broadcasts.
_STEPS_PER_ELEMENT_OF_WORK = 4


class Layout:
    """A row takes in as many last axes as it can: each input must span them all, or none."""

    def __init__(self, shape: Shape, inputs: Sequence[Shape], along_last_axis: bool) -> None:
        self.shape, self.size = shape, math.prod(shape)
        padded = list(map(self._padded, inputs))
        self._split = len(shape) - 1 if along_last_axis else 0
        while not all(self._spans(x) or math.prod(x[self._split :]) == 1 for x in padded):
            self._split += 1
        self.width = math.prod(shape[self._split :]) if self._split else _RUN
        self.rows = -(-self.size // self.width)

    def _padded(self, shape: Shape) -> Shape:
        return (1,) * (len(self.shape) - len(shape)) + shape

    def _spans(self, padded: Shape) -> bool:
        return padded[self._split :] == self.shape[self._split :]

    def input_place(self, array: int, shape: Shape) -> Place:
        padded, whole = self._padded(shape), self.shape[: self._split]
        if padded == self.shape or (whole and padded[: self._split] == whole):
            return Place(array, self._spans(padded))
        terms = [
            (math.prod(whole[axis + 1 :]), size, math.prod(padded[axis + 1 : self._split]))
            for axis, size in enumerate(padded[: self._split])
            if size > 1
        ]
        return Place(array, self._spans(padded), tuple(terms))

    def output_place(self, array: int, shape: Shape, is_total: bool) -> Place:
        """A total is stored as one float64 for each row, until `finished` adds those up."""
        return Place(array, math.prod(shape) == self.size and not is_total)

    def allocator(self, shape: Shape, dtype: Any, is_total: bool) -> Callable[[], Array]:
        shape, dtype = ((self.rows,), np.dtype(np.float64)) if is_total else (shape, dtype)
        is_large = math.prod(shape) * dtype.itemsize >= LARGE
        return functools.partial(empty if is_large else np.empty, shape, dtype)

    def finished(self, sums: Array, shape: Shape, is_mean: bool) -> Array:
        total = functools.reduce(float.__add__, sums.tolist())
        return np.array(total / self.size if is_mean else total, np.float32, ndmin=len(shape))

    def over_rows(self, loop: Callable[..., None], steps: int) -> Callable[..., None]:
        """Return a function of the arrays, which runs a loop of so many steps over all rows."""
        work = self.size * (1 + steps // _STEPS_PER_ELEMENT_OF_WORK)
        return functools.partial(over_tasks(loop, self.rows, work), self.width, self.size)


# Kernels from formulas: one loop for a group of steps, or for an op that is alone.


class InOneLoop(ByFormulas):
    backend = "numba"
    description, smallest, smallest_alone = "in one compiled loop", 0, 1 << 16

    def kernel_for(self, group: Group) -> Kernel:
        body, roles = group.body, dict(zip(group.body.steps, group.roles, strict=True))
        shape_of: Any = lambda x: body.spec(x).shape  # noqa: E731
        read = parameters_read(body)
        has_rows = any(
            role is Role.ROWS or (role is Role.ELEMENTS and shape_of(step.output) != group.shape)
            for step, role in roles.items()
        )
        layout = Layout(group.shape, list(map(shape_of, read.values())), has_rows)
        loads: dict[Tensor, Value] = {
            x: Load(x.dtype.numpy, layout.input_place(n, shape_of(x)))
            for n, x in enumerate(read.values())
        }
        values = dict(zip(body.results, self.results_of(group, loads), strict=True))

        is_mean = {s.output: s.op.name == "ReduceMean" for s in roles if roles[s] is Role.TOTAL}
        stores = [
            (layout.output_place(n, shape_of(y), y in is_mean), values[y])
            for n, y in enumerate(body.results, len(read))
        ]
        run = layout.over_rows(loop_for(stores, len(read) + len(stores)), len(roles))
        makers = [layout.allocator(shape_of(y), y.dtype.numpy, y in is_mean) for y in body.results]
        totals = [(n, shape_of(y), is_mean[y]) for n, y in enumerate(body.results) if y in is_mean]
        taken = [(n, x.dtype.numpy) for n, x in read.items()]

        def in_one_loop(*arrays: Array) -> list[Array]:
            outputs = [make() for make in makers]
            run(*[np.ascontiguousarray(arrays[n], dtype) for n, dtype in taken], *outputs)
            for n, shape, mean in totals:
                outputs[n] = layout.finished(outputs[n], shape, mean)
            return outputs

        return in_one_loop


_runner = compiled_runners["numba"] = InOneLoop()


@functools.lru_cache(256)
def _loop_alone(op: Op, loads: Any, place: Place, attributes: Any, dtype: Any, role: Role) -> Any:
    """It serves all sizes, so a program whose shapes keep changing does not keep writing loops."""
    operands = [Load(*load) for load in loads]
    value = _runner.apply(op, operands, dict(attributes), Spec(dtype, None), role)
    return loop_for([(place, value)], len(loads) + 1)


def kernel_alone(op: Op, inputs: Sequence[Any], attributes: Attributes) -> Kernel | None:
    output: Any = op.rule(*inputs, **attributes)
    role: Any = role_of(op, inputs, attributes)
    if not _runner.applies(op, inputs, output, role):
        return None
    read, is_total = inputs_read(op, inputs), role is Role.TOTAL
    shape = output.shape if role is Role.ELEMENTS else read[0].shape
    layout = Layout(shape, [x.shape for x in read], role is Role.ROWS)
    loads = tuple((x.dtype.numpy, layout.input_place(n, x.shape)) for n, x in enumerate(read))
    place = layout.output_place(len(read), output.shape, is_total)
    write = _loop_alone if op.is_built_in else _loop_alone.__wrapped__  # A user's may be redefined.
    loop = write(op, loads, place, tuple(attributes.items()), output.dtype, role)
    run = layout.over_rows(loop, 1)
    make = layout.allocator(output.shape, output.dtype.numpy, is_total)
    dtypes = [x.dtype.numpy for x in read]

    def unary(x: Array, like: Any = None, **_: Any) -> Array:
        run(np.ascontiguousarray(x, dtypes[0]), y := make())
        return layout.finished(y, output.shape, op.name == "ReduceMean") if is_total else y

    def general(*arrays: Array, **_: Any) -> Array:
        run(*map(np.ascontiguousarray, arrays, dtypes), y := make())
        return y

    return unary if len(read) == 1 else general


def _follow_formula(op: Op) -> None:
    earlier = op.chooser("numba")  # It serves where the formula does not.

    @op.kernel_for("numba")
    def _(*inputs: Spec, **attributes: Any) -> Kernel | None:
        kernel = kernel_alone(op, inputs, attributes)
        return kernel or (earlier(*inputs, **attributes) if earlier else None)


for _name in OUR_OWN:
    _follow_formula(registry[_name])
