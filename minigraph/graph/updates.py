"""Finding the layers' updates that belong to an optimizer's step, such as batch norm's."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from minigraph.core.store import Store
from minigraph.core.tensor import Tensor
from minigraph.graph.operation import Operation, ancestors

if TYPE_CHECKING:
    from minigraph.graph.control_flow.subgraph import Subgraph
    from minigraph.variables.calls import Update


def updates_behind(store: Store, ends: Sequence[Tensor]) -> list["Update"]:
    """Return the updates of the layer calls that `ends` come from.

    Nothing can wait for an op inside a branch or a loop. So that op runs its own from now on, and
    stands for them.
    """
    operations = ancestors(ends)
    operations = ancestors([*operations, *(operation.gradient_of for operation in operations)])
    return _updates_among(store, operations)


def _updates_among(store: Store, operations: list[Operation]) -> list["Update"]:
    found: dict[Update, None] = {}
    for operation in operations:
        for y in operation.outputs:
            for layer, updates in store.tied_updates.get(y, ()):
                found |= dict.fromkeys(updates if layer.trainable else ())
        for body in operation.attributes.values() if operation.op.is_control_flow else ():
            if hasattr(body, "targets") and _run_inside(store, body):
                found[operation] = None
    return list(found)


def _run_inside(store: Store, body: "Subgraph") -> bool:
    updates = _updates_among(store, ancestors(body.results, within=body))
    waited = [body.wait_for(update) for update in updates if update.graph is body]
    body.targets += [each for each in waited if each and each not in body.targets]
    return bool(waited)
