"""What TensorFlow's recorded answers in `tests/conformance` leave open: messages and warnings."""

import pytest


def test_a_failed_assertion_shows_the_message_and_the_values(tf):
    length = tf.placeholder(tf.int32, [])
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"Too long. x <= y .* 9 and y = 8"):
        tf.Session().run(tf.assert_less_equal(length, 8, message="Too long."), {length: 9})
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"(?s)x = 9 .*test_op_spellings"):
        tf.assert_less_equal(9, 8)


def test_a_column_of_class_numbers_broadcasts(tf):
    loss = tf.nn.softmax_cross_entropy_with_logits(labels=[[1], [0]], logits=tf.zeros([2, 2]))
    assert tf.Session().run(loss) == pytest.approx([1.3862944, 0])


def test_an_argument_with_two_spellings_is_given_once(tf):
    normalize = tf.nn.batch_norm_with_global_normalization
    rest = {"m": [1.0], "v": [4.0], "beta": [0.0], "gamma": [1.0], "variance_epsilon": 0.0}
    rest["scale_after_normalization"] = False
    assert tf.Session().run([normalize(t=[5.0], **rest), normalize(input=[5.0], **rest)]) == [2, 2]
    with pytest.raises(TypeError, match="multiple values"):
        normalize(t=[5.0], input=[5.0], **rest)
