"""TensorFlow's sessions, and the writer of what they summarize."""

import warnings
from typing import Any

import minigraph as mg
from minigraph.summary.graph_def import GraphDef


class Session(mg.Session):
    __doc__ = mg.Session.__doc__

    @property
    def graph_def(self) -> GraphDef:
        return self.graph.as_graph_def()


class InteractiveSession(mg.InteractiveSession, Session):
    __doc__ = mg.InteractiveSession.__doc__


class FileWriter(mg.summary.FileWriter):
    __doc__ = mg.summary.FileWriter.__doc__

    def add_event(self, event: Any) -> None:
        if not self._file.closed:
            return super().add_event(event)
        warnings.warn("this FileWriter is closed, so it drops events; reopen() it", stacklevel=4)
