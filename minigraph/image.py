"""Resizing, flipping and cropping, under the names of TensorFlow 1.15's `tf.image`."""

# fmt: off
from minigraph.ops.images import (
    ResizeMethod, flip_left_right, flip_up_down, random_crop, random_flip_left_right,
    random_flip_up_down, resize, resize_bilinear, resize_nearest_neighbor, resize as resize_images,
)

__all__ = [
    "ResizeMethod", "flip_left_right", "flip_up_down", "random_crop", "random_flip_left_right",
    "random_flip_up_down", "resize", "resize_bilinear", "resize_images", "resize_nearest_neighbor",
]
