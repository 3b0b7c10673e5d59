"""Small programs that, with their gradients, use every op. `test_registry.py` audits them."""

import numpy as np

import minigraph as mg
from minigraph import nn
from minigraph.distribute.batching import read_if_initialized
from minigraph.ops import contraction, joining, lstm, matmul
from minigraph.ops.handles import assign_provisionally
from minigraph.ops.reductions import same_dtype_mean

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.normal(size=shape)


def positive(*shape):
    return RANDOM.uniform(0.5, 2, shape)


def in_branches(x, y):
    """Each branch leaves some gradient absent, dense or sparse."""
    parts = mg.split(x, 2)

    def branches(flag):
        return mg.cond(flag, lambda: parts[0] * mg.gather(y, [0, 0]), lambda: parts[1] ** 2)

    flags = [mg.reduce_sum(x) > limit for limit in (-99, 99)]
    return [branches(flag) for flag in flags]


def sparse_gradient_of_a_branch(x):
    with mg.GradientTape() as tape:
        tape.watch(x)
        y = mg.cond(x[0, 0] > 99, lambda: mg.gather(x, [1]), lambda: mg.ones([1, 2], x.dtype))
    return mg.convert_to_tensor(tape.gradient(y, x, None, "zero")) + x


def sum_of_sparse_gradients(x):
    with mg.GradientTape() as tape:
        tape.watch(x)
        y = mg.gather(x, [1, 1]) * mg.gather(x, [0, 1])
    return mg.convert_to_tensor(tape.gradient(y, x))


@mg.custom_gradient
def custom_sine(x):
    return mg.sin(x), lambda grad: grad * mg.cos(x)


def for_unknown_shapes(x, y):
    """Eager mode knows every shape, so no public function would choose these ops there."""
    return [
        contraction._tensordot(x, y, axes=((1,), (0,))),
        matmul._stacked(x, y),
        *joining._split_by_tensor(x, [1, -1], count=2, axis=1),
    ]


def convolve(x, kernel):
    return nn.conv2d(x, kernel, [1, 2, 1, 1], "SAME"), nn.conv2d(
        x, kernel, 1, "VALID", dilations=[1, 2]
    )


def fused(x, gamma, beta, mean, variance):
    return (
        nn.batch_norm(x, gamma, beta, mean, variance, axis=-1, training=True),
        nn.batch_norm(x, gamma, beta, mean, variance, axis=-1),
        nn.fused_batch_norm(mg.transpose(x, [0, 3, 1, 2]), gamma, beta, data_format="NCHW"),
    )


def symmetric_factors(x):
    """Eigenvectors are squared, since their signs are arbitrary."""
    values, vectors = mg.self_adjoint_eig(x + np.diag([0.0, 4.0, 8.0]))
    return mg.cholesky(mg.matmul(x, x, transpose_b=True) + np.eye(3)), values, vectors**2


def contract(a, b):
    return [
        mg.einsum("bij,jk->kbi", a, b),
        mg.einsum("bij,jk,jk->b", a, b, b),
        mg.einsum("...j->j", a),
        mg.tensordot(a, b, [[2, 0], [0, 1]]),
    ]


def on_one_example(x, row):
    """`tile` by a number of the example's own has no rule for batches, and so makes vmap loop."""
    return mg.cond(x[0] > 0, lambda: mg.sin(x[row]), lambda: mg.tile(x, [row * 0 + 1])[1] ** 2)


def with_an_absent_gradient(x):
    """`gather_nd` has no rule for batches either, and here a run may skip its gradient."""
    rows = mg.gather_nd(mg.sin(x), [[0], [1]])
    return mg.cond(x[0] > 0, lambda: mg.reduce_sum(rows**3), lambda: x[1] ** 4)


# A function and its inputs. Their derivatives are checked to the third order.
SMOOTH = {
    **{
        f.__name__: (f, [normal(2, 3)])
        for f in [
            mg.negative,
            mg.abs,
            mg.sign,
            mg.square,
            mg.exp,
            mg.expm1,
            mg.sin,
            mg.cos,
            mg.tanh,
            mg.sigmoid,
            mg.identity,
        ]
    },
    **{
        f.__name__: (f, [3 * normal(2, 3)])
        for f in [
            nn.relu,
            nn.relu6,
            nn.elu,
            nn.softplus,
            nn.softsign,
            nn.leaky_relu,
            nn.softmax,
            nn.log_softmax,
        ]
    },
    **{
        f.__name__: (f, [positive(2, 3) / 2])
        for f in [mg.sqrt, mg.rsqrt, mg.reciprocal, mg.log, mg.log1p, mg.tan]
    },
    **{
        f.__name__: (f, [positive(2, 1), positive(3)])
        for f in [
            mg.add,
            mg.subtract,
            mg.multiply,
            mg.divide,
            mg.mod,
            mg.pow,
            mg.maximum,
            mg.minimum,
            mg.div_no_nan,
        ]
    },
    **{
        f.__name__: (lambda x, f=f: [f(x), f(x, -1), f(x, [0, 2], True)], [normal(2, 3, 2)])
        for f in [
            mg.reduce_sum,
            same_dtype_mean,
            mg.reduce_prod,
            mg.reduce_max,
            mg.reduce_min,
            mg.reduce_logsumexp,
        ]
    },
    "scalars": (
        lambda x: [
            mg.sigmoid(x),
            nn.elu(x),
            nn.softplus(x),
            mg.transpose(x),
            mg.reduce_mean(x),
            x[...],
            mg.tile(x, []),
            mg.reverse(x, []),
            mg.reshape([x], []),
        ],
        [normal()],
    ),
    "steps": (lambda x: x * (mg.floor(x) + mg.ceil(x) + mg.round(x) + x // 0.7), [normal(4)]),
    "add_n": (lambda x, y: mg.add_n([x, y, x]), [normal(2), normal(2)]),
    "cumsum": (lambda x: [mg.cumsum(x), mg.cumsum(x, 1, True, True)], [normal(2, 3)]),
    "matmul": (
        lambda a, b: [a @ b, mg.matmul(b, a, True, True), mg.matmul(a, a, False, True)],
        [normal(2, 2, 3), normal(3, 2)],
    ),
    "reshape": (
        lambda x: [
            mg.reshape(x, [-1, 2]),
            mg.squeeze(mg.expand_dims(x, 1)),
            mg.layers.flatten(x),
            mg.transpose(x, [1, -1, 0]),
        ],
        [normal(2, 3, 2)],
    ),
    "broadcast": (
        lambda x, y: [mg.broadcast_to(x, [2, 2, 3]), mg.fill([2], y)],
        [normal(2, 1), normal()],
    ),
    "choose": (
        lambda x, y: [
            mg.where(x > 0, x, y),
            mg.where([True, False], x, y),
            mg.where_v2(x > 0, y[0], x),
        ],
        [normal(2, 3), normal(2, 3)],
    ),
    "slices": (
        lambda x: [x[1, ::-2], x[None, mg.constant(1) :], mg.slice(x, [0, 1], [-1, 2]), x[x > 0]],
        [normal(2, 3)],
    ),
    "join": (
        lambda x, y: [
            mg.concat([x, y], 1),
            mg.stack([x, y], 1),
            mg.unstack(x, axis=1)[0],
            mg.split(y, [1, -1], 1)[1],
        ],
        [normal(2, 3), normal(2, 3)],
    ),
    "repeat": (
        lambda x, y: [
            mg.tile(x, [2, 3]),
            mg.pad(x, [[1, 0], [2, 1]], constant_values=y),
            mg.reverse(x, [1]),
        ],
        [normal(2, 2), normal()],
    ),
    "gather": (
        lambda x: [mg.gather(x, [[2, 0], [2, 1]]), mg.gather(x, [1, 1], axis=-1), mg.gather(x, 1)],
        [normal(3, 2)],
    ),
    "sparse_twice": (sum_of_sparse_gradients, [normal(3, 2)]),
    "sparse_and_dense": (lambda x: mg.gather(x, [1, 1]) * mg.reduce_sum(x * x), [normal(3, 2)]),
    "segments": (lambda x: mg.unsorted_segment_sum(x, [1, -1, 1], 3), [normal(3, 2)]),
    "bias_add": (nn.bias_add, [normal(2, 2, 3), normal(3)]),
    "cross_entropy": (
        lambda labels, logits: [
            nn.softmax_cross_entropy_with_logits_v2(nn.softmax(labels), logits),
            nn.softmax_cross_entropy_with_logits_v2(nn.softmax(labels[0]), logits),
            nn.sparse_softmax_cross_entropy_with_logits(labels=[2, 0], logits=logits),
            nn.sigmoid_cross_entropy_with_logits(labels=labels, logits=logits),
        ],
        [normal(2, 3), normal(2, 3)],
    ),
    "layer_norm": (
        lambda x: [nn.layer_norm(x), nn.layer_norm(x, mg.ones([2, 4], x.dtype), epsilon=0.1)],
        [np.sin(np.arange(16.0) ** 2).reshape(2, 2, 4)],
    ),
    "batch_norm": (fused, [normal(2, 2, 1, 2), normal(2), normal(2), normal(2), positive(2)]),
    "convolution": (convolve, [normal(2, 4, 3, 2), normal(3, 2, 2, 2) / 3]),
    "max_pool": (
        lambda x: nn.max_pool(x, [1, 3, 2, 1], [1, 2, 1, 1], "SAME"),
        [normal(1, 4, 3, 2)],
    ),
    "avg_pool": (
        lambda x: nn.avg_pool(x, [1, 3, 2, 1], [1, 2, 1, 1], "SAME"),
        [normal(1, 4, 3, 2)],
    ),
    "cond": (in_branches, [normal(4), normal(2)]),
    "sparse_cond": (sparse_gradient_of_a_branch, [normal(2, 2)]),
    "custom": (custom_sine, [normal(2)]),
    "checked": (lambda x: mg.Print(mg.check_numerics(x, "x"), [x], first_n=0), [normal(2)]),
    "default": (lambda x: mg.placeholder_with_default(x, [None]), [normal(2)]),
    "weighted": (
        lambda x, w: mg.losses.compute_weighted_loss(x, w, loss_collection=None),
        [normal(2, 3), positive(2, 1)],
    ),
    "diagonals": (
        lambda x: [
            mg.matrix_diag(x),
            mg.matrix_diag_part(x),
            mg.diag(x),
            mg.diag_part(x[:, :2]),
            mg.matrix_band_part(x, 0, 1),
            mg.matrix_transpose(x),
        ],
        [normal(2, 3)],
    ),
    "invert": (
        lambda a, b: [mg.matrix_determinant(a), mg.matrix_inverse(a), mg.matrix_solve(a, b)],
        [normal(2, 2, 2) + 4 * np.eye(2), normal(2, 2, 3)],
    ),
    "factor": (symmetric_factors, [normal(2, 3, 3) / 2]),
    "contract": (contract, [normal(2, 2, 3), normal(3, 2)]),
    "cross": (mg.cross, [np.arange(6.0).reshape(2, 3) / 4, np.cos(np.eye(2, 3))]),
    "gather_nd": (
        lambda x: [mg.gather_nd(x, [[1, 2], [1, 2]]), mg.gather_nd(x, [1, 0, 1])],
        [normal(2, 3, 2)],
    ),
    "top_k": (lambda x: nn.top_k(x, 2).values, [normal(2, 4)]),
    "reverse_sequence": (lambda x: mg.reverse_sequence(x, [2, 3], 0, 1), [normal(3, 2, 2)]),
    "unknown_shapes": (for_unknown_shapes, [normal(2, 3, 2), normal(3, 2)]),
}

SMOOTH |= {
    "while": (
        lambda x, w: mg.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, mg.sin(y * w)), (0, x))[
            1
        ],
        [normal(2), normal(2)],
    ),
    "scan": (
        lambda x: mg.scan(lambda state, row: mg.tanh(state * row), x, reverse=True),
        [normal(3, 2)],
    ),
    "map": (
        lambda x, y: mg.map_fn(lambda rows: rows[0] * rows[1], (x, y), mg.float64),
        [normal(3, 2), normal(3)],
    ),
    "recompute": (mg.recompute_grad(lambda x, y: mg.tanh(mg.sin(x) * y)), [normal(2), normal(2)]),
    "rows_twice": (lambda x: [mg.gather(mg.identity(x), [1, 1]), mg.sin(x)], [normal(2, 2)]),
    "vmap_absent": (mg.vmap(mg.grad(with_an_absent_gradient)), [positive(2, 2) * [[1], [-1]]]),
    "vmap_unused": (mg.vmap(mg.grad(with_an_absent_gradient)), [-positive(2, 2)]),
    "vmap": (mg.vmap(on_one_example), [normal(2, 3) + np.array([[2], [-2]]), np.array([2, 0])]),
    "norm": (
        lambda x: [mg.norm(x), mg.norm(x, 3, 1), nn.l2_normalize(x, 0), mg.clip_by_norm(x, 1)],
        [np.cos(np.arange(6.0)).reshape(2, 3)],
    ),
}

# These pass through float32, and are checked to its precision.
NARROW = {
    "cast": (lambda x: mg.cast(x, mg.float32), [normal(3)]),
    "same_shape": (
        lambda x, y: mg.losses.mean_squared_error(x, y, loss_collection=None),
        [normal(3), normal(3)],
    ),
}


def through_a_tensor_array(x):
    """The input array is read twice a turn, and an element of the output is overwritten."""
    rows = mg.TensorArray(x.dtype, 3).unstack(x)
    _, written = mg.while_loop(
        lambda i, _: i < rows.size(),
        lambda i, array: (i + 1, array.write(i, mg.sin(rows.read(i) * rows.read(0)))),
        (0, mg.TensorArray(x.dtype, 0, dynamic_size=True)),
    )
    return written.write(1, written.read(1) * x[2]).gather([1, 2, 1])


def singular_parts(x):
    """The vectors are squared, since their signs are arbitrary."""
    s, u, v = mg.svd(x, full_matrices=True)
    return s, u**2, v**2, mg.svd(x, compute_uv=False)


WAVE = np.cos(np.arange(1.0, 7.0)).reshape(3, 2)
SMOOTH |= {
    "erf": (lambda x: [mg.erf(x), mg.erfc(x)], [2 * WAVE]),
    "gelu": (nn.gelu, [2 * WAVE]),
    "cumprod": (lambda x: [mg.cumprod(x), mg.cumprod(x, 1, True, True)], [WAVE * (WAVE < 0.5)]),
    "sort": (lambda x: [mg.sort(x, 0), mg.sort(x, direction="DESCENDING")], [WAVE]),
    "mirror": (lambda x: mg.pad(x, [[2, 1], [0, 1]], "REFLECT"), [WAVE]),
    "scatter_nd": (lambda x: mg.scatter_nd([[1], [3], [1]], x, [4, 2]), [WAVE]),
    "batch_gather": (lambda x: mg.gather(x, [[1, 1], [0, 1], [1, 0]], batch_dims=1), [WAVE]),
    "arrays_as_indices": (lambda x: [x[[0, -1, 0], [1, 0, 1]], x[1:, [1]].std()], [WAVE]),
    "lstm": (
        lambda given, c, h, weights: lstm.lstm_op(given, c, h, weights)[:2],
        [
            np.sin(np.arange(24.0)).reshape(2, 3, 4),
            WAVE[:, :1],
            WAVE[:, 1:],
            WAVE.reshape(1, 6)[:, :4],
        ],
    ),
    "tensor_array": (through_a_tensor_array, [WAVE]),
    "inverse_angles": (lambda x: [mg.asin(x), mg.acos(x), mg.atan(x)], [0.7 * WAVE]),
    "hyperbolic": (
        lambda x: [mg.sinh(x), mg.cosh(x), mg.asinh(x), mg.acosh(x + 2), mg.atanh(x)],
        [0.7 * WAVE],
    ),
    "atan2": (mg.atan2, [WAVE, WAVE[0] * 2]),
    "gamma": (lambda x: [mg.lgamma(x), mg.digamma(x)], [np.array([-1.55, -0.5, 0.7, 3, 12])]),
    "roll": (lambda x: [mg.roll(x, -4, 0), mg.roll(x, [1, 5, 3], [0, -1, 0])], [WAVE]),
    "repeat_elements": (lambda x: [mg.repeat(x, 2, -1), mg.repeat(x, [0, 3], -1)], [WAVE]),
    "segment_max": (lambda x: mg.unsorted_segment_max(x, [0, -1, 0], 1), [WAVE]),
    "segment_mean": (lambda x: mg.unsorted_segment_mean(x, [1, -1, 1], 3), [WAVE]),
    "scatter_into": (
        lambda x, y: [
            scatter(x, [[2], [0], [2]], y)
            for scatter in (mg.tensor_scatter_nd_update, mg.tensor_scatter_nd_add)
        ],
        [WAVE, WAVE**2],
    ),
    "slogdet": (lambda x: mg.linalg.slogdet(x)[1], [WAVE[:2] - 2 * np.eye(2)]),
    "triangles": (
        lambda a, b: [mg.matrix_triangular_solve(a, b, lower) for lower in (True, False)],
        [WAVE[:2] + 2 * np.eye(2), WAVE.T],
    ),
    "qr": (lambda x: [mg.qr(x, True), mg.qr(mg.transpose(x))], [WAVE + 2 * np.eye(3, 2)]),
    "svd": (singular_parts, [WAVE + np.eye(3, 2) * [3, 1]]),
}


def without_gradients():
    x, flags = mg.constant(normal(2, 3)), mg.constant([True, False])
    comparisons = [mg.equal, mg.not_equal, mg.less, mg.less_equal, mg.greater, mg.greater_equal]
    return [
        [mg.shape(x), mg.size(x), mg.rank(x), mg.range(5), mg.linspace(0.0, 1.0, 3), mg.eye(2)],
        [compare(x, x[0]) for compare in comparisons],
        [
            flags & flags,
            flags | flags,
            flags ^ flags,
            ~flags,
            mg.reduce_all(flags),
            mg.reduce_any(flags),
        ],
        [mg.is_nan(x), mg.is_inf(x), mg.is_finite(x), mg.where(x > 0), mg.stop_gradient(x)],
        [mg.argmax(x), mg.argmin(x, 1), mg.unique([3, 1, 3]), mg.one_hot([[1], [0]], 3, axis=0)],
        [mg.random_normal([2]), mg.truncated_normal([40]), mg.random_uniform([], dtype=mg.half)],
        [
            mg.random_uniform([2], 0, 5, mg.int32),
            mg.random_shuffle(x),
            nn.dropout(x, 0.5),
            nn.dropout(1.0, 0.5),
        ],
        [mg.multinomial(x, 4), nn.log_uniform_candidate_sampler([[1], [2]], 1, 3, True, 5)],
        nn.in_top_k(x, [0, 2], 2),
        mg.string_join([["a", "b"], "c"], "-"),
        mg.orthogonal_initializer()([2, 3]),
        [mg.no_op(), mg.Assert(True, [x]), mg.py_func(np.transpose, [x], mg.float64)],
        mg.case([(flags[0], lambda: x), (flags[1], lambda: -x)], exclusive=True),
    ]


def on_variables():
    table = mg.Variable(normal(4, 2))
    rows = mg.IndexedSlices(mg.constant(normal(3, 2)), mg.constant([1, 3, 1]))
    layer = mg.layers.BatchNormalization()
    layer(mg.constant(normal(3, 2)), training=True)
    results = [mg.is_variable_initialized(table), layer.updates]
    statistics = dict.fromkeys(("moving_mean", "moving_variance"), np.ones(2))
    results.append(mg.stateful_call(layer, statistics, np.eye(3, 2), training=True)[1])
    results += [
        update(normal(4, 2)) for update in (table.assign, table.assign_add, table.assign_sub)
    ]
    results += [
        update(rows) for update in (table.scatter_update, table.scatter_add, table.scatter_sub)
    ]
    results += [
        read_if_initialized(table.handle),
        mg.train.ExponentialMovingAverage(0.5).apply([table]),
    ]
    results.append(table[[0, 2], 1].assign([1.0, 2.0]))
    results.append(assign_provisionally(table.handle, normal(4, 2)))
    for optimizer in [
        mg.train.GradientDescentOptimizer(0.1),
        mg.train.MomentumOptimizer(0.1, 0.9),
        mg.train.AdamOptimizer(),
        mg.train.AdamWOptimizer(),
        mg.train.AdagradOptimizer(0.1),
        mg.train.RMSPropOptimizer(0.1),
        mg.train.RMSPropOptimizer(0.1, centered=True),
    ]:
        results += [optimizer.apply_gradients([(g, table)]) for g in (normal(4, 2), rows)]
    return results


def variable_gradients():
    """Return the gradients for a variable that is read whole and by rows, and what they must be."""
    start = normal(3, 2)
    table = mg.Variable(start)
    with mg.GradientTape() as tape:
        y = mg.reduce_sum(mg.square(table)) + mg.reduce_sum(mg.gather(table, [2, 2]))
    return tape.gradient(y, table), 2 * start + [[0], [0], [2]]


def traced_setting():
    variable, optimizer = mg.Variable(1.0), mg.train.GradientDescentOptimizer(lambda: 0.5)
    return mg.function(lambda: optimizer.apply_gradients([(1.0, variable)]))()
