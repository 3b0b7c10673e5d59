"""Tools for testing one piece of code in both modes."""

from minigraph.testing.case import TestCase, run_in_graph_and_eager_modes
from minigraph.testing.evaluation import check_gradients, evaluate
from minigraph.testing.lab import Lab

__all__ = ["Lab", "TestCase", "check_gradients", "evaluate", "run_in_graph_and_eager_modes"]
