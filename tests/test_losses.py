import numpy as np
import pytest

import minigraph as mg
from minigraph import losses
from minigraph.testing import evaluate, run_in_graph_and_eager_modes

SCORES = np.array([[0.2, 0.7], [0.9, 0.4], [0.5, 0.1]], np.float32)
LABELS = np.array([[0, 1], [1, 0], [1, 0]], np.float32)
WEIGHTS = np.array([[2], [0], [0.5]], np.float32)

REDUCTIONS = ["SUM", "MEAN", "SUM_OVER_BATCH_SIZE", "SUM_BY_NONZERO_WEIGHTS"]
FROM_TENSORFLOW = {  # What version 1.15 gives for those reductions.
    "mean_squared_error": [0.39, 0.078, 0.065, 0.0975],
    "absolute_difference": [1.3, 0.26, 0.216667, 0.325],
    "huber_loss": [0.195, 0.039, 0.0325, 0.04875],
    "log_loss": [1.55889, 0.311778, 0.259815, 0.389723],
    "hinge_loss": [3.8, 0.76, 0.633333, 0.95],
    "sigmoid_cross_entropy": [3.01189, 0.602377, 0.501981, 0.752972],
    "softmax_cross_entropy": [1.20466, 0.481865, 0.401554, 0.602331],
    "sparse_softmax_cross_entropy": [1.20466, 0.481865, 0.401554, 0.602331],
}


@pytest.mark.parametrize("name", FROM_TENSORFLOW)
@run_in_graph_and_eager_modes
def test_weighted_losses_match_tensorflow(name):
    labels = LABELS.argmax(1) if "sparse" in name else LABELS
    weights = WEIGHTS[:, 0] if "softmax" in name else WEIGHTS
    values = [
        getattr(losses, name)(labels, SCORES, weights, reduction=getattr(losses.Reduction, each))
        for each in REDUCTIONS
    ]
    np.testing.assert_allclose(evaluate(values), FROM_TENSORFLOW[name], 1e-5)
    return values


@run_in_graph_and_eager_modes
def test_smoothing_and_delta_match_tensorflow():
    values = [
        losses.softmax_cross_entropy(LABELS, SCORES, label_smoothing=0.2),
        losses.sigmoid_cross_entropy(LABELS, SCORES, label_smoothing=0.2),
        losses.huber_loss(LABELS, SCORES, delta=0.3),
    ]
    np.testing.assert_allclose(evaluate(values), [0.5337231, 0.63566124, 0.0425], 1e-6)
    return values


@run_in_graph_and_eager_modes
def test_no_reduction_keeps_each_weighted_loss():
    each = losses.absolute_difference(LABELS, SCORES, WEIGHTS, reduction=losses.Reduction.NONE)
    np.testing.assert_array_equal(evaluate(each), abs(SCORES - LABELS) * WEIGHTS)


@run_in_graph_and_eager_modes
def test_zero_weights_give_a_zero_loss_and_gradient():
    scores = mg.constant(SCORES)
    with mg.GradientTape() as tape:
        tape.watch(scores)
        loss = losses.mean_squared_error(LABELS, scores, weights=0.0)
    assert evaluate(loss) == 0 and not evaluate(tape.gradient(loss, scores)).any()


@pytest.mark.parametrize(
    "misuse",
    [
        lambda: losses.mean_squared_error(LABELS[:, 0], SCORES[:, :1]),
        lambda: losses.mean_squared_error(LABELS, SCORES, [1.0, 2.0]),
        lambda: losses.mean_squared_error(LABELS, SCORES, reduction="mean"),
        lambda: losses.softmax_cross_entropy(LABELS[:, 0], SCORES),
    ],
)
@run_in_graph_and_eager_modes
def test_shapes_and_reductions_that_do_not_fit_are_refused(misuse):
    with pytest.raises(ValueError, match=r"test_losses.py:\d+: lambda"):
        misuse()


def test_a_graph_totals_its_collected_losses():
    with mg.Graph().as_default(), mg.Session():
        mg.get_variable("v", initializer=3.0, regularizer=mg.square).load(3.0)
        losses.compute_weighted_loss([2.0])
        losses.compute_weighted_loss([100.0], loss_collection=None)
        assert evaluate([losses.get_total_loss(), losses.get_total_loss(False)]) == [11, 2]


def test_an_eager_total_is_refused_rather_than_incomplete():
    with mg.Graph().as_default(), mg.eager_mode():
        losses.compute_weighted_loss([2.0])
        with pytest.raises(RuntimeError, match="does not collect"):
            losses.get_total_loss()


@pytest.mark.parametrize(
    ("labels", "logits", "axis"),
    [((4, 1), (4, 3), -1), ((3,), (3, 3), -1), ((2, 1, 5), (2, 3, 5), 1), ((1,), (4, 3), 1)],
)
@pytest.mark.parametrize("is_known", [True, False])
def test_class_numbers_are_not_broadcast_as_one_hot_labels(labels, logits, axis, is_known):
    with mg.Graph().as_default(), pytest.raises(Exception, match="For class numbers, use sparse"):
        y, x = (mg.placeholder(mg.float32, each if is_known else None) for each in (labels, logits))
        loss = mg.nn.softmax_cross_entropy_with_logits_v2(y, x, axis)
        mg.Session().run(loss, {y: np.ones(labels), x: np.ones(logits)})


@pytest.mark.parametrize(("row", "batch"), [([0.5, 0.5], 3), ([[0.5, 0.5]], 2)])
@run_in_graph_and_eager_modes
def test_one_row_of_labels_serves_a_batch(row, batch):
    def loss(logits):
        return mg.nn.softmax_cross_entropy_with_logits_v2(row, logits)

    both = evaluate([loss(mg.zeros([batch, 2])), mg.vmap(loss)(mg.zeros([1, batch, 2]))[0]])
    np.testing.assert_allclose(both, np.full((2, batch), np.log(2)), 1e-6)


@run_in_graph_and_eager_modes
def test_the_hinge_loss_takes_a_label_of_minus_one_as_it_takes_zero():
    found = [mg.losses.hinge_loss([label, 1], [0.5, 0.5]) for label in (-1, 0)]
    assert evaluate(found) == [1, 1]
