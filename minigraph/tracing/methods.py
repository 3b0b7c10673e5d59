"""Where a traced method keeps each object's traces: with the object, so both are freed together."""

from typing import Any

_ATTRIBUTE = "_traced_methods"


class BoundMethods(dict[Any, Any]):
    """One object's traced methods. A copy of the object, or a pickle, starts with none."""

    def __init__(self, owner: Any = None) -> None:
        self.owner = owner

    def __reduce__(self) -> tuple[Any, ...]:
        return BoundMethods, ()


def bound_methods(instance: Any) -> BoundMethods | None:
    """Return the object's own table, or None if it has no place for one, as with `__slots__`."""
    attributes = getattr(instance, "__dict__", None)
    if not isinstance(attributes, dict):
        return None
    table = attributes.get(_ATTRIBUTE)
    if table is None:
        table = attributes.setdefault(_ATTRIBUTE, BoundMethods(instance))
    if table.owner is not instance:  # It came with a copy of another object's attributes.
        table = attributes[_ATTRIBUTE] = BoundMethods(instance)
    return table
