"""The classic mistakes of graph mode, found without running anything."""

from typing import Any

from minigraph.debug.findings import Finding
from minigraph.debug.races import find_races
from minigraph.debug.subject import Subject, examine
from minigraph.debug.updates import find_foreign_updates, find_missed_updates


def lint(target: Any, /, *args: Any, **kwargs: Any) -> list[Finding]:
    """Return the missed updates, races and foreign updates in a run of `target`.

    `target` is fetches, with a `feed_dict` if one cuts the run short, or a `function`.
    """
    return findings_in(examine(target, args, kwargs))


def findings_in(subject: Subject) -> list[Finding]:
    if subject.session is None:  # A function runs every stateful op in order, as eager mode does.
        return []
    return [*find_missed_updates(subject), *find_races(subject), *find_foreign_updates(subject)]
