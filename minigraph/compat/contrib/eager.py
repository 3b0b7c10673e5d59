"""`contrib.eager`: how eager programs were written before `GradientTape`."""

from collections.abc import Callable, Sequence
from typing import Any

from minigraph import data
from minigraph.core.devices import why_no_gpu
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.errors import blame
from minigraph.eager.switching import enable_eager_execution, executing_eagerly
from minigraph.layers.base import Layer
from minigraph.ops.identity import identity
from minigraph.tracing import function as defun
from minigraph.transforms.custom import custom_gradient
from minigraph.transforms.tape import GradientTape
from minigraph.variables.collections import unfrozen
from minigraph.variables.sharing import make_template
from minigraph.variables.variable import Variable

__all__ = [
    "GradientTape", "Iterator", "Network", "Variable", "custom_gradient", "defun",
    "enable_eager_execution", "executing_eagerly", "gradients_function", "implicit_gradients",
    "implicit_value_and_gradients", "in_eager_mode", "make_template", "num_gpus",
    "value_and_gradients_function",
]  # fmt: skip

Function = Callable[..., Any]

in_eager_mode = executing_eagerly


def num_gpus() -> int:
    return 0 if why_no_gpu() else 1


def Iterator(dataset: data.Dataset) -> data.Iterator:
    """The same as `iter(dataset)`."""
    return iter(dataset)


class Network(Layer):
    """A layer that is made of the layers given to `track_layer`."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name=name)
        self.layers: list[Layer] = []

    def track_layer(self, layer: Layer) -> Layer:
        if not isinstance(layer, Layer):
            raise blame("track_layer", TypeError(f"needs a Layer, but got {layer!r}"))
        if layer not in self.layers:
            self.layers.append(layer)
        return layer


def implicit_value_and_gradients(f: Function) -> Function:
    """Make `f` also return `(gradient, variable)` for each trainable variable that it uses."""

    def value_and_gradients(*args: Any, **kwargs: Any) -> tuple[Any, list[tuple[Any, Any]]]:
        with GradientTape() as tape:
            value = f(*args, **kwargs)
        if not (variables := unfrozen(tape.watched_variables())):
            raise blame("implicit_gradients", ValueError("the function uses no trainable variable"))
        return value, list(zip(tape.gradient(value, variables), variables, strict=True))

    return value_and_gradients


def implicit_gradients(f: Function) -> Function:
    """Like `implicit_value_and_gradients`, without the value."""
    both = implicit_value_and_gradients(f)
    return lambda *args, **kwargs: both(*args, **kwargs)[1]


def value_and_gradients_function(f: Function, params: Sequence[int] | None = None) -> Function:
    """Make `f` also return its gradients for its arguments, or for those at positions `params`."""

    def value_and_gradients(*args: Any, dy: Any = None) -> tuple[Any, list[Any]]:
        arguments, positions = list(args), range(len(args)) if params is None else params
        if not all(isinstance(position, int) for position in positions):
            raise blame("gradients_function", TypeError("`params` must be positions, not names"))
        with GradientTape() as tape:
            for position in positions:
                # A tensor of its own, so that `f(x, x)` gives each argument's share.
                arguments[position] = identity(convert_to_tensor(args[position]))
                tape.watch(arguments[position])
            value = f(*arguments)
        return value, tape.gradient(value, [arguments[position] for position in positions], dy)

    return value_and_gradients


def gradients_function(f: Function, params: Sequence[int] | None = None) -> Function:
    """Like `value_and_gradients_function`, without the value."""
    both = value_and_gradients_function(f, params)
    return lambda *args, **kwargs: both(*args, **kwargs)[1]
