import numpy as np
import pytest

import minigraph as mg
from minigraph import testing
from minigraph.testing import run_in_graph_and_eager_modes


class CaseTest(testing.TestCase):
    def setUp(self):
        self.variable = mg.get_variable("made_in_set_up", initializer=1.0)

    @run_in_graph_and_eager_modes
    def test_what_set_up_makes_belongs_to_the_running_mode(self):
        self.evaluate(mg.global_variables_initializer())
        self.assertAllEqual(self.variable + 1, 2)

    def test_evaluate_and_test_session_share_their_variables(self):
        self.evaluate(self.variable.initializer)
        with self.test_session() as session:
            session.run(self.variable.assign(5.0))
        self.assertEqual(self.evaluate(self.variable), 5)

    def test_session_is_new_and_closed_afterwards(self):
        self.evaluate(self.variable.initializer)
        with self.session() as session, self.assertRaises(mg.errors.FailedPreconditionError):
            session.run(self.variable)
        with self.assertRaisesRegex(RuntimeError, "closed"):
            session.run(self.variable)

    def test_items_are_compared_in_any_order(self):
        self.assertItemsEqual({"a": 1, "b": 2}, ["b", "a"])
        self.assertSameElements([[1], [2], [1]], iter([[2], [1]]))
        with self.assertRaises(AssertionError):
            self.assertItemsEqual([1, 1], [1])
        with self.assertRaisesRegex(AssertionError, r"missing: \[1\]; unexpected: \[3\]"):
            self.assertSameElements([1, 2], [2, 3])

    def test_session_takes_a_graph(self):
        graph = mg.Graph()
        with self.test_session(graph=graph):
            self.assertIs(mg.constant(1).graph, graph)

    @pytest.mark.usefixtures("no_cupy")
    @run_in_graph_and_eager_modes
    def test_sessions_run_tensors_in_both_modes(self):
        for opened in (self.session, self.test_session):
            with opened(use_gpu=True) as session:
                self.assertEqual(session.run([mg.constant(3)]), [3])
            with self.assertRaisesRegex(RuntimeError, "needs a GPU"), opened(force_gpu=True):
                pass

    @run_in_graph_and_eager_modes
    def test_assert_all_equal_compares_shapes_and_values(self):
        self.assertAllEqual(mg.constant([1.0, np.nan]), [1, np.nan])
        self.assertAllEqual({"a": [mg.ones([1]), mg.ones([2])]}, {"a": [[1], [1, 1]]})
        for other in ([1, 2], 1, [[1, 1]]):
            with self.assertRaisesRegex(AssertionError, "my words"):
                self.assertAllEqual(mg.ones([2]), other, "my words")

    @run_in_graph_and_eager_modes
    def test_assert_all_close_uses_its_tolerances(self):
        self.assertAllClose(mg.constant(1.0), 1 + 1e-6)
        self.assertAllClose(mg.constant(1.0), 1.01, atol=0.02)
        with self.assertRaises(AssertionError):
            self.assertAllClose(mg.constant(1.0), 1.01)

    @run_in_graph_and_eager_modes
    def test_only_float16_gets_the_wide_tolerance(self):
        self.assertAllCloseAccordingToType(mg.constant(1, mg.half), 1.001)
        with self.assertRaises(AssertionError):
            self.assertAllCloseAccordingToType(mg.constant(1, mg.float32), 1.001)


class ResettingTest(testing.TestCase):
    def setUp(self):
        mg.get_variable("v", initializer=0.0)
        mg.reset_default_graph()
        self.variable = mg.get_variable("v", initializer=1.0)

    @run_in_graph_and_eager_modes
    def test_both_halves_get_the_graph_that_set_up_has_left(self):
        self.evaluate(mg.global_variables_initializer())
        self.assertAllEqual(mg.global_variables(), [1])
        self.assertAllEqual(self.variable, 1)

    def test_the_shared_session_follows_a_reset(self):
        self.evaluate(self.variable.initializer)
        mg.reset_default_graph()
        self.assertEqual(mg.global_variables(), [])
        self.assertAllEqual(mg.constant(2), 2)

    def test_a_block_of_the_tests_own_still_cannot_be_reset(self):
        with self.session(), self.assertRaisesRegex(RuntimeError, "open `with` block"):
            mg.reset_default_graph()


def test_a_reset_stays_inside_its_test():
    default = mg.get_default_graph()
    with mg.Graph().as_default() as outer:
        assert ResettingTest("test_the_shared_session_follows_a_reset").run().wasSuccessful()
        assert mg.get_default_graph() is outer
    assert mg.get_default_graph() is default
