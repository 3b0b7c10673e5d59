"""Running a plain LSTM over a whole sequence by the op in `ops/lstm.py`, in place of a loop.

Whatever needs to see inside that op, such as a second derivative, gets `lstm_as_a_loop`.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from minigraph.core.op import Call, Op
from minigraph.core.tensor import Tensor
from minigraph.ops.activations import bias_add
from minigraph.ops.constants import range_, zeros, zeros_like
from minigraph.ops.gathering import gather_nd
from minigraph.ops.identity import cast
from minigraph.ops.joining import concat, split, stack
from minigraph.ops.logic import select
from minigraph.ops.lstm import lstm_gradient, lstm_op
from minigraph.ops.matmul import matmul
from minigraph.ops.reductions import reduce_sum
from minigraph.ops.sequences import scan
from minigraph.ops.shapes import known_like, require_same_shape, shape, transpose
from minigraph.ops.unary import sigmoid, tanh
from minigraph.transforms.batch import Batch, merge_first_axes, rank_of, split_first_axis
from minigraph.transforms.batching_rules import RULES
from minigraph.transforms.derivatives import vjp

if TYPE_CHECKING:
    from minigraph.layers.cells import LSTMCell


def run_lstm(
    cell: "LSTMCell", c: Tensor, h: Tensor, inputs: Tensor, running: Tensor | None = None
) -> tuple[Tensor, ...]:
    """Return the outputs for `[time, batch, features]` inputs, and the last `c` and `h`."""
    units, kernel = cell.num_units, cell.kernel.as_tensor()
    bias = cell.bias + np.repeat([0, 0, cell.forget_bias, 0], units).astype(kernel.dtype.numpy)
    if running is not None:  # Padding that is NaN would reach the weights' gradients.
        like = zeros(shape(inputs)[:2], "bool")
        running = require_same_shape(running, like, name="sequence_length")
        inputs = select(running[..., None], inputs, 0)
    cs, hs, _ = lstm_op(bias_add(matmul(inputs, kernel[:-units]), bias), c, h, kernel[-units:])
    if running is None:
        return hs[1:], cs[-1], hs[-1]
    lengths = reduce_sum(cast(running, "int32"), 0)  # The steps past an end have run for nothing.
    ends = stack([lengths, range_(shape(lengths)[0])], 1)
    last = [known_like(gather_nd(states, ends), c) for states in (cs, hs)]
    return select(running[..., None], hs[1:], 0), *last


def lstm_as_a_loop(given: Tensor, c: Tensor, h: Tensor, weights: Tensor) -> list[Tensor]:
    """Return every `c` and every `h`, as `lstm_op` does."""

    def step(state: Sequence[Tensor], row: Tensor) -> Sequence[Tensor]:
        write, candidate, forget, read = split(row + matmul(state[1], weights), 4, axis=1)
        c = sigmoid(forget) * state[0] + sigmoid(write) * tanh(candidate)
        return c, sigmoid(read) * tanh(c)

    later = scan(step, given, (c, h))
    return [concat([first[None], rest], 0) for first, rest in zip((c, h), later, strict=True)]


def _gradient_as_a_loop(*inputs: Tensor) -> list[Tensor]:
    return list(vjp(lstm_as_a_loop, *inputs[:4])[1](list(inputs[4:6]))[:3])


@lstm_gradient.gradient
def _(call: Call, *grads: Tensor | None) -> Sequence[Tensor]:
    upstream = [zeros_like(y) if g is None else g for y, g in zip(call.outputs, grads, strict=True)]
    return vjp(_gradient_as_a_loop, *call.inputs[:6])[1](upstream)


def _for_a_batch(batch: Batch, op: Op, *inputs: Tensor) -> list[Tensor]:
    """Sequences that share their weights can join the op's own batch."""
    if batch.owns(inputs[3]):
        return NotImplemented

    def joined(x: Tensor) -> Tensor:
        value = batch.stack(x)
        if rank_of(x) == 2:
            return merge_first_axes(value)
        return transpose(merge_first_axes(transpose(value, [0, 2, 1, 3])), [1, 0, 2])

    def parted(y: Tensor) -> Tensor:
        if rank_of(y) == 2:
            return split_first_axis(y, like)
        return transpose(split_first_axis(transpose(y, [1, 0, 2]), like), [0, 2, 1, 3])

    like = batch.stack(inputs[1])
    return list(map(parted, op(*[x if n == 3 else joined(x) for n, x in enumerate(inputs)])))


RULES[lstm_op] = RULES[lstm_gradient] = _for_a_batch
