"""TensorFlow's functional layers, whose `training` is False unless the call gives it."""

import functools
import inspect
from collections.abc import Callable

import minigraph as mg


def not_training_by_default(function: Callable[..., mg.Tensor]) -> Callable[..., mg.Tensor]:
    position = [*inspect.signature(function).parameters].index("training")

    @functools.wraps(function)
    def call(*args: object, **kwargs: object) -> mg.Tensor:
        return function(*args, **({} if len(args) > position else {"training": False}) | kwargs)

    return call
