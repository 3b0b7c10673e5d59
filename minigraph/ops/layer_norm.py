"""Normalizing each example by its own mean and variance, so that the batch plays no part."""

from collections.abc import Sequence

from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.errors import blame
from minigraph.core.scopes import name_scope
from minigraph.core.spec import compatible
from minigraph.core.tensor import Tensor, TensorLike
from minigraph.ops.arguments import read_floats
from minigraph.ops.identity import at_least_float32, cast, stop_gradient
from minigraph.ops.reductions import reduce_mean
from minigraph.ops.unary import rsqrt, square


def standardize(x: Tensor, axes: Sequence[int], epsilon: float) -> Tensor:
    """Return `(x - mean) / sqrt(variance + epsilon)` along `axes`, in float32 at least."""
    x = at_least_float32(x)
    # A large mean is rounded coarsely, so take it out twice. A shift changes no slope.
    x -= stop_gradient(reduce_mean(x, axes, True))
    x -= reduce_mean(x, axes, True)
    return x * rsqrt(reduce_mean(square(x), axes, True) + epsilon)


def read_epsilon(subject: str, epsilon: float) -> float:
    if not epsilon >= 0:
        raise blame(subject, ValueError(f"`epsilon` must not be negative, but is {epsilon}"))
    return float(epsilon)


def layer_norm(
    x: TensorLike,
    gamma: TensorLike | None = None,
    beta: TensorLike | None = None,
    epsilon: float = 1e-5,
    name: str | None = None,
) -> Tensor:
    """Return `gamma * (x - mean) / sqrt(variance + epsilon) + beta` along the last axis.

    `gamma` and `beta` have that axis's size, and either may be None. If they have the shape of
    several last axes, the mean and the biased variance are over all of those.
    """
    op = "layer_norm"
    with name_scope(name, op, [x, gamma, beta]):
        x = read_floats(op, x)
        wide = at_least_float32(x)
        gamma, beta = (
            p if p is None else cast(convert_to_tensor(p, preferred_dtype=wide.dtype), wide.dtype)
            for p in (gamma, beta)
        )
        shapes = [p.spec.shape for p in (gamma, beta) if p is not None]
        count = max((len(shape or ()) for shape in shapes), default=0) or 1
        last = (None,) * count if x.spec.shape is None else x.spec.shape[-count:]
        if not last or not all(compatible(shape, last) for shape in shapes):
            problem = f"gamma and beta need the last sizes of {x.shape}, but have {shapes}"
            raise blame(op, ValueError(problem))
        y = standardize(wide, list(range(-count, 0)), read_epsilon(op, epsilon))
        y = y if gamma is None else y * gamma
        return cast(y if beta is None else y + beta, x.dtype)
