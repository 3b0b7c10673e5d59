"""Ops on one image, `[height, width, channels]`, or on a batch of them."""

import enum

import numpy as np

from minigraph.core import dtypes
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.errors import blame
from minigraph.core.scopes import name_scope
from minigraph.core.tensor import Tensor, TensorLike
from minigraph.ops.arithmetic import minimum
from minigraph.ops.control_flow import constant_value
from minigraph.ops.identity import cast
from minigraph.ops.joining import reverse
from minigraph.ops.logic import select
from minigraph.ops.random import random_uniform
from minigraph.ops.resizing import resize_bilinear, resize_nearest_neighbor
from minigraph.ops.shapes import shape
from minigraph.ops.slicing import slice_
from minigraph.ops.unary import round_

_HEIGHT, _WIDTH = -3, -2


class ResizeMethod(enum.IntEnum):
    """How `resize` finds a new pixel: by mixing the four around it, or by copying one."""

    BILINEAR, NEAREST_NEIGHBOR = 0, 1


def _as_images(op: str, value: TensorLike) -> Tensor:
    images = convert_to_tensor(value)
    if images.shape.ndims not in (3, 4, None):
        problem = f"needs [height, width, channels] or a batch of those, not {images.shape}"
        raise blame(op, ValueError(problem))
    return images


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
    method = (
        {"bilinear": 0, "nearest": 1}.get(method, method) if isinstance(method, str) else method
    )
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
