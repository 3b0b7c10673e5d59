import numpy as np
import pytest
from numpy.testing import assert_allclose

import minigraph as mg
from minigraph import constraints, initializers, regularizers
from minigraph.testing import evaluate, run_in_graph_and_eager_modes


def initialize():
    evaluate(mg.global_variables_initializer())


@run_in_graph_and_eager_modes
def test_a_read_is_a_snapshot():
    v = mg.Variable([1.0, 2.0])
    initialize()
    values = [v.read_value(), mg.assign_add(v, [1.0, 1.0]), mg.assign_sub(v, [5.0, 5.0])]
    assert_allclose(evaluate(values), [[1, 2], [2, 3], [-3, -2]])


@run_in_graph_and_eager_modes
def test_scatters_count_repeated_indices():
    v = mg.Variable([0, 0, 0])
    initialize()
    assert evaluate(mg.scatter_add(v, [0, 0], [1, 2])).tolist() == [3, 0, 0]
    assert evaluate(mg.scatter_sub(v, [1, 1], [1, 2])).tolist() == [3, -3, 0]
    assert evaluate(mg.scatter_update(v, [2, 2], [1, 2])).tolist() == [3, -3, 2]


@pytest.mark.parametrize(
    ("write", "kind", "op"),
    [
        (lambda v: v.assign([1.0]), ValueError, "Assign"),
        (lambda v: v.assign_add(mg.constant([1, 1])), TypeError, "AssignAdd"),
        (lambda v: mg.assign(v + 0, [0.0, 0.0]), TypeError, "assign"),
        (lambda v: v.load([1.0, 2.0, 3.0]), ValueError, "Variable"),
        (lambda v: mg.scatter_add(v, [0, 2], [1, 1]), mg.errors.InvalidArgumentError, "ScatterAdd"),
    ],
)
@run_in_graph_and_eager_modes
def test_a_bad_write_names_the_op_and_the_line_and_changes_nothing(write, kind, op):
    v = mg.Variable([1.0, 2.0])
    initialize()
    with pytest.raises(kind, match=rf"(?s){op}.*test_variable.py:\d+: \(lambda"):
        evaluate(write(v))
    assert evaluate(v).tolist() == [1, 2]


@run_in_graph_and_eager_modes
def test_a_variable_can_start_from_another():
    doubled = mg.Variable(2 * mg.Variable(3.0).initialized_value())
    initialize()
    assert evaluate(doubled) == 6


@pytest.mark.parametrize(
    ("initializer", "deviation"),
    [
        (None, (2 / 300) ** 0.5),
        (mg.glorot_normal_initializer(), (2 / 300) ** 0.5),
        (initializers.he_normal(), (2 / 200) ** 0.5),
        (initializers.he_uniform(), (2 / 200) ** 0.5),
        (mg.variance_scaling_initializer(mode="fan_out"), 0.1),
        (mg.random_normal_initializer(stddev=2), 2),
        (mg.truncated_normal_initializer(), 0.88),
        (mg.random_uniform_initializer(-1, 1), 3**-0.5),
    ],
)
@run_in_graph_and_eager_modes
def test_random_initializers_have_their_deviation(initializer, deviation):
    mg.set_random_seed(0)
    first, second = (mg.get_variable(name, [200, 100], initializer=initializer) for name in "ab")
    initialize()
    assert evaluate(first).std() == pytest.approx(deviation, rel=0.03)
    assert not np.array_equal(*evaluate([first, second]))
    return first, second


@pytest.mark.parametrize(
    ("constraint", "expected"),
    [
        (constraints.non_neg(), [[3, 0], [0, 0.5]]),
        (constraints.max_norm(1.0), [[0.6, 0], [-0.8, 0.5]]),
        (constraints.unit_norm(), [[0.6, 0], [-0.8, 1]]),
    ],
)
@run_in_graph_and_eager_modes
def test_constraints_act_on_columns(constraint, expected):
    assert_allclose(evaluate(constraint(mg.constant([[3, 0], [-4, 0.5]]))), expected, 1e-6)


@pytest.mark.parametrize(
    ("regularizer", "loss", "gradient"),
    [
        (regularizers.l1_regularizer(0.5), 3.5, [0.5, -0.5]),
        (regularizers.l2_regularizer(0.5), 6.25, [1.5, -2]),
        (regularizers.l1_l2_regularizer(0.5, 0.5), 9.75, [2, -2.5]),
    ],
)
@run_in_graph_and_eager_modes
def test_a_tape_sees_the_regularization_loss_of_the_present_value(regularizer, loss, gradient):
    v = mg.get_variable("v", [2], regularizer=regularizer)
    v.load([3, -4])
    with mg.GradientTape() as tape:
        total = mg.losses.get_regularization_loss()
    assert evaluate(total) == loss and evaluate(tape.gradient(total, v)).tolist() == gradient


@run_in_graph_and_eager_modes
def test_a_tape_sees_a_layers_regularizer():
    layer = mg.layers.Dense(1, kernel_regularizer=regularizers.l2_regularizer(1.0))
    layer([[1.0]])
    layer.set_weights([[[3.0]], [0.0]])
    with mg.GradientTape() as tape:
        total = mg.add_n(layer.losses)
    assert evaluate(tape.gradient(total, layer.kernel)) == [[3]]


@run_in_graph_and_eager_modes
def test_a_zero_scale_gives_no_loss_and_a_negative_one_is_refused():
    mg.get_variable("v", [2], regularizer=regularizers.l2_regularizer(0.0))
    assert mg.losses.get_regularization_losses() == []
    with pytest.raises(ValueError, match="negative"):
        regularizers.l1_regularizer(-1.0)


def test_a_variable_that_a_step_has_replaced_by_a_tensor_is_explained():
    def descend(watches, convert=mg.identity):
        w = mg.Variable(1.0)
        for _ in range(2):
            with mg.GradientTape() as tape:
                tape.watch([w] * watches)
                loss = w * w
            w = w - 0.25 * convert(tape.gradient(loss, w))
        return w

    with mg.eager_mode():
        assert descend(watches=True) == 0.25
        with pytest.raises(ValueError, match=r"no longer a variable.*assign_sub"):
            descend(watches=False)
        with pytest.raises(ValueError, match="no longer a variable"):
            descend(watches=False, convert=lambda grad: grad.numpy())


def test_in_looks_among_a_variables_elements():
    with mg.eager_mode():
        v = mg.Variable([1.0, 2.0])
        assert 2.0 in v
        assert 3.0 not in v


def test_a_named_layer_that_is_made_again_says_how_to_start_afresh():
    with mg.Graph().as_default():
        mg.layers.dense([[1.0]], 1, name="head")
        with pytest.raises(ValueError, match="start afresh with reset_default_graph"):
            mg.layers.dense([[1.0]], 1, name="head")


def test_a_regularizer_cannot_be_assigned():
    with mg.eager_mode(), pytest.raises(AttributeError, match="give it to the layer"):
        mg.Variable(1.0).regularizer = mg.nn.l2_loss


@pytest.mark.parametrize("size", [0.0, 1e-200, 1.0, 1e200])
def test_the_global_norm_and_its_gradient_hold_at_any_size(size):
    with mg.eager_mode():
        x = mg.constant(np.array([3.0, 4.0]) * size)
        norm, slope = mg.value_and_grad(lambda x: mg.global_norm([x[:1], x[1:]]))(x)
    assert_allclose(norm, 5 * size, 1e-15)
    assert_allclose(slope, [0.6, 0.8] if size else [0, 0], 1e-15)


@run_in_graph_and_eager_modes
def test_assign_takes_a_part_of_a_variable_but_no_other_tensor():
    v = mg.Variable([1, 2, 3])
    evaluate(v.initializer)
    assert evaluate(mg.assign(v[1:], [7, 8])).tolist() == [1, 7, 8]
    with pytest.raises(TypeError, match="only write to a Variable"):
        mg.assign(v[1:] + 0, [7, 8])


def test_a_function_follows_the_collections_that_it_reads():
    with mg.Graph().as_default(), mg.eager_mode():
        total = mg.function(lambda: mg.add_n([mg.constant(0.0), *mg.get_collection("terms")]))
        penalty = mg.function(mg.losses.get_regularization_loss)
        assert total() == penalty() == 0
        mg.add_to_collection("terms", mg.constant(2.0))
        mg.get_variable("w", initializer=[2.0], regularizer=mg.nn.l2_loss)
        assert total() == penalty() == 2


def test_a_function_may_make_the_global_step_that_it_first_looks_for():
    with mg.Graph().as_default(), mg.eager_mode():
        count = mg.function(lambda: mg.train.get_or_create_global_step().assign_add(1))
        assert [int(count()) for _ in range(3)] == [1, 2, 3]
