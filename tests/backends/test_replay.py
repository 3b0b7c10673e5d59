"""A hot plan on Numba runs as lists of launches, and nothing but its speed shows that."""

import re
import signal
import threading
from unittest import mock

import numpy as np
import pytest

import minigraph as mg
from minigraph import debug, nn
from minigraph.backends.compiled import driver, replay
from minigraph.testing import evaluate

pytestmark = pytest.mark.usefixtures("hot", "numba")


@pytest.fixture
def numba():
    mg.set_backend("numba")
    with mg.Graph().as_default():
        yield


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def calls_left(fetches, feeds):
    """Return the ops that Python still calls in a hot run."""
    return re.findall("Python calls (.*)", debug.explain(fetches, feed_dict=feeds))[0].split()


def check(function, *batches, is_whole=True):
    """Compare a session with eager mode on each batch of arguments, and see that it is one list."""
    holes = [mg.placeholder(x.dtype, x.shape) for x in batches[0]]
    fetches, session = function(*holes), mg.Session()
    feeds = [dict(zip(holes, batch, strict=True)) for batch in batches]
    found = [session.run(fetches, each) for each in feeds]  # All are compared at the end.
    for batch, results in zip(batches, found, strict=True):
        with mg.eager_mode():
            expected = evaluate(function(*map(mg.constant, batch)))
        for x, y in zip(*map(mg.nest.flatten, (results, expected)), strict=True):
            assert (x.dtype, x.shape, x.tobytes()) == (y.dtype, y.shape, y.tobytes())
    if is_whole:
        assert calls_left(fetches, feeds[0]) == ["Replayed"]


MOVES = {
    "transposed": lambda x: mg.transpose(x, [2, 0, 1]),
    "rows": lambda x: x[1:3],
    "strided": lambda x: x[::-1, 1::2, None, 2],
    "joined": lambda x: mg.concat([x, mg.tanh(x), x], 1),
    "stacked": lambda x: mg.stack(mg.unstack(x, axis=2)[::-1], 1),
    "split": lambda x: mg.split(x, [1, 3])[::-1],
    "padded": lambda x: mg.pad(x, [[1, 0], [0, 2], [1, 1]], constant_values=7),
    "gathered": lambda x: mg.gather(x, [4, 4, 0], axis=1),
    "flat": lambda x: mg.expand_dims(mg.reshape(x, [-1, 6]), 0),
}


@pytest.mark.parametrize("name", MOVES)
def test_ops_that_move_elements_join_the_list(name):
    check(lambda x: (MOVES[name](mg.exp(x)), x * x), *[[normal(4, 5, 6, seed=n)] for n in (0, 1)])


def test_a_loop_that_only_a_run_can_count_jumps_back():
    def swapping(x, y, turns):
        body = lambda i, x, y: (i + 1, y, mg.tanh(x @ y) + x)  # noqa: E731
        return mg.while_loop(lambda i, x, y: i < turns, body, (0, x, y))

    check(swapping, *[[normal(3, 3), normal(3, 3, seed=1), np.int32(n)] for n in (5, 0, 1, 40_000)])


def test_what_a_loop_uses_from_before_it_keeps_its_place_in_every_turn():
    def program(x, turns):
        outer = mg.tanh(x @ x)
        body = lambda i, y: (i + 1, mg.tanh(mg.tanh(y @ outer) @ y) @ y + x)  # noqa: E731
        return mg.while_loop(lambda i, y: i < turns, body, (0, x))[1]

    check(program, [normal(4, 4), np.int32(3)])


def test_branches_inside_a_loop_take_either_way():
    def program(x, turns):
        def body(i, y):
            return i + 1, mg.cond(mg.reduce_sum(y) > 0, lambda: y - x * x, lambda: mg.exp(y))

        return mg.while_loop(lambda i, y: i < turns, body, (0, x))

    check(program, *[[normal(7, seed=n), np.int32(9)] for n in range(3)])


def test_a_scan_and_its_gradient_are_unrolled():
    def loss(w, x):
        return mg.reduce_sum(mg.scan(lambda y, row: mg.tanh(y @ w + row), x, x[0]))

    check(mg.grad(loss), *[[normal(8, 8, seed=n), normal(24, 2, 8)] for n in (0, 1)])


def test_a_step_with_no_builder_parts_two_lists():
    def program(x):
        return mg.tanh(mg.cumsum(mg.tanh(x @ x) @ x) @ x) @ x

    check(program, [normal(5, 5)], is_whole=False)
    x = mg.placeholder(mg.float32, [5, 5])
    assert calls_left(program(x), {x: normal(5, 5)}) == ["Replayed", "Cumsum", "Replayed"]


def test_a_read_keeps_its_value_when_the_same_list_writes():
    v = mg.Variable([1.0, 2.0])
    before = v.read_value()
    with mg.control_dependencies([before]), mg.control_dependencies([v.assign(before[::-1] * 2)]):
        fetches = before, before + v.read_value(), v.read_value()
    with mg.Session() as session:
        session.run(v.initializer)
        runs = [session.run(fetches) for _ in range(2)]
    assert np.array(runs).tolist() == [[[1, 2], [5, 4], [4, 2]], [[4, 2], [8, 10], [4, 8]]]


def training_step():
    x, labels = mg.placeholder(mg.float32, [6, 4]), mg.placeholder(mg.int32, [6])
    layers = [mg.layers.Dense(5), mg.layers.BatchNormalization(), nn.relu, mg.layers.Dense(3)]
    logits = mg.layers.Sequential(layers)(x, training=True)
    losses = nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits, name="lost")
    return x, labels, mg.train.AdamOptimizer().minimize(losses)


def test_an_error_names_the_op_and_the_line_and_leaves_what_a_cold_run_would():
    mg.set_random_seed(0)
    (x, labels, step), states = training_step(), []
    feeds = {x: normal(6, 4), labels: [0, 1, 2, 3, 0, 0]}
    assert calls_left(step, feeds) == ["Replayed"]
    for cold in (False, True):
        way = mg.extend.compiling(mg.extend.Program) if cold else mg.name_scope(None)
        with mg.Session() as session, way:
            session.run(mg.global_variables_initializer())
            with pytest.raises(mg.errors.InvalidArgumentError, match="label 3 is not") as error:
                session.run(step, feeds)
            states.append([y.tobytes() for y in session.run(mg.global_variables())])
        assert "lost" in str(error.value) and "test_replay.py" in str(error.value)
    assert states[0] == states[1]


def test_a_variable_without_a_value_is_named():
    x, labels, step = training_step()
    with pytest.raises(mg.errors.FailedPreconditionError, match="dense/kernel"):
        mg.Session().run(step, {x: normal(6, 4), labels: [0] * 6})


def test_a_fetched_array_is_the_users_alone():
    v, x = mg.Variable(normal(300, 300)), mg.placeholder(mg.float32, [300, 300])
    y = mg.tanh(x @ v)
    fetches, fed = [y, y[:150], mg.reshape(x, [-1]), mg.reshape(v, [-1])], normal(300, 300, seed=1)
    with mg.Session() as session:
        session.run(v.initializer)
        first = session.run(fetches, {x: fed})
        expected = [array.copy() for array in first]
        for n, array in enumerate(first):
            array[...] = n
        assert [array.mean() for array in first] == [0, 1, 2, 3]
        assert all(map(np.array_equal, session.run(fetches, {x: fed}), expected))


def test_threads_can_run_one_list_at_once(monkeypatch):
    monkeypatch.setattr(driver, "thread_count", 3)
    x, count = mg.placeholder(mg.float32, [200, 200]), mg.Variable(0.0)
    y, session = mg.tanh(mg.tanh(x @ x) @ x), mg.Session()
    session.run(count.initializer)
    counting, inputs = (y, count.assign_add(1.0)), [normal(200, 200, seed=n) for n in range(4)]
    expected, wrong = [session.run(y, {x: each}).tobytes() for each in inputs], []

    def work(n):
        for _ in range(25):
            for found in session.run(y, {x: inputs[n]}), session.run(counting, {x: inputs[n]})[0]:
                wrong.extend([n] * (found.tobytes() != expected[n]))

    threads = [threading.Thread(target=work, args=[n]) for n in range(4)]
    for act in threading.Thread.start, threading.Thread.join:
        list(map(act, threads))
    assert not wrong and session.run(count) == 100


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs signals")
def test_ctrl_c_stops_an_endless_loop():
    x = mg.placeholder(mg.float32, [])
    y, session = mg.while_loop(lambda y: y < x, lambda y: y * 0.5 + 1, [0.0]), mg.Session()
    assert session.run(y, {x: 1.7}) == 1.75 and calls_left(y, {x: 3}) == ["Replayed"]
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            session.run(y, {x: 3})
    finally:
        signal.signal(signal.SIGALRM, before)
    assert session.run(y, {x: 1.7}) == 1.75


def counted(turns, body, x):
    return mg.while_loop(lambda i, y: i < turns, lambda i, y: (i + 1, body(i, y)), (0, x))[1]


def test_an_error_in_a_branch_that_no_run_takes_is_not_raised():
    def dividing(x, divides):
        def turn(i, y):
            return mg.cond(divides, lambda: y + mg.cast(6 // i, y.dtype), lambda: y * 2)

        return counted(3, turn, x)

    check(dividing, [normal(3), np.False_], is_whole=False)


@pytest.mark.parametrize(("size", "outer", "inner"), [(4, 20, 200), (1 << 17, 20, 2)])
def test_unrolling_stops_soon_for_nested_loops_and_for_large_arrays(
    size, outer, inner, monkeypatch
):
    monkeypatch.setattr(replay, "_MOST_UNROLLED", 400)
    x = mg.placeholder(mg.float32, [size])
    y = counted(outer, lambda i, y: counted(inner, lambda j, z: mg.tanh(z) + x, y), x)
    with mock.patch.object(replay, "build", wraps=replay.build) as build:
        assert "while()" in debug.explain(y)
    assert build.call_count < 400
