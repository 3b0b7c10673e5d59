"""How slim's functions present the layer classes: other names, formats and collections."""

from collections.abc import Mapping
from typing import Any

from minigraph.core.dtypes import DTypeLike
from minigraph.core.errors import blame
from minigraph.core.tensor import Tensor
from minigraph.layers import Layer
from minigraph.layers.arguments import Activation
from minigraph.slim.end_points import collect_named_outputs
from minigraph.slim.variables import model_variable
from minigraph.variables.variable_scopes import VariableScope

_NAMES = {"kernel": "weights", "bias": "biases"}
_NAMES |= {"depthwise_kernel": "depthwise_weights", "pointwise_kernel": "pointwise_weights"}
_FORMATS = {None: "channels_last", "NHWC": "channels_last", "NCHW": "channels_first"}


def layer_format(data_format: str | None) -> str:
    if data_format not in _FORMATS:
        raise blame("slim", ValueError(f"data_format is 'NHWC' or 'NCHW', not {data_format!r}"))
    return _FORMATS[data_format]


def get_variable_collections(variables_collections: Any, name: str) -> Any:
    """Return a variable's collections, from one list for all variables or a dict by name."""
    is_by_name = isinstance(variables_collections, Mapping)
    return variables_collections.get(name) if is_by_name else variables_collections


def with_model_variables(
    layer: Layer, collections: Any, restore: bool | None, extra: Mapping[str, Any] | None = None
) -> Layer:
    """Have `layer` make its variables through `model_variable`, under slim's names."""

    def make(name: str, shape: Any, dtype: DTypeLike, **kwargs: Any) -> Any:
        name = _NAMES.get(name, name)
        keys = get_variable_collections(collections, "weights" if "weights" in name else name)
        keys = [*(keys or ()), *(extra or {}).get(name, ())]
        kwargs |= {"collections": keys or None, "restore": restore}
        # What is not given is left to an `arg_scope` on `model_variable`.
        given = {key: value for key, value in kwargs.items() if value is not None}
        return model_variable(name, shape, dtype, **given)

    layer.make_variable = make
    return layer


def activated(
    outputs: Tensor, activation_fn: Activation | None, collections: Any, scope: VariableScope
) -> Tensor:
    """End a layer: apply its activation, and collect the result under the name of its scope."""
    outputs = activation_fn(outputs) if activation_fn else outputs
    return collect_named_outputs(collections, scope.name, outputs)
