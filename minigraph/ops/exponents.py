"""Keeping a long product in range, by setting powers of two aside. That changes no digit."""

import math

import numpy as np

from minigraph.core import dtypes
from minigraph.core.kinds import FLOAT, INDEX
from minigraph.core.op import Call, define_op
from minigraph.core.spec import Array, Spec
from minigraph.core.tensor import Tensor
from minigraph.ops.rules import broadcasting
from minigraph.ops.shapes import sum_like


@define_op(lambda x, axes: Spec(dtypes.int32, x.shape), FLOAT)
def balancing_exponents(x: Array, axes: tuple[int, ...] | None) -> Array:
    """Return the `e` for which the running product of `x / 2 ** e` along `axes` stays near one."""
    along = sorted(range(x.ndim) if axes is None else [axis % x.ndim for axis in axes])
    first = list(range(len(along)))
    logs = np.moveaxis(np.log2(np.abs(x), dtype=np.float64), along, first)
    rows = logs.reshape(math.prod(logs.shape[: len(along)]), *logs.shape[len(along) :])
    running = np.where(np.isfinite(rows), rows, 0).cumsum(0).round()
    before = np.concatenate([np.zeros_like(running[:1]), running[:-1]])
    exponents = (running - before).reshape(logs.shape)
    return np.moveaxis(exponents, first, along).astype(np.int32, order="C")


@define_op(broadcasting, FLOAT, INDEX, elementwise=True)
def times_power_of_two(x: Array, exponents: Array) -> Array:
    return np.ldexp(x, exponents)


@times_power_of_two.gradient
def _(call: Call, grad: Tensor) -> Tensor:
    return sum_like(times_power_of_two(grad, call.inputs[1]), call.input)
