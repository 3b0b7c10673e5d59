"""What all optimizers share: from a loss to gradients to updates, and the hooks for subclasses."""

import functools
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeAlias

from minigraph import nest
from minigraph.core import dtypes
from minigraph.core.arrays import to_array
from minigraph.core.callbacks import assume
from minigraph.core.context import Binding, Result
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.dtypes import DTypeLike
from minigraph.core.errors import blame, blaming, with_short_traceback
from minigraph.core.hints import OptimizerHints, is_users_attribute
from minigraph.core.mode import NOTHING, Mode, current_mode, use_mode_of
from minigraph.core.op import is_ours
from minigraph.core.scopes import control_dependencies, init_scope, name_scope
from minigraph.core.slices import IndexedSlices, flatten_parts, pack_parts
from minigraph.core.spec import Array
from minigraph.core.tensor import Operand, ScalarLike, Tensor, TensorLike
from minigraph.core.transform import transforming
from minigraph.ops.arithmetic import add_n
from minigraph.ops.constants import zeros
from minigraph.ops.gathering import sum_duplicates
from minigraph.ops.identity import cast, group
from minigraph.ops.joining import concat
from minigraph.train import mistakes
from minigraph.train.mistakes import Pair
from minigraph.train.slots import Slots, Start, mode_for
from minigraph.transforms.backward import gradients
from minigraph.transforms.running_sums import Gradient, Outcome, WritingOnlyWith, refusing_own_zeros
from minigraph.transforms.tape import GradientTape
from minigraph.variables.calls import Update
from minigraph.variables.collections import unfrozen
from minigraph.variables.copying import Stateful
from minigraph.variables.partitioned import parts_of
from minigraph.variables.state import trainable_variables
from minigraph.variables.variable import Variable

GradientsAndVariables = Iterable[tuple[Any, Variable]]
Hyperparameter = ScalarLike | Callable[[], ScalarLike]  # A function is called in each step.
Applied: TypeAlias = "Update | None"  # The op or tensor that writes. Eagerly there may be none.
Outcomes = dict[Tensor, list[Outcome]]

_SETTINGS = {"lr", "weight_decay", "exclude_from_weight_decay", "use_nesterov", "centered"}

# What the updates of the step being applied share, so that each is computed once.
step_values: ContextVar[dict[Any, Any] | None] = ContextVar("step values", default=None)


class Optimizer(Stateful, OptimizerHints):
    """The base class. `docs/optimizers.md` shows how to write a subclass.

    `apply_gradients` calls `_create_slots`, `_prepare`, then `_resource_apply_dense` or
    `_resource_apply_sparse` for each variable, and last `_finish`. One optimizer can serve several
    graphs and eager mode: its slots belong to variables, and its other variables to a store.
    """

    GATE_NONE, GATE_OP, GATE_GRAPH = range(3)  # No effect: all gradients precede all updates.
    _spares_other_rows = False  # Would a sparse gradient act otherwise if it were made dense?
    _repeats = False  # Does a step call only built-in ops? It is not inherited.

    def __init__(self, use_locking: bool, name: str) -> None:
        if not name:
            raise blame("Optimizer", ValueError("needs a name"))
        self._use_locking, self._name = use_locking, name
        self._hyper: dict[str, Any] = {}
        self.__slots = Slots()  # Two underscores leave `_slots` free for a subclass.

    if not TYPE_CHECKING:

        def __setattr__(self, name: str, value: object) -> None:
            if name in _SETTINGS or name in vars(self).get("_hyper", ()):
                self._refuse_setting(name)
            super().__setattr__(name, value)

    def _refuse_setting(self, name: str) -> None:
        """A graph's step, once made, could not follow the assignment."""
        if not is_users_attribute(type(self), name):
            problem = (
                "assigning it would change nothing. Give the optimizer a variable, as in "
                "rate = Variable(0.1, trainable=False), and write rate.assign(value); or make "
                "another optimizer"
            )
            raise blame(f"`{name}` of {type(self).__name__}", AttributeError(problem))

    def __repr__(self) -> str:
        hyper = vars(self).get("_hyper", {})
        shown = {name: "<function>" if callable(x) else x for name, x in hyper.items()}
        settings = ", ".join(f"{name}={value}" for name, value in shown.items())
        return f"<{type(self).__name__} {settings}".rstrip() + ">"

    def get_name(self) -> str:
        return self._name

    @with_short_traceback
    def minimize(
        self,
        loss: Operand | Callable[[], TensorLike],
        global_step: Variable | None = None,
        var_list: Any = None,
        gate_gradients: int = GATE_OP,
        aggregation_method: object = None,
        colocate_gradients_with_ops: bool = False,
        name: str | None = None,
        grad_loss: TensorLike | None = None,
    ) -> Any:
        """Do `compute_gradients`, then `apply_gradients`.

        >>> with mg.eager_mode():
        ...     w = mg.Variable(3.0)
        ...     mg.train.GradientDescentOptimizer(0.25).minimize(lambda: w * w)
        ...     print(w.numpy())
        1.5
        """
        pairs = self.compute_gradients(
            loss,
            var_list=var_list,
            gate_gradients=gate_gradients,
            aggregation_method=aggregation_method,
            colocate_gradients_with_ops=colocate_gradients_with_ops,
            grad_loss=grad_loss,
        )
        return self.apply_gradients(pairs, global_step=global_step, name=name)

    @with_short_traceback
    def compute_gradients(
        self,
        loss: Operand | Callable[[], TensorLike],
        var_list: Any = None,
        gate_gradients: int = GATE_OP,
        aggregation_method: object = None,
        colocate_gradients_with_ops: bool = False,
        grad_loss: TensorLike | None = None,
    ) -> list[tuple[Any, Variable]]:
        """Return a `(gradient, variable)` pair for each of `var_list`, with None for no gradient.

        `loss` is a function that computes the loss or, in a graph only, the loss itself.
        `var_list` defaults to the trainable variables: for a function, those that it uses. A
        variable that is listed twice gets one pair.
        """
        variables = None if var_list is None else [*dict.fromkeys(parts_of(nest.flatten(var_list)))]
        if callable(loss):
            with GradientTape() as tape:
                tape.watch(variables or [])
                value = loss()
            variables = unfrozen(tape.watched_variables()) if variables is None else variables
            grads = tape.gradient(value, variables, grad_loss)
        else:
            with use_mode_of([loss]):
                if variables is None:
                    variables = [*dict.fromkeys(trainable_variables())]
                grads = gradients(loss, variables, grad_loss)
        if not variables:
            raise blame(self._name, mistakes.no_variables(loss, var_list))
        return list(zip(grads, variables, strict=True))

    @with_short_traceback
    def apply_gradients(
        self,
        grads_and_vars: GradientsAndVariables,
        global_step: Variable | None = None,
        name: str | None = None,
    ) -> Any:
        """Update each variable that has a gradient, and then add one to `global_step`.

        Return the op that does so; eagerly, it is done, and the result is None. In a graph the op
        also runs the updates of the layer calls that the gradients come from, as batch norm's.
        """
        given = list(grads_and_vars)
        mistakes.check_arguments(self._name, given, global_step)
        with use_mode_of([v for _, v in given]) as mode:
            pairs = self._merge_repeats(mistakes.checked_pairs(self._name, given))
            variables = [*dict.fromkeys([variable for _, variable in pairs])]
            if global_step is not None and global_step.store is not mode.store:
                with blaming(f"{self._name}, for {global_step.name!r}"):
                    mode.adopt(global_step.anchor)
            pending = self._pending_updates(pairs)
            outcomes = mode.outcomes_behind([g.anchor for g, _ in pairs]) if mode.outcomes else {}
            if (numbers := [v.number for v in variables]) != self.__slots.last_served:
                with init_scope():
                    self._create_slots(variables)
                # A subclass may count on being asked in every step.
                self.__slots.last_served = numbers if is_ours(self._create_slots) else None
            has_branched = mode.store.skipped_a_path
            with (
                refusing_own_zeros(given, self.__slots.of) if has_branched else NOTHING,
                Binding(step_values, {}),
                control_dependencies(pending) if pending else NOTHING,
            ):
                step = functools.partial(self._step, outcomes, global_step, name)
                is_plain = vars(type(self)).get("_repeats") and not outcomes
                done = self._repeat(step, pairs, global_step) if is_plain else step(pairs)
            for listener in list(mode.store.listeners):
                listener.note_training(variables)
            return done

    def _step(
        self, outcomes: Outcomes, counter: Variable | None, name: str | None, pairs: list[Pair]
    ) -> Applied:
        with name_scope(name, self._name) as scope:
            self._prepare()
            update = functools.partial(self._update_as, outcomes) if outcomes else self._update
            updates = [update(gradient, variable) for gradient, variable in pairs]
            checks = mistakes.check_schedules(step_values.get() or {}, counter)
            with control_dependencies(checks) if checks else NOTHING:
                done = self._finish(updates, scope if counter is None else "update")
            if counter is None:
                return done
            with control_dependencies([done]):
                return counter.assign_add(1, name=scope, read_value=False)

    def _repeat(
        self, step: Callable[[list[Pair]], Applied], pairs: list[Pair], counter: Variable | None
    ) -> Applied:
        """Offer the mode a built-in step as a function of all that may differ from the last one."""
        grads, variables = zip(*pairs, strict=True)
        # A hyperparameter that is a Python number is part of the key. Any other is an input.
        numbers = tuple([x if type(x) in (int, float) else None for x in self._hyper.values()])
        asked = {
            (self, (name, dtype)): self._get_hyper(name, dtype)
            for name, number in zip(self._hyper, numbers, strict=True)
            if number is None
            for dtype in [None, *{v.dtype for v in variables} & {dtypes.float64}]
        }
        schedules = (step_values.get() or {}).get(mistakes.Schedule, ())
        is_watched = any(each.step is not counter and each.is_in_doubt() for each in schedules)
        if is_watched or any(v.constraint for v in variables):  # Then Python has work to do.
            return step(pairs)
        kinds = tuple(map(type, grads))
        inputs = [*asked.values(), *(flatten_parts(grads) if IndexedSlices in kinds else grads)]

        def on(given: list[Tensor]) -> Applied:
            if given is inputs:  # Otherwise the step is being recorded, on stand-ins for them.
                return step(pairs)
            with Binding(step_values, dict(zip(asked, given, strict=False))):
                return step([*zip(pack_parts(grads, given[len(asked) :]), variables, strict=True)])

        owners = self.__slots, *variables, *([] if counter is None else [counter])
        key = numbers, kinds, self._choices(variables), *map(id, owners)
        return current_mode().run_step(key, on, inputs, *owners)

    def _choices(self, variables: Sequence[Variable]) -> Hashable:
        """Return whatever else decides the ops of a step."""
        return None

    def _merge_repeats(self, pairs: list[Pair]) -> list[Pair]:
        """A variable with several gradients takes one step, with their sum."""
        grouped: dict[Variable, list[Gradient]] = {}
        for gradient, variable in pairs:
            grouped.setdefault(variable, []).append(gradient)
        return pairs if len(grouped) == len(pairs) else [(_sum(g), v) for v, g in grouped.items()]

    def _pending_updates(self, pairs: list[Pair]) -> list[Update]:
        """Return what the layers behind these gradients have left for a training step to run."""
        for _, variable in pairs:
            if variable.undecided:
                mistakes.require_training_flag(self._name, variable)
        grads = [g.values if isinstance(g, IndexedSlices) else g for g, _ in pairs]
        return current_mode().updates_behind(grads)

    def _update_as(self, by_source: Outcomes, grad: Gradient, var: Variable) -> Applied:
        """Update `var` as eager mode would, if only a run can tell whether it has a gradient."""
        outcomes, checks = by_source.get(var.anchor, []), []
        if self._spares_other_rows or not is_ours(self._resource_apply_sparse):
            checks = [mistakes.require_one_kind(outcome, grad, var) for outcome in outcomes]
        may_be_none = outcomes and all(x.total.spec.optional and not x.zeroed for x in outcomes)
        gate = transforming(WritingOnlyWith(outcomes)) if may_be_none else NOTHING
        with control_dependencies(checks), gate:
            return self._update(grad, var)

    def _update(self, grad: Gradient, var: Variable) -> Applied:
        has_old, has_new = hook_spellings(type(self).__mro__, isinstance(grad, IndexedSlices))
        if isinstance(grad, IndexedSlices) and not (has_old or has_new):
            return self._update(grad.as_tensor(), var)
        return self._update_by(has_old and not has_new, grad, var)

    def _update_by(self, old: bool, grad: Gradient, var: Variable) -> Applied:
        if isinstance(grad, IndexedSlices):
            if old:
                return self._apply_sparse_duplicate_indices(grad, var)
            return self._resource_apply_sparse_duplicate_indices(grad.values, var, grad.indices)
        update = self._apply_dense(grad, var) if old else self._resource_apply_dense(grad, var)
        if var.constraint is None:
            return update
        with control_dependencies([update]):
            return var.assign(var.constraint(var.read_value()), read_value=False)

    # Hooks that subclasses override

    def _create_slots(self, var_list: Sequence[Variable]) -> None:
        """Make whatever state is missing. It is called in every step, outside control flow."""

    def _prepare(self) -> None:
        """Compute what all the updates of a step share."""

    def _resource_apply_dense(self, grad: Tensor, var: Variable) -> Applied:
        """Update `var`, and return the op or tensor that does so."""
        problem = "the subclass must define _resource_apply_dense"
        raise blame(self._name, NotImplementedError(problem))

    def _resource_apply_sparse(self, grad: Tensor, var: Variable, indices: Tensor) -> Applied:
        """Update the rows `indices`, all different, whose gradients are the rows of `grad`.

        Unless a subclass defines this, the dense hook gets a gradient with zeros in the other rows.
        """
        return self._update(IndexedSlices(grad, indices, var.spec.shape).as_tensor(), var)

    def _resource_apply_sparse_duplicate_indices(
        self, grad: Tensor, var: Variable, indices: Tensor
    ) -> Applied:
        """Add up the rows of repeated indices, and call `_resource_apply_sparse`."""
        summed = sum_duplicates(IndexedSlices(grad, indices))
        return self._resource_apply_sparse(summed.values, var, summed.indices)

    def _finish(self, update_ops: Sequence[Applied], name_scope: str) -> Applied:
        """Return the op for the whole step, given those for each variable."""
        return group(update_ops, name=name_scope)

    # The older spellings of those hooks. Of two spellings, the one overridden last is called.

    def _apply_dense(self, grad: Tensor, var: Variable) -> Applied:
        return self._resource_apply_dense(grad, var)

    def _apply_sparse(self, grad: IndexedSlices, var: Variable) -> Applied:
        return self._resource_apply_sparse(grad.values, var, grad.indices)

    def _apply_sparse_duplicate_indices(self, grad: IndexedSlices, var: Variable) -> Applied:
        return self._apply_sparse(sum_duplicates(grad), var)

    # What it keeps between steps

    def get_slot(self, var: Variable, name: str) -> Any:
        """Return the variable in which this optimizer keeps `name` for `var`, or None."""
        return self.__slots.of(var).get(name)

    def get_slot_names(self) -> list[str]:
        return sorted(self.__slots.names)

    def variables(self) -> list[Variable]:
        """Return the slots and other state in the current graph, or in eager mode, by name."""
        return self.__slots.variables()

    def reset(self, name: str | None = None) -> Any:
        """Give `variables()` the values that a new optimizer's would start with.

        Return the op that does so; eagerly, it is done, and the result is None.
        """
        assume(self.__slots, "variables_made")  # A `function` traces again when there are more.
        state = self.variables()
        if not state and type(self)._create_slots is not Optimizer._create_slots:
            current_mode().store.refuse_early(f"{self._name}.reset", "minimize")
        with name_scope(name, f"{self._name}_reset") as scope:
            starts = self.__slots.initial_values(self._create_slots)
            if unknown := [variable.name for variable in state if variable not in starts]:
                problem = f"cannot reset {unknown}: _create_slots must ask for them in every call"
                raise blame(self._name, NotImplementedError(problem))
            values = [start() if callable(start := starts[v]) else start for v in state]
            writes = [v.assign(x, read_value=False) for v, x in zip(state, values, strict=True)]
            return group(writes, name=scope)

    # Hyperparameters

    def _set_hyper(self, name: str, value: object) -> None:
        """Keep a hyperparameter: a number, a tensor, a variable, or a function that gives one."""
        mistakes.check_hyperparameter(type(self).__name__, name, value)
        self._hyper[name] = value

    def _get_hyper(self, name: str, dtype: DTypeLike | None = None) -> Tensor:
        """Return a hyperparameter as a tensor. For a Python number, the default is float32."""
        return self._once_per_step((name, dtype), lambda: self._read_hyper(name, dtype))

    def _read_hyper(self, name: str, dtype: DTypeLike | None) -> Tensor:
        if name not in self._hyper:
            problem = f"has no hyperparameter {name!r}; _set_hyper has kept {sorted(self._hyper)}"
            raise blame(type(self).__name__, ValueError(problem))
        if dtype is not None and dtypes.float64 != dtype:
            return cast(self._get_hyper(name), dtype)
        value = unrounded = given = self._hyper[name]
        if dtype is not None and (schedule := mistakes.Schedule.behind(given)):
            return current_mode().call_setting(schedule.in_float64)[0]
        if callable(given):
            ask = functools.partial(current_mode().call_setting, given)
            value, unrounded = self._once_per_step(("call", name), ask)
        if dtype is not None:
            return cast(unrounded, dtype)
        if type(value) is float:
            return current_mode().constant(_as_float32(value))
        return convert_to_tensor(value, None if hasattr(value, "dtype") else dtypes.float32)

    def _hypers_for(self, var: Variable, *names: str) -> list[Tensor]:
        """Return hyperparameters with as many digits as `var` can use."""
        dtype = dtypes.float64 if var.dtype is dtypes.float64 else None
        return self._once_per_step(
            (names, dtype), lambda: [self._get_hyper(x, dtype) for x in names]
        )

    def _once_per_step(self, key: object, compute: Callable[[], Result]) -> Result:
        """Return `compute()`, or what it gave earlier in this call of `apply_gradients`."""
        if (values := step_values.get()) is None:
            return compute()
        if (self, key) not in values:
            values[self, key] = compute()
        return values[self, key]

    # Slots

    def _handles(self, var: Variable, *slot_names: str) -> list[Tensor]:
        """Return the handles of `var` and of some of its slots, as the update ops take them."""
        return [var.handle, *[self.get_slot(var, name).anchor for name in slot_names]]

    def _zeros_slot(self, var: Variable, slot_name: str, op_name: str) -> Variable:
        """Return a slot like `var`, made of zeros if it is new. It is named `var/op_name`."""
        return self._get_or_make_slot(var, lambda: zeros(var.shape, var.dtype), slot_name, op_name)

    def _wide_slots(self, var: Variable, **fills: Callable[..., Tensor]) -> None:
        """Make slots of `fill(shape, dtype)` for squared gradients, which float16 would lose."""
        dtype = dtypes.float32 if var.dtype is dtypes.float16 else var.dtype
        for name, fill in fills.items():
            start = functools.partial(fill, var.spec.shape, dtype)
            self._get_or_make_slot(var, start, name, self._name)

    def _get_or_make_slot(
        self, var: Variable, val: Start, slot_name: str, op_name: str
    ) -> Variable:
        """Return a slot, made with the initial value `val` if it is new."""
        return self.__slots.slot(var, slot_name, val, op_name)

    # Variables that belong to no slot

    def _create_non_slot_variable(
        self, initial_value: Start, name: str, colocate_with: Variable
    ) -> Variable:
        """Return a variable that all the updates share, made on first use in each store."""
        return self.__slots.non_slot(name, initial_value, beside=colocate_with)

    def _get_non_slot_variable(self, name: str, graph: Mode | None = None) -> Any:
        """Return a non-slot variable of `graph` or of the current mode, or None."""
        return self.__slots.non_slots.get((mode_for(graph).store, name))


@functools.lru_cache(64)
def _as_float32(number: float) -> Array:
    return to_array(number, dtypes.float32)


def _sum(gradients: list[Gradient]) -> Gradient:
    sparse = [each for each in gradients if isinstance(each, IndexedSlices)]
    if len(sparse) == len(gradients) > 1:
        values, indices = [each.values for each in sparse], [each.indices for each in sparse]
        return IndexedSlices(concat(values, 0), concat(indices, 0), sparse[0].dense_shape)
    return add_n(gradients) if len(gradients) > 1 else gradients[0]


@functools.cache
def hook_spellings(classes: tuple[type, ...], is_sparse: bool) -> tuple[bool, bool]:
    """Tell whether the most derived class with a rule has its old spelling, and its new one."""
    hook = "_apply_sparse" if is_sparse else "_apply_dense"
    old = hook, f"{hook}_duplicate_indices"
    for each in classes:
        has_old = any(name in vars(each) for name in old)
        has_new = any(f"_resource{name}" in vars(each) for name in old)
        if each is not Optimizer and (has_old or has_new):
            return has_old, has_new
    return False, False
