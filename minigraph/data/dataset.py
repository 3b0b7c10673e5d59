"""`Dataset`: a recipe for a sequence of elements. Each method returns a new, longer recipe."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar, cast

import numpy as np

from minigraph import nest
from minigraph.core import dtypes
from minigraph.core.advice import advise
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.errors import blame, refuse_unsupported, shorten
from minigraph.core.spec import Spec
from minigraph.core.tensor import Operand, ScalarLike, Tensor, TensorLike
from minigraph.data import lengths, stages
from minigraph.data.iterator import ElementFunction, Iterator
from minigraph.data.layout import Layout, convert_element
from minigraph.data.lengths import Length
from minigraph.data.stages import Elements, Padding, Run, Shuffle, generated, shuffled
from minigraph.ops.external import strings_as_tensor

Method = TypeVar("Method", bound=Callable[..., Any])


def _blamed(method: Method) -> Method:
    """Have the method's errors name it, and the user's line."""

    @functools.wraps(method)
    def call(*arguments: Any, **keywords: Any) -> Any:
        try:
            return method(*arguments, **keywords)
        except (TypeError, ValueError) as error:
            blame(method.__qualname__, error)
            if method.__name__.startswith("from_tensor") and len(arguments) > 1:
                advise(error, "Put the arrays in one tuple: (x, y)")
            shorten(error)
            raise

    return cast(Method, call)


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
        length: Length = None,
    ) -> None:
        self.layout, self.elements, self._length = layout, elements, length
        self.tensors = list(dict.fromkeys(tensors))  # A run needs their values before it starts.

    # Sources

    @staticmethod
    @_blamed
    def from_tensor_slices(tensors: Any) -> Dataset:
        """The rows of a tensor, or of a tuple or dict of tensors with equally many rows."""
        whole, parts = convert_element(tensors)
        shapes = [spec.shape for spec in whole.specs]
        stages.require_same_length(shapes)
        layout = whole.with_shapes(shape and shape[1:] for shape in shapes)
        length = next((shape[0] for shape in shapes if shape and shape[0] is not None), None)
        return Dataset(
            layout, parts, lambda run: stages.slices([run.values[x] for x in parts]), length
        )

    @staticmethod
    @_blamed
    def from_tensors(tensors: Any) -> Dataset:
        """A single element."""
        layout, parts = convert_element(tensors)
        return Dataset(layout, parts, lambda run: iter([[run.values[x] for x in parts]]), 1)

    @staticmethod
    @_blamed
    def from_generator(
        generator: Callable[..., Iterable[Any]],
        output_types: Any,
        output_shapes: Any = None,
        args: Sequence[TensorLike] | None = None,
    ) -> Dataset:
        """What `generator(*args)` yields, converted to `output_types`. Each pass calls it anew."""
        if not callable(generator):
            raise TypeError("needs the generator function itself, not the result of calling it")
        layout = Layout.declared(output_types, output_shapes)
        tensors = [] if args is None else [convert_to_tensor(strings_as_tensor(x)) for x in args]

        def elements(run: Run) -> Elements:
            return generated(generator, [run.values[x] for x in tensors], layout)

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
        length = lengths.of_range([limit.known for limit in limits])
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
        tensors = [x for source in sources for x in source.tensors]
        length = lengths.zipped([source._length for source in sources])
        return Dataset(layout, tensors, lambda run: stages.zipped(sources, run), length)

    # Transformations

    @_blamed
    def map(self, map_func: Callable[..., Any], num_parallel_calls: Any = None) -> Dataset:
        """Apply `map_func`, which is called once, on tensors. A tuple becomes several arguments."""
        function = ElementFunction(map_func, self.layout)
        return Dataset(
            function.layout,
            [*self.tensors, *function.captured],
            lambda run: function.applied_to(self.elements(run), run),
            self._length,
        )

    @_blamed
    def shuffle(
        self,
        buffer_size: ScalarLike,
        seed: ScalarLike | None = None,
        reshuffle_each_iteration: bool | None = None,
    ) -> Dataset:
        """Draw each element at random from the next `buffer_size`.

        Each pass of a `repeat` has a new order, unless `reshuffle_each_iteration` is False. If it
        is, or with `seed` or the graph's seed, every iterator and loop gets the same orders.
        """
        size = _Count("buffer_size", buffer_size, positive=True)
        op_seed = None if seed is None else _Count("seed", seed)
        reshuffle = reshuffle_each_iteration is None or reshuffle_each_iteration
        shuffle = Shuffle(op_seed is not None, reshuffle)

        def elements(run: Run) -> Elements:
            pass_seed = shuffle.next_seed(run, op_seed.value_in(run) if op_seed else None)
            return shuffled(self.elements(run), size.value_in(run), pass_seed)

        tensors = self.tensors + size.tensors + (op_seed.tensors if op_seed else [])
        return Dataset(self.layout, tensors, elements, self._length)

    @_blamed
    def batch(self, batch_size: ScalarLike, drop_remainder: bool = False) -> Dataset:
        """Stack consecutive elements. The last batch may be smaller, unless it is dropped."""
        size, drop = _Count("batch_size", batch_size, positive=True), bool(drop_remainder)
        rows = size.known if drop else None
        shapes = [None if x.shape is None else (rows, *x.shape) for x in self.layout.specs]
        return Dataset(
            self.layout.with_shapes(shapes),
            self.tensors + size.tensors,
            lambda run: stages.batched(self.elements(run), size.value_in(run), drop),
            lengths.batched(self._length, size.known, drop),
        )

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
        size, drop = _Count("batch_size", batch_size, positive=True), bool(drop_remainder)
        padding = Padding(self.layout, padded_shapes, padding_values)
        rows = size.known if drop else None
        return Dataset(
            self.layout.with_shapes((rows, *shape) for shape in padding.shapes),
            self.tensors + size.tensors + padding.fills,
            lambda run: padding.batched(self.elements(run), size.value_in(run), drop, run),
            lengths.batched(self._length, size.known, drop),
        )

    @_blamed
    def repeat(self, count: ScalarLike | None = None) -> Dataset:
        """Go through the elements `count` times; for None or -1, for ever."""
        times = _Count("count", -1 if count is None else count)
        return Dataset(
            self.layout,
            self.tensors + times.tensors,
            lambda run: stages.repeated(lambda: self.elements(run), times.value_in(run)),
            lengths.repeated(self._length, times.known),
        )

    @_blamed
    def take(self, count: ScalarLike) -> Dataset:
        """Keep the first `count` elements; for -1, all."""
        limit = _Count("count", count)

        def elements(run: Run) -> Elements:
            stop = limit.value_in(run)
            return itertools.islice(self.elements(run), None if stop < 0 else stop)

        length = lengths.taken(self._length, limit.known)
        return Dataset(self.layout, self.tensors + limit.tensors, elements, length)

    @_blamed
    def skip(self, count: ScalarLike) -> Dataset:
        """Leave out the first `count` elements; for -1, all."""
        limit = _Count("count", count)

        def elements(run: Run) -> Elements:
            start = limit.value_in(run)
            return iter(()) if start < 0 else itertools.islice(self.elements(run), start, None)

        length = lengths.skipped(self._length, limit.known)
        return Dataset(self.layout, self.tensors + limit.tensors, elements, length)

    def prefetch(self, buffer_size: ScalarLike) -> Dataset:
        """The same elements. Nothing is computed ahead, so results never depend on timing."""
        return self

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
        if self._length == lengths.ENDLESS:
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
