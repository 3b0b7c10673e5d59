"""Batch renormalization, after Ioffe (2017), for `BatchNormalization(renorm=True)`.

The layer keeps moving averages of the mean and the deviation. They start at zero, so each has a
weight, the same average of ones, that says how much of it is real so far.
"""

from collections.abc import Mapping
from typing import Any

from minigraph.core.errors import blame
from minigraph.core.scopes import control_dependencies
from minigraph.core.tensor import Tensor, TensorLike
from minigraph.ops.arithmetic import div_no_nan, maximum, minimum
from minigraph.ops.identity import at_least_float32, stop_gradient
from minigraph.ops.normalization import moments
from minigraph.ops.unary import sqrt, square
from minigraph.variables.state import assign_moving_average


def read_clipping(clipping: Mapping[str, TensorLike] | None) -> dict[str, TensorLike]:
    if unknown := set(clipping or ()) - {"rmin", "rmax", "dmax"}:
        problem = f"renorm_clipping takes 'rmin', 'rmax' and 'dmax', not {sorted(unknown)}"
        raise blame("BatchNormalization", ValueError(problem))
    return {key: limit for key, limit in (clipping or {}).items() if limit is not None}


def correct(layer: Any, inputs: Tensor, gamma: Tensor, beta: Tensor) -> tuple[Tensor, Tensor]:
    """Return the gamma and beta that give `(normalized * r + d) * gamma + beta`.

    `r` and `d` move the batch's statistics to the averaged ones, and count as constants.
    """
    batch_axes = [axis for axis in range(len(inputs.shape)) if axis not in layer.axis]
    mean, variance = moments(
        at_least_float32(stop_gradient(inputs)), batch_axes, keepdims=len(layer.axis) > 1
    )
    stddev, limits = sqrt(variance + layer.epsilon), layer.renorm_clipping
    # The batch makes up the weight that the averages still lack.
    mixed_mean = layer.renorm_mean + (1 - layer.renorm_mean_weight) * mean
    mixed_stddev = layer.renorm_stddev + (1 - layer.renorm_stddev_weight) * stddev
    r, d = stddev / mixed_stddev, (mean - mixed_mean) / mixed_stddev
    if "rmin" in limits:
        r = maximum(r, limits["rmin"])
    if "rmax" in limits:
        r = minimum(r, limits["rmax"])
    if "dmax" in limits:
        d = minimum(maximum(d, -limits["dmax"]), limits["dmax"])
    return gamma * stop_gradient(r), gamma * stop_gradient(d) + beta


def update(
    layer: Any, mean: Tensor, variance: Tensor, momentum: TensorLike, enabled: TensorLike
) -> tuple[Tensor, Tensor]:
    """Update the averages, and return the mean and variance that they now stand for."""

    def averaged(average: Any, weight: Any, value: Tensor) -> Tensor:
        new_average = assign_moving_average(average, value, momentum, enabled)
        return div_no_nan(new_average, assign_moving_average(weight, 1, momentum, enabled))

    with control_dependencies([mean]):  # The weights too must wait until `correct` has read them.
        mean = averaged(layer.renorm_mean, layer.renorm_mean_weight, mean)
        stddev = averaged(
            layer.renorm_stddev, layer.renorm_stddev_weight, sqrt(variance + layer.epsilon)
        )
    return mean, square(stddev) - layer.epsilon
