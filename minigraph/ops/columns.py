"""A last axis of size one, which losses and metrics overlook: (n, 1) serves for (n,).

Whether there is one follows from the ranks. If a rank is unknown, each run decides.
"""

from minigraph.core import dtypes
from minigraph.core.tensor import Tensor
from minigraph.ops.constants import ones
from minigraph.ops.identity import cast
from minigraph.ops.joining import concat
from minigraph.ops.logic import equal
from minigraph.ops.shapes import expand_dims, rank, reshape, shape, squeeze


def without_column(x: Tensor, other: Tensor, more: int = 1) -> Tensor:
    """Drop a last axis of size one, if `x` has `more` axes more than `other`."""
    sizes, others = x.spec.shape, other.spec.shape
    if sizes is not None and sizes[-1:] not in ((1,), (None,)):
        return x
    if sizes is not None and others is not None:
        return squeeze(x, -1) if len(sizes) == len(others) + more else x
    dropped = cast(equal(rank(x), rank(other) + more), dtypes.int32)
    return reshape(x, shape(x)[: rank(x) - dropped])


def with_column(x: Tensor, other: Tensor) -> Tensor:
    """Add a last axis of size one, if `x` is no scalar and has one axis less than `other`."""
    sizes, others = x.spec.shape, other.spec.shape
    if sizes == ():
        return x
    if sizes is not None and others is not None:
        return expand_dims(x, -1) if len(sizes) + 1 == len(others) else x
    added = cast(equal(rank(x) + 1, rank(other)), dtypes.int32)
    return reshape(x, concat([shape(x), ones([added], dtypes.int32)], 0))
