"""Constraints: functions that an optimizer applies to a variable after each update."""

import functools
from collections.abc import Callable

from minigraph.core.annotations import Integers
from minigraph.core.tensor import Tensor
from minigraph.ops.arithmetic import maximum
from minigraph.ops.clipping import clip_by_norm
from minigraph.ops.normalization import l2_normalize

Constraint = Callable[[Tensor], Tensor]


def non_neg() -> Constraint:
    """Set negative weights to zero."""
    return functools.partial(maximum, y=0)


def max_norm(max_value: float = 2.0, axis: Integers = 0) -> Constraint:
    """Scale down each vector along `axis` that is longer than `max_value`."""
    return functools.partial(clip_by_norm, clip_norm=max_value, axes=axis)


def unit_norm(axis: Integers = 0) -> Constraint:
    """Scale each vector along `axis` to the length one."""
    return functools.partial(l2_normalize, axis=axis)
