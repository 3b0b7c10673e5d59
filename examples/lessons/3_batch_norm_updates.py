# %% [markdown]
# # 3. Batch norm and `UPDATE_OPS`
#
# In training, batch norm uses each batch's own mean and variance. At test time it uses moving
# averages of them. The loss does not depend on the ops that update those averages, so a session
# does not run them unless it is asked to.
#
# The data is scikit-learn's copy of the UCI handwritten digits (E. Alpaydin and C. Kaynak).

# %%
import warnings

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
forgetful = mg.train.AdamOptimizer(0.003).minimize(loss)
careful = mg.group(forgetful, mg.get_collection(mg.GraphKeys.UPDATE_OPS))
predictions = mg.argmax(model(images, training=False), 1)
initializer = mg.global_variables_initializer()

# %% [markdown]
# Train twice from the same start: once with the updates, and once without.


# %%
def train(step):
    losses, accuracies = [], []
    with mg.Session() as session:
        session.run(initializer)
        for batch in batches * 4:
            value, _ = session.run([loss, step], {images: pixels[batch], labels: digits[batch]})
            guesses = session.run(predictions, {images: pixels[test]})
            losses.append(value)
            accuracies.append(np.mean(guesses == digits[test]))
    return losses, accuracies


with warnings.catch_warnings(record=True, action="always") as caught:
    curves = {"with UPDATE_OPS": train(careful), "without": train(forgetful)}
print(caught[0].message)

# %% [markdown]
# The training losses are the same to the last bit, which is why this mistake survives so long.
# Only the test shows it: there the averages are still 0 and 1.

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
# The session warned as soon as inference read the stale averages. `lint` knows before any run.

# %%
print(*debug.lint(forgetful))
assert not debug.lint(careful)

# %%
debug.draw(forgetful)

# %% [markdown]
# **Try it:** run the updates, but with `momentum=0.999`. How many steps do the averages need?
