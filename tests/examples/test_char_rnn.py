from examples import char_rnn


def test_it_learns_to_recite_its_text_and_both_modes_agree():
    losses, text = char_rnn.in_a_graph(200)
    assert losses[0] > 3 and max(losses[-10:]) < 0.1
    assert text[:48] == char_rnn.TEXT[:48]
    assert char_rnn.eagerly(200) == (losses, text)
