"""`tf.nest`, which pairs structures up and checks them. Here a dataclass is a leaf."""

from collections.abc import Callable, Iterable
from typing import Any

from minigraph import nest
from minigraph.core.errors import blame, refuse_unsupported


def is_nested(seq: Any) -> bool:
    return isinstance(seq, (list, tuple, dict, type({}.values())))


def _mapped(function: Callable[[Any], Any], structure: Any) -> Any:
    if not is_nested(structure):
        return function(structure)
    items = nest.branches(structure).items()
    return nest.replace(structure, {key: _mapped(function, item) for key, item in items})


def flatten(structure: Any, expand_composites: bool = False) -> list[Any]:
    refuse_unsupported("flatten", expand_composites=expand_composites)
    if not is_nested(structure):
        return [structure]
    return [leaf for item in nest.branches(structure).values() for leaf in flatten(item)]


def _containers(structure: Any) -> list[str]:
    """List what kind each container is. Dicts are all of a kind, and named tuples go by name."""
    if not is_nested(structure):
        return []
    kind = "dict" if isinstance(structure, dict) else type(structure).__name__
    return [kind, *(x for item in nest.branches(structure).values() for x in _containers(item))]


def assert_same_structure(
    nest1: Any, nest2: Any, check_types: bool = True, expand_composites: bool = False
) -> None:
    """Require that two structures nest alike. Without `check_types`, lists count as tuples."""
    refuse_unsupported("assert_same_structure", expand_composites=expand_composites)
    first, second = (nest.outline(_mapped(id, each)) for each in (nest1, nest2))
    if first != second:
        raise blame("nest", ValueError(f"the structures differ: {first} and {second}"))
    if check_types and _containers(nest1) != _containers(nest2):
        problem = f"the containers differ: {_containers(nest1)} and {_containers(nest2)}"
        raise blame("nest", TypeError(f"{problem}; to allow that, pass check_types=False"))


def pack_sequence_as(
    structure: Any, flat_sequence: Iterable[Any], expand_composites: bool = False
) -> Any:
    """Undo `flatten`."""
    leaves, wanted = list(flat_sequence), len(flatten(structure, expand_composites))
    if len(leaves) != wanted:
        problem = f"the structure has {wanted} leaves, but the sequence has {len(leaves)}"
        raise blame("pack_sequence_as", ValueError(problem))
    remaining = iter(leaves)
    return _mapped(lambda _: next(remaining), structure)


def map_structure(
    func: Callable[..., Any],
    *structures: Any,
    check_types: bool = True,
    expand_composites: bool = False,
) -> Any:
    """Call `func` with one leaf of each structure, and nest the results as the first is nested."""
    if not structures:
        raise blame("map_structure", ValueError("needs at least one structure"))
    for other in structures[1:]:
        assert_same_structure(structures[0], other, check_types)
    columns = [flatten(each, expand_composites) for each in structures]
    return pack_sequence_as(structures[0], [func(*row) for row in zip(*columns, strict=True)])
