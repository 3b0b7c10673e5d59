"""Nested lists, tuples, named tuples and dicts. Anything else is a leaf."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any


def _keys(mapping: Mapping[Any, Any]) -> list[Any]:
    """Order the keys, so that equal dicts flatten alike however they were filled."""
    try:
        return sorted(mapping)
    except TypeError:
        return list(mapping)


def flatten(structure: Any) -> list[Any]:
    """Return the leaves, in the order in which `map_structure` visits them."""
    if isinstance(structure, dict):
        structure = [structure[key] for key in _keys(structure)]
    if isinstance(structure, (list, tuple)):
        leaves = []
        for item in structure:
            leaves += flatten(item) if isinstance(item, (list, tuple, dict)) else [item]
        return leaves
    return [structure]


def map_structure(function: Callable[[Any], Any], structure: Any) -> Any:
    """Return the same structure, with `function(leaf)` in the place of each leaf."""
    if isinstance(structure, dict):
        mapped = structure.copy()
        mapped.update({key: map_structure(function, structure[key]) for key in _keys(structure)})
        return mapped
    if isinstance(structure, (list, tuple)):
        items = [map_structure(function, item) for item in structure]
        return getattr(structure, "_make", type(structure))(items)
    return function(structure)


def pack_sequence_as(structure: Any, leaves: Iterable[Any]) -> Any:
    """Undo `flatten`."""
    remaining = iter(leaves)
    return map_structure(lambda _: next(remaining), structure)


def outline(structure: Any) -> Any:
    """Return a value that is equal for structures that nest alike. Lists count as tuples."""
    if isinstance(structure, dict):
        return {key: outline(item) for key, item in structure.items()}
    if isinstance(structure, (list, tuple)):
        return [outline(item) for item in structure]
    return "tensor"
