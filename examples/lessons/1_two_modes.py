# %% [markdown]
# # 1. Two modes
#
# `mg.matmul(a, b)` can mean "multiply these now" or "note down a multiplication for later".
# Which one it means is up to the current *mode*.

# %%
import numpy as np

import minigraph as mg
from minigraph import debug


def length(vector):
    return mg.sqrt(mg.reduce_sum(mg.square(vector)))


# %% [markdown]
# Eager mode runs each op as Python reaches it, so a tensor is a value.

# %%
with mg.eager_mode():
    print(length(mg.constant([3.0, 4.0])))

# %% [markdown]
# Graph mode, the default, only records. The tensor has a shape and a dtype, but no value until a
# session runs the ops that it depends on. A placeholder is an input that each run supplies.

# %%
vector = mg.placeholder(mg.float32, [2], name="vector")
result = length(vector)
unused = mg.exp(vector)
print(result)

with mg.Session() as session:
    print(session.run(result, {vector: [3, 4]}), session.run(result, {vector: [5, 12]}))

# %% [markdown]
# What did the session run? It left out what the result does not need, and wrote the rest as Python.

# %%
print(debug.explain(result))

# %% [markdown]
# `function` joins the two: call it as eager code, and it records a graph the first time. So its
# Python runs once, however often it is called.


# %%
@mg.function
def traced_length(vector):
    print("Python is running")
    return length(vector)


with mg.eager_mode():
    for values in ([3, 4], [5, 12]):
        print(traced_length(np.float32(values)))


# %% [markdown]
# That is also the trap. A graph keeps the Python values that it saw while it was built.


# %%
def make_step():
    rates = iter([1.0, 0.5, 0.25])
    return lambda x: x * next(rates)


report = debug.compare_modes(make_step, [1.0, 1.0, 1.0])
print(report)
assert report.step == 1

# %% [markdown]
# **Try it:** make the rate a second argument of the step, so that the modes agree.
