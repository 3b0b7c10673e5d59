"""`RNNCell`: a layer that computes one time step, `output, state = cell(inputs, state)`."""

from typing import Any

from minigraph import nest
from minigraph.core.dtypes import DTypeLike
from minigraph.core.errors import blame
from minigraph.core.scopes import name_scope
from minigraph.core.spec import Size
from minigraph.core.tensor import Tensor, TensorLike
from minigraph.core.tensor_shape import TensorShape, as_shape
from minigraph.layers.arguments import (
    ActivationOrName,
    InitializerOrName,
    known_size,
    read_activation,
    read_count,
)
from minigraph.layers.base import Layer
from minigraph.ops.activations import bias_add
from minigraph.ops.constants import zeros
from minigraph.ops.joining import concat
from minigraph.ops.matmul import matmul
from minigraph.variables.variable_scopes import Reuse, VariableScope

_size_property: Any = property  # So a checker lets a subclass put a plain number in its place.


class RNNCell(Layer):
    """Subclass it: give `state_size` and `output_size`, and `call(inputs, state)`.

    A size leaves out the batch axis. It is an integer, a `TensorShape`, or a nest of those.
    """

    @_size_property
    def state_size(self) -> Any:
        raise blame(type(self).__name__, NotImplementedError("a cell must define `state_size`"))

    @_size_property
    def output_size(self) -> Any:
        raise blame(type(self).__name__, NotImplementedError("a cell must define `output_size`"))

    def __call__(  # type: ignore[override]
        self, inputs: TensorLike, state: Any, scope: str | VariableScope | None = None
    ) -> Any:
        """Return the output and the next state. The first call makes the variables."""
        return super().__call__(inputs, state, scope=scope)

    def zero_state(self, batch_size: TensorLike, dtype: DTypeLike) -> Any:
        """Return zeros, nested as `state_size` is. A session may feed other values for them."""

        def zeros_of(size: Any) -> Tensor:
            state = zeros([batch_size, *sizes_of(size)], dtype)
            state.set_shape([None, *sizes_of(size)])  # Even if the rank of `batch_size` is unknown.
            return state

        with name_scope(f"{type(self).__name__}ZeroState", values=[batch_size]):
            return nest.map_structure(zeros_of, self.state_size)


class UnitCell(RNNCell):
    """What the built-in cells share: `num_units` units that see the input beside a state."""

    needs_floats = True

    def __init__(
        self,
        num_units: int,
        activation: ActivationOrName | None = None,
        reuse: Reuse = None,
        name: str | None = None,
        dtype: DTypeLike | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(name=name, dtype=dtype, _reuse=reuse, **kwargs)
        self.num_units = read_count(type(self).__name__, "num_units", num_units)
        self.activation = read_activation(type(self).__name__, activation or "tanh") or _unchanged

    @property
    def state_size(self) -> Any:
        return self.num_units

    @property
    def output_size(self) -> int:
        return self.num_units

    def add_affine(
        self,
        prefix: str,
        input_shape: Any,
        width: int,
        kernel_initializer: InitializerOrName | None = None,
        bias_initializer: InitializerOrName | None = "zeros",
    ) -> tuple[Any, Any]:
        """Make the kernel and the bias with which `affine` gives `width` columns."""
        if not isinstance(input_shape, TensorShape) or input_shape.ndims != 2:
            raise ValueError(f"needs inputs of the shape [batch, features], not {input_shape}")
        rows = known_size(input_shape, 1) + self.output_size
        return (
            self.add_weight(f"{prefix}kernel", [rows, width], initializer=kernel_initializer),
            self.add_weight(f"{prefix}bias", [width], initializer=bias_initializer),
        )


def affine(inputs: Tensor, hidden: TensorLike, kernel: Any, bias: Any) -> Tensor:
    """Return `[inputs, hidden] @ kernel + bias`."""
    return bias_add(matmul(concat([inputs, hidden], 1), kernel), bias)


def sizes_of(size: Any) -> tuple[Size, ...]:
    """Return one leaf of a `state_size` or an `output_size` as a tuple."""
    return as_shape(size) or ()


def require_cell(subject: str, cell: Any) -> None:
    """Raise unless `cell` can serve as one. It need not be an `RNNCell`."""
    if isinstance(cell, type) or not (callable(cell) and hasattr(cell, "state_size")):
        raise blame(subject, TypeError(f"needs a cell, such as GRUCell(32), not {cell!r}"))


def require_state_fits(subject: str, cell: Any, state: Any) -> None:
    """Raise unless `state` is nested as the cell's `state_size` is."""
    expected, given = nest.outline(cell.state_size), nest.outline(state)
    if given != expected:
        problem = f"the state must be nested as {expected}, like zero_state(), not as {given}"
        raise blame(subject, ValueError(problem))


def _unchanged(x: Tensor) -> Tensor:
    return x
