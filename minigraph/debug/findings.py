"""What `lint` reports."""

from dataclasses import dataclass

from minigraph.core.errors import Location
from minigraph.graph.operation import Operation


@dataclass(frozen=True, repr=False)
class Finding:
    """One mistake. Its `kind` is "missed-update", "race" or "foreign-update"."""

    kind: str
    problem: str
    fix: str
    operations: tuple[Operation, ...]

    @property
    def locations(self) -> list[Location]:
        """The user's lines that made the operations, each with a `file` and a `line`."""
        return list(dict.fromkeys(operation.location for operation in self.operations))

    def __repr__(self) -> str:
        lines = [f"  at {location}" for location in self.locations]
        return "\n".join([f"{self.kind}: {self.problem}", *lines, f"  fix: {self.fix}"])
