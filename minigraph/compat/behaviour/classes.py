"""TensorFlow's graphs, sessions, writers and savers, and the functions around them."""

import warnings
from collections.abc import Mapping
from typing import Any

import minigraph as mg
from minigraph.compat.behaviour.functions import floordiv
from minigraph.core.store import Store
from minigraph.eager.switching import eager_mode_of
from minigraph.summary.graph_def import GraphDef
from minigraph.train.checkpoints.archive import PathLike
from minigraph.train.checkpoints.matching import Parts, start_from

# Graphs and eager mode, in which `==` is identity and layers refuse less


def follow_tensorflow(store: Store) -> None:
    store.compares_values = store.checks_layers = store.guards_gradients = False
    store.checks_conversions = store.checks_intent = False
    store.allows_rebinding = True
    store.floor_division = floordiv
    store.renews_orders = False
    store.matches_eager_mode = False


def _in_both_modes(graph: mg.Graph) -> None:
    follow_tensorflow(graph.store)
    follow_tensorflow(eager_mode_of(graph).store)


class Graph(mg.Graph):
    __doc__ = mg.Graph.__doc__

    def __init__(self) -> None:
        super().__init__()
        _in_both_modes(self)

    @classmethod
    def __subclasshook__(cls, other: type) -> bool:
        """The default graph is one too."""
        return (cls is Graph and mg.Graph in other.__mro__) or NotImplemented


def enable_eager_execution(config: mg.ConfigProto | None = None) -> None:
    """Make eager mode the default, in every thread."""
    mg.enable_eager_execution(config)
    _in_both_modes(mg.get_default_graph())


def reset_default_graph() -> None:
    """Start again with an empty default graph."""
    mg.reset_default_graph()
    _in_both_modes(mg.get_default_graph())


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


class Saver(mg.train.Saver):
    """Saves and restores `var_list`, by default the global variables that exist now."""

    def _series(self, path: str) -> str:
        """All its checkpoints count towards `max_to_keep`."""
        return ""

    def _later_variables(self, *args: object, **kwargs: object) -> dict[str, mg.Variable]:
        return {}

    def _require_sense(self, *args: object, **kwargs: object) -> None:
        """A name is a variable's identity."""

    def _resume(self, *args: object, **kwargs: object) -> None:
        """Random streams stay as they are, and an initializer may follow."""


def latest_checkpoint(checkpoint_dir: PathLike, latest_filename: str | None = None) -> str | None:
    """Return the path of the checkpoint that was saved last in a folder; None if that is gone."""
    latest, _ = mg.train.get_checkpoint_state(checkpoint_dir, latest_filename) or (None, None)
    return latest if latest and mg.train.checkpoint_exists(latest) else None


def init_from_checkpoint(
    ckpt_dir_or_file: PathLike, assignment_map: Mapping[str, Parts | str]
) -> None:
    """Make variables start at saved values. A scope leaves out those of a plain `Variable(...)`."""
    start_from(ckpt_dir_or_file, assignment_map, by_name_only=True)
