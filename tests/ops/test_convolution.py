import itertools
import tracemalloc

import numpy as np
import pytest

import minigraph as mg
from minigraph.testing import evaluate, run_in_graph_and_eager_modes

RANDOM = np.random.default_rng(0)
IMAGES, KERNEL = RANDOM.normal(size=(2, 7, 6, 3)), RANDOM.normal(size=(2, 3, 3, 4))


@run_in_graph_and_eager_modes
def test_a_dilated_convolution_leaves_gaps_in_its_window():
    expected = np.zeros((2, 4, 2, 4))
    for row, column in itertools.product(range(2), range(3)):
        expected += IMAGES[:, 3 * row :, 2 * column :][:, :4, :2] @ KERNEL[row, column]
    y = mg.nn.conv2d(IMAGES, KERNEL, 1, "VALID", dilations=[1, 3, 2, 1])
    np.testing.assert_allclose(evaluate(y), expected)


@pytest.mark.parametrize(
    "op",
    [
        lambda x, order, layout: mg.nn.conv2d(
            x, KERNEL, order(1, 2, 1, 1), "SAME", data_format=layout
        ),
        lambda x, order, layout: mg.nn.max_pool(x, order(1, 3, 2, 1), 2, "SAME", layout),
        lambda x, order, layout: mg.nn.avg_pool(x, order(1, 3, 2, 1), 2, "VALID", layout),
        lambda x, order, layout: mg.nn.bias_add(x, [1, 2, 3], layout),
        lambda x, order, layout: mg.nn.conv2d_transpose(
            x, KERNEL[..., :3], order(2, 14, 12, 3), 2, "SAME", layout
        ),
    ],
)
@run_in_graph_and_eager_modes
def test_channels_first_gives_the_same_as_channels_last(op):
    last = op(IMAGES, lambda *sizes: list(sizes), "NHWC")
    first = op(IMAGES.transpose(0, 3, 1, 2), lambda n, h, w, c: [n, c, h, w], "NCHW")
    np.testing.assert_array_equal(*evaluate([mg.transpose(first, [0, 2, 3, 1]), last]))


@run_in_graph_and_eager_modes
def test_an_empty_batch_passes_through_convolution_and_pooling_and_their_gradients():
    x, kernel = mg.zeros([0, 4, 4, 3], mg.float64), mg.constant(KERNEL)
    with mg.GradientTape() as tape:
        tape.watch([x, kernel])
        y = mg.nn.max_pool(mg.nn.conv2d(x, kernel, 1, "SAME"), 2, 2, "VALID")
    y, dx, dkernel = evaluate([y, *tape.gradient(y, [x, kernel])])
    assert (y.shape, dx.shape, dkernel.any()) == ((0, 2, 2, 4), (0, 4, 4, 3), False)


@pytest.mark.parametrize("block", [1, 200, 800])  # A line, several lines, and a whole image.
@run_in_graph_and_eager_modes
def test_a_convolution_in_blocks_equals_one_in_a_piece(block, monkeypatch):
    def results():
        images, kernel = mg.constant(IMAGES), mg.constant(KERNEL)
        with mg.GradientTape() as tape:
            tape.watch(kernel)
            y = mg.nn.conv2d(images, kernel, [1, 2], "SAME")
            loss = mg.reduce_sum(y * y)
        return evaluate([y, tape.gradient(loss, kernel)])

    whole = results()
    with monkeypatch.context() as patch:
        patch.setattr("minigraph.ops.convolution._BLOCK", block)
        for in_blocks, expected in zip(results(), whole, strict=True):
            np.testing.assert_allclose(in_blocks, expected, rtol=1e-12, atol=1e-12)


def test_a_convolution_never_holds_all_its_patches():
    with mg.eager_mode():
        images, kernel = mg.ones([1, 200, 200, 3]), mg.ones([24, 24, 3, 1])  # 276 MB of them.
        tracemalloc.start()
        y = mg.nn.conv2d(images, kernel, 1, "SAME")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert y.numpy().max() == 24 * 24 * 3 and peak < 20e6
