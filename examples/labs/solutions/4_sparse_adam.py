# %% [markdown]
# # Lab 4. Adam with sparse gradients
#
# An *optimizer* turns gradients into changes of the weights. Plain gradient descent changes a
# weight by `rate * grad`, so one rate must suit steep and shallow slopes alike. *Adam* keeps two
# averages for each weight, and with them takes steps of about `rate`, whatever the slope.
#
# An *embedding table* has a row of weights for each word of a language, of which one batch of text
# uses just a few. The gradient is zero in all other rows, and is called *sparse*. You will write
# Adam, and then a version whose cost does not depend on the size of the table.
#
# **You need:** the sum of a geometric series, and moving averages as in lab 3. Lessons 2 and 5, in
# `examples/lessons/`. In the manual, "Variables" in `docs/variables-and-layers.md`, and "Writing an
# optimizer" in `docs/optimizers.md`.
#
# **How to work:** replace each `raise NotImplementedError` with your code, and run the file, or in
# a notebook the cell and the check below it. Compute with minigraph's ops, such as `mg.sqrt`.

# %%
import numpy as np

import minigraph as mg
from minigraph import debug
from minigraph.testing import Lab

lab = Lab(steps=5)
BETA1, BETA2, EPSILON = 0.9, 0.95, 1e-6

# %% [markdown]
# ## Step 1. Two averages
#
# `m` is a moving average of the gradient, and `v` one of the gradient's square. At each step `m`
# keeps the share `BETA1` of its old value, and `v` the share `BETA2`. Each takes the rest from
# its new value. So `m` says which way the gradient has mostly pointed of late, and `sqrt(v)` how
# large it has been.


# %%
def averages(m, v, grad):
    """Return the new `m` and `v`, as tensors. Write to no variable."""
    # ---- Your code for step 1 begins.
    return BETA1 * m + (1 - BETA1) * grad, BETA2 * v + (1 - BETA2) * mg.square(grad)
    # ---- Your code ends.


# %%
def built_in(start, grads, rate=0.1, betas=(BETA1, BETA2)):
    """Return the weights, `m` and `v` after minigraph's own Adam has applied each gradient."""
    weights = mg.Variable(start, trainable=False)
    adam = mg.train.AdamWOptimizer(rate, 0.0, *betas, EPSILON)
    for grad in grads:
        adam.apply_gradients([(mg.convert_to_tensor(grad), weights)])
    return [x.read_value() for x in (weights, *(adam.get_slot(weights, name) for name in "mv"))]


@lab.check(1, "two averages")
def _():
    zeros, grads = mg.zeros([4]), [lab.numbers(4) for _ in range(3)]
    m = v = zeros
    for t in (1, 2, 3):
        m, v = lab.unpack(lab.in_both_modes(averages, m, v, grads[t - 1]), 2, "averages")
        for n, (name, got) in enumerate([("m", m), ("v", v)], start=1):
            expected, swapped, flipped = (
                built_in(zeros, grads[:t], betas=betas)[n]
                for betas in [(BETA1, BETA2), (BETA2, BETA1), (1 - BETA1, 1 - BETA2)]
            )
            mistakes = {
                "BETA1 belongs to m, and BETA2 to v.": swapped,
                "A beta is the share of the old value, not of the new one.": flipped,
            }
            hint = "The two shares add up to 1. m follows the gradient, and v its square."
            lab.compare(got, expected, f"After {t} updates, {name}", hint, mistakes)


# %% [markdown]
# ## Step 2. Correct the start
#
# Both averages start at zero, so for a while they are too small. By how much? Suppose that the
# gradient is always `g`. Write down `m` after one, two and three updates, and then after `t`. You
# will find `g` times a factor that depends only on `BETA1` and `t`. Dividing by that factor gives
# the *corrected* `m`. The same reasoning gives the corrected `v`. Adam then subtracts
#
#     rate * corrected_m / (sqrt(corrected_v) + EPSILON)
#
# from the weight. Compute that amount.


# %%
def change(m, v, t, rate):
    """`t` is a float tensor: how many updates `m` and `v` have had, which is 1 or more."""
    # ---- Your code for step 2 begins.
    corrected_m, corrected_v = m / (1 - BETA1**t), v / (1 - BETA2**t)
    return rate * corrected_m / (mg.sqrt(corrected_v) + EPSILON)
    # ---- Your code ends.


# %%
@lab.check(2, "correct the start")
def _():
    zeros, steady = mg.zeros([4]), lab.numbers(4)
    cases = [
        ([steady], "With a steady gradient, every step should be as long as `rate`."),
        ([steady] * 3, "The first step is right. How does the factor depend on t?"),
        ([lab.numbers(4) for _ in range(6)], "The corrected m and v each have their own factor."),
        ([steady * 1e-6], "The gradient is tiny here. Mind where EPSILON goes."),
    ]
    for rate, (grads, hint) in zip([0.1, 0.1, 0.5, 0.1], cases, strict=True):
        after, m, v = built_in(zeros, grads, rate)
        before = built_in(zeros, grads[:-1], rate)[0] if grads[1:] else zeros
        t = mg.fill([4], float(len(grads)))
        got = lab.in_both_modes(lambda *tensors, r=rate: change(*tensors, r), m, v, t)
        mistakes = {
            "Neither average has been corrected.": rate * m / (mg.sqrt(v) + EPSILON),
            "Return the amount that is to be subtracted.": after - before,
        }
        lab.compare(got, before - after, f"With t = {len(grads)}, the change", hint, mistakes)


# %% [markdown]
# ## Step 3. A dense step
#
# What an optimizer remembers about a variable lives in further variables, its *slots*. Ours has
# three, each of the variable's shape: `m`, `v`, and the count `t`. All start at zero.
#
# Write one step for an ordinary, *dense* gradient: count it, update the averages, and change the
# weights. Write to a variable with its `assign`, `assign_add` or `assign_sub`, each of which takes
# a tensor of the variable's own shape. In a graph they only return an op, so two things need care:
#
# - A session runs only what the op that you return depends on. `mg.group(a, b, ...)` makes an op
#   that depends on all its arguments.
# - Each use of a variable reads it anew, and a session may run that read before or after any write
#   that it does not depend on. That is a *race*. So read each slot just once, and after a write
#   use the tensor that you wrote, or the one that the write returns, which is the new value.


# %%
def dense_step(weights, m, v, t, grad, rate):
    """The first four are variables. Return an op that updates them all."""
    # ---- Your code for step 3 begins.
    new_t = t + 1
    new_m, new_v = averages(m, v, grad)
    step = weights.assign_sub(change(new_m, new_v, new_t, rate))
    return mg.group(step, m.assign(new_m), v.assign(new_v), t.assign(new_t))
    # ---- Your code ends.


# %%
def run_steps(step, start, batches, in_graph=False):
    """Return the arrays of the weights, m, v and t, after `step` has had each batch of arrays."""

    def make_variables():
        return [mg.Variable(x, trainable=False) for x in [start, *[np.zeros_like(start)] * 3]]

    if not in_graph:
        variables = make_variables()
        for batch in batches:
            step(*variables, *map(mg.constant, batch), 0.1)
        return [variable.numpy() for variable in variables]
    with mg.Graph().as_default(), mg.Session() as session:
        variables = make_variables()
        inputs = [mg.placeholder(x.dtype, [None, *x.shape[1:]]) for x in batches[0]]
        op = step(*variables, *inputs, 0.1)
        lab.require(op is not None, "Return an op, or no session can run the step.")
        races = [finding for finding in debug.lint(op) if finding.kind == "race"]
        hint = "It is right eagerly, but its graph has a race. Do you read a slot again, or twice?"
        lab.require(not races, hint)
        session.run(mg.global_variables_initializer())
        for batch in batches:
            session.run(op, dict(zip(inputs, batch, strict=True)))
        return session.run(variables)


def check_steps(step, start, batches, expected, hints):
    """Compare t, m, v and the weights: eagerly, and then in a session."""
    hint = "It is right eagerly. Does the op that you return depend on every write?"
    for where, advice in [("Eagerly", hints), ("In a graph", [hint] * 4)]:
        got = run_steps(step, start, batches, in_graph=where == "In a graph")
        for n, name in [(3, "t"), (1, "m"), (2, "v"), (0, "`weights`")]:
            lab.compare(got[n], expected[n], f"{where}, {name}", advice[n])


@lab.check(3, "a dense step")
def _():
    start, grads = lab.numbers(3, 2).numpy(), [lab.numbers(3, 2).numpy() for _ in range(3)]
    hints = [
        "Subtract the change, which comes from the new m, v and t.",
        *["Write the new average to its slot. `=` only rebinds a Python name."] * 2,
        "Each step adds 1 to the slot. `+=` only rebinds a Python name.",
    ]
    expected = [*built_in(start, grads), np.full((3, 2), 3)]
    check_steps(dense_step, start, [[grad] for grad in grads], expected, hints)


# %% [markdown]
# ## Step 4. Repeated rows
#
# `mg.gather(table, [7, 2, 7])` looks up three rows. Its gradient comes as two tensors: `indices`,
# here `[7, 2, 7]`, and `values`, with one row for each index. Row 7 was used twice, so its gradient
# is the sum of two of those rows. Adam squares the gradient, and `(a + b)²` is not `a² + b²`. So
# repeated rows must be added up first. Two ops will help:
#
# - `mg.unique([7, 2, 7])` returns two tensors: the distinct items, `[7, 2]`, and each item's place
#   among those, `[0, 1, 0]`.
# - `mg.unsorted_segment_sum(data, ids, n)` returns `n` rows, of which row `k` is the sum of all
#   `data[i]` with `ids[i] == k`.
#
# In a graph, the number of distinct items is not known until the run. `mg.size(x)` gives the number
# of elements of `x` as a tensor, which works in both modes.


# %%
def merge_rows(values, indices):
    """Return `values` and `indices` for the same gradient, with no index repeated."""
    # ---- Your code for step 4 begins.
    distinct, places = mg.unique(indices)
    return mg.unsorted_segment_sum(values, places, mg.size(distinct)), distinct
    # ---- Your code ends.


# %%
@lab.check(4, "repeated rows")
def _():
    for indices in ([7, 2, 7], [5, 1, 3, 0], [4, 4, 9, 4, 9]):
        values = lab.numbers(len(indices), 2)
        merged = lab.in_both_modes(merge_rows, values, mg.constant(indices))
        sums, rows = (x.numpy() for x in lab.unpack(merged, 2, "merge_rows"))
        lab.require(rows.dtype.kind == "i", "Return the values first, and then the indices.")
        problem = f"From {indices} you return the indices {rows.tolist()}."
        lab.require(sorted(rows) == sorted(set(indices)), f"{problem} Give each row's number once.")
        dense = mg.convert_to_tensor(mg.IndexedSlices(values, mg.constant(indices), [10, 2]))
        hint = "There is one row for each distinct index: the sum of the rows that had that index."
        lab.compare(sums, dense.numpy()[rows], f"For {indices}, `values`", hint)


# %% [markdown]
# ## Step 5. A sparse step
#
# A dense step would visit every row of the table, and rows with no gradient would drift on, since
# their `m` is not zero. *Lazy* Adam touches only the rows in `indices`: all others keep their
# weights and their slots. That is why `t` is a slot here, and not one number. A rare word may get
# its first gradient at step 1000, when its averages need the correction for `t = 1`.
#
# Write that step. `mg.gather(variable, indices)` reads some rows of a variable, and
# `mg.scatter_update(variable, indices, rows)` writes them. `mg.scatter_add` and `mg.scatter_sub`
# change them. No op may compute with a whole table.


# %%
def sparse_step(weights, m, v, t, values, indices, rate):
    """`indices` may repeat. Return an op that updates those rows of the four variables."""
    # ---- Your code for step 5 begins.
    grad, rows = merge_rows(values, indices)
    new_t = mg.gather(t, rows) + 1
    new_m, new_v = averages(mg.gather(m, rows), mg.gather(v, rows), grad)
    writes = [mg.scatter_update(*pair) for pair in [(m, rows, new_m), (v, rows, new_v)]]
    step = mg.scatter_sub(weights, rows, change(new_m, new_v, new_t, rate))
    return mg.group(step, writes, mg.scatter_update(t, rows, new_t))
    # ---- Your code ends.


# %%
@lab.check(5, "a sparse step")
def _():
    start = lab.numbers(7, 2).numpy()
    for used, more in [
        ([[0, 3], [3, 1], [5, 0, 3]], "Rows that are not in `indices` must stay as they are."),
        ([[2, 4, 2], [4, 4]], "An index is repeated here: see step 4."),
    ]:
        batches = [[lab.numbers(len(rows), 2).numpy(), np.int32(rows)] for rows in used]
        expected = [start.copy(), *np.zeros((3, 7, 2))]
        for row in range(7):  # Each row should be as if it had an Adam of its own.
            if grads := [values[rows == row].sum(0) for values, rows in batches if row in rows]:
                results = [*(x.numpy() for x in built_in(start[row], grads)), len(grads)]
                for table, result in zip(expected, results, strict=True):
                    table[row] = result
        hints = [
            f"Subtract the change, which comes from those rows' new m, v and t. {more}",
            *[f"Write the rows' new averages back. {more}"] * 2,
            f"A row counts the steps in which it had a gradient. {more}",
        ]
        check_steps(sparse_step, start, batches, expected, hints)
    variables = [mg.Variable(start, trainable=False) for _ in range(4)]
    for call in lab.calls(sparse_step, *variables, lab.numbers(2, 2), mg.constant([1, 4]), 0.1):
        is_whole = call.op.elementwise and call.output.shape == [7, 2]
        lab.require(not is_whole, f"A {call.op.name} computes with the whole table. Gather first.")


# %% [markdown]
# ## What you have built
#
# A few lines make your two steps an optimizer, which any model can use. Here it fits a table of
# 10,000 rows, of which the batches only ever use the first 20.


# %%
class LazyAdam(mg.train.Optimizer):
    def __init__(self, rate):
        super().__init__(use_locking=False, name="LazyAdam")
        self.rate = rate

    def _create_slots(self, var_list):
        for var in var_list:
            for name in "mvt":
                self._zeros_slot(var, name, self._name)

    def _resource_apply_dense(self, grad, var):
        return dense_step(var, *(self.get_slot(var, name) for name in "mvt"), grad, self.rate)

    def _resource_apply_sparse_duplicate_indices(self, grad, var, indices):
        slots = [self.get_slot(var, name) for name in "mvt"]
        return sparse_step(var, *slots, grad, indices, self.rate)


if lab.finish():
    with mg.Graph().as_default(), mg.Session() as session:
        table, words = mg.Variable(mg.zeros([10_000, 4])), mg.placeholder(mg.int32, [None])
        targets = mg.sin(mg.cast(words, mg.float32))[:, None]
        loss = mg.reduce_mean(mg.square(mg.gather(table, words) - targets))
        optimizer = LazyAdam(0.05)
        train = optimizer.minimize(loss)
        session.run(mg.global_variables_initializer())
        for step, batch in enumerate(np.random.default_rng(0).integers(20, size=(301, 8))):
            value, _ = session.run([loss, train], {words: batch})
            if step % 100 == 0:
                print(f"After {step} steps, the loss is {value:.5f}.")
        counts = session.run(optimizer.get_slot(table, "t"))[:, 0]
        print(f"{np.count_nonzero(counts)} rows were touched, up to {counts.max():.0f} times each.")

# %% [markdown] **Going further.** All the counts in a row of `t` are equal: store just one.
# minigraph's own `AdamOptimizer`, in `minigraph/train/optimizers.py`, is not lazy. Train with both,
# and plot the weights of a word that appears once and never again.
