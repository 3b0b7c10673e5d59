"""The stages of a pipeline as they run: plain Python generators of arrays."""

from __future__ import annotations

import contextvars
import itertools
import random
import weakref
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from minigraph.core import arrays, devices, dtypes
from minigraph.core.context import Result
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.errors import UnknownError
from minigraph.core.mode import current_mode, use_mode
from minigraph.core.op import Effect
from minigraph.core.resources import Resources, new_stream
from minigraph.core.spec import Array, Shape, Size, Spec
from minigraph.core.store import Seed, Store
from minigraph.core.tensor import Operand, Tensor
from minigraph.core.tensor_shape import as_shape
from minigraph.core.transform import untransformed
from minigraph.data.layout import Layout, convert_element, parts_of
from minigraph.graph.compiler import Compiler
from minigraph.graph.control_flow.subgraph import Subgraph
from minigraph.graph.plan import Plan

Element = Sequence[Array | Any]  # At rank 0, a part may be a NumPy scalar.
Elements = Iterator[Element]
ON_THE_CPU = devices.ConfigProto(allow_soft_placement=True)  # A pipeline has no other device.


@dataclass
class Run:
    """One walk through a dataset, from the moment that an iterator is initialized."""

    values: dict[Tensor, Array]  # Of the tensors that the dataset was made from.
    resources: Resources
    seeds: dict[Seeds, str] = field(default_factory=dict)  # Drawn before the first element.
    kept: dict[Hashable, Any] = field(default_factory=dict)  # For when `repeat` restarts a stage.
    view: tuple[int, ...] = ()  # The side taken at each `zip`: one stage may be on several.

    def values_of(self, tensors: Iterable[Tensor]) -> list[Array]:
        return [self.values[tensor] for tensor in tensors]


def slices(wholes: Sequence[Array]) -> Elements:
    numbers = range(count_rows([np.shape(whole) for whole in wholes]) or 0)
    # A loop over strings would give bare `bytes`, which have no shape.
    rows = [[x[n, ...] for n in numbers] if x.dtype == object else x for x in wholes]
    return zip(*rows, strict=True)


def count_rows(shapes: Sequence[Shape]) -> Size:
    """Return the number of rows that all these shapes have, if any of them tells."""
    if not shapes or () in shapes:
        raise ValueError("needs tensors with rows to slice, but got a scalar or nothing")
    lengths = [shape[0] for shape in shapes if shape and shape[0] is not None]
    if len(set(lengths)) > 1:
        raise ValueError(f"the tensors must have the same number of rows, but have {lengths}")
    return lengths[0] if lengths else None


class ElementFunction(Subgraph):
    """The function of a `map` or a `filter`. It is recorded once, and run for each element.

    Like a loop's body, it may use the tensors and variables around it.
    """

    def __init__(self, function: Callable[..., Any], given: Layout, method: str) -> None:
        super().__init__(current_mode(), f"the function of a Dataset.{method}")
        with use_mode(self), untransformed(), devices.device(None), devices.device(devices.CPU):
            element = given.pack([self.add_parameter(spec, "element") for spec in given.specs])
            result = function(*element) if type(element) is tuple else function(element)
            # `py_func` returns a list, and it is meant as several tensors.
            result = tuple(result) if isinstance(result, list) else result
            self.layout, results = convert_element(result)
        self.results = [self.adopt(tensor) for tensor in results]
        # The function may have called `set_shape` on its arguments, which only the data can prove.
        claimed = given.with_shapes(spec.shape for spec in self.parameter_specs)
        self._claimed = None if claimed.specs == given.specs else claimed
        self.seeds = [Seeds("MapDataset", 0)] if self.effects & Effect.RANDOM else []

    def bound_to(self, run: Run) -> Callable[[Element], Element]:
        def make_plan() -> Plan:
            parameters = [*self.parameters, *self.captured]
            # With streams of its own, it draws the same again whatever the model has drawn.
            resources = run.resources.branch(run.seeds[self.seeds[0]] if self.seeds else "")
            return Plan(resources).prune(self, parameters, self.results, self.required)

        def call(element: Element) -> Element:
            if self._claimed:
                self._claimed.checked(element, f"despite set_shape, {self.label} got")
            return compiler([*element, *captured])

        compiler = run.kept.setdefault(self, Compiler(make_plan, ON_THE_CPU))
        captured = run.values_of(self.captured)
        return call


# Shuffling, and the seeds that decide when two passes through a dataset have the same order.

_numbers = weakref.WeakKeyDictionary[Seed, Iterator[int]]()


class Seeds:
    """Gives a random stage one seed for each run. Given those, a run can be repeated exactly."""

    fixed = ""  # The seed of all runs, if the stage has just one.
    is_steady = False  # Unless it `renews` its order, does each run get the same seed?
    is_of_files = False  # Is it the shuffle of `list_files`, which a cache may settle?

    def __init__(self, op_type: str, op_seed: int | None = None) -> None:
        self._stream = op_type, op_seed

    def memory(self, resources: Resources) -> dict[str, int]:
        """Return the seed that the stage is held to, if any, with how many runs have had it."""
        held: dict[str, int] = resources.get_or_create(self, dict)
        if self.fixed and not held:
            held[self.fixed] = 0
        return held

    def draw(self, run: Run) -> str:
        held = self.memory(run.resources)
        return min(held) if held else str(run.resources.stream(*self._stream).integers(2**63))


class Shuffle(Seeds):
    """One call of `Dataset.shuffle`. A run's seed starts a stream, with a number for each pass."""

    def __init__(self, op_seed: Callable[[Run], int] | None, reshuffle: bool) -> None:
        super().__init__("ShuffleDataset")
        store = current_mode().store
        self._graph_seed, self._op_seed, self._reshuffle = store.seed.value, op_seed, reshuffle
        self.renews = reshuffle and store.renews_orders
        if not (op_seed or self.renews) and self._graph_seed is not None:
            number = next(_numbers.setdefault(store.seed, itertools.count()))  # Each its own order.
            self.fixed = f"{self._graph_seed}/ShuffleDataset:{number or None}"
        elif not (op_seed or reshuffle):
            self.fixed = str(new_stream(None, None).integers(2**63))
        self.is_steady = bool(op_seed or self.fixed)

    def settle(self) -> None:
        """Keep one order from now on, which another listing of the same files would get too."""
        self._reshuffle, self.renews, self.is_steady = False, False, True
        self.fixed = "" if self._op_seed else f"{self._graph_seed}/files"

    def draw(self, run: Run) -> str:
        """Shuffles with one op seed count their runs apart, and so have the same orders."""
        if not self._op_seed:
            return super().draw(run)
        name = f"{self._graph_seed}/shuffle with seed {self._op_seed(run)}"
        if self.is_of_files and run.kept.setdefault(name, self.renews) != self.renews:
            raise ValueError("two list_files with one seed would fall out of step; cache both")
        memory = self.memory(run.resources)
        runs = memory.get(name, 0) if self.renews else 0
        memory.clear()
        memory[name] = runs + self.renews
        # In a `zip` they must stay in step, even if one of them has been looked at before.
        return run.kept.setdefault((name, self.renews), f"{name}/{runs}" if runs else name)

    def shuffled(self, elements: Elements, buffer_size: int, run: Run) -> Elements:
        """Keep a buffer full, and hand out a random one of its elements each time."""
        stream = np.random.default_rng(list(run.seeds[self].encode()))
        if self._reshuffle:  # Each side of a `zip` has a copy, so two views stay in step.
            stream = run.kept.setdefault((self, run.view), stream)
        pick = random.Random(int(stream.integers(2**63))).randrange  # Faster than NumPy's.
        buffer = list(itertools.islice(elements, buffer_size))
        while buffer:
            index = pick(len(buffer))
            buffer[index], buffer[-1] = buffer[-1], buffer[index]
            yield buffer.pop()
            buffer.extend(itertools.islice(elements, 1))


class Cache(Seeds):
    """Keeps the elements of a whole pass, for as long as the tensors behind them stay the same.

    It holds the stages before it to one seed, so a run that is resumed fills it again alike.
    """

    is_steady = True

    def __init__(self, tensors: list[Tensor], seeds: list[Seeds], length: float | None) -> None:
        super().__init__("CacheDataset", 0)
        self._tensors, self._before, self._length = tensors, seeds, length
        self._kept = weakref.WeakKeyDictionary[Resources, tuple[list[Any], list[Element]]]()

    def draw(self, run: Run) -> str:
        self.memory(run.resources)[seed := super().draw(run)] = 0
        return seed

    def cached(self, source: Callable[[Run], Elements], run: Run) -> Elements:
        seeds = {
            each: run.seeds[each] if each.is_steady else f"{run.seeds[self]}/{number}"
            for number, each in enumerate(self._before)
        }
        causes: list[Any] = [*seeds.values(), *run.values_of(self._tensors)]
        if (kept := self._kept.get(run.resources)) and all(map(_is_same, causes, kept[0])):
            yield from kept[1]
            return
        elements = []
        for element in source(Run(run.values, run.resources, seeds)):
            elements.append(element)
            if len(elements) == self._length:  # A `zip` or a `take` may never ask for more.
                self._kept[run.resources] = causes, elements
            yield element
        self._kept[run.resources] = causes, elements


def _is_same(a: Array | str, b: Array | str) -> bool:
    return a is b or np.array_equal(a, b, equal_nan=np.asarray(a).dtype.kind == "f")


# Batches. Elements whose sizes differ, such as sentences, are first filled up to one shape.

Sizes = tuple[Size, ...]  # None stands for the largest size in the batch.


def batched(elements: Elements, size: int, drop_remainder: bool) -> Iterator[Iterable[Element]]:
    """Yield for each batch the rows of its first part, those of its second, and so on."""
    while batch := list(itertools.islice(elements, size)):
        if len(batch) == size or not drop_remainder:
            yield zip(*batch, strict=True)


def stacked(rows: Element) -> Array:
    if len(shapes := {row.shape for row in rows}) > 1:
        raise ValueError(f"cannot batch elements of different shapes: {sorted(shapes)}")
    return np.stack(rows) if rows[0].dtype == object else np.array(rows)


def padded(rows: Element, sizes: Sizes, fill: Array) -> Array:
    for row in rows:
        require_padding(row.shape, sizes, fill.shape)
    largest = map(max, zip(*[row.shape for row in rows], strict=True))
    shape = [most if size is None else size for size, most in zip(sizes, largest, strict=True)]
    batch = np.full((len(rows), *shape), fill)
    for number, row in enumerate(rows):
        corner: Any = (number, *map(slice, row.shape), ...)
        batch[corner] = row
    return batch


def read_padding(spec: Spec, shape: Any, value: Any) -> tuple[Sizes, Tensor]:
    """Return the shape that one part of an element is given, and the value that fills it."""
    if isinstance(shape, Operand) and (shape := shape.as_tensor().static_value()) is None:
        raise ValueError("a padded shape must be known now; write None for a size that varies")
    if isinstance(shape, (int, np.integer, np.ndarray, list, tuple)):
        shape = [None if size == -1 else size for size in np.ravel(np.array(shape, object))]
    if (sizes := as_shape(shape)) is None:
        raise ValueError("a padded shape needs a rank; write [None] for a vector of any length")
    zero: Any = b"" if spec.dtype is dtypes.string else np.zeros((), spec.dtype.numpy)
    fill = convert_to_tensor(zero if value is None else value, spec.dtype)
    require_padding(sizes if spec.shape is None else spec.shape, sizes, fill.spec.shape)
    return sizes, fill


def require_padding(shape: Sizes, padded: Sizes, of_fill: Shape) -> None:
    if of_fill:
        raise ValueError(f"a padding value must be a scalar, but has the shape {of_fill}")
    if len(shape) != len(padded) or any(
        room is not None and (size or 0) > room for size, room in zip(shape, padded, strict=True)
    ):
        raise ValueError(f"cannot pad an element of the shape {shape} to {padded}")


# Running a user's generator inside a pipeline.
#
# Python runs a generator in the context of whoever resumes it. A `with` block around a `yield`
# would then change the settings of the code that asks for elements, and could not end in another
# thread. So each generator gets a context of its own.

_NOTHING = object()
UsersGenerator = Callable[..., Iterable[Any]]


def generated(generator: UsersGenerator, args: Element, layout: Layout, store: Store) -> Elements:
    def reporting_failure() -> Generator[object, None, None]:
        try:
            yield from generator(*[np.array(argument)[()] for argument in args])
        except (TypeError, ValueError):
            raise
        except Exception as error:
            raise UnknownError(f"the generator raised {type(error).__name__}: {error}") from error

    items, context = reporting_failure(), _OwnContext()
    try:
        while (item := context.run(lambda: next(items, _NOTHING))) is not _NOTHING:
            parts = parts_of(item, layout.nesting, "what the generator yields")
            pairs = zip(parts, layout.specs, strict=True)
            # A copy, since a generator may fill one buffer again and again.
            element = [arrays.as_declared(part, spec.dtype, store).copy() for part, spec in pairs]
            yield layout.checked(element, "the generator yielded")
    finally:
        context.run(items.close)  # The blocks of an abandoned generator end where they began.


def _users_context() -> contextvars.Context:
    with arrays.as_the_user():
        return contextvars.copy_context()


class _OwnContext:
    """Its variables follow the caller's, except those that the code inside has changed."""

    def __init__(self) -> None:
        self._context = contextvars.Context()
        self._inherited: dict[Any, Any] = {}
        self._first_tokens: dict[Any, Any] = {}  # Only a token can take a variable's value away.

    def run(self, function: Callable[[], Result]) -> Result:
        # The garbage collector may close a generator in the middle of another `ContextVar.set`.
        # Python 3.11 crashes if that context changes just then, so only a copy of it does.
        callers = contextvars.copy_context().run(_users_context)
        self._context.run(self._follow, callers)
        return self._context.run(function)

    def _follow(self, callers: contextvars.Context) -> None:
        for variable in {*callers, *self._inherited}:
            old, new = self._inherited.get(variable, _NOTHING), callers.get(variable, _NOTHING)
            if new is not old and variable.get(_NOTHING) is old:
                self._inherited[variable] = new
                if new is _NOTHING:
                    variable.reset(self._first_tokens.pop(variable))
                else:
                    self._first_tokens.setdefault(variable, variable.set(new))
