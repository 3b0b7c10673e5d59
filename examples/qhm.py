"""An optimizer of your own: quasi-hyperbolic momentum, after Ma and Yarats (2019).

Run it to fit an embedding table (sparse gradients) and a bias (dense ones) in both modes.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

import minigraph as mg
from minigraph.resource_variable_ops import resource_scatter_sub, resource_scatter_update


class QHMOptimizer(mg.train.Optimizer):
    """`average = momentum * average + (1 - momentum) * grad`, and then
    `variable -= learning_rate * (nu * average + (1 - nu) * grad)`.
    """

    def __init__(self, learning_rate: Any, momentum: Any = 0.999, nu: Any = 0.7) -> None:
        super().__init__(use_locking=False, name="QHM")
        self._set_hyper("learning_rate", learning_rate)
        self._set_hyper("momentum", momentum)
        self._set_hyper("nu", nu)

    def _create_slots(self, var_list: Sequence[mg.Variable]) -> None:
        for var in var_list:
            self._zeros_slot(var, "average", self._name)

    def _average_and_step(self, average: mg.Tensor, grad: mg.Tensor) -> tuple[mg.Tensor, mg.Tensor]:
        momentum, nu = self._get_hyper("momentum", grad.dtype), self._get_hyper("nu", grad.dtype)
        rate = self._get_hyper("learning_rate", grad.dtype)
        average = momentum * average + (1 - momentum) * grad
        return average, rate * (nu * average + (1 - nu) * grad)

    def _resource_apply_dense(self, grad: mg.Tensor, var: mg.Variable) -> Any:
        slot = self.get_slot(var, "average")
        average, step = self._average_and_step(slot.value(), grad)
        return mg.group(slot.assign(average), var.assign_sub(step))

    def _resource_apply_sparse(self, grad: mg.Tensor, var: mg.Variable, indices: mg.Tensor) -> Any:
        slot = self.get_slot(var, "average")
        average, step = self._average_and_step(slot.sparse_read(indices), grad)
        return mg.group(
            resource_scatter_update(slot.handle, indices, average),
            resource_scatter_sub(var.handle, indices, step),
        )


def main() -> None:
    def make_step() -> tuple[Any, Any]:
        table, bias = mg.Variable(mg.zeros([4, 2])), mg.Variable(mg.zeros([2]))
        optimizer = QHMOptimizer(0.1, momentum=0.9)

        def loss() -> mg.Tensor:
            rows = mg.nn.embedding_lookup(table, [0, 2, 2])
            return mg.reduce_sum(mg.square(rows + bias - [[1.0, 2.0], [3.0, 4.0], [3.0, 4.0]]))

        return loss, lambda: optimizer.minimize(loss)

    loss, step = make_step()
    train = step()
    with mg.Session() as session:
        session.run(mg.global_variables_initializer())
        for _ in range(100):
            session.run(train)
        in_graph = session.run(loss())

    with mg.eager_mode():
        loss, step = make_step()
        for _ in range(100):
            step()
        eagerly = loss().numpy()

    print(f"loss after 100 steps: {in_graph:.3g} in a graph, {eagerly:.3g} eagerly")
    np.testing.assert_array_equal(in_graph, eagerly)


if __name__ == "__main__":
    main()
