"""`Layer`: a function with variables, which it makes when it first sees its input's shape."""

from __future__ import annotations

import functools
import operator
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from minigraph import nest
from minigraph.core.annotations import ArrayLike, free_form
from minigraph.core.callbacks import assume
from minigraph.core.context import Binding
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.dtypes import DTypeLike, as_dtype
from minigraph.core.errors import blame, blaming, with_short_traceback
from minigraph.core.hints import LayerHints
from minigraph.core.mode import current_mode, use_mode
from minigraph.core.spec import Array
from minigraph.core.store import GraphKeys, Names
from minigraph.core.tensor import Operand, Tensor, TensorLike
from minigraph.core.tensor_shape import ShapeLike
from minigraph.core.transform import is_transformed
from minigraph.layers import arguments, calling, weights
from minigraph.layers.contents import Contents, Paths, describe
from minigraph.layers.weights import PathLike, UnmatchedKeys, load_now
from minigraph.ops import identity, shapes
from minigraph.variables import variable_scopes as scopes
from minigraph.variables.calls import LayerCall, Records, Update, held_still, layer_call, loss_log
from minigraph.variables.collections import shared_variables, unfrozen
from minigraph.variables.constraints import Constraint
from minigraph.variables.copying import Stateful
from minigraph.variables.partitioned import PartitionedVariable, parts_of
from minigraph.variables.regularizers import Penalty, Regularizer
from minigraph.variables.sharing import get_variable
from minigraph.variables.variable import (
    Variable,
    VariableAggregation,
    VariableSynchronization,
    is_trainable,
)
from minigraph.variables.variable_scopes import Reuse, VariableScope, numbers, variable_scope

if TYPE_CHECKING:
    from minigraph.graph.session import Session

Inputs = TensorLike | Mapping[Any, Any]
Output = TypeVar("Output", covariant=True)
# By default, `MaxPooling2D` is named `max_pooling2d`, and `LSTMCell` is named `lstm_cell`.
_WORD_START = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[^_])(?=[A-Z][a-z])")


class _LayerNames(Names):
    """The default names that a store's layers have taken."""


class _Computing(Protocol[Output]):
    """A layer as a type checker sees it: calling it gives what its `call` gives."""

    @property
    def call(self) -> Callable[..., Output]: ...


class Layer(Stateful, LayerHints):
    """Subclass it: make variables with `add_weight` in `build`, and compute in `call`.

    Its `dtype` defaults to that of its first input. Layers and variables in its attributes, even
    inside containers and wrappers, count as its own, unless `setting_names` has the attribute's
    name. So do the variables that `call` gets from `get_variable`, or through layers that it makes.
    A graph's values are in the `session` that a method is given, or in the default one.
    """

    has_variables = True  # If not, it needs no variable scope.
    needs_floats = False  # If so, another input is refused before any variable is made.
    is_functional = False  # If so, nobody holds the layer, and the store keeps its variables.
    is_plain_call = False  # If so, our own `call` makes no variable and calls no other layer.
    needs_training = False  # If so, training it without ever saying `training` is an error.
    setting_names: tuple[str, ...] = ()  # Attributes in which a variable is only a setting.
    _list_name = ""  # An attribute that paths leave out, as in `head.1.bias`.
    _hooks: tuple[calling.Hook, ...] = ()  # In an attribute, so that `function` watches them.

    def __init__(
        self,
        trainable: bool = True,
        name: str | None = None,
        dtype: DTypeLike | None = None,
        activity_regularizer: Regularizer | None = None,
        _scope: str | VariableScope | None = None,
        _reuse: Reuse = None,
    ) -> None:
        self._stem = name or _WORD_START.sub("_", type(self).__name__).lower().lstrip("_")
        self.built, self._maker = False, scopes.Maker(self._stem, self.has_variables)
        self.name = name or current_mode().store.part(_LayerNames).unique(self._stem)
        self._trainable, self._own, self._number = trainable, Records(), next(numbers)
        self.dtype = None if dtype is None else as_dtype(dtype)
        self.activity_regularizer, self._reuse = activity_regularizer, _reuse
        self._scope: Any = _scope or (self._stem if _reuse else None)
        self.make_variable: Callable[..., Any] = get_variable
        self._made_in_call, self._made_in_step = False, is_transformed()
        if call := layer_call.get():
            self._made_in_call = call.layer.built  # Else `build` is making it, to keep.
            self._trainable = trainable and (self._made_in_call or call.layer.trainable)
            call.new_layers.append(self)

    if not TYPE_CHECKING:

        def __setattr__(self, name: str, value: object) -> None:
            arguments.check_assignment(self, name, value)
            super().__setattr__(name, value)
            if "_own" in vars(self):
                self._own.searched = None, []

    # What subclasses define

    @free_form
    def build(self, input_shape: Any) -> None:
        """Make the variables. It is called once, before the first `call`."""
        self.built = True

    @free_form
    def call(self, *inputs: Any, **kwargs: Any) -> Any:
        """Compute the output, from the arguments that the layer is called with."""
        problem = "a subclass of Layer must define `call`"
        fix = "; rename its `forward` to that" * hasattr(self, "forward")
        raise blame(self.name, NotImplementedError(problem + fix))

    # Calling

    @with_short_traceback
    def __call__(
        self: _Computing[Output],
        inputs: Inputs,
        *args: Any,
        scope: str | VariableScope | None = None,
        **kwargs: Any,
    ) -> Output:
        """Build the layer if need be, and call it. The first call may choose its `scope`.

        `training` reaches the layers that this one calls, unless a call of theirs says otherwise.
        """
        assert isinstance(self, Layer)
        if waiting := self._own.waiting:
            again = functools.partial(Layer.__call__, self, inputs, *args, scope=scope, **kwargs)
            return waiting.first_call(again)
        mode, outer = current_mode(), layer_call.get()
        if type(inputs) is not mode.ready_type:
            if (responsible := mode.responsible_for(nest.flatten(inputs))) is not mode:
                with use_mode(responsible):
                    return Layer.__call__(self, inputs, *args, scope=scope, **kwargs)
            inputs = arguments.read_inputs(inputs, self.dtype)
        if scope is not None and not isinstance(self._scope, VariableScope):
            self._scope = scope
        call = LayerCall(self, outer, (inputs, args, kwargs))
        is_lost = self not in call.taking_part and calling.join(call)
        if kwargs or args or calling.training_position(type(self).call) is not None:
            args = calling.settle_training(call, args, kwargs)
        if outer and not (mode.names_ops or is_lost) and calling.makes_only_ops(self):
            return self.call(inputs, *args, **kwargs)  # It has nothing to name, or to adopt.
        with Binding(layer_call, call):
            start, (op_names, variable_names) = next(numbers), calling.scopes_for(call)
            with op_names, variable_names:
                if not self.built:
                    self._build_for(inputs, call)
                outputs = self.call(inputs, *args, **kwargs)
                if self.activity_regularizer:
                    self.add_loss(nest.map_structure(self._activity_loss, outputs))
                if self._hooks:
                    outputs = calling.run_hooks(self, (inputs, *args), outputs)
                if call.updates:
                    outputs = calling.tie_updates(call, outputs)
            if call.new_layers:
                self._adopt(call.new_layers)
            if not self._trainable:
                self._spread_freeze(start)
        if is_lost:
            calling.refuse_lost(call)
        if not outer and call.undecided:
            calling.note_undecided(call, outputs)
        return outputs

    def apply(self, inputs: Inputs, *args: Any, **kwargs: Any) -> Any:
        """The same as calling the layer."""
        return self(inputs, *args, **kwargs)

    def register_forward_hook(self, hook: calling.Hook) -> calling.HookHandle:
        """Run `hook(layer, inputs, output)` after each call, until the result's `remove()`.

        `inputs` is the tuple of positional arguments. A result other than None replaces the output.
        """
        return calling.HookHandle(self, hook)

    def _activity_loss(self, output: Tensor) -> Tensor | None:
        """The loss is for one example, so that it does not grow with the batch."""
        loss = self.activity_regularizer(output) if self.activity_regularizer else None
        return None if loss is None else loss / identity.cast(shapes.shape(output)[0], loss.dtype)

    def _build_for(self, inputs: Inputs, call: LayerCall) -> None:
        # A twin's layers must not find the original's variables.
        if (outer := call.outer) and self._own.private_table is None:
            self._own.private_table = outer.layer._own.private_table
        tensors = [leaf for leaf in nest.flatten(inputs) if isinstance(leaf, Operand)]
        floats = bool(tensors) and tensors[0].dtype.is_floating
        dtype, named, start = self.dtype, set(self._own.named), next(numbers)
        if self.dtype is None and floats:
            self.dtype = tensors[0].dtype
        try:
            with blaming(f"{type(self).__name__} {self.name!r}"):
                if self.needs_floats and not floats:
                    raise TypeError("needs floating-point inputs; try cast()")
                self.build(nest.map_structure(lambda x: getattr(x, "shape", None), inputs))
        except BaseException:
            self.built, self.dtype = False, dtype
            self._withdraw(self._own.named.keys() - named, start)
            raise
        self.built = self._own.was_built = True
        call.new_layers.clear()  # What `build` does not keep is never called.
        calling.inherit_undecided(call, tensors)
        is_default = self._trainable and not self._own.got_trainable
        if is_default and outer and self in outer.new_layers and not outer.layer.trainable:
            self.trainable = False  # Only now, so that its variables can thaw with the outer layer.
        if not self._trainable:
            self._spread_freeze(start)

    def _withdraw(self, names: set[str], start: int) -> None:
        """Forget the variables that a failed `build` has got, so that it can be tried again."""
        own = self._own
        for name in names:
            parts = parts_of([got := own.named.pop(name)])
            for variable in parts:
                own.weights.pop(variable, None)
                own.gathered.pop(variable, None)
            vars(self).update({key: None for key, x in vars(self).items() if x is got})
            if parts[0].number > start:  # Else it is another layer's, and only shared.
                del shared_variables()[name]
                for variable in parts:
                    variable.withdraw()

    @property
    def scope_name(self) -> str:
        return self.scope.name

    @property
    def scope(self) -> VariableScope:
        """The layer's variable scope, inside the one that is current when it is first needed."""
        if not isinstance(self._scope, VariableScope):
            outer, call = scopes.get_variable_scope(), layer_call.get()
            if call:
                call.taken_scopes().reserve_in(outer)
            with variable_scope(self._scope, self._stem, auxiliary_name_scope=False) as scope:
                self._maker.take(scope)
                self._scope = scope
            if call and self in call.taking_part:
                call.taken_scopes().add([self])
            if not (outer.name or outer.reuse or self.is_functional):
                scope.owned = self._own.kept
        return self._scope

    # Making variables

    def add_weight(
        self,
        name: str,
        shape: ShapeLike = (),
        dtype: DTypeLike | None = None,
        initializer: arguments.InitializerOrName | None = None,
        regularizer: Regularizer | None = None,
        trainable: bool | None = None,
        constraint: Constraint | None = None,
        use_resource: bool | None = None,
        synchronization: VariableSynchronization = VariableSynchronization.AUTO,
        aggregation: VariableAggregation = VariableAggregation.NONE,
        partitioner: Callable[..., Sequence[int]] | None = None,
    ) -> Variable | Any:
        """Return a new variable of this layer, or under `reuse` the one that has the name."""
        trainable, scope = is_trainable(trainable, synchronization), scopes.get_variable_scope()
        scope = scope if scope.name == self.scope.name else self.scope
        initializer = arguments.read_initializer(type(self).__name__, initializer)
        is_value = initializer is not None and not callable(initializer)
        call = layer_call.get()  # Unless it is another layer's, which must not list the variable.
        call = call if call and call.layer is self else LayerCall(self, None)
        inside = variable_scope(scope, reuse=self._reuse, auxiliary_name_scope=False)
        with inside, Binding(layer_call, call):
            variable = self.make_variable(
                name,
                None if is_value else shape,
                dtype or self.dtype,
                initializer=initializer,
                regularizer=regularizer,
                trainable=trainable and self.trainable,
                partitioner=partitioner,
                constraint=constraint,
            )
            # A custom getter may return a tensor, which it computes from the variable.
            made = shared_variables().get(scope.qualify(name))
        made = variable if isinstance(variable, (Variable, PartitionedVariable)) else made
        for part in parts_of([] if made is None else [made]):
            self._own.weights[part] = trainable
            self._own.gathered.pop(part, None)
        return variable

    add_variable = add_weight

    def _add_as_set(self, name: str, shape: ShapeLike, dtype: DTypeLike | None = None) -> Variable:
        """Make "bias", say, with the layer's `bias_initializer`, regularizer and constraint."""
        prefix = name.removesuffix("_kernel")  # "depthwise_kernel" has a `depthwise_initializer`.
        settings = "initializer", "regularizer", "constraint"
        options = {setting: getattr(self, f"{prefix}_{setting}") for setting in settings}
        return self.add_weight(name, shape, dtype, **options)

    # What it holds

    def all_layers(self) -> list[Layer]:
        """Return this layer and those nested in it, each once, outer ones first."""
        return list(Contents(self).layers)

    def _adopt(self, layers: Iterable[Layer]) -> None:
        """Take over from the layers that a call has made and not kept in an attribute."""
        own, nested = self._own, Contents(self).layers
        made = [part for each in layers for part in Contents(each).layers.items()]
        for layer, in_attributes in made:
            if layer not in nested:
                nested[layer] = []
                own.named |= layer._own.named
                variables = (*layer._own.weights, *in_attributes, *layer._own.gathered)
                own.gathered |= dict.fromkeys(variables)
                own.updates += layer._own.updates
                self._keep_losses(layer._own_losses())

    # Freezing

    @property
    def trainable(self) -> bool:
        """If it is False, the layer and all that it then holds are frozen, and make no updates.

        Optimizers leave their variables alone, unless they are told to train them. A layer or a
        variable that you attach later, such as an adapter, trains.
        """
        return assume(self, "_trainable")

    @trainable.setter
    def trainable(self, value: bool) -> None:
        for layer, in_attributes in Contents(self).layers.items():
            layer._set_trainable(value, in_attributes)

    def _set_trainable(self, value: bool, in_attributes: list[Variable]) -> None:
        assume(self, "_trainable")  # A trace that sets it depends on what it was before.
        updates = self._own.updates
        if updates and (graph := updates[0].graph) and bool(value) != bool(self._trainable):
            collected = graph.store.editable(GraphKeys.UPDATE_OPS)
            others = [op for op in collected if op not in updates]
            collected[:] = others + updates if value else others
        self._trainable, self._own.got_trainable, added = value, True, self._own.weights
        for variable in (*added, *in_attributes, *self._own.gathered):
            variable.freeze(not value)
            if value and added.get(variable):  # It may have been made while the layer was frozen.
                variable.make_trainable()

    def _spread_freeze(self, start: int) -> None:
        """Freeze the variables that this frozen layer has made itself since the number `start`.

        If it was frozen by its constructor, the first use freezes all that it has been given.
        """
        assume(self, "_trainable")  # A tape must watch its variables once it thaws.
        is_first, self._own.got_trainable = not self._own.got_trainable, True
        for layer, in_attributes in Contents(self, enters_frozen=is_first).layers.items():
            if layer is self:
                new = [v for v in in_attributes if is_first or v.number > start]
                # What `add_weight` gave it is untrainable, or shared with a layer that learns.
                for variable in {*new, *self._own.gathered} - self._own.weights.keys():
                    variable.freeze(True)
            elif is_first and layer._trainable and not layer._own.got_trainable:
                layer._set_trainable(False, in_attributes)

    # The variables that it holds

    @property
    def variables(self) -> list[Variable]:
        """Those that were made to learn, then the others. Freezing does not change the order."""
        return list(Contents(self).variables())

    @property
    def trainable_variables(self) -> list[Variable]:
        if not (self._trainable or self._own.got_trainable):
            self._spread_freeze(0)
        found = []
        for variable, layer in Contents(self).variables().items():
            own = layer._own
            is_attached = own.got_trainable and variable not in own.weights  # It may be an adapter.
            # A trace notices a thaw through `trainable`, and a freeze through `unfrozen`.
            may_learn = layer._trainable or layer.trainable or is_attached
            if may_learn and own.weights.get(variable, variable.trainable):
                found.append(variable)
        return unfrozen(found)

    @property
    def non_trainable_variables(self) -> list[Variable]:
        trainable = set(self.trainable_variables)
        return [variable for variable in self.variables if variable not in trainable]

    weights = variables
    trainable_weights = trainable_variables
    non_trainable_weights = non_trainable_variables

    def count_params(self) -> int:
        """Return how many numbers the variables hold, trainable or not."""
        return sum(variable.shape.num_elements() or 0 for variable in self.variables)

    # Updates and losses

    def add_update(self, updates: Any, inputs: object = None) -> None:
        """Declare ops, or functions that make them, as part of each training step.

        Eagerly they run at once. A graph lists them in `updates` and in the collection
        `UPDATE_OPS`, and runs them with an optimizer's step that learns from this call. A frozen
        layer does not call the functions.
        """
        if not self.trainable:
            return
        made = [update() if callable(update) else update for update in nest.flatten(updates)]
        ops = [op for op in nest.flatten(made) if op is not None]
        if self in held_still.get():  # `functional_call` or `stateful_call` has taken the writes.
            return
        store, call = current_mode().store, layer_call.get()
        if pending := store.add_update(ops, GraphKeys.UPDATE_OPS):
            self._own.updates += pending
            if call:
                call.updates += pending
            else:  # They go with any step that uses the layer's variables.
                store.tie_updates([v.anchor for v in self.variables], self, pending)

    @property
    def updates(self) -> list[Update]:
        """The update ops that this layer and those nested in it have added to a graph."""
        layers = [layer for layer in self.all_layers() if layer._own.updates]
        return [op for layer in layers if layer.trainable for op in layer._own.updates]

    def add_loss(self, losses: Any, inputs: object = None) -> None:
        """Add terms to `losses`: tensors from this call, or functions of no arguments."""
        for loss in nest.flatten(losses):
            if callable(loss):
                self._own.loss_functions.append(_LossFunction(self.name, loss))
            elif loss is not None:
                self._keep_losses([loss := convert_to_tensor(loss)])
                if call := layer_call.get():
                    call.losses.append(loss)
                current_mode().store.add_step_result(GraphKeys.REGULARIZATION_LOSSES, loss)

    def _keep_losses(self, losses: list[Tensor]) -> None:
        self._own.step_losses += losses
        if (log := loss_log.get()) is not None:
            log += [(self, loss) for loss in losses]

    @property
    def losses(self) -> list[Tensor]:
        """The regularizers' losses and those from `add_loss`; eagerly, of the latest call."""
        losses = [variable.regularization_loss() for variable in self.variables]
        for layer in self.all_layers():
            losses += layer._own_losses()
        return [loss for loss in losses if loss is not None]

    def _own_losses(self) -> list[Tensor]:
        if (log := loss_log.get()) is not None and all(layer is not self for layer, _ in log):
            assume(self._own, "step_losses")  # They come from a call outside the trace.
        values = [each() for each in assume(self._own, "loss_functions")]
        return [loss for loss in values if loss is not None] + self._own.step_losses

    # Getting values out and in

    def get_weights(self, session: Session | None = None) -> list[Any]:
        """Return copies of the values of `variables`."""
        return [variable.eval(session) for variable in self.variables]

    def set_weights(self, weights: Sequence[ArrayLike], session: Session | None = None) -> None:
        """Load values in the order of `get_weights`. If one does not fit, none is loaded."""
        variables = self.variables
        if len(weights) != len(variables):
            problem = f"has {len(variables)} variables, but got {len(weights)} arrays"
            advice = "" if self.built else "; call it once to build it"
            raise blame(f"Layer {self.name!r}", ValueError(problem + advice))
        load_now(dict(zip(variables, weights, strict=True)), session)

    def named_variables(self) -> dict[str, Variable]:
        """Return the variables by the attributes that lead to them, as in `blocks.0.kernel`."""
        return Paths(self).variables

    def state_dict(self, session: Session | None = None) -> dict[str, Array]:
        """Return copies of the values of `named_variables()`, and of any that wait for a call."""
        return weights.state_of(self, lambda variable: variable.eval(session))

    def load_state_dict(
        self, state: Mapping[str, ArrayLike], session: Session | None = None, *, strict: bool = True
    ) -> UnmatchedKeys:
        """Load all the values, or none and list each key that is missing, unexpected or misshapen.

        With `strict=False`, the missing and the unexpected keys are returned instead. Values for
        layers that are not built yet wait for the first call, which does the checking, and adds to
        those two lists. In a graph they become the variables' initial values.
        """
        return weights.load(self, state, session, strict)

    def save_weights(self, path: PathLike, session: Session | None = None) -> None:
        """Write `state_dict()` to a `.safetensors` file. If that fails, the old file stays."""
        weights.save(self, path, session)

    def load_weights(
        self, path: PathLike, session: Session | None = None, *, strict: bool = True
    ) -> UnmatchedKeys:
        """Do `load_state_dict` with a `.safetensors` file, or the shards of an `index.json`."""
        return self.load_state_dict(weights.read_weights(path), session, strict=strict)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A twin keeps its own variables, and not those of the model around the original."""
        vars(self).update(state)
        if self._own.private_table is not None and isinstance(self._scope, VariableScope):
            self._scope.owned = self._own.kept

    def __repr__(self) -> str:
        return describe(self) if "_own" in vars(self) else object.__repr__(self)


class _LossFunction:
    def __init__(self, name: str, function: Callable[[], Tensor | None]) -> None:
        self.name, self.function = name, function
        self.penalty = Penalty(self, operator.methodcaller("function"))

    def __call__(self) -> Tensor | None:
        return self.penalty.value(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A twin's loss joins the collection too."""
        _LossFunction.__init__(self, state["name"], state["function"])
