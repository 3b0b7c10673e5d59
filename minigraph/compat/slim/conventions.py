"""What slim's layers have in common: their variables' names, their collections, and `utils`."""

import collections
import weakref
from collections.abc import Iterable, Mapping
from typing import Any

import minigraph as mg
from minigraph import DTypeLike, ShapeLike, Tensor, TensorLike, TensorShape, Variable, VariableScope
from minigraph.compat.slim.variables import model_variable
from minigraph.core.annotations import Integers
from minigraph.core.errors import blame, blaming
from minigraph.core.mode import current_mode
from minigraph.core.tensor import Operand
from minigraph.layers import Layer
from minigraph.layers.arguments import Activation, known_size
from minigraph.ops.rules import static_ints

__all__ = [
    "NamedOutputs", "append_tensor_alias", "channel_dimension", "collect_named_outputs",
    "constant_value", "convert_collection_to_dict", "gather_tensors_aliases", "get_tensor_aliases",
    "get_variable_collections", "last_dimension", "two_element_tuple",
]  # fmt: skip

Keys = str | Iterable[str] | None  # Of the collections to join.
VariableKeys = Iterable[str] | Mapping[str, Iterable[str]] | None  # For all variables, or by name.

_NAMES = {"kernel": "weights", "bias": "biases"}
_NAMES |= {"depthwise_kernel": "depthwise_weights", "pointwise_kernel": "pointwise_weights"}
_FORMATS = {None: "channels_last", "NHWC": "channels_last", "NCHW": "channels_first"}


def layer_format(data_format: str | None) -> str:
    if data_format not in _FORMATS:
        raise blame("slim", ValueError(f"data_format is 'NHWC' or 'NCHW', not {data_format!r}"))
    return _FORMATS[data_format]


def get_variable_collections(
    variables_collections: VariableKeys, name: str
) -> Iterable[str] | None:
    """Return a variable's collections, from one list for all variables or a dict by name."""
    if isinstance(variables_collections, Mapping):
        return variables_collections.get(name)
    return variables_collections


def use_model_variables(
    layer: Layer, collections: VariableKeys, restore: bool | None, moving: Iterable[str] = ()
) -> None:
    """Have `layer` make its variables through `model_variable`, under slim's names.

    Its moving mean and variance also join the collections `moving`.
    """

    def make(name: str, shape: ShapeLike, dtype: DTypeLike, **kwargs: Any) -> Variable:
        name = _NAMES.get(name, name)
        keys = get_variable_collections(collections, "weights" if "weights" in name else name)
        keys = [*(keys or ()), *(moving if name in ("moving_mean", "moving_variance") else ())]
        kwargs |= {"collections": keys or None, "restore": restore}
        # What is not given is left to an `arg_scope` on `model_variable`.
        given = {key: value for key, value in kwargs.items() if value is not None}
        return model_variable(name, shape, dtype, **given)

    layer.make_variable = make


# End points: a model's inner results, by the names of the layers that gave them.
#
# A layer with `outputs_collections` puts its output there, and notes its own scope as an *alias* of
# that tensor. `convert_collection_to_dict` then gives the collection by alias.

NamedOutputs = collections.namedtuple("NamedOutputs", ["name", "outputs"])


class _EndPoints:
    def __init__(self) -> None:
        self.aliases: weakref.WeakKeyDictionary[Tensor, list[str]] = weakref.WeakKeyDictionary()
        # A store that runs each step anew collects no tensors, so keep the last step's here.
        self.latest: dict[str, dict[str, Tensor]] = {}


def append_tensor_alias(tensor: Tensor, alias: str) -> Tensor:
    """Give a tensor a further name, and return it."""
    aliases = current_mode().store.part(_EndPoints).aliases
    aliases.setdefault(tensor, []).append(alias.removesuffix("/"))
    return tensor


def get_tensor_aliases(tensor: Tensor) -> list[str]:
    """Return the names that a tensor has been given, or else its own."""
    aliases = current_mode().store.part(_EndPoints).aliases.get(tensor)
    return list(aliases or [tensor.name.removesuffix(":0")])


def gather_tensors_aliases(tensors: Iterable[Tensor]) -> list[str]:
    """Return the aliases of several tensors, in one list."""
    return [alias for tensor in tensors for alias in get_tensor_aliases(tensor)]


def collect_named_outputs(collections: Keys, alias: str, outputs: Tensor) -> Tensor:
    """Add `outputs` to a collection, or to several, under the name `alias`. Return it."""
    if collections:
        store = current_mode().store
        append_tensor_alias(outputs, alias)
        for key in dict.fromkeys(mg.nest.flatten(collections)):
            store.add_step_result(key, outputs)
            if store.defers_restores:  # As does every store that runs each step anew.
                store.part(_EndPoints).latest.setdefault(key, {})[alias.removesuffix("/")] = outputs
    return outputs


def convert_collection_to_dict(
    collection: str, clear_collection: bool = False
) -> dict[str, Tensor]:
    """Return a collection's tensors by alias. Of two with one alias, the later one counts."""
    store = current_mode().store
    latest = store.part(_EndPoints).latest
    tensors = latest.get(collection) or {
        alias: tensor for tensor in store.get(collection) for alias in get_tensor_aliases(tensor)
    }
    if clear_collection:
        latest.pop(collection, None)
        store.editable(collection).clear()
    return collections.OrderedDict(tensors)


def activated(
    outputs: Tensor, activation_fn: Activation | None, collections: Keys, scope: VariableScope
) -> Tensor:
    """End a layer: apply its activation, and collect the result under the name of its scope."""
    outputs = activation_fn(outputs) if activation_fn else outputs
    return collect_named_outputs(collections, scope.name, outputs)


# For writing a layer in slim's manner


def channel_dimension(shape: ShapeLike, data_format: str, min_rank: int = 1) -> int:
    """Return the size of axis 1 for "channels_first", else of the last. It must be known."""
    shape = TensorShape(shape)
    with blaming("slim.utils"):
        if shape.ndims is not None and shape.ndims < min_rank:
            raise ValueError(f"needs a rank of at least {min_rank}, but the shape is {shape}")
        return known_size(shape, 1 if data_format == "channels_first" else -1)


def last_dimension(shape: ShapeLike, min_rank: int = 1) -> int:
    """Return the size of the last axis, which must be known."""
    return channel_dimension(shape, "channels_last", min_rank)


def two_element_tuple(int_or_tuple: Integers) -> tuple[int, ...]:
    """Return a height and a width, from both or from one number."""
    if isinstance(int_or_tuple, int):
        return int_or_tuple, int_or_tuple
    if len(pair := static_ints("two_element_tuple", "int_or_tuple", int_or_tuple)) != 2:
        raise blame("two_element_tuple", ValueError(f"needs two sizes, not {int_or_tuple}"))
    return tuple(pair)


def constant_value(value_or_tensor_or_var: TensorLike, dtype: DTypeLike | None = None) -> Any:
    """Return a value that is known without running the graph, or None. A tensor must be `dtype`."""
    x = value_or_tensor_or_var
    if x is None or (dtype and isinstance(x, Operand) and x.dtype != dtype):
        raise blame("constant_value", ValueError(f"needs a value of {dtype or 'any type'}: {x!r}"))
    return mg.constant_value(x)
