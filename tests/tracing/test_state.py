"""Variables, random streams, hyperparameters and mistakes in a traced function."""

import numpy as np
import pytest

import minigraph as mg

X = np.random.default_rng(0).normal(size=(8, 3)).astype(np.float32)


def bits_after(make_step, pattern):
    """Run steps eagerly ("e") and traced ("f"), and return every result and variable."""
    with mg.Graph().as_default(), mg.eager_mode():
        mg.set_random_seed(1)
        step = make_step()
        ways = {"e": step, "f": mg.function(step)}
        results = [np.array(ways[way](mg.constant(X))).tobytes() for way in pattern]
        return results, {v.checkpoint_key: v.numpy().tobytes() for v in mg.global_variables()}


def training(rate=lambda counter: 0.01):
    counter = mg.train.get_or_create_global_step()
    dense, norm = mg.layers.Dense(4), mg.layers.BatchNormalization()
    optimizer = mg.train.AdamOptimizer(rate(counter))

    def step(x):
        with mg.GradientTape() as tape:
            loss = mg.reduce_mean(mg.nn.dropout(norm(dense(x), training=True), rate=0.5) ** 2)
        variables = tape.watched_variables()
        optimizer.apply_gradients(
            zip(tape.gradient(loss, variables), variables, strict=True), counter
        )
        return loss

    return step


@pytest.mark.parametrize("pattern", ["ffff", "efef", "fefe"])
def test_eager_and_traced_steps_can_alternate(pattern):
    assert bits_after(training, pattern) == bits_after(training, "eeee")


@pytest.mark.parametrize(
    "rate",
    [
        lambda counter: mg.train.exponential_decay(0.1, counter, 2, 0.5),
        lambda counter: mg.train.piecewise_constant(counter, [1], [0.1, 0.01]),
        lambda counter: lambda: 0.1 / (1 + int(counter)),
        lambda counter: lambda: np.float64(0.1) / (1 + counter.numpy()),
    ],
)
def test_a_schedule_moves_on_as_it_does_eagerly(rate):
    assert bits_after(lambda: training(rate), "ffff") == bits_after(lambda: training(rate), "eeee")


def test_a_callable_hyperparameter_is_asked_in_each_call():
    v, settings = mg.Variable(0.0), {"rate": 1}
    optimizer = mg.train.GradientDescentOptimizer(lambda: settings["rate"])
    step = mg.function(lambda: optimizer.minimize(lambda: -v))
    assert step() is None
    settings["rate"] = 0.25
    step()
    assert (float(v), step.trace_count) == (1.25, 1)
    settings["rate"] = None
    with pytest.raises(mg.errors.InvalidArgumentError, match="not None"):
        step()
    assert float(v) == 1.25


def test_every_stateful_op_runs_in_order_though_nothing_uses_it():
    v, heard = mg.Variable(1.0), []

    @mg.function
    def step():
        v.assign_add(1.0)
        before = v.read_value()
        mg.py_func(lambda x: heard.append(float(x)), [v], [])
        mg.cond(v > 0, lambda: (v.assign(v * 10), 0)[1], lambda: 0)
        return before

    assert [float(step()), float(step()), float(v)] == [2, 21, 210]
    assert heard == [2, 21]


def test_an_unused_random_draw_still_advances_its_stream():
    def make_step():
        return lambda x: [mg.random_normal([2]), mg.random_normal([2])][1]

    assert bits_after(make_step, "ff") == bits_after(make_step, "ee")


def test_layers_and_slots_may_be_made_in_a_later_trace():
    heads = [mg.layers.Dense(1), mg.layers.Dense(1)]
    optimizer = mg.train.MomentumOptimizer(0.1, 0.9)
    step = mg.function(lambda x, n: optimizer.minimize(lambda: mg.reduce_sum(heads[n](x))))
    counts = [(step(X, n), len(mg.global_variables()))[1] for n in (0, 0, 1, 1, 0)]
    assert counts == [4, 4, 8, 8, 8]


def test_a_template_makes_its_variables_once():
    model = mg.function(mg.make_template("model", lambda x: mg.layers.dense(x, 2)))
    assert model(X).numpy().tobytes() == model(X).numpy().tobytes()
    assert len(mg.global_variables()) == 2


def lazily(initial):
    made = []

    def step(x):
        value = initial(x)
        if not made:
            made.extend([mg.Variable(value), mg.Variable(value * 2)])
            made[0].assign_add(value)  # Only the first call does this.
        return made[0].assign_add(value) + made[1] + mg.random_normal([])

    return step


@pytest.mark.parametrize(
    "initial",
    [
        lambda x: mg.ones([2]) * 3,
        lambda x: mg.zeros_like(x),
        lambda x: mg.reduce_mean(x, 0),
        lambda x: mg.random_normal([2]) * 0.1,
    ],
)
def test_a_variable_made_from_a_traced_tensor_starts_as_it_would_eagerly(initial):
    assert bits_after(lambda: lazily(initial), "fff") == bits_after(lambda: lazily(initial), "eee")


def test_asking_for_the_trace_does_not_lose_what_only_the_first_call_does():
    step = mg.function(lazily(lambda x: x))
    step.trace_for(X)
    step(X)
    np.testing.assert_array_equal(mg.global_variables()[0].numpy(), X + X + X)


@pytest.mark.parametrize(
    "initial",
    [
        lambda v: v.assign_add(1.0),
        lambda v: (v.assign_add(1.0), v * 2)[1],
        lambda v: mg.cond(v > 0, lambda: v + 1, lambda: v - 1),
    ],
)
def test_an_initial_value_that_needs_the_trace_to_have_run_is_refused(initial):
    v = mg.Variable(1.0)
    with pytest.raises(ValueError, match="make the variable first, then assign"):
        mg.function(lambda: mg.Variable(initial(v)))()
    assert float(v) == 1


def test_python_if_on_a_tensor_shows_cond():
    with pytest.raises(TypeError, match=r"(?s)cond\(t, a, b\).*x if x > 0 else -x"):
        mg.function(lambda x: x if x > 0 else -x)(np.float32(1))


def test_python_while_on_a_tensor_shows_while_loop():
    @mg.function
    def halve(x):
        while x > 1:
            x /= 2

    with pytest.raises(TypeError, match=r"(?s)while_loop\(.*while x > 1"):
        halve(np.float32(8))


@pytest.mark.parametrize(
    "use",
    [
        lambda y: y + 1,
        lambda y: mg.function(lambda x: x)(y),
        lambda y: mg.function(lambda: y + 1)(),
        lambda y: mg.function(lambda: y)(),
        lambda y: mg.Variable(y),
    ],
)
def test_a_leaked_tensor_shows_return(use):
    kept = []
    mg.function(lambda x: kept.append(x * 2))(X)
    with pytest.raises(ValueError, match=r"leaked.*kept.append\(x \* 2\).*`return y`"):
        use(kept[0])


@pytest.mark.parametrize("body", [lambda x: x * mg.Variable(1.0), lambda x: mg.layers.dense(x, 2)])
def test_a_new_variable_in_every_call_shows_how_to_make_it_once(body):
    step = mg.function(body)
    for _ in range(2):
        with pytest.raises(ValueError, match=r"in every call.*if self.v is None.*make_template"):
            step(X)


@pytest.mark.parametrize(
    "use",
    [lambda v: v.numpy(), lambda v: v.load(2.0), lambda v: mg.train.Saver().restore(None, "x")],
)
def test_python_cannot_reach_a_value_behind_the_traces_back(use):
    v = mg.Variable(1.0)
    with pytest.raises(RuntimeError, match="outside the function"):
        mg.function(lambda: use(v))()
