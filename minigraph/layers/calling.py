"""What a call of a layer settles with the calls around it, and leaves for the optimizer."""

from __future__ import annotations

import functools
import inspect
import sys
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from minigraph import nest
from minigraph.core.errors import blame
from minigraph.core.mode import NOTHING, current_mode
from minigraph.core.op import is_ours
from minigraph.core.scopes import name_prefix, name_scope
from minigraph.core.store import GraphKeys, Names
from minigraph.core.tensor import Operand, Tensor
from minigraph.layers.contents import Contents, find_route, is_layer
from minigraph.ops.identity import identity
from minigraph.variables import variable_scopes as scopes
from minigraph.variables.calls import LayerCall, loss_log

if TYPE_CHECKING:
    from minigraph.layers.base import Layer

# Who holds the layer


def join(call: LayerCall) -> bool:
    """Take part in the outermost call. Tell whether the layers around this one have lost it."""
    layer, layers = call.layer, Contents(call.layer).layers
    if (log := loss_log.get()) is not None:
        log += [(each, None) for each in layers]
    for each in layers:
        if each._own.step_losses and each not in call.taking_part:
            current_mode().store.forget_step(each._own.step_losses)  # Eagerly, the last step's.
    call.taking_part.update(layers)
    if call.outer:
        call.taken_scopes().add(layers)
    if not call.outer or layer.is_functional or not layer.has_variables:
        return False
    for other in call.outer.and_outer_ones():
        given = [getattr(x, "__self__", x) for x in nest.flatten(other.arguments)]
        held = [x for x in (other.layer, *other.new_layers, *given) if is_layer(x)]
        if any(layer in Contents(each).layers for each in held):
            return False
    for other in call.outer.and_outer_ones():
        if route := find_route(other.layer, layer):
            other.layer._own.routes.append(route)
            return False
    return not layer._made_in_call


def refuse_lost(call: LayerCall) -> None:
    if call.outer and call.layer.variables and current_mode().store.checks_layers:
        problem = (
            f"it runs {call.layer.name!r}, which is in none of its attributes, so that layer's "
            "weights would be neither listed nor saved. Keep it in an attribute; or, if it "
            "belongs to another model, pass it as an argument of the call"
        )
        raise blame(f"Layer {call.outer.layer.name!r}", ValueError(problem))


# The names of its ops and its variables


def makes_only_ops(layer: Layer) -> bool:
    """Tell whether a call runs none of the user's code. It still takes its scope's name."""
    is_settled = layer.built and (layer._trainable or layer._own.got_trainable)
    if not (layer.is_plain_call and is_settled) or layer.activity_regularizer or layer._hooks:
        return False
    activation = vars(layer).get("activation")
    if not is_ours(layer.call) or (activation and not is_ours(activation)):
        return False
    if has_scope := isinstance(layer._scope, scopes.VariableScope):
        scopes.get_variable_scope().note_entered(layer._scope)
    return has_scope or not layer.has_variables


def scopes_for(call: LayerCall) -> tuple[AbstractContextManager[object], ...]:
    """Return the two blocks in which the layer's ops and its variables are named."""
    layer, mode = call.layer, current_mode()
    if not layer.has_variables:
        return name_scope(layer._stem), NOTHING
    if call.outer and not isinstance(layer._scope, scopes.VariableScope):
        _take_scope_inside(call.outer, layer)
    if (scope := layer.scope) is scopes.get_variable_scope():  # The caller has opened it.
        return NOTHING, NOTHING
    name = scope.name.rpartition("/")[2]  # This is all of `name_scope(name)` that a call needs.
    prefix = name and mode.scope_name(name_prefix.get(mode.store) + name) + "/"
    # `call` may use get_variable or functional layers, which later calls must share.
    reuse = scopes.AUTO_REUSE if layer.built else layer._reuse
    return name_prefix.set(mode.store, prefix), scopes.reenter(scope, reuse)


def _take_scope_inside(outer: LayerCall, layer: Layer) -> None:
    """A layer that a call makes finds the last call's variables. One put in later must not."""
    around, earlier = scopes.get_variable_scope(), outer.layer._own.inner_scopes
    outer.taken_scopes().reserve_in(around)
    name = around.opened.unique(layer._stem, take=False)
    if layer._scope is None and not layer._made_in_call and around.qualify(name) in earlier:
        names = Names(around.opened.counts)  # A copy, for the others will want their names.
        while around.qualify(name) in earlier:
            layer._scope = name = names.unique(layer._stem)
    earlier[layer.scope.name] = layer._made_in_call


# Whether it is training


@functools.lru_cache(256)
def training_position(call: Callable[..., object]) -> int | None:
    """Return where `training` is among the arguments after the inputs, if `call` takes it."""
    parameters = list(inspect.signature(call).parameters.values())
    for number, each in enumerate(parameters):
        if each.name == "training" and each.kind is each.POSITIONAL_OR_KEYWORD:
            return number - 2
        if each.name == "training" or each.kind is each.VAR_KEYWORD:
            return sys.maxsize
    return None


def settle_training(
    call: LayerCall, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[object, ...]:
    """Note this call's `training`, or give it the outer call's. Return its new `args`."""
    position = training_position(type(call.layer).call)
    is_positional = position is not None and position < len(args)
    given = args[position or 0] if is_positional else kwargs.get("training")
    # A `False` that only comes from the outer layer's default says nothing.
    if given is not None and not (given is False and call.outer and call.outer.is_default):
        call.training = given
    if position is None:
        kwargs.pop("training", None)
    elif call.training is None:
        call.is_default = True
    elif is_positional:
        args = *args[:position], call.training, *args[position + 1 :]
    else:
        kwargs["training"] = call.training
    if call.layer.needs_training and not call.layer._own.got_training:
        # A layer that is made anew in each call cannot remember, so the one around it does.
        lasting = [each.layer for each in call.and_outer_ones() if not each.layer._made_in_call]
        layer = lasting[0] if lasting else call.layer
        layer._own.got_training |= call.training is not None
        call.undecided += [] if layer._own.got_training else [layer]
    return args


class _Undecided(weakref.WeakKeyDictionary["Layer", list[Tensor]]):
    """The last outputs of each dropout that has run outside any model, without `training`."""


def note_undecided(call: LayerCall, outputs: object) -> None:
    """Have optimizers refuse this model, for as long as nobody has said `training`.

    A dropout on its own may follow any variable so far, and lead to a layer that is built later.
    """
    if (store := current_mode().store).may_differentiate():
        if not (variables := call.layer.variables):
            variables = store.get(GraphKeys.TRAINABLE_VARIABLES)
            store.part(_Undecided).update(dict.fromkeys(call.undecided, _tensors_in(outputs)))
        for variable in variables:
            variable.undecided = weakref.WeakSet([*variable.undecided, *call.undecided])


def inherit_undecided(call: LayerCall, inputs: list[Operand]) -> None:
    for layer, outputs in current_mode().store.part(_Undecided).items():
        call.undecided += [layer] if set(outputs).intersection(inputs) else []


# Its hooks

Hook = Callable[[Any, tuple[Any, ...], Any], Any]  # It gets the layer, its inputs and its output.


class HookHandle(AbstractContextManager["HookHandle"]):
    """A hook on a layer, until `remove` is called, or until a `with` block on this handle ends."""

    def __init__(self, layer: Layer, hook: Hook) -> None:
        if not callable(hook):
            raise blame(layer.name, TypeError(f"a hook is a function, not {hook!r}"))
        layer._hooks += (hook,)
        self._layer: Layer | None = layer
        self._hook = hook

    def remove(self) -> None:
        layer, self._layer = self._layer, None
        if layer is not None:
            place = layer._hooks.index(self._hook)
            layer._hooks = layer._hooks[:place] + layer._hooks[place + 1 :]
            if not layer._hooks:
                del layer._hooks  # The layer is just as it was, and so older traces serve again.

    def __exit__(self, *exception: object) -> None:
        self.remove()


def run_hooks(layer: Layer, inputs: tuple[object, ...], outputs: Any) -> Any:
    for hook in layer._hooks:
        if (replacement := hook(layer, inputs, outputs)) is not None:
            outputs = replacement
    return outputs


# Its updates


def tie_updates(call: LayerCall, outputs: Any) -> Any:
    """Have a step that learns from the call's outputs, or from its losses, run its updates."""
    given = set(_tensors_in(call.arguments))  # An input that is handed on must become a new tensor.
    if handed_on := {id(y) for y in _tensors_in(outputs) if y in given}:
        outputs = nest.map_structure(lambda y: identity(y) if id(y) in handed_on else y, outputs)
    current_mode().store.tie_updates(_tensors_in([outputs, call.losses]), call.layer, call.updates)
    return outputs


def _tensors_in(structure: object) -> list[Tensor]:
    return [x for x in nest.flatten(structure) if isinstance(x, Tensor)]
