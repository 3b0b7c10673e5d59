# %% [markdown]
# # Lab 2. A session's scheduler
#
# In graph mode, calling an op computes nothing. It adds an *operation* to a *graph*: a record of
# what is to be computed from what. Later a *session* is asked for some results, the *fetches*, and
# is handed values for some tensors, the *feeds*. Its *scheduler* decides which operations must run,
# and in which order. You will write one, run minigraph's own graphs with it, and find the graphs
# whose answer depends on the order.
#
# **You need:** Python's sets and dictionaries. Lessons 1 and 2, in `examples/lessons/`. In the
# manual, "One op through both modes" in `docs/architecture.md`, and "Watch a race" in
# `docs/debugging.md`.
#
# **How to work:** replace each `raise NotImplementedError` with your code, and run the file, or in
# a notebook the cell and the check below it. Operations are a graph's nodes, and tensors its edges:
#
# | Attribute | Meaning |
# | --- | --- |
# | `operation.inputs` | The tensors that it reads |
# | `operation.outputs` | The tensors that it gives: in this lab one, or none |
# | `operation.control_inputs` | Operations that must run first, though it reads nothing of theirs |
# | `operation.name`, `operation.type` | Its own name, and that of its op, such as `"Add"` |
# | `tensor.op` | The operation that gives this tensor |
#
# The checks use the small shop below. Draw its graph on paper before you begin.

# %%
import random

import minigraph as mg
from minigraph.testing import Lab

lab = Lab(steps=5)

with mg.Graph().as_default() as shop:
    price = mg.placeholder(mg.float32, [], name="price")
    count = mg.placeholder(mg.float32, [], name="count")
    cost = mg.multiply(price, count, name="cost")
    tax = mg.sqrt(cost, name="tax")
    total = mg.add(cost, tax, name="total")
    doubled = mg.add(price, price, name="doubled")
    till = mg.Variable(100.0, name="till")  # A variable keeps its value from one run to the next.
    pay = till.assign_add(total, name="pay")
    early = mg.resource_variable_ops.read_variable_op(till.handle, mg.float32, name="early")
    with mg.control_dependencies([pay]):
        late = mg.resource_variable_ops.read_variable_op(till.handle, mg.float32, name="late")

# %% [markdown]
# ## Step 1. What one operation waits for
#
# An operation's *prerequisites* are the operations that must have run just before it can: those
# that give its inputs, and its control inputs. A tensor that is fed has its value already, so
# nothing needs to run for it. Any tensor may be fed, not only a placeholder.


# %%
def prerequisites(operation, fed):
    """Return a set of operations. `fed` is a set of tensors."""
    # ---- Your code for step 1 begins.
    raise NotImplementedError
    # ---- Your code ends.


# %%
def names(things):
    return sorted(getattr(thing, "name", repr(thing)) for thing in things)


def check_operations(got, expected, what, hint):
    lab.require(isinstance(got, set), f"{what} should be a set, not a {type(got).__name__}.")
    are_operations = all(isinstance(x, mg.Operation) for x in got)
    lab.require(are_operations, f"{what} should be operations. A tensor's is `tensor.op`.")
    problem = f"{what} should be {sorted(expected.split())}, not {names(got)}."
    lab.require(names(got) == sorted(expected.split()), f"{problem} {hint}")


@lab.check(1, "what one operation waits for")
def _():
    cases = [
        (total, [], "cost tax", "Take the operation behind each input, and go no further back."),
        (price, [], "", "A placeholder has no inputs."),
        (doubled, [], "price", "Both inputs come from one operation."),
        (late, [], "till pay", "Control inputs count too."),
        (total, [tax], "cost", "Nothing needs to run for a fed tensor. `fed` holds tensors."),
        (late, [pay], "till pay", "A feed stands in for a value. A control input must still run."),
    ]
    for tensor, fed, expected, hint in cases:
        what = f"With {names(fed)} fed, the prerequisites of {tensor.op.name}"
        check_operations(prerequisites(tensor.op, set(fed)), expected, what, hint)


# %% [markdown]
# ## Step 2. Which operations run
#
# A session runs the operations that it is asked for, their prerequisites, the prerequisites of
# those, and so on. These are the *ancestors*. Leaving out all the rest is called *pruning*.
#
# From here on you are handed a function `needs`, where `needs(operation)` gives the prerequisites.
# Real graphs are thousands of operations deep, which is more than Python lets a function recurse.
# They also have very many paths to one operation, so look at each operation only once.


# %%
def ancestors(targets, needs):
    """Return the set of all operations that must run for the list `targets`, those included."""
    # ---- Your code for step 2 begins.
    raise NotImplementedError
    # ---- Your code ends.


def needs_given(fed):
    return lambda operation: prerequisites(operation, set(fed))


# %%
@lab.check(2, "which operations run", {RecursionError: "Keep a list of what is left to visit."})
def _():
    cases = [
        ([price], [], "price", "The targets themselves must run."),
        ([tax], [], "tax cost price count", "Go on to the prerequisites of the prerequisites."),
        ([doubled, tax], [cost], "doubled price tax", "Start from every target, and ask `needs`."),
        ([late], [total], "late till pay", "Ask `needs`, which knows of feeds and control inputs."),
    ]
    for fetches, fed, expected, hint in cases:
        targets = [x.op for x in fetches]
        what = f"With {names(fed)} fed, the ancestors of {names(targets)}"
        check_operations(ancestors(targets, needs_given(fed)), expected, what, hint)
        lab.require(len(targets) == len(fetches), "You have changed the caller's list. Copy it.")

    asked = set()

    def needs(number):  # A deep graph with many paths, in which numbers stand for operations.
        lab.require(number not in asked, "You visit an operation twice. Note which you have seen.")
        asked.add(number)
        return {number - 1, number - 2} if number > 1 else set()

    lab.require(len(ancestors([9999], needs)) == 10_000, "In a deep graph, you miss some.")


# %% [markdown]
# ## Step 3. In which order
#
# An operation is *ready* when it has not yet run, and all its prerequisites have. A scheduler picks
# a ready operation, runs it, and repeats that until none is left. The order that results is called
# a *topological order*.
#
# Often several are ready at once, and a machine with many cores might finish any of them first. So
# leave the choice to `choose`: call it with a list of all the ready operations, and it returns one.


# %%
def schedule(operations, needs, choose):
    """Return a list of the set `operations`, which holds all their prerequisites too."""
    # ---- Your code for step 3 begins.
    raise NotImplementedError
    # ---- Your code ends.


def at_random(seed):
    generator = random.Random(seed)
    return lambda ready: generator.choice(sorted(ready, key=lambda operation: operation.name))


# %%
@lab.check(3, "in which order")
def _():
    def check_order(fed, seed):
        needs, pick, chosen, offered = needs_given(fed), at_random(seed), [], []
        operations = ancestors([late.op, early.op, doubled.op], needs)

        def choose(ready):
            lab.require(ready, "Nothing is on offer. Stop when all have run, and not before.")
            lab.require(len(set(ready)) == len(ready), f"One is offered twice in {names(ready)}.")
            for operation in ready:
                lab.require(operation not in chosen, f"{operation.name} has run already.")
                missing = names(needs(operation).difference(chosen))
                lab.require(not missing, f"{operation.name} is offered before {missing} has run.")
            offered.append(set(ready))
            chosen.append(pick(ready))
            return chosen[-1]

        order = schedule(set(operations), needs, choose)
        lab.require(isinstance(order, list), "Return the operations as a list.")
        lab.require(order == chosen, "Let `choose` pick every operation, and keep to its order.")
        left = names(operations.difference(order))
        lab.require(not left, f"{left} never ran. What becomes ready when an operation is done?")
        for operation in order:
            turn = max((order.index(earlier) + 1 for earlier in needs(operation)), default=0)
            is_offered = all(operation in x for x in offered[turn : order.index(operation)])
            lab.require(is_offered, f"{operation.name} was ready, but you did not offer it.")

    for seed in range(10):
        check_order([cost] if seed % 2 else [], seed)


# %% [markdown]
# ## Step 4. Run, and let go
#
# Now run the operations in order. `values` is a dictionary from tensors to their arrays, which at
# first holds the feeds. `compute(operation, arrays)` takes the arrays of an operation's inputs, and
# returns a list with an array for each of its outputs. Put those in `values`, but let a fed tensor
# keep the value that it was fed.
#
# Arrays may be huge, so a session frees each as soon as it can. After each operation, delete from
# `values` every tensor that is not a fetch, and that no later operation reads. It helps to work out
# beforehand where each tensor is read for the last time.


# %%
def execute(order, fetches, values, compute):
    """Return a list with the array of each tensor in `fetches`."""
    # ---- Your code for step 4 begins.
    raise NotImplementedError
    # ---- Your code ends.


def compute_with(variables):
    """Return a `compute` that keeps variables' values in this dictionary, by their names."""

    def compute(operation, arrays):
        if operation.type == "VarHandleOp":  # A handle says which variable is meant.
            return [operation.name]
        if operation.type == "AssignAdd":
            variables[arrays[0]] += arrays[1]
        if operation.type in ("AssignAdd", "ReadVariable"):
            return [variables[arrays[0]]]
        return [operation.op.kernel(*arrays, **operation.attributes)]  # A NumPy function.

    return compute


def plan(fetches, feeds, seed):
    needs = needs_given(feeds)
    operations = ancestors([x.op for x in fetches if x not in feeds], needs)
    return schedule(operations, needs, at_random(seed))


# %%
@lab.check(4, "run, and let go", {KeyError: "Did you free a value that is fetched, or read later?"})
def _():
    def check_run(fetches, feeds, seed, hint):
        order, values = plan(fetches, feeds, seed), dict(feeds)
        compute, ran, held = compute_with({"till": 100.0}), [], []

        def watched(operation, arrays):
            ran.append(operation)
            held.append(set(values))
            return compute(operation, arrays)

        got = lab.unpack(execute(order, fetches, values, watched), len(fetches), "execute")
        lab.require(ran == order, "Call `compute` once for each operation, in the given order.")
        with shop.as_default(), mg.Session() as session:
            session.run(till.initializer)
            expected = session.run(fetches, feeds)
        for tensor, a, b in zip(fetches, got, expected, strict=True):
            lab.compare(a, b, f"The value of {tensor.op.name}", hint)
        for turn, tensors in enumerate([*held[1:], set(values)], start=1):
            wanted = set(fetches).union(*[operation.inputs for operation in order[turn:]])
            idle = names(tensors - wanted)
            lab.require(not idle, f"After {order[turn - 1].name}, nothing needs {idle}. Free it.")

    for seed in range(4):
        feeds = {price: 2.0 + seed, count: 8.0}
        check_run([total], feeds, seed, "Give `compute` the arrays of `operation.inputs`.")
        check_run([doubled, total, cost, price], feeds, seed, "Keep to the order of `fetches`.")
        check_run([late], feeds, seed, "A control input must run, though nothing reads its output.")
        check_run([late, pay], feeds | {pay: 7.0}, seed, "A fed tensor keeps its fed value.")


# %% [markdown]
# ## Step 5. Find the races
#
# `early` reads the till, and `pay` writes to it. Neither is an ancestor of the other, so either may
# run first, and the answer depends on which does. That is a *race*: two operations use the same
# variable, at least one of them writes, and no path through the graph puts them in order.
#
# Find all the races without running anything. `reads` and `writes` tell you what an operation does
# to a variable, and its first input is then the variable's *handle*, which says which one it is.


# %%
def reads(operation):
    return operation.type == "ReadVariable"


def writes(operation):
    return operation.type in ("Assign", "AssignAdd")


def find_races(operations, needs):
    """`operations` is a list. Return a list of pairs: each race once, either way round."""
    # ---- Your code for step 5 begins.
    raise NotImplementedError
    # ---- Your code ends.


# %%
@lab.check(5, "find the races")
def _():
    with mg.Graph().as_default():
        v, w = mg.Variable(1.0, name="v"), mg.Variable(1.0, name="w")
        read = mg.resource_variable_ops.read_variable_op
        look, peek = (read(v.handle, mg.float32, name=name) for name in ("look", "peek"))
        put, add = v.assign(2.0, name="put"), v.assign_add(3.0, name="add")
        other, grow = w.assign(4.0, name="other"), v.assign(mg.exp(look) + 1, name="grow")
        with mg.control_dependencies([mg.group(put)]):
            after = read(v.handle, mg.float32, name="after")
    cases = [
        ([look, put], ["look put"], "A read and a write race. Give each pair once."),
        ([look, peek], [], "Two reads leave the variable as it is."),
        ([put, add], ["add put"], "Two writes race too."),
        ([look, other], [], "These use different variables."),
        ([grow], [], "A path of several edges puts them in order, whichever you look at first."),
        ([after], [], "A path of control inputs puts them in order too."),
        ([after, add], ["add after", "add put"], "Look at every pair."),
    ]
    needs = needs_given([])
    for fetches, expected, hint in cases:
        operations = sorted(ancestors([x.op for x in fetches], needs), key=lambda x: x.name)
        for listed in (operations, operations[::-1]):
            races = find_races(list(listed), needs)
            lab.require(isinstance(races, list), "Return a list of pairs.")
            got = sorted(" ".join(names(pair)) for pair in races)
            problem = f"For {names(x.op for x in fetches)} the races are {expected}, not {got}."
            lab.require(got == expected, f"{problem} {hint}")


# %% [markdown]
# ## What you have built
#
# Run the shop in twenty random orders. Where you find no race, all of them give one answer.

# %%
if lab.finish():
    feeds = {price: 2.0, count: 8.0}
    for read in (early, late):
        answers = set()
        for seed in range(20):
            order = plan([read, pay], feeds, seed)
            answer, _ = execute(order, [read, pay], dict(feeds), compute_with({"till": 100.0}))
            answers.add(float(answer))
        races = [names(pair) for pair in find_races(order, needs_given(feeds))]
        print(f"{read.op.name} sees {sorted(answers)} in the till. Races: {races}")

# %% [markdown]
# **Going further.** Write a `choose` that keeps as few arrays alive as it can. Then read `prune` in
# `minigraph/graph/plan.py`. minigraph runs operations in the order in which they were made: why is
# that always a topological order, and why does it make a session agree with eager mode?
