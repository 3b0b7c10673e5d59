import unittest

import numpy as np
import pytest

import minigraph as mg
from minigraph import testing
from minigraph.testing import evaluate, run_in_graph_and_eager_modes


@pytest.mark.parametrize("decorate", [run_in_graph_and_eager_modes, run_in_graph_and_eager_modes()])
def test_runs_in_a_graph_then_eagerly_each_with_a_fresh_graph(decorate):
    seen = []

    @decorate
    def test():
        seen.append((mg.executing_eagerly(), mg.get_default_graph(), mg.global_variables()))
        mg.get_variable("v", [1])

    test()
    eager, graphs, variables = zip(*seen, strict=True)
    assert eager == (False, True) and variables == ([], [])
    assert len({*graphs, mg.get_default_graph()}) == 3


def test_still_runs_a_graph_when_called_from_eager_mode():
    seen = []
    with mg.eager_mode():
        run_in_graph_and_eager_modes(lambda: seen.append(mg.executing_eagerly()))()
    assert seen == [False, True]


@pytest.mark.parametrize("number", [1, 2])
@run_in_graph_and_eager_modes
def test_fixtures_and_parameters_arrive(tmp_path, number):
    assert tmp_path.is_dir() and evaluate(mg.constant(number)) == number


@run_in_graph_and_eager_modes
@pytest.mark.parametrize("number", [1, 2])
def test_parametrize_may_stand_inside_the_decorator(number):
    assert number in (1, 2)


@pytest.mark.parametrize("mode", ["graph", "eager"])
@pytest.mark.parametrize("kind", [AssertionError, KeyError])
def test_a_failure_keeps_its_type_and_names_its_mode(mode, kind):
    @run_in_graph_and_eager_modes
    def test():
        if mg.executing_eagerly() == (mode == "eager"):
            raise kind("broken")

    with pytest.raises(kind, match=f"failed in {mode} mode"):
        test()


@pytest.mark.parametrize(
    ("in_graph", "eagerly"),
    [
        (1.0, np.nextafter(1.0, 2)),
        (np.float32(1), np.float64(1)),
        (np.zeros(1), np.zeros((1, 1))),
        ([1, 2], [1]),
        ({"a": 1}, {"b": 1}),
        (None, 0),
        ("a", "b"),
    ],
)
def test_different_results_fail(in_graph, eagerly):
    with pytest.raises(AssertionError, match="returned different"):
        run_in_graph_and_eager_modes(lambda: eagerly if mg.executing_eagerly() else in_graph)()


def test_returned_tensors_are_evaluated_before_the_comparison():
    with pytest.raises(AssertionError, match="different values, at leaf 1"):
        run_in_graph_and_eager_modes(lambda: [np.nan, mg.constant(mg.executing_eagerly())])()


def test_graph_mode_can_be_given_its_graph():
    graph, seen = mg.Graph(), []
    run_in_graph_and_eager_modes(graph=graph)(lambda: seen.append(mg.get_default_graph()))()
    assert seen[0] is graph and seen[1] is not graph


def on_a_gpu():
    with mg.device("/gpu:0"):
        return evaluate(mg.Variable(1.0).initialized_value() + 1)


def test_config_reaches_both_modes(no_cupy):
    with pytest.raises(mg.errors.InvalidArgumentError, match="no device"):
        run_in_graph_and_eager_modes(on_a_gpu)()
    run_in_graph_and_eager_modes(on_a_gpu, config=mg.ConfigProto(allow_soft_placement=True))()


@run_in_graph_and_eager_modes(use_gpu=True)
def test_use_gpu_falls_back_to_the_cpu(no_cupy):
    assert evaluate(mg.constant(1) + 1) == 2


def test_force_gpu_fails_clearly(no_cupy):
    with pytest.raises(RuntimeError, match="needs a GPU"):
        run_in_graph_and_eager_modes(force_gpu=True)(lambda: None)()


def test_a_class_cannot_be_decorated():
    with pytest.raises(TypeError, match="one test"):
        run_in_graph_and_eager_modes(unittest.TestCase)


@pytest.mark.parametrize("base", [unittest.TestCase, testing.TestCase])
@pytest.mark.parametrize("reset", [True, False])
def test_reset_test_tears_down_and_sets_up_between_the_modes(base, reset):
    events = []

    class Case(base):
        def setUp(self):
            events.append("up")

        def tearDown(self):
            events.append("down")

        @run_in_graph_and_eager_modes(reset_test=reset)
        def runTest(self):
            events.append("eager" if mg.executing_eagerly() else "graph")

    assert Case().run().wasSuccessful()
    assert events == ["up", "graph", *["down", "up"] * reset, "eager", "down"]


def skip_by_unittest(reason):
    raise unittest.SkipTest(reason)


EXCUSES = [
    (skip_by_unittest, unittest.SkipTest),
    (pytest.skip, pytest.skip.Exception),
    (pytest.xfail, pytest.xfail.Exception),
]


@pytest.mark.parametrize("mode", ["graph", "eager"])
@pytest.mark.parametrize(("stop", "kind"), [*EXCUSES, (pytest.fail, pytest.fail.Exception)])
def test_one_half_runs_however_the_other_stops_and_the_report_says_which(mode, stop, kind):
    finished = []

    @run_in_graph_and_eager_modes
    def test():
        if mg.executing_eagerly() == (mode == "eager"):
            stop("not here")
        finished.append(mg.executing_eagerly())

    with pytest.raises(kind, match=f"{mode} mode"):
        test()
    assert finished == [mode == "graph"]


@pytest.mark.parametrize("mode", ["graph", "eager"])
@pytest.mark.parametrize(("stop", "kind"), EXCUSES)
def test_a_skip_in_one_half_does_not_hide_a_failure_in_the_other(mode, stop, kind):
    @run_in_graph_and_eager_modes
    def test():
        assert mg.executing_eagerly() != (mode == "eager")
        stop("not here")

    with pytest.raises(BaseException, match=f"failed in {mode} mode") as caught:
        test()
    assert caught.type is AssertionError


def test_ctrl_c_stops_at_once():
    seen = []

    @run_in_graph_and_eager_modes
    def test():
        seen.append(1)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        test()
    assert seen == [1]


def test_an_expected_failure_runs_both_halves():
    seen = []

    class Case(testing.TestCase):
        @unittest.expectedFailure
        @run_in_graph_and_eager_modes
        def runTest(self):
            seen.append(mg.executing_eagerly())
            self.fail()

    [(_, report)] = Case().run().expectedFailures
    assert seen == [False, True] and "In eager mode it also raised" in report


@pytest.mark.parametrize(
    ("broken", "expected"),
    [(2, "up graph down up eager down"), (3, "up graph down up")],
    ids=["tearDown", "setUp"],
)
def test_an_error_between_the_halves_is_reported_and_nothing_is_torn_down_twice(broken, expected):
    events = []

    def note(event):
        events.append(event)
        if len(events) == broken + 1:
            raise OSError(event)

    class Case(testing.TestCase):
        def setUp(self):
            note("up")

        def tearDown(self):
            note("down")

        @run_in_graph_and_eager_modes
        def runTest(self):
            note("eager" if mg.executing_eagerly() else "graph")

    assert len(Case().run().errors) == 1
    assert events == expected.split()


async def coroutine():
    pass


def generator():
    yield


async def async_generator():
    yield


@pytest.mark.parametrize("test", [coroutine, generator, async_generator])
def test_a_test_whose_body_would_not_run_is_refused_even_behind_a_wrapper(test):
    with pytest.raises(TypeError, match="cannot run an async function or a generator"):
        run_in_graph_and_eager_modes(test)
    with pytest.raises(TypeError, match="cannot run an async function or a generator"):
        run_in_graph_and_eager_modes(lambda: test())()


def test_a_method_that_an_inner_decorator_has_swallowed_does_not_pass():
    class Case(testing.TestCase):
        runTest = run_in_graph_and_eager_modes(None)

    assert "decorates one test" in Case().run().errors[0][1]
    with pytest.raises(TypeError, match="decorates one test, not None"):
        run_in_graph_and_eager_modes()(None)


def test_a_skip_stays_a_skip():
    class Case(testing.TestCase):
        @run_in_graph_and_eager_modes
        def runTest(self):
            self.skipTest("not today")

    assert Case().run().skipped[0][1] == "not today"


@run_in_graph_and_eager_modes
def test_evaluate_keeps_nesting_and_gives_none_for_ops():
    v = mg.Variable(2.0)
    assert evaluate(v.initializer) is None
    nested = {"a": [v, (v * 2, None)], "op": mg.no_op(), "plain": 3}
    assert evaluate(nested) == {"a": [2, (4, None)], "op": None, "plain": 3}


@run_in_graph_and_eager_modes
def test_evaluate_gives_the_parts_of_a_sparse_gradient():
    rows = evaluate(mg.IndexedSlices(mg.ones([1, 2]), mg.constant([3])))
    assert rows.values.tolist() == [[1, 1]] and rows.indices.tolist() == [3]


def test_evaluate_needs_no_session_for_constants():
    with mg.Graph().as_default():
        x = mg.constant(2) * 3
    assert evaluate(x) == 6
