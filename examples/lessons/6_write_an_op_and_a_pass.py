# %% [markdown]
# # 6. Write an op and a pass
#
# An op is a NumPy function, a rule for its output's shape and dtype, and the kinds of its inputs.
# This one computes `x * sigmoid(x)`, which otherwise takes two ops.

# %%
import numpy as np

import minigraph as mg
from minigraph import debug
from minigraph.extend import FLOAT, define_op, find_op, like_input, rewriting
from minigraph.testing import check_gradients


@define_op(like_input, FLOAT)
def gate(x):
    return x * find_op("Sigmoid").kernel(x)


# %% [markdown]
# Its gradient is written in ops, not in NumPy. So it works in every mode, and can itself be
# differentiated. Finite differences check the first two orders.


# %%
@gate.gradient
def _(call, grad):
    opening = mg.sigmoid(call.input)
    return grad * (opening + call.output * (1 - opening))


points = np.linspace(-3, 3, 7, dtype=np.float32)
with mg.eager_mode():
    print(gate(points))
    check_gradients(gate, [points])

# %% [markdown]
# Models that spell out the two ops can get the new one too. Before a session runs a plan, which is
# a list of steps, *passes* may rewrite it. This one looks for `Multiply(x, Sigmoid(x))`, and
# calls the new op in its place. Then nothing needs the `Sigmoid`, and a built-in pass drops it.


# %%
def fuse_gates(plan):
    sigmoids = {step.output: step for step in plan.steps if step.op.name == "Sigmoid"}
    for step in plan.steps:
        if step.op.name == "Multiply":
            x, other = step.inputs
            if other in sigmoids and sigmoids[other].input is x:
                plan.rewrite(step, lambda x, _: gate(x))


x = mg.placeholder(mg.float32, [7], name="x")
y = x * mg.sigmoid(x)
with rewriting(fuse_gates):
    source = debug.explain(y)
print(source)
assert "Gate(x)" in source
assert "Sigmoid(x)" not in source

# %% [markdown]
# A pass must not change a single bit of any result. This one does the same arithmetic in the same
# order, so it does not.

# %%
with mg.Session() as session:
    plain = session.run(y, {x: points})
    with rewriting(fuse_gates):
        fused = session.run(y, {x: points})
assert plain.tobytes() == fused.tobytes()

# %% [markdown]
# **Try it:** make the pass find `mg.sigmoid(x) * x` too, and the gates inside a loop's body, which
# `plan.walk()` reaches.
