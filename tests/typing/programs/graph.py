"""A right program in graph mode: placeholders, variable scopes, a session and a checkpoint."""

import tempfile
from collections.abc import Sequence

import numpy as np

import minigraph as mg
import minigraph.random
from minigraph.linalg import inv


def affine(x: mg.Tensor, units: int, name: str) -> mg.Tensor:
    with mg.variable_scope(name, reuse=mg.AUTO_REUSE):
        kernel = mg.get_variable("w", [x.shape[-1], units], initializer=mg.initializers.he_normal())
        bias = mg.get_variable("b", units, "float32", mg.zeros_initializer)
    return x @ kernel + bias


def noise(shape: Sequence[int], dtype: mg.DTypeLike, scale: mg.TensorLike = 0.1) -> mg.Tensor:
    return minigraph.random.normal(shape, stddev=scale, dtype=dtype)


images = mg.placeholder(mg.float32, [None, 4, 4, 1], name="images")
labels = mg.placeholder(np.int64, mg.TensorShape([None]))
training = mg.placeholder_with_default(False, ())

hidden = mg.layers.conv2d(images + noise((4, 4, 1), float), 2, 3, activation=mg.nn.relu)
hidden = mg.layers.BatchNormalization(momentum=0.9)(hidden, training=training)
hidden = mg.nn.max_pool(hidden, [1, 2, 2, 1], [1, 2, 2, 1], "VALID")
flat_shape = [mg.shape(hidden)[0], 2]
logits = affine(mg.nn.dropout(mg.reshape(hidden, flat_shape), rate=0.1), 3, "top")
loss = mg.losses.sparse_softmax_cross_entropy(labels, logits)
right = mg.cast(mg.equal(mg.argmax(logits, axis=np.int32(1)), labels), mg.float32)
accuracy = mg.reduce_sum(right, keepdims=True) / mg.cast(mg.size(labels), "float32")

step = mg.train.get_or_create_global_step()
rate = mg.train.exponential_decay(0.1, step, 10, 0.5)
with mg.control_dependencies(mg.get_collection(mg.GraphKeys.UPDATE_OPS)):
    train = mg.train.MomentumOptimizer(rate, 0.9).minimize(loss, global_step=step)
count, total = mg.while_loop(lambda i, _: i < 3, lambda i, s: (i + 1, s + 2.0), [0, 0.0])
saver = mg.train.Saver()

with mg.Session() as session, tempfile.TemporaryDirectory() as folder:
    session.run(mg.global_variables_initializer())
    feed = {images: np.ones([2, 4, 4, 1]), labels: [0, 2], training: True}
    _, value = session.run([train, loss], feed)
    print(f"{loss.name} of {loss.op.type}: {value:.3f}", accuracy.eval(feed), total.eval())
    print(inv(mg.eye(2) * np.float32(2)).eval(), mg.math.log([[1.0], [2.0]]).eval())
    saver.restore(session, saver.save(session, f"{folder}/model", global_step=step))
    try:
        session.run(loss)
    except mg.errors.InvalidArgumentError as error:
        print(error.message)
