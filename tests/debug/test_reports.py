import ast

import numpy as np
import pytest

import minigraph as mg
from examples import digits
from minigraph import debug, extend


def test_explain_shows_the_source_the_pruned_ops_and_each_pass():
    x, v = mg.placeholder(mg.float32, [None], "x"), mg.Variable(0.0)
    y = mg.multiply(mg.identity(x, "copy"), mg.sqrt(4.0, "root"), "y")
    v.assign_add(1.0, name="count")
    text = debug.explain(y, {x: [1.0]})
    assert "    y = Multiply(x, root)" in text
    assert "effects do not happen: count\n" in text
    assert "# fold_constants: removed 2 steps (Const, root)" in text
    assert "# remove_identities: removed 1 step (copy)" in text
    assert "checked_Multiply" in debug.explain(y)
    assert repr(text) == text


def test_explain_includes_a_users_pass_and_stays_python_for_any_name():
    def do_nothing(plan):
        pass

    mg.no_op("a\nb c")
    with extend.rewriting(do_nothing):
        text = debug.explain(mg.constant(1, name="d\ne f"))
    assert "# do_nothing: removed no step" in text
    assert len(ast.parse(text).body) == 1


def test_explain_takes_a_function_that_has_been_called_without_its_arguments(traced):
    function, arguments = traced
    with mg.eager_mode():
        function(*arguments)
    assert "def run(images, labels):" in debug.explain(function)
    assert debug.explain(function) == debug.explain(function, *arguments)


def test_profile_counts_calls_and_bytes_by_op_and_by_layer(demo, session):
    session.run(mg.global_variables_initializer())
    report = debug.profile(demo.loss, demo.feeds, runs=2)
    assert report.by_op["Conv2D"].calls == 2
    assert report.by_op["Conv2D"].bytes == 4 * (8 * 8 * 16 + 4 * 4 * 32) * 4
    assert report.by_op["ReadVariable"].bytes == 0
    assert report.by_layer["model/max_pooling2d"].calls == 2  # Forward and backward.
    assert sum(x.seconds for x in report.by_layer.values()) == pytest.approx(report.total.seconds)
    assert "model/conv2d" in str(report)


def test_profile_leaves_variables_and_random_streams_as_they_were(demo):
    initializer = mg.global_variables_initializer()
    with mg.Session() as plain, mg.Session() as profiled:
        for each in plain, profiled:
            each.run(initializer)
            each.run(demo.loss, demo.feeds)
        debug.profile(demo.loss, demo.feeds, session=profiled, runs=1)
        assert profiled.run(demo.loss, demo.feeds) == plain.run(demo.loss, demo.feeds)


def test_profile_takes_a_function_with_or_without_arguments(traced):
    function, arguments = traced
    assert debug.profile(function, *arguments, runs=1).by_op["ApplyAdam"].calls == 8
    before = arguments[0].get_weights()
    assert debug.profile(function, runs=1).by_op["ApplyAdam"].calls == 8
    np.testing.assert_equal(arguments[0].get_weights(), before)


def test_profile_counts_each_turn_of_a_loop_and_asks_for_missing_feeds():
    x = mg.placeholder(mg.float32, [], "x")
    _, y = mg.while_loop(lambda i, y: i < 7, lambda i, y: (i + 1, mg.tanh(y)), (0, x))
    assert debug.profile(y, {x: 1}).by_op["Tanh"].calls == 7
    with pytest.raises(ValueError, match="needs a value for 'x:0'"):
        debug.profile(y)


@pytest.mark.parametrize("mode", [mg.graph_mode, mg.eager_mode])
def test_summary_lists_shapes_and_parameters(mode, batch):
    with mode():
        model = digits.make_model()
        with pytest.raises(ValueError, match="not built"):
            debug.summary(model)
        lines = [" ".join(line.split()) for line in debug.summary(model, batch[0]).splitlines()]
        assert "conv2d_1 Conv2D (4, 4, 4, 32) kernel (3, 3, 16, 32) 4,608" in lines
        assert lines[-1] == "6,234 parameters: 6,138 trainable, 96 not"
        assert "kernel (128, 10)" in debug.summary(model)
        assert not any(layer._hooks for layer in model.all_layers())


def test_reprs_say_what_a_thing_is(graph):
    x = mg.placeholder(mg.float32, [None, 2], "x")
    assert repr(x) == "<Tensor 'x:0' shape=(None, 2) dtype=float32>"
    assert repr(x.op) == "<Operation 'x' type=Placeholder>"
    assert "1 operation" in repr(graph)
    with mg.eager_mode():
        assert repr(mg.Variable([1], name="v")) == "<Variable 'v:0' shape=(1,) dtype=int32: [1]>"
