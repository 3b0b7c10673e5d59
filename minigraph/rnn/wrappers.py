"""Cells that are made of other cells."""

from collections.abc import Sequence
from typing import Any

from minigraph import nest
from minigraph.core.dtypes import DTypeLike
from minigraph.core.errors import blame, refuse_unsupported
from minigraph.core.tensor import Operand, ScalarLike, TensorLike
from minigraph.ops.joining import concat, split
from minigraph.ops.random import dropout
from minigraph.rnn.cell import RNNCell, require_cell, require_state_fits
from minigraph.rnn.lstm import LSTMStateTuple
from minigraph.variables.variable_scopes import VariableScope, variable_scope


class MultiRNNCell(RNNCell):
    """A stack of cells, each of which takes the output of the one before.

    The state is a tuple of theirs or, unless `state_is_tuple`, all side by side in one tensor.
    """

    def __init__(self, cells: Sequence[Any], state_is_tuple: bool = True) -> None:
        super().__init__()
        if not isinstance(cells, (list, tuple)):
            raise blame("MultiRNNCell", TypeError(f"needs a list of cells, not {cells!r}"))
        if not cells:
            raise blame("MultiRNNCell", ValueError("needs at least one cell"))
        for cell in cells:
            require_cell("MultiRNNCell", cell)
            if not state_is_tuple and isinstance(cell.state_size, (list, tuple)):
                problem = "a cell's state is a tuple, so the stack needs state_is_tuple=True"
                raise blame("MultiRNNCell", ValueError(problem))
        self.cells, self.state_is_tuple = list(cells), state_is_tuple

    @property
    def state_size(self) -> Any:
        sizes = tuple(cell.state_size for cell in self.cells)
        return sizes if self.state_is_tuple else sum(sizes)

    @property
    def output_size(self) -> Any:
        return self.cells[-1].output_size

    def call(self, inputs: Any, state: Any) -> tuple[Any, Any]:
        require_state_fits("MultiRNNCell", self, state)
        if not self.state_is_tuple:
            state = split(state, [cell.state_size for cell in self.cells], axis=1)
        states = list(state)
        for number, cell in enumerate(self.cells):
            with variable_scope(f"cell_{number}"):
                inputs, states[number] = cell(inputs, states[number])
        return inputs, tuple(states) if self.state_is_tuple else concat(states, 1)


class DropoutWrapper(RNNCell):
    """A cell with dropout on its input, output or state, and new masks in each time step.

    An LSTM's memory `c` is never dropped. The variables keep the names that `cell` gives them.
    """

    has_variables = False
    setting_names = ("input_keep_prob", "output_keep_prob", "state_keep_prob")

    def __init__(
        self,
        cell: Any,
        input_keep_prob: ScalarLike = 1.0,
        output_keep_prob: ScalarLike = 1.0,
        state_keep_prob: ScalarLike = 1.0,
        variational_recurrent: bool = False,
        input_size: Any = None,
        dtype: DTypeLike | None = None,
        seed: int | None = None,
        dropout_state_filter_visitor: Any = None,
    ) -> None:
        refuse_unsupported(
            "DropoutWrapper",
            variational_recurrent=variational_recurrent,
            dropout_state_filter_visitor=dropout_state_filter_visitor,
        )
        require_cell("DropoutWrapper", cell)
        super().__init__(dtype=dtype)
        self.wrapped_cell, self.seed = cell, seed
        self.input_keep_prob = _read_probability("input_keep_prob", input_keep_prob)
        self.output_keep_prob = _read_probability("output_keep_prob", output_keep_prob)
        self.state_keep_prob = _read_probability("state_keep_prob", state_keep_prob)

    @property
    def state_size(self) -> Any:
        return self.wrapped_cell.state_size

    @property
    def output_size(self) -> Any:
        return self.wrapped_cell.output_size

    def zero_state(self, batch_size: TensorLike, dtype: DTypeLike) -> Any:
        return self.wrapped_cell.zero_state(batch_size, dtype)

    def __call__(  # type: ignore[override]
        self, inputs: TensorLike, state: Any, scope: str | VariableScope | None = None
    ) -> Any:
        inputs = self._drop(inputs, self.input_keep_prob)
        output, state = self.wrapped_cell(inputs, state, *([] if scope is None else [scope]))
        return self._drop(output, self.output_keep_prob), self._drop_state(state)

    def _drop(self, tensors: Any, keep: ScalarLike) -> Any:
        if not isinstance(keep, Operand) and keep == 1:
            return tensors
        return nest.map_structure(lambda x: dropout(x, keep, seed=self.seed), tensors)

    def _drop_state(self, state: Any) -> Any:
        if isinstance(state, LSTMStateTuple):
            return LSTMStateTuple(state.c, self._drop_state(state.h))
        if isinstance(state, (list, tuple)):
            return getattr(state, "_make", type(state))(map(self._drop_state, state))
        return self._drop(state, self.state_keep_prob)


def _read_probability(argument: str, keep: ScalarLike) -> ScalarLike:
    if not isinstance(keep, Operand) and not 0 < keep <= 1:
        raise blame("DropoutWrapper", ValueError(f"`{argument}` must be in (0, 1], not {keep}"))
    return keep
