# %% [markdown]
# # Lab 1. A backward pass
#
# Training a network means nudging each weight so that one number, the *loss*, falls. For that we
# need the derivative of the loss with respect to every weight. The *backward pass* finds all of
# them in one sweep. You will write one, and train a network with it.
#
# A *tensor* is minigraph's array, and an *op* is one operation on tensors, such as `x * y` or
# `mg.tanh(x)`. The *gradient of* a tensor is a second tensor of the same shape. Each of its
# elements says how fast the loss changes with the matching element of the first.
#
# **You need:** NumPy's broadcasting, and the chain rule. Lessons 1 and 4, in `examples/lessons/`.
# In the manual, `docs/tensors.md`.
#
# **How to work:** replace each `raise NotImplementedError` with your code, and run the file, or in
# a notebook the cell and the check below it. Compute with minigraph's ops, not NumPy's. Tensors
# have NumPy's operators, and `x.shape.as_list()` gives a shape as a list of integers.

# %%
import numpy as np

import minigraph as mg
from minigraph import extend
from minigraph.testing import Lab

lab = Lab(steps=5)

# %% [markdown]
# ## Step 1. One op at a time
#
# Suppose that `output = sin(x)`, and that we already know `grad`, the gradient of `output`. The
# chain rule gives the gradient of `x`: it is `grad * cos(x)`. A function that does this for one
# op is the op's *gradient rule*. It gets `grad`, the op's output and the op's inputs, and returns a
# list with one gradient for each input.
#
# Four rules are given. Write the other five. For now, all the tensors have one shape.


# %%
def sin_rule(grad, output, x):
    return [grad * mg.cos(x)]


def negative_rule(grad, output, x):
    return [-grad]


def add_rule(grad, output, x, y):
    return [grad, grad]


def subtract_rule(grad, output, x, y):
    return [grad, -grad]


def exp_rule(grad, output, x):
    # ---- Your code for step 1 begins.
    return [grad * output]
    # ---- Your code ends.


def log_rule(grad, output, x):
    # ---- Your code for step 1 begins.
    return [grad / x]
    # ---- Your code ends.


def tanh_rule(grad, output, x):
    # ---- Your code for step 1 begins.
    return [grad * (1 - output * output)]
    # ---- Your code ends.


def multiply_rule(grad, output, x, y):
    # ---- Your code for step 1 begins.
    return [grad * y, grad * x]
    # ---- Your code ends.


def divide_rule(grad, output, x, y):
    """For `output = x / y`."""
    # ---- Your code for step 1 begins.
    return [grad / y, -grad * output / y]
    # ---- Your code ends.


# %%
def check_rule(rule, op, inputs, hint, **attributes):
    """Compare a rule with minigraph's own backward pass."""
    output, pull_back = mg.vjp(op, *inputs)
    grad = lab.numbers(*output.shape.as_list())
    expected, without_grad = pull_back(grad), pull_back(mg.ones_like(grad))
    got = lab.in_both_modes(lambda *tensors: rule(*tensors, **attributes), grad, output, *inputs)
    for n, answer in enumerate(lab.unpack(got, len(inputs), rule.__name__)):
        mistakes = {
            "You have left out `grad`, which the chain rule needs.": without_grad[n],
            "That one belongs to the other input.": expected[n - 1],
        }
        what = f"{rule.__name__}{attributes or ''}: the gradient of input {n}"
        lab.compare(answer, expected[n], what, hint, mistakes)


@lab.check(1, "one op at a time")
def _():
    x, y = lab.numbers(2, 3, low=0.3), lab.numbers(2, 3, low=0.3)
    hint = "Differentiate on paper, and mind which is the op's input and which its output."
    for rule, op in [(exp_rule, mg.exp), (log_rule, mg.log), (tanh_rule, mg.tanh)]:
        check_rule(rule, op, [x], hint)
    hint = "Differentiate with respect to one input, while the other is held fixed."
    for rule, op in [(multiply_rule, mg.multiply), (divide_rule, mg.divide)]:
        check_rule(rule, op, [x, y], hint)


# %% [markdown]
# ## Step 2. Undo broadcasting
#
# Add a bias of shape `[3]` to a matrix of shape `[5, 3]`, and each element of the bias is used five
# times. `add_rule` then returns a gradient of shape `[5, 3]` for it, with one entry for each use.
# When a number is used several times, its effects on the loss add up.
#
# Write `unbroadcast`, which turns such a gradient into one of the input's own `shape`. Broadcasting
# does two things, and both must be undone: it puts new axes in front, and it stretches axes of
# size 1. `mg.reduce_sum(x, axis, keepdims)` is NumPy's `sum`, and `mg.reshape` is its `reshape`.


# %%
def unbroadcast(grad, shape):
    """`shape` is a list of integers, which broadcasts to the shape of `grad`."""
    # ---- Your code for step 2 begins.
    while len(grad.shape) > len(shape):
        grad = mg.reduce_sum(grad, 0)
    for axis, size in enumerate(shape):
        if size == 1:
            grad = mg.reduce_sum(grad, axis, keepdims=True)
    return grad
    # ---- Your code ends.


# %%
@lab.check(2, "undo broadcasting")
def _():
    cases = [
        ([2, 3], [2, 3], "Nothing was broadcast, so nothing should change."),
        ([3], [5, 3], "Broadcasting put a new axis in front."),
        ([3], [3, 3], "Shapes are lined up at their ends, so the new axis is the first."),
        ([], [2, 3], "A scalar was used at every place. There may be several new axes."),
        ([4, 1], [4, 3], "An axis of size 1 was stretched. It must stay, with size 1."),
        ([3, 1, 1], [2, 3, 4, 5], "Here are both kinds. Axes get new numbers when one goes."),
    ]
    for shape, full, hint in cases:
        grad = lab.numbers(*full)
        _, pull_back = mg.vjp(lambda x, full=full: mg.broadcast_to(x, full), mg.zeros(shape))
        (expected,) = pull_back(grad)
        mean = expected * float(np.prod(shape) / np.prod(full))
        mistakes = {"That is the mean of the uses, but their effects add up.": mean}
        got = lab.in_both_modes(lambda grad, shape=shape: unbroadcast(grad, shape), grad)
        lab.compare(got, expected, f"From {full} to {shape}, the result", hint, mistakes)


# %% [markdown]
# ## Step 3. Ops that mix elements
#
# In a matrix product `output = a @ b`, each element is a sum:
#
#     output[i, k] = sum over j of a[i, j] * b[j, k]
#
# So `a[i, j]` affects a whole row of the output. Add up its effects on paper, and you will find
# another matrix product. Do the same for `b`. `x.T` is the transpose of `x`.
#
# A sum has *attributes*: settings that are not tensors. `axes` is a tuple of the axes to add along,
# which may be negative, or None for all. With `keepdims` those axes stay, with size 1. Each element
# of `x` goes into just one element of the output, with a slope of 1.
# `mg.broadcast_to(x, shape)` is NumPy's function of that name.


# %%
def matmul_rule(grad, output, a, b):
    # ---- Your code for step 3 begins.
    return [grad @ b.T, a.T @ grad]
    # ---- Your code ends.


def sum_rule(grad, output, x, axes, keepdims):
    # ---- Your code for step 3 begins.
    shape = x.shape.as_list()
    kept = list(shape)
    for axis in range(len(shape)) if axes is None else axes:
        kept[axis] = 1
    return [mg.broadcast_to(mg.reshape(grad, kept), shape)]
    # ---- Your code ends.


# %%
@lab.check(3, "ops that mix elements", {ValueError: "Write down the shape of each tensor there."})
def _():
    hint = "If a is [2, 3] and b is [3, 4], only one product of your tensors has a's shape."
    for rows, inner, columns in [(3, 3, 3), (2, 3, 4)]:
        inputs = [lab.numbers(rows, inner), lab.numbers(inner, columns)]
        check_rule(matmul_rule, mg.matmul, inputs, hint)
    hint = "The result has the shape of x. Before you broadcast, put back the axes that are gone."
    for shape, choices in [([3, 3, 3], [(0,), (1,)]), ([2, 3, 4], [None, (-1,), (0, 2)])]:
        for axes in choices:
            for keepdims in (True, False):

                def total(x, axes=axes, keepdims=keepdims):
                    return mg.reduce_sum(x, axes, keepdims)

                x = lab.numbers(*shape)
                check_rule(sum_rule, total, [x], hint, axes=axes, keepdims=keepdims)


# %% [markdown]
# ## Step 4. The backward pass
#
# A *tape* is a list of the ops that a program called, in order. `Tape` below makes one. Each entry
# is a `call`, with the tensors `call.inputs` and `call.output`. `apply_rule(call, grad)` finds the
# call's rule, applies it, and undoes broadcasting: it returns one gradient for each input.
#
# Write `backward`. Keep a dictionary from tensors to their gradients so far. At first you know only
# that of the loss itself. Then visit the calls, in an order in which the gradient of each output is
# complete by the time that you need it. Three things need care:
#
# - A tensor may be an input of several calls, or twice an input of one.
# - The tape may hold calls that the loss does not depend on.
# - A source that the loss does not depend on has a gradient of zeros: see `mg.zeros_like`.


# %%
class Tape(extend.Transform):
    """Within `with extend.transforming(tape):`, minigraph hands every op to `apply`."""

    def __init__(self):
        self.calls = []

    def apply(self, op, inputs, attributes, name):
        output = op(*inputs, name=name, **attributes)
        self.calls.append(extend.Call(op, inputs, attributes, [output]))
        return output


def apply_rule(call, grad):
    rules = {
        "Sin": sin_rule, "Negative": negative_rule, "Add": add_rule, "Subtract": subtract_rule,
        "Exp": exp_rule, "Log": log_rule, "Tanh": tanh_rule, "Multiply": multiply_rule,
        "Divide": divide_rule, "MatMul": matmul_rule, "ReduceSum": sum_rule,
    }  # fmt: skip
    if call.op.name not in rules:
        raise LookupError(f"the op {call.op.name} has no rule; there are rules for {list(rules)}")
    grads = rules[call.op.name](grad, call.output, *call.inputs, **call.attributes)
    return [unbroadcast(g, x.shape.as_list()) for g, x in zip(grads, call.inputs, strict=True)]


def backward(calls, loss, sources):
    """Return a list with the gradient of each tensor in `sources`. `loss` is a scalar."""
    # ---- Your code for step 4 begins.
    grads = {loss: mg.ones_like(loss)}
    for call in reversed(calls):
        if call.output in grads:
            for x, part in zip(call.inputs, apply_rule(call, grads[call.output]), strict=True):
                grads[x] = grads[x] + part if x in grads else part
    return [grads[x] if x in grads else mg.zeros_like(x) for x in sources]
    # ---- Your code ends.


def gradients(function, *inputs):
    """Return the gradient of each input, where the loss is `function(*inputs)`."""
    with extend.transforming(Tape()) as tape:
        loss = function(*inputs)
    return backward(tape.calls, loss, inputs)


# %%
@lab.check(4, "the backward pass", {KeyError: "A tensor has no gradient until one reaches it."})
def _():
    def reused(x, y):
        hidden = mg.tanh(x * y)
        return mg.exp(hidden) * mg.sin(hidden) + hidden

    cases = [
        (lambda x, y: x - y, "How fast does the loss change with the loss itself?"),
        (lambda x, y: mg.sin(mg.exp(x) / y), "Which call's output has a known gradient first?"),
        (
            lambda x, y: x * y + mg.sin(x),
            "Here x is used by two calls, and each use has an effect.",
        ),
        (lambda x, y: x * x - y, "Here one call has x as both of its inputs."),
        (reused, "A value on the way is used three times. Pass its gradient on once, when whole."),
        (lambda x, y: [x * y, mg.exp(x)][0], "The tape's last call does not lead to the loss."),
        (lambda x, y: mg.sin(x), "The loss does not depend on y."),
    ]
    for function, hint in cases:
        inputs = lab.numbers(low=0.5), lab.numbers(low=0.5)
        got = lab.in_both_modes(lambda *xs, f=function: gradients(f, *xs), *inputs)
        expected = mg.grad(function, (0, 1))(*inputs)
        for name, a, b in zip("xy", lab.unpack(got, 2, "backward"), expected, strict=True):
            lab.compare(a, b, f"The gradient of {name}", hint)
    _, unused = gradients(lambda x, y: mg.reduce_sum(x), lab.numbers(2), lab.numbers(2, 3))
    lab.compare(unused, np.zeros((2, 3)), "An unused source's gradient", "Zeros have a shape too.")


# %% [markdown]
# ## Step 5. Train a network
#
# A classifier gives each example a row of scores, called *logits*, one for each class. They become
# probabilities by `exp(logits) / sum(exp(logits))`, within each row. `labels` has the same shape,
# with a 1 at the right class and 0 elsewhere. The *cross-entropy* loss is minus the logarithm of
# the right class's probability, averaged over the examples. Write it, with only those ops that
# have a rule.
#
# Then write one step of *gradient descent*: move each weight by `rate` times its gradient, in the
# direction in which the loss falls. Use `gradients`, from above.


# %%
def cross_entropy(logits, labels):
    """Both are `[examples, classes]`. Return a scalar."""
    # ---- Your code for step 5 begins.
    powers = mg.exp(logits)
    probabilities = powers / mg.reduce_sum(powers, 1, keepdims=True)
    return -mg.reduce_sum(labels * mg.log(probabilities)) / logits.shape.as_list()[0]
    # ---- Your code ends.


def descend(loss_function, weights, rate):
    """Return a list of new weights, for which `loss_function(*weights)` is lower."""
    # ---- Your code for step 5 begins.
    grads = gradients(loss_function, *weights)
    return [weight - rate * grad for weight, grad in zip(weights, grads, strict=True)]
    # ---- Your code ends.


# %%
ERRORS = {
    LookupError: "Spell that op with others. A mean is a sum too.",
    ValueError: "Each row has a sum of its own. Mind `keepdims`, and the axis.",
}


@lab.check(5, "train a network", ERRORS)
def _():
    for classes in ([0, 2, 1], [2, 0, 0, 1, 2]):
        logits, labels = lab.numbers(len(classes), 3), mg.one_hot(classes, 3)
        expected = mg.losses.softmax_cross_entropy(labels, logits)
        mistakes = {
            "That is the sum over the examples, not their mean.": expected * len(classes),
            "You have averaged over the classes as well.": expected / 3,
        }
        hint = "Does each row of your probabilities add up to 1? Mind `keepdims`, and the minus."
        lab.compare(cross_entropy(logits, labels), expected, "The loss", hint, mistakes)
        gradients(cross_entropy, logits, labels)  # Every op on the way needs a rule.

    def bowl(x, y):
        return mg.reduce_sum(x * x) + mg.reduce_sum(y * y)

    for rate, share in [(0.25, 0.5), (0.1, 0.8)]:
        old = [lab.numbers(2), lab.numbers(2, 3)]
        new = lab.unpack(descend(bowl, old, rate), 2, "descend")
        for before, after in zip(old, new, strict=True):
            mistakes = {
                "That is uphill: a gradient points to where the loss rises.": before * (2 - share),
                "`rate` sets the length of the step.": -before,
            }
            hint = "Start from the old weight."
            lab.compare(after, before * share, "A new weight", hint, mistakes)


# %% [markdown]
# ## What you have built
#
# This network learns whether a point's two coordinates have the same sign. No straight line
# divides those classes, so it needs its hidden layer, and the gradients that you send through it.

# %%
if lab.finish():
    with mg.eager_mode():
        points = lab.numbers(200, 2)
        classes = mg.cast(points[:, 0] * points[:, 1] > 0, mg.int64)
        labels = mg.one_hot(classes, 2)
        weights = [lab.numbers(2, 8), lab.numbers(8), lab.numbers(8, 2) / 4]

        def network(first, bias, second):
            return mg.tanh(points @ first + bias) @ second

        for step in range(301):
            if step % 100 == 0:
                right = mg.argmax(network(*weights), 1).numpy() == classes.numpy()
                print(f"After {step} steps, {right.mean():.0%} of the points are classed rightly.")
            weights = descend(lambda *w: cross_entropy(network(*w), labels), weights, 0.5)

# %% [markdown]
# **Going further.** Your `cross_entropy` overflows for a logit of 100: how would you mend that?
# Your `backward` also computes the gradients of `points` and `labels`, which nobody asked for.
# See how `minigraph/transforms/backward.py` avoids that work.
