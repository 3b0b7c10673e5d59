"""What research code does through private modules: its own optimizers, and its own gradients."""

import contextlib
import itertools
from importlib import import_module

from harness import GRAPH, case

# For each rule, how many slots it has, and its other inputs.
RULES = {
    "gradient_descent": (0, "0.1 grad"),
    "momentum": (1, "0.1 grad 0.9"),
    "adam": (2, "0.9 0.99 0.1 0.9 0.99 0.001 grad"),
    "ada_max": (2, "0.9 0.1 0.9 0.99 0.001 grad"),
    "adadelta": (2, "0.1 0.9 0.001 grad"),
    "adagrad": (1, "0.1 grad"),
    "rms_prop": (2, "0.1 0.9 0.5 0.001 grad"),
    "centered_rms_prop": (3, "0.1 0.9 0.5 0.001 grad"),
}
_numbers = itertools.count()


def private(name):
    return import_module("tensorflow.python." + name)


def apply_twice(tf, m, prefix, rule, **options):
    slots, inputs = RULES[rule]
    is_resource, is_sparse = "resource" in prefix, "sparse" in prefix
    starts = [m.uniform(n + 0.1, n + 0.2, 3, 2) for n in (2, 0, 1, 2)][: slots + 1]
    state = [tf.Variable(start, use_resource=is_resource) for start in starts]
    grad = [m.normal(2, 2), [2, 0]] if is_sparse else [m.normal(3, 2)]
    inputs = [x for word in inputs.split() for x in (grad if word == "grad" else [float(word)])]
    function = getattr(private("training.training_ops"), prefix + "apply_" + rule)
    for _ in range(2):
        result = function(*[v.handle if is_resource else v for v in state], *inputs, **options)
        returned = m.value(result)
    if not is_resource:
        m.do(tf.group(function(*state, *inputs, **options).op))
    return m.value(state), returned


@case(recorded_in=GRAPH, prefix=["", "resource_"], rule=list(RULES))
def dense_rules(tf, m, prefix, rule):
    return apply_twice(tf, m, prefix, rule)


@case(
    recorded_in=GRAPH,
    prefix=["sparse_", "resource_sparse_"],
    rule=["momentum", "adagrad", "rms_prop", "centered_rms_prop"],
)
def sparse_rules(tf, m, prefix, rule):
    return apply_twice(tf, m, prefix, rule)


@case(recorded_in=GRAPH, rule=["momentum", "adam"])
def nesterovs_rules(tf, m, rule):
    return apply_twice(tf, m, "", rule, use_nesterov=True)


def train(tf, m, optimizer):
    w = tf.Variable(m.normal(3, 2), name="w", use_resource=False)
    table = tf.Variable(m.normal(5, 3), name="table", use_resource=False)

    def loss():
        return tf.reduce_sum(tf.tanh(tf.matmul(tf.gather(table, [1, 3, 1]), w)))

    step = m.step(lambda: optimizer.minimize(loss if m.eager else loss(), var_list=[w, table]))
    for _ in range(3):
        step()
    return m.value([w, table, optimizer.variables()])


@case(recorded_in=GRAPH)
def an_optimizer_with_only_the_old_hooks(tf, m):
    ops, training_ops = private("framework.ops"), private("training.training_ops")

    class Slowing(private("training.optimizer").Optimizer):
        def _create_slots(self, var_list):
            self._count = self._create_non_slot_variable(1.0, "count", var_list[0])
            for var in var_list:
                self._zeros_slot(var, "velocity", self._name)

        def _prepare(self):
            self._rate = ops.convert_to_tensor(0.1) / private("ops.math_ops").sqrt(self._count)

        def _apply_dense(self, grad, var):
            slot = self.get_slot(var, "velocity")
            return training_ops.apply_momentum(var, slot, self._rate, grad, 0.5).op

        def _apply_sparse(self, grad, var):
            inputs = self.get_slot(var, "velocity"), self._rate, grad.values, grad.indices, 0.5
            return training_ops.sparse_apply_momentum(var, *inputs).op

        def _finish(self, update_ops, name_scope):
            with ops.control_dependencies(update_ops):
                counted = private("ops.state_ops").assign_add(self._count, 1.0)
            return private("ops.control_flow_ops").group(*update_ops + [counted], name=name_scope)

    return train(tf, m, Slowing(False, "Slowing"))


@case(recorded_in=GRAPH)
def a_subclass_reads_the_settings_of_adam(tf, m):
    class Lazy(tf.train.AdamOptimizer):
        def _apply_sparse(self, grad, var):
            scale = self._lr_t * self._beta1_t / (self._beta2 + self._epsilon_t) + self._lr
            return tf.scatter_sub(var, grad.indices, scale * grad.values)

    return train(tf, m, Lazy(0.1, epsilon=0.01))


@case(modes=GRAPH)
def of_both_hooks_a_graph_gets_the_old_one(tf, m):
    class Both(tf.train.GradientDescentOptimizer):
        def _apply_dense(self, grad, var):
            return var.assign_sub(grad)

        def _resource_apply_dense(self, grad, var):
            return var.assign_add(grad)

    return train(tf, m, Both(0.1))


@case(modes=GRAPH)
def a_write_gives_the_variable_back_for_the_next_write(tf, m):
    v = tf.Variable(m.normal(3, 2), use_resource=False)
    halved = tf.assign(v, v * 0.5)
    m.do(tf.assign_sub(tf.scatter_add(halved, [2], m.normal(1, 2)), m.normal(3, 2)))
    return m.value(v)


@case(modes=GRAPH)
def names_of_an_optimizers_variables(tf, m):
    w = tf.Variable(m.normal(2), name="w")
    creator = private("training.slot_creator")
    with tf.name_scope("train"):
        tf.train.AdamOptimizer().minimize(tf.reduce_sum(w))
        slots = [
            creator.create_slot(w, w.initialized_value(), "copy"),
            creator.create_zeros_slot(w, "copy", tf.float64),
            creator.create_slot_with_initializer(
                w, tf.ones_initializer(), tf.TensorShape([3]), tf.float32, "ones"
            ),
        ]
    names = [[v.name for v in each] for each in (tf.global_variables(), tf.trainable_variables())]
    return names, m.value(slots)


def registered(tf, function):
    name = "Registered{}".format(next(_numbers))
    tf.RegisterGradient(name)(function)
    return name


def gradient(tf, m, function, *arrays):
    inputs = [tf.constant(array) for array in arrays]
    with tf.GradientTape() if m.eager else contextlib.ExitStack() as tape:
        if m.eager:
            tape.watch(inputs)
        y = function(*inputs)
        loss = tf.reduce_sum(y * m.normal(*y.shape.as_list()))
    return m.value([y, tape.gradient(loss, inputs) if m.eager else tf.gradients(loss, inputs)])


def overridden(tf, mapping, function):
    def call(*inputs):
        with tf.get_default_graph().gradient_override_map(mapping):
            return function(*inputs)

    return call


@case(recorded_in=GRAPH, op=["Sign", "Round", "Floor", "Ceil", "Relu", "Tanh"])
def gradients_go_straight_through(tf, m, op):
    function = getattr(tf.nn if op == "Relu" else tf, op.lower())
    through = overridden(tf, {op: "Identity"}, function)
    return gradient(tf, m, lambda x: through(x) + function(x * 2), m.normal(5))


@case(recorded_in=GRAPH, op=["Relu", "Elu"])
def guided_backpropagation(tf, m, op):
    plain = getattr(private("ops.gen_nn_ops"), op.lower() + "_grad")

    def guided(op, grad):
        return tf.where(grad > 0, plain(grad, op.outputs[0]), tf.zeros_like(op.inputs[0]))

    function = overridden(tf, {op: registered(tf, guided)}, getattr(tf.nn, op.lower()))
    return gradient(tf, m, function, m.normal(12))


@case(recorded_in=GRAPH)
def the_inner_map_wins(tf, m):
    flip, double = registered(tf, lambda op, g: [-g]), registered(tf, lambda op, g: 2 * g)
    inner = overridden(tf, {"Identity": flip}, lambda x: tf.identity(tf.sin(x)))
    outer = overridden(tf, {"Identity": double, "Sin": double}, lambda x: tf.identity(inner(x)))
    return gradient(tf, m, outer, m.normal(3))


@case(recorded_in=GRAPH)
def a_product_takes_the_gradient_of_a_sum(tf, m):
    function = overridden(tf, {"Ceil": "Identity", "Mul": "Add"}, lambda x, y: tf.ceil(x) * y)
    return gradient(tf, m, function, m.normal(2, 3), m.normal(3))


@case(recorded_in=GRAPH)
def python_functions_get_a_gradient(tf, m):
    def square(x):
        (y,) = tf.py_func(lambda a: a * a, [x], [tf.float32])
        y.set_shape(x.shape)
        return y

    name = registered(tf, lambda op, grad: 2 * op.inputs[0] * grad)
    return gradient(tf, m, overridden(tf, {"PyFunc": name}, square), m.normal(3))


@case(recorded_in=GRAPH)
def an_override_holds_in_a_loop(tf, m):
    def loop(x):
        return tf.while_loop(lambda i, x: i < 3, lambda i, x: (i + 1, tf.sign(x) * 0.5), (0, x))[1]

    return gradient(tf, m, overridden(tf, {"Sign": "Identity"}, loop), m.normal(3))


@case(modes=GRAPH)
def mistakes_with_gradients(tf, m):
    def backward(name):
        return gradient(tf, m, overridden(tf, {"Mul": name}, tf.multiply), 1.0, 2.0)

    taken = registered(tf, lambda op, grad: grad)
    return [
        m.error(lambda: tf.RegisterGradient(taken)(print)),
        m.error(lambda: tf.RegisterGradient("MaxPoolGrad")(print)),
        m.error(lambda: tf.RegisterGradient(3)),
        m.error(lambda: backward("Unheard")),
        m.error(lambda: backward(taken)),
        m.error(lambda: backward(3)),
    ]


@case(modes=GRAPH, sizes=[None, [], [2, None], [2, 3], [4, 3]])
def methods_of_shapes(tf, m, sizes):
    shape, other = tf.TensorShape(sizes), tf.TensorShape([2, 3])
    common = shape.most_specific_compatible_shape(other)
    return [
        m.error(shape.assert_is_fully_defined),
        m.error(lambda: shape.assert_same_rank(other)),
        m.error(lambda: shape.with_rank_at_most(1)),
        None if common.ndims is None else common.as_list(),
    ]


@case(modes=GRAPH, size=[None, 2, 3])
def methods_of_dimensions(tf, m, size):
    dimension = tf.Dimension(size)
    return [
        dimension.is_compatible_with(2),
        m.error(lambda: dimension.assert_is_compatible_with(2)),
        dimension.merge_with(None).value,
        [dimension < 3, dimension >= 3],
        [tf.dimension_value(x) for x in (dimension, dimension % 2, 7 // dimension)],
    ]
