"""`function`: eager code, recorded once as a graph and then run as a plan."""

from minigraph.tracing.signature import TensorSpec
from minigraph.tracing.traced_function import Function, function

__all__ = ["Function", "TensorSpec", "function"]
