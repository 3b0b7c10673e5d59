"""What TensorFlow calls `slim.utils`: small functions for writing a layer in slim's manner."""

from typing import Any

import minigraph as mg
from minigraph import DTypeLike, ShapeLike, TensorLike, TensorShape
from minigraph.compat.slim.conventions import (
    NamedOutputs,
    append_tensor_alias,
    collect_named_outputs,
    convert_collection_to_dict,
    gather_tensors_aliases,
    get_tensor_aliases,
    get_variable_collections,
)
from minigraph.core.annotations import Integers
from minigraph.core.errors import blame
from minigraph.core.tensor import Operand
from minigraph.layers.arguments import known_size
from minigraph.ops.control_flow import Branch
from minigraph.ops.rules import static_ints

__all__ = [
    "NamedOutputs", "append_tensor_alias", "channel_dimension", "collect_named_outputs",
    "constant_value", "convert_collection_to_dict", "gather_tensors_aliases", "get_tensor_aliases",
    "get_variable_collections", "last_dimension", "smart_cond", "two_element_tuple",
]  # fmt: skip


def channel_dimension(shape: ShapeLike, data_format: str, min_rank: int = 1) -> int:
    """Return the size of axis 1 for "channels_first", else of the last. It must be known."""
    shape = TensorShape(shape)
    try:
        if shape.ndims is not None and shape.ndims < min_rank:
            raise ValueError(f"needs a rank of at least {min_rank}, but the shape is {shape}")
        return known_size(shape, 1 if data_format == "channels_first" else -1)
    except ValueError as error:
        raise blame("slim.utils", error) from None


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


def smart_cond(pred: TensorLike, fn1: Branch, fn2: Branch, name: str | None = None) -> Any:
    """Like `cond`, but if `pred` is known now, the other branch is never built."""
    return mg.smart_cond(pred, fn1, fn2, name)
