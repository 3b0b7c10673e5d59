"""Random programs, as data, and an interpreter that writes them out in minigraph's ops.

A program is a block: a list of instructions `(kind, a, b, c, *blocks)`. Each one picks its operands
from the values so far, by the numbers a, b and c, and appends its results. Every value is a
scalar, a row of three, or a batch of such rows, so any two broadcast.
"""

from unittest import mock

import numpy as np

import minigraph as mg
from minigraph import extend

UNARY = [
    mg.tanh, mg.sigmoid, mg.sin, mg.negative, mg.abs, mg.square, mg.identity, mg.stop_gradient,
    mg.nn.relu, mg.nn.elu, mg.nn.softplus, mg.nn.leaky_relu, mg.sqrt, mg.floor,
    lambda x: mg.cast(mg.cast(x, mg.float16), x.dtype), lambda x: x * 0.99, lambda x: 1 - x,
]  # fmt: skip
BINARY = [
    mg.add, mg.subtract, mg.multiply, mg.divide, mg.maximum, mg.squared_difference,
    lambda x, y: mg.where_v2(x > y, x, y * 2), lambda x, y: mg.add_n([x + y, y * x, x + y]),
]  # fmt: skip
ON_BATCHES = [
    lambda x: mg.reduce_mean(x, 0),
    lambda x: mg.reduce_max(x, 0),
    mg.reduce_sum,
    mg.nn.softmax,
    lambda x: mg.cumsum(x, 1, reverse=True),
    lambda x: x[::-1],
    lambda x: x[0],
    lambda x: mg.matmul(mg.matmul(x, x, transpose_b=True), x),
    lambda x: mg.reduce_sum(mg.matmul(mg.transpose(x), x), 1),
    lambda x: mg.concat(mg.split(x, [1, 2], 1)[::-1], 1),
    lambda x: mg.split(x, 3, 1)[1] * x,
    lambda x: mg.gather(x, [0, 0, 1], axis=1),
    lambda x: mg.reduce_sum(mg.gather(x, [1, 0, 1]), 0),
    lambda x: mg.nn.moments(x, [0])[1],
    lambda x: mg.reduce_mean(mg.nn.softmax_cross_entropy_with_logits_v2(mg.sigmoid(x), 1 * x)),
]
OPTIMIZERS = [
    lambda: mg.train.GradientDescentOptimizer(0.05),
    lambda: mg.train.MomentumOptimizer(0.05, 0.9),
    lambda: mg.train.MomentumOptimizer(lambda: 0.05, 0.9, use_nesterov=True),
    lambda: mg.train.AdamOptimizer(0.05),
    lambda: mg.train.AdagradOptimizer(0.05),
    lambda: mg.train.RMSPropOptimizer(0.05, momentum=0.5, centered=True),
]
LAYERS = [
    lambda: mg.layers.Dense(3, mg.tanh),
    lambda: mg.layers.BatchNormalization(momentum=0.9),
    lambda: mg.layers.BatchNormalization(renorm=True),
]
SIMPLE = ["unary", "binary", "binary", "on_batch", "read", "rows", "random", "custom"]
SIMPLE += ["tied"]
WRITING = ["write", "scatter", "layer", "layer", "functional", "late_variable"]
NESTING = ["cond", "cond", "loop", "scan", "gradient", "grad", "jvp", "jacobian", "vmap", "vmap"]
NESTING += ["recompute", "rounding", "no_rows", "tape_in_loop"]


def random_block(choose, depth=2, writes=True, size=6):
    """`choose` picks from a sequence. `vmap` refuses writes to variables, so none is inside one."""
    block = []
    for _ in range(choose(range(1, size + 1))):
        kind = choose(SIMPLE + WRITING * writes + NESTING * bool(depth))
        numbers = [choose(range(51)) for _ in range(3)]
        count = 2 if kind == "cond" else int(kind in NESTING)
        inner = [
            random_block(choose, depth - 1, writes and kind != "vmap", 3) for _ in range(count)
        ]
        block.append((kind, *numbers, *inner))
    return block


class Model:
    """The variables and layers that a program may use, and the program's interpreter."""

    def __init__(self, block, optimizer, dtype):
        mg.set_random_seed(7)
        self.block, self.dtype, self.optimizer = block, dtype, OPTIMIZERS[optimizer]()
        self.dense = [mg.get_variable(name, [3], dtype) for name in "ab"]
        self.table = mg.get_variable("table", [5, 3], dtype)
        self.scale = mg.get_variable("scale", [], dtype)  # So that each step has a gradient.
        self.layers, self.late = [make() for make in LAYERS], {}  # Most are built on the way.
        self.may_be_skipped, self.copy = False, None
        if block[0][3] % 3 == 1:
            self.layers[0](mg.zeros([2, 3], dtype))
        self.averages = mg.train.ExponentialMovingAverage(0.75)
        self.unconnected = "zero" if block[0][1] % 3 == 0 else "none"

    def variables(self):
        """Return the trained variables, by names that do not depend on the order of building."""
        named = {"scale": self.scale, "table": self.table, "a": self.dense[0], "b": self.dense[1]}
        for number, layer in enumerate(self.layers):
            named |= {f"{number}.{path}": v for path, v in layer.named_variables().items()}
        functional = [v for v in mg.global_variables("functional") if v.trainable]
        return named | self.late | {v.checkpoint_key: v for v in functional}

    def state(self):
        """Return those with their slots and averages."""
        state = {}
        for name, variable in self.variables().items():
            slots = self.optimizer.get_slot_names()
            state |= {f"{name}/{slot}": self.optimizer.get_slot(variable, slot) for slot in slots}
            state |= {name: variable, f"{name}/average": self.averages.average(variable)}
        state["copy"] = self.copy
        return {name: variable for name, variable in state.items() if variable is not None}

    def forward(self, x):
        """Return a loss, and the last few values."""
        self.x = x
        values = self.run(self.block, [x, self.dense[0].read_value()])[-3:]
        return mg.add_n([mg.reduce_sum(mg.sin(y)) for y in (*values, self.scale)]), values

    def step(self, x, forward):
        with mg.GradientTape() as tape:
            tape.watch(x)
            loss, values = forward(x)
            loss += 0 * mg.reduce_sum(x)
        trained = [self.scale, self.table, *self.dense]
        if self.unconnected == "none":  # Else a layer would have to exist in order to get zeros.
            trained = [variable for variable in self.variables().values() if variable.trainable]
        slope, *gradients = tape.gradient(loss, [x, *trained], None, self.unconnected)
        results = [loss, values, mg.convert_to_tensor(slope), gradients[0]]
        if self.block[0][2] % 2:
            gradients = [g if g is None else -g for g in gradients]
        if self.block[0][2] % 7 == 0:
            pairs = zip(gradients, trained, strict=True)
            gradients = [
                mg.zeros_like(v) if g is None and v is self.dense[1] else g for g, v in pairs
            ]
        results.append(mg.global_norm([*gradients, *[1 + loss * n for n in range(6)]]))
        train = self.optimizer.apply_gradients(zip(gradients, trained, strict=True))
        if self.block[0][1] % 5 == 0 and self.copy is None:  # No step uses it.
            self.copy = mg.Variable(self.scale, trainable=False)
        with mg.control_dependencies([train]):
            return results, self.averages.apply([self.scale, *self.dense])

    def run(self, block, values):
        """Append the block's results. They wait for its effects, which a graph would prune."""
        values, outer, self.effects = list(values), getattr(self, "effects", None), []
        for kind, *arguments in block:
            values += getattr(self, kind)(values, *arguments)
        with mg.control_dependencies(self.effects):
            values[-1] = mg.identity(values[-1])
        self.effects = outer
        return values

    def effect(self, *results):
        self.effects += results
        return list(results)

    def batch(self, value):
        return value if len(value.shape) == 2 else value + mg.zeros_like(self.x)

    def row(self, value):
        return mg.reduce_mean(self.batch(value), 0)

    def flag(self, value, number):
        return mg.reduce_sum(value) > (number % 3 - 1) * 0.5

    def unary(self, values, a, b, c):
        return [pick(UNARY, b)(pick(values, a))]

    def binary(self, values, a, b, c):
        return [pick(BINARY, c)(pick(values, a), pick(values, b))]

    def on_batch(self, values, a, b, c):
        return [pick(ON_BATCHES, b)(self.batch(pick(values, a)))]

    def read(self, values, a, b, c):
        return [pick(self.dense, b) * pick(values, a)]

    def write(self, values, a, b, c):
        update = pick([mg.assign, mg.assign_add, mg.assign_sub], c)
        return self.effect(update(pick(self.dense, b), mg.tanh(self.row(pick(values, a)))))

    def rows(self, values, a, b, c):
        indices = np.array([b % 5, c % 5, b % 5], "int32" if c % 2 else "int64")
        return [mg.reduce_sum(mg.gather(self.table, indices), 0) * pick(values, a)]

    def tied(self, values, a, b, c):
        """The table's gradient is now dense, or, where a lookup shares the read, of both kinds."""
        table = self.table.read_value()
        row = mg.reduce_sum(mg.sin(table), 0) if b % 3 else mg.gather(table, c % 5)
        return [row * pick(values, a)]

    def late_variable(self, values, a, b, c):
        """A variable that the first step makes on its way."""
        name, draw = f"late {b % 5}", lambda: mg.random_normal([3], dtype=self.dtype)
        if self.may_be_skipped:
            return []
        if name not in self.late:
            source = self.dense[0]
            starts = [lambda: draw, draw, lambda: source, source.initialized_value]
            starts += [lambda: lambda: source + 1]
            self.late[name] = mg.Variable(starts[b % 5]())
        return [self.late[name] * pick(values, a)]

    def scatter(self, values, a, b, c):
        update, row = pick([mg.scatter_add, mg.scatter_update], c), self.row(pick(values, a))
        return self.effect(update(self.table, [b % 5, c % 5], mg.tanh([row, -row]))[0])

    def random(self, values, a, b, c):
        x, seed = pick(values, a), pick([None, None, 1], c)
        if b % 4 == 0:
            return self.effect(mg.nn.dropout(x, rate=0.3, seed=seed))
        draw = pick([mg.random_normal, mg.random_uniform, mg.truncated_normal], b)
        return self.effect(x + draw(mg.shape(x), dtype=self.dtype, seed=seed))

    def layer(self, values, a, b, c):
        layer, x = self.layers[b % len(LAYERS)], self.batch(pick(values, a))
        if isinstance(layer, mg.layers.Dense):
            return [layer(x)]
        known = len(layer.updates)
        y = layer(x, training=pick([True, False, self.flag(x, c)], c))
        self.effect(*layer.updates[known:])
        return [y]

    def functional(self, values, a, b, c):
        with mg.variable_scope("functional", reuse=mg.AUTO_REUSE):
            return [mg.layers.dense(self.batch(pick(values, a)), 3, name=f"dense{b % 2}")]

    def custom(self, values, a, b, c):
        @mg.custom_gradient
        def damped(x):
            y = mg.tanh(x)
            return y * 2, lambda grad: grad * (1 - y)

        return [damped(pick(values, a))]

    def cond(self, values, a, b, c, yes, no):
        def branch(block):
            inner = self.run(block, values)
            return self.batch(pick(inner, c)), self.row(inner[-1])

        flag = self.flag(pick(values, a), b)
        return self.effect(*mg.cond(flag, lambda: branch(yes), lambda: branch(no)))

    def loop(self, values, a, b, c, body):
        def turn(count, batch, row):
            with mock.patch.object(self, "may_be_skipped", self.may_be_skipped or c % 3 == 0):
                inner = self.run(body, [*values, row, batch])
            return count + 1, self.batch(inner[-1]), self.row(pick(inner, c))

        turns = mg.cast(self.flag(pick(values, a), b), mg.int32) + c % 3
        start = 0, self.batch(pick(values, a)), self.row(pick(values, b))
        loose = [mg.TensorShape(shape) for shape in ([], [None, 3], [3])]
        return self.effect(*mg.while_loop(lambda count, *_: count < turns, turn, start, loose)[1:])

    def scan(self, values, a, b, c, body):
        def turn(state, row):
            return self.row(self.run(body, [*values, state, row])[-1])

        first = None if c % 3 == 0 else self.row(pick(values, b))
        return self.effect(mg.scan(turn, self.batch(pick(values, a)), first, reverse=c % 2))

    def no_rows(self, values, a, b, c, body):
        def turn(row):
            return self.row(self.run(body, [*values, row])[-1])

        rows = self.batch(pick(values, a))
        return self.effect(mg.concat([mg.map_fn(turn, rows[:0]), rows], 0))

    def tape_in_loop(self, values, a, b, c, body):
        """A tape around a loop, which is told to watch, or asked for a gradient, inside it."""
        x = self.row(pick(values, a))

        def turn(count, row, slope):
            y = self.row(self.run(body, [*values, x if b % 2 else row])[-1]) * x
            if c % 3 == 0:
                tape.watch(x)
            return count + 1, y, slope + tape.gradient(y, x, unconnected_gradients="zero")

        with mg.GradientTape(persistent=True) as tape:
            tape.watch([x] if c % 6 else [])
            start = 0, mg.ones_like(x), mg.zeros_like(x)
            return self.effect(*mg.while_loop(lambda count, *_: count < 2, turn, start)[1:])

    def gradient(self, values, a, b, c, body):
        sources = [pick(values, a), pick(self.dense, b), self.table]
        with mg.GradientTape() as tape:
            tape.watch(sources[0])
            (y,) = self.effect(self.run(body, [*values, sources[0]])[-1])
        *dense, sparse = map(mg.convert_to_tensor, tape.gradient(y, sources, None, "zero"))
        return [mg.reduce_sum(sparse, 0), *dense[::-1]]

    def function_of(self, values, body):
        return lambda x: self.effect(self.run(body, [*values, x])[-1])[0]

    def grad(self, values, a, b, c, body):
        function = self.function_of(values, body)
        return [mg.grad(lambda x: mg.reduce_sum(mg.sin(function(x))))(pick(values, a))]

    def jvp(self, values, a, b, c, body):
        x = pick(values, a)
        return list(mg.jvp(self.function_of(values, body), [x], [mg.cos(x)]))

    def jacobian(self, values, a, b, c, body):
        function = self.function_of(values, body)
        slopes = mg.jacobian(lambda row: self.row(function(row)))(self.row(pick(values, a)))
        return [mg.reduce_sum(mg.sin(slopes), b % 2)]

    def vmap(self, values, a, b, c, body):
        def example(row):
            return self.row(self.run(body, [*values, row])[-1])

        return self.effect(mg.vmap(example)(self.batch(pick(values, a))))

    def recompute(self, values, a, b, c, body):
        return [mg.recompute_grad(self.function_of(values, body))(pick(values, a))]

    def rounding(self, values, a, b, c, body):
        with extend.transforming(RoundingProducts()):
            return [self.function_of(values, body)(pick(values, a))]


class RoundingProducts(extend.Transform):
    def apply(self, op, inputs, attributes, name):
        result = op(*inputs, name=name, **attributes)
        if op.name == "Multiply" and result.dtype.is_floating:
            return mg.cast(mg.cast(result, mg.float16), result.dtype)
        return result


def pick(items, number):
    """Small numbers pick recent values, so that programs are deep rather than wide."""
    return items[-1 - number % len(items)]
