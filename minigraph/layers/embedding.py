"""The layer that turns integers, such as the numbers of words, into vectors."""

from typing import Any, Unpack

from minigraph.core.errors import InvalidArgumentError, blame, refuse_unsupported
from minigraph.core.tensor import Tensor
from minigraph.layers.arguments import InitializerOrName, KernelOptions, read_count
from minigraph.layers.base import Layer
from minigraph.ops.gathering import gather
from minigraph.variables.constraints import Constraint
from minigraph.variables.regularizers import Regularizer


class Embedding(Layer):
    """`embeddings[inputs]`, from a table of the shape `[input_dim, output_dim]`.

    An index outside `[0, input_dim)` is an error. The gradient holds only the rows that were used.
    """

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
        self.input_dim = read_count("Embedding", "input_dim", input_dim)
        self.output_dim = read_count("Embedding", "output_dim", output_dim)
        self.embeddings_initializer = embeddings_initializer
        self.embeddings_regularizer = embeddings_regularizer
        self.embeddings_constraint = embeddings_constraint

    def build(self, input_shape: Any) -> None:
        self.embeddings = self.add_weight(
            "embeddings",
            [self.input_dim, self.output_dim],
            initializer=self.embeddings_initializer,
            regularizer=self.embeddings_regularizer,
            constraint=self.embeddings_constraint,
        )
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
