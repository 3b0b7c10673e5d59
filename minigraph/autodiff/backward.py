"""The backward pass: visit the calls in reverse, and hand each one's gradients to its inputs."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

from minigraph.autodiff.sums import Gradient, absent_together, add_gradients, made_present, or_zeros
from minigraph.core import dtypes
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.errors import blame
from minigraph.core.mode import current_mode
from minigraph.core.op import Call
from minigraph.core.slices import IndexedSlices, map_parts
from minigraph.core.spec import compatible
from minigraph.core.tensor import Operand, Tensor
from minigraph.ops.constants import fill_like, zeros_like
from minigraph.ops.gathering import sum_duplicates
from minigraph.ops.identity import pass_on
from minigraph.ops.shapes import shape


def has_gradient(tensor: Tensor) -> bool:
    """Tell whether the dtype can carry a gradient. Integers and booleans cannot."""
    return tensor.spec.dtype.is_floating or tensor.spec.dtype is dtypes.variant


class BackwardPass:
    """Gradients with respect to `sources`, through `calls` in the order they were made."""

    def __init__(
        self, calls: Iterable[Call], sources: Iterable[Tensor], stops: Collection[Tensor] = ()
    ) -> None:
        self.sources, self.stops = set(filter(has_gradient, sources)), stops
        self.sums: dict[Tensor, Gradient] = {}
        # Only what depends on a source needs a gradient.
        self.wanted, self.calls = set(self.sources), []
        for call in calls:
            if call.op.differentiable and not self.wanted.isdisjoint(_carriers(call)):
                self.wanted.update(filter(has_gradient, call.outputs))
                self.calls.append(call)

    def add(self, tensor: Tensor, gradient: Gradient | None) -> None:
        """Add one term to the gradient of `tensor`."""
        if gradient is not None and tensor in self.wanted:
            earlier = self.sums.get(tensor)
            self.sums[tensor] = gradient if earlier is None else add_gradients(earlier, gradient)

    def run(self) -> None:
        """Visit every call. Afterwards `sums` holds the gradients of the sources."""
        mode = current_mode()
        while self.calls:
            call = self.calls.pop()  # Letting go of it frees the forward values early.
            grads = list(map(self._take, call.outputs))
            if grads.count(None) < len(grads):
                with mode.differentiating(call):
                    (call.op.backward or _apply_gradient_function)(call, grads, self)

    def _take(self, tensor: Tensor) -> Gradient | None:
        if tensor in self.stops:
            return None
        return self.sums.get(tensor) if tensor in self.sources else self.sums.pop(tensor, None)


def _carriers(call: Call) -> Sequence[Tensor]:
    """Return the inputs that a gradient can reach. One that only lends its shape is not."""
    if call.op.all_inputs_carry_gradients:
        return call.inputs
    pairs = zip(call.op.kinds(len(call.inputs)), call.inputs, strict=True)
    return [tensor for kind, tensor in pairs if kind.carries_gradient]


def _apply_gradient_function(call: Call, grads: list[Any], backward: BackwardPass) -> None:
    function = call.op.gradient_function
    if function is None:
        problem = "has no gradient; register one with @op.gradient, or use stop_gradient"
        raise blame(call.op.name, LookupError(problem))
    if function is not pass_on:
        grads = [None if grad is None else grad.as_tensor() for grad in grads]
    elif isinstance(grads[0], IndexedSlices) and call.input in backward.sums:
        # One sum joins another. A graph's branch may have made it dense, so it must round as that.
        grads = [sum_duplicates(grads[0])]
    if len(grads) > 1 and len(given := [grad for grad in grads if grad is not None]) > 1:
        # The op takes its outputs' gradients together, so one that is absent must count as zeros.
        grads = [
            or_zeros(grad, output, *given) if grad is not None and grad.spec.optional else grad
            for grad, output in zip(grads, call.outputs, strict=True)
        ]
    results = function(call, *grads)
    results = results if isinstance(results, (list, tuple)) else [results]
    for tensor, result in zip(call.inputs, results, strict=False):
        if tensor in backward.wanted:
            result = result() if callable(result) else result
            backward.add(tensor, None if result is None else _fitted(call.op.name, result, tensor))


def _fitted(subject: str, gradient: Any, tensor: Tensor) -> Gradient:
    """Return `gradient` as a tensor or as slices, and raise if it cannot be that of `tensor`."""
    dtype, sizes = tensor.spec.dtype.base_dtype, tensor.spec.shape
    if isinstance(gradient, Tensor) and gradient.spec[:2] == (dtype, sizes):
        return gradient
    if isinstance(gradient, IndexedSlices):
        gradient = absent_together(map_parts(convert_to_tensor, gradient))
        if gradient.dense_shape is None:
            gradient.dense_shape = shape(tensor)
    elif not isinstance(gradient, Tensor):
        gradient = convert_to_tensor(gradient, dtype)
    if gradient.spec.dtype is not dtype or not compatible(gradient.spec.shape, sizes):
        problem = f"a gradient of {gradient.dtype} {gradient.shape} does not fit {dtype} {sizes}"
        raise blame(subject, ValueError(problem))
    return gradient


def as_anchor(subject: str, value: Any) -> Tensor:
    """Return the tensor that stands for a source: itself, or a variable's handle."""
    if not isinstance(value, Operand):
        raise blame(subject, TypeError(f"needs tensors or variables, but got {value!r}"))
    return value.anchor


def differentiate(
    backward: BackwardPass,
    targets: Sequence[Tensor],
    upstream: Sequence[Any] | None,
    sources: Sequence[Tensor],
    unconnected: str,
) -> list[Gradient | None]:
    """Run a pass from the sum of `targets`, weighted by `upstream`, and return the gradients."""
    if unconnected not in ("none", "zero"):
        raise blame("gradients", ValueError("unconnected_gradients is 'none' or 'zero'"))
    if upstream is not None and len(upstream) != len(targets):
        problem = f"got {len(upstream)} output gradients for {len(targets)} targets"
        raise blame("gradients", ValueError(problem))
    for target, weight in zip(targets, upstream or [None] * len(targets), strict=True):
        if target in backward.wanted:
            weight = 1 if weight is None else weight
            if isinstance(weight, (int, float)):
                weight = fill_like(target, value=weight, dtype=target.dtype.base_dtype, name="seed")
            backward.add(target, _fitted("gradients", weight, target))
    backward.run()

    def result(source: Tensor) -> Gradient | None:
        if source in backward.sums:
            return made_present(backward.sums[source], source)
        return zeros_like(source) if unconnected == "zero" else None

    return list(map(result, sources))
