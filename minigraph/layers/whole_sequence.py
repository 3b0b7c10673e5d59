"""The LSTM's ops under `vmap`."""

from minigraph.core.op import Op
from minigraph.core.tensor import Tensor
from minigraph.ops.lstm import lstm_as_a_loop, lstm_gradient, lstm_op  # noqa: F401
from minigraph.ops.shapes import transpose
from minigraph.transforms.batch import Batch, merge_first_axes, rank_of, split_first_axis
from minigraph.transforms.batching_rules import RULES


def _for_a_batch(batch: Batch, op: Op, *inputs: Tensor) -> list[Tensor]:
    """Sequences that share their weights can join the op's own batch."""
    if batch.owns(inputs[3]):
        return NotImplemented

    def joined(x: Tensor) -> Tensor:
        value = batch.stack(x)
        if rank_of(x) == 2:
            return merge_first_axes(value)
        return transpose(merge_first_axes(transpose(value, [0, 2, 1, 3])), [1, 0, 2])

    def parted(y: Tensor) -> Tensor:
        if rank_of(y) == 2:
            return split_first_axis(y, like)
        return transpose(split_first_axis(transpose(y, [1, 0, 2]), like), [0, 2, 1, 3])

    like = batch.stack(inputs[1])
    return list(map(parted, op(*[x if n == 3 else joined(x) for n, x in enumerate(inputs)])))


RULES[lstm_op] = RULES[lstm_gradient] = _for_a_batch
