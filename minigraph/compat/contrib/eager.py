"""`contrib.eager`: how eager programs were written before `GradientTape`."""

from collections.abc import Callable, Sequence
from typing import Any

import minigraph as mg
from minigraph import GradientTape, Variable, custom_gradient, make_template
from minigraph.core.devices import why_no_gpu
from minigraph.core.errors import blame
from minigraph.layers import Layer
from minigraph.train.optimizer import GradientsAndVariables
from minigraph.variables.collections import unfrozen

__all__ = [
    "GradientTape", "Iterator", "Network", "Variable", "custom_gradient", "defun",
    "enable_eager_execution", "executing_eagerly", "gradients_function", "implicit_gradients",
    "implicit_value_and_gradients", "in_eager_mode", "make_template", "num_gpus",
    "value_and_gradients_function",
]  # fmt: skip

Function = Callable[..., Any]

defun, enable_eager_execution = mg.function, mg.enable_eager_execution
in_eager_mode = executing_eagerly = mg.executing_eagerly


def num_gpus() -> int:
    return 0 if why_no_gpu() else 1


def Iterator(dataset: mg.data.Dataset) -> mg.data.Iterator:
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

    def value_and_gradients(*args: Any, **kwargs: Any) -> tuple[mg.Tensor, GradientsAndVariables]:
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

    def value_and_gradients(
        *args: Any, dy: mg.TensorLike | None = None
    ) -> tuple[mg.Tensor, list[mg.Tensor | None]]:
        arguments, positions = list(args), range(len(args)) if params is None else params
        if not all(isinstance(position, int) for position in positions):
            raise blame("gradients_function", TypeError("`params` must be positions, not names"))
        with GradientTape() as tape:
            for position in positions:
                # A tensor of its own, so that `f(x, x)` gives each argument's share.
                arguments[position] = mg.identity(mg.convert_to_tensor(args[position]))
                tape.watch(arguments[position])
            value = f(*arguments)
        return value, tape.gradient(value, [arguments[position] for position in positions], dy)

    return value_and_gradients


def gradients_function(f: Function, params: Sequence[int] | None = None) -> Function:
    """Like `value_and_gradients_function`, without the value."""
    both = value_and_gradients_function(f, params)
    return lambda *args, **kwargs: both(*args, **kwargs)[1]
