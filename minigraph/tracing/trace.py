"""A trace: the ops of one call, recorded in a subgraph whose parent is eager mode.

So it uses eager mode's variables, names and random streams, as a branch uses its graph's.
"""

import functools
import math
import operator
from collections import ChainMap
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from minigraph import nest
from minigraph.core import dtypes, transform
from minigraph.core.arrays import as_the_user, to_array
from minigraph.core.context import Binding
from minigraph.core.devices import gpu
from minigraph.core.errors import blame, blaming
from minigraph.core.mode import use_mode
from minigraph.core.op import Call, Effect, Op, define_op
from minigraph.core.slices import IndexedSlices, flatten_parts, pack_parts
from minigraph.core.spec import Array, Shape, Spec, is_on_gpu
from minigraph.core.tensor import Operand, ScalarLike, Tensor
from minigraph.core.transform import is_transformed, transforming, transforms, untransformed
from minigraph.eager.mode import EagerMode
from minigraph.eager.tensor import EagerTensor, tensor_of
from minigraph.graph.compiler import Compiler
from minigraph.graph.control_flow.subgraph import Subgraph, keeps_effects, repeat
from minigraph.graph.operation import Element, Operation, operation_of
from minigraph.graph.plan import Plan
from minigraph.ops.identity import cast, const
from minigraph.tracing.reads import Reads
from minigraph.tracing.replay import Replay, all_operations
from minigraph.tracing.signature import Input
from minigraph.transforms.custom import VariableUses, custom_gradient_op
from minigraph.variables.calls import LossLog, loss_log, repeat_losses, withdraw_losses
from minigraph.variables.variable_scopes import entered_scope, get_variable_scope

Setting = Callable[[], ScalarLike]  # A hyperparameter that is given as a function.
Body = Callable[["Trace"], object]
Shapes = tuple[Shape, ...]
_SCOPE = operator.attrgetter("name", "custom_getter")  # These decide what `get_variable` gives.
_probing: ContextVar[bool] = ContextVar("asking a hyperparameter", default=False)


def _setting_rule(setting: Setting, dtype: dtypes.DType, mode: EagerMode) -> Spec:
    return Spec(dtype, ())


@define_op(_setting_rule, effects=Effect.EXTERNAL, plain_attributes=False)
def _call_setting(setting: Setting, dtype: dtypes.DType, mode: EagerMode) -> Array:
    with use_mode(mode), as_the_user():
        return to_array(setting(), dtype).reshape(())


class Trace(Subgraph):
    """Records `body(trace)`, and then runs that as often as asked.

    `operations` are the recorded ops, `results` the tensors that a call computes, and `compiler`
    makes the programs, as it does for a session.
    """

    def __init__(
        self, eager: EagerMode, name: str, body: Body, reads: Reads, shapes: Shapes
    ) -> None:
        """If there are `shapes`, the parameters get those, and not the arguments' own."""
        self.reads, self._shapes = reads, iter(shapes)
        self._examples: dict[Tensor, Input] = {}  # The arguments of the call that is being traced.
        self._first_writes: dict[Tensor, int] = {}  # For each handle, an operation's number.
        self._examined = 0  # How many operations have been searched for those, and for draws.
        self._draws: list[Operation] = []
        self._uses_gpu: dict[str, bool] = {}  # By the process's back end.
        self._losses: LossLog = []
        self.needs_graph = False  # Has the body done what it could not do eagerly?
        uses = VariableUses()

        def record() -> set[int]:
            with use_mode(self), Binding(loss_log, self._losses):
                self.returned = body(self)
            external = [o for o in all_operations(self) if o.effects & Effect.EXTERNAL]
            called = [x for o in external for x in o.attributes.values() if callable(x)]
            return {id(getattr(x, part, x)) for x in called for part in ("__func__", "__code__")}

        with Binding(keeps_effects, True), untransformed(), transforming(uses):
            super().__init__(eager, f"the trace of {name}")
            try:
                reads.record(record)
                if reads.needs_sizes:
                    raise ValueError("the body's Python looks at a size that is left open")
                self._repeats = self._repeats_in([*self._examples.values()])
            finally:
                withdraw_losses(self._losses)
                self._examples.clear()
        # `minimize` needs a graph if it gets a tensor, which a trace that skips it cannot tell.
        trains = any(operation.effects & Effect.WRITES for operation in self.operations)
        words = {"op", "graph", "name", "gradients", *(() if trains else ["minimize"])}
        self.needs_graph |= not reads.words.isdisjoint(words)
        self.variables, self._scope = list(uses.variables), _SCOPE(get_variable_scope())
        self.has_control_flow = any(operation.op.is_control_flow for operation in self.operations)
        self._has_slices = any(isinstance(x, IndexedSlices) for x in nest.flatten(self.returned))
        # Only this trace's own tensors are computed. Other values go back as they are, ops as None.
        self._leaves: list[Any] = [
            None if isinstance(x, Operation) else x for x in flatten_parts(self.returned)
        ]
        self._computed = [
            n for n, x in enumerate(self._leaves) if isinstance(x, Tensor) and x.graph is not None
        ]
        with blaming(name):
            self.results = [self.adopt(self._leaves[n]) for n in self._computed]
        losses = [x for _, x in self._losses if x is not None and x.graph is self]
        self.outputs = self.results + losses  # A call computes the layers' losses too.
        self._specs, self._has_losses = [x.spec for x in self.outputs], bool(losses)
        self._is_single = isinstance(self.returned, Tensor) and bool(self.results)
        plans = [functools.partial(self._make_plan, x) for x in (self.results, self.outputs)]
        self.compiler, whole = (Compiler(x, eager.config, leaves_on_gpu=True) for x in plans)
        self._program = (whole if losses else self.compiler).__call__  # Quicker than the object.

    def add_input(self, name: str, example: Input, spec: Spec) -> Tensor:
        """Return a new parameter, which stands for `example` and for later calls' arguments."""
        parameter = self.add_parameter(spec.with_shape(next(self._shapes, spec.shape)), name)
        self._examples[parameter] = example
        if id(example) in self.reads.tensors:
            return self.reads.tensors[id(example)]
        twins = [x for x, earlier in self._examples.items() if earlier is example]
        return twins[0] if isinstance(example, Tensor) else parameter

    def _repeats_in(self, inputs: Sequence[Input]) -> dict[int, int]:
        """Say which inputs are an earlier one, as in `f(x, x)`, or a tensor that the body reads.

        Eagerly that is one tensor with one gradient, and so it is in the trace.
        """
        known, distinct = self.reads.tensors, set(map(id, inputs))
        if len(distinct) == len(inputs) and not (known and known.keys() & distinct):
            return {}
        ids = list(map(id, inputs))
        firsts = [id(x) if id(x) in known else ids.index(id(x)) for x in inputs]
        return {n: k for n, k in enumerate(firsts) if k != n and isinstance(inputs[n], Tensor)}

    def fits(self, inputs: Sequence[Input]) -> bool:
        """Tell whether tracing a call with the same signature would give this trace again."""
        in_a_scope = self.variables and (self._scope[0] or entered_scope.values.get())
        if in_a_scope and _SCOPE(get_variable_scope()) != self._scope:
            return False
        may_repeat = len(inputs) > 1 or self.reads.tensors
        if may_repeat and self._repeats_in(inputs) != self._repeats:
            return False
        return not self.reads.first_change()

    def _make_plan(self, outputs: list[Tensor]) -> Plan:
        return Plan(self.parent.resources()).prune(self, self.parameters, outputs, self.required)

    # Running

    def run(self, mode: EagerMode, inputs: Sequence[Input]) -> Any:
        """Return what the body returns, given an eager tensor or an array for each parameter."""
        for write in self.reads.writes:
            write()
        if (transforms.get() and is_transformed()) or type(mode) is not EagerMode:
            outputs = self._replay(inputs)  # They must see each op.
        else:
            outputs = self._run_plan(inputs)
        if self._losses:
            values = dict(zip(self.outputs, outputs, strict=True)) if self._has_losses else {}
            repeat_losses(self._losses, values)
        if self._is_single:
            return outputs[0]
        leaves = self._leaves.copy()
        for place, number in enumerate(self._computed):
            leaves[number] = outputs[place]
        return (pack_parts if self._has_slices else nest.pack_sequence_as)(self.returned, leaves)

    def _run_plan(self, inputs: Sequence[Input]) -> list[Tensor]:
        arrays, borrows = [], False
        uses_gpu = self._uses_gpu.get(Op.backend)
        if uses_gpu is None:
            uses_gpu = self._uses_gpu[Op.backend] = self._make_plan(self.outputs).uses_gpu
        for x in inputs:
            if isinstance(x, EagerTensor):
                arrays.append(gpu().arrays_of([x])[0] if uses_gpu else x.array)
            else:
                is_ready = type(x) is np.ndarray and x.flags.c_contiguous and x.dtype.isnative
                arrays.append(x if is_ready else to_array(x))
                borrows = True
        results = self._program(arrays)
        if borrows:  # The user's arrays were not copied, and a result must not be a view of one.
            results = [array if is_on_gpu(array) else array.copy() for array in results]
        if len(results) == 1:  # Quicker than `map`.
            return [tensor_of(results[0], self._specs[0])]
        return [*map(tensor_of, results, self._specs)]

    def _replay(self, inputs: Sequence[Input]) -> list[Tensor]:
        values = ChainMap(dict(zip(self.parameters, map(self._as_eager, inputs), strict=True)))
        for variable in self.variables:
            transform.announce_read(variable)
        run = Replay().run
        for operation, unneeded in self._schedule.items():
            run(operation, values)
            for tensor in unneeded:
                del values[tensor]
        return [values.get(x, x) for x in self.outputs]

    @functools.cached_property
    def _schedule(self) -> dict[Operation, list[Tensor]]:
        """The operations to replay, each with the values that can be let go of after it."""
        unneeded = {operation: list[Tensor]() for operation in Replay().operations_of(self)}
        last = {x: o for o in unneeded for x in (*o.inputs, *o.outputs) if x.graph is self}
        # A custom gradient may use any value.
        if all(o.op is not custom_gradient_op for o in all_operations(self)):
            for tensor in last.keys() - set(self.outputs):
                unneeded[last[tensor]].append(tensor)
        return unneeded

    def _as_eager(self, value: Input) -> Tensor:
        return value if isinstance(value, Tensor) else self.parent.constant(to_array(value))

    # What the body may ask of its mode

    def history(self, targets: Sequence[Tensor]) -> Sequence[Call]:
        self.needs_graph = True
        return super().history(targets)

    def values_outside(self) -> dict[Tensor, Tensor]:
        """A new variable's initial value is computed now, from the arguments of the traced call."""
        return {x: self._as_eager(example) for x, example in self._examples.items()}

    def can_lift(self, operation: Operation) -> bool:
        """Nothing in the trace has run yet, so an op must not depend on its effects."""
        for other in self.operations[self._examined :]:
            for handle in other.inputs if other.effects & Effect.WRITES else ():
                self._first_writes.setdefault(handle, other.number)
            self._draws += [other] if other.effects & Effect.RANDOM else []
        self._examined = len(self.operations)
        writes = [self._first_writes.get(x, math.inf) for x in operation.inputs if x.dtype.is_ref]
        reads_too_early = min(writes, default=math.inf) < operation.number
        has_effects = operation.effects & (Effect.WRITES | Effect.EXTERNAL)
        is_safe = not (reads_too_early or has_effects) and super().can_lift(operation)
        return is_safe or not operation.outputs

    def lift_operation(self, operation: Operation, values: dict[Tensor, Tensor]) -> None:
        if operation.effects & Effect.RANDOM:  # Earlier draws from its stream must come first.
            for draw in self._draws[: self._draws.index(operation)]:
                if self.store.matches_eager_mode and draw.state() & operation.state():
                    self.lift(draw.output)
            self._draws.remove(operation)
        if operation.outputs:  # The others are only waited for.
            repeat(operation, values)
        if operation.effects & Effect.RANDOM:  # It becomes a constant, so that it draws only once.
            operation.op, operation.inputs = const, []
            operation.attributes = {"value": values[operation.output].static_value()}

    def call_setting(self, setting: Setting) -> tuple[ScalarLike, ScalarLike]:
        """A function that gives a number is asked in each run. One that adds ops is traced."""
        with Binding(_probing, True):
            value = setting()
        if isinstance(value, Operand) and not isinstance(value, EagerTensor):
            self.reads.roots[f"hyperparameter {id(setting)}"] = setting
            return value, value
        dtype = dtypes.as_dtype(getattr(value, "dtype", dtypes.float64))
        asked = _call_setting(setting=setting, dtype=dtype, mode=self.parent)
        return cast(asked, getattr(value, "dtype", dtypes.float32)), asked

    def require_values(self, subject: str) -> None:
        if not _probing.get():
            problem = (
                f"{self.label} would freeze its present value, or change it just once; use ops "
                "such as `read_value` and `assign`, or do this outside the function"
            )
            raise blame(subject, RuntimeError(problem))

    def explain_misuse(self, item: Element, where: str) -> str:
        made = operation_of(item).location
        return (
            f"{item.name!r} has leaked from {self.label} (made at {made}), and has no value. "
            "Rewrite `self.last = y` or `results.append(y)` as `return y`, and keep what the call "
            "returns; or assign it to a Variable"
        )
