"""Arrays and graphs as the protocol buffers that TensorBoard reads. tensorboardX defines those."""

import functools
import io
import sys
from typing import Any

import numpy as np

from minigraph.core.spec import Array
from minigraph.extras import import_extra
from minigraph.summary.graph_def import GraphDef

_MODULES = {"Summary": "summary_pb2", "Event": "event_pb2", "GraphDef": "graph_pb2"}
_RED = (255, 0, 0, 255)


def message_class(name: str) -> Any:
    return getattr(import_extra(f"tensorboardX.proto.{_MODULES[name]}", "summary"), name)


def serialized(values: list[dict[str, Any]]) -> bytes:
    """Return a `Summary` whose values have these fields."""
    return message_class("Summary")(value=values).SerializeToString()


@functools.cache
def _bucket_limits() -> Array:
    """Buckets grow by a tenth from 1e-12 to 1e20, on both sides of zero, as TensorFlow's do."""
    limits = [1e-12]
    while limits[-1] * 1.1 < 1e20:
        limits.append(limits[-1] * 1.1)
    limits.append(sys.float_info.max)
    return np.array([*(-limit for limit in reversed(limits)), 0, *limits])


def histogram_fields(array: Array) -> dict[str, Any]:
    values, limits = np.sort(array, axis=None).astype(np.float64), _bucket_limits()
    if not np.isfinite(values).all():
        raise ValueError(f"the values hold {'NaN' if np.isnan(values).any() else 'Inf'}")
    counts = np.diff(np.searchsorted(values, limits), prepend=0)
    # A run of empty buckets is written as one, by leaving out all but its last.
    kept = (counts > 0) | np.append(counts[1:] > 0, True)
    return {
        "min": values.min(initial=limits[-1]),
        "max": values.max(initial=limits[0]),
        "num": len(values),
        "sum": values.sum(),
        "sum_squares": np.einsum("i,i", values, values),
        "bucket_limit": limits[kept].tolist(),
        "bucket": counts[kept].tolist(),
    }


def image_fields(image: Array) -> dict[str, Any]:
    height, width, channels = image.shape
    pixels = image if image.dtype == np.uint8 else _as_bytes(image)
    picture = import_extra("PIL.Image", "summary").fromarray(
        pixels[..., 0] if channels == 1 else pixels
    )
    picture.save(png := io.BytesIO(), "PNG")
    size = {"height": height, "width": width, "colorspace": channels}
    return {**size, "encoded_image_string": png.getvalue()}


def _as_bytes(image: Array) -> Array:
    """Stretch the values over 0 to 255; if some are negative, with zero in the middle."""
    finite = np.isfinite(image).all(axis=-1, keepdims=True)
    values = np.where(finite, image, 0).astype(np.float32)
    offset, reach = (128, 127) if values.min() < 0 else (0, 255)
    largest = np.abs(values).max()
    scaled = values * (reach / largest if largest >= 1e-6 else 0) + offset
    return np.where(finite, scaled, _RED[: image.shape[-1]]).astype(np.uint8)


def text_fields(strings: Array) -> dict[str, Any]:
    shape = {"dim": [{"size": size} for size in strings.shape]}
    return {
        "tensor": {"dtype": "DT_STRING", "tensor_shape": shape, "string_val": list(strings.flat)},
        "metadata": {"plugin_data": {"plugin_name": "text"}},
    }


def serialized_graph(graph: GraphDef) -> bytes:
    message = message_class("GraphDef")()
    for node in graph.node:
        added = message.node.add(name=node.name, op=node.op, input=node.input, device=node.device)
        for shape in node.output_shapes:  # TensorBoard writes them along the edges.
            sizes = [{"size": -1 if size is None else size} for size in shape or ()]
            added.attr["_output_shapes"].list.shape.add(dim=sizes, unknown_rank=shape is None)
    return message.SerializeToString()
