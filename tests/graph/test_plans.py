import gc
import traceback
import weakref

import numpy as np
import pytest

import minigraph as mg


@pytest.fixture
def session():
    with mg.Graph().as_default(), mg.Session() as session:
        yield session


def source(session, fetch, feed):
    _, compiler = session.prepare([fetch], list(feed))
    return compiler.compile(tuple(np.shape(value) for value in feed.values())).source


def test_unordered_reads_and_writes_run_in_the_order_they_were_made(session):
    variable = mg.Variable(1)
    before, write, after = variable + 0, variable.assign(2), variable + 0
    last = variable.assign_add(1)
    session.run(variable.initializer)
    assert session.run([variable, after, last, write, before]) == [3, 2, 3, 2, 1]


def test_a_fed_variable_keeps_its_own_value(session):
    variable = mg.Variable(1.0)
    session.run(variable.initializer)
    assert session.run([variable * 2, variable], {variable: 5.0}) == [10, 5]
    assert session.run(variable) == 1


@pytest.mark.parametrize("value", [[1.0, 2], np.array([1, 2], object), np.array([1, 2], ">i8")])
def test_a_feed_is_converted_to_its_dtype(session, value):
    labels = mg.placeholder(mg.int32)
    assert session.run(labels, {labels: value}).tolist() == [1, 2]


@pytest.mark.parametrize("value", [None, 2**40, [[1], [1, 2]], "one"])
def test_a_feed_that_cannot_be_cast_names_its_placeholder(session, value):
    labels = mg.placeholder(mg.int32, name="labels")
    with pytest.raises((TypeError, ValueError, OverflowError), match="cannot feed 'labels:0'"):
        session.run(labels, {labels: value})


def test_a_plan_has_one_line_for_each_op_that_is_left_after_the_passes(session):
    x = mg.placeholder(mg.float32, [None, 2], "x")
    count = mg.cast(mg.shape(x)[0], mg.float32)
    y = mg.divide(mg.identity(mg.tanh(x, "hidden")), mg.sqrt(count), "y")
    mg.exp(x)
    assert source(session, y, {x: np.ones((4, 2))}).splitlines() == [
        "def run(x):",
        "    hidden = Tanh(x)",
        "    y = Divide(hidden, Sqrt); del hidden",
        "    return [y]",
    ]


def test_a_traceback_shows_the_plans_line(session):
    with pytest.raises(mg.errors.InvalidArgumentError) as error:
        session.run(mg.gather([1.0], [1], name="picked"))
    assert "picked = Gather(" in "".join(traceback.format_exception(error.value))


@pytest.mark.parametrize(
    "name", ["class", "1 + 1", "x\nimport os", "é", "run", "Tanh", "None", "'"]
)
def test_any_name_is_safe_in_a_plan(session, name):
    x = mg.placeholder(mg.float32, name=name)
    assert session.run(mg.tanh(mg.negative(x, name), name), {x: 0}) == 0


def test_programs_for_fed_shapes_are_bounded_in_number_and_agree(session):
    x = mg.placeholder(mg.float32, [None])
    mean = mg.reduce_sum(x) / mg.cast(mg.size(x), mg.float32)
    for size in [*range(1, 30), *[n for n in range(31, 41) for _ in range(100)]]:
        assert session.run(mean, {x: np.full(size, 3.0)}) == 3
    ((_, compiler),) = session._runs.values()
    assert len(compiler._programs) == 8
    assert [key[-1] for key in compiler._programs] == [(n,) for n in range(33, 41)]


def test_closing_a_session_frees_its_variables(session):
    variable = mg.Variable(mg.zeros([10]))
    session.run(variable.initializer)
    array = weakref.ref(variable.cell().array)
    session.close()
    gc.collect()
    assert array() is None


def test_a_chain_of_100_000_ops_builds_differentiates_and_runs(session):
    y = x = mg.placeholder(mg.float32, [])
    for _ in range(100_000):
        y = -y
    assert session.run([y, mg.gradients(y, x)], {x: 2}) == [2, [1]]


def test_a_cond_computes_only_the_results_that_a_run_needs(session):
    flag, labels, calls = mg.placeholder(mg.bool), mg.placeholder(mg.float32), mg.Variable(0)
    prediction, loss, count = mg.cond(
        flag, lambda: (1.0, labels * 2, calls.assign_add(1)), lambda: (2.0, 0.0, 0)
    )
    session.run(calls.initializer)
    assert session.run([prediction, calls], {flag: True}) == [1, 0]
    assert session.run([loss, count], {flag: True, labels: 3}) == [6, 1]


@pytest.mark.parametrize("through", [lambda x: mg.py_func(np.array, [x], mg.float32), mg.identity])
def test_a_run_holds_set_shape_to_its_word(session, through):
    x = mg.placeholder(mg.float32, [None, 4])
    y = through(x)
    y.set_shape([8192, 4])
    assert session.run(y * 2, {x: np.ones((8192, 4))}).sum() == 8192 * 8
    with pytest.raises(mg.errors.InvalidArgumentError, match="given to set_shape"):
        session.run(y * 2, {x: np.ones((1, 4))})


def test_a_run_holds_set_shape_on_a_loop_variable_to_its_word(session):
    def turn(i, y):
        y.set_shape([8192, 4])
        return i + 1, y * 2

    x = mg.placeholder(mg.float32, [None, 4])
    _, y = mg.while_loop(lambda i, y: i < 1, turn, (0, x))
    with pytest.raises(mg.errors.InvalidArgumentError, match="given to set_shape"):
        session.run(y, {x: np.ones((1, 4))})
