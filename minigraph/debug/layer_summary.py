"""A table of a model's layers, shapes and parameters."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from minigraph import nest
from minigraph.core.errors import blame
from minigraph.core.tensor import Operand
from minigraph.debug.text import Text, table
from minigraph.layers.base import Layer


def summary(layer: Layer, /, *args: Any, **kwargs: Any) -> str:
    """Return a table of `layer` and the layers in it, with their variables' shapes and sizes.

    Given inputs, it calls the layer on them, which builds it, and lists the output shapes too.
    """
    if not isinstance(layer, Layer):
        raise blame("summary", TypeError(f"needs a Layer, not {layer!r}"))
    outputs: dict[Layer, str] = {}
    if args or kwargs:
        with _noting_outputs(layer.all_layers(), outputs):
            layer(*args, **kwargs)
    elif not layer.built:
        problem = f"{layer.name!r} is not built yet; give it an input, as in summary(layer, x)"
        raise blame("summary", ValueError(problem))
    header = ["layer", "type", *["output"] * bool(outputs), "variables", "parameters"]
    rows, layers = [], layer.all_layers()
    # A shared variable is listed once, with the innermost layer that has it.
    owners = {variable: each for each in layers for variable in each.variables}
    for each in layers:
        own = [variable for variable in each.variables if owners[variable] is each]
        depth = sum(each in other.all_layers()[1:] for other in layers)
        names = [f"{v.checkpoint_key.rpartition('/')[2]} {v.shape}" for v in own] or [""]
        sizes = [f"{_size([v]):,}" for v in own] or [""]
        start = ["  " * depth + each.name, type(each).__name__]
        start += [outputs.get(each, "")] * bool(outputs)
        for name, size in zip(names, sizes, strict=True):
            rows.append([*start, name, size])
            start = [""] * len(start)
    trainable, others = _size(layer.trainable_variables), _size(layer.non_trainable_variables)
    total = f"{trainable + others:,} parameters: {trainable:,} trainable, {others:,} not"
    return Text(f"{table(header, rows, len(header) - 1)}\n{total}")


def _size(variables: list[Any]) -> int:
    return sum(variable.shape.num_elements() for variable in variables)


@contextmanager
def _noting_outputs(layers: list[Layer], outputs: dict[Layer, str]) -> Iterator[None]:
    """For the length of a block, put a wrapper in front of each layer's `call`."""

    def noting(layer: Layer, call: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(call)
        def noted(*args: Any, **kwargs: Any) -> Any:
            result = call(*args, **kwargs)
            tensors = [y for y in nest.flatten(result) if isinstance(y, Operand)]
            outputs[layer] = ", ".join(str(y.shape) for y in tensors)
            return result

        return noted

    originals = {layer: vars(layer).get("call") for layer in layers}
    for layer in layers:
        vars(layer)["call"] = noting(layer, layer.call)
    try:
        yield
    finally:
        for layer, original in originals.items():
            del vars(layer)["call"]
            if original:
                vars(layer)["call"] = original
