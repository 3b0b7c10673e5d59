import functools
import itertools

import numpy as np
import pytest

import minigraph as mg
from examples import digits
from minigraph import debug

BATCHES = [np.arange(size * 2, dtype=np.float32).reshape(size, 2) for size in (3, 4, 3)]


@pytest.mark.parametrize("wrap", [lambda step: step, mg.function])
def test_the_demos_step_agrees(batch, wrap):
    def make_step():
        model, optimizer = digits.make_model(), mg.train.AdamOptimizer()
        return functools.partial(wrap(digits.train_step), model, optimizer)

    report = debug.compare_modes(make_step, [batch, [x[:3] for x in batch]])
    assert report
    assert "agree" in str(report)


def training(with_updates):
    model = mg.layers.Sequential([mg.layers.Dense(2), mg.layers.BatchNormalization()])

    def step(x):
        with mg.GradientTape() as tape:
            loss = mg.reduce_sum(model(x, training=True) ** 3)
        train = model[1].gamma.assign_sub(tape.gradient(loss, model[1].gamma) / 10)
        return (train, model.updates) if with_updates else train

    return step


def test_a_forgotten_update_is_named_with_its_variable_and_line():
    report = debug.compare_modes(lambda: training(False), BATCHES)
    assert not report
    assert (report.step, report.op) == (0, "MovingAverage")
    assert report.variable.endswith("moving_mean")
    assert "never runs it" in str(report)
    assert "model(x, training=True)" in str(report.location)


def test_updates_may_be_returned_beside_the_training_op():
    assert debug.compare_modes(lambda: training(True), BATCHES)


def test_python_state_that_a_graph_freezes_is_found_at_its_first_op():
    def make_step():
        counter = itertools.count(1)

        def step(x):
            hidden = mg.tanh(x)
            scaled = hidden * next(counter)
            return mg.reduce_sum(scaled)

        return step

    report = debug.compare_modes(make_step, BATCHES)
    assert (report.step, report.op, report.variable) == (1, "Multiply", None)
    assert "scaled = hidden" in str(report)


def test_an_unused_draw_shifts_the_next_one():
    def step():
        mg.random_normal([2])
        return mg.random_normal([2])

    report = debug.compare_modes(lambda: step, [()])
    assert "return mg.random_normal" in str(report)


def test_control_flow_agrees_with_a_dict_for_a_batch():
    def make_step():
        w, optimizer = mg.Variable(0.5), mg.train.AdamOptimizer()

        def loss(x):
            _, y = mg.while_loop(lambda i, y: i < 2, lambda i, y: (i + 1, y * w), (0, x))
            return mg.cond(mg.size(x) > 6, lambda: mg.reduce_sum(y), lambda: w * w)

        return lambda batch: (optimizer.minimize(lambda: loss(batch["x"])), w)

    assert debug.compare_modes(make_step, [{"x": x} for x in BATCHES])


def test_no_batches_are_refused_rather_than_found_to_agree():
    with pytest.raises(ValueError, match="at least one batch"):
        debug.compare_modes(lambda: mg.identity, [])


def test_a_step_that_keeps_making_variables_is_told_to_use_a_template():
    def step(x):
        return mg.layers.dense(x, 2)

    report = debug.compare_modes(lambda: step, BATCHES)
    assert (report.step, report.variable) == (1, "dense_1/kernel")
    assert "use make_template" in str(report) and "mg.layers.dense" in str(report)
    assert debug.compare_modes(lambda: mg.make_template("step", step), BATCHES)


def test_strings_are_compared_by_their_letters():
    def joining(suffixes):
        return lambda x: mg.string_join([mg.constant(["left", "right"]), next(suffixes)])

    assert debug.compare_modes(lambda: joining(itertools.repeat("ward")), BATCHES)
    assert debug.compare_modes(lambda: joining(iter("abc")), BATCHES).step == 1
