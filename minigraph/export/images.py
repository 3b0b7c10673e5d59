"""ONNX for convolution and pooling. It has the channels first, so each op goes between transposes.

A runtime cancels the transposes that meet between two layers.
"""

from typing import Any

from minigraph.core.spec import is_known
from minigraph.core.tensor import Tensor
from minigraph.export.writer import Rules, Writer
from minigraph.ops import convolution, pooling
from minigraph.ops.pooling import Sliding, Windows

RULES = Rules()


def _channels_first(w: Writer, kind: str, images: Tensor, *others: Any, **attributes: Any) -> Any:
    y = w.node(kind, w.node("Transpose", images, perm=[0, 3, 1, 2]), *others, **attributes)
    return w.node("Transpose", y, perm=[0, 2, 3, 1])


def _window_of(w: Writer, kernel: Tensor) -> tuple[int, ...]:
    if not is_known(shape := w.spec(kernel).shape):
        raise NotImplementedError("ONNX needs the kernel's shape to be known")
    return shape


def _padding(image: Any, window: Any, sliding: Sliding) -> dict[str, Any]:
    """Spell the padding out where the sizes tell it, since runtimes take that in more cases."""
    if sliding.padding == "VALID":
        return {}
    if sliding.strides == (1, 1):  # Then any size has the same.
        image = (1, 1)
    if image is None or None in image:
        return {"auto_pad": "SAME_UPPER"}
    windows = Windows((1, *image, 1), window, sliding)
    before = windows.top, windows.left
    after = [windows.padded_shape[1 + axis] - image[axis] - before[axis] for axis in (0, 1)]
    return {"pads": [*before, *after]}


@RULES(convolution.conv2d_op)
def _convolve(w: Writer, images: Tensor, kernel: Tensor, sliding: Sliding) -> Any:
    (*window, inputs, _), shape = _window_of(w, kernel), w.spec(images).shape
    return _channels_first(
        w,
        "Conv",
        images,
        w.node("Transpose", kernel, perm=[3, 2, 0, 1]),
        strides=sliding.strides,
        dilations=sliding.dilations,
        group=((shape and shape[3]) or inputs) // inputs,
        **_padding(shape and shape[1:3], window, sliding),
    )


@RULES(convolution.conv2d_transpose_op)
def _spread(w: Writer, y: Tensor, kernel: Tensor, sizes: Tensor, sliding: Sliding) -> Any:
    (*window, outputs, _), shape = _window_of(w, kernel), w.spec(w.step.output).shape
    if shape is None or shape[1] is None or shape[2] is None:
        raise NotImplementedError("ONNX needs the height and width of its output to be known")
    image = shape[1], shape[2]
    windows = Windows((1, *image, 1), (window[0], window[1]), sliding)
    # The last rows and columns may lie beyond every window's reach.
    unreached = [
        windows.padded_shape[1 + axis]
        - ((windows.size[axis] - 1) * sliding.strides[axis] + 1)
        - (window[axis] - 1) * sliding.dilations[axis]
        for axis in (0, 1)
    ]
    return _channels_first(
        w,
        "ConvTranspose",
        y,
        w.node("Transpose", kernel, perm=[3, 2, 0, 1]),
        strides=sliding.strides,
        dilations=sliding.dilations,
        group=(shape[3] or outputs) // outputs,
        output_padding=unreached,
        **_padding(image, window, sliding),
    )


@RULES(pooling.max_pool_op, pooling.avg_pool_op)
def _pool(w: Writer, images: Tensor, window: tuple[int, int], sliding: Sliding) -> Any:
    kind, shape = (
        "MaxPool" if w.step.op is pooling.max_pool_op else "AveragePool",
        w.spec(images).shape,
    )
    padding = _padding(shape and shape[1:3], window, sliding)
    return _channels_first(w, kind, images, kernel_shape=window, strides=sliding.strides, **padding)
