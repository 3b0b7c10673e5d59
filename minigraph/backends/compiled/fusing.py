"""Kernels from formulas: one loop for a group of steps, or for an op that is alone."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from minigraph.backends.compiled.loops import RUN, Load, Place, loop_for
from minigraph.backends.compiled.machine_code import HAS_FMA, Loop
from minigraph.backends.compiled.threads import over_tasks
from minigraph.backends.formulas import inputs_read
from minigraph.backends.formulas.steps import ByFormulas, parameters_read
from minigraph.backends.formulas.table import OUR_OWN
from minigraph.backends.formulas.values import DOUBLE, Kind, Value, in_order
from minigraph.backends.groups import Group, Role, Sizes, role_of, sizes
from minigraph.core.dtypes import DType
from minigraph.core.op import Attributes, Kernel, Op
from minigraph.core.spec import Array, Spec
from minigraph.core.tensor import Tensor
from minigraph.ops.buffers import LARGE, empty
from minigraph.ops.reductions import reduce_mean_op

Loads = tuple[tuple[Kind, Place], ...]

_STEPS_PER_ELEMENT_OF_WORK = 4


class Layout:
    """Sees arrays that broadcast to one shape as rows.

    A row takes in as many last axes as it can: each input must span them all, or none.
    """

    def __init__(self, shape: Sizes, inputs: Sequence[Sizes], along_last_axis: bool) -> None:
        self.shape, self.size = shape, math.prod(shape)
        padded = list(map(self._padded, inputs))
        self._split = len(shape) - 1 if along_last_axis else 0
        while not all(self._spans(x) or math.prod(x[self._split :]) == 1 for x in padded):
            self._split += 1
        self.width = math.prod(shape[self._split :]) if self._split else RUN
        self.rows = -(-self.size // self.width)

    def _padded(self, shape: Sizes) -> Sizes:
        return (1,) * (len(self.shape) - len(shape)) + shape

    def _spans(self, padded: Sizes) -> bool:
        return padded[self._split :] == self.shape[self._split :]

    def input_place(self, array: int, shape: Sizes) -> Place:
        padded, whole = self._padded(shape), self.shape[: self._split]
        if padded == self.shape or (whole and padded[: self._split] == whole):
            return Place(array, self._spans(padded))
        terms = [
            (math.prod(whole[axis + 1 :]), size, math.prod(padded[axis + 1 : self._split]))
            for axis, size in enumerate(padded[: self._split])
            if size > 1
        ]
        return Place(array, self._spans(padded), tuple(terms))

    def output(self, array: int, spec: Spec, is_total: bool) -> tuple[Place, Callable[[], Array]]:
        """Return an output's place, and a function that makes its array.

        A total is stored as one float64 for each row, until `finished` adds those up.
        """
        shape, dtype = ((self.rows,), DOUBLE) if is_total else (sizes(spec), spec.dtype.numpy)
        make = empty if math.prod(shape) * dtype.itemsize >= LARGE else np.empty
        is_wide = math.prod(shape) == self.size and not is_total
        return Place(array, is_wide), functools.partial(make, shape, dtype)

    def finished(self, sums: Array, op: Op, rank: int) -> Array:
        total = functools.reduce(float.__add__, sums.tolist())
        result = total / self.size if op is reduce_mean_op else total
        return np.array(result, np.float32, ndmin=rank)

    def over_rows(self, loop: Loop, steps: int) -> Loop:
        """Return a function of the arrays, which runs a loop of so many steps over all rows."""
        work = self.size * (1 + steps // _STEPS_PER_ELEMENT_OF_WORK)
        return functools.partial(over_tasks(loop, self.rows, work), self.width, self.size)


class InOneLoop(ByFormulas):
    backend = "numba"
    description, smallest, smallest_alone = "in one compiled loop", 0, 1 << 16

    def is_fast(self, value: Value) -> bool:
        """Without FMA instructions, our `exp` and its kin are many times slower than NumPy's."""
        return HAS_FMA or all(x.operation != "fma" for x in in_order([value]))

    def kernel_for(self, group: Group) -> Kernel:
        body, roles = group.body, dict(zip(group.body.steps, group.roles, strict=True))
        read = parameters_read(body)
        shapes = {x: sizes(body.spec(x)) for x in (*read.values(), *(s.output for s in roles))}
        has_rows = any(
            role is Role.ROWS or (role is Role.ELEMENTS and shapes[step.output] != group.shape)
            for step, role in roles.items()
        )
        layout = Layout(group.shape, [shapes[x] for x in read.values()], has_rows)
        loads: dict[Tensor, Value] = {
            x: Load(x.dtype.numpy, layout.input_place(n, shapes[x]))
            for n, x in enumerate(read.values())
        }
        total_ops = {step.output: step.op for step in roles if roles[step] is Role.TOTAL}
        values, stores, makers, totals = self.results_of(group, loads), [], [], []
        for n, y in enumerate(body.results):
            place, make = layout.output(len(read) + n, body.spec(y), y in total_ops)
            stores.append((place, values[n]))
            makers.append(make)
            if y in total_ops:
                totals.append((n, total_ops[y], len(shapes[y])))
        run = layout.over_rows(loop_for(stores, len(read) + len(stores)), len(roles))
        taken = [(n, x.dtype.numpy) for n, x in read.items()]

        def in_one_loop(*arrays: Array) -> list[Array]:
            outputs = [make() for make in makers]
            run(*[np.ascontiguousarray(arrays[n], dtype) for n, dtype in taken], *outputs)
            for n, op, rank in totals:
                outputs[n] = layout.finished(outputs[n], op, rank)
            return outputs

        return in_one_loop


@functools.lru_cache(256)
def _loop_alone(
    op: Op, role: Role, loads: Loads, place: Place, dtype: DType, /, **attributes: Any
) -> Loop | None:
    """It serves all sizes, so a program whose shapes keep changing does not keep writing loops."""
    runner, operands = InOneLoop(), [Load(*load) for load in loads]
    value = runner.apply(op, operands, attributes, Spec(dtype, None), role)
    return loop_for([(place, value)], len(loads) + 1) if runner.is_fast(value) else None


def kernel_alone(op: Op, inputs: Sequence[Spec], attributes: Attributes) -> Kernel | None:
    """Return the kernel that gives an op the bits that it has in a loop, if it may join one."""
    output, role = op.rule(*inputs, **attributes), role_of(op, inputs, attributes)
    if not (role and isinstance(output, Spec) and InOneLoop().applies(op, inputs, output, role)):
        return None
    read, is_total = inputs_read(op, inputs), role is Role.TOTAL
    shape = sizes(output if role is Role.ELEMENTS else read[0])
    layout = Layout(shape, list(map(sizes, read)), role is Role.ROWS)
    loads = tuple((x.dtype.numpy, layout.input_place(n, sizes(x))) for n, x in enumerate(read))
    place, make = layout.output(len(read), output, is_total)
    write = _loop_alone if op.is_built_in else _loop_alone.__wrapped__  # A user's may be redefined.
    if not (loop := write(op, role, loads, place, output.dtype, **attributes)):
        return None
    run, dtypes, rank = layout.over_rows(loop, 1), [x.dtype.numpy for x in read], len(sizes(output))

    def unary(x: Array, like: Array | None = None, **_: Any) -> Array:
        run(np.ascontiguousarray(x, dtypes[0]), y := make())
        return layout.finished(y, op, rank) if is_total else y

    def general(*arrays: Array, **_: Any) -> Array:
        run(*map(np.ascontiguousarray, arrays, dtypes), y := make())
        return y

    return unary if len(read) == 1 else general


def _follow_formula(op: Op) -> None:
    earlier = op.chooser("numba")  # It serves where the formula does not, as for sums of columns.

    @op.kernel_for("numba")
    def _(*inputs: Spec, **attributes: Any) -> Kernel | None:
        kernel = kernel_alone(op, inputs, attributes)
        return kernel or (earlier(*inputs, **attributes) if earlier else None)


for _op in OUR_OWN:
    _follow_formula(_op)
