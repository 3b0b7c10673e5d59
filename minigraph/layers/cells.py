"""Recurrent cells: layers that compute one time step, `output, state = cell(inputs, state)`."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Unpack

import numpy as np

from minigraph import nest
from minigraph.core.dtypes import DType, DTypeLike
from minigraph.core.errors import blame, refuse_unsupported
from minigraph.core.scopes import name_scope
from minigraph.core.spec import Size
from minigraph.core.tensor import Operand, ScalarLike, Tensor, TensorLike
from minigraph.core.tensor_shape import ShapeLike, TensorShape, as_shape
from minigraph.layers import arguments, calling
from minigraph.layers.arguments import ActivationOrName, CellOptions, InitializerOrName
from minigraph.layers.base import Inputs, Layer
from minigraph.ops.activations import bias_add
from minigraph.ops.clipping import clip_by_value
from minigraph.ops.constants import zeros
from minigraph.ops.identity import identity
from minigraph.ops.joining import concat, split
from minigraph.ops.lstm import run_lstm
from minigraph.ops.matmul import matmul
from minigraph.ops.random import dropout
from minigraph.ops.unary import sigmoid, tanh
from minigraph.variables.variable import Variable
from minigraph.variables.variable_scopes import Reuse, VariableScope, variable_scope

_overridable: Any = property  # So a checker lets a subclass put a plain number in its place.


class RNNCell(Layer):
    """Subclass it: give `state_size` and `output_size`, and `call(inputs, state)`.

    A size leaves out the batch axis. It is an integer, a `TensorShape`, or a nest of those.
    """

    _runs_at_once = False  # If so, `call` takes the whole `sequence`: see `run_at_once`.

    @_overridable
    def state_size(self) -> Any:
        raise blame(type(self).__name__, NotImplementedError("a cell must define `state_size`"))

    @_overridable
    def output_size(self) -> Any:
        raise blame(type(self).__name__, NotImplementedError("a cell must define `output_size`"))

    def __call__(  # type: ignore[override]
        self, inputs: Inputs, state: Inputs, scope: str | VariableScope | None = None
    ) -> Any:
        """Return the output and the next state. The first call makes the variables."""
        return super().__call__(inputs, state, scope=scope)

    def zero_state(self, batch_size: TensorLike, dtype: DTypeLike) -> Any:
        """Return zeros, nested as `state_size` is. A session may feed other values for them."""

        def zeros_of(size: ShapeLike) -> Tensor:
            state = zeros([batch_size, *sizes_of(size)], dtype)
            state.set_shape([None, *sizes_of(size)])  # Even if the rank of `batch_size` is unknown.
            return state

        with name_scope(f"{type(self).__name__}ZeroState", values=[batch_size]):
            return nest.map_structure(zeros_of, self.state_size)


def sizes_of(size: ShapeLike) -> tuple[Size, ...]:
    """Return one leaf of a `state_size` or an `output_size` as a tuple."""
    return as_shape(size) or ()


def require_cell(subject: str, cell: RNNCell) -> None:
    """Raise unless `cell` can serve as one. It need not be an `RNNCell`."""
    if isinstance(cell, type) or not (callable(cell) and hasattr(cell, "state_size")):
        raise blame(subject, TypeError(f"needs a cell, such as GRUCell(32), not {cell!r}"))


def require_state_fits(subject: str, cell: RNNCell, state: Inputs) -> None:
    """Raise unless `state` is nested as the cell's `state_size` is."""
    expected, given = nest.outline(cell.state_size), nest.outline(state)
    if given != expected:
        problem = f"the state must be nested as {expected}, like zero_state(), not as {given}"
        raise blame(subject, ValueError(problem))


def run_at_once(cell: RNNCell, features: int, state: Inputs, sequence: Sequence[Tensor]) -> Any:
    """Give a cell its inputs for all time steps, and their mask if any. With neither, build it."""
    no_rows = zeros([0, features], nest.flatten(state)[0].dtype)
    return Layer.__call__(cell, no_rows, state, sequence=sequence)


# The built-in cells


class UnitCell(RNNCell):
    """What the built-in cells share: `num_units` units that see the input beside a state."""

    needs_floats = True

    def __init__(
        self,
        num_units: int,
        activation: ActivationOrName | None = None,
        reuse: Reuse = None,
        name: str | None = None,
        dtype: DTypeLike | None = None,
        **kwargs: Unpack[CellOptions],
    ) -> None:
        super().__init__(name=name, dtype=dtype, _reuse=reuse, **kwargs)
        self.num_units = arguments.read_count(type(self).__name__, "num_units", num_units)
        activation = arguments.read_activation(type(self).__name__, activation or "tanh")
        self.activation = activation or identity

    @_overridable
    def output_size(self) -> int:
        return self.num_units

    @_overridable
    def state_size(self) -> Any:
        return self.num_units

    def add_affine(
        self,
        prefix: str,
        input_shape: TensorShape,
        width: int,
        kernel_initializer: InitializerOrName | None = None,
        bias_initializer: InitializerOrName | None = "zeros",
    ) -> tuple[Variable, Variable]:
        """Make the kernel and the bias with which `_affine` gives `width` columns."""
        if not isinstance(input_shape, TensorShape) or input_shape.ndims != 2:
            raise ValueError(f"needs inputs of the shape [batch, features], not {input_shape}")
        rows = arguments.known_size(input_shape, 1) + self.output_size
        return (
            self.add_weight(f"{prefix}kernel", [rows, width], initializer=kernel_initializer),
            self.add_weight(f"{prefix}bias", [width], initializer=bias_initializer),
        )


def _affine(inputs: Tensor, hidden: TensorLike, kernel: Variable, bias: Variable) -> Tensor:
    """Return `[inputs, hidden] @ kernel + bias`."""
    return bias_add(matmul(concat([inputs, hidden], 1), kernel), bias)


class BasicRNNCell(UnitCell):
    """`state = activation([inputs, state] @ kernel + bias)`, by default with tanh."""

    def build(self, input_shape: TensorShape) -> None:
        self.kernel, self.bias = self.add_affine("", input_shape, self.num_units)

    def call(self, inputs: Tensor, state: TensorLike) -> tuple[Tensor, Tensor]:
        state = self.activation(_affine(inputs, state, self.kernel, self.bias))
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
        **kwargs: Unpack[CellOptions],
    ) -> None:
        super().__init__(num_units, activation, reuse, name, dtype, **kwargs)
        self.kernel_initializer, self.bias_initializer = kernel_initializer, bias_initializer

    def build(self, input_shape: TensorShape) -> None:
        kernel, bias = self.kernel_initializer, self.bias_initializer
        # Gates that start mostly open let the untrained cell remember.
        self.gate_kernel, self.gate_bias = self.add_affine(
            "gates/", input_shape, 2 * self.num_units, kernel, "ones" if bias is None else bias
        )
        self.candidate_kernel, self.candidate_bias = self.add_affine(
            "candidate/", input_shape, self.num_units, kernel, "zeros" if bias is None else bias
        )

    def call(self, inputs: Tensor, state: TensorLike) -> tuple[Tensor, Tensor]:
        gates = sigmoid(_affine(inputs, state, self.gate_kernel, self.gate_bias))
        reset, update = split(gates, 2, axis=1)
        candidate = _affine(inputs, reset * state, self.candidate_kernel, self.candidate_bias)
        state = update * state + (1 - update) * self.activation(candidate)
        return state, state


class LSTMStateTuple(NamedTuple):
    """The memory and the last output: as tensors, as a session's arrays, or as sizes."""

    c: Any
    h: Any

    @property
    def dtype(self) -> DType:
        return self.c.dtype


class LSTMCell(UnitCell):
    """Long short-term memory: a cell that keeps a memory `c` beside its last output `h`.

        write, candidate, forget, read = [inputs, h] @ kernel + bias
        c = sigmoid(forget + forget_bias) * c + sigmoid(write) * activation(candidate)
        h = sigmoid(read) * activation(c)

    The options are from Sak et al. (2014). Peepholes add a multiple of `c` to each gate, and `h` is
    projected to the size `num_proj`. Unless `state_is_tuple`, the state is `[c, h]` in one tensor.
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
        **kwargs: Unpack[CellOptions],
    ) -> None:
        refuse_unsupported(
            "LSTMCell", num_unit_shards=num_unit_shards, num_proj_shards=num_proj_shards
        )
        super().__init__(num_units, activation, reuse, name, dtype, **kwargs)
        self.num_proj = arguments.read_count("LSTMCell", "num_proj", num_proj or 0)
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

    def build(self, input_shape: TensorShape) -> None:
        units, initializer = self.num_units, self.initializer
        self.kernel, self.bias = self.add_affine("", input_shape, 4 * units, initializer)
        self.peepholes = {
            gate: self.add_weight(f"w_{gate}_diag", [units], initializer=initializer)
            for gate in ("f", "i", "o")  # TensorFlow's letters for forget, write and read.
            if self.use_peepholes
        }
        if self.num_proj:
            shape = [units, self.num_proj]
            self.projection = self.add_weight("projection/kernel", shape, initializer=initializer)

    @_overridable
    def _runs_at_once(self) -> bool:
        """Does it compute just what `ops/lstm.py` does?"""
        options = self.use_peepholes, self.num_proj, self.activity_regularizer, self._hooks
        return (
            type(self) in (LSTMCell, BasicLSTMCell)
            and not (any(options) or "call" in vars(self))
            and (self.activation, self.cell_clip, self.state_is_tuple) == (tanh, None, True)
            and isinstance(self.forget_bias, (int, float))
        )

    def call(
        self, inputs: Tensor, state: Any, *, sequence: Sequence[Tensor] | None = None
    ) -> tuple[Tensor, Tensor | LSTMStateTuple]:
        require_state_fits(type(self).__name__, self, state)
        if sequence:
            shift = np.repeat([0, 0, self.forget_bias, 0], self.num_units)
            kernel, bias = self.kernel.as_tensor(), self.bias + shift.astype(self.bias.dtype.numpy)
            outputs, *last = run_lstm(kernel, bias, *state, *sequence)
            return outputs, LSTMStateTuple(*last)
        if sequence is not None:
            return inputs, state
        c, h = state if self.state_is_tuple else split(state, [self.num_units, -1], axis=1)
        logits = _affine(inputs, h, self.kernel, self.bias)
        write, candidate, forget, read = split(logits, 4, axis=1)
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
        **kwargs: Unpack[CellOptions],
    ) -> None:
        super().__init__(
            num_units, forget_bias=forget_bias, state_is_tuple=state_is_tuple,
            activation=activation, reuse=reuse, name=name, dtype=dtype, **kwargs,
        )  # fmt: skip


def _clip(x: Tensor, limit: float | None) -> Tensor:
    return x if limit is None else clip_by_value(x, -limit, limit)


# Cells that are made of other cells


class MultiRNNCell(RNNCell):
    """A stack of cells, each of which takes the output of the one before.

    The state is a tuple of theirs or, unless `state_is_tuple`, all side by side in one tensor.
    """

    def __init__(self, cells: Sequence[RNNCell], state_is_tuple: bool = True) -> None:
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

    @_overridable
    def _runs_at_once(self) -> bool:
        is_changed = type(self) is not MultiRNNCell or "call" in vars(self) or self._hooks
        return not is_changed and all(getattr(x, "_runs_at_once", False) for x in self.cells)

    def call(
        self, inputs: Any, state: Any, *, sequence: Sequence[Tensor] | None = None
    ) -> tuple[Inputs, Inputs]:
        require_state_fits("MultiRNNCell", self, state)
        if not self.state_is_tuple:
            state = split(state, [cell.state_size for cell in self.cells], axis=1)
        states = list(state)
        for number, cell in enumerate(self.cells):
            with variable_scope(f"cell_{number}"):
                if sequence is None:
                    inputs, states[number] = cell(inputs, states[number])
                else:  # Each cell goes through all of time before the next one starts.
                    features = self.cells[number - 1].output_size if number else inputs.shape[1]
                    inputs, states[number] = run_at_once(cell, features, states[number], sequence)
                    sequence = sequence and [inputs, *sequence[1:]]
        return inputs, tuple(states) if self.state_is_tuple else concat(states, 1)


class DropoutWrapper(RNNCell):
    """A cell with dropout on its input, output or state, and new masks in each time step.

    An LSTM's memory `c` is never dropped. The variables keep the names that `cell` gives them.
    """

    has_variables = False
    setting_names = ("input_keep_prob", "output_keep_prob", "state_keep_prob")

    def __init__(
        self,
        cell: RNNCell,
        input_keep_prob: ScalarLike = 1.0,
        output_keep_prob: ScalarLike = 1.0,
        state_keep_prob: ScalarLike = 1.0,
        variational_recurrent: bool = False,
        input_size: ShapeLike = None,
        dtype: DTypeLike | None = None,
        seed: int | None = None,
        dropout_state_filter_visitor: Callable[[Tensor], bool] | None = None,
    ) -> None:
        refuse_unsupported(
            "DropoutWrapper",
            variational_recurrent=variational_recurrent,
            dropout_state_filter_visitor=dropout_state_filter_visitor,
        )
        require_cell("DropoutWrapper", cell)
        super().__init__(dtype=dtype)
        self.wrapped_cell, self.seed = cell, seed
        self.input_keep_prob, self.output_keep_prob = input_keep_prob, output_keep_prob
        self.state_keep_prob = state_keep_prob
        for name in self.setting_names:
            if not isinstance(keep := vars(self)[name], Operand) and not 0 < keep <= 1:
                raise blame("DropoutWrapper", ValueError(f"`{name}` must be in (0, 1], not {keep}"))

    @property
    def state_size(self) -> Any:
        return self.wrapped_cell.state_size

    @property
    def output_size(self) -> Any:
        return self.wrapped_cell.output_size

    def zero_state(self, batch_size: TensorLike, dtype: DTypeLike) -> Any:
        return self.wrapped_cell.zero_state(batch_size, dtype)

    def __call__(  # type: ignore[override]
        self, inputs: Inputs, state: Inputs, scope: str | VariableScope | None = None
    ) -> Any:
        kept = self._drop(inputs, self.input_keep_prob)
        output, new_state = self.wrapped_cell(kept, state, *([] if scope is None else [scope]))
        results = self._drop(output, self.output_keep_prob), self._drop_state(new_state)
        return calling.run_hooks(self, (inputs, state), results)

    def _drop(self, tensors: Inputs, keep: ScalarLike) -> Inputs:
        if not isinstance(keep, Operand) and keep == 1:
            return tensors
        return nest.map_structure(lambda x: dropout(x, keep_prob=keep, seed=self.seed), tensors)

    def _drop_state(self, state: Inputs) -> Inputs:
        if isinstance(state, LSTMStateTuple):
            return LSTMStateTuple(state.c, self._drop_state(state.h))
        if parts := nest.branches(state):
            return nest.replace(state, {key: self._drop_state(x) for key, x in parts.items()})
        return self._drop(state, self.state_keep_prob)
