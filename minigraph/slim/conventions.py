"""How slim's functions present the layer classes: other names, formats and collections."""

from collections.abc import Mapping
from typing import Any

from minigraph import nest
from minigraph.core.dtypes import DTypeLike
from minigraph.core.errors import blame
from minigraph.core.mode import current_mode
from minigraph.core.tensor import Tensor
from minigraph.layers import (
    Layer,
)
from minigraph.slim.variables import model_variable

_NAMES = {"kernel": "weights", "bias": "biases"}
_FORMATS = {None: "channels_last", "NHWC": "channels_last", "NCHW": "channels_first"}


def layer_format(data_format: str | None) -> str:
    if data_format not in _FORMATS:
        raise blame("slim", ValueError(f"data_format is 'NHWC' or 'NCHW', not {data_format!r}"))
    return _FORMATS[data_format]


def with_model_variables(
    layer: Layer, collections: Any, restore: bool | None, extra: Mapping[str, Any] | None = None
) -> Layer:
    """Have `layer` make its variables through `model_variable`, under slim's names."""

    def make(name: str, shape: Any, dtype: DTypeLike, **kwargs: Any) -> Any:
        name = _NAMES.get(name, name)
        keys = collections.get(name) if isinstance(collections, Mapping) else collections
        keys = [*(keys or ()), *(extra or {}).get(name, ())]
        kwargs |= {"collections": keys or None, "restore": restore}
        # What is not given is left to an `arg_scope` on `model_variable`.
        given = {key: value for key, value in kwargs.items() if value is not None}
        return model_variable(name, shape, dtype, **given)

    layer.make_variable = make
    return layer


def collected(outputs: Tensor, collections: Any) -> Tensor:
    for key in nest.flatten(collections or []):
        current_mode().store.add_step_result(key, outputs)
    return outputs
