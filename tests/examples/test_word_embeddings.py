import numpy as np

from examples import word_embeddings
from examples.word_embeddings import TOPICS, WORDS


def test_the_nearest_words_share_their_topic_and_both_modes_agree():
    losses, nearest = word_embeddings.in_a_graph(400)
    for topic in TOPICS:
        assert {WORDS[other] for word in topic for other in nearest[WORDS.index(word)]} <= {*topic}
    eager_losses, eager_nearest = word_embeddings.eagerly(400)
    assert eager_losses == losses
    np.testing.assert_array_equal(eager_nearest, nearest)
