"""Update ops: which ones belong to a loss, which a step forgets, and which it should leave out."""

from collections import defaultdict
from collections.abc import Container, Iterable
from typing import Any

from minigraph.core.op import Effect
from minigraph.core.slices import flatten_parts
from minigraph.core.store import GraphKeys
from minigraph.core.tensor import Operand
from minigraph.debug.accesses import handles_of, variable_name, writes
from minigraph.debug.findings import Finding
from minigraph.debug.subject import Subject, operations_in, with_nested
from minigraph.debug.text import some
from minigraph.diagnostics.statistics import normalization_behind
from minigraph.graph.operation import Operation
from minigraph.ops.handles import moving_average_op
from minigraph.ops.identity import nothing_op
from minigraph.ops.inputs import placeholder_op


def update_ops_for(loss: Any, collection: Any = GraphKeys.UPDATE_OPS) -> list[Any]:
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


def find_missed_updates(subject: Subject) -> list[Finding]:
    running = set(operations_in(subject.plan()))
    training = _training_ops(subject.operations)
    passed = set(with_nested(_sources(training))) & running
    differentiated = {operation.gradient_of for operation in passed}
    written = {handle for o in running if writes(o) for handle in handles_of(o)}
    trainable = {v.anchor for v in subject.graph.get_collection(GraphKeys.TRAINABLE_VARIABLES)}
    optimizers = with_nested(_training_ops(subject.graph.operations))
    optimized = {handle for o in optimizers if writes(o) for handle in handles_of(o)}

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
    return [
        Finding(
            "missed-update",
            "this run trains through a batch norm, but never updates "
            + some(repr(variable_name(update.input)) for update in updates),
            "fetch debug.update_ops_for(loss) too, or build the training op inside "
            "`with control_dependencies(debug.update_ops_for(loss)):`",
            (*updates, training[0]),
        )
        for updates in by_line.values()
    ]


def find_foreign_updates(subject: Subject) -> list[Finding]:
    updates, fed = _updates_in(subject), set(subject.parameters)
    losses: list[Any] = _training_ops(subject.operations) or [
        x for x in subject.ends if isinstance(x, Operand) and _operation_of(x) not in updates
    ]
    used, users = set(_sources(losses, fed)), defaultdict(list)
    for update in updates if losses else ():
        # A moving average's momentum and flag are settings, which no loss is expected to use.
        values = update.inputs[:2] if update.op is moving_average_op else [update]
        for source in _sources(values, fed):
            if source.op is placeholder_op and source not in used:
                users[source].append(update)
    return [
        Finding(
            "foreign-update",
            f"the placeholder {placeholder.name!r}, which the loss does not use, is needed by "
            + some(repr(update.name) for update in foreign),
            "run debug.update_ops_for(loss) in place of the whole collection UPDATE_OPS",
            (placeholder, *foreign),
        )
        for placeholder, foreign in users.items()
    ]


def _updates_in(subject: Subject) -> list[Operation]:
    collected = set(map(_operation_of, subject.graph.get_collection(GraphKeys.UPDATE_OPS)))
    return [o for o in subject.operations if o in collected or normalization_behind(o)]


def _training_ops(operations: list[Operation]) -> list[Operation]:
    """Return the operations that write something computed from a gradient."""
    from_gradients: dict[Operation, None] = {}
    for operation in operations:
        if any(o.gradient_of for o in with_nested([operation])) or any(
            getattr(x, "op", None) in from_gradients for x in operation.inputs
        ):
            from_gradients[operation] = None
    return [operation for operation in from_gradients if operation.effects & Effect.WRITES]


def _sources(ends: Iterable[Any], fed: Container[Any] = ()) -> list[Operation]:
    """Like `ancestors`, but it follows only data: what an op waits for does not flow into it."""
    found: dict[Operation, None] = {}
    pending = list(ends)
    while pending:
        item = pending.pop()
        if item.graph is not None and (operation := _operation_of(item)) not in found:
            found[operation] = None
            if item not in fed:  # A group has no data, and stands for what it waits for.
                pending += (
                    operation.control_inputs if operation.op is nothing_op else operation.inputs
                )
    return list(found)


def _nearest_weights(operation: Operation, trainable: Container[Any]) -> set[Any]:
    """Return the trainable variables closest upstream: gamma and beta, if there are any."""
    level, seen = {operation}, {operation}
    while level:
        inputs = {x for each in level for x in each.inputs if x.graph is not None}
        if weights := {x for x in inputs if x in trainable}:
            return weights
        level = set(map(_operation_of, inputs)) - seen
        seen |= level
    return set()


def _operation_of(item: Any) -> Operation:
    return item if isinstance(item, Operation) else item.anchor.op
