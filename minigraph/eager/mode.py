"""The interpreter that runs each op at once. Python itself supplies order and control flow."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from minigraph.core import nest
from minigraph.core.arrays import QUIET
from minigraph.core.config import ConfigProto
from minigraph.core.devices import Node, device_stack, place, require_available
from minigraph.core.dtypes import as_dtype
from minigraph.core.errors import OpError, blame, kernel_failure
from minigraph.core.mode import NOTHING, Mode
from minigraph.core.op import Attributes, Call, Op
from minigraph.core.resources import Resources
from minigraph.core.spec import Array, Shape, Spec, is_known
from minigraph.core.tensor import Tensor
from minigraph.eager.store import EagerStore
from minigraph.eager.tensor import EagerTensor, PlacedTensor


class EagerMode(Mode):
    """Checks an op's inputs by its rule, runs its kernel, and wraps the result."""

    store: EagerStore

    def __init__(self, root: Any, store: EagerStore, config: ConfigProto | None = None) -> None:
        self.root, self.store, self.config = root, store, config or ConfigProto()

    def apply(self, op: Op, inputs: list[Any], attributes: Attributes, name: str | None) -> Any:
        if device_stack.values.get():
            return self._apply_on_device(op, inputs, attributes, name)
        return self._run(op, inputs, attributes)

    def _run(self, op: Op, inputs: list[Any], attributes: Attributes) -> Any:
        specs = op.infer(op.specs_of(inputs), attributes)
        if op.uses_resources:
            attributes = {**attributes, "resources": self.store.resources}
        try:
            result = QUIET.copy().run(op.kernel, *[x.array for x in inputs], **attributes)
        except Exception as error:
            raise kernel_failure(op.name, error)  # noqa: B904 (It sets the cause itself.)
        if isinstance(specs, Spec):
            return _wrap(result, specs)
        return None if specs is None else list(map(_wrap, result, specs))

    def _apply_on_device(
        self, op: Op, inputs: list[Any], attributes: Attributes, name: str | None
    ) -> Any:
        node = Node((name or op.name).rstrip("/"), op.name)
        place(node, inputs, device_stack.get(self.store))
        if not self.config.allow_soft_placement:
            try:
                require_available(node.device)
            except OpError as error:
                raise blame(op.name, error) from None
        result = self._run(op, inputs, attributes)
        return nest.map_structure(
            lambda x: x if x is None else PlacedTensor(x, node.device), result
        )

    def constant(self, array: Array, name: str | None = None) -> Tensor:
        return EagerTensor(array, Spec(as_dtype(array.dtype), array.shape))

    def adopt(self, tensor: Tensor) -> Tensor:
        if tensor.graph is not None:
            raise ValueError(tensor.graph.explain_stranger(tensor, "eager mode"))
        return tensor

    def control_dependencies(self, inputs: Iterable[Any] | None) -> AbstractContextManager[Any]:
        return NOTHING

    def scope_name(self, name: str) -> str:
        return name

    def outermost(self) -> AbstractContextManager[Any]:
        return NOTHING

    def resources(self, session: Any = None) -> Resources:
        return self.store.resources

    def cond(self, pred: Tensor, true_fn: Callable[[], Any], false_fn: Callable[[], Any]) -> Any:
        return true_fn() if pred else false_fn()

    def while_loop(
        self,
        condition: Callable[[list[Tensor]], Tensor],
        body: Callable[[list[Tensor]], list[Tensor]],
        state: list[Tensor],
        shapes: Sequence[Shape],
    ) -> list[Tensor]:
        while condition(state):
            state = body(state)
        return state

    def defer(self, compute: Callable[[], Any]) -> Any:
        return compute

    def add_update(self, updates: list[Any], collection: Any) -> list[Any]:
        return []

    def forget_step(self, results: list[Any]) -> None:
        results.clear()

    def history(self, targets: Sequence[Tensor]) -> Sequence[Call]:
        problem = (
            "eager mode has not recorded how this tensor was computed; compute it under a "
            "GradientTape, or give the optimizer a function, as in minimize(lambda: loss(x))"
        )
        raise blame("gradients", RuntimeError(problem))


def _wrap(array: Array, spec: Spec) -> EagerTensor:
    if not is_known(spec.shape):  # As for `unique`, the shape depends on the data.
        spec = Spec(spec.dtype, array.shape)
    return EagerTensor(array, spec)
