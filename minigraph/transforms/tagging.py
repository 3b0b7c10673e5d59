"""A base for transforms that keep a second tensor beside each one, such as its tangent."""

import weakref
from collections.abc import Sequence
from typing import Any

from minigraph.core import dtypes
from minigraph.core.context import Result
from minigraph.core.mode import Branch, LoopBody, LoopCondition
from minigraph.core.slices import flatten_parts
from minigraph.core.spec import Shape
from minigraph.core.tensor import Tensor
from minigraph.core.transform import Transform, dispatch_cond, dispatch_while_loop
from minigraph.ops.constants import zeros_like


class Tagging(Transform):
    """A transform whose `apply` fills `tags`, which it carries through branches and loops.

    A tag has the dtype and shape of its tensor. A float that has none counts as tagged with zeros.
    """

    def __init__(self) -> None:
        self.tags: weakref.WeakKeyDictionary[Tensor, Tensor] = weakref.WeakKeyDictionary()

    def tag(self, x: Tensor) -> Tensor:
        """Return the tag of `x`."""
        return self.tags[x] if x in self.tags else zeros_like(x)

    def cond(self, pred: Tensor, true_fn: Branch, false_fn: Branch) -> Any:
        def with_tags(results: Result) -> tuple[Result, list[Tensor]]:
            return results, [self.tag(y) for y in flatten_parts(results) if _is_float(y)]

        results, tags = dispatch_cond(
            pred, lambda: with_tags(true_fn()), lambda: with_tags(false_fn())
        )
        self.tags.update(zip(filter(_is_float, flatten_parts(results)), tags, strict=True))
        return results

    def while_loop(
        self, condition: LoopCondition, body: LoopBody, state: list[Tensor], shapes: Sequence[Shape]
    ) -> list[Tensor]:
        tagged = [n for n, x in enumerate(state) if _is_float(x) or x in self.tags]

        def with_tags(state: list[Tensor]) -> list[Tensor]:
            return [*state, *(self.tag(state[n]) for n in tagged)]

        def noting_tags(both: list[Tensor]) -> list[Tensor]:
            self.tags.update(zip([both[n] for n in tagged], both[len(state) :], strict=True))
            return both[: len(state)]

        final = dispatch_while_loop(
            lambda both: condition(noting_tags(both)),
            lambda both: with_tags(body(noting_tags(both))),
            with_tags(state),
            [*shapes, *(shapes[n] for n in tagged)],
        )
        return noting_tags(final)


def _is_float(x: object) -> bool:
    return isinstance(x, Tensor) and x.dtype in dtypes.FLOATS
