"""`FileWriter`: the event file that TensorBoard follows."""

import itertools
import os
import struct
import time
import weakref
from contextlib import nullcontext
from typing import Any, Self, SupportsInt

from minigraph.core.errors import blame, import_extra, refuse_unsupported
from minigraph.core.tensor import Tensor
from minigraph.graph.graph import Graph
from minigraph.summary.graph_def import GraphDef
from minigraph.summary.ops import message_class

_numbers = itertools.count()


class FileWriter:
    """Writes summaries, and a graph, to a new file in `logdir`.

    Each event reaches the file at once, so `max_queue` and `flush_secs` have nothing to do, and
    a script that forgets to `close` loses nothing.
    """

    def __init__(
        self,
        logdir: str | os.PathLike[str],
        graph: Graph | GraphDef | None = None,
        max_queue: int = 10,
        flush_secs: float = 120,
        graph_def: GraphDef | None = None,
        filename_suffix: str | None = None,
        session: None = None,
    ) -> None:
        refuse_unsupported("FileWriter", session=session)
        self._checksum = import_extra("tensorboardX.record_writer", "summary").masked_crc32c
        self._logdir, self._suffix = os.fspath(logdir), filename_suffix or ""
        self._open()
        if graph is not None or graph_def is not None:
            self.add_graph(graph, graph_def=graph_def)

    def _open(self) -> None:
        os.makedirs(self._logdir, exist_ok=True)
        # TensorBoard reads a folder's files in the order of their names.
        name = f"events.out.tfevents.{int(time.time())}.{os.getpid()}.{next(_numbers):06}"
        self._file = open(os.path.join(self._logdir, name + self._suffix), "xb")  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._add(None, file_version="brain.Event:2")

    def get_logdir(self) -> str:
        return self._logdir

    def add_summary(self, summary: Any, global_step: SupportsInt | None = None) -> None:
        """Write a summary: what a session returned for it, an eager one, or a `Summary` message."""
        if isinstance(summary, Tensor) and summary.graph is None:
            summary = summary.numpy()
        if isinstance(summary, bytes):
            summary = message_class("Summary").FromString(summary)
        if not isinstance(summary, message_class("Summary")):
            problem = f"needs a summary's value, as session.run(summary) gives, but got {summary!r}"
            raise blame("FileWriter.add_summary", TypeError(problem))
        self._add(global_step, summary=summary)

    def add_graph(
        self,
        graph: Graph | GraphDef | None,
        global_step: SupportsInt | None = None,
        graph_def: GraphDef | None = None,
    ) -> None:
        """Write the graph as it is now."""
        given = [each for each in (graph, graph_def) if each is not None]
        if len(given) != 1 or not isinstance(given[0], (Graph, GraphDef)):
            problem = f"needs one graph, such as session.graph, but got {given}"
            raise blame("FileWriter.add_graph", TypeError(problem))
        definition = given[0].as_graph_def() if isinstance(given[0], Graph) else given[0]
        message = message_class("GraphDef")()
        for name, op, inputs, device, output_shapes, _ in definition.node:
            node = message.node.add(name=name, op=op, input=inputs, device=device)
            for shape in output_shapes:  # TensorBoard writes them along the edges.
                sizes = [{"size": -1 if size is None else size} for size in shape or ()]
                node.attr["_output_shapes"].list.shape.add(dim=sizes, unknown_rank=shape is None)
        self._add(global_step, graph_def=message.SerializeToString())

    def _add(self, step: SupportsInt | None, **content: Any) -> None:
        step = None if step is None else int(step)
        self.add_event(message_class("Event")(wall_time=time.time(), step=step, **content))

    def add_event(self, event: Any) -> None:
        """Write an `Event` message: its length and then its bytes, each with a checksum."""
        # tensorboardX's own writers hold events back, or wait for the disk after each one.
        content = event.SerializeToString()
        parts = struct.pack("<Q", len(content)), content
        with open(self._file.name, "ab") if self._file.closed else nullcontext(self._file) as file:
            file.write(b"".join(part + struct.pack("<I", self._checksum(part)) for part in parts))
            file.flush()

    def flush(self) -> None:
        """Do nothing: no event is ever waiting."""

    def close(self) -> None:
        """Let go of the file. A later event opens it again, just for that moment."""
        self._file.close()

    def reopen(self) -> None:
        """After `close`, continue in a new file."""
        if self._file.closed:
            self._open()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
