"""The summary ops. Each gives a scalar whose value is the bytes of a `Summary` message."""

import collections
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from minigraph.core import dtypes
from minigraph.core.errors import blame
from minigraph.core.kinds import NUMBER, Kind
from minigraph.core.mode import current_mode, use_mode_of
from minigraph.core.op import Op, define_op
from minigraph.core.scopes import name_scope
from minigraph.core.spec import Array, Spec
from minigraph.core.tensor import Tensor, TensorLike
from minigraph.eager.store import EagerStore
from minigraph.ops.strings import STRING, strings_as_tensor
from minigraph.summary import messages

SUMMARIES = "summaries"  # The collection that `merge_all` reads.

_SUMMARY = Spec(dtypes.string, ())
_A_SUMMARY = Kind("summaries", frozenset({dtypes.string}))
_PIXELS = Kind("floating-point numbers or uint8", dtypes.FLOATS | {dtypes.uint8})


def _holding(content: bytes) -> Array:
    return np.array(content, object)  # NumPy's own type for bytes would drop trailing zeros.


def _summarize(
    op: Op,
    name: str,
    tensor: TensorLike,
    keys: Iterable[Any] | None,
    family: str | None,
    **options: Any,
) -> Tensor:
    """Add the op, with the name that it gets in the graph as its tag."""
    if not isinstance(name, str):
        raise blame(op.name, TypeError(f"the name comes first, and is a string, but got {name!r}"))
    name = re.sub(r"[^-/\w.]", "_", name).lstrip("/")
    prefix = f"{family}/" if family else ""  # TensorBoard groups tags by their first part.
    with name_scope(prefix + name or op.name, values=[tensor]) as scope:
        summary = op(tensor, tag=prefix + scope.rstrip("/"), name=scope, **options)
        _collect(summary, [SUMMARIES] if keys is None else keys)
    return summary


def _collect(summary: Tensor, keys: Iterable[Any]) -> None:
    for key in [keys] if isinstance(keys, str) else keys:
        current_mode().store.add_step_result(key, summary)


def _scalar_rule(x: Spec, tag: str) -> Spec:
    if x.shape:
        raise ValueError(f"needs a scalar, but got the shape {x.shape}; try reduce_mean()")
    return _SUMMARY


@define_op(_scalar_rule, NUMBER, differentiable=False)
def _scalar_summary(x: Array, tag: str) -> Array:
    return _holding(messages.serialized([{"tag": tag, "simple_value": float(x)}]))


def scalar(
    name: str,
    tensor: TensorLike,
    collections: Iterable[Any] | None = None,
    family: str | None = None,
) -> Tensor:
    """Summarize one number, for a curve over the steps."""
    return _summarize(_scalar_summary, name, tensor, collections, family)


@define_op(lambda x, tag: _SUMMARY, NUMBER, differentiable=False)
def _histogram_summary(x: Array, tag: str) -> Array:
    return _holding(messages.serialized([{"tag": tag, "histo": messages.histogram_fields(x)}]))


def histogram(
    name: str,
    values: TensorLike,
    collections: Iterable[Any] | None = None,
    family: str | None = None,
) -> Tensor:
    """Summarize how the elements of a tensor are distributed. They must be finite."""
    return _summarize(_histogram_summary, name, values, collections, family)


def _image_rule(x: Spec, tag: str, max_outputs: int) -> Spec:
    if max_outputs < 1:
        raise ValueError(f"max_outputs must be at least 1, but is {max_outputs}")
    if x.shape is not None and (
        len(x.shape) != 4 or x.shape[3] not in (None, 1, 3, 4) or 0 in x.shape[1:]
    ):
        raise ValueError(f"needs the shape (batch, height, width, 1 or 3 or 4), but got {x.shape}")
    return _SUMMARY


@define_op(_image_rule, _PIXELS, differentiable=False)
def _image_summary(x: Array, tag: str, max_outputs: int) -> Array:
    values = [
        {
            "tag": f"{tag}/image/{number}" if max_outputs > 1 else f"{tag}/image",
            "image": messages.image_fields(picture),
        }
        for number, picture in enumerate(x[:max_outputs])
    ]
    return _holding(messages.serialized(values))


def image(
    name: str,
    tensor: TensorLike,
    max_outputs: int = 3,
    collections: Iterable[Any] | None = None,
    family: str | None = None,
) -> Tensor:
    """Summarize the first images of a batch. Floats are rescaled, each image by itself."""
    return _summarize(_image_summary, name, tensor, collections, family, max_outputs=max_outputs)


@define_op(lambda x, tag: _SUMMARY, STRING, differentiable=False)
def _text_summary(x: Array, tag: str) -> Array:
    return _holding(messages.serialized([{"tag": tag, **messages.text_fields(x)}]))


def text(name: str, tensor: TensorLike | str, collections: Iterable[Any] | None = None) -> Tensor:
    """Summarize a string, which TensorBoard shows as Markdown, or a table of them."""
    return _summarize(_text_summary, name, strings_as_tensor(tensor), collections, None)


@define_op(lambda *summaries: _SUMMARY, _A_SUMMARY, differentiable=False)
def _merge_summary(*summaries: Array) -> Array:
    merged = b"".join(summary.item() for summary in summaries)  # That merges protocol buffers.
    values = messages.message_class("Summary").FromString(merged).value
    for tag, count in collections.Counter(value.tag for value in values).items():
        if count > 1:
            raise ValueError(f"{count} of the summaries have the tag {tag!r}")
    return _holding(merged)


def merge(
    inputs: Sequence[Tensor], collections: Iterable[Any] | None = None, name: str | None = None
) -> Tensor:
    """Combine summaries, so that one fetch gets them all."""
    with use_mode_of(inputs), name_scope(name, "Merge"):
        merged = _merge_summary(*inputs)
        _collect(merged, collections or ())
    return merged


def merge_all(
    key: Any = SUMMARIES, scope: str | None = None, name: str | None = None
) -> Tensor | None:
    """Combine the summaries that the graph has collected, or return None if there are none."""
    store = current_mode().store
    if isinstance(store, EagerStore):
        problem = "eager mode does not collect each step's summaries; pass them to merge()"
        raise blame("merge_all", RuntimeError(problem))
    summaries = store.get(key, scope)
    return merge(summaries, name=name) if summaries else None
