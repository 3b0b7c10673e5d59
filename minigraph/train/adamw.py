"""AdamW, after Loshchilov and Hutter, "Decoupled Weight Decay Regularization" (2019)."""

import functools
import math
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any

from minigraph.core import dtypes
from minigraph.core.errors import blame
from minigraph.core.op import Op
from minigraph.core.scopes import control_dependencies
from minigraph.core.tensor import Tensor
from minigraph.ops.constants import zeros
from minigraph.ops.identity import cast
from minigraph.ops.unary import sqrt
from minigraph.ops.updates import apply_adam, sparse_apply_adam
from minigraph.train.optimizer import Hyperparameter, Optimizer
from minigraph.train.slots import dtype_for_squares
from minigraph.variables.variable import Variable

_ADAMW_SETTINGS = ("learning_rate", "weight_decay", "beta1", "beta2", "epsilon")


class AdamWOptimizer(Optimizer):
    """Adam that also shrinks the variables, with PyTorch's formula. In a variable's step `t`:

        variable -= learning_rate * weight_decay * variable
        m += (grad - m) * (1 - beta1)
        v += (grad ** 2 - v) * (1 - beta2)
        variable -= learning_rate * m / (1 - beta1 ** t) / (sqrt(v / (1 - beta2 ** t)) + epsilon)

    An L2 penalty would be divided by `sqrt(v)` with the rest of the gradient; this decay is not.
    It spares each variable for which `exclude_from_weight_decay(variable)` is true, so
    `lambda variable: variable.shape.rank < 2` spares biases and the scales of normalizations.

    A sparse gradient counts as zero in the other rows, which therefore keep moving and shrinking.
    """

    def __init__(
        self,
        learning_rate: Hyperparameter = 0.001,
        weight_decay: Hyperparameter = 0.01,
        beta1: Hyperparameter = 0.9,
        beta2: Hyperparameter = 0.999,
        epsilon: Hyperparameter = 1e-8,
        exclude_from_weight_decay: Callable[[Variable], bool] | None = None,
        use_locking: bool = False,
        name: str = "AdamW",
    ) -> None:
        super().__init__(use_locking, name)
        values: tuple[Any, ...] = (learning_rate, weight_decay, beta1, beta2, epsilon)
        for setting, value in zip(_ADAMW_SETTINGS, values, strict=True):
            limit = 1 if setting.startswith("beta") else math.inf
            if isinstance(value, Real) and not 0 <= float(value) < limit:
                raise blame(name, ValueError(f"{setting} must be in [0, {limit}), but is {value}"))
            self._set_hyper(setting, value)
        if not (exclude_from_weight_decay is None or callable(exclude_from_weight_decay)):
            problem = (
                "exclude_from_weight_decay must be a function of a variable, such as "
                "`lambda variable: variable in biases`"
            )
            raise blame(name, TypeError(problem))
        self._is_excluded = exclude_from_weight_decay

    def _create_slots(self, var_list: Sequence[Variable]) -> None:
        for variable in var_list:
            start = functools.partial(zeros, variable.shape, dtype_for_squares(variable))
            self._get_or_make_slot(variable, start, "m", self._name)
            self._get_or_make_slot(variable, start, "v", self._name)
            # Each variable counts its own steps, since it may join late or miss some.
            none_yet = functools.partial(zeros, (), dtypes.float64)
            self._get_or_make_slot(variable, none_yet, "step", self._name)

    def _resource_apply_dense(self, grad: Tensor, var: Variable) -> Any:
        return self._step(apply_adam, var, grad)

    def _resource_apply_sparse(self, grad: Tensor, var: Variable, indices: Tensor) -> Any:
        return self._step(sparse_apply_adam, var, grad, indices)

    def _step(self, adam: Op, var: Variable, *gradient: Tensor) -> Any:
        # In float32, `1 - beta2 ** t` would keep only four digits in the first steps.
        rate, decay, beta1, beta2, epsilon = (
            self._get_hyper(x, dtypes.float64) for x in _ADAMW_SETTINGS
        )
        shrinking = []
        if not (self._is_excluded and self._is_excluded(var)):
            shrinking.append(var.assign_sub(cast(rate * decay, var.dtype) * var, read_value=False))
        # Adam's op adds epsilon to `sqrt(v)` before it corrects for the start at zero. So it gets
        # powers of 0, which turn its correction off, and a rate and an epsilon that include ours.
        t = self.get_slot(var, "step").assign_add(1)
        root = sqrt(1 - beta2**t)
        settings = 0.0, 0.0, rate * root / (1 - beta1**t), beta1, beta2, epsilon * root
        m, v = self.get_slot(var, "m"), self.get_slot(var, "v")
        with control_dependencies(shrinking):
            return adam(var.handle, m.handle, v.handle, *gradient, *settings)
