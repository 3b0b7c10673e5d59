"""What a call of a layer settles with the calls around it, and leaves for the optimizer."""

from __future__ import annotations

import functools
import inspect
import sys
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from minigraph import nest
from minigraph.core.errors import blame
from minigraph.core.mode import current_mode
from minigraph.core.tensor import Tensor
from minigraph.layers.contents import Contents, find_route, is_layer
from minigraph.ops.identity import identity
from minigraph.variables.calls import LayerCall

if TYPE_CHECKING:
    pass

# Who holds the layer


def join(call: LayerCall) -> bool:
    """Take part in the outermost call. Tell whether the layers around this one have lost it."""
    layer = call.layer
    for each in (layers := Contents(layer).layers):
        if each._own.step_losses and each not in call.taking_part:
            current_mode().store.forget_step(each._own.step_losses)  # Eagerly, the last step's.
        call.taking_part.add(each)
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
) -> tuple[Any, ...]:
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
        call.layer._own.got_training = call.training is not None
        call.undecided += [call.layer] if call.training is None else []
    return args


def note_undecided(call: LayerCall) -> None:
    """Have optimizers refuse this model, for as long as nobody has said `training`."""
    if current_mode().store.may_differentiate():
        for variable in call.layer.variables:
            variable.undecided = weakref.WeakSet([*variable.undecided, *call.undecided])


# Its updates


def tie_updates(call: LayerCall, outputs: Any) -> Any:
    """Have a step that learns from the call's outputs, or from its losses, run its updates."""
    given = set(_tensors_in(call.arguments))

    def as_its_own(y: object) -> object:
        return identity(y) if isinstance(y, Tensor) and y in given else y

    if given.intersection(_tensors_in(outputs)):
        outputs = nest.map_structure(as_its_own, outputs)
    current_mode().store.tie_updates(_tensors_in([outputs, call.losses]), call.layer, call.updates)
    return outputs


def _tensors_in(structure: object) -> list[Tensor]:
    return [x for x in nest.flatten(structure) if isinstance(x, Tensor)]
