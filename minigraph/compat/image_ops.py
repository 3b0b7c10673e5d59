"""What programs do to images before training. Each op takes one image, or a batch of them."""

import numpy as np

import minigraph as mg
from minigraph import DTypeLike, Tensor, TensorLike
from minigraph.core.errors import blame
from minigraph.ops.shapes import size_along

Size = int | Tensor

_IMAGE_AXES = -3, -2, -1


def _images(op: str, value: TensorLike) -> tuple[Tensor, list[int]]:
    """Return them, and a list with a zero for the batch's axis if there is one."""
    images = mg.convert_to_tensor(value)
    if images.shape.ndims is None:
        images = mg.identity(images)
        images.set_shape([None] * 3)
    if images.shape.ndims not in (3, 4):
        problem = f"needs [height, width, channels] or a batch of those, not {images.shape}"
        raise blame(op, ValueError(problem))
    return images, [0] * (len(images.shape) - 3)


def convert_image_dtype(
    image: TensorLike, dtype: DTypeLike, saturate: bool = False, name: str | None = None
) -> Tensor:
    """Cast, and scale: floats run from 0 to 1, and integers from 0 to their largest value."""
    image, dtype = mg.convert_to_tensor(image), mg.as_dtype(dtype)
    old, new = (
        1 if each.is_floating else int(np.iinfo(each.numpy).max) for each in (image.dtype, dtype)
    )
    if dtype is image.dtype or (dtype.is_floating and image.dtype.is_floating):
        return mg.cast(image, dtype, name)
    if dtype.is_floating:
        return mg.multiply(mg.cast(image, dtype), 1 / old, name)
    if image.dtype.is_floating:
        scaled = image * (new + 0.5)
    elif old > new:
        scaled = image // ((old + 1) // (new + 1))
    else:
        image = mg.maximum(image, 0) if saturate and dtype.numpy.kind == "u" else image
        return mg.multiply(mg.cast(image, dtype), (new + 1) // (old + 1), name)
    if saturate:
        scaled = mg.clip_by_value(mg.cast(scaled, mg.float64), np.iinfo(dtype.numpy).min, new)
    return mg.cast(scaled, dtype, name)


def per_image_standardization(image: TensorLike) -> Tensor:
    """Give each image the mean 0 and the variance 1. A uniform image becomes zeros."""
    images, _ = _images("per_image_standardization", image)
    x = images if images.dtype.is_floating else convert_image_dtype(images, mg.float32)
    centered = x - mg.reduce_mean(x, _IMAGE_AXES, True)
    deviation = mg.sqrt(mg.reduce_mean(mg.square(centered), _IMAGE_AXES, True))
    least = mg.rsqrt(mg.cast(mg.reduce_prod(mg.shape(x)[-3:]), x.dtype))
    return convert_image_dtype(centered / mg.maximum(deviation, least), images.dtype, saturate=True)


def crop_to_bounding_box(
    image: TensorLike,
    offset_height: Size,
    offset_width: Size,
    target_height: Size,
    target_width: Size,
) -> Tensor:
    images, batch = _images("crop_to_bounding_box", image)
    sizes = [-1] * len(batch) + [target_height, target_width, -1]
    return mg.slice(images, [*batch, offset_height, offset_width, 0], sizes)


def pad_to_bounding_box(
    image: TensorLike,
    offset_height: Size,
    offset_width: Size,
    target_height: Size,
    target_width: Size,
) -> Tensor:
    images, batch = _images("pad_to_bounding_box", image)
    rows = [offset_height, target_height - offset_height - size_along(images, -3)]
    columns = [offset_width, target_width - offset_width - size_along(images, -2)]
    padded = mg.pad(images, [[0, 0]] * len(batch) + [rows, columns, [0, 0]])
    sides = [mg.constant_value(side) for side in (target_height, target_width)]
    padded.set_shape([*images.shape[:-3], *sides, images.shape[-1]])
    return padded


def resize_image_with_crop_or_pad(
    image: TensorLike, target_height: Size, target_width: Size
) -> Tensor:
    """Keep the middle of each side that is too long, and put zeros around one that is too short."""
    images, _ = _images("resize_image_with_crop_or_pad", image)
    height, width = size_along(images, -3), size_along(images, -2)
    tall, wide = mg.minimum(height, target_height), mg.minimum(width, target_width)
    middle = crop_to_bounding_box(images, (height - tall) // 2, (width - wide) // 2, tall, wide)
    top, left = (target_height - tall) // 2, (target_width - wide) // 2
    return pad_to_bounding_box(middle, top, left, target_height, target_width)


resize_with_crop_or_pad = resize_image_with_crop_or_pad


def grayscale_to_rgb(images: TensorLike, name: str | None = None) -> Tensor:
    images = mg.convert_to_tensor(images)
    images.shape[-1:].assert_is_compatible_with([1])
    return mg.concat([images] * 3, -1, name)


def total_variation(images: TensorLike, name: str | None = None) -> Tensor:
    """Sum the absolute differences between neighbouring pixels of each image."""
    x, _ = _images("total_variation", images)
    down, across = x[..., 1:, :, :] - x[..., :-1, :, :], x[..., 1:, :] - x[..., :-1, :]
    return mg.add(
        mg.reduce_sum(abs(down), _IMAGE_AXES), mg.reduce_sum(abs(across), _IMAGE_AXES), name
    )
