# %% [markdown]
# # Lab 3. Batch norm and its updates
#
# A network trains on a *batch* of examples at a time, and describes each by some numbers, its
# *features*. *Batch normalization* is a layer that shifts and scales each feature so that, across
# the batch, it has a mean of 0 and a variance of 1. Deep networks train much more easily with it.
#
# When the trained network is used, which is called *inference*, there may be just one example, and
# so no batch to take a mean of. The layer therefore remembers the means and variances that it met
# in training. You will write the layer, derive its gradient, and see to it that it does remember.
#
# **You need:** mean and variance, and the chain rule as in lab 1. Lessons 2 and 3, in
# `examples/lessons/`. In the manual, "Variables" and "Layers" in `docs/variables-and-layers.md`,
# `docs/batch-norm.md`, and "Training" in `docs/optimizers.md`.
#
# **How to work:** replace each `raise NotImplementedError` with your code, and run the file, or in
# a notebook the cell and the check below it. Compute with minigraph's ops, such as
# `mg.reduce_mean(x, axes)`, `mg.square` and `mg.sqrt`, and leave its own batch norm and `moments`
# to the checks.

# %%
import numpy as np

import minigraph as mg
from minigraph.testing import Lab

lab = Lab(steps=6)
EPSILON = 1e-3

# %% [markdown]
# ## Step 1. The statistics of a batch
#
# The features lie along the last axis. A batch of vectors is `[examples, features]`, and a batch of
# images is `[examples, height, width, features]`, where every pixel counts as a sample. Compute one
# mean and one variance for each feature. The variance is the mean squared distance from the mean.


# %%
def batch_statistics(x):
    """Return the mean and the variance, each of shape `[features]`. `x` has `len(x.shape)` axes."""
    # ---- Your code for step 1 begins.
    axes = list(range(len(x.shape) - 1))
    mean = mg.reduce_mean(x, axes)
    return mean, mg.reduce_mean(mg.square(x - mean), axes)
    # ---- Your code ends.


# %%
@lab.check(1, "the statistics of a batch")
def _():
    cases = [
        (lab.numbers(4, 4), "Average across the examples, so that the features stay apart."),
        (lab.numbers(2, 3, 4, 5), "For images, average along every axis but the last."),
        (lab.numbers(8, 2) + 1000, "float32 has 7 digits: subtract first, and square afterwards."),
    ]
    for x, hint in cases:
        rows = x.numpy().reshape(-1, x.shape.as_list()[-1]).astype(np.float64)
        mean, variance = lab.unpack(lab.in_both_modes(batch_statistics, x), 2, "batch_statistics")
        lab.compare(mean, rows.mean(0), "The mean", hint)
        mistakes = {
            "That is the standard deviation, the variance's square root.": rows.std(0),
            "Divide by the number of samples, not by one less.": rows.var(0, ddof=1),
        }
        lab.compare(variance, rows.var(0), "The variance", hint, mistakes)


# %% [markdown]
# ## Step 2. Normalize
#
# Shift and scale `x` so that data with this mean and variance would get a mean of 0 and a variance
# of 1. A feature may be constant, so first add `EPSILON` to the variance, lest you divide by zero.
#
# 0 and 1 may not be what the next layer needs. So then multiply by `gamma`, and lastly add `beta`.
# These two are weights, which training adjusts.


# %%
def normalize(x, mean, variance, gamma, beta):
    # ---- Your code for step 2 begins.
    return (x - mean) / mg.sqrt(variance + EPSILON) * gamma + beta
    # ---- Your code ends.


# %%
def built_in(x, mean, variance, gamma, beta):
    return mg.nn.batch_normalization(x, mean, variance, beta, gamma, EPSILON)


@lab.check(2, "normalize")
def _():
    x, mean, ones, zeros = lab.numbers(4, 3), lab.numbers(3), mg.ones([3]), mg.zeros([3])
    wide, gamma, beta = lab.numbers(3, low=50, high=90), lab.numbers(3), lab.numbers(3)
    cases = [
        (wide, ones, zeros, "Scaling data by c scales its variance by c squared."),
        (zeros, ones, zeros, "The variance is 0 here. Add EPSILON to it before anything else."),
        (wide / 100, gamma, beta, "Normalize first, then apply gamma, and beta last."),
    ]
    for *rest, hint in cases:
        got = lab.in_both_modes(normalize, x, mean, *rest)
        lab.compare(got, built_in(x, mean, *rest), "The result", hint)


# %% [markdown]
# ## Step 3. The gradient, by hand
#
# minigraph can differentiate what you have written, op by op. But frameworks give batch norm a
# gradient of its own, which is shorter and needs less memory. Derive it. For one feature, in a
# batch of `n` examples, and with no `gamma` or `beta`:
#
#     deviation = sqrt(variance + EPSILON)
#     y[i] = (x[i] - mean) / deviation
#
# You are given `grad[i]`, the derivative of the loss with respect to `y[i]`, and want that with
# respect to `x[j]`. There are three paths from `x[j]` to the loss: through `y[j]` directly, through
# the mean into every `y[i]`, and through the variance into every `y[i]`. Find each and add them.
# Start with the derivatives of the mean and of the variance with respect to `x[j]`. In the end, `x`
# itself drops out: `grad`, `y` and `deviation` are enough.


# %%
def input_gradient(grad, y, deviation):
    """`grad` and `y` are `[examples, features]`, and `deviation` is `[features]`."""
    # ---- Your code for step 3 begins.
    through_mean = mg.reduce_mean(grad, 0)
    through_variance = y * mg.reduce_mean(grad * y, 0)
    return (grad - through_mean - through_variance) / deviation
    # ---- Your code ends.


# %%
@lab.check(3, "the gradient, by hand")
def _():
    for examples in (5, 3):
        x, grad = lab.numbers(examples, 3), lab.numbers(examples, 3)
        ones, zeros = mg.ones([3]), mg.zeros([3])

        def three_paths(a, b, c, ones=ones, zeros=zeros):
            return built_in(a, mg.nn.moments(b, [0])[0], mg.nn.moments(c, [0])[1], ones, zeros)

        y, pull_back = mg.vjp(three_paths, x, x, x)
        direct, by_mean, by_variance = pull_back(grad)
        others, deviation = by_mean + by_variance, mg.sqrt(mg.nn.moments(x, [0])[1] + EPSILON)
        mistakes = {
            "That is the direct path alone. The mean and the variance depend on x too.": direct,
            "The path through the variance is missing.": direct + by_mean,
            "The path through the mean is missing.": direct + by_variance,
            "The path through the variance is twice too large.": direct + others + by_variance,
            "The path through the variance is half its size.": direct + others - by_variance / 2,
            "Each example has a share of only 1 / n in the statistics.": direct + others * examples,
            "Mind the signs: when the mean or the variance grows, y shrinks.": direct - others,
            "Every path passes through the division.": (direct + others) * deviation,
        }
        hint = "Test it yourself: adding 1 to all of x leaves y alone, so each column adds up to 0."
        got = lab.in_both_modes(input_gradient, grad, y, deviation)
        lab.compare(got, direct + others, "The gradient", hint, mistakes)


# %% [markdown]
# ## Step 4. A moving average
#
# A *variable* holds a tensor that outlasts a step. `variable.assign(value)` replaces that, and
# `assign_add` and `assign_sub` change it. Eagerly, they do so at once. In a graph they only return
# an op, which does so whenever a session runs it.
#
# A *moving average* follows a stream of values. At each update it keeps the share `momentum` of its
# old value, and takes the rest from the new one. Write one update.


# %%
def update_average(variable, value, momentum):
    """Move `variable` towards `value`, and return the op that does so."""
    # ---- Your code for step 4 begins.
    return variable.assign(momentum * variable + (1 - momentum) * value)
    # ---- Your code ends.


# %%
@lab.check(4, "a moving average")
def _():
    mistakes = {
        "Nothing was written. `=` and `+=` only rebind a Python name: use `assign`.": [10, 20],
        "`momentum` is the share of the old value, not of the new one.": [19, 2],
        "The two shares must add up to 1.": [29, 18],
    }
    variable = mg.Variable([10.0, 20.0])
    update_average(variable, mg.constant([20.0, 0.0]), 0.9)
    lab.compare(variable, [11, 18], "From [10, 20] towards [20, 0], the average", "", mistakes)
    with mg.Graph().as_default(), mg.Session() as session:
        variable = mg.Variable(0.0)
        update = update_average(variable, mg.constant(8.0), 0.5)
        lab.require(update is not None, "Return the assignment, or no session can run it.")
        session.run(variable.initializer)
        for expected in (4, 6, 7):
            session.run(update)
            hint = "Return the op that assigns, and use the `momentum` that you are given."
            lab.compare(session.run(variable), expected, "In a graph, the average", hint)


# %% [markdown]
# ## Step 5. The layer
#
# A *layer* is an object that owns variables. `build` makes them when the first input comes, and
# `call` computes. Write `call`.
#
# - In training, normalize by the batch's own statistics, and move both averages towards those. Hand
#   the two update ops to `self.add_update`, in a list. In a graph, it keeps them in `self.updates`.
# - In inference, normalize by the averages, and change nothing.


# %%
class BatchNorm(mg.layers.Layer):
    momentum = 0.9

    def build(self, input_shape):
        shape = [input_shape[-1]]
        self.gamma = self.add_weight("gamma", shape, initializer="ones")
        self.beta = self.add_weight("beta", shape, initializer="zeros")
        # No gradient changes these two, so they are not trainable.
        self.mean = self.add_weight("mean", shape, initializer="zeros", trainable=False)
        self.variance = self.add_weight("variance", shape, initializer="ones", trainable=False)

    def call(self, x, training=False):
        # ---- Your code for step 5 begins.
        if not training:
            return normalize(x, self.mean, self.variance, self.gamma, self.beta)
        mean, variance = batch_statistics(x)
        pairs = [(self.mean, mean), (self.variance, variance)]
        self.add_update([update_average(old, new, self.momentum) for old, new in pairs])
        return normalize(x, mean, variance, self.gamma, self.beta)
        # ---- Your code ends.


# %%
@lab.check(5, "the layer")
def _():
    layer, model = BatchNorm(), mg.layers.BatchNormalization(momentum=0.9, epsilon=EPSILON)
    weights = [lab.numbers(3, low=0.5).numpy() for _ in range(4)]
    for each in (layer, model):
        each(lab.numbers(6, 3))
        each.set_weights(weights)
    for training, source, change in [
        (True, "the batch's own statistics", "Training moves each towards the batch's, once."),
        (False, "the moving averages", "Inference must leave it alone."),
    ]:
        x, hint = lab.numbers(6, 3), f"Normalize by {source}, with the layer's gamma and beta."
        what = f"With training={training}, the"
        got, expected = layer(x, training=training), model(x, training=training)
        lab.compare(got, expected, f"{what} output", hint)
        lab.compare(layer.mean, model.moving_mean, f"{what} moving mean", change)
        lab.compare(layer.variance, model.moving_variance, f"{what} moving variance", change)

    def slopes(each):
        return mg.grad(lambda x: mg.reduce_sum(mg.sin(each(x, training=True))))(x)

    hint = "The gradient must flow through the batch's statistics too, as in step 3."
    lab.compare(slopes(layer), slopes(model), "The gradient of x", hint)
    with mg.Graph().as_default():
        layer = BatchNorm()
        layer(mg.placeholder(mg.float32, [None, 3]), training=True)
        problem = f"In a graph the layer should list 2 updates, but lists {len(layer.updates)}."
        lab.require(len(layer.updates) == 2, f"{problem} Hand both to `self.add_update`.")


# %% [markdown]
# ## Step 6. A training step that forgets nothing
#
# An optimizer's step runs the updates of the layers that it learns from. Here you write a step by
# hand, to see why it must. A session runs only what the fetched op depends on. The gradients do not
# depend on the moving averages, so their updates would never run. Training would look fine, and
# inference would be wrong.
#
# `descend(model, loss)` calls the function `loss`, and returns the ops that adjust the weights.
# Return one op that both trains and updates. `mg.group(a, b, ...)` makes an op that depends on
# all of its arguments, which may be lists. `model.updates` lists the updates that the model's
# layers have made *so far*. Eagerly it is empty, since they have run, and so the same code serves.


# %%
def descend(model, loss):
    with mg.GradientTape() as tape:
        value = loss()
    weights = model.trainable_variables
    pairs = zip(weights, tape.gradient(value, weights), strict=True)
    return [weight.assign_sub(0.1 * gradient) for weight, gradient in pairs]


def train_step(model, x, targets):
    def loss():
        return mg.reduce_mean(mg.square(model(x, training=True) - targets))

    # ---- Your code for step 6 begins.
    step = descend(model, loss)
    return mg.group(step, model.updates)
    # ---- Your code ends.


# %%
@lab.check(6, "a training step that forgets nothing")
def _():
    x, targets = lab.numbers(6, 3).numpy(), lab.numbers(6, 3).numpy()
    model, layer = mg.layers.BatchNormalization(momentum=0.9, epsilon=EPSILON), BatchNorm()
    optimizer = mg.train.GradientDescentOptimizer(0.1)
    for _ in range(3):
        optimizer.minimize(lambda: mg.losses.mean_squared_error(targets, model(x, training=True)))
        train_step(layer, x, targets)
    found = {"Eagerly": layer.get_weights()}
    gamma, _, mean, _ = model.get_weights()
    with mg.Graph().as_default(), mg.Session() as session:
        layer = BatchNorm()
        step = train_step(layer, x, targets)
        lab.require(step is not None, "Return the op, or no session can run it.")
        session.run(mg.global_variables_initializer())
        for _ in range(3):
            session.run(step)
        found["In a graph"] = layer.get_weights()
    for mode, weights in found.items():
        lab.compare(weights[0], gamma, f"{mode}, gamma", "`descend` must run, once.")
        never = "The updates never ran. They exist only once the loss has called the model."
        hint = "Each call of the model updates it, so let the loss be computed just once."
        lab.compare(weights[2], mean, f"{mode}, the moving mean", hint, {never: np.zeros(3)})


# %% [markdown]
# ## What you have built
#
# Train one model twice, on inputs that lie far from 0: with your step, and with `descend` alone.
# The training losses are the same. Only inference shows the difference.

# %%
if lab.finish():
    x = np.random.default_rng(0).normal(50, 10, (64, 2)).astype(np.float32)
    targets = (x[:, :1] - x[:, 1:]) / 10
    with mg.Graph().as_default(), mg.Session() as session:
        mg.set_random_seed(0)
        model = mg.layers.Sequential([BatchNorm(), mg.layers.Dense(1, kernel_initializer="zeros")])
        careful = train_step(model, x, targets)
        outputs = [model(x, training=True), model(x, training=False)]
        errors = [mg.losses.mean_squared_error(targets, output) for output in outputs]
        forgetful = descend(model, lambda: mg.reduce_mean((model(x, training=True) - targets) ** 2))
        initializer = mg.global_variables_initializer()
        for name, step in [("With the updates", careful), ("Without them", forgetful)]:
            session.run(initializer)
            for _ in range(100):
                session.run(step)
            in_training, in_inference = session.run(errors)
            print(f"{name}: the loss is {in_training:.4f}, and in inference {in_inference:.4f}.")

# %% [markdown]
# **Going further.** In inference your layer is one multiplication and one addition. Work out how to
# fold it into the weights of a `Dense` layer before it, so that it costs nothing. Then compare
# `examples/extending/fold_batch_norm.py`.
