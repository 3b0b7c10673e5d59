"""The decorator that runs a test in graph mode, and then eagerly."""

import functools
import unittest
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from minigraph import nest
from minigraph.core.config import ConfigProto
from minigraph.core.slices import flatten_parts
from minigraph.graph.graph import Graph
from minigraph.graph.session import Session
from minigraph.modes import eager_mode
from minigraph.testing.case import TestCase
from minigraph.testing.evaluation import evaluate, require_no_gpu_demand


def run_in_graph_and_eager_modes(
    func: Callable[..., Any] | None = None,
    graph: Graph | None = None,
    config: ConfigProto | None = None,
    use_gpu: bool = False,
    force_gpu: bool = False,
    reset_test: bool = True,
) -> Callable[..., Any]:
    """Run a test function or method twice: in a graph with a default session, and then eagerly.

    Each mode gets a fresh graph, unless graph mode is given `graph`. If the test returns values,
    they must be equal in both. With `reset_test`, a `unittest` case's `tearDown` and `setUp` run in
    between, the latter eagerly. `use_gpu` falls back to the CPU, and `force_gpu` fails instead.
    """

    def decorate(test: Callable[..., Any]) -> Callable[..., None]:
        if isinstance(test, type) or not callable(test):
            raise TypeError(f"run_in_graph_and_eager_modes decorates one test, not {test!r}")

        @functools.wraps(test)
        def in_both_modes(*args: Any, **kwargs: Any) -> None:
            require_no_gpu_demand(force_gpu)
            case = args[0] if args and isinstance(args[0], unittest.TestCase) else None
            # Our TestCase has already made a fresh graph, in which setUp may have built things.
            own = case.graph_of_set_up if isinstance(case, TestCase) else None
            with _naming("graph"), Session(graph=graph or own or Graph(), config=config):
                in_graph = evaluate(test(*args, **kwargs))
            if case and reset_test:
                case.tearDown()
            with _naming("eager"), Graph().as_default(), eager_mode(config or ConfigProto()):
                if case and reset_test:
                    case.setUp()
                eagerly = evaluate(test(*args, **kwargs))
            _assert_modes_agree(in_graph, eagerly)

        return in_both_modes

    return decorate if func is None else decorate(func)


@contextmanager
def _naming(mode: str) -> Iterator[None]:
    try:
        yield
    except unittest.SkipTest:
        raise
    except BaseException as error:
        error.add_note(f"The test failed in {mode} mode.")
        if isinstance(error, AssertionError):  # Test runners' one-line summaries omit notes.
            error.args = (f"[{mode} mode] {error}",)
        raise


def _assert_modes_agree(in_graph: Any, eagerly: Any) -> None:
    problem = "graph mode and eager mode returned different"
    leaves = flatten_parts(in_graph), flatten_parts(eagerly)
    if nest.outline(in_graph) != nest.outline(eagerly) or len(leaves[0]) != len(leaves[1]):
        raise AssertionError(f"{problem} structures: {in_graph!r} and {eagerly!r}")
    for number, (a, b) in enumerate(zip(*leaves, strict=True)):
        np.testing.assert_array_equal(a, b, f"{problem} values, at leaf {number}", strict=True)
