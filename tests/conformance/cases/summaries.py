"""What the summary ops return: tags, values and buckets."""

import numpy as np
from harness import GRAPH, case


def values_of(tf, m, summary):
    content = summary.numpy() if m.eager else m.value(summary)
    return list(tf.summary.Summary.FromString(content).value)


def tags_of(tf, m, summary):
    return [value.tag for value in values_of(tf, m, summary)]


@case(dtype=["float32", "float64", "int32"])
def scalar(tf, m, dtype):
    [value] = values_of(tf, m, tf.summary.scalar("loss", tf.constant(3, dtype)))
    return value.tag, value.simple_value


@case()
def scalar_refuses_a_vector(tf, m):
    return m.rejects(lambda: tf.summary.scalar("loss", [1.0, 2.0]))


@case(recorded_in=GRAPH)
def tags_follow_scopes_and_families(tf, m):
    with tf.name_scope("train"):
        inner = [tf.summary.scalar("loss", 1.0), tf.summary.scalar("rate", 1.0, family="knobs")]
    cleaned = [tf.summary.scalar(name, 1.0) for name in ("w:0", "top 5", "/a/b")]
    return tags_of(tf, m, tf.summary.merge(inner + cleaned))


@case(GRAPH)
def repeated_names_get_suffixes(tf, m):
    summaries = [tf.summary.scalar("loss", 1.0) for _ in range(2)]
    merged = tf.summary.merge_all()
    return tags_of(tf, m, merged), [summary.name for summary in summaries + [merged]]


@case(GRAPH)
def merge_all_reads_collections(tf, m):
    nothing = tf.summary.merge_all()
    tf.summary.scalar("usual", 1.0)
    tf.summary.scalar("apart", 1.0, ["rare"])
    with tf.name_scope("layer"):
        tf.summary.histogram("weights", [1.0])
    merges = [
        tf.summary.merge_all(*arguments) for arguments in [(), ("rare",), ("summaries", "la")]
    ]
    return nothing, [tags_of(tf, m, merged) for merged in merges]


@case(recorded_in=GRAPH)
def merge_refuses_a_tag_twice(tf, m):
    summary = tf.summary.scalar("loss", 1.0)
    return m.error(lambda: m.value(tf.summary.merge([summary, summary])))


@case(kind=["normal", "zeros", "integers", "empty"])
def histogram(tf, m, kind):
    array = {
        "normal": m.normal(4, 5),
        "zeros": np.zeros(3, "float32"),
        "integers": m.integers(4, 9) - 1,
        "empty": np.zeros(0, "float32"),
    }[kind]
    found = values_of(tf, m, tf.summary.histogram("weights", array))[0].histo
    totals = [found.min, found.max, found.num, found.sum, found.sum_squares]
    return np.array(totals), np.array(found.bucket_limit), list(found.bucket)


@case()
def histogram_refuses_nan(tf, m):
    return m.error(lambda: m.value(tf.summary.histogram("weights", [1.0, np.nan])))


@case(recorded_in=GRAPH, channels=[1, 3, 4], limit=[1, 2, 9])
def image(tf, m, channels, limit):
    values = values_of(tf, m, tf.summary.image("input", m.normal(3, 4, 5, channels), limit))
    return [[v.tag, v.image.height, v.image.width, v.image.colorspace] for v in values]
