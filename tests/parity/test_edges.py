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


@pytest.mark.parametrize("flow", ["cond", "loop"])
def test_zeros_in_the_place_of_none_are_refused_where_a_graph_would_take_no_step(flow):
    def with_own_zeros(rule, is_always_used=False, is_ever_used=True, has_path=False):
        def make():
            rare, usual, count, optimizer = *map(mg.Variable, (1.0, 1.0, 0)), rule()

            def loss():
                term = only_at_first(count, lambda: rare * 2)[flow]() if is_ever_used else 0
                term += only_at_first(count, lambda: usual * 2)[flow]() if has_path else 0
                return usual + term + (0 * rare if is_always_used else 0)

            def step():
                pairs = optimizer.compute_gradients(loss, [rare, usual])
                pairs = [(mg.zeros_like(v) if g is None else g, v) for g, v in pairs]
                return optimizer.apply_gradients(pairs, count)

            return step, lambda: [rare, usual]

        return make

    with pytest.raises(ValueError, match='unconnected_gradients="zero"'):
        after("eager", with_own_zeros(OPTIMIZERS["adam"]))
    agreed(with_own_zeros(lambda: train.GradientDescentOptimizer(0.1)))
    agreed(with_own_zeros(OPTIMIZERS["adam"], is_always_used=True))
    agreed(with_own_zeros(OPTIMIZERS["adamw"], is_ever_used=False))
    for name in ("adam", "momentum"):  # Their steps with zeros do nothing, until a gradient comes.
        agreed(with_own_zeros(OPTIMIZERS[name], is_ever_used=False, has_path=True))


@pytest.mark.parametrize("seed", range(6))
def test_the_global_norm_of_float64_gradients_does_not_depend_on_absent_ones(seed):
    def make():
        values = np.random.default_rng(seed).normal(size=(20, 3))
        weights, out, flag = (
            list(map(mg.Variable, values)),
            mg.Variable(values[0, 0]),
            mg.Variable(0),
        )

        def step():
            with mg.GradientTape() as tape:
                rare = mg.cond(flag > 0, lambda: mg.add_n(weights[::3]), lambda: values[0])
                loss = rare + mg.add_n([w * w for n, w in enumerate(weights) if n % 3])
            return out.assign(mg.global_norm(tape.gradient(loss, weights)))

        return step, lambda: out

    agreed(make, steps=1)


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
    agreed(made_late(noise, noise))
    agreed(made_late(noise, lambda source: source + 1))


def test_random_initial_values_keep_their_order_around_a_draw_whose_shape_is_fed():
    def run(x, finish):
        mg.set_random_seed(0)
        first = mg.Variable(noise())
        code = first + mg.random_normal(mg.shape(x))
        second = mg.Variable(noise())
        twin = mg.Variable(second.initialized_value())
        return np.concatenate(finish([code * second + noise(), first, second, twin])).tolist()

    with mg.Graph().as_default(), mg.eager_mode():
        eager = run(mg.zeros([3]), evaluate)
    for looks_first in (False, True):
        with mg.Graph().as_default(), mg.Session() as session:
            x = mg.placeholder(mg.float32, [None])

            def finish(fetches, x=x, looks_first=looks_first):
                session.run(mg.global_variables_initializer())
                session.run(fetches[1] if looks_first else [])
                return session.run(fetches, {x: np.zeros(3)})

            assert run(x, finish) == eager


@pytest.mark.parametrize("look", ["run", "eval", "load"])
def test_an_initial_value_that_was_seen_or_replaced_stays(look):
    with mg.Graph().as_default(), mg.Session() as session:
        mg.set_random_seed(0)
        y = noise() + (w := mg.Variable(noise()))
        session.run(mg.global_variables_initializer())
        seen = {"run": lambda: session.run(w), "eval": w.eval, "load": lambda: w.load([7]) or 7}
        value = seen[look]()
        session.run(y)
        assert session.run(w) == value


COPIES = [lambda v: v, lambda v: v * 2, lambda v: v.initialized_value(), lambda v: v.read_value]


@pytest.mark.parametrize("start", COPIES)
def test_an_initial_value_that_follows_a_write_of_the_step_has_it_or_is_refused(start):
    make = made_late(start, lambda v: v.assign_add([1.0]))
    refused(make, "make the variable first", ["function"])
    if start is COPIES[1]:  # The product waits for the write, so the initializer would do it too.
        refused(make, "Make the variable before", ["session"])
    else:
        assert after("session", make) == after("eager", make)
    agreed(made_late(start, lambda v: v + 1))


@pytest.mark.parametrize("start", [*COPIES, lambda v: lambda: v + noise()])
def test_a_copy_that_the_step_does_not_use_has_the_write_before_it(start):
    def make():
        source, copies = mg.Variable([1.0]), []

        def step():
            write = source.assign_add([1.0])
            copies[:] = copies or [mg.Variable(start(source))]
            return write

        return step, lambda: [source, copies]

    assert after("session", make) == after("eager", make)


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


# Layers that only some paths build


def with_paths(use):
    """`use(count, first, second, x)` calls the two layers, and the steps count from 0."""

    def make():
        first, second, head = (mg.layers.Dense(2) for _ in range(3))
        count, y = mg.Variable(0), mg.Variable([[0.0, 0.0]])

        def step():
            total = y.assign_add(head(use(count + 0, first, second, mg.ones([1, 2]))))
            with mg.control_dependencies([total]):
                return count.assign_add(1)

        return step, y.value

    return make


@pytest.mark.parametrize("steps", [1, 3])
@pytest.mark.parametrize(
    "use",
    [
        lambda n, a, b, x: mg.cond(n > 0, lambda: a(x), lambda: x),
        lambda n, a, b, x: mg.cond(n > 0, lambda: a(x), lambda: b(x)),
        lambda n, a, b, x: mg.cond(n > 0, lambda: a(b(x)), lambda: b(a(x))) + a(x),
        lambda n, a, b, x: mg.cond(
            n < 1, lambda: b(x), lambda: mg.cond(n > 1, lambda: a(x), lambda: x)
        ),
        lambda n, a, b, x: mg.while_loop(lambda i, _: i < n, lambda i, y: (i + 1, a(y)), (0, x))[1],
        lambda n, a, b, x: a(
            mg.while_loop(lambda i, _: i < n, lambda i, y: (i + 1, a(y)), (0, x))[1]
        ),
    ],
)
def test_a_seeded_layer_may_be_built_on_one_path_alone(use, steps):
    agreed(with_paths(use), steps=steps)


def test_layers_that_branches_build_start_apart_and_follow_the_seed():
    def kernels(seed):
        mg.set_random_seed(seed)
        blocks = [mg.layers.Dense(2) for _ in range(3)]
        for block in blocks:
            mg.cond(True, lambda block=block: block(mg.ones([1, 2])), lambda: mg.ones([1, 2]))
        return [block.kernel.numpy().tobytes() for block in blocks]

    with mg.Graph().as_default(), mg.eager_mode():
        assert kernels(0) == kernels(0)
        assert len({*kernels(0), *kernels(1)}) == 6


def test_a_layer_that_one_branch_builds_is_refused_outside_it():
    make = with_paths(lambda n, a, b, x: a(mg.cond(n > 0, lambda: a(x), lambda: x)))
    refused(make, "before the cond")
    after("session", make, seed=None)

    def decayed(n, a, b, x):
        with mg.GradientTape():
            return mg.cond(n > 0, lambda: a(x), lambda: x) + sum(map(mg.nn.l2_loss, a.variables))

    refused(with_paths(decayed), "before the cond")


@pytest.mark.parametrize("flow", ["cond", "loop"])
def test_functional_layers_on_a_path_need_names_in_eager_mode(flow):
    def functional(*names):
        def use(n, a, b, x):
            def dense(name, y=x):
                return mg.layers.dense(y, 2, name=name)

            with mg.variable_scope("model", reuse=mg.AUTO_REUSE):
                if flow == "cond":
                    return dense(
                        None, mg.cond(n > 0, lambda: dense(names[0]), lambda: dense(names[1]))
                    )
                turn = lambda i, y: (i + 1, dense(names[0], y))  # noqa: E731
                return dense(None, mg.while_loop(lambda i, _: i < n, turn, (0, x))[1])

        return with_paths(use)

    agreed(functional("a", "b"))
    assert after("session", functional(None, None)) == after("function", functional(None, None))
    with pytest.raises(ValueError, match="Give it a `name`"):
        after("eager", functional(None, None))


@pytest.mark.parametrize("kind", ["template", "layer"])
def test_what_a_loop_first_calls_finds_its_own_variables_in_later_turns(kind):
    def scale(x):
        with mg.variable_scope("scale", reuse=mg.AUTO_REUSE):
            return x * mg.get_variable("w", [2])

    class Scale(mg.layers.Layer):
        def call(self, x):
            return scale(x)

    def make():
        model = mg.make_template("f", scale) if kind == "template" else Scale()
        y = mg.Variable(mg.ones([3, 2]))
        return lambda: y.assign(mg.map_fn(model, y)), y.value

    agreed(make)


def test_a_variable_that_each_turn_makes_anew_is_refused():
    def counting(get):
        def make():
            out, kept = mg.Variable([0.0, 0.0]), []
            return lambda: out.assign(mg.map_fn(lambda _: get(kept).assign_add(1), out)), out.value

        return make

    with pytest.raises(ValueError, match="before the loop"):
        after("eager", counting(lambda _: mg.Variable(0.0)))
    once = counting(lambda kept: (kept or kept.append(mg.Variable(0.0)) or kept)[0])
    assert agreed(once) == [[5, 6]]


# Tapes


def test_a_tape_in_a_turn_tells_a_loop_variable_from_the_tensor_that_it_got():
    def make():
        out, x = mg.Variable(0.0), mg.constant(3.0)

        def turn(i, y, _):
            with mg.GradientTape() as tape:
                tape.watch(y)
                product = y * x
            return i + 1, x, tape.gradient(product, y)

        return lambda: out.assign(mg.while_loop(lambda i, *_: i < 2, turn, (0, x, x))[2]), out.value

    assert agreed(make) == [3]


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
