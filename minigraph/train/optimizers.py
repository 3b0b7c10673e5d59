"""The optimizers. Each is its slots, and one op for a dense gradient and one for a sparse one."""

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from numbers import Real

from minigraph.core import dtypes
from minigraph.core.errors import blame
from minigraph.core.scopes import control_dependencies
from minigraph.core.tensor import Tensor
from minigraph.ops import updates
from minigraph.ops.constants import constant, ones, zeros
from minigraph.ops.handles import resource_scatter_sub
from minigraph.ops.identity import at_least_float32, cast, group
from minigraph.ops.logic import zero_or_product
from minigraph.ops.unary import log
from minigraph.train.optimizer import Applied, Hyperparameter, Optimizer
from minigraph.variables.initializers import constant_initializer
from minigraph.variables.variable import Variable


class GradientDescentOptimizer(Optimizer):
    """`variable -= learning_rate * grad`."""

    _repeats = True

    def __init__(
        self,
        learning_rate: Hyperparameter,
        use_locking: bool = False,
        name: str = "GradientDescent",
    ) -> None:
        super().__init__(use_locking, name)
        self._set_hyper("learning_rate", learning_rate)

    def _resource_apply_dense(self, grad: Tensor, var: Variable) -> Applied:
        [rate] = self._hypers_for(var, "learning_rate")
        return updates.apply_gradient_descent(var.handle, grad, rate)

    def _resource_apply_sparse(self, grad: Tensor, var: Variable, indices: Tensor) -> Applied:
        wide = at_least_float32(grad)  # float16 would round a small rate away.
        step = zero_or_product(cast(self._hypers_for(var, "learning_rate")[0], wide.dtype), wide)
        return resource_scatter_sub(var.handle, indices, cast(step, var.dtype))


class MomentumOptimizer(Optimizer):
    """`velocity = momentum * velocity + grad`, then `variable -= learning_rate * velocity`.

    With `use_nesterov`, the step is `learning_rate * (grad + momentum * velocity)`. A sparse
    gradient leaves the other rows, and their velocities, alone.
    """

    _spares_other_rows = _repeats = True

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
        self._use_nesterov = bool(use_nesterov)

    def _create_slots(self, var_list: Sequence[Variable]) -> None:
        for variable in var_list:
            self._zeros_slot(variable, "momentum", self._name)

    def _resource_apply_dense(self, grad: Tensor, var: Variable) -> Applied:
        settings = self._hypers_for(var, "learning_rate", "momentum")
        handles = self._handles(var, "momentum")
        return updates.apply_momentum(*handles, grad, *settings, nesterov=self._use_nesterov)

    def _resource_apply_sparse(self, grad: Tensor, var: Variable, indices: Tensor) -> Applied:
        inputs = grad, indices, *self._hypers_for(var, "learning_rate", "momentum")
        handles = self._handles(var, "momentum")
        return updates.sparse_apply_momentum(*handles, *inputs, nesterov=self._use_nesterov)


class AdagradOptimizer(Optimizer):
    """`accumulator += grad ** 2`, then `variable -= learning_rate * grad / sqrt(accumulator)`.

    After Duchi, Hazan and Singer (2011).
    """

    _repeats = True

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
            self._wide_slots(variable, accumulator=self._start)

    def _resource_apply_dense(self, grad: Tensor, var: Variable) -> Applied:
        [rate] = self._hypers_for(var, "learning_rate")
        return updates.apply_adagrad(*self._handles(var, "accumulator"), grad, rate)

    def _resource_apply_sparse(self, grad: Tensor, var: Variable, indices: Tensor) -> Applied:
        [rate] = self._hypers_for(var, "learning_rate")
        return updates.sparse_apply_adagrad(*self._handles(var, "accumulator"), grad, indices, rate)


class RMSPropOptimizer(Optimizer):
    """Divides the gradient by a moving root mean square, which starts at one:

        rms += (grad ** 2 - rms) * (1 - decay)
        velocity = momentum * velocity + learning_rate * grad / sqrt(rms + epsilon)
        variable -= velocity

    If `centered`, the square of the gradient's moving mean is first subtracted from `rms`.
    After Tieleman and Hinton (2012).
    """

    _spares_other_rows = _repeats = True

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
        self._set_hyper("learning_rate", learning_rate)
        self._set_hyper("decay", decay)
        self._set_hyper("momentum", momentum)
        self._set_hyper("epsilon", epsilon)
        self._centered = centered

    def _create_slots(self, var_list: Sequence[Variable]) -> None:
        for variable in var_list:
            mean = {"mg": zeros} if self._centered else {}
            self._wide_slots(variable, rms=ones, **mean, momentum=zeros)

    def _inputs(self, var: Variable, *gradient: Tensor) -> list[Tensor]:
        slots = ("mg", "rms", "momentum") if self._centered else ("rms", "momentum")
        settings = self._hypers_for(var, "learning_rate", "decay", "momentum", "epsilon")
        return [*self._handles(var, *slots), *gradient, *settings]

    def _resource_apply_dense(self, grad: Tensor, var: Variable) -> Applied:
        op = updates.apply_centered_rms_prop if self._centered else updates.apply_rms_prop
        return op(*self._inputs(var, grad))

    def _resource_apply_sparse(self, grad: Tensor, var: Variable, indices: Tensor) -> Applied:
        if self._centered:
            return updates.sparse_apply_centered_rms_prop(*self._inputs(var, grad, indices))
        return updates.sparse_apply_rms_prop(*self._inputs(var, grad, indices))


class AdamOptimizer(Optimizer):
    """Steps along a moving average of the gradient, scaled by that of its square. In step `t`:

        m += (grad - m) * (1 - beta1)
        v += (grad ** 2 - v) * (1 - beta2)
        rate = learning_rate * sqrt(1 - beta2 ** t) / (1 - beta1 ** t)
        variable -= rate * m / (sqrt(v) + epsilon)

    A sparse gradient counts as zero in the other rows, which therefore keep moving. After Kingma
    and Ba, "Adam: A Method for Stochastic Optimization" (2015).

    >>> with mg.eager_mode():
    ...     w, adam = mg.Variable(3.0), mg.train.AdamOptimizer(0.1)
    ...     adam.minimize(lambda: w * w)  # The first step is as long as the rate.
    ...     print(f"{w:.2f}")
    2.90
    """

    _repeats = True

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

    def _get_beta_accumulators(self) -> tuple[Variable, Variable]:
        """Return the variables that hold `beta1 ** t` and `beta2 ** t`, or None before any step."""
        get = self._get_non_slot_variable
        return get("beta1_power"), get("beta2_power")

    def _settings(self, var: Variable) -> list[Tensor]:
        """Return what all the updates of a step take, read once."""

        def read() -> list[Tensor]:
            powers = [power.read_value() for power in self._get_beta_accumulators()]
            return [*powers, *self._hypers_for(var, "learning_rate", "beta1", "beta2", "epsilon")]

        return self._once_per_step(var.dtype, read)

    def _create_slots(self, var_list: Sequence[Variable]) -> None:
        widest = max(var_list, key=lambda variable: variable.dtype.size)
        for beta in ("beta1", "beta2"):
            first = functools.partial(lambda beta: self._hypers_for(widest, beta)[0], beta)
            self._create_non_slot_variable(first, f"{beta}_power", colocate_with=var_list[0])
        for variable in var_list:
            self._wide_slots(variable, m=zeros, v=zeros)

    def _resource_apply_dense(self, grad: Tensor, var: Variable) -> Applied:
        return updates.apply_adam(*self._handles(var, "m", "v"), grad, *self._settings(var))

    def _resource_apply_sparse(self, grad: Tensor, var: Variable, indices: Tensor) -> Applied:
        handles = self._handles(var, "m", "v")
        return updates.sparse_apply_adam(*handles, grad, indices, *self._settings(var))

    def _finish(self, update_ops: Sequence[Applied], name_scope: str) -> Applied:
        advances = []
        with control_dependencies(update_ops):
            for power, beta in zip(self._get_beta_accumulators(), ("beta1", "beta2"), strict=True):
                advanced = power * self._get_hyper(beta, power.dtype)
                advances.append(power.assign(advanced, read_value=False))
        return group(advances, name=name_scope)


_ADAMW_SETTINGS = ("learning_rate", "weight_decay", "beta1", "beta2", "epsilon")


class AdamWOptimizer(Optimizer):
    """Adam that also shrinks the variables, with PyTorch's formula. In a variable's step `t`:

        variable -= learning_rate * weight_decay * variable
        m += (grad - m) * (1 - beta1)
        v += (grad ** 2 - v) * (1 - beta2)
        variable -= learning_rate * m / (1 - beta1 ** t) / (sqrt(v / (1 - beta2 ** t)) + epsilon)

    An L2 penalty would be divided by `sqrt(v)` with the rest of the gradient; this decay is not.
    It spares each variable for which `exclude_from_weight_decay(variable)` is true. For biases and
    normalizations, which may have several axes, as attention's biases do, pass
    `lambda v: v.ndim < 2 or any(name in v.name for name in ("/bias", "/beta", "/gamma"))`.

    A sparse gradient counts as zero in the other rows, which therefore keep moving and shrinking.
    After Loshchilov and Hutter, "Decoupled Weight Decay Regularization" (2019).
    """

    _repeats = True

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
        values: list[object] = [learning_rate, weight_decay, beta1, beta2, epsilon]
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
            self._wide_slots(variable, m=zeros, v=zeros)
            # Each variable counts its own steps, since it may join late or miss some.
            none_yet = functools.partial(zeros, (), dtypes.float64)
            self._get_or_make_slot(variable, none_yet, "step", self._name)

    def _resource_apply_dense(self, grad: Tensor, var: Variable) -> Applied:
        return updates.apply_adam_w(*self._handles(var, "m", "v"), grad, *self._settings(var))

    def _resource_apply_sparse(self, grad: Tensor, var: Variable, indices: Tensor) -> Applied:
        handles = self._handles(var, "m", "v")
        return updates.sparse_apply_adam_w(*handles, grad, indices, *self._settings(var))

    def _choices(self, variables: Sequence[Variable]) -> Hashable:
        return self._is_excluded and tuple([bool(self._is_excluded(v)) for v in variables])

    def _settings(self, var: Variable) -> list[Tensor]:
        def read() -> list[Tensor]:
            rate, decay, *betas, epsilon = self._hypers_for(var, *_ADAMW_SETTINGS)
            logarithms = [log(cast(beta, dtypes.float64)) for beta in betas]
            return [rate, decay, constant(0.0, decay.dtype), *betas, *logarithms, epsilon]

        rate, decay, zero, *others = self._once_per_step(var.dtype, read)
        decay = zero if self._is_excluded and self._is_excluded(var) else decay
        return [self.get_slot(var, "step").assign_add(1), rate, decay, *others]
