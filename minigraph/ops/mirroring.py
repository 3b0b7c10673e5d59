"""Padding with a mirror image. It is a `gather` along each axis, of positions such as these:

REFLECT      2 1 | 0 1 2 | 1 0
SYMMETRIC    1 0 | 0 1 2 | 2 1
"""

from typing import Any

import numpy as np

from minigraph.core import dtypes
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.errors import blame
from minigraph.core.kinds import SIZES
from minigraph.core.op import define_op
from minigraph.core.scopes import name_scope
from minigraph.core.spec import Array, Spec
from minigraph.core.tensor import Tensor, TensorLike
from minigraph.ops.gathering import gather
from minigraph.ops.identity import identity
from minigraph.ops.rules import sizes_in, total
from minigraph.ops.shapes import size_along


def _positions_rule(size: Spec, margins: Spec, mode: str) -> Spec:
    (count,), widths = sizes_in(size) or (None,), sizes_in(margins) or (None,)
    if count is not None and any(width and width > count - (mode == "REFLECT") for width in widths):
        raise ValueError(f"an axis of size {count} is too short to {mode}-pad by {list(widths)}")
    return Spec(dtypes.int32, (total([count, *widths]),))


@define_op(_positions_rule, SIZES, SIZES, name="MirroredPositions", on_host=True)
def _positions(size: Array, margins: Array, mode: Any) -> Array:
    return np.pad(np.arange(int(size), dtype=np.int32), margins, mode.lower())


def mirror_pad(x: TensorLike, paddings: TensorLike, mode: str, name: str | None) -> Tensor:
    """Do `pad` in the mode "REFLECT" or "SYMMETRIC"."""
    with name_scope(name, "MirrorPad", [x, paddings]) as scope:
        x, paddings = convert_to_tensor(x), convert_to_tensor(paddings)
        rank = x.shape.ndims or (paddings.spec.shape or (None,))[0]
        if rank is None or not paddings.shape.is_compatible_with([rank, 2]):
            problem = f"paddings must be (rank, 2) for the shape {x.shape}, not {paddings.shape}"
            raise blame("Pad", ValueError(problem))
        known = paddings.static_value()
        for axis in range(rank):
            if known is None or known[axis].tolist() != [0, 0]:
                positions = _positions(size_along(x, axis), paddings[axis], mode=mode)
                x = gather(x, positions, axis=axis)
        return identity(x, scope)
