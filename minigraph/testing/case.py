"""A `unittest` base class, with TensorFlow's assertions on arrays."""

import unittest
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from minigraph.core.config import ConfigProto
from minigraph.graph.default_session import get_default_session
from minigraph.graph.graph import Graph
from minigraph.graph.session import Session
from minigraph.modes import eager_mode_of, executing_eagerly, get_default_graph, temporary_default
from minigraph.testing.evaluation import evaluate, placement


class EagerSession:
    """What a test's `session()` gives in eager mode, so that `session.run(x)` works there too."""

    def run(self, fetches: Any, feed_dict: Any = None) -> Any:
        if feed_dict:
            raise RuntimeError("eager tensors already have their values, so nothing can be fed")
        return evaluate(fetches)


class TestCase(unittest.TestCase):
    """Each test, with its `setUp`, has a fresh default graph. Assertions evaluate tensors."""

    _running = False
    _cached: Session | None = None

    def run(self, result: Any = None) -> Any:
        self._running = True
        try:
            with temporary_default(eager_mode_of(Graph()) if executing_eagerly() else Graph()):
                return super().run(result)
        finally:
            self._running, self._cached = False, None

    @property
    def graph_of_set_up(self) -> Graph | None:
        """While a test runs, the graph in which `setUp` has built things."""
        return get_default_graph() if self._running else None

    def evaluate(self, tensors: Any) -> Any:
        """Return the values of nested tensors, variables and ops. See `testing.evaluate`."""
        return evaluate(tensors, self._shared_session(None))

    def _shared_session(self, config: ConfigProto | None) -> Session:
        graph, default = get_default_graph(), get_default_session()
        if default and default.graph is graph and config is None:
            return default
        if (
            not self._cached
            or self._cached.graph is not graph
            or config not in (None, self._cached.config)
        ):
            self._cached = Session(graph=graph, config=config)
        return self._cached

    @contextmanager
    def session(
        self,
        graph: Graph | None = None,
        config: ConfigProto | None = None,
        use_gpu: bool = False,
        force_gpu: bool = False,
    ) -> Iterator[Any]:
        """Open a new session, which is the default one until the block ends and closes it."""
        if executing_eagerly() and graph is None:
            with placement(use_gpu, force_gpu):
                yield EagerSession()
        else:
            with Session(graph=graph, config=config) as session, placement(use_gpu, force_gpu):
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
        if graph is not None or executing_eagerly():
            with self.session(graph, config, use_gpu, force_gpu) as session:
                yield session
        else:
            with (
                self._shared_session(config).as_default() as session,
                placement(use_gpu, force_gpu),
            ):
                yield session

    @property
    def test_session(self) -> Callable[..., Any]:
        """The same as `cached_session`. As a method, test runners would take it for a test."""
        return self.cached_session

    def _array_pairs(self, pair: Any, msg: str | None) -> Iterator[tuple[Any, Any]]:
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

    def assertItemsEqual(self, first: Any, second: Any, msg: str | None = None) -> None:
        """Require the same items, as often each, in any order."""
        self.assertCountEqual(first, second, msg)

    def assertSameElements(
        self, expected_seq: Any, actual_seq: Any, msg: str | None = None
    ) -> None:
        """Require the same items, in any order, and however often each comes."""
        expected, actual = list(expected_seq), list(actual_seq)
        missing = [item for item in expected if item not in actual]
        unexpected = [item for item in actual if item not in expected]
        if missing or unexpected:
            self.fail(f"missing: {missing}; unexpected: {unexpected}. {msg or ''}")

    def assertAllEqual(self, a: Any, b: Any, msg: str | None = None) -> None:
        """Require the same shapes and values. NaN equals NaN."""
        for x, y in self._array_pairs(self.evaluate([a, b]), msg):
            np.testing.assert_array_equal(x, y, msg or "")

    def assertAllClose(
        self, a: Any, b: Any, rtol: float = 1e-6, atol: float = 1e-6, msg: str | None = None
    ) -> None:
        """Require the same shapes, and `abs(a - b) <= atol + rtol * abs(b)`."""
        for x, y in self._array_pairs(self.evaluate([a, b]), msg):
            np.testing.assert_allclose(
                x.astype(float), y.astype(float), rtol, atol, err_msg=msg or ""
            )

    def assertAllCloseAccordingToType(
        self,
        a: Any,
        b: Any,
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


def _is_ragged(value: Any) -> bool:
    if not isinstance(value, (list, tuple)):
        return False
    if any(isinstance(item, dict) or _is_ragged(item) for item in value):
        return True
    return len({np.shape(item) for item in value}) > 1
