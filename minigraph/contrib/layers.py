"""`contrib.layers`: slim's layers, under their other name."""

from minigraph.core import dtypes
from minigraph.core.dtypes import DTypeLike
from minigraph.slim import (
    avg_pool2d,
    batch_norm,
    conv2d,
    conv2d_transpose,
    dropout,
    flatten,
    fully_connected,
    group_norm,
    instance_norm,
    l1_l2_regularizer,
    l1_regularizer,
    l2_regularizer,
    layer_norm,
    max_pool2d,
    one_hot_encoding,
    repeat,
    separable_conv2d,
    softmax,
    stack,
    xavier_initializer,
)
from minigraph.variables import initializers

__all__ = [
    "avg_pool2d", "batch_norm", "conv2d", "conv2d_transpose", "convolution2d",
    "convolution2d_transpose", "dropout", "flatten", "fully_connected", "group_norm",
    "instance_norm", "l1_l2_regularizer", "l1_regularizer", "l2_regularizer", "layer_norm",
    "max_pool2d", "one_hot_encoding", "repeat", "separable_conv2d", "separable_convolution2d",
    "softmax", "stack", "variance_scaling_initializer", "xavier_initializer",
    "xavier_initializer_conv2d",
]  # fmt: skip

convolution2d, convolution2d_transpose = conv2d, conv2d_transpose
xavier_initializer_conv2d = xavier_initializer
separable_convolution2d = separable_conv2d


def variance_scaling_initializer(
    factor: float = 2.0,
    mode: str = "FAN_IN",
    uniform: bool = False,
    seed: int | None = None,
    dtype: DTypeLike = dtypes.float32,
) -> initializers.Initializer:
    """He's initializer, by default: draw with the variance `factor / fan`."""
    distribution = "uniform" if uniform else "truncated_normal"
    return initializers.variance_scaling_initializer(
        factor, mode.lower(), distribution, seed, dtype
    )
