"""An iterator's position is state, like a variable's value: each session has its own."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Self

from minigraph.core.context import renewed_lock
from minigraph.core.errors import (
    FailedPreconditionError,
    OutOfRangeError,
    blame,
    refuse_unsupported,
)
from minigraph.core.mode import Mode, current_mode, use_mode
from minigraph.core.op import Effect, define_op
from minigraph.core.resources import Resources
from minigraph.core.spec import UNCHECKED, Array, Spec, compatible
from minigraph.core.tensor import Tensor
from minigraph.data.layout import Layout
from minigraph.data.stages import ON_THE_CPU, Element, Elements, Run
from minigraph.eager.mode import EagerMode
from minigraph.graph.compiler import Compiler
from minigraph.graph.operation import Operation, ancestors
from minigraph.graph.plan import Plan
from minigraph.ops.handles import new_handle
from minigraph.ops.identity import placeholder_op

if TYPE_CHECKING:
    from minigraph.data.dataset import Dataset

_iterator_op = functools.partial(
    define_op,
    effects=Effect.EXTERNAL,
    uses_resources=True,
    plain_attributes=False,
    differentiable=False,
)


class _Position:
    """How far one session, or eager mode, has come."""

    def __init__(self) -> None:
        self.lock = renewed_lock()
        self.elements: Elements | None = None
        self.failed = False

    def start(self, dataset: Dataset, values: Sequence[Array], resources: Resources) -> None:
        run = Run(dict(zip(dataset.tensors, values, strict=True)), resources)
        self.elements, self.failed = dataset.elements(run), False

    def advance(self) -> Element:
        if self.elements is None:
            raise FailedPreconditionError(
                "the iterator is not initialized in this session; run its initializer first"
            )
        if self.failed:  # A generator that has raised is over, which must not pass for the end.
            raise FailedPreconditionError("the iterator has failed before; start it again")
        self.failed = True
        element = next(self.elements, None)
        self.failed = False
        if element is None:
            raise OutOfRangeError("the iterator has reached the end of its dataset")
        return element


@_iterator_op(lambda *tensors, dataset, key: None, UNCHECKED)
def _make_iterator(*values: Array, dataset: Dataset, key: Iterator, resources: Resources) -> None:
    position = resources.get_or_create(key, _Position)
    with position.lock:
        # A feed may be the user's own array, which they are free to change after this run.
        owned = [
            value if tensor.dtype.is_ref else value.copy()
            for tensor, value in zip(dataset.tensors, values, strict=True)
        ]
        position.start(dataset, owned, resources)


@_iterator_op(lambda specs, key, one_shot: list(specs))
def _iterator_get_next(
    specs: tuple[Spec, ...], key: Iterator, one_shot: Dataset | None, resources: Resources
) -> list[Array]:
    position = resources.get_or_create(key, _Position)
    with position.lock:
        if one_shot and position.elements is None:
            position.start(one_shot, _values_of(one_shot.tensors, resources), resources)
        element = position.advance()
    for array, spec in zip(element, specs, strict=True):
        if not compatible(array.shape, spec.shape):
            raise ValueError(f"promises the shape {spec.shape}, but an element has {array.shape}")
    return list(element)


def _values_of(tensors: list[Tensor], resources: Resources) -> Sequence[Any]:
    """Compute the tensors apart from the run that asks, so that later runs need not repeat it."""
    if not tensors or (graph := tensors[0].graph) is None:
        return [tensor.static_value() for tensor in tensors]
    return Compiler(lambda: Plan(resources).prune(graph, [], tensors, []), ON_THE_CPU)([])


class Iterator:
    """Gives a dataset's elements one by one, and then raises `OutOfRangeError`."""

    def __init__(self, layout: Layout, one_shot: Dataset | None = None) -> None:
        self._layout, self._one_shot = layout, one_shot
        self._mode = current_mode()
        self._initializers: list[
            Operation | None
        ] = []  # One, if the iterator was made for one dataset.

    @classmethod
    def one_shot(cls, dataset: Dataset) -> Self:
        """See `Dataset.make_one_shot_iterator`."""
        with use_mode(current_mode().responsible_for(dataset.tensors)) as mode:
            try:
                for operation in ancestors(map(mode.adopt, dataset.tensors)):
                    if operation.op in (placeholder_op, new_handle):
                        raise ValueError(
                            f"the dataset depends on {operation.name!r}, which needs a feed or "
                            "an initializer; use make_initializable_iterator()"
                        )
            except ValueError as error:
                raise blame("make_one_shot_iterator", error) from None
            if mode is not mode.root and not isinstance(mode, EagerMode):
                problem = "make the iterator outside functions and loops, and call get_next() here"
                raise blame("make_one_shot_iterator", RuntimeError(problem))
            return cls(dataset.layout, dataset)

    @classmethod
    def initializable(cls, dataset: Dataset) -> Self:
        """See `Dataset.make_initializable_iterator`."""
        with use_mode(current_mode().responsible_for(dataset.tensors)):
            iterator = cls(dataset.layout)
            iterator._initializers.append(iterator.make_initializer(dataset))
        return iterator

    @classmethod
    def from_structure(
        cls,
        output_types: Any,
        output_shapes: Any = None,
        shared_name: str | None = None,
        output_classes: None = None,
    ) -> Self:
        """Return an iterator that `make_initializer` can point at any dataset of such elements."""
        subject = "Iterator.from_structure"
        refuse_unsupported(subject, shared_name=shared_name or None, output_classes=output_classes)
        try:
            return cls(Layout.declared(output_types, output_shapes))
        except (TypeError, ValueError) as error:
            raise blame(subject, error) from None

    @property
    def initializer(self) -> Any:
        """The op that starts the iterator. Eagerly it has already run, and this is None."""
        if not self._initializers:
            problem = "has no initializer; use make_initializable_iterator or make_initializer"
            raise blame("This iterator", ValueError(problem))
        return self._initializers[0]

    def make_initializer(self, dataset: Dataset, name: str | None = None) -> Any:
        """Return an op that starts this iterator on `dataset`."""
        try:
            self._layout.require_fit(dataset.layout)
        except (TypeError, ValueError) as error:
            raise blame("Iterator.make_initializer", error) from None
        with self._in_its_graph():
            return _make_iterator(*dataset.tensors, dataset=dataset, key=self, name=name)

    def get_next(self, name: str | None = None) -> Any:
        """Return the next element. In a graph, each run that needs the result moves on by one."""
        specs = self._layout.specs
        with self._in_its_graph():
            parts = _iterator_get_next(specs=specs, key=self, one_shot=self._one_shot, name=name)
        return self._layout.pack(parts)

    def _in_its_graph(self) -> AbstractContextManager[Mode]:
        """Stay in a branch or a trace, but do not add ops to somebody else's graph."""
        mode = current_mode()
        return use_mode(mode if mode.store is self._mode.store else self._mode)

    @property
    def output_types(self) -> Any:
        return self._layout.types

    @property
    def output_shapes(self) -> Any:
        return self._layout.shapes

    def __iter__(self) -> Self:
        if not isinstance(current_mode(), EagerMode) or not isinstance(self._mode, EagerMode):
            problem = (
                "Python can loop over a dataset only in eager mode; in a graph, call "
                "make_one_shot_iterator().get_next() once, and run its result in the loop"
            )
            raise blame("Dataset", RuntimeError(problem))
        return self

    def __next__(self) -> Any:
        try:
            return iter(self).get_next()
        except OutOfRangeError:
            raise StopIteration from None

    next = __next__
