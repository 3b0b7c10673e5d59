"""Tensors and their Python operators. Each mode has its own subclass of `Tensor`."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from minigraph import core, ops  # Their modules that are built on tensors are there only later.
from minigraph.core.annotations import ArrayLike, Number
from minigraph.core.array_methods import ArrayMethods
from minigraph.core.dtypes import DType
from minigraph.core.errors import blame
from minigraph.core.spec import Array, Spec, merge
from minigraph.core.tensor_shape import ShapeLike, TensorShape, as_shape

if TYPE_CHECKING:
    from minigraph.core.op import Op
    from minigraph.graph.operation import Operation
    from minigraph.graph.recording import GraphMode
    from minigraph.graph.session import Session

# Ops are built on tensors, so tensors cannot import them. They look them up here, by name.
registry: dict[str, Op] = {}


def _operator(op: str) -> Callable[[Operand, TensorLike], Tensor]:
    return lambda self, other: registry[op].__call__(self, other)  # Python is quicker this way.


def _reflected(op: str) -> Callable[[Operand, TensorLike], Tensor]:
    return lambda self, other: registry[op].__call__(other, self)


class Operand(ArrayMethods):
    """Whatever an op takes as a tensor: a tensor, a variable, or indexed slices.

    `==` compares values. Yet operands serve as dict keys, and `in` looks for the very object.
    """

    __slots__ = ()

    spec: Spec
    graph: GraphMode | None = None  # The graph that recorded it, if any did.

    @property
    def anchor(self) -> Tensor:
        """The tensor that stands for it in feeds, fetches and gradients: a variable's handle."""
        raise NotImplementedError

    @property
    def bare(self) -> Tensor:
        """The anchor as the mode knows it, without the wrappers that `vmap` puts around it."""
        return self.anchor

    @property
    def dtype(self) -> DType:
        return self.spec.dtype

    @property
    def shape(self) -> TensorShape:
        return TensorShape.of(self.spec.shape)

    def get_shape(self) -> TensorShape:
        return self.shape

    def set_shape(self, shape: ShapeLike) -> None:
        """Add to what is known of the static shape."""
        try:
            self.spec = self.spec._replace(shape=merge(self.spec.shape, as_shape(shape)))  # type: ignore[misc]
        except ValueError as error:
            raise blame("set_shape", error) from None

    __add__, __radd__ = _operator("Add"), _reflected("Add")
    __sub__, __rsub__ = _operator("Subtract"), _reflected("Subtract")
    __mul__, __rmul__ = _operator("Multiply"), _reflected("Multiply")
    __truediv__, __rtruediv__ = _operator("Divide"), _reflected("Divide")
    __mod__, __rmod__ = _operator("Mod"), _reflected("Mod")
    __pow__, __rpow__ = _operator("Pow"), _reflected("Pow")
    __matmul__, __rmatmul__ = _operator("MatMul"), _reflected("MatMul")
    __and__, __rand__ = _operator("LogicalAnd"), _reflected("LogicalAnd")
    __or__, __ror__ = _operator("LogicalOr"), _reflected("LogicalOr")
    __xor__, __rxor__ = _operator("LogicalXor"), _reflected("LogicalXor")
    __lt__, __le__ = _operator("Less"), _operator("LessEqual")
    __gt__, __ge__ = _operator("Greater"), _operator("GreaterEqual")

    def __floordiv__(self, other: TensorLike) -> Tensor:
        return core.borders.floor_divide(self, other)

    def __rfloordiv__(self, other: TensorLike) -> Tensor:
        return core.borders.floor_divide(other, self)

    def __neg__(self) -> Tensor:
        return registry["Negative"](self)

    def __abs__(self) -> Tensor:
        return registry["Abs"](self)

    def __invert__(self) -> Tensor:
        return registry["LogicalNot"](self)

    def __getitem__(self, index: Any) -> Tensor:
        return ops.indexing.subscript(self, index)

    def __iter__(self) -> Iterator[Tensor]:
        shape = self.spec.shape
        if not shape or shape[0] is None:
            raise blame("iteration", TypeError(f"the shape {shape} has no known first size"))
        return (self[row] for row in range(shape[0]))

    def __eq__(self, other: object) -> Tensor | Any:  # type: ignore[override]
        return core.borders.compare("Equal", self, other, sys._getframe(1))

    def __ne__(self, other: object) -> Tensor | Any:  # type: ignore[override]
        return core.borders.compare("NotEqual", self, other, sys._getframe(1))

    __hash__ = object.__hash__

    if not TYPE_CHECKING:

        def __setitem__(self, index: object, value: object) -> NoReturn:
            problem = (
                "a tensor never changes: compute a new one, as with where(mask, new, old). For a "
                "variable, write v[index].assign(value), or scatter_update(v, rows, values)"
            )
            raise blame("x[index] = value", TypeError(problem))

    # These need a value.

    def numpy(self) -> Any:
        """Return a copy of the value; a NumPy scalar if the rank is zero."""
        return self.as_tensor().numpy()

    def item(self, *index: int | tuple[int, ...]) -> Any:
        """Return the only element, or the one at `index`, as a Python number."""
        return self.numpy().item(*index)

    def tolist(self) -> Any:
        """Return the elements as nested lists of Python numbers."""
        return self.numpy().tolist()

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __format__(self, format_spec: str) -> str:
        return format(self.numpy(), format_spec) if format_spec else str(self)

    __pandas_priority__ = 5000  # Above a DataFrame's, so that `column * x` is left to `x`.

    def __array__(self, dtype: np.dtype[Any] | None = None, copy: bool | None = None) -> Array:
        return core.borders.array_of(self, dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: object) -> Any:
        return core.borders.call_ufunc(self, ufunc, method, inputs, options, sys._getframe(1))

    def __array_function__(
        self, function: Callable[..., Any], types: object, args: Any, kwargs: dict[str, object]
    ) -> Any:
        return core.borders.call_numpy(function, function.__name__, args, kwargs)


TensorLike = Operand | TensorShape | ArrayLike  # Lists may hold operands too.
ScalarLike = Operand | Number  # One number, such as a rate.

moments = itertools.count()  # A clock. Each tensor, and each op of a graph, notes its moment.


class Tensor(Operand):
    """An immutable array: its value in eager mode, the promise of one in a graph."""

    __slots__ = ("__weakref__", "moment", "spec", "writer")

    device = ""
    moment: int
    name: str  # In a graph only, as is `op`.
    op: Operation  # That gives it.
    copy_of: Tensor | None = None  # Of a tensor that brings a value out of a branch or a loop.
    writer: Callable[..., Tensor]  # Only a part of a variable has one.

    @property
    def assign(self) -> Callable[..., Tensor]:
        """Of a part of a variable: `v[1:3].assign(x)` writes there, and returns all of `v`."""
        if not hasattr(self, "writer"):
            raise AttributeError("a tensor has no `assign`; only a Variable can change")
        return self.writer

    def as_tensor(self) -> Tensor:
        return self

    @property
    def anchor(self) -> Tensor:
        return self

    def static_value(self) -> Array | None:
        """Return the value if it is known now. An array of objects has None for unknown parts."""
        return None

    # What needs a value. An eager tensor has one, and the others say why they have none.

    def _refuse(self, problem: str) -> NoReturn:
        raise blame(f"The tensor {self.name!r}", TypeError(f"has no value yet, so {problem}"))

    def numpy(self) -> Any:
        self._refuse(
            "NumPy and Python cannot use it. A graph only records ops: use minigraph's own, and "
            "get the value from session.run or by returning it. In eager_mode() it has one at once"
        )

    def eval(
        self, feed_dict: Mapping[Any, Any] | None = None, session: Session | None = None
    ) -> Any:
        """Return the value. In a graph, `session` or the default one computes it."""
        if feed_dict:
            raise ValueError("an eager tensor already has its value, so nothing can be fed")
        return self.numpy()

    if TYPE_CHECKING:  # Only an eager tensor has a length.

        def __len__(self) -> int: ...

    def __contains__(self, value: TensorLike) -> bool:
        return bool(registry["Equal"](self, value).any())

    def __bool__(self) -> bool:
        self._refuse(
            "Python cannot branch on it. Rewrite `if t: a() else: b()` as `cond(t, a, b)`, and "
            "`while t: ...` as `while_loop(condition, body, loop_vars)`; to test for None, write "
            "`t is not None`"
        )

    def __index__(self) -> int:
        self._refuse(
            "Python cannot count or index with it. Rewrite `for i in range(t)` with `while_loop`, "
            "and `items[t]` as `gather(items, t)`"
        )
