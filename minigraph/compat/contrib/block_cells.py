"""Cells that TensorFlow has a second time, as one kernel. Here they are the ordinary cells."""

from minigraph import DTypeLike, Tensor, stop_gradient
from minigraph.rnn import LSTMCell
from minigraph.variables.variable_scopes import Reuse


class LSTMBlockCell(LSTMCell):
    """An `LSTMCell` with fewer options, and the same variables. A negative clip is none."""

    def __init__(
        self,
        num_units: int,
        forget_bias: float = 1.0,
        cell_clip: float | None = None,
        use_peephole: bool = False,
        dtype: DTypeLike | None = None,
        reuse: Reuse = None,
        name: str | None = "lstm_cell",
    ) -> None:
        clip = cell_clip if cell_clip is not None and cell_clip > 0 else None
        super().__init__(
            num_units, use_peephole, clip, forget_bias=forget_bias, reuse=reuse, name=name,
            dtype=dtype,
        )  # fmt: skip

    def _clip_cell(self, c: Tensor) -> Tensor:
        """The gradient of TensorFlow's kernel passes through the clip as if there were none."""
        if self.cell_clip is None:
            return c
        return stop_gradient(super()._clip_cell(c)) + (c - stop_gradient(c))
