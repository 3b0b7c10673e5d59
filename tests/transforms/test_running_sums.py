import numpy as np

import minigraph as mg
from minigraph.testing import evaluate, run_in_graph_and_eager_modes
from minigraph.transforms.running_sums import add_gradients


@run_in_graph_and_eager_modes
def test_long_sparse_sums_that_share_their_first_rows_stay_apart():
    def rows(value):
        return mg.IndexedSlices(mg.fill([100, 100], value), mg.range(100), [100, 100])

    shared = add_gradients(rows(1.0), rows(2.0))
    sums = [shared, add_gradients(shared, rows(3.0)), add_gradients(shared, rows(4.0))]
    found = evaluate([each.values[::100, 0] for each in sums])
    assert [x.tolist() for x in found] == [[1, 2], [1, 2, 3], [1, 2, 4]]


@run_in_graph_and_eager_modes
def test_a_loop_that_looks_up_a_row_in_each_turn_gets_them_all():
    table = mg.ones([7, 512])
    with mg.GradientTape() as tape:
        tape.watch(table)
        turn = lambda i, y: (i + 1, y + mg.gather(table, i % 7) * mg.cast(i, y.dtype))  # noqa: E731
        _, y = mg.while_loop(lambda i, _: i < 140, turn, (0, table[0] * 0))
    slope = evaluate(mg.convert_to_tensor(tape.gradient(y, table)))
    np.testing.assert_array_equal(slope[:, 0], np.arange(140).reshape(20, 7).sum(0))
