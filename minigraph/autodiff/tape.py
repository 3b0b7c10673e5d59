"""A tape listens to dispatch and keeps the calls that depend on what it watches."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

from minigraph.autodiff.backward import BackwardPass, as_anchor, differentiate
from minigraph.core import nest
from minigraph.core.dispatch import recorders
from minigraph.core.errors import blame
from minigraph.core.op import Attributes, Call, Op
from minigraph.core.scopes import name_scope
from minigraph.core.tensor import Tensor


class GradientTape:
    """Records the ops of a `with` block, in either mode, so that they can be differentiated.

    It watches the trainable variables that the block uses, and whatever `watch` is given. Unless
    it is `persistent`, it answers one call of `gradient`, and then lets go of what it recorded.
    """

    def __init__(self, persistent: bool = False, watch_accessed_variables: bool = True) -> None:
        self._persistent, self._watches_variables = persistent, watch_accessed_variables
        self.reset()

    def reset(self) -> None:
        """Forget everything recorded and watched."""
        self._calls: list[Call] = []
        self._tracked: set[Tensor] = set()
        self._variables: dict[Any, None] = {}  # A set that keeps its order.
        self._used_up = False

    def __enter__(self) -> Self:
        if self in recorders.get():
            raise blame("GradientTape", ValueError("this tape is already recording"))
        recorders.set((*recorders.get(), self))
        return self

    def __exit__(self, *exception: object) -> None:
        recorders.set(tuple(other for other in recorders.get() if other is not self))

    @contextmanager
    def stop_recording(self) -> Iterator[None]:
        """Leave the ops of an inner block off this tape."""
        if self not in recorders.get():
            raise blame("stop_recording", RuntimeError("this tape is not recording"))
        self.__exit__()
        try:
            yield
        finally:
            self.__enter__()

    def watch(self, tensor: Any) -> None:
        """Record what depends on these tensors or variables from now on."""
        for leaf in nest.flatten(tensor):
            self._tracked.add(as_anchor("watch", leaf))
            if not isinstance(leaf, Tensor):
                self._variables[leaf] = None

    def watched_variables(self) -> tuple[Any, ...]:
        """Return the watched variables, in the order in which they were made."""
        return tuple(sorted(self._variables, key=lambda variable: variable.number))

    def notice_variable(self, variable: Any) -> None:
        if variable.trainable and self._watches_variables:
            self._tracked.add(variable.anchor)
            self._variables[variable] = None

    def record(self, op: Op, inputs: Sequence[Tensor], attributes: Attributes, result: Any) -> None:
        if op.differentiable and not self._tracked.isdisjoint(inputs):
            outputs = [result] if isinstance(result, Tensor) else result
            if isinstance(outputs, list):
                self._tracked.update(outputs)
                self._calls.append(Call(op, inputs, attributes, outputs))

    def gradient(
        self,
        target: Any,
        sources: Any,
        output_gradients: Any = None,
        unconnected_gradients: str = "none",
    ) -> Any:
        """Return the gradients of the sum of `target`, nested as `sources` is.

        A source that the target does not depend on, or that was not watched, gets None.
        """
        if self._used_up:
            problem = "this tape has been used; for several gradients, pass persistent=True"
            raise blame("GradientTape", RuntimeError(problem))
        targets = [as_anchor("GradientTape", leaf) for leaf in nest.flatten(target)]
        anchors = [as_anchor("GradientTape", leaf) for leaf in nest.flatten(sources)]
        backward = BackwardPass(self._calls, self._tracked.intersection(anchors))
        if not self._persistent:
            self.__exit__()
            self._calls, self._tracked, self._used_up = [], set(), True
        upstream = None if output_gradients is None else nest.flatten(output_gradients)
        with name_scope("gradients", values=targets):
            results = differentiate(backward, targets, upstream, anchors, unconnected_gradients)
        return nest.pack_sequence_as(sources, results)
