# %% [markdown]
# # 2. Control dependencies and races
#
# A session runs what its fetches need, and nothing else. Writing an assignment does not run it.

# %%
import minigraph as mg
from minigraph import debug

balance = mg.Variable(100, name="balance")
deposit = balance.assign_add(50, name="deposit")
statement = mg.identity(balance, name="statement")
initializer = mg.global_variables_initializer()


def run(fetches, schedule_seed=None):
    with mg.Session(schedule_seed=schedule_seed) as session:
        session.run(initializer)
        return int(session.run(fetches)[0])


print(run([statement]))

# %% [markdown]
# Fetch both, and both run. But which goes first? No edge joins them, so the graph does not say.
# minigraph takes the order of creation. A runtime with many threads might take either, and
# `schedule_seed` imitates one.

# %%
print("creation order:", run([statement, deposit]))
racing = [run([statement, deposit], seed) for seed in range(10)]
print("random orders: ", racing)
assert set(racing) == {100, 150}

# %% [markdown]
# That is a *race*. `lint` finds it without running anything.

# %%
print(*debug.lint([statement, deposit]))

# %% [markdown]
# A control dependency is an edge that carries no data. An op made inside the block needs the
# deposit, so the deposit runs, and runs first. The *read* has to be made inside the block: a
# tensor from outside it is already a snapshot.

# %%
with mg.control_dependencies([deposit]):
    ordered = mg.identity(balance, name="ordered")

results = [run([ordered], seed) for seed in range(10)]
print("random orders: ", results)
assert set(results) == {150}
assert not debug.lint(ordered)

# %%
debug.draw(ordered)

# %% [markdown]
# **Try it:** put `mg.identity(statement)` in the block instead. Why does the race come back?
