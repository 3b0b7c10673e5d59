"""Looking rows up in a table that may be partitioned."""

from typing import Any

from minigraph.core import dtypes
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.errors import blame
from minigraph.core.scopes import name_scope
from minigraph.core.tensor import Operand, Tensor, TensorLike
from minigraph.ops.clipping import clip_by_norm
from minigraph.ops.constants import range_
from minigraph.ops.gathering import boolean_mask, gather, unsorted_segment_sum
from minigraph.ops.identity import cast
from minigraph.ops.joining import concat
from minigraph.ops.logic import equal
from minigraph.ops.reductions import cumsum, reduce_prod, reduce_sum
from minigraph.ops.shapes import reshape, reshape_like, shape, size
from minigraph.variables.partitioned import PartitionedVariable


def embedding_lookup(
    params: Any,
    ids: TensorLike,
    partition_strategy: str = "mod",
    name: str | None = None,
    validate_indices: bool = True,
    max_norm: TensorLike | None = None,
) -> Tensor:
    """Return the rows `ids` of a table, each cut to the length `max_norm` if that is given.

    A table in `n` parts holds row `i` in part `i % n` ("mod"), or its rows in order ("div").
    """
    if partition_strategy not in ("mod", "div"):
        raise blame("embedding_lookup", ValueError("partition_strategy is 'mod' or 'div'"))
    if getattr(params, "axis", 0):
        raise blame("embedding_lookup", ValueError("the table must be partitioned along axis 0"))
    parts = list(params) if isinstance(params, (list, tuple, PartitionedVariable)) else [params]
    with name_scope(name, "embedding_lookup", [parts, ids]):
        parts = [part if isinstance(part, Operand) else convert_to_tensor(part) for part in parts]
        rows = (
            gather(parts[0], ids)
            if len(parts) == 1
            else _from_parts(parts, ids, partition_strategy)
        )
        if max_norm is None:
            return rows
        vectors = reshape(rows, [size(ids), reduce_prod(shape(parts[0])[1:])])
        return reshape_like(clip_by_norm(vectors, max_norm, [1]), rows)


def _from_parts(parts: list[Any], ids: TensorLike, strategy: str) -> Tensor:
    flat = cast(reshape(ids, [-1]), dtypes.int64)
    if strategy == "mod":
        owners, rows = flat % len(parts), flat // len(parts)
    else:
        starts = cumsum([shape(part, out_type=dtypes.int64)[0] for part in parts], exclusive=True)
        owners = reduce_sum(cast(flat[:, None] >= starts[1:], dtypes.int64), 1)
        rows = flat - gather(starts, owners)
    masks = [equal(owners, number) for number in range(len(parts))]
    found = [
        gather(part, boolean_mask(rows, mask)) for part, mask in zip(parts, masks, strict=True)
    ]
    # The rows are now grouped by part. Put each back where its id stood.
    positions = range_(size(flat))
    origins = concat([boolean_mask(positions, mask) for mask in masks], 0)
    places = unsorted_segment_sum(positions, origins, size(flat))
    return gather(concat(found, 0), reshape_like(places, ids))
