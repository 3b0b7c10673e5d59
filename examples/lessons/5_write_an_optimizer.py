# %% [markdown]
# # 5. Write an optimizer
#
# An *optimizer* changes a model's variables, step by step, so that a loss falls. The base class,
# `mg.train.Optimizer`, finds each variable's gradient. A subclass says what to do with it, in two
# methods. (Their names begin with an underscore, but they are meant for you to write.)
#
# - `_create_slots` makes *slots*: further variables, in which the optimizer remembers something
#   about each of the model's.
# - `_resource_apply_dense` updates one variable, given its gradient.
#
# Settings such as the *learning rate*, the length of a step, are called *hyperparameters*.
# `_set_hyper` keeps one, and `_get_hyper` gives it as a tensor. This optimizer keeps an average of
# the recent gradients, and steps against its sign:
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
# `slot.assign` returns the slot's new value, and the last line computes with that. So the update of
# the variable depends on the update of the slot: a session runs both, and in the right order.
#
# Now fit a line to some points. The *global step* is a variable in which `minimize` counts its
# steps. The learning rate follows it: it starts at 0.3, and shrinks by a factor of 0.6 in every 10.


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
# Nothing in the class depends on the mode, so it can build a graph as well. `compare_modes` trains
# in both modes, and checks that each step gives the same bits. `lint` finds no race.

# %%
report = debug.compare_modes(make_step, [(x, y)] * 10)
print(report)
assert report
assert not debug.lint(make_step()(x, y))

# %% [markdown]
# **Try it:** use `mg.sign(slot)` in place of `mg.sign(average)`. It still works eagerly. What does
# `compare_modes` say, just before the `assert` fails?
