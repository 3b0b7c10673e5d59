"""Getting a model's weights out and in: as a list, by path, or through a file."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from minigraph.core.errors import blame
from minigraph.core.spec import Array
from minigraph.layers import loading
from minigraph.layers.contents import Container
from minigraph.layers.paths import Paths
from minigraph.layers.weight_files import PathLike, read_weights, write_weights
from minigraph.listening import announce_save
from minigraph.variables.state import load_all
from minigraph.variables.variable import Variable


class Weights(Container):
    """The part of `Layer` that moves values. A graph's are in `session`, or in the default one."""

    def get_weights(self, session: Any = None) -> list[Any]:
        """Return copies of the values of `variables`."""
        return [variable.eval(session) for variable in self.variables]

    def set_weights(self, weights: Sequence[Any], session: Any = None) -> None:
        """Load values in the order of `get_weights`. If one does not fit, none is loaded."""
        variables = self.variables
        if len(weights) != len(variables):
            problem = f"has {len(variables)} variables, but got {len(weights)} arrays"
            advice = "" if self.built else "; call it once to build it"
            raise blame(f"Layer {self.name!r}", ValueError(problem + advice))
        load_all(dict(zip(variables, weights, strict=True)), session)

    def named_variables(self) -> dict[str, Variable]:
        """Return the variables by the attributes that lead to them, as in `blocks.0.kernel`."""
        return Paths(self).variables

    def state_dict(self, session: Any = None) -> dict[str, Array]:
        """Return copies of the values of `named_variables()`, and of any that wait for a call."""
        paths = Paths(self)
        state = {path: np.asarray(v.eval(session)) for path, v in paths.variables.items()}
        for layer, prefix in paths.layers.items():
            if waiting := layer._own.waiting:
                there = Paths(waiting.model).layers[layer]
                for path, value in waiting.values.items():
                    if path.startswith(there):
                        state[prefix + path.removeprefix(there)] = value.copy()
        return state

    def load_state_dict(self, state: Mapping[str, Any], session: Any = None) -> None:
        """Load all the values, or none and list each key that is missing, unexpected or misshapen.

        Values for layers that are not built yet wait for the first call, which does the checking.
        In a graph they become the variables' initial values.
        """
        if not isinstance(state, Mapping) or not all(isinstance(key, str) for key in state):
            problem = "needs a dict of arrays by their paths, as `state_dict()` gives"
            raise blame("load_state_dict", TypeError(problem))
        loading.load(self, state, session)

    def save_weights(self, path: PathLike, session: Any = None) -> None:
        """Write `state_dict()` to a `.safetensors` file. If that fails, the old file stays."""
        if not (state := self.state_dict(session)) and not self.built:
            problem = "has no weights to save yet; call it once to build it"
            raise blame(f"Layer {self.name!r}", ValueError(problem))
        write_weights(state, path)
        announce_save(self.variables, session)

    def load_weights(self, path: PathLike, session: Any = None) -> None:
        """Do `load_state_dict` with the arrays in a `.safetensors` file."""
        self.load_state_dict(read_weights(path), session)
