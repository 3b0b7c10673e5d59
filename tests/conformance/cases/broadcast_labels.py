"""Labels that broadcast to the logits of a softmax cross-entropy."""

import numpy as np
from harness import GRAPH, case

OPS = ["softmax_cross_entropy_with_logits", "softmax_cross_entropy_with_logits_v2"]


@case(op=OPS, labels=[[3], [1, 3]], logits=[[2, 3], [2, 2, 3]])
def one_row_serves_a_whole_batch(tf, m, op, labels, logits):
    row, scores = np.float32([0.25, 0, 0.75]).reshape(labels), m.normal(*logits)
    loss_of = getattr(tf.nn, op)
    fed = m.step(lambda y, x: loss_of(labels=y, logits=x), row, scores)
    return m.value(loss_of(labels=row, logits=scores)), fed(row, scores)


@case(modes=GRAPH, op=OPS)
def fed_labels_of_any_shape_give_the_logits_a_gradient(tf, m, op):
    labels, logits = tf.placeholder(tf.float32, [None, 3]), tf.placeholder(tf.float32, [None, 3])
    loss = getattr(tf.nn, op)(labels=labels, logits=logits)
    feed = {labels: [[0, 1, 0]], logits: m.normal(4, 3)}
    return m.value([loss, tf.gradients(loss, logits)], feed)


@case()
def other_shapes_are_rejected(tf, m):
    loss_of, logits = tf.nn.softmax_cross_entropy_with_logits_v2, m.normal(2, 3)
    return [
        m.rejects(lambda: loss_of([1.0, 0.0], logits)),
        m.rejects(lambda: loss_of(1.0, logits)),
        m.rejects(lambda: loss_of(np.eye(3, dtype="f"), logits)),
        m.rejects(lambda: loss_of(np.eye(3, dtype="f"), logits[:1])),
        m.rejects(lambda: tf.losses.softmax_cross_entropy([[0.0, 1.0, 0.0]], logits)),
    ]
