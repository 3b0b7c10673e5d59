"""The workloads on minigraph. Each function returns one step, for `runner(step, *arrays)`."""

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


def bn(shape):
    layer = mg.layers.BatchNormalization()

    def step(x, upstream):
        with mg.GradientTape() as tape:
            tape.watch(x)
            y = layer(x, training=True)
        gradients = tape.gradient(y, [x, layer.gamma, layer.beta], upstream)
        # Returning one element of each keeps the gradients from being pruned, and copies nothing.
        return [gradient[(0,) * len(gradient.shape)] for gradient in gradients], layer.updates

    return step, normal(*shape), normal(*shape)[::-1].copy()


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
