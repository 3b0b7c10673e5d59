import copy
import gc
import pickle

import numpy as np
import pytest

import minigraph as mg
from minigraph import train
from minigraph.testing import evaluate, run_in_graph_and_eager_modes

START = np.float32([1, -2, 3])


class Anchored(train.Optimizer):
    """Its slot starts at the variable's value, and it counts its steps from 7."""

    def __init__(self):
        super().__init__(False, "Anchored")

    def _create_slots(self, var_list):
        self._create_non_slot_variable(7.0, "count", var_list[0])
        for variable in var_list:
            self._get_or_make_slot(variable, variable.read_value, "anchor", self._name)

    def _resource_apply_dense(self, grad, var):
        count = self._get_non_slot_variable("count").assign_add(1.0)
        return var.assign_sub((grad + var - self.get_slot(var, "anchor")) / count)


OPTIMIZERS = {
    "descent": lambda: train.GradientDescentOptimizer(0.1),
    "momentum": lambda: train.MomentumOptimizer(0.1, 0.9),
    "adam": lambda: train.AdamOptimizer(0.1),
    "adamw": lambda: train.AdamWOptimizer(0.1, 0.1),
    "adagrad": lambda: train.AdagradOptimizer(0.1, 0.5),
    "rmsprop": lambda: train.RMSPropOptimizer(0.1, momentum=0.5, centered=True),
    "custom": Anchored,
}
each_optimizer = pytest.mark.parametrize("make", OPTIMIZERS.values(), ids=OPTIMIZERS)


@pytest.fixture(autouse=True)
def fresh_graph():
    with mg.Graph().as_default():
        yield


def step(optimizer, v):
    return optimizer.minimize(lambda: mg.reduce_sum(mg.sin(v) * v), var_list=[v])


def with_a_new_optimizer_halfway(make):
    with mg.eager_mode():
        v = mg.Variable(START)
        for optimizer in (make(), make()):
            for _ in range(3):
                step(optimizer, v)
        return v.numpy().tobytes()


@each_optimizer
def test_a_session_trains_as_with_a_new_optimizer(make):
    optimizer, v = make(), mg.Variable(START)
    update, reset = step(optimizer, v), optimizer.reset()
    with mg.Session() as session:
        session.run(v.initializer)
        for op in [reset, update, update, update] * 2:  # It serves as an initializer too.
            session.run(op)
        assert session.run(v).tobytes() == with_a_new_optimizer_halfway(make)


@each_optimizer
@pytest.mark.parametrize("traces_reset", [False, True])
@pytest.mark.parametrize("traces_step", [False, True])
def test_eager_and_traced_steps_train_as_with_a_new_optimizer(make, traces_step, traces_reset):
    with mg.eager_mode():
        optimizer, v = make(), mg.Variable(START)
        update = mg.function(step) if traces_step else step
        reset = mg.function(lambda: optimizer.reset()) if traces_reset else optimizer.reset
        for _ in range(2):
            assert reset() is None  # The first call comes before there is any state.
            for _ in range(3):
                update(optimizer, v)
        assert v.numpy().tobytes() == with_a_new_optimizer_halfway(make)


@each_optimizer
def test_one_function_may_reset_and_train(make):
    with mg.eager_mode():
        optimizer, v = make(), mg.Variable(START)

        @mg.function
        def episode():
            optimizer.reset()
            for _ in range(3):
                step(optimizer, v)

        episode(), episode()
        assert v.numpy().tobytes() == with_a_new_optimizer_halfway(make)
        assert episode.trace_count == 1


@run_in_graph_and_eager_modes
def test_a_branch_resets_only_if_it_is_taken():
    optimizer, v = train.MomentumOptimizer(0.1, 0.9), mg.Variable(1.0)
    update = optimizer.apply_gradients([(2.0, v)])
    evaluate(mg.global_variables_initializer())
    evaluate(update)
    for taken, velocity in [(False, 2), (True, 0)]:
        evaluate(mg.cond(mg.constant(taken), optimizer.reset, mg.no_op))
        assert evaluate(optimizer.get_slot(v, "momentum")) == velocity


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_is_reset_alone(duplicate):
    with mg.eager_mode():
        optimizer, v = train.AdamWOptimizer(), mg.Variable(START)
        step(optimizer, v)
        twin, twin_v = duplicate((optimizer, v))
        twin.reset()
        assert float(twin.get_slot(twin_v, "step")) == 0
        assert float(optimizer.get_slot(v, "step")) == 1


def test_shared_state_is_reset_after_its_model_has_gone():
    with mg.eager_mode():
        optimizer = train.AdamOptimizer(beta1=0.5, beta2=0.25)
        step(optimizer, mg.Variable(START))
        gc.collect()
        optimizer.reset()
        assert [float(variable) for variable in optimizer.variables()] == [0.5, 0.25]


def test_state_in_another_mode_stays():
    optimizer = train.MomentumOptimizer(0.1, 0.9)
    with mg.eager_mode():
        optimizer.apply_gradients([(2.0, v := mg.Variable(1.0))])
    step(optimizer, mg.Variable(START))
    mg.Session().run(optimizer.reset())
    with mg.eager_mode():
        assert float(optimizer.get_slot(v, "momentum")) == 2


def test_a_graphs_op_that_would_reset_nothing_is_refused():
    with pytest.raises(ValueError, match="after minimize"):
        train.AdamOptimizer().reset()


def test_state_with_an_unknown_start_is_named_and_nothing_changes():
    class Late(Anchored):
        def _resource_apply_dense(self, grad, var):
            self._zeros_slot(var, "late", "Late")
            return super()._resource_apply_dense(grad, var)

    with mg.eager_mode():
        step(optimizer := Late(), _kept := mg.Variable(START, name="v"))
        with pytest.raises(NotImplementedError, match="v/Late"):
            optimizer.reset()
        assert float(optimizer._get_non_slot_variable("count")) == 8
