"""Just enough of byte strings to greet the world, and to carry a text beside its numbers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from minigraph.core import dtypes
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.errors import blame
from minigraph.core.kinds import Kind
from minigraph.core.op import define_op
from minigraph.core.spec import Array, Spec, merge
from minigraph.core.tensor import Tensor, TensorLike

STRING = Kind("strings", frozenset({dtypes.string}), default=dtypes.string)


def strings_as_tensor(value: Any) -> Any:
    """Convert a string, or a list or an array of them. Return anything else as it is."""
    first = value
    while isinstance(first, (list, tuple)) and first:
        first = first[0]
    if isinstance(first, np.ndarray) and first.size:
        first = first.flat[0]
    return convert_to_tensor(value, dtypes.string) if isinstance(first, (str, bytes)) else value


def _rule(*parts: Spec, separator: bytes) -> Spec:
    shapes = [part.shape for part in parts if part.shape != ()]
    known = [shape for shape in shapes if shape is not None]
    shape = known[0] if known else None if shapes else ()
    for other in known[1:]:
        shape = merge(shape, other, "the shapes of the strings")
    return Spec(dtypes.string, shape)


@define_op(_rule, STRING, differentiable=False)
def _string_join(*parts: Array, separator: bytes) -> Array:
    join = np.frompyfunc(lambda *each: separator.join(each), len(parts), 1)
    return np.asarray(join(*parts), object)


def string_join(
    inputs: Sequence[TensorLike | str | bytes], separator: str = "", name: str | None = None
) -> Tensor:
    """Join strings element by element. Each of `inputs` is one string, or has the others' shape."""
    if not len(inputs):
        raise blame("StringJoin", ValueError("needs at least one tensor"))
    parts = [x.tolist() if isinstance(x, np.ndarray) else x for x in inputs]
    return _string_join(*parts, separator=separator.encode(), name=name)
