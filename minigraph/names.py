"""Unique names: `dense`, `dense_1`, `dense_2`."""

from minigraph.locks import guarding_lock

_LOCK = guarding_lock()


class Names:
    """Hands out each name once. It keeps a count for each stem, so a loop does not grow it."""

    def __init__(self, counts: dict[str, int] | None = None) -> None:
        self.counts = dict(counts or {})

    def __contains__(self, name: str) -> bool:
        stem, _, number = name.rpartition("_")
        numbered = number.isdecimal() and not number.startswith("0")
        return name in self.counts or (numbered and int(number) < self.counts.get(stem, 0))

    def unique(self, stem: str, take: bool = True) -> str:
        """Return `stem`, or else the first of `stem_1`, `stem_2`, ... that is free."""
        with _LOCK:
            number = self.counts.get(stem, 0)
            while (name := f"{stem}_{number}" if number else stem) in self:
                number += 1
            if take:
                self.counts[stem] = number + 1
            return name

    def reserve(self, name: str) -> None:
        """Keep `unique` from returning `name`."""
        if name not in self:
            self.counts[name] = 1
