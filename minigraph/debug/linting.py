"""The classic mistakes of graph mode, found without running anything."""

from collections import defaultdict
from collections.abc import Container, Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import networkx

from minigraph import GraphKeys, Operation, Tensor
from minigraph.core.errors import Location
from minigraph.core.slices import flatten_parts
from minigraph.core.tensor import Operand
from minigraph.debug.reports import some
from minigraph.debug.subject import Subject, examine, steps_in, variable_name, with_nested
from minigraph.extend import Effect, Plan, Step
from minigraph.graph.checks import as_digraph
from minigraph.graph.control_flow.cond import cond_op
from minigraph.graph.operation import ancestors
from minigraph.graph.statistics import normalization_behind
from minigraph.ops.control_flow import as_condition
from minigraph.ops.handles import is_provisional, moving_average_op
from minigraph.ops.identity import identity_op, nothing_op, placeholder_op


@dataclass(frozen=True, repr=False)
class Finding:
    """One mistake. Its `kind` is "missed-update", "race" or "foreign-update"."""

    kind: str
    problem: str
    fix: str
    operations: tuple[Operation, ...]

    @property
    def locations(self) -> list[Location]:
        """The user's lines that made the operations, each with a `file` and a `line`."""
        return list(dict.fromkeys(operation.location for operation in self.operations))

    def __repr__(self) -> str:
        lines = [f"  at {location}" for location in self.locations]
        return "\n".join([f"{self.kind}: {self.problem}", *lines, f"  fix: {self.fix}"])


def lint(target: Any, /, *args: Any, **kwargs: Any) -> list[Finding]:
    """Return the missed updates, races and foreign updates in a run of `target`.

    `target` is fetches, with a `feed_dict` if one cuts the run short, or a `function`.
    """
    return findings_in(examine(target, args, kwargs))


def findings_in(subject: Subject) -> list[Finding]:
    if subject.is_function:  # A function runs every stateful op in order, as eager mode does.
        return []
    return [*_missed_updates(subject), *_races(subject), *_foreign_updates(subject)]


# Races: accesses to a variable that only the order of creation keeps in order.

_Conditions = frozenset[tuple[Tensor, bool]]  # It happens only if these flags have these values.


class _Access(NamedTuple):
    handle: Tensor
    operation: Operation
    owner: Operation  # The operation itself, or the `cond` or loop that it is in.
    conditions: _Conditions


def _races(subject: Subject) -> Iterator[Finding]:
    """Yield one finding for each pair of source lines, however many variables they share."""
    by_lines = defaultdict(list)
    for plan in subject.plan.walk():
        for first, second in _unordered_pairs(plan):
            by_lines[first.operation.location, second.operation.location].append((first, second))
    for pairs in by_lines.values():
        operations = [access.operation for pair in pairs for access in pair]
        a, b = (f"the {'write' if _writes(o) else 'read'} {o.name!r}" for o in operations[:2])
        names = some(repr(variable_name(access.handle)) for access, _ in pairs)
        problem = f"no path leads from {a} to {b}, so only creation order decides (for {names})"
        fix = "make the later op inside `with control_dependencies([earlier]):`, "
        fix += "or run them separately"
        yield Finding("race", problem, fix, tuple(dict.fromkeys(operations)))


def _unordered_pairs(plan: Plan) -> Iterator[tuple[_Access, _Access]]:
    if not plan.steps or getattr(plan.steps[0].operation.graph, "keeps_effects", False):
        return  # Inside a function, the order of the source is a promise.
    digraph = as_digraph([step.operation for step in plan.steps], set(plan.parameters))
    by_variable = defaultdict(list)
    for step in plan.steps:
        for access in _accesses(step, step.operation, frozenset()):
            by_variable[access.handle].append(access)
    for accesses in by_variable.values():
        for write in (access for access in accesses if _writes(access.operation)):
            rivals = [x for x in accesses if x.owner is not write.owner and _conflict(write, x)]
            if not rivals:
                continue
            ordered = networkx.ancestors(digraph, write.owner)
            ordered |= networkx.descendants(digraph, write.owner)
            for rival in (x for x in rivals if x.owner not in ordered):
                if rival.owner.number > write.owner.number:
                    yield write, rival
                elif not _writes(rival.operation) and not _is_differentiated_for(rival, write):
                    yield rival, write


def _accesses(step: Step, owner: Operation, conditions: _Conditions) -> Iterator[_Access]:
    if step.op is moving_average_op:
        conditions |= {(_origin_of(step.inputs[3]), True)}
    for handle in _handles_of(step.operation):
        yield _Access(handle, step.operation, owner, conditions)
    for key, subplan in step.attributes.items():
        if isinstance(subplan, Plan):
            branch = {(_origin_of(step.input), key == "true")} if step.op is cond_op else set()
            for inner in subplan.steps:
                yield from _accesses(inner, owner, conditions | branch)


def _conflict(write: _Access, other: _Access) -> bool:
    """Can both happen in one run, with a result that depends on which comes first?"""
    if {write.operation.op, other.operation.op} <= {moving_average_op, is_provisional}:
        return False  # Either order gives an average that is as good.
    return not any((flag, not value) in other.conditions for flag, value in write.conditions)


def _is_differentiated_for(read: _Access, write: _Access) -> bool:
    """Is this a forward read that the backward pass behind `write` visited?"""
    return read.owner in ancestors(o.gradient_of for o in ancestors([write.owner]))


# Update ops: which ones belong to a loss, which a step forgets, and which it should leave out.


def update_ops_for(loss: Any, collection: Hashable = GraphKeys.UPDATE_OPS) -> list[Any]:
    """Return the collected updates of just the layer calls that `loss` passes through.

    Eagerly, and in a `function`, updates run by themselves, so there are none.
    """
    tensors = [x for x in flatten_parts(loss) if x.graph is not None]
    if not tensors:
        return []
    passed = {o for o in with_nested(_sources(tensors)) if o.inputs}
    scopes = {o.name[:n] for o in passed for n, letter in enumerate(o.name) if letter == "/"}

    def belongs(update: Operation) -> bool:
        if normalization := normalization_behind(update):
            return normalization in passed
        if scope := update.name.rpartition("/")[0]:  # Each call of a layer has a scope of its own.
            return scope in scopes
        return not passed.isdisjoint(_sources([update]))

    return [x for x in tensors[0].graph.store.get(collection) if belongs(_operation_of(x))]


def _missed_updates(subject: Subject) -> Iterator[Finding]:
    running = {step.operation for step in steps_in(subject.plan)}
    training = _training_ops(subject.operations)
    passed = set(with_nested(_sources(training))) & running
    differentiated = {operation.gradient_of for operation in passed}
    trainable = {v.anchor for v in subject.graph.store.get(GraphKeys.TRAINABLE_VARIABLES)}
    written = _written_by(running)
    optimized = _written_by(with_nested(_training_ops(subject.graph.operations)))

    def is_trained_here(normalization: Operation) -> bool:
        """A GAN's generator trains through the discriminator, which has a step of its own."""
        weights = _nearest_weights(normalization, trainable)
        if not weights or weights & written:
            return True
        return normalization in differentiated and not weights & optimized

    by_line = defaultdict(list)
    for update in with_nested(subject.graph.operations):
        source = normalization_behind(update)
        if source in passed and update.input not in written and is_trained_here(source):
            by_line[update.location].append(update)
    for updates in by_line.values():
        names = some(repr(variable_name(update.input)) for update in updates)
        problem = f"this run trains through a batch norm, but never updates {names}"
        fix = "fetch debug.update_ops_for(loss) too, or build the training op inside "
        fix += "`with control_dependencies(debug.update_ops_for(loss)):`"
        yield Finding("missed-update", problem, fix, (*updates, training[0]))


def _foreign_updates(subject: Subject) -> Iterator[Finding]:
    collected = set(map(_operation_of, subject.graph.store.get(GraphKeys.UPDATE_OPS)))
    updates = [o for o in subject.operations if o in collected or normalization_behind(o)]
    fetched = [x for x in subject.ends if isinstance(x, Tensor) and x.op not in updates]
    losses, fed = _training_ops(subject.operations) or fetched, set(subject.parameters)
    used, users = set(_sources(losses, fed)), defaultdict(list)
    for update in updates if losses else ():
        # A moving average's momentum and flag are settings, which no loss is expected to use.
        values = update.inputs[:2] if update.op is moving_average_op else [update]
        for source in _sources(values, fed):
            if source.op is placeholder_op and source not in used:
                users[source].append(update)
    for source, foreign in users.items():
        problem = f"the placeholder {source.name!r}, which the loss does not use, is needed by "
        problem += some(repr(update.name) for update in foreign)
        fix = "run debug.update_ops_for(loss) in place of the whole collection UPDATE_OPS"
        yield Finding("foreign-update", problem, fix, (source, *foreign))


# Following a graph's edges


def _training_ops(operations: list[Operation]) -> list[Operation]:
    """Return the operations that write something computed from a gradient."""
    from_gradients: dict[Operation, None] = {}
    for operation in operations:
        takes_one = any(getattr(x, "op", None) in from_gradients for x in operation.inputs)
        if takes_one or any(o.gradient_of for o in with_nested([operation])):
            from_gradients[operation] = None
    return [operation for operation in from_gradients if operation.effects & Effect.WRITES]


def _sources(ends: Iterable[Operand | Operation], fed: Container[Tensor] = ()) -> list[Operation]:
    """Like `ancestors`, but it follows only data: what an op waits for does not flow into it."""
    found: dict[Operation, None] = {}
    pending = list(ends)
    while pending:
        item = pending.pop()
        if item.graph is not None and (operation := _operation_of(item)) not in found:
            found[operation] = None
            if operation.op is nothing_op:  # A group has no data, and stands for what it waits for.
                pending += operation.control_inputs
            elif item not in fed:
                pending += operation.inputs
    return list(found)


def _nearest_weights(operation: Operation, trainable: Container[Tensor]) -> set[Tensor]:
    """Return the trainable variables closest upstream: gamma and beta, if there are any."""
    level, seen = {operation}, {operation}
    while level:
        inputs = {x for each in level for x in each.inputs if x.graph is not None}
        if weights := {x for x in inputs if x in trainable}:
            return weights
        level = set(map(_operation_of, inputs)) - seen
        seen |= level
    return set()


def _operation_of(item: Operand | Operation) -> Operation:
    return item if isinstance(item, Operation) else item.anchor.op


def _handles_of(operation: Operation) -> list[Tensor]:
    """Return the handles of the variables that the op itself reads or writes."""
    inputs = operation.inputs if operation.op.uses_variable else ()
    return [_origin_of(x) for x in inputs if x.dtype.is_ref]


def _writes(operation: Operation) -> bool:
    return bool(operation.op.effects & Effect.WRITES)


def _written_by(operations: Iterable[Operation]) -> set[Tensor]:
    return {handle for o in operations if _writes(o) for handle in _handles_of(o)}


def _origin_of(tensor: Tensor) -> Tensor:
    """Look through the ops that only hand a handle or a flag on."""
    while tensor.graph is not None and tensor.op.op in (identity_op, as_condition):
        tensor = tensor.op.input
    return tensor
