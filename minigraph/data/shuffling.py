"""Shuffling, and the seeds that decide when two passes through a dataset have the same order."""

import functools
import itertools
import random
import weakref

from minigraph.core.mode import current_mode
from minigraph.core.resources import new_stream
from minigraph.core.store import Seed
from minigraph.data.stages import Elements, Run

_numbers: "weakref.WeakKeyDictionary[Seed, itertools.count[int]]" = weakref.WeakKeyDictionary()


class Shuffle:
    """One call of `Dataset.shuffle`. It has a stream of seeds, with one seed for each pass.

    Every iterator reads that stream from its start, and so does each side of a `zip`. That is why
    `take` and `skip` can split a shuffled dataset, and why two views of it stay in step.
    """

    def __init__(self, has_op_seed: bool, reshuffle: bool) -> None:
        seed = current_mode().store.seed
        self._graph_seed, self._reshuffle = seed.value, reshuffle
        self._stream_name = None
        if seed.value is not None and not has_op_seed:  # Each shuffle must get its own order.
            number = next(_numbers.setdefault(seed, itertools.count()))
            self._stream_name = f"ShuffleDataset:{number or None}"
        elif not reshuffle:
            self._stream_name = f"shuffle {new_stream(None, None).integers(2**63)}"

    def next_seed(self, run: Run, op_seed: int | None) -> int:
        name = self._stream_name if op_seed is None else f"shuffle with seed {op_seed}"
        if name is None:  # Nothing fixes the order, so each iterator gets a stream of its own.
            draw = run.resources.stream("ShuffleDataset", None).integers
            name = run.keep(self, lambda: f"shuffle {draw(2**63)}")
        start = functools.partial(new_stream, self._graph_seed, name)
        stream = run.keep((self, run.view), start) if self._reshuffle else start()
        return int(stream.integers(2**63))


def shuffled(elements: Elements, buffer_size: int, seed: int) -> Elements:
    """Keep a buffer full, and hand out a random one of its elements each time."""
    pick = random.Random(seed).randrange  # For single draws, several times faster than NumPy.
    buffer = list(itertools.islice(elements, buffer_size))
    while buffer:
        index = pick(len(buffer))
        buffer[index], buffer[-1] = buffer[-1], buffer[index]
        yield buffer.pop()
        buffer.extend(itertools.islice(elements, 1))
