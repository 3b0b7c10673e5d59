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


def loop(sizes):
    turns, width = sizes

    def step(state, x, turns):
        return state, jax.lax.fori_loop(0, turns[0], lambda _, y: jnp.tanh(y) / 2 + x, x)

    return step, (), normal(width), [turns]


def scan(sizes):
    turns, batch, width = sizes

    def loss(weights, x):
        start = jnp.zeros((batch, width))
        return jax.lax.scan(lambda y, row: (jnp.tanh(y @ weights + row),) * 2, start, x)[1].sum()

    def step(weights, x):
        value, grad = jax.value_and_grad(loss)(weights, x)
        return weights - 1e-6 * grad, value

    return step, normal(width, width) / width, normal(turns, batch, width)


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


def _dense(x, kernel, bias):
    return x @ kernel + bias


def _convolve(x, kernel, stride=1):
    layout = "NHWC", "HWIO", "NHWC"
    return jax.lax.conv_general_dilated(x, kernel, (stride,) * 2, "SAME", dimension_numbers=layout)


def _cross_entropy(logits, labels):
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[..., None], -1).mean()


def _normalized_step(loss_of, update):
    """Return a step for a model with batch norm, whose loss comes with the batch's statistics."""

    def step(state, x, labels):
        weights, slots, moving = state
        (loss, batch), grads = jax.value_and_grad(loss_of, has_aux=True)(weights, x, labels)
        moving = jax.tree.map(lambda old, new: old - (old - new) * 0.01, moving, batch)
        return (*update(weights, slots, grads), moving), loss

    return step


def _training(weights, linear, pool, update, slots, inputs):
    def loss_of(weights, x, labels):
        statistics = []
        for kernel, bias, gamma, beta in weights[:-1]:
            x, batch = _normalize(linear(x, kernel) + bias, gamma, beta)
            x, statistics = pool(jax.nn.relu(x)), [*statistics, batch]
        return _cross_entropy(_dense(x.reshape(len(x), -1), *weights[-1]), labels), statistics

    step = _normalized_step(loss_of, update)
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

    def pool(x):
        return jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")

    images = normal(batch, side, side, channels[0])
    return _training(weights, _convolve, pool, _momentum, _zeros(weights), images)


def bn(shape):
    def step(state, x, upstream):
        y, backward, statistics = jax.vjp(_normalize, x, *state, has_aux=True)
        return state, (y, backward(upstream), statistics)

    return step, (jnp.ones(shape[-1]), jnp.zeros(shape[-1])), normal(*shape), normal(*shape)[::-1]


bn_fetched = bn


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


def chain(size):
    def loss_of(x):
        return jnp.sum(0.5 * x * (1 + jnp.tanh(0.7978846 * (x + 0.044715 * x**3))))

    def step(x):
        loss, grad = jax.value_and_grad(loss_of)(x)
        return x - 1e-6 * grad, loss

    return step, normal(size)


def _with_adam(loss_of, weights, *arrays):
    def step(state, *inputs):
        loss, grads = jax.value_and_grad(loss_of)(state[0], *inputs)
        return _adam(*state, grads), loss

    return step, (weights, (_zeros(weights), _zeros(weights), 1.0)), *arrays


def _dense_weights(inputs, outputs):
    return normal(inputs, outputs) / inputs**0.5, jnp.zeros(outputs)


def _norm_weights(width):
    return jnp.ones(width), jnp.zeros(width)


def pinn(sizes):
    points, widths = sizes

    def model(x, weights):
        x = x[None]
        for layer in weights[:-1]:
            x = jnp.tanh(_dense(x, *layer))
        return _dense(x, *weights[-1])[0]

    def loss_of(weights, points):
        def residual(x):
            return jax.grad(jax.grad(model))(x, weights) + model(x, weights) - jnp.sin(x)

        return jnp.mean(jax.vmap(residual)(points[:, 0]) ** 2)

    weights = [_dense_weights(*pair) for pair in itertools.pairwise(widths)]
    return _with_adam(loss_of, weights, normal(points, 1))


def lstm(sizes):
    batch, time, features, units = sizes

    def loss_of(weights, inputs):
        def cell(state, x):
            c, h = state
            gates = _dense(jnp.concatenate([x, h], 1), *weights)
            write, candidate, forget, read = jnp.split(gates, 4, 1)
            c = jax.nn.sigmoid(forget + 1) * c + jax.nn.sigmoid(write) * jnp.tanh(candidate)
            h = jax.nn.sigmoid(read) * jnp.tanh(c)
            return (c, h), h

        zeros = jnp.zeros((batch, units))
        return jnp.mean(jax.lax.scan(cell, (zeros, zeros), inputs.swapaxes(0, 1))[1] ** 2)

    weights = _dense_weights(features + units, 4 * units)
    return _with_adam(loss_of, weights, normal(batch, time, features))


def _layer_norm(x, gamma, beta):
    return jax.nn.standardize(x, epsilon=1e-5) * gamma + beta


def gpt(sizes):
    batch, time, vocabulary, width, heads, depth = sizes

    def block(x, norms, project, merge, wide, narrow):
        parts = jnp.split(_dense(_layer_norm(x, *norms[0]), *project), 3, -1)
        q, k, v = (part.reshape(batch, time, heads, -1) for part in parts)
        x += _dense(jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape), *merge)
        hidden = jax.nn.gelu(_dense(_layer_norm(x, *norms[1]), *wide), approximate=False)
        return x + _dense(hidden, *narrow)

    def loss_of(weights, ids, labels):
        tokens, positions, blocks, norm, last = weights
        x = tokens[ids] + positions
        for each in blocks:
            x = block(x, *each)
        return _cross_entropy(_dense(_layer_norm(x, *norm), *last), labels)

    shapes = (width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)
    blocks = [[[_norm_weights(width)] * 2, *itertools.starmap(_dense_weights, shapes)]] * depth
    tables = [0.05 * normal(count, width) for count in (vocabulary, time)]
    weights = *tables, blocks, _norm_weights(width), _dense_weights(width, vocabulary)
    ids = integers(vocabulary, (batch, time + 1))
    return _with_adam(loss_of, weights, ids[:, :-1], ids[:, 1:])


def resnet(sizes):
    batch, side, channels = sizes

    def layer(size, inputs, outputs):
        return 0.05 * normal(size, size, inputs, outputs), *_norm_weights(outputs)

    def loss_of(weights, x, labels):
        statistics = []

        def normalized_convolution(x, stride, kernel, gamma, beta):
            x, moments = _normalize(_convolve(x, kernel, stride), gamma, beta)
            statistics.append(moments)
            return x

        stem, blocks, last = weights
        x = jax.nn.relu(normalized_convolution(x, 1, *stem))
        for first, second, shortcut in blocks:
            y = jax.nn.relu(normalized_convolution(x, 2 if shortcut else 1, *first))
            y = normalized_convolution(y, 1, *second)
            x = jax.nn.relu(y + (normalized_convolution(x, 2, *shortcut) if shortcut else x))
        return _cross_entropy(_dense(x.mean((1, 2)), *last), labels), statistics

    stem, blocks = layer(3, 3, channels[0]), [[layer(3, channels[0], channels[0])] * 2 + [None]]
    for old, new in itertools.pairwise(channels):
        blocks.append([layer(3, old, new), layer(3, new, new), layer(1, old, new)])
    weights = stem, blocks, _dense_weights(channels[-1], 10)
    moving = [(each[2], each[1]) for each in itertools.chain([stem], *blocks) if each]
    step, state = _normalized_step(loss_of, _momentum), (weights, _zeros(weights), moving)
    return step, state, normal(batch, side, side, 3), integers(10, batch)
