"""The part of an LSTM that must go step by step, as one op over a whole sequence.

A loop of plain ops multiplies by the weights in many small products. Here the inputs' share is
computed beforehand, and the weights' gradient afterwards, each as one large product. That rounds
differently, which is why it is an op that every mode calls, and not a pass.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from minigraph.core.op import Call, define_op
from minigraph.core.spec import Array, Spec, merge
from minigraph.core.tensor import Tensor
from minigraph.ops import constants, joining, shapes
from minigraph.ops.activations import bias_add
from minigraph.ops.buffers import empty
from minigraph.ops.gathering import gather_nd
from minigraph.ops.identity import cast, stop_gradient
from minigraph.ops.logic import select
from minigraph.ops.matmul import matmul, matrix_product
from minigraph.ops.reductions import reduce_sum
from minigraph.ops.rules import WIDE_FLOAT, Gradients, like_input, total, with_rank
from minigraph.ops.sequences import scan
from minigraph.ops.unary import sigmoid, tanh


def run_lstm(
    kernel: Tensor, bias: Tensor, c: Tensor, h: Tensor, x: Tensor, running: Tensor | None = None
) -> tuple[Tensor, ...]:
    """Return the outputs for `[time, batch, features]` inputs, and the last `c` and `h`."""
    units = int(bias.shape[0]) // 4
    if running is not None:  # Padding that is NaN would reach the weights' gradients.
        like = constants.zeros(shapes.shape(x)[:2], "bool")
        running = shapes.require_same_shape(running, like, name="sequence_length")
        x = select(running[..., None], x, 0)
    cs, hs, _ = lstm_op(bias_add(matmul(x, kernel[:-units]), bias), c, h, kernel[-units:])
    if running is None:
        return hs[1:], cs[-1], hs[-1]
    lengths = reduce_sum(cast(running, "int32"), 0)  # The steps past an end have run for nothing.
    ends = joining.stack([lengths, constants.range_(shapes.shape(lengths)[0])], 1)
    last = [shapes.known_like(gather_nd(states, ends), c) for states in (cs, hs)]
    return select(running[..., None], hs[1:], 0), *last


# One step's arithmetic, in terms that serve for arrays and for compiled loops alike.


def advance(logits: Any, c: Any) -> tuple[Any, ...]:
    """From the logits of the four gates, return the gates, the new `c` and the new `h`."""
    write, forget, read = (1 / (1 + np.exp(-logits[n])) for n in (0, 2, 3))
    c = forget * c + write * (candidate := np.tanh(logits[1]))
    return write, candidate, forget, read, c, read * np.tanh(c)


def retreat(gates: Any, old_c: Any, c: Any, for_c: Any, for_h: Any) -> tuple[Any, ...]:
    """From the gradients of the new `c` and `h`, return those of the logits and of the old `c`."""
    (write, candidate, forget, read), squashed = gates, np.tanh(c)
    for_c = for_c + for_h * read * (1 - squashed * squashed)
    return (
        for_c * candidate * (write * (1 - write)),
        for_c * write * (1 - candidate * candidate),
        for_c * old_c * (forget * (1 - forget)),
        for_h * squashed * (read * (1 - read)),
        for_c * forget,
    )


# All the steps


def _quarters(x: Array) -> Array:
    """View `[batch, 4 * units]` as `[4, batch, units]`."""
    return x.reshape(len(x), 4, x.shape[1] // 4).swapaxes(0, 1)


def _lstm_rule(given: Spec, c: Spec, h: Spec, weights: Spec) -> list[Spec]:
    time, batch, width = with_rank(given, 3, "the inputs")
    units, width = merge(with_rank(weights, 2, "the weights"), (None, width)) or ()
    if None not in (units, width) and width != 4 * (units or 0):
        raise ValueError(f"needs weights of [units, 4 * units], not {weights.shape}")
    state = merge(c.shape, h.shape)
    batch, units = merge(state, (batch, units), "the state's shape and the batch's") or ()
    states = given.with_shape((total((time, 1)), batch, units))
    return [states, states, given.with_shape((time, batch, width))]


@define_op(_lstm_rule, WIDE_FLOAT, name="Lstm")
def lstm_op(given: Array, c: Array, h: Array, weights: Array) -> list[Array]:
    """Return every `c` and every `h`, from the first on, and the gates, which the gradient needs.

    A step's logits are `given[t] + h @ weights`.
    """
    cs, hs = (empty((len(given) + 1, *c.shape), c.dtype, c) for _ in range(2))
    cs[0], hs[0], gates = c, h, empty(given.shape, c.dtype, c)
    for t in range(len(given)):
        logits = given[t] + matrix_product(hs[t], weights)
        *opened, cs[t + 1], hs[t + 1] = advance(_quarters(logits), cs[t])
        np.concatenate(opened, 1, out=gates[t])
    return [cs, hs, gates]


@lstm_op.gradient
def _(call: Call, for_cs: Tensor | None, for_hs: Tensor | None, _: Tensor | None) -> Gradients:
    cs, hs, gates = call.outputs
    grads = [constants.zeros_like(cs) if grad is None else grad for grad in (for_cs, for_hs)]
    for_given, for_c, for_h = lstm_gradient(*call.inputs, *grads, *map(stop_gradient, (cs, gates)))

    def for_weights() -> Tensor:
        units, width = call.inputs[3].shape
        rows = shapes.reshape(hs[:-1], [-1, units])
        return matmul(rows, shapes.reshape(for_given, [-1, width]), True)

    return for_given, for_c, for_h, for_weights


def _gradient_rule(*inputs: Spec) -> list[Spec]:
    states, _, gates = _lstm_rule(*inputs[:4])
    for x, expected in zip(inputs[4:], (states, states, states, gates), strict=True):
        merge(x.shape, expected.shape)
    return list(map(like_input, inputs[:3]))


@define_op(_gradient_rule, WIDE_FLOAT)
def lstm_gradient(*arrays: Array) -> list[Array]:
    """Go back through time."""
    given, c, h, weights, for_cs, for_hs, cs, gates = arrays
    for_given, for_c, for_h = empty(given.shape, c.dtype, c), np.zeros_like(c), np.zeros_like(h)
    transposed = weights.T.copy()
    for t in reversed(range(len(given))):
        grads = for_cs[t + 1] + for_c, for_hs[t + 1] + for_h
        *for_logits, for_c = retreat(_quarters(gates[t]), cs[t], cs[t + 1], *grads)
        for_h = matrix_product(np.concatenate(for_logits, 1, out=for_given[t]), transposed)
    return [for_given, for_c + for_cs[0], for_h + for_hs[0]]


# The same in plain ops, for whatever needs to see inside, such as a second derivative


def lstm_as_a_loop(given: Tensor, c: Tensor, h: Tensor, weights: Tensor) -> list[Tensor]:
    """Return every `c` and every `h`, as `lstm_op` does."""

    def step(state: Sequence[Tensor], row: Tensor) -> Sequence[Tensor]:
        write, candidate, forget, read = joining.split(row + matmul(state[1], weights), 4, axis=1)
        c = sigmoid(forget) * state[0] + sigmoid(write) * tanh(candidate)
        return c, sigmoid(read) * tanh(c)

    cs, hs = scan(step, given, (c, h))
    return [joining.concat([c[None], cs], 0), joining.concat([h[None], hs], 0)]


@lstm_gradient.gradient
def _(call: Call, *grads: Tensor | None) -> Sequence[Tensor]:
    from minigraph.transforms.derivatives import vjp

    def gradient_as_a_loop(*inputs: Tensor) -> list[Tensor]:
        return list(vjp(lstm_as_a_loop, *inputs[:4])[1](list(inputs[4:6]))[:3])

    return vjp(gradient_as_a_loop, *call.inputs[:6])[1](list(constants.with_zeros(call, grads)))
