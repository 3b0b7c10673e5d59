"""A right program in eager mode: layers, a tape, `function`, transforms, data and a checkpoint."""

import tempfile
from typing import assert_type

import numpy as np

import minigraph as mg
from minigraph import debug

mg.enable_eager_execution()


class Scale(mg.layers.Layer):
    def build(self, shape: mg.TensorShape) -> None:
        self.scale = self.add_weight("scale", shape[1:], initializer="ones")

    @mg.function
    def call(self, inputs: mg.Tensor) -> mg.Tensor:
        return self.scale * inputs


class Model(mg.layers.Layer):
    def __init__(self) -> None:
        super().__init__(name="model")
        penalty = mg.regularizers.l2_regularizer(1e-4)
        self.body = mg.layers.Sequential([Scale(), mg.layers.Dense(4, mg.tanh, dtype="float32")])
        self.drop = mg.layers.Dropout(0.1)
        self.head = mg.layers.Dense(1, activation="linear", kernel_regularizer=penalty)

    def call(self, x: mg.Tensor, training: bool = False) -> mg.Tensor:
        return self.head(self.drop(self.body(x), training=training))

    @mg.function
    def predict(self, x: mg.Tensor) -> mg.Tensor:
        return mg.sigmoid(self(x))


model, optimizer = Model(), mg.train.AdamOptimizer(lambda: 0.01)
steps = mg.Variable(0, trainable=False, dtype=mg.int64)


@mg.function
def train_step(x: mg.Tensor, y: mg.Tensor) -> mg.Tensor:
    with mg.GradientTape() as tape:
        loss = mg.reduce_mean((model(x, training=True) - y) ** 2) + mg.add_n(model.losses)
    gradients = tape.gradient(loss, model.trainable_variables)
    clipped, _ = mg.clip_by_global_norm(gradients, 1.0)
    optimizer.apply_gradients(zip(clipped, model.trainable_variables, strict=True))
    steps.assign_add(1)
    return loss


@mg.function(input_signature=[mg.TensorSpec([None, 3], mg.float32)])
def lengths(x: mg.Tensor) -> mg.Tensor:
    return mg.linalg.norm(x, axis=-1)


def energy(x: mg.Tensor) -> mg.Tensor:
    return mg.reduce_sum(1 - abs(-x[1:]) / 2, axis=(0,))


features = np.ones([8, 3], np.float32)
for x, y in mg.data.Dataset.from_tensor_slices((features, features[:, :1])).shuffle(8).batch(4):
    print(float(train_step(x, y)), int(steps), len(x), train_step.trace_count)

print(mg.vmap(mg.grad(energy))(features).numpy(), mg.nest.flatten({"a": steps}))
print(mg.stack([steps, 2]), mg.zeros(lengths(features).shape), mg.constant(range(3)) > 1)
print(debug.lint(lengths, features), np.asarray(mg.random.uniform([2])).mean())
with tempfile.TemporaryDirectory() as folder:
    mg.train.Saver(model.variables).save(None, f"{folder}/model")

# The much-used calls have a type, and not just `Any`.
assert_type(model(features), mg.Tensor)
assert_type(model.predict(features), mg.Tensor)
assert_type(lengths(features), mg.Tensor)
assert_type(2 * steps + steps, mg.Tensor)
assert_type(mg.ones([2, 3]).T.reshape(2, -1)[[0, 1]].mean(axis=1, keepdims=True), mg.Tensor)
assert_type(steps.astype(float).std(), mg.Tensor)
assert_type(mg.TensorArray(mg.float32, 1).write(0, 1.0).stack(), mg.Tensor)
assert_type(mg.image.resize(mg.ones([2, 2, 1]), (3, 3)), mg.Tensor)
