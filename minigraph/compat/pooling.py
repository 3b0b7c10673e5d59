"""The names with "2d" that TensorFlow 1.14 gave to the pooling of images."""

from minigraph.annotations import Integers
from minigraph.core.tensor import Tensor, TensorLike
from minigraph.ops.pooling import avg_pool, max_pool

avg_pool2d = avg_pool


def max_pool2d(
    input: TensorLike,
    ksize: Integers,
    strides: Integers,
    padding: str,
    data_format: str = "NHWC",
    name: str | None = None,
) -> Tensor:
    """`max_pool`, whose first argument has another name here."""
    return max_pool(input, ksize, strides, padding, data_format, name)
