"""Attention: each query takes a mean of the values, weighted by how well it matches their keys."""

import math

from minigraph.core import dtypes
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.errors import blame
from minigraph.core.scopes import name_scope
from minigraph.core.spec import compatible, merge
from minigraph.core.tensor import Tensor, TensorLike
from minigraph.ops.activations import softmax
from minigraph.ops.arguments import read_floats
from minigraph.ops.constants import constant, range_
from minigraph.ops.identity import at_least_float32, cast
from minigraph.ops.logic import not_equal, select
from minigraph.ops.matmul import matmul
from minigraph.ops.reductions import reduce_any
from minigraph.ops.shapes import shape
from minigraph.ops.unary import rsqrt


def scaled_dot_product_attention(
    q: TensorLike,
    k: TensorLike,
    v: TensorLike,
    attn_mask: TensorLike | None = None,
    is_causal: bool = False,
    name: str | None = None,
) -> Tensor:
    """Return `softmax(q @ k.T / sqrt(depth) + mask) @ v`, for inputs of `[..., time, depth]`.

    `attn_mask` broadcasts to `[..., queries, keys]`. It is True where a query may attend to a key,
    or holds floats to add to the scores. With `is_causal`, query `i` sees only the keys up to `i`.
    A query that may see no key gives zeros.
    """
    op = "scaled_dot_product_attention"
    with name_scope(name, "attention", [q, k, v, attn_mask]):
        q = read_floats(op, q)
        k, v = (convert_to_tensor(x, preferred_dtype=q.dtype) for x in (k, v))
        try:
            check_attention_inputs(q, k, v)
            weights = attention_weights(q, k, attn_mask, is_causal)
        except (TypeError, ValueError) as error:
            raise blame(op, error) from None
        return cast(matmul(weights, at_least_float32(v)), v.dtype)


def check_attention_inputs(q: Tensor, k: Tensor, v: Tensor) -> None:
    if not q.dtype is k.dtype is v.dtype:
        raise TypeError(f"cannot mix {q.dtype}, {k.dtype} and {v.dtype}; try cast()")
    queries, keys, values = (
        (None, None) if x.spec.shape is None else x.spec.shape for x in (q, k, v)
    )
    if min(len(queries), len(keys), len(values)) < 2:
        raise ValueError(f"needs [..., time, depth], but got {q.shape}, {k.shape} and {v.shape}")
    merge(queries[-1:], keys[-1:], "the depths of the queries and the keys")
    merge(keys[-2:-1], values[-2:-1], "the numbers of keys and values")


def attention_weights(q: Tensor, k: Tensor, mask: TensorLike | None, is_causal: bool) -> Tensor:
    """Return each query's share of each value, as `[..., queries, keys]` in float32 at least."""
    q, k = at_least_float32(q), at_least_float32(k)
    scores = matmul(q * rsqrt(cast(shape(q)[-1], q.dtype)), k, transpose_b=True)
    causal = range_(shape(q)[-2])[:, None] >= range_(shape(k)[-2]) if is_causal else None
    if mask is None:
        return softmax(scores if causal is None else select(causal, scores, -math.inf))

    allowed = _read_mask(mask, scores)
    if allowed.dtype.is_floating:
        scores, allowed = scores + allowed, not_equal(allowed, -math.inf)
    allowed = allowed if causal is None else allowed & causal
    # A softmax of nothing but -inf is 0 / 0. Such a row gets any finite scores, and then no weight.
    sees_any = reduce_any(allowed, -1, True)
    hidden = select(sees_any, constant(-math.inf, scores.dtype), 0)
    return softmax(select(allowed, scores, hidden)) * cast(sees_any, scores.dtype)


def _read_mask(value: TensorLike, scores: Tensor) -> Tensor:
    mask = convert_to_tensor(value)
    if mask.dtype.is_integer:
        raise TypeError(f"a mask holds booleans, or floats to add, not {mask.dtype}; try cast()")
    sizes, full = mask.spec.shape, scores.spec.shape
    if sizes == ():
        raise ValueError("a mask needs an axis for the keys, but is a scalar")
    if sizes is not None and full is not None:
        stretched = tuple(None if size == 1 else size for size in sizes)
        if not compatible(stretched, full[-len(sizes) :]):
            raise ValueError(f"a mask of {sizes} does not broadcast to the scores' shape {full}")
    return mask if mask.dtype is dtypes.bool else cast(mask, scores.dtype)
