"""Training in which no example can pull harder than a limit: the step of DP-SGD.

Each example's gradient is cut to a norm of at most `LIMIT`, and noise is added to their sum. That
needs every example's own gradient, which `vmap` of `grad` gives without a loop. (How much privacy
a run has bought takes an accountant, which is not here.)
"""

import numpy as np
from sklearn.datasets import load_digits

import minigraph as mg

LIMIT, NOISE, BATCH = 1.0, 0.5, 64


def logits(weights, images):
    return mg.tanh(images @ weights["hidden"]) @ weights["output"]


def clipped_gradient(weights, image, label):
    def loss(weights):
        scores = logits(weights, image[None])[0]
        return mg.nn.sparse_softmax_cross_entropy_with_logits(labels=label, logits=scores)

    return mg.clip_by_global_norm(mg.nest.flatten(mg.grad(loss)(weights)), LIMIT)[0]


def main(steps=400):
    mg.set_random_seed(0)
    images, labels = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(images))
    images, labels = (images[order] / 16).astype(np.float32), labels[order]
    shapes = {"hidden": [64, 32], "output": [32, 10]}
    weights = {name: mg.get_variable(name, shape) for name, shape in shapes.items()}
    optimizer = mg.train.MomentumOptimizer(0.1, 0.9)

    @mg.function
    def train_step(images, labels):
        each = mg.vmap(clipped_gradient, in_axes=(None, 0, 0))(weights, images, labels)
        sums = [mg.reduce_sum(slopes, 0) for slopes in each]
        noisy = [(x + mg.random_normal(x.shape, stddev=NOISE * LIMIT)) / BATCH for x in sums]
        optimizer.apply_gradients(zip(noisy, mg.nest.flatten(weights), strict=True))

    for rows in np.random.default_rng(1).integers(300, len(images), (steps, BATCH)):
        train_step(images[rows], labels[rows])
    accuracy = np.mean(logits(weights, images[:300]).numpy().argmax(1) == labels[:300])
    print(f"accuracy on 300 held-out digits: {accuracy:.1%}")
    return accuracy


if __name__ == "__main__":
    with mg.eager_mode():
        main()
