"""Moving averages of variables, which often do better at test time than the last values."""

import weakref
from collections.abc import Iterable
from typing import Any

from minigraph.core import dtypes
from minigraph.core.devices import colocate_with
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.errors import blame
from minigraph.core.mode import NOTHING, current_mode
from minigraph.core.scopes import control_dependencies, init_scope, name_scope
from minigraph.core.store import GraphKeys, OnNewVariable
from minigraph.core.tensor import Tensor, TensorLike
from minigraph.ops.arithmetic import div_no_nan, minimum
from minigraph.ops.constants import zeros
from minigraph.ops.handles import assign_provisionally, is_provisional
from minigraph.ops.identity import cast, group
from minigraph.train.slots import Primary, Slots
from minigraph.variables import state
from minigraph.variables.collections import get_collection, shared_variables
from minigraph.variables.copying import Stateful
from minigraph.variables.initializers import zeros_initializer
from minigraph.variables.sharing import find_or_make
from minigraph.variables.state import assign_moving_average
from minigraph.variables.variable import Variable
from minigraph.variables.variable_scopes import get_variable_scope


class _States(weakref.WeakKeyDictionary[Variable, tuple[Variable, Variable]]):
    """The plain average and the number of steps that each variable was last updated with."""


def assign_debiased_average(
    variable: Variable,
    value: TensorLike,
    decay: TensorLike,
    enabled: TensorLike = True,
    name: str | None = None,
) -> Tensor:
    """If `enabled`, set `variable` to the debiased average of the values so far. Return it.

    An average that starts at zero has, after `n` steps, given all the values together only the
    weight `1 - decay ** n`. Dividing by that weight undoes the pull towards zero, as Adam does.
    Two further variables hold the plain average and the number of steps.
    """
    with name_scope(name, "AssignMovingAvg", [variable, value]):
        scope, states = get_variable_scope(), variable.store.part(_States)
        # A graph's second update of a variable counts for itself, unless its scope reuses.
        if variable not in states or not (scope.reuse or variable.initializer is None):
            path = scope.qualify(variable.op.name)
            with init_scope(), colocate_with(variable):
                biased = _new_zeros(f"{path}/biased", variable.shape, variable.dtype)
                states[variable] = biased, _new_zeros(f"{path}/local_step", (), variable.dtype)
        biased, steps = states[variable]
        total = assign_moving_average(biased, value, decay, enabled)
        count = steps.assign_add(cast(enabled, steps.dtype))
        weight = 1 - cast(decay, dtypes.float64) ** cast(count, dtypes.float64)
        average = cast(div_no_nan(cast(total, dtypes.float64), weight), variable.dtype)
        return assign_moving_average(variable, average, 0, enabled)  # An `assign` with a switch.


def _new_zeros(stem: str, shape: object, dtype: dtypes.DType) -> Variable:
    name, number = stem, 0
    while name in shared_variables():
        name = f"{stem}_{(number := number + 1)}"
    return find_or_make(name, shape, dtype, initializer=zeros_initializer(), trainable=False)


class ExponentialMovingAverage(Stateful):
    """Keeps `average -= (average - value) * (1 - decay)` for each variable that it is applied to.

    With `num_updates=n`, the decay is at most `(1 + n) / (10 + n)`, so early values fade sooner.
    With `zero_debias`, the zero from which a tensor's average starts has no weight in it.
    """

    def __init__(
        self,
        decay: TensorLike,
        num_updates: TensorLike | None = None,
        zero_debias: bool = False,
        name: str = "ExponentialMovingAverage",
    ) -> None:
        self.name, self._decay, self._num_updates = name, decay, num_updates
        self._zero_debias, self._averages = zero_debias, Slots(is_optimizer_state=False)

    def apply(self, var_list: Iterable[Primary] | None = None) -> Any:
        """Update the averages of some variables, by default the trainable ones.

        An average starts at its variable's value in the first update. A graph's tensors have one
        too, from zero.
        """
        values = _declared_trainable() if var_list is None else list(var_list)
        for value in values:
            if not hasattr(value, "op") or not value.dtype.is_floating:
                problem = f"needs floating-point variables, or tensors of a graph, not {value!r}"
                raise blame(self.name, TypeError(problem))
        with name_scope(self.name, values=values) as scope:
            decay = self._decay
            if self._num_updates is not None:
                dtype = max([dtypes.float32, *(x.dtype for x in values)], key=lambda d: d.size)
                count = cast(self._num_updates, dtype)
                decay = minimum(cast(decay, dtype), (1 + count) / (10 + count))
            starts = [self._start(x) for x in values if not self._averages.of(x)]

            def step(inputs: list[Tensor]) -> Any:
                updates = [self._update(x, inputs[0]) for x in dict.fromkeys(values)]
                return group(updates, name=scope)

            with control_dependencies(starts):
                own_dtype = None if hasattr(decay, "dtype") else dtypes.float64
                decay = convert_to_tensor(decay, own_dtype)
                owners = self._averages, *values
                return current_mode().run_step(tuple(map(id, owners)), step, [decay], *owners)

    def _update(self, value: Primary, decay: TensorLike) -> Tensor:
        is_debiased = not isinstance(value, Variable) and self._zero_debias
        assign = assign_debiased_average if is_debiased else assign_moving_average
        return assign(self._averages.of(value)["average"], value, decay)

    def _start(self, value: Any) -> Tensor | None:
        """Make the average. A graph initializes it before any step, so return an op to catch up."""
        saved = self._averages.saved_or(value, "average", None)
        catches_up = isinstance(value, Variable) and value.store.matches_eager_mode
        catches_up &= saved is None

        def start_provisionally(average: Variable) -> None:  # Before a restore gives it a value.
            average.initializer = assign_provisionally(average.anchor, start)

        with init_scope():
            if isinstance(value, Variable):
                start = value.initialized_value()
                value.store.add_for(GraphKeys.MOVING_AVERAGE_VARIABLES, value)
            else:
                start = zeros(value.shape, value.dtype)
            start = start if saved is None else saved
            with OnNewVariable(value.store, start_provisionally) if catches_up else NOTHING:
                average = self._averages.slot(value, "average", start, self.name)
        if catches_up:
            return assign_moving_average(average, value, 0, is_provisional(average.anchor))
        return None

    def average(self, var: Primary) -> Variable | None:
        """Return the variable that holds the average, or None."""
        return self._averages.of(var).get("average")

    def average_name(self, var: Variable) -> str:
        """Return the name of the average in a checkpoint."""
        average = self.average(var)
        return f"{var.checkpoint_key}/{self.name}" if average is None else average.checkpoint_key

    def variables_to_restore(
        self, moving_avg_variables: Iterable[Variable] | None = None
    ) -> dict[str, Variable]:
        """Return a `var_list` for a `Saver` that loads the averages into their variables."""
        if moving_avg_variables is None:
            moving_avg_variables = _declared_trainable() + state.moving_average_variables()
        averaged = {self.average_name(variable): variable for variable in moving_avg_variables}
        covered = set(averaged.values())
        others = [v for v in state.global_variables() if v not in covered]
        return {v.checkpoint_key: v for v in others} | averaged


def _declared_trainable() -> list[Variable]:
    """Frozen ones too: a checkpoint has the same averages, whichever layers are frozen now."""
    return get_collection(GraphKeys.TRAINABLE_VARIABLES)
