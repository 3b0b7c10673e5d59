"""Layers, as classes and as functions."""

import typing as _typing

# fmt: off
from minigraph.core import namespaces as _namespaces
from minigraph.layers.base import Layer
from minigraph.layers.linear import Dense, Embedding
from minigraph.layers.normalization import (
    BatchNormalization, GroupNormalization, LayerNormalization, RMSNormalization,
)
from minigraph.layers.sequential import Sequential
from minigraph.layers.stateless import (
    AveragePooling2D, Dropout, Flatten, GlobalAveragePooling2D, MaxPooling2D, UpSampling2D,
)

if _typing.TYPE_CHECKING:
    from minigraph.layers.attention import MultiHeadAttention
    from minigraph.layers.convolution import (
        Conv1D, Conv2D, Conv2DTranspose, DepthwiseConv2D, SeparableConv2D,
    )
    from minigraph.layers.functional import (
        average_pooling2d, batch_normalization, conv1d, conv2d, conv2d_transpose, dense, dropout,
        flatten, max_pooling2d, separable_conv2d,
    )
else:
    __getattr__, __dir__ = _namespaces.on_first_use(__name__, {
        ".layers.attention": "MultiHeadAttention",
        ".layers.convolution": "Conv1D Conv2D Conv2DTranspose DepthwiseConv2D SeparableConv2D",
        ".layers.functional": "average_pooling2d batch_normalization conv1d conv2d "
            "conv2d_transpose dense dropout flatten max_pooling2d separable_conv2d",
    })

__all__ = [
    "AveragePooling2D", "BatchNormalization", "Conv1D", "Conv2D", "Conv2DTranspose", "Dense",
    "DepthwiseConv2D", "Dropout", "Embedding", "Flatten", "GlobalAveragePooling2D",
    "GroupNormalization", "Layer", "LayerNormalization", "MaxPooling2D", "MultiHeadAttention",
    "RMSNormalization", "SeparableConv2D", "Sequential", "UpSampling2D", "average_pooling2d",
    "batch_normalization", "conv1d", "conv2d", "conv2d_transpose", "dense", "dropout", "flatten",
    "max_pooling2d", "separable_conv2d",
]
