"""Ops that are a few lines of others: their values, static shapes and gradients."""

import numpy as np
from harness import GRAPH, case

FILTERS = np.linspace(-1, 1, 16, dtype="f").reshape(2, 2, 4, 1)
OF_IMAGES = {
    "scalar_mul": lambda tf, x: tf.scalar_mul(3, x),
    "log_sigmoid": lambda tf, x: tf.log_sigmoid(x * 50),
    "reduce_variance": lambda tf, x: tf.math.reduce_variance(x, [1, 2], True),
    "reduce_std": lambda tf, x: tf.math.reduce_std(x, -1),
    "batch_gather": lambda tf, x: tf.batch_gather(x, tf.constant([[1, 1, 0], [3, 0, 2]])),
    "crelu": lambda tf, x: tf.nn.crelu(x, axis=1),
    "relu_layer": lambda tf, x: tf.nn.relu_layer(x[0, 0], x[1, :, 0], x[1, 1, 1]),
    "atrous_same": lambda tf, x: tf.nn.atrous_conv2d(x, FILTERS, 3, "SAME"),
    "atrous_valid": lambda tf, x: tf.nn.atrous_conv2d(
        tf.tile(x, [1, 1, 2, 1]), FILTERS, 2, "VALID"
    ),
    "lrn": lambda tf, x: tf.nn.lrn(x, 1, bias=2.0, alpha=0.3, beta=0.75),
    "lrn_defaults": lambda tf, x: tf.nn.local_response_normalization(x),
    "depth_to_space": lambda tf, x: tf.depth_to_space(tf.concat([x, x * 2], 3), 2),
    "space_to_depth": lambda tf, x: tf.space_to_depth(x, 2),
    "standardization": lambda tf, x: tf.image.per_image_standardization(x),
    "low_contrast": lambda tf, x: tf.image.per_image_standardization(x[0] / 100),
    "crop": lambda tf, x: tf.image.crop_to_bounding_box(x, 1, 0, 2, 1),
    "pad": lambda tf, x: tf.image.pad_to_bounding_box(x[0], 1, 0, 6, 3),
    "crop_and_pad": lambda tf, x: tf.image.resize_image_with_crop_or_pad(x, 1, 5),
    "pad_and_crop": lambda tf, x: tf.image.resize_with_crop_or_pad(x[0], 5, 1),
    "grayscale_to_rgb": lambda tf, x: tf.image.grayscale_to_rgb(x[..., :1]),
    "total_variation": lambda tf, x: tf.image.total_variation(x),
}


@case(op=list(OF_IMAGES))
def value_and_gradient(tf, m, op):
    def compute(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = OF_IMAGES[op](tf, x)
            loss = tf.reduce_sum(tf.sin(y))
        return [y, tf.convert_to_tensor(tape.gradient(loss, x))]

    images = m.normal(2, 4, 2, 4)
    return m.step(compute, images)(images)


@case(modes=GRAPH, size=[(4, 2), (None, None)])
def static_shapes(tf, m, size):
    x = tf.placeholder(tf.float32, [None, *size, 4])
    ops = "lrn", "depth_to_space", "space_to_depth", "crop", "pad", "crop_and_pad", "atrous_same"
    return {op: OF_IMAGES[op](tf, x).shape.as_list() for op in ops}


@case(old=["uint8", "int16", "float32"], new=["uint8", "int8", "uint16", "float32"])
def convert_image_dtype(tf, m, old, new):
    pixels = {
        "uint8": [0, 1, 128, 255],
        "int16": [-300, 0, 300, 32767],
        "float32": [-2, 0, 0.5, 1, 2],
    }
    image = np.array(pixels[old], old)
    convert = tf.image.convert_image_dtype
    saturate = old == "float32"  # TensorFlow cannot clip small integers.
    return m.value(
        [convert(image, tf.as_dtype(new), saturate), convert(image[1:4], tf.as_dtype(new))]
    )


@case()
def standardizing_integers(tf, m):
    return m.value(tf.image.per_image_standardization(m.integers(256, 2, 2, 3, dtype="uint8")))


@case()
def what_does_not_fit_is_rejected(tf, m):
    x = tf.ones([1, 3, 4, 6])
    return [
        m.rejects(lambda: tf.depth_to_space(x, 2)),
        m.rejects(lambda: tf.space_to_depth(x, 2)),
        m.rejects(lambda: tf.space_to_depth(x, 1)),
        m.rejects(lambda: tf.scalar_mul([1.0], x)),
        m.rejects(lambda: tf.image.crop_to_bounding_box(x, 2, 0, 2, 2)),
        m.rejects(lambda: tf.image.pad_to_bounding_box(x, 1, 0, 3, 4)),
        m.rejects(lambda: tf.image.grayscale_to_rgb(x)),
        m.rejects(lambda: tf.ensure_shape(x, [None, 4, 4, 6])),
    ]


@case(modes=GRAPH)
def ensure_shape_checks_a_run(tf, m):
    x = tf.placeholder(tf.float32)
    y = tf.ensure_shape(x, [2])
    return y.shape.as_list(), m.value(y, {x: [1, 2]}), m.error(lambda: m.value(y, {x: [1]}))


@case()
def small_things(tf, m):
    step = tf.Variable(7)
    m.do(step.initializer, tf.tables_initializer())
    draws = tf.random.categorical([[0.0, 99.0]], 2, tf.int32)
    zeros = tf.nn.zero_fraction([[0, 1], [2, 3]])
    others = tf.reverse_v2([1, 2], [0]), tf.lin_space(0.0, 1.0, 3)
    return tf.train.global_step(m.session, step), m.value([draws, zeros, others])


@case(name=["lecun_normal", "lecun_uniform"])
def lecun_scales_by_the_inputs(tf, m, name):
    weights = m.value(getattr(tf.initializers, name)(seed=1)([100, 400]))
    return round(float(weights.std()), 2), round(float(weights.max()), 2)
