"""A shortcut that a reader can skip: work that eager mode keeps repeating becomes a plan.

Each step of a training loop has the same backward pass, and the same updates. The modes agree bit
for bit, so once such work has taken as long as compiling it would, it is recorded as a graph, and
from then on that runs in its place. Only built-in ops are involved, so no Python of the user's is
skipped. Under a transform or in a `device` block, eager mode takes the plain way.
"""

import inspect
import itertools
import math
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
        self.plans: dict[Hashable, _Replay] = {}
        self._spent: dict[int, tuple[float, float]] = {}  # By hash, which keeps nothing alive.

    def run(self, mode: Mode, key: Hashable, work: Work, inputs: list[Any], owners: Any) -> Any:
        """Return `work(inputs)`, whose ops follow from the key and the inputs' specs.

        To be recorded, it gets another list, of a graph's tensors. The plan dies with any owner.
        """
        is_placed = devices.device_stack.values.get() or Op.backend == "cuda"
        if is_placed or transforms.get() or set(map(type, inputs)) - {EagerTensor}:
            return work(inputs)
        try:
            plan = self.plans.get(key := (key, Op.backend, *map(_spec_of, inputs)))
        except TypeError:  # An attribute is a list or an array.
            return work(inputs)
        if plan and plan.is_current():
            return plan(inputs)
        runs, seconds = self._spent.pop(hash(key), (0, 0.0))
        if runs >= RUNS and seconds >= SECONDS + SECONDS_PER_INPUT * len(inputs):
            try:
                plan = _Replay(mode, work, inputs, is_hot=bool(owners))
            except Exception:  # It needs what only eager mode has, so it is not tried again.
                runs = -math.inf
            else:
                plan.owners = [weakref.ref(x, lambda _: self.plans.pop(key, None)) for x in owners]
                self.plans = dict([*self.plans.items(), (key, plan)][-_MOST_PLANS:])
                return plan(inputs)
        if len(self._spent) > _MOST_WATCHED:
            self._spent.clear()
        start, results = time.perf_counter(), work(inputs)
        self._spent[hash(key)] = runs + 1, seconds + time.perf_counter() - start
        return results

    def run_backward(self, mode: Mode, work: Any, calls: list[Call], *groups: Sequence[Any]) -> Any:
        """Return `work(calls, *groups)`. Each group is tensors, or None for some."""
        try:
            key, inputs = _describe(calls, groups)
        except TypeError:  # A given gradient is an array.
            return work(calls, *groups)

        def on(given: list[Tensor]) -> object:
            if given is inputs:
                inputs.clear()  # So that the pass can free the forward values as it goes.
                return work(calls, *groups)
            twins = dict(zip(inputs, given, strict=True))
            twins |= {x: x for call in calls for x in _sizes_given_to(call)}
            copies = [_on_twins(call, twins) for call in calls]
            return work(copies, *[list(map(twins.get, group)) for group in groups])

        return self.run(mode, (work, *key), on, inputs, ())


def _describe(calls: list[Call], groups: Sequence[Sequence[Any]]) -> tuple[list[Any], list[Any]]:
    """Return a tape's ops, attributes and wiring, and the distinct tensors that they connect."""
    key, tensors = list[Any](), list[Any]()
    for call in calls:
        op = call.op
        key += op, op.gradient_function, type(call), len(call.inputs), *call.attributes.items()
        tensors += call.inputs
        tensors += call.outputs
        if op.sees_values:
            key += [type(x) is EagerTensor and x.array.tobytes() for x in _sizes_given_to(call)]
    for group in groups:
        key.append(len(group))
        tensors += group
    places = dict(zip(tensors, itertools.count()))  # Two uses of one tensor get one number.
    key += map(places.get, tensors)
    key.append(places.pop(None, None))
    return key, list(places)


def _sizes_given_to(call: Call) -> list[Tensor]:
    """Shapes follow from the values of such inputs, so a plan has them as constants."""
    pairs = zip(call.inputs, call.op.kinds(len(call.inputs)), strict=True)
    return [x for x, kind in pairs if kind.static]


def _on_twins(call: Call, twins: dict[Tensor, Tensor]) -> Call:
    op, function = call.op, call.op.gradient_function
    # A `partial` of ours may stand for a user's function, as under `gradient_override_map`.
    has_our_gradient = not function or (inspect.isfunction(function) and is_ours(function))
    is_built_in = op.is_built_in and not op.backward and has_our_gradient
    if not (type(call) is Call and op.plain_attributes and is_built_in):
        raise NotImplementedError("the user's Python may be involved")
    inputs, outputs = ([twins[x] for x in each] for each in (call.inputs, call.outputs))
    return Call(op, inputs, call.attributes, outputs)


class _Replay:
    """Some work, recorded as a graph and compiled."""

    owners: list[weakref.ref[object]]

    def __init__(self, mode: Mode, work: Work, inputs: list[Tensor], is_hot: bool) -> None:
        from minigraph.graph.control_flow.subgraph import Subgraph, keeps_effects

        with Binding(keeps_effects, True), use_mode(graph := Subgraph(mode, "a replay")):
            self._returned = work([graph.add_parameter(x.spec) for x in inputs])
            leaves = flatten_parts(self._returned)
            results = [graph.adopt(x) if isinstance(x, Tensor) else None for x in leaves]
        plan = Plan(mode.resources()).prune(graph, graph.parameters, results, graph.required)
        if any(step.operation.device for step in plan.steps):
            raise NotImplementedError("a variable is on a device")
        self._specs = [None if x is None else x.spec for x in results]
        self._ops = list({step.op for step in plan.steps})
        self._choosers = [op.chooser(Op.backend) for op in self._ops]
        for rewrite in BUILT_IN_PASSES:
            rewrite(plan)
        self._program = WarmingProgram(plan, is_hot=is_hot)

    def is_current(self) -> bool:
        """Since it was made, `kernel_for` may have given one of its ops another kernel."""
        return [*map(Op.chooser, self._ops, itertools.repeat(Op.backend))] == self._choosers

    def __call__(self, inputs: list[Tensor]) -> object:
        pairs = zip(self._program(list(map(_array_of, inputs))), self._specs, strict=True)
        return pack_parts(self._returned, [spec and tensor_of(x, spec) for x, spec in pairs])
