"""Programs on which a graph and eager mode could part ways: they agree, or the graph refuses."""

import numpy as np
import pytest

import minigraph as mg
from minigraph import train
from minigraph.testing import evaluate

WAYS = ["eager", "function", "session"]
OPTIMIZERS = {
    "momentum": lambda: train.MomentumOptimizer(0.1, 0.9),
    "adam": lambda: train.AdamOptimizer(0.1),
    "adamw": lambda: train.AdamWOptimizer(lambda: 0.1, weight_decay=0.5),
    "rms_prop": lambda: train.RMSPropOptimizer(0.1, momentum=0.5),
}


def after(way, make, steps=3, seed=0):
    """`make()` returns a step, and a function that gives what to look at afterwards."""
    with mg.Graph().as_default(), mg.Session() if way == "session" else mg.eager_mode():
        mg.set_random_seed(seed)
        step, result = make()
        if way == "session":
            step = mg.group(step()).run
            mg.global_variables_initializer().run()
        elif way == "function":
            step = mg.function(step)
        for _ in range(steps):
            step()
        return [x.tolist() for x in evaluate(mg.nest.flatten(result()))]


def agreed(make, **options):
    eager, traced, in_a_session = (after(way, make, **options) for way in WAYS)
    assert eager == traced == in_a_session
    return eager


def refused(make, fix, ways=WAYS[1:]):
    after("eager", make)
    for way in ways:
        with pytest.raises((ValueError, mg.errors.InvalidArgumentError), match=fix):
            after(way, make)


# Gradients that only some paths give


def only_at_first(count, use):
    return {
        "cond": lambda: mg.cond(count < 1, use, lambda: 0.0),
        "loop": lambda: mg.while_loop(
            lambda i, _: i < 1, lambda i, y: (i + 1, y + use()), (count + 0, 0.0)
        )[1],
    }


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("flow", ["cond", "loop"])
@pytest.mark.parametrize("kind", ["dense", "sparse", "clipped"])
def test_a_variable_rests_in_the_steps_that_give_it_no_gradient(optimizer, flow, kind):
    def make():
        rare, usual, count = mg.Variable([1.0, 2.0]), mg.Variable(1.0), mg.Variable(0)
        rule = OPTIMIZERS[optimizer]()

        def use():
            return mg.gather(rare, 1) if kind == "sparse" else mg.reduce_sum(rare)

        def step():
            term = only_at_first(count, use)[flow]
            grads, variables = zip(
                *rule.compute_gradients(lambda: usual + term(), [rare, usual]), strict=True
            )
            grads = mg.clip_by_global_norm(grads, 0.5)[0] if kind == "clipped" else grads
            return rule.apply_gradients(zip(grads, variables, strict=True), count)

        return step, lambda: [rare, usual]

    once, later = agreed(make, steps=1), agreed(make, steps=3)
    assert later[0] == once[0] != [1, 2]
    assert later[1] < once[1]


def two_losses(unconnected, with_second):
    def make():
        w, count, rule = mg.Variable(0.0), mg.Variable(0), train.MomentumOptimizer(1.0, 0.5)

        def step():
            with mg.GradientTape(persistent=True) as tape:
                losses = [mg.cond(count < 1, lambda: -w, lambda: 0.0), -2 * w][: 1 + with_second]
            grads = [tape.gradient(loss, w, None, unconnected) for loss in losses]
            return rule.apply_gradients([(mg.add_n([g for g in grads if g is not None]), w)], count)

        return step, lambda: w

    return make


def test_zeros_that_were_asked_for_and_another_gradient_both_move_a_variable():
    assert agreed(two_losses("zero", False)) == [1 + 0.5 + 0.25]
    assert agreed(two_losses("none", True)) == [3 + 3.5 + 3.75]


def tied_table(optimizer, dense_steps, looked_up=lambda table: table):
    def make():
        table, count, rule = mg.Variable(mg.ones([3, 2])), mg.Variable(0), OPTIMIZERS[optimizer]()

        def loss():
            whole = mg.cond(count < dense_steps, lambda: mg.reduce_sum(table), lambda: 0.0)
            return whole + mg.reduce_sum(mg.gather(looked_up(table), [1]))

        return lambda: rule.minimize(loss, count), lambda: table

    return make


def test_a_gradient_that_is_only_sometimes_sparse_is_refused_where_that_matters():
    refused(tied_table("momentum", 1), r"1 \* variable")
    agreed(tied_table("momentum", 1, lambda table: 1 * table))
    agreed(tied_table("momentum", 3))
    agreed(tied_table("adam", 1))


def test_a_gradient_that_is_always_dense_may_have_rows_of_zeros():
    def make():
        table, rule = mg.Variable(mg.ones([3, 2])), OPTIMIZERS["momentum"]()

        def loss():
            rows = mg.map_fn(mg.sin, mg.gather(table, [1]))
            return mg.reduce_sum(rows) + mg.reduce_sum(table * [[1], [1], [0]])

        return lambda: rule.minimize(loss), lambda: table[2]

    assert agreed(make) == [[1, 1]]


# Initial values


def averaged():
    w, averages = mg.Variable(0.0), train.ExponentialMovingAverage(0.5)
    return lambda: [w.assign_add(4.0), averages.apply([w])], lambda: averages.average(w)


def test_a_moving_average_starts_at_the_value_that_it_first_sees():
    assert [agreed(averaged, steps=n) for n in (1, 2, 3)] == [[4], [6], [9]]


@pytest.mark.parametrize("way", WAYS)
def test_a_restored_average_does_not_start_again(way, tmp_path):
    def run(steps, restore):
        with mg.Graph().as_default(), mg.Session() if way == "session" else mg.eager_mode():
            step, average = averaged()
            session = mg.get_default_session()
            step = mg.group(step()).run if session else step
            step = mg.function(step) if way == "function" else step
            evaluate(mg.global_variables_initializer())
            if restore:
                train.Saver().restore(session, tmp_path / "model")
            for _ in range(steps):
                step()
            train.Saver().save(session, tmp_path / "model")
            return evaluate(average())

    assert (run(1, restore=False), run(2, restore=True)) == (4, 9)


def made_late(start, before):
    def make():
        source, total, late = mg.Variable([1.0]), mg.Variable([0.0]), []

        def step():
            with mg.control_dependencies([earlier := before(source)]):
                if not late:
                    late.append(mg.Variable(start(source)))
            return total.assign_add(earlier + late[0])

        return step, lambda: [late, total]

    return make


def noise(*_):
    return mg.random_normal([1])


def test_a_function_for_an_initial_value_draws_from_a_stream_of_its_own():
    agreed(made_late(lambda _: noise, noise))
    agreed(made_late(lambda _: lambda: mg.random_normal([1], seed=3) + noise(), noise))


def test_a_random_tensor_as_an_initial_value_follows_the_draws_before_it():
    make = made_late(noise, noise)
    assert after("function", make) == after("eager", make)
    refused(make, r"Variable\(lambda", ["session"])
    after("session", make, seed=None)
    agreed(made_late(noise, lambda source: source + 1))


@pytest.mark.parametrize(
    "start", [lambda v: v, lambda v: v * 2, lambda v: v.initialized_value(), lambda v: v.read_value]
)
def test_an_initial_value_cannot_follow_a_write_of_the_step(start):
    refused(made_late(start, lambda v: v.assign_add([1.0])), "ake the variable (first|before)")
    agreed(made_late(start, lambda v: v + 1))


def test_a_graph_may_make_copies_and_further_models_after_its_training_op():
    with mg.Graph().as_default(), mg.Session() as session:
        mg.set_random_seed(0)
        w = mg.Variable(noise())
        step = w.assign_add(noise())
        start, other = mg.Variable(w.initialized_value()), mg.Variable(noise())
        session.run(mg.global_variables_initializer())
        first = session.run(w)
        session.run(step)
        session.run([step, start, other.assign_add(noise())])
        assert session.run(start) == first != session.run(w)


def with_a_branch(prepare, other=lambda layer, x: x):
    def make():
        inner, head, x = mg.layers.Dense(2), mg.layers.Dense(1), mg.ones([1, 2])
        flag, y = mg.Variable(False), mg.Variable([[0.0]])
        prepare(inner, x)
        return lambda: y.assign(
            head(mg.cond(flag, lambda: inner(x), lambda: other(inner, x)))
        ), y.value

    return make


def test_a_seeded_layer_is_not_built_by_one_branch_alone():
    def call(layer, x):
        return layer(x)

    refused(with_a_branch(lambda *_: None), "before the cond")
    after("session", with_a_branch(lambda *_: None), seed=None)
    agreed(with_a_branch(call))
    agreed(with_a_branch(lambda *_: None, call))


# Tapes


def tape_around_a_loop(inside, is_watched=True):
    def make():
        out, x = mg.Variable(0.0), mg.constant(3.0)

        def step():
            with mg.GradientTape(persistent=True) as tape:
                tape.watch([x] if is_watched else [])
                final = mg.while_loop(
                    lambda i, *_: i < 2, lambda i, y, _: (i + 1, *inside(tape, x, y)), (0, 1.0, 0.0)
                )
            return out.assign(final[2])

        return step, lambda: out

    return make


def test_a_gradient_inside_a_loop_must_not_need_earlier_turns():
    refused(tape_around_a_loop(lambda t, x, y: (z := y * x, t.gradient(z, x))), "after the loop")
    assert agreed(tape_around_a_loop(lambda t, x, y: (y, t.gradient(x * x, x)))) == [6]
    by_state = tape_around_a_loop(lambda t, x, y: (t.watch(y) or y * x, t.gradient(y * y, y)))
    assert agreed(by_state) == [6]


def test_a_tensor_from_outside_a_loop_is_watched_before_it():
    def inside(tape, x, y):
        tape.watch(x)
        return y * x, y

    refused(tape_around_a_loop(inside, is_watched=False), "watch before")
    assert agreed(tape_around_a_loop(inside)) == [3]


@pytest.mark.parametrize("mode", [mg.eager_mode, mg.graph_mode])
@pytest.mark.parametrize("ask", ["gradient", "jacobian", "batch_jacobian"])
def test_a_target_that_is_finished_after_the_tape_is_refused(mode, ask):
    with mg.Graph().as_default(), mode():
        w, unused = mg.Variable([[1.0]]), mg.Variable([[1.0]])
        with mg.GradientTape(persistent=True) as tape:
            y, cut = w * 2, mg.stop_gradient(w)
        with pytest.raises(ValueError, match="after the tape's block"):
            getattr(tape, ask)(y + 1, w)
        assert tape.gradient(cut, w) is tape.gradient(y, unused) is None
        with tape:
            y += 1
        assert getattr(tape, ask)(y, w) is not None


def test_a_recomputed_derivative_of_a_branch_may_be_inside_another():
    slope = mg.grad(lambda x: mg.cond(x > 1, lambda: x, lambda: x * x * x))
    curvature = mg.grad(lambda x: mg.cond(x < 9, lambda: mg.recompute_grad(slope)(x), lambda: x))

    def make():
        v = mg.Variable(0.5)
        return lambda: v.assign(curvature(v + 0)), lambda: v

    assert agreed(make, steps=1) == [3]


# Loops without a turn


def test_a_map_over_no_rows_has_its_shape_and_its_variables_but_no_effects():
    def make():
        layer, calls, sizes = mg.layers.Dense(5), mg.Variable(0.0), mg.Variable([9, 9, 9])

        def step():
            y = mg.map_fn(lambda row: layer(row[None]) + calls.assign_add(1.0), mg.zeros([0, 2]))
            with mg.control_dependencies([y]):
                return sizes.assign(mg.shape(y))

        return step, lambda: [sizes, calls, layer.kernel]

    assert agreed(make)[:2] == [[0, 1, 5], 0]


def test_no_rows_of_an_unknown_shape_are_refused():
    with mg.Graph().as_default(), mg.Session() as session:
        x = mg.placeholder(mg.float32, [None, None])
        with pytest.raises(mg.errors.InvalidArgumentError, match="set_shape"):
            session.run(mg.map_fn(mg.sin, x), {x: np.zeros((0, 2))})
    with mg.Graph().as_default(), mg.eager_mode():
        with pytest.raises(ValueError, match="element_shape"):
            mg.TensorArray(mg.float32, 0).stack()
        assert mg.TensorArray(mg.float32, 0, element_shape=[2]).stack().shape == (0, 2)
        assert mg.map_fn(lambda row: row.numpy(), mg.zeros([0, 2])).shape == (0,)


def test_tensorflow_keeps_its_own_ways(tf):
    with tf.Graph().as_default(), tf.Session() as session:
        tf.set_random_seed(0)
        w, count, averages = (
            tf.Variable(0.0),
            tf.Variable(0),
            tf.train.ExponentialMovingAverage(0.5),
        )
        loss = tf.cond(count < 1, lambda: -w, lambda: tf.layers.dense(noise()[None], 1)[0, 0])
        with tf.control_dependencies([tf.train.MomentumOptimizer(4, 0.5).minimize(loss, count)]):
            step = averages.apply([w])
        step = step, tf.Variable(noise()) + 1
        session.run(tf.global_variables_initializer())
        assert [session.run([step, w, averages.average(w)])[1:] for _ in "12"] == [[4, 2], [6, 4]]
