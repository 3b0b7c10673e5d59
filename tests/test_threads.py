"""Threads, errors and Ctrl-C."""

import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import minigraph as mg
from minigraph.core.resources import VARIABLE_LOCK, Cell
from minigraph.eager.store import EagerStore
from minigraph.tracing.traced_function import BoundMethods
from tests.hot import at_once


@pytest.fixture(autouse=True)
def graph():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)  # So that threads really interleave.
    with mg.Graph().as_default() as graph:
        yield graph
    sys.setswitchinterval(interval)


def together(jobs):
    start = threading.Barrier(len(jobs))
    with ThreadPoolExecutor(len(jobs)) as pool:
        return list(pool.map(lambda job: (start.wait(60), job())[1], jobs))


def another_thread_can_take_the_lock():
    def attempt():
        if is_free := VARIABLE_LOCK.acquire(blocking=False):
            VARIABLE_LOCK.release()
        return is_free

    return together([attempt]) == [True]


def on_another_back_end(v, session, saver, path):
    @mg.extend.find_op("AssignAdd").kernel_for("doubling")
    def choose(*specs, **attributes):
        return lambda cell, value, returns: np.add(cell.read(), 2 * value, out=cell.writable())

    mg.set_backend("doubling")  # The `backend` fixture sets it back.
    assert session.run(v.assign_add([1.0, 1.0])).tolist() == [3, 4]


def hot_steps(v, session, saver, path):
    """Small variables are then updated together."""
    variables = [v, *(mg.Variable([1.0, 2.0]) for _ in range(9))]
    session.run(mg.variables_initializer(variables))
    with at_once():
        session.run(mg.train.GradientDescentOptimizer(0.1).minimize(mg.add_n(variables)))


def holding(v):
    layer = mg.layers.Layer()
    layer.v = v
    return layer


USES_OF_A_VARIABLE = {
    "read": lambda v, session, saver, path: session.run(v * 2),
    "assign": lambda v, session, saver, path: session.run(v.assign([3.0, 4.0])),
    "assign_add": lambda v, session, saver, path: session.run(v.assign_add([1.0, 1.0])),
    "scatter_add": lambda v, session, saver, path: session.run(mg.scatter_add(v, [0], [1.0])),
    "minimize": lambda v, session, saver, path: session.run(
        mg.train.GradientDescentOptimizer(0.1).minimize(mg.reduce_sum(v * v))
    ),
    "hot minimize": hot_steps,
    "save_weights": lambda v, session, saver, path: holding(v).save_weights(f"{path}.safetensors"),
    "back end": on_another_back_end,
    "eval": lambda v, session, saver, path: v.eval(session),
    "load": lambda v, session, saver, path: v.load([3.0, 4.0], session),
    "save": lambda v, session, saver, path: saver.save(session, path),
    "restore": lambda v, session, saver, path: saver.restore(session, path),
}


@pytest.mark.parametrize("use", USES_OF_A_VARIABLE.values(), ids=USES_OF_A_VARIABLE)
def test_other_threads_are_shut_out_while_a_variable_is_used(use, monkeypatch, tmp_path):
    """A race shows only by luck, so another thread tries the lock at each access to the cell."""
    was_free = []

    def probed(access):
        def probe(*arguments):
            was_free.append(another_thread_can_take_the_lock())
            return access(*arguments)

        return probe

    v, saver = mg.Variable([1.0, 2.0]), mg.train.Saver()
    with mg.Session() as session:
        session.run(v.initializer)
        path = saver.save(session, tmp_path / "model")
        for name in ("read", "writable", "assign"):
            monkeypatch.setattr(Cell, name, probed(getattr(Cell, name)))
        use(v, session, saver, path)
    assert set(was_free) == {False}
    assert another_thread_can_take_the_lock()


def test_no_other_thread_writes_between_a_checkpoints_reads(monkeypatch, tmp_path):
    was_free, read = [], mg.Variable.eval

    def probe(*arguments):
        was_free.append(another_thread_can_take_the_lock())
        return read(*arguments)

    monkeypatch.setattr(mg.Variable, "eval", probe)
    with mg.eager_mode():
        mg.train.Checkpoint(a=mg.Variable(1.0), b=mg.Variable(2.0)).save(tmp_path / "model")
    assert was_free == [False, False]


def test_eight_threads_on_one_session_lose_no_update():
    v = mg.Variable(np.zeros(2000, np.int32))
    bump = v.assign_add(np.ones(2000, np.int32))
    with mg.Session() as session:
        session.run(v.initializer)
        seen = together([lambda: [session.run(bump)[[0, -1]].tolist() for _ in range(200)]] * 8)
        assert sorted(pair for pairs in seen for pair in pairs) == [[n, n] for n in range(1, 1601)]
        assert (session.run(v) == 1600).all()


def test_eight_threads_trace_a_method_once_and_lose_no_update(graph):
    class Counter:
        v = None

        @mg.function
        def bump(self):
            if self.v is None:
                self.v = mg.Variable(0)
            self.v.assign_add(1)

    counter = Counter()

    def work():
        with graph.as_default(), mg.eager_mode():
            for _ in range(100):
                counter.bump()

    with mg.eager_mode():
        together([work] * 8)
        assert (int(counter.v), counter.bump.trace_count, len(mg.global_variables())) == (800, 1, 1)


def slow_to_make(cls, monkeypatch):
    """Let every thread find that there is none yet, before the first has made one."""
    make = cls.__init__
    monkeypatch.setattr(cls, "__init__", lambda *a, **k: (time.sleep(0.05), make(*a, **k))[1])


def test_threads_that_first_use_a_traced_method_share_its_traces(monkeypatch):
    class Model:
        @mg.function
        def step(self): ...

    model = Model()
    slow_to_make(BoundMethods, monkeypatch)
    assert len(set(together([lambda: model.step] * 4))) == 1


def test_threads_that_first_enter_eager_mode_share_its_store(graph, monkeypatch):
    def enter():
        with graph.as_default(), mg.eager_mode() as mode:
            return mode.store

    slow_to_make(EagerStore, monkeypatch)
    assert len(set(together([enter] * 4))) == 1


def test_threads_in_different_modes_keep_their_own_mode_scopes_and_tape(graph):
    inside = threading.Barrier(3)

    def observe(name):
        with mg.variable_scope(name), mg.GradientTape() as tape:
            inside.wait(60)
            x = mg.constant(3.0)
            tape.watch(x)
            y, facts = x * x, (mg.executing_eagerly(), mg.get_variable_scope().name)
            inside.wait(60)
        return tape.gradient(y, x), facts

    def in_graph():
        with mg.Session(graph=graph) as session:
            gradient, facts = observe("graph")
            return session.run(gradient), facts

    def eagerly(call):
        with graph.as_default(), mg.eager_mode():
            gradient, facts = call()
            return float(gradient), facts

    with mg.eager_mode():
        traced = mg.function(lambda: observe("traced"))
        jobs = [in_graph, lambda: eagerly(lambda: observe("eager")), lambda: eagerly(traced)]
        results = together(jobs)
    assert results == [(6, (False, "graph")), (6, (True, "eager")), (6, (False, "traced"))]


def test_a_save_during_training_holds_whole_values(tmp_path):
    v = mg.Variable(np.zeros(50_000, np.float32), name="v")
    bump, saver = v.assign_add(mg.ones([50_000]), read_value=False), mg.train.Saver(max_to_keep=0)
    with mg.Session() as session:
        session.run(v.initializer)
        saves = [lambda n=n: saver.save(session, tmp_path / "model", n) for n in range(4)]
        _, *paths = together([lambda: [session.run(bump) for _ in range(300)], *saves])
    assert [np.ptp(mg.train.load_variable(path, "v")) for path in paths] == [0] * 4
    assert sorted(mg.train.get_checkpoint_state(tmp_path).all_model_checkpoint_paths) == paths


class Trouble:
    """Raises `error` until it is disarmed."""

    def __init__(self, error):
        self.error = error

    def __call__(self):
        if self.error:
            raise self.error("trouble")
        return np.float32(1)


def assert_no_scope_is_open(eager):
    assert mg.executing_eagerly() == eager
    assert mg.get_variable_scope().name == ""
    assert mg.Variable(0, name="probe").name == "probe:0"


IN_A_KERNEL = [(RuntimeError, mg.errors.UnknownError), (KeyboardInterrupt, KeyboardInterrupt)]


@pytest.mark.parametrize(("error", "raised"), IN_A_KERNEL)
def test_a_session_is_usable_after_a_step_fails(error, raised):
    v, trouble = mg.Variable(0.0), Trouble(error)
    step = v.assign_add(mg.reshape(mg.py_func(trouble, [], mg.float32), []))
    with mg.Session() as session:
        session.run(v.initializer)
        with pytest.raises(raised):
            session.run(step)
        trouble.error = None
        assert together([lambda: session.run(step)]) == [1]  # So no lock is still held.
        assert_no_scope_is_open(eager=False)


@pytest.mark.parametrize("wrap", [mg.function, lambda step: step])
@pytest.mark.parametrize(("error", "raised"), IN_A_KERNEL)
def test_eager_mode_is_usable_after_a_step_fails(wrap, error, raised):
    trouble = Trouble(error)
    with mg.eager_mode():
        v = mg.Variable(0.0)

        @wrap
        def step():
            with mg.variable_scope("model"), mg.name_scope("inner"), mg.GradientTape():
                return v.assign_add(mg.reshape(mg.py_func(trouble, [], mg.float32), []))

        with pytest.raises(raised):
            step()
        trouble.error = None
        assert float(step()) == 1
        assert_no_scope_is_open(eager=True)


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_a_failed_trace_runs_nothing_and_can_be_tried_again(error, graph):
    trouble = Trouble(error)
    with mg.eager_mode():
        v, layer = mg.Variable(0), mg.layers.Dense(1)

        @mg.function
        def step(x):
            with mg.variable_scope("model"), mg.GradientTape():
                v.assign_add(1)
                y = layer(x)
                return mg.cond(v > 0, lambda: y * trouble(), lambda: y)

        def again():
            with graph.as_default(), mg.eager_mode():
                return step(mg.ones([1, 2])).shape.as_list()

        with pytest.raises(error, match="trouble"):
            step(mg.ones([1, 2]))
        assert (int(v), step.trace_count) == (0, 0)
        trouble.error = None
        assert together([again]) == [[1, 1]]
        assert (int(v), len(mg.global_variables())) == (1, 3)
        assert_no_scope_is_open(eager=True)


def test_a_graph_is_usable_after_ctrl_c_while_a_loop_is_built():
    with (
        pytest.raises(KeyboardInterrupt),
        mg.name_scope("outer"),
        mg.control_dependencies([mg.no_op()]),
    ):
        mg.while_loop(lambda x: x < 3, lambda x: x + Trouble(KeyboardInterrupt)(), [0.0])
    y = mg.constant(2.0, name="y")
    assert (y.name, y.op.control_inputs, mg.Session().run(y)) == ("y:0", [], 2)
