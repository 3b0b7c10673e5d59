"""What running a cell over a sequence involves, whether in a Python loop or a `while_loop`."""

from collections.abc import Callable
from typing import Any

from minigraph import nest
from minigraph.core import dtypes
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.dtypes import DTypeLike
from minigraph.core.errors import blame
from minigraph.core.tensor import Tensor, TensorLike
from minigraph.ops.constants import zeros_like
from minigraph.ops.identity import cast
from minigraph.ops.lengths import sequence_mask
from minigraph.ops.logic import where
from minigraph.ops.shapes import transpose
from minigraph.rnn.cell import require_cell, require_state_fits
from minigraph.variables.variable_scopes import get_variable_scope, reenter


def first_state(
    subject: str, cell: Any, given: Any, batch_size: TensorLike, dtype: DTypeLike | None
) -> Any:
    """Return the `given` state as tensors in the cell's own kind of tuple, or else zeros."""
    require_cell(subject, cell)
    if given is None:
        if dtype is None:
            raise blame(subject, ValueError("give an initial state, or a `dtype` for one of zeros"))
        return cell.zero_state(batch_size, dtype)
    require_state_fits(subject, cell, given)
    tensors = [convert_to_tensor(leaf, preferred_dtype=dtype) for leaf in nest.flatten(given)]
    return nest.pack_sequence_as(cell.state_size, tensors)


def running_mask(subject: str, sequence_length: TensorLike, steps: TensorLike) -> Tensor:
    """Tell, in the shape [time, batch], which sequences have not ended yet."""
    lengths = cast(sequence_length, dtypes.int32)
    if lengths.shape.ndims not in (None, 1):
        problem = f"`sequence_length` is one length for each example, not of shape {lengths.shape}"
        raise blame(subject, ValueError(problem))
    return transpose(sequence_mask(lengths, steps), [1, 0])


class Stepper:
    """Calls a cell once for each time step, in the variable scope that is current now."""

    def __init__(self, cell: Any) -> None:
        self.cell, self.scope, self.has_run = cell, get_variable_scope(), False

    def __call__(self, inputs: Any, state: Any, running: Tensor | None = None) -> tuple[Any, Any]:
        """A sequence that is no longer `running` puts out zeros and keeps its state."""
        if running is not None:  # Padding that is NaN would reach the weights' gradients.
            inputs = _zeros_unless(running, inputs)
        # A cell may ask `get_variable` in every call, and must then get those of the first.
        with reenter(self.scope, reuse=self.has_run):
            output, new_state = self.cell(inputs, state)
        self.has_run = True
        if running is None:
            return output, new_state
        return (
            _zeros_unless(running, output),
            map_pairs(lambda new, old: where(running, new, old), new_state, state),
        )


def _zeros_unless(running: Tensor, values: Any) -> Any:
    return nest.map_structure(lambda x: where(running, x, zeros_like(x)), values)


def map_pairs(function: Callable[[Any, Any], Any], first: Any, second: Any) -> Any:
    """Apply `function` to the matching leaves of two structures that nest alike."""
    pairs = zip(nest.flatten(first), nest.flatten(second), strict=True)
    return nest.pack_sequence_as(first, [function(a, b) for a, b in pairs])
