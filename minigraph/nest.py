"""Nested lists, tuples, named tuples and dicts. Anything else is a leaf."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

_VALUES: Any = type({}.values())  # As in `var_list=weights.values()`. It counts as a list.
_SEQUENCES = list, tuple, _VALUES
_NESTS = *_SEQUENCES, dict


def ordered_keys(mapping: Mapping[Any, Any]) -> list[Any]:
    """Order the keys, so that equal dicts flatten alike however they were filled."""
    try:
        return sorted(mapping)
    except TypeError:
        return list(mapping)


def flatten(structure: Any) -> list[Any]:
    """Return the leaves, in the order in which `map_structure` visits them."""
    if isinstance(structure, dict):
        structure = [structure[key] for key in ordered_keys(structure)]
    if isinstance(structure, _SEQUENCES):
        leaves = []
        for item in structure:
            leaves += flatten(item) if isinstance(item, _NESTS) else [item]
        return leaves
    return [structure]


def map_structure(function: Callable[[Any], Any], structure: Any) -> Any:
    """Return the same structure, with `function(leaf)` in the place of each leaf."""
    if isinstance(structure, dict):
        mapped = structure.copy()
        mapped.update(
            {key: map_structure(function, structure[key]) for key in ordered_keys(structure)}
        )
        return mapped
    if isinstance(structure, _SEQUENCES):
        items = [map_structure(function, item) for item in structure]
        kind = list if isinstance(structure, _VALUES) else type(structure)
        return getattr(structure, "_make", kind)(items)
    return function(structure)


def pack_sequence_as(structure: Any, leaves: Iterable[Any]) -> Any:
    """Undo `flatten`."""
    remaining = iter(leaves)
    return map_structure(lambda _: next(remaining), structure)


def outline(structure: Any) -> Any:
    """Return a value that is equal for structures that nest alike. Lists count as tuples."""
    if isinstance(structure, dict):
        return {key: outline(item) for key, item in structure.items()}
    if isinstance(structure, _SEQUENCES):
        return [outline(item) for item in structure]
    return "tensor"
