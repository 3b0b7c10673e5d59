"""The cells whose state is simply their last output."""

from typing import Any

from minigraph.core.dtypes import DTypeLike
from minigraph.core.tensor import Tensor, TensorLike
from minigraph.layers.arguments import ActivationOrName, InitializerOrName
from minigraph.ops.joining import split
from minigraph.ops.unary import sigmoid
from minigraph.rnn.cell import UnitCell, affine
from minigraph.variables.variable_scopes import Reuse


class BasicRNNCell(UnitCell):
    """`state = activation([inputs, state] @ kernel + bias)`, by default with tanh."""

    def build(self, input_shape: Any) -> None:
        self.kernel, self.bias = self.add_affine("", input_shape, self.num_units)

    def call(self, inputs: Tensor, state: TensorLike) -> tuple[Tensor, Tensor]:
        state = self.activation(affine(inputs, state, self.kernel, self.bias))
        return state, state


class GRUCell(UnitCell):
    """The gated recurrent unit of Cho et al. (2014).

    reset, update = sigmoid([inputs, state] @ gates/kernel + gates/bias)
    candidate = activation([inputs, reset * state] @ candidate/kernel + candidate/bias)
    state = update * state + (1 - update) * candidate
    """

    def __init__(
        self,
        num_units: int,
        activation: ActivationOrName | None = None,
        reuse: Reuse = None,
        kernel_initializer: InitializerOrName | None = None,
        bias_initializer: InitializerOrName | None = None,
        name: str | None = None,
        dtype: DTypeLike | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(num_units, activation, reuse, name, dtype, **kwargs)
        self.kernel_initializer, self.bias_initializer = kernel_initializer, bias_initializer

    def build(self, input_shape: Any) -> None:
        kernel, bias = self.kernel_initializer, self.bias_initializer
        # Gates that start mostly open let the untrained cell remember.
        self.gate_kernel, self.gate_bias = self.add_affine(
            "gates/", input_shape, 2 * self.num_units, kernel, "ones" if bias is None else bias
        )
        self.candidate_kernel, self.candidate_bias = self.add_affine(
            "candidate/", input_shape, self.num_units, kernel, "zeros" if bias is None else bias
        )

    def call(self, inputs: Tensor, state: TensorLike) -> tuple[Tensor, Tensor]:
        gates = sigmoid(affine(inputs, state, self.gate_kernel, self.gate_bias))
        reset, update = split(gates, 2, axis=1)
        candidate = affine(inputs, reset * state, self.candidate_kernel, self.candidate_bias)
        state = update * state + (1 - update) * self.activation(candidate)
        return state, state
