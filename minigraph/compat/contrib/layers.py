"""`contrib.layers`: slim's layers, under their other name."""

from collections.abc import Iterable

import minigraph as mg
from minigraph.compat.contrib.videos import avg_pool3d, conv3d, convolution3d, max_pool3d
from minigraph.compat.slim import (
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
from minigraph.core.errors import blame
from minigraph.core.mode import current_mode
from minigraph.variables.regularizers import Regularizer

__all__ = [
    "apply_regularization", "avg_pool2d", "avg_pool3d", "batch_norm", "conv2d", "conv2d_transpose",
    "conv3d", "convolution2d", "convolution2d_transpose", "convolution3d", "dropout", "flatten",
    "fully_connected", "group_norm", "instance_norm", "l1_l2_regularizer", "l1_regularizer",
    "l2_regularizer", "layer_norm", "max_pool2d", "max_pool3d", "one_hot_encoding", "repeat",
    "separable_conv2d", "separable_convolution2d", "softmax", "stack",
    "variance_scaling_initializer", "xavier_initializer", "xavier_initializer_conv2d",
]  # fmt: skip

convolution2d, convolution2d_transpose = conv2d, conv2d_transpose
xavier_initializer_conv2d = xavier_initializer
separable_convolution2d = separable_conv2d


def variance_scaling_initializer(
    factor: float = 2.0,
    mode: str = "FAN_IN",
    uniform: bool = False,
    seed: int | None = None,
    dtype: mg.DTypeLike = mg.float32,
) -> mg.initializers.Initializer:
    """He's initializer, by default: draw with the variance `factor / fan`."""
    distribution = "uniform" if uniform else "truncated_normal"
    return mg.variance_scaling_initializer(factor, mode.lower(), distribution, seed, dtype)


def apply_regularization(
    regularizer: Regularizer, weights_list: Iterable[mg.Variable | mg.Tensor] | None = None
) -> mg.Tensor:
    """Return the sum of the weights' penalties, which also joins the regularization losses.

    The weights default to the collection "weights".
    """
    if not (weights := list(weights_list or mg.get_collection("weights"))):
        raise blame("apply_regularization", ValueError("there are no weights; pass a list of them"))
    penalties = [penalty for each in weights if (penalty := regularizer(each)) is not None]
    if any(penalty.shape.ndims for penalty in penalties):
        raise blame("apply_regularization", ValueError("the regularizer must return a scalar"))
    total = mg.add_n(penalties) if penalties else mg.constant(0.0)
    current_mode().store.add_step_result(mg.GraphKeys.REGULARIZATION_LOSSES, total)
    return total
