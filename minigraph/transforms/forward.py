"""Forward mode, from two backward passes, so that no op needs a rule for it.

A backward pass computes `u -> u @ J`. That is linear in `u`, so its own backward pass, at any `u`
at all, computes the transpose: `v -> J @ v`. In a graph, nothing needs the first pass's values, and
it never runs.
"""

from collections.abc import Sequence
from typing import Any

from minigraph import nest
from minigraph.autodiff.custom import detach
from minigraph.autodiff.tape import GradientTape
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.errors import blame
from minigraph.core.mode import use_mode_of
from minigraph.core.op import Attributes, Op
from minigraph.core.tensor import Tensor
from minigraph.ops.constants import zeros_like
from minigraph.transforms.reverse import (
    Function,
    Recording,
    nested_as,
    require_function,
    shaped_as,
    tensors_in,
)


def jvp(
    f: Function, primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> tuple[Any, ...]:
    """Return `f(*primals)` and its derivative along `tangents`, which is `J @ tangents`.

    The tangents are shaped as the primals, and the derivative as the result. With `has_aux`, `f`
    returns `(output, aux)`, and `aux` is a third result.

        y, slope = jvp(sin, (0.0,), (2.0,))  # 0 and 2
    """
    require_function("jvp", f)
    if not isinstance(primals, (tuple, list)) or not isinstance(tangents, (tuple, list)):
        raise blame("jvp", TypeError("needs two tuples, as in jvp(f, (x,), (tangent,))"))
    recording = Recording("jvp", f, primals, range(len(primals)), has_aux, persistent=False)
    directions = shaped_as("jvp", "tangent", recording.inputs, tangents)
    with use_mode_of(nest.flatten([recording.inputs])):
        weights = [zeros_like(y) for y in tensors_in(recording.outputs)]
        with _LinearTape() as tape:
            tape.watch(weights)
            pulled = tensors_in(recording.pull_back(weights))
        slopes = tape.gradient(pulled, weights, directions, unconnected_gradients="zero")
    derivative = nested_as(recording.outputs, map(convert_to_tensor, slopes))
    return recording.outputs, derivative, *recording.aux


class _LinearTape(GradientTape):
    """Refuses a gradient function that it cannot see through, for which it would find zero."""

    def __init__(self) -> None:
        super().__init__(watch_accessed_variables=False)

    def record(self, op: Op, inputs: Sequence[Tensor], attributes: Attributes, result: Any) -> None:
        outputs = [y for y in nest.flatten(result) if isinstance(y, Tensor) and y.dtype.is_floating]
        if not op.differentiable and outputs and op is not detach and self._tracks(inputs):
            raise ValueError(
                "jvp differentiates each gradient function, but one passes its gradient through "
                "this op, which has no derivative"
            )
        super().record(op, inputs, attributes, result)
