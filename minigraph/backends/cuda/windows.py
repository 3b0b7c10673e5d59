"""Convolution and pooling. No patch is ever copied: the kernels work out where each pixel is.

A *position* is a place of the window on the batch, and a *tap* is a place within the window.
"""

import functools
import math

import cupy as cp

from minigraph.backends.cuda.elementwise import Shape
from minigraph.backends.cuda.launching import each, replaces
from minigraph.backends.cuda.products import Operand, product
from minigraph.backends.formulas import inputs_read
from minigraph.core.op import Op
from minigraph.core.spec import Array
from minigraph.ops import convolution, pooling
from minigraph.ops.pooling import Pair, Sliding, Windows
from minigraph.ops.summation import widen

_SIZES = "H W C out_h out_w tall wide step_h step_w gap_h gap_w top side".split()  # noqa: SIM905

# Each returns -1 where there is none.
_GEOMETRY = """
    auto pixel_at = [&](int position, int tap) {
        int row = position / out_w % out_h * step_h + tap / wide * gap_h - top;
        int column = position % out_w * step_w + tap % wide * gap_w - side;
        bool inside = row >= 0 && row < H && column >= 0 && column < W;
        return inside ? (position / out_w / out_h * H + row) * W + column : -1;
    };
    auto position_at = [&](int pixel, int tap) {
        int row = pixel / W % H + top - tap / wide * gap_h;
        int column = pixel % W + side - tap % wide * gap_w;
        bool inside = row >= 0 && row < out_h * step_h && column >= 0 && column < out_w * step_w;
        inside = inside && row % step_h == 0 && column % step_w == 0;
        return inside ? (pixel / W / H * out_h + row / step_h) * out_w + column / step_w : -1;
    };
"""


@functools.lru_cache(256)
def _geometry(shape: Shape, window: Pair, sliding: Sliding) -> tuple[Shape, dict[str, int]]:
    """Return the shape of the positions, and the sizes that `_GEOMETRY` needs."""
    windows = Windows(shape, window, sliding)
    sizes = *shape[1:], *windows.size, *window, *sliding.strides, *sliding.dilations
    named = zip(_SIZES, (*sizes, windows.top, windows.left), strict=True)
    return (shape[0], *windows.size), dict(named)


# Convolution. The products' batch `z` is the groups, each from `inputs` channels to `outputs`.


def _patches(position: str, tap: str, along_k: bool) -> Operand:
    code = f"""{_GEOMETRY} int pixel = pixel_at({position}, {tap} / inputs);
        return pixel < 0 ? 0 : x[pixel * C + z * inputs + {tap} % inputs];"""
    return Operand(code, along_k)


_PATCHES, _PATCHES_TRANSPOSED = _patches("m", "k", True), _patches("k", "m", False)
_MATRIX = Operand("return other[(k * Z + z) * N + n];", False)
_SPREAD = Operand(
    f"""{_GEOMETRY} int position = position_at(m, k / outputs);
    return position < 0 ? 0 : x[(position * Z + z) * outputs + k % outputs];""",
    True,
)
_TRANSPOSED = Operand(
    "return other[((k / outputs * N + n) * Z + z) * outputs + k % outputs];", True
)


def _convolution(
    images: Shape, kernel: Shape, sliding: Sliding
) -> tuple[Shape, int, dict[str, int]]:
    """From two shapes, return that of the positions, the number of groups, and the sizes."""
    positions, sizes = _geometry(images, kernel[:2], sliding)
    groups = images[3] // kernel[2] if kernel[2] else 1
    return positions, groups, sizes | {"inputs": kernel[2], "outputs": kernel[3] // groups}


@replaces(convolution.conv2d_op)
def _(images: Array, kernel: Array, sliding: Sliding) -> Array:
    positions, groups, given = _convolution(images.shape, kernel.shape, sliding)
    sizes = groups, math.prod(positions), given["outputs"], math.prod(kernel.shape[:3])
    y = product(sizes, _PATCHES, _MATRIX, False, x=images, other=kernel, **given)
    return y.reshape(*positions, kernel.shape[3])


@replaces(convolution.conv2d_kernel_gradient)
def _(images: Array, like: Array, y: Array, sliding: Sliding) -> Array:
    positions, groups, given = _convolution(images.shape, like.shape, sliding)
    sizes = groups, math.prod(like.shape[:3]), given["outputs"], math.prod(positions)
    kernel = product(sizes, _PATCHES_TRANSPOSED, _MATRIX, False, x=images, other=y, **given)
    return kernel.reshape(like.shape)


@replaces(convolution.conv2d_transpose_op)
def _(y: Array, kernel: Array, shape: Array, sliding: Sliding) -> Array:
    _, groups, given = _convolution(images := tuple(shape.tolist()), kernel.shape, sliding)
    depth = math.prod(kernel.shape[:2]) * given["outputs"]
    sizes = groups, math.prod(images[:3]), given["inputs"], depth
    return product(sizes, _SPREAD, _TRANSPOSED, False, x=y, other=kernel, **given).reshape(images)


# Pooling. A thread finds the channel `c` of the position or pixel `here`, from all the taps.

_POOLING = """int here = i / C, c = i % C, taps = tall * wide;
    auto pixels_in = [&](int position) {
        int inside = 0;
        for (int tap = 0; tap < taps; tap++) inside += pixel_at(position, tap) >= 0;
        return inside;
    };
"""
_EACH_PIXEL = "for (int tap = 0, at; tap < taps; tap++) if ((at = pixel_at(here, tap)) >= 0)"
# Only every `step_h`th row of taps, and every `step_w`th column, can reach a pixel.
_EACH_POSITION = """for (int row = (here / W % H + top) % step_h, at; row < tall; row += step_h)
    for (int column = (here % W + side) % step_w; column < wide; column += step_w)
        if ((at = position_at(here, row * wide + column)) >= 0)"""
_WINNER = """auto winner = [&](int position) {
        for (int tap = 0, at; tap < taps; tap++)
            if ((at = pixel_at(position, tap)) >= 0)
                if (images[at * C + c] == maxima[position * C + c]) return at;
        return -1;
    };
"""


def _pooling(op: Op, gives_pixels: bool, body: str) -> None:
    @replaces(op)
    def _(*arrays: Array, window: Pair, sliding: Sliding) -> Array:
        images, read = arrays[gives_pixels].shape, map(widen, inputs_read(op, arrays))
        positions, sizes = _geometry(images, window, sliding)
        given = dict(zip(("x", "images", "maxima"), read, strict=False))
        y = cp.empty(images if gives_pixels else (*positions, images[3]), given["x"].dtype)
        each(y.size, _GEOMETRY + _POOLING + body, y=y, **given, **sizes)
        return y.astype(arrays[0].dtype, copy=False)


_pooling(pooling.max_pool_op, False, f"""auto best = x[0]; bool any = false;
    {_EACH_PIXEL} {{
        auto value = x[at * C + c];
        if (!any || value > best || value != value) best = value, any = true; }}
    y[i] = best;""")  # fmt: skip
_pooling(pooling.max_pool_gradient, True, f"""{_WINNER} double total = 0;
    {_EACH_POSITION}
        if (images[i] == maxima[at * C + c] && winner(at) == here) total += x[at * C + c];
    y[i] = total;""")  # fmt: skip
_pooling(pooling.pick_at_maxima, False, f"""{_WINNER} int at = winner(here);
    y[i] = at < 0 ? 0 : x[at * C + c];""")  # fmt: skip
_pooling(pooling.avg_pool_op, False, f"""double total = 0;
    {_EACH_PIXEL} total += x[at * C + c];
    y[i] = total / pixels_in(here);""")  # fmt: skip
_pooling(pooling.avg_pool_gradient, True, f"""double total = 0;
    {_EACH_POSITION} total += x[at * C + c] / pixels_in(at);
    y[i] = total;""")  # fmt: skip
