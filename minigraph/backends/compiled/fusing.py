"""Kernels from formulas: one loop for a group of steps, or for an op that is alone."""

import functools
from collections import ChainMap
from collections.abc import Sequence
from typing import Any

import numpy as np

from minigraph.backends.compiled.formulas import KINDS, LIKE_NUMPY, OUR_OWN, row_sum
from minigraph.backends.compiled.layout import RUN, Layout
from minigraph.backends.compiled.loops import Load, Place, loop_for
from minigraph.backends.compiled.values import Literal, Value, as_value
from minigraph.core.kinds import LIKE
from minigraph.core.op import Attributes, Kernel, Op
from minigraph.core.promises import is_ours
from minigraph.core.spec import Array, Spec
from minigraph.core.tensor import Tensor, registry
from minigraph.fusion.formulas import users_formulas
from minigraph.fusion.group import Group, compiled_runners
from minigraph.fusion.roles import Role, role_of
from minigraph.graph.plan import Plan, Step

_formulas = ChainMap(users_formulas, {registry[n]: f for n, f in (LIKE_NUMPY | OUR_OWN).items()})


def _read(op: Op, inputs: Sequence[Any]) -> list[Any]:
    """Return the inputs whose numbers matter, and not only their shapes."""
    return [x for x, kind in zip(inputs, op.kinds(len(inputs)), strict=True) if kind is not LIKE]


def _applies(op: Op, inputs: Sequence[Spec], output: Any, role: Role | None) -> bool:
    """Alone and in a group, this one test decides whether an op follows its formula."""
    read: list[Any] = _read(op, inputs)
    if role is None or not all(x.dtype in KINDS and 0 not in x.shape for x in (*read, output)):
        return False
    if role is Role.ELEMENTS:  # A user's rule might not be broadcasting's.
        return np.broadcast_shapes(*(x.shape for x in (*read, output))) == output.shape
    return role is Role.TOTAL or read[0].shape[-1] <= RUN


def _apply(
    op: Op, inputs: Sequence[Any], attributes: Attributes, output: Spec, role: Role
) -> Value:
    if role is Role.TOTAL:
        return row_sum(inputs[0])
    try:
        result = as_value(_formulas[op](*inputs, **attributes))
    except AttributeError as error:
        raise TypeError(f"a formula gets elements, not arrays: {error}") from error
    if result.kind != KINDS[output.dtype]:
        raise TypeError(f"its formula does not give {output.dtype}")
    return result


class InOneLoop:
    description, smallest, smallest_alone = "in one compiled loop", 0, 1 << 16

    def takes(self, step: Step, plan: Plan, role: Role) -> bool:
        op, output = step.op, plan.spec(step.output)
        if op not in _formulas or not is_ours(op.chooser("numba") or kernel_alone):
            return False
        if not _applies(op, list(map(plan.spec, step.inputs)), output, role):
            return False
        try:  # A formula may refuse some inputs, such as an exponent that is not constant.
            unknown = {x: Value(KINDS[x.dtype], "") for x in _read(op, step.inputs)}
            _apply(op, _operands(step, plan, unknown), step.attributes, output, role)
        except TypeError:
            return False
        return True

    def kernel_for(self, group: Group) -> Kernel:
        body, roles = group.body, dict(zip(group.body.steps, group.roles, strict=True))
        shape_of: Any = lambda x: body.spec(x).shape  # noqa: E731
        used = {x for step in body.steps for x in _read(step.op, step.inputs)}
        read = {n: x for n, x in enumerate(body.parameters) if x in used}
        has_rows = any(
            role is Role.ROWS or (role is Role.ELEMENTS and shape_of(step.output) != group.shape)
            for step, role in roles.items()
        )
        layout = Layout(group.shape, list(map(shape_of, read.values())), has_rows)
        values: dict[Tensor, Value] = {
            x: Load(KINDS[x.dtype], layout.input_place(n, shape_of(x)))
            for n, x in enumerate(read.values())
        }
        for step, role in roles.items():
            operands, output = _operands(step, body, values), body.spec(step.output)
            values[step.output] = _apply(step.op, operands, step.attributes, output, role)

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


def _operands(step: Step, plan: Plan, values: dict[Tensor, Value]) -> list[Any]:
    def operand(x: Tensor, is_read: bool) -> Any:
        if is_read and x in plan.constants and plan.spec(x).shape == ():
            return Literal(KINDS[x.dtype], plan.constants[x])
        return values[x] if is_read else plan.spec(x)

    kinds = step.op.kinds(len(step.inputs))
    return [operand(x, kind is not LIKE) for x, kind in zip(step.inputs, kinds, strict=True)]


@functools.lru_cache(256)
def _loop_alone(op: Op, loads: Any, place: Place, attributes: Any, dtype: Any, role: Role) -> Any:
    """It serves all sizes, so a program whose shapes keep changing does not keep writing loops."""
    value = _apply(op, [Load(*load) for load in loads], dict(attributes), Spec(dtype, None), role)
    return loop_for([(place, value)], len(loads) + 1)


def kernel_alone(op: Op, inputs: Sequence[Any], attributes: Attributes) -> Kernel | None:
    output: Any = op.rule(*inputs, **attributes)
    role: Any = role_of(op, inputs, attributes)
    if not _applies(op, inputs, output, role):
        return None
    read, is_total = _read(op, inputs), role is Role.TOTAL
    shape = output.shape if role is Role.ELEMENTS else read[0].shape
    layout = Layout(shape, [x.shape for x in read], role is Role.ROWS)
    loads = tuple((KINDS[x.dtype], layout.input_place(n, x.shape)) for n, x in enumerate(read))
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
compiled_runners["numba"] = InOneLoop()
