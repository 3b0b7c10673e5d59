"""Adam, after Kingma and Ba, "Adam: A Method for Stochastic Optimization" (2015)."""

import functools
from collections.abc import Sequence
from typing import Any

from minigraph.core.scopes import control_dependencies
from minigraph.core.tensor import Tensor
from minigraph.ops.constants import zeros
from minigraph.ops.identity import group
from minigraph.ops.updates import apply_adam, sparse_apply_adam
from minigraph.train.optimizer import Hyperparameter, Optimizer
from minigraph.train.slots import dtype_for_squares
from minigraph.variables.variable import Variable


class AdamOptimizer(Optimizer):
    """Steps along a moving average of the gradient, scaled by that of its square. In step `t`:

        m += (grad - m) * (1 - beta1)
        v += (grad ** 2 - v) * (1 - beta2)
        rate = learning_rate * sqrt(1 - beta2 ** t) / (1 - beta1 ** t)
        variable -= rate * m / (sqrt(v) + epsilon)

    A sparse gradient counts as zero in the other rows, which therefore keep moving.

    >>> with mg.eager_mode():
    ...     w, adam = mg.Variable(3.0), mg.train.AdamOptimizer(0.1)
    ...     adam.minimize(lambda: w * w)  # The first step is as long as the rate.
    ...     print(f"{w:.2f}")
    2.90
    """

    def __init__(
        self,
        learning_rate: Hyperparameter = 0.001,
        beta1: Hyperparameter = 0.9,
        beta2: Hyperparameter = 0.999,
        epsilon: Hyperparameter = 1e-8,
        use_locking: bool = False,
        name: str = "Adam",
    ) -> None:
        super().__init__(use_locking, name)
        self._set_hyper("learning_rate", learning_rate)
        self._set_hyper("beta1", beta1)
        self._set_hyper("beta2", beta2)
        self._set_hyper("epsilon", epsilon)

    def _get_beta_accumulators(self) -> tuple[Any, Any]:
        """Return the variables that hold `beta1 ** t` and `beta2 ** t`, or None before any step."""
        get = self._get_non_slot_variable
        return get("beta1_power"), get("beta2_power")

    def _settings(self) -> list[Tensor]:
        """Return what all the updates of a step take, read once."""

        def read() -> list[Tensor]:
            powers = [power.read_value() for power in self._get_beta_accumulators()]
            return [*powers, *map(self._get_hyper, ("learning_rate", "beta1", "beta2", "epsilon"))]

        return self._once_per_step("settings", read)

    def _handles(self, var: Variable) -> list[Tensor]:
        return [var.handle, self.get_slot(var, "m").handle, self.get_slot(var, "v").handle]

    def _create_slots(self, var_list: Sequence[Variable]) -> None:
        for beta in ("beta1", "beta2"):
            first = functools.partial(self._get_hyper, beta)
            self._create_non_slot_variable(first, f"{beta}_power", colocate_with=var_list[0])
        for variable in var_list:
            sizes: Any = variable.spec.shape
            start = functools.partial(zeros, sizes, dtype_for_squares(variable))
            self._get_or_make_slot(variable, start, "m", self._name)
            self._get_or_make_slot(variable, start, "v", self._name)

    def _resource_apply_dense(self, grad: Tensor, var: Variable) -> Any:
        return apply_adam(*self._handles(var), grad, *self._settings())

    def _resource_apply_sparse(self, grad: Tensor, var: Variable, indices: Tensor) -> Any:
        return sparse_apply_adam(*self._handles(var), grad, indices, *self._settings())

    def _finish(self, update_ops: Sequence[Any], name_scope: str) -> Any:
        advances = []
        with control_dependencies(update_ops):
            for power, beta in zip(self._get_beta_accumulators(), ("beta1", "beta2"), strict=True):
                advanced = power * self._get_hyper(beta, power.dtype)
                advances.append(power.assign(advanced, read_value=False))
        return group(advances, name=name_scope)
