"""The user's code in a pipeline sees the caller's context, and a generator keeps its own."""

import contextvars
import decimal
import gc
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import minigraph as mg
from minigraph.core.context import Binding
from minigraph.data import Dataset
from minigraph.testing import evaluate, run_in_graph_and_eager_modes

level = contextvars.ContextVar("level", default=0)


def settings():
    numpy = np.geterr()["divide"], np.get_printoptions()["precision"]
    return mg.executing_eagerly(), *numpy, decimal.getcontext().prec, level.get()


def reader(dataset):
    iterator = dataset.make_one_shot_iterator()
    return lambda: evaluate(iterator.get_next())


@run_in_graph_and_eager_modes
def test_a_generator_and_a_py_func_in_a_map_see_the_callers_settings():
    seen = []

    def look(x=1):
        seen.append(settings())
        return x

    rows = Dataset.from_generator(lambda: iter(look, None), mg.int32)
    read = reader(rows.map(lambda x: mg.py_func(look, [x], mg.int32)))
    with (
        np.errstate(divide="raise"),
        np.printoptions(precision=2),
        decimal.localcontext(prec=5),
        Binding(level, 7),
    ):
        read()
        inside = settings()
    read()
    assert seen == [inside, inside, settings(), settings()]


@run_in_graph_and_eager_modes
def test_a_generators_blocks_last_across_its_yields_and_stay_its_own():
    seen = []

    def generate():
        token = level.set(1)
        with mg.Graph().as_default(), np.errstate(divide="ignore"), decimal.localcontext(prec=3):
            for _ in range(2):
                seen.append(settings())
                yield level.get()
        level.reset(token)
        while True:
            yield level.get()

    read, before = reader(Dataset.from_generator(generate, mg.int32)), settings()
    assert read() == 1 and settings() == before
    with Binding(level, 5):
        assert read() == 1
    assert read() == 0
    with Binding(level, 6):
        assert read() == 6
    assert seen == [(False, "ignore", before[2], 3, 1)] * 2


def scoped_numbers(ended):
    token = level.set(1)
    try:
        yield from range(3)
    finally:
        level.reset(token)
        ended.append(level.get())


def test_a_block_may_end_in_another_thread_than_it_began_in():
    ended = []
    with mg.Graph().as_default(), mg.Session() as session, ThreadPoolExecutor(1) as pool:
        rows = Dataset.from_generator(lambda: scoped_numbers(ended), mg.int32).batch(2)
        following = rows.make_one_shot_iterator().get_next()
        session.run(following)
        assert pool.submit(session.run, following).result().tolist() == [2]
    assert ended == [0]


@pytest.mark.parametrize("eager", [False, True])
def test_an_abandoned_generator_ends_its_blocks_in_its_own_context(eager):
    ended = []

    @run_in_graph_and_eager_modes
    def abandon():
        if mg.executing_eagerly() == eager:
            read = reader(Dataset.from_generator(lambda: scoped_numbers(ended), mg.int32))
            read()
            gc.collect()
            read()

    abandon()
    gc.collect()
    assert ended == [0]


COLLECTED_WHILE_SETTING = """
import contextvars, gc
import minigraph as mg

def set_variables(allocations):
    gc.set_threshold(gc.get_count()[0] + allocations)
    gc.enable()
    tokens = [contextvars.ContextVar("new").set(1) for _ in range(20)]
    assert len(contextvars.copy_context()) == len(tokens)

with mg.eager_mode():
    for allocations in range(30):
        gc.collect(0)
        gc.disable()
        circle = [iter(mg.data.Dataset.from_generator(lambda: range(3), mg.int32))]
        next(circle[0])
        circle.append(circle)
        del circle
        contextvars.Context().run(set_variables, allocations)
"""


def test_an_abandoned_generator_may_be_collected_while_a_context_variable_is_set():
    poisoning = {**os.environ, "PYTHONMALLOC": "debug"}  # So that a use of freed memory crashes.
    subprocess.run([sys.executable, "-c", COLLECTED_WHILE_SETTING], env=poisoning, check=True)
