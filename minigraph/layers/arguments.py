"""What layers are given: the types and checks of arguments, inputs and attributes."""

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, SupportsInt, TypedDict, get_args

import numpy as np

from minigraph import nest
from minigraph.core.annotations import Integers
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.dtypes import DType, DTypeLike
from minigraph.core.errors import blame
from minigraph.core.hints import is_users_attribute
from minigraph.core.mode import current_mode
from minigraph.core.tensor import Operand, Tensor
from minigraph.core.tensor_shape import TensorShape
from minigraph.ops import activations, unary
from minigraph.ops.rules import positive_axis, static_ints
from minigraph.variables import initializers
from minigraph.variables.calls import layer_call
from minigraph.variables.initializers import InitializerLike
from minigraph.variables.regularizers import Regularizer
from minigraph.variables.variable import Variable
from minigraph.variables.variable_scopes import Reuse, VariableScope

if TYPE_CHECKING:
    from minigraph.layers.base import Layer

Activation = Callable[[Tensor], Tensor]
ActivationName = Literal[
    "linear", "sigmoid", "tanh", "relu", "relu6", "elu", "softmax", "softplus", "softsign",
    "gelu", "selu", "silu", "swish",
]  # fmt: skip
InitializerName = Literal[
    "zeros", "ones", "uniform", "glorot_uniform", "glorot_normal", "he_uniform", "he_normal",
    "orthogonal",
]  # fmt: skip
ActivationOrName = Activation | ActivationName
InitializerOrName = InitializerLike | InitializerName

_NO_INPUT_SIZE = "a layer takes its input's size from its first call"
_ACTIVATIONS = {name: getattr(activations, name, None) for name in get_args(ActivationName)}
_ACTIVATIONS |= {"sigmoid": unary.sigmoid, "tanh": unary.tanh, "swish": activations.silu}
_INITIALIZERS: dict[str, Callable[[], initializers.Initializer]] = {
    "zeros": initializers.zeros_initializer,
    "ones": initializers.ones_initializer,
    "uniform": lambda: initializers.random_uniform_initializer(-0.05, 0.05),
    "glorot_uniform": initializers.glorot_uniform_initializer,
    "glorot_normal": initializers.glorot_normal_initializer,
    "he_uniform": initializers.he_uniform,
    "he_normal": initializers.he_normal,
    "orthogonal": initializers.orthogonal,
}


class KernelOptions(TypedDict, total=False):
    """What a layer's `**kwargs` may hold: the arguments of `Layer` that it does not name itself."""

    dtype: DTypeLike | None
    _scope: str | VariableScope | None
    _reuse: Reuse


class NormalizationOptions(KernelOptions, total=False):
    activity_regularizer: Regularizer | None


class LayerOptions(NormalizationOptions, total=False):
    trainable: bool


class CellOptions(TypedDict, total=False):
    activity_regularizer: Regularizer | None
    trainable: bool
    _scope: str | VariableScope | None


def read_inputs(inputs: Any, dtype: DType | None) -> Any:
    """Turn arrays, and plain lists of numbers, into tensors. Leave other structures nested."""
    if isinstance(inputs, Operand):
        return inputs.as_tensor()
    leaves = nest.flatten(inputs)
    are_numbers = leaves and all(isinstance(x, (int, float)) for x in leaves)
    if _is_array(inputs) or (are_numbers and not any(nest.settings(inputs))):
        floats = dtype and dtype.is_floating and np.asarray(inputs).dtype.kind in "fO"
        return convert_to_tensor(inputs, dtype if floats else None)
    return nest.map_structure(lambda x: read_inputs(x, dtype) if _is_array(x) else x, inputs)


def _is_array(value: object) -> bool:
    return hasattr(type(value), "__array__")


def read_activation(layer: str, activation: ActivationOrName | None) -> Activation | None:
    if activation is None or callable(activation):
        return activation
    if activation not in _ACTIVATIONS:
        problem = f"an activation is a function or one of {sorted(_ACTIVATIONS)}"
        problem += f", not {activation!r}"
        if isinstance(activation, int):
            problem += f". Give the number of outputs alone: {_NO_INPUT_SIZE}"
        raise blame(layer, ValueError(problem))
    return _ACTIVATIONS[activation]


def read_initializer(layer: str, initializer: InitializerOrName | None) -> InitializerLike | None:
    if not isinstance(initializer, str):
        return initializer
    return _INITIALIZERS[read_choice(layer, "initializer", initializer, *_INITIALIZERS)]()


def read_count(layer: str, argument: str, value: SupportsInt) -> int:
    if getattr(value, "ndim", 0):
        problem = f"takes `{argument}` first; then call the layer, as in {layer}(...)(inputs)"
        raise blame(layer, TypeError(problem))
    if (count := int(value)) < 0 or count != value:
        raise blame(layer, ValueError(f"`{argument}` is a number of outputs, not {value!r}"))
    return count


def read_positive(layer: str, argument: str, value: Integers) -> int:
    return read_sizes(layer, argument, value, 1)[0]


def read_sizes(layer: str, argument: str, value: Integers, rank: int = 2) -> tuple[int, ...]:
    numbers = static_ints(layer, argument, value)
    if len(numbers) not in (1, rank) or min(numbers) < 1:
        expected = "a positive integer" if rank == 1 else f"1 or {rank} positive integers"
        raise blame(layer, ValueError(f"`{argument}` is {expected}, not {value}"))
    return numbers if len(numbers) == rank else numbers * rank


def read_choice(layer: str, argument: str, value: str, *choices: str) -> str:
    if not isinstance(value, str) or value.lower() not in choices:
        raise blame(layer, ValueError(f"`{argument}` is one of {choices}, not {value!r}"))
    return value.lower()


def read_data_format(layer: str, value: str | None) -> str:
    value = "channels_last" if value is None else value
    return read_choice(layer, "data_format", value, "channels_last", "channels_first")


def op_format(data_format: str) -> str:
    """Return the ops' name for a layer's `data_format`."""
    return "NHWC" if data_format == "channels_last" else "NCHW"


def read_axis(axis: int, rank: int) -> int:
    """Return the axis of a normalization, counted from the start."""
    if axis >= rank:
        fix = f"If that is the number of features, leave it out: {_NO_INPUT_SIZE}"
        raise ValueError(f"axis {axis} is out of range for rank {rank}. {fix}")
    return positive_axis(axis, rank)


def known_size(shape: TensorShape, axis: int) -> int:
    """Return a size that the shape of a variable depends on."""
    if shape.ndims is None or shape[axis].value is None:
        raise ValueError(f"the size of axis {axis} must be known, but the input's shape is {shape}")
    return int(shape[axis])


# What an assignment could not change: no layer reads the first, and only `build` the others.
_NOT_ATTRIBUTES = {
    "training": "it is an argument of each call, as in layer(x, training=True)",
    "requires_grad": "write layer.trainable = False",
}
_FOR_BUILD = re.compile(
    r"(num_)?(units|heads)|filters|kernel_size|groups|depth_multiplier|use_bias|center|scale|dtype"
    r"|axis|dropout|num_proj|\w+_dim|(?!activity)\w+_(initializer|regularizer|constraint)"
)


def check_assignment(layer: "Layer", name: str, value: object) -> None:
    """Refuse an assignment to an attribute that would not do what it says."""
    old, problem = vars(layer).get(name, value), ""
    is_late = old is not value and vars(layer).get("built") and _FOR_BUILD.fullmatch(name)
    if isinstance(old, Variable) and old in layer._own.weights and old is not value:
        if isinstance(value, Variable) or value is None:
            if sum(x is old for x in vars(layer).values()) == 1:
                del layer._own.weights[old]
        elif not layer_call.get():  # A call may put a tensor there that it computes from it.
            problem = f"that would hide a variable; write layer.{name}.assign(value)"
    elif (is_late or name in _NOT_ATTRIBUTES) and not is_users_attribute(type(layer), name):
        problem = _NOT_ATTRIBUTES.get(name, "the layer is built already; make another")
    if problem and current_mode().store.checks_layers:
        raise blame(f"`{name}` of {type(layer).__name__}", AttributeError(problem))
