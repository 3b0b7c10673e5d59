"""`Dataset`: a recipe for a sequence of elements. Each method returns a new, longer recipe."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from itertools import chain, islice
from typing import Any, ParamSpec

import numpy as np

from minigraph import nest
from minigraph.core import dtypes
from minigraph.core.advice import advise
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.errors import blame, refuse_unsupported, shorten
from minigraph.core.mode import current_mode
from minigraph.core.resources import Resources
from minigraph.core.spec import Spec
from minigraph.core.tensor import Operand, ScalarLike, Tensor, TensorLike
from minigraph.data import stages
from minigraph.data.iterator import Bookmark, Iterator
from minigraph.data.layout import Layout, convert_element
from minigraph.data.stages import Elements, Padding, Run
from minigraph.ops.external import strings_as_tensor

Parameters = ParamSpec("Parameters")
_ENDLESS = math.inf  # The length of a dataset that repeats for ever. None is an unknown length.


def _blamed(method: Callable[Parameters, Dataset]) -> Callable[Parameters, Dataset]:
    """Have the method's errors name it, and the user's line."""

    @functools.wraps(method)
    def call(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Dataset:
        try:
            return method(*arguments, **keywords)
        except (TypeError, ValueError) as error:
            blame(method.__qualname__, error)
            if method.__name__.startswith("from_tensor") and len(arguments) > 1:
                advise(error, "Put the arrays in one tuple: (x, y)")
            shorten(error)
            raise

    return call


class _Count:
    """An integer argument. It may be a tensor, such as a batch size that is fed."""

    def __init__(self, name: str, value: TensorLike, positive: bool = False) -> None:
        self._name, self._positive = name, positive
        self.tensors = [value.as_tensor()] if isinstance(value, Operand) else []
        self.known = None if self.tensors else self._checked(value)

    def value_in(self, run: Run) -> int:
        return self._checked(run.values[self.tensors[0]]) if self.known is None else self.known

    def _checked(self, value: Any) -> int:
        if type(value) is not int and (np.shape(value) or np.asarray(value).dtype.kind not in "iu"):
            raise TypeError(f"{self._name} must be an integer, but is {value!r}")
        if self._positive and value < 1:
            raise ValueError(f"{self._name} must be at least 1, but is {value}")
        return int(value)


Cuts = set[tuple[str, int | None]]  # Such as ("take", 80), on orders that change in each pass.


class _SeededCuts(dict[tuple[int, str], Cuts]):
    """By op seed and dataset, since a function may build the same pipeline for each part."""


class Dataset:
    """A sequence of elements: tensors, or tuples and dicts of them. Start with a `from_` method.

    In eager mode, loop over it. In a graph, make an iterator and run its `get_next()`.

    >>> with mg.eager_mode():
    ...     print([batch.tolist() for batch in mg.data.Dataset.range(5).batch(2)])
    [[0, 1], [2, 3], [4]]
    """

    def __init__(
        self,
        layout: Layout,
        tensors: Iterable[Tensor],
        elements: Callable[[Run], Elements],
        length: float | None = None,
        sources: Sequence[Dataset] = (),
        seeds: Sequence[stages.Seeds] = (),
    ) -> None:
        self.layout, self.elements, self._length = layout, elements, length
        # A run needs the tensors' values before it starts, and a seed for each random stage.
        self.tensors: list[Tensor] = [*dict.fromkeys(chain(*[x.tensors for x in sources], tensors))]
        self.seeds: list[stages.Seeds] = [*dict.fromkeys(chain(*[x.seeds for x in sources], seeds))]
        self._cuts: list[Cuts] = [cuts for x in sources for cuts in x._cuts]
        self._cuts_of_shuffles: Cuts = set()

    # Sources

    @staticmethod
    @_blamed
    def from_tensor_slices(tensors: Any) -> Dataset:
        """The rows of a tensor, or of a tuple or dict of tensors with equally many rows."""
        whole, parts = convert_element(tensors)
        shapes = [spec.shape for spec in whole.specs]
        length = stages.count_rows(shapes)
        layout = whole.with_shapes(shape and shape[1:] for shape in shapes)
        return Dataset(layout, parts, lambda run: stages.slices(run.values_of(parts)), length)

    @staticmethod
    @_blamed
    def from_tensors(tensors: Any) -> Dataset:
        """A single element."""
        layout, parts = convert_element(tensors)
        return Dataset(layout, parts, lambda run: iter([run.values_of(parts)]), 1)

    @staticmethod
    @_blamed
    def from_generator(
        generator: stages.UsersGenerator,
        output_types: Any,
        output_shapes: Any = None,
        args: Sequence[TensorLike] | None = None,
    ) -> Dataset:
        """What `generator(*args)` yields, converted to `output_types`. Each pass calls it anew."""
        if not callable(generator):
            raise TypeError("needs the generator function itself, not the result of calling it")
        layout = Layout.declared(output_types, output_shapes)
        tensors = [] if args is None else [convert_to_tensor(strings_as_tensor(x)) for x in args]
        store = current_mode().store

        def elements(run: Run) -> Elements:
            return stages.generated(generator, run.values_of(tensors), layout, store)

        return Dataset(layout, tensors, elements)

    @staticmethod
    @_blamed
    def range(*args: TensorLike) -> Dataset:
        """The int64 numbers of Python's `range(*args)`."""
        if not 1 <= len(args) <= 3:
            raise ValueError("takes (stop), (start, stop) or (start, stop, step)")
        limits = [_Count("each argument", value) for value in args]

        def elements(run: Run) -> Elements:
            return ([np.int64(n)] for n in range(*[limit.value_in(run) for limit in limits]))

        tensors = [x for limit in limits for x in limit.tensors]
        known = [limit.known for limit in limits if limit.known is not None]
        length = None
        if not tensors and known[2:] != [0]:  # A step of zero fails when it runs.
            span = range(*known)  # Its `len` may overflow.
            length = max(0, -((span.start - span.stop) // span.step))
        return Dataset(Layout(None, (Spec(dtypes.int64, ()),)), tensors, elements, length)

    @staticmethod
    @_blamed
    def zip(datasets: Any) -> Dataset:
        """Tuples or dicts with an element from each dataset, until the shortest one ends."""
        sources = nest.flatten(datasets)
        if isinstance(datasets, list) or not all(isinstance(x, Dataset) for x in sources):
            raise TypeError("needs a tuple or a dict of datasets")
        nesting = nest.map_structure(lambda source: source.layout.nesting, datasets)
        layout = Layout(nesting, tuple(spec for x in sources for spec in x.layout.specs))
        lengths = [source._length for source in sources]
        length = None if None in lengths else min(lengths, default=0)
        return Dataset(layout, [], lambda run: stages.zipped(sources, run), length, sources)

    # Transformations

    @_blamed
    def map(
        self, map_func: Callable[..., Any], num_parallel_calls: ScalarLike | None = None
    ) -> Dataset:
        """Apply `map_func`, which is called once, on tensors. A tuple becomes several arguments."""
        function = stages.ElementFunction(map_func, self.layout)

        def elements(run: Run) -> Elements:
            return function.applied_to(self.elements(run), run)

        layout, tensors = function.layout, function.captured
        return Dataset(layout, tensors, elements, self._length, [self], function.seeds)

    @_blamed
    def shuffle(
        self,
        buffer_size: ScalarLike,
        seed: ScalarLike | None = None,
        reshuffle_each_iteration: bool | None = None,
    ) -> Dataset:
        """Draw each element at random from the next `buffer_size`.

        Each pass has a new order, unless `reshuffle_each_iteration` is False. With `seed` or the
        graph's seed, each run of the program gets the same orders.
        """
        size = _Count("buffer_size", buffer_size, positive=True)
        op_seed = None if seed is None else _Count("seed", seed)
        reshuffle = reshuffle_each_iteration is None or reshuffle_each_iteration
        shuffle = stages.Shuffle(op_seed.value_in if op_seed else None, reshuffle)

        def elements(run: Run) -> Elements:
            return stages.shuffled(self.elements(run), size.value_in(run), shuffle, run)

        tensors = size.tensors + (op_seed.tensors if op_seed else [])
        result = Dataset(self.layout, tensors, elements, self._length, [self], [shuffle])
        if shuffle.renews:
            result._cuts.append(self._cuts_of_shuffles)
            if op_seed and op_seed.known is not None:
                by_seed = current_mode().store.part(_SeededCuts)
                result._cuts.append(by_seed.setdefault((op_seed.known, repr(self)), set()))
        return result

    @_blamed
    def batch(self, batch_size: ScalarLike, drop_remainder: bool = False) -> Dataset:
        """Stack consecutive elements. The last batch may be smaller, unless it is dropped."""
        return self._batched(batch_size, bool(drop_remainder), None)

    @_blamed
    def padded_batch(
        self,
        batch_size: ScalarLike,
        padded_shapes: Any,
        padding_values: Any = None,
        drop_remainder: bool = False,
    ) -> Dataset:
        """Like `batch`, but first fill each element up to `padded_shapes`, by default with zeros.

        A size of None or -1 is the largest in the batch. Both arguments are nested like an element.

        >>> with mg.eager_mode():
        ...     counts = mg.data.Dataset.range(1, 4).map(lambda n: mg.range(n) + 1)
        ...     print([batch.tolist() for batch in counts.padded_batch(2, [None])])
        [[[1, 0], [1, 2]], [[1, 2, 3]]]
        """
        padding = Padding(self.layout, padded_shapes, padding_values)
        return self._batched(batch_size, bool(drop_remainder), padding)

    def _batched(self, batch_size: ScalarLike, drop: bool, padding: Padding | None) -> Dataset:
        count = _Count("batch_size", batch_size, positive=True)
        rows = count.known if drop else None
        shapes = padding.shapes if padding else [spec.shape for spec in self.layout.specs]
        return self._counted(
            count,
            lambda run, size: stages.batched(self.elements(run), size, drop, padding, run),
            lambda n, size: n if n == _ENDLESS else (n if drop else n + size - 1) // size,
            self.layout.with_shapes(None if shape is None else (rows, *shape) for shape in shapes),
            padding.fills if padding else (),
        )

    @_blamed
    def repeat(self, count: ScalarLike | None = None) -> Dataset:
        """Go through the elements `count` times; for None or -1, for ever."""
        return self._counted(
            _Count("count", -1 if count is None else count),
            lambda run, times: stages.repeated(lambda: self.elements(run), times),
            lambda n, times: n * (_ENDLESS if times < 0 else times) if n and times else 0,
        )

    @_blamed
    def take(self, count: ScalarLike) -> Dataset:
        """Keep the first `count` elements; for -1, all."""
        return self._counted(
            _Count("count", count),
            lambda run, stop: islice(self.elements(run), None if stop < 0 else stop),
            lambda n, stop: n if stop < 0 else min(n, stop),
            cut="take",
        )

    @_blamed
    def skip(self, count: ScalarLike) -> Dataset:
        """Leave out the first `count` elements; for -1, all."""
        return self._counted(
            _Count("count", count),
            lambda run, start: iter(()) if start < 0 else islice(self.elements(run), start, None),
            lambda n, start: 0 if start < 0 else max(0, n - start),
            cut="skip",
        )

    def prefetch(self, buffer_size: ScalarLike) -> Dataset:
        """The same elements. Nothing is computed ahead, so results never depend on timing."""
        return self

    def _counted(
        self,
        count: _Count,
        elements: Callable[[Run, int], Elements],
        length: Callable[[float, int], float],
        layout: Layout | None = None,
        tensors: Sequence[Tensor] = (),
        cut: str = "",
    ) -> Dataset:
        """Add a stage that takes a count. `length(n, count)` is how many it makes of n elements."""
        n, known = self._length, count.known
        result = Dataset(
            layout or self.layout,
            [*count.tensors, *tensors],
            lambda run: elements(run, count.value_in(run)),
            None if n is None or known is None else length(n, known),
            [self],
        )
        if cut and self._cuts and (known is None or known > 0):
            self._refuse_leak(cut, known)
            result._cuts = [set()]  # It is a part, which may be split again.
        return result

    def _refuse_leak(self, method: str, count: int | None) -> None:
        """One `take` or `skip` does no harm. A `skip` beside another of them makes a split."""
        for cuts in self._cuts:
            others = {each for each, n in cuts if (each, n) != (method, count)}
            if self._length in (None, _ENDLESS):  # A look at one batch, and a skip to resume.
                others = {each for each, n in cuts if each != method and n == count}
            if others and "skip" in {method, *others}:
                raise ValueError(
                    "this splits a dataset that is shuffled anew in each pass, so the parts would "
                    "share rows. Split first and then shuffle a part, or give shuffle "
                    "reshuffle_each_iteration=False"
                )
        for cuts in self._cuts:
            cuts.add((method, count))

    # For checkpoints

    def bookmark(self, resources: Resources) -> Bookmark:
        """Return what decides the orders of the passes to come."""
        kind = f"a dataset of {self.layout.types} with {len(self.seeds)} random stages"
        return {"kind": kind, "memories": [dict(each.memory(resources)) for each in self.seeds]}

    def resume(self, bookmark: Bookmark, resources: Resources) -> None:
        for each, saved in zip(self.seeds, bookmark["memories"], strict=True):
            each.memory(resources).clear()
            each.memory(resources).update(saved)

    # Reading

    @property
    def output_types(self) -> Any:
        return self.layout.types

    @property
    def output_shapes(self) -> Any:
        return self.layout.shapes

    def make_one_shot_iterator(self) -> Iterator:
        """Return an iterator that starts by itself, once in each session."""
        return Iterator.one_shot(self)

    def make_initializable_iterator(self, shared_name: str | None = None) -> Iterator:
        """Return an iterator that starts, or starts again, when its `initializer` runs."""
        refuse_unsupported("make_initializable_iterator", shared_name=shared_name or None)
        return Iterator.initializable(self)

    def __iter__(self) -> Iterator:
        return iter(self.make_one_shot_iterator())

    def __len__(self) -> int:
        """The number of elements, found without running anything."""
        if self._length == _ENDLESS:
            raise blame("len", TypeError("the dataset repeats for ever; `take` a part of it"))
        if self._length is None:
            problem = (
                "the dataset's length is unknown until it runs: it depends on a generator, on a "
                "count that is a tensor, or on a tensor with an unknown number of rows"
            )
            raise blame("len", TypeError(problem))
        return int(self._length)

    def __bool__(self) -> bool:
        return True  # Or else `if dataset:` would ask for a length, which not every one has.

    def __repr__(self) -> str:
        length = "" if self._length is None else f" length={self._length}"
        return f"<Dataset shapes={self.output_shapes} types={self.output_types}{length}>"
