import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import minigraph as mg
from minigraph.data import Dataset
from minigraph.testing import run_in_graph_and_eager_modes

COUNTS = st.integers(-1, 7)
STAGES = st.one_of(
    st.tuples(st.sampled_from(["take", "skip"]), COUNTS),
    st.tuples(st.just("repeat"), st.integers(0, 3)),
    st.tuples(st.sampled_from(["shuffle", "prefetch"]), st.integers(1, 4)),
    st.tuples(st.just("batch"), st.integers(1, 4), st.booleans()),
)


def generated():
    return Dataset.from_generator(lambda: range(3), mg.int32)


@given(st.tuples(COUNTS, COUNTS, st.sampled_from([-2, 1, 3])), st.lists(STAGES, max_size=4))
@settings(deadline=None, derandomize=True)
def test_the_length_is_what_a_loop_counts(limits, stages):
    with mg.Graph().as_default(), mg.eager_mode():
        dataset = Dataset.range(*limits)
        for name, *arguments in stages:  # The sum gives ragged batches one shape.
            dataset = getattr(dataset, name)(*arguments).map(mg.reduce_sum)
        assert len(dataset) == sum(1 for _ in dataset)


@run_in_graph_and_eager_modes
def test_each_source_has_a_length():
    rows = Dataset.from_tensor_slices({"x": np.zeros((5, 2)), "y": np.zeros(5)})
    assert len(rows) == 5
    assert len(Dataset.from_tensors([1, 2, 3])) == 1
    assert len(Dataset.zip((rows, Dataset.range(3)))) == 3


@run_in_graph_and_eager_modes
def test_a_part_of_an_endless_dataset_has_a_length():
    endless = Dataset.range(3).repeat()
    assert len(endless.batch(2).skip(4).take(7)) == 7
    assert len(Dataset.zip((endless, Dataset.range(5)))) == 5
    assert len(endless.repeat(0)) == len(Dataset.range(0).repeat()) == 0


@pytest.mark.parametrize(
    ("make", "problem"),
    [
        (lambda: Dataset.range(3).repeat().batch(2), "for ever"),
        (lambda: generated().take(2), "unknown"),
        (lambda: Dataset.zip((generated(), Dataset.range(9))), "unknown"),
        (lambda: Dataset.range(mg.constant(3)), "unknown"),
        (lambda: Dataset.range(3).batch(mg.constant(2)), "unknown"),
    ],
)
@run_in_graph_and_eager_modes
def test_a_dataset_without_a_length_says_why_and_is_true(make, problem):
    with pytest.raises(TypeError, match=problem):
        len(make())
    assert make()


def test_one_known_number_of_rows_is_enough():
    with mg.Graph().as_default():
        fed = mg.placeholder(mg.float32, [None])
        assert len(Dataset.from_tensor_slices((fed, np.zeros(4)))) == 4
        with pytest.raises(TypeError, match="unknown number of rows"):
            len(Dataset.from_tensor_slices(fed))


def test_list_and_if_need_no_length():
    with mg.eager_mode():
        assert [int(x) for x in list(generated())] == [0, 1, 2]
        assert Dataset.range(0)
        assert list(Dataset.range(0)) == []
