"""Launches from formulas: one loop for a group of steps, for a lone op, or for part of a kernel."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from minigraph.backends.compiled.columns import add_up_parts
from minigraph.backends.compiled.kernels import HAS_FMA, Loop
from minigraph.backends.compiled.launches import Buffer, Declined, Launch, Launches, new, require
from minigraph.backends.compiled.loops import RUN, Load, Place, Places, loop_for, loop_of
from minigraph.backends.compiled.running import Runnable, builders, choose, joins, replaces
from minigraph.backends.formulas import Formula, inputs_read
from minigraph.backends.formulas.steps import ByFormulas, parameters_read
from minigraph.backends.formulas.table import LIKE_NUMPY, OUR_OWN
from minigraph.backends.formulas.values import DOUBLE, INTEGER, Value, in_order
from minigraph.backends.groups import Group, Role, Sizes, fused, role_of, sizes
from minigraph.core.dtypes import DType, as_dtype
from minigraph.core.op import Kernel, Op
from minigraph.core.spec import Spec
from minigraph.ops import activations, arithmetic, logic
from minigraph.ops.reductions import Axes, reduce_mean_op, spread

_STEPS_PER_ELEMENT_OF_WORK = 4


class Layout:
    """Sees arrays that broadcast to one shape as rows.

    A row takes in as many last axes as it can: each input must span them all, or none.
    """

    def __init__(self, shape: Sizes, inputs: Sequence[Buffer], along_last_axis: bool) -> None:
        padded = [(1,) * (len(shape) - len(x.shape)) + x.shape for x in inputs]
        split = len(shape) - 1 if along_last_axis else 0
        while not all(x[split:] == shape[split:] or math.prod(x[split:]) == 1 for x in padded):
            split += 1
        self.size, self.inputs = math.prod(shape), inputs
        self.width = math.prod(shape[split:]) if split else RUN

        def place(array: int, own: Sizes) -> Place:
            terms = tuple(
                (math.prod(shape[axis + 1 : split]), size, math.prod(own[axis + 1 : split]))
                for axis, size in enumerate(own[:split])
                if size > 1
            )
            wide = own[split:] == shape[split:]
            has_each_row = own[:split] == shape[:split] if split else wide
            return Place(array, wide, None if has_each_row else terms, dtype=inputs[array].dtype)

        self.loads = tuple(place(n, own) for n, own in enumerate(padded))

    def stores(self, outputs: Sequence[Buffer]) -> Places:
        return tuple(Place(n, y.size == self.size) for n, y in enumerate(outputs, len(self.inputs)))

    def output(self, spec: Spec, role: Role) -> Buffer:
        """A total is stored as one float64 for each row, until `finished` adds those up."""
        rows = -(-self.size // self.width)
        return new((rows, 1), DOUBLE) if role is Role.TOTAL else new(sizes(spec), spec.dtype.numpy)

    def finished(self, code: Launches, y: Buffer, op: Op, spec: Spec, role: Role) -> Buffer:
        count = self.size if op is reduce_mean_op else 1
        return add_up_parts(code, y, sizes(spec), count) if role is Role.TOTAL else y

    def launch(self, code: Launches, name: str, loop: Loop, ys: list[Buffer], steps: int) -> Launch:
        work = self.size * (1 + steps // _STEPS_PER_ELEMENT_OF_WORK)
        return code.over_rows(name, loop, self.width, self.size, [*self.inputs, *ys], work)


# A group


class InOneLoop(ByFormulas):
    backend = "numba"
    description, smallest, smallest_alone = "in one compiled loop", 0, 1 << 16

    def is_fast(self, value: Value) -> bool:
        """Without FMA instructions, our `exp` and its kin are many times slower than NumPy's."""
        return HAS_FMA or all(x.operation != "fma" for x in in_order([value]))

    def kernel_for(self, group: Group) -> Kernel:
        code = Launches()
        inputs = [new(sizes(x), x.dtype.numpy) for x in group.body.parameter_specs]
        return Runnable(code, inputs, 0, _group(code, *inputs, group=group), fused.kernel).run


@joins(fused)
def _group(code: Launches, *inputs: Buffer, group: Group) -> list[Buffer]:
    require(isinstance(group.runner, InOneLoop))
    body, read, roles = group.body, parameters_read(group.body), group.roles
    has_rows = any(
        role is Role.ROWS or (role is Role.ELEMENTS and body.spec(y).shape != group.shape)
        for y, role in roles.items()
    )
    layout = Layout(group.shape, [inputs[n] for n in read], has_rows)
    outputs = {y: layout.output(body.spec(y), roles[y]) for y in body.results}
    buffers, ops = list(outputs.values()), {step.output: step.op for step in body.steps}
    if group.loop is None:
        loads = dict(zip(read.values(), map(Load, layout.loads), strict=True))
        group.loop = loop_for(layout.stores(buffers), InOneLoop().results_of(group, loads))
    layout.launch(code, group.label, group.loop, buffers, len(ops))
    return [layout.finished(code, x, ops[y], body.spec(y), roles[y]) for y, x in outputs.items()]


# An op by itself


@functools.lru_cache(256)
def _loop_alone(
    op: Op, role: Role, loads: Places, like: Any, stores: Places, dtype: DType, /, **attributes: Any
) -> Loop:
    """It serves all sizes, so a program whose shapes keep changing does not keep writing loops."""
    value = InOneLoop().apply(op, [*map(Load, loads), *like], attributes, Spec(dtype, None), role)
    require(InOneLoop().is_fast(value))
    return loop_for(stores, [value])


_ON_INTEGERS = {
    arithmetic.add_op, arithmetic.subtract_op, arithmetic.multiply_op, logic.equal_op,
    logic.less_op, logic.less_equal_op, logic.greater_op, logic.greater_equal_op,
}  # fmt: skip


def _alone(op: Op, code: Launches, /, *inputs: Buffer, **attributes: Any) -> Buffer:
    """Give an op the bits that it has in a group. A loop's counter needs a few on int32."""
    specs, read = [Spec(as_dtype(x.dtype), x.shape) for x in inputs], inputs_read(op, inputs)
    output, role = op.rule(*specs, **attributes), role_of(op, specs, attributes)
    if not (role and isinstance(output, Spec)):
        raise Declined
    counts = op in _ON_INTEGERS and read[0].dtype == INTEGER
    require(counts or InOneLoop().applies(op, specs, output, role))
    layout = Layout(sizes(output if role is Role.ELEMENTS else specs[0]), read, role is Role.ROWS)
    y = layout.output(output, role)
    like = tuple(specs[len(read) :]) if op in LIKE_NUMPY else ()
    write = _loop_alone if op.is_built_in else _loop_alone.__wrapped__  # A user's may be redefined.
    loop = write(op, role, layout.loads, like, layout.stores([y]), output.dtype, **attributes)
    layout.launch(code, op.name, loop, [y], 1 if op in LIKE_NUMPY else 8)
    return layout.finished(code, y, op, output, role)


for _op in (*OUR_OWN, activations.bias_add_op):
    replaces(_op)(functools.partial(_alone, _op))
for _op in LIKE_NUMPY.keys() - {arithmetic.pow_op}:  # Its exponent must be part of the loop.
    joins(_op)(functools.partial(_alone, _op))


@joins(spread)
def _(code: Launches, x: Buffer, like: Buffer, axes: Axes, keepdims: bool, **mean: bool) -> Buffer:
    summed = [axis % len(like.shape) for axis in (range(len(like.shape)) if axes is None else axes)]
    x = x.reshape(*[1 if axis in summed else size for axis, size in enumerate(like.shape)])
    return _alone(spread, code, x, like, axes=axes, keepdims=True, **mean)


def follow_formula(op: Op, /, *inputs: Spec, **attributes: Any) -> Kernel | None:
    """Return the kernel for an op of the user's."""
    builders[op] = [functools.partial(_alone, op)]
    return choose(op, *inputs, **attributes)


# Part of a kernel


def elementwise(
    code: Launches,
    formula: Formula,
    inputs: list[Buffer],
    outputs: list[Buffer],
    along_rows: bool = False,
    **options: bool,
) -> Launch:
    """Store in `outputs` what `formula` gives for each element or, `along_rows`, for each row."""
    layout = Layout(outputs[0].shape, inputs, along_rows)
    loop = loop_of(formula, layout.loads, layout.stores(outputs), **options)
    steps = 2 * len(inputs) + 8 * along_rows
    return layout.launch(code, formula.__name__.strip("_"), loop, outputs, steps)
