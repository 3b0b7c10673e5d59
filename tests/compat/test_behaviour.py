"""The table of TensorFlow's behaviours, and that `install()` leaves minigraph's own alone."""

import copy
import importlib
import inspect
import pickle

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
