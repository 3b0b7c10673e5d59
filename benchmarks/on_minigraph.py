"""The workloads on minigraph. Each function returns one step, for `runner(step, *arrays)`."""

import numpy as np
from workloads import integers, normal

import minigraph as mg


def in_a_session(step, *arrays):
    holes = [mg.placeholder(array.dtype, (None, *array.shape[1:])) for array in arrays]
    fetches, feeds = step(*holes), dict(zip(holes, arrays, strict=True))
    session = mg.Session()
    session.run(mg.global_variables_initializer())
    return lambda: session.run(fetches, feeds)


def eagerly(step, *arrays):
    tensors = [mg.constant(array) for array in arrays]
    return lambda: step(*tensors)


def make(workload, sizes, mode):
    if mode != "graph":
        mg.enable_eager_execution()
    step, *arrays = globals()[workload](sizes)
    if mode == "graph":
        return in_a_session(step, *arrays)
    return eagerly(mg.function(step) if mode == "function" else step, *arrays)


def run(size):
    return lambda x: x + x, normal(size)


def op(size):
    def step(x):
        for _ in range(50):
            x = mg.tanh(x * x)
        return x

    return step, normal(size)


def loop(sizes):
    turns, width = sizes

    def step(x, turns):
        x = mg.reshape(x, [width])
        return mg.while_loop(
            lambda i, _: i < turns[0], lambda i, y: (i + 1, mg.tanh(y) / 2 + x), (0, x)
        )[1]

    return step, normal(width), np.int32([turns])


def scan(sizes):
    turns, batch, width = sizes
    weights = mg.Variable(normal(width, width) / width)

    def loss(x):
        start = mg.zeros([batch, width])
        return mg.reduce_sum(mg.scan(lambda y, row: mg.tanh(y @ weights + row), x, start))

    optimizer = mg.train.GradientDescentOptimizer(1e-6)
    return _descend(optimizer, loss, lambda: [weights]), normal(turns, batch, width)


def _training(layers, optimizer, inputs):
    model = mg.layers.Sequential(layers)

    def step(x, labels):
        with mg.GradientTape() as tape:
            logits = model(x, training=True)
            losses = mg.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits)
            loss = mg.reduce_mean(losses)
        variables = model.trainable_variables
        pairs = zip(tape.gradient(loss, variables), variables, strict=True)
        return loss, optimizer.apply_gradients(pairs), model.updates

    return step, inputs, integers(10, len(inputs))


def mlp(sizes):
    batch, widths = sizes
    layers = []
    for width in widths[1:-1]:
        layers += [mg.layers.Dense(width), mg.layers.BatchNormalization(), mg.nn.relu]
    layers.append(mg.layers.Dense(widths[-1]))
    return _training(layers, mg.train.AdamOptimizer(), normal(batch, widths[0]))


tiny = mlp


def cnn(sizes):
    batch, side, channels = sizes
    layers = []
    for filters in channels[1:]:
        layers += [mg.layers.Conv2D(filters, 3, padding="same"), mg.layers.BatchNormalization()]
        layers += [mg.nn.relu, mg.layers.MaxPooling2D(2, 2)]
    layers += [mg.layers.Flatten(), mg.layers.Dense(10)]
    optimizer = mg.train.MomentumOptimizer(0.01, 0.9)
    return _training(layers, optimizer, normal(batch, side, side, channels[0]))


def bn(shape, fetched=False):
    layer = mg.layers.BatchNormalization()

    def step(x, upstream):
        with mg.GradientTape() as tape:
            tape.watch(x)
            y = layer(x, training=True)
        gradients = tape.gradient(y, [x, layer.gamma, layer.beta], upstream)
        if fetched:
            return y, gradients, layer.updates
        # Returning one element of each keeps the gradients from being pruned, and copies nothing.
        return [gradient[(0,) * len(gradient.shape)] for gradient in gradients], layer.updates

    return step, normal(*shape), normal(*shape)[::-1].copy()


def bn_fetched(shape):
    return bn(shape, fetched=True)


def adam(shape):
    weights, optimizer = mg.Variable(normal(*shape)), mg.train.AdamOptimizer()
    return lambda grad: optimizer.apply_gradients([(grad, weights)]), normal(*shape)


def sparse(sizes):
    rows, columns, count = sizes
    table = mg.Variable(lambda: mg.ones([rows, columns]))
    optimizer = mg.train.AdagradOptimizer(0.1)

    def step(ids):
        return optimizer.minimize(lambda: mg.reduce_sum(mg.square(mg.gather(table, ids))))

    return step, integers(rows, count)


def _descend(optimizer, loss_of, variables_of):
    """Return a step that gives the loss, and updates the variables."""

    def step(*inputs):
        with mg.GradientTape() as tape:
            loss = loss_of(*inputs)
        variables = variables_of()
        pairs = zip(tape.gradient(loss, variables), variables, strict=True)
        return loss, optimizer.apply_gradients(pairs)

    return step


def chain(size):
    x = mg.Variable(normal(size))

    def loss():
        return mg.reduce_sum(0.5 * x * (1 + mg.tanh(0.7978846 * (x + 0.044715 * x**3))))

    return (_descend(mg.train.GradientDescentOptimizer(1e-6), loss, lambda: [x]),)


def pinn(sizes):
    points, widths = sizes
    hidden = [mg.layers.Dense(width, mg.tanh) for width in widths[1:-1]]
    model = mg.layers.Sequential([*hidden, mg.layers.Dense(widths[-1])])

    def loss(x):
        with mg.GradientTape() as outer:
            outer.watch(x)
            with mg.GradientTape() as inner:
                inner.watch(x)
                u = model(x)
            slope = inner.gradient(u, x)
        return mg.reduce_mean(mg.square(outer.gradient(slope, x) + u - mg.sin(x)))

    step = _descend(mg.train.AdamOptimizer(), loss, lambda: model.trainable_variables)
    return step, normal(points, 1)


def lstm(sizes):
    *shape, units = sizes
    cell = mg.rnn.LSTMCell(units)

    def loss(x):
        return mg.reduce_mean(mg.square(mg.nn.dynamic_rnn(cell, x, dtype=mg.float32)[0]))

    return _descend(mg.train.AdamOptimizer(), loss, lambda: cell.trainable_variables), normal(
        *shape
    )


class _Block(mg.layers.Layer):
    def __init__(self, width, heads):
        super().__init__()
        self.norms = [mg.layers.LayerNormalization(epsilon=1e-5) for _ in range(2)]
        self.attention = mg.layers.MultiHeadAttention(heads, width // heads)
        self.wide, self.narrow = mg.layers.Dense(4 * width, mg.nn.gelu), mg.layers.Dense(width)

    def call(self, x):
        normalized = self.norms[0](x)
        x += self.attention(normalized, normalized, use_causal_mask=True)
        return x + self.narrow(self.wide(self.norms[1](x)))


def gpt(sizes):
    batch, time, vocabulary, width, heads, depth = sizes
    tokens, positions = mg.layers.Embedding(vocabulary, width), mg.layers.Embedding(time, width)
    blocks = [_Block(width, heads) for _ in range(depth)]
    last = [mg.layers.LayerNormalization(epsilon=1e-5), mg.layers.Dense(vocabulary)]
    model = mg.layers.Sequential([*blocks, *last])

    def loss(ids, labels):
        logits = model(tokens(ids) + positions(np.arange(time)))
        losses = mg.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits)
        return mg.reduce_mean(losses)

    def variables():
        return [*tokens.variables, *positions.variables, *model.variables]

    ids = integers(vocabulary, (batch, time + 1))
    return _descend(mg.train.AdamOptimizer(), loss, variables), ids[:, :-1], ids[:, 1:]


def _normalized_convolution(filters, size, stride):
    convolution = mg.layers.Conv2D(filters, size, stride, padding="same", use_bias=False)
    return mg.layers.Sequential([convolution, mg.layers.BatchNormalization()])


class _Residual(mg.layers.Layer):
    def __init__(self, filters, stride):
        super().__init__()
        self.first = _normalized_convolution(filters, 3, stride)
        self.second = _normalized_convolution(filters, 3, 1)
        self.shortcut = _normalized_convolution(filters, 1, stride) if stride > 1 else None

    def call(self, x, training):
        y = self.second(mg.nn.relu(self.first(x, training=training)), training=training)
        return mg.nn.relu(y + (self.shortcut(x, training=training) if self.shortcut else x))


def resnet(sizes):
    batch, side, channels = sizes
    layers = [_normalized_convolution(channels[0], 3, 1), mg.nn.relu]
    layers += [_Residual(filters, 2 if n else 1) for n, filters in enumerate(channels)]
    layers += [mg.layers.GlobalAveragePooling2D(), mg.layers.Dense(10)]
    return _training(layers, mg.train.MomentumOptimizer(0.01, 0.9), normal(batch, side, side, 3))
