"""A trace: the ops of one call, recorded in a subgraph whose parent is eager mode.

So it uses eager mode's variables, names and random streams, as a branch uses its graph's.
"""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from minigraph.autodiff.custom import VariableUses
from minigraph.core import dtypes
from minigraph.core.context import Setting
from minigraph.core.dispatch import recorders
from minigraph.core.errors import blame
from minigraph.core.mode import use_mode
from minigraph.core.op import Effect, define_op
from minigraph.core.slices import flatten_parts, pack_parts
from minigraph.core.spec import Array, Spec
from minigraph.core.tensor import Operand, Tensor
from minigraph.eager.mode import EagerMode
from minigraph.eager.tensor import EagerTensor
from minigraph.graph.compiler import Compiler
from minigraph.graph.operation import Operation
from minigraph.graph.plan import Plan
from minigraph.graph.recording import Subgraph, keeps_effects
from minigraph.tracing.replay import replay

_probing: ContextVar[bool] = ContextVar("asking a hyperparameter", default=False)


def _setting_rule(setting: Any, dtype: dtypes.DType, mode: EagerMode) -> Spec:
    return Spec(dtype, ())


@define_op(_setting_rule, effects=Effect.EXTERNAL, plain_attributes=False)
def _call_setting(setting: Callable[[], Any], dtype: dtypes.DType, mode: EagerMode) -> Array:
    with use_mode(mode):
        return np.array(setting(), dtype.numpy).reshape(())


class Trace(Subgraph):
    """Records `body` on parameters of the given specs, and then runs that as often as asked."""

    def __init__(
        self,
        eager: EagerMode,
        name: str,
        parameters: Sequence[tuple[str, Spec]],
        body: Callable[[list[Tensor]], Any],
    ) -> None:
        uses = VariableUses()
        with Setting(keeps_effects, True), Setting(recorders, (uses,)):
            super().__init__(eager, f"the trace of {name}")
            with use_mode(self):
                self.returned = body(
                    [self.add_parameter(spec, label) for label, spec in parameters]
                )
        self.variables = list(uses.variables)
        # Only this trace's own tensors are computed. Other values go back as they are, ops as None.
        self._leaves: list[Any] = [
            None if isinstance(x, Operation) else x for x in flatten_parts(self.returned)
        ]
        self._computed = [
            n for n, x in enumerate(self._leaves) if isinstance(x, Tensor) and x.graph is not None
        ]
        try:
            self.results = [self.adopt(self._leaves[n]) for n in self._computed]
        except ValueError as error:
            raise blame(name, error) from None
        self.compiler = Compiler(self._make_plan, eager.config)

    def _make_plan(self) -> Plan:
        return Plan(self.parent.resources()).fill(
            self, self.parameters, self.results, self.required
        )

    def run(self, arguments: Sequence[Any]) -> Any:
        """Return what the body returns for these eager tensors."""
        if recorders.get():
            outputs = replay(self, arguments)
        else:
            arrays = self.compiler([argument.array for argument in arguments])
            outputs = [
                EagerTensor(
                    array, y.spec if y.spec.shape == array.shape else Spec(y.dtype, array.shape)
                )
                for y, array in zip(self.results, arrays, strict=True)
            ]
        if isinstance(self.returned, Tensor) and outputs:
            return outputs[0]
        leaves = list(self._leaves)
        for number, output in zip(self._computed, outputs, strict=True):
            leaves[number] = output
        return pack_parts(self.returned, leaves)

    def call_setting(self, setting: Callable[[], Any]) -> Any:
        """A function that gives a number is asked in each run. One that adds ops is traced."""
        with Setting(_probing, True):
            value = setting()
        if isinstance(value, Operand) and not isinstance(value, EagerTensor):
            return value
        dtype = dtypes.as_dtype(getattr(value, "dtype", dtypes.float32))
        return _call_setting(setting=setting, dtype=dtype, mode=self.parent)

    def require_values(self, subject: str) -> None:
        if not _probing.get():
            problem = (
                f"{self.label} would freeze its present value, or change it just once; use ops "
                "such as `read_value` and `assign`, or do this outside the function"
            )
            raise blame(subject, RuntimeError(problem))

    def explain_stranger(self, item: Any, where: str) -> str:
        made = getattr(item, "location", None) or item.op.location
        return (
            f"{item.name!r} has leaked from {self.label} (made at {made}), and has no value. "
            "Rewrite `self.last = y` or `results.append(y)` as `return y`, and keep what the call "
            "returns; or assign it to a Variable"
        )
