import numpy as np
import pytest

import minigraph as mg
from minigraph.testing import evaluate, run_in_graph_and_eager_modes

TABLE = np.arange(10, dtype=np.float32).reshape(5, 2)


def get(scope, shape=(2,), dtype=None, **options):
    with mg.variable_scope(scope, **options):
        return mg.get_variable("v", shape, dtype)


@run_in_graph_and_eager_modes
def test_reuse_returns_the_same_variable_and_is_inherited():
    with mg.variable_scope("outer") as outer:
        v = get("inner", reuse=mg.AUTO_REUSE)
    with mg.variable_scope("elsewhere"), mg.variable_scope(outer, reuse=True):
        assert get("inner", reuse=False) is v
    assert v.name == "outer/inner/v:0" and outer.global_variables() == [v] and not outer.reuse


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"scope": "a"}, "already exists.*reuse=True"),
        ({"scope": "b", "reuse": True}, "does not exist.*AUTO_REUSE"),
        ({"scope": "a", "reuse": True, "shape": [3]}, "is asked for"),
        ({"scope": "a", "reuse": True, "dtype": mg.int32}, "is asked for"),
        ({"scope": "b", "shape": [None]}, "fully known shape"),
    ],
)
@run_in_graph_and_eager_modes
def test_a_duplicate_missing_or_different_variable_is_refused(arguments, words):
    v = get("a")
    with pytest.raises(ValueError, match=rf"get_variable '[ab]/v'.*{words}.*\n.*test_scopes.py"):
        get(**arguments)
    assert mg.global_variables() == [v]


@run_in_graph_and_eager_modes
def test_inner_scopes_inherit_the_defaults():
    defaults = {"initializer": mg.ones_initializer(), "regularizer": mg.reduce_sum}
    with mg.variable_scope("outer", dtype=mg.float64, constraint=abs, **defaults):
        v = get("inner")
    evaluate(v.initializer)
    assert v.dtype == mg.float64 and v.constraint is abs
    assert evaluate(mg.losses.get_regularization_losses()) == [2]


@run_in_graph_and_eager_modes
def test_default_names_are_unique_and_start_again_in_a_reopened_scope():
    for _ in range(2):
        with mg.variable_scope("model", reuse=mg.AUTO_REUSE):
            names = [get(None, default_name="block").name for _ in range(2)]
        assert names == ["model/block/v:0", "model/block_1/v:0"]


@run_in_graph_and_eager_modes
def test_custom_getters_nest():
    def times(factor):
        return lambda getter, name, **options: factor * getter(name, **options)

    with mg.variable_scope("outer", custom_getter=times(2), initializer=mg.ones_initializer()):
        value = get("inner", custom_getter=times(3))
    evaluate(mg.global_variables_initializer())
    assert evaluate(value).tolist() == [6, 6]


def test_the_modes_of_one_graph_do_not_share_variables():
    with mg.Graph().as_default():
        in_graph = get("a")
        with mg.eager_mode():
            assert mg.global_variables() == [] and get("a") is not in_graph


@run_in_graph_and_eager_modes
def test_a_template_shares_between_its_calls_but_not_with_another():
    first, second = (mg.make_template("t", mg.get_variable, name="v", shape=[]) for _ in range(2))
    v = first()
    with mg.variable_scope("elsewhere"):
        assert first() is v
    assert first.variables == first.trainable_variables == [v] and second().name == "t_1/v:0"


@run_in_graph_and_eager_modes
def test_a_template_can_fix_its_scope_when_it_is_made():
    with mg.variable_scope("home"):
        template = mg.make_template("t", lambda: mg.get_variable("v", []), create_scope_now_=True)
    assert template().name == "home/t/v:0"


@run_in_graph_and_eager_modes
def test_a_template_refuses_new_trainable_variables_in_later_calls():
    template = mg.make_template("t", lambda: mg.Variable(1.0) * 2)
    template()
    with pytest.raises(ValueError, match="use get_variable"):
        template()


def partitioned(initializer, axis=0):
    shape = TABLE.shape if callable(initializer) else None
    partitioner = mg.fixed_size_partitioner(2, axis)
    v = mg.get_variable("table", shape, initializer=initializer, partitioner=partitioner)
    evaluate(mg.global_variables_initializer())
    return v


@pytest.mark.parametrize("initializer", [TABLE, mg.constant_initializer(TABLE)])
@pytest.mark.parametrize(("axis", "shapes"), [(0, [[3, 2], [2, 2]]), (1, [[5, 1], [5, 1]])])
@run_in_graph_and_eager_modes
def test_a_partitioned_variable_is_its_parts_joined(initializer, axis, shapes):
    v = partitioned(initializer, axis)
    assert [part.shape for part in v] == shapes and mg.trainable_variables() == list(v)
    np.testing.assert_array_equal(evaluate(mg.convert_to_tensor(v)), TABLE)
    mg.get_variable_scope().reuse_variables()
    assert mg.get_variable("table") is v


@run_in_graph_and_eager_modes
def test_evaluate_gives_the_whole_of_a_partitioned_variable():
    np.testing.assert_array_equal(evaluate(partitioned(TABLE)), TABLE)


@pytest.mark.parametrize(("strategy", "rows"), [("div", [4, 1, 4]), ("mod", [2, 3, 2])])
@run_in_graph_and_eager_modes
def test_rows_of_a_partitioned_table_are_looked_up_and_trained(strategy, rows):
    v = partitioned(TABLE)

    def look_up():
        return mg.nn.embedding_lookup(v, [4, 1, 4], strategy)

    np.testing.assert_array_equal(evaluate(look_up()), TABLE[rows])
    evaluate(mg.train.GradientDescentOptimizer(1.0).minimize(look_up, var_list=[v]))
    expected = TABLE - np.bincount(rows, minlength=5)[:, None]
    np.testing.assert_array_equal(np.vstack(evaluate(list(v))), expected)
