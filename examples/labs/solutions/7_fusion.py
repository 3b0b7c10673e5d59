# %% [markdown]
# # Lab 7. A fusing pass
#
# NumPy computes `tanh(x * 2 + 1)` in three trips through memory. Each op reads a whole array, and
# writes a whole new one. For large arrays, those trips can take longer than the arithmetic. It is
# better to take a *block* of `x` that fits in the processor's cache, do all three ops on that, and
# go on to the next block. Running several ops as one is called *fusing* them.
#
# Eager mode cannot fuse, since it never knows which op comes next. A session can. Before it runs
# anything, it makes a *plan*: a list of *steps*, one for each op. A *pass* is a function that
# rewrites a plan. You will write one that fuses, and that changes no bit of any result.
#
# **You need:** NumPy's broadcasting and slicing. Lab 2, and lesson 6 in `examples/lessons/`. In the
# manual, "A pass" in `docs/extending.md`, and `docs/fusion.md`.
#
# **How to work:** replace each `raise NotImplementedError` with your code, and run the file, or in
# a notebook the cell and the check below it.
#
# | Name | Meaning |
# | --- | --- |
# | `plan.steps` | The steps, in the order in which they run |
# | `plan.results` | The tensors that the run must return |
# | `plan.spec(tensor).shape` | A tensor's shape, as a tuple |
# | `step.inputs`, `step.output` | The tensors that a step reads, and the one that it gives |
# | `step.op.kernel(*arrays, **step.attributes)` | The output's array, from the inputs' |

# %%
import numpy as np

import minigraph as mg
from minigraph import debug, extend
from minigraph.testing import Lab

lab = Lab(steps=5)
mg.set_backend("numpy")  # Your pass will call NumPy's kernels, so all other ops must too.


def plan_of(function, *shapes):
    """Return the plan with which a session would run `function` on inputs of these shapes."""
    plans = []

    def keep(plan):
        plans.append(plan)
        return extend.Program(plan)

    with mg.Graph().as_default(), mg.Session() as session, extend.compiling(keep):
        inputs = [mg.placeholder(mg.float32, shape, "xy"[n]) for n, shape in enumerate(shapes)]
        session.run(function(*inputs), {x: np.ones(x.shape.as_list()) for x in inputs})
    return plans[0]


def ops_of(steps):
    return [step.op.name for step in steps]


print(ops_of(plan_of(lambda x: mg.tanh(x * 2 + 1), [4]).steps))

# %% [markdown]
# ## Step 1. Who reads what
#
# A step knows which tensors it reads. To fuse, we need the opposite: for each tensor, the steps
# that read it, its *users*.


# %%
def find_users(plan):
    """Return a dictionary from each tensor that is read to the set of the steps that read it."""
    # ---- Your code for step 1 begins.
    users = {}
    for step in plan.steps:
        for tensor in step.inputs:
            users.setdefault(tensor, set()).add(step)
    return users
    # ---- Your code ends.


# %%
@lab.check(1, "who reads what", {KeyError: "A tensor has no set until you give it one."})
def _():
    plan = plan_of(lambda x, y: mg.exp(x) * mg.sin(mg.exp(x)) - y, [4], [4])
    (x, y), (exp, sin, multiply, _) = plan.parameters, plan.steps
    users = find_users(plan)
    lab.require(isinstance(users, dict), "Return a dictionary.")
    for tensor, expected, hint in [
        (x, ["Exp"], "The keys are tensors, and the plan's own inputs are among them."),
        (multiply.output, ["Subtract"], "Count those that read it, not the one that gives it."),
        (y, ["Subtract"], "Look at every input of a step."),
        (sin.output, ["Multiply"], "Look at every input of a step."),
        (exp.output, ["Multiply", "Sin"], "A tensor may have several users. Keep them all."),
    ]:
        found = users.get(tensor, set())
        are_steps = isinstance(found, set) and found <= set(plan.steps)
        lab.require(are_steps, "Each value of the dictionary should be a set of steps.")
        problem = f"In exp(x) * sin(exp(x)) - y, the users of {tensor.op.name} are {expected}"
        lab.require(sorted(ops_of(found)) == expected, f"{problem}, not {ops_of(found)}. {hint}")
    plan = plan_of(lambda x: x * x, [4])
    found = find_users(plan).get(plan.parameters[0])
    lab.require(found == set(plan.steps), "In the plan of x * x, one step is the only user of x.")


# %% [markdown]
# ## Step 2. Find a group
#
# A *group* is a list of steps that will run as one. Only the output of its last step, the *root*,
# is ever stored whole. The others exist one block at a time, so nothing outside the group can read
# them. An earlier step therefore belongs to a root's group when all of these hold:
#
# - `is_fusible` says that it can run in blocks. It must be *elementwise*: each element of its
#   output depends only on the matching elements of its inputs.
# - Its output has the same shape as the root's. A smaller one would be redone in each block.
# - Its output has users, all of them are in the group, and it is not a result of the plan.
#
# Find the largest such group. In which order must you look at the steps, so that you have decided
# on all the users of a step before you come to the step itself?


# %%
def is_fusible(step, plan):
    if not (step.op.elementwise and step.is_pure):
        return False
    shape = plan.spec(step.output).shape
    are_floats = all(x.dtype is mg.float32 for x in [*step.inputs, step.output])
    return are_floats and extend.is_known(shape) and len(shape) > 0


def find_group(root, plan):
    """`root` is a fusible step. Return its group, in the order in which the plan runs them."""
    # ---- Your code for step 2 begins.
    users, group = find_users(plan), [root]
    for step in reversed(plan.steps[: plan.steps.index(root)]):
        if is_fusible(step, plan) and step.output not in plan.results:
            is_alike = plan.spec(step.output).shape == plan.spec(root.output).shape
            if is_alike and step.output in users and users[step.output] <= set(group):
                group.append(step)
    return group[::-1]
    # ---- Your code ends.


# %%
@lab.check(2, "find a group", {KeyError: "A tensor that nothing reads is not among the users."})
def _():
    def diamond(x, y):
        shared = mg.exp(x)
        return mg.tanh(mg.sin(shared) * mg.cos(shared))

    def leak(x, y):
        shared = mg.exp(mg.sin(x))
        return mg.tanh(shared), mg.reduce_sum(shared)

    def aside(x, y):
        with mg.control_dependencies([mg.cos(x)]):
            return mg.tanh(mg.sin(x))

    cases = [  # In each, the root is the Tanh.
        (lambda x, y: mg.tanh(x), "Tanh", "The root belongs to its group."),
        (lambda x, y: mg.tanh(x * 2 + y), "Multiply Add Tanh", "Keep the plan's order, and go on."),
        (lambda x, y: mg.exp(mg.tanh(-x)), "Negative Tanh", "The root is the last of its group."),
        (lambda x, y: mg.tanh(mg.sin(x) @ x + 1), "Add Tanh", "A MatMul is not elementwise."),
        (lambda x, y: mg.tanh(x + mg.exp(y)), "Add Tanh", "The Exp has a smaller shape."),
        (diamond, "Exp Sin Cos Multiply Tanh", "The Exp has two users, but both are in the group."),
        (leak, "Tanh", "A sum outside the group reads the Exp too."),
        (lambda x, y: [s := mg.sin(x), mg.tanh(s)], "Tanh", "The Sin's output is a result."),
        (aside, "Sin Tanh", "The Cos runs, but has no users."),
    ]
    for function, expected, hint in cases:
        plan = plan_of(function, [3, 3], [3])
        group = find_group(plan.steps[ops_of(plan.steps).index("Tanh")], plan)
        lab.require(isinstance(group, list), "Return a list of steps.")
        problem = f"In {ops_of(plan.steps)}, the group is {expected.split()}, not {ops_of(group)}."
        lab.require(ops_of(group) == expected.split(), f"{problem} {hint}")


# %% [markdown]
# ## Step 3. Run a group
#
# A group's *inputs* are the tensors that its steps read, but that none of its steps gives.
# Constants, such as the 2 in `x * 2`, are among them. List each once, in the order in which they
# are first read.
#
# Then write `run_group`, which gets a NumPy array for each input, and runs the steps one by one.


# %%
def group_inputs(group):
    """Return a list of tensors."""
    # ---- Your code for step 3 begins.
    inner = {step.output for step in group}
    return list(dict.fromkeys(x for step in group for x in step.inputs if x not in inner))
    # ---- Your code ends.


def run_group(group, arrays):
    """`arrays` is a list in the order of `group_inputs(group)`. Return the root's array."""
    # ---- Your code for step 3 begins.
    values = dict(zip(group_inputs(group), arrays, strict=True))
    for step in group:
        values[step.output] = step.op.kernel(*[values[x] for x in step.inputs], **step.attributes)
    return values[group[-1].output]
    # ---- Your code ends.


# %%
@lab.check(3, "run a group", {KeyError: "Keep each step's array, for the later steps to read."})
def _():
    @extend.define_op(lambda x, factor=1.0: x, extend.FLOAT, elementwise=True)
    def scaled(x, factor=1.0):
        return x * factor

    cases = [
        (lambda x, y: x - y, "xy", "Look at every input of a step."),
        (lambda x, y: mg.sin(y) - x, "yx", "Keep to the order of reading. Leave out inner values."),
        (lambda x, y: (x * x - y) * mg.sin(x), "xy", "List x once, and keep it for all its users."),
        (lambda x, y: scaled(x - y, factor=0.5), "xy", "Pass the attributes on."),
    ]
    for function, order, hint in cases:
        group = plan_of(function, [8], [8]).steps
        inputs = group_inputs(group)
        lab.require(isinstance(inputs, list), "`group_inputs` should return a list.")
        got = [x.op.name for x in inputs]
        problem = f"The inputs of {ops_of(group)} are {list(order)}, not {got}."
        lab.require(got == list(order), f"{problem} {hint}")
        values = {"x": lab.numbers(8), "y": lab.numbers(8)}
        result = run_group(group, [values[name].numpy() for name in order])
        lab.require(not isinstance(result, mg.Tensor), "Call the kernels, which work on arrays.")
        lab.compare(result, function(**values), f"For {ops_of(group)}, the result", hint)


# %% [markdown]
# ## Step 4. Block by block
#
# Now run the group on `rows` rows at a time, that is, on slices along axis 0, and put each block of
# the result in its place in one float32 array. The last block may be shorter.
#
# An input may be smaller than the result, if it is broadcast: it may be a scalar, or one row that
# all rows share. `np.broadcast_to(array, shape)` gives it the full shape, and copies nothing.


# %%
def run_in_blocks(group, arrays, shape, rows):
    """Return what `run_group(group, arrays)` would, which has the given `shape`."""
    # ---- Your code for step 4 begins.
    result = np.empty(shape, np.float32)
    whole = [np.broadcast_to(array, shape) for array in arrays]
    for start in range(0, shape[0], rows):
        block = slice(start, start + rows)
        result[block] = run_group(group, [array[block] for array in whole])
    return result
    # ---- Your code ends.


# %%
SMALL = "An input that is broadcast has no rows to slice, until you give it the full shape."


@lab.check(4, "block by block", {ValueError: SMALL, IndexError: SMALL})
def _():
    seen = []

    @extend.define_op(extend.like_input, extend.FLOAT, elementwise=True)
    def spy(x):
        seen.append(len(x))
        return x

    cases = [
        ((6, 3), (6, 3), 2, [2, 2, 2], "Each block goes to the rows that it came from."),
        ((7, 3), (7, 3), 3, [3, 3, 1], "Do not forget the last, shorter block."),
        ((4, 4), (4,), 2, [2, 2], SMALL),
        ((5, 2), (1, 2), 2, [2, 2, 1], SMALL),
        ((5,), (), 8, [5], SMALL),
    ]
    for shape, other, rows, blocks, hint in cases:
        group = plan_of(lambda x, y: spy(mg.sin(x) - y), shape, other).steps
        x, y = lab.numbers(*shape), lab.numbers(*other)
        seen.clear()
        result = run_in_blocks(group, [x.numpy(), np.asarray(y.numpy())], shape, rows)
        lab.require(isinstance(result, np.ndarray), "Return a NumPy array.")
        problem = f"For {shape[0]} rows, the blocks should have {blocks} rows, but have {seen}."
        lab.require(seen == blocks, f"{problem} {hint}")
        lab.compare(result, mg.sin(x) - y, f"For {shape} and {other}, the result", hint)
        lab.require(result.dtype == np.float32, f"The result is {result.dtype}, not float32.")


# %% [markdown]
# ## Step 5. The pass
#
# `replace(group, plan)` puts one `Fused` op in the root's place. Nothing then reads the group's
# other steps. They stay in `plan.steps` for now, and a built-in pass drops them after yours.
#
# Write the pass. Divide the fusible steps into groups that are as large as they can be, with no
# step in two, and replace each group of two or more steps. A loop's body and a branch have plans of
# their own: `plan.walk()` gives the plan itself, and then all that are nested in it.


# %%
@extend.define_op(lambda *inputs, group, shape: inputs[0].with_shape(shape), extend.FLOAT)
def fused(*arrays, group, shape):
    row_size = max(1, int(np.prod(shape[1:])))
    return run_in_blocks(list(group), list(arrays), shape, rows=max(1, 32_768 // row_size))


def replace(group, plan):
    shape = plan.spec(group[-1].output).shape
    # Later passes may change the plan's steps, so the op keeps copies.
    copies = tuple(extend.Call(s.op, list(s.inputs), s.attributes, s.outputs) for s in group)
    plan.rewrite(group[-1], lambda: fused(*group_inputs(group), group=copies, shape=shape))


def fuse_elementwise(plan):
    # ---- Your code for step 5 begins.
    for each in plan.walk():
        groups, taken = [], set()
        for step in reversed(each.steps):
            if step not in taken and is_fusible(step, each):
                groups.append(find_group(step, each))
                taken.update(groups[-1])
        for group in reversed(groups):
            if len(group) > 1:
                replace(group, each)
    # ---- Your code ends.


# %%
@lab.check(5, "the pass", {ValueError: "Each step belongs to one plan, and to one group."})
def _():
    def layers(x):
        return mg.sigmoid(mg.tanh(x * 2 + 1) @ x - 1)

    def shared(x):
        both = mg.exp(mg.sin(x))
        return mg.tanh(both + 1) @ (mg.cos(both) * both)

    def looped(x):
        return mg.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, mg.sin(y) * x), [0, x])[1]

    cases = [
        (
            lambda x: mg.tanh(x * 2 + 1),
            [3],
            "Which step should be a root first? Which then cannot?",
        ),
        (lambda x: mg.tanh(x @ x), [], "A root must be fusible, and one step alone gains nothing."),
        (layers, [3, 2], "A plan may have several groups."),
        (shared, [2, 2, 2], "A step that could not join a group may be the root of another."),
        (looped, [2], "The loop's body is a plan of its own."),
    ]
    for function, sizes, hint in cases:
        plan = plan_of(function, [3, 3])
        fuse_elementwise(plan)
        steps = [step for each in plan.walk() for step in each.steps]
        got = [len(step.attributes["group"]) for step in steps if step.op.name == "Fused"]
        problem = f"The `Fused` ops should hold {sizes} steps, but hold {got}."
        lab.require(got == sizes, f"{problem} {hint}")
        x = lab.numbers(3, 3).numpy()
        with mg.Graph().as_default(), mg.Session() as session, extend.rewriting(fuse_elementwise):
            tensor = mg.placeholder(mg.float32, [3, 3])
            result = session.run(function(tensor), {tensor: x})
        same = np.array_equal(result, function(mg.constant(x)).numpy())
        lab.require(same, "The fused plan gives other bits than eager mode. Use the ops' kernels.")


# %% [markdown]
# ## What you have built
#
# GELU, the activation function of GPT-2, takes nine elementwise ops. Here is the Python that a
# session writes for it once your pass has run, and the proof that no bit has changed.

# %%
if lab.finish():
    with mg.Graph().as_default(), mg.Session() as session:
        x = mg.placeholder(mg.float32, [1000, 500], name="x")
        gelu = 0.5 * x * (1 + mg.tanh(0.7978846 * (x + 0.044715 * x * x * x)))
        feeds = {x: np.random.default_rng(0).normal(size=(1000, 500))}
        plain = session.run(gelu, feeds)
        with extend.rewriting(fuse_elementwise):
            print(debug.explain(gelu))
            print("The same bits:", session.run(gelu, feeds).tobytes() == plain.tobytes())

# %% [markdown]
# **Going further.** Time GELU for blocks of several sizes. Do so within
# `with extend.compiling(extend.Program):`, which turns minigraph's own fusion off. Why are very
# small blocks slow too? Then read `minigraph/backends/fusion.py`, whose groups may have several
# outputs, and may add up rows.
