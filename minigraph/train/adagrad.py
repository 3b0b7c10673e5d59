"""Adagrad, after Duchi, Hazan and Singer (2011)."""

import functools
from collections.abc import Sequence
from typing import Any

from minigraph.core.errors import blame
from minigraph.core.tensor import Tensor
from minigraph.ops.updates import apply_adagrad, sparse_apply_adagrad
from minigraph.train.optimizer import Hyperparameter, Optimizer
from minigraph.train.slots import dtype_for_squares
from minigraph.variables.initializers import constant_initializer
from minigraph.variables.variable import Variable


class AdagradOptimizer(Optimizer):
    """`accumulator += grad ** 2`, then `variable -= learning_rate * grad / sqrt(accumulator)`."""

    def __init__(
        self,
        learning_rate: Hyperparameter,
        initial_accumulator_value: float = 0.1,
        use_locking: bool = False,
        name: str = "Adagrad",
    ) -> None:
        if initial_accumulator_value <= 0:
            raise blame(name, ValueError("initial_accumulator_value must be positive"))
        super().__init__(use_locking, name)
        self._set_hyper("learning_rate", learning_rate)
        self._start = constant_initializer(initial_accumulator_value)

    def _create_slots(self, var_list: Sequence[Variable]) -> None:
        for variable in var_list:
            start = functools.partial(self._start, variable.spec.shape, dtype_for_squares(variable))
            self._get_or_make_slot(variable, start, "accumulator", self._name)

    def _resource_apply_dense(self, grad: Tensor, var: Variable) -> Any:
        squares, rate = self.get_slot(var, "accumulator"), self._get_hyper("learning_rate")
        return apply_adagrad(var.handle, squares.handle, grad, rate)

    def _resource_apply_sparse(self, grad: Tensor, var: Variable, indices: Tensor) -> Any:
        squares, rate = self.get_slot(var, "accumulator"), self._get_hyper("learning_rate")
        return sparse_apply_adagrad(var.handle, squares.handle, grad, indices, rate)
