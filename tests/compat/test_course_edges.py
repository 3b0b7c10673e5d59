"""Edges that course scripts meet: a scalar's shape, zeros of strings, labels of another rank."""

import numpy as np
import pytest

import minigraph as mg
from minigraph.testing import evaluate


@pytest.fixture(params=[mg.graph_mode, mg.eager_mode], autouse=True)
def mode(request, tf):
    with tf.Session(), request.param():
        yield


def hidden(tf, array, shape):
    """In a graph, only `shape` is known of the array."""
    return (
        tf.constant(array) if tf.executing_eagerly() else tf.placeholder_with_default(array, shape)
    )


@pytest.mark.parametrize(
    ("use", "expected"),
    [
        ("tf.convert_to_tensor(scalar)", []),
        ("tf.identity(scalar)", []),
        ("tf.stack(scalar)", []),
        ("tf.stack([scalar, scalar])", [[], []]),
        ("tf.zeros_like(scalar)", []),
        ("tf.reduce_prod(tf.TensorShape([4])[1:])", 1),
        ("tf.concat([scalar, [3]], 0)", [3]),
        ("tf.stack(tf.TensorShape([2, 3]))", [2, 3]),
    ],
)
def test_a_shape_is_integers_even_if_it_has_no_sizes(tf, use, expected):
    result = eval(use, {"tf": tf, "scalar": tf.TensorShape([])})
    assert (result.dtype, evaluate(result).tolist()) == (tf.int32, expected)


def test_an_empty_list_is_still_floats_and_a_shape_takes_a_given_dtype(tf):
    assert tf.convert_to_tensor([]).dtype is tf.float32
    assert tf.convert_to_tensor(tf.TensorShape([]), tf.int64).dtype is tf.int64


@pytest.mark.parametrize(
    "backend", ["numpy", pytest.param("cuda", marks=pytest.mark.gpu)], indirect=True
)
@pytest.mark.parametrize(
    ("use", "expected"),
    [
        ("tf.zeros_like([b'pear', b'plum'])", [b"", b""]),
        ("tf.zeros_like('pear')", b""),
        ("tf.zeros_like(tf.ones([1, 2]), tf.string)", [[b"", b""]]),
        ("tf.zeros([2], tf.string) + 'a'", [b"a", b"a"]),
        ("tf.zeros([], 'string')", b""),
        ("tf.fill([2], 'a')", [b"a", b"a"]),
        ("tf.fill([1], tf.constant(['a', 'b'])[1])", [b"b"]),
    ],
)
def test_the_zero_of_strings_is_the_empty_one(tf, use, expected, backend):
    result = eval(use, {"tf": tf})
    assert (result.dtype, result.shape) == (tf.string, np.shape(expected))
    assert np.asarray(evaluate(result), object).tolist() == expected


def test_strings_have_no_one(tf):
    with pytest.raises(TypeError, match="but got string"):
        tf.ones_like([b"pear"])


def test_an_element_that_was_never_written_is_no_number_among_strings(tf):
    assert evaluate(tf.TensorArray(tf.string, 2, element_shape=[1]).read(1)).tolist() == [b""]


def labels_and_logits(label_shape, logit_shape):
    generator = np.random.default_rng(0)
    labels = generator.dirichlet(np.ones(label_shape[-1]), label_shape[:-1])
    return np.float32(labels), np.float32(generator.normal(size=logit_shape))


@pytest.mark.parametrize("version", ["", "_v2"])
@pytest.mark.parametrize("known", ["sizes", "ranks", "nothing"])
@pytest.mark.parametrize(
    "shapes",
    [
        [(1, 3, 2), (3, 2)],
        [(1, 1, 3, 2), (3, 2)],
        [(3, 1, 2), (3, 2)],
        [(1, 1, 2), (3, 2)],
        [(1, 2), (2,)],
        [(3, 2), (3, 1, 2)],
        [(6, 4), (2, 3, 4)],
        [(2, 3, 4), (6, 4)],
        [(3, 2, 4), (2, 3, 4)],
        [(0, 4), (0, 3, 4)],
    ],
    ids=str,
)
def test_labels_pair_up_with_logits_row_by_row(tf, version, known, shapes):
    labels, logits = arrays = labels_and_logits(*shapes)
    static = {"sizes": np.shape, "ranks": lambda x: [None] * x.ndim, "nothing": lambda x: None}
    y, x = (hidden(tf, array, static[known](array)) for array in arrays)
    losses = getattr(tf.nn, f"softmax_cross_entropy_with_logits{version}")(labels=y, logits=x)
    classes = logits.shape[-1]
    logs = logits - np.log(np.exp(logits).sum(-1, keepdims=True))
    expected = -(labels.reshape(-1, classes) * logs.reshape(-1, classes)).sum(-1)
    np.testing.assert_allclose(
        evaluate(losses), expected.reshape(logits.shape[:-1]), 1e-5, strict=True
    )


def test_a_list_of_labels_gets_a_gradient_only_from_the_second_version(tf):
    labels, logits = map(tf.constant, labels_and_logits((3, 2), (3, 2)))
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(labels)
        first = tf.nn.softmax_cross_entropy_with_logits(labels=[labels], logits=logits)
        second = tf.nn.softmax_cross_entropy_with_logits_v2([labels], logits)
    assert tape.gradient(first, labels) is None
    slope = tape.gradient(second, labels)
    np.testing.assert_allclose(evaluate(slope), -evaluate(tf.nn.log_softmax(logits)), 1e-6)


def test_labels_that_do_not_fit_are_still_refused_with_advice(tf):
    loss_of, logits = tf.nn.softmax_cross_entropy_with_logits, tf.zeros([2, 3, 4])
    with pytest.raises(ValueError, match="use sparse_softmax_cross_entropy"):
        loss_of(labels=tf.zeros([2, 3]), logits=logits)
    with pytest.raises((ValueError, tf.errors.InvalidArgumentError), match="Reshape"):
        evaluate(loss_of(labels=tf.zeros([5, 4]), logits=logits))
    with pytest.raises(TypeError, match="labels=, logits="):
        loss_of(logits, logits)


def test_minigraphs_own_loss_refuses_labels_of_another_rank():
    with pytest.raises(ValueError, match="do not fit logits"):
        mg.nn.softmax_cross_entropy_with_logits_v2(*labels_and_logits((1, 3, 2), (3, 2)))
