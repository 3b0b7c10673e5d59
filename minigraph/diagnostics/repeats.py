"""Catching a classic mistake: model code that makes new weights in every eager step."""

import re
import warnings
import weakref
from collections.abc import Sequence
from typing import Any

from minigraph.core.errors import Location
from minigraph.core.store import Listener
from minigraph.variables.variable_scopes import get_variable_scope, template_call

# A line, and the scope in which it ran, without the numbers that make `dense_1` out of `dense`.
# So a helper function that serves first one network and then another does not repeat itself.
Origin = tuple[Location, str]


class RepeatedCreation(Listener):
    """Warns, once for a line, when it makes trainable variables again after an optimizer step."""

    def __init__(self) -> None:
        self._steps = 0
        self._origins: weakref.WeakKeyDictionary[Any, Origin] = weakref.WeakKeyDictionary()
        self._made_at: dict[Origin, int] = {}  # The step count when it last made a variable.
        self._trained: dict[Origin, int] = {}  # How often its variables were trained since.
        self._warned: set[Location] = set()

    def note_training(self, variables: Sequence[Any]) -> None:
        self._steps += 1
        for origin in filter(None, set(map(self._origins.get, variables))):
            self._trained[origin] = self._trained.get(origin, 0) + 1

    def note_variable(self, variable: Any) -> None:
        location = variable.location
        if not variable.trainable or location in self._warned:
            return
        origin = location, re.sub(r"_\d+\b", "", get_variable_scope().name)
        again = self._made_at.get(origin, self._steps) < self._steps
        # An object or template that was trained for several steps may simply have a successor.
        has_owner = not variable.kept_by_store or template_call.get() is not None
        new_model = self._trained.pop(origin, 0) > 1 and has_owner
        self._origins[variable], self._made_at[origin] = origin, self._steps
        if again and not new_model:
            self._warned.add(location)
            message = (
                f"this line made new variables again ({variable.name}) after an optimizer step, so "
                "training starts over in every step. Wrap the model in make_template, or call it "
                "in variable_scope(name, reuse=AUTO_REUSE); make layer objects outside the step"
            )
            warnings.warn_explicit(message, UserWarning, *location)
