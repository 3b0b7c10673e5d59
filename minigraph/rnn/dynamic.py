"""Running a cell along the time axis of a tensor, in a `while_loop`, so that any length will do."""

from typing import Any

from minigraph import nest
from minigraph.core import dtypes
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.dtypes import DTypeLike
from minigraph.core.errors import blame
from minigraph.core.tensor import Tensor, TensorLike
from minigraph.layers.base import Layer
from minigraph.ops.constants import zeros
from minigraph.ops.control_flow import smart_cond
from minigraph.ops.joining import reverse
from minigraph.ops.lengths import reverse_sequence
from minigraph.ops.sequences import Output, loop_over_rows
from minigraph.ops.shapes import shape, transpose
from minigraph.rnn.cell import sizes_of
from minigraph.rnn.lstm import LSTMCell
from minigraph.rnn.stepping import Stepper, first_state, running_mask
from minigraph.variables.variable_scopes import VariableScope, variable_scope

# The steps that an LSTM takes in one op. Fewer leave little to regroup. For more, the op would hold
# too many gates, which it keeps even if no gradient wants them.
_FEWEST_AT_ONCE, _MOST_AT_ONCE = 8, 256


def dynamic_rnn(
    cell: Any,
    inputs: Any,
    sequence_length: TensorLike | None = None,
    initial_state: Any = None,
    dtype: DTypeLike | None = None,
    parallel_iterations: int | None = None,
    swap_memory: bool = False,
    time_major: bool = False,
    scope: str | VariableScope | None = None,
) -> tuple[Any, Any]:
    """Run `cell` over `[batch, time, features]` inputs; return its outputs and last state.

    With `time_major`, inputs and outputs have time first. Past an example's `sequence_length`,
    its outputs are zeros and its state stays as it was.
    """
    with variable_scope(scope or "rnn", values=[inputs, initial_state]):
        inputs = nest.map_structure(_read_sequences, inputs)
        if not time_major:
            inputs = nest.map_structure(_swap_batch_and_time, inputs)
        example = nest.flatten(inputs)[0]
        state = first_state("dynamic_rnn", cell, initial_state, shape(example)[1], dtype)
        masks = []
        if sequence_length is not None:
            masks.append(running_mask("dynamic_rnn", sequence_length, shape(example)[0]))
        output_dtype, batch_size = dtype or nest.flatten(state)[0].dtype, example.spec.shape[1]
        expected = nest.map_structure(
            lambda size: Output(output_dtype, (batch_size, *sizes_of(size))), cell.output_size
        )
        step = Stepper(cell)

        def turn(state: Any, row: list[Any]) -> tuple[Any, Any]:
            step_inputs, *running = row
            output, state = step(step_inputs, state, *running)
            return state, output

        def in_a_loop() -> Any:
            return loop_over_rows("dynamic_rnn", turn, state, [inputs, *masks], expected)

        def at_once(sequence: Any = (inputs, *masks)) -> Any:
            no_rows = zeros(
                [0, example.spec.shape[2] or 1], example.dtype
            )  # To build the cell for.
            return Layer.__call__(cell, no_rows, state, sequence=sequence)[::-1]

        if _can_run_at_once(cell, inputs) and example.dtype == output_dtype:
            at_once([])  # What a custom getter computes must not be inside one of the branches.
            time = example.spec.shape[0] or shape(example)[0]
            fits = (time >= _FEWEST_AT_ONCE) & (time <= _MOST_AT_ONCE)
            state, outputs = smart_cond(fits, at_once, in_a_loop)
        else:
            state, outputs = in_a_loop()
        for output, size in zip(nest.flatten(outputs), nest.flatten(cell.output_size), strict=True):
            declared = (example.spec.shape[0], batch_size, *sizes_of(size))
            if output.shape.is_compatible_with(declared):
                output.set_shape(declared)
        return outputs if time_major else nest.map_structure(_swap_batch_and_time, outputs), state


def bidirectional_dynamic_rnn(
    cell_fw: Any,
    cell_bw: Any,
    inputs: Any,
    sequence_length: TensorLike | None = None,
    initial_state_fw: Any = None,
    initial_state_bw: Any = None,
    dtype: DTypeLike | None = None,
    parallel_iterations: int | None = None,
    swap_memory: bool = False,
    time_major: bool = False,
    scope: str | VariableScope | None = None,
) -> tuple[tuple[Any, Any], tuple[Any, Any]]:
    """Run one cell forwards and one backwards, from the end of each example.

    Return the pair of their outputs, both in the order of the inputs, and the pair of last states.
    """
    time_axis, batch_axis = (0, 1) if time_major else (1, 0)

    def reverse_time(x: TensorLike) -> Tensor:
        if sequence_length is None:
            return reverse(x, [time_axis])
        return reverse_sequence(x, sequence_length, time_axis, batch_axis)

    def run(cell: Any, inputs: Any, state: Any, scope: str) -> tuple[Any, Any]:
        return dynamic_rnn(
            cell, inputs, sequence_length, state, dtype, time_major=time_major, scope=scope
        )

    with variable_scope(scope or "bidirectional_rnn", values=[inputs]):
        forward, state_fw = run(cell_fw, inputs, initial_state_fw, "fw")
        reversed_inputs = nest.map_structure(reverse_time, inputs)
        backward, state_bw = run(cell_bw, reversed_inputs, initial_state_bw, "bw")
        return (forward, nest.map_structure(reverse_time, backward)), (state_fw, state_bw)


def _can_run_at_once(cell: Any, inputs: Any) -> bool:
    if not (isinstance(cell, LSTMCell) and cell.is_plain and isinstance(inputs, Tensor)):
        return False
    has_features = len(inputs.shape) == 3 and (cell.built or bool(inputs.shape[2].value))
    return has_features and inputs.dtype in (dtypes.float32, dtypes.float64)


def _read_sequences(value: TensorLike) -> Tensor:
    x = convert_to_tensor(value)
    if (x.shape.ndims or 0) < 2:
        problem = f"needs a tensor with axes for batch, time and features, not the shape {x.shape}"
        raise blame("dynamic_rnn", ValueError(problem))
    return x


def _swap_batch_and_time(x: Tensor) -> Tensor:
    return transpose(x, [1, 0, *range(2, len(x.shape))])
