"""Train one conv + batch-norm network on handwritten digits, in every mode, from one step.

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits" (E. Alpaydin and
C. Kaynak, UCI Machine Learning Repository): 1,797 images of 8 x 8 pixels.
"""

import sys
import time

import numpy as np
from sklearn.datasets import load_digits

import minigraph as mg

EPOCHS, BATCH_SIZE, TARGET_ACCURACY = 8, 32, 0.97
OPTIMIZERS = {
    "Adam": lambda: mg.train.AdamOptimizer(0.003),
    "Momentum": lambda: mg.train.MomentumOptimizer(0.02, 0.9),
}


def make_model():
    def block(filters):
        return [
            mg.layers.Conv2D(filters, 3, padding="same", use_bias=False),
            mg.layers.BatchNormalization(momentum=0.9),
            mg.nn.relu,
            mg.layers.MaxPooling2D(2, 2),
        ]

    head = [mg.layers.Flatten(), mg.layers.Dropout(0.2), mg.layers.Dense(10)]
    return mg.layers.Sequential([*block(16), *block(32), *head], name="model")


def train_step(model, optimizer, images, labels):
    """The one training step. It never asks for the mode."""
    with mg.GradientTape() as tape:
        loss = mg.losses.sparse_softmax_cross_entropy(labels, model(images, training=True))
    variables = model.trainable_variables
    gradients = tape.gradient(loss, variables)
    done = optimizer.apply_gradients(zip(gradients, variables, strict=True))
    with mg.control_dependencies([done]):
        return mg.identity(loss)


# Each way to run gives `train(images, labels) -> loss` and `predict(images) -> logits`.


def in_a_session(model, optimizer, session):
    images, labels = mg.placeholder(mg.float32, [None, 8, 8, 1]), mg.placeholder(mg.int32, [None])
    loss, logits = train_step(model, optimizer, images, labels), model(images, training=False)
    session.run(mg.global_variables_initializer())
    return (
        lambda x, y: session.run(loss, {images: x, labels: y}),
        lambda x: session.run(logits, {images: x}),
    )


def eagerly(model, optimizer, step):
    return (
        lambda x, y: step(model, optimizer, x, y).numpy(),
        lambda x: model(x, training=False).numpy(),
    )


def load_data():
    """Return a training set, and a seeded, shuffled fifth of the images as the test set."""
    digits = load_digits()
    images = (digits.images[..., None] / 16).astype(np.float32)
    labels = digits.target.astype(np.int32)
    test, train = np.split(np.random.default_rng(0).permutation(len(images)), [len(images) // 5])
    return (images[train], labels[train]), (images[test], labels[test])


def fit(train, predict, data, epochs):
    """Train, and return the accuracy on the test set."""
    (images, labels), (test_images, test_labels) = data
    random, accuracy = np.random.default_rng(0), 0.0
    for epoch in range(1, epochs + 1):
        batches = np.array_split(random.permutation(len(images)), len(images) // BATCH_SIZE)
        loss = np.mean([train(images[batch], labels[batch]) for batch in batches])
        accuracy = np.mean(predict(test_images).argmax(1) == test_labels)
        print(f"  epoch {epoch}: loss {loss:.4f}, test accuracy {accuracy:.1%}", flush=True)
    return accuracy


def run(mode, make_optimizer, data, epochs=EPOCHS):
    """Return the test accuracy, and the bytes of all weights and moving statistics."""
    with mg.Graph().as_default(), mg.Session() if mode == "graph" else mg.eager_mode() as context:
        mg.set_random_seed(1)
        model, optimizer = make_model(), make_optimizer()
        if mode == "graph":
            functions = in_a_session(model, optimizer, context)
        elif mode == "eager":
            functions = eagerly(model, optimizer, train_step)
        else:
            functions = eagerly(model, optimizer, mg.function(train_step))
        accuracy = fit(*functions, data, epochs)
        return accuracy, [array.tobytes() for array in model.get_weights()]


def main():
    data, succeeded = load_data(), True
    for name, make_optimizer in OPTIMIZERS.items():
        results = []
        for mode in ("graph", "eager", "function"):
            print(f"{name}, {mode} mode")
            start = time.perf_counter()
            results.append(run(mode, make_optimizer, data))
            print(f"  {time.perf_counter() - start:.1f} s")
        identical = all(result == results[0] for result in results)
        verdict = "identical" if identical else "DIFFERENT"
        print(f"{name}: {results[0][0]:.1%} accurate; weights and moving statistics {verdict}\n")
        succeeded &= identical and results[0][0] >= TARGET_ACCURACY
    return 0 if succeeded else 1


if __name__ == "__main__":
    sys.exit(main())
