"""TensorFlow's graphs and eager mode, in which `==` is identity and layers refuse less."""

import minigraph as mg
from minigraph.compat.behaviour.numbers import floordiv
from minigraph.core.store import Store
from minigraph.eager.switching import eager_mode_of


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
