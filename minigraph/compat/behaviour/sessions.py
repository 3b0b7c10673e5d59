"""TensorFlow's sessions."""

import minigraph as mg
from minigraph.summary.graph_def import GraphDef


class Session(mg.Session):
    __doc__ = mg.Session.__doc__

    @property
    def graph_def(self) -> GraphDef:
        return self.graph.as_graph_def()


class InteractiveSession(mg.InteractiveSession, Session):
    __doc__ = mg.InteractiveSession.__doc__
