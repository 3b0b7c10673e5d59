import pytest

import minigraph as mg
from minigraph.testing import evaluate, run_in_graph_and_eager_modes


@run_in_graph_and_eager_modes
def test_an_object_averages_over_its_updates_until_it_is_reset():
    metric = mg.metrics.Accuracy()
    evaluate(mg.local_variables_initializer())
    assert evaluate(metric.result()) == 0
    assert evaluate(metric.update_state([1, 2], [1, 0])) == 0.5
    assert evaluate(metric.update_state([1, 2], [1, 0], weights=[2, 0])) == 0.75
    assert evaluate(metric.result()) == 0.75
    evaluate(metric.reset_states())
    assert evaluate(metric.result()) == 0


@run_in_graph_and_eager_modes
def test_a_value_that_is_fetched_with_its_update_includes_it():
    metrics = mg.metrics.mean([1, 2, 6]), mg.metrics.accuracy([True, False], [True, True])
    evaluate(mg.local_variables_initializer())
    assert evaluate(metrics) == ((3, 3), (0.5, 0.5))


@run_in_graph_and_eager_modes
def test_the_totals_are_local_variables():
    metric = mg.metrics.Mean("loss")
    assert mg.local_variables() == [metric.total, metric.count]
    assert [variable.name for variable in mg.local_variables()] == ["loss/total:0", "loss/count:0"]
    assert mg.global_variables() == mg.trainable_variables() == []


@run_in_graph_and_eager_modes
def test_labels_are_not_broadcast_against_predictions():
    with pytest.raises(ValueError, match="must match") as caught:
        mg.metrics.accuracy([1], [1, 1, 1])
    assert __file__ in str(caught.value)


@pytest.mark.parametrize("labels", [[1, 0], [True, False]])
@run_in_graph_and_eager_modes
def test_accuracy_takes_whole_floats_but_no_probabilities_for_classes(labels):
    metric = mg.metrics.Accuracy()
    evaluate(mg.local_variables_initializer())
    with pytest.raises(mg.errors.InvalidArgumentError, match="argmax"):
        evaluate(metric.update_state(labels, [0.9, 0.1]))
    assert evaluate(metric.update_state(labels, [1.0, 1.0])) == 0.5
