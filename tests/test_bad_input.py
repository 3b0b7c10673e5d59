"""Bad input gets an error that names the op and the user's own line, and changes no variable."""

import numpy as np
import pytest

import minigraph as mg
from minigraph.testing import evaluate, run_in_graph_and_eager_modes

REFUSALS = (TypeError, ValueError, NotImplementedError, mg.errors.OpError)

cross_entropy = mg.nn.sparse_softmax_cross_entropy_with_logits

# Each takes a float32 matrix of the shape (2, 3).
MISTAKES = [
    ("Add", lambda x: x + mg.ones([2])),
    ("Add", lambda x: x + mg.ones([3], mg.float64)),
    ("Add", lambda x: x + "one"),
    ("Multiply", lambda x: mg.cast(x, mg.int32) * 0.5),
    ("MatMul", lambda x: x @ x),
    ("Sqrt", lambda x: mg.sqrt(mg.shape(x))),
    ("FloorDivide", lambda x: mg.shape(x) // 0),
    ("ReduceSum", lambda x: mg.reduce_sum(x, 2)),
    ("reduce_sum", lambda x: mg.reduce_sum(x, 0.5)),
    ("ArgMax", lambda x: mg.argmax(x, -3)),
    ("Reshape", lambda x: mg.reshape(x, [4, -1])),
    ("Transpose", lambda x: mg.transpose(x, [0, 0])),
    ("Concat", lambda x: mg.concat([x, mg.ones([2, 2])], 0)),
    ("Split", lambda x: mg.split(x, 2, 1)),
    ("StridedSlice", lambda x: x[2]),
    ("StridedSlice", lambda x: x[0.5]),
    ("indexing", lambda x: x[[0.5]]),
    ("StridedSlice", lambda x: x[mg.constant(5)]),
    ("Slice", lambda x: mg.slice(x, [1, 0], [2, 3])),
    ("Gather", lambda x: mg.gather(x, [0, -1])),
    ("Gather", lambda x: mg.gather(x, [0.5])),
    ("Where", lambda x: mg.where([True] * 3, x, x)),
    ("Fill", lambda x: mg.zeros([-1, 2])),
    ("Range", lambda x: mg.range(3, 0)),
    ("Pad", lambda x: mg.pad(x, [[1, 1]])),
    ("Pad", lambda x: mg.pad(x, [[1, 1], [0, 0]], "WRAP")),
    ("Mirror", lambda x: mg.pad(x, [[2, 1], [0, 0]], "REFLECT")),
    ("Cast", lambda x: mg.cast(x, "complex64")),
    ("constant", lambda x: mg.constant(2**40, mg.int32)),
    ("Conv2D", lambda x: mg.nn.conv2d(x, x, 1, "SAME")),
    ("MaxPool", lambda x: mg.nn.max_pool(x[None, ..., None], 2, [2, 1, 1, 1], "SAME")),
    ("BiasAdd", lambda x: mg.nn.bias_add(x, [1.0])),
    ("CrossEntropy", lambda x: cross_entropy(labels=[0, 3], logits=x)),
    ("dropout", lambda x: mg.nn.dropout(x, rate=1.0)),
    ("Condition", lambda x: mg.cond(x > 0, lambda: x, lambda: x)),
    ("while_loop", lambda x: mg.while_loop(lambda y: True, lambda y: y[0], [x])),
    ("while_loop", lambda x: mg.while_loop(lambda y: True, lambda y: y > 0, [x])),
]  # fmt: skip


def assert_names(error, op, function):
    assert op in str(error.value)
    assert f"{__file__}:{function.__code__.co_firstlineno}" in str(error.value)


@pytest.mark.parametrize(("op", "mistake"), MISTAKES)
@run_in_graph_and_eager_modes
def test_an_error_names_the_op_and_the_line(op, mistake):
    with pytest.raises(REFUSALS) as error:
        evaluate(mistake(mg.ones([2, 3])))
    assert_names(error, op, mistake)


@pytest.mark.parametrize(("op", "mistake"), [m for m in MISTAKES if m[0] != "while_loop"])
def test_with_unknown_shapes_the_run_names_the_line_that_made_the_op(op, mistake):
    with mg.Graph().as_default(), mg.Session() as session, pytest.raises(REFUSALS) as error:
        x = mg.placeholder(mg.float32)
        session.run(mistake(x), {x: np.ones((2, 3))})
    assert_names(error, op, mistake)


BAD_WRITES = [
    ("Assign", lambda v, bad: v.assign(bad)),
    ("AssignAdd", lambda v, bad: v.assign_add(bad)),
    ("ScatterAdd", lambda v, bad: mg.scatter_add(v, [0, 1], bad)),
    ("ScatterAdd", lambda v, bad: mg.scatter_add(v, [0, 3], bad[0])),
    ("ScatterUpdate", lambda v, bad: mg.scatter_update(v, [0, -1], bad[0])),
    ("Momentum", lambda v, bad: momentum().apply_gradients([(bad, v)])),
    ("Momentum", lambda v, bad: momentum().apply_gradients([(rows(bad, [0, 3]), v)])),
    ("Adam", lambda v, bad: mg.train.AdamOptimizer().apply_gradients([(rows(bad, [0, 3]), v)])),
]


def momentum():
    return mg.train.MomentumOptimizer(0.1, 0.9)


def rows(value, indices):
    return mg.IndexedSlices(mg.tile(value, [2]), indices)


@pytest.mark.parametrize(("op", "write"), BAD_WRITES)
@run_in_graph_and_eager_modes
def test_a_bad_write_changes_no_variable(op, write):
    variable = mg.Variable([1.0, 2.0, 3.0])
    bad = mg.placeholder_with_default([1.0], [None])  # It would broadcast, and a graph can't tell.
    with pytest.raises(REFUSALS) as error:
        update = write(variable, bad)
        evaluate(mg.global_variables_initializer())
        evaluate(update)
    assert f"{__file__}:{write.__code__.co_firstlineno}" in str(error.value)
    assert op in str(error.value) or "index 3" in str(error.value)
    assert evaluate(variable).tolist() == [1, 2, 3]
    assert not any(evaluate(v).any() for v in mg.global_variables() if "/" in v.name)


def test_an_uninitialized_variable_is_named_with_the_fix():
    with mg.Graph().as_default(), mg.Session() as session:
        doubled = mg.Variable(1.0, name="weight") * 2
        with pytest.raises(mg.errors.FailedPreconditionError) as error:
            session.run(doubled)
    for part in ("ReadVariable", "'weight'", "global_variables_initializer", "doubled = "):
        assert part in str(error.value)


def test_a_missing_feed_shows_the_chain_with_its_control_edges_before_anything_runs():
    with mg.Graph().as_default(), mg.Session() as session:
        counter = mg.Variable(0)
        first = counter.assign_add(1)
        hidden = mg.tanh(mg.placeholder(mg.float32, [2], "images"), "hidden")
        with mg.control_dependencies([hidden]):
            gate = mg.identity(1.0, "gate")
        session.run(counter.initializer)
        with pytest.raises(mg.errors.InvalidArgumentError) as error:
            session.run([first, mg.negative(gate, "fetched")])
        assert session.run(counter) == 0
    lines = [line.strip() for line in str(error.value).splitlines()]
    assert lines[1:5] == ["fetched", "uses gate", "waits for (control edge) hidden", "uses images"]
    assert "hidden = mg.tanh(mg.placeholder" in lines[5]


def test_a_tensor_from_another_graph_or_mode_is_refused():
    with mg.Graph().as_default():
        symbolic = mg.constant(1.0, name="stranger")
    with mg.eager_mode():
        eager = mg.constant(1.0)
        with pytest.raises(ValueError, match=r"(?s)Add: 'stranger:0'.*eager mode.*eager \+ symb"):
            eager + symbolic
    with mg.Graph().as_default():
        with pytest.raises(ValueError, match=r"(?s)Add: 'stranger:0'.*another graph"):
            mg.constant(1.0) + symbolic
        with pytest.raises(ValueError, match=r"(?s)Tanh: .*made in eager mode.*mg.tanh\(eager\)"):
            mg.tanh(eager)


def test_a_failure_in_a_gradient_names_the_forward_line():
    with mg.Graph().as_default(), mg.Session() as session:
        x = mg.constant(0.0)
        root = mg.sqrt(mg.check_numerics(x, "input"))
        with pytest.raises(mg.errors.InvalidArgumentError, match=r"gradient of.*root = mg\.sqrt"):
            session.run(mg.gradients(root, x))
