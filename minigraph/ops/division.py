"""Division as Python 2 did it, which depends on the dtype."""

from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.tensor import Operand, Tensor, TensorLike
from minigraph.ops.arithmetic import divide, floordiv


def div(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Return `x / y` for floats, and `x // y` for integers."""
    if not isinstance(x, Operand) and not isinstance(y, Operand):
        x = convert_to_tensor(x)
    dtype = next(each.dtype for each in (x, y) if isinstance(each, Operand))
    return (divide if dtype.is_floating else floordiv)(x, y, name or "div")
