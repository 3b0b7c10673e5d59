"""Jacobians. A backward pass gives one row of one, so `vmap` makes it give all the rows at once."""

from collections.abc import Sequence
from typing import Any

from minigraph.autodiff.backward import BackwardPass, differentiate
from minigraph.batching.vmap import vmap
from minigraph.core.errors import blame
from minigraph.core.scopes import name_scope
from minigraph.core.spec import compatible
from minigraph.core.tensor import Tensor
from minigraph.ops.constants import eye
from minigraph.ops.joining import concat
from minigraph.ops.reductions import reduce_prod
from minigraph.ops.shapes import broadcast_like, reshape, shape, size


def jacobians(
    backward: BackwardPass, target: Tensor, sources: Sequence[Tensor], unconnected: str
) -> list[Tensor | None]:
    """Return, for each source, the slopes in the shape `target.shape + source.shape`."""

    def row(unit: Tensor) -> list[Any]:
        weight = reshape(unit, shape(target))
        return differentiate(backward, [target], [weight], sources, unconnected)

    with name_scope("jacobian", values=[target]):
        rows = vmap(row)(eye(size(target), dtype=target.dtype))
        return [
            None if slopes is None else reshape(slopes, concat([shape(target), shape(source)], 0))
            for slopes, source in zip(rows, sources, strict=True)
        ]


def batch_jacobians(
    backward: BackwardPass, target: Tensor, source: Tensor, unconnected: str
) -> Tensor | None:
    """The examples do not affect each other, so one pass gives a row for every one of them."""
    shapes = target.spec.shape, source.spec.shape
    if () in shapes or not compatible(*[sizes and sizes[:1] for sizes in shapes]):
        problem = "needs one batch size in the target and the source, but they are {} and {}"
        raise blame("batch_jacobian", ValueError(problem.format(*shapes)))

    def row(unit: Tensor) -> Any:
        weight = broadcast_like(reshape(unit, shape(target)[1:]), target)
        return differentiate(backward, [target], [weight], [source], unconnected)[0]

    with name_scope("batch_jacobian", values=[target]):
        rows = vmap(row, out_axes=1)(eye(reduce_prod(shape(target)[1:]), dtype=target.dtype))
        return (
            None if rows is None else reshape(rows, concat([shape(target), shape(source)[1:]], 0))
        )
