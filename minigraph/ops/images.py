"""Resizing, flipping and cropping images. All are written in other ops, and so have gradients.

An image is `[height, width, channels]`, and most of these take a batch of them too.
"""

import enum

import numpy as np

from minigraph.core import dtypes
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.errors import blame, blaming
from minigraph.core.scopes import name_scope
from minigraph.core.spec import Array
from minigraph.core.tensor import Tensor, TensorLike
from minigraph.ops.arithmetic import minimum
from minigraph.ops.constants import range_
from minigraph.ops.control_flow import constant_value
from minigraph.ops.gathering import gather
from minigraph.ops.identity import cast, identity
from minigraph.ops.joining import reverse, slice_
from minigraph.ops.logic import select
from minigraph.ops.random import random_uniform
from minigraph.ops.rules import sizes_in, with_rank
from minigraph.ops.shapes import shape, size_along
from minigraph.ops.unary import round_

_HEIGHT, _WIDTH = -3, -2


def _as_images(op: str, value: TensorLike) -> Tensor:
    images = convert_to_tensor(value)
    if images.shape.ndims not in (3, 4, None):
        problem = f"needs [height, width, channels] or a batch of those, not {images.shape}"
        raise blame(op, ValueError(problem))
    return images


# Resizing images, one axis after the other, by looking up and mixing rows and columns.
#
# The methods differ in where a new pixel lies among the old ones. From 2 pixels to 4:
#
#     by default              0      0.5    1      1.5     The first pixels coincide.
#     align_corners           0      0.33   0.67   1       So do the last.
#     half_pixel_centers     -0.25   0.25   0.75   1.25    The outer edges do, as in PyTorch.


def _places(
    old: int | Tensor, new: int | Tensor, align_corners: bool, half_pixel_centers: bool
) -> Array | Tensor:
    """Return the positions of `new` pixels on a ruler that counts `old` ones.

    If both sizes are known, they are an array, so that no op need compute them.
    """
    numbers: list[Array | Tensor]
    if isinstance(old, int) and isinstance(new, int):
        numbers = [np.asarray(x, np.float32) for x in (np.arange(new), old, new)]
    else:
        numbers = [cast(x, dtypes.float32) for x in (range_(new), old, new)]
    pixels, length, steps = numbers
    scale = (length - 1) / (steps - 1).clip(1) if align_corners else length / steps
    return (pixels + 0.5 if half_pixel_centers else pixels) * scale


def interpolate(
    images: TensorLike,
    size: TensorLike,
    align_corners: bool = False,
    name: str | None = None,
    half_pixel_centers: bool = False,
    mixes: bool = True,
) -> Tensor:
    """Resize images, which keep their dtype. Unless it `mixes` pixels, it copies the nearest."""
    op = "resize_bilinear" if mixes else "resize_nearest_neighbor"
    with name_scope(name, op, [images, size]) as scope, blaming(op):
        images, size = convert_to_tensor(images), convert_to_tensor(size)
        batch, _, _, channels = with_rank(images.spec, 4, "the images")
        if not size.dtype.is_integer or not size.shape.is_compatible_with([2]):
            raise ValueError(f"`size` must be two integers, [height, width], not {size!r}")
        if align_corners and half_pixel_centers:
            raise ValueError("give only one of `align_corners` and `half_pixel_centers`")
        known = sizes_in(size.spec.holding(size.static_value()), least=1) or (None, None)
        for axis in (2, 1):
            old, new = size_along(images, axis), known[axis - 1] or size[axis - 1]
            places = _places(old, new, align_corners, half_pixel_centers)
            shift = -0.5 * half_pixel_centers if mixes else 0.5 * align_corners
            places = (places + shift).clip(0)
            before = places.astype(np.int32)
            pixels = gather(images, before.clip(None, old - 1), axis=axis)
            if mixes:
                share = places - before.astype(np.float32)
                after = (before + (share > 0).astype(np.int32)).clip(None, old - 1)
                weights = cast(share.reshape([-1] + [1] * (3 - axis)), images.dtype)
                pixels += (gather(images, after, axis=axis) - pixels) * weights
            images = pixels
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
    return interpolate(images, size, align_corners, name, half_pixel_centers, mixes=False)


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


class ResizeMethod(enum.IntEnum):
    """How `resize` finds a new pixel: by mixing the four around it, or by copying one."""

    BILINEAR, NEAREST_NEIGHBOR = 0, 1


def resize(
    images: TensorLike,
    size: TensorLike,
    method: int | str = ResizeMethod.BILINEAR,
    align_corners: bool = False,
    preserve_aspect_ratio: bool = False,
    name: str | None = None,
) -> Tensor:
    """Resize to `size = [height, width]` or, with `preserve_aspect_ratio`, to fit within that.

    `BILINEAR` gives float32, but images that are known to have that size come back as they are.
    """
    if isinstance(method, str):
        method = {"bilinear": 0, "nearest": 1}.get(method, method)
    if method not in list(ResizeMethod):
        problem = f"method is ResizeMethod.BILINEAR or NEAREST_NEIGHBOR, not {method!r}"
        raise blame("resize", ValueError(problem))
    with name_scope(name, "resize", [images, size]):
        images = _as_images("resize", images)
        if images.spec.shape is None:
            raise blame("resize", ValueError("the images' rank must be known; call set_shape"))
        size = convert_to_tensor(size)
        if preserve_aspect_ratio:
            sides = cast(shape(images)[_HEIGHT:-1], dtypes.float32)
            ratios = cast(size, dtypes.float32) / sides
            size = cast(round_(sides * minimum(ratios[0], ratios[1])), dtypes.int32)
        if np.array_equal(constant_value(size), np.array(images.spec.shape[_HEIGHT:-1])):
            return images
        function = resize_bilinear if method == ResizeMethod.BILINEAR else resize_nearest_neighbor
        if images.shape.ndims == 3:
            return function(images[None], size, align_corners)[0]
        return function(images, size, align_corners)


# Flipping and cropping


def flip_left_right(image: TensorLike) -> Tensor:
    """Reverse the order of the columns."""
    return reverse(_as_images("flip_left_right", image), _WIDTH)


def flip_up_down(image: TensorLike) -> Tensor:
    """Reverse the order of the rows."""
    return reverse(_as_images("flip_up_down", image), _HEIGHT)


def _random_flip(op: str, image: TensorLike, axis: int, seed: int | None) -> Tensor:
    with name_scope(None, op, [image]):
        images = _as_images(op, image)
        flips = random_uniform(shape(images)[:_HEIGHT], seed=seed) < 0.5
        flipped = select(flips[..., None, None, None], reverse(images, axis), images)
    flipped.set_shape(images.shape)
    return flipped


def random_flip_left_right(image: TensorLike, seed: int | None = None) -> Tensor:
    """Reverse the columns of each image, or not, with even odds."""
    return _random_flip("random_flip_left_right", image, _WIDTH, seed)


def random_flip_up_down(image: TensorLike, seed: int | None = None) -> Tensor:
    """Reverse the rows of each image, or not, with even odds."""
    return _random_flip("random_flip_up_down", image, _HEIGHT, seed)


def random_crop(
    value: TensorLike, size: TensorLike, seed: int | None = None, name: str | None = None
) -> Tensor:
    """Cut out a block at a random place. `size` has every axis, as in `[24, 24, 3]`.

    So the images of a batch are all cut at one place; under `vmap`, each has its own.
    """
    with name_scope(name, "random_crop", [value, size]) as scope:
        value, size = convert_to_tensor(value), convert_to_tensor(size)
        block = shape(slice_(value, 0 * size, size))  # This checks that it fits.
        choices = shape(value) - block + 1
        draws = random_uniform(shape(size), 0, np.iinfo(np.int32).max, dtypes.int32, seed)
        return slice_(value, draws % choices, block, scope)
