import types
import warnings

import numpy as np
import pytest

import minigraph as mg
from minigraph.testing import check_gradients

ROWS = np.array([[1, 5], [3, 9]], np.float32)


def by_hand(loss):
    variables = mg.trainable_variables()
    return [
        v.assign_sub(g / 9) for g, v in zip(mg.gradients(loss, variables), variables, strict=True)
    ]


def refused():
    return pytest.raises(mg.errors.FailedPreconditionError, match="moving_mean', which was never")


@pytest.fixture(params=["two calls", "fed flag", "default flag"])
def model(request, session):
    layer = mg.layers.BatchNormalization()
    if request.param == "two calls":
        trained, inferred = layer(ROWS, training=True), layer(ROWS, training=False)
        training = inference = {}
    else:
        flag = mg.placeholder_with_default(False, [])
        trained = inferred = layer(ROWS, training=flag)
        training, inference = {flag: True}, {flag: False} if request.param == "fed flag" else {}
    loss = mg.reduce_sum(trained)
    step = by_hand(loss)
    session.run(mg.global_variables_initializer())
    return types.SimpleNamespace(
        layer=layer,
        loss=lambda: session.run(loss, training),
        train=lambda *more: session.run([step, *more], training),
        infer=lambda *more: session.run([inferred, *more], inference),
    )


def warnings_of(*actions):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for action in actions:
            action()
    return caught


def test_inference_after_training_without_updates_is_refused_until_they_run(model):
    model.infer(), model.loss(), model.train(), model.train(), model.loss()
    for more in ([], [], [mg.no_op()]):
        with refused() as caught:
            model.infer(*more)
    assert "training=" in str(caught.value) and __file__ in str(caught.value)
    model.train(model.layer.updates)
    assert np.isfinite(model.infer()[0]).all()


def test_it_is_refused_when_only_the_fed_flag_changes(session):
    flag = mg.placeholder(mg.bool, [])
    loss = mg.reduce_sum(mg.layers.batch_normalization(mg.constant(ROWS), training=flag))
    step = by_hand(loss)
    session.run(mg.global_variables_initializer())
    session.run(step, {flag: True}), session.run(loss, {flag: True})
    with refused():
        session.run(loss, {flag: False})


def test_loaded_statistics_are_not_refused(model):
    model.layer.moving_mean.load([1, 2]), model.train()
    assert np.isfinite(model.infer()[0]).all()


def test_a_restore_after_training_is_not_refused(model, session, tmp_path):
    saver = mg.train.Saver()
    path = saver.save(session, str(tmp_path / "model"))
    model.train(), saver.restore(session, path)
    assert np.isfinite(model.infer()[0]).all()


def test_a_line_that_keeps_adding_ops_warns_once(session):
    x = mg.constant(1)

    def loop():
        for number in range(40):
            session.run(x + number)

    (warning,) = warnings_of(loop)
    assert "session.run(x + number)" in str(warning.message)


def test_ops_built_beforehand_or_by_a_gradient_check_do_not_warn(session):
    sums = [mg.constant(1) + number for number in range(40)]
    assert not warnings_of(lambda: [session.run(y) for y in sums])
    assert not warnings_of(lambda: [check_gradients(mg.tanh, [ROWS]) for _ in range(4)])


def test_growth_is_noticed_even_if_the_new_ops_are_never_fetched(session):
    y = mg.constant(1.0)
    with pytest.warns(UserWarning, match="keeps adding ops"):
        for _ in range(12):
            mg.tanh(y)
            session.run(y)


def test_no_schedule_reorders_the_effects_of_an_inlined_function(session):
    v = mg.Variable(1.0)
    results = mg.function(lambda: [v * 2, v.assign(3.0), v * 2, v.assign_add(1.0)])()
    assert outcomes(results) == [(2, 3, 6, 4)] * 12


def test_a_repeated_run_makes_no_checks(session):
    y = mg.constant(1) + 1
    session.run(y)
    session._checks._growth.note_new_ops = session._checks._statistics.note_run = None
    assert session.run(y) == 2


def outcomes(fetches, feeds=None):
    initializer, found = mg.global_variables_initializer(), []
    for seed in range(12):
        with mg.Session(schedule_seed=seed) as session:
            session.run(initializer)
            found.append(tuple(session.run(fetches, feeds)))
    return found


def test_a_random_schedule_shows_a_race_which_a_control_dependency_ends():
    v = mg.Variable(1)
    write = v.assign(2)
    racing = v + 0
    with mg.control_dependencies([write]):
        ordered = v + 0
    assert set(outcomes([racing, write, v])) == {(1, 2, 2), (2, 2, 2)}
    assert outcomes([racing, write]) == outcomes([racing, write])
    assert set(outcomes([ordered, write])) == {(2, 2)}


def test_a_random_schedule_reaches_into_branches():
    v = mg.Variable(1)
    result = mg.cond(mg.constant(True), lambda: v.assign(2) * 0 + v, lambda: 0)
    assert set(outcomes([result])) == {(1,), (2,)}


def test_a_random_schedule_keeps_draws_in_order(session):
    draws = [mg.random_uniform([]) for _ in range(3)]
    draws.append(mg.cond(mg.constant(True), lambda: mg.random_uniform([]), lambda: 0.0))
    assert set(outcomes(draws)) == {tuple(session.run(draws))}


def test_the_demos_step_gives_the_same_bits_on_any_schedule(demo):
    initializer, weights = mg.global_variables_initializer(), set()
    for seed in [None, 0, 1, 2]:
        with mg.Session(schedule_seed=seed) as session:
            session.run(initializer)
            for _ in range(2):
                session.run(demo.loss, demo.feeds)
            weights.add(b"".join(array.tobytes() for array in demo.model.get_weights()))
    assert len(weights) == 1
