"""Long short-term memory: a cell that keeps a memory `c` beside its last output `h`."""

from typing import Any, NamedTuple

from minigraph.core.dtypes import DType, DTypeLike
from minigraph.core.errors import refuse_unsupported
from minigraph.core.tensor import Tensor
from minigraph.layers.arguments import ActivationOrName, InitializerOrName, read_count
from minigraph.ops.clipping import clip_by_value
from minigraph.ops.joining import concat, split
from minigraph.ops.matmul import matmul
from minigraph.ops.unary import sigmoid, tanh
from minigraph.rnn.cell import UnitCell, affine, require_state_fits
from minigraph.rnn.whole_sequence import run_lstm
from minigraph.variables.variable_scopes import Reuse


class LSTMStateTuple(NamedTuple):
    """The memory and the last output: as tensors, as a session's arrays, or as sizes."""

    c: Any
    h: Any

    @property
    def dtype(self) -> DType:
        return self.c.dtype


class LSTMCell(UnitCell):
    """An LSTM, with the peepholes, clipping and projection of Sak et al. (2014) as options.

        write, candidate, forget, read = [inputs, h] @ kernel + bias
        c = sigmoid(forget + forget_bias) * c + sigmoid(write) * activation(candidate)
        h = sigmoid(read) * activation(c)

    Peepholes add a multiple of `c` to each gate. With `num_proj`, `h` is projected to that size.
    Unless `state_is_tuple`, the state is `c` and `h` side by side in one tensor.
    """

    setting_names = ("forget_bias", "cell_clip", "proj_clip")

    def __init__(
        self,
        num_units: int,
        use_peepholes: bool = False,
        cell_clip: float | None = None,
        initializer: InitializerOrName | None = None,
        num_proj: int | None = None,
        proj_clip: float | None = None,
        num_unit_shards: int | None = None,
        num_proj_shards: int | None = None,
        forget_bias: float = 1.0,
        state_is_tuple: bool = True,
        activation: ActivationOrName | None = None,
        reuse: Reuse = None,
        name: str | None = None,
        dtype: DTypeLike | None = None,
        **kwargs: Any,
    ) -> None:
        refuse_unsupported(
            "LSTMCell", num_unit_shards=num_unit_shards, num_proj_shards=num_proj_shards
        )
        super().__init__(num_units, activation, reuse, name, dtype, **kwargs)
        self.num_proj = read_count("LSTMCell", "num_proj", num_proj or 0)
        self.use_peepholes, self.cell_clip, self.proj_clip = use_peepholes, cell_clip, proj_clip
        self.initializer, self.forget_bias = initializer, forget_bias
        self.state_is_tuple = state_is_tuple

    @property
    def state_size(self) -> Any:
        sizes = LSTMStateTuple(self.num_units, self.output_size)
        return sizes if self.state_is_tuple else sum(sizes)

    @property
    def output_size(self) -> int:
        return self.num_proj or self.num_units

    def build(self, input_shape: Any) -> None:
        units, initializer = self.num_units, self.initializer
        self.kernel, self.bias = self.add_affine("", input_shape, 4 * units, initializer)
        self.peepholes = {
            gate: self.add_weight(f"w_{gate}_diag", [units], initializer=initializer)
            for gate in ("f", "i", "o")  # TensorFlow's letters for forget, write and read.
            if self.use_peepholes
        }
        if self.num_proj:
            self.projection = self.add_weight(
                "projection/kernel", [units, self.num_proj], initializer=initializer
            )

    @property
    def is_plain(self) -> bool:
        """Does it compute just what `ops/lstm.py` does?"""
        options = self.use_peepholes, self.num_proj, self.activity_regularizer
        return (
            type(self) in (LSTMCell, BasicLSTMCell)
            and not (any(options) or "call" in vars(self))
            and (self.activation, self.cell_clip, self.state_is_tuple) == (tanh, None, True)
            and isinstance(self.forget_bias, (int, float))
        )

    def call(self, inputs: Tensor, state: Any, *, sequence: Any = None) -> tuple[Tensor, Any]:
        """`dynamic_rnn` may give a plain cell the whole `sequence`, and its mask, at once."""
        require_state_fits(type(self).__name__, self, state)
        if sequence == []:  # It only wants the cell built.
            return inputs, state
        if sequence:
            outputs, *last = run_lstm(self, *state, *sequence)
            return outputs, LSTMStateTuple(*last)
        c, h = state if self.state_is_tuple else split(state, [self.num_units, -1], axis=1)
        write, candidate, forget, read = split(affine(inputs, h, self.kernel, self.bias), 4, axis=1)
        kept = self._gate("f", forget + self.forget_bias, c) * c
        c = self._clip_cell(kept + self._gate("i", write, c) * self.activation(candidate))
        h = self._gate("o", read, c) * self.activation(c)
        if self.num_proj:
            h = _clip(matmul(h, self.projection), self.proj_clip)
        return h, LSTMStateTuple(c, h) if self.state_is_tuple else concat([c, h], 1)

    def _clip_cell(self, c: Tensor) -> Tensor:
        return _clip(c, self.cell_clip)

    def _gate(self, letter: str, logits: Tensor, c: Tensor) -> Tensor:
        return sigmoid(logits + self.peepholes[letter] * c if self.peepholes else logits)


class BasicLSTMCell(LSTMCell):
    """An `LSTMCell` without the options."""

    def __init__(
        self,
        num_units: int,
        forget_bias: float = 1.0,
        state_is_tuple: bool = True,
        activation: ActivationOrName | None = None,
        reuse: Reuse = None,
        name: str | None = None,
        dtype: DTypeLike | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            num_units,
            forget_bias=forget_bias,
            state_is_tuple=state_is_tuple,
            activation=activation,
            reuse=reuse,
            name=name,
            dtype=dtype,
            **kwargs,
        )


def _clip(x: Tensor, limit: float | None) -> Tensor:
    return x if limit is None else clip_by_value(x, -limit, limit)
