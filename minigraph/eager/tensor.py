"""A tensor that has its value."""

import operator
from typing import Any

import numpy as np

from minigraph.core.spec import Array, Spec
from minigraph.core.tensor import Tensor


class EagerTensor(Tensor):
    """An array that ops share and nobody changes. Users only ever get copies of it."""

    __slots__ = ("array",)

    def __init__(self, array: Array, spec: Spec) -> None:
        self.array, self.spec = array, spec

    def static_value(self) -> Array:
        return self.array

    def numpy(self) -> Any:
        return np.array(self.array)[()]

    @property
    def ndim(self) -> int:
        return len(self.array.shape)

    def __bool__(self) -> bool:
        return bool(self.array)

    def __index__(self) -> int:
        return operator.index(self.array)

    def __len__(self) -> int:
        return len(self.array)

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
