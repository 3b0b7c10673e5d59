import numpy as np
import pytest

import minigraph as mg
from minigraph import nn
from minigraph.testing import evaluate, run_in_graph_and_eager_modes


@run_in_graph_and_eager_modes
def test_multinomial_draws_each_class_as_often_as_the_softmax_says():
    chances = np.array([[0.1, 0.6, 0.3], [0.5, 0.25, 0.25]])
    drawn = evaluate(mg.multinomial(np.log(chances) + 1000, 20_000, seed=1))
    np.testing.assert_allclose([np.bincount(row) / 20_000 for row in drawn], chances, atol=0.015)
    return drawn


@pytest.mark.parametrize("row", [[0.0, np.nan], [0.0, np.inf], [-np.inf, -np.inf]])
@run_in_graph_and_eager_modes
def test_multinomial_refuses_logits_that_give_no_probabilities(row):
    with pytest.raises(mg.errors.InvalidArgumentError, match=r"Multinomial.*finite"):
        evaluate(mg.multinomial([row], 1))


@run_in_graph_and_eager_modes
def test_the_log_uniform_sampler_draws_as_often_as_it_expects():
    drawn, expected, _ = evaluate(
        nn.log_uniform_candidate_sampler([list(range(6))], 6, 50_000, False, 6, seed=1)
    )
    np.testing.assert_allclose(np.bincount(drawn), expected[0], rtol=0.05)
    return drawn


def test_distinct_candidates_come_up_and_are_expected_as_often_as_in_tensorflow():
    """The figures are TensorFlow 1.15's means over 20,000 runs. Its estimate is a little off."""
    with mg.Graph().as_default(), mg.Session() as session:
        sampler = nn.log_uniform_candidate_sampler([[0, 1, 5, 29]], 4, 10, True, 30, seed=1)
        drawn, expected, _ = zip(*[session.run(sampler) for _ in range(2000)], strict=True)
    assert all(len(set(row)) == 10 for row in drawn)
    shares = np.bincount(np.ravel(drawn)) / 2000
    np.testing.assert_allclose(shares[[0, 1, 5, 29]], [0.950, 0.840, 0.506, 0.141], atol=0.03)
    np.testing.assert_allclose(np.mean(expected, (0, 1)), [0.997, 0.856, 0.501, 0.136], atol=0.015)


@pytest.mark.parametrize("loss", [nn.nce_loss, nn.sampled_softmax_loss])
@run_in_graph_and_eager_modes
def test_a_sampled_loss_has_a_gradient_for_the_rows_that_it_used_only(loss):
    mg.set_random_seed(0)
    weights, biases = mg.get_variable("w", [1000, 2]), mg.get_variable("b", [1000])
    with mg.GradientTape() as tape:
        losses = loss(weights, biases, [[7], [900]], mg.ones([2, 2]), 5, 1000)
    grad = tape.gradient(losses, weights)
    evaluate(mg.global_variables_initializer())
    losses, rows = evaluate([losses, grad.indices])
    assert len(rows) == 2 + 5 and {7, 900} <= set(rows)
    return losses


@pytest.mark.parametrize(
    ("labels", "count", "message"),
    [([1, 2], 2, r"nce_loss: `labels` .* \[batch, 1\]"), ([[1], [2]], 5, "5 distinct classes")],
)
@run_in_graph_and_eager_modes
def test_a_sampled_loss_refuses_a_mistake_at_the_users_line(labels, count, message):
    with pytest.raises(ValueError, match=message) as caught:
        nn.nce_loss(mg.ones([4, 2]), mg.ones([4]), labels, mg.ones([2, 2]), count, 4)
    assert __file__ in str(caught.value)
