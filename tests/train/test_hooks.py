import numpy as np
import pytest
from numpy.testing import assert_allclose

import minigraph as mg
from minigraph import train
from minigraph.resource_variable_ops import resource_scatter_add
from minigraph.testing import evaluate, run_in_graph_and_eager_modes


def run(op):
    evaluate(mg.global_variables_initializer())
    evaluate(op)


def dense_and_sparse():
    """Return two pairs of gradient and variable. The sparse gradient repeats an index."""
    rows = mg.IndexedSlices([1.0, 2.0, 4.0], [1, 0, 1])
    return [([1.0, 2.0], mg.Variable([0.0, 0.0])), (rows, mg.Variable([0.0, 0.0]))]


class EveryHook(train.Optimizer):
    """Ascends, copies each new value to a slot, and counts its steps."""

    def __init__(self):
        super().__init__(True, "EveryHook")
        self.events = []

    def _create_slots(self, var_list):
        self.events.append("slots")
        self._create_non_slot_variable(0, "steps", colocate_with=var_list[0])
        for var in var_list:
            self._zeros_slot(var, "copy", self._name)

    def _prepare(self):
        self.events.append("prepare")

    def _resource_apply_dense(self, grad, var):
        self.events.append("dense")
        return self.get_slot(var, "copy").assign(var.assign_add(grad, self._use_locking))

    def _resource_apply_sparse(self, grad, var, indices):
        self.events.append(("sparse", evaluate(indices).tolist()))
        with mg.control_dependencies([resource_scatter_add(var.handle, indices, grad)]):
            return self.get_slot(var, "copy").assign(var.value())

    def _finish(self, update_ops, name_scope):
        self.events.append("finish")
        with mg.control_dependencies(update_ops):
            return self._get_non_slot_variable("steps").assign_add(1, name=name_scope)


@run_in_graph_and_eager_modes
def test_hooks_are_called_in_order_with_duplicates_summed():
    optimizer, pairs = EveryHook(), dense_and_sparse()
    run(optimizer.apply_gradients(pairs))
    assert optimizer.events == ["slots", "prepare", "dense", ("sparse", [1, 0]), "finish"]
    assert_allclose(evaluate([optimizer.get_slot(v, "copy") for _, v in pairs]), [[1, 2], [2, 5]])
    assert evaluate(optimizer._get_non_slot_variable("steps")) == 1
    assert len(optimizer.variables()) == 3 and optimizer._use_locking


@run_in_graph_and_eager_modes
def test_a_subclass_can_take_the_duplicates_itself():
    class Raw(EveryHook):
        _resource_apply_sparse_duplicate_indices = EveryHook._resource_apply_sparse

    optimizer = Raw()
    run(optimizer.apply_gradients(dense_and_sparse()))
    assert ("sparse", [1, 0, 1]) in optimizer.events


@pytest.mark.parametrize("base", [train.Optimizer, train.GradientDescentOptimizer])
@run_in_graph_and_eager_modes
def test_the_older_spellings_are_enough(base):
    class Older(base):
        def _apply_dense(self, grad, var):
            return mg.assign(var, grad)

        def _apply_sparse(self, grad, var):
            return mg.scatter_update(var, grad.indices, grad.values)

    pairs = dense_and_sparse()
    run(Older(False, name="Older").apply_gradients(pairs))
    assert_allclose(evaluate([v for _, v in pairs]), [[1, 2], [2, 5]])


@run_in_graph_and_eager_modes
def test_of_both_spellings_in_one_class_every_mode_calls_the_newer():
    class Both(train.Optimizer):
        def _apply_dense(self, grad, var):
            return mg.assign(var, -grad)

        def _apply_sparse(self, grad, var):
            return mg.scatter_update(var, grad.indices, -grad.values)

        def _resource_apply_dense(self, grad, var):
            return mg.assign(var, grad)

        def _resource_apply_sparse(self, grad, var, indices):
            return mg.scatter_update(var, indices, grad)

    pairs = dense_and_sparse()
    run(Both(False, name="Both").apply_gradients(pairs))
    assert_allclose(evaluate([v for _, v in pairs]), [[1, 2], [2, 5]])


@pytest.mark.parametrize("which", [0, 1])
@run_in_graph_and_eager_modes
def test_a_missing_hook_is_named(which):
    with pytest.raises(NotImplementedError, match="must define _resource_apply_dense"):
        train.Optimizer(False, "Empty").apply_gradients([dense_and_sparse()[which]])


@pytest.mark.parametrize("hook", ["_resource_apply_dense", "_apply_dense"])
@run_in_graph_and_eager_modes
def test_an_optimizer_with_only_a_dense_hook_gets_a_sparse_gradient_made_dense(hook):
    rule = {hook: lambda self, grad, var: var.assign_sub(mg.sign(grad) + 0.5)}
    table, optimizer = mg.Variable(mg.zeros([3, 1])), type("Sign", (train.Optimizer,), rule)
    evaluate(table.initializer)
    evaluate(optimizer(False, "Sign").minimize(lambda: mg.gather(table, [2, 2])))
    assert evaluate(table).tolist() == [[-0.5], [-0.5], [-1.5]]


@pytest.mark.parametrize("make", [float, np.float64, mg.constant, mg.Variable, lambda x: lambda: x])
@run_in_graph_and_eager_modes
def test_a_hyperparameter_is_a_number_a_tensor_or_a_function(make):
    optimizer = train.Optimizer(False, "Settings")
    optimizer._set_hyper("rate", make(0.5))
    evaluate(mg.global_variables_initializer())
    value = evaluate(optimizer._get_hyper("rate", mg.half))
    assert value == evaluate(optimizer._get_hyper("rate")) == 0.5 and value.dtype == np.float16
    with pytest.raises(ValueError, match=r"no hyperparameter 'rte'.*rate"):
        optimizer._get_hyper("rte")


@run_in_graph_and_eager_modes
def test_a_function_is_called_once_for_each_step_that_is_made():
    rates, pairs = iter([1.0, 10.0]), dense_and_sparse()
    optimizer = train.GradientDescentOptimizer(lambda: next(rates))
    run(optimizer.apply_gradients(pairs))
    evaluate(optimizer.apply_gradients(pairs))
    assert_allclose(evaluate([v for _, v in pairs]), [[-11, -22], [-22, -55]])


@run_in_graph_and_eager_modes
def test_the_momentum_ops_work_on_handles():
    v, velocity = mg.Variable([1.0, 1.0]), mg.Variable([2.0, 2.0])
    run(train.resource_apply_momentum(v.handle, velocity.handle, 0.5, [1.0, 3.0], 0.5))
    assert_allclose(evaluate([v, velocity]), [[0, -1], [2, 4]])
    evaluate(train.resource_sparse_apply_momentum(v.handle, velocity.handle, 1.0, [1.0], [1], 0.5))
    assert_allclose(evaluate([v, velocity]), [[0, -4], [2, 3]])


@run_in_graph_and_eager_modes
def test_the_adam_op_works_on_handles():
    variables = [mg.Variable(0.0) for _ in range(3)]
    handles = [variable.handle for variable in variables]
    run(train.resource_apply_adam(*handles, 0.5, 0.75, 0.1, 0.5, 0.75, 0.0, 4.0))
    assert_allclose(evaluate(variables), [-0.1, 2, 4], 1e-6)
