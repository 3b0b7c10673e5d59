"""Common subexpressions: where two steps would compute the same values, keep the first."""

from collections.abc import Hashable

import numpy as np

from minigraph.core.op import Effect
from minigraph.core.resources import Cell
from minigraph.core.spec import LIKE, Kind
from minigraph.core.tensor import Tensor
from minigraph.graph.plan import Plan, Step

_LARGEST = 1 << 10  # Elements, of a constant that is compared by its bits.


def merge_duplicates(plan: Plan) -> None:
    for each in plan.walk():
        _merge_in(each)


def _merge_in(plan: Plan) -> None:
    pure: dict[Hashable, Step] = {}
    reads: dict[Cell | None, dict[Hashable, Step]] = {}  # Of each cell, since its last write.
    replacements: dict[Tensor, Tensor] = {}
    for step in plan.steps:
        if step.is_pure:
            seen = pure
        else:
            # The cell behind each handle, or None if only the run will tell.
            cells = [plan.constants.get(x) for x in step.inputs if x.dtype.is_ref]
            if Effect.EXTERNAL in step.effects or (Effect.WRITES in step.effects and None in cells):
                reads.clear()
            for cell in (*cells, None) if Effect.WRITES in step.effects else ():
                reads.pop(cell, None)
            if step.effects != Effect.READS or len(cells) != 1:
                continue
            seen = reads.setdefault(cells[0], {})
        key = _key(plan, step, replacements)
        if key and (first := seen.setdefault(key, step)) is not step:
            replacements.update(zip(step.outputs, first.outputs, strict=True))
    plan.replace(replacements)


def _key(plan: Plan, step: Step, replacements: dict[Tensor, Tensor]) -> Hashable | None:
    """Return what is equal for steps that do the same, or None for a step that must stay."""
    if not step.op.plain_attributes or step.claimed:
        return None
    pairs = zip(step.op.kinds(len(step.inputs)), step.inputs, strict=True)
    inputs = [_identify(plan, kind, replacements.get(x, x)) for kind, x in pairs]
    # To Python, 0.0 equals -0.0 and 1 equals True, but their reprs differ.
    key = step.op, step.kernel, repr(step.attributes), *step.attributes.values(), *inputs
    try:
        hash(key)
    except TypeError:  # An attribute is a list or an array.
        return None
    return key


def _identify(plan: Plan, kind: Kind, tensor: Tensor) -> Hashable:
    """Each `2` in `x * 2 + x * 2` is a tensor of its own, so constants go by their values."""
    value = plan.constants.get(tensor)
    if not isinstance(value, (np.ndarray, np.generic)):
        return tensor
    if kind is LIKE:
        return value.dtype, value.shape
    return (value.dtype, value.shape, value.tobytes()) if value.size <= _LARGEST else tensor
