"""Gradients through calls, calls within calls, and calls within graphs."""

import numpy as np
import pytest

import minigraph as mg

START = np.array([0.3, -1.2, 0.7], np.float32)


@mg.custom_gradient
def steep(x):
    y = mg.tanh(x)
    return y, lambda grad: grad * y * 3


def loop(x, v, outer):
    body = lambda n, y: (n + 1, mg.tanh(y * v + outer))  # noqa: E731
    return mg.while_loop(lambda n, y: n < 3, body, [0, x])[1]


BODIES = {
    "plain": lambda x, v, outer: mg.sin(x * v) * x,
    "closed over": lambda x, v, outer: x * outer * mg.exp(outer) + v,
    "true branch": lambda x, v, outer: mg.cond(x[0] > 0, lambda: x * x * v, lambda: x + v),
    "false branch": lambda x, v, outer: mg.cond(x[0] < 0, lambda: x + v, lambda: outer * v * x),
    "loop": loop,
    "custom": lambda x, v, outer: steep(x * v) * outer,
    "nested": lambda x, v, outer: mg.function(loop)(x * x, v, outer) * x,
}


def derivatives(wrap, body):
    x, v = mg.constant(START), mg.Variable(START * 2)
    with mg.GradientTape() as second:
        second.watch(x)
        with mg.GradientTape() as first:
            first.watch(x)
            outer = mg.cos(x)
            y = mg.reduce_sum(wrap(lambda x: body(x, v, outer))(x) * outer)
        grads = first.gradient(y, [x, v])
        size = mg.reduce_sum(grads[0] * grads[1])
    return [t.numpy().tobytes() for t in (y, *grads, *second.gradient(size, [x, v]))]


@pytest.mark.parametrize("name", BODIES)
def test_first_and_second_gradients_through_a_call_are_the_eager_ones(name):
    assert derivatives(mg.function, BODIES[name]) == derivatives(lambda f: f, BODIES[name])


@pytest.mark.parametrize("name", BODIES)
def test_a_gradient_inside_a_function_is_the_eager_one(name):
    v = mg.Variable(START * 2)

    def gradient(x):
        with mg.GradientTape() as tape:
            tape.watch(x)
            y = BODIES[name](x, v, mg.cos(x))
        return tape.gradient(y, [x, v])

    x = mg.constant(START)
    np.testing.assert_array_equal(mg.function(gradient)(x), gradient(x))


def test_gradients_flow_through_input_signature_to_a_variable():
    square = mg.function(lambda x: x * x, [mg.TensorSpec([None])])
    v = mg.Variable(START)
    with mg.GradientTape() as tape:
        y = square(v)
    np.testing.assert_array_equal(tape.gradient(y, v), 2 * START)


def test_a_tape_watches_the_variables_that_a_first_call_makes():
    layer = mg.layers.Dense(1)
    with mg.GradientTape() as tape:
        y = mg.function(lambda x: layer(x))(START[None])
    assert len(tape.watched_variables()) == 2
    np.testing.assert_array_equal(tape.gradient(y, layer.kernel), START[:, None])


def test_effects_run_once_under_a_tape_and_lookups_stay_sparse():
    table, calls = mg.Variable(START), mg.Variable(0)
    with mg.GradientTape() as tape:
        y = mg.function(lambda at: (calls.assign_add(1), mg.gather(table, at))[1])(np.array([2]))
    assert isinstance(tape.gradient(y, table), mg.IndexedSlices)
    assert int(calls) == 1


def test_a_nested_call_is_inlined_and_returns_what_it_would_eagerly():
    v = mg.Variable(0)

    @mg.function
    def bump():
        v.assign_add(1)

    @mg.function
    def outer():
        assert bump() is None
        assert mg.function(lambda: (bump(), v)[1])() is v
        return v * 10

    assert [int(outer()), int(outer())] == [20, 40]
    assert (outer.trace_count, bump.trace_count) == (1, 0)


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        (lambda v, x: x, 5),
        (lambda v, x: None, None),
        (lambda v, x: v, 5),
        (lambda v, x: mg.no_op(), None),
    ],
)
def test_in_a_graph_every_kind_of_result_waits_for_the_stateful_ops(result, expected):
    with mg.graph_mode(), mg.Session() as session:
        v, x = mg.Variable(0.0), mg.placeholder(mg.float32, [])
        step = mg.function(lambda x: (v.assign_add(x), result(v, x))[1])
        y = step(x)
        session.run(v.initializer)
        assert session.run(y, {x: 5}) == expected
        assert (session.run(v), step.trace_count) == (5, 0)


def test_in_a_graph_batch_norm_updates_run_with_the_output():
    with mg.graph_mode(), mg.Session() as session:
        norm = mg.layers.BatchNormalization(momentum=0.5)
        y = mg.function(lambda x: norm(x, training=True))(np.full((2, 1), 4, np.float32))
        session.run(mg.global_variables_initializer())
        session.run(y)
        assert session.run(norm.moving_mean).tolist() == [2]


def test_in_a_graph_gradients_and_input_signature_work():
    square = mg.function(lambda x: x * x, [mg.TensorSpec([None])])
    with mg.graph_mode(), mg.Session() as session:
        x = mg.constant(START)
        np.testing.assert_array_equal(session.run(mg.gradients(square(x), x))[0], 2 * START)
        assert session.run(square([2])).tolist() == [4]
        with pytest.raises(ValueError, match="does not fit"):
            square(mg.ones([1, 1]))


def test_in_a_graphs_branch_effects_run_only_if_it_is_taken():
    with mg.graph_mode(), mg.Session() as session:
        v, taken = mg.Variable(0), mg.placeholder(mg.bool, [])
        bump = mg.function(lambda: (v.assign_add(1), mg.constant(0))[1])
        y = mg.cond(taken, bump, lambda: mg.constant(0))
        session.run(v.initializer)
        for value in (True, False, True):
            session.run(y, {taken: value})
        assert session.run(v) == 2


def test_one_function_keeps_the_variables_of_two_graphs_apart():
    step = mg.function(lambda: mg.train.get_or_create_global_step().assign_add(1))
    assert [int(step()), int(step())] == [1, 2]
    with mg.Graph().as_default(), mg.eager_mode():
        assert int(step()) == 1
