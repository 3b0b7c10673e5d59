import functools

import numpy as np
import pytest

import minigraph as mg
from minigraph import debug, extend

X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture(autouse=True)
def session():
    with mg.Graph().as_default(), mg.Session() as session:
        yield session


@pytest.fixture
def x():
    return mg.placeholder(mg.float32, [2, 3], "x")


def count(op, fetches, feed_dict=None):
    return debug.explain(fetches, feed_dict).count(f"= {op}(")


def rewriting(name, compute):
    def rewrite(plan):
        for step in [step for each in plan.walk() for step in each.steps if step.op.name == name]:
            plan.rewrite(step, compute)

    return extend.rewriting(rewrite)


def test_a_product_that_only_lends_its_shape_is_not_computed(x):
    w = mg.Variable(X.T)
    assert count("MatMul", mg.gradients(mg.reduce_sum(x @ w), w)) == 1


def test_a_repeated_subexpression_is_computed_once(x):
    w = mg.Variable(X.T)
    y = mg.tanh(x @ w * 2) + mg.tanh(x @ w * 2)
    assert [count(op, y) for op in ("ReadVariable", "MatMul", "Multiply", "Tanh")] == [1, 1, 1, 1]


@pytest.mark.parametrize(
    "write",
    [
        lambda v, _: v.assign(2.0),
        lambda v, flag: mg.cond(flag, lambda: v.assign(2.0), lambda: 0.0),
        lambda v, _: mg.resource_variable_ops.assign_variable_op(mg.identity(v.handle), 2.0),
        lambda v, flag: mg.resource_variable_ops.assign_variable_op(
            mg.cond(flag, lambda: v.handle, lambda: v.handle), 2.0
        ),
        lambda v, _: mg.py_func(functools.partial(v.load, 2.0, mg.get_default_session()), [], []),
    ],
)
def test_reads_on_either_side_of_a_write_stay_apart(session, write):
    v, flag = mg.Variable(1.0), mg.placeholder(mg.bool, [])
    fetches = [v + 1, write(v, flag), v + 1]
    session.run(v.initializer)
    assert session.run(fetches, {flag: True})[::2] == [2, 3]


def test_a_write_to_another_variable_does_not_keep_reads_apart():
    v, other = mg.Variable(1.0), mg.Variable(1.0)
    assert count("ReadVariable", [v + 1, other.assign(2.0), v + 2]) == 1


def test_draws_and_constants_that_only_look_alike_stay_apart(session, x):
    zeros = [x * 0.0, x * -0.0, mg.cast(x * 0, mg.int32), mg.cast(x * 0, mg.int64)]
    draws, *zeros = session.run([[mg.random_normal([]) for _ in range(2)], *zeros], {x: X})
    assert len(set(draws)) == 2
    assert len({y.tobytes() for y in zeros[:2]}) == len({y.dtype for y in zeros[2:]}) == 2


def test_a_step_that_is_only_waited_for_or_fetched_still_runs(session):
    row = mg.placeholder(mg.int32, [])
    picked = mg.gather([1.0], row)
    with mg.control_dependencies([picked]):
        waiting = mg.constant(1) + 1
    for fetch in (picked.op, waiting):
        with pytest.raises(mg.errors.InvalidArgumentError, match="index 5"):
            session.run(fetch, {row: 5})


def test_inference_through_a_differentiated_loop_keeps_no_history(x):
    _, y = mg.while_loop(lambda i, _: i < 9, lambda i, y: (i + 1, mg.sin(y)), (0, x))
    slope = mg.gradients(y, x)
    assert "saves=0" in debug.explain(y)
    assert "saves=1" in debug.explain(slope)


def test_a_rewrite_takes_the_steps_place_and_leaves_the_graph_alone(session, x):
    y = mg.cond(x[0, 0] < 1, lambda: mg.tanh(x), lambda: x) + mg.tanh(x)
    operations = session.graph.get_operations()
    with rewriting("Tanh", lambda x: mg.reshape(mg.sin(mg.reshape(x, [-1])), mg.shape(x))):
        np.testing.assert_array_equal(session.run(y, {x: X}), 2 * np.sin(X))
        assert (count("Tanh", y), count("Shape", y)) == (0, 0)
    assert session.graph.get_operations() == operations
    np.testing.assert_array_equal(session.run(y, {x: X}), 2 * np.tanh(X))


def test_what_a_rewrite_leaves_unused_is_dropped_even_with_unknown_shapes():
    x = mg.placeholder(mg.float32, [None])
    with rewriting("Log", lambda: x):
        assert count("Exp", mg.log(mg.exp(x))) == 0


def test_a_rewrite_may_have_several_outputs_branches_and_eager_values():
    def halves(x):
        return mg.cond(x[0] > 0, lambda: [x[:1] * scale, x[1:]], lambda: [x[:1], x[1:]])

    with mg.eager_mode(), rewriting("Split", halves):
        scale = mg.Variable(10.0)
        first, second = mg.function(lambda x: mg.split(x, 2))(np.float32([1, 2]))
    assert [first.numpy(), second.numpy()] == [10, 2]


def test_a_rewritten_step_fails_at_the_users_own_line(session, x):
    y = mg.tanh(x)  # The line.
    with (
        rewriting("Tanh", lambda x: mg.gather(x, mg.cast(x[:, 0], mg.int32))),
        pytest.raises(mg.errors.InvalidArgumentError, match="# The line"),
    ):
        session.run(y, {x: X})


def test_a_rewrite_that_does_not_fit_is_refused(session, x):
    y, elsewhere = mg.tanh(x), mg.exp(x)
    for compute, message in [
        (lambda x: mg.cast(x, mg.float16), r"gives \['float32 \(2, 3\)'\], not \['float16"),
        (lambda x: [x, x], "gives"),
        (lambda: elsewhere, "the plan has no <Tensor 'Exp:0'"),
    ]:
        with rewriting("Tanh", compute), pytest.raises(ValueError, match=message):
            session.run(y, {x: X})


def test_the_built_in_passes_keep_a_kernel_that_a_pass_has_set(session, x):
    def negate_first(plan):
        plan.steps[0].kernel = np.negative

    with extend.rewriting(negate_first):
        np.testing.assert_array_equal(session.run(mg.tanh(x), {x: X}), -X)


def test_the_last_stage_can_be_replaced_in_a_session_and_a_function(session, x):
    def last_stage(plan):
        seen.append([step.op.name for step in plan.steps])
        program = extend.Program(plan)
        return lambda arrays: [result + 1 for result in program(arrays)]

    seen, y, function = [], mg.negative(mg.identity(x)), mg.function(mg.negative)
    for added in (0, 1, 0):
        with extend.compiling(last_stage) if added else extend.rewriting():
            np.testing.assert_array_equal(session.run(y, {x: X}), added - X)
            with mg.eager_mode():
                np.testing.assert_array_equal(function(X), added - X)
    assert seen == [["Negative"], ["Negative"]]
