import copy

import numpy as np
import pytest

import minigraph as mg
from minigraph.core.store import Names
from minigraph.testing import evaluate, run_in_graph_and_eager_modes


def test_dtypes_have_tensorflows_attributes_and_compare_with_their_spellings():
    assert mg.half is mg.float16 is copy.deepcopy(mg.float16)
    assert (mg.half.as_numpy_dtype, mg.half.size, mg.int8.max) == (np.float16, 2, 127)
    assert mg.float32 == "float32" and mg.float32 == np.float32 and mg.float32 != np.float64
    with mg.eager_mode():
        assert mg.Variable(1.0).handle.dtype.base_dtype is mg.float32


def test_shapes_merge_join_and_do_arithmetic():
    shape = mg.TensorShape([None, 3])
    assert shape.merge_with([2, None]) == [2, 3]
    assert (shape + [4]).as_list() == [None, 3, 4]  # noqa: RUF005
    assert (shape[0] * 2).value is None and (shape[1] * 2).value == 6
    assert not shape.is_compatible_with([3]) and mg.TensorShape(None).is_compatible_with([3])


def test_names_skip_those_that_were_asked_for_with_their_number():
    names = Names()
    asked = ["x", "x_2", "x", "x", "x_1", "x_01"]
    assert [names.unique(name) for name in asked] == ["x", "x_2", "x_1", "x_3", "x_1_1", "x_01"]


@pytest.mark.parametrize(
    "arrange", [np.asfortranarray, lambda x: x[::-1], lambda x: x.astype(">f4")]
)
@run_in_graph_and_eager_modes
def test_an_arrays_layout_in_memory_changes_no_bit(arrange):
    x = arrange(np.random.default_rng(0).normal(size=(300, 200)).astype(np.float32))
    sums = [mg.reduce_sum(each, 0) for each in (x, np.array(x, np.float32, order="C"))]
    np.testing.assert_array_equal(*evaluate(sums))


@run_in_graph_and_eager_modes
def test_a_product_with_its_own_transpose_has_the_bits_of_one_with_a_copy():
    x = np.random.default_rng(0).normal(size=(70, 300)).astype(np.float32)
    same = mg.constant(x)
    products = [mg.matmul(same, other, transpose_b=True) for other in (same, mg.constant(x))]
    np.testing.assert_array_equal(*evaluate(products))


@run_in_graph_and_eager_modes
def test_what_a_user_passes_in_or_gets_out_aliases_nothing():
    array = np.ones(3)
    tensor = mg.identity(array)
    array += 1
    evaluate(tensor)[:] = 7
    assert evaluate(tensor).tolist() == [1, 1, 1]


@run_in_graph_and_eager_modes
def test_a_view_of_a_snapshot_outlives_a_write():
    variable = mg.Variable([[1.0, 2.0], [3.0, 4.0]])
    row = variable[0]
    written = variable.assign_add(mg.ones([2, 2]))
    evaluate(mg.global_variables_initializer())
    assert evaluate([row, written])[0].tolist() == [1, 2]


@run_in_graph_and_eager_modes
def test_a_sparse_step_writes_in_place():
    table, optimizer = mg.Variable(mg.zeros([100, 4])), mg.train.MomentumOptimizer(0.1, 0.9)

    def step():
        return optimizer.minimize(lambda: mg.reduce_sum(mg.gather(table, [3, 3])))

    first = step()
    evaluate(mg.global_variables_initializer())
    evaluate(first)
    address = table.cell().array.ctypes.data
    evaluate(step())
    assert table.cell().array.ctypes.data == address
    np.testing.assert_allclose(evaluate(table)[3], -0.2 - 0.38, rtol=1e-6)


@run_in_graph_and_eager_modes
def test_adding_to_a_variable_in_place_is_refused():
    total = mg.Variable(1)
    with pytest.raises(TypeError, match="assign_add"):
        total += 1


@run_in_graph_and_eager_modes
def test_kernels_are_quiet_and_leave_numpys_settings_alone():
    with np.errstate(all="raise"):
        assert evaluate(1 / mg.zeros([])) == np.inf
        assert np.geterr()["divide"] == "raise"


@run_in_graph_and_eager_modes
def test_constants_take_the_forms_that_tensorflow_takes():
    assert mg.constant([np.float32(1), 0.5]).dtype is mg.float32
    assert evaluate(mg.constant(0.0, shape=[0, 3])).shape == (0, 3)


@run_in_graph_and_eager_modes
def test_a_deep_copy_of_a_variable_is_independent():
    first = mg.Variable(1.0)
    second = copy.deepcopy(first)
    evaluate(mg.global_variables_initializer())
    evaluate(second.assign_add(1.0))
    assert evaluate([first, second]) == [1, 2]


def test_a_clipped_tensor_has_the_name_that_was_asked_for():
    with mg.Graph().as_default():
        names = [mg.clip_by_value([1.0], 0, 1, "a").name, mg.clip_by_norm([1.0], 1, name="b").name]
    assert names == ["a:0", "b:0"]


def test_numpy_functions_and_format_take_an_eager_tensor():
    with mg.eager_mode():
        x = mg.constant([1.5, 2.0])
        assert np.square(x).tolist() == [2.25, 4.0] and x.ndim == 1
        assert f"{x[0]} {x[1]:.2f} {x}" == "1.5 2.00 [1.5 2. ]"


def test_numpy_functions_refuse_a_variable_and_a_graphs_tensor():
    variable = mg.Variable(1.0)
    with mg.Session():
        variable.initializer.run()
        for operand in variable, variable + 1:
            with pytest.raises(TypeError):
                np.exp(operand)


@run_in_graph_and_eager_modes
def test_an_array_on_the_left_leaves_the_operator_to_the_tensor():
    x, array = mg.constant([1.0, 2.0]), np.array([3.0, 1.0], np.float32)
    results = [array * x, array[0] - x, array < x]
    assert all(isinstance(result, mg.Tensor) for result in results)
    assert [y.tolist() for y in evaluate(results)] == [[3, 2], [2, 1], [False, True]]


@run_in_graph_and_eager_modes
def test_a_dicts_values_count_as_a_list():
    weights = {"a": mg.Variable(1.0), "b": mg.Variable(2.0)}
    optimizer = mg.train.GradientDescentOptimizer(0.5)
    step = optimizer.minimize(lambda: weights["a"] * weights["b"], var_list=weights.values())
    evaluate(mg.variables_initializer(weights.values()))
    evaluate(step)
    assert evaluate(weights.values()) == [0.0, 1.5]
