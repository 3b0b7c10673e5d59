"""Forward mode, from two backward passes, so that no op needs a rule for it.

A backward pass computes `u -> u @ J`. That is linear in `u`, so its own backward pass, at any `u`
at all, computes the transpose: `v -> J @ v`. In a graph, nothing needs the first pass's values, and
it never runs.
"""

from collections.abc import Sequence
from typing import Any

from minigraph import nest
from minigraph.autodiff.backward import has_gradient
from minigraph.autodiff.custom import detach
from minigraph.autodiff.tape import GradientTape
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.errors import blame
from minigraph.core.mode import use_mode_of
from minigraph.core.op import Attributes, Op
from minigraph.core.tensor import Tensor
from minigraph.ops.constants import zeros_like
from minigraph.ops.linked_lists import has_items
from minigraph.transforms.reverse import (
    Function,
    Recording,
    nested_as,
    require_function,
    shaped_as,
    tensors_in,
)

_QUOTIENTS = {"Divide", "ZeroOrQuotient"}
_PRODUCTS = {"Multiply", "ZeroOrProduct", "ZerosOrProduct", "MatMul", "Einsum", "Conv2D"}
# Of the elementwise ops, few are linear; of the others, few are not.
_LINEAR = {"Add", "Subtract", "Negative", "BiasAdd", "Select", "Cast", "Recomputing"}
_LINEAR |= {"TimesPowerOfTwo"}
_NOT_LINEAR = {"ReduceMax", "ReduceMin", "ReduceProd", "ReduceLogsumexp", "Softmax", "LogSoftmax"}
_NOT_LINEAR |= {"EuclideanNorm"}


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
    """Refuses a gradient function that is not linear in its gradient, such as one that clips it."""

    def __init__(self) -> None:
        super().__init__(watch_accessed_variables=False)

    def record(self, op: Op, inputs: Sequence[Tensor], attributes: Attributes, result: Any) -> None:
        pairs = enumerate(zip(op.kinds(len(inputs)), inputs, strict=True))
        places = [n for n, (kind, x) in pairs if kind.carries_gradient and self._holds_gradient(x)]
        outputs = [y for y in nest.flatten(result) if isinstance(y, Tensor)]
        if places and outputs and not _may_be_linear(op, places, outputs[0]):
            raise ValueError(
                "jvp needs each gradient function to be linear in its gradient, and to have a "
                "derivative, but one passes the gradient through this op"
            )
        super().record(op, inputs, attributes, result)
        if not places:  # It takes at most a shape from the gradient.
            self._tracked.difference_update(outputs)

    def _holds_gradient(self, x: Tensor) -> bool:
        return has_gradient(x) and self._tracks([x])


def _may_be_linear(op: Op, places: list[int], output: Tensor) -> bool:
    """Tell that of an op's inputs at some places. A user's op is taken on trust."""
    if output.dtype.is_integer or output.dtype.is_bool:
        return op is has_items
    if not op.differentiable:
        return op is detach
    if not op.is_built_in or op.is_identity:
        return True
    if op.name in _PRODUCTS or op.name in _QUOTIENTS:
        return len(places) == 1 and (op.name not in _QUOTIENTS or places == [0])
    return op.name in _LINEAR if op.elementwise else op.name not in _NOT_LINEAR
