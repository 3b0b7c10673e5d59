"""Checking the `(gradient, variable)` pairs of a step, so that a bad one changes no variable."""

import warnings
from collections import Counter
from collections.abc import Sequence
from typing import Any

from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.errors import blame, user_location
from minigraph.core.mode import current_mode
from minigraph.core.slices import IndexedSlices
from minigraph.core.spec import merge
from minigraph.core.tensor import Tensor
from minigraph.ops.gathering import require_rows_fit
from minigraph.train import mistakes
from minigraph.variables.variable import Variable

Pair = tuple[Tensor | IndexedSlices, Variable]


def checked_pairs(optimizer: str, given: Sequence[tuple[Any, Variable]]) -> list[Pair]:
    """Return the pairs that have a gradient, with each converted to fit its variable."""
    pairs = [(_fitted(optimizer, g, v), v) for g, v in given if g is not None]
    if not pairs:
        raise blame(optimizer, mistakes.no_gradients([v for _, v in given]))
    if len({variable for _, variable in pairs}) < len(pairs):
        return [(_fitted(optimizer, g, v), v) for g, v in _without_repeats(optimizer, given)]
    return pairs


def require_same_mode(optimizer: str, variable: Variable) -> None:
    try:
        current_mode().adopt(variable.anchor)
    except ValueError as error:
        raise blame(f"{optimizer}, for {variable.name!r}", error) from None


def _fitted(optimizer: str, gradient: Any, variable: Variable) -> Tensor | IndexedSlices:
    try:
        if not isinstance(variable, Variable) or not variable.dtype.is_floating:
            raise TypeError("only variables of a floating-point dtype can be optimized")
        if (
            type(gradient) is type(variable.anchor) is current_mode().ready_type
            and gradient.spec == variable.spec
        ):
            return gradient
        require_same_mode(optimizer, variable)
        if not isinstance(gradient, IndexedSlices):
            gradient = current_mode().adopt(convert_to_tensor(gradient, variable.dtype))
            merge(variable.spec.shape, gradient.spec.shape, "the shapes of variable and gradient")
            return gradient
        if variable.constraint:
            raise ValueError("a constraint needs a dense gradient; use convert_to_tensor")
        values = convert_to_tensor(gradient.values, variable.dtype)
        indices = convert_to_tensor(gradient.indices)
        require_rows_fit(variable.spec.shape, indices.spec, values.spec)
        return IndexedSlices(values, indices, variable.spec.shape)
    except (TypeError, ValueError) as error:
        blame(f"{optimizer}, for {getattr(variable, 'name', variable)!r}", error)
        raise


def _without_repeats(optimizer: str, given: Sequence[tuple[Any, Variable]]) -> list[Any]:
    """Drop a pair that comes again. Different gradients may be meant, and make a step each."""
    pairs = {(id(g), v): (g, v) for g, v in given if g is not None}.values()
    if repeated := [v.name for v, n in Counter(v for _, v in pairs).items() if n > 1]:
        message = (
            f"{optimizer} takes several steps at once for {repeated}, one for each gradient. "
            "List each variable once, with the sum of its gradients if it has several"
        )
        warnings.warn_explicit(message, UserWarning, *user_location())
    return list(pairs)
