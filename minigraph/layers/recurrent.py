"""Running a cell over a sequence, and scoring the result.

`dynamic_rnn` goes along a tensor's time axis in a `while_loop`, so any length will do. The others
go through a Python list of time steps, and a graph gets the cell's ops once for each.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from minigraph import nest
from minigraph.core import dtypes
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.dtypes import DTypeLike
from minigraph.core.errors import blame, blaming
from minigraph.core.scopes import name_scope
from minigraph.core.spec import merge
from minigraph.core.tensor import Tensor, TensorLike
from minigraph.layers.base import Inputs
from minigraph.layers.cells import RNNCell, require_cell, require_state_fits, run_at_once, sizes_of
from minigraph.ops.arithmetic import add_n, div_no_nan
from minigraph.ops.constants import zeros_like
from minigraph.ops.control_flow import smart_cond
from minigraph.ops.cross_entropy import sparse_softmax_cross_entropy_with_logits
from minigraph.ops.identity import at_least_float32, cast
from minigraph.ops.joining import concat, reverse, stack, unstack
from minigraph.ops.logic import not_equal, where, zero_or_product
from minigraph.ops.reductions import reduce_sum
from minigraph.ops.rules import with_rank
from minigraph.ops.sequences import Output, loop_over_rows, reverse_sequence, sequence_mask
from minigraph.ops.shapes import reshape, shape, transpose
from minigraph.variables import variable_scopes
from minigraph.variables.variable_scopes import VariableScope, variable_scope

# The steps that an LSTM takes in one op. Fewer leave little to regroup. For more, the op would hold
# too many gates, which it keeps even if no gradient wants them.
_FEWEST_AT_ONCE, _MOST_AT_ONCE = 8, 256


def dynamic_rnn(
    cell: RNNCell,
    inputs: Inputs,
    sequence_length: TensorLike | None = None,
    initial_state: Inputs | None = None,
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
        state = _first_state("dynamic_rnn", cell, initial_state, shape(example)[1], dtype)
        masks = []
        if sequence_length is not None:
            masks.append(_running_mask("dynamic_rnn", sequence_length, shape(example)[0]))
        output_dtype, batch_size = dtype or nest.flatten(state)[0].dtype, example.spec.shape[1]
        expected = nest.map_structure(
            lambda size: Output(output_dtype, (batch_size, *sizes_of(size))), cell.output_size
        )
        step = _Stepper(cell)

        def turn(state: Inputs, row: tuple[Inputs, *tuple[Tensor, ...]]) -> tuple[Inputs, Inputs]:
            step_inputs, *running = row
            return step(step_inputs, state, *running)[::-1]

        def in_a_loop() -> tuple[Inputs, Inputs]:
            return loop_over_rows("dynamic_rnn", turn, state, (inputs, *masks), expected)

        def at_once(sequence: Sequence[Any] = (inputs, *masks)) -> tuple[Inputs, Inputs]:
            return run_at_once(cell, example.spec.shape[2] or 1, state, sequence)[::-1]

        if inputs is example and example.dtype == output_dtype and _can_run_at_once(cell, example):
            if not cell.built:  # What a custom getter computes must not be inside a branch.
                at_once([])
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
    cell_fw: RNNCell,
    cell_bw: RNNCell,
    inputs: Inputs,
    sequence_length: TensorLike | None = None,
    initial_state_fw: Inputs | None = None,
    initial_state_bw: Inputs | None = None,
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

    run = partial(dynamic_rnn, sequence_length=sequence_length, dtype=dtype, time_major=time_major)
    with variable_scope(scope or "bidirectional_rnn", values=[inputs]):
        forward, state_fw = run(cell_fw, inputs, initial_state=initial_state_fw, scope="fw")
        inputs = nest.map_structure(reverse_time, inputs)
        backward, state_bw = run(cell_bw, inputs, initial_state=initial_state_bw, scope="bw")
        return (forward, nest.map_structure(reverse_time, backward)), (state_fw, state_bw)


def _can_run_at_once(cell: RNNCell, x: Tensor) -> bool:
    if not getattr(cell, "_runs_at_once", False) or len(x.shape) != 3:
        return False
    return x.dtype in (dtypes.float32, dtypes.float64) and (cell.built or bool(x.shape[2].value))


def _read_sequences(value: TensorLike) -> Tensor:
    x = convert_to_tensor(value)
    if (x.shape.ndims or 0) < 2:
        problem = f"needs a tensor with axes for batch, time and features, not the shape {x.shape}"
        raise blame("dynamic_rnn", ValueError(problem))
    return x


def _swap_batch_and_time(x: Tensor) -> Tensor:
    return transpose(x, [1, 0, *range(2, len(x.shape))])


# Time as a Python list


def static_rnn(
    cell: RNNCell,
    inputs: Sequence[Inputs],
    initial_state: Inputs | None = None,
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
        state = _first_state("static_rnn", cell, initial_state, shape(example)[0], dtype)
        masks: Sequence[Tensor | None] = [None] * len(inputs)
        if sequence_length is not None:
            masks = unstack(_running_mask("static_rnn", sequence_length, len(inputs)), len(inputs))
        step, outputs = _Stepper(cell), []
        for step_inputs, running in zip(inputs, masks, strict=True):
            output, state = step(step_inputs, state, running)
            outputs.append(output)
        return outputs, state


def static_bidirectional_rnn(
    cell_fw: RNNCell,
    cell_bw: RNNCell,
    inputs: Sequence[Inputs],
    initial_state_fw: Inputs | None = None,
    initial_state_bw: Inputs | None = None,
    dtype: DTypeLike | None = None,
    sequence_length: TensorLike | None = None,
    scope: str | VariableScope | None = None,
) -> tuple[Any, Any, Any]:
    """Run one cell forwards and one backwards, from the end of each example.

    Return the two outputs of each time step side by side, and each cell's last state.
    """
    run = partial(static_rnn, dtype=dtype, sequence_length=sequence_length)
    with variable_scope(scope or "bidirectional_rnn", values=[inputs]):
        forward, state_fw = run(cell_fw, inputs, initial_state_fw, scope="fw")
        reversed_inputs = _reverse(inputs, sequence_length)
        backward, state_bw = run(cell_bw, reversed_inputs, initial_state_bw, scope="bw")
        backward = _reverse(backward, sequence_length)
        return _map_pairs(lambda a, b: concat([a, b], -1), forward, backward), state_fw, state_bw


def _reverse(steps: Sequence[Inputs], lengths: TensorLike | None) -> list[Inputs]:
    """Reverse time within each example's length, so that the padding stays at the end."""
    if lengths is None:
        return list(reversed(steps))
    # Each step may be a nest. A series holds one of its leaves through all the steps.
    all_series = [
        unstack(reverse_sequence(stack(series), lengths, seq_axis=0, batch_axis=1), len(steps))
        for series in zip(*map(nest.flatten, steps), strict=True)
    ]
    return [nest.pack_sequence_as(steps[0], leaves) for leaves in zip(*all_series, strict=True)]


def rnn_decoder(
    decoder_inputs: Sequence[Inputs],
    initial_state: Inputs,
    cell: RNNCell,
    loop_function: Callable[[Any, int], Inputs] | None = None,
    scope: str | VariableScope | None = None,
) -> tuple[list[Any], Any]:
    """Run `cell` over a list of inputs; return its outputs and last state.

    With a `loop_function`, only the first input is read: input `i` is `loop_function(output, i)`,
    made from the output before it.
    """
    with variable_scope(scope or "rnn_decoder", values=[decoder_inputs, initial_state]):
        step, state = _Stepper(cell), initial_state
        outputs: list[Inputs] = []
        for time, inputs in enumerate(decoder_inputs):
            if loop_function and outputs:
                with variable_scope("loop_function", reuse=True):
                    inputs = loop_function(outputs[-1], time)
            output, state = step(inputs, state)
            outputs.append(output)
        return outputs, state


# What both kinds of loop share


def _first_state(
    subject: str, cell: RNNCell, given: Inputs | None, batch: TensorLike, dtype: DTypeLike | None
) -> Inputs:
    """Return the `given` state as tensors in the cell's own kind of tuple, or else zeros."""
    require_cell(subject, cell)
    if given is None:
        if dtype is None:
            raise blame(subject, ValueError("give an initial state, or a `dtype` for one of zeros"))
        return cell.zero_state(batch, dtype)
    require_state_fits(subject, cell, given)
    tensors = [convert_to_tensor(leaf, preferred_dtype=dtype) for leaf in nest.flatten(given)]
    return nest.pack_sequence_as(cell.state_size, tensors)


def _running_mask(subject: str, sequence_length: TensorLike, steps: TensorLike) -> Tensor:
    """Tell, in the shape [time, batch], which sequences have not ended yet."""
    lengths = cast(sequence_length, dtypes.int32)
    if lengths.shape.ndims not in (None, 1):
        problem = f"`sequence_length` is one length for each example, not of shape {lengths.shape}"
        raise blame(subject, ValueError(problem))
    return transpose(sequence_mask(lengths, steps), [1, 0])


class _Stepper:
    """Calls a cell once for each time step, in the variable scope that is current now."""

    def __init__(self, cell: RNNCell) -> None:
        self.cell, self.scope, self.has_run = cell, variable_scopes.get_variable_scope(), False

    def __call__(
        self, inputs: Inputs, state: Inputs, running: Tensor | None = None
    ) -> tuple[Inputs, Inputs]:
        """A sequence that is no longer `running` puts out zeros and keeps its state."""
        if running is not None:  # Padding that is NaN would reach the weights' gradients.
            inputs = _zeros_unless(running, inputs)
        # A cell may ask `get_variable` in every call, and must then get those of the first.
        with variable_scopes.reenter(self.scope, reuse=self.has_run):
            output, new_state = self.cell(inputs, state)
        self.has_run = True
        if running is None:
            return output, new_state
        return _zeros_unless(running, output), _map_pairs(partial(where, running), new_state, state)


def _zeros_unless(running: Tensor, values: Inputs) -> Inputs:
    return nest.map_structure(lambda x: where(running, x, zeros_like(x)), values)


def _map_pairs(function: Callable[..., Tensor], first: Inputs, second: Inputs) -> Inputs:
    """Apply `function` to the matching leaves of two structures that nest alike."""
    pairs = zip(nest.flatten(first), nest.flatten(second), strict=True)
    return nest.pack_sequence_as(first, [function(a, b) for a, b in pairs])


# The cross-entropy of sequences, with weights that leave their padding out


def sequence_loss(
    logits: TensorLike,
    targets: TensorLike,
    weights: TensorLike,
    average_across_timesteps: bool = True,
    average_across_batch: bool = True,
    sum_over_timesteps: bool = False,
    sum_over_batch: bool = False,
    softmax_loss_function: Callable[..., Tensor] | None = None,
    name: str | None = None,
) -> Tensor:
    """Return `sum(weights * cross_entropy) / sum(weights)`, or zero if no weight counts.

    `logits` is `[batch, time, classes]`; `targets` and `weights` are `[batch, time]`. The flags
    choose the axes to add up along. `sum_over_*` divides by the number of nonzero weights instead.
    """
    averages = average_across_batch, average_across_timesteps
    sums = sum_over_batch, sum_over_timesteps
    if any(averages) and any(sums):
        problem = "to use a `sum_over_*`, set both `average_across_*` to False"
        raise blame("sequence_loss", ValueError(problem))
    with name_scope(name, "sequence_loss", [logits, targets, weights]):
        logits, targets = convert_to_tensor(logits), convert_to_tensor(targets)
        weights = at_least_float32(convert_to_tensor(weights, logits.dtype))
        with blaming("sequence_loss"):
            steps = with_rank(logits.spec, 3, "`logits`")[:2]
            for what, x in (("`targets`", targets), ("`weights`", weights)):
                merge(steps, with_rank(x.spec, 2, what), f"[batch, time] in `logits` and {what}")
        loss_of = softmax_loss_function or _cross_entropy
        rows = reshape(logits, [-1, shape(logits)[2]])
        losses = at_least_float32(loss_of(labels=reshape(targets, [-1]), logits=rows))
        losses = reshape(zero_or_product(reshape(weights, [-1]), losses), shape(logits)[:2])
        losses.set_shape(weights.shape.merge_with(targets.shape))
        axes = [axis for axis in (0, 1) if averages[axis] or sums[axis]]
        if not axes:
            return cast(losses, logits.dtype)
        counts = cast(not_equal(weights, 0), losses.dtype) if any(sums) else weights
        return cast(div_no_nan(reduce_sum(losses, axes), reduce_sum(counts, axes)), logits.dtype)


def sequence_loss_by_example(
    logits: Sequence[TensorLike],
    targets: Sequence[TensorLike],
    weights: Sequence[TensorLike],
    average_across_timesteps: bool = True,
    softmax_loss_function: Callable[..., Tensor] | None = None,
    name: str | None = None,
) -> Tensor:
    """Return each example's `sum(weights * cross_entropy)` over time; as an average, by weight.

    The lists have an entry for each time step: `[batch, classes]` in `logits`, else `[batch]`.
    """
    lengths = [len(logits), len(targets), len(weights)]
    if len(set(lengths)) > 1:
        problem = f"logits, targets and weights need one entry for each step, but have {lengths}"
        raise blame("sequence_loss_by_example", ValueError(problem))
    loss_of = softmax_loss_function or _cross_entropy
    with name_scope(name, "sequence_loss_by_example", [logits, targets, weights]):
        losses = [loss_of(labels=y, logits=x) for x, y in zip(logits, targets, strict=True)]
        dtype = losses[0].dtype if losses else None
        shares = [at_least_float32(convert_to_tensor(weight, dtype)) for weight in weights]
        total = add_n(map(zero_or_product, shares, map(at_least_float32, losses)))
        if average_across_timesteps:
            total /= add_n(shares) + 1e-12  # So an example that is all padding has a loss of zero.
        return cast(total, losses[0].dtype)


def _cross_entropy(labels: TensorLike, logits: TensorLike) -> Tensor:
    """Labels may be a column, as `split` leaves them."""
    return sparse_softmax_cross_entropy_with_logits(labels=reshape(labels, [-1]), logits=logits)
