"""Tools for testing one piece of code in both modes."""

from minigraph.testing.both_modes import run_in_graph_and_eager_modes
from minigraph.testing.case import TestCase
from minigraph.testing.evaluation import evaluate
from minigraph.testing.finite_differences import check_gradients
from minigraph.testing.lab import Lab

__all__ = ["Lab", "TestCase", "check_gradients", "evaluate", "run_in_graph_and_eager_modes"]
