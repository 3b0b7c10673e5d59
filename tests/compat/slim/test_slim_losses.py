import numpy as np
import pytest

import minigraph as mg
from minigraph.compat.slim import losses
from minigraph.testing import evaluate, run_in_graph_and_eager_modes

SCORES = np.array([[0.2, 0.7], [0.9, 0.4], [0.5, 0.1]], np.float32)
LABELS = np.array([[0, 1], [1, 0], [1, 0]], np.float32)

FROM_TENSORFLOW = {  # What version 1.15 gives.
    "absolute_difference": 0.325,
    "mean_squared_error": 0.0975,
    "log_loss": 0.38972253,
    "sigmoid_cross_entropy": 0.75297165,
    "softmax_cross_entropy": 0.6023308,
    "sparse_softmax_cross_entropy": 0.6023308,
}


@pytest.mark.parametrize(
    "weights", [lambda: [2, 0, 0.5], lambda: [[2], [0], [0.5]], lambda: mg.constant([2, 0, 0.5])]
)
@pytest.mark.parametrize("name", FROM_TENSORFLOW)
@run_in_graph_and_eager_modes
def test_predictions_come_first_and_each_example_has_its_weight(name, weights):
    labels = LABELS.argmax(1) if "sparse" in name else LABELS
    loss = getattr(losses, name)(SCORES, labels, weights())
    assert evaluate(loss) == pytest.approx(FROM_TENSORFLOW[name], rel=1e-5)
    return loss


@run_in_graph_and_eager_modes
def test_the_hinge_loss_is_neither_reduced_nor_collected():
    loss = losses.hinge_loss(SCORES, LABELS)
    np.testing.assert_allclose(evaluate(loss), [[1.2, 0.3], [0.1, 1.4], [0.5, 1.1]], 1e-6)
    assert losses.get_losses() == []
