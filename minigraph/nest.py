"""Nested lists, tuples, named tuples, dicts and dataclasses. Anything else is a leaf."""

import dataclasses
import enum
import functools
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

_VALUES: Any = type({}.values())  # As in `var_list=weights.values()`. It counts as a list.


def _family_of(kind: type) -> str:
    """A dataclass that is one of minigraph's own things, such as a layer, stays a leaf."""
    if issubclass(kind, (list, tuple, _VALUES, dict)):
        return "dict" if issubclass(kind, dict) else "list"
    is_ours = any(base.__module__.startswith("minigraph.") for base in kind.__mro__)
    is_leaf = is_ours or hasattr(kind, "__array__") or not dataclasses.is_dataclass(kind)
    return "" if is_leaf else "dataclass"


_family: Callable[[type], str] = functools.lru_cache(1024)(_family_of)  # Quicker than `isinstance`.


def ordered_keys(mapping: Mapping[Any, Any]) -> list[Any]:
    """Order the keys, so that equal dicts flatten alike however they were filled."""
    try:
        return sorted(mapping)
    except TypeError:
        return list(mapping)


def flatten(structure: Any) -> list[Any]:
    """Return the leaves, in the order in which `map_structure` visits them."""
    if not (family := _family(type(structure))):
        return [structure]
    if family == "dict":
        structure = [structure[key] for key in ordered_keys(structure)]
    leaves = []
    for item in branches(structure).values() if family == "dataclass" else structure:
        leaves += flatten(item) if _family(type(item)) else [item]
    return leaves


def map_structure(function: Callable[[Any], Any], structure: Any) -> Any:
    """Return the same structure, with `function(leaf)` in the place of each leaf."""
    if not (family := _family(kind := type(structure))):
        return function(structure)
    if family == "list":
        items = []
        for item in structure:
            items.append(map_structure(function, item) if _family(type(item)) else function(item))
        is_list = kind is list or kind is _VALUES
        return items if is_list else getattr(structure, "_make", kind)(items)
    if family == "dict":
        copy = structure.copy()
        for key in ordered_keys(structure):
            copy[key] = map_structure(function, structure[key])
        return copy
    mapped = {key: map_structure(function, item) for key, item in branches(structure).items()}
    return replace(structure, mapped)


def pack_sequence_as(structure: Any, leaves: Iterable[Any]) -> Any:
    """Undo `flatten`."""
    remaining = iter(leaves)
    return map_structure(lambda _: next(remaining), structure)


def outline(structure: Any) -> Any:
    """Return a value that is equal for structures that nest alike. Lists count as tuples."""
    if not (family := _family(type(structure))):
        return "tensor"
    if family == "list":
        return [outline(item) for item in structure]
    inner = {key: outline(item) for key, item in branches(structure).items()}
    return inner if family == "dict" else (type(structure).__name__, fields_of(structure) | inner)


def branches(structure: Any) -> dict[Any, Any]:
    """Return what is directly inside a structure, by index, key or name. A leaf has nothing."""
    if (family := _family(type(structure))) == "dict":
        return {key: structure[key] for key in ordered_keys(structure)}
    if family == "dataclass":
        declared = structure.__dataclass_fields__
        return {k: x for k, x in fields_of(structure).items() if not _is_static(declared.get(k), x)}
    return dict(enumerate(structure)) if family else {}


def replace(structure: Any, items: Mapping[Any, Any]) -> Any:
    """Return the structure with other `branches`. A dataclass's `__init__` does not run again."""
    if (family := _family(kind := type(structure))) == "list":
        return getattr(structure, "_make", list if kind is _VALUES else kind)(items.values())
    if family == "dict":
        (copy := structure.copy()).update(items)
        return copy
    if all(item is getattr(structure, name) for name, item in items.items()):
        return structure
    copy = object.__new__(kind)
    for name, item in {**fields_of(structure), **items}.items():
        object.__setattr__(copy, name, item)  # The class may be frozen.
    return copy


def settings(structure: Any, field: Any = None) -> list[Any]:
    """For each leaf that is None or a Python number inside a dataclass, return its `Field`.

    The other leaves get None. What needs tensors can leave such *settings* as they are.
    """
    if not _family(type(structure)):
        return [field if structure is None or type(structure) in (bool, int, float) else None]
    declared = getattr(structure, "__dataclass_fields__", {})
    return [x for k, v in branches(structure).items() for x in settings(v, declared.get(k, field))]


def fields_of(record: Any) -> dict[str, Any]:
    """Return a dataclass's fields, with what `__post_init__` has added, but no cached values."""
    kind, names = type(record), [field.name for field in dataclasses.fields(record)]
    for name in getattr(record, "__dict__", ()):
        is_cached = isinstance(getattr(kind, name, None), functools.cached_property)
        if not (is_cached or name == "_traced_methods"):
            names.append(name)
    return {name: getattr(record, name) for name in names if hasattr(record, name)}


def _is_static(field: dataclasses.Field[Any] | None, value: object) -> bool:
    """Such a field is no leaf, but part of the structure, as the keys of a dict are."""
    if field and (field.metadata.get("static") or (value is None and field.default is None)):
        return True
    is_function = callable(value) and not _family(type(value))
    return is_function or isinstance(value, (str, enum.Enum, os.PathLike))
