"""Multi-head attention, after Vaswani and others (2017)."""

import copy
import functools
import math
from typing import Any, Unpack

from minigraph.core import dtypes
from minigraph.core.annotations import Integers
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.errors import blaming, refuse_unsupported
from minigraph.core.tensor import Tensor, TensorLike
from minigraph.core.tensor_shape import ShapeLike, TensorShape
from minigraph.layers import arguments
from minigraph.layers.arguments import InitializerOrName, KernelOptions, known_size, read_positive
from minigraph.layers.base import Inputs, Layer
from minigraph.layers.linear import Dense
from minigraph.layers.stateless import Dropout
from minigraph.ops.activations import attention_weights, check_attention_inputs
from minigraph.ops.identity import at_least_float32, cast
from minigraph.ops.joining import concat
from minigraph.ops.matmul import matmul
from minigraph.ops.rules import static_ints
from minigraph.ops.shapes import expand_dims, reshape, shape, transpose
from minigraph.variables import initializers
from minigraph.variables.constraints import Constraint
from minigraph.variables.regularizers import Regularizer
from minigraph.variables.variable_scopes import get_variable_scope


class _Projection(Dense):
    """A dense layer from the last `axes` axes of its input to several axes of the given `sizes`."""

    axes = 1
    sizes: list[int]

    def build(self, input_shape: ShapeLike) -> None:
        inputs = [known_size(TensorShape(input_shape), axis) for axis in range(-self.axes, 0)]
        self.units = math.prod(self.sizes)
        given = arguments.read_initializer("MultiHeadAttention", self.kernel_initializer)
        given = get_variable_scope().initializer if given is None else given
        given = initializers.glorot_uniform_initializer if given is None else given
        given = given() if isinstance(given, type) else given
        if isinstance(given, initializers.variance_scaling_initializer):
            # The kernel is a matrix, which by its shape would be taken for a convolution's.
            self.kernel_initializer = given = copy.copy(given)
            given.fans = math.prod(inputs), self.units
        self.add_kernel_and_bias(inputs + self.sizes, self.sizes)

    def call(self, inputs: Tensor) -> Tensor:
        known = self.kernel.shape[: self.axes]
        if not inputs.shape[-self.axes :].is_compatible_with(known):
            raise ValueError(f"the {self.name} had the features {known}, but now is {inputs.shape}")
        kernel = reshape(self.kernel, [-1, self.units])
        y = matmul(reshape(inputs, [-1, kernel.shape[0]]), kernel)
        y = reshape(y, concat([shape(inputs)[: -self.axes], self.sizes], 0))
        return y if self.bias is None else y + self.bias


class MultiHeadAttention(Layer):
    """Several attentions side by side, each on its own projections of `[batch, time, features]`.

        head[h] = attention(query @ Wq[:, h], key @ Wk[:, h], value @ Wv[:, h])
        output = sum(head[h] @ Wo[h])

    The four `W` are the kernels of `query_dense`, `key_dense`, `value_dense` and `output_dense`,
    each of which adds a bias too. The output has the query's features, or `output_shape`.
    """

    needs_floats = True

    def __init__(
        self,
        num_heads: int,
        key_dim: int,
        value_dim: int | None = None,
        dropout: float = 0.0,
        use_bias: bool = True,
        output_shape: Integers | None = None,
        attention_axes: None = None,
        kernel_initializer: InitializerOrName | None = "glorot_uniform",
        bias_initializer: InitializerOrName | None = "zeros",
        kernel_regularizer: Regularizer | None = None,
        bias_regularizer: Regularizer | None = None,
        activity_regularizer: Regularizer | None = None,
        kernel_constraint: Constraint | None = None,
        bias_constraint: Constraint | None = None,
        seed: int | None = None,
        trainable: bool = True,
        name: str | None = None,
        **kwargs: Unpack[KernelOptions],
    ) -> None:
        super().__init__(trainable, name, activity_regularizer=activity_regularizer, **kwargs)
        layer = "MultiHeadAttention"
        refuse_unsupported(layer, attention_axes=attention_axes)
        self.num_heads = read_positive(layer, "num_heads", num_heads)
        self.key_dim = read_positive(layer, "key_dim", key_dim)
        value_dim = key_dim if value_dim is None else value_dim
        self.value_dim = read_positive(layer, "value_dim", value_dim)
        sizes = () if output_shape is None else static_ints(layer, "output_shape", output_shape)
        self.output_shape = [read_positive(layer, "output_shape", size) for size in sizes]
        self.dropout, self._dropout = dropout, Dropout(dropout, seed=seed, name="dropout")
        projection = functools.partial(
            _Projection,
            units=0,  # Its `build` finds them from the `sizes`.
            use_bias=use_bias,
            kernel_initializer=kernel_initializer,
            bias_initializer=bias_initializer,
            kernel_regularizer=kernel_regularizer,
            bias_regularizer=bias_regularizer,
            kernel_constraint=kernel_constraint,
            bias_constraint=bias_constraint,
            dtype=self.dtype,
        )
        self.query_dense, self.key_dense = projection(name="query"), projection(name="key")
        self.value_dense = projection(name="value")
        self.output_dense = projection(name="attention_output")

    def __call__(self, query: Inputs, *args: Any, **kwargs: Any) -> Any:  # type: ignore[override]
        """Like any layer's, but the first input may be given as `query=`."""
        return super().__call__(query, *args, **kwargs)

    def build(self, input_shape: ShapeLike) -> None:
        self.query_dense.sizes = self.key_dense.sizes = [self.num_heads, self.key_dim]
        self.value_dense.sizes, self.output_dense.axes = [self.num_heads, self.value_dim], 2
        self.output_dense.sizes = self.output_shape or [known_size(TensorShape(input_shape), -1)]
        self._dropout.rate, self.built = self.dropout, True

    def call(
        self,
        query: Tensor,
        value: TensorLike,
        key: TensorLike | None = None,
        attention_mask: TensorLike | None = None,
        use_causal_mask: bool = False,
        return_attention_scores: bool = False,
        training: TensorLike = False,
    ) -> Any:
        """Return the output and, if asked for, the weights `[batch, heads, queries, keys]`.

        `key` defaults to `value`. `attention_mask` is true where a query may attend to a key. It
        broadcasts to `[batch, queries, keys]`, or has an axis for the heads too.
        """
        value = convert_to_tensor(value, preferred_dtype=query.dtype)
        key = value if key is None else convert_to_tensor(key, preferred_dtype=query.dtype)
        with blaming(f"MultiHeadAttention {self.name!r}"):
            if {x.shape.ndims for x in (query, key, value)} not in ({2}, {3}):
                shapes = f"{query.shape}, {value.shape} and {key.shape}"
                raise ValueError(f"needs [batch, time, features], but the inputs have {shapes}")
            q = _swap_time_and_heads(self.query_dense(query))
            k = _swap_time_and_heads(self.key_dense(key))
            v = _swap_time_and_heads(self.value_dense(value))
            check_attention_inputs(q, k, v)
            weights = attention_weights(q, k, _for_all_heads(attention_mask, q), use_causal_mask)
        kept = self._dropout(weights, training=training) if self.dropout else weights
        heads = cast(matmul(kept, at_least_float32(v)), v.dtype)
        output = self.output_dense(_swap_time_and_heads(heads))
        return (output, cast(weights, v.dtype)) if return_attention_scores else output


def _swap_time_and_heads(x: Tensor) -> Tensor:
    return transpose(x, [0, 2, 1, 3] if len(x.shape) == 4 else [1, 0, 2])


def _for_all_heads(value: TensorLike | None, q: Tensor) -> Tensor | None:
    if value is None:
        return None
    mask = convert_to_tensor(value)
    if mask.dtype.is_floating:  # A zero would mean "hide" to Keras, and "attend" to PyTorch.
        raise TypeError(f"`attention_mask` holds booleans, not {mask.dtype}; try cast()")
    if mask.shape.ndims is None:
        raise ValueError("the mask's rank must be known; give its placeholder a shape")
    mask = cast(mask, dtypes.bool)
    return expand_dims(mask, 1) if (len(mask.shape), len(q.shape)) == (3, 4) else mask
