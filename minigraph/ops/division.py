"""Division as other languages do it, which depends on the dtype."""

from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.mode import use_mode_of
from minigraph.core.tensor import Operand, Tensor, TensorLike
from minigraph.ops.arithmetic import add, divide, floordiv, mod
from minigraph.ops.identity import cast
from minigraph.ops.logic import not_equal


def as_pair(x: TensorLike, y: TensorLike) -> tuple[Tensor, Tensor]:
    """Convert two inputs as an op does: a plain value takes the other's dtype."""
    with use_mode_of([x, y]):
        hint = y.dtype if isinstance(y, Operand) and not isinstance(x, Operand) else None
        x = convert_to_tensor(x, hint)
        return x, convert_to_tensor(y, None if isinstance(y, Operand) else x.dtype)


def div(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Return `x / y` for floats, and `x // y` for integers."""
    x, y = as_pair(x, y)
    return (divide if x.dtype.is_floating else floordiv)(x, y, name or "div")


def truncatediv(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Divide as C does: integers are rounded towards zero, and floats are not rounded."""
    x, y = as_pair(x, y)
    if x.dtype.is_floating:
        return divide(x, y, name)
    rounded_away = not_equal(mod(x, y), 0) & not_equal(x < 0, y < 0)
    return add(floordiv(x, y), cast(rounded_away, x.dtype), name)
