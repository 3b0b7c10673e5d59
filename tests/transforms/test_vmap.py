import numpy as np
import pytest

import minigraph as mg
from minigraph import extend
from minigraph.testing import evaluate, run_in_graph_and_eager_modes
from tests.transforms.test_stack import Count

RANDOM = np.random.default_rng(0)
A, B = RANDOM.normal(size=(4, 3)), RANDOM.normal(size=(3, 4))
close = np.testing.assert_allclose


def test_axes_may_differ_by_argument_and_by_result(agreed):
    def f(pair, shared, *, scale):
        return {"sum": (pair["a"] + pair["b"]) * scale, "same": shared, "one": 1.0}

    def program(a):
        axes = ({"a": 0, "b": -1}, None), {"sum": 1, "same": None, "one": 0}
        return mg.vmap(f, *axes)({"a": a, "b": B}, a[0], scale=a[:, 0])

    found = agreed(program, A)
    close(found["sum"], (A.T + B) * A[:, 0])
    close(found["same"], A[0])
    close(found["one"], [1, 1, 1, 1])


def test_vmap_of_vmap_gives_every_pair(agreed):
    def distance(a, b):
        return mg.norm(a - b)

    pairs = mg.vmap(mg.vmap(distance, (None, 0)), (0, None))
    close(agreed(pairs, A, B.T), np.linalg.norm(A[:, None] - B.T, axis=-1))


def test_vectorized_map_takes_a_nest_of_rows(agreed):
    close(agreed(lambda a: mg.vectorized_map(lambda pair: pair[0] * pair[1], (a, B.T)), A), A * B.T)


def test_an_example_has_its_own_shape_even_if_the_batch_size_is_unknown():
    def f(x):
        assert (x.shape, mg.constant_value(mg.size(x))) == ([3], 3)
        return mg.reshape(x, [mg.shape(x)[0], 1])

    with mg.Graph().as_default(), mg.Session() as session:
        x = mg.placeholder(mg.float64, [None, 3])
        y = mg.vmap(f)(x)
        assert y.shape == [None, 3, 1]
        for rows in (0, 1, 4):
            close(session.run(y, {x: A[:rows]}), A[:rows, :, None])


def test_sizes_that_only_a_run_tells_must_agree_too():
    with mg.Graph().as_default(), mg.Session() as session:
        x, y = (mg.placeholder(mg.float64, [None, 3]) for _ in range(2))
        with pytest.raises(mg.errors.InvalidArgumentError, match="numbers of rows"):
            session.run(mg.vmap(mg.add)(x, y), {x: A, y: A[:1]})


def attention_loss(weights, x, label):
    queries, keys, values = (x @ weights[name] for name in "qkv")
    mixed = x + mg.nn.softmax(mg.matmul(queries, keys, transpose_b=True) / 2) @ values
    mean, variance = mg.nn.moments(mixed, [1], keep_dims=True)
    logits = mg.reduce_mean(mg.nn.relu((mixed - mean) * mg.rsqrt(variance + 1e-5)), 0)
    return mg.nn.sparse_softmax_cross_entropy_with_logits(labels=label, logits=logits)


def test_per_example_gradients_take_the_same_ops_for_any_number_of_examples():
    weights, counts = {name: RANDOM.normal(size=(4, 4)) for name in "qkv"}, []
    with mg.eager_mode():
        for size in (2, 9):
            xs, labels = RANDOM.normal(size=(size, 5, 4)), RANDOM.integers(0, 4, size)
            with extend.transforming(Count()) as count:
                found = mg.vmap(mg.grad(attention_loss), (None, 0, 0))(weights, xs, labels)
            counts.append(count.calls)
            close(found["k"][1], mg.grad(attention_loss)(weights, xs[1], labels[1])["k"])
    assert counts[0] == counts[1]


def collatz_steps(n):
    def turn(n, steps):
        return mg.cond(mg.equal(n % 2, 0), lambda: n // 2, lambda: 3 * n + 1), steps + 1

    return mg.while_loop(lambda n, _: n > 1, turn, (n, 0))[1]


def test_each_example_takes_its_own_branches_and_its_own_number_of_turns(agreed):
    assert agreed(mg.vmap(collatz_steps), [1, 6, 7, 2]).tolist() == [0, 8, 16, 1]
    assert agreed(mg.vmap(mg.vmap(collatz_steps)), [[1, 6], [1, 1], [7, 2]]).tolist() == [
        [0, 8],
        [0, 0],
        [16, 1],
    ]


def test_a_loop_whose_length_differs_has_the_right_gradients(agreed):
    def power(w, n):
        return mg.while_loop(lambda i, _: i < n, lambda i, y: (i + 1, y * w), (0, np.float64(1)))[1]

    def program(w, n):
        total = mg.grad(lambda w: mg.reduce_sum(mg.vmap(power, (None, 0))(w, n)))(w)
        return mg.vmap(mg.grad(power), (None, 0))(w, n), total

    each, total = agreed(program, 2.0, np.array([0, 3, 1, 2], np.int32))
    assert (each.tolist(), total) == ([0, 12, 1, 4], 17)


def test_a_flag_that_starts_alike_may_come_to_differ(agreed):
    def halvings(x):
        def turn(done, count, x):
            return x < 2, count + 1, x / 2

        return mg.while_loop(lambda done, *_: ~done, turn, (False, 0, x))[1]

    assert agreed(mg.vmap(halvings), [1.0, 9.0, 4.0]).tolist() == [1, 4, 3]


@pytest.mark.parametrize("limit", [0, 1, 7])
def test_a_loop_whose_integers_come_to_differ_has_the_same_bits_in_each_mode(limit, agreed):
    def f(w, x):
        def turn(i, j, y):
            step = 1 + mg.cast(y[0] + mg.random_normal([]) > 0, mg.int32)
            return i + step, j + i, mg.tanh(mg.matmul((y + w[i] * w[j % 8])[None], w)[0])

        _, j, y = mg.while_loop(lambda i, *_: i < limit, turn, (0, 0, x))
        return mg.reduce_sum(y * mg.matmul(w[j % 8][None], w)) + mg.random_normal([])

    def program(w, xs):
        total = mg.grad(lambda w: mg.reduce_sum(mg.vmap(f, (None, 0))(w, xs)))(w)
        return mg.vmap(mg.value_and_grad(f), (None, 0))(w, xs), total

    values = np.random.default_rng(0).normal(size=(45, 40)).astype(np.float32) / 3
    assert agreed(program, values[:40], values[40:])[1].any()


def test_a_loop_that_starts_again_never_calls_python_twice():
    def f(x):
        turn = lambda i: i + mg.reshape(mg.py_func(abs, [x], mg.int32), [])  # noqa: E731
        return mg.while_loop(lambda i: i < 3, turn, [0])

    with mg.eager_mode(), pytest.raises(ValueError, match="Start that integer as a batched one"):
        mg.vmap(f)(np.int32([1, 2]))


@pytest.mark.parametrize("rows", [[0, 9, 2], [9, 9], [1]])
def test_an_example_does_not_run_what_it_has_not_chosen(rows, agreed):
    def f(row):
        return mg.cond(row < 4, lambda: mg.gather(A, row)[0], lambda: np.float64(-1))

    close(agreed(mg.vmap(f), rows), [A[row, 0] if row < 4 else -1 for row in rows])


def test_the_branch_not_taken_puts_no_nan_into_a_gradient(agreed):
    def f(w, x):
        return mg.cond(x >= 0, lambda: mg.sqrt(w * x), lambda: w * x)

    close(agreed(mg.vmap(mg.grad(f, 1), (None, 0)), 1.0, [4.0, -1.0]), [0.25, 1])
    assert agreed(mg.vmap(mg.grad(f), (None, 0)), 1.0, [0.0, -3.0])[1] == -3


def test_an_empty_batch_goes_through_branches_and_loops(agreed):
    assert agreed(mg.vmap(collatz_steps), np.zeros(0, np.int32)).shape == (0,)


def test_an_assertion_holds_for_each_example(run):
    def checked(x):
        with mg.control_dependencies([mg.Assert(x > 0, [x])]):
            return mg.identity(x)

    assert run(mg.vmap(checked), [1, 2]).tolist() == [1, 2]
    with pytest.raises(mg.errors.InvalidArgumentError, match="assertion failed: -2"):
        run(mg.vmap(checked), [1, -2])


@pytest.mark.parametrize(
    "draw",
    [
        lambda x: mg.random_normal([30]),
        lambda x: mg.nn.dropout(mg.ones([30]), 0.5),
        lambda x: mg.nn.dropout(x + mg.ones([2, 30], x.dtype), 0.5, [30]),
        lambda x: mg.random_shuffle(mg.range(30)),
        lambda x: mg.multinomial(mg.zeros([1, 9]), 30),
    ],
)
def test_each_example_draws_its_own_numbers(draw, agreed):
    assert len({row.tobytes() for row in agreed(mg.vmap(draw), np.zeros(4))}) == 4


@run_in_graph_and_eager_modes
def test_layers_are_built_and_read_under_vmap():
    model = mg.layers.Sequential([mg.layers.Dense(2), mg.layers.BatchNormalization()])

    def slopes(x):
        with mg.GradientTape() as tape:
            y = model(x[None])
        return tape.gradient(y, model.trainable_variables[0])

    each = mg.vmap(slopes)(A)
    evaluate(mg.global_variables_initializer())
    close(evaluate(each), np.stack([A, A], -1) / np.sqrt(1.001))


def leak():
    kept = []
    mg.vmap(kept.append)(A)
    return kept[0] + 1


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: mg.vmap(mg.Variable(A[0]).assign)(A), ValueError, "write to a variable has no"),
        (lambda: mg.vmap(mg.add)(A, B), ValueError, "equally many examples, not \\[3, 4\\]"),
        (lambda: mg.vmap(mg.sin)([1.0, 2.0]), ValueError, "a scalar has no axis"),
        (lambda: mg.vmap(mg.sin, None)(A), ValueError, "no argument holds examples"),
        (lambda: mg.vmap(mg.sin, (0, 0))(A), ValueError, "in_axes must be an integer"),
        (lambda: mg.vmap(mg.sin, 2)(A), ValueError, "axis 2 is out of range"),
        (lambda: mg.vmap(mg.sin, 0, None)(A), ValueError, "out_axes is None for a result that"),
        (lambda: mg.vmap(lambda x: mg.reduce_sum(x, -2))(A), ValueError, "range for rank 1"),
        (lambda: mg.vmap(lambda x: 1 if x[0] > 0 else 0)(A), TypeError, "has many values"),
        (lambda: mg.vmap(lambda x: x.numpy())(A), TypeError, "has many values"),
        (lambda: mg.vmap(mg.Variable)(A), ValueError, "a value for each example"),
        (leak, ValueError, "a value for each example"),
    ],
)
@run_in_graph_and_eager_modes
def test_what_has_no_meaning_is_refused_at_the_users_line(call, error, message):
    with pytest.raises(error, match=f"(?s){message}.*test_vmap.py"):
        call()


def test_results_whose_shapes_differ_are_refused(run):
    with pytest.raises(mg.errors.InvalidArgumentError, match="rows of different shapes"):
        run(mg.vmap(lambda x: x[x > 0]), [[1, 2], [1, -2]])


def test_a_loops_body_never_makes_its_variables_twice():
    def counted(x, limit):
        def turn(i, positives):
            return i + 1, positives + mg.cast(mg.layers.dense(x[None], 1)[0, 0] > 0, mg.int32)

        return mg.while_loop(lambda i, _: i < limit, turn, (0, 0))

    with mg.Graph().as_default():
        mg.vmap(counted)(A, np.arange(4, dtype=np.int32))
        assert len(mg.global_variables()) == 2
        with pytest.raises(ValueError, match="records this loop's body twice"):
            mg.vmap(counted, (0, None))(A, 2)
