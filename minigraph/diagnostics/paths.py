"""Questions about paths in a graph, answered by networkx. A plain run never imports it."""

import itertools
from collections.abc import Container, Iterable
from typing import Any

from minigraph.graph.operation import Operation
from minigraph.graph.plan import Plan

_LONGEST_CHAIN_SHOWN = 24


def as_digraph(operations: Iterable[Operation], fed: Container[Any] = ()) -> Any:
    """Return the operations with an edge from each to its users, marked `control` or not."""
    import networkx

    digraph: Any = networkx.DiGraph()
    digraph.add_nodes_from(operations)
    for operation in list(digraph):
        producers = [getattr(x, "op", None) for x in operation.inputs if x not in fed]
        for sources, control in ((operation.control_inputs, True), (producers, False)):
            digraph.add_edges_from(
                [(s, operation) for s in sources if s in digraph], control=control
            )
    return digraph


def describe_need(plan: Plan, placeholder: Operation) -> str:
    """Say that a placeholder was not fed, and by which chain of ops a fetch needs it."""
    import networkx

    digraph = as_digraph([step.operation for step in plan.steps], set(plan.parameters))
    distances = networkx.single_source_shortest_path_length(digraph, placeholder)
    fetch = next(operation for operation in distances if operation in plan.fetched)
    chain = networkx.shortest_path(digraph, placeholder, fetch)[::-1]
    lines = [f"    {fetch.name}"]
    for user, source in itertools.pairwise(chain):
        edge = "waits for (control edge)" if digraph[source][user]["control"] else "uses"
        lines.append(f"    {edge} {source.name}")
    if len(lines) > _LONGEST_CHAIN_SHOWN:  # The control edges are the ones that surprise.
        half = _LONGEST_CHAIN_SHOWN // 2
        middle = [line for line in lines[half:-half] if "(control edge)" in line][:half]
        lines[half:-half] = ["    ...", *middle, "    ..."] if middle else ["    ..."]
    spec = placeholder.output.spec
    return "\n".join(
        [
            f"needs a value ({spec.dtype}, shape {spec.shape}) in feed_dict, because the fetch",
            *lines,
        ]
    )
