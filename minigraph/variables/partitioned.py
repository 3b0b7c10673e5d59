"""One large variable held as several, so that the parts can live on different devices."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from minigraph.core.dtypes import DType
from minigraph.core.errors import blame
from minigraph.core.spec import Spec
from minigraph.core.tensor import Operand, Tensor
from minigraph.core.tensor_shape import TensorShape
from minigraph.ops.joining import concat

if TYPE_CHECKING:
    from minigraph.variables.variable import Variable


class PartitionInfo(NamedTuple):
    """Tells an initializer where its part lies in the whole."""

    full_shape: Sequence[int]
    var_offset: Sequence[int]


class PartitionedVariable(Operand):
    """Iterating gives the parts, which are variables. As a tensor, it is the whole."""

    def __init__(self, name: str, spec: Spec, parts: list[Variable], axis: int) -> None:
        self.name, self.spec, self.parts, self.axis = name, spec, parts, axis
        self.graph, self.location, self.number = parts[0].graph, parts[0].location, parts[0].number

    def as_tensor(self) -> Tensor:
        return concat(self.parts, self.axis)

    @property
    def anchor(self) -> Tensor:
        problem = "it is partitioned; use list(variable) for its parts, or convert_to_tensor"
        raise blame(f"Variable {self.name!r}", TypeError(problem))

    def __iter__(self) -> Iterator[Any]:
        return iter(self.parts)

    def __len__(self) -> int:
        return len(self.parts)

    def __repr__(self) -> str:
        return f"<PartitionedVariable {self.name!r} shape={self.shape} in {len(self)} parts>"


def parts_of(variables: Sequence[Operand]) -> list[Any]:
    """Return the variables, with its parts in the place of each partitioned one."""
    return [part for v in variables for part in (v if isinstance(v, PartitionedVariable) else [v])]


def fixed_size_partitioner(num_shards: int, axis: int = 0) -> Callable[..., list[int]]:
    """Return a partitioner that cuts `axis` in `num_shards`. The first parts take the remainder."""

    def partitioner(shape: Sequence[int], dtype: DType | None = None) -> list[int]:
        counts = [1] * len(shape)
        counts[axis] = min(num_shards, int(shape[axis]))
        return counts

    return partitioner


def partition(
    name: str,
    shape: tuple[int, ...],
    dtype: DType,
    partitioner: Callable[..., Sequence[int]],
    make_part: Callable[..., Variable],
) -> PartitionedVariable:
    """Make the parts with `make_part(name, shape, partition_info)`."""
    counts = list(partitioner(shape=TensorShape(shape), dtype=dtype))
    if len(counts) != len(shape) or min(counts) < 1 or sum(count > 1 for count in counts) > 1:
        raise ValueError(f"a partitioner must cut one axis of {shape}, but gave {counts}")
    axis = counts.index(max(counts))
    size, remainder = divmod(shape[axis], counts[axis])
    parts = []
    for number in range(counts[axis]):
        start = number * size + min(number, remainder)
        info = PartitionInfo(shape, [start if i == axis else 0 for i in range(len(shape))])
        part_shape = (*shape[:axis], size + (number < remainder), *shape[axis + 1 :])
        parts.append(make_part(f"{name}/part_{number}", part_shape, info))
    return PartitionedVariable(name, Spec(dtype, shape), parts, axis)
