"""An op that writes variables writes all or nothing, wherever a signal's handler raises."""

import itertools
import multiprocessing
import os
import signal
import sys
import threading

import numpy as np
import pytest
from numba.core import event

import minigraph as mg
from minigraph.backends.compiled import driver
from minigraph.backends.compiled.intrinsics import add, load
from minigraph.backends.compiled.kernels import compiled
from minigraph.backends.compiled.launches import Launches, new
from minigraph.backends.compiled.running import Runnable
from minigraph.core.resources import Cell
from minigraph.core.spec import Spec
from minigraph.core.tensor import registry

RULES = {"GradientDescent": (1, 1), "Momentum": (2, 2), "Adam": (3, 6), "Adagrad": (2, 1)}
RULES |= {"RMSProp": (3, 4), "CenteredRMSProp": (4, 4)}  # The variables and the hyperparameters.
NAMES = [f"{kind}Apply{rule}" for kind in ("", "Sparse") for rule in RULES]
NAMES.remove("SparseApplyGradientDescent")
NAMES += ["ScatterAdd", "ScatterSub", "ScatterUpdate", "MovingAverage", "AssignAdd"]
INDICES = np.int32([2, 0, 2, 1, 2])

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs signals and fork")


class Update:
    """One op's kernel, with variables of three rows that start at one."""

    def __init__(self, name, width, backend, dtype=mg.float32):
        mg.set_backend(backend)
        count, settings = RULES.get(name.partition("Apply")[2], (1, 0))
        rows = np.full((5 if name.startswith(("Sparse", "Scatter")) else 3, width), 3, dtype.numpy)
        inputs, self.attributes = [rows], {"nesterov": True} if "Momentum" in name else {}
        if name == "MovingAverage":
            inputs += [np.array(0.75), np.array(True)]
        elif not settings:
            inputs, self.attributes = [INDICES, rows][-1 - (len(rows) == 5) :], {"returns": False}
        elif name.startswith("Sparse"):
            inputs.append(INDICES)
        self.inputs = inputs + [np.array(0.75)] * settings
        self.cells = [Cell("cell", dtype, (3, width)) for _ in range(count)]
        specs = [Spec(dtype.ref, (3, width))] * count
        specs += [Spec(mg.as_dtype(x.dtype), x.shape) for x in self.inputs]
        self.kernel = registry[name].prepare(specs, self.attributes).kernel.__wrapped__
        self.before = self.reset()
        self.run()
        self.after = self.state()
        assert self.before != self.after

    def reset(self):
        for cell in self.cells:
            cell.assign(np.ones(cell.shape, cell.dtype))
        return self.state()

    def run(self):
        self.kernel(*self.cells, *self.inputs, **self.attributes)

    def state(self):
        return [cell.read().tobytes() for cell in self.cells]

    def is_whole(self):
        return self.state() in (self.before, self.after)


def run_interrupted(function, moment, error):
    """Raise at one of the points where Python looks for signals. Tell whether that one came."""
    moments, reached = itertools.count(), []

    def interrupt(frame, kind, argument):
        if kind in ("call", "return", "c_return") and next(moments) == moment:
            reached.append(frame.f_code.co_name)
            raise error

    try:
        sys.setprofile(interrupt)
        function()
        sys.setprofile(None)
    except error:
        return True
    assert not reached, "the interrupt was lost"
    return False


@pytest.mark.parametrize(
    ("backend", "width", "dtype"),
    [
        ("numpy", 2, mg.float32),
        ("numpy", 2, mg.float16),
        ("numpy", 25_000, mg.float32),
        ("numba", 2, mg.float32),
        ("numba", 70_000, mg.float32),
    ],
    indirect=["backend"],
)
@pytest.mark.parametrize("name", NAMES)
def test_an_interrupt_at_any_point_leaves_all_or_nothing(name, backend, width, dtype, monkeypatch):
    monkeypatch.setattr(driver, "thread_count", 3)
    update = Update(name, width, mg.get_backend(), dtype)
    for moment, error in enumerate(itertools.cycle([KeyboardInterrupt, TimeoutError])):
        update.reset()
        if not run_interrupted(update.run, moment, error):
            break
        assert update.is_whole(), moment
    assert moment > 1
    assert update.state() == update.after


@pytest.mark.parametrize("backend", ["numpy", "numba"], indirect=True)
def test_real_signals_tear_nothing_and_leave_the_threads_usable(backend, monkeypatch):
    monkeypatch.setattr(driver, "thread_count", 3)
    update = Update("ApplyAdam", 200_000, mg.get_backend())

    def interrupt(*_):
        raise TimeoutError

    before = signal.signal(signal.SIGALRM, interrupt)
    try:
        for delay in np.geomspace(1e-5, 2e-3, 30):
            update.reset()
            with pytest.raises(TimeoutError):
                signal.setitimer(signal.ITIMER_REAL, delay)
                update.run()
                while True:
                    pass
            assert update.is_whole()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
    assert_helpers_help()


@compiled
def meet(tasks, count, fails, arrived):
    """Each task waits, though not for ever, until `count` threads are in a task at once."""
    for task in tasks:
        add(arrived.ctypes.data, 1)
        for _ in range(1 << 28):
            if load(arrived.ctypes.data) >= count:
                break
        else:
            return True
        if task == fails:
            raise MemoryError
    return False


def run_together(count, fails=-1):
    code, arrived = Launches(), new((1,), np.int64)
    code.launch(meet, count, 1 << 30, count, fails, arrived)
    return Runnable(code, [arrived], 0, "met", lambda _: "gave up").run(np.zeros(1, np.int64))


def they_meet(count):
    """On a busy machine, a helper may be asleep again before the list starts."""
    return any(run_together(count) == "met" for _ in range(100))


def assert_helpers_help():
    assert they_meet(3)


def in_a_child(function):
    child = multiprocessing.get_context("fork").Process(target=function)
    child.start()
    child.join(60)
    child.kill()
    return child.exitcode


@pytest.mark.parametrize("task", range(3))
def test_a_failure_in_any_thread_leaves_the_work_to_python(task, monkeypatch):
    monkeypatch.setattr(driver, "thread_count", 3)
    assert run_together(3, fails=task) == "gave up"
    assert_helpers_help()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_has_helpers_of_its_own(monkeypatch):
    monkeypatch.setattr(driver, "thread_count", 3)
    assert_helpers_help()
    assert in_a_child(assert_helpers_help) == 0


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_while_a_thread_compiles_can_compile():
    compiling = threading.Event()

    class Listener(event.Listener):
        def on_start(self, _):
            compiling.set()

        def on_end(self, _):
            pass

    first, second = (compiled(eval(f"lambda x: x + {n}")) for n in (1, 2))  # No file, so no cache.
    with event.install_listener("numba:compile", Listener()):
        thread = threading.Thread(target=first, args=[1])
        thread.start()
        assert compiling.wait(60)
        assert in_a_child(lambda: second(1)) == 0
        thread.join()
