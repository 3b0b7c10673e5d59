import numpy as np
import pytest

import minigraph as mg
from minigraph import rnn
from minigraph.testing import evaluate, run_in_graph_and_eager_modes

INPUTS = np.random.default_rng(0).normal(size=(3, 5, 2)).astype(np.float32)
LENGTHS = [5, 0, 3]


def initialized(results):
    evaluate(mg.global_variables_initializer())
    return evaluate(results)


def stack_with_dropout():
    mg.set_random_seed(0)
    cells = [rnn.LSTMCell(4, use_peepholes=True, num_proj=3), rnn.GRUCell(3), rnn.BasicRNNCell(2)]
    return rnn.MultiRNNCell([rnn.DropoutWrapper(cell, 0.9, 0.8, 0.7) for cell in cells])


def loss_and_gradients(cell, x):
    with mg.GradientTape() as tape:
        outputs, state = rnn.dynamic_rnn(cell, x, LENGTHS, dtype=mg.float32)
        loss = mg.reduce_sum(outputs**2) + mg.reduce_sum(state[0].c)
    return loss, tape.gradient(loss, cell.variables)


@run_in_graph_and_eager_modes
def test_gradients_through_dropout_and_lengths_have_the_same_bits_in_both_modes():
    loss, grads = initialized(loss_and_gradients(stack_with_dropout(), INPUTS))
    assert all(grad.any() for grad in grads)
    return loss, grads


def test_a_traced_function_gives_the_bits_of_eager_mode():
    def run(wrap):
        with mg.Graph().as_default(), mg.eager_mode():
            cell = stack_with_dropout()
            step = wrap(lambda x: loss_and_gradients(cell, x))
            return evaluate([step(mg.constant(INPUTS)) for _ in range(2)])

    np.testing.assert_equal(run(mg.function), run(lambda step: step))


@run_in_graph_and_eager_modes
def test_static_and_dynamic_runs_of_one_cell_agree():
    mg.set_random_seed(0)
    cell = rnn.BasicLSTMCell(3)
    steps, state = rnn.static_rnn(cell, mg.unstack(INPUTS, axis=1), None, mg.float32, LENGTHS)
    looped = rnn.dynamic_rnn(cell, INPUTS, LENGTHS, dtype=mg.float32)
    unrolled, looped = initialized([(mg.stack(steps, 1), state), looped])
    np.testing.assert_equal(unrolled, looped)
    return looped


@run_in_graph_and_eager_modes
def test_a_plain_pair_of_arrays_serves_as_an_lstms_state():
    pair = np.ones((3, 4), np.float32), np.zeros((3, 4), np.float32)
    _, state = initialized(rnn.dynamic_rnn(rnn.LSTMCell(4), INPUTS, [0, 0, 0], pair))
    np.testing.assert_equal((state.c, state.h), pair)


@run_in_graph_and_eager_modes
def test_no_time_steps_give_no_outputs_and_the_first_state():
    cell = rnn.GRUCell(4)
    outputs, state = initialized(rnn.dynamic_rnn(cell, INPUTS[:, :0], dtype=mg.float32))
    assert outputs.shape == (3, 0, 4) and state.shape == (3, 4) and not state.any()


@run_in_graph_and_eager_modes
def test_inputs_and_outputs_may_be_nested():
    class Totals(rnn.RNNCell):
        state_size = 2
        output_size = (2, mg.TensorShape([]))

        def call(self, inputs, state):
            state += inputs["a"] * inputs["b"]
            return (state, mg.reduce_sum(state, 1)), state

    (totals, sums), _ = rnn.dynamic_rnn(Totals(), {"a": INPUTS, "b": INPUTS}, dtype=mg.float32)
    np.testing.assert_allclose(evaluate(totals), (INPUTS**2).cumsum(1), rtol=1e-6)
    np.testing.assert_allclose(evaluate(sums), (INPUTS**2).cumsum(1).sum(2), rtol=1e-6)


@run_in_graph_and_eager_modes
def test_a_template_shares_the_weights_of_cells_that_it_makes_anew():
    model = mg.make_template("model", lambda: rnn.dynamic_rnn(stack(), INPUTS, dtype=mg.float32))

    def stack():
        return rnn.MultiRNNCell([rnn.GRUCell(2), rnn.GRUCell(2)])

    first, second = initialized([model(), model()])
    np.testing.assert_equal(first, second)
    assert len(mg.trainable_variables()) == 8


def test_a_zero_state_can_be_fed_after_its_gradient_was_built_and_run():
    with mg.Graph().as_default(), mg.Session() as session:
        cell = rnn.MultiRNNCell([rnn.BasicLSTMCell(2)])
        first = cell.zero_state(mg.placeholder(mg.int32), mg.float32)
        outputs, last = rnn.dynamic_rnn(cell, INPUTS, [0, 0, 5], first)
        train = mg.train.AdamOptimizer().minimize(mg.reduce_sum(outputs))
        session.run(mg.global_variables_initializer())
        ones = np.ones((3, 2))
        _, (state,) = session.run([train, last], {first[0].c: ones, first[0].h: 2 * ones})
        np.testing.assert_equal((state.c[:2], state.h[:2]), (ones[:2], 2 * ones[:2]))


def run_gru(*arguments, **options):
    return rnn.dynamic_rnn(rnn.GRUCell(2), *arguments, **options)


def loss_with(targets=(2, 3), **options):
    logits = mg.ones([2, 3, 4])
    return rnn.sequence_loss(logits, mg.zeros(targets, mg.int32), mg.ones([2, 3]), **options)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: run_gru(INPUTS), "dynamic_rnn: give an initial state"),
        (lambda: run_gru(INPUTS[0, 0], dtype=mg.float32), "dynamic_rnn: needs a tensor with axes"),
        (lambda: run_gru(INPUTS, 3, dtype=mg.float32), "dynamic_rnn: `sequence_length`"),
        (lambda: run_gru(INPUTS, [1, 2], dtype=mg.float32), "numbers of conditions and rows"),
        (lambda: run_gru(INPUTS, None, (INPUTS[:, 0],) * 2), "dynamic_rnn: the state must be"),
        (lambda: rnn.static_rnn(rnn.GRUCell(2), mg.constant(INPUTS)), "static_rnn: .*unstack"),
        (lambda: loss_with(targets=(3, 2)), "sequence_loss: .*`targets` must match"),
        (
            lambda: loss_with(average_across_batch=False, sum_over_batch=True),
            "sequence_loss: .*both `average_across",
        ),
    ],
)
@run_in_graph_and_eager_modes
def test_a_mistake_is_refused_at_the_users_line(make, message):
    with pytest.raises((TypeError, ValueError), match=message) as caught:
        make()
    assert __file__ in str(caught.value)


@run_in_graph_and_eager_modes
def test_sequence_loss_takes_a_loss_function_of_flat_labels_and_logits():
    def first_logit(labels, logits):
        assert (labels.shape, logits.shape) == ([6], [6, 4])
        return 3 * logits[:, 0]

    assert evaluate(loss_with(softmax_loss_function=first_logit)) == 3
