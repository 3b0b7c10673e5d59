"""The cross product, with its gradients."""

from harness import case


@case(shape=[[3], [2, 2, 3]])
def vectors_lie_along_the_last_axis(tf, m, shape):
    a, b = tf.constant(m.normal(*shape)), tf.constant(m.normal(*shape))
    with tf.GradientTape() as tape:
        tape.watch([a, b])
        product = tf.cross(a, b)
        loss = product * m.normal(*shape)
    return product.shape.as_list(), m.value([product, tape.gradient(loss, [a, b])])


@case()
def other_lengths_and_unequal_shapes_are_rejected(tf, m):
    return [
        m.rejects(lambda: tf.cross([1.0, 2.0], [3.0, 4.0])),
        m.rejects(lambda: tf.cross(tf.ones([2, 3]), tf.ones([3]))),
    ]
