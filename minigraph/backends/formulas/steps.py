"""From a plan's steps to values: which steps follow a formula, and what a group of them gives."""

from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from minigraph.backends.formulas import Formula, inputs_read, users_formulas
from minigraph.backends.formulas.table import LIKE_NUMPY, OUR_OWN, row_sum
from minigraph.backends.formulas.values import Setting, Value, as_value
from minigraph.backends.groups import Group, Role, sizes
from minigraph.core import dtypes
from minigraph.core.op import Attributes, Op, is_ours
from minigraph.core.spec import LIKE, Spec, is_known
from minigraph.core.tensor import Tensor
from minigraph.graph.plan import Plan, Step

LONGEST_ROW = 1 << 12  # Elements, of a row that a formula reduces.
FORMULAS = ChainMap(users_formulas, LIKE_NUMPY, OUR_OWN)


def parameters_read(body: Plan) -> dict[int, Tensor]:
    """Return those of a group's parameters whose numbers matter, by their positions."""
    used = {x for step in body.steps for x in inputs_read(step.op, step.inputs)}
    return {n: x for n, x in enumerate(body.parameters) if x in used}


class ByFormulas:
    """What the runners of groups that compile formulas share."""

    backend: ClassVar[str]
    formulas: ClassVar[Mapping[Op, Formula]] = FORMULAS

    def applies(self, op: Op, inputs: Sequence[Spec], output: Spec, role: Role | None) -> bool:
        """Alone and in a group, the same tests decide whether an op follows its formula."""
        if role is None or op not in self.formulas or not is_known(output.shape):
            return False
        specs = [*inputs_read(op, inputs), output]
        if not all(x.dtype in (dtypes.float32, dtypes.bool) and all(sizes(x)) for x in specs):
            return False
        if role is Role.ELEMENTS:  # A user's rule might not be broadcasting's.
            return np.broadcast_shapes(*map(sizes, specs)) == output.shape
        return role is Role.TOTAL or sizes(specs[0])[-1] <= LONGEST_ROW

    def apply(
        self, op: Op, inputs: Sequence[Any], attributes: Attributes, output: Spec, role: Role
    ) -> Value:
        """Return the op's value. Of an input that is not read, its formula gets the spec."""
        if role is Role.TOTAL:
            return row_sum(inputs[0])
        try:
            result = as_value(self.formulas[op](*inputs, **attributes))
        except AttributeError as error:
            raise TypeError(f"a formula gets elements, not arrays: {error}") from error
        if result.dtype != output.dtype.numpy:
            raise TypeError(f"its formula does not give {output.dtype}")
        return result

    def takes(self, step: Step, plan: Plan, role: Role) -> bool:
        op, output = step.op, plan.spec(step.output)
        choose = op.chooser(self.backend)
        if step.backend != self.backend or (choose and not is_ours(choose)):
            return False
        if not self.applies(op, list(map(plan.spec, step.inputs)), output, role):
            return False
        try:  # A formula may refuse some inputs, such as an exponent that is not constant.
            unknown = {x: Value(x.dtype.numpy, "load") for x in inputs_read(op, step.inputs)}
            value = self.apply(op, _operands(step, plan, unknown), step.attributes, output, role)
        except TypeError:
            return False
        return self.is_fast(value)

    def is_fast(self, value: Value) -> bool:
        """If not, the op keeps its own kernel, alone and in a group."""
        return True

    def results_of(self, group: Group, loads: Mapping[Tensor, Value]) -> list[Value]:
        """Return the value of each of a group's results, given those of its parameters."""
        body, values = group.body, dict(loads)
        for step, role in zip(body.steps, group.roles.values(), strict=True):
            operands, output = _operands(step, body, values), body.spec(step.output)
            values[step.output] = self.apply(step.op, operands, step.attributes, output, role)
        return [values[y] for y in body.results]


def _operands(step: Step, plan: Plan, values: dict[Tensor, Value]) -> list[Value | Spec]:
    def operand(x: Tensor, is_read: bool) -> Value | Spec:
        if is_read and x in plan.constants and plan.spec(x).shape == ():
            return Setting(x.dtype.numpy, plan.constants[x])
        return values[x] if is_read else plan.spec(x)

    kinds = step.op.kinds(len(step.inputs))
    return [operand(x, kind is not LIKE) for x, kind in zip(step.inputs, kinds, strict=True)]
