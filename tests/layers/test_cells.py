import numpy as np
import pytest

import minigraph as mg
from minigraph import rnn
from minigraph.testing import evaluate, run_in_graph_and_eager_modes


def one_step(cell, inputs=None):
    mg.set_random_seed(0)
    inputs = mg.ones([50, 4]) if inputs is None else inputs
    results = cell(inputs, cell.zero_state(50, mg.float32))
    evaluate(mg.global_variables_initializer())
    return evaluate(results)


@run_in_graph_and_eager_modes
def test_output_dropout_leaves_the_state_whole():
    output, state = one_step(rnn.DropoutWrapper(rnn.GRUCell(8), output_keep_prob=0.25))
    assert 0.15 < np.mean(output != 0) < 0.35
    np.testing.assert_array_equal(output[output != 0], 4 * state[output != 0])
    assert state.all()
    return output


@run_in_graph_and_eager_modes
def test_state_dropout_spares_the_memory_of_an_lstm():
    stack = rnn.MultiRNNCell([rnn.LSTMCell(8), rnn.GRUCell(8)])
    output, (lstm, gru) = one_step(rnn.DropoutWrapper(stack, state_keep_prob=mg.constant(0.5)))
    assert output.all() and lstm.c.all()
    assert 0.35 < np.mean(lstm.h == 0) < 0.65 and 0.35 < np.mean(gru == 0) < 0.65
    return lstm, gru


@run_in_graph_and_eager_modes
def test_state_dropout_spares_the_memory_of_an_lstm_inside_a_dict():
    class Keyed(rnn.RNNCell):
        def __init__(self):
            super().__init__()
            self.lstm = rnn.LSTMCell(8)

        @property
        def state_size(self):
            return {"lstm": self.lstm.state_size}

        def call(self, inputs, state):
            output, new_state = self.lstm(inputs, state["lstm"])
            return output, {"lstm": new_state}

    _, state = one_step(rnn.DropoutWrapper(Keyed(), state_keep_prob=0.5))
    assert state["lstm"].c.all() and not state["lstm"].h.all()


@run_in_graph_and_eager_modes
def test_input_dropout_makes_equal_examples_differ():
    output, _ = one_step(rnn.DropoutWrapper(rnn.BasicRNNCell(1), input_keep_prob=0.5))
    assert len(np.unique(output)) > 8
    return output


@run_in_graph_and_eager_modes
def test_wrappers_list_the_variables_of_their_cells():
    cell = rnn.DropoutWrapper(rnn.MultiRNNCell([rnn.BasicRNNCell(2)]))
    one_step(cell)
    names = [f"multi_rnn_cell/cell_0/basic_rnn_cell/{name}:0" for name in ("kernel", "bias")]
    assert [variable.name for variable in cell.trainable_variables] == names


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: rnn.LSTMCell(2, num_unit_shards=2), NotImplementedError, "num_unit_shards"),
        (lambda: rnn.LSTMCell(2, num_proj_shards=2), NotImplementedError, "num_proj_shards"),
        (
            lambda: rnn.DropoutWrapper(rnn.GRUCell(2), variational_recurrent=True),
            NotImplementedError,
            "variational_recurrent",
        ),
        (lambda: rnn.DropoutWrapper(rnn.GRUCell(2), 1, 0), ValueError, "output_keep_prob"),
        (lambda: rnn.MultiRNNCell([rnn.GRUCell]), TypeError, "MultiRNNCell: needs a cell"),
        (lambda: rnn.GRUCell(2.5), ValueError, "GRUCell: `num_units`"),
        (lambda: one_step(rnn.GRUCell(2), mg.ones([50])), ValueError, r"GRUCell.*\[batch, feat"),
        (lambda: one_step(rnn.GRUCell(2), mg.ones([50, 1], mg.int32)), TypeError, "floating"),
        (lambda: rnn.LSTMCell(2)(mg.ones([2, 2]), mg.ones([2, 2])), ValueError, "zero_state"),
        (lambda: rnn.RNNCell().zero_state(1, mg.float32), NotImplementedError, "state_size"),
    ],
)
@run_in_graph_and_eager_modes
def test_a_mistake_is_refused_at_the_users_line(make, error, message):
    with pytest.raises(error, match=message) as caught:
        make()
    assert __file__ in str(caught.value)
