"""Matching a checkpoint's entries with variables, now or when eager mode makes them."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from minigraph.core.errors import InvalidArgumentError, NotFoundError, blame
from minigraph.core.spec import Array
from minigraph.core.store import GraphKeys, Listener, Store
from minigraph.train.checkpoints.archive import Entry
from minigraph.train.checkpoints.doubts import SecondModel
from minigraph.variables.variable import Variable


def require_fit(
    subject: str,
    entries: Mapping[str, Entry],
    variables: Mapping[str, Variable],
    partial: bool,
    summary: str = "it does not fit the variables, so nothing was restored",
    doubt: str | None = None,
) -> None:
    """Raise one error that lists every variable that is misshapen or, unless `partial`, missing."""
    missing = [] if partial else [name for name in variables if name not in entries]
    misshapen = [
        name
        for name, variable in variables.items()
        if name in entries and entries[name] != (variable.dtype, variable.spec.shape)
    ]
    if not missing and not misshapen:
        return
    lines = [summary]
    lines += [f"    {name}: missing" for name in missing]
    for name in misshapen:
        saved, variable = entries[name], variables[name]
        lines.append(
            f"    {name}: saved as {saved.dtype} {saved.shape}, "
            f"but is {variable.dtype} {variable.shape}"
        )
    if all(variables[name].is_optimizer_state for name in missing + misshapen):
        lines.append("  These are only optimizer state; the model's own variables all fit.")
    if doubt:
        lines.append(f"  {doubt}")
    if missing:
        lines.append("  To go on without the missing ones, restore with partial=True.")
    raise blame(subject, (NotFoundError if missing else InvalidArgumentError)("\n".join(lines)))


class WaitingValues(Listener):
    """The part of an eager restore that waits for layers and slots to be built.

    A new variable that the checkpoint lacks is an error until training has resumed: that is, until
    no value waits and an optimizer has taken a step. If none ever waited, the model was complete,
    and only optimizer state is still expected.
    """

    def __init__(
        self, subject: str, entries: Mapping[str, Entry], values: dict[str, Array], partial: bool
    ) -> None:
        self.values, self._subject, self._entries = values, subject, entries
        self._strict, self._model_was_complete = not partial, not values
        self._second_model: SecondModel | None = None

    @classmethod
    def of(cls, store: Store) -> "WaitingValues | None":
        return next((each for each in store.listeners if isinstance(each, cls)), None)

    def wait_in(self, store: Store) -> None:
        """Take the place of whatever an earlier restore left waiting."""
        if earlier := self.of(store):
            store.listeners.remove(earlier)
        self._second_model = SecondModel(store, self._entries)
        store.listeners.append(self)

    def note_variable(self, variable: Any) -> None:
        """Give a new variable its saved value, or refuse it."""
        if GraphKeys.GLOBAL_VARIABLES not in variable.collections:
            return
        key = variable.checkpoint_key
        expected = self._strict and (variable.is_optimizer_state or not self._model_was_complete)
        watch = None if key in self._entries else self._second_model
        doubt = watch.doubt_about(variable) if watch else None
        if key in self.values or expected:
            summary = "it was restored earlier, and does not fit a variable that is being made now"
            require_fit(self._subject, self._entries, {key: variable}, False, summary, doubt)
            variable.load(self.values[key])
            del self.values[key]
        elif doubt:
            self._second_model = None
            message = f"{self._subject} was restored earlier, but not into this model. {doubt}"
            warnings.warn_explicit(message, UserWarning, *variable.location)

    def note_training(self, variables: Sequence[Any]) -> None:
        if not self.values:
            self._strict, self._second_model = False, None
