"""`tf.contrib` as research code uses it: slim's layers and end points, averages, settings."""

import numpy as np
from harness import GRAPH, case


def made(tf):
    return {v.op.name: [v.shape.as_list(), v.trainable] for v in tf.global_variables()}


def exercise(tf, m, layer, x):
    """Return a layer's variables, output and gradients, at random weights."""
    x = tf.constant(x)
    y = layer(x)
    variables = sorted(tf.trainable_variables(), key=lambda v: v.name)
    for variable in variables:
        m.do(variable.assign(m.normal(*variable.shape.as_list())))
    loss = tf.reduce_sum(y * m.normal(*y.shape.as_list())) + tf.losses.get_regularization_loss()
    return [made(tf), m.value([y, tf.gradients(loss, [x, *variables])])]


# Layers


@case(GRAPH, norm=[1, -1], params=[-1, 1])
def layer_norm(tf, m, norm, params):
    def layer(x):
        return tf.contrib.layers.layer_norm(x, begin_norm_axis=norm, begin_params_axis=params)

    return exercise(tf, m, layer, m.normal(2, 3, 4))


@case(GRAPH, layout=["NHWC", "NCHW"], scale=[True, False])
def instance_norm(tf, m, layout, scale):
    def layer(x):
        return tf.contrib.slim.instance_norm(x, True, scale, 0.1, tf.tanh, data_format=layout)

    return exercise(tf, m, layer, m.normal(2, 2, 3, 2))


@case(GRAPH, axes=[(-1, (-3, -2)), (1, (2, 3)), (-1, (1,))])
def group_norm(tf, m, axes):
    return exercise(tf, m, lambda x: tf.contrib.slim.group_norm(x, 2, *axes), m.normal(2, 4, 1, 4))


@case(GRAPH, outputs=[None, 3], option=[{}, {"stride": 2}, {"rate": 2}, {"depth_multiplier": 2}])
def separable_conv2d(tf, m, outputs, option):
    slim = tf.contrib.slim
    with slim.arg_scope([slim.separable_conv2d], weights_regularizer=slim.l2_regularizer(0.1)):
        return exercise(
            tf, m, lambda x: slim.separable_conv2d(x, outputs, 3, **option), m.normal(1, 4, 3, 2)
        )


@case(GRAPH)
def separable_conv2d_names_and_collections(tf, m):
    slim, x = tf.contrib.slim, tf.ones([1, 3, 3, 2])
    slim.repeat(x, 2, slim.separable_conv2d, 2, 3, normalizer_fn=slim.batch_norm)
    slim.separable_conv2d(x, 2, 3, variables_collections={"weights": ["w"]})
    return [made(tf), [v.op.name for v in tf.get_collection("w")]]


@case(GRAPH, padding=["SAME", "VALID"], option=[{}, {"stride": [2, 1, 2]}, {"rate": [2, 1, 1]}])
def conv3d(tf, m, padding, option):
    def layer(x):
        return tf.contrib.slim.conv3d(x, 2, [3, 2, 1], padding=padding, **option)

    return exercise(tf, m, layer, m.normal(1, 6, 2, 2, 2))


@case(GRAPH, pool=["max_pool3d", "avg_pool3d"], padding=["SAME", "VALID"])
def pool3d(tf, m, pool, padding):
    x = tf.placeholder(tf.float32, [None, 4, 3, None, 1])
    y = getattr(tf.contrib.slim, pool)(x, [3, 2, 2], [2, 1, 2], padding)
    results = [y, tf.gradients(tf.square(y), x)]
    return [y.shape.as_list(), m.value(results, {x: m.normal(2, 4, 3, 3, 1)})]


@case(pool=["avg_pool2d", "max_pool2d"])
def pooling_as_slims_nets_spell_it(tf, m, pool):
    x = m.normal(1, 3, 3, 2)
    return m.value(getattr(tf.nn, pool)(x, ksize=2, strides=[1, 2, 1, 1], padding="SAME"))


@case()
def layers_without_variables(tf, m):
    slim = tf.contrib.slim
    return m.value([slim.softmax(tf.constant(m.normal(2, 2, 3))), slim.one_hot_encoding([2, 0], 3)])


@case(GRAPH)
def norms_reject_bad_axes(tf, m):
    layers, x = tf.contrib.layers, tf.ones([2, 3, 3, 4])
    return [
        m.error(lambda: layers.layer_norm(x, begin_norm_axis=4)),
        m.error(lambda: layers.layer_norm(tf.placeholder(tf.float32))),
        m.error(lambda: layers.instance_norm(tf.placeholder(tf.float32, [2, 3, None]))),
        m.error(lambda: layers.group_norm(x, 3)),
        m.error(lambda: layers.group_norm(x, 2, reduction_axes=[-1])),
    ]


# End points


@case(GRAPH)
def end_points_have_the_names_of_their_layers(tf, m):
    slim = tf.contrib.slim
    layers = [slim.conv2d, slim.batch_norm, slim.max_pool2d, slim.dropout, slim.flatten]
    results = []
    for reuse in (False, True):
        scope = tf.variable_scope("net", reuse=reuse)
        with scope, slim.arg_scope(layers, outputs_collections="ends"):
            x = slim.conv2d(tf.ones([1, 4, 4, 2]), 3, 1, normalizer_fn=slim.batch_norm)
            x = slim.max_pool2d(slim.max_pool2d(x, 2), 1, scope="pool")
            x = slim.flatten(slim.dropout(slim.dropout(slim.dropout(x)), scope="drop"))
            slim.utils.collect_named_outputs("ends", "block/", x)
        ends = slim.utils.convert_collection_to_dict("ends", clear_collection=True)
        results.append([[name, y.shape.as_list()] for name, y in ends.items()])
    return [results, slim.utils.get_tensor_aliases(x), len(tf.get_collection("ends"))]


@case(GRAPH)
def tools_for_layers(tf, m):
    utils, shape = tf.contrib.slim.utils, tf.TensorShape([None, 3, 5])
    return [
        [utils.last_dimension(shape, 3), utils.channel_dimension(shape, "channels_first")],
        m.error(lambda: utils.last_dimension(shape, min_rank=4)),
        m.error(lambda: utils.last_dimension(shape[:1])),
        [list(utils.two_element_tuple(x)) for x in (3, [1, 2])],
        m.error(lambda: utils.two_element_tuple([1, 2, 3])),
        utils.get_tensor_aliases(tf.constant(1, name="plain")),
        [utils.constant_value(x, tf.int32) for x in (3, tf.constant(4), tf.Variable(5))],
        m.error(lambda: utils.constant_value(tf.constant(4), tf.bool)),
        tf.contrib.framework.nest.map_structure(max, [1, 5], [3, 2]),
        tf.contrib.util.constant_value(tf.shape(tf.ones([2, 3]))),
    ]


# Debiased averages


@case(GRAPH, debias=[(), (False,)])
def moving_average(tf, m, debias):
    from tensorflow.python.training.moving_averages import assign_moving_average

    with tf.variable_scope("outer"):
        average, x = tf.get_variable("v", initializer=[5.0, 6.0]), tf.placeholder(tf.float32)
        update = assign_moving_average(average, x, 0.9, *debias)
        assign_moving_average(average, x, decay=0.5, zero_debias=True)
    return [made(tf), [m.value(update, {x: m.normal(2)}) for _ in range(3)]]


@case(GRAPH)
def exponential_moving_average_debiases_only_tensors(tf, m):
    x, v = tf.placeholder(tf.float32, [2], "x"), tf.Variable(3.0, name="v")
    averages = tf.train.ExponentialMovingAverage(0.9, zero_debias=True)
    update, results = averages.apply([x, v]), []
    for _ in range(3):
        m.do(v.assign_add(1.0))
        m.value(update, {x: m.normal(2)})
        results.append(m.value([averages.average(x), averages.average(v)]))
    return [made(tf), results]


@case(GRAPH, shape=[(4, 2), (2, 2, 2, 2), (2, 3, 2)], switched=[False, True])
def batch_norm_with_a_debiased_mean(tf, m, shape, switched):
    x, flag = tf.placeholder(tf.float32, shape), tf.placeholder(tf.bool, [])
    with tf.variable_scope("net"):
        y = tf.contrib.slim.batch_norm(
            x, 0.9, is_training=flag if switched else True, zero_debias_moving_mean=True
        )
    for training in (True, False, True):
        feed = {x: m.normal(*shape), flag: training}
        m.value([y, tf.get_collection(tf.GraphKeys.UPDATE_OPS)], feed)
    return m.value({v.op.name: v for v in tf.global_variables()})


# Training


@case(GRAPH, clip=[0, 0.5])
def create_train_op(tf, m, clip):
    slim = tf.contrib.slim
    w, b = tf.Variable(m.normal(3, 2), name="w"), tf.Variable(m.normal(2), name="b")
    y = slim.batch_norm(tf.matmul(m.normal(4, 3), w), 0.5) * b
    loss = tf.reduce_sum(y * m.normal(4, 2))
    loss += slim.apply_regularization(slim.l2_regularizer(0.1), [w, b])
    step = slim.learning.create_train_op(
        loss,
        tf.train.GradientDescentOptimizer(0.1),
        clip_gradient_norm=clip,
        gradient_multipliers={"w": 2.0, b: 0.1},
    )
    losses = [m.value(step) for _ in range(2)]
    count = len(tf.losses.get_regularization_losses())
    return [losses, count, m.value({v.op.name: v for v in tf.global_variables()})]


@case(GRAPH, limit=["none", "bounds", "constraints"])
def scipy_optimizer(tf, m, limit):
    # TensorFlow feeds the variables, which has no effect on its resource variables.
    x, y, unused = (tf.Variable(a, use_resource=False) for a in ([[7.0, 7.0]], 0.0, 4.0))
    target = tf.placeholder(tf.float32)
    loss = tf.reduce_sum(tf.square(x - target)) + tf.square(y - 3)
    constraints = {"equalities": [x[0, 0] - 4], "inequalities": [y - 5], "method": "SLSQP"}
    options = {"bounds": {"var_to_bounds": {x: ([3, -9], np.inf)}}, "constraints": constraints}
    optimizer = tf.contrib.opt.ScipyOptimizerInterface(loss, **options.get(limit, {}))
    m.value(x)
    seen, steps = [], []
    optimizer.minimize(m.session, {target: [1, 2]}, [loss], steps.append, seen.append)
    return [[np.round(a, 2) for a in m.value([x, y, unused])], seen[0], len(steps[0])]


@case()
def accuracy(tf, m):
    accuracy = tf.contrib.metrics.accuracy
    guesses, labels = tf.constant([[1, 2], [3, 0]]), tf.constant([[1, 2], [0, 0]])
    scores = m.value([accuracy(guesses, labels), accuracy(guesses, labels, [3.0, 1.0])])
    return [scores, m.error(lambda: accuracy(tf.ones([2]), tf.ones([2])))]


@case(GRAPH, options=[{}, {"use_peephole": True, "cell_clip": 0.3, "forget_bias": 0.0}])
def lstm_block_cell(tf, m, options):
    cell = tf.contrib.rnn.LSTMBlockCell(2, **options)
    y, _ = tf.nn.dynamic_rnn(cell, tf.constant(m.normal(2, 3, 2)), dtype=tf.float32)
    for variable in sorted(tf.trainable_variables(), key=lambda v: v.name):
        m.do(variable.assign(m.normal(*variable.shape.as_list())))
    return [made(tf), m.value(y)]


@case(GRAPH)
def lstm_block_cells_gradient_ignores_the_clip(tf, m):
    cell = tf.contrib.rnn.LSTMBlockCell(2, cell_clip=0.1, use_peephole=True)
    y, _ = tf.nn.dynamic_rnn(cell, tf.constant(m.normal(2, 3, 2)), dtype=tf.float32)
    variables = sorted(tf.trainable_variables(), key=lambda v: v.name)
    for variable in variables:
        m.do(variable.assign(m.normal(*variable.shape.as_list())))
    return m.value(tf.gradients(y, variables))


@case(GRAPH)
def counting_and_placing_variables(tf, m):
    slim = tf.contrib.slim
    slim.fully_connected(tf.ones([1, 3], tf.float64), 2)
    slim.add_model_variable(tf.Variable(0, name="extra_biases"))
    chooser = slim.VariableDeviceChooser(2, job_name="holder", device_index=1, replica=0)
    return [
        list(slim.model_analyzer.analyze_vars(slim.get_model_variables())),
        [v.op.name for v in slim.get_variables_by_suffix("biases")],
        [chooser(None), chooser(None)],
    ]


@case()
def looking_into_arg_scopes(tf, m):
    slim = tf.contrib.slim
    with slim.arg_scope([slim.conv2d], stride=2):
        defaults = slim.current_arg_scope()[slim.arg_scope_func_key(slim.conv2d)]
    return [defaults, slim.has_arg_scope(slim.softmax), slim.has_arg_scope(slim.repeat)]


# Settings


def settings(tf):
    return tf.contrib.training.HParams(n=1, rate=0.5, on=True, cell="lstm", sizes=[1.0], any=None)


@case()
def hparams_parse_text(tf, m):
    good = ["", "n=2, rate=1e-3,cell=a b", "on=false,sizes=[1, 2 3],", "on=0,cell=", "n = -3"]
    bad = ["n=1.5", "m=1", "n=1,n=2", "sizes=1", "n=[1]", "on=no", "n", "sizes=[1", "sizes[0]=2"]
    return [
        [repr(settings(tf).parse(text)) for text in good],
        [m.error(lambda text=text: settings(tf).parse(text)) for text in bad],
    ]


@case()
def hparams_keep_their_types(tf, m):
    def outcome(name, value):
        h = settings(tf)
        return m.error(lambda: h.set_hparam(name, value)) or repr(h.get(name))

    values = [2, 2.5, True, "x", [3], None]
    return [[outcome(name, value) for value in values] for name in [*settings(tf).values(), "new"]]


@case()
def hparams_grow_shrink_and_print(tf, m):
    h = settings(tf).parse_json('{"rate": 2}').override_from_dict({"any": "x"})
    h.add_hparam("pair", (1, 2))
    h.del_hparam("cell")
    h.n = 7
    return [
        [str(h), h.to_json(sort_keys=True), "cell" in h, h.get("cell", 3), h.get("rate", 1)],
        [m.error(lambda name=name: h.add_hparam(name, 1)) for name in ("n", "values")],
        [m.error(lambda: h.add_hparam("empty", [])), m.error(lambda: h.get("n", "x"))],
    ]
