"""The usual mistakes with an optimizer, and the error for each."""

import reprlib
import types
from collections import Counter
from collections.abc import Sequence
from typing import Any

from minigraph.advice import warn_once
from minigraph.core.errors import Location, user_location
from minigraph.core.mode import current_mode
from minigraph.core.tensor import Operand
from minigraph.variables.variable import Variable

_RECORDING = (
    "A loss must be computed inside the function or the tape that records it, not before or "
    "after, as in minimize(lambda: loss(model(x)))"
)
_STEPS_BEFORE_WARNING = 10


class UnrunSteps(Counter[Location]):
    """How often each line has given `minimize` a function, in a graph that has had no session."""

    has_session = False


def note_step() -> None:
    """Warn of a training loop whose author believes that it runs eagerly."""
    store = current_mode().store
    if not (store.builds_as_it_runs or (steps := store.part(UnrunSteps)).has_session):
        steps[user_location()] += 1
        if steps[user_location()] == _STEPS_BEFORE_WARNING:
            warn_once(
                "this loop trains nothing: in graph mode, minimize() only adds ops to a graph. Put "
                "the model and the loop inside `with eager_mode():`; or call minimize() once, and "
                "run its result in a Session"
            )


def in_hyperparameter(name: str, value: Any) -> Exception | None:
    is_list = isinstance(value, list | tuple) and all(isinstance(x, Variable) for x in value)
    if is_list or isinstance(value, types.GeneratorType):
        return TypeError(
            f"`{name}` is a number, not a list of variables. An optimizer finds the variables "
            "itself, or takes them in minimize(loss, var_list=...)"
        )
    return None


def in_arguments(pairs: Sequence[Any], global_step: Any) -> Exception | None:
    for pair in pairs:
        if type(pair) is tuple and len(pair) == 2 and isinstance(pair[1], Variable):
            continue
        if pair is None or isinstance(pair, Operand):
            return TypeError("takes (gradient, variable) pairs, as in zip(gradients, variables)")
        if isinstance(pair, tuple) and pair and isinstance(pair[0], Variable):
            return TypeError("in each pair the gradient comes first, and then the variable")
    if not (global_step is None or isinstance(global_step, Variable)):
        fix = "; variables to train go in `var_list=`" * isinstance(global_step, list | tuple)
        return TypeError(f"global_step is a Variable, not {reprlib.repr(global_step)}{fix}")
    return None


def no_variables(loss: Any) -> Exception:
    if callable(loss):
        cause = f"the loss function has used no trainable Variable. {_RECORDING}"
    else:
        cause = "make the model's weights with Variable or with layers, before minimize"
    return ValueError(f"there are no variables to optimize: {cause}")


def no_gradients(variables: Sequence[Variable]) -> Exception:
    if not variables:
        return ValueError(
            "no variable has a gradient, since the list is empty. A layer makes its variables in "
            "its first call, so read `trainable_variables` after that; and a `zip` serves only once"
        )
    problem = (
        f"no variable has a gradient; does the loss depend on any of {[v.name for v in variables]}?"
    )
    if variables and not any(variable.dtype.is_floating for variable in variables):
        return ValueError(f"{problem} Only floats have gradients: write Variable(1.0), not 1")
    return ValueError(
        f"{problem} {_RECORDING}. And no gradient passes through argmax, a comparison, integers "
        "or NumPy"
    )
