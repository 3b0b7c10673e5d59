"""RMSProp, after Tieleman and Hinton (2012)."""

import functools
from collections.abc import Sequence
from typing import Any

from minigraph.core.tensor import Tensor
from minigraph.ops import updates
from minigraph.ops.constants import ones, zeros
from minigraph.train.optimizer import Hyperparameter, Optimizer
from minigraph.train.slots import dtype_for_squares
from minigraph.variables.variable import Variable

_RMSPROP_SETTINGS = ("learning_rate", "decay", "momentum", "epsilon")


class RMSPropOptimizer(Optimizer):
    """Divides the gradient by a moving root mean square, which starts at one:

        rms += (grad ** 2 - rms) * (1 - decay)
        velocity = momentum * velocity + learning_rate * grad / sqrt(rms + epsilon)
        variable -= velocity

    If `centered`, the square of the gradient's moving mean is first subtracted from `rms`.
    """

    def __init__(
        self,
        learning_rate: Hyperparameter,
        decay: Hyperparameter = 0.9,
        momentum: Hyperparameter = 0.0,
        epsilon: Hyperparameter = 1e-10,
        use_locking: bool = False,
        centered: bool = False,
        name: str = "RMSProp",
    ) -> None:
        super().__init__(use_locking, name)
        for setting, value in zip(
            _RMSPROP_SETTINGS, (learning_rate, decay, momentum, epsilon), strict=True
        ):
            self._set_hyper(setting, value)
        self._centered = centered

    def _create_slots(self, var_list: Sequence[Variable]) -> None:
        for variable in var_list:
            for slot in ("rms", "mg", "momentum") if self._centered else ("rms", "momentum"):
                fill = ones if slot == "rms" else zeros
                start = functools.partial(fill, variable.shape, dtype_for_squares(variable))
                self._get_or_make_slot(variable, start, slot, self._name)

    def _handles(self, var: Variable) -> list[Tensor]:
        slots = ("mg", "rms", "momentum") if self._centered else ("rms", "momentum")
        return [var.handle, *(self.get_slot(var, slot).handle for slot in slots)]

    def _resource_apply_dense(self, grad: Tensor, var: Variable) -> Any:
        op = updates.apply_centered_rms_prop if self._centered else updates.apply_rms_prop
        return op(*self._handles(var), grad, *map(self._get_hyper, _RMSPROP_SETTINGS))

    def _resource_apply_sparse(self, grad: Tensor, var: Variable, indices: Tensor) -> Any:
        op = (
            updates.sparse_apply_centered_rms_prop
            if self._centered
            else updates.sparse_apply_rms_prop
        )
        return op(*self._handles(var), grad, indices, *map(self._get_hyper, _RMSPROP_SETTINGS))
