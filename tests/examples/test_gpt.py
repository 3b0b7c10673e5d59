import numpy as np

import minigraph as mg
from examples import gpt


def test_it_learns_to_recite_a_short_text():
    text = "the ferry leaves at dawn with bread. " * 4
    losses, written = gpt.learn_and_write(text, "the ferry", steps=150, count=20)
    assert losses[0] > 2.5 and losses[-1] < 0.2
    assert written == text[:29]


def test_no_logit_depends_on_a_later_token():
    with mg.Graph().as_default(), mg.eager_mode():
        first, second = gpt.GPT(5, width=8)([[1, 2, 3], [1, 2, 4]]).numpy()
    np.testing.assert_allclose(first[:2], second[:2], atol=1e-6)
    assert not np.allclose(first[2], second[2])
