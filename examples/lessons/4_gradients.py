# %% [markdown]
# # 4. How gradients are built
#
# Each op knows one thing about calculus: given the gradient of its output, how to compute those of
# its inputs. The backward pass visits the ops in reverse, and asks each in turn.

# %%
import numpy as np

import minigraph as mg
from minigraph import debug

x = mg.placeholder(mg.float32, [], name="x")
y = mg.multiply(mg.sin(x, name="sine"), x, name="y")
(slope,) = mg.gradients(y, x)

# %% [markdown]
# Nothing has been computed. `gradients` added ordinary ops, each on behalf of a forward op. `x` is
# used twice, so it gets two terms, which are added: `sin(x) + x * cos(x)`.

# %%
for operation in mg.get_default_graph().get_operations():
    if operation.gradient_of:
        print(f"{operation.name:28} for {operation.gradient_of.name}")

# %%
debug.draw(slope)

# %% [markdown]
# Some of those ops only undo broadcasting. Once the shapes are known, the plan drops them.

# %%
print(debug.explain(slope))

# %% [markdown]
# A gradient is made of ops, so it has a gradient too.

# %%
(curvature,) = mg.gradients(slope, x)
with mg.Session() as session:
    in_graph = session.run([slope, curvature], {x: 1})
print(in_graph)
np.testing.assert_allclose(in_graph, [np.sin(1) + np.cos(1), 2 * np.cos(1) - np.sin(1)], 1e-5)

# %% [markdown]
# Eager mode keeps no graph, so a tape has to note the ops. The backward pass is the same one.

# %%
with mg.eager_mode():
    point = mg.constant(1.0)
    with mg.GradientTape() as tape:
        tape.watch(point)
        value = mg.sin(point) * point
    assert tape.gradient(value, point).numpy() == in_graph[0]

# %% [markdown]
# A finite value can have an infinite slope. `find_nans` traces that to the forward line.

# %%
distance = mg.sqrt(mg.square(x))
with mg.Session() as session, debug.find_nans():
    try:
        session.run(mg.gradients(distance, x), {x: 0})
    except mg.errors.InvalidArgumentError as error:
        print(error)

# %% [markdown]
# **Try it:** wrap the sine in `mg.stop_gradient`. Which ops of the gradient disappear?
