"""Ops that only `import tensorflow` has."""

import numpy as np
from harness import GRAPH, case

COMPARISONS = ["equal", "none_equal", "less", "less_equal", "greater", "greater_equal", "near"]


def outcome(tf, m, check, *inputs):
    """Name the error, if any, of an assertion on constants, and of one on values that are fed."""
    fed = m.step(lambda *tensors: check(*tensors), *inputs)
    return [m.error(lambda: m.do(check(*inputs))), m.error(lambda: fed(*inputs))]


@case(name=COMPARISONS)
def assertions_compare_every_element(tf, m, name):
    check, x = getattr(tf, f"assert_{name}"), np.float32([1, 2])
    others = [1, 2], [1, 3], [2, 3], [0, 1], [0, 2], [0, 3], 2, [1, 2.0000005]
    return [outcome(tf, m, check, x, np.float32(y)) for y in others]


@case(name=["positive", "non_negative", "negative", "non_positive"])
def assertions_of_sign(tf, m, name):
    check = getattr(tf.debugging, f"assert_{name}")
    return [outcome(tf, m, check, np.int32(x)) for x in ([1, 2], [0, 1], [-1, 0], [-1], [])]


@case(modes=GRAPH)
def a_known_failure_comes_while_the_graph_is_built(tf, m):
    return [m.error(lambda n=n: tf.assert_less_equal(n, 512)) for n in (512, 513)]


@case(modes=GRAPH, name=["assert_rank", "assert_rank_at_least"])
def assertions_of_rank(tf, m, name):
    check, x, unknown = getattr(tf, name), np.ones([2, 3], "f"), tf.placeholder(tf.float32)
    return [
        [
            m.error(lambda n=n: check(x, n)),
            m.error(lambda n=n: m.value(check(unknown, n), {unknown: x})),
        ]
        for n in (1, 2, 3)
    ]


@case()
def all_finite_hands_its_tensor_on(tf, m):
    return [
        m.value(tf.verify_tensor_all_finite(tf.ones([2]), "ones")),
        m.rejects(lambda: tf.debugging.assert_all_finite(x=tf.log(0.0), message="log")),
    ]


@case(name=["truncatediv", "floor_div", "div"], dtype=["int32", "int64", "float32"])
def divisions_round_their_own_way(tf, m, name, dtype):
    x, y = np.array([[7], [-7], [6], [-6], [0]], dtype), np.array([2, -2, 3, -9], dtype)
    return m.value([getattr(tf, name)(x, y), getattr(tf, name)(tf.constant(y), 2)])


@case()
def realdiv_cuts_off_only_integers(tf, m):
    x = tf.constant([7.0, -7.0])
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = tf.realdiv(2.0, x)
    whole = m.step(tf.realdiv, np.int32([7, -7]), np.int32([2, 2]))
    return m.value([y, tape.gradient(y, x)]), whole(np.int32([7, -7]), np.int32([2, 2]))


@case(batch=[[], [2]], adjoint=[False, True])
def a_triangular_operator_reads_only_the_lower_triangle(tf, m, batch, adjoint):
    matrix = tf.constant(m.normal(*batch, 3, 3, dtype="d") + 3 * np.eye(3))
    x, vector = m.normal(2, 3, 3, dtype="d"), m.normal(3, dtype="d")
    with tf.GradientTape() as tape:
        tape.watch(matrix)
        operator = tf.linalg.LinearOperatorLowerTriangular(matrix)
        results = [operator.to_dense(), operator.diag_part(), operator.trace()]
        results += [operator.determinant(), operator.log_abs_determinant()]
        results += [operator.matmul(x, adjoint), operator.matmul(x, adjoint_arg=adjoint)]
        results += [operator.solve(x, adjoint), operator.solve(x[0], adjoint_arg=adjoint)]
        results += [operator.matvec(vector, adjoint), operator.solvevec(vector, adjoint)]
        results += [tf.matrix_triangular_solve(matrix, matrix, False, adjoint)]
        loss = tf.add_n([tf.reduce_sum(tf.sin(result)) for result in results])
    shapes = [operator.shape.as_list(), operator.batch_shape.as_list()]
    return shapes, m.value([results, tape.gradient(loss, matrix)])


@case()
def swish_is_x_times_its_sigmoid(tf, m):
    x = tf.constant([-30.0, -1.0, 0.0, 2.0])
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = tf.nn.swish(x)
    return m.value([y, tape.gradient(y, x)])
