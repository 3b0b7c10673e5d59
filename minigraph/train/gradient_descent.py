"""Plain gradient descent."""

from typing import Any

from minigraph.core.tensor import Tensor
from minigraph.ops.handles import resource_scatter_sub
from minigraph.ops.identity import at_least_float32, cast
from minigraph.ops.masking import zero_or_product
from minigraph.ops.updates import apply_gradient_descent
from minigraph.train.optimizer import Hyperparameter, Optimizer
from minigraph.variables.variable import Variable


class GradientDescentOptimizer(Optimizer):
    """`variable -= learning_rate * grad`."""

    def __init__(
        self,
        learning_rate: Hyperparameter,
        use_locking: bool = False,
        name: str = "GradientDescent",
    ) -> None:
        super().__init__(use_locking, name)
        self._set_hyper("learning_rate", learning_rate)

    def _resource_apply_dense(self, grad: Tensor, var: Variable) -> Any:
        return apply_gradient_descent(var.handle, grad, self._get_hyper("learning_rate"))

    def _resource_apply_sparse(self, grad: Tensor, var: Variable, indices: Tensor) -> Any:
        wide = at_least_float32(grad)  # float16 would round a small rate away.
        step = zero_or_product(self._get_hyper("learning_rate", wide.dtype), wide)
        return resource_scatter_sub(var.handle, indices, cast(step, var.dtype))
