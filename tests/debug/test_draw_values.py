import numpy as np
import pytest

import minigraph as mg
from minigraph import debug, extend
from tests.debug.reading import Seen, needs_dot

pytestmark = needs_dot


def test_a_graph_shows_values_and_gradients_for_its_feeds(session):
    x, w = mg.placeholder(mg.float32, [None], "x"), mg.Variable(3.0, name="w")
    y = mg.square(w * x, name="y")
    session.run(w.initializer)
    seen = Seen(debug.draw_values(y, {x: [1, 2]}))
    assert seen["x (Placeholder)"] == "value [1, 2] grad [18, 36]"
    assert seen["w"] == "value 3 grad 30"
    assert seen["Multiply"] == "value [3, 6] grad [6, 12]"
    assert "grad: the gradient of the sum of y" in seen.legend


def test_a_training_step_changes_no_variable_no_stream_and_not_the_graph(graph):
    w = mg.Variable(3.0, name="w")
    loss = mg.multiply(w, mg.random_uniform([]), name="loss")
    train = mg.train.AdamOptimizer(0.5).minimize(loss)
    session = mg.Session()
    session.run(mg.global_variables_initializer())
    session.run(train)
    before = session.run(mg.global_variables())
    graph.finalize()
    seen = Seen(debug.draw_values([train, loss], session=session))
    assert session.run(mg.global_variables()) == before
    assert seen["w"].startswith(f"value {before[0]:.4g} grad")
    assert seen["loss (Multiply)"] == f"value {session.run(loss):.4g} grad 1"


def test_a_function_shows_its_values_and_keeps_its_variables():
    with mg.eager_mode():
        w = mg.Variable(3.0, name="w")

        @mg.function
        def step(x):
            w.assign_add(1.0)
            return mg.cond(x > 0, lambda: w * x, lambda: x)

        seen = Seen(debug.draw_values(step, mg.constant(2.0)))
        assert (seen["w"], seen["Multiply"]) == ("value 3 grad 2", "value 8 grad 1")
        assert w.numpy() == 3
        with pytest.raises(ValueError, match=r"draw_values\(function, \*arguments\)"):
            debug.draw_values(step)


def loop(x, w, turns=3):
    return mg.while_loop(lambda i, y: i < turns, lambda i, y: (i + 1, mg.sin(y * w)), [0, x])[1]


def custom(x, w):
    @mg.custom_gradient
    def cube(y):
        square = y * y
        return square * y, lambda upstream: 5 * square * upstream

    return cube(x * w)


PROGRAMS = {
    "loop": loop,
    "no turns": lambda x, w: loop(x, w, 0) * w,
    "cond": lambda x, w: mg.cond(x > w, lambda: mg.log(-x), lambda: x * w * w),
    "loop in cond": lambda x, w: mg.cond(x < w, lambda: loop(x, w), lambda: w),
    "scan": lambda x, w: mg.reduce_sum(mg.scan(lambda a, b: a * b * w, mg.stack([x, w, x]))),
    "gradient of a loop": lambda x, w: mg.gradients(loop(x, w), w)[0],
    "gradient of a cond": lambda x, w: mg.gradients(PROGRAMS["cond"](x, w), w)[0],
    "custom gradient": custom,
    "recomputed": lambda x, w: mg.recompute_grad(lambda y: mg.sin(mg.tanh(y)))(x * w),
    "stopped": lambda x, w: mg.stop_gradient(x) * w * x,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_numbers_are_those_of_a_session(name, session):
    x, w = mg.placeholder(mg.float32, [], "x"), mg.Variable(1.5, name="w")
    y = mg.negative(PROGRAMS[name](x, w), name="y")
    session.run(w.initializer)
    seen = Seen(debug.draw_values(y, {x: 0.5}))
    value, (dx, dw) = session.run([y, mg.gradients(y, [x, w])], {x: 0.5})
    assert seen["y (Negative)"] == f"value {value:.4g} grad 1"
    assert seen["x (Placeholder)"] == f"value 0.5 grad {dx:.4g}"
    assert seen["w"] == f"value 1.5 grad {dw:.4g}"


def test_a_loop_shows_its_first_turn_and_a_cond_what_did_not_run():
    x = mg.placeholder(mg.float32, [], "x")
    y = mg.while_loop(lambda y: y < 10, lambda y: mg.cond(y > 0, lambda: y * 3, lambda: -y), [x])
    seen = Seen(debug.draw_values(y, {x: 2}))
    assert (seen["Multiply"], seen["While"]) == ("value 6 grad 3", "value 18 grad 1")
    assert seen["Negative"] == "did not run"
    assert Seen(debug.draw_values(y, {x: 20}))["loop variable 0"] == "value 20 grad 1"


def test_a_feed_cuts_the_picture_short():
    hidden = mg.exp(mg.placeholder(mg.float32, []))
    seen = Seen(debug.draw_values(hidden * 3, {hidden: 2}))
    assert sorted(seen.titles) == ["Const", "Exp", "Multiply"]
    assert seen["Exp"] == "value 2 grad 3"


def test_a_fed_variable_and_a_tensor_array_are_shown():
    v = mg.Variable([1.0, 2.0], name="v")
    squares = mg.TensorArray(mg.float32, 1).write(0, v * v).stack()
    seen = Seen(debug.draw_values(squares, {v: [5, 6]}))
    assert seen["v"] == "value [5, 6] grad [10, 12]"
    assert seen["TensorArrayWrite"] == "value a list grad a list"


def test_a_failure_in_a_branch_names_the_op_and_the_line_that_made_it(session):
    at = mg.placeholder(mg.int32, [])
    looked_up = mg.cond(at > 0, lambda: mg.gather([1.0, 2.0], at), lambda: 0.0)
    with pytest.raises(mg.errors.InvalidArgumentError) as in_a_run:
        session.run(looked_up, {at: 7})
    with pytest.raises(mg.errors.InvalidArgumentError, match="looked_up = ") as in_a_picture:
        debug.draw_values(looked_up, {at: 7})
    assert str(in_a_picture.value) == str(in_a_run.value)


def test_values_remain_where_there_is_no_gradient():
    assert Seen(debug.draw_values(mg.constant(2) + 3))["Add"] == "value 5"
    halve = extend.define_op(extend.like_input, extend.FLOAT, name="Halve")(lambda x: x / 2)
    seen = Seen(debug.draw_values(halve(3.0)))
    assert seen["Halve"] == "value 1.5"
    assert "Halve has no gradient, so none is shown" in seen.legend


def test_a_run_that_cannot_be_shown_says_why(session):
    x = mg.placeholder(mg.float32, [], "x")
    with pytest.raises(ValueError, match="needs a value for 'x:0'"):
        debug.draw_values(x + 1)
    with pytest.raises(mg.errors.FailedPreconditionError, match="'w' is not initialized"):
        debug.draw_values(mg.Variable(1.0, name="w") + 1)
    with pytest.raises(ValueError, match="up to 100 ops, but this run has 101"):
        debug.draw_values(sum([x] * 100), {x: 1})


def test_an_iterator_is_not_moved_on(session):
    batch = mg.data.Dataset.from_tensor_slices(np.float32([1, 2])).make_one_shot_iterator()
    y = (x := batch.get_next()) * 2
    with pytest.raises(ValueError, match="would move an iterator on; feed its outputs"):
        debug.draw_values(y)
    assert Seen(debug.draw_values(y, {x: 4}))["Multiply"] == "value 8 grad 1"
    assert session.run(x) == 1
