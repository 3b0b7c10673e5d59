"""minigraph in one file, on NumPy alone. Read it from top to bottom, and run it.

A framework can run an op at once (eager mode), or record it in a graph and run it later. If the
mode is an object that every op is handed to, then gradients, batch norm and Adam are written once,
and both modes give the same bits. Each part names the files of `minigraph/` that hold it in full.
"""

from collections import namedtuple
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

# 1. Ops and tensors: core/op.py, core/tensor.py and core/dispatch.py

Call = namedtuple("Call", "op inputs attributes output")  # One use of an op.
modes, tapes, control_stack, variables = [], [], [], []  # The last mode is the current one.


@dataclass
class Op:
    kernel: Callable  # Arrays in, an array out.
    gradient: Callable | None = None  # From the output's gradient and the inputs, to theirs.
    uses_resources: bool = False  # The kernel also gets the variables' values.

    def __call__(self, *values, **attributes):
        """Dispatch: the one path that every op takes. The mode decides what a call means."""
        inputs = [x.as_tensor() if isinstance(x, Tensor) else constant(x) for x in values]
        output = modes[-1].apply(self, inputs, attributes)
        for tape in tapes:
            tape.calls.append(Call(self, inputs, attributes, output))
        return output

    def run(self, arrays, attributes, resources):
        return self.kernel(*arrays, *[resources] if self.uses_resources else [], **attributes)


class Tensor:
    def as_tensor(self):
        return self

    def __add__(self, other):
        return add(self, other)

    def __sub__(self, other):
        return add(self, multiply(other, -1))

    def __mul__(self, other):
        return multiply(self, other)

    def __pow__(self, n):
        return power(self, n=n)


# 2. The two modes: eager/mode.py, graph/recording.py and graph/operation.py


@dataclass(eq=False)
class EagerTensor(Tensor):
    array: np.ndarray


class EagerMode:
    """Runs each op at once, so Python's order is the order of the ops."""

    def __init__(self):
        self.resources = {}  # The values of the variables.

    def apply(self, op, inputs, attributes):
        return EagerTensor(op.run([x.array for x in inputs], attributes, self.resources))


@dataclass(eq=False)
class Operation(Tensor):
    """A node of a graph. It has no value. Here it also stands for the tensor that it will give."""

    op: Op
    inputs: list
    attributes: dict
    control_inputs: list  # They must run first, though it uses no value of theirs.


class GraphMode:
    """Records each op, and runs nothing."""

    def __init__(self):
        self.operations = []

    def apply(self, op, inputs, attributes):
        self.operations.append(Operation(op, inputs, attributes, list(control_stack)))
        return self.operations[-1]


@contextmanager
def pushed(stack, items):
    stack.extend(items)
    try:
        yield
    finally:
        del stack[len(stack) - len(items) :]


def control_dependencies(control_inputs):
    """Whenever a session runs an op from this block, it runs `control_inputs` first."""
    return pushed(control_stack, control_inputs)


# 3. The session: graph/session.py and graph/plan.py


class Session:
    """Owns the values of a graph's variables, and runs the part of it that is asked for."""

    def __init__(self, graph):
        self.graph, self.resources = graph, {}

    def run(self, fetches, feed_dict=None):
        values, needed = dict(feed_dict or {}), set(fetches)
        for node in reversed(self.graph.operations):  # Dependencies decide what runs,
            if node in needed and node not in values:
                needed.update(node.inputs, node.control_inputs)
        for node in self.graph.operations:  # and the order of creation decides when.
            if node in needed and node not in values:
                assert node.op is not placeholder, "a placeholder needs a value in feed_dict"
                arrays = [values[x] for x in node.inputs]
                values[node] = node.op.run(arrays, node.attributes, self.resources)
        return [values[fetch] for fetch in fetches]


# 4. Some ops: ops/. A gradient is written in ops, so it works in either mode.


def constant(value):
    return const(value=np.asarray(value, np.float32))


const, placeholder, no_op = Op(lambda value: value), Op(None), Op(lambda: None)
# An input that was broadcast was used many times, so its gradient is a sum.
sum_like = Op(lambda grad, x: grad.sum(axis=tuple(range(grad.ndim - x.ndim))))
add = Op(np.add, lambda grad, x, y: [sum_like(grad, x), sum_like(grad, y)])
multiply = Op(np.multiply, lambda grad, x, y: [sum_like(grad * y, x), sum_like(grad * x, y)])
power = Op(lambda x, n: x**n, lambda grad, x, n: [grad * x ** (n - 1) * n])
tanh = Op(np.tanh, lambda grad, x: [grad - grad * tanh(x) ** 2])
transpose = Op(np.transpose)
matmul = Op(np.matmul, lambda grad, a, b: [matmul(grad, transpose(b)), matmul(transpose(a), grad)])
spread = Op(lambda grad, x: np.full_like(x, grad / len(x)))  # Each row had its share in the mean.
mean = Op(lambda x: x.mean(axis=0), lambda grad, x: [spread(grad, x)])

# 5. Variables: variables/variable.py, core/resources.py and ops/handles.py

var_handle = Op(lambda key: key)
read = Op(lambda key, resources: resources[key], lambda grad, handle: [grad], uses_resources=True)
assign = Op(lambda key, value, resources: resources.update({key: value}), uses_resources=True)


class Variable(Tensor):
    """A handle to a value that lives in a session, or in eager mode. Each use reads it anew."""

    def __init__(self, initial_value):
        self.handle = var_handle(key=self)
        self.initializer = self.assign(initial_value)  # Eagerly, it has now run.
        variables.append(self)

    def as_tensor(self):
        return read(self.handle)

    def assign(self, value):
        return assign(self.handle, value)


# 6. Gradients: transforms/tape.py and transforms/backward.py


class GradientTape:
    """Keeps the calls of a `with` block, in either mode."""

    def __enter__(self):
        self.calls = []
        tapes.append(self)
        return self

    def __exit__(self, *exception):
        tapes.remove(self)

    def gradient(self, target, sources):
        """The backward pass: the chain rule, from the last call to the first."""
        grads = {target: constant(1)}
        for call in reversed(self.calls):
            if call.output in grads and call.op.gradient:
                parts = call.op.gradient(grads[call.output], *call.inputs, **call.attributes)
                for x, part in zip(call.inputs, parts, strict=True):
                    grads[x] = grads[x] + part if x in grads else part  # Used twice: add both.
        return [grads[variable.handle] for variable in sources]


# 7. Batch norm and Adam: layers/normalization.py and train/optimizers.py. Neither asks the mode.


class BatchNormalization:
    """`(x - mean) / sqrt(variance) * gamma + beta`, with the batch's statistics in training."""

    def __init__(self, width):
        self.gamma, self.moving_variance = Variable(np.ones(width)), Variable(np.ones(width))
        self.beta, self.moving_mean = Variable(np.zeros(width)), Variable(np.zeros(width))

    def __call__(self, x, training):
        center, variance = self.moving_mean, self.moving_variance
        if training:  # The loss does not use the updates, so a session runs them only if asked.
            center = mean(x)
            variance = mean((x - center) ** 2)
            pairs = (self.moving_mean, center), (self.moving_variance, variance)
            self.updates = [old.assign(old * 0.9 + new * 0.1) for old, new in pairs]
        return (x - center) * (variance + 1e-3) ** -0.5 * self.gamma + self.beta


class AdamOptimizer:
    """Steps along `m / sqrt(v)`: the moving averages of the gradient and of its square."""

    def __init__(self, learning_rate, var_list):
        self.learning_rate, self.var_list = learning_rate, var_list
        self.slots = [(Variable(0), Variable(0)) for _ in var_list]
        self.beta1_power, self.beta2_power = Variable(0.9), Variable(0.999)

    def minimize(self, loss):
        with GradientTape() as tape:
            value = loss()
        grads, one = tape.gradient(value, self.var_list), constant(1)
        # The averages start at zero, so at first they are too small. This corrects for that.
        rate = (one - self.beta2_power) ** 0.5 * (one - self.beta1_power) ** -1 * self.learning_rate
        updates = []
        for variable, grad, (m, v) in zip(self.var_list, grads, self.slots, strict=True):
            updates += [m.assign(m * 0.9 + grad * 0.1), v.assign(v * 0.999 + grad**2 * 0.001)]
            updates.append(variable.assign(variable - rate * m * (v**0.5 + 1e-8) ** -1))
        updates.append(self.beta1_power.assign(self.beta1_power * 0.9))
        updates.append(self.beta2_power.assign(self.beta2_power * 0.999))
        return group(updates)


def group(operations):
    with control_dependencies(operations):
        return no_op()


# 8. One model, trained in both modes

random = np.random.default_rng(0)
X = random.normal(size=(64, 3)).astype(np.float32)
Y, W1, W2 = np.sin(X[:, 0]) + X[:, 1], random.normal(size=(3, 8)), random.normal(size=(8, 1))


def make_model():
    variables.clear()
    w1, w2, norm = Variable(W1), Variable(W2), BatchNormalization(8)
    optimizer = AdamOptimizer(0.05, [w1, w2, norm.gamma, norm.beta])

    def loss(x, training):
        return mean(mean((matmul(tanh(norm(matmul(x, w1), training)), w2) - Y[:, None]) ** 2))

    return loss, lambda x: group([optimizer.minimize(lambda: loss(x, True)), *norm.updates])


def train_eagerly(steps):
    with pushed(modes, [EagerMode()]):
        loss, train_step = make_model()
        for _ in range(steps):
            train_step(X)  # Each call computes.
        return [x.array for x in [loss(X, False), *map(Variable.as_tensor, variables)]]


def train_in_a_graph(steps):
    with pushed(modes, [graph := GraphMode()]):
        (loss, train_step), x, session = make_model(), placeholder(), Session(graph)
        step = train_step(x)  # One call records.
        session.run([variable.initializer for variable in variables])
        for _ in range(steps):
            session.run([step], {x: X})
        return session.run([loss(x, False), *map(Variable.as_tensor, variables)], {x: X})


if __name__ == "__main__":
    eager, deferred = train_eagerly(200), train_in_a_graph(200)
    print(f"The loss falls from {train_eagerly(0)[0]:.4f} to {eager[0]:.4f}.")
    assert [x.tobytes() for x in eager] == [x.tobytes() for x in deferred]
    print(f"The modes agree bit for bit, on the loss and on all {len(variables)} variables.")
