"""A tensor that has its value."""

import functools
import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from minigraph.core.devices import GPU
from minigraph.core.hints import Missing
from minigraph.core.resources import on_host
from minigraph.core.spec import Array, Spec, is_on_gpu
from minigraph.core.tensor import Tensor, moments


class EagerTensor(Tensor):
    """An array that ops share and nobody changes. Users only ever get copies of it."""

    __slots__ = ("array", "on_gpu")  # The second is set once the GPU has a copy.

    if not TYPE_CHECKING:
        name = op = Missing("only a graph's tensors have that, and this one is eager")

    def __init__(self, array: Array, spec: Spec) -> None:
        self.array, self.spec, self.moment = array, spec, next(moments)

    def static_value(self) -> Array:
        return self.array

    def numpy(self) -> Any:
        return np.array(self.array)[()]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __bool__(self) -> bool:
        return bool(self.array)

    def __index__(self) -> int:
        return operator.index(self.array)

    def __len__(self) -> int:
        return len(self.array)

    def __reduce__(self) -> tuple[object, ...]:
        return tensor_of, (self.array, self.spec, self.device)

    def __format__(self, format_spec: str) -> str:
        return format(self.numpy(), format_spec)

    def __repr__(self) -> str:
        separator = "\n" if len(self.shape) > 1 else " "
        return f"<Tensor shape={self.shape} dtype={self.dtype}:{separator}{self.array}>"


class PlacedTensor(EagerTensor):
    """An eager tensor from a `device` block, which remembers the device's name."""

    __slots__ = ("device",)

    def __init__(self, array: Array, spec: Spec, device: str) -> None:
        super().__init__(array, spec)
        self.device = device


class GpuTensor(EagerTensor):
    """Its value is on the GPU, and comes to the host when somebody first asks for `array`."""

    def __init__(self, on_gpu: Array, spec: Spec, device: str) -> None:
        self.on_gpu, self.spec, self.device, self.moment = on_gpu, spec, device, next(moments)

    @functools.cached_property
    def array(self) -> Array:  # type: ignore[override]
        return on_host(self.on_gpu)

    def __len__(self) -> int:
        return len(self.on_gpu)


def tensor_of(array: Array, spec: Spec, device: str = "") -> EagerTensor:
    """Wrap what a kernel gave."""
    if array.shape != spec.shape:  # As for `unique`, the shape depends on the data.
        spec = Spec(spec.dtype, array.shape)
    if type(array) is not np.ndarray and is_on_gpu(array):
        return GpuTensor(array, spec, device or GPU)
    return PlacedTensor(array, spec, device) if device else EagerTensor(array, spec)
