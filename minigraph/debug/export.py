"""The graph itself, as networkx sees it."""

from typing import Any

from minigraph.debug.accesses import variable_name
from minigraph.debug.subject import Subject, examine
from minigraph.diagnostics.paths import as_digraph
from minigraph.graph.graph import Graph
from minigraph.graph.operation import Operation
from minigraph.ops.handles import Declaration, new_handle

TIMES = "\N{MULTIPLICATION SIGN}"


def to_networkx(target: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Return a `DiGraph` of the operations that `target`, fetches or a `function`, would run.

    Its nodes are `Operation`s, with the attributes `name` and `type`. An edge leads from an op to
    its user; `control` says that it carries no data, and `shape` describes the data otherwise.
    """
    return digraph_of(examine(target, args, kwargs))


def digraph_of(subject: Subject) -> Any:
    operations = subject.operations
    fed: set[Any] = set(subject.parameters)
    digraph = as_digraph(operations)
    for user in operations:
        if user.outputs and fed.issuperset(user.outputs):  # A feed stands in for what it needs.
            digraph.remove_edges_from(list(digraph.in_edges(user)))
            continue
        for tensor in user.inputs:
            connect(digraph, tensor, user)
    for operation, attributes in digraph.nodes.items():
        attributes.update(name=operation.name, type=operation.type)
    return digraph


def connect(digraph: Any, tensor: Any, user: Operation, **attributes: Any) -> None:
    """Add an edge to `user` from the node that `tensor` comes from, if it has one."""
    if tensor.graph is None and tensor.dtype.is_ref:
        # A function's variables are eager ones, so they need a node made for them.
        variables = digraph.graph.setdefault("variables", {})
        if tensor not in variables:
            variables[tensor] = _node_for(tensor, user)
        source = variables[tensor]
    elif (source := getattr(tensor, "op", None)) not in digraph:
        return
    shape = digraph.get_edge_data(source, user, {}).get("shape", shape_text(tensor))
    digraph.add_edge(source, user, control=False, shape=shape, **attributes)


def _node_for(handle: Any, user: Operation) -> Operation:
    declaration = Declaration(variable_name(handle), handle.dtype.base_dtype, handle.spec.shape)
    attributes = {"declaration": declaration}
    node = Graph().apply(new_handle, [], attributes, f"{declaration.name}/").op
    node.location = user.location
    return node


def shape_text(tensor: Any) -> str:
    """Return a shape such as "?x8x8", with a multiplication sign."""
    shape = tensor.spec.shape
    if not shape:
        return "unknown" if shape is None else "scalar"
    return TIMES.join("?" if size is None else str(size) for size in shape)
