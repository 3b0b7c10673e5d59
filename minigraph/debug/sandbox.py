"""Computing something just to look at it, so that the user's program cannot tell."""

import copy
from collections.abc import Iterable, Sequence
from typing import Any

from minigraph.autodiff.backward import BackwardPass, differentiate
from minigraph.context import Binding
from minigraph.core.mode import current_mode, use_mode
from minigraph.core.op import Attributes, Call, Effect, Op
from minigraph.core.resources import Resources
from minigraph.core.tensor import Tensor
from minigraph.core.transform import Transform, transforms
from minigraph.eager.mode import EagerMode
from minigraph.eager.store import EagerStore
from minigraph.eager.tensor import EagerTensor


class Sandbox(Transform):
    """An eager mode of its own, with copies of the random streams and of each variable."""

    def __init__(self, resources: Resources, seed: Any) -> None:
        store = EagerStore()
        store.seed, self.resources = seed, store.resources
        self.resources.streams.update(copy.deepcopy(resources.streams))
        self._mode = EagerMode(current_mode().root, store)
        self.stand_ins: dict[Any, Any] = {}  # For a graph's tensors, and for the user's handles.

    def _own(self, handle: Any) -> EagerTensor:
        """Return a handle to a copy of the cell. The two share the array, until one is written."""
        if handle not in self.stand_ins:
            self.stand_ins[handle] = EagerTensor(copy.copy(handle.array), handle.spec)
        return self.stand_ins[handle]

    def apply(
        self, op: Op, inputs: Sequence[Tensor], attributes: Attributes, name: str | None
    ) -> Any:
        # A custom gradient is the user's own code: it may use a graph's tensors, or assign.
        inputs = [self.stand_ins.get(x, x) for x in inputs]
        if op.effects & Effect.WRITES:
            inputs = [self._own(x) if x.dtype.is_ref and x.graph is None else x for x in inputs]
        return op(*inputs, name=name, **attributes)

    def gradients(
        self, calls: Sequence[Call], target: Tensor, sources: Iterable[Tensor]
    ) -> dict[Tensor, Tensor]:
        """Return the gradient of the sum of `target` for each of `sources` that has one."""
        sources = list(sources)
        with use_mode(self._mode), Binding(transforms, (self,)):  # No tape of the user's sees it.
            results = differentiate(BackwardPass(calls, sources), [target], None, sources, "none")
            pairs = zip(sources, results, strict=True)
            return {x: gradient.as_tensor() for x, gradient in pairs if gradient is not None}
