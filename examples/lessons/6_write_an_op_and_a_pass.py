# %% [markdown]
# # 6. Write an op and a pass
#
# We will make a new op for `x * sigmoid(x)`, which otherwise takes two. `define_op` needs:
#
# - A *rule*, which gives the output's shape and dtype without computing it, as a graph must.
#   `like_input` says that they are the input's.
# - What each input may hold. Here there is one input, of floats.
# - A *kernel*: the function that computes the op on NumPy arrays. Ours borrows the sigmoid's.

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
# Next comes its gradient. The function gets `call`, with the op's input and output, and `grad`, the
# gradient of the output. It returns the gradient of the input. It is written in ops, not in NumPy,
# so it works in every mode, and can itself be differentiated.
#
# `check_gradients` tests the first and second derivatives against *finite differences*: it moves
# the input a little, and measures how far the output moves.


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
# Models that spell out the two ops can get the new one too, with no change to their code. Before a
# session runs anything, it makes a *plan*: a list of *steps*, one for each op that must run. A
# *pass* is a function that rewrites a plan, and `with rewriting(...)` has sessions apply it.
#
# This pass looks for `Multiply(x, Sigmoid(x))`, and calls the new op in its place. Joining ops like
# that is called *fusing* them. Then nothing needs the `Sigmoid`, and a built-in pass drops it.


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
# Eager mode has no passes. So if a pass changed even one bit of a result, the two modes would no
# longer agree. This one does the same arithmetic in the same order, and so changes none.

# %%
with mg.Session() as session:
    plain = session.run(y, {x: points})
    with rewriting(fuse_gates):
        fused = session.run(y, {x: points})
assert plain.tobytes() == fused.tobytes()

# %% [markdown]
# **Try it:** make the pass find `mg.sigmoid(x) * x` too, and the gates inside a loop's body, which
# `plan.walk()` reaches.
