"""Inception-v3 at full size, after Szegedy et al., "Rethinking the Inception Architecture" (2016).

Run it to take one training step on two 299 x 299 images in each mode, and compare the results.
"""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

import minigraph as mg
from minigraph import slim

IMAGE_SIZE, CLASSES = 299, 1000


def convolutions(x: mg.Tensor, *layers: tuple[int, Any]) -> mg.Tensor:
    """Apply one convolution for each `(channels, kernel_size)`."""
    for channels, kernel_size in layers:
        x = slim.conv2d(x, channels, kernel_size)
    return x


def halve(x: mg.Tensor, channels: int) -> mg.Tensor:
    return slim.conv2d(x, channels, 3, stride=2, padding="VALID")


def halve_by_pooling(x: mg.Tensor) -> mg.Tensor:
    return slim.max_pool2d(x, 3, stride=2, padding="VALID")


def pooled(x: mg.Tensor, channels: int) -> mg.Tensor:
    return slim.conv2d(slim.avg_pool2d(x, 3, stride=1, padding="SAME"), channels, 1)


def stem(x: mg.Tensor) -> list[mg.Tensor]:
    """From 299 x 299 x 3 to 35 x 35 x 192."""
    with slim.arg_scope([slim.conv2d], padding="VALID"):
        x = slim.conv2d(halve(x, 32), 32, 3)
        x = halve_by_pooling(slim.conv2d(x, 64, 3, padding="SAME"))
        return [halve_by_pooling(convolutions(x, (80, 1), (192, 3)))]


def block_35(x: mg.Tensor, pool_channels: int) -> list[mg.Tensor]:
    """Two 3 x 3 convolutions see as far as one of 5 x 5, with fewer weights."""
    return [
        convolutions(x, (64, 1)),
        convolutions(x, (48, 1), (64, 5)),
        convolutions(x, (64, 1), (96, 3), (96, 3)),
        pooled(x, pool_channels),
    ]


def reduce_to_17(x: mg.Tensor) -> list[mg.Tensor]:
    return [halve(x, 384), halve(convolutions(x, (64, 1), (96, 3)), 96), halve_by_pooling(x)]


def block_17(x: mg.Tensor, width: int) -> list[mg.Tensor]:
    """A row and then a column stand in for a 7 x 7 convolution."""
    row, column = (1, 7), (7, 1)
    return [
        convolutions(x, (192, 1)),
        convolutions(x, (width, 1), (width, row), (192, column)),
        convolutions(x, (width, 1), (width, column), (width, row), (width, column), (192, row)),
        pooled(x, 192),
    ]


def reduce_to_8(x: mg.Tensor) -> list[mg.Tensor]:
    return [
        halve(convolutions(x, (192, 1)), 320),
        halve(convolutions(x, (192, 1), (192, (1, 7)), (192, (7, 1))), 192),
        halve_by_pooling(x),
    ]


def block_8(x: mg.Tensor) -> list[mg.Tensor]:
    """A row and a column side by side, which widens the output."""

    def fork(y: mg.Tensor) -> list[mg.Tensor]:
        return [slim.conv2d(y, 384, (1, 3)), slim.conv2d(y, 384, (3, 1))]

    return [
        convolutions(x, (320, 1)),
        *fork(convolutions(x, (384, 1))),
        *fork(convolutions(x, (448, 1), (384, 3))),
        pooled(x, 192),
    ]


# Each block returns its branches, which are joined along the channels.
BLOCKS: list[tuple[Any, ...]] = [
    (stem,),
    *[(block_35, pool_channels) for pool_channels in (32, 64, 64)],
    (reduce_to_17,),
    *[(block_17, width) for width in (128, 160, 160, 192)],
    (reduce_to_8,),
    (block_8,),
    (block_8,),
]


def inception_v3(images: Any, num_classes: int = CLASSES, is_training: Any = True) -> mg.Tensor:
    """Return the logits for a batch of images. There is no auxiliary head."""
    with (
        slim.arg_scope([slim.conv2d], normalizer_fn=slim.batch_norm),
        slim.arg_scope([slim.batch_norm], decay=0.9997, scale=False),
        slim.arg_scope([slim.batch_norm, slim.dropout], is_training=is_training),
    ):
        x = images
        for block, *arguments in BLOCKS:
            with mg.variable_scope(None, default_name=block.__name__):
                x = mg.concat(block(x, *arguments), axis=3)
        features = slim.dropout(mg.reduce_mean(x, [1, 2]), keep_prob=0.8)
        return slim.fully_connected(features, num_classes, activation_fn=None, scope="logits")


def make_training_step() -> Callable[[Any, Any], tuple[mg.Tensor, Any]]:
    """Return `step(images, labels)`, which gives the loss and the op that trains on it."""
    model = mg.make_template("inception", inception_v3)
    optimizer = mg.train.RMSPropOptimizer(0.045, decay=0.9, momentum=0.9, epsilon=1.0)

    def step(images: Any, labels: Any) -> tuple[mg.Tensor, Any]:
        with mg.GradientTape() as tape:
            loss = mg.losses.sparse_softmax_cross_entropy(labels, model(images))
        variables = model.trainable_variables
        train = optimizer.apply_gradients(
            zip(tape.gradient(loss, variables), variables, strict=True)
        )
        return loss, mg.group(train, mg.get_collection(mg.GraphKeys.UPDATE_OPS))

    return step


def random_batch(size: int = 2) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(0)
    images = random.uniform(-1, 1, (size, IMAGE_SIZE, IMAGE_SIZE, 3)).astype(np.float32)
    return images, random.integers(CLASSES, size=size)


def step_in_graph(images: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
    """Take one step, and return the loss and the model's variables by name."""
    with mg.Graph().as_default(), mg.Session() as session:
        mg.set_random_seed(0)
        start = time.perf_counter()
        inputs = mg.placeholder(mg.float32, [None, IMAGE_SIZE, IMAGE_SIZE, 3])
        targets = mg.placeholder(mg.int64, [None])
        loss, train = make_training_step()(inputs, targets)
        seconds = time.perf_counter() - start
        print(f"built the graph, with gradients and optimizer, in {seconds:.2f} s")
        session.run(mg.global_variables_initializer())
        value, _ = session.run([loss, train], {inputs: images, targets: labels})
        return {"loss": value} | {v.name: v.eval() for v in slim.get_model_variables()}


def step_eagerly(images: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
    """Take one step, and return the loss and the model's variables by name."""
    with mg.Graph().as_default(), mg.eager_mode():
        mg.set_random_seed(0)
        loss, _ = make_training_step()(images, labels)
        return {"loss": loss.numpy()} | {v.name: v.numpy() for v in slim.get_model_variables()}


def main() -> None:
    batch = random_batch()
    in_graph, eagerly = step_in_graph(*batch), step_eagerly(*batch)
    count = sum(value.size for name, value in in_graph.items() if name != "loss")
    print(f"{count:,} parameters, counting the moving statistics")
    print(f"loss: {in_graph['loss']:.6f} in a graph, {eagerly['loss']:.6f} eagerly")
    np.testing.assert_equal(in_graph, eagerly)
    print("both modes end with identical weights and moving statistics")


if __name__ == "__main__":
    main()
