# %% [markdown]
# # 3. Batch norm and `UPDATE_OPS`
#
# A network trains on a *batch* of examples at a time. *Batch norm* is a layer that subtracts the
# batch's mean from each of its inputs, and divides by the batch's standard deviation. When the
# trained network is tested or used, which is called *inference*, there may be no batch. So the
# layer also keeps *moving averages* of the means and variances that it met, and uses those instead.
#
# The loss, the number that training lowers, does not depend on the ops that update those averages.
# So a session does not run them unless it is asked to. A graph lists them under the name
# `UPDATE_OPS`, and an optimizer's step waits for them. A step that is written by hand has to do so
# itself. Below are two, for a network that reads digits: `forgetful` only adjusts the weights, and
# `careful` is a `group` of that and the updates, which runs them all.
#
# The data is scikit-learn's copy of the UCI handwritten digits (E. Alpaydin and C. Kaynak).

# %%
import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits

import minigraph as mg
from minigraph import debug

pixels, digits = load_digits(return_X_y=True)
order = np.random.default_rng(0).permutation(len(digits))
test, batches = order[:360], np.array_split(order[360:], 45)

mg.set_random_seed(0)
layers = []
for _ in range(2):
    layers += [mg.layers.Dense(64), mg.layers.BatchNormalization(momentum=0.9), mg.nn.relu]
model = mg.layers.Sequential([*layers, mg.layers.Dense(10)], name="model")

images = mg.placeholder(mg.float32, [None, 64], name="images")
labels = mg.placeholder(mg.int64, [None], name="labels")
loss = mg.losses.sparse_softmax_cross_entropy(labels, model(images, training=True))
weights, updates = model.trainable_variables, mg.get_collection(mg.GraphKeys.UPDATE_OPS)
pairs = zip(weights, mg.gradients(loss, weights), strict=True)
forgetful = mg.group([weight.assign_sub(0.1 * gradient) for weight, gradient in pairs])
careful = mg.group(forgetful, updates)
predictions = mg.argmax(model(images, training=False), 1)
initializer = mg.global_variables_initializer()

# %% [markdown]
# A session refuses inference with averages that training has never updated.

# %%
first = {images: pixels[batches[0]], labels: digits[batches[0]]}
with mg.Session() as session:
    session.run(initializer)
    session.run(forgetful, first)
    try:
        session.run(predictions, first)
    except mg.errors.FailedPreconditionError as error:
        print(error)

# %% [markdown]
# To see why, update them just once, which satisfies the session. Then train twice from that start:
# with the updates, and without.


# %%
def train(step):
    losses, accuracies = [], []
    with mg.Session() as session:
        session.run(initializer)
        session.run(updates, first)
        for batch in batches * 4:
            value, _ = session.run([loss, step], {images: pixels[batch], labels: digits[batch]})
            guesses = session.run(predictions, {images: pixels[test]})
            losses.append(value)
            accuracies.append(np.mean(guesses == digits[test]))
    return losses, accuracies


curves = {"with UPDATE_OPS": train(careful), "without": train(forgetful)}

# %% [markdown]
# The training losses are the same to the last bit, which is why this mistake survives so long.
# Only the test shows it, since without the updates the averages are those of the start. This
# cell saves its plot as `update_ops.png`.

# %%
figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.5), layout="constrained")
for (name, (losses, accuracies)), style in zip(curves.items(), ["-", "--"], strict=True):
    left.plot(losses, style, label=name)
    right.plot(accuracies, style, label=name)
    print(f"{name}: test accuracy {accuracies[-1]:.1%}")
left.set(title="Training loss", xlabel="step")
right.set(title="Test accuracy", xlabel="step", ylim=(0, 1))
left.legend()
figure.savefig("update_ops.png")

assert curves["with UPDATE_OPS"][0] == curves["without"][0]

# %% [markdown]
# `debug.lint` finds the mistake by looking at the graph, before anything has run.

# %%
print(*debug.lint(forgetful))
assert not debug.lint(careful)

# %%
debug.draw(forgetful)

# %% [markdown]
# **Try it:** `momentum` is the share of its old value that an average keeps at each update. Set it
# to 0.999. How many steps does the test accuracy now need to catch up?
