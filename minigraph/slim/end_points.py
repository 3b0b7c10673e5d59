"""End points: a model's inner results, by the names of the layers that gave them.

A layer with `outputs_collections` puts its output there, and notes its own scope as an *alias* of
that tensor. `convert_collection_to_dict` then gives the collection by alias.
"""

import collections
import weakref
from collections.abc import Iterable
from typing import Any

from minigraph import nest
from minigraph.core.mode import current_mode
from minigraph.core.tensor import Tensor

NamedOutputs = collections.namedtuple("NamedOutputs", ["name", "outputs"])


class _EndPoints:
    def __init__(self) -> None:
        self.aliases: weakref.WeakKeyDictionary[Any, list[str]] = weakref.WeakKeyDictionary()
        # A store that runs each step anew collects no tensors, so keep the last step's here.
        self.latest: dict[Any, dict[str, Tensor]] = {}


def append_tensor_alias(tensor: Tensor, alias: str) -> Tensor:
    """Give a tensor a further name, and return it."""
    aliases = current_mode().store.part(_EndPoints).aliases
    aliases.setdefault(tensor, []).append(alias.removesuffix("/"))
    return tensor


def get_tensor_aliases(tensor: Tensor) -> list[str]:
    """Return the names that a tensor has been given, or else its own."""
    aliases = current_mode().store.part(_EndPoints).aliases.get(tensor)
    return list(aliases or [tensor.name.removesuffix(":0")])


def gather_tensors_aliases(tensors: Iterable[Tensor]) -> list[str]:
    """Return the aliases of several tensors, in one list."""
    return [alias for tensor in tensors for alias in get_tensor_aliases(tensor)]


def collect_named_outputs(collections: Any, alias: str, outputs: Tensor) -> Tensor:
    """Add `outputs` to a collection, or to several, under the name `alias`. Return it."""
    if collections:
        store = current_mode().store
        append_tensor_alias(outputs, alias)
        for key in dict.fromkeys(nest.flatten(collections)):
            store.add_step_result(key, outputs)
            if store.builds_as_it_runs:
                store.part(_EndPoints).latest.setdefault(key, {})[alias.removesuffix("/")] = outputs
    return outputs


def convert_collection_to_dict(
    collection: Any, clear_collection: bool = False
) -> dict[str, Tensor]:
    """Return a collection's tensors by alias. Of two with one alias, the later one counts."""
    store = current_mode().store
    latest = store.part(_EndPoints).latest
    tensors = latest.get(collection) or {
        alias: tensor for tensor in store.get(collection) for alias in get_tensor_aliases(tensor)
    }
    if clear_collection:
        latest.pop(collection, None)
        store.editable(collection).clear()
    return collections.OrderedDict(tensors)
