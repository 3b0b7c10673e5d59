"""The table of TensorFlow's behaviours, and that `install()` leaves minigraph's own alone."""

import copy
import importlib
import inspect
import pickle

import numpy as np
import pytest

import minigraph as mg
from minigraph.compat import behaviour, methods
from minigraph.compat.modules import MODULES, names_in

OPTIMIZERS = [name for name in mg.train.__all__ if name.endswith("Optimizer")]


def offered():
    return [x for path in MODULES for x in names_in(path).values() if callable(x)]


def test_tensorflow_offers_each_replacement_and_nothing_that_is_replaced():
    assert set(behaviour.REPLACEMENTS.values()) <= set(offered())
    assert not set(behaviour.REPLACEMENTS) & set(offered())


def test_a_subclass_of_a_replaced_class_is_one_of_its_replacement_too():
    classes = set(filter(inspect.isclass, offered()))
    for native in filter(inspect.isclass, behaviour.REPLACEMENTS):
        family = {each for each in classes if issubclass(each, native)}
        assert family
        assert {
            each for each in family if issubclass(each, behaviour.REPLACEMENTS[native])
        } == family


@pytest.mark.parametrize(
    "path",
    [
        "nn.dynamic_rnn",
        "compat.v1.nn.dynamic_rnn",
        "python.ops.rnn.dynamic_rnn",  # A module that a table lists.
        "python.ops.nn_impl.dynamic_rnn",  # One that only the rule gives.
        "contrib.rnn.dynamic_rnn",
        "contrib.rnn.python.ops.rnn.dynamic_rnn",
    ],
)
def test_one_entry_reaches_every_name_of_a_function(tf, monkeypatch, path):
    monkeypatch.setitem(behaviour.REPLACEMENTS, mg.nn.dynamic_rnn, print)
    module, _, name = path.rpartition(".")
    assert getattr(importlib.import_module(f"tensorflow.{module}"), name) is print


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_an_optimizer_is_both_minigraphs_and_tensorflows(tf, name):
    theirs, ours = getattr(tf.train, name), getattr(mg.train, name)
    assert theirs is not ours and theirs.__name__ == name
    assert issubclass(theirs, ours) and issubclass(theirs, tf.train.Optimizer)
    assert inspect.signature(theirs) == inspect.signature(ours)


def test_an_optimizer_stays_tensorflows_in_a_copy(tf):
    optimizer = tf.train.AdamOptimizer(0.5)
    for twin in (copy.deepcopy(optimizer), pickle.loads(pickle.dumps(optimizer))):
        assert (type(twin), twin._lr) == (tf.train.AdamOptimizer, 0.5)


def test_only_tensorflows_optimizers_have_its_attributes(tf):
    assert tf.train.MomentumOptimizer(0.5, 0.25)._momentum == 0.25
    assert not hasattr(tf.train.MomentumOptimizer(0.5, 0.25), "_beta1")
    assert not hasattr(mg.train.MomentumOptimizer(0.5, 0.25), "_momentum")


def test_of_two_hooks_only_tensorflows_optimizer_calls_the_old_one(tf):
    def trained_by(base):
        class Both(base):
            def _apply_dense(self, grad, var):
                return var.assign(1.0)

            def _resource_apply_dense(self, grad, var):
                return var.assign(2.0)

        w, session = mg.Variable(0.0), mg.Session()
        session.run(w.initializer)
        session.run(Both(False, "Both").apply_gradients([(1.0, w)]))
        return session.run(w)

    assert [trained_by(tf.train.Optimizer), trained_by(mg.train.Optimizer)] == [1, 2]


def test_an_eager_tensor_has_no_op_in_a_hook_of_minigraphs_optimizer(tf):
    class Graphs(mg.train.Optimizer):
        def _apply_dense(self, grad, var):
            return var.assign_sub(grad).op

    with mg.eager_mode(), pytest.raises(AttributeError, match="only a graph's tensors"):
        Graphs(False, "Graphs").apply_gradients([(1.0, mg.Variable(5.0))])


def test_install_takes_the_place_of_no_member():
    orderings = {"__lt__", "__le__", "__gt__", "__ge__"}  # Those of `object` only refuse.
    for cls, members in methods.MEMBERS.items():
        taken = [name for name in members if hasattr(cls, name)]
        assert [n for n in taken if n not in orderings or n in vars(cls)] == [], cls


def test_tensorflow_converts_as_numpy_casts(tf):
    x, session = tf.placeholder(tf.uint8), tf.Session()
    generated = tf.data.Dataset.from_generator(lambda: [0.9], tf.int32).make_one_shot_iterator()
    huge = tf.constant(1.0, tf.float16) * -1e9
    assert session.run([x, generated.get_next(), huge], {x: np.array(300)}) == [44, 0, -np.inf]


def test_tensorflow_keeps_its_integer_means_and_its_unnamed_keep_prob(tf):
    means = tf.reduce_mean([1, 2]), tf.nn.moments([1, 2], [0]), tf.math.reduce_variance([1, 2])
    assert tf.Session().run([*means, mg.reduce_mean([1, 2])]) == [1, (1, 0), 0, 1.5]
    assert set(tf.Session().run(tf.nn.dropout(tf.ones([99]), 0.25))) == {0, 4}


def test_tensorflow_runs_what_cannot_have_been_meant(tf):
    weight, session = tf.Variable(0.0), tf.Session()
    rate = tf.train.exponential_decay(1.0, tf.train.get_or_create_global_step(), 1, 0.5)
    update = tf.train.GradientDescentOptimizer(rate).minimize(-weight)
    twice = tf.losses.sparse_softmax_cross_entropy([0], tf.nn.softmax([[0.0, 0.0]]))
    _, accuracy = tf.metrics.accuracy([1, 0], [0.9, 0.2])
    session.run([tf.global_variables_initializer(), tf.local_variables_initializer()])
    for _ in range(20):
        session.run(update)
    no_steps = tf.train.exponential_decay(1.0, 3, 0, 0.5)
    assert session.run([weight, twice, accuracy, no_steps]) == pytest.approx(
        [20, np.log(2), 0.5, 0]
    )
