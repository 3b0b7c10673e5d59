import gc
import weakref

import numpy as np
import pytest

import minigraph as mg
from minigraph import debug, extend
from tests.transforms.test_stack import Count

X = np.random.default_rng(0).normal(size=(6, 4)).astype(np.float32)


def training_step(wrap, differentiate):
    """The weights serve every block, and a value leaves each by the side, as a penalty would."""
    layers = {}

    def program(x):
        if mg.get_default_graph() not in layers:
            layers[mg.get_default_graph()] = mg.layers.Dense(4), mg.layers.BatchNormalization()
        dense, norm = layers[mg.get_default_graph()]
        penalties, known = [], len(norm.updates)

        def block(h):
            inner = norm(dense(h) + x, training=True)
            penalties.append(mg.reduce_sum(mg.square(inner)))
            return h + mg.nn.dropout(mg.tanh(inner), keep_prob=0.7)

        with mg.GradientTape() as tape:
            tape.watch(x)
            loss = mg.reduce_sum(mg.sin(wrap(block)(wrap(block)(x)))) + mg.add_n(penalties)
        slopes = differentiate(tape, loss, [x, *dense.variables, *norm.trainable_variables])
        with mg.control_dependencies(norm.updates[known:]):
            return loss, slopes, norm.moving_mean.read_value(), mg.random_normal([2])

    return program


def bits(results):
    return [x.tobytes() for x in mg.nest.flatten(results)]


@pytest.mark.parametrize(
    "wrap", [mg.recompute_grad, lambda f: mg.recompute_grad(mg.recompute_grad(f))]
)
def test_it_changes_no_bit_with_dropout_and_batch_norm_inside(wrap, agreed):
    by_tape = mg.GradientTape.gradient
    expected = agreed(training_step(lambda f: f, by_tape), X)
    assert bits(agreed(training_step(wrap, by_tape), X)) == bits(expected)


def test_gradients_without_a_tape_compute_again_too_and_no_pass_undoes_that():
    with mg.Graph().as_default():
        x = mg.placeholder(mg.float32, [4])

        def count(wrap):
            y = wrap(lambda x: mg.sin(mg.nn.dropout(mg.tanh(x), 0.5)))(x)
            source = debug.explain([y, mg.gradients(y, x)])
            return [source.count(f"= {op}(") for op in ("Tanh", "DropoutScale", "DropoutMask")]

        assert (count(lambda f: f), count(mg.recompute_grad)) == ([1, 1, 1], [2, 2, 1])


@pytest.mark.parametrize("around", [lambda f: f, mg.function], ids=["plain", "function"])
def test_a_tape_lets_go_of_the_values_inside(around):
    class Noting(extend.Transform):
        def apply(self, op, inputs, attributes, name):
            result = op(*inputs, name=name, **attributes)
            values.extend([weakref.ref(result.static_value())] * (op.name == "Tanh"))
            return result

    values, f = [], around(mg.recompute_grad(lambda x: mg.sin(mg.tanh(mg.tanh(x)))))
    with mg.eager_mode():
        x = mg.constant(X)
        with extend.transforming(Noting()), mg.GradientTape() as tape:
            tape.watch(x)
            y = f(x)
        gc.collect()
        assert [value() for value in values] == [None, None]
        with extend.transforming(Count()) as count:
            slope = tape.gradient(y, x)
        assert count.calls["Tanh"] == 2
        expected = mg.grad(lambda x: mg.reduce_sum(mg.sin(mg.tanh(mg.tanh(x)))))(x)
        assert bits(slope.numpy()) == bits(expected.numpy())


def test_it_works_inside_a_loop_and_around_one(agreed):
    def slope(inside, around):
        def loop(x):
            turn = inside(lambda y: mg.tanh(mg.sin(y) * x))
            return mg.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, turn(y)), (0, mg.cos(x)))[
                1
            ]

        return agreed(mg.grad(lambda x: mg.reduce_sum(around(loop)(x))), X)

    ways = [lambda f: f, mg.recompute_grad]
    assert len({slope(inside, around).tobytes() for inside in ways for around in ways}) == 1


class Doubling(extend.Transform):
    def apply(self, op, inputs, attributes, name):
        result = op(*inputs, name=name, **attributes)
        return result + result if op.name == "Tanh" else result


@pytest.mark.parametrize("tape_is_on_top", [False, True])
def test_a_transform_of_the_forward_pass_applies_once_to_what_is_computed_again(
    tape_is_on_top, agreed
):
    def slopes(f, x):
        tape, transform = mg.GradientTape(persistent=True), extend.transforming(Doubling())
        with transform if tape_is_on_top else tape, tape if tape_is_on_top else transform:
            tape.watch(x)
            y = f(x)
            inside = tape.gradient(y, x)
        return inside, tape.gradient(y, x)

    def f(x):
        return mg.sin(mg.tanh(x))

    plain, recomputed = agreed(lambda x: [slopes(f, x), slopes(mg.recompute_grad(f), x)], X)
    assert bits(plain) == bits(recomputed)
