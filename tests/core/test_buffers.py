import threading

import numpy as np

import minigraph as mg
from minigraph.ops import buffers

SHAPE, FLOAT32 = (301, 307), np.dtype(np.float32)


def test_a_block_is_reused_only_when_not_even_a_view_refers_to_it():
    first = buffers.empty(SHAPE, FLOAT32)
    address, view = first.ctypes.data, first[5:].T
    del first
    second = buffers.empty(SHAPE, FLOAT32)
    assert not np.shares_memory(second, view)
    del view
    assert buffers.empty(SHAPE, FLOAT32).ctypes.data == address


def test_a_free_block_is_found_among_many_in_use(monkeypatch):
    monkeypatch.setattr(buffers, "_pool", buffers._Pool())
    held = [buffers.empty(SHAPE, FLOAT32) for _ in range(100)]
    addresses = [array.ctypes.data for array in held]
    assert len(set(addresses)) == 100
    assert not any(address % 64 for address in addresses)
    for position in (0, 50, 99, 0):
        held[position] = None
        held[position] = buffers.empty(SHAPE, FLOAT32)
        assert held[position].ctypes.data == addresses[position]


def test_a_block_returns_to_its_pool_from_another_thread():
    held = [buffers.empty(SHAPE, FLOAT32)]
    address = held[0].ctypes.data
    thread = threading.Thread(target=held.clear)
    thread.start()
    thread.join()
    assert buffers.empty(SHAPE, FLOAT32).ctypes.data == address


def test_the_pool_keeps_no_more_than_its_limit(monkeypatch):
    monkeypatch.setattr(buffers, "_MOST_KEPT", 1 << 20)
    monkeypatch.setattr(buffers, "_pool", buffers._Pool())
    held = [buffers.full(SHAPE, number, FLOAT32) for number in range(10)]
    assert 0 < buffers._pool.total <= 1 << 20
    assert [array[0, 0] for array in held] == list(range(10))


def test_results_are_never_overwritten_by_later_steps():
    batches = [np.full(SHAPE, number, np.float32) for number in range(4)]
    with mg.Graph().as_default(), mg.Session() as session:
        x = mg.placeholder(mg.float32, SHAPE)
        y = mg.nn.relu(x + x)
        fetched = [session.run(y, {x: batch}) for batch in batches]
    with mg.eager_mode():
        step = mg.function(lambda x: mg.nn.relu(x + x))
        kept = [step(batch)[1:] for batch in batches] + [mg.add(batch, batch) for batch in batches]
    assert [np.unique(result).tolist() for result in fetched + kept] == [[0], [2], [4], [6]] * 3
