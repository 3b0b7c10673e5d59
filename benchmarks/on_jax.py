"""The workloads under `jax.jit`. A step maps its state to the next, whose buffers it is given."""

import itertools

import jax
import jax.numpy as jnp
from workloads import integers, normal


def make(workload, sizes, mode):
    step, state, *arrays = globals()[workload](sizes)
    compiled, arrays = jax.jit(step, donate_argnums=0), [jnp.asarray(array) for array in arrays]
    state = jax.tree.map(jnp.array, state)

    def advance():
        nonlocal state
        state, result = compiled(state, *arrays)
        jax.block_until_ready(result)

    return advance


def run(size):
    return lambda state, x: (state, x + x), (), normal(size)


def op(size):
    def step(state, x):
        for _ in range(50):
            x = jnp.tanh(x * x)
        return state, x

    return step, (), normal(size)


def _normalize(x, gamma, beta):
    axes = tuple(range(x.ndim - 1))
    mean, variance = x.mean(axes), x.var(axes)
    return (x - mean) * jax.lax.rsqrt(variance + 1e-3) * gamma + beta, (mean, variance)


def _zeros(tree):
    return jax.tree.map(jnp.zeros_like, tree)


def _adam(weights, slots, grads):
    m, v, count = slots
    m = jax.tree.map(lambda m, g: m + (g - m) * 0.1, m, grads)
    v = jax.tree.map(lambda v, g: v + (g * g - v) * 0.001, v, grads)
    rate = 1e-3 * jnp.sqrt(1 - 0.999**count) / (1 - 0.9**count)
    weights = jax.tree.map(lambda w, m, v: w - rate * m / (jnp.sqrt(v) + 1e-8), weights, m, v)
    return weights, (m, v, count + 1)


def _momentum(weights, velocity, grads):
    velocity = jax.tree.map(lambda v, g: 0.9 * v + g, velocity, grads)
    return jax.tree.map(lambda w, v: w - 0.01 * v, weights, velocity), velocity


def _weights(shapes):
    """A kernel, a bias, gamma and beta for each hidden layer; a kernel and a bias for the last."""
    layers = [
        [0.05 * normal(*s), jnp.zeros(s[-1]), jnp.ones(s[-1]), jnp.zeros(s[-1])] for s in shapes
    ]
    return [*layers[:-1], layers[-1][:2]]


def _training(weights, linear, pool, update, slots, inputs):
    def loss_of(weights, x, labels):
        statistics = []
        for kernel, bias, gamma, beta in weights[:-1]:
            x, batch = _normalize(linear(x, kernel) + bias, gamma, beta)
            x, statistics = pool(jax.nn.relu(x)), [*statistics, batch]
        logs = jax.nn.log_softmax(x.reshape(len(x), -1) @ weights[-1][0] + weights[-1][1])
        return -jnp.take_along_axis(logs, labels[:, None], 1).mean(), statistics

    def step(state, x, labels):
        weights, slots, moving = state
        (loss, batch), grads = jax.value_and_grad(loss_of, has_aux=True)(weights, x, labels)
        moving = jax.tree.map(lambda old, new: old - (old - new) * 0.01, moving, batch)
        return (*update(weights, slots, grads), moving), loss

    moving = [(layer[3], layer[2]) for layer in weights[:-1]]
    return step, (weights, slots, moving), inputs, integers(10, len(inputs))


def mlp(sizes):
    batch, widths = sizes
    weights = _weights(itertools.pairwise(widths))
    slots = _zeros(weights), _zeros(weights), 1.0
    return _training(weights, jnp.matmul, lambda x: x, _adam, slots, normal(batch, widths[0]))


tiny = mlp


def cnn(sizes):
    batch, side, channels = sizes
    kernels = [(3, 3, *pair) for pair in itertools.pairwise(channels)]
    weights = _weights([*kernels, ((side // 4) ** 2 * channels[-1], 10)])

    def convolve(x, kernel):
        layout = "NHWC", "HWIO", "NHWC"
        return jax.lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=layout)

    def pool(x):
        return jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")

    images = normal(batch, side, side, channels[0])
    return _training(weights, convolve, pool, _momentum, _zeros(weights), images)


def bn(shape):
    def step(state, x, upstream):
        y, backward, statistics = jax.vjp(_normalize, x, *state, has_aux=True)
        return state, (y, backward(upstream), statistics)

    return step, (jnp.ones(shape[-1]), jnp.zeros(shape[-1])), normal(*shape), normal(*shape)[::-1]


def adam(shape):
    def step(state, grad):
        state = _adam(*state, grad)
        return state, state[0][0, 0]

    weights = normal(*shape)
    return step, (weights, (_zeros(weights), _zeros(weights), 1.0)), normal(*shape)


def sparse(sizes):
    rows, columns, count = sizes

    def step(state, ids):
        table, squares = state
        grad = 2 * table[ids]
        squares = squares.at[ids].add(grad * grad)
        table = table.at[ids].add(-0.1 * grad * jax.lax.rsqrt(squares[ids]))
        return (table, squares), table[0, 0]

    state = jnp.ones((rows, columns)), jnp.full((rows, columns), 0.1)
    return step, state, integers(rows, count)
