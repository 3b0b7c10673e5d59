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
        model = gpt.GPT(5, width=8)  # Two calls, since BLAS may round a batch's rows differently.
        first, second = (model([[1, 2, last]]).numpy()[0] for last in (3, 4))
    np.testing.assert_array_equal(first[:2], second[:2])
    assert not np.allclose(first[2], second[2])
