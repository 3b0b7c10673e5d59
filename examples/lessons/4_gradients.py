# %% [markdown]
# # 4. How gradients are built
#
# To train a model, we need to know how a result `y` changes with each tensor that went into it.
# That derivative is called the tensor's *gradient*.
#
# Each op knows one step of the chain rule: given the gradient of its output, how to compute those
# of its inputs. The *backward pass* starts at `y`, visits the ops in reverse, and asks each in
# turn. `mg.gradients` does that for a graph. Here `y = sin(x) * x`.

# %%
import numpy as np

import minigraph as mg
from minigraph import debug

x = mg.placeholder(mg.float32, [], name="x")
y = mg.multiply(mg.sin(x, name="sine"), x, name="y")
(slope,) = mg.gradients(y, x)

# %% [markdown]
# Nothing has been computed yet. `gradients` has added ordinary ops to the graph, and this lists
# each beside the op whose derivative it helps to compute. `x` is used twice, so its gradient has
# two terms, which are added: `sin(x) + x * cos(x)`. In the list, `Accumulate` is that addition, and
# `ZeroOrProduct` is a multiplication in which zero times infinity is zero.

# %%
for operation in mg.get_default_graph().get_operations():
    if operation.gradient_of:
        print(f"{operation.name:28} for {operation.gradient_of.name}")

# %%
debug.draw(slope)

# %% [markdown]
# If an op has broadcast an input to a larger shape, its gradient must be summed back to the input's
# shape. That is what `SumLike` does. Here nothing was broadcast, so a session leaves those ops out
# of what it runs.

# %%
print(debug.explain(slope))

# %% [markdown]
# A gradient is made of ops, so it has a gradient too: the second derivative.

# %%
(curvature,) = mg.gradients(slope, x)
with mg.Session() as session:
    in_graph = session.run([slope, curvature], {x: 1})
print(in_graph)
np.testing.assert_allclose(in_graph, [np.sin(1) + np.cos(1), 2 * np.cos(1) - np.sin(1)], 1e-5)

# %% [markdown]
# Eager mode keeps no graph to go back through. So a *tape* notes down the ops of a `with` block
# that depend on the tensors that it *watches*. The same backward pass then goes through them.

# %%
with mg.eager_mode():
    point = mg.constant(1.0)
    with mg.GradientTape() as tape:
        tape.watch(point)
        value = mg.sin(point) * point
    assert tape.gradient(value, point).numpy() == in_graph[0]

# %% [markdown]
# A finite value can have an infinite slope, as the square root does at 0. Infinities soon turn into
# *NaN*, "not a number", which spoils all that is computed from it. `find_nans` stops at the first
# infinity or NaN, and names the line of yours that led to it.

# %%
distance = mg.sqrt(mg.square(x))
with mg.Session() as session, debug.find_nans():
    try:
        session.run(mg.gradients(distance, x), {x: 0})
    except mg.errors.InvalidArgumentError as error:
        print(error)

# %% [markdown]
# **Try it:** `mg.stop_gradient(t)` has the value of `t`, but the backward pass takes it for a
# constant. Take the gradient of `mg.stop_gradient(mg.sin(x)) * x`, and `explain` it. Which ops have
# disappeared, and what is the slope now?
