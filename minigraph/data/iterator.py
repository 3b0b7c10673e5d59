"""An iterator's position is state, like a variable's value: each session has its own."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from minigraph.core import errors
from minigraph.core.context import renewed_lock
from minigraph.core.errors import FailedPreconditionError, OutOfRangeError, blame
from minigraph.core.mode import Mode, current_mode, use_mode
from minigraph.core.op import Effect, define_op
from minigraph.core.resources import Cell, Resources
from minigraph.core.spec import UNCHECKED, Array, compatible
from minigraph.core.tensor import Tensor
from minigraph.data.layout import Described, Layout, blamed
from minigraph.data.stages import ON_THE_CPU, Element, Run
from minigraph.eager.mode import EagerMode
from minigraph.graph.compiler import Compiler
from minigraph.graph.plan import Plan

if TYPE_CHECKING:
    from minigraph.data.dataset import Dataset

Bookmark = dict[str, Any]  # A position as JSON, for a checkpoint.
_iterator_op = functools.partial(
    define_op, effects=Effect.EXTERNAL, uses_resources=True, plain_attributes=False
)


class _Position:
    """How far one session, or eager mode, has come."""

    def __init__(self, dataset: Dataset | None) -> None:
        self.lock, self.dataset, self.taken = renewed_lock(), dataset, 0
        self.run: Run | None = None
        self.restored: Bookmark | None = None  # It takes effect when an element is asked for.

    def start(self, dataset: Dataset, values: Iterable[Array], resources: Resources) -> Run:
        run = Run(dict(zip(dataset.tensors, values, strict=True)), resources)
        self._elements = dataset.elements(run)
        self.dataset, self.run, self.taken, self._failed = dataset, run, 0, False
        return run

    def advance(self) -> Element | None:
        """Return the next element, or None at the end."""
        if not (self.dataset and self.run):
            raise FailedPreconditionError(
                "the iterator is not initialized in this session; run its initializer first"
            )
        if self.restored:
            self._replay(self.restored, self.dataset, self.run)
        if self._failed:  # A generator that has raised is over, which must not pass for the end.
            raise FailedPreconditionError("the iterator has failed before; start it again")
        self._failed = True
        if not self.run.seeds:
            self.run.seeds.update({each: each.draw(self.run) for each in self.dataset.seeds})
        element = next(self._elements, None)
        self._failed, self.taken = False, self.taken + (element is not None)
        return element

    def _replay(self, bookmark: Bookmark, dataset: Dataset, run: Run) -> None:
        """A generator's state cannot be saved. So start again, and pass over what was taken."""
        run = self.start(dataset, run.values.values(), run.resources)
        run.seeds.update(zip(dataset.seeds, bookmark["seeds"], strict=False))
        cells: list[Any] = [x for x in run.values.values() if isinstance(x, Cell)]
        before = {cell: cell.read() for cell in cells if cell.is_initialized}
        try:
            self.taken = sum(1 for _ in itertools.islice(self._elements, bookmark["taken"]))
        finally:
            run.resources.assign_all(before)  # A `map` may write to variables, and did so then.
        if self.taken < bookmark["taken"]:
            problem = f"was saved after {bookmark['taken']} elements, but there are {self.taken}"
            raise FailedPreconditionError(f"the restored position {problem}")
        self.restored = None


@_iterator_op(lambda *tensors, dataset, key: None, UNCHECKED, differentiable=False)
def _make_iterator(*values: Array, dataset: Dataset, key: Iterator, resources: Resources) -> None:
    with (position := key._position_in(resources)).lock:
        # A feed may be the user's own array, which they are free to change after this run.
        owned = [x.copy() if isinstance(x, np.ndarray) else x for x in values]
        if (restored := position.restored) and restored["taken"] and dataset is position.dataset:
            position.start(dataset, owned, resources)
            if position.advance() is not None:
                position.restored = restored
                raise FailedPreconditionError(
                    "it would wipe the position that was just restored. Run it before the restore; "
                    "or, to go on with a new pass, give the Checkpoint the dataset instead"
                )
        position.restored = None
        position.start(dataset, owned, resources)


@_iterator_op(lambda key: list(key.layout.specs), differentiable=False)
def _iterator_get_next(key: Iterator, resources: Resources) -> Element:
    with (position := key._position_in(resources)).lock:
        starts_itself = key._is_one_shot or position.restored
        if starts_itself and not position.run and (dataset := position.dataset):
            position.start(dataset, _values_of(dataset.tensors, resources), resources)
        if (element := position.advance()) is None:
            raise OutOfRangeError("the iterator has reached the end of its dataset")
    for array, spec in zip(element, key.layout.specs, strict=True):
        if not compatible(array.shape, spec.shape):
            raise ValueError(f"promises the shape {spec.shape}, but an element has {array.shape}")
    return list(element)


def _values_of(tensors: list[Tensor], resources: Resources) -> Sequence[Any]:
    """Compute the tensors apart from the run that asks, so that later runs need not repeat it."""
    if not tensors or (graph := tensors[0].graph) is None:
        return [tensor.static_value() for tensor in tensors]
    return Compiler(lambda: Plan(resources).prune(graph, [], tensors, []), ON_THE_CPU)([])


class Iterator(Described):
    """Gives a dataset's elements one by one, and then raises `OutOfRangeError`."""

    def __init__(
        self, layout: Layout, dataset: Dataset | None = None, is_one_shot: bool = False
    ) -> None:
        self.layout, self._is_one_shot, self._mode = layout, is_one_shot, current_mode()
        self._dataset = dataset  # If the iterator was made for one dataset.
        self._initializer = self.make_initializer(dataset) if dataset and not is_one_shot else None

    @classmethod
    @blamed
    def from_structure(
        cls,
        output_types: Any,
        output_shapes: Any = None,
        shared_name: str | None = None,
        output_classes: None = None,
    ) -> Self:
        """Return an iterator that `make_initializer` can point at any dataset of such elements."""
        given = {"shared_name": shared_name or None, "output_classes": output_classes}
        errors.refuse_unsupported("Iterator.from_structure", **given)
        return cls(Layout.declared(output_types, output_shapes))

    @property
    def initializer(self) -> Any:
        """The op that starts the iterator. Eagerly it has already run, and this is None."""
        if self._is_one_shot or not self._dataset:
            problem = "has no initializer; use make_initializable_iterator or make_initializer"
            raise blame("This iterator", ValueError(problem))
        return self._initializer

    @blamed
    def make_initializer(self, dataset: Dataset, name: str | None = None) -> Any:
        """Return an op that starts this iterator on `dataset`."""
        if not all(itertools.starmap(compatible, self._pair_shapes(dataset))):
            raise TypeError(f"needs the shapes {self.output_shapes}, not {dataset.output_shapes}")
        with use_mode(self._mode_for_ops()):
            return _make_iterator(*dataset.tensors, dataset=dataset, key=self, name=name)

    def get_next(self, name: str | None = None) -> Any:
        """Return the next element. In a graph, each run that needs the result moves on by one."""
        with use_mode(self._mode_for_ops()):
            return self.layout.pack(_iterator_get_next(key=self, name=name))

    def bookmark(self, resources: Resources) -> Bookmark:
        """Return the position, for a checkpoint."""
        with (position := self._position_in(resources)).lock:
            if not position.dataset:
                raise blame("Checkpoint", ValueError("its iterator has no dataset; initialize it"))
            seeds = list(position.run.seeds.values()) if position.run else []
            place = position.restored or {"seeds": seeds, "taken": position.taken}
            return place | position.dataset.bookmark(resources)

    def resume(self, bookmark: Bookmark, resources: Resources) -> None:
        with (position := self._position_in(resources)).lock:
            if position.dataset:
                position.dataset.resume(bookmark, resources)
            position.restored = {"seeds": [], "taken": 0} | bookmark

    def _position_in(self, resources: Resources) -> _Position:
        return resources.get_or_create(self, lambda: _Position(self._dataset))

    def _mode_for_ops(self) -> Mode:
        """Stay in a branch or a trace, but do not add ops to somebody else's graph."""
        return current_mode() if current_mode().store is self._mode.store else self._mode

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
