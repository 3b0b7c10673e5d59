# %% [markdown]
# # 5. Write an optimizer
#
# The base class turns a loss into gradients. A subclass says what to remember about each variable,
# in *slots*, and how to update it. This one steps by the sign of an averaged gradient:
#
#     average = momentum * average + (1 - momentum) * grad
#     variable -= learning_rate * sign(average)

# %%
import numpy as np

import minigraph as mg
from minigraph import debug


class SignOptimizer(mg.train.Optimizer):
    def __init__(self, learning_rate, momentum=0.5):
        super().__init__(use_locking=False, name="Sign")
        self._set_hyper("learning_rate", learning_rate)
        self._set_hyper("momentum", momentum)

    def _create_slots(self, var_list):
        for var in var_list:
            self._zeros_slot(var, "average", self._name)

    def _resource_apply_dense(self, grad, var):
        rate = self._get_hyper("learning_rate", grad.dtype)
        momentum = self._get_hyper("momentum", grad.dtype)
        slot = self.get_slot(var, "average")
        average = slot.assign(momentum * slot + (1 - momentum) * grad)
        return var.assign_sub(rate * mg.sign(average))


# %% [markdown]
# The step uses what `assign` returns. That edge makes a session update the slot, and do it first.
# Now fit a line, with a learning rate that decays.


# %%
def make_step():
    line = mg.Variable([0.0, 0.0], name="line")
    count = mg.train.get_or_create_global_step()
    optimizer = SignOptimizer(mg.train.exponential_decay(0.3, count, 10, 0.6))

    def step(x, y):
        def loss():
            return mg.reduce_mean(mg.square(line[0] * x + line[1] - y))

        return line, optimizer.minimize(loss, count)

    return step


x = np.linspace(-1, 1, 20, dtype=np.float32)
y = 3 * x - 1

with mg.eager_mode():
    step = make_step()
    for _ in range(100):
        line, _ = step(x, y)
    print(line)
    np.testing.assert_allclose(line.numpy(), [3, -1], atol=0.02)

# %% [markdown]
# The class never asked for the mode, so it builds a graph as well, which takes the same steps.

# %%
report = debug.compare_modes(make_step, [(x, y)] * 10)
print(report)
assert report
assert not debug.lint(make_step()(x, y))

# %% [markdown]
# **Try it:** use `mg.sign(slot)` in place of `mg.sign(average)`. It still works eagerly. What does
# `compare_modes` say?
