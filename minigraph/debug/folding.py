"""Folding name scopes into boxes, until a graph is small enough to look at."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any

from minigraph.graph.operation import Operation
from minigraph.ops.handles import new_handle

Path = tuple[str, ...]  # The scopes around something, from the outside in, and then its name.

BOXES_ON_A_SCREEN = 26


def fold(
    paths: dict[Operation, Path], depth: int | None, asked: Collection[Path]
) -> dict[Path, list[Operation]]:
    """Return the operations of each box. A box's path, less its last part, is an open scope."""
    scopes = scopes_of(paths.values())
    opened = _choose_scopes(paths) if depth is None else {s for s in scopes if len(s) < depth}
    around = {scope[: n + 1] for scope in asked for n in range(len(scope))}
    return _boxes(paths, opened | around.intersection(scopes))


def scopes_of(paths: Iterable[Path]) -> dict[Path, None]:
    """Return the scopes that hold these paths, as a set that keeps its order."""
    return dict.fromkeys(path[:n] for path in paths for n in range(1, len(path)))


def path_of(name: str) -> Path:
    return tuple(name.split("/"))


def paths_in(digraph: Any) -> dict[Operation, Path]:
    """An operation goes where its name says, unless its node has been given a `path`."""
    paths = {o: path or path_of(o.name) for o, path in digraph.nodes(data="path")}
    variables = {path for operation, path in paths.items() if operation.op is new_handle}
    for operation, path in paths.items():
        # A slot is named after its variable, but belongs with the optimizer that uses it.
        if operation.op is new_handle and path[:-1] in variables:
            for user in list(digraph.successors(operation))[:1]:
                paths[operation] = (*paths[user][:-1], operation.name)
    scopes = scopes_of(paths.values())
    # An op that took the name of a scope is that scope's result, and goes inside it.
    return {o: (*path, path[-1]) if path in scopes else path for o, path in paths.items()}


def _boxes(paths: dict[Operation, Path], opened: set[Path]) -> dict[Path, list[Operation]]:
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
