import numpy as np
import pytest

import minigraph as mg
from minigraph.testing import evaluate, run_in_graph_and_eager_modes


def unknown(value):
    """Return a tensor whose value a graph cannot know before it runs."""
    return mg.placeholder_with_default(value, np.shape(value))


def gradient(function, *sources):
    with mg.GradientTape() as tape:
        tape.watch(sources)
        y = function()
    return tape.gradient(y, list(sources))


@pytest.mark.parametrize("flag", [True, False])
@run_in_graph_and_eager_modes
def test_cond_has_only_the_effects_of_the_branch_taken_even_under_a_gradient(flag):
    counts, x = [mg.Variable(0.0, trainable=False) for _ in range(2)], mg.constant(3.0)
    branches = [lambda count=count: x * count.assign_add(1) for count in counts]
    slope = gradient(lambda: mg.cond(unknown(flag), *branches), x)
    evaluate(mg.global_variables_initializer())
    assert evaluate(slope) == [1]
    assert evaluate(counts) == [flag, not flag]


@run_in_graph_and_eager_modes
def test_the_gradient_of_a_branch_uses_the_random_numbers_of_the_forward_run():
    x = mg.ones([50])
    with mg.GradientTape() as tape:
        tape.watch(x)
        y = mg.cond(unknown(True), lambda: mg.nn.dropout(x, 0.5), lambda: x)
    np.testing.assert_array_equal(*evaluate([y, tape.gradient(y, x)]))


@run_in_graph_and_eager_modes
def test_what_only_the_untaken_branch_uses_adds_nothing_to_a_gradient():
    x = mg.constant(0.0)

    def function():
        root = mg.sqrt(x)  # Its slope is infinite, and zero times that would be NaN.
        return mg.cond(unknown(False), lambda: root, lambda: 3 * x)

    assert evaluate(gradient(function, x)) == [3]


@run_in_graph_and_eager_modes
def test_a_variable_made_in_a_branch_or_loop_belongs_to_the_outermost_graph():
    layer = mg.layers.Dense(1, kernel_initializer=mg.ones_initializer())
    y = mg.cond(
        unknown(True),
        lambda: layer(mg.ones([1, 2])) + mg.Variable(mg.ones([])),
        lambda: [[0.0]] * mg.ones([]),
    )
    evaluate(mg.global_variables_initializer())
    assert evaluate(y).tolist() == [[3]]
    assert evaluate(layer.bias).tolist() == [0]


@pytest.mark.parametrize("place", ["cond", "while_loop"])
def test_an_update_op_collected_inside_control_flow_cannot_be_run_outside(place):
    with mg.Graph().as_default(), mg.Session() as session:
        x = mg.ones([2, 2])

        def normalize(*_):
            return mg.layers.batch_normalization(x, training=True)

        if place == "cond":
            mg.cond(unknown(True), normalize, lambda: x)
        else:
            mg.while_loop(lambda _: False, normalize, [x])
        updates = mg.get_collection(mg.GraphKeys.UPDATE_OPS)
        for misuse in (session.run, mg.control_dependencies, mg.add_n):
            with pytest.raises(ValueError, match=r"(?s)exists only inside.*Return it"):
                misuse(updates)


@pytest.mark.parametrize(("x", "expected"), [(-1, 10), (1, 20), (5, 30)])
@run_in_graph_and_eager_modes
def test_case_takes_the_first_pair_that_holds(x, expected):
    x = unknown(x)
    assert evaluate(mg.case([(x < 0, lambda: 10), (x < 2, lambda: 20)], lambda: 30)) == expected


@pytest.mark.parametrize(("x", "message"), [(-1, "at most one"), (5, "no condition holds")])
@run_in_graph_and_eager_modes
def test_an_exclusive_case_without_a_default_needs_exactly_one_condition(x, message):
    x = unknown(x)
    with pytest.raises(mg.errors.InvalidArgumentError, match=message):
        evaluate(mg.case([(x < 0, lambda: 10), (x < 2, lambda: 20)], exclusive=True))


@run_in_graph_and_eager_modes
def test_case_has_effects_and_gradients():
    x, calls = mg.constant(3.0), mg.Variable(0.0, trainable=False)
    pairs = [
        (unknown(False), lambda: x * calls.assign_add(10)),
        (unknown(True), lambda: x * x * calls.assign_add(1)),
    ]
    slope = gradient(lambda: mg.case(pairs, lambda: x), x)
    evaluate(mg.global_variables_initializer())
    assert (evaluate(slope), evaluate(calls)) == ([6], 1)


@pytest.mark.parametrize("pred", [lambda: True, lambda: mg.constant(2) > 1])
@run_in_graph_and_eager_modes
def test_smart_cond_never_builds_a_branch_that_cannot_be_taken(pred):
    assert evaluate(mg.smart_cond(pred(), lambda: mg.constant(1), lambda: 1 / 0)) == 1


def test_constant_value_knows_what_needs_no_run_and_then_forbids_feeding_it():
    with mg.Graph().as_default(), mg.Session() as session:
        x, size = mg.placeholder(mg.float32, [None, 3]), mg.constant(2)
        assert mg.constant_value(mg.shape(x)[1] * size) == 6
        assert mg.constant_value(mg.shape(x), partial=True).tolist() == [None, 3]
        for tensor in (mg.shape(x), x, unknown(1), mg.Variable(1) + 1, mg.random_normal([])):
            assert mg.constant_value(tensor) is None
        with pytest.raises(ValueError, match="built around its value"):
            session.run(size, {size: 3})


@run_in_graph_and_eager_modes
def test_a_loop_keeps_the_gradient_of_a_table_sparse():
    table = mg.Variable(mg.ones([5, 2]))

    def turn(i, total):
        return i + 1, total + mg.reduce_sum(mg.gather(table, [i]))

    (slices,) = gradient(lambda: mg.while_loop(lambda i, _: i < 3, turn, (0, 0.0))[1], table)
    evaluate(mg.global_variables_initializer())
    assert evaluate(slices.indices).tolist() == [2, 1, 0]
    return slices


@run_in_graph_and_eager_modes
def test_a_loop_gives_no_gradient_for_what_only_its_unused_results_depend_on():
    a, b = mg.constant(2.0), mg.constant(3.0)

    def power():
        return mg.while_loop(
            lambda i, *_: i < 3, lambda i, x, y: (i + 1, x * a, y * b), (0, 1.0, 1.0)
        )[1]

    assert evaluate(gradient(power, a, b)) == [12, None]


def test_a_graphs_loop_has_derivatives_of_any_order():
    with mg.Graph().as_default():
        x = mg.constant(2.0)
        derivatives = [mg.while_loop(lambda y: y < 9, lambda y: y * x, [x])]  # x ** 4
        for _ in range(4):
            derivatives += mg.gradients(derivatives[-1], x)
        assert evaluate(derivatives) == [16, 32, 48, 48, 24]


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("initializer", [None, 10.0])
@run_in_graph_and_eager_modes
def test_scan_stacks_every_state(initializer, reverse):
    x = mg.constant([1.0, 2.0, 3.0])
    sums = mg.scan(mg.add, x, initializer, reverse=reverse)
    assert sums.shape == [3]
    np.testing.assert_array_equal(
        evaluate(sums), evaluate(mg.cumsum(x, reverse=reverse)) + (initializer or 0)
    )
    slope = gradient(lambda: mg.scan(mg.add, x, initializer, reverse=reverse), x)
    assert evaluate(slope)[0].tolist() == ([1, 2, 3] if reverse else [3, 2, 1])


@run_in_graph_and_eager_modes
def test_scan_takes_nested_rows_and_states():
    rows = mg.constant([1, 2, 3]), mg.constant([1, 1, 2])
    result = mg.scan(
        lambda s, r: {"sum": s["sum"] + r[0], "product": s["product"] * r[1]},
        rows,
        {"sum": 0, "product": 5},
    )
    assert {key: x.tolist() for key, x in evaluate(result).items()} == {
        "sum": [1, 3, 6],
        "product": [5, 5, 10],
    }


@run_in_graph_and_eager_modes
def test_map_fn_has_effects_for_each_row_and_may_change_the_dtype():
    calls = mg.Variable(0)
    results = mg.map_fn(
        lambda row: (row[0] > 1, calls.assign_add(1)),
        mg.constant([[1.0], [2.0]]),
        (mg.bool, mg.int32),
    )
    evaluate(mg.global_variables_initializer())
    assert [x.tolist() for x in evaluate(results)] == [[False, True], [1, 2]]


@run_in_graph_and_eager_modes
def test_map_fn_gives_zeros_for_rows_whose_branch_ignores_them():
    x = mg.constant([2.0, -1.0, 3.0, -1.0])

    def squares():
        return mg.map_fn(lambda row: mg.cond(row > 0, lambda: row * row, lambda: 0.0), x)

    assert evaluate(gradient(squares, x))[0].tolist() == [4, 0, 6, 0]


@run_in_graph_and_eager_modes
def test_loops_over_rows_refuse_sequences_of_different_lengths():
    short = mg.placeholder_with_default([1.0], [None])
    with pytest.raises((ValueError, mg.errors.InvalidArgumentError), match="numbers of rows"):
        evaluate(mg.map_fn(lambda rows: rows, (short, mg.ones([2]))))


@run_in_graph_and_eager_modes
def test_map_fn_refuses_an_undeclared_dtype():
    with pytest.raises(TypeError, match="must return float32, not bool"):
        mg.map_fn(lambda row: row > 0, mg.ones([2]))


@run_in_graph_and_eager_modes
def test_case_takes_hundreds_of_pairs():
    x = unknown(217)
    assert evaluate(mg.case([(x <= n, lambda n=n: n) for n in range(300)], lambda: -1)) == 217
