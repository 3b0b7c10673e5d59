"""Ctrl-C and `fork` leave no scope open and no lock held. The user's code keeps its context."""

import contextvars
import copy
import inspect
import os
import pickle
import subprocess
import sys
import traceback

import numpy as np
import pytest

import minigraph as mg
from minigraph import debug, extend


def changes_since(before):
    scopes = [key for key in contextvars.copy_context() if "NumPy warnings" not in key.name]
    return [key.name for key in scopes if key.get() != before.run(key.get)]


def interrupted_at(count, work):
    """Raise where Python checks for a signal: as a function begins, and after a C call."""

    def profile(frame, event, argument):
        nonlocal count
        begins = event == "call" and not frame.f_code.co_flags & inspect.CO_GENERATOR
        if (begins or event == "c_return") and (count := count - 1) == 0:
            sys.setprofile(None)
            is_ignored = "gc_callback" in (f.f_code.co_name for f, _ in traceback.walk_stack(frame))
            if not (is_ignored or frame.f_code.co_filename.endswith(("weakref.py", "refset.py"))):
                raise KeyboardInterrupt

    sys.setprofile(profile)
    try:
        work()
    except KeyboardInterrupt:
        pass
    finally:
        sys.setprofile(None)
    return count <= 0


@pytest.mark.parametrize("mode", [mg.eager_mode, mg.graph_mode])
def test_an_interrupt_at_any_moment_leaves_no_scope_open(mode):
    def work():
        with mg.variable_scope("a"), mg.name_scope("b"), mg.device("/cpu:0"), debug.find_nans():
            with mg.GradientTape() as tape, extend.transforming(extend.Transform()):
                with mg.init_scope(), mg.control_dependencies([]):
                    pass
                y = layer(x)
            tape.gradient(y, layer.kernel)

    with mg.Graph().as_default(), mode():
        layer, x = mg.layers.Dense(1), mg.ones([1, 1])
        work()
        before, count = contextvars.copy_context(), 1
        while interrupted_at(count, work):
            assert changes_since(before) == [], count
            count += 1
    assert count > 300


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")
def test_a_child_of_fork_finds_the_locks_free():
    program = """
import os, signal, threading, time, warnings
import minigraph as mg
from minigraph.core.resources import VARIABLE_LOCK
warnings.simplefilter("ignore")
mg.enable_eager_execution()
v, tracing, parent = mg.Variable(1.0), threading.Event(), os.getpid()

@mg.function
def slow():
    if os.getpid() == parent:
        with VARIABLE_LOCK:
            tracing.set()
            time.sleep(0.1)
        time.sleep(0.3)
    return v + 1

threading.Thread(target=slow).start()
tracing.wait()
if not (child := os.fork()):
    signal.alarm(20)
    os._exit(int(slow()))
print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "2"


def in_each_mode(make):
    with mg.Graph().as_default(), mg.Session() as session:
        session.run(make())
        with mg.eager_mode():
            make()
            mg.function(make)()


def test_py_func_sees_the_callers_context_and_its_changes_stay():
    calls, seen = contextvars.ContextVar("calls"), []

    def look():
        calls.set(calls.get() + 1)
        seen.append((np.geterr()["divide"], mg.executing_eagerly()))

    calls.set(0)
    with np.errstate(divide="raise"):
        in_each_mode(lambda: [mg.py_func(look, [], []), mg.divide(1.0, mg.random_normal([]) * 0)])
        assert np.geterr()["divide"] == "raise"
    assert (calls.get(), seen) == (3, [("raise", False), ("raise", True), ("raise", True)])


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_an_eager_tensor_can_be_copied_and_a_part_of_a_graph_cannot(duplicate):
    with mg.Graph().as_default() as graph, mg.Session() as session:
        y = mg.constant(1.0) * 2
        for part in (y, y.op, graph, session):
            with pytest.raises(TypeError, match="cannot be copied or pickled"):
                duplicate(part)
        with mg.eager_mode():
            assert (duplicate(mg.constant([1.0])) + 1).numpy().tolist() == [2]
