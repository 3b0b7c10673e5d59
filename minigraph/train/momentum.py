"""Gradient descent with momentum."""

from collections.abc import Sequence
from typing import Any

from minigraph.core.tensor import Tensor
from minigraph.ops.updates import resource_apply_momentum, resource_sparse_apply_momentum
from minigraph.train.optimizer import Hyperparameter, Optimizer
from minigraph.variables.variable import Variable


class MomentumOptimizer(Optimizer):
    """`velocity = momentum * velocity + grad`, then `variable -= learning_rate * velocity`.

    With `use_nesterov`, the step is `learning_rate * (grad + momentum * velocity)`. A sparse
    gradient leaves the other rows, and their velocities, alone.
    """

    def __init__(
        self,
        learning_rate: Hyperparameter,
        momentum: Hyperparameter,
        use_locking: bool = False,
        name: str = "Momentum",
        use_nesterov: bool = False,
    ) -> None:
        super().__init__(use_locking, name)
        self._set_hyper("learning_rate", learning_rate)
        self._set_hyper("momentum", momentum)
        self._use_nesterov = use_nesterov

    def _create_slots(self, var_list: Sequence[Variable]) -> None:
        for variable in var_list:
            self._zeros_slot(variable, "momentum", self._name)

    def _resource_apply_dense(self, grad: Tensor, var: Variable) -> Any:
        velocity = self.get_slot(var, "momentum")
        rate, momentum = self._get_hyper("learning_rate"), self._get_hyper("momentum")
        return resource_apply_momentum(
            var.handle, velocity.handle, rate, grad, momentum, use_nesterov=self._use_nesterov
        )

    def _resource_apply_sparse(self, grad: Tensor, var: Variable, indices: Tensor) -> Any:
        velocity = self.get_slot(var, "momentum")
        rate, momentum = self._get_hyper("learning_rate"), self._get_hyper("momentum")
        return resource_sparse_apply_momentum(
            var.handle,
            velocity.handle,
            rate,
            grad,
            indices,
            momentum,
            use_nesterov=self._use_nesterov,
        )
