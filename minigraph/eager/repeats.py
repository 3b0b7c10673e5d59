"""Catching a classic mistake: model code that makes new weights in every eager step."""

import warnings
from collections.abc import Sequence
from typing import Any

from minigraph.core.errors import Location


class RepeatedCreation:
    """Warns, once for a line, when it makes trainable variables again after an optimizer step."""

    def __init__(self) -> None:
        self._steps = 0
        self._made_at: dict[Location, int] = {}  # The step count when the line last made one.
        self._trained: dict[Location, int] = {}  # How often its variables were trained since.
        self._warned: set[Location] = set()

    def note_training(self, variables: Sequence[Any]) -> None:
        self._steps += 1
        for location in {variable.location for variable in variables}:
            self._trained[location] = self._trained.get(location, 0) + 1

    def note_variable(self, variable: Any) -> None:
        location = variable.location
        if not variable.trainable or location in self._warned:
            return
        again = self._made_at.get(location, self._steps) < self._steps
        # An object that was trained for several steps and is then replaced is simply a new model.
        new_model = self._trained.pop(location, 0) > 1 and not variable.kept_by_store
        self._made_at[location] = self._steps
        if again and not new_model:
            self._warned.add(location)
            message = (
                f"this line made new variables again ({variable.name}) after an optimizer step, so "
                "training starts over in every step. Wrap the model in make_template, or call it "
                "in variable_scope(name, reuse=AUTO_REUSE); make layer objects outside the step"
            )
            warnings.warn_explicit(message, UserWarning, *location)
