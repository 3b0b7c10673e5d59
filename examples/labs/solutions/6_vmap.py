# %% [markdown]
# # Lab 6. Rules for `vmap`
#
# It is easiest to write a function for one example, and fastest to run it on a whole batch at once.
# `vmap`, the *vectorizing map*, turns the first into the second. `vmap(f)(xs)` gives the same as
# `stack([f(x) for x in xs])`, but with no loop: it replaces each op by ops on the whole batch.
#
# How to do that for one op is the op's *batching rule*. A tensor is *batched* if it differs from
# one example to the next. It then has one more axis than the function believes, in front, along
# which the examples lie. Other tensors, such as weights, are shared by all examples, and have no
# such axis. You will write the rules for five kinds of op.
#
# **You need:** NumPy's broadcasting, reshaping and indexing. Step 3 of lab 5, for what a transform
# is. In the manual, "`vmap`" in `docs/transforms.md`, and "A transform" in `docs/extending.md`.
#
# **How to work:** replace each `raise NotImplementedError` with your code, and run the file, or in
# a notebook the cell and the check below it. Use minigraph's ops, but not its own `vmap`.
# `x.shape.as_list()` gives a shape as a plain list of integers, to slice and to join. Every rule
# takes the same arguments, and returns the op's output for the whole batch, with the examples along
# axis 0:
#
# | Argument | Meaning |
# | --- | --- |
# | `op` | The op. Call it as `op(*inputs, **attributes)` |
# | `inputs` | A list of tensors, of which at least one is batched |
# | `batched` | A list that says, for each input, whether it is batched |
# | `attributes` | A dictionary of the op's settings, as they would be for one example |

# %%
import numpy as np

import minigraph as mg
from minigraph import extend
from minigraph.testing import Lab

lab = Lab(steps=5)

# %% [markdown]
# ## Step 1. The rule that always works
#
# Begin with the loop itself. It is slow, but right for any op, so it serves those that have no
# better rule. Call the op once for each example, and join the results with `mg.stack`.


# %%
def loop_rule(op, inputs, batched, attributes):
    # ---- Your code for step 1 begins.
    pairs = list(zip(inputs, batched, strict=True))
    size = inputs[batched.index(True)].shape.as_list()[0]
    examples = [[x[i] if is_batched else x for x, is_batched in pairs] for i in range(size)]
    return mg.stack([op(*example, **attributes) for example in examples])
    # ---- Your code ends.


# %%
SHAPES = "Write down each shape for one example, and then for the batch."
ERRORS = {ValueError: SHAPES, IndexError: SHAPES, mg.errors.InvalidArgumentError: SHAPES}


def check_rule(rule, name, examples, batched, hint, **attributes):
    """Compare a rule with minigraph's own `vmap`. An example is a shape, or makes a tensor."""
    op, counts = extend.find_op(name), []
    for size in (3, 5):  # With 3, the batch's axis can be mistaken for another without an error.
        inputs = [
            x([size] * is_batched) if callable(x) else lab.numbers(*[size] * is_batched, *x)
            for x, is_batched in zip(examples, batched, strict=True)
        ]
        axes = tuple(0 if is_batched else None for is_batched in batched)
        expected = mg.vmap(lambda *example: op(*example, **attributes), axes)(*inputs)
        what = f"For {name}{attributes or ''} of {[x.shape.as_list() for x in inputs]},"
        what += f" with batched={batched}, the result"
        try:
            got = rule(op, list(inputs), list(batched), given := dict(attributes))
        except Exception as error:
            error.add_note(f"{what} is this error. If it does not explain itself: {hint}")
            raise
        lab.compare(got, expected, what, hint)
        lab.require(given == attributes, "You have changed the caller's `attributes`. Copy them.")
        counts.append(len(lab.calls(rule, op, list(inputs), list(batched), dict(attributes))))
    is_loop = counts[0] < counts[1] and rule is not loop_rule
    lab.require(not is_loop, "That is right, but a larger batch takes more ops. Do without a loop.")


@lab.check(1, "the rule that always works", ERRORS)
def _():
    check_rule(loop_rule, "Sin", [[2]], [True], "The results go along a new axis 0.")
    hint = "Every example gets the whole of an input that is not batched."
    check_rule(loop_rule, "Subtract", [[3], [3]], [True, False], hint)
    check_rule(loop_rule, "Subtract", [[2], [2]], [True, True], "Example i gets row i of both.")
    hint = "The first input need not be batched. Which one tells you the number of examples?"
    check_rule(loop_rule, "MatMul", [[2, 3], [3, 4]], [False, True], hint)
    hint = "Pass the attributes on."
    check_rule(loop_rule, "MatMul", [[3, 3], [3, 3]], [True, False], hint, transpose_a=True)


# %% [markdown]
# ## Step 2. Elementwise ops
#
# An *elementwise* op, such as `Add` or `Sin`, computes each element on its own, and broadcasts its
# inputs. It seems that we could just call it on the batch. But broadcasting lines shapes up at
# their *ends*. Say that each example is a scalar, and we add a shared vector of shape `[3]`. For a
# batch of 3, that is `[3] + [3]`, which adds example 0 to element 0 and so on. It should give each
# example its own vector, `[3, 3]` in all.
#
# A tensor's *rank* is its number of axes. Before you call the op, reshape the batched inputs so
# that their axis 0 cannot meet any axis of an example. `mg.reshape` is as in NumPy, and
# `mg.expand_dims(x, axis)` inserts one axis of size 1.


# %%
def elementwise_rule(op, inputs, batched, attributes):
    # ---- Your code for step 2 begins.
    pairs = list(zip(inputs, batched, strict=True))
    rank = max(len(x.shape) - is_batched for x, is_batched in pairs)
    aligned = []
    for x, is_batched in pairs:
        while is_batched and len(x.shape) < rank + 1:
            x = mg.expand_dims(x, 1)
        aligned.append(x)
    return op(*aligned, **attributes)
    # ---- Your code ends.


# %%
@lab.check(2, "elementwise ops", ERRORS)
def _():
    check_rule(elementwise_rule, "Sin", [[2]], [True], "With one input, nothing broadcasts.")
    cases = [
        ([2, 3], [3], [True, False], "A shared input lines up at the end already."),
        ([], [3], [True, False], "The batch's axis has met an axis of the shared input."),
        ([3, 3], [3], [False, True], "Keep the batch's axis first, and the example's axes last."),
        ([], [3], [True, True], "Both are batched, but their examples differ in rank."),
        ([2, 3], [], [True, True], "More than one new axis may be needed."),
        ([4, 1], [2, 1, 3], [True, False], "Count the axes of an example, without the batch's."),
    ]
    for a, b, batched, hint in cases:
        check_rule(elementwise_rule, "Subtract", [a, b], batched, hint)
    hint = "An op may have any number of inputs, and attributes."

    @extend.define_op(lambda x, factor: x, extend.FLOAT, elementwise=True)
    def scaled(x, factor):
        return x * factor

    check_rule(elementwise_rule, "Scaled", [[4]], [True], hint, factor=0.5)
    examples = [lambda lead: lab.numbers(*lead) > 0, [3], [2, 3]]
    check_rule(elementwise_rule, "Select", examples, [True, False, True], hint)


# %% [markdown]
# ## Step 3. Reductions
#
# A *reduction*, such as `ReduceSum` or `ReduceMax`, has one input and two attributes. `axes` is a
# tuple of the axes to reduce, which may be negative, or None for all of them. `keepdims` says
# whether they stay, with size 1. The function that named those axes knew nothing of the batch.
#
# `attributes | {"axes": new}` is a copy of the dictionary with one entry changed. `new` must be a
# tuple too, not a list.


# %%
def reduction_rule(op, inputs, batched, attributes):
    # ---- Your code for step 3 begins.
    (x,) = inputs
    rank, axes = len(x.shape) - 1, attributes["axes"]
    moved = tuple(axis % rank + 1 for axis in (range(rank) if axes is None else axes))
    return op(x, **attributes | {"axes": moved})
    # ---- Your code ends.


# %%
@lab.check(3, "reductions", ERRORS)
def _():
    cases = [
        ("ReduceSum", (0,), False, "The example's axis 0 is not the batch's axis 0."),
        ("ReduceMax", (0, 2), False, "Call `op`, and move every axis."),
        ("ReduceSum", (1,), True, "Pass `keepdims` on."),
        ("ReduceSum", (-1,), False, "A negative axis counts from the end. Has the end moved?"),
        ("ReduceMean", None, False, "None means all axes of one example. Keep examples apart."),
        ("ReduceSum", (), False, "An empty tuple means no axes, which is not the same as None."),
    ]
    for name, axes, keepdims, hint in cases:
        check_rule(reduction_rule, name, [[3, 3, 3]], [True], hint, axes=axes, keepdims=keepdims)
    hint = "Examples may have any rank."
    check_rule(reduction_rule, "ReduceSum", [[4]], [True], hint, axes=None, keepdims=True)


# %% [markdown]
# ## Step 4. Ops that move elements
#
# `Transpose` has one input and the attribute `perm`: axis `k` of the output is axis `perm[k]` of
# the input. Its entries may be negative, and None means the axes in reverse order.
#
# `Reshape` has two inputs and no attributes. The second input is the new shape, a vector of
# integers, which is never batched. One of its entries may be -1, for "whatever is left".
# It is a tensor, so `+` would add to it. `mg.concat([a, b], 0)` joins two vectors, each of which
# may be a tensor or a list.


# %%
def transpose_rule(op, inputs, batched, attributes):
    # ---- Your code for step 4 begins.
    (x,) = inputs
    rank, perm = len(x.shape) - 1, attributes["perm"]
    perm = reversed(range(rank)) if perm is None else perm
    return op(x, perm=(0, *(axis % rank + 1 for axis in perm)))
    # ---- Your code ends.


def reshape_rule(op, inputs, batched, attributes):
    # ---- Your code for step 4 begins.
    x, shape = inputs
    return op(x, mg.concat([x.shape.as_list()[:1], shape], 0))
    # ---- Your code ends.


# %%
@lab.check(4, "ops that move elements", ERRORS)
def _():
    for shape, perm, hint in [
        ([3, 3], (1, 0), "The batch's axis stays first, and all others have new numbers."),
        ([2, 3, 4], (1, 2, 0), "The batch's axis stays first, and all others have new numbers."),
        ([2, 3, 4], (-1, 0, 1), "A negative axis counts from the end. Has the end moved?"),
        ([2, 3, 4], None, "None reverses the axes of one example, and not the batch's."),
    ]:
        check_rule(transpose_rule, "Transpose", [shape], [True], hint, perm=perm)
    for shape, hint in [
        ([3, 2], "The new shape is that of one example."),
        ([-1], "A shape can have only one -1, and the caller may have used it."),
    ]:
        examples = [[2, 3], lambda lead, shape=shape: mg.constant(shape)]
        check_rule(reshape_rule, "Reshape", examples, [True, False], hint)


# %% [markdown]
# ## Step 5. Looking up rows
#
# `Gather` has the inputs `table` and `indices`, and picks rows as NumPy's `table[indices]` does.
# The indices may have any shape, and are not negative. Its attribute `axis` is always 0 here, but
# you may call it with another: `mg.gather(table, indices, axis=1)` is `table[:, indices]`.
#
# There are three cases. If only the indices are batched, or only the table, one call will do. If
# both are, each example must pick from its own table. Think of laying all the tables end to end,
# as one long table: where has each example's row 0 gone? `mg.range(n)` is NumPy's `arange`.


# %%
def gather_rule(op, inputs, batched, attributes):
    # ---- Your code for step 5 begins.
    table, indices = inputs
    if not batched[0]:
        return mg.gather(table, indices)
    if not batched[1]:
        return mg.gather(table, indices, axis=1)
    size, rows, *row_shape = table.shape.as_list()
    starts = mg.reshape(mg.range(size) * rows, [size] + [1] * (len(indices.shape) - 1))
    return mg.gather(mg.reshape(table, [size * rows, *row_shape]), indices + starts)
    # ---- Your code ends.


# %%
@lab.check(5, "looking up rows", ERRORS)
def _():
    cases = [
        ([4, 2], [3], [False, True], "The indices' axes come first in the result, as they should."),
        ([4, 2], [3], [True, False], "Along which axis do a batched table's rows lie?"),
        ([4, 2], [], [True, True], "In the long table, how many rows come before example i's?"),
        ([4, 2], [3], [True, True], "Each example's shift must meet its own indices: see step 2."),
        ([4], [2, 3], [True, True], "The table and the indices may have any rank."),
        ([4, 2, 3], [2], [True, True], "The table and the indices may have any rank."),
    ]
    for table, shape, batched, hint in cases:

        def indices(lead, shape=shape):
            return mg.cast(lab.numbers(*lead, *shape, low=0, high=4), mg.int32)

        check_rule(gather_rule, "Gather", [table, indices], batched, hint, axis=0)


# %% [markdown]
# ## What you have built
#
# This transform puts your rules to work. It lets the function run on the first example, so that
# every shape is as the function expects, and keeps the whole batch beside each batched tensor.
#
# A gradient is made of ops too. So `vmap` of `grad` gives each example's own gradient, where
# training on a batch gives only their sum.


# %%
class Batching(extend.Transform):
    def __init__(self):
        self.batches, self.looped = {}, set()

    def apply(self, op, inputs, attributes, name):
        output = op(*inputs, name=name, **attributes)
        batched = [x in self.batches for x in inputs]
        if any(batched):
            rule = rule_for(op, attributes)
            whole = [self.batches.get(x, x) for x in inputs]
            self.batches[output] = rule(op, whole, batched, attributes)
            self.looped |= {op.name} if rule is loop_rule else set()
        return output


def rule_for(op, attributes):
    if op.elementwise:
        return elementwise_rule
    if op.name in ("ReduceSum", "ReduceMean", "ReduceMax"):
        return reduction_rule
    if op.name == "Gather" and attributes["axis"] == 0:
        return gather_rule
    return {"Transpose": transpose_rule, "Reshape": reshape_rule}.get(op.name, loop_rule)


def vmap(function):
    def on_batches(*batches):
        batching, firsts = Batching(), [batch[0] for batch in batches]
        batching.batches.update(zip(firsts, batches, strict=True))
        with extend.transforming(batching):
            result = function(*firsts)
        print("Ops that needed the loop:", sorted(batching.looped))
        return batching.batches[result]

    return on_batches


if lab.finish():
    with mg.eager_mode():
        weights, images, labels = lab.numbers(3, 4), lab.numbers(6, 2, 2), mg.range(6) % 3

        def loss(weights, image, label):  # For one example.
            logits = mg.reduce_sum(weights * mg.reshape(image.T, [-1]), -1)
            return mg.log(mg.reduce_sum(mg.exp(logits))) - mg.gather(logits, label)

        def gradient_length(image, label):
            return mg.sqrt(mg.reduce_sum(mg.square(mg.grad(loss)(weights, image, label))))

        for function in (lambda image, label: loss(weights, image, label), gradient_length):
            print("By vmap:  ", vmap(function)(images, labels).numpy().round(3))
            print("By a loop:", np.float32(list(map(function, images, labels))).round(3))

# %% [markdown] **Going further.** Write rules for the ops that still needed the loop, and one for
# `MatMul`. Then compare `minigraph/transforms/batching_rules.py`. What should `vmap` do with a
# branch, when the examples disagree on which way to go?
