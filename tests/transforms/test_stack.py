import collections
import threading

import numpy as np
import pytest

import minigraph as mg
from minigraph import debug, extend

X = np.array([0.5, -1.0, 2.0])


class Count(extend.Transform):
    def __init__(self):
        self.calls = collections.Counter()

    def apply(self, op, inputs, attributes, name):
        self.calls[op.name] += 1
        return op(*inputs, name=name, **attributes)


class Swap(extend.Transform):
    def __init__(self, old, new):
        self.old, self.new = extend.find_op(old), new

    def apply(self, op, inputs, attributes, name):
        return self.new(*inputs) if op is self.old else op(*inputs, name=name, **attributes)


def in_a_branch(x):
    return mg.cond(mg.reduce_sum(x) > 0, lambda: mg.tanh(x), lambda: x)


def in_a_loop(x):
    return mg.while_loop(lambda i, _: i < 1, lambda i, y: (i + 1, mg.tanh(y)), (0, x))[1]


def in_a_scan(x):
    return mg.scan(lambda _, row: mg.tanh(row), x, np.float64(0))


PLACES = [mg.tanh, in_a_branch, in_a_loop, in_a_scan, mg.vmap(mg.tanh), mg.vmap(in_a_loop)]


@pytest.mark.parametrize("wrap", [lambda f: f, mg.function], ids=["plain", "function"])
@pytest.mark.parametrize("place", PLACES)
def test_a_transform_reaches_every_op_in_every_mode(place, wrap, agreed):
    inner = wrap(place)

    def program(x):
        with extend.transforming(Swap("Tanh", mg.sin)):
            changed = inner(x)
        return changed, inner(x)

    np.testing.assert_allclose(agreed(program, X), [np.sin(X), np.tanh(X)])


def test_the_top_transforms_ops_go_to_the_one_below(run):
    def program(x):
        first, second = Swap("Tanh", mg.sin), Swap("Sin", mg.cos)
        with extend.transforming(second), extend.transforming(first):
            chained = mg.tanh(x)
        with extend.transforming(first), extend.transforming(second):
            return chained, mg.tanh(x)

    np.testing.assert_allclose(run(program, X), [np.cos(X), np.sin(X)])


@pytest.mark.parametrize("place", PLACES)
def test_a_tape_sees_the_ops_at_its_own_level(place, agreed):
    def program(x):
        def swapped(x):
            with extend.transforming(Swap("Tanh", mg.sin)):
                return mg.reduce_sum(place(x))

        with extend.transforming(Swap("Tanh", mg.sin)):
            above = mg.grad(lambda x: mg.reduce_sum(place(x)))(x)
        return mg.grad(swapped)(x), above

    np.testing.assert_allclose(agreed(program, X), [np.cos(X), np.cosh(X) ** -2])


def test_under_a_transform_a_function_replays_its_trace():
    runs = []
    function = mg.function(lambda x: runs.append(1) or in_a_loop(x))
    with mg.eager_mode(), extend.transforming(Count()) as count:
        function(X), function(X)
    assert (count.calls["Tanh"], len(runs)) == (2, 1)


def test_a_function_does_not_go_round_a_subclass_of_eager_mode():
    class Logging(extend.EagerMode):
        def apply(self, op, inputs, attributes, name):
            seen.append(op.name)
            return super().apply(op, inputs, attributes, name)

        def cond(self, pred, true_fn, false_fn):
            seen.append("cond")
            return super().cond(pred, true_fn, false_fn)

    seen, function = [], mg.function(in_a_branch)
    with mg.eager_mode() as eager:
        function(X)
        with extend.use_mode(Logging(eager.root, eager.store)):
            function(X)
            replayed, seen = seen, []
            in_a_branch(X)
    assert replayed == seen
    assert {"cond", "Tanh"} <= set(seen)


class Tangents(extend.Transform):
    """Forward mode for any op, from two backward passes. It has no rule for control flow."""

    def __init__(self, x):
        self.tangents = {x: mg.ones_like(x)}

    def apply(self, op, inputs, attributes, name):
        moving = [x for x in inputs if x in self.tangents]
        if not moving:
            return op(*inputs, name=name, **attributes)
        with mg.GradientTape() as tape:
            tape.watch(moving)
            y = op(*inputs, name=name, **attributes)
        if isinstance(y, mg.Tensor) and y.dtype.is_floating:
            with mg.GradientTape() as outer:
                outer.watch(weight := mg.zeros_like(y))
                pulled = tape.gradient(y, moving, weight)
            self.tangents[y] = outer.gradient(pulled, weight, [self.tangents[x] for x in moving])
        return y


@pytest.mark.parametrize("place", [in_a_branch, in_a_loop])
def test_a_transform_that_would_lose_its_values_in_a_graphs_control_flow_is_refused(place):
    def slope(x):
        with extend.transforming(Tangents(x)) as forward:
            y = place(x)
        return forward.tangents[y]

    with mg.eager_mode():
        np.testing.assert_allclose(slope(mg.constant(X)), 1 - np.tanh(X) ** 2)
    with mg.Graph().as_default(), pytest.raises(ValueError, match="Tangents may only pass this op"):
        slope(mg.constant(X))


def test_the_stack_is_as_before_after_an_error_and_in_another_thread():
    class Failing(extend.Transform):
        def apply(self, op, inputs, attributes, name):
            raise ValueError("no")

    def elsewhere():
        with mg.eager_mode():
            results.append(float(mg.negative(1.0)))

    results = []
    with mg.eager_mode(), extend.transforming(Count()) as count:
        with pytest.raises(ValueError, match="Tanh: no"), extend.transforming(Failing()):
            (thread := threading.Thread(target=elsewhere)).start()
            thread.join()
            mg.tanh(1.0)
        mg.sin(1.0)
    assert (results, count.calls) == ([-1], {"Sin": 1})


def test_a_tape_that_stops_leaves_the_others_in_their_order():
    with mg.eager_mode():
        x = mg.constant(X)
        with mg.GradientTape() as tape, extend.transforming(Swap("Tanh", mg.sin)):
            tape.watch(x)
            with tape.stop_recording():
                mg.exp(x)
            slope = tape.gradient(mg.tanh(x), x)
            np.testing.assert_allclose([slope, mg.tanh(x)], [np.cos(X), np.sin(X)])
        np.testing.assert_allclose(mg.tanh(x), np.tanh(X))


def test_initial_values_are_not_transformed():
    with mg.Graph().as_default(), mg.eager_mode(), extend.transforming(Swap("Tanh", mg.sin)):
        assert mg.Variable(lambda: mg.tanh(X)).numpy().tolist() == np.tanh(X).tolist()


def test_the_search_for_nans_works_inside_vmap():
    def root(x):
        with debug.find_nans():
            return mg.sqrt(x)

    with mg.eager_mode(), pytest.raises(mg.errors.InvalidArgumentError, match="Sqrt: made a NaN"):
        mg.vmap(root)(X)


def test_only_a_transform_object_can_go_on_the_stack():
    with pytest.raises(TypeError, match="needs a Transform object"), extend.transforming(Count):
        pass


def test_an_op_that_is_defined_again_replaces_the_old_one_unless_that_is_built_in():
    def define(name):
        return extend.define_op(extend.like_input, extend.FLOAT, name=name)(lambda x: -x)

    define("Twice")
    assert define("Twice") is extend.find_op("Twice")
    for name in ("Add", "Transpose"):
        built_in, own = extend.find_op(name), define(name)
        assert extend.find_op(name) is built_in
        with mg.eager_mode():
            assert mg.vmap(own)(X).numpy().tolist() == (-X).tolist()
