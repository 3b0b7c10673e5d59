"""Opening a loop or a `cond`, so that a picture shows the ops inside it.

Each body becomes a scope beside the op that owns it. That op stays, as the place where the results
come out.
"""

from collections.abc import Callable
from typing import Any

from minigraph.control_flow.loop import while_op
from minigraph.control_flow.owner import Body
from minigraph.debug.export import connect
from minigraph.debug.folding import Path, path_of
from minigraph.graph.operation import Operation, ancestors
from minigraph.ops.absent import as_optional
from minigraph.ops.control_flow import as_condition
from minigraph.ops.identity import identity_op
from minigraph.ops.inputs import const

_PLUMBING = (identity_op, as_condition, as_optional)
_TITLES = {"true": "if true", "false": "if false", "condition": "condition", "body": "body"}


def open_bodies(digraph: Any, wanted: Callable[[Operation, Path], bool]) -> dict[Path, Operation]:
    """Open each loop and `cond` that is `wanted`. Return the new scopes, each with its owner."""
    scopes: dict[Path, Operation] = {}
    pending = [operation for operation in digraph if operation.op.is_control_flow]
    while pending:
        owner = pending.pop(0)
        path = digraph.nodes[owner].get("path") or path_of(owner.name)
        # An op whose outputs are all fed has no edges coming in, and does not run.
        if digraph.in_degree(owner) and wanted(owner, path):
            for key, body in bodies_of(owner).items():
                scopes[scope := _beside(owner, path, _TITLES[key])] = owner
                inside = _add_body(digraph, owner, body, scope)
                pending += [operation for operation in inside if operation.op.is_control_flow]
            _rewire(digraph, owner, path)
    return scopes


def bodies_of(owner: Operation) -> dict[str, Body]:
    return {key: value for key, value in owner.attributes.items() if isinstance(value, Body)}


def operations_of(body: Body) -> list[Operation]:
    """Return the operations of a body that can run."""
    return ancestors([*body.results, *body.required, *body.parameters], within=body)


def count_shown(operations: list[Operation]) -> int:
    """Return how many boxes these would take with all their bodies open, constants aside."""
    inner = [body for operation in operations for body in bodies_of(operation).values()]
    own = sum(operation.op is not const for operation in operations)
    return own + sum(count_shown(operations_of(body)) for body in inner)


def _beside(owner: Operation, path: Path, title: str) -> Path:
    """Return the path for a part of `owner`. A scope may hold several, as `gradients` does."""
    return (*path[:-1], title if path[-1] == owner.type else f"{path[-1]}: {title}")


def _add_body(digraph: Any, owner: Operation, body: Body, scope: Path) -> list[Operation]:
    operations, outer = operations_of(body), path_of(owner.name)[:-1]
    for operation in operations:
        path = path_of(operation.name)
        digraph.add_node(operation, path=scope + path[len(outer) * (path[: len(outer)] == outer) :])
        for tensor in operation.inputs:
            connect(digraph, tensor, operation)
        digraph.add_edges_from([(o, operation) for o in operation.control_inputs], control=True)
    return operations


def _rewire(digraph: Any, owner: Operation, path: Path) -> None:
    """What the bodies capture now goes straight to the ops that use it."""
    edges = digraph.in_edges(owner, data="control")
    digraph.remove_edges_from([(source, owner) for source, _, control in edges if not control])
    used = {tensor for user in digraph.successors(owner) for tensor in user.inputs}
    for body in bodies_of(owner).values():
        digraph.add_edges_from([(operation, owner) for operation in body.targets], control=True)
        for inner, output in body.saved.items():
            if output in used:
                connect(digraph, inner, owner, role="saved")
    if owner.op is while_op:
        return _wire_loop(digraph, owner, path)
    for key, branch in bodies_of(owner).items():
        for result in branch.results[: branch.count]:
            if result is not None:
                _hand_on(digraph, result, owner, role=_TITLES[key])
    _hand_on(digraph, owner.input, owner, role="which?")


def _wire_loop(digraph: Any, owner: Operation, path: Path) -> None:
    """The condition and the body each have a parameter for a loop variable. It gets one box."""
    condition, body = bodies_of(owner).values()
    _hand_on(digraph, condition.results[0], owner, role="go on?")
    for start, twin, variable, result in zip(
        owner.inputs, condition.parameters, body.parameters, body.results, strict=False
    ):
        for _, user, edge in list(digraph.out_edges(twin.op, data=True)):
            digraph.add_edge(variable.op, user, **edge)
        digraph.remove_node(twin.op)
        title = f"loop variable {body.parameters.index(variable)}"
        digraph.add_node(variable.op, path=_beside(owner, path, title), title=title, kind="state")
        _hand_on(digraph, start, variable.op, role="start")
        _hand_on(digraph, result, variable.op, role="next turn", returns=True)
        connect(digraph, variable, owner, role="end")


def _hand_on(digraph: Any, tensor: Any, user: Operation, **attributes: Any) -> None:
    """Connect `tensor` to `user`, without the boxes of ops that are there only to hand it on."""
    while (maker := getattr(tensor, "op", None)) and maker.op in _PLUMBING:
        is_named = not path_of(maker.name)[-1].startswith(maker.type)
        if is_named or maker.control_inputs or (maker in digraph and digraph.out_degree(maker)):
            break
        digraph.remove_nodes_from([maker])
        tensor = maker.input
    connect(digraph, tensor, user, **attributes)
