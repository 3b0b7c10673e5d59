"""A run as a networkx digraph of operations, and the two ways to change how much of it shows.

A loop or a `cond` can be *opened*, to show the ops inside. A name scope can be *folded* into a box.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from typing import Any, TypeAlias

import networkx

from minigraph import Graph, Operation, Tensor
from minigraph.core.errors import blame
from minigraph.debug.subject import Subject, examine, variable_name, with_nested
from minigraph.graph.checks import as_digraph
from minigraph.graph.control_flow.loop import while_op
from minigraph.graph.control_flow.subgraph import Body
from minigraph.graph.operation import ancestors
from minigraph.ops.containers import as_optional
from minigraph.ops.control_flow import as_condition
from minigraph.ops.handles import new_handle
from minigraph.ops.identity import const, identity_op

Digraph: TypeAlias = "networkx.DiGraph[Operation]"
Path = tuple[str, ...]  # The scopes around something, from the outside in, and then its name.
Boxes = dict[Path, list[Operation]]  # A box's path, less its last part, is an open scope.
Owners = dict[Path, Operation]  # Loops and conds, by the scopes of their open bodies.

BOXES_ON_A_SCREEN = 26
TIMES = "\N{MULTIPLICATION SIGN}"


def to_networkx(target: Any, /, *args: Any, **kwargs: Any) -> Digraph:
    """Return a `DiGraph` of the operations that `target`, fetches or a `function`, would run.

    Its nodes are `Operation`s, with the attributes `name` and `type`. An edge leads from an op to
    its user; `control` says that it carries no data, and `shape` describes the data otherwise.
    """
    return digraph_of(examine(target, args, kwargs))


def digraph_of(subject: Subject) -> Digraph:
    digraph, fed = as_digraph(subject.operations), set(subject.parameters)
    for user in subject.operations:
        if user.outputs and fed.issuperset(user.outputs):  # A feed stands in for what it needs.
            digraph.remove_edges_from(list(digraph.in_edges(user)))
        else:
            for tensor in user.inputs:
                connect(digraph, tensor, user)
    for operation, node in digraph.nodes.items():
        node.update(name=operation.name, type=operation.type)
    return digraph


def connect(digraph: Digraph, tensor: Tensor, user: Operation, **attributes: str | bool) -> None:
    """Add an edge to `user` from the node that `tensor` comes from, if it has one."""
    if tensor.graph is None and tensor.dtype.is_ref:
        # A function's variables are eager ones, so they need a node made for them.
        variables = digraph.graph.setdefault("variables", {})
        if tensor not in variables:
            name = variable_name(tensor)
            variables[tensor] = Operation(Graph(), name, new_handle, [], {}, user.location)
            variables[tensor].add_output(tensor.spec)
        source = variables[tensor]
    elif (source := getattr(tensor, "op", None)) not in digraph:
        return
    shape = digraph.get_edge_data(source, user, {}).get("shape", shape_text(tensor))
    digraph.add_edge(source, user, control=False, shape=shape, **attributes)


def shape_text(tensor: Tensor) -> str:
    """Return a shape such as "?x8x8", with a multiplication sign."""
    shape = tensor.spec.shape
    if not shape:
        return "unknown" if shape is None else "scalar"
    return TIMES.join("?" if size is None else str(size) for size in shape)


# Opening a loop or a `cond`. Each body becomes a scope beside the op that owns it. That op stays,
# as the place where the results come out.

_PLUMBING = (identity_op, as_condition, as_optional)
_BRANCHES, _LOOP_PARTS = ("if true", "if false"), ("condition", "body")


def open_as_asked(digraph: Digraph, depth: int | None, names: Iterable[str]) -> list[Path]:
    """Open the loops and conds that are named, or that fit. Return the scopes to unfold."""
    asked = {_path_of(name.strip("/")) for name in names}
    fits = depth is None and count_shown(digraph) <= BOXES_ON_A_SCREEN

    def is_asked(owner: Operation) -> bool:
        """It may be named itself, or by its scope, or by something inside it."""
        name = _path_of(owner.name)
        inner = with_nested(o for body in owner.bodies for o in _operations_of(body))
        inside = scopes_of((*_path_of(o.name), "") for o in inner).keys() - scopes_of([name])
        return not asked.isdisjoint({name, name[:-1], *inside})

    bodies = open_bodies(digraph, lambda o, path: fits or len(path) < (depth or 0) or is_asked(o))
    scopes = [scope for scope, owner in bodies.items() if is_asked(owner)]
    found = {_path_of(o.name) for o in digraph if o.op.is_control_flow}
    for scope in scopes_of(_paths_in(digraph).values()):
        # A body's own scope is no part of an op's name.
        name = tuple(part for n, part in enumerate(scope) if scope[: n + 1] not in bodies)
        if name in asked and scope not in bodies:
            scopes.append(scope)
            found.add(name)
    if unknown := sorted("/".join(name) for name in asked - found):
        raise blame("draw", ValueError(f"there is no name scope {unknown[0]!r} to expand"))
    return scopes


def open_bodies(digraph: Digraph, wanted: Callable[[Operation, Path], bool]) -> Owners:
    """Open each loop and `cond` that is `wanted`. Return the new scopes, each with its owner."""
    scopes: Owners = {}
    pending = [operation for operation in digraph if operation.op.is_control_flow]
    for owner in pending:  # The list grows.
        path = digraph.nodes[owner].get("path") or _path_of(owner.name)
        # An op whose outputs are all fed has no edges coming in, and does not run.
        if digraph.in_degree(owner) and wanted(owner, path):
            titles = _LOOP_PARTS if owner.op is while_op else _BRANCHES
            for title, body in zip(titles, owner.bodies, strict=True):
                scopes[scope := _beside(owner, path, title)] = owner
                inside = _add_body(digraph, owner, body, scope)
                pending += [operation for operation in inside if operation.op.is_control_flow]
            _rewire(digraph, owner, path)
    return scopes


def _operations_of(body: Body) -> list[Operation]:
    """Return the operations of a body that can run."""
    return ancestors([*body.results, *body.required, *body.parameters], within=body)


def count_shown(operations: Collection[Operation]) -> int:
    """Return how many boxes these would take with all their bodies open, constants aside."""
    inner = [body for operation in operations for body in operation.bodies]
    own = sum(operation.op is not const for operation in operations)
    return own + sum(count_shown(_operations_of(body)) for body in inner)


def _beside(owner: Operation, path: Path, title: str) -> Path:
    """Return the path for a part of `owner`. A scope may hold several, as `gradients` does."""
    return (*path[:-1], title if path[-1] == owner.type else f"{path[-1]}: {title}")


def _add_body(digraph: Digraph, owner: Operation, body: Body, scope: Path) -> list[Operation]:
    operations, outer = _operations_of(body), _path_of(owner.name)[:-1]
    for operation in operations:
        path = _path_of(operation.name)
        start = len(outer) if path[: len(outer)] == outer else 0
        digraph.add_node(operation, path=scope + path[start:])
        for tensor in operation.inputs:
            connect(digraph, tensor, operation)
        digraph.add_edges_from([(o, operation) for o in operation.control_inputs], control=True)
    return operations


def _rewire(digraph: Digraph, owner: Operation, path: Path) -> None:
    """What the bodies capture now goes straight to the ops that use it."""
    edges = digraph.pred[owner].items()
    digraph.remove_edges_from([(source, owner) for source, edge in edges if not edge["control"]])
    used = {tensor for user in digraph.successors(owner) for tensor in user.inputs}
    for body in owner.bodies:
        digraph.add_edges_from([(operation, owner) for operation in body.targets], control=True)
        for inner, output in body.saved.items():
            if output in used:
                connect(digraph, inner, owner, role="saved")
    if owner.op is while_op:
        return _wire_loop(digraph, owner, path)
    for title, branch in zip(_BRANCHES, owner.bodies, strict=True):
        for result in branch.results[: branch.count]:
            if result is not None:
                _hand_on(digraph, result, owner, role=title)
    _hand_on(digraph, owner.input, owner, role="which?")


def _wire_loop(digraph: Digraph, owner: Operation, path: Path) -> None:
    """The condition and the body each have a parameter for a loop variable. It gets one box."""
    condition, body = owner.bodies
    _hand_on(digraph, condition.results[0], owner, role="go on?")
    parts = zip(owner.inputs, condition.parameters, body.parameters, body.results, strict=False)
    for number, (start, twin, variable, result) in enumerate(parts):
        for _, user, edge in list(digraph.out_edges(twin.op, data=True)):
            digraph.add_edge(variable.op, user, **edge)
        digraph.remove_node(twin.op)
        title = f"loop variable {number}"
        digraph.add_node(variable.op, path=_beside(owner, path, title), title=title, kind="state")
        _hand_on(digraph, start, variable.op, role="start")
        _hand_on(digraph, result, variable.op, role="next turn", returns=True)
        connect(digraph, variable, owner, role="end")


def _hand_on(digraph: Digraph, tensor: Tensor, user: Operation, **attributes: str | bool) -> None:
    """Connect `tensor` to `user`, without the boxes of ops that are there only to hand it on."""
    while (maker := getattr(tensor, "op", None)) and maker.op in _PLUMBING:
        is_named = not _path_of(maker.name)[-1].startswith(maker.type)
        if is_named or maker.control_inputs or (maker in digraph and digraph.out_degree(maker)):
            break
        digraph.remove_nodes_from([maker])
        tensor = maker.input
    connect(digraph, tensor, user, **attributes)


# Folding name scopes into boxes, until a graph is small enough to look at.


def fold(digraph: Digraph, depth: float | None, asked: Collection[Path] = ()) -> Boxes:
    """Open the scopes down to `depth`, or else as a screen allows, and those that are `asked`."""
    paths = _paths_in(digraph)
    scopes = scopes_of(paths.values())
    opened = _choose_scopes(paths) if depth is None else {s for s in scopes if len(s) < depth}
    around = {scope[: n + 1] for scope in asked for n in range(len(scope))}
    return _boxes(paths, opened | around.intersection(scopes))


def scopes_of(paths: Iterable[Path]) -> dict[Path, None]:
    """Return the scopes that hold these paths, as a set that keeps its order."""
    return dict.fromkeys(path[:n] for path in paths for n in range(1, len(path)))


def _path_of(name: str) -> Path:
    return tuple(name.split("/"))


def _paths_in(digraph: Digraph) -> dict[Operation, Path]:
    """An operation goes where its name says, unless its node has been given a `path`."""
    paths = {o: node.get("path") or _path_of(o.name) for o, node in digraph.nodes.items()}
    variables = {path for operation, path in paths.items() if operation.op is new_handle}
    for operation, path in paths.items():
        # A slot is named after its variable, but belongs with the optimizer that uses it.
        if operation.op is new_handle and path[:-1] in variables:
            for user in list(digraph.successors(operation))[:1]:
                paths[operation] = (*paths[user][:-1], operation.name)
    scopes = scopes_of(paths.values())
    # An op that took the name of a scope is that scope's result, and goes inside it.
    return {o: (*path, path[-1]) if path in scopes else path for o, path in paths.items()}


def _boxes(paths: dict[Operation, Path], opened: set[Path]) -> Boxes:
    boxes = defaultdict(list)
    for operation, path in paths.items():
        length = next(n for n in range(1, len(path) + 1) if path[:n] not in opened)
        boxes[path[:length]].append(operation)
    return boxes


def _choose_scopes(paths: dict[Operation, Path]) -> set[Path]:
    """Open everything if it fits. Otherwise open the scopes that hold layers, outer ones first."""
    if len(paths) <= BOXES_ON_A_SCREEN:
        return set(scopes_of(paths.values()))
    forward = [path for operation, path in paths.items() if not operation.gradient_of]
    backward = {path[:-1] for operation, path in paths.items() if operation.gradient_of}
    models = {path[:n] for path in forward for n in range(1, len(path) - 1)} - backward
    opened: set[Path] = set()
    for length in sorted({len(scope) for scope in models}):
        level = {scope for scope in models if len(scope) == length}
        if len(_boxes(paths, opened | level)) > BOXES_ON_A_SCREEN:
            break
        opened |= level
    return opened
