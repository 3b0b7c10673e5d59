"""The templates, at sizes that take each of their paths, and leave their tiles partly empty."""

import numpy as np
import pytest

import minigraph as mg
from minigraph import nn
from minigraph.testing import evaluate
from tests.gpu.comparing import (
    assert_close,
    assert_like_the_cpu_in_every_mode,
    assert_same_bits,
    eagerly,
    with_gradients,
)

pytestmark = pytest.mark.usefixtures("hot")


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((37, 45), (45, 19)),
        ((5, 700), (700, 9)),  # The sum is split among blocks.
        ((710, 33), (33, 705)),  # The largest tiles.
        ((3, 1, 17, 9), (2, 9, 6)),
        ((4, 7, 33), (33, 5)),
        ((1, 3000), (3000, 7)),
        ((90, 2), (2, 50)),
        ((3, 0), (0, 4)),
    ],
)
def test_products(a, b):
    assert_like_the_cpu_in_every_mode(with_gradients(mg.matmul), normal(*a), normal(*b))


@pytest.mark.parametrize("equation", ["bij,bjk,kl->lib", "ij,kl->jk", "aij,aij->", "abc->ca"])
def test_einsum(equation):
    terms = equation.partition("->")[0].split(",")
    arrays = [normal(*[3 + ord(letter) % 5 for letter in term]) for term in terms]
    assert_like_the_cpu_in_every_mode(with_gradients(lambda *x: mg.einsum(equation, *x)), *arrays)


@pytest.mark.parametrize(
    ("channels", "kernel", "strides", "padding", "dilations"),
    [
        (3, (3, 3, 3, 5), 1, "SAME", 1),
        (5, (2, 3, 5, 18), [3, 2], "SAME", 1),
        (4, (3, 2, 4, 3), 2, "VALID", 1),
        (6, (3, 3, 3, 8), 1, "SAME", [2, 3]),  # Two groups.
        (5, (3, 3, 1, 10), 2, "SAME", 1),  # Depthwise.
        (7, (1, 1, 7, 4), 2, "SAME", 1),
    ],
)
def test_convolutions(channels, kernel, strides, padding, dilations):
    convolve = with_gradients(lambda x, w: nn.conv2d(x, w, strides, padding, dilations=dilations))
    assert_like_the_cpu_in_every_mode(convolve, normal(3, 11, 10, channels), normal(*kernel))


@pytest.mark.parametrize("pool", [nn.max_pool, nn.avg_pool])
@pytest.mark.parametrize("geometry", [(2, 2, "VALID"), (3, 2, "SAME"), ([2, 3], [3, 1], "SAME")])
def test_pooling_with_ties(pool, geometry):
    images = normal(2, 7, 9, 3).round()
    assert_like_the_cpu_in_every_mode(with_gradients(lambda x: pool(x, *geometry)), images)


@pytest.mark.parametrize(
    ("shape", "axes"),
    [((70001,), None), ((3000, 5), 0), ((3, 5000), 1), ((4, 3, 1, 5, 6), [0, 3]), ((9, 1100), 0)],
)
def test_sums(shape, axes):
    reductions = mg.reduce_sum, mg.reduce_mean, lambda x, axes: mg.clip_by_norm(x, 1, axes)
    assert_like_the_cpu_in_every_mode(lambda x: [f(x, axes) for f in reductions], normal(*shape))


def test_batch_norm_keeps_the_variance_of_numbers_far_from_zero():
    x = normal(1500, 3) + 1e5

    def variance(x):
        return nn.batch_norm(x, *np.ones((4, 3), "f"), training=True, momentum=1)[2]

    np.testing.assert_allclose(eagerly(variance, [x])[0], x.astype(float).var(0), 1e-6)


@pytest.mark.parametrize("count", [300, 9000])
def test_repeated_rows_are_added_in_the_cpus_order(count):
    ids = np.random.default_rng(0).integers(0, 7, count)

    def scatter(rows):
        return mg.scatter_add(mg.Variable(np.zeros((7, 2), "f")), ids, rows)

    rows = [normal(count, 2)]
    assert_same_bits(eagerly(scatter, rows), eagerly(scatter, rows, "/cpu:0"))


def test_a_remainder_keeps_the_digits_of_a_large_number():
    x, y = np.float32([1e9, -1e9, 5, -4, 3]), np.float32([np.pi, np.pi, np.inf, 2, -2])
    assert_same_bits(eagerly(mg.mod, [x, y]), [np.mod(x, y)])


def test_fusing_changes_no_bit_of_a_subnormal_number():
    x = np.float32([1e-40, -1e-40, 1e-38, 1])
    assert_like_the_cpu_in_every_mode(lambda x: [mg.cast(x < 9, x.dtype) * x, -(x * 1)], x)


def test_a_variable_keeps_a_subnormal_number():
    for value in (np.float32(1e-40), np.float32([1e-40])):
        assert_same_bits(eagerly(lambda value=value: mg.Variable(value), []), [value])


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("is_sparse", [False, True])
def test_optimizers_take_the_cpus_steps(dtype, is_sparse):
    def train():
        table, grad = mg.Variable(normal(5, 3, dtype=dtype)), normal(5, 3, dtype=dtype)[::-1]
        grad = mg.IndexedSlices(mg.constant(grad), [4, 0, 4, 2, 4]) if is_sparse else grad
        optimizers = [
            mg.train.GradientDescentOptimizer(0.1),
            mg.train.MomentumOptimizer(0.1, 0.9, use_nesterov=True),
            mg.train.AdamOptimizer(0.1),
            mg.train.AdamWOptimizer(0.1),
            mg.train.AdagradOptimizer(0.1),
            mg.train.RMSPropOptimizer(0.1, momentum=0.5, centered=True),
        ]
        return table, [each.apply_gradients([(grad, table)]) for each in optimizers]

    with mg.Session() as session:
        table, steps = train()
        for _ in range(3):
            session.run(mg.global_variables_initializer())
            session.run(steps)
        replayed = evaluate([table])
    assert_same_bits(replayed, eagerly(train, [])[:1])
    assert_close(replayed, eagerly(train, [], "/cpu:0")[:1])


def test_eager_mode_does_not_compile_for_each_shape():
    from minigraph.backends.cuda import launching

    def step(batch, side):
        images, kernel = normal(batch, side, side, 3), normal(3, 3, 3, 5)

        def model(x, w):
            y = nn.max_pool(nn.relu(nn.conv2d(x, w, 1, "SAME") + w[0, 0, 0]), 2, 2, "SAME")
            return mg.reduce_mean(nn.softmax(mg.reduce_mean(y, [1, 2])) * batch)

        eagerly(with_gradients(model), [images, kernel])
        return launching._compiled.cache_info().misses

    assert step(3, 4) == step(4, 5) == step(5, 4) == step(3, 6)
