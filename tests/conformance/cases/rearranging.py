"""Sorting, scattering, counting, mirrored padding, images and TensorArrays, with gradients."""

import numpy as np
from harness import GRAPH, case

TIES = np.float32([[2, 0, 2, -1], [0, 0, 5, 0], [2, 3, 5, -1]])


def with_gradients(tf, m, function, *arrays):
    """Return the result, its static shape, and the gradients of a random weighting of it."""
    inputs = [tf.constant(array) for array in arrays]
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        y = function(*inputs)
        loss = y * m.normal(*y.shape.as_list(), dtype=y.dtype.name)
    grads = tape.gradient(loss, inputs) if m.eager else tf.gradients(loss, inputs)
    return y.shape.as_list(), m.value([y, list(map(tf.convert_to_tensor, grads))])


@case(op=["erf", "erfc"], dtype=["float32", "float64"])
def error_function(tf, m, op, dtype):
    return with_gradients(tf, m, getattr(tf.math, op), 2 * m.normal(12, dtype=dtype))


@case(axis=[0, -1], direction=["ASCENDING", "DESCENDING"])
def sort(tf, m, axis, direction):
    return (
        with_gradients(tf, m, lambda x: tf.sort(x, axis, direction), TIES),
        m.value(tf.argsort(TIES, axis, direction)),
        m.value(tf.sort(TIES.astype("int64"), axis, direction)),
    )


@case(axis=[0, -1], exclusive=[False, True], reverse=[False, True])
def cumprod(tf, m, axis, exclusive, reverse):
    def function(x):
        return tf.math.cumprod(x, axis, exclusive, reverse)

    return with_gradients(tf, m, function, m.normal(2, 4)), m.value(function(TIES.astype("int32")))


@case(indexing=["xy", "ij"], count=[1, 2, 3])
def meshgrid(tf, m, indexing, count):
    vectors = [m.normal(size) for size in (2, 3, 1)[:count]]
    return with_gradients(
        tf, m, lambda *xs: tf.stack(tf.meshgrid(*xs, indexing=indexing)), *vectors
    )


@case()
def count_nonzero(tf, m):
    return m.value(
        [
            tf.count_nonzero(TIES),
            tf.math.count_nonzero(TIES > 0, 1, keepdims=True, dtype=tf.float32),
            tf.count_nonzero([np.nan, -0.0, 1e-30]),
        ]
    )


@case(shapes=[([4, 1], [4]), ([5, 2], [5]), ([2, 2, 1], [2, 2, 2]), ([2], []), ([0, 1], [0, 2])])
def scatter_nd(tf, m, shapes):
    indices, depth = m.integers(3, *shapes[0]), shapes[0][-1]
    shape = [3] * depth + shapes[1][len(shapes[0]) - 1 :]
    if indices.ndim == 1:  # TensorFlow wants a list of coordinates.
        indices, shapes = indices[None], (None, [1])
    return with_gradients(tf, m, lambda x: tf.scatter_nd(indices, x, shape), m.normal(*shapes[1]))


@case()
def confusion_matrix(tf, m):
    labels, predictions = m.integers(3, 9), m.integers(4, 9)
    weighted = tf.math.confusion_matrix(labels, predictions, 5, tf.float32, weights=m.normal(9))
    return (
        m.value([tf.confusion_matrix(labels, predictions), weighted]),
        m.value(tf.confusion_matrix(labels[:, None], predictions)),
        m.rejects(lambda: tf.confusion_matrix([-1], [0])),
        m.rejects(lambda: tf.confusion_matrix([2], [0], 2)),
    )


@case(
    call=[
        ([2, 4], 1, None),
        ([2, 2, 2], 1, 2),
        ([2, 3, 4], 2, None),
        ([2, 2], -1, -1),
    ]
)
def gather_in_batches(tf, m, call):
    indices = m.integers(3, *call[0])

    def function(x):
        return tf.gather(x, indices, axis=call[2], batch_dims=call[1])

    return with_gradients(tf, m, function, m.normal(2, 3, 3))


@case(mode=["REFLECT", "symmetric"], paddings=[[[1, 0], [2, 1]], [[0, 0], [0, 2]]])
def mirrored_pad(tf, m, mode, paddings):
    return (
        with_gradients(tf, m, lambda x: tf.pad(x, paddings, mode), m.normal(2, 3)),
        [m.rejects(lambda n=n: tf.pad(tf.ones([2]), [[n, 0]], mode)) for n in (-1, 1, 2, 3)],
    )


@case(
    op=["resize_bilinear", "resize_nearest_neighbor"],
    size=[[5, 7], [2, 1]],
    option=[None, "align_corners", "half_pixel_centers"],
)
def resize(tf, m, op, size, option):
    def function(images):
        return getattr(tf.image, op)(images, size, **({option: True} if option else {}))

    return with_gradients(tf, m, function, m.normal(1, 3, 4, 1))


@case(option=[None, "align_corners", "half_pixel_centers"])
def nearest_pixels_at_many_sizes(tf, m, option):
    options, chosen = {option: True} if option else {}, []
    for old, new in [(2, 3), (3, 5), (6, 9), (14, 6), (10, 4), (26, 22), (2, 82), (14, 46)]:
        image = np.arange(old, dtype="int32").reshape(1, 1, old, 1)
        chosen.append(tf.image.resize_nearest_neighbor(image, [1, new], **options))
    return m.value(chosen)


@case(dtype=["uint8", "float64"], method=["BILINEAR", "NEAREST_NEIGHBOR"])
def resize_images(tf, m, dtype, method):
    image, method = m.integers(256, 2, 4, 2, dtype=dtype), getattr(tf.image.ResizeMethod, method)
    results = [
        tf.image.resize(image, [3, 2], method),
        tf.image.resize_images(image[None], [1, 3], method, align_corners=True),
        tf.image.resize(image, [5, 2], method, preserve_aspect_ratio=True),
        tf.image.resize(image, [2, 4], method),
    ]
    return [y.shape.as_list() for y in results], m.value(results)


@case(op=["flip_left_right", "flip_up_down"], batch=[(), (2,)])
def flip(tf, m, op, batch):
    return with_gradients(tf, m, getattr(tf.image, op), m.normal(*batch, 2, 3, 1))


@case(modes=GRAPH)
def static_shapes(tf, m):
    images, vector = tf.placeholder(tf.float32, [None, 5, None, 3]), tf.placeholder("int32", [None])
    size, array = tf.placeholder(tf.int32, [2]), tf.TensorArray(tf.float32, 4).write(0, images)
    results = [
        tf.image.resize_bilinear(images, [2, 3]),
        tf.image.resize_nearest_neighbor(images, size),
        tf.image.resize(images[0], [size[0], 7]),
        tf.image.random_flip_left_right(images),
        tf.image.random_flip_up_down(images[0]),
        tf.random_crop(images[0], [2, 4, 3]),
        tf.pad(images, [[0, 0], [1, 2], [1, 1], [0, 0]], "REFLECT"),
        tf.cumprod(images, 2),
        tf.count_nonzero(images, [0, 3]),
        tf.meshgrid(vector, [1, 2, 3])[0],
        tf.scatter_nd(vector[:, None], images[:, :, 0], [9, 5, 3]),
        tf.confusion_matrix(vector, vector, 4),
        tf.gather(images, vector, batch_dims=1, axis=1),
        array.read(0),
        array.concat(),
    ]
    return (
        [y.shape.as_list() for y in results],
        # Of these, TensorFlow forgets one size that minigraph knows.
        [tf.sort(images, 1).shape.as_list()[2:], tf.argsort(images).shape.as_list()[:3]],
        [y.shape.as_list()[1:] for y in (array.stack(), array.gather([0, 1]))],
    )


@case(recorded_in=GRAPH, index=[-1, 0, 1, 2, 3])
def switch_case(tf, m, index):
    x, index = tf.constant([1.0, 2.0]), tf.constant(index)
    branches = [lambda: x + 1, lambda: x * x, lambda: -x]
    return m.value(
        [
            tf.switch_case(index, branches),
            tf.switch_case(index, {1: branches[0], 0: branches[1]}, default=lambda: 0 * x),
            tf.switch_case(index, [(0, lambda: [x]), (1, lambda: [-x])]),
        ]
    )


@case(shape=[[4, 2], [2, 4], [2, 2, 3]])
def orthogonal_initializer(tf, m, shape):
    value = m.value(tf.orthogonal_initializer(2.0)(shape))
    matrix = value.reshape(-1, shape[-1])
    products = matrix @ matrix.T if len(matrix) < shape[-1] else matrix.T @ matrix
    return list(value.shape), products, m.fails(lambda: tf.initializers.orthogonal()([3]))


@case(recorded_in=GRAPH, dynamic=[False, True])
def tensor_array_in_a_loop(tf, m, dynamic):
    def function(x, weight):
        inputs = tf.TensorArray(tf.float32, 4, clear_after_read=False).unstack(x)

        def turn(i, state, outputs):
            state = tf.tanh(state * weight + inputs.read(i) * inputs.read(0))
            return i + 1, state, outputs.write(i, state)

        start = 0, tf.zeros([2]), tf.TensorArray(tf.float32, 0 if dynamic else 4, dynamic)
        outputs = tf.while_loop(lambda i, *_: i < inputs.size(), turn, start)[2]
        return tf.reshape(outputs.stack(), [4, 2])

    return with_gradients(tf, m, function, m.normal(4, 2), m.normal(2))


@case(recorded_in=GRAPH, method=["stack", "concat", "gather"])
def tensor_array_methods(tf, m, method):
    def function(rows, row):
        array = tf.TensorArray(tf.float32, 4, clear_after_read=False, element_shape=[2, 1])
        array = array.scatter([3, 0], rows).write(1, row)
        arguments = [[1, 3, 1]] if method == "gather" else []
        array = array.write(2, array.read(0) * row)
        return tf.reshape(getattr(array, method)(*arguments), [6 if arguments else 8])

    return with_gradients(tf, m, function, m.normal(2, 2, 1), m.normal(2, 1))


@case(recorded_in=GRAPH)
def tensor_array_of_different_lengths(tf, m):
    def function(a, b):
        array = tf.TensorArray(tf.float32, 2, infer_shape=False).write(0, a).write(1, b)
        return tf.reshape(array.concat(), [4, 2])

    return with_gradients(tf, m, function, m.normal(1, 2), m.normal(3, 2))


@case(recorded_in=GRAPH)
def tensor_array_at_its_edges(tf, m):
    def array(size=2, **options):
        return tf.TensorArray(tf.int32, size, **options)

    grown = array(dynamic_size=True).write(3, [1, 2])
    chosen = tf.cond(tf.constant(True), lambda: grown.write(0, [3, 4]), lambda: grown)
    mistakes = [
        lambda: array().write(2, 1).stack(),
        lambda: array().write(-1, 1).stack(),
        lambda: array().write(0, 1).read(2),
        lambda: array().write(0, [1]).write(1, [1, 2]).stack(),
        lambda: array().write(0, tf.constant(0.5)).stack(),
        lambda: array().read(0),
        lambda: array().scatter([0, 1], [1, 2, 3]).stack(),
    ]
    return (
        m.value([grown.size(), chosen.stack(), array(0, element_shape=[3]).stack()]),
        [m.rejects(mistake) for mistake in mistakes],
    )
