"""Generating a sequence step by step, and scoring it. Time is a Python list, as in `static_rnn`."""

from collections.abc import Callable, Sequence
from typing import Any

from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.errors import blame
from minigraph.core.scopes import name_scope
from minigraph.core.tensor import Tensor, TensorLike
from minigraph.ops.arithmetic import add_n
from minigraph.ops.cross_entropy import sparse_softmax_cross_entropy_with_logits
from minigraph.ops.identity import at_least_float32, cast
from minigraph.ops.masking import zero_or_product
from minigraph.ops.shapes import reshape
from minigraph.rnn.stepping import Stepper
from minigraph.variables.variable_scopes import VariableScope, variable_scope


def rnn_decoder(
    decoder_inputs: Sequence[Any],
    initial_state: Any,
    cell: Any,
    loop_function: Callable[[Any, int], Any] | None = None,
    scope: str | VariableScope | None = None,
) -> tuple[list[Any], Any]:
    """Run `cell` over a list of inputs; return its outputs and last state.

    With a `loop_function`, only the first input is read: input `i` is `loop_function(output, i)`,
    made from the output before it.
    """
    with variable_scope(scope or "rnn_decoder", values=[decoder_inputs, initial_state]):
        step, state = Stepper(cell), initial_state
        outputs: list[Any] = []
        for time, inputs in enumerate(decoder_inputs):
            if loop_function and outputs:
                with variable_scope("loop_function", reuse=True):
                    inputs = loop_function(outputs[-1], time)
            output, state = step(inputs, state)
            outputs.append(output)
        return outputs, state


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
