"""Diagonals, contractions, inverses and factors, with their gradients."""

import numpy as np
from harness import GRAPH, case


def with_gradients(tf, m, function, *arrays):
    """Return the result, its static shape, and the gradients of a random weighting of it."""
    inputs = [tf.constant(array) for array in arrays]
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        y = function(*inputs)
        loss = y * m.normal(*y.shape.as_list(), dtype=arrays[0].dtype)
    grads = [tf.convert_to_tensor(grad) for grad in tape.gradient(loss, inputs)]
    return y.shape.as_list(), m.value([y, grads])


def positive_definite(m, batch, dtype):
    """Only the lower triangle is that of a positive definite matrix; the rest must not be read."""
    x = m.normal(*batch, 3, 3, dtype=dtype)
    noise = np.triu(m.normal(3, 3), 1)
    return (x @ x.swapaxes(-1, -2) / 3 + np.diag([1, 3, 6]) + noise).astype(dtype)


@case(
    call=[
        ("diag", [3]),
        ("diag", [2, 2]),
        ("diag_part", [3, 3]),
        ("diag_part", [2, 3, 2, 3]),
        ("matrix_diag", [2, 3]),
        ("matrix_diag_part", [2, 3, 3]),
        ("matrix_diag_part", [2, 4]),
        ("trace", [2, 3, 3]),
        ("matrix_transpose", [2, 1, 3]),
    ]
)
def diagonals(tf, m, call):
    return with_gradients(tf, m, getattr(tf, call[0]), m.normal(*call[1]))


@case(band=[(0, -1), (-1, 0), (1, 0), (1, 2)])
def matrix_band_part(tf, m, band):
    return with_gradients(tf, m, lambda x: tf.matrix_band_part(x, *band), m.normal(3, 4))


@case(
    op=["matrix_determinant", "matrix_inverse", "cholesky"],
    batch=[(), (2,)],
    dtype=["float32", "float64"],
)
def square_matrices(tf, m, op, batch, dtype):
    return with_gradients(tf, m, getattr(tf, op), positive_definite(m, batch, dtype))


@case(adjoint=[False, True])
def solve_and_invert(tf, m, adjoint):
    """TensorFlow's gradient of an adjoint inverse is wrongly transposed, so it is not asked for."""
    a, b = positive_definite(m, (2,), "float64"), m.normal(2, 3, 2, dtype="float64")
    return [
        with_gradients(tf, m, lambda a, b: tf.matrix_solve(a, b, adjoint), a, b),
        m.value(tf.matrix_inverse(a, adjoint)),
    ]


@case(part=[0, 1], batch=[(), (2,)])
def self_adjoint_eig(tf, m, part, batch):
    """The results are squared, since an eigenvector's sign is arbitrary."""
    x = positive_definite(m, batch, "float64")
    return with_gradients(tf, m, lambda x: tf.square(tf.self_adjoint_eig(x)[part]), x)


@case(
    equation=[
        "ij,jk->ik",
        "ij,jk",
        "kj,ji",
        "i,i->",
        "i,j->ij",
        "ij->ji",
        "ij->i",
        "ii",
        "bij,bjk->bik",
        "bij,jk->bk",
        "ij,jk,kb->bi",
        "...ij,...jk->...ik",
        "...ij,jk->...ik",
    ]
)
def einsum(tf, m, equation):
    sizes = {"b": 2, "i": 3, "j": 4, "k": 2}
    terms = equation.partition("->")[0].replace("...", "bb").split(",")
    arrays = [m.normal(*[sizes[letter] for letter in term]) for term in terms]
    return with_gradients(tf, m, lambda *inputs: tf.einsum(equation, *inputs), *arrays)


@case(axes=[0, 1, [1, 1], [[0], [-1]], [[2, 1], [0, 1]], [[], []]])
def tensordot(tf, m, axes):
    a, b = m.normal(2, 3, 2), m.normal(2, 3, 2)
    return with_gradients(tf, m, lambda a, b: tf.tensordot(a, b, axes), a, b)


@case(indices=[[[1, 2]], [[1], [0], [1]], [[0, 1, 1], [0, 1, 1]], [[[1, 0]], [[0, 2]]]])
def gather_nd(tf, m, indices):
    return with_gradients(tf, m, lambda x: tf.gather_nd(x, indices), m.normal(2, 3, 2))


@case()
def integers(tf, m):
    x = tf.constant(m.integers(9, 2, 2))
    products = [tf.einsum("ij,jk", x, x), tf.tensordot(x, x, 2), tf.trace(x), tf.diag(x[0])]
    quotients = [tf.div(3, 4), tf.div([7, -7], 2), tf.div(7.0, 2), tf.div(9, x + 1)]
    return m.value(products + quotients + [tf.gather_nd(x, [1, 0]), tf.gather_nd(x, [1])])


@case(modes=GRAPH)
def partly_known_shapes(tf, m):
    x = tf.placeholder(tf.float32, [None, 3, 3])
    results = [
        tf.matrix_determinant(x),
        tf.matrix_inverse(x),
        tf.matrix_solve(x, x[:, :, :2]),
        tf.matrix_diag_part(x),
        tf.self_adjoint_eig(x)[0],
        tf.einsum("bij,bkj->bik", x, x),
        tf.tensordot(x, x[0], 1),
        tf.gather_nd(x, [[0, 1]]),
    ]
    values = m.value(results, {x: positive_definite(m, (2,), "float32")})
    return [y.shape.as_list() for y in results], values


@case()
def bad_input_is_rejected(tf, m):
    wide, singular = tf.ones([2, 3]), tf.ones([2, 2])
    return [
        m.error(lambda: m.value(tf.matrix_inverse(singular))),
        m.error(lambda: m.value(tf.matrix_solve(singular, wide))),
        m.error(lambda: m.value(tf.cholesky(-singular))),
        m.error(lambda: m.value(tf.gather_nd(wide, [[0, 3]]))),
        m.rejects(lambda: tf.gather_nd(wide, [[0, 0, 0]])),
        m.rejects(lambda: tf.matrix_determinant(wide)),
        m.rejects(lambda: tf.matrix_solve(tf.eye(3), wide)),
        m.rejects(lambda: tf.diag_part(wide)),
        m.rejects(lambda: tf.diag(1.0)),
        m.rejects(lambda: tf.einsum("ij,jk->ik", wide, wide)),
        m.rejects(lambda: tf.einsum("ij->k", wide)),
        m.rejects(lambda: tf.einsum("ij,jk->ik", wide)),
        m.rejects(lambda: tf.tensordot(wide, wide, 3)),
        m.rejects(lambda: tf.tensordot(wide, wide, [[0, 1], [0]])),
    ]
