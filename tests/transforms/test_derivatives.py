import itertools

import numpy as np
import pytest

import minigraph as mg
from minigraph import extend
from minigraph.testing import evaluate, run_in_graph_and_eager_modes

X, V = np.array([0.5, -1.0, 2.0]), np.array([1.0, 2.0, -3.0])
W = np.arange(6.0).reshape(3, 2) / 5
close = np.testing.assert_allclose


@extend.define_op(extend.like_input, extend.FLOAT)
def cube(x):
    return x**3


@cube.gradient
def _(call, grad):
    return 3 * grad * mg.square(call.input)


def cube_by_loop(x):
    return mg.while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, y * x), (0, x))[1]


def cube_by_scan(x):
    return mg.scan(mg.multiply, mg.stack([x, x, x]))[-1]


def cube_by_branches(x):
    return mg.cond(x > 0, lambda: mg.exp(3 * mg.log(x)), lambda: -(mg.sqrt(-x) ** 6))


def cube_by_nested_loops(x):
    def turn(i, y):
        inner = mg.while_loop(lambda j, _: j < i, lambda j, z: (j + 1, z * x), (0, y))[1]
        return i + 1, mg.cond(i > 0, lambda: inner, lambda: y)

    return mg.while_loop(lambda i, _: i < 3, turn, (0, mg.ones_like(x)))[1]


@mg.custom_gradient
def cube_by_custom_gradient(x):
    return mg.stop_gradient(x**3), lambda grad: 3 * grad * x * x


CUBES = [cube, cube_by_loop, cube_by_scan, cube_by_branches, cube_by_nested_loops]
CUBES += [cube_by_custom_gradient, mg.recompute_grad(lambda x: x * x * x)]
DERIVATIVES = {
    "grad": mg.grad,
    "jvp": lambda f: lambda x: mg.jvp(f, [x], [mg.ones_like(x)])[1],
    "jacobian": mg.jacobian,
}


@pytest.mark.parametrize("names", list(itertools.product(DERIVATIVES, repeat=2)), ids="-".join)
@pytest.mark.parametrize("f", CUBES)
def test_derivatives_compose_on_either_side_of_vmap(f, names, agreed):
    first, second = (DERIVATIVES[name] for name in names)

    def program(xs):
        around = second(lambda t: mg.reduce_sum(mg.vmap(first(f))(xs * t)))
        return mg.vmap(second(first(f)))(xs), around(np.float64(1))

    inside, outside = agreed(program, X)
    close(inside, 6 * X)
    close(outside, 6 * X @ X)


@pytest.mark.parametrize("f", CUBES)
def test_third_and_fourth_derivatives(f, run):
    third = mg.grad(mg.grad(mg.grad(f)))
    close(run(lambda x: [third(x), mg.grad(third)(x)], 1.5), [6, 0], atol=1e-12)


@pytest.mark.parametrize("f", CUBES)
def test_function_may_stand_anywhere_among_them(f, agreed):
    traced = mg.function

    def program(xs):
        return [
            mg.vmap(mg.grad(f))(xs),
            mg.vmap(mg.grad(traced(f)))(xs),
            mg.vmap(traced(mg.grad(f)))(xs),
            mg.grad(lambda xs: mg.reduce_sum(traced(mg.vmap(f))(xs)))(xs),
            mg.jvp(traced(mg.vmap(f)), [xs], [mg.ones_like(xs)])[1],
        ]

    close(agreed(program, X), [3 * X**2] * 5)


def test_gradients_are_nested_as_the_arguments_are(agreed):
    def loss(weights, scale, x, *, power):
        return scale * mg.reduce_sum((x * weights["w"][0] + weights["b"]) ** power), {"x": x}

    def program(x):
        weights = {"w": [x * 2], "b": np.float64(1), "unused": (x,)}
        return mg.value_and_grad(loss, (0, -2), has_aux=True)(weights, np.float64(3), x, power=2)

    (value, aux), (for_weights, for_scale) = agreed(program, X)
    inner = 2 * X * X + 1
    close([value, for_scale, for_weights["b"]], [3 * inner @ inner, inner @ inner, 6 * inner.sum()])
    close([aux["x"], for_weights["w"][0], for_weights["unused"][0]], [X, 6 * inner * X, 0 * X])


def test_one_tensor_given_twice_gets_each_arguments_share(run):
    close(
        run(lambda x: mg.grad(lambda a, b: a * mg.sin(b), (0, 1))(x, x), 2.0),
        [np.sin(2), 2 * np.cos(2)],
    )


def test_an_inner_derivative_does_not_mistake_the_outer_variable_for_its_own(run):
    def outer(x):
        return x * mg.grad(lambda y: x + y)(x)

    assert run(mg.grad(outer), 5.0) == 1


@run_in_graph_and_eager_modes
def test_a_variable_may_be_an_argument_and_a_tape_outside_sees_one_in_a_closure():
    w = mg.Variable(2.0)
    with mg.GradientTape() as tape:
        slope = mg.grad(lambda x: w * w * x * x)(3.0)
    evaluate(w.initializer)
    assert evaluate([slope, tape.gradient(slope, w), mg.grad(mg.square)(w)]) == [24, 24, 4]


def test_vjp_and_jvp_multiply_by_the_jacobian(agreed):
    def f(x, w):
        return {"y": mg.tanh(x)[None] @ w, "count": mg.size(x)}, "aux"

    def program(x):
        y, pull_back, aux = mg.vjp(f, x, W, has_aux=True)
        assert aux == "aux"
        pulled = [pull_back({"y": np.array([[a, 0.0]]), "count": None}) for a in (1, 2)]
        return y["y"], pulled, mg.jvp(f, (x, W), (V, 0 * W), has_aux=True)[1]["y"]

    y, (once, twice), pushed = agreed(program, X)
    close(y, [np.tanh(X) @ W])
    close([once[0], twice[0]], np.outer([1, 2], W[:, 0] / np.cosh(X) ** 2))
    close(once[1], np.outer(np.tanh(X), [1, 0]))
    close(pushed, [V / np.cosh(X) ** 2 @ W])


def test_a_jacobian_is_nested_as_the_results_and_then_as_the_arguments(agreed):
    def f(x, w):
        return {"y": (x[None] @ w)[0], "total": mg.reduce_sum(x)}

    found = agreed(lambda x: mg.jacobian(f, (0, 1))(x, W), X)
    close(found["y"][0], W.T)
    close(found["y"][1], np.einsum("i,jk->jik", X, np.eye(2)))
    close(found["total"][0], [1, 1, 1])
    close(found["total"][1], 0 * W)


def test_hessian(agreed):
    found = agreed(mg.hessian(lambda x: mg.reduce_sum(x**3) + x[0] * x[1]), X)
    close(found, np.diag(6 * X) + np.array([[0, 1, 0], [1, 0, 0], [0, 0, 0]]))


def test_a_tapes_jacobians(agreed):
    def program(x):
        unused = x + 1
        with mg.GradientTape(persistent=True) as tape:
            tape.watch([x, unused])
            y = mg.sin(x) @ W
        assert tape.jacobian(y, {"a": unused}) == {"a": None}
        assert tape.batch_jacobian(y, unused) is None
        return tape.jacobian(y, [x, unused], "zero"), tape.batch_jacobian(y, x)

    x = np.stack([X, V])
    (whole, zeros), by_row = agreed(program, x)
    close(by_row, np.einsum("bi,ij->bji", np.cos(x), W))
    close(whole, np.einsum("bji,bc->bjci", by_row, np.eye(2)))
    close(zeros, np.zeros((2, 2, 2, 3)))


@run_in_graph_and_eager_modes
def test_a_tape_that_is_not_persistent_gives_one_jacobian_even_for_a_table():
    table = mg.Variable(W)
    with mg.GradientTape() as tape:
        y = mg.gather(table, [2, 2])[:, 0]
    evaluate(table.initializer)
    assert evaluate(tape.jacobian(y, table)).tolist() == [[[0, 0], [0, 0], [1, 0]]] * 2
    with pytest.raises(RuntimeError, match="has been used"):
        tape.jacobian(y, table)


def test_hessians_in_a_graph_even_through_a_loop():
    with mg.Graph().as_default(), mg.Session() as session:
        x, w = mg.placeholder(mg.float64, [None]), mg.Variable(W)
        y = [cube_by_loop(x), mg.reduce_sum(w * w) + mg.reduce_sum(3 * w)]
        session.run(w.initializer)
        for_x, for_w = session.run(mg.hessians(y, [x, w]), {x: X})
    close(for_x, np.diag(6 * X))
    close(for_w, 2 * np.eye(6).reshape(3, 2, 3, 2))


def test_a_tape_and_gradients_differentiate_each_other_through_control_flow():
    with mg.Graph().as_default():
        x = mg.constant(1.5)
        with mg.GradientTape() as tape:
            tape.watch(x)
            (first,) = mg.gradients(cube_by_nested_loops(x), x)
        second = tape.gradient(first, x)
        assert evaluate([first, second, *mg.gradients(second, x)]) == [6.75, 9, 6]


def test_jvp_refuses_a_gradient_function_that_it_cannot_differentiate():
    @mg.custom_gradient
    def double(x):
        return 2 * x, lambda grad: mg.py_func(lambda g: 2 * g, [grad], grad.dtype)

    with mg.eager_mode(), pytest.raises(ValueError, match="PyFunc: jvp needs each"):
        mg.jvp(double, [X], [V])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: mg.grad(mg.sin)(X), TypeError, "must return one float, not float64 \\(3,\\)"),
        (lambda: mg.grad(lambda x: (x, x))(1.0), TypeError, "must return one float"),
        (lambda: mg.grad(mg.square)(3), TypeError, "along floats, but an argument is int32"),
        (lambda: mg.grad(mg.sin, 1)(1.0), TypeError, "there are 1 positional arguments"),
        (lambda: mg.grad(mg.add, (0, -2))(1.0, 1.0), ValueError, "names an argument twice"),
        (lambda: mg.grad(mg.sin, has_aux=True)(1.0), TypeError, "must return a pair"),
        (lambda: mg.grad(3), TypeError, "needs a function"),
        (lambda: mg.jvp(mg.sin, X, V), TypeError, "needs two tuples"),
        (lambda: mg.jvp(mg.sin, [X], [V, V]), TypeError, "tangents must be nested as"),
        (
            lambda: mg.jvp(mg.sin, [X], [1.0]),
            ValueError,
            "a tangent of float64 \\(\\) does not fit",
        ),
        (lambda: mg.vjp(mg.sin, X)[1](W), ValueError, "a cotangent of float64 \\(3, 2\\) does not"),
        (lambda: mg.jacobian(mg.size)(X), TypeError, "a result is int32"),
    ],
)
@run_in_graph_and_eager_modes
def test_bad_input_is_refused_at_the_users_line(call, error, message):
    with pytest.raises(error, match=f"(?s){message}.*test_derivatives.py"):
        call()


@pytest.mark.parametrize(
    "change",
    [
        mg.nn.relu,
        mg.nn.l2_normalize,
        lambda g: mg.cast(mg.cast(g, mg.int32), g.dtype),
        lambda g: g * g,
    ],
)
def test_jvp_refuses_a_gradient_function_that_is_not_linear(change, run):
    f = mg.custom_gradient(lambda x: (x + 0, change))
    with pytest.raises(ValueError, match="linear in its gradient"):
        run(lambda x: mg.jvp(f, [x], [x]), X)


def test_a_variable_that_the_function_reads_behind_its_argument_is_refused():
    with mg.Graph().as_default(), mg.eager_mode():
        w = mg.Variable(2.0)
        assert float(mg.grad(mg.multiply)(w, w)) == 2
        with pytest.raises(ValueError, match="reads 'Variable:0' itself"):
            mg.grad(lambda _: w * w)(w)


@pytest.mark.parametrize("f", [cube_by_loop, cube_by_branches, cube_by_nested_loops])
def test_a_tape_does_not_differentiate_what_ran_before_it_watched(f, run):
    def program(x):
        with mg.GradientTape(persistent=True) as tape:
            before = f(x)
            assert tape.gradient(before * before, before) is None
            tape.watch(x)
            return tape.gradient(before * x, x)

    close(run(program, 2.0), 8)


def test_a_third_pass_through_a_loop_adds_in_the_same_order_in_every_mode(agreed):
    @mg.custom_gradient
    def softplus(x):
        power = mg.exp(x)
        return mg.log(1 + power), lambda grad: grad * (1 - 1 / (1 + power))

    def f(x):
        turn = lambda i, y: (i + 1, softplus(y) * x)  # noqa: E731
        return mg.reduce_sum(mg.while_loop(lambda i, _: i < 2, turn, (0, x))[1])

    x, v = np.random.default_rng(0).normal(size=(2, 50)).astype(np.float32)
    found, matrix = agreed(lambda x, v: (mg.jvp(mg.grad(f), [x], [v])[1], mg.hessian(f)(x)), x, v)
    close(found, matrix @ v, 1e-4, 1e-5)
