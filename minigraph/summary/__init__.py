"""Summaries for TensorBoard: ops that describe tensors, and a writer for what they return."""

import typing

from minigraph.summary.ops import (
    SUMMARIES,
    histogram,
    image,
    merge,
    merge_all,
    message_class,
    scalar,
    text,
)
from minigraph.summary.writer import FileWriter

__all__ = [
    "SUMMARIES", "FileWriter", "histogram", "image", "merge", "merge_all", "message_class",
    "scalar", "text",
]  # fmt: skip


if typing.TYPE_CHECKING:
    Summary: typing.Any
    Event: typing.Any
else:  # A checker that saw `__getattr__` would accept any misspelt name.

    def __getattr__(name: str) -> typing.Any:
        """`Summary` and `Event` are tensorboardX's classes, so they are imported on first use."""
        if name in ("Summary", "Event"):
            return message_class(name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
