"""A model that is a list of layers."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Never, Unpack

from minigraph.core.callbacks import takes_keyword
from minigraph.core.errors import blame
from minigraph.core.tensor import Tensor, TensorLike
from minigraph.layers.arguments import LayerOptions
from minigraph.layers.base import Layer


class Sequential(Layer):
    """Applies layers, or plain functions such as `nn.relu`, one after the other.

    Functions that take `training` get it too. `model[0]` is its first layer, and `model[:-1]`
    a `Sequential` of all but the last, with the same variables.

    >>> model = mg.layers.Sequential([mg.layers.Dense(16), mg.nn.relu, mg.layers.Dense(2)])
    >>> print(model(mg.zeros([8, 4])).shape, model.count_params())
    (8, 2) 114
    """

    _list_name = "layers"

    def __init__(
        self,
        layers: Iterable[Any] = (),
        name: str | None = None,
        *more: Never,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        if more or callable(name) or not isinstance(layers, Iterable):
            problem = "takes one list, as in Sequential([first, second])"
            raise blame("Sequential", TypeError(problem))
        super().__init__(name=name, **kwargs)
        self.layers: list[Callable[..., Any]] = []
        for layer in layers:
            self.add(layer)

    def add(self, layer: Callable[..., Any]) -> None:
        """Append a layer or a function."""
        if not callable(layer) or isinstance(layer, type):
            fix = f"; write {layer.__name__}()" if isinstance(layer, type) else ""
            problem = f"needs layer objects or functions, not {layer!r}{fix}"
            raise blame("Sequential", TypeError(problem))
        if isinstance(layer, Layer) and not (self.trainable or self._own.got_trainable):
            layer.trainable = False  # The constructor's `trainable` is for the whole list.
        self.layers.append(layer)

    def __getitem__(self, index: int | slice) -> Any:
        return Sequential(self.layers[index]) if isinstance(index, slice) else self.layers[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.layers)

    def __len__(self) -> int:
        return len(self.layers)

    def __bool__(self) -> bool:
        """A layer is true, even if it is empty."""
        return True

    def call(self, inputs: Any, training: TensorLike | None = None) -> Tensor | Any:
        for layer in self.layers:
            is_told = type(layer).__call__ is Layer.__call__  # By the call that is under way.
            wanted = training is not None and not is_told
            wanted = wanted and takes_keyword(getattr(layer, "call", layer), "training")
            inputs = layer(inputs, training=training) if wanted else layer(inputs)
        return inputs
