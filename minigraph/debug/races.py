"""Races: accesses to a variable that only the order of creation keeps in order."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from minigraph.control_flow.cond import cond_op
from minigraph.debug.accesses import handles_of, origin_of, variable_name, writes
from minigraph.debug.findings import Finding
from minigraph.debug.subject import Subject
from minigraph.debug.text import some
from minigraph.diagnostics.paths import as_digraph
from minigraph.graph.operation import Operation, ancestors
from minigraph.graph.plan import Plan, Step
from minigraph.ops.handles import moving_average_op


class _Access(NamedTuple):
    handle: Any
    operation: Operation
    owner: Operation  # The operation itself, or the `cond` or loop that it is in.
    conditions: frozenset[tuple[Any, bool]]  # It happens only if these flags have these values.


def find_races(subject: Subject) -> list[Finding]:
    """Return one finding for each pair of source lines, however many variables they share."""
    by_lines = defaultdict(list)
    for plan in subject.plan().walk():
        for first, second in _unordered_pairs(plan):
            by_lines[first.operation.location, second.operation.location].append((first, second))
    return [_describe(pairs) for pairs in by_lines.values()]


def _unordered_pairs(plan: Plan) -> Iterator[tuple[_Access, _Access]]:
    import networkx

    if not plan.steps or getattr(plan.steps[0].operation.graph, "keeps_effects", False):
        return  # Inside a function, the order of the source is a promise.
    digraph = as_digraph([step.operation for step in plan.steps], set(plan.parameters))
    by_variable = defaultdict(list)
    for step in plan.steps:
        for access in _accesses(step, step.operation, frozenset()):
            by_variable[access.handle].append(access)
    for accesses in by_variable.values():
        for write in (access for access in accesses if writes(access.operation)):
            rivals = [x for x in accesses if x.owner is not write.owner and _conflict(write, x)]
            if not rivals:
                continue
            ordered = networkx.ancestors(digraph, write.owner)
            ordered |= networkx.descendants(digraph, write.owner)
            for rival in (x for x in rivals if x.owner not in ordered):
                if rival.owner.number > write.owner.number:
                    yield write, rival
                elif not writes(rival.operation) and not _is_differentiated_for(rival, write):
                    yield rival, write


def _accesses(step: Step, owner: Operation, conditions: frozenset[Any]) -> Iterator[_Access]:
    if step.op is moving_average_op:
        conditions |= {(origin_of(step.inputs[3]), True)}
    for handle in handles_of(step.operation):
        yield _Access(handle, step.operation, owner, conditions)
    for key, subplan in step.attributes.items():
        if isinstance(subplan, Plan):
            branch = {(origin_of(step.input), key == "true")} if step.op is cond_op else set()
            for inner in subplan.steps:
                yield from _accesses(inner, owner, conditions | branch)


def _conflict(write: _Access, other: _Access) -> bool:
    """Can both happen in one run, with a result that depends on which comes first?"""
    if write.operation.op is other.operation.op is moving_average_op:
        return False  # Either order gives an average that is as good.
    return not any((flag, not value) in other.conditions for flag, value in write.conditions)


def _is_differentiated_for(read: _Access, write: _Access) -> bool:
    """Is this a forward read that the backward pass behind `write` visited?"""
    return read.owner in ancestors(o.gradient_of for o in ancestors([write.owner]))


def _describe(pairs: list[tuple[_Access, _Access]]) -> Finding:
    first, second = (
        f"the {'write' if writes(x.operation) else 'read'} {x.operation.name!r}" for x in pairs[0]
    )
    names = some(repr(variable_name(access.handle)) for access, _ in pairs)
    return Finding(
        "race",
        f"no path leads from {first} to {second}, so only creation order decides (for {names})",
        "make the later op inside `with control_dependencies([earlier]):`, or run them separately",
        tuple(dict.fromkeys(access.operation for pair in pairs for access in pair)),
    )
