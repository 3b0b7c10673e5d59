"""Tensors and their Python operators. Each mode has its own subclass of `Tensor`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from minigraph.core.dtypes import DType
from minigraph.core.errors import blame
from minigraph.core.spec import Array, Spec, merge
from minigraph.core.tensor_shape import TensorShape, as_shape

TensorLike = Any  # A tensor, a variable, an array, a number, or nested lists of those.

# Ops are built on tensors, so tensors cannot import them. They look them up here, by name.
registry: dict[str, Any] = {}


def _operator(op: str) -> Callable[[Operand, TensorLike], Tensor]:
    return lambda self, other: registry[op](self, other)


def _reflected(op: str) -> Callable[[Operand, TensorLike], Tensor]:
    return lambda self, other: registry[op](other, self)


class Operand:
    """Whatever an op takes as a tensor: a tensor, a variable, or indexed slices.

    As in TensorFlow 1.x, `==` is identity, so operands serve as dict keys. `equal` compares values.
    """

    __slots__ = ()
    __array_priority__ = 100  # Makes NumPy leave `array * tensor` to our `__rmul__`.

    spec: Spec
    graph: Any = None  # The graph that recorded it, if any did.

    def as_tensor(self) -> Tensor:
        """Return the present value, through a new op if need be."""
        raise NotImplementedError

    @property
    def anchor(self) -> Tensor:
        """The existing tensor that stands for this operand in feeds, fetches and gradients."""
        raise NotImplementedError

    @property
    def dtype(self) -> DType:
        return self.spec.dtype

    @property
    def shape(self) -> TensorShape:
        return TensorShape.of(self.spec.shape)

    def get_shape(self) -> TensorShape:
        return self.shape

    def set_shape(self, shape: Any) -> None:
        """Add to what is known of the static shape."""
        try:
            self.spec = self.spec._replace(shape=merge(self.spec.shape, as_shape(shape)))  # type: ignore[misc]
        except ValueError as error:
            raise blame("set_shape", error) from None

    __add__, __radd__ = _operator("Add"), _reflected("Add")
    __sub__, __rsub__ = _operator("Subtract"), _reflected("Subtract")
    __mul__, __rmul__ = _operator("Multiply"), _reflected("Multiply")
    __truediv__, __rtruediv__ = _operator("Divide"), _reflected("Divide")
    __floordiv__, __rfloordiv__ = _operator("FloorDivide"), _reflected("FloorDivide")
    __mod__, __rmod__ = _operator("Mod"), _reflected("Mod")
    __pow__, __rpow__ = _operator("Pow"), _reflected("Pow")
    __matmul__, __rmatmul__ = _operator("MatMul"), _reflected("MatMul")
    __and__, __rand__ = _operator("LogicalAnd"), _reflected("LogicalAnd")
    __or__, __ror__ = _operator("LogicalOr"), _reflected("LogicalOr")
    __xor__, __rxor__ = _operator("LogicalXor"), _reflected("LogicalXor")
    __lt__, __le__ = _operator("Less"), _operator("LessEqual")
    __gt__, __ge__ = _operator("Greater"), _operator("GreaterEqual")

    def __neg__(self) -> Tensor:
        return registry["Negative"](self)

    def __abs__(self) -> Tensor:
        return registry["Abs"](self)

    def __invert__(self) -> Tensor:
        return registry["LogicalNot"](self)

    def __getitem__(self, index: Any) -> Tensor:
        return registry["StridedSlice"].subscript(self, index)

    def __iter__(self) -> Iterator[Tensor]:
        shape = self.spec.shape
        if not shape or shape[0] is None:
            raise blame("iteration", TypeError(f"the shape {shape} has no known first size"))
        return (self[row] for row in range(shape[0]))


class Tensor(Operand):
    """An immutable array: its value in eager mode, the promise of one in a graph."""

    __slots__ = ("__weakref__", "spec")

    device = ""

    def as_tensor(self) -> Tensor:
        return self

    @property
    def anchor(self) -> Tensor:
        return self

    def static_value(self) -> Array | None:
        """Return the value if it is known now. An array of objects has None for unknown parts."""
        raise NotImplementedError
