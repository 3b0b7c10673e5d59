# %% [markdown]
# # 2. Control dependencies and races
#
# A *variable* holds a value that can change, and that lasts from one run of a session to the next.
# In a graph, changing it is an op like any other, and so is giving it its first value: that one is
# the *initializer*.
#
# What you ask `session.run` for are its *fetches*. It runs the ops that those need, and no others.
# Below, the graph has a deposit, but the statement does not need it. So the balance stays at 100.

# %%
import minigraph as mg
from minigraph import debug

balance = mg.Variable(100, name="balance")
deposit = balance.assign_add(50, name="deposit")
statement = mg.identity(balance, name="statement")  # It reads the variable.
initializer = mg.global_variables_initializer()


def run(fetches, schedule_seed=None):
    with mg.Session(schedule_seed=schedule_seed) as session:
        session.run(initializer)
        return int(session.run(fetches)[0])


print(run([statement]))

# %% [markdown]
# Fetch both, and both run. But which goes first? An op must wait for those whose results it uses,
# which are joined to it by an *edge* of the graph. No edge joins these two, so the graph does not
# say. minigraph runs ops in the order in which they were made. A system with many threads might
# take either order, and `schedule_seed` imitates that by choosing at random.

# %%
print("creation order:", run([statement, deposit]))
racing = [run([statement, deposit], seed) for seed in range(10)]
print("random orders: ", racing)
assert set(racing) == {100, 150}

# %% [markdown]
# The answer depends on which op comes first. That is called a *race*. `debug.lint` looks through a
# graph for such mistakes, without running it.

# %%
print(*debug.lint([statement, deposit]))

# %% [markdown]
# A *control dependency* is an edge that carries no value, and only says "run that op before this
# one". Every op made inside the block below gets one. So the deposit runs, and it runs first.
#
# The variable must be read inside the block. A tensor such as `statement` is the result of a read
# that was made elsewhere, and the block does not make that read wait.

# %%
with mg.control_dependencies([deposit]):
    ordered = mg.identity(balance, name="ordered")

results = [run([ordered], seed) for seed in range(10)]
print("random orders: ", results)
assert set(results) == {150}
assert not debug.lint(ordered)

# %% [markdown]
# In a notebook, this draws the graph. The dashed edge is the control dependency.

# %%
debug.draw(ordered)

# %% [markdown]
# **Try it:** put `mg.identity(statement)` in the block instead. The race comes back, and so an
# `assert` fails. Why?
