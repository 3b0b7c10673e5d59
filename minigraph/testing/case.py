"""Running one test in both modes: a `unittest` base class, and a decorator."""

import functools
import inspect
import sys
import unittest
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np

import minigraph as mg
from minigraph import ConfigProto, Graph, Session, executing_eagerly, get_default_graph, nest
from minigraph.core.devices import GPU, why_no_gpu
from minigraph.core.errors import blame
from minigraph.core.mode import use_mode
from minigraph.core.slices import flatten_parts
from minigraph.core.spec import Array
from minigraph.eager.switching import eager_mode_of, temporary_default
from minigraph.testing.evaluation import evaluate

Test = Callable[..., Any]
Raised = list[tuple[str, BaseException]]  # By the halves of a test, each with its mode.


class EagerSession:
    """What a test's `session()` gives in eager mode, so that `session.run(x)` works there too."""

    def run(self, fetches: object, feed_dict: None = None) -> Any:
        if feed_dict:
            raise RuntimeError("eager tensors already have their values, so nothing can be fed")
        return evaluate(fetches)


class TestCase(unittest.TestCase):
    """Each test, with its `setUp`, has a fresh default graph. Assertions evaluate tensors."""

    _running = False
    _cached: Session | None = None

    def run(self, result: unittest.TestResult | None = None) -> unittest.TestResult | None:
        self._running = True
        try:
            with temporary_default(eager_mode_of(Graph()) if executing_eagerly() else Graph()):
                return super().run(result)
        finally:
            self._running, self._cached = False, None

    def evaluate(self, tensors: object) -> Any:
        """Return the values of nested tensors, variables and ops. See `testing.evaluate`."""
        return evaluate(tensors, self._shared_session(None))

    def _shared_session(self, config: ConfigProto | None) -> Session:
        graph, default = get_default_graph(), mg.get_default_session()
        if default and default.graph is graph and config is None:
            return default
        cached = self._cached
        if not cached or cached.graph is not graph or config not in (None, cached.config):
            cached = self._cached = Session(graph=graph, config=config)
        return cached

    @contextmanager
    def session(
        self,
        graph: Graph | None = None,
        config: ConfigProto | None = None,
        use_gpu: bool = False,
        force_gpu: bool = False,
    ) -> Iterator[Any]:
        """Open a new session, which is the default one until the block ends and closes it."""
        is_eager = graph is None and executing_eagerly()
        block = nullcontext(EagerSession()) if is_eager else Session(graph=graph, config=config)
        with block as session, _placement(use_gpu, force_gpu):
            yield session

    @contextmanager
    def cached_session(
        self,
        graph: Graph | None = None,
        config: ConfigProto | None = None,
        use_gpu: bool = False,
        force_gpu: bool = False,
    ) -> Iterator[Any]:
        """Enter the session that this test's blocks and `evaluate` share. It stays open."""
        if graph is None and not executing_eagerly():
            block = self._shared_session(config).as_default()
        else:
            block = TestCase.session(self, graph, config)  # A setUp may assign `self.session`.
        with block as session, _placement(use_gpu, force_gpu):
            yield session

    @property
    def test_session(self) -> Callable[..., AbstractContextManager[Any]]:
        """The same as `cached_session`. As a method, test runners would take it for a test."""
        return self.cached_session

    def assertItemsEqual(self, first: Any, second: Any, msg: str | None = None) -> None:
        """Require the same items, as often each, in any order."""
        self.assertCountEqual(first, second, msg)

    def assertSameElements(
        self, expected_seq: Iterable[object], actual_seq: Iterable[object], msg: str | None = None
    ) -> None:
        """Require the same items, in any order, and however often each comes."""
        expected, actual = list(expected_seq), list(actual_seq)
        missing = [item for item in expected if item not in actual]
        unexpected = [item for item in actual if item not in expected]
        if missing or unexpected:
            self.fail(f"missing: {missing}; unexpected: {unexpected}. {msg or ''}")

    def assertAllEqual(self, a: object, b: object, msg: str | None = None) -> None:
        """Require the same shapes and values. NaN equals NaN."""
        for x, y in self._array_pairs(self.evaluate([a, b]), msg):
            np.testing.assert_array_equal(x, y, msg or "")

    def assertAllClose(
        self, a: object, b: object, rtol: float = 1e-6, atol: float = 1e-6, msg: str | None = None
    ) -> None:
        """Require the same shapes, and `abs(a - b) <= atol + rtol * abs(b)`."""
        for x, y in self._array_pairs(self.evaluate([a, b]), msg):
            x, y = x.astype(float), y.astype(float)
            np.testing.assert_allclose(x, y, rtol, atol, err_msg=msg or "")

    def assertAllCloseAccordingToType(
        self,
        a: object,
        b: object,
        rtol: float = 1e-6,
        atol: float = 1e-6,
        float_rtol: float = 1e-6,
        float_atol: float = 1e-6,
        half_rtol: float = 1e-3,
        half_atol: float = 1e-3,
        msg: str | None = None,
    ) -> None:
        """Like `assertAllClose`, with wider tolerances if either side is float32 or float16."""
        wider = {"float32": (float_rtol, float_atol), "float16": (half_rtol, half_atol)}
        for x, y in self._array_pairs(self.evaluate([a, b]), msg):
            choices = [(rtol, atol), *(wider.get(array.dtype.name, (0, 0)) for array in (x, y))]
            self.assertAllClose(x, y, max(r for r, _ in choices), max(a for _, a in choices), msg)

    def _array_pairs(self, pair: Iterable[Any], msg: str | None) -> Iterator[tuple[Array, Array]]:
        """Yield arrays to compare: one pair, or one for each part of dicts and ragged lists."""
        a, b = pair
        if isinstance(a, dict) or isinstance(b, dict):
            self.assertEqual(set(a), set(b), msg)
            parts = [(a[key], b[key]) for key in a]
        elif _is_ragged(a) or _is_ragged(b):
            self.assertEqual(len(a), len(b), msg)
            parts = list(zip(a, b, strict=True))
        else:
            self.assertEqual(np.shape(a), np.shape(b), f"the shapes differ. {msg or ''}")
            yield np.asarray(a), np.asarray(b)
            return
        for part in parts:
            yield from self._array_pairs(part, msg)


def _placement(use_gpu: bool, force_gpu: bool) -> AbstractContextManager[object]:
    """Place the ops of a test's block. With neither flag, the back end's default device serves."""
    if not (use_gpu or force_gpu):
        return nullcontext()
    if (lack := why_no_gpu()) and force_gpu:
        problem = f"needs a GPU, but {lack}. With use_gpu=True, the test falls back to the CPU"
        raise blame("force_gpu=True", RuntimeError(problem))
    return nullcontext() if lack else mg.device(GPU)


def _is_ragged(value: object) -> bool:
    if not isinstance(value, (list, tuple)):
        return False
    if any(isinstance(item, dict) or _is_ragged(item) for item in value):
        return True
    return len({np.shape(item) for item in value}) > 1


# The decorator that runs a test in graph mode, and then eagerly.


def run_in_graph_and_eager_modes(
    func: Test | None = None,
    graph: Graph | None = None,
    config: ConfigProto | None = None,
    use_gpu: bool = False,
    force_gpu: bool = False,
    reset_test: bool = True,
) -> Test:
    """Run a test function or method twice: in a graph with a default session, and then eagerly.

    Each mode gets a fresh graph, unless graph mode is given `graph`. If the test returns values,
    they must be equal in both. With `reset_test`, a `unittest` case's `tearDown` and `setUp` run in
    between, the latter eagerly. `use_gpu` runs the test on the GPU if there is one, and `force_gpu`
    fails if there is none.

    Both halves run, even if the first one fails or is skipped.
    """
    if func is None:
        options = graph, config, use_gpu, force_gpu, reset_test
        return lambda test: run_in_graph_and_eager_modes(_one_test(test), *options)
    _refuse_unrun(_one_test(func))

    @functools.wraps(func)
    def in_both_modes(*args: object, **kwargs: object) -> None:
        def run_test() -> object:
            with _placement(use_gpu, force_gpu):
                result = func(*args, **kwargs)
                _refuse_unrun(result)  # Another decorator may have hidden the kind of function.
                return evaluate(result)

        case = args[0] if args and isinstance(args[0], unittest.TestCase) else None
        # Our TestCase has already made a fresh graph, in which setUp may have built things.
        own = get_default_graph() if isinstance(case, TestCase) and case._running else Graph()
        raised: Raised = []
        with _holding_back(raised, "graph"), Session(graph=graph or own, config=config):
            in_graph = run_test()
        if case and reset_test:
            with _holding_back(raised, "graph"):
                case.tearDown()
        enter = temporary_default if case else use_mode  # A setUp may reset the default graph.
        with _holding_back(raised, "eager"), enter(eager_mode_of(Graph(), config or ConfigProto())):
            if case and reset_test:
                _set_up_again(case)
            eagerly = run_test()
        if raised:
            raise _the_worst(raised)
        _assert_modes_agree(in_graph, eagerly)

    return in_both_modes


def _one_test(test: Test) -> Test:
    # A case arrives here if a decorator below ours gave None, so that our lambda became the test.
    if isinstance(test, (type, unittest.TestCase)) or not callable(test):
        raise TypeError(f"run_in_graph_and_eager_modes decorates one test, not {test!r}")
    return test


def _refuse_unrun(test: object) -> None:
    """Raise for a test, or for what it has returned, if a call does not run its body."""
    kinds = inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction
    results = inspect.isawaitable, inspect.isgenerator, inspect.isasyncgen
    if inspect.iscoroutine(test):
        test.close()  # Or Python would warn about it as well.
    if any(is_kind(test) for is_kind in (*kinds, *results)):
        raise TypeError(
            "run_in_graph_and_eager_modes cannot run an async function or a generator; "
            "write a plain test that calls asyncio.run, or that loops over the generator"
        )


def _set_up_again(case: unittest.TestCase) -> None:
    try:
        case.setUp()
    except BaseException:
        # `unittest` saw only the first setUp succeed, so its coming tearDown must do nothing.
        vars(case)["tearDown"] = lambda: delattr(case, "tearDown")
        raise


@contextmanager
def _holding_back(raised: Raised, mode: str) -> Iterator[None]:
    """Note what a half raises, so that the other one runs too."""
    try:
        yield
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # Those of pytest are no `Exception`s.
        raised.append((mode, error))


def _the_worst(raised: Raised) -> BaseException:
    """Return the first failure, or else the first skip, and have it name its mode."""
    (mode, error), *others = sorted(raised, key=lambda pair: _is_excuse(pair[1]))
    if not _is_excuse(error):
        error.add_note(f"The test failed in {mode} mode.")
        if isinstance(error, AssertionError):  # Test runners' one-line summaries omit notes.
            error.args = (f"[{mode} mode] {error}",)
    elif all(other_mode == mode for other_mode, _ in others):
        error.args = (f"[{mode} mode only; the other half passed] {error}",)
        vars(error)["msg"] = error.args[0]  # That is where pytest reads the reason.
    for other_mode, other in others:
        error.add_note(f"In {other_mode} mode it also raised {type(other).__name__}: {other}")
    return error


def _is_excuse(error: BaseException) -> bool:
    """Tell whether `error` is a skip, or pytest's word that a failure is expected."""
    pytest = sys.modules.get("pytest")
    of_pytest = (pytest.skip.Exception, pytest.xfail.Exception) if pytest else ()
    return isinstance(error, (unittest.SkipTest, *of_pytest))


def _assert_modes_agree(in_graph: object, eagerly: object) -> None:
    problem = "graph mode and eager mode returned different"
    leaves = flatten_parts(in_graph), flatten_parts(eagerly)
    if nest.outline(in_graph) != nest.outline(eagerly) or len(leaves[0]) != len(leaves[1]):
        raise AssertionError(f"{problem} structures: {in_graph!r} and {eagerly!r}")
    for number, (a, b) in enumerate(zip(*leaves, strict=True)):
        np.testing.assert_array_equal(a, b, f"{problem} values, at leaf {number}", strict=True)
