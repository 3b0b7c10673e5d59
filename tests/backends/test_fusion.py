"""Fused plans give the bits of eager mode, on both back ends."""

import random

import numpy as np
import pytest

import minigraph as mg
from minigraph import extend, nn
from minigraph.backends import groups
from minigraph.graph import warming

EDGES = np.float32([0, -0.0, np.inf, -np.inf, np.nan, 1e-42, 3e38, -3e38, 1, -1])


@pytest.fixture(params=["numpy", "numba"], autouse=True)
def backend(request, monkeypatch):
    monkeypatch.setattr(groups, "BLOCK", 64)
    monkeypatch.setattr(groups.InBlocks, "smallest", 100)
    before = mg.get_backend()
    mg.set_backend(request.param)
    yield request.param
    mg.set_backend(before)


def assert_same_bits(found, expected):
    """Only which NaN it is may differ."""
    for x, y in zip(mg.nest.flatten(found), mg.nest.flatten(expected), strict=True):
        x, y = np.asarray(x), np.asarray(y)
        np.testing.assert_array_equal(x, y, strict=True)
        assert (np.signbit(x) == np.signbit(y))[x == x].all()


def groups_when_fused(f, *arrays):
    """Check `f`, fused, against eager mode. Return the ops in each group."""
    labels = []

    def fuse_and_list(plan):
        extend.fuse(plan)
        steps = [step for each in plan.walk() for step in each.steps]
        labels.extend(s.attributes["group"].label for s in steps if s.op.name == "Fused")

    with mg.eager_mode():
        expected = f(*map(mg.constant, arrays))
        with extend.rewriting(fuse_and_list):
            assert_same_bits(mg.function(f)(*arrays), expected)
    return labels


def normal(*shape):
    return np.random.default_rng(len(shape)).standard_normal(shape, np.float32)


UNARY = [
    mg.tanh, mg.sigmoid, mg.exp, mg.log, mg.erf, mg.abs, mg.sign, mg.sqrt, mg.rsqrt, mg.square,
    mg.floor, mg.ceil, mg.round, mg.reciprocal, mg.sin, nn.relu, nn.relu6, nn.elu, nn.gelu, nn.selu,
    nn.softmax, nn.log_softmax, nn.layer_norm, mg.negative, lambda x: x**3, lambda x: x**2.5,
    lambda x: x * 0, lambda x: x + 0, lambda x: x / 3,
    lambda x: mg.cast(mg.is_finite(x), "float32"),
    lambda x: mg.reduce_sum(x, -1, True), lambda x: mg.reduce_max(x, -1, True),
    lambda x: x - mg.reduce_mean(x, -1)[..., None], lambda x: x - mg.reduce_mean(x),
    lambda x: x * mg.reduce_mean(x, 0), lambda x: mg.cast(mg.cast(x, "float64") ** 2, "float32"),
]  # fmt: skip
BINARY = [
    mg.add, mg.subtract, mg.multiply, mg.divide, mg.maximum, mg.minimum,
    lambda x, y: mg.where_v2((x > y) | mg.is_nan(y), x, 2 * y),
]  # fmt: skip


def random_program(seed):
    """Return a function that also differentiates itself, and inputs that broadcast in any way."""
    choose, rng = random.Random(seed), np.random.default_rng(seed)
    shape = [choose.choice([1, 2, 5, 16, 37]) for _ in range(choose.randint(1, 3))]
    shape[0] = choose.choice([shape[0], 9000 // np.prod(shape[1:], dtype=int)])
    shapes = [shape] + [
        [choose.choice([1, n, n]) for n in shape[choose.randrange(len(shape)) :]] for _ in range(2)
    ]
    arrays = [rng.standard_normal(each, np.float32) for each in shapes]
    for array in arrays if seed % 3 == 0 else ():
        array.ravel()[rng.integers(array.size, size=len(EDGES))] = EDGES

    def program(*inputs):
        choose, values = random.Random(seed), list(inputs)
        with mg.GradientTape() as tape:
            tape.watch(inputs)
            for _ in range(12):
                x, y = choose.choice(values[-3:]), choose.choice(values)
                is_unary = choose.random() < 0.5
                values.append(choose.choice(UNARY)(x) if is_unary else choose.choice(BINARY)(x, y))
            total = mg.reduce_sum(values[-1]) + mg.reduce_mean(values[-4])
        grads = tape.gradient(total, inputs, unconnected_gradients="zero")
        return total, choose.sample(values, 2), grads

    return program, arrays


def test_random_programs_keep_their_bits():
    cases = map(random_program, range(40))
    assert sum(len(groups_when_fused(program, *arrays)) for program, arrays in cases) > 40


def test_every_function_keeps_its_bits_at_edge_values():
    x, y = np.meshgrid(*[np.concatenate([EDGES, normal(7)])] * 2)
    for f in UNARY:
        groups_when_fused(lambda x, f=f: f(-x) * 2, x)
    for f in BINARY:
        assert len(groups_when_fused(lambda x, y, f=f: -f(x, y), x, y)) == 1


def test_a_loss_and_its_gradient_are_one_group():
    f = mg.value_and_grad(lambda x: mg.reduce_sum(x * mg.tanh(x + 1)))
    assert len(groups_when_fused(f, normal(500))) == 1


def test_a_layer_norm_with_its_bias_is_one_group():
    [label] = groups_when_fused(
        lambda x, b: nn.layer_norm(x + b, b, b), normal(6, 5, 40), normal(40)
    )
    assert label == "Add Center RmsNorm Multiply Add"


def test_a_long_chain_is_cut_into_groups():
    def chain(x):
        for _ in range(120):
            x = mg.tanh(x)
        return x

    assert [len(label.split()) for label in groups_when_fused(chain, normal(300))] == [100, 20]


def test_a_loops_body_is_fused():
    def iterate(x):
        return mg.while_loop(lambda n, x: n < 3, lambda n, x: (n + 1, mg.tanh(x * x) - x), (0, x))

    assert groups_when_fused(iterate, normal(300)) == ["Multiply Tanh Subtract"]


def test_a_plan_is_fused_once_it_is_hot_and_not_before(monkeypatch):
    fused = []
    monkeypatch.setattr("minigraph.backends.fusion.fuse", lambda p: fused.append(extend.fuse(p)))
    monkeypatch.setattr(warming, "SECONDS", -1)
    with mg.Graph().as_default(), mg.Session() as session:
        x = mg.placeholder(mg.float32)
        y = nn.gelu(x)
        results = [session.run(y, {x: normal(500)}) for _ in range(warming.RUNS)]
        assert not fused
        results += [session.run(y, {x: normal(500)}) for _ in range(2)]
    assert len(fused) == 1
    assert_same_bits(results[1:], results[:-1])


def test_explain_shows_each_group_and_its_code():
    with mg.Graph().as_default():
        x = mg.placeholder(mg.float32, [500])
        text = mg.debug.explain(mg.tanh(x * x), {x: normal(500)})
    assert "group runs 2 steps on (500,)" in text
    assert text.index("def group(") < text.index("Tanh(") < text.index("group=group")


def test_debuggers_see_every_op_of_a_hot_plan(monkeypatch):
    monkeypatch.setattr(warming, "SECONDS", -1)
    with mg.Graph().as_default(), mg.Session() as session, mg.debug.find_nans():
        x = mg.placeholder(mg.float32)
        y = mg.tanh(mg.sqrt(x - 1, name="root"))
        for _ in range(warming.RUNS + 2):
            session.run(y, {x: np.ones(500)})
        with pytest.raises(mg.errors.InvalidArgumentError, match="root"):
            session.run(y, {x: np.zeros(500)})


def test_a_users_op_joins_and_its_error_names_it_and_its_line():
    @extend.define_op(extend.like_input, extend.FLOAT, elementwise=True)
    def picky(x):
        if (x > 50).any():
            raise ValueError("too large")
        return x / 7

    def f(x):
        return -picky(-x)

    assert groups_when_fused(f, normal(500).astype(float)) == ["Negative Picky Negative"]
    with mg.eager_mode(), extend.rewriting(extend.fuse):
        with pytest.raises(mg.errors.OpError, match=r"(?s)Picky.*large.*picky\(-x\)") as error:
            mg.function(f)(np.full(500, -99.0))
        assert error.value.op.type == "Picky"


def test_a_users_formula_joins_a_compiled_loop():
    @extend.define_op(extend.like_input, extend.FLOAT, elementwise=True)
    def mish(x, scale):
        return scale * x * np.tanh(np.log(1 + np.exp(x)))

    extend.formula_for(mish)(mish.kernel)
    x = normal(500)
    assert groups_when_fused(lambda x: -mish(x, scale=2.0), x) == ["Mish Negative"]
    with mg.eager_mode():
        np.testing.assert_allclose(mish(x, scale=2.0), mish.kernel(x, 2.0), atol=1e-6)


def test_a_kernel_that_a_pass_has_chosen_is_not_fused_away():
    def halve_tanh(plan):
        for step in plan.steps:
            if step.op.name == "Tanh":
                step.kernel = lambda x: x / 2

    with mg.eager_mode(), extend.rewriting(halve_tanh, extend.fuse):
        assert_same_bits(mg.function(lambda x: -mg.tanh(-x))(normal(500)), normal(500) / 2)


def test_only_updates_of_one_kind_are_joined(hot):
    grad, variables = mg.placeholder(mg.float32, [1]), [mg.Variable([1.0]) for _ in range(5)]
    plain, nesterov = (mg.train.MomentumOptimizer(0.25, 0.5, use_nesterov=x) for x in (False, True))
    optimizers = plain, plain, nesterov, nesterov, mg.train.GradientDescentOptimizer(0.5)
    steps = [
        each.apply_gradients([(grad, v)]) for each, v in zip(optimizers, variables, strict=True)
    ]
    with mg.Session() as session:
        session.run(mg.global_variables_initializer())
        session.run(steps, {grad: [1]})
        assert np.ravel(session.run(variables)).tolist() == [0.75, 0.75, 0.625, 0.625, 0.5]
