"""The usual mistakes with an optimizer, and the error for each."""

import dis
import inspect
import itertools
import reprlib
import traceback
import types
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.errors import blame
from minigraph.core.mode import current_mode
from minigraph.core.slices import IndexedSlices
from minigraph.core.spec import Array, merge
from minigraph.core.tensor import Operand, Tensor, TensorLike
from minigraph.ops.containers import all_present
from minigraph.ops.deferred import Deferred
from minigraph.ops.external import Assert, py_func
from minigraph.ops.gathering import require_rows_fit
from minigraph.ops.logic import not_equal
from minigraph.ops.reductions import reduce_all, reduce_any
from minigraph.transforms.running_sums import Gradient, Outcome
from minigraph.variables.calls import Update
from minigraph.variables.state import assign, assign_add
from minigraph.variables.variable import Variable

_RECORDING = (
    "A loss must be computed inside the function or the tape that records it, not before or "
    "after, as in minimize(lambda: loss(model(x)))"
)


def check_hyperparameter(optimizer: str, name: str, value: object) -> None:
    is_list = isinstance(value, list | tuple) and all(isinstance(x, Variable) for x in value)
    if is_list or isinstance(value, types.GeneratorType):
        problem = (
            f"`{name}` is a number, not a list of variables. An optimizer finds the variables "
            "itself, or takes them in minimize(loss, var_list=...)"
        )
        raise blame(optimizer, TypeError(problem))


def check_arguments(optimizer: str, pairs: Sequence[object], global_step: object) -> None:
    for pair in pairs:
        if type(pair) is tuple and len(pair) == 2 and isinstance(pair[1], Variable):
            continue
        if pair is None or isinstance(pair, Operand):
            problem = "takes (gradient, variable) pairs, as in zip(gradients, variables)"
            raise blame(optimizer, TypeError(problem))
        if isinstance(pair, tuple) and pair and isinstance(pair[0], Variable):
            problem = "in each pair the gradient comes first, and then the variable"
            raise blame(optimizer, TypeError(problem))
    if not (global_step is None or isinstance(global_step, Variable)):
        fix = "; variables to train go in `var_list=`" * isinstance(global_step, list | tuple)
        problem = f"global_step is a Variable, not {reprlib.repr(global_step)}{fix}"
        raise blame(optimizer, TypeError(problem))


def require_training_flag(optimizer: str, variable: Variable) -> None:
    for layer in variable.undecided:
        if layer._trainable and not layer._own.got_training:
            problem = (
                f"{variable.name!r} is being trained, but no call has told the "
                f"{type(layer).__name__} layer {layer.name!r} so. Call the model with "
                "training=True; or with training=False, if that layer is to act as at inference"
            )
            raise blame(optimizer, ValueError(problem))
    variable.undecided = ()


def require_one_kind(outcome: Outcome, gradient: Operand, variable: Variable) -> "Update | None":
    """Return an op that fails if eager mode's gradient may be of the other kind, or None."""
    problem = (
        f"the gradient of {variable.name!r} is sparse on some paths through a branch or a loop and "
        "dense on others, so a graph cannot tell which rows this optimizer should leave alone. "
        "Look the rows up in `1 * variable`, whose gradient is always dense"
    )
    if outcome.may_be_sparse:  # That matters only if it has a row of zeros.
        is_used = reduce_any(not_equal(outcome.total, 0), list(range(1, len(variable.shape))))
        return Assert(reduce_all(is_used), [problem])
    may_be_dense = outcome.zeroed and isinstance(gradient, IndexedSlices)
    return Assert(all_present(outcome.total), [problem]) if may_be_dense else None


def no_variables(loss: object, var_list: object) -> Exception:
    if var_list is not None:
        cause = (
            "var_list is empty. A layer makes its variables in its first call, so call it once "
            "before reading `trainable_variables`"
        )
    elif callable(loss):
        cause = f"the loss function has used no trainable Variable. {_RECORDING}"
    else:
        cause = "make the model's weights with Variable or with layers, before minimize"
    return ValueError(f"there are no variables to optimize: {cause}")


def _no_gradients(variables: Sequence[Variable]) -> str:
    if not variables:
        return (
            "no variable has a gradient, since the list is empty. A layer makes its variables in "
            "its first call, so read `trainable_variables` after that; and a `zip` serves only once"
        )
    advice = f"{_RECORDING}. And no gradient passes through argmax, a comparison, integers or NumPy"
    if not any(variable.dtype.is_floating for variable in variables):
        advice = "Only floats have gradients: write Variable(1.0), not 1"
    names = [variable.name for variable in variables]
    return f"no variable has a gradient; does the loss depend on any of {names}? {advice}"


# A schedule whose step nothing advances. It may wait a little, as for a GAN's other optimizer.

_PATIENCE = 10


class _Seen(weakref.WeakKeyDictionary[Variable, list[float]]):
    """Each step's first values. An eager program may make its schedule anew for each update."""


class Schedule:
    """What an optimizer knows of a schedule: its step, and how to get it with float64's digits."""

    def __init__(
        self, step: TensorLike, is_watched: bool, in_float64: Callable[[], Tensor]
    ) -> None:
        self.step, self.is_watched, self.in_float64 = step, is_watched, in_float64
        seen = current_mode().store.part(_Seen)
        self._seen = seen.setdefault(step, []) if isinstance(step, Variable) else []

    def __deepcopy__(self, memo: object) -> "Schedule":
        return self  # A copy of an optimizer follows the same step.

    @staticmethod
    def behind(rate: object) -> "Schedule | None":
        if isinstance(rate, Tensor):
            return current_mode().store.part(RecordedSchedules).get(rate)
        return getattr(rate, "schedule", None) if isinstance(rate, Deferred) else None

    def is_in_doubt(self) -> bool:
        is_early = self.is_watched and len(self._seen) <= _PATIENCE
        return is_early and not getattr(self.step, "is_assigned", False)

    def look(self, value: Array) -> None:
        """See the step in an optimizer's first updates, and refuse one that stands still."""
        if not self.is_in_doubt():
            return
        is_stuck = self._seen == [value.item()] * _PATIENCE
        # A count of epochs is first written after many updates, by a loop that is running now.
        if is_stuck and not any(_writes(f, self.step) for f, _ in traceback.walk_stack(None)):
            raise ValueError(
                f"a schedule's step is still {value} after {_PATIENCE} updates. Give it a "
                "Variable, and pass that to minimize or apply_gradients as `global_step`; or, if "
                "it counts epochs, write step.assign(epoch) before each"
            )
        self._seen.append(value.item())


def _writes(frame: types.FrameType, step: TensorLike) -> bool:
    """Tell whether a running function has a write to this very variable, under whatever name."""
    names, loaded = {**frame.f_globals, **frame.f_locals}, list[object]()
    for each in dis.get_instructions(frame.f_code):
        if each.opname in ("LOAD_ATTR", "LOAD_METHOD") and loaded:
            if loaded[-1] is step and each.argval in ("assign", "assign_add", "load"):
                return True
            loaded[-1] = inspect.getattr_static(loaded[-1], each.argval, None)
        elif each.opname.startswith("LOAD_"):
            loaded.append(names.get(each.argval))
    return any(
        x is step and (f is assign or f is assign_add) for f, x in itertools.pairwise(loaded)
    )


class RecordedSchedules(dict[Tensor, Schedule]):
    """Those that a graph has as tensors. The others are called in each step, and report to it."""


def check_schedules(values: dict[object, Any], counted: Variable | None) -> list[Update]:
    """Return ops that watch the schedules among a step's `values`, unless it counts for them."""
    mode, schedules = current_mode(), values.get(Schedule, [])
    if recorded := mode.store.part(RecordedSchedules):
        calls = mode.history([x for x in values.values() if isinstance(x, Tensor)])
        schedules += [recorded[y] for call in calls for y in call.outputs if y in recorded]
    doubtful = {id(x.step): x for x in schedules if x.step is not counted and x.is_in_doubt()}
    return [py_func(each.look, [each.step], [], name="schedule") for each in doubtful.values()]


# Checking the `(gradient, variable)` pairs of a step, so that a bad one changes no variable.

Pair = tuple[Gradient, Variable]


def checked_pairs(optimizer: str, given: Sequence[tuple[Any, Variable]]) -> list[Pair]:
    """Return the pairs that have a gradient, with each converted to fit its variable."""
    distinct = {(id(g), id(v)): (g, v) for g, v in given if g is not None}  # One may come twice.
    pairs = [(_fitted(optimizer, g, v), v) for g, v in distinct.values()]
    if not pairs:
        raise blame(optimizer, ValueError(_no_gradients([v for _, v in given])))
    return pairs


def _fitted(optimizer: str, gradient: TensorLike, variable: Variable) -> Gradient:
    try:
        if not isinstance(variable, Variable) or not variable.spec.dtype.is_floating:
            raise TypeError("only variables of a floating-point dtype can be optimized")
        if (
            type(gradient) is type(variable.anchor) is current_mode().ready_type
            and gradient.spec == variable.spec
        ):
            return gradient
        current_mode().adopt(variable.anchor)
        if not isinstance(gradient, IndexedSlices):
            gradient = current_mode().adopt(convert_to_tensor(gradient, variable.dtype))
            merge(variable.spec.shape, gradient.spec.shape, "the shapes of variable and gradient")
            return gradient
        if variable.constraint:
            raise ValueError("a constraint needs a dense gradient; use convert_to_tensor")
        values = convert_to_tensor(gradient.values, variable.dtype)
        indices = convert_to_tensor(gradient.indices)
        require_rows_fit(variable.spec.shape, indices.spec, values.spec)
        return IndexedSlices(values, indices, variable.spec.shape)
    except (TypeError, ValueError) as error:
        blame(f"{optimizer}, for {getattr(variable, 'name', variable)!r}", error)
        raise
