"""The summary ops. Each gives a scalar whose value is the bytes of a `Summary` message.

That is a protocol buffer, which TensorBoard reads and tensorboardX defines.
"""

import collections
import io
import re
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from minigraph.core import dtypes
from minigraph.core.errors import blame, import_extra
from minigraph.core.mode import current_mode, use_mode_of
from minigraph.core.op import Op, define_op
from minigraph.core.scopes import name_scope
from minigraph.core.spec import NUMBER, Array, Kind, Spec
from minigraph.core.tensor import Tensor, TensorLike
from minigraph.eager.store import EagerStore
from minigraph.ops.external import STRING

SUMMARIES = "summaries"  # The collection that `merge_all` reads.
Keys = Iterable[Hashable] | None  # Of collections.

_MODULES = {"Summary": "summary_pb2", "Event": "event_pb2", "GraphDef": "graph_pb2"}
_SUMMARY = Spec(dtypes.string, ())
_A_SUMMARY = Kind("summaries", frozenset({dtypes.string}))
_PIXELS = Kind("floating-point numbers or uint8", dtypes.FLOATS | {dtypes.uint8})
_RED = (255, 0, 0, 255)


def message_class(name: str) -> Any:
    return getattr(import_extra(f"tensorboardX.proto.{_MODULES[name]}", "summary"), name)


def _summary_of(*values: dict[str, Any]) -> Array:
    """Return a `Summary` whose values have these fields."""
    content = message_class("Summary")(value=values).SerializeToString()
    return np.array(content, object)  # NumPy's own type for bytes would drop trailing zeros.


def _summarize(
    op: Op, name: str, tensor: TensorLike | str, keys: Keys, family: str | None, **options: int
) -> Tensor:
    """Add the op, with the name that it gets in the graph as its tag."""
    if not isinstance(name, str):
        raise blame(op.name, TypeError(f"the name comes first, and is a string, but got {name!r}"))
    name = re.sub(r"[^-/\w.]", "_", name).lstrip("/")
    prefix = f"{family}/" if family else ""  # TensorBoard groups tags by their first part.
    with name_scope(prefix + name or op.name, values=[tensor]) as scope:
        summary = op(tensor, tag=prefix + scope.rstrip("/"), name=scope, **options)
        return _collect(summary, [SUMMARIES] if keys is None else keys)


def _collect(summary: Tensor, keys: Iterable[Hashable]) -> Tensor:
    for key in [keys] if isinstance(keys, str) else keys:
        current_mode().store.add_step_result(key, summary)
    return summary


def _scalar_rule(x: Spec, tag: str) -> Spec:
    if x.shape:
        raise ValueError(f"needs a scalar, but got the shape {x.shape}; try reduce_mean()")
    return _SUMMARY


@define_op(_scalar_rule, NUMBER, differentiable=False)
def _scalar_summary(x: Array, tag: str) -> Array:
    return _summary_of({"tag": tag, "simple_value": float(x)})


def scalar(
    name: str, tensor: TensorLike, collections: Keys = None, family: str | None = None
) -> Tensor:
    """Summarize one number, for a curve over the steps."""
    return _summarize(_scalar_summary, name, tensor, collections, family)


# Buckets grow by a tenth from 1e-12 to 1e20, on both sides of zero, as TensorFlow's do.
_POSITIVE_LIMITS = np.append(np.cumprod([1e-12] + [1.1] * 773), np.finfo(np.float64).max)
_LIMITS = np.concatenate([-_POSITIVE_LIMITS[::-1], [0], _POSITIVE_LIMITS])


@define_op(lambda x, tag: _SUMMARY, NUMBER, differentiable=False)
def _histogram_summary(x: Array, tag: str) -> Array:
    values = np.sort(x, axis=None).astype(np.float64)
    if not np.isfinite(values).all():
        raise ValueError(f"the values hold {'NaN' if np.isnan(values).any() else 'Inf'}")
    counts = np.diff(np.searchsorted(values, _LIMITS), prepend=0)
    # A run of empty buckets is written as one, by leaving out all but its last.
    kept = (counts > 0) | np.append(counts[1:] > 0, True)
    fields = {
        "min": values.min(initial=_LIMITS[-1]),
        "max": values.max(initial=_LIMITS[0]),
        "num": len(values),
        "sum": values.sum(),
        "sum_squares": np.einsum("i,i", values, values),
        "bucket_limit": _LIMITS[kept].tolist(),
        "bucket": counts[kept].tolist(),
    }
    return _summary_of({"tag": tag, "histo": fields})


def histogram(
    name: str, values: TensorLike, collections: Keys = None, family: str | None = None
) -> Tensor:
    """Summarize how the elements of a tensor are distributed. They must be finite."""
    return _summarize(_histogram_summary, name, values, collections, family)


def _image_rule(x: Spec, tag: str, max_outputs: int) -> Spec:
    if max_outputs < 1:
        raise ValueError(f"max_outputs must be at least 1, but is {max_outputs}")
    shape = (None,) * 4 if x.shape is None else x.shape
    if len(shape) != 4 or shape[3] not in (None, 1, 3, 4) or 0 in shape[1:]:
        raise ValueError(f"needs the shape (batch, height, width, 1 or 3 or 4), but got {x.shape}")
    return _SUMMARY


@define_op(_image_rule, _PIXELS, differentiable=False)
def _image_summary(x: Array, tag: str, max_outputs: int) -> Array:
    _, height, width, channels = x.shape
    values, size = [], {"height": height, "width": width, "colorspace": channels}
    for number, picture in enumerate(x[:max_outputs]):
        pixels = picture if x.dtype == np.uint8 else _as_bytes(picture)
        pixels = pixels[..., 0] if channels == 1 else pixels
        import_extra("PIL.Image", "summary").fromarray(pixels).save(png := io.BytesIO(), "PNG")
        name = f"{tag}/image/{number}" if max_outputs > 1 else f"{tag}/image"
        values.append({"tag": name, "image": {**size, "encoded_image_string": png.getvalue()}})
    return _summary_of(*values)


def _as_bytes(image: Array) -> Array:
    """Stretch the values over 0 to 255; if some are negative, with zero in the middle."""
    finite = np.isfinite(image).all(axis=-1, keepdims=True)
    values = np.where(finite, image, 0).astype(np.float32)
    offset, reach = (128, 127) if values.min() < 0 else (0, 255)
    largest = np.abs(values).max()
    scaled = values * (reach / largest if largest >= 1e-6 else 0) + offset
    return np.where(finite, scaled, _RED[: image.shape[-1]]).astype(np.uint8)


def image(
    name: str,
    tensor: TensorLike,
    max_outputs: int = 3,
    collections: Keys = None,
    family: str | None = None,
) -> Tensor:
    """Summarize the first images of a batch. Floats are rescaled, each image by itself."""
    return _summarize(_image_summary, name, tensor, collections, family, max_outputs=max_outputs)


@define_op(lambda x, tag: _SUMMARY, STRING, differentiable=False)
def _text_summary(x: Array, tag: str) -> Array:
    shape = {"dim": [{"size": size} for size in x.shape]}
    tensor = {"dtype": "DT_STRING", "tensor_shape": shape, "string_val": list(x.flat)}
    metadata = {"plugin_data": {"plugin_name": "text"}}
    return _summary_of({"tag": tag, "tensor": tensor, "metadata": metadata})


def text(name: str, tensor: TensorLike | str, collections: Keys = None) -> Tensor:
    """Summarize a string, which TensorBoard shows as Markdown, or a table of them."""
    return _summarize(_text_summary, name, tensor, collections, None)


@define_op(lambda *summaries: _SUMMARY, _A_SUMMARY, differentiable=False)
def _merge_summary(*summaries: Array) -> Array:
    merged = b"".join(summary.item() for summary in summaries)  # That merges protocol buffers.
    values = message_class("Summary").FromString(merged).value
    for tag, count in collections.Counter(value.tag for value in values).items():
        if count > 1:
            raise ValueError(f"{count} of the summaries have the tag {tag!r}")
    return np.array(merged, object)


def merge(inputs: Sequence[Tensor], collections: Keys = None, name: str | None = None) -> Tensor:
    """Combine summaries, so that one fetch gets them all."""
    with use_mode_of(inputs), name_scope(name, "Merge"):
        return _collect(_merge_summary(*inputs), collections or ())


def merge_all(
    key: Hashable = SUMMARIES, scope: str | None = None, name: str | None = None
) -> Tensor | None:
    """Combine the summaries that the graph has collected, or return None if there are none."""
    store = current_mode().store
    if isinstance(store, EagerStore):
        problem = "eager mode does not collect each step's summaries; pass them to merge()"
        raise blame("merge_all", RuntimeError(problem))
    summaries = store.get(key, scope)
    return merge(summaries, name=name) if summaries else None
