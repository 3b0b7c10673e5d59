"""Matching a checkpoint's entries with variables, now or when eager mode makes them."""

import warnings
from collections.abc import Sequence
from typing import Any

from minigraph.core.errors import InvalidArgumentError, NotFoundError, blame
from minigraph.core.spec import Array
from minigraph.core.store import GraphKeys, Listener, Store
from minigraph.train.checkpoints.contents import Checkpoint, Place, Request
from minigraph.train.checkpoints.doubts import SecondModel
from minigraph.variables.partitioned import PartitionedVariable
from minigraph.variables.variable import Variable


def requests_for(name: str, item: Any) -> list[Request]:
    """Return what to look for, when a dict gives `name` to a variable or to a list of parts."""
    if isinstance(item, PartitionedVariable):
        return [(f"{name}/part_{number}", part) for number, part in enumerate(item)]
    if isinstance(item, (list, tuple)):
        keys = [getattr(part, "checkpoint_key", "").rpartition("/part_") for part in item]
        if len({whole for whole, _, _ in keys}) == 1 and all(key[1] for key in keys):
            return [(f"{name}/part_{key[2]}", part) for key, part in zip(keys, item, strict=True)]
    return [(name, item)]


def describe_misfits(pairs: Sequence[tuple[Place, Variable]]) -> list[str]:
    """Return a line for each variable that is missing or misshapen."""
    lines = [f"    {place.name}: missing" for place, _ in pairs if place.entry is None]
    for place, variable in pairs:
        if (saved := place.entry) and not place.fits(variable):
            misfit = place.misfit or f"is {variable.dtype} {variable.shape}"
            lines.append(f"    {place.name}: saved as {saved.dtype} {saved.shape}, but {misfit}")
    return list(dict.fromkeys(lines))


def require_fit(
    subject: str,
    pairs: Sequence[tuple[Place, Variable]],
    summary: str = "it does not fit the variables, so nothing was restored",
    doubt: str | None = None,
) -> None:
    """Raise one error that lists every variable that is missing or misshapen."""
    misfits = [(place, variable) for place, variable in pairs if not place.fits(variable)]
    if not misfits:
        return
    lines = [summary, *describe_misfits(misfits)]
    missing = any(place.entry is None for place, _ in misfits)
    if all(variable.is_optimizer_state for _, variable in misfits):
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

    def __init__(self, checkpoint: Checkpoint, values: dict[str, Array], partial: bool) -> None:
        self.values, self._checkpoint = values, checkpoint  # Closed, and kept only for its names.
        self._strict, self._model_was_complete = not partial, not values
        self._second_model: SecondModel | None = None

    @classmethod
    def of(cls, store: Store) -> "WaitingValues | None":
        return next((each for each in store.listeners if isinstance(each, cls)), None)

    def wait_in(self, store: Store) -> None:
        """Take the place of whatever an earlier restore left waiting."""
        if earlier := self.of(store):
            store.listeners.remove(earlier)
        self._second_model = SecondModel(store, self._checkpoint.entries)
        store.listeners.append(self)

    def note_variable(self, variable: Any) -> None:
        """Give a new variable its saved value, or refuse it."""
        if GraphKeys.GLOBAL_VARIABLES not in variable.collections:
            return
        subject, request = self._checkpoint.subject, (variable.checkpoint_key, variable)
        (place,) = self._checkpoint.locate([request], names_are_chosen=False)
        expected = self._strict and (variable.is_optimizer_state or not self._model_was_complete)
        watch = None if place.entry else self._second_model
        doubt = watch.doubt_about(variable) if watch else None
        if place.name in self.values or expected:
            summary = "it was restored earlier, and does not fit a variable that is being made now"
            require_fit(subject, [(place, variable)], summary, doubt)
            array = self.values[place.name]
            variable.load(place.cut_from(array).astype(variable.dtype.numpy, copy=False))
            if all(
                axis.stop == size for axis, size in zip(place.region, array.shape, strict=False)
            ):
                del self.values[place.name]  # That was all of it, or its last part.
        elif doubt:
            self._second_model = None
            message = f"{subject} was restored earlier, but not into this model. {doubt}"
            warnings.warn_explicit(message, UserWarning, *variable.location)

    def note_training(self, variables: Sequence[Any]) -> None:
        if not self.values:
            self._strict, self._second_model = False, None
