import types

import numpy as np
import pytest

import minigraph as mg
from minigraph import train
from minigraph.ops.deferred import present_value
from minigraph.testing import evaluate, run_in_graph_and_eager_modes


@pytest.mark.parametrize(
    ("schedule", "expected"),  # At the steps 0, 5, 10 and 15.
    [
        (lambda t: train.exponential_decay(2.0, t, 10, 0.25), [2, 1, 0.5, 0.25]),
        (lambda t: train.exponential_decay(2.0, t, 10, 0.25, staircase=True), [2, 2, 0.5, 0.5]),
        (lambda t: train.natural_exp_decay(1.0, t, 10, 2.0), np.exp([0, -1, -2, -3])),
        (lambda t: train.inverse_time_decay(1.0, t, 10, 2.0), [1, 1 / 2, 1 / 3, 1 / 4]),
        (lambda t: train.polynomial_decay(5.0, t, 10, 1.0, power=2), [5, 2, 1, 1]),
        (lambda t: train.polynomial_decay(5.0, t, 10, 1.0, cycle=True), [5, 3, 1, 2]),
        (lambda t: train.cosine_decay(1.0, t, 10, alpha=0.2), [1, 0.6, 0.2, 0.2]),
        (lambda t: train.piecewise_constant(t, [5, 10], [3.0, 2.0, 1.0]), [3, 3, 2, 1]),
    ],
)
@run_in_graph_and_eager_modes
def test_a_schedule_follows_the_step(schedule, expected):
    step = train.create_global_step()
    rate, rates = schedule(step), []
    for number in (0, 5, 10, 15):
        step.load(number)
        rates.append(evaluate(rate))
    np.testing.assert_allclose(rates, expected, 1e-6)
    return rates


@run_in_graph_and_eager_modes
def test_an_optimizer_reads_the_schedule_before_it_counts_the_step():
    v, step = mg.Variable(0.0), train.create_global_step()
    optimizer = train.GradientDescentOptimizer(train.exponential_decay(1.0, step, 1, 0.5))
    evaluate(mg.global_variables_initializer())
    for _ in range(3):
        evaluate(optimizer.apply_gradients([(1.0, v)], step))
    assert evaluate([v, step]) == [-1.75, 3]


@run_in_graph_and_eager_modes
def test_misuse_is_refused():
    step = train.create_global_step()
    with pytest.raises(ValueError, match="exists"):
        train.create_global_step()
    with pytest.raises(ValueError, match="needs a global_step"):
        train.cosine_decay(1.0, None, 10)
    with pytest.raises(ValueError, match="need 2 values"):
        train.piecewise_constant(step, [1], [1.0])


@pytest.mark.parametrize("steps", [0, -3, lambda: mg.constant(0), lambda: mg.Variable(0)])
@pytest.mark.parametrize("schedule", [train.cosine_decay, train.polynomial_decay])
@run_in_graph_and_eager_modes
def test_a_decay_needs_steps(schedule, steps):
    with pytest.raises((ValueError, mg.errors.InvalidArgumentError), match="decay_steps must be"):
        rate = schedule(1.0, 2, steps() if callable(steps) else steps)
        evaluate(mg.global_variables_initializer())
        evaluate(rate)


@pytest.fixture(params=["session", "eager", "function"])
def repeatable(request):
    """Turns a function that makes ops into one that runs them, in one of the three ways."""

    def in_a_session(make):
        op = make()
        session.run(mg.global_variables_initializer())
        return lambda: session.run(op)

    with mg.Graph().as_default(), mg.Session() as session:
        if request.param == "session":
            yield in_a_session
        else:
            with mg.eager_mode():
                yield mg.function if request.param == "function" else lambda make: make


def ascent(weight, rate, counted=None):
    optimizer = train.GradientDescentOptimizer(rate)
    return lambda: optimizer.apply_gradients([(-1.0, weight)], counted)


def halving(step):
    return train.exponential_decay(1.0, step, 1, 0.5)


@pytest.mark.parametrize(
    "schedule",
    [
        halving,
        lambda step: 0.5 * mg.maximum(halving(step), 0.1),
        lambda step: train.piecewise_constant(step, [5], [1.0, 0.1]),
        lambda step: train.linear_warmup(1.0, step, 5, then=lambda rate, t: halving(t)),
        lambda step: halving(0),
    ],
)
@pytest.mark.parametrize("counts_another", [False, True])
def test_a_schedule_that_nothing_advances_is_refused(repeatable, schedule, counts_another):
    rate, other = schedule(mg.Variable(0)), mg.Variable(0) if counts_another else None
    update = repeatable(ascent(mg.Variable(0.0), rate, other))
    for _ in range(10):
        update()
    for _ in range(2):
        with pytest.raises(mg.errors.InvalidArgumentError, match=r"still 0 .*`global_step`"):
            update()


@pytest.mark.parametrize("where", ["function", "step"])
def test_a_schedule_that_is_made_anew_for_each_update_is_watched_too(repeatable, where):
    weight, step = mg.Variable(0.0), mg.Variable(0)
    in_a_function = ascent(weight, lambda: present_value(halving(step)))
    update = repeatable(
        in_a_function if where == "function" else lambda: ascent(weight, halving(step))()
    )
    for _ in range(10):
        update()
    with pytest.raises(mg.errors.InvalidArgumentError, match="still 0"):
        update()


def test_a_step_that_was_computed_eagerly_is_one_that_nothing_advances():
    with mg.Graph().as_default(), mg.eager_mode():
        step = mg.Variable(0)
        update = ascent(mg.Variable(0.0), halving(step - 2), step)
        with pytest.raises(mg.errors.InvalidArgumentError, match="still -2"):
            for _ in range(11):
                update()


def test_another_optimizer_may_advance_the_step(repeatable):
    weight, step = mg.Variable(0.0), mg.Variable(0)
    counting = repeatable(ascent(mg.Variable(0.0), 1.0, step))
    update = repeatable(ascent(weight, halving(step)))
    for _ in range(3):
        for _ in range(5):
            update()
        counting()
    assert weight.eval() == 5 * 1.75


def test_the_loop_may_advance_the_step_after_each_epoch(repeatable):
    weight, epoch = mg.Variable(0.0), mg.Variable(0)
    update = repeatable(ascent(weight, halving(epoch)))
    for _ in range(2):
        for _ in range(30):
            update()
        evaluate(epoch.assign_add(1))
    assert weight.eval() == 45


@pytest.mark.parametrize("way", ["attribute", "function"])
def test_the_loop_may_write_to_the_step_under_any_name(repeatable, way):
    weight, state = mg.Variable(0.0), types.SimpleNamespace(epoch=mg.Variable(0))
    update = repeatable(ascent(weight, halving(state.epoch)))

    def attribute():
        for _ in range(30):
            update()
        evaluate(state.epoch.assign(1))

    def function():
        for _ in range(30):
            update()
        evaluate(mg.assign_add(state.epoch, 1))

    attribute() if way == "attribute" else function()
    update()
    assert weight.eval() == 30.5


def test_a_write_to_another_variable_does_not_excuse_a_step_that_stands_still(repeatable):
    target, step = mg.Variable(0), mg.Variable(0)
    update = repeatable(ascent(mg.Variable(0.0), halving(step)))
    with pytest.raises(mg.errors.InvalidArgumentError, match="still 0"):
        for _ in range(11):
            update()
        target.assign(step), mg.assign_add(target, step)


def test_the_step_may_be_set_before_each_epoch(repeatable):
    weight, epoch = mg.Variable(0.0), mg.Variable(0)
    update = repeatable(ascent(weight, halving(epoch)))
    for number in range(2):
        epoch.load(number)
        for _ in range(30):
            update()
    assert weight.eval() == 45


def test_a_schedule_that_no_optimizer_follows_may_stand_still(repeatable):
    weight, rate = mg.Variable(0.0), halving(mg.Variable(0))
    update = repeatable(ascent(weight, 1.0))
    for _ in range(30):
        update()
        assert evaluate(rate) == 1
    assert weight.eval() == 30


def test_a_step_may_be_fed():
    with mg.Graph().as_default(), mg.Session() as session:
        weight, epoch = mg.Variable(0.0), mg.placeholder(mg.int32, [])
        update = ascent(weight, halving(epoch))()
        session.run(weight.initializer)
        for _ in range(30):
            session.run(update, {epoch: 1})
        assert weight.eval() == 15


@pytest.mark.parametrize(
    ("schedule", "expected"),  # At step 3.
    [
        (lambda t: train.exponential_decay(0.1, t, 7, 0.3), 0.1 * 0.3 ** (3 / 7)),
        (lambda t: train.polynomial_decay(0.1, t, 7, 0.01), 0.09 * 4 / 7 + 0.01),
        (lambda t: train.piecewise_constant(t, [1], [0.3, 0.1]), 0.1),
        (lambda t: train.inverse_time_decay(train.linear_warmup(0.1, t, 7), t, 1, 1), 0.3 / 28),
        (
            lambda t: train.linear_warmup(1, t, 2, then=lambda r, t: train.cosine_decay(0.1, t, 3)),
            0.075,
        ),
    ],
)
def test_a_float64_variable_gets_all_of_a_schedules_digits(repeatable, schedule, expected):
    wide, narrow, step = mg.Variable(np.float64(0)), mg.Variable(0.0), mg.Variable(3)
    optimizer = train.GradientDescentOptimizer(schedule(step))
    repeatable(lambda: optimizer.apply_gradients([(-1.0, wide), (-1.0, narrow)], step))()
    assert wide.eval() == pytest.approx(expected, rel=1e-14, abs=0)
    assert narrow.eval() == pytest.approx(expected, rel=1e-6)


def test_a_float64_variable_follows_a_schedule_that_is_fed():
    with mg.Graph().as_default(), mg.Session() as session:
        weight, rate = mg.Variable(np.float64(0)), halving(mg.Variable(0))
        update = ascent(weight, rate)()
        session.run(mg.global_variables_initializer())
        session.run(update, {rate: 0.25})
        assert weight.eval() == 0.25
