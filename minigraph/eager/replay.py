"""A shortcut that a reader can skip: work that eager mode keeps repeating becomes a plan.

Each step of a training loop has the same backward pass, and the same updates. The modes agree bit
for bit, so once such work has taken as long as compiling it would, it is recorded as a graph, and
from then on that runs in its place. Only built-in ops are involved, so no Python of the user's is
skipped. Under a transform or in a `device` block, eager mode takes the plain way.
"""

import itertools
import operator
import time
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from minigraph.core import devices
from minigraph.core.context import Binding
from minigraph.core.mode import Mode, use_mode
from minigraph.core.op import Call, Op, is_ours
from minigraph.core.slices import flatten_parts, pack_parts
from minigraph.core.tensor import Tensor
from minigraph.core.transform import transforms
from minigraph.eager.tensor import EagerTensor, tensor_of
from minigraph.graph.passes import BUILT_IN_PASSES
from minigraph.graph.plan import Plan
from minigraph.graph.warming import WarmingProgram

Work = Callable[[list[Any]], Any]  # From tensors to a nest of them.

RUNS, SECONDS, SECONDS_PER_INPUT = 3, 0.002, 0.0001  # Work is compiled once it has had both.
_MOST_PLANS, _MOST_WATCHED = 16, 256
_array_of, _spec_of = operator.attrgetter("array"), operator.attrgetter("spec")


class Replays:
    """A store's plans, and the runs and seconds that other work has had so far."""

    def __init__(self) -> None:
        self.plans: dict[Hashable, _Compiled] = {}
        self._spent: dict[
            int, tuple[int, float]
        ] = {}  # By the key's hash, which keeps nothing alive.

    def run(
        self,
        mode: Mode,
        key: Hashable,
        work: Work,
        inputs: list[Any],
        owners: Sequence[object] = (),
    ) -> Any:
        """Return `work(inputs)`, which follows from the key and the inputs' specs.

        Its plan lasts as long as all the `owners` do.
        """
        is_placed = devices.device_stack.values.get() or Op.backend == "cuda"
        if is_placed or transforms.get() or set(map(type, inputs)) - {EagerTensor}:
            return work(inputs)
        try:
            plan = self.plans.get(key := (key, Op.backend, *map(_spec_of, inputs)))
        except TypeError:  # An attribute is a list or an array.
            return work(inputs)
        if plan:
            return plan(inputs)
        runs, seconds = self._spent.pop(hash(key), (0, 0.0))
        if runs >= RUNS and seconds >= SECONDS + SECONDS_PER_INPUT * len(inputs):
            runs = -(1 << 62)  # If it cannot be recorded, it is not tried again.
            if plan := _compiled(mode, work, inputs, is_hot=bool(owners)):
                forget = weakref.WeakMethod(self._forget)
                plan.owners = [weakref.ref(x, lambda _: (f := forget()) and f(key)) for x in owners]
                self.plans = dict([*self.plans.items(), (key, plan)][-_MOST_PLANS:])
                return plan(inputs)
        if len(self._spent) > _MOST_WATCHED:
            self._spent.clear()
        start, results = time.perf_counter(), work(inputs)
        self._spent[hash(key)] = runs + 1, seconds + time.perf_counter() - start
        return results

    def _forget(self, key: Hashable) -> None:
        self.plans.pop(key, None)

    def run_backward(self, mode: Mode, work: Any, calls: list[Call], *groups: Sequence[Any]) -> Any:
        """Return `work(calls, *groups)`. Each group is tensors, or None for some."""
        key, tensors, fixed = [work], list[Any](), set[Tensor]()
        for call in calls:
            op = call.op
            key += op, op.gradient_function, type(call), len(call.inputs), *call.attributes.items()
            tensors += call.inputs
            tensors += call.outputs
            if op.sees_values:  # Shapes follow from such an input, so a plan is for one value.
                pairs = zip(call.inputs, op.kinds(len(call.inputs)), strict=True)
                fixed.update(sizes := [x for x, kind in pairs if kind.static])
                key += [x.array.tobytes() if type(x) is EagerTensor else None for x in sizes]
        for group in groups:
            key.append(len(group))
            tensors += group
        try:
            places = dict(zip(tensors, itertools.count()))
        except TypeError:  # A given gradient is an array.
            return work(calls, *groups)
        key += map(places.get, tensors)
        key.append(places.pop(None, None))
        inputs = list(places)

        def on(given: list[Any]) -> Any:
            if given is inputs:
                for each in (tensors, places, inputs):
                    each.clear()  # So that the pass can free the forward values as it goes.
                return work(calls, *groups)
            if not all(map(_is_plain, calls)):
                raise NotImplementedError
            twins: Any = {x: x if x in fixed else y for x, y in zip(inputs, given, strict=True)}.get
            copies = [
                Call(c.op, [*map(twins, c.inputs)], c.attributes, [*map(twins, c.outputs)])
                for c in calls
            ]
            return work(copies, *[list(map(twins, group)) for group in groups])

        return self.run(mode, tuple(key), on, inputs)


def _is_plain(call: Call) -> bool:
    op, function = call.op, call.op.gradient_function
    is_built_in = op.is_built_in and not op.backward and (not function or is_ours(function))
    return type(call) is Call and op.plain_attributes and is_built_in


class _Compiled:
    owners: list[weakref.ref[Any]]

    def __init__(self, program: WarmingProgram, returned: Any) -> None:
        self._program, self._returned = program, returned
        self._specs = [x.spec if isinstance(x, Tensor) else None for x in flatten_parts(returned)]

    def __call__(self, inputs: list[Any]) -> Any:
        pairs = zip(self._program(list(map(_array_of, inputs))), self._specs, strict=True)
        return pack_parts(self._returned, [spec and tensor_of(x, spec) for x, spec in pairs])


def _compiled(mode: Mode, work: Work, inputs: list[Any], is_hot: bool) -> _Compiled | None:
    """Record the work, or return None if it needs what only eager mode has."""
    from minigraph.graph.control_flow.subgraph import Subgraph, keeps_effects

    try:
        with Binding(keeps_effects, True), use_mode(graph := Subgraph(mode, "a replay")):
            returned = work([graph.add_parameter(x.spec) for x in inputs])
            results = [
                graph.adopt(x) if isinstance(x, Tensor) else None for x in flatten_parts(returned)
            ]
    except Exception:
        return None
    plan = Plan(mode.resources()).prune(graph, graph.parameters, results, graph.required)
    if any(step.operation.device for step in plan.steps):
        return None
    for rewrite in BUILT_IN_PASSES:
        rewrite(plan)
    return _Compiled(WarmingProgram(plan, is_hot=is_hot), returned)
