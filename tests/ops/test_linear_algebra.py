import numpy as np
import pytest

import minigraph as mg
from minigraph.testing import check_gradients, evaluate, run_in_graph_and_eager_modes

RANDOM = np.random.default_rng(0)
SQUARE, WIDE = RANDOM.normal(size=(3, 3)) + 3 * np.eye(3), RANDOM.normal(size=(2, 3))


@run_in_graph_and_eager_modes
def test_the_gradient_of_an_adjoint_inverse_is_that_of_finite_differences():
    """TensorFlow 1.15 gives its transpose."""
    check_gradients(lambda x: mg.matrix_inverse(x, adjoint=True), [SQUARE], 2)


@run_in_graph_and_eager_modes
def test_equal_eigenvalues_have_a_finite_gradient():
    x = mg.eye(2)
    with mg.GradientTape() as tape:
        tape.watch(x)
        values, _ = mg.self_adjoint_eig(x)
    np.testing.assert_array_equal(evaluate(tape.gradient(values, x)), np.eye(2))


@run_in_graph_and_eager_modes
def test_einsum_does_not_show_whether_its_inputs_share_memory():
    array = np.random.default_rng(1).normal(size=(37, 301)).astype(np.float32)
    x, copy = mg.constant(array), mg.constant(array.copy())
    shared, apart = evaluate([mg.einsum("ij,kj", x, x), mg.einsum("ij,kj", x, copy)])
    np.testing.assert_array_equal(shared, apart)
    return shared


@run_in_graph_and_eager_modes
def test_einsum_lines_up_the_last_of_the_unnamed_axes():
    a, b = np.arange(24.0).reshape(2, 3, 4), np.arange(12.0).reshape(3, 4)
    np.testing.assert_array_equal(evaluate(mg.einsum("...i,...i", a, b)), (a * b).sum(-1))


@run_in_graph_and_eager_modes
def test_tensordot_takes_its_axes_as_a_constant():
    results = [mg.tensordot(WIDE, SQUARE, mg.constant(axes)) for axes in (1, [1, 0], [[1], [0]])]
    np.testing.assert_allclose(evaluate(results), [WIDE @ SQUARE] * 3)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: mg.cholesky(WIDE), ValueError, "Cholesky: needs square"),
        (lambda: mg.matrix_inverse(SQUARE.astype(np.float16)), TypeError, "float32 or float64"),
        (lambda: mg.matrix_inverse(0 * SQUARE), mg.errors.InvalidArgumentError, "Singular"),
        (lambda: mg.matrix_diag(WIDE, k=1), NotImplementedError, "`k`"),
        (lambda: mg.matrix_diag(WIDE, padding_value=1), NotImplementedError, "padding_value"),
        (lambda: mg.matrix_diag_part(WIDE, k=(0, 1)), NotImplementedError, "`k`"),
        (lambda: mg.gather_nd(WIDE, [[0]], batch_dims=1), NotImplementedError, "batch_dims"),
        (lambda: mg.gather_nd(WIDE, [0, -1]), mg.errors.InvalidArgumentError, "axis 1, index -1"),
        (lambda: mg.einsum("ii->i", SQUARE), ValueError, "repeats a letter"),
        (lambda: mg.einsum("ii", WIDE), ValueError, "einsum 'ii'.*must match"),
        (lambda: mg.einsum("i+j", SQUARE), ValueError, "an equation looks like"),
        (lambda: mg.einsum("...j->j", WIDE[0, 0]), ValueError, "must have rank 1"),
        (lambda: mg.einsum("ij,jk", WIDE, WIDE), ValueError, "'j' has the sizes 3 and 2"),
        (lambda: mg.tensordot(WIDE, WIDE, [[0, 0], [0, 1]]), ValueError, "one to one"),
        (lambda: mg.reverse_sequence(WIDE, [1, 4], 1), mg.errors.InvalidArgumentError, "length 4"),
    ],
)
@run_in_graph_and_eager_modes
def test_a_mistake_is_refused_at_the_users_line(make, error, message):
    with pytest.raises(error, match=message) as caught:
        evaluate(make())
    assert __file__ in str(caught.value)


@pytest.mark.parametrize("shape", [[None, None], None])
def test_sizes_that_only_a_run_tells_are_checked_then(shape):
    x = mg.placeholder(mg.float32, shape)
    square, wide = np.arange(9.0).reshape(3, 3), np.ones((2, 4))
    with mg.Session() as session:
        for y, right in [
            (mg.cross(x, x * x), np.cross(square, square * square)),
            (mg.diag_part(x), square.diagonal()),
        ]:
            np.testing.assert_array_equal(session.run(y, {x: square}), right)
            with pytest.raises((ValueError, mg.errors.InvalidArgumentError), match=r"\(2, 4\)"):
                session.run(y, {x: wide})
