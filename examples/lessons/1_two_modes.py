# %% [markdown]
# # 1. Two modes
#
# A *tensor* is minigraph's array, and an *op* is one operation on tensors, such as `mg.square`.
# Calling `mg.square(x)` can mean "square this now", or "note down a squaring for later". Which one
# it means is up to the current *mode*. We will run one function, the length of a vector, both ways.

# %%
import numpy as np

import minigraph as mg
from minigraph import debug


def length(vector):
    return mg.sqrt(mg.reduce_sum(mg.square(vector)))


# %% [markdown]
# *Eager mode* runs each op as Python reaches it, as NumPy does. So a tensor holds its value.

# %%
with mg.eager_mode():
    print(length(mg.constant([3.0, 4.0])))

# %% [markdown]
# *Graph mode*, the default, computes nothing. It adds each op to a *graph*, a record of what is to
# be computed from what. A tensor there has a shape and a dtype, such as float32, but no value.
#
# A *session* runs a graph. `session.run` takes the tensors that you want, and a dictionary with a
# value for each *placeholder*: an input that the graph has left open. One graph serves many runs.

# %%
vector = mg.placeholder(mg.float32, [2], name="vector")
result = length(vector)
unused = mg.exp(vector)
print(result)

with mg.Session() as session:
    print(session.run(result, {vector: [3, 4]}), session.run(result, {vector: [5, 12]}))

# %% [markdown]
# What did the session run? It left out `unused`, which the result does not need, and turned the
# rest into a Python function. `explain` shows that function, under notes on how it was made.

# %%
print(debug.explain(result))

# %% [markdown]
# The decorator `mg.function` joins the two modes. You call the function eagerly, with values. The
# first call records its ops as a graph, which is called *tracing*. Later calls with the same shapes
# and dtypes just run that graph. So the `print` below happens once, though there are two calls.


# %%
@mg.function
def traced_length(vector):
    print("Python is running")
    return length(vector)


with mg.eager_mode():
    for values in ([3, 4], [5, 12]):
        print(traced_length(np.float32(values)))


# %% [markdown]
# That is also a trap. A graph holds only ops, so any Python value in it stays as it was when the
# graph was built. Eagerly, this step takes a new rate in each call. Its graph keeps the first one.
#
# `compare_modes` makes the step once for each mode, calls it on each item of a list, and reports
# the first call, counting from 0, in which the modes differ.


# %%
def make_step():
    rates = iter([1.0, 0.5, 0.25])
    return lambda x: x * next(rates)


report = debug.compare_modes(make_step, [1.0, 1.0, 1.0])
print(report)
assert report.step == 1

# %% [markdown]
# **Try it:** make the rate a second argument of the step, and each item of the list a tuple
# `(x, rate)`. Do the modes now agree? (If so, the `assert`, which expects them to differ, fails.)
