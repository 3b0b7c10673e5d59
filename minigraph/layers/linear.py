"""The dense layer, the part of it that convolutions share, and the embedding."""

from typing import Unpack

from minigraph.core.errors import InvalidArgumentError, advise, blame, refuse_unsupported
from minigraph.core.mode import refuse_mistake
from minigraph.core.tensor import Tensor
from minigraph.core.tensor_shape import ShapeLike, TensorShape
from minigraph.layers import arguments
from minigraph.layers.arguments import ActivationOrName, InitializerOrName, KernelOptions
from minigraph.layers.base import Layer
from minigraph.ops.activations import bias_add
from minigraph.ops.gathering import gather
from minigraph.ops.matmul import matmul
from minigraph.variables.constraints import Constraint
from minigraph.variables.initializers import zeros_initializer
from minigraph.variables.regularizers import Regularizer

ZEROS = zeros_initializer()


class KernelLayer(Layer):
    """`activation(linear(inputs, kernel) + bias)`, for some linear map that a subclass gives."""

    needs_floats = is_plain_call = True
    activation: arguments.Activation | None
    use_bias: bool
    kernel_initializer: InitializerOrName | None

    def add_kernel_and_bias(self, kernel_shape: ShapeLike, outputs: int | list[int]) -> None:
        if not self.built and any(vars(self).get(x) is not None for x in ("kernel", "bias")):
            refuse_mistake(self.name, "its first call makes its weights; assign yours after that")
        self.kernel = self._add_as_set("kernel", kernel_shape)
        self.add_bias(outputs)

    def add_bias(self, outputs: int | list[int]) -> None:
        sizes = outputs if isinstance(outputs, list) else [outputs]
        self.bias = self._add_as_set("bias", sizes) if self.use_bias else None
        self.built = True

    def bias_and_activate(self, x: Tensor, data_format: str | None = None) -> Tensor:
        x = x if self.bias is None else bias_add(x, self.bias, data_format)
        return x if self.activation is None else self.activation(x)


class Dense(KernelLayer):
    """`activation(inputs @ kernel + bias)`, along the last axis.

    >>> dense = mg.layers.Dense(3, activation="relu")
    >>> print(dense(mg.zeros([8, 4])).shape, dense.kernel.shape)
    (8, 3) (4, 3)
    """

    def __init__(
        self,
        units: int,
        activation: ActivationOrName | None = None,
        use_bias: bool = True,
        kernel_initializer: InitializerOrName | None = None,
        bias_initializer: InitializerOrName | None = ZEROS,
        kernel_regularizer: Regularizer | None = None,
        bias_regularizer: Regularizer | None = None,
        activity_regularizer: Regularizer | None = None,
        kernel_constraint: Constraint | None = None,
        bias_constraint: Constraint | None = None,
        trainable: bool = True,
        name: str | None = None,
        **kwargs: Unpack[KernelOptions],
    ) -> None:
        super().__init__(trainable, name, activity_regularizer=activity_regularizer, **kwargs)
        self.activation = arguments.read_activation(type(self).__name__, activation)
        self.use_bias = use_bias
        self.kernel_initializer, self.bias_initializer = kernel_initializer, bias_initializer
        self.kernel_regularizer, self.bias_regularizer = kernel_regularizer, bias_regularizer
        self.kernel_constraint, self.bias_constraint = kernel_constraint, bias_constraint
        self.units = arguments.read_count("Dense", "units", units)

    def build(self, input_shape: ShapeLike) -> None:
        input_shape = TensorShape(input_shape)
        if input_shape.ndims in (0, 1):
            raise ValueError(
                f"needs a batch of vectors, but the input has the shape {input_shape}. Write "
                "x[None] for one example, or x[:, None] for examples of one number each"
            )
        self.add_kernel_and_bias([arguments.known_size(input_shape, -1), self.units], self.units)

    def call(self, inputs: Tensor) -> Tensor:
        try:
            product = matmul(inputs, self.kernel)
        except (TypeError, ValueError) as error:
            features, dtype = self.kernel.shape[0], self.kernel.dtype
            if getattr(inputs, "dtype", None) is not dtype or inputs.shape[-1:] != [features]:
                built = f"The layer {self.name!r} was built for {features} features of {dtype}"
                advise(error, f"{built}, by its first call. For other inputs, make another layer")
            raise
        return self.bias_and_activate(product)


class Embedding(Layer):
    """`embeddings[inputs]`, from a table of the shape `[input_dim, output_dim]`.

    It turns integers, such as the numbers of words, into vectors. An index outside `[0, input_dim)`
    is an error. The gradient holds only the rows that were used.
    """

    is_plain_call = True

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        embeddings_initializer: InitializerOrName | None = "uniform",
        embeddings_regularizer: Regularizer | None = None,
        activity_regularizer: Regularizer | None = None,
        embeddings_constraint: Constraint | None = None,
        mask_zero: bool = False,
        input_length: int | None = None,
        trainable: bool = True,
        name: str | None = None,
        **kwargs: Unpack[KernelOptions],
    ) -> None:
        kwargs["dtype"] = kwargs.get("dtype") or "float32"  # The inputs' dtype says nothing.
        super().__init__(trainable, name, activity_regularizer=activity_regularizer, **kwargs)
        refuse_unsupported("Embedding", mask_zero=mask_zero, input_length=input_length)
        self.input_dim = arguments.read_count("Embedding", "input_dim", input_dim)
        self.output_dim = arguments.read_count("Embedding", "output_dim", output_dim)
        self.embeddings_initializer = embeddings_initializer
        self.embeddings_regularizer = embeddings_regularizer
        self.embeddings_constraint = embeddings_constraint

    def build(self, input_shape: ShapeLike) -> None:
        table_shape = [self.input_dim, self.output_dim]
        self.embeddings = self._add_as_set("embeddings", table_shape)
        self.built = True

    def call(self, inputs: Tensor) -> Tensor:
        if not inputs.dtype.is_integer:
            problem = f"needs integer indices, but got {inputs.dtype}; try cast()"
            raise blame(f"Embedding {self.name!r}", TypeError(problem))
        try:
            return gather(self.embeddings, inputs, name="embedding_lookup")
        except InvalidArgumentError as error:  # A graph's error has the layer in the node's name.
            error.args = (f"Embedding {self.name!r}: {error}",)
            raise
