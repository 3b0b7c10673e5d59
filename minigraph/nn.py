"""The ops of neural networks."""

import typing as _typing

# fmt: off
from minigraph.core import namespaces as _namespaces
from minigraph.ops.activations import (
    bias_add, elu, gelu, leaky_relu, log_softmax, relu, relu6, scaled_dot_product_attention, selu,
    silu, softmax, softplus, softsign,
)
from minigraph.ops.convolution import (
    conv1d, conv2d, conv2d_transpose, depthwise_conv2d, separable_conv2d,
)
from minigraph.ops.cross_entropy import (
    sigmoid_cross_entropy_with_logits, softmax_cross_entropy_with_logits,
    softmax_cross_entropy_with_logits_v2, sparse_softmax_cross_entropy_with_logits,
    weighted_cross_entropy_with_logits,
)
from minigraph.ops.normalization import (
    batch_norm, batch_normalization, fused_batch_norm, l2_loss, l2_normalize, layer_norm, moments,
)
from minigraph.ops.pooling import avg_pool, max_pool
from minigraph.ops.random import dropout, log_uniform_candidate_sampler
from minigraph.ops.unary import sigmoid, tanh

if _typing.TYPE_CHECKING:
    from minigraph import rnn as rnn_cell
    from minigraph.layers.lookup import embedding_lookup, nce_loss, sampled_softmax_loss
    from minigraph.ops.sorting import in_top_k, top_k
    from minigraph.rnn import (
        bidirectional_dynamic_rnn, dynamic_rnn, static_bidirectional_rnn, static_rnn,
    )
else:
    __getattr__, __dir__ = _namespaces.on_first_use(__name__, {
        ".layers.lookup": "embedding_lookup nce_loss sampled_softmax_loss",
        ".ops.sorting": "in_top_k top_k",
        ".rnn": "rnn_cell bidirectional_dynamic_rnn dynamic_rnn static_bidirectional_rnn "
            "static_rnn",
    })

swish = silu

__all__ = [
    "avg_pool", "batch_norm", "batch_normalization", "bias_add", "bidirectional_dynamic_rnn",
    "conv1d", "conv2d", "conv2d_transpose", "depthwise_conv2d", "dropout", "dynamic_rnn", "elu",
    "embedding_lookup", "fused_batch_norm", "gelu", "in_top_k", "l2_loss", "l2_normalize",
    "layer_norm", "leaky_relu", "log_softmax", "log_uniform_candidate_sampler", "max_pool",
    "moments", "nce_loss", "relu", "relu6", "rnn_cell", "sampled_softmax_loss",
    "scaled_dot_product_attention", "selu", "separable_conv2d", "sigmoid",
    "sigmoid_cross_entropy_with_logits", "silu", "softmax", "softmax_cross_entropy_with_logits",
    "softmax_cross_entropy_with_logits_v2", "softplus", "softsign",
    "sparse_softmax_cross_entropy_with_logits", "static_bidirectional_rnn", "static_rnn", "swish",
    "tanh", "top_k", "weighted_cross_entropy_with_logits",
]
