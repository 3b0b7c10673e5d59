"""The cross-entropy of sequences, with weights that leave their padding out."""

from collections.abc import Callable

from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.errors import blame
from minigraph.core.scopes import name_scope
from minigraph.core.spec import merge
from minigraph.core.tensor import Tensor, TensorLike
from minigraph.ops.arithmetic import div_no_nan
from minigraph.ops.cross_entropy import sparse_softmax_cross_entropy_with_logits
from minigraph.ops.identity import at_least_float32, cast
from minigraph.ops.logic import not_equal
from minigraph.ops.masking import zero_or_product
from minigraph.ops.reductions import reduce_sum
from minigraph.ops.rules import with_rank
from minigraph.ops.shapes import reshape, shape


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
    averages, sums = (
        (average_across_batch, average_across_timesteps),
        (sum_over_batch, sum_over_timesteps),
    )
    if any(averages) and any(sums):
        problem = "to use a `sum_over_*`, set both `average_across_*` to False"
        raise blame("sequence_loss", ValueError(problem))
    with name_scope(name, "sequence_loss", [logits, targets, weights]):
        logits, targets = convert_to_tensor(logits), convert_to_tensor(targets)
        weights = at_least_float32(convert_to_tensor(weights, logits.dtype))
        _require_shapes_fit(logits, targets, weights)
        loss_of = softmax_loss_function or sparse_softmax_cross_entropy_with_logits
        rows = reshape(logits, [-1, shape(logits)[2]])
        losses = at_least_float32(loss_of(labels=reshape(targets, [-1]), logits=rows))
        losses = reshape(zero_or_product(reshape(weights, [-1]), losses), shape(logits)[:2])
        losses.set_shape(weights.shape.merge_with(targets.shape))
        axes = [axis for axis in (0, 1) if averages[axis] or sums[axis]]
        if not axes:
            return cast(losses, logits.dtype)
        counts = cast(not_equal(weights, 0), losses.dtype) if any(sums) else weights
        return cast(div_no_nan(reduce_sum(losses, axes), reduce_sum(counts, axes)), logits.dtype)


def _require_shapes_fit(logits: Tensor, targets: Tensor, weights: Tensor) -> None:
    try:
        steps = with_rank(logits.spec, 3, "`logits`")[:2]
        for what, x in (("`targets`", targets), ("`weights`", weights)):
            merge(steps, with_rank(x.spec, 2, what), f"[batch, time] in `logits` and {what}")
    except ValueError as error:
        raise blame("sequence_loss", error) from None
