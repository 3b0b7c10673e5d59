# %% [markdown]
# # Lab 5. Forward mode as a transform
#
# Move the input `x` of a program a little, along some direction `dx`. Every value that the program
# computes then moves too, and the rate at which it does is called its *tangent*. *Forward-mode
# differentiation* computes each tangent right beside its value, from the first op to the last.
# So it needs no tape. One backward pass gives the slopes of one output for all the inputs; one
# forward pass gives those of all the outputs for one direction.
#
# A *transform* is an object that minigraph calls in place of each op. You will write forward mode
# as one. It will work eagerly and in graphs, through loops, and on itself.
#
# **You need:** the chain rule and the product rule. Lab 1. In the manual, "A transform" in
# `docs/extending.md`, and "Derivatives" in `docs/transforms.md`.
#
# **How to work:** replace each `raise NotImplementedError` with your code, and run the file, or in
# a notebook the cell and the check below it. Compute with minigraph's ops, and leave its own `jvp`,
# `grad` and `jacobian` to the checks.

# %%
import minigraph as mg
from minigraph import extend
from minigraph.testing import Lab

lab = Lab(steps=5)

# %% [markdown]
# ## Step 1. Rules for single ops
#
# If `y = sin(x)`, and `x` has the tangent `dx`, then `y` has the tangent `cos(x) * dx`. A *tangent
# rule* gets the op's output, then its inputs, then their tangents, and returns the tangent of the
# output. With two inputs, both move at once, and their effects add up. Write the missing rules.


# %%
def sin_rule(y, x, dx):
    return mg.cos(x) * dx


def exp_rule(y, x, dx):
    # ---- Your code for step 1 begins.
    return y * dx
    # ---- Your code ends.


def sqrt_rule(y, x, dx):
    # ---- Your code for step 1 begins.
    return dx / (2 * y)
    # ---- Your code ends.


def tanh_rule(y, x, dx):
    # ---- Your code for step 1 begins.
    return (1 - y * y) * dx
    # ---- Your code ends.


def divide_rule(y, a, b, da, db):
    """For `y = a / b`."""
    # ---- Your code for step 1 begins.
    return (da - y * db) / b
    # ---- Your code ends.


# %%
def check_rule(name, function, inputs, rule, hint):
    """Compare `rule(inputs, tangents)` with minigraph's own forward mode."""
    tangents, count = [lab.numbers(*x.shape.as_list()) for x in inputs], len(inputs)
    got = lab.in_both_modes(lambda *both: rule(both[:count], both[count:]), *inputs, *tangents)

    def tangent_for(tangents):
        return mg.jvp(function, tuple(inputs), tuple(tangents))[1]

    slope = tangent_for(map(mg.ones_like, inputs))
    mistakes = {"That is the slope alone. How fast does the input move?": slope}
    for n in range(count) if count > 1 else ():
        without = [mg.zeros_like(x) if k == n else x for k, x in enumerate(tangents)]
        mistakes[f"The effect of input {n} is missing."] = tangent_for(without)
    lab.compare(got, tangent_for(tangents), f"For {name}, the tangent", hint, mistakes)


@lab.check(1, "rules for single ops")
def _():
    hint = "Differentiate on paper, and mind which is the op's input and which its output."
    rules = {mg.exp: exp_rule, mg.sqrt: sqrt_rule, mg.tanh: tanh_rule, mg.divide: divide_rule}
    for op, rule in rules.items():
        inputs = [lab.numbers(2, 3, low=0.3) for _ in range(2 if op is mg.divide else 1)]

        def apply(inputs, tangents, op=op, rule=rule):
            return rule(op(*inputs), *inputs, *tangents)

        check_rule(rule.__name__, op, inputs, apply, hint)


# %% [markdown]
# ## Step 2. Rules for whole families
#
# Most ops need no rule of their own. An op is *linear* if `op(a + b) = op(a) + op(b)` and
# `op(c * a) = c * op(a)`. Sums, transposes and reshapes are linear, and so is `Add`, in its two
# inputs together. Expand `op(x + h * dx)`, and see what multiplies the small step `h`.
#
# An op of two inputs is *bilinear* if it is linear in each while the other is held fixed. Every
# kind of product is: of numbers, of matrices, and a convolution too. Expand
# `op(a + h * da, b + h * db)` in the same way.
#
# Call an op as `op(*inputs, **attributes)`. *Attributes* are its settings, such as the axes of a
# sum. Some inputs are integers, such as the new shape in a reshape. Those cannot move a little, so
# they have no tangent: their entry in `tangents` is None.


# %%
def linear_rule(op, inputs, tangents, attributes):
    # ---- Your code for step 2 begins.
    pairs = zip(inputs, tangents, strict=True)
    return op(*[x if dx is None else dx for x, dx in pairs], **attributes)
    # ---- Your code ends.


def bilinear_rule(op, inputs, tangents, attributes):
    # ---- Your code for step 2 begins.
    (a, b), (da, db) = inputs, tangents
    return op(da, b, **attributes) + op(a, db, **attributes)
    # ---- Your code ends.


# %%
ADVICE = "Pass the attributes on, and where a tangent is None, the op still needs that input."


@lab.check(2, "rules for whole families", {TypeError: ADVICE, ValueError: ADVICE})
def _():
    order = "The order of the inputs matters, and so do the attributes."
    cases = [
        (linear_rule, "Subtract", [[3], [3]], [], {}, "What is op(x + h * dx) - op(x)?"),
        (linear_rule, "ReduceSum", [[2, 3]], [], {"axes": (1,), "keepdims": True}, ADVICE),
        (linear_rule, "Reshape", [[2, 3]], [[3, 2]], {}, ADVICE),
        (bilinear_rule, "Multiply", [[3], [3]], [], {}, "Let one input move at a time."),
        (bilinear_rule, "MatMul", [[3, 3], [3, 3]], [], {}, f"Call `op`. {order}"),
        (bilinear_rule, "MatMul", [[3, 3], [3, 3]], [], {"transpose_b": True}, order),
    ]
    for rule, name, shapes, integers, attributes, hint in cases:
        op = extend.find_op(name)

        def function(*inputs, op=op, integers=integers, attributes=attributes):
            return op(*inputs, *integers, **attributes)

        def apply(inputs, tangents, rule=rule, op=op, integers=integers, attributes=attributes):
            inputs = [*inputs, *map(mg.constant, integers)]
            return rule(op, inputs, [*tangents, *[None] * len(integers)], attributes)

        check_rule(name, function, [lab.numbers(*shape) for shape in shapes], apply, hint)


# %% [markdown]
# ## Step 3. The transform
#
# Within `with extend.transforming(forward):`, every op that the program calls goes to
# `forward.apply` instead, and the program gets whatever that returns. The ops that `apply` itself
# calls do not come back to it.
#
# `Tagging` is a transform that keeps a second tensor, a *tag*, beside a tensor. Our tags are the
# tangents. `self.tags` is a dictionary from tensors to their tags. `self.tag(x)` looks one up, and
# gives zeros if there is none. `Tagging` also carries them through branches and loops for you.
#
# Write `apply`. Run the op, tag its output with the help of `tangent_of`, and return the output.
# Only floats have tangents: see `x.dtype.is_floating`. If no input has a tag, the output does not
# move, so it needs no tag and the op needs no rule. Every op in this lab has one output.


# %%
LINEAR = {
    "Identity", "Add", "Subtract", "Negative", "ReduceSum", "ReduceMean", "Reshape", "Transpose",
    "BroadcastTo", "ExpandDims", "StridedSlice", "Gather", "Stack", "Concat",
}  # fmt: skip
BILINEAR = {"Multiply", "MatMul", "Conv2D"}


def tangent_of(op, output, inputs, tangents, attributes):
    """Find the op's rule, and return the tangent of `output`."""
    rules = {
        "Sin": sin_rule,
        "Exp": exp_rule,
        "Sqrt": sqrt_rule,
        "Tanh": tanh_rule,
        "Divide": divide_rule,
        "Cos": lambda y, x, dx: -mg.sin(x) * dx,
        "Square": lambda y, x, dx: 2 * x * dx,
        "Reciprocal": lambda y, x, dx: -y * y * dx,
        "Rsqrt": lambda y, x, dx: -y / (2 * x) * dx,
        "Pow": lambda y, x, n, dx, dn: n * x ** (n - 1) * dx,  # For a fixed exponent only.
        "FillLike": lambda y, x, dx: mg.zeros_like(y),  # As in `mg.zeros_like(x)`.
    }
    if op.name in LINEAR:
        return linear_rule(op, inputs, tangents, attributes)
    if op.name in BILINEAR:
        return bilinear_rule(op, inputs, tangents, attributes)
    if op.name not in rules:
        raise LookupError(f"the op {op.name} has no tangent rule")
    return rules[op.name](output, *inputs, *tangents)


class Forward(extend.Tagging):
    def apply(self, op, inputs, attributes, name):
        # ---- Your code for step 3 begins.
        output = op(*inputs, name=name, **attributes)
        if output.dtype.is_floating and any(x in self.tags for x in inputs):
            tangents = [self.tag(x) if x.dtype.is_floating else None for x in inputs]
            self.tags[output] = tangent_of(op, output, inputs, tangents, attributes)
        return output
        # ---- Your code ends.


# %%
ERRORS = {KeyError: "Not every input has a tag.", LookupError: "Does that output need a tag?"}


@lab.check(3, "the transform", ERRORS)
def _():
    fixed = lab.numbers(2, 3, low=0.5).numpy()
    cases = [
        (mg.sin, "Put the output's tangent in `self.tags`."),
        (lambda x: mg.tanh(x * fixed + 1), "A float without a tag has a tangent of zeros."),
        (lambda x: mg.gather(x, [1, 1, 0]), "An integer's entry in `tangents` must be None."),
        (lambda x: mg.reduce_sum(x, 0) / 3, "Pass the attributes on."),
        (lambda x: x * mg.log(fixed), "Log has no rule, but its input does not move."),
        (lambda x: x * mg.cast(x > 0, mg.float32), "A comparison gives no floats."),
    ]
    for function, hint in cases:

        def run(x, dx, function=function):
            with extend.transforming(Forward()) as forward:
                forward.tags[x] = dx
                y = function(x)
            lab.require(isinstance(y, mg.Tensor), "`apply` must return the op's output, alone.")
            return y, forward.tag(y)

        x, dx = lab.numbers(2, 3), lab.numbers(2, 3)
        (y, dy), expected = lab.in_both_modes(run, x, dx), mg.jvp(function, (x,), (dx,))
        lab.compare(y, expected[0], "The output", "The program must get the op's own output.")
        lab.compare(dy, expected[1], "The tangent", hint)


# %% [markdown]
# ## Step 4. A function transform
#
# Wrap that up as `jvp`, which runs `function(x)` and also returns the result's tangent. The name
# stands for *Jacobian-vector product*, and step 5 shows why.
#
# Transforms stack: the ops that one calls go to the one that was entered before it. So a `jvp`
# inside a `jvp` gives a second derivative, provided that the two never mix up their tangents.
# There is a trap. In `jvp(lambda y: x * y, x, dx)`, the one tensor `x` is both the argument, which
# moves, and a constant that the function happens to use, which does not. `mg.identity(x)` returns a
# new tensor with the same value.


# %%
def jvp(function, x, dx):
    """Return `function(x)`, and its tangent when `x` has the tangent `dx`."""
    # ---- Your code for step 4 begins.
    argument, forward = mg.identity(x), Forward()
    forward.tags[argument] = dx
    with extend.transforming(forward):
        y = function(argument)
    return y, forward.tag(y)
    # ---- Your code ends.


def derivative(function):
    return lambda x: jvp(function, x, mg.ones_like(x))[1]


# %%
@lab.check(4, "a function transform", {KeyError: "A result that does not depend on x has no tag."})
def _():
    def looped(x):
        return mg.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, mg.sin(y) * x), [0, x])[1]

    def wavy(x):
        return mg.tanh(x) * mg.exp(x) / mg.sqrt(x)

    x, dx = lab.numbers(low=0.5), lab.numbers()
    for function in (wavy, looped, lambda x: mg.constant(5.0)):
        got = lab.in_both_modes(lambda x, dx, f=function: jvp(f, x, dx), x, dx)
        (y, dy), expected = lab.unpack(got, 2, "jvp"), mg.jvp(function, (x,), (dx,))
        lab.compare(y, expected[0], "The result", "Return the result first, and then its tangent.")
        hint = "Tag the very tensor that the function gets, and call it under the transform."
        lab.compare(dy, expected[1], "The tangent", hint)
    got = lab.in_both_modes(derivative(derivative(wavy)), x)
    hint = "Each call of `jvp` needs a transform of its own."
    lab.compare(got, mg.grad(mg.grad(wavy))(x), "A second derivative", hint)
    hint = "The function's own use of x has moved too. Give the function a tensor of its own."
    lab.compare(derivative(lambda y: x * y)(x), x, "The slope of x * y in y, at y = x,", hint)
    got = derivative(lambda x: x * derivative(lambda y: x + y)(x))(x)
    hint = "The inner `jvp` sees the outer one's tags. Each call needs a transform of its own."
    lab.compare(got, 1, "The slope in x of x * (the slope of x + y in y)", hint)


# %% [markdown]
# ## Step 5. The Jacobian
#
# For a function from a vector of `n` numbers to one of `m`, the *Jacobian* is the `[m, n]` matrix
# of all slopes: `J[i, j]` says how fast output `i` moves with input `j`. What `jvp` gives is
# `J @ dx`. Choose directions that reveal `J`, with as few calls as you can.
#
# `mg.eye(n)` is the identity matrix, `mg.stack(tensors, axis)` is NumPy's `stack`, and
# `x.shape.as_list()` gives a shape as a list of integers.


# %%
def jacobian(function, x):
    # ---- Your code for step 5 begins.
    (n,) = x.shape.as_list()
    return mg.stack([jvp(function, x, mg.eye(n)[j])[1] for j in range(n)], axis=1)
    # ---- Your code ends.


# %%
@lab.check(5, "the Jacobian")
def _():
    for outputs, inputs in [(3, 3), (5, 2)]:
        matrix, x, calls = lab.numbers(outputs, inputs).numpy(), lab.numbers(inputs), []

        def function(x, matrix=matrix, calls=calls):
            calls.append(x)
            return mg.tanh(mg.reduce_sum(x * matrix, 1))

        expected = mg.jacobian(function)(x)
        mistakes = {"That is the transpose. Is each tangent a row, or a column?": expected.T}
        got = lab.in_both_modes(lambda x, f=function: jacobian(f, x), x)
        lab.compare(got, expected, "The Jacobian", "Move just one input at a time.", mistakes)
        calls.clear()
        jacobian(function, x)
        problem = f"You call the function {len(calls)} times, for {inputs} inputs."
        lab.require(len(calls) <= inputs + 1, f"{problem} One call gives all the outputs' slopes.")


# %% [markdown]
# ## What you have built
#
# Newton's method solves `f(x) = 0` by pretending, again and again, that `f` is as straight as its
# Jacobian says. Here it finds where the circle of radius 2 meets the curve `y = exp(x)`. Once it is
# close, the number of right digits doubles at each step, but only if the slopes are right.

# %%
if lab.finish():
    with mg.eager_mode():

        def misfit(point):
            return mg.stack([mg.reduce_sum(point * point) - 4, point[1] - mg.exp(point[0])])

        point = mg.constant([2.0, 2.0])
        for _ in range(6):
            point -= mg.matrix_solve(jacobian(misfit, point), misfit(point)[:, None])[:, 0]
            print(f"At {point.numpy()}, the misfit is {mg.norm(misfit(point)):.1e}.")

# %% [markdown]
# **Going further.** A network has a million inputs to its loss, the weights, and one output. How
# many forward passes would its gradient take? minigraph's own `jvp` has no tangent rules at all:
# read how it manages, in `minigraph/transforms/derivatives.py`.
