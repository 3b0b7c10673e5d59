"""Resizing images, one axis after the other, by looking up and mixing rows and columns.

The methods differ in where a new pixel lies among the old ones. From 2 pixels to 4:

    by default              0      0.5    1      1.5     The first pixels coincide.
    align_corners           0      0.33   0.67   1       So do the last.
    half_pixel_centers     -0.25   0.25   0.75   1.25    The images' outer edges do, as in PyTorch.
"""

from collections.abc import Callable
from typing import Any

from minigraph.core import dtypes
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.errors import blame
from minigraph.core.scopes import name_scope
from minigraph.core.tensor import Tensor, TensorLike
from minigraph.ops.arithmetic import maximum, minimum
from minigraph.ops.constants import range_
from minigraph.ops.gathering import gather
from minigraph.ops.identity import cast, identity
from minigraph.ops.rules import sizes_in, with_rank
from minigraph.ops.shapes import reshape, size_along
from minigraph.ops.unary import ceil, floor


def _places(old: Any, new: Any, align_corners: bool, half_pixel_centers: bool) -> Tensor:
    """Return the positions of `new` pixels on a ruler that counts `old` ones."""
    pixels = cast(range_(new), dtypes.float32)
    if align_corners:
        old, new = old - 1, maximum(new - 1, 1)
    scale = cast(old, dtypes.float32) / cast(new, dtypes.float32)
    return (pixels + 0.5 if half_pixel_centers else pixels) * scale


def _pixels_at(images: Tensor, places: Tensor, axis: int) -> Tensor:
    """Places beyond the edge get the pixel at the edge."""
    indices = minimum(maximum(cast(places, dtypes.int32), 0), size_along(images, axis) - 1)
    return gather(images, indices, axis=axis)


def _nearest(images: Tensor, places: Tensor, axis: int, align_corners: bool, _: bool) -> Tensor:
    return _pixels_at(images, places + 0.5 if align_corners else places, axis)


def _linear(images: Tensor, places: Tensor, axis: int, _: bool, half_pixel_centers: bool) -> Tensor:
    places = places - 0.5 if half_pixel_centers else places
    before, after = _pixels_at(images, floor(places), axis), _pixels_at(images, ceil(places), axis)
    share = reshape(cast(places - floor(places), images.dtype), [-1] + [1] * (3 - axis))
    return before + (after - before) * share


def _resize(
    op: str,
    along_axis: Callable[[Tensor, Tensor, int, bool, bool], Tensor],
    images: TensorLike,
    size: TensorLike,
    align_corners: bool,
    half_pixel_centers: bool,
    name: str | None,
) -> Tensor:
    with name_scope(name, op, [images, size]) as scope:
        images, size = convert_to_tensor(images), convert_to_tensor(size)
        try:
            batch, _, _, channels = with_rank(images.spec, 4, "the images")
            if not size.dtype.is_integer or not size.shape.is_compatible_with([2]):
                raise ValueError(f"`size` must be two integers, [height, width], not {size!r}")
            if align_corners and half_pixel_centers:
                raise ValueError("give only one of `align_corners` and `half_pixel_centers`")
            known = sizes_in(size.spec.holding(size.static_value()), least=1) or (None, None)
        except ValueError as error:
            raise blame(op, error) from None
        for axis in (2, 1):
            old, new = size_along(images, axis), known[axis - 1] or size[axis - 1]
            places = _places(old, new, align_corners, half_pixel_centers)
            images = along_axis(images, places, axis, align_corners, half_pixel_centers)
        images = identity(images, scope)
    images.set_shape((batch, *known, channels))
    return images


def resize_nearest_neighbor(
    images: TensorLike,
    size: TensorLike,
    align_corners: bool = False,
    name: str | None = None,
    half_pixel_centers: bool = False,
) -> Tensor:
    """Resize `[batch, height, width, channels]` to `size = [height, width]` by copying pixels."""
    op = "resize_nearest_neighbor"
    return _resize(op, _nearest, images, size, align_corners, half_pixel_centers, name)


def resize_bilinear(
    images: TensorLike,
    size: TensorLike,
    align_corners: bool = False,
    name: str | None = None,
    half_pixel_centers: bool = False,
) -> Tensor:
    """Resize `[batch, height, width, channels]` to `size = [height, width]`, giving float32.

    Each new pixel mixes the four around it. `half_pixel_centers` gives PyTorch's `interpolate`.
    """
    return interpolate(cast(images, dtypes.float32), size, align_corners, name, half_pixel_centers)


def interpolate(
    images: TensorLike,
    size: TensorLike,
    align_corners: bool = False,
    name: str | None = None,
    half_pixel_centers: bool = False,
) -> Tensor:
    """Like `resize_bilinear`, for floats, which keep their dtype."""
    op = "resize_bilinear"
    return _resize(op, _linear, images, size, align_corners, half_pixel_centers, name)
