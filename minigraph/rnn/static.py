"""Running a cell over a Python list of time steps. A graph gets the cell's ops once for each."""

from collections.abc import Sequence
from typing import Any

from minigraph import nest
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.dtypes import DTypeLike
from minigraph.core.errors import blame
from minigraph.core.tensor import TensorLike
from minigraph.ops.joining import concat, stack, unstack
from minigraph.ops.lengths import reverse_sequence
from minigraph.ops.shapes import shape
from minigraph.rnn.stepping import Stepper, first_state, map_pairs, running_mask
from minigraph.variables.variable_scopes import VariableScope, variable_scope


def static_rnn(
    cell: Any,
    inputs: Sequence[Any],
    initial_state: Any = None,
    dtype: DTypeLike | None = None,
    sequence_length: TensorLike | None = None,
    scope: str | VariableScope | None = None,
) -> tuple[list[Any], Any]:
    """Run `cell` over a list of `[batch, features]` inputs; return its outputs and last state.

    Past an example's `sequence_length`, its outputs are zeros and its state stays as it was.
    """
    if not isinstance(inputs, (list, tuple)):
        problem = "needs a list with one input for each time step; try unstack(), or dynamic_rnn"
        raise blame("static_rnn", TypeError(problem))
    if not inputs:
        raise blame("static_rnn", ValueError("needs at least one time step"))
    with variable_scope(scope or "rnn", values=[inputs, initial_state]):
        example = convert_to_tensor(nest.flatten(inputs)[0])
        if example.shape.ndims in (0, 1):
            problem = f"each input needs the shape [batch, features], not {example.shape}"
            raise blame("static_rnn", ValueError(problem))
        state = first_state("static_rnn", cell, initial_state, shape(example)[0], dtype)
        masks: Sequence[Any] = [None] * len(inputs)
        if sequence_length is not None:
            masks = unstack(running_mask("static_rnn", sequence_length, len(inputs)), len(inputs))
        step, outputs = Stepper(cell), []
        for step_inputs, running in zip(inputs, masks, strict=True):
            output, state = step(step_inputs, state, running)
            outputs.append(output)
        return outputs, state


def static_bidirectional_rnn(
    cell_fw: Any,
    cell_bw: Any,
    inputs: Sequence[Any],
    initial_state_fw: Any = None,
    initial_state_bw: Any = None,
    dtype: DTypeLike | None = None,
    sequence_length: TensorLike | None = None,
    scope: str | VariableScope | None = None,
) -> tuple[Any, Any, Any]:
    """Run one cell forwards and one backwards, from the end of each example.

    Return the two outputs of each time step side by side, and each cell's last state.
    """
    with variable_scope(scope or "bidirectional_rnn", values=[inputs]):
        forward, state_fw = static_rnn(
            cell_fw, inputs, initial_state_fw, dtype, sequence_length, "fw"
        )
        reversed_inputs = _reverse(inputs, sequence_length)
        backward, state_bw = static_rnn(
            cell_bw, reversed_inputs, initial_state_bw, dtype, sequence_length, "bw"
        )
        backward = _reverse(backward, sequence_length)
        return map_pairs(lambda a, b: concat([a, b], -1), forward, backward), state_fw, state_bw


def _reverse(steps: Sequence[Any], lengths: TensorLike | None) -> list[Any]:
    """Reverse time within each example's length, so that the padding stays at the end."""
    if lengths is None:
        return list(reversed(steps))
    # Each step may be a nest. A series holds one of its leaves through all the steps.
    all_series = [
        unstack(reverse_sequence(stack(series), lengths, seq_axis=0, batch_axis=1), len(steps))
        for series in zip(*map(nest.flatten, steps), strict=True)
    ]
    return [nest.pack_sequence_as(steps[0], leaves) for leaves in zip(*all_series, strict=True)]
