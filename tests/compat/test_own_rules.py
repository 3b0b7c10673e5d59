"""A program's own optimizers and gradients, where TensorFlow's recorded answers do not reach."""

import pytest

import minigraph as mg


@pytest.mark.parametrize("mode", [mg.graph_mode, mg.eager_mode])
@pytest.mark.parametrize("unwritten", ["_apply_dense", "_resource_apply_dense"])
def test_of_two_hooks_the_one_that_is_implemented_serves(tf, mode, unwritten):
    def refuse(self, grad, var):
        raise NotImplementedError

    hooks = dict.fromkeys(["_apply_dense", "_resource_apply_dense"], lambda _, g, v: v.assign(g))
    optimizer = type("Half", (tf.train.Optimizer,), hooks | {unwritten: refuse})(False, "Half")
    with tf.Session(), mode():
        w = tf.Variable(1.0)
        update = optimizer.apply_gradients([(5.0, w)])
        if mode is mg.graph_mode:
            w.initializer.run()
            update.run()
        assert w.eval() == 5


def test_an_eager_tensor_has_an_op_only_for_a_hook(tf):
    class Graphs(tf.train.Optimizer):
        def _apply_dense(self, grad, var):
            return tf.group(tf.assign_sub(var, grad).op, var.assign(var * 2).op)

    with mg.eager_mode():
        w = tf.Variable(5.0)
        Graphs(False, "Graphs").apply_gradients([(1.0, w)])
        assert w.numpy() == 8
        with pytest.raises(AttributeError, match="only a graph's tensors"):
            print(w.assign(1.0).op)


def test_a_rule_on_variables_names_what_is_no_variable(tf):
    from tensorflow.python.training import training_ops

    with pytest.raises(TypeError, match="apply_momentum: `accum` must be a Variable"):
        training_ops.apply_momentum(tf.Variable(1.0), None, 0.1, 1.0, 0.9)


def test_an_overridden_op_keeps_its_name_and_other_graphs_their_gradients(tf):
    with tf.Graph().as_default():
        elsewhere = tf.constant(-2.0)
    x = tf.constant(-2.0)
    with tf.get_default_graph().gradient_override_map({"Relu": "Identity"}):
        y, other = tf.nn.relu(x, name="y"), tf.nn.relu(elsewhere)
    assert (y.name, y.op.type) == ("y:0", "Relu")
    assert tf.Session().run(tf.gradients(y + tf.nn.relu(x), x)) == [1]
    assert tf.Session(graph=other.graph).run(tf.gradients(other, elsewhere)) == [0]


def test_an_override_holds_under_function(tf):
    @mg.function
    def rounded(x):
        with tf.get_default_graph().gradient_override_map({"Round": "Identity"}):
            return tf.round(x) * 3

    with mg.eager_mode():
        assert [float(mg.grad(rounded)(tf.constant(x))) for x in (0.2, 1.7)] == [3, 3]


def test_an_override_that_could_have_no_effect_is_refused(tf):
    with pytest.raises(NotImplementedError, match=r"no op 'LRN'.*custom_gradient"):
        tf.get_default_graph().gradient_override_map({"LRN": "Identity"})


@pytest.mark.parametrize("mode", [mg.graph_mode, mg.eager_mode])
def test_defun_takes_either_spelling_of_a_gradient(tf, mode):
    from tensorflow.python.framework.function import Defun

    by_op = Defun(python_grad_func=lambda op, dy: (dy * op.outputs[0], op.inputs[0]), noinline=True)
    by_inputs = Defun(grad_func=Defun()(lambda x, y, dy: (x + dy, y)))
    with tf.Session(), mode():
        x, y = tf.constant(2.0), tf.constant(3.0)
        for decorate, expected in [(by_op, [6, 2]), (by_inputs, [3, 3]), (Defun(), [3, 2])]:
            with tf.GradientTape() as tape:
                tape.watch([x, y])
                product = decorate(lambda x, y: x * y)(x, y)
            assert [z.eval() for z in (product, *tape.gradient(product, [x, y]))] == [6, *expected]
        assert Defun(tf.float64)(tf.square)(2).dtype is tf.float64
