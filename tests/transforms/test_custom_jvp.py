"""A derivative of one's own in forward mode, which every transform can use."""

import functools

import numpy as np
import pytest

import minigraph as mg

RNG = np.random.default_rng(0)
W, X, V = RNG.normal(size=(3, 3)) * 0.3, RNG.normal(size=3), RNG.normal(size=3)
close = functools.partial(np.testing.assert_allclose, rtol=1e-7, atol=1e-9)


def layer(z, w, x):
    return mg.tanh(mg.reduce_sum(w * z, 1) + x)


def iterate(step, z):
    def turn(z, _):
        return (new := step(z)), mg.reduce_max(mg.abs(new - z))

    return mg.while_loop(lambda _, error: error > 1e-13, turn, (z, np.float64(1)))[0]


def unrolled(w, x):
    return functools.reduce(lambda z, _: layer(z, w, x), range(50), x)


def implicit(solver):
    @functools.partial(mg.custom_jvp, nondiff_argnums=(0,))
    def fixed_point(f, w, x):
        return mg.stop_gradient(iterate(lambda z: f(z, w, x), x))

    @fixed_point.defjvp
    def _(f, primals, tangents):
        z = fixed_point(f, *primals)
        push = mg.jvp(lambda w, x: f(z, w, x), primals, tangents)[1]
        slopes = mg.jacobian(f)(z, *primals)
        if solver == "solve":
            return z, mg.matrix_solve(np.eye(3) - slopes, push[:, None])[:, 0]
        return z, iterate(lambda dz: mg.reduce_sum(slopes * dz, 1) + push, push)

    return functools.partial(fixed_point, layer)


def total(f):
    return lambda w, x: mg.reduce_sum(mg.sin(f(w, x)))


def two_tapes(f, w, x):
    with mg.GradientTape() as outer:
        outer.watch([w, x])
        with mg.GradientTape() as inner:
            inner.watch(x)
            y = total(f)(w, x)
        penalty = mg.reduce_sum(inner.gradient(y, x) ** 2)
    return list(map(mg.convert_to_tensor, outer.gradient(penalty, [w, x])))


def rows(x):
    return mg.stack([x, -2 * x + 1])


def in_a_branch(f):
    return lambda w, x: mg.cond(x[0] > 0.5, lambda: f(w, x), lambda: x * x)


def in_a_loop(f):
    return lambda w, x: mg.while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, f(w, y)), (0, x))[1]


PROGRAMS = {
    "grad": lambda f, w, x: mg.value_and_grad(total(f), (0, 1))(w, x),
    "jvp": lambda f, w, x: mg.jvp(f, (w, x), (w * w, V)),
    "vjp": lambda f, w, x: mg.vjp(f, w, x)[1](V),
    "jacobian": lambda f, w, x: mg.jacobian(f, (0, 1))(w, x),
    "hessian": lambda f, w, x: mg.hessian(total(f), 1)(w, x),
    "jvp of grad": lambda f, w, x: mg.jvp(mg.grad(total(f)), (w, x), (w, V))[1],
    "jvp of jvp": lambda f, w, x: mg.jvp(lambda x: mg.jvp(f, (w, x), (w, V))[1], (x,), (V,))[1],
    "vmap of grad": lambda f, w, x: mg.vmap(mg.grad(total(f)), (None, 0))(w, rows(x)),
    "grad of vmap": lambda f, w, x: two_tapes(mg.vmap(f, (None, 0)), w, rows(x)),
    "tapes": two_tapes,
    "recomputed": lambda f, w, x: two_tapes(mg.recompute_grad(f), w, x),
    "traced": lambda f, w, x: two_tapes(mg.function(f), w, x),
    "branch": lambda f, w, x: two_tapes(mg.vmap(in_a_branch(f), (None, 0)), w, rows(x)),
    "loop": lambda f, w, x: two_tapes(in_a_loop(f), w, x),
}


@pytest.mark.parametrize("solver", ["solve", "iterate"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_an_implicit_layer_has_the_derivatives_of_the_unrolled_one(name, solver, agreed):
    found = agreed(functools.partial(PROGRAMS[name], implicit(solver)), W, X)
    with mg.Graph().as_default(), mg.eager_mode():
        expected = PROGRAMS[name](unrolled, mg.constant(W), mg.constant(X))
    for a, b in zip(mg.nest.flatten(found), mg.nest.flatten(expected), strict=True):
        close(a, b.numpy())


def test_the_rule_is_used_and_the_function_runs_once(run):
    calls = []

    @mg.custom_jvp
    def rounded(x, scale=2.0):
        calls.append(x)
        return {"y": mg.round(x) * scale, "sign": x > 0}

    @rounded.defjvp
    def _(primals, tangents):
        return rounded(*primals), {"y": tangents[0] * primals[1], "sign": None}

    slope = run(lambda x: mg.grad(lambda x: rounded(x=x)["y"])(x), np.float32(1.2))
    assert (slope, len(calls)) == (2, 1)


def test_what_the_function_takes_from_outside_gets_its_ordinary_gradient(agreed):
    def program(x, outer):
        v = mg.Variable(3.0) if not made or made[0] is not mg.get_default_graph() else made[1]
        made[:] = mg.get_default_graph(), v
        f = mg.custom_jvp(lambda x: x * v * outer)
        f.defjvp(lambda xs, dxs: (f(*xs), 100 * dxs[0]))
        with mg.GradientTape() as tape:
            tape.watch([x, outer])
            y = f(x)
        return tape.gradient(y, [x, v, outer])

    made = []
    assert agreed(program, np.float32(2), np.float32(5)) == [100, 10, 6]


def test_a_trace_follows_the_rule_and_what_it_reads():
    f, scale = mg.custom_jvp(lambda x: x), 2.0
    f.defjvp(lambda xs, dxs: (xs[0], dxs[0] * scale))
    slope, x = mg.function(mg.grad(f)), np.float32(1)
    with mg.eager_mode():
        before, scale = float(slope(x)), 3.0
        after = float(slope(x))
        f.defjvp(lambda xs, dxs: (xs[0], -dxs[0]))
        assert (before, after, float(slope(x))) == (2, 3, -1)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (None, "no rule yet"),
        (lambda xs, dxs: dxs[0], "must return a pair"),
        (lambda xs, dxs: (xs[0], dxs), "must be nested as"),
        (lambda xs, dxs: (xs[0], dxs[0][None]), "does not fit"),
        (lambda xs, dxs: (xs[0], dxs[0] * dxs[0]), "linear in its tangents"),
        (lambda xs, dxs: (xs[0], mg.clip_by_value(dxs[0], -1, 1)), "linear in its tangents"),
        (lambda xs, dxs: (xs[0], mg.where(dxs[0] > 0, dxs[0], 0)), "linear in its tangents"),
        (lambda xs, dxs: (xs[0], mg.stop_gradient(dxs[0])), "linear in its tangents"),
    ],
)
def test_a_bad_rule_is_refused(rule, message, run):
    f = mg.custom_jvp(lambda x: x)
    f.defjvp(rule)
    with pytest.raises((TypeError, ValueError), match=message):
        run(lambda x: mg.vjp(f, x)[1](x), X)
