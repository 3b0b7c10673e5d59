"""Formulas in CUDA C: one kernel for a fused group, or for an op that is alone.

A thread takes one element. If rows are reduced, a *warp* takes one row: its 32 threads each go
through every 32nd element, and then hand their results to each other.
"""

import functools
import math
from collections import ChainMap
from collections.abc import Callable, Sequence
from typing import Any

import cupy as cp
import numpy as np

from minigraph.backends.cuda.kernels import GpuKernel, formula_kernels
from minigraph.backends.cuda.launching import THREADS, blocks_for, c_type, each, launch
from minigraph.backends.formulas import Formula, steps, values
from minigraph.backends.formulas.steps import FORMULAS, LONGEST_ROW, ByFormulas
from minigraph.backends.formulas.table import OUR_OWN
from minigraph.backends.formulas.values import BOOL, FLOAT, Kind, Literal, Reduction, Setting, Value
from minigraph.backends.groups import Group, Role, role_of
from minigraph.core.op import Attributes, Kernel, Op
from minigraph.core.spec import LIKE, Array, Spec
from minigraph.graph.plan import Plan, Step
from minigraph.ops import activations, reductions
from minigraph.ops.arithmetic import floor_divide_op, mod_op, pow_op
from minigraph.ops.cross_entropy import softmax_cross_entropy_op, sparse_softmax_cross_entropy_op
from minigraph.ops.summation import require_in_range, widen

Shape = tuple[int, ...]

_IN_C = {
    "add": "{0} + {1}", "subtract": "{0} - {1}", "multiply": "{0} * {1}", "divide": "{0} / {1}",
    "negative": "-{0}", "absolute": "fabs({0})", "sqrt": "sqrt({0})", "floor": "floor({0})",
    "ceil": "ceil({0})", "rint": "rint({0})", "copysign": "copysign({0}, {1})",
    "fma": "fma({0}, {1}, {2})", "power": "pow({0}, {1})", "expm1": "expm1({0})",
    "maximum": "{0} > {1} || {0} != {0} ? {0} : {1}",
    "minimum": "{0} < {1} || {0} != {0} ? {0} : {1}",
    "equal": "{0} == {1}", "not_equal": "{0} != {1}", "less": "{0} < {1}",
    "less_equal": "{0} <= {1}", "greater": "{0} > {1}", "greater_equal": "{0} >= {1}",
    "and": "{0} & {1}", "or": "{0} | {1}", "xor": "{0} ^ {1}", "left": "unsigned({0}) << {1}",
    "right": "unsigned({0}) >> {1}", "select": "{0} ? {1} : {2}", "convert": "{0}",
    "width": "width",
}  # fmt: skip


class Load(Value):
    """A value that some C code gives, such as `x[i]`."""

    def __init__(self, dtype: Kind, code: str) -> None:
        super().__init__(dtype, "load")
        self.code = code


class Writer:
    """Writes one line of C for each value. `arguments` collects what the kernel then takes."""

    def __init__(self) -> None:
        self.arguments: dict[str, int | np.generic] = {}
        self._names: dict[Value, str] = {}

    def argument(self, value: int | np.generic) -> str:
        self.arguments[name := f"a{len(self.arguments)}"] = value
        return name

    def name(self, value: Value) -> str:
        return self._names.setdefault(value, f"v{len(self._names)}")

    def compute(self, results: Sequence[Value], places: Sequence[str] = ()) -> str:
        """Return the code that names `results`, and then puts each in its place, if it has one.

        Reductions have their names already.
        """
        lines = []
        for value in values.in_order(results, stop=Reduction):
            code = self._expression(value)
            lines.append(f"{c_type(value.dtype)} {self.name(value)} = {code};\n")
            if value.dtype == FLOAT and isinstance(value, (Load, Setting)):
                # CuPy makes arithmetic give zero for a subnormal number, but a compiler may drop
                # the `* 1` that would do so. Whether it can see that depends on what is fused.
                lines.append("if (fabs({0}) < 0x1p-126f) {0} *= 0;\n".format(self.name(value)))
        lines += map("{} = {};\n".format, places, map(self.name, results))
        return "".join(lines)

    def _expression(self, value: Value) -> str:
        if isinstance(value, Load):
            return value.code
        if isinstance(value, Setting):
            return self.argument(value.dtype.type(value.value)) + "[0]"
        if isinstance(value, Literal):
            return _constant(value.dtype.type(value.value))
        names = list(map(self.name, value.operands))
        if value.operation == "reinterpret":
            return f"{'__int_as_float' if value.dtype == FLOAT else '__float_as_int'}({names[0]})"
        return _IN_C[value.operation].format(*names)

    def reduce(self, x: Reduction, over_row: str) -> str:
        """Return the code that leaves a row's result with every thread of its warp."""
        total, (term,) = self.name(x), x.operands
        combine = _IN_C[x.combine(x, term).operation].format
        return f"""{c_type(x.dtype)} {total} = {self._expression(x.start)};
            {over_row} {{ {self.compute([term])} {total} = {combine(total, self.name(term))}; }}
            for (int lanes = 16; lanes; lanes /= 2) {{
                auto other = __shfl_down_sync(~0u, {total}, lanes);
                {total} = {combine(total, "other")}; }}
            {total} = __shfl_sync(~0u, {total}, 0);\n"""

    def index(self, shape: Shape, whole: Shape) -> str:
        """Return where the element `i` of `whole` is, in an array that broadcasts to it."""
        padded, terms, run = (1,) * (len(whole) - len(shape)) + shape, [], 1
        for axis, size in enumerate((*padded, 1)):
            if axis < len(whole) and size == whole[axis]:
                run *= size
                continue
            if run > 1:  # The axes before this one are spanned, and count as one.
                after, step = math.prod(whole[axis:]), math.prod(padded[axis:])
                term = "i" + (f" / {self.argument(after)}" if after > 1 else "")
                term += f" % {self.argument(run)}" if run * after < math.prod(whole) else ""
                terms.append(term + (f" * {self.argument(step)}" if step > 1 else ""))
            run = 1
        return " + ".join(terms) or "0"


def _constant(number: np.number) -> str:
    if number.dtype.kind != "f":
        return str(int(number))
    if not np.isfinite(number):
        return f"__int_as_float({np.float32(number).view(np.int32)})"
    return float(number).hex() + "f" * (number.dtype == FLOAT)


def formula_kernel(
    shape: Shape, formula: Formula, inputs: Sequence[Any], outputs: Sequence[Any]
) -> Callable[..., list[Array]]:
    """Return the kernel for `formula(*inputs)`. Each output has `shape`, or one number a row."""
    writer, count, width = Writer(), math.prod(shape), (shape or (1,))[-1]
    names = [f"x{n}" for n in range(len(inputs))] + [f"y{n}" for n in range(len(outputs))]
    codes = [f"x{n}[{writer.index(x.shape, shape)}]" for n, x in enumerate(inputs)]
    results = formula(*map(Load, [x.dtype.numpy for x in inputs], codes))
    places = [
        f"y{n}[i]" if math.prod(y.shape) == count else f"if (i % width == 0) y{n}[i / width]"
        for n, y in enumerate(outputs)
    ]
    body = writer.compute(results, places)
    start = functools.partial(each, count, body)
    if reduced := [x for x in values.in_order(results) if isinstance(x, Reduction)]:
        over_row = "for (int i = row * width + threadIdx.x % 32; i < (row + 1) * width; i += 32)"
        body = f"""int row = blockIdx.x * {THREADS // 32} + threadIdx.x / 32;
            if (row >= {writer.argument(count // width)}) return;
            {"".join(writer.reduce(x, over_row) for x in reduced)}{over_row} {{ {body} }}"""
        start = functools.partial(launch, blocks_for(count // width, THREADS // 32), body)

    def run(*arrays: Array) -> list[Array]:
        made = [cp.empty(y.shape, y.dtype.numpy) for y in outputs]
        start(**dict(zip(names, (*arrays, *made), strict=True)), width=width, **writer.arguments)
        return made

    return run


def _power(x: Any, y: Any) -> Any:
    """Eagerly an exponent may be known only to the GPU, so the kernel makes the CPU's choice."""
    result = values.operation("power")(x, y)
    for exponent in range(1, 5):
        result = np.where(y == exponent, x**exponent, result)
    return result


class InOneKernel(ByFormulas):
    backend, formulas = "cuda", ChainMap({pow_op: _power}, FORMULAS)
    description, smallest, smallest_alone = "in one CUDA kernel", 0, 1 << 62

    def applies(self, op: Op, inputs: Sequence[Spec], output: Any, role: Role | None) -> bool:
        """A total needs the threads of many blocks, and so is left to `sums.py`."""
        is_idle = op.changes_only_shape and inputs[0].shape == output.shape
        return role is not Role.TOTAL and not is_idle and super().applies(op, inputs, output, role)

    def takes(self, step: Step, plan: Plan, role: Role) -> bool:
        is_on_gpu = isinstance(step.kernel, GpuKernel) and not step.kernel.may_stay_on_host
        return is_on_gpu and super().takes(step, plan, role)

    def kernel_for(self, group: Group) -> Kernel:
        read = steps.parameters_read(group.body)
        run = formula_kernel(
            group.shape,
            lambda *loads: self.results_of(group, dict(zip(read.values(), loads, strict=True))),
            list(map(group.body.spec, read.values())),
            group.body.result_specs,
        )
        return lambda *arrays: run(*[arrays[n] for n in read])


_runner = InOneKernel()


@formula_kernels.append
def _alone(op: Op, inputs: Sequence[Any], attributes: Attributes, output: Any) -> Kernel | None:
    role: Any = role_of(op, inputs, attributes)
    if op.chooser("cuda") or not _runner.applies(op, inputs, output, role):
        return None

    def formula(*loads: Value) -> list[Value]:
        remaining, pairs = iter(loads), zip(inputs, op.kinds(len(inputs)), strict=True)
        operands = [x if kind is LIKE else next(remaining) for x, kind in pairs]
        return [_runner.apply(op, operands, attributes, output, role)]

    shape = output.shape if role is Role.ELEMENTS else inputs[0].shape
    read = steps.inputs_read(op, range(len(inputs)))
    run = formula_kernel(shape, formula, [inputs[n] for n in read], [output])
    return lambda *arrays, **_: run(*[arrays[n] for n in read])[0]


def _cross_entropy(logits: Any, labels: Any) -> list[Any]:
    logs = OUR_OWN[activations.log_softmax_op](logits, -1)
    if labels.dtype != FLOAT:  # A class's number.
        is_the_label: Any = Load(BOOL, "i % width == x1[i / width]")
        labels = np.where(is_the_label, 1, 0)
    terms = np.where(labels == 0, 0, labels * logs)  # No share costs nothing, even at -inf.
    slopes = values.select(labels == 1, values.expm1_to_88(logs), np.exp(logs) - labels)
    return [-OUR_OWN[reductions.reduce_sum_op](terms), slopes]


@formula_kernels.append
def _losses(op: Op, inputs: Sequence[Any], attributes: Attributes, outputs: Any) -> Kernel | None:
    if op not in (softmax_cross_entropy_op, sparse_softmax_cross_entropy_op):
        return None
    logits, labels = inputs
    is_along_rows = attributes.get("axis", -1) in (-1, len(logits.shape) - 1)
    if not is_along_rows or logits.dtype.numpy != FLOAT or not 0 < logits.shape[-1] <= LONGEST_ROW:
        return None
    is_sparse = labels.dtype.is_integer
    inputs = logits, labels.with_shape((*labels.shape, 1)) if is_sparse else labels
    run = formula_kernel(logits.shape, _cross_entropy, inputs, outputs)

    def losses(logits: Array, labels: Array, axis: int = -1) -> list[Array]:
        if is_sparse:
            require_in_range(labels, logits.shape[-1], "label")
        return run(logits, labels)

    return losses


@formula_kernels.append
def _division(op: Op, inputs: Sequence[Any], attributes: Attributes, output: Any) -> Kernel | None:
    """CuPy's own `//` and `%` start from the rounded `x / y`. `fmod` is exact."""

    def divide(x: Any, y: Any) -> Array:
        rest = cp.fmod(x := cp.asarray(x), y := cp.asarray(y))
        is_past = cp.sign(rest) * cp.sign(y) < 0  # `fmod` has the sign of `x`, and `%` that of `y`.
        if op is mod_op:
            return cp.copysign(cp.where(is_past, rest + y, rest), y)
        return cp.where(y == 0, x / y, cp.rint((widen(x) - rest) / y) - is_past).astype(x.dtype)

    return divide if op in (mod_op, floor_divide_op) and output.dtype.is_floating else None
