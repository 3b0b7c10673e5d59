"""Input pipelines: a `Dataset` describes a sequence of elements, and an `Iterator` walks it."""

from minigraph.data.dataset import Dataset
from minigraph.data.iterator import Iterator

__all__ = ["Dataset", "Iterator"]
