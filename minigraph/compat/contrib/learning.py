"""Around the training of a slim model: a step, a count of the variables, a batch's accuracy."""

from collections.abc import Iterable, Mapping
from types import EllipsisType

import minigraph as mg
from minigraph import IndexedSlices, Tensor, TensorLike, Variable
from minigraph.compat.behaviour.functions import row_by_row
from minigraph.core.errors import blame, refuse_unsupported


def create_train_op(
    total_loss: Tensor,
    optimizer: mg.train.Optimizer,
    global_step: Variable | EllipsisType | None = ...,
    update_ops: Iterable[mg.Operation | Tensor] | None = None,
    variables_to_train: Iterable[Variable] | None = None,
    clip_gradient_norm: float = 0,
    summarize_gradients: bool = False,
    gate_gradients: int = 1,
    aggregation_method: int | None = None,
    colocate_gradients_with_ops: bool = False,
    gradient_multipliers: Mapping[Variable | str, float | Tensor] | None = None,
    check_numerics: bool = True,
) -> Tensor:
    """Return the loss, as a graph's tensor that also runs `UPDATE_OPS` and a step of `optimizer`.

    Gradients are scaled by `gradient_multipliers`, found by variable or by name, and then each is
    clipped to `clip_gradient_norm`. `global_step=None` counts no steps.
    """
    refuse_unsupported("create_train_op", summarize_gradients=summarize_gradients)
    step = mg.train.get_or_create_global_step() if global_step is ... else global_step
    updates = mg.get_collection(mg.GraphKeys.UPDATE_OPS) if update_ops is None else update_ops
    with mg.control_dependencies(updates):
        loss = mg.identity(total_loss)
    if check_numerics:
        loss = mg.check_numerics(loss, "the loss is not finite")
    multipliers = gradient_multipliers or {}

    def adjusted(gradient: Tensor | IndexedSlices, variable: Variable) -> Tensor | IndexedSlices:
        factor = multipliers.get(variable, multipliers.get(variable.op.name))
        if factor is not None and isinstance(gradient, IndexedSlices):
            rows = gradient.values * factor
            gradient = IndexedSlices(rows, gradient.indices, gradient.dense_shape)
        elif factor is not None:
            gradient = gradient * factor
        clip = row_by_row(mg.clip_by_norm)
        return clip(gradient, clip_gradient_norm) if clip_gradient_norm > 0 else gradient

    pairs = optimizer.compute_gradients(
        total_loss,
        variables_to_train,
        gate_gradients=gate_gradients,
        aggregation_method=aggregation_method,
        colocate_gradients_with_ops=colocate_gradients_with_ops,
    )
    pairs = [(None if g is None else adjusted(g, v), v) for g, v in pairs]
    with mg.control_dependencies([optimizer.apply_gradients(pairs, step)]):
        return mg.identity(loss, "train_op")


def analyze_vars(variables: Iterable[Variable], print_info: bool = False) -> tuple[int, int]:
    """Return the number of elements in some variables, and of bytes. Print a table if asked."""
    elements = size = 0
    for variable in variables:
        count = variable.shape.num_elements() or 0
        elements, size = elements + count, size + count * variable.dtype.size
        if print_info:
            print(f"{count:>12,}  {variable.name}  {variable.dtype.name} {variable.shape}")
    if print_info:
        print(f"{elements:>12,}  in all, which take {size:,} bytes")
    return elements, size


def accuracy(
    predictions: TensorLike,
    labels: TensorLike,
    weights: TensorLike | None = None,
    name: str | None = None,
) -> Tensor:
    """The share of right predictions. Unlike `minigraph.metrics`, it has no state."""
    with mg.name_scope(name, "accuracy", [predictions, labels]):
        if (labels := mg.convert_to_tensor(labels)).dtype.is_floating:
            problem = f"needs class numbers as labels, not {labels.dtype.name}; try argmax()"
            raise blame("accuracy", ValueError(problem))
        correct = mg.cast(mg.equal(predictions, labels), mg.float32)
        if weights is None:
            return mg.reduce_mean(correct)
        return mg.reduce_sum(correct * weights) / mg.reduce_sum(mg.ones_like(correct) * weights)
