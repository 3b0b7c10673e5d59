"""What PyTorch's recorded answers leave open: ties, poles, empty inputs, sizes and bad input."""

import math
import pickle

import numpy as np
import pytest

import minigraph as mg
from minigraph import linalg
from minigraph.testing import check_gradients, evaluate, run_in_graph_and_eager_modes

RANDOM = np.random.default_rng(0)
BAD_INPUT = ValueError, TypeError, mg.errors.InvalidArgumentError


def slopes(function, *inputs):
    total = mg.grad(lambda *xs: mg.reduce_sum(function(*xs)), list(range(len(inputs))))
    return [y.tolist() for y in evaluate(total(*map(mg.constant, inputs)))]


def test_a_function_from_a_table_can_be_pickled_and_explains_itself():
    for function in mg.tanh, mg.abs, mg.exp, mg.less, mg.maximum:
        assert pickle.loads(pickle.dumps(function)) is function
    assert (mg.asinh.__name__, mg.asinh.__doc__) == ("asinh", "Undo `sinh`.")
    with pytest.raises(TypeError, match=r"less\(\) missing .* 'y'"):
        mg.less(x=1)


@run_in_graph_and_eager_modes
def test_the_gamma_functions_at_their_zeros_and_poles():
    x = np.array([1, 2, 0, -1, -1e30, np.inf, -np.inf, np.nan])
    np.testing.assert_array_equal(evaluate(mg.lgamma(x)), [0, 0, *[np.inf] * 5, np.nan])
    expected = [-np.inf, np.nan, np.nan, np.inf, np.nan, np.nan]
    np.testing.assert_array_equal(evaluate(mg.digamma(x[2:])), expected)
    assert evaluate(mg.lgamma(5.0)) == np.float32(math.log(24))


@run_in_graph_and_eager_modes
def test_lgamma_keeps_its_digits_next_to_its_zeros():
    z = np.array([-(2.0**-30), 2.0**-40, 2.0**-51])
    near_one = z * (z * np.pi**2 / 12 - np.euler_gamma)
    np.testing.assert_allclose(evaluate(mg.lgamma(1 + z)), near_one, 1e-13)
    np.testing.assert_allclose(evaluate(mg.lgamma(2 + z)), near_one + np.log1p(z), 1e-13)


@run_in_graph_and_eager_modes
def test_lgamma_is_pythons_over_many_blocks():
    x = np.linspace(-30, 200, 70_000)[1:] + 1e-7
    expected = list(map(math.lgamma, x))
    np.testing.assert_allclose(evaluate(mg.lgamma(x)), expected, 1e-14, 3e-14)


@run_in_graph_and_eager_modes
def test_atan2_has_slopes_at_any_distance_and_none_at_the_origin():
    for size in 1e-30, 1e30:
        found = slopes(mg.atan2, 3 * size, 4 * size)
        np.testing.assert_allclose(found, [0.16 / size, -0.12 / size], 1e-6)
    assert slopes(mg.atan2, 0.0, 0.0) == [0, 0]


@run_in_graph_and_eager_modes
def test_segments_that_are_empty_dropped_or_tied():
    data, ids = [3.0, 9.0, 3.0, -1.0], [0, -1, 0, 2]
    assert evaluate(mg.unsorted_segment_max(data, ids, 3)).tolist() == [3, mg.float32.min, -1]
    assert evaluate(mg.unsorted_segment_max([1], [1], 2)).tolist() == [mg.int32.min, 1]
    assert evaluate(mg.unsorted_segment_mean(data, ids, 3)).tolist() == [3, 0, -1]
    for reduce in mg.unsorted_segment_max, mg.unsorted_segment_mean:
        assert slopes(lambda x, f=reduce: f(x, ids, 3), data) == [[0.5, 0, 0.5, 1]]
        assert np.isnan(evaluate(reduce([np.nan, 1.0], [0, 0], 1)))
        assert slopes(lambda x, f=reduce: f(x, ids[:0], 2), np.zeros([0, 3])) == [[]]


@pytest.mark.parametrize("dtype", [np.int8, np.float16])
@run_in_graph_and_eager_modes
def test_a_segments_mean_fits_where_its_sum_does_not(dtype):
    ids = np.zeros(70_000, np.uint8)
    assert evaluate(mg.unsorted_segment_mean(np.full(70_000, 100, dtype), ids, 1)) == 100


@run_in_graph_and_eager_modes
def test_the_last_update_of_a_place_wins_and_alone_gets_the_gradient():
    def update(x, updates):
        return mg.tensor_scatter_nd_update(x, [[2], [0], [2]], updates)

    assert evaluate(update([1, 2, 3], [7, 8, 9])).tolist() == [8, 2, 9]
    assert evaluate(update([False] * 3, [False, False, True])).tolist() == [False, False, True]
    assert slopes(update, [1.0, 2.0, 3.0], [7.0, 8.0, 9.0]) == [[0, 1, 0], [0, 1, 1]]


@pytest.mark.parametrize("scatter", [mg.tensor_scatter_nd_update, mg.tensor_scatter_nd_add])
@run_in_graph_and_eager_modes
def test_a_scatter_of_nothing_or_of_one_scalar(scatter):
    x, nowhere = np.eye(2), np.zeros([0, 1], int)
    assert evaluate(scatter(x, nowhere, np.zeros([0, 2]))).tolist() == x.tolist()
    assert slopes(lambda x, y: scatter(x, nowhere, y), x, np.zeros([0, 2])) == [[[1, 1]] * 2, []]
    assert evaluate(scatter(x, [0, 1], 5.0)).tolist() == [[1, 5], [0, 1]]


@pytest.mark.parametrize(
    ("shape", "repeats", "axis"),
    [((2, 3), 2, None), ((), 3, None), ((2, 3), [0], -1), ((2, 0), 2, 1), ((2, 3), [2, 0, 1], 1)],
)
@run_in_graph_and_eager_modes
def test_repeat_is_numpys_and_knows_its_shape(shape, repeats, axis):
    x = RANDOM.normal(size=shape)
    result, expected = mg.repeat(x, repeats, axis), np.repeat(x, repeats, axis)
    assert result.shape == expected.shape
    np.testing.assert_array_equal(evaluate(result), expected)


def test_a_run_may_supply_the_repeats_and_the_shift():
    with mg.Graph().as_default(), mg.Session() as session:
        x, numbers = mg.constant([1.0, 2.0]), mg.placeholder(mg.uint8)
        y = mg.roll(mg.repeat(x, numbers), mg.reduce_max(numbers), 0)
        fetches = [y, *mg.gradients(y[0], x)]
        for fed, expected in ([2, 1], [[1, 2, 1], [1, 0]]), (2, [[2, 2, 1, 1], [0, 1]]):
            assert [each.tolist() for each in session.run(fetches, {numbers: fed})] == expected


@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize("shape", [(2, 5, 3), (3, 5), (1, 1), (0, 3, 2), (3, 0), (0, 3)])
@run_in_graph_and_eager_modes
def test_factors_multiply_to_the_matrix_and_so_do_their_gradients(shape, full):
    x, k = np.cos(np.arange(math.prod(shape)) ** 2).reshape(shape), min(shape[-2:])

    def by_svd(x):
        s, u, v = linalg.svd(x, full)
        assert (u.shape[-1], v.shape[-1]) == (shape[-2:] if full else (k, k))
        return mg.matmul(u[..., :k] * s[..., None, :], v[..., :k], transpose_b=True)

    for product in by_svd, lambda x: mg.matmul(*linalg.qr(x, full)):
        np.testing.assert_allclose(evaluate(product(x)), x, atol=1e-13)
        slope = mg.grad(lambda x, f=product: mg.square(f(x)).sum())(mg.constant(x))
        np.testing.assert_allclose(evaluate(slope), 2 * x, atol=1e-12)


@pytest.mark.parametrize("basis", [lambda x: linalg.svd(x, True)[1], lambda x: mg.qr(x, True).q])
def test_the_space_of_the_further_columns_has_the_right_derivatives(basis):
    def projection(x):
        further = basis(x)[:, 2:]
        return further @ further.T

    with mg.eager_mode():
        check_gradients(projection, [np.cos(np.arange(10.0) ** 2).reshape(5, 2)], 2)


@run_in_graph_and_eager_modes
def test_the_nearest_rotation_has_a_gradient_where_singular_values_tie():
    def rotation(x):
        _, u, v = linalg.svd(x)
        return (u @ v.T)[0, 1]

    assert slopes(rotation, np.eye(2)) == [[[0, 0.5], [-0.5, 0]]]
    assert slopes(lambda x: linalg.svd(x, compute_uv=False)[0], np.diag([2.0, 0])) == [
        [[1, 0], [0, 0]]
    ]


@run_in_graph_and_eager_modes
def test_slogdet_of_a_huge_a_singular_and_an_empty_matrix():
    result = linalg.slogdet(np.float32([[[0, 1e30], [1e30, 0]], [[1, 1], [1, 1]]]))
    assert evaluate(result.sign).tolist() == [-1, 0]
    np.testing.assert_allclose(evaluate(result.log_abs_determinant), [np.log(1e60), -np.inf], 1e-6)
    assert evaluate(linalg.slogdet(np.zeros([0, 0]))) == (1, 0)


@pytest.mark.parametrize("adjoint", [False, True])
@pytest.mark.parametrize("lower", [False, True])
@run_in_graph_and_eager_modes
def test_a_large_triangle_is_solved_and_the_other_never_read(lower, adjoint):
    keep = np.tril if lower else np.triu
    matrix = keep(RANDOM.normal(size=(2, 101, 101)) / 20 + np.eye(101))
    rhs, spoilt = RANDOM.normal(size=(2, 101, 3)), np.where(matrix, matrix, np.nan)
    solution = evaluate(linalg.triangular_solve(spoilt, rhs, lower, adjoint))
    np.testing.assert_allclose((matrix.mT if adjoint else matrix) @ solution, rhs, atol=1e-12)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mg.repeat([1, 2], [1, 2, 3]), "numbers of repeats and of elements"),
        (lambda: mg.repeat([1, 2], -1), "must not be below 0"),
        (lambda: mg.repeat([1, 2], 2, 1), "axis 1 is out of range"),
        (lambda: mg.roll([[1]], [1, 1], 0), "`shift` and `axis` must match"),
        (lambda: mg.roll([1], 1, 1), "axis 1 is out of range"),
        (lambda: mg.tensor_scatter_nd_add([1], [[1]], [1]), r"index 1 is not in \[0, 1\)"),
        (lambda: mg.tensor_scatter_nd_update([1], [[-1]], [1]), "index -1 is not in"),
        (lambda: mg.tensor_scatter_nd_update([1], [[0]], [1, 2]), "updates and their places"),
        (lambda: mg.unsorted_segment_max([1], [2], 2), "segment id 2 is not in"),
        (lambda: mg.unsorted_segment_mean([1], [0, 0], 2), "the ids' shape"),
        (lambda: mg.lgamma(3), "needs floating-point numbers"),
        (lambda: mg.svd([1.0, 2.0]), "needs matrices"),
        (lambda: mg.svd([[np.inf]]), "NaN or an infinity"),
        (lambda: mg.qr([[1]]), "Qr: needs floating-point numbers"),
        (lambda: linalg.slogdet([[1.0, 2.0]]), "needs square matrices"),
        (lambda: linalg.triangular_solve([[0.0]], [[1.0]]), "Singular"),
    ],
)
@run_in_graph_and_eager_modes
def test_bad_input_is_refused_with_its_cause(call, message):
    with pytest.raises(BAD_INPUT, match=message):
        evaluate(call())
