"""Learning rates that follow the global step.

Each schedule is a tensor in a graph and a function of no arguments eagerly. Optimizers take both,
and arithmetic on either gives another schedule.
"""

import math
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any

from minigraph.core import dtypes
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.errors import blame
from minigraph.core.mode import Mode, current_mode, refuse_mistake, use_mode
from minigraph.core.scopes import name_scope
from minigraph.core.store import GraphKeys
from minigraph.core.tensor import ScalarLike, Tensor, TensorLike
from minigraph.ops import arithmetic, external, gathering, logic, reductions, unary
from minigraph.ops.control_flow import constant_value
from minigraph.ops.deferred import Deferred, present_value
from minigraph.ops.identity import cast
from minigraph.train.mistakes import RecordedSchedules, Schedule
from minigraph.train.optimizer import step_values
from minigraph.train.slots import mode_for
from minigraph.variables.sharing import find_or_make
from minigraph.variables.variable import Variable

# The variable that counts training steps.


def get_global_step(graph: Mode | None = None) -> Variable | None:
    """Return the step counter, or None if there is none yet."""
    store = mode_for(graph).store
    named = [v for v in store.get(GraphKeys.GLOBAL_VARIABLES) if v.name == "global_step:0"]
    return next(iter(store.get(GraphKeys.GLOBAL_STEP) or named), None)


def create_global_step(graph: Mode | None = None) -> Variable:
    """Make the step counter, an untrainable int64 scalar that starts at zero."""
    if get_global_step(graph) is not None:
        raise blame("create_global_step", ValueError("it exists; use get_or_create_global_step"))
    keys = [GraphKeys.GLOBAL_VARIABLES, GraphKeys.GLOBAL_STEP]
    with use_mode(mode_for(graph)):
        return find_or_make("global_step", (), dtypes.int64, trainable=False, collections=keys)


def get_or_create_global_step(graph: Mode | None = None) -> Variable:
    """Return the step counter, and make it first if need be."""
    step = get_global_step(graph)
    return create_global_step(graph) if step is None else step


# Learning rates that follow the global step.

Reader = Callable[[Any], Any]  # Gives the value of a rate, which may itself be a schedule.


def _exactly(count: TensorLike) -> Tensor:
    """float16 ends at step 65504, and float32 skips steps from 2 ** 24 on."""
    return cast(count, dtypes.float64)


def _read_exactly(rate: TensorLike) -> Tensor:
    schedule = Schedule.behind(rate)
    return schedule.in_float64() if schedule else _exactly(present_value(rate))


def _as_rate(rate: TensorLike) -> Tensor:
    return convert_to_tensor(rate, None if hasattr(rate, "dtype") else dtypes.float32)


def _in_each_step(name: str, step: TensorLike, compute: Callable[[Reader], Tensor]) -> Any:
    """Return a schedule. An optimizer that uses it learns which step it follows."""
    if step is None:
        raise blame(name, ValueError("needs a global_step"))

    def rate_now(read: Reader = present_value) -> Tensor:
        if (values := step_values.get()) is not None:
            values.setdefault(Schedule, []).append(schedule)
        with name_scope(name, values=[step]):
            return compute(read)

    def in_float64() -> Tensor:
        exact = rate_now(_read_exactly)
        if isinstance(rate, Deferred):
            return exact
        return logic.select(logic.equal(rate, rate_now()), exact, _exactly(rate))  # It may be fed.

    # A step that is fed or computed is the program's business, as is a number made in an update.
    is_fixed = step_values.get() is None and constant_value(step) is not None
    store, is_plain = current_mode().store, is_fixed or isinstance(step, Variable)
    schedule = Schedule(step, is_plain and store.checks_intent, in_float64)
    if isinstance(rate := store.defer(Deferred(rate_now)), Deferred):
        vars(rate)["schedule"] = schedule if store.checks_intent else None
    elif store.checks_intent:
        store.part(RecordedSchedules)[rate] = schedule
    return rate


def _decay(
    formula: Callable[[Tensor, Tensor], Tensor],
    rate: TensorLike,
    step: TensorLike,
    steps: TensorLike,
    name: str | None,
    staircase: bool = False,
) -> Any:
    """Defer `formula(rate, step / steps)`, by default under the name of the function around it."""
    name = name or formula.__qualname__.partition(".")[0]
    if (known := constant_value(steps)) is not None and not known > 0:
        refuse_mistake(name, f"decay_steps must be more than 0, but is {known}")

    def compute(read: Reader) -> Tensor:
        start, progress = _as_rate(read(rate)), _exactly(step) / _exactly(steps)
        if known is None and current_mode().store.checks_intent:
            progress = external.check_numerics(progress, "decay_steps must be more than 0")
        return formula(start, cast(unary.floor(progress) if staircase else progress, start.dtype))

    return _in_each_step(name, step, compute)


def linear_warmup(
    learning_rate: TensorLike,
    global_step: TensorLike,
    warmup_steps: TensorLike,
    start_factor: ScalarLike = 0.0,
    then: Callable[[Tensor, Tensor], Any] | None = None,
    name: str | None = None,
) -> Any:
    """Rise in a straight line from `start_factor * learning_rate` to `learning_rate`.

    After `warmup_steps` it stays there, or follows the schedule `then(learning_rate, step)`, whose
    step counts from the end of the warm-up: `then=lambda rate, step: cosine_decay(rate, step, 90)`.
    """
    name = name or "linear_warmup"
    if isinstance(warmup_steps, Real) and not float(warmup_steps) >= 0:
        raise blame(name, ValueError(f"warmup_steps must be 0 or more, but is {warmup_steps}"))
    if isinstance(start_factor, Real) and not 0 <= float(start_factor) <= 1:
        raise blame(name, ValueError(f"start_factor must be in [0, 1], but is {start_factor}"))
    if isinstance(then, Deferred) or not (then is None or callable(then)):
        problem = "`then` must make a schedule, like `lambda rate, t: cosine_decay(rate, t, 90)`"
        raise blame(name, TypeError(problem))

    def compute(read: Reader) -> Tensor:
        rate, first = _as_rate(read(learning_rate)), _exactly(start_factor)
        step, steps = _exactly(global_step), _exactly(warmup_steps)
        rising = rate * cast(first + (1 - first) * step / steps, rate.dtype)
        later = read(then(rate, arithmetic.maximum(step - steps, 0))) if then else rate
        return logic.select(step < steps, rising, later)

    return _in_each_step(name, global_step, compute)


def exponential_decay(
    learning_rate: TensorLike,
    global_step: TensorLike,
    decay_steps: TensorLike,
    decay_rate: TensorLike,
    staircase: bool = False,
    name: str | None = None,
) -> Any:
    """`learning_rate * decay_rate ** (global_step / decay_steps)`.

    With `staircase`, the quotient is rounded down.
    """

    def formula(rate: Tensor, progress: Tensor) -> Tensor:
        return rate * cast(decay_rate, rate.dtype) ** progress

    return _decay(formula, learning_rate, global_step, decay_steps, name, staircase)


def natural_exp_decay(
    learning_rate: TensorLike,
    global_step: TensorLike,
    decay_steps: TensorLike,
    decay_rate: TensorLike,
    staircase: bool = False,
    name: str | None = None,
) -> Any:
    """`learning_rate * exp(-decay_rate * global_step / decay_steps)`.

    With `staircase`, the quotient is rounded down.
    """

    def formula(rate: Tensor, progress: Tensor) -> Tensor:
        return rate * unary.exp(-cast(decay_rate, rate.dtype) * progress)

    return _decay(formula, learning_rate, global_step, decay_steps, name, staircase)


def inverse_time_decay(
    learning_rate: TensorLike,
    global_step: TensorLike,
    decay_steps: TensorLike,
    decay_rate: TensorLike,
    staircase: bool = False,
    name: str | None = None,
) -> Any:
    """`learning_rate / (1 + decay_rate * global_step / decay_steps)`.

    With `staircase`, the quotient is rounded down.
    """

    def formula(rate: Tensor, progress: Tensor) -> Tensor:
        return rate / (1 + cast(decay_rate, rate.dtype) * progress)

    return _decay(formula, learning_rate, global_step, decay_steps, name, staircase)


def polynomial_decay(
    learning_rate: TensorLike,
    global_step: TensorLike,
    decay_steps: TensorLike,
    end_learning_rate: TensorLike = 0.0001,
    power: TensorLike = 1.0,
    cycle: bool = False,
    name: str | None = None,
) -> Any:
    """`(learning_rate - end) * (1 - global_step / decay_steps) ** power + end`, and then `end`.

    With `cycle`, `decay_steps` grows to its next multiple whenever the step passes it.
    """

    def formula(rate: Tensor, progress: Tensor) -> Tensor:
        if cycle:
            progress = progress / arithmetic.maximum(unary.ceil(progress), 1)
        end, left = cast(end_learning_rate, rate.dtype), 1 - arithmetic.minimum(progress, 1)
        return (rate - end) * left ** cast(power, rate.dtype) + end

    return _decay(formula, learning_rate, global_step, decay_steps, name)


def cosine_decay(
    learning_rate: TensorLike,
    global_step: TensorLike,
    decay_steps: TensorLike,
    alpha: ScalarLike = 0.0,
    name: str | None = None,
) -> Any:
    """Fall along half a cosine wave to `alpha * learning_rate`, and stay there."""

    def formula(rate: Tensor, progress: Tensor) -> Tensor:
        wave = 0.5 + 0.5 * unary.cos(math.pi * arithmetic.minimum(progress, 1))
        return rate * (cast(1 - alpha, rate.dtype) * wave + cast(alpha, rate.dtype))

    return _decay(formula, learning_rate, global_step, decay_steps, name)


def piecewise_constant(
    x: TensorLike, boundaries: Sequence[Any], values: Sequence[Any], name: str | None = None
) -> Any:
    """`values[0]` while `x <= boundaries[0]`, then `values[1]` up to `boundaries[1]`, and so on."""
    if len(values) != len(boundaries) + 1:
        problem = f"its boundaries need {len(boundaries) + 1} values, not {len(values)}"
        raise blame("piecewise_constant", ValueError(problem))

    def compute(read: Reader) -> Tensor:
        passed = cast(convert_to_tensor(x) > list(boundaries), dtypes.int32)
        return gathering.gather(list(map(read, values)), reductions.reduce_sum(passed))

    return _in_each_step(name or "piecewise_constant", x, compute)
