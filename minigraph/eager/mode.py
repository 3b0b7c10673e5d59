"""The interpreter that runs each op at once. Python itself supplies order and control flow."""

import functools
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from minigraph.core import devices
from minigraph.core.arrays import QUIET, quietly
from minigraph.core.devices import ConfigProto, Node
from minigraph.core.dtypes import as_dtype
from minigraph.core.errors import OpError, blame, kernel_failure
from minigraph.core.mode import NOTHING, Branch, LoopBody, LoopCondition, Mode
from minigraph.core.op import Attributes, Call, Op
from minigraph.core.resources import Resources
from minigraph.core.spec import Array, Shape, Spec
from minigraph.core.tensor import Tensor, moments
from minigraph.core.transform import transforms
from minigraph.eager.replay import Replays, Work
from minigraph.eager.store import EagerStore
from minigraph.eager.tensor import EagerTensor, tensor_of
from minigraph.graph.graph import Graph

_devices = devices.device_stack.values.get  # Those of the open `device` blocks.
_blank = object.__new__  # It spares each op a call of `__init__`.


class EagerMode(Mode):
    """Checks an op's inputs by its rule, runs its kernel, and wraps the result."""

    store: EagerStore
    names_ops = sees_every_path = False

    def __init__(self, root: Graph, store: EagerStore, config: ConfigProto | None = None) -> None:
        self.root, self.store, self.config = root, store, config or ConfigProto()
        self.ready_type = EagerTensor  # Python finds it sooner here than on the class.

    def apply(self, op: Op, inputs: Sequence[Any], attributes: Attributes, name: str | None) -> Any:
        variables_device = op.uses_variable and inputs and inputs[0].device
        is_placed = _devices() or Op.backend == "cuda" or variables_device
        if is_placed:
            device = self._device(op, inputs, name)
            backend = devices.backend_for(device)
            specs, kernel = op.prepare(op.specs_of(inputs), attributes, backend)
            is_on_gpu = backend == "cuda" and isinstance(kernel, devices.gpu().GpuKernel)
            arrays = devices.gpu().arrays_of(inputs, op) if is_on_gpu else [x.array for x in inputs]
        else:  # Nearly every eager op passes here, so this calls no function if it can help it.
            signature: tuple[Hashable, ...] = ()
            device, arrays = "", []
            for x in inputs:
                signature += (x.spec,)
                arrays.append(x.array)
            if attributes:
                signature += tuple(attributes.items())
            try:
                prepared = None if op.sees_values else op.prepared.get(signature)
            except TypeError:  # An attribute is a list or an array.
                prepared = None
            specs, kernel = prepared or op.prepare(op.specs_of(inputs), attributes)
        if op.uses_resources:
            attributes = {**attributes, "resources": self.store.resources}
        try:
            run = quietly if op.may_call_user else QUIET.copy().run
            result = run(kernel, *arrays, **attributes) if attributes else run(kernel, *arrays)
        except Exception as error:
            raise kernel_failure(op.name, error)  # noqa: B904 (It sets the cause itself.)
        if type(specs) is Spec and result.shape == specs.shape and not is_placed:
            tensor = _blank(EagerTensor)
            tensor.array, tensor.spec, tensor.moment = result, specs, next(moments)
            return tensor
        if isinstance(specs, list):
            return [tensor_of(y, spec, device) for y, spec in zip(result, specs, strict=True)]
        return None if specs is None else tensor_of(result, specs, device)

    def _device(self, op: Op, inputs: Sequence[Tensor], name: str | None) -> str:
        node = Node((name or op.name).rstrip("/"), op.name)
        devices.place(node, inputs, functions := devices.device_stack.get(self.store))
        if functions and not self.config.allow_soft_placement:
            try:
                devices.require_available(node.device)
            except OpError as error:
                raise blame(op.name, error) from None
        return node.device

    def constant(self, array: Array, name: str | None = None) -> Tensor:
        return EagerTensor(array, _spec_of(array.dtype, array.shape))

    def adopt(self, tensor: Tensor) -> Tensor:
        if tensor.graph is not None:
            raise ValueError(tensor.graph.explain_misuse(tensor, "eager mode"))
        return tensor

    def control_dependencies(
        self, control_inputs: Iterable[object] | None
    ) -> AbstractContextManager[object]:
        return NOTHING

    def scope_name(self, name: str) -> str:
        return name

    def outermost(self) -> AbstractContextManager[object]:
        return NOTHING

    def differentiating(self, call: Call) -> AbstractContextManager[object]:
        return super().differentiating(call) if transforms.get() else NOTHING  # Only they can ask.

    def resources(self, session: object = None) -> Resources:
        return self.store.resources

    def cond(self, pred: Tensor, true_fn: Branch, false_fn: Branch) -> Any:
        return true_fn() if pred else false_fn()

    def while_loop(
        self, condition: LoopCondition, body: LoopBody, state: list[Tensor], shapes: Sequence[Shape]
    ) -> list[Tensor]:
        while condition(state):
            state = body(state)
        return state

    def history(self, targets: Sequence[Tensor]) -> Sequence[Call]:
        problem = (
            "eager mode has not recorded how this tensor was computed; compute it under a "
            "GradientTape, or give the optimizer a function, as in minimize(lambda: loss(x))"
        )
        raise blame("gradients", RuntimeError(problem))

    # Shortcuts, which change no result

    def run_backward(self, work: Callable[..., Any], calls: list[Call], *tensors: Any) -> Any:
        return self.store.part(Replays).run_backward(self, work, calls, *tensors)

    def run_step(self, key: Hashable, step: Work, inputs: list[Any], *owners: object) -> Any:
        return self.store.part(Replays).run(self, key, step, inputs, owners)


@functools.lru_cache(256)
def _spec_of(dtype: Any, shape: tuple[int, ...]) -> Spec:
    return Spec(as_dtype(dtype), shape)
