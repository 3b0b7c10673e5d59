"""The throwaway graph in which a pass records ops, so that the user's own graph stays alone."""

from collections.abc import Callable
from typing import Any

import numpy as np

from minigraph.core.spec import Spec
from minigraph.core.store import Store
from minigraph.core.tensor import Tensor
from minigraph.graph.recording import GraphMode
from minigraph.names import Names
from minigraph.ops.inputs import placeholder_op


class Scratch(GraphMode):
    """Each tensor of the plan gets a stand-in here, which has all that the plan knows of it."""

    def __init__(self, constants: dict[Tensor, Any], spec_of: Callable[[Tensor], Spec]) -> None:
        super().__init__(self, Store(), Names())
        self._constants, self._spec_of = constants, spec_of
        self.originals: dict[Tensor, Tensor] = {}  # By their stand-ins.
        self.unfeedable: set[Tensor] = set()

    def adopt(self, tensor: Tensor) -> Tensor:
        if tensor.graph is self or tensor.graph in self.importers:
            return super().adopt(tensor)
        if tensor.graph is None:
            self._constants[tensor] = tensor.static_value()
        if isinstance(value := self._constants.get(tensor), (np.ndarray, np.generic)):
            stand_in = self.constant(np.asarray(value))
        else:
            stand_in = self.apply(placeholder_op, [], {"spec": self._spec_of(tensor)}, None)
        self.originals[stand_in] = tensor
        return stand_in
