"""Summaries for TensorBoard: ops that describe tensors, and a writer for what they return."""

from typing import Any

from minigraph.summary.messages import message_class
from minigraph.summary.ops import SUMMARIES, histogram, image, merge, merge_all, scalar
from minigraph.summary.writer import FileWriter


def __getattr__(name: str) -> Any:
    """`Summary` and `Event` are tensorboardX's classes, so they are imported on first use."""
    if name in ("Summary", "Event"):
        return message_class(name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
