"""What a function takes from outside its arguments: it gives what it gives eagerly."""

import dataclasses
import functools
import itertools
import logging
import random
import textwrap
import threading
import types

import numpy as np
import pytest

import minigraph as mg

X = np.linspace(1, 4, 12, dtype=np.float32).reshape(4, 3)
MODULES = dataclasses, functools, itertools, logging, random, types


def run(program, wrap):
    """Run a script, in which `show(x)` notes a result. Return those, and its number of traces."""
    shown, made = [], []
    script = {module.__name__: module for module in MODULES} | {"mg": mg, "np": np, "X": X}
    script["__name__"], script["show"] = "__main__", lambda x: shown.append(np.array(x).tolist())
    script["traced"] = lambda f: made.append(wrap(f)) or made[-1]
    with mg.Graph().as_default(), mg.eager_mode():
        mg.set_random_seed(0), np.random.seed(0), random.seed(0)
        exec(textwrap.dedent(program), script)
    methods = [
        m
        for x in script.values()
        for m in getattr(x, "__dict__", {}).get("_traced_methods", {}).values()
    ]
    return shown, sum(getattr(f, "trace_count", 0) for f in made + methods)


def traces_of(program):
    shown, count = run(program, mg.function)
    assert shown and shown == run(program, lambda f: f)[0]
    return count


# A definition of `f`, and a change to something that it reads.
CHANGES = {
    "number": ("n = 2\nf = lambda x: x * n", "n = 3"),
    "equal number": ("n = 0.0\nf = lambda x: x / n", "n = -0.0"),
    "model": ("m = mg.layers.Dense(1)\nf = lambda x: m(x)", "m = mg.layers.Dense(1)"),
    "variable": ("v = mg.Variable(1.0)\nf = lambda x: x * v", "v = mg.Variable(2.0)"),
    "tensor": ("t = mg.constant(1.0)\nf = lambda x: x * t", "t = t + 1"),
    "optimizer": (
        "v = mg.Variable(1.0)\no = mg.train.AdamOptimizer(0.1)\n"
        "f = lambda x: (o.minimize(lambda: v * x), v + 0)[1]",
        "o = mg.train.AdamOptimizer(0.5)",
    ),
    "context variable": (
        "import contextvars\nc = contextvars.ContextVar('c', default=1)\nf = lambda x: x * c.get()",
        "c.set(2)",
    ),
    "deleted global": ("abs = mg.negative\nf = lambda x: abs(x)", "del abs"),
    "one attribute for another": (
        "c = types.SimpleNamespace(a=0, b=0)\nf = lambda x: x * getattr(c, 'n', 1)",
        "del c.a; c.n = 2",
    ),
    "long list": ("c = [1] * 50\nf = lambda x: x * sum(c)", "c[40] = 2"),
    "key as an attribute": (
        "class A(dict): __getattr__ = dict.get\na = A(size=1)\nf = lambda x: x * a.size",
        "a['size'] = 2",
    ),
    "weak reference": (
        "import weakref\nclass A: n = 1\na = A(); r = weakref.ref(a)\nf = lambda x: x * r().n",
        "a.n = 2",
    ),
    "reloaded class": (
        "class A: n = 1\nclass B: n = 2\na = A()\nf = lambda x: x * a.n",
        "a.__class__ = B",
    ),
    "dataclass as a tree": (
        "a = dataclasses.make_dataclass('A', 'w')(mg.ones([]))\nf = lambda x: mg.nest.flatten(a)",
        "a.w += 1",
    ),
    "slices": (
        "s = mg.IndexedSlices(mg.ones([1]), [0], [3])\nf = lambda x: x + s",
        "s.values *= 2",
    ),
    "initializer": ("i = mg.constant_initializer(1.0)\nf = lambda x: x * i([])", "i.value = 2.0"),
    "constraint": (
        "n = 1.0\nv = mg.Variable(1.0, constraint=lambda w: w * n)\n"
        "o = mg.train.AdamOptimizer()\nf = lambda x: (o.minimize(lambda: v * x), v + 0)[1]",
        "n = 2.0",
    ),
    "helper": ("g = lambda x: x\nf = lambda x: g(x)", "g = lambda x: -x"),
    "helper's helper": ("n = 1\nh = lambda: n\ng = lambda: h()\nf = lambda x: x * g()", "n = 2"),
    "inner function": ("n = 1\ng = traced(lambda x: x * n)\nf = lambda x: g(x)", "n = 2"),
    "comprehension": ("n = 1\nf = lambda x: [x * n for _ in 'a'][0]", "n = 2"),
    "default": ("c = [1]\nf = lambda x, *, c=c: x * c[0]", "c[0] = 2"),
    "builtin": ("f = lambda x: abs(x)", "abs = mg.negative"),
    "closure": (
        "def make(n):\n  def put(m):\n    nonlocal n; n = m\n  return lambda x: x * n, put\n"
        "f, put = make(1)",
        "put(2)",
    ),
    "key": ("c = {'n': 1}\nf = lambda x: x * c['n']", "c['n'] = 2"),
    "new key": ("c = {}\nf = lambda x: x * c.get('n', 1)", "c['n'] = 2"),
    "length": ("c = [0]\nf = lambda x: x * len(c)", "c.append(0)"),
    "array": ("a = np.ones(3, 'f')\nf = lambda x: x * a", "a[1] = 5"),
    "module": ("c = types.ModuleType('c')\nc.n = 1\nf = lambda x: x * c.n", "c.n = 2"),
    "alias": (
        "c = types.SimpleNamespace(n=1)\ng = lambda d: d.n\nf = lambda x: x * g(c)",
        "c.n = 2",
    ),
    "getattr": (
        "c = types.SimpleNamespace(n1=1)\nf = lambda x, k=1: x * getattr(c, f'n{k}')",
        "c.n1 = 2",
    ),
    "hidden by a subclass": (
        "class A: n = 1\nclass B(A): pass\nb = B()\nf = lambda x: x * b.n",
        "B.n = 2",
    ),
    "method": (
        "class A:\n  def g(this): return this.n\na = A(); a.n = 1\nf = lambda x: x * a.g()",
        "a.n = 2",
    ),
    "super": (
        "n = 1\nclass A:\n  def g(self): return n\nclass B(A):\n  def h(self): return super().g()\n"
        "b = B()\nf = lambda x: x * b.h()",
        "n = 2",
    ),
    "constructor": (
        "n = 1\nclass A:\n  def __init__(self): self.n = n\nf = lambda x: x * A().n",
        "n = 2",
    ),
    "layer's call": (
        "n = 1\nclass A(mg.layers.Layer):\n  def call(self, x): return x * n\n"
        "f = mg.layers.Sequential([A()])",
        "n = 2",
    ),
    "activation": ("m = mg.layers.Dense(2)\nf = lambda x: m(x)", "m.activation = mg.tanh"),
    "unmentioned layer": (
        "m = mg.layers.Layer(); m.parts = []\nf = lambda x: x * len(m.variables)",
        "m.parts.append(mg.Variable(1.0))",
    ),
    "new attribute": (
        "m = mg.layers.Layer()\nf = lambda x: x * len(m.variables)",
        "m.v = mg.Variable(1.0)",
    ),
    "collection": ("f = lambda x: x * len(mg.trainable_variables())", "v = mg.Variable(1.0)"),
    "transformed": ("n = 1\nf = mg.grad(lambda x: mg.reduce_sum(x * n))", "n = 2"),
    "recomputed": ("n = 1\nf = mg.recompute_grad(lambda x: x * n)", "n = 2"),
    "partial": ("n = 1\nf = functools.partial(lambda k, x: x * n * k, 2)", "n = 2"),
    "template": ("n = 1\nf = mg.make_template('t', lambda x: mg.layers.dense(x, 1) * n)", "n = 2"),
    "traced hyperparameter": (
        "n = 1.0\nv = mg.Variable(1.0)\no = mg.train.GradientDescentOptimizer(lambda: n * v)\n"
        "f = lambda x: (o.minimize(lambda: v * x), v + 0)[1]",
        "n = 2.0",
    ),
    "hyperparameter that is also called": (
        "n = 1.0\nv = mg.Variable(1.0)\nr = lambda: n\no = mg.train.GradientDescentOptimizer(r)\n"
        "f = lambda x: (o.minimize(lambda: v * x), v * r())[1]",
        "n = 2.0",
    ),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_gives_one_new_trace(name):
    start, change = CHANGES[name]
    twice = "show(step(x)); show(step(x))"
    program = f"{start}\nstep, x = traced(f), mg.constant(X)\n{twice}\n{change}\n{twice}"
    assert traces_of(program) == 2


ORDINARY = {
    "a script": """
        model, losses, log, data = None, [], [], np.zeros(9)
        optimizer, state = mg.train.AdamOptimizer(), {"scale": 2.0}
        @traced
        def train(x):
            global model
            if model is None:
                model = mg.layers.Sequential([mg.layers.Dense(3), mg.layers.BatchNormalization()])
            print("tracing"), log.append("tracing"), logging.getLogger().debug("tracing")
            with mg.GradientTape() as tape:
                loss = mg.losses.mean_squared_error(x, model(x, training=True)) / len(data)
                loss = loss * state["scale"] + sum(model.losses)
            variables = model.trainable_variables
            optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables))
            return loss
        for gradient in range(6):
            losses.append(train(X + np.float32(np.random.rand())))
            log.append(gradient); state["step"] = data[0] = model.epoch = gradient
        show(losses)
    """,
    "a trainer": """
        @dataclasses.dataclass
        class Trainer:
            model: object
            losses: list
            steps: int = 0
            @traced
            def step(self, x):
                self.last = mg.losses.mean_squared_error(x, self.model(x))
                return self.last * getattr(self, "scale", 1)
            def fit(self):
                for _ in range(6):
                    self.losses.append(self.step(X))
                    self.steps += 1
        trainer = Trainer(mg.layers.Dense(3), [])
        trainer.fit()
        show(trainer.losses)
    """,
    "a model that keeps its tensors": """
        class Model(mg.layers.Layer):
            def __init__(self):
                super().__init__()
                self.dense, self.history, self.rng = mg.layers.Dense(2), [], np.random.default_rng()
            def call(self, x):
                self.hidden = [self.dense(x)]
                self.hidden.append(x)
                self.record = types.SimpleNamespace(x=x)
                return self.hidden[0] * self.record.x[0, 0]
        model = Model()
        predict = traced(lambda x: model(x))
        for n in range(6):
            model.history.append(predict(X)), model(X)
        show(model.history)
    """,
    "a py_func that counts": """
        calls, v = 0, mg.Variable(0)
        def count():
            global calls
            calls += 1
            return np.int32(calls + np.random.randint(9))
        step = traced(lambda: v.assign_add(mg.reshape(mg.py_func(count, [], mg.int32), [])))
        for _ in range(6):
            show(step())
    """,
    "layers without variables": """
        model = mg.layers.Sequential([mg.layers.Dropout(0.5), mg.layers.Flatten()])
        step = traced(lambda x: model(x, training=True))
        for _ in range(6):
            show(step(X))
    """,
    "a seeded generator of its own": """
        step = traced(lambda x: x + np.random.default_rng(1).normal())
        for _ in range(6):
            show(step(mg.constant(X)))
    """,
    "an equal value": """
        step = traced(lambda x: x * rate * sizes[0])
        for _ in range(6):
            rate, sizes = float("0.5"), [2]
            show(step(X))
    """,
}


@pytest.mark.parametrize("name", ORDINARY)
def test_an_ordinary_program_is_traced_once(name):
    assert traces_of(ORDINARY[name]) == 1


def test_a_flag_that_the_body_sets_is_set_in_each_call():
    program = """
        model = types.SimpleNamespace(training=False)
        @traced
        def step(x, training):
            before, model.training = model.training, training
            return x * (2 * before + model.training)
        for n in range(8):
            show(step(X, n % 2 == 0)), show(model.training)
    """
    assert traces_of(program) == 2


# What is needed, and an expression that has a new value each time.
IMPURE = [
    ("", "np.random.rand()"),
    ("from numpy.random import normal", "normal()"),
    ("", "random.random()"),
    ("rng = np.random.default_rng(0)", "rng.normal()"),
    ("draw = np.random.RandomState(0).rand", "draw()"),
    ("c = types.SimpleNamespace(rng=random.Random(0))", "c.rng.random()"),
    ("c = [random.Random(0), random.Random(1)]", "c[0].random()"),
    ("c = itertools.count()", "next(c)"),
    ("c = (n for n in range(9))", "next(c)"),
    ("c = []", "(c.append(0) or len(c))"),
    ("n = 0\ndef g():\n  global n; n += 1; return n", "g()"),
    ("def g():\n  g.n += 1; return g.n\ng.n = 0", "g()"),
    ("c = {'n': 0}\ndef g():\n  c['n'] = c['n'] + 1; return c['n']", "g()"),
    ("class A:\n  n = 0\n  def g(self):\n    A.n += 1; return A.n\na = A()", "a.g()"),
    (
        "class A:\n  n = 0\n  def g(self):\n    self.n += 1; return self.n\na = A(); a.n = 0",
        "a.g()",
    ),
]


@pytest.mark.parametrize("model", ["mg.identity", "mg.layers.Dense(1)"])
@pytest.mark.parametrize(("start", "expression"), IMPURE)
def test_python_that_draws_or_counts_runs_once_in_each_call(start, expression, model):
    program = (
        f"{start}\nm = {model}\nstep = traced(lambda x: m(x) * {expression})\n"
        "for _ in range(4): show(step(mg.constant(X)))"
    )
    assert traces_of(program) == 4


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState, random.Random])
def test_a_new_generator_with_no_seed_draws_anew(make):
    noise = mg.function(lambda: mg.constant(make().random()))
    assert len({float(noise()) for _ in range(3)}) == 3


def test_the_warning_names_the_generator():
    noise = mg.function(lambda: mg.constant(np.random.rand()))
    with pytest.warns(UserWarning, match="draws from `np.random`.*random_normal"):
        for _ in range(5):
            noise()


def test_another_threads_draws_are_not_the_functions():
    go, done = threading.Event(), threading.Event()
    thread = threading.Thread(target=lambda: (go.wait(), np.random.rand(), done.set()))
    thread.start()
    step = mg.function(lambda x: (go.set(), done.wait(), x)[2])
    step(X), step(X), thread.join()
    assert step.trace_count == 1


def test_the_variable_scope_around_the_call_counts():
    program = """
        step = traced(lambda: mg.get_variable("v", []) + 0)
        for name in "abab":
            with mg.variable_scope(name, reuse=mg.AUTO_REUSE):
                show(step())
    """
    assert traces_of(program) == 2


@pytest.mark.parametrize("flag", ["bool", "mg.constant"])
def test_training_is_inherited_from_the_layer_around_the_call(flag):
    program = f"""
        class Model(mg.layers.Layer):
            def build(self, shape):
                self.norm = mg.layers.BatchNormalization()
                self.inner = traced(lambda x: self.norm(x))
            def call(self, x):
                return self.inner(x)
        model = Model()
        for training in (False, True, False, True):
            show(model(X, training={flag}(training))), show(model.norm.moving_mean)
    """
    assert traces_of(program) == (2 if flag == "bool" else 1)


def test_a_layer_makes_updates_unless_it_runs_on_other_weights():
    program = """
        norm = mg.layers.BatchNormalization()
        model = mg.layers.Sequential([norm])
        model(X, training=False)
        model.layers[0] = traced(norm)
        for _ in range(2):
            mg.functional_call(model, {}, X, training=True), show(norm.moving_mean)
            model(X, training=True), show(norm.moving_mean)
    """
    assert traces_of(program) == 2


@pytest.mark.parametrize("place", ["Model.call", "Inner.call", "forward", "total"])
def test_losses_are_those_of_the_latest_call_and_have_gradients(place):
    program = f"""
        class Inner(mg.layers.Dense):
            def call(self, x, training=False):
                y = super().call(x)
                if training:
                    self.add_loss(mg.reduce_sum(y * y))
                return y
        class Model(mg.layers.Layer):
            def build(self, shape):
                self.inner = Inner(3)
            def call(self, x):
                y = self.inner(self.inner(x))
                return mg.layers.Flatten(activity_regularizer=mg.reduce_sum)(y)
        forward = lambda x, training: model(x, training=training)
        total = lambda: mg.add_n(model.losses)
        {place} = traced({place})
        model = Model()
        for n, training in enumerate([True, True, False, True]):
            forward(X * n, training), show(model.losses), show(total())
            with mg.GradientTape() as tape:
                forward(X + n, training)
                loss = sum(model.losses)
            show(tape.gradient(loss, model.inner.kernel))
    """
    assert traces_of(program) <= 4


def test_one_tensor_has_one_gradient_however_it_arrives():
    program = """
        x, y = mg.constant(3.0), mg.constant(4.0)
        @traced
        def slope(a, b):
            with mg.GradientTape() as tape:
                tape.watch(a)
                product = a * b[0] * y
            return tape.gradient(product, a)
        for a, b in [(x, x), (x, x + 0), (y, x), (x + 1, x), (x, x), (y, x)]:
            show(slope(a, [b]))
    """
    assert traces_of(program) == 3


def test_array_likes_are_arrays_unless_they_hold_text():
    class Frame:
        def __init__(self, *values):
            self.values = values

        def __array__(self, dtype=None, copy=None):
            return np.array(self.values)

    total = mg.function(lambda batch: mg.reduce_sum(batch["x"]))
    assert [int(total({"x": x})) for x in (Frame(1, 2), Frame(3, 4), np.ones(2, int))] == [3, 7, 2]
    assert total.trace_count == 1
    first = mg.function(lambda table: table.values[0])
    assert [first(Frame(text)) for text in "aba"] == [*"aba"]


def test_a_list_that_is_used_up_is_right_or_refused():
    rates, layer = [1.0, 2.0, 3.0, 4.0], mg.layers.Dense(1)
    take = mg.function(lambda: mg.constant(rates.pop()))
    assert [float(take()), float(take())] == [4, 3]
    with pytest.raises(ValueError, match=r"traced twice.*`rates`.*in a Variable"):
        mg.function(lambda x: layer(x) * rates.pop())(X)


EDITS = {
    "item": ("c = {'k': x, 'kept': X}", "c['k'] = c['k'] + x"),
    "array": ("c = {'k': X}", "c['k'] = mg.square(c['k'])"),
    "new and gone": ("c = {'a': x}", "c['b' if 'a' in c else 'a'] = c.popitem()[1] * x"),
    "empty list": ("c = []", "c.append(m(x) * len(c))"),
    "queue": ("c = ([x, x + 1], 1)", "c[0].append(c[0].pop(0) * x)"),
    "shrinking": ("c = [x + n for n in range(7)]", "del c[-2:]"),
    "field": ("c = dataclasses.make_dataclass('C', ['k', 'n'])(x, 0)", "c.k *= x; c.n += 1"),
}


@pytest.mark.parametrize("name", EDITS)
def test_a_body_that_edits_its_argument_edits_the_callers(name):
    start, edit = EDITS[name]
    traces_of(
        f"x, m = mg.constant(X), mg.layers.Dense(1)\n{start}\n@traced\ndef f(c, x):\n  {edit}\n"
        "for _ in range(3):\n  f(c, x)\n  for leaf in mg.nest.flatten(c): show(leaf)"
    )


def test_a_scopes_custom_getter_counts():
    program = """
        step = traced(lambda: mg.get_variable("v", []) + 0)
        doubling = lambda get, *args, **kwargs: 2 * get(*args, **kwargs)
        for getter in (None, doubling, None, doubling):
            with mg.variable_scope("a", reuse=mg.AUTO_REUSE, custom_getter=getter):
                show(step())
    """
    assert traces_of(program) == 2


def test_an_attribute_of_a_thread_is_that_of_the_calling_one():
    own, results = threading.local(), []
    read = mg.function(lambda: mg.constant(own.n))

    def work(n):
        own.n = n
        with mg.eager_mode():
            results.append(int(read()))

    work(1)
    (thread := threading.Thread(target=work, args=[2])).start()
    thread.join()
    assert results == [1, 2]
