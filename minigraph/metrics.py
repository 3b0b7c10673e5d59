"""Averages over many batches. The totals are local variables, which no optimizer or saver sees.

An object keeps its totals from call to call. `mean` and `accuracy` make new totals in each call: a
graph runs that one call for every batch, but eagerly it covers only its own.
"""

from collections.abc import Hashable, Iterable
from typing import Any

from minigraph.core import dtypes
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.mode import current_mode, use_mode_of
from minigraph.core.scopes import control_dependencies, name_scope
from minigraph.core.store import GraphKeys
from minigraph.core.tensor import Tensor, TensorLike
from minigraph.ops.arithmetic import div_no_nan
from minigraph.ops.cross_entropy import with_column, without_column
from minigraph.ops.external import Assert
from minigraph.ops.identity import cast, group, identity
from minigraph.ops.logic import equal, zero_or_product
from minigraph.ops.reductions import reduce_sum
from minigraph.ops.shapes import require_same_shape, weights_like
from minigraph.variables.collections import add_to_collections
from minigraph.variables.variable import Variable
from minigraph.variables.variable_scopes import variable_scope

_Keys = Iterable[Hashable] | None  # Of collections.
_COLLECTIONS = [GraphKeys.LOCAL_VARIABLES, "metric_variables"]


class Mean:
    """`sum(weights * values) / sum(weights)` over all updates so far, or zero before any."""

    default_name = "mean"

    def __init__(self, name: str | None = None) -> None:
        with variable_scope(name, self.default_name) as scope:
            # In float32, a count would stop growing by ones at 2 ** 24.
            self.total = Variable(0.0, False, _COLLECTIONS, name="total", dtype=dtypes.float64)
            self.count = Variable(0.0, False, _COLLECTIONS, name="count", dtype=dtypes.float64)
        self._prefix = scope.original_name_scope

    def update_state(self, values: TensorLike, weights: TensorLike | None = None) -> Tensor:
        """Take in a batch, and return the new result."""
        with name_scope(self._prefix, values=[self.total]):
            values = cast(values, dtypes.float64)
            weights = cast(1.0 if weights is None else weights, dtypes.float64)
            weights = weights_like(with_column(without_column(weights, values), values), values)
            total, count = reduce_sum(zero_or_product(weights, values)), reduce_sum(weights)
            so_far = div_no_nan(self.total.assign_add(total), self.count.assign_add(count))
            return cast(so_far, dtypes.float32, "update_op")

    def result(self) -> Tensor:
        """Return the mean so far."""
        with name_scope(self._prefix, values=[self.total]):
            so_far = div_no_nan(self.total.read_value(), self.count.read_value())
            return cast(so_far, dtypes.float32, "value")

    def reset_states(self) -> Any:
        """Forget all batches. In a graph, this returns the op to run."""
        return group(self.total.assign(0.0), self.count.assign(0.0))


class Accuracy(Mean):
    """The weighted share of predictions that equal their labels."""

    default_name = "accuracy"

    def update_state(  # type: ignore[override]
        self, labels: TensorLike, predictions: TensorLike, weights: TensorLike | None = None
    ) -> Tensor:
        """Take in a batch, and return the new result."""
        with name_scope(self._prefix, values=[self.total]):
            labels = convert_to_tensor(labels)
            predictions = without_column(_as_labels(predictions, labels.dtype), labels)
            labels = without_column(labels, predictions)
            # Broadcasting would compare every label with every prediction.
            correct = equal(require_same_shape(predictions, labels), labels)
        return super().update_state(correct, weights)


def _as_labels(predictions: TensorLike, dtype: dtypes.DType) -> Tensor:
    """A cast alone would take the probability 0.9 for the class 0."""
    classes = cast(given := convert_to_tensor(predictions), dtype)
    if dtype.is_floating or classes is given or not current_mode().store.checks_conversions:
        return classes
    problem = "these predictions are no classes; pass argmax(scores, -1), or p > 0.5:"
    are_classes = equal(cast(classes, given.dtype), given).all()
    with control_dependencies([Assert(are_classes, [problem, given])]):
        return identity(classes)


def mean(
    values: TensorLike,
    weights: TensorLike | None = None,
    metrics_collections: _Keys = None,
    updates_collections: _Keys = None,
    name: str | None = None,
) -> tuple[Tensor, Tensor]:
    """Return the result of a new `Mean`, and its update with `values`."""
    return _once(Mean, name, [values, weights], metrics_collections, updates_collections)


def accuracy(
    labels: TensorLike,
    predictions: TensorLike,
    weights: TensorLike | None = None,
    metrics_collections: _Keys = None,
    updates_collections: _Keys = None,
    name: str | None = None,
) -> tuple[Tensor, Tensor]:
    """Return the result of a new `Accuracy`, and its update with `labels` and `predictions`."""
    batch = [labels, predictions, weights]
    return _once(Accuracy, name, batch, metrics_collections, updates_collections)


def _once(
    kind: type[Mean], name: str | None, batch: list[Any], result_keys: _Keys, update_keys: _Keys
) -> tuple[Tensor, Tensor]:
    with use_mode_of(batch):
        metric = kind(name)
        update, result = metric.update_state(*batch), metric.result()
        add_to_collections(result_keys or (), result)
        add_to_collections(update_keys or (), update)
    return result, update
