"""`Dataset`: a recipe for a sequence of elements. Each method returns a new, longer recipe."""

from __future__ import annotations

import functools
import glob
import math
import operator
import os
import re
import sys
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from itertools import chain, islice, starmap
from typing import Any, NamedTuple, cast

import numpy as np

from minigraph import nest
from minigraph.core import dtypes, errors, spec
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.mode import current_mode, use_mode
from minigraph.core.resources import Resources
from minigraph.core.tensor import Operand, ScalarLike, Tensor, TensorLike
from minigraph.data import stages
from minigraph.data.iterator import Bookmark, Iterator
from minigraph.data.layout import Described, Layout, blamed, convert_element, parts_of
from minigraph.data.stages import Elements, Run
from minigraph.eager.mode import EagerMode
from minigraph.graph.operation import ancestors
from minigraph.ops.external import py_func
from minigraph.ops.handles import new_handle
from minigraph.ops.identity import placeholder_op

_ENDLESS = math.inf  # The length of a dataset that repeats for ever. None is an unknown length.
PathLike = str | bytes | os.PathLike[str]


class _Count:
    """An integer argument. It may be a tensor, such as a batch size that is fed."""

    def __init__(self, name: str, value: TensorLike, positive: bool = False) -> None:
        self._name, self._positive = name, positive
        self.tensors = [value.as_tensor()] if isinstance(value, Operand) else []
        self.known = None if self.tensors else self._checked(value)

    def __call__(self, run: Run) -> int:
        return self._checked(run.values[self.tensors[0]]) if self.known is None else self.known

    def _checked(self, value: Any) -> int:
        if type(value) is not int and (np.shape(value) or np.asarray(value).dtype.kind not in "iu"):
            raise TypeError(f"{self._name} must be an integer, but is {value!r}")
        if self._positive and value < 1:
            raise ValueError(f"{self._name} must be at least 1, but is {value}")
        return int(value)


class _Part(NamedTuple):
    """Which rows of one source a dataset has, so that a split which leaks can be refused.

    It leaks if two parts seem to lie apart, but in an order that changes in each pass.
    """

    cuts: list[_Part]  # All that have been cut from the source in a changing order.
    changes: bool = False
    choices: tuple[Hashable, ...] = ()  # Filters and cuts that always pick the same rows.
    start: float = 0
    stop: float = _ENDLESS
    batch_size: int = 1
    is_loose: bool = False  # It is a look at one element, or a place to resume after any pass.
    samples: tuple[str, ...] = ()  # Filters that pick other rows in each pass.

    def between(self, first: int, last: float) -> _Part:
        if not self.changes:
            return self._replace(choices=(*self.choices, (first, last)))
        start, stop = (self.start + n * self.batch_size for n in (first, last))
        is_loose = self.is_loose or last == 1
        return self._replace(start=start, stop=min(stop, self.stop), is_loose=is_loose).checked()

    def checked(self) -> _Part:
        if any(map(self._is_apart_from, self.cuts)):
            raise ValueError(
                "this splits a dataset that is shuffled anew in each pass, so the parts would "
                "share rows. Split first and then shuffle a part, or fix the order: give shuffle "
                "reshuffle_each_iteration=False, or put cache() after list_files"
            )
        if self not in self.cuts:
            self.cuts.append(self)
        return self

    def _is_apart_from(self, other: _Part) -> bool:
        is_empty = self.start >= self.stop or other.start >= other.stop
        if is_empty or any(map(operator.ne, self.choices, other.choices)):
            return False
        if any(map(operator.ne, self.samples, other.samples)):
            return True
        gap = max(self.start, other.start) - min(self.stop, other.stop)
        return gap == 0 if self.is_loose or other.is_loose else gap >= 0


class _Rebuilt(dict[Hashable, list[_Part]]):
    """The cuts by seed or by files, since a function may build the same pipeline for each part."""


def _rebuilt(key: Hashable) -> _Part:
    return _Part(current_mode().store.part(_Rebuilt).setdefault(key, []))


def _matching_files(patterns: spec.Array) -> spec.Array:
    names = {name for each in np.ravel(patterns) for name in glob.glob(bytes(each), recursive=True)}
    if not names:
        problem = f"no files match {[os.fsdecode(each) for each in np.ravel(patterns)]}"
        raise errors.blame("Dataset.list_files", errors.InvalidArgumentError(problem))
    return np.array(sorted(names), object)


class Dataset(Described):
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
        self._parts: list[_Part] = [part for x in sources for part in x._parts] or [_Part([])]

    # Sources

    @staticmethod
    @blamed
    def from_tensor_slices(tensors: Any) -> Dataset:
        """The rows of a tensor, or of a tuple or dict of tensors with equally many rows."""
        whole, parts = convert_element(tensors)
        shapes = [each.shape for each in whole.specs]
        length = stages.count_rows(shapes)
        layout = whole.with_shapes(shape and shape[1:] for shape in shapes)
        return Dataset(layout, parts, lambda run: stages.slices(run.values_of(parts)), length)

    @staticmethod
    @blamed
    def from_tensors(tensors: Any) -> Dataset:
        """A single element."""
        layout, parts = convert_element(tensors)
        return Dataset(layout, parts, lambda run: iter([run.values_of(parts)]), 1)

    @staticmethod
    @blamed
    def from_generator(
        generator: stages.UsersGenerator,
        output_types: Any,
        output_shapes: Any = None,
        args: Sequence[TensorLike] | None = None,
    ) -> Dataset:
        """What `generator(*args)` yields, converted to `output_types`. Each pass calls it anew."""
        if not callable(generator):
            raise TypeError("needs the generator function itself, not the result of calling it")
        layout, store = Layout.declared(output_types, output_shapes), current_mode().store
        tensors = [] if args is None else list(map(convert_to_tensor, args))

        def elements(run: Run) -> Elements:
            return stages.generated(generator, run.values_of(tensors), layout, store)

        return Dataset(layout, tensors, elements)

    @staticmethod
    @blamed
    def list_files(
        file_pattern: PathLike | TensorLike,
        shuffle: bool | None = None,
        seed: ScalarLike | None = None,
    ) -> Dataset:
        """The paths that match a pattern such as `photos/*.png`, or any of several, as strings.

        Each pass has a new order. With `shuffle=False` they are sorted.
        """
        patterns = convert_to_tensor(cast(TensorLike, file_pattern), dtypes.string)
        if (known := patterns.static_value()) is None:
            names = py_func(_matching_files, [patterns], dtypes.string, name="MatchingFiles")
            names.set_shape([None])
        else:
            names = _matching_files(known)
        files = Dataset.from_tensor_slices(names)
        if shuffle is None or shuffle:
            files._parts = [_rebuilt(patterns if known is None else hash(tuple(names)))]
            files = files.shuffle(sys.maxsize, seed)
            files.seeds[0].is_of_files = True
        return files

    @staticmethod
    @blamed
    def range(*args: TensorLike) -> Dataset:
        """The int64 numbers of Python's `range(*args)`."""
        if not 1 <= len(args) <= 3:
            raise ValueError("takes (stop), (start, stop) or (start, stop, step)")
        limits = [_Count("each argument", value) for value in args]

        def elements(run: Run) -> Elements:
            return ([np.int64(n)] for n in range(*[limit(run) for limit in limits]))

        tensors, length = [x for limit in limits for x in limit.tensors], None
        known = [limit.known for limit in limits if limit.known is not None]
        if not tensors and known[2:] != [0]:  # A step of zero fails when it runs.
            span = range(*known)  # Its `len` may overflow.
            length = max(0, -((span.start - span.stop) // span.step))
        return Dataset(Layout(None, (spec.Spec(dtypes.int64, ()),)), tensors, elements, length)

    @staticmethod
    @blamed
    def zip(datasets: Any) -> Dataset:
        """Tuples or dicts with an element from each dataset, until the shortest one ends."""
        sources = nest.flatten(datasets)
        if isinstance(datasets, list) or not all(isinstance(x, Dataset) for x in sources):
            raise TypeError("needs a tuple or a dict of datasets")

        def elements(run: Run) -> Elements:
            sides = [x.elements(replace(run, view=(*run.view, n))) for n, x in enumerate(sources)]
            return ([*chain(*group)] for group in zip(*sides, strict=False))

        nesting = nest.map_structure(lambda source: source.layout.nesting, datasets)
        layout = Layout(nesting, tuple(each for x in sources for each in x.layout.specs))
        lengths = [source._length for source in sources]
        length = None if None in lengths else min(lengths, default=0)
        return Dataset(layout, [], elements, length, sources)

    # Transformations

    @blamed
    def map(
        self, map_func: Callable[..., Any], num_parallel_calls: ScalarLike | None = None
    ) -> Dataset:
        """Apply `map_func`, which is called once, on tensors. A tuple becomes several arguments."""
        function = stages.ElementFunction(map_func, self.layout, "map")

        def elements(run: Run) -> Elements:
            return map(function.bound_to(run), self.elements(run))

        layout, tensors = function.layout, function.captured
        return Dataset(layout, tensors, elements, self._length, [self], function.seeds)

    @blamed
    def filter(self, predicate: Callable[..., TensorLike]) -> Dataset:
        """Keep the elements for which `predicate`, called as `map` calls its function, is true.

        >>> with mg.eager_mode():
        ...     print([int(n) for n in mg.data.Dataset.range(7).filter(lambda n: n % 3 == 0)])
        [0, 3, 6]
        """
        function = stages.ElementFunction(predicate, self.layout, "filter")
        answer = Layout(None, (spec.Spec(dtypes.bool, ()),))
        if function.layout not in (answer, answer.with_shapes([None])):
            raise ValueError(f"the predicate must give one boolean, not {function.results}")

        def elements(run: Run) -> Elements:
            test = function.bound_to(run)
            return (x for x in self.elements(run) if answer.checked(test(x), "a filter gave")[0])

        result = Dataset(self.layout, function.captured, elements, None, [self], function.seeds)
        draws = bool(function.seeds) and current_mode().store.renews_orders
        ops = str([(each.type, draws or each.attributes) for each in function.operations])
        # It picks other rows in each pass if it draws, or sees them zipped with their positions.
        if draws or len({part.changes for part in self._parts}) > 1:
            parts = result._marked(changes=True)._parts if draws else self._parts
            result._parts = [x._replace(samples=(*x.samples, ops)).checked() for x in parts]
        else:
            choice = re.sub(r" at 0x\w+", "", ops)  # A `lambda` is a new object each time.
            result._parts = [x._replace(choices=(*x.choices, choice)) for x in self._parts]
        return result

    @blamed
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
        shuffle = stages.Shuffle(op_seed, reshuffle)

        def elements(run: Run) -> Elements:
            return shuffle.shuffled(self.elements(run), size(run), run)

        tensors = size.tensors + (op_seed.tensors if op_seed else [])
        result = Dataset(self.layout, tensors, elements, self._length, [self], [shuffle])
        if shuffle.renews and op_seed and op_seed.known is not None:
            result._parts.append(_rebuilt((op_seed.known, repr(self), self._parts[0].choices)))
        return result._marked(changes=True) if shuffle.renews else result

    @blamed
    def cache(self, filename: PathLike = "") -> Dataset:
        """Keep the elements in memory once a whole pass has computed them. Shuffle afterwards."""
        errors.refuse_unsupported("Dataset.cache", filename=filename or None)
        renewing = [each for each in self.seeds if isinstance(each, stages.Shuffle) and each.renews]
        if not all(shuffle.is_of_files for shuffle in renewing):
            raise ValueError(
                "a cache repeats one order, but this dataset is shuffled anew in each pass. Cache "
                "first and then shuffle, or give shuffle reshuffle_each_iteration=False"
            )
        for shuffle in renewing:
            shuffle.settle()  # For all that use the listing, so that they stay in step.
        cache = stages.Cache(self.tensors, self.seeds, self._length)
        elements = functools.partial(cache.cached, self.elements)
        result = Dataset(self.layout, [], elements, self._length, [self], self.seeds and [cache])
        return result._marked(changes=False)

    @blamed
    def concatenate(self, dataset: Dataset) -> Dataset:
        """These elements, and then those of `dataset`, which may differ only in their shapes."""
        if not isinstance(dataset, Dataset):
            raise TypeError(f"needs a Dataset, not {dataset!r}")
        layout = self.layout.with_shapes(starmap(spec.either, self._pair_shapes(dataset)))

        def elements(run: Run) -> Elements:
            return chain.from_iterable(each.elements(run) for each in (self, dataset))

        first, second = self._length, dataset._length
        length = None if first is None or second is None else first + second
        result = Dataset(layout, [], elements, length, [self, dataset])
        return result._marked(changes=any(part.changes for part in result._parts))

    @blamed
    def batch(self, batch_size: ScalarLike, drop_remainder: bool = False) -> Dataset:
        """Stack consecutive elements. The last batch may be smaller, unless it is dropped."""
        return self._batched(batch_size, drop_remainder, [each.shape for each in self.layout.specs])

    @blamed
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
        nesting = self.layout.nesting
        shapes = parts_of(padded_shapes, nesting, "padded_shapes")
        values = nesting if padding_values is None else padding_values
        parts = self.layout.specs, shapes, parts_of(values, nesting, "padding_values")
        sizes, fills = zip(*map(stages.read_padding, *parts), strict=True)
        return self._batched(batch_size, drop_remainder, sizes, fills)

    def _batched(
        self, size: ScalarLike, drop: bool, shapes: Sequence[Any], fills: Sequence[Tensor] = ()
    ) -> Dataset:
        count = _Count("batch_size", size, positive=True)
        rows = count.known if drop else None

        def elements(run: Run, size: int) -> Elements:
            batches = stages.batched(self.elements(run), size, drop)
            if fills:
                return ([*map(stages.padded, x, shapes, run.values_of(fills))] for x in batches)
            return ([*map(stages.stacked, x)] for x in batches)

        def length(n: float, size: int) -> float:
            return n if n == _ENDLESS else (n if drop else n + size - 1) // size

        result = self._counted(count, elements, length, fills)
        result.layout = self.layout.with_shapes(None if x is None else (rows, *x) for x in shapes)
        return result._marked(batch_size=self._parts[0].batch_size * (count.known or 1))

    @blamed
    def repeat(self, count: ScalarLike | None = None) -> Dataset:
        """Go through the elements `count` times; for None or -1, for ever."""

        def elements(run: Run, times: int) -> Elements:
            for _ in range(sys.maxsize if times < 0 else times):
                element = None
                for element in self.elements(run):
                    yield element
                if element is None:  # Repeating an empty dataset for ever would never return.
                    return

        def length(n: float, times: int) -> float:
            return n * (_ENDLESS if times < 0 else times) if n and times else 0

        result = self._counted(_Count("count", -1 if count is None else count), elements, length)
        return result._marked(is_loose=True) if result._length in (None, _ENDLESS) else result

    @blamed
    def take(self, count: ScalarLike) -> Dataset:
        """Keep the first `count` elements; for -1, all."""
        return self._sliced(count, lambda n: (0, _ENDLESS if n < 0 else n))

    @blamed
    def skip(self, count: ScalarLike) -> Dataset:
        """Leave out the first `count` elements; for -1, all."""
        return self._sliced(count, lambda n: (0, 0) if n < 0 else (n, _ENDLESS))

    def _sliced(self, given: ScalarLike, span: Callable[[int], tuple[int, float]]) -> Dataset:
        """Keep the elements from the start to the stop that `span` makes of a count."""

        def elements(run: Run, count: int) -> Elements:
            start, stop = span(count)
            return islice(self.elements(run), start, int(min(stop, sys.maxsize)))

        count = _Count("count", given)
        start, stop = span(1 if count.known is None else count.known)  # Any will do for a tensor.
        result = self._counted(count, elements, lambda n, _: max(0, min(n, stop) - start))
        if (start, stop) != (0, _ENDLESS):
            result._parts = [part.between(start, stop) for part in self._parts]
        return result

    def prefetch(self, buffer_size: ScalarLike) -> Dataset:
        """The same elements. Nothing is computed ahead, so results never depend on timing."""
        return self

    def _counted(
        self,
        count: _Count,
        elements: Callable[[Run, int], Elements],
        length: Callable[[float, int], float],
        tensors: Sequence[Tensor] = (),
    ) -> Dataset:
        """Add a stage that takes a count. `length(n, count)` is how many it makes of n elements."""
        n, known, tensors = self._length, count.known, [*count.tensors, *tensors]
        n = None if n is None or known is None else length(n, known)
        return Dataset(self.layout, tensors, lambda run: elements(run, count(run)), n, [self])

    def _marked(self, **facts: Any) -> Dataset:
        self._parts = [part._replace(**facts) for part in self._parts]
        return self

    # For checkpoints

    def bookmark(self, resources: Resources) -> Bookmark:
        """Return what decides the orders of the passes to come."""
        kind = f"a dataset of {self.output_types} with {len(self.seeds)} random stages"
        return {"kind": kind, "memories": [dict(each.memory(resources)) for each in self.seeds]}

    def resume(self, bookmark: Bookmark, resources: Resources) -> None:
        for each, saved in zip(self.seeds, bookmark["memories"], strict=True):
            (memory := each.memory(resources)).clear()
            memory.update(saved)

    # Reading

    @blamed
    def make_one_shot_iterator(self) -> Iterator:
        """Return an iterator that starts by itself, once in each session."""
        with use_mode(current_mode().responsible_for(self.tensors)) as mode:
            for operation in ancestors(map(mode.adopt, self.tensors)):
                if operation.op in (placeholder_op, new_handle):
                    problem = f"depends on {operation.name!r}, which needs a feed or an initializer"
                    raise ValueError(f"the dataset {problem}; use make_initializable_iterator()")
            if mode is not mode.root and not isinstance(mode, EagerMode):
                problem = "make the iterator outside functions and loops, and call get_next() here"
                raise errors.blame("make_one_shot_iterator", RuntimeError(problem))
            return Iterator(self.layout, self, is_one_shot=True)

    def make_initializable_iterator(self, shared_name: str | None = None) -> Iterator:
        """Return an iterator that starts, or starts again, when its `initializer` runs."""
        errors.refuse_unsupported("make_initializable_iterator", shared_name=shared_name or None)
        with use_mode(current_mode().responsible_for(self.tensors)):
            return Iterator(self.layout, self)

    def __iter__(self) -> Iterator:
        return iter(self.make_one_shot_iterator())

    @blamed
    def __len__(self) -> int:
        """The number of elements, found without running anything."""
        if self._length == _ENDLESS:
            raise TypeError("the dataset repeats for ever; `take` a part of it")
        if self._length is None:
            raise TypeError(
                "the length is unknown until the dataset runs: it depends on a generator, a "
                "filter, a count that is a tensor, or a tensor with an unknown number of rows"
            )
        return int(self._length)

    def __bool__(self) -> bool:
        return True  # Or else `if dataset:` would ask for a length, which not every one has.

    def __repr__(self) -> str:
        length = "" if self._length is None else f" length={self._length}"
        return f"<Dataset shapes={self.output_shapes} types={self.output_types}{length}>"
