"""The decorator that runs a test in graph mode, and then eagerly."""

import functools
import inspect
import sys
import unittest
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from minigraph import nest
from minigraph.core.config import ConfigProto
from minigraph.core.mode import use_mode
from minigraph.core.slices import flatten_parts
from minigraph.graph.graph import Graph
from minigraph.graph.session import Session
from minigraph.modes import eager_mode_of, temporary_default
from minigraph.testing.case import TestCase
from minigraph.testing.evaluation import evaluate, placement

_NEVER_RUNS = (
    "run_in_graph_and_eager_modes cannot run an async function or a generator; "
    "write a plain test that calls asyncio.run, or that loops over the generator"
)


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
    between, the latter eagerly. `use_gpu` runs the test on the GPU if there is one, and `force_gpu`
    fails if there is none.

    Both halves run, even if the first one fails or is skipped.
    """

    def decorate(test: Callable[..., Any]) -> Callable[..., None]:
        _require_plain_test(test)

        @functools.wraps(test)
        def in_both_modes(*args: Any, **kwargs: Any) -> None:
            def placed() -> Any:
                with placement(use_gpu, force_gpu):
                    return _values_of(test(*args, **kwargs))

            case = args[0] if args and isinstance(args[0], unittest.TestCase) else None
            # Our TestCase has already made a fresh graph, in which setUp may have built things.
            own = case.graph_of_set_up if isinstance(case, TestCase) else None
            halves = _Halves()
            with halves.noting("graph"), Session(graph=graph or own or Graph(), config=config):
                in_graph = placed()
            if case and reset_test:
                with halves.noting("graph"):
                    case.tearDown()
            enter = temporary_default if case else use_mode  # A setUp may reset the default graph.
            with halves.noting("eager"), enter(eager_mode_of(Graph(), config or ConfigProto())):
                if case and reset_test:
                    _set_up_again(case)
                eagerly = placed()
            halves.raise_the_worst()
            _assert_modes_agree(in_graph, eagerly)

        return in_both_modes

    return decorate if func is None else decorate(func)


def _require_plain_test(test: Any) -> None:
    # A case arrives here if a decorator below ours gave None, so that `decorate` became the test.
    if isinstance(test, (type, unittest.TestCase)) or not callable(test):
        raise TypeError(f"run_in_graph_and_eager_modes decorates one test, not {test!r}")
    kinds = inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction
    if any(is_kind(test) for is_kind in kinds):
        raise TypeError(_NEVER_RUNS)


def _values_of(result: Any) -> Any:
    """Another decorator may have hidden what kind of function the test is."""
    if inspect.iscoroutine(result):
        result.close()  # Or Python would warn about it as well.
    if inspect.isawaitable(result) or inspect.isgenerator(result) or inspect.isasyncgen(result):
        raise TypeError(_NEVER_RUNS)
    return evaluate(result)


def _set_up_again(case: Any) -> None:
    try:
        case.setUp()
    except BaseException:
        # `unittest` saw only the first setUp succeed, so its coming tearDown must do nothing.
        case.tearDown = lambda: delattr(case, "tearDown")
        raise


class _Halves:
    """Holds back what the halves raise, until both have run."""

    def __init__(self) -> None:
        self._raised: list[tuple[str, BaseException]] = []

    @contextmanager
    def noting(self, mode: str) -> Iterator[None]:
        try:
            yield
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # Those of pytest are no `Exception`s.
            self._raised.append((mode, error))

    def raise_the_worst(self) -> None:
        """Raise the first failure, or else the first skip, and have it name its mode."""
        if not self._raised:
            return
        (mode, error), *others = sorted(self._raised, key=lambda pair: _is_excuse(pair[1]))
        if not _is_excuse(error):
            error.add_note(f"The test failed in {mode} mode.")
            if isinstance(error, AssertionError):  # Test runners' one-line summaries omit notes.
                error.args = (f"[{mode} mode] {error}",)
        elif all(other_mode == mode for other_mode, _ in others):
            error.args = (f"[{mode} mode only; the other half passed] {error}",)
            vars(error)["msg"] = error.args[0]  # That is where pytest reads the reason.
        for other_mode, other in others:
            error.add_note(f"In {other_mode} mode it also raised {type(other).__name__}: {other}")
        raise error


def _is_excuse(error: BaseException) -> bool:
    """Tell whether `error` is a skip, or pytest's word that a failure is expected."""
    pytest = sys.modules.get("pytest")
    of_pytest = (pytest.skip.Exception, pytest.xfail.Exception) if pytest else ()
    return isinstance(error, (unittest.SkipTest, *of_pytest))


def _assert_modes_agree(in_graph: Any, eagerly: Any) -> None:
    problem = "graph mode and eager mode returned different"
    leaves = flatten_parts(in_graph), flatten_parts(eagerly)
    if nest.outline(in_graph) != nest.outline(eagerly) or len(leaves[0]) != len(leaves[1]):
        raise AssertionError(f"{problem} structures: {in_graph!r} and {eagerly!r}")
    for number, (a, b) in enumerate(zip(*leaves, strict=True)):
        np.testing.assert_array_equal(a, b, f"{problem} values, at leaf {number}", strict=True)
