"""Every built-in op by its name, to look one up. A program loads only the ops that it uses."""

from minigraph.core.tensor import registry
from minigraph.graph.control_flow import cond, loop
from minigraph.ops import (
    containers, contraction, convolution, external, images, linear_algebra, lstm, sequences,
    sorting,
)  # fmt: skip
from minigraph.transforms import custom, derivatives, segments, vmap

ALL_OPS = registry
