"""The stages of a pipeline as they run: plain Python generators of arrays."""

import contextvars
import itertools
import random
import weakref
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from minigraph.core import dtypes
from minigraph.core.arrays import as_declared, as_the_user
from minigraph.core.devices import CPU, ConfigProto, device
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

if TYPE_CHECKING:
    from minigraph.data.dataset import Dataset

Element = Sequence[Array | Any]  # At rank 0, a part may be a NumPy scalar.
Elements = Iterator[Element]
Result = TypeVar("Result")

ON_THE_CPU = ConfigProto(allow_soft_placement=True)  # A pipeline has no other device.


@dataclass
class Run:
    """One walk through a dataset, from the moment that an iterator is initialized."""

    values: dict[Tensor, Array]  # Of the tensors that the dataset was made from.
    resources: Resources
    seeds: dict["Seeds", str] = field(default_factory=dict)  # Drawn before the first element.
    kept: dict[Hashable, Any] = field(default_factory=dict)
    view: tuple[int, ...] = ()  # The side taken at each `zip`: one stage may be on several.

    def values_of(self, tensors: Iterable[Tensor]) -> list[Array]:
        return [self.values[tensor] for tensor in tensors]

    def keep(self, key: Hashable, create: Callable[[], Result]) -> Result:
        """Return something that a stage needs again each time that `repeat` restarts it."""
        if key not in self.kept:
            self.kept[key] = create()
        return self.kept[key]


def slices(arrays: Sequence[Array]) -> Elements:
    count_rows([np.shape(array) for array in arrays])
    return zip(*map(_rows, arrays), strict=True)


def _rows(array: Array) -> Iterator[Array]:
    if array.dtype == object:  # A loop over strings would give bare `bytes`, which have no shape.
        return (array[number, ...] for number in range(len(array)))
    return iter(array)


def count_rows(shapes: Sequence[Shape]) -> Size:
    """Return the number of rows that all these shapes have, if any of them tells."""
    if not shapes or () in shapes:
        raise ValueError("needs tensors with rows to slice, but got a scalar or nothing")
    lengths = [shape[0] for shape in shapes if shape and shape[0] is not None]
    if len(set(lengths)) > 1:
        raise ValueError(f"the tensors must have the same number of rows, but have {lengths}")
    return lengths[0] if lengths else None


def zipped(sources: Sequence["Dataset"], run: Run) -> Elements:
    sides = [x.elements(replace(run, view=(*run.view, side))) for side, x in enumerate(sources)]
    return ([part for element in group for part in element] for group in zip(*sides, strict=False))


def repeated(restart: Callable[[], Elements], count: int) -> Elements:
    for _ in itertools.count() if count < 0 else range(count):
        element = None
        for element in restart():
            yield element
        if element is None:  # Repeating an empty dataset for ever would never return.
            return


class ElementFunction(Subgraph):
    """The function of a `map`. It is recorded once, in either mode, and run for each element.

    Like a loop's body, it may use the tensors and variables around it.
    """

    def __init__(self, function: Callable[..., Any], given: Layout) -> None:
        super().__init__(current_mode(), "the function of a Dataset.map")
        with use_mode(self), untransformed(), device(None), device(CPU):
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

    def applied_to(self, elements: Elements, run: Run) -> Elements:
        def make_plan() -> Plan:
            parameters = [*self.parameters, *self.captured]
            # With streams of its own, it draws the same again whatever the model has drawn.
            resources = run.resources.branch(run.seeds[self.seeds[0]] if self.seeds else "")
            return Plan(resources).prune(self, parameters, self.results, self.required)

        compiler = run.keep(self, lambda: Compiler(make_plan, ON_THE_CPU))
        captured = run.values_of(self.captured)
        if claimed := self._claimed:
            elements = (claimed.checked(x, "despite set_shape, a map got") for x in elements)
        return (compiler([*element, *captured]) for element in elements)


# Shuffling, and the seeds that decide when two passes through a dataset have the same order.

_numbers: "weakref.WeakKeyDictionary[Seed, itertools.count[int]]" = weakref.WeakKeyDictionary()


class Seeds:
    """Gives a random stage one seed for each run. Given those, a run can be repeated exactly."""

    def __init__(self, op_type: str, op_seed: int | None = None) -> None:
        self._stream = op_type, op_seed
        self._fixed = ""

    def memory(self, resources: Resources) -> dict[str, int]:
        """Return the seed that the stage is held to, if any, with how many runs have had it."""
        return resources.get_or_create(self, lambda: {self._fixed: 0} if self._fixed else {})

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
            self._fixed = f"{self._graph_seed}/ShuffleDataset:{number or None}"
        elif not (op_seed or reshuffle):
            self._fixed = str(new_stream(None, None).integers(2**63))

    def draw(self, run: Run) -> str:
        """Shuffles with one op seed count their runs apart, and so have the same orders."""
        if not self._op_seed:
            return super().draw(run)
        name = f"{self._graph_seed}/shuffle with seed {self._op_seed(run)}"
        memory = self.memory(run.resources)
        runs = memory.get(name, 0)
        memory.clear()
        memory[name] = runs + self.renews
        # In a `zip` they must stay in step, even if one of them has been looked at before.
        return run.keep((name, self.renews), lambda: f"{name}/{runs}" if runs else name)

    def next_seed(self, run: Run) -> int:
        """Each side of a `zip` reads the stream from its start, so two views stay in step."""
        start = np.random.default_rng(list(run.seeds[self].encode()))
        stream = run.keep((self, run.view), lambda: start) if self._reshuffle else start
        return int(stream.integers(2**63))


def shuffled(elements: Elements, buffer_size: int, shuffle: Shuffle, run: Run) -> Elements:
    """Keep a buffer full, and hand out a random one of its elements each time."""
    pick = random.Random(shuffle.next_seed(run)).randrange  # For single draws, faster than NumPy.
    buffer = list(itertools.islice(elements, buffer_size))
    while buffer:
        index = pick(len(buffer))
        buffer[index], buffer[-1] = buffer[-1], buffer[index]
        yield buffer.pop()
        buffer.extend(itertools.islice(elements, 1))


# Batches. Elements whose sizes differ, such as sentences, are first filled up to one shape.

Sizes = tuple[Size, ...]  # None stands for the largest size in the batch.


class Padding:
    """The shape that each part of an element is given, and the value that fills it."""

    def __init__(self, layout: Layout, shapes: Any, values: Any) -> None:
        specs, nesting = layout.specs, layout.nesting
        fills = [None] * len(specs)
        if values is not None:
            fills = parts_of(values, nesting, "padding_values")
        self.shapes = list(map(_read_shape, parts_of(shapes, nesting, "padded_shapes"), specs))
        self.fills = list(map(_read_fill, fills, specs))


def batched(
    elements: Elements, size: int, drop_remainder: bool, padding: Padding | None, run: Run
) -> Elements:
    while batch := list(itertools.islice(elements, size)):
        if len(batch) < size and drop_remainder:
            return
        parts = zip(*batch, strict=True)
        if padding:
            yield list(map(_padded, parts, padding.shapes, run.values_of(padding.fills)))
        else:
            yield list(map(_stacked, parts))


def _stacked(rows: Sequence[Array]) -> Array:
    if len(shapes := {row.shape for row in rows}) > 1:
        raise ValueError(f"cannot batch elements of different shapes: {sorted(shapes)}")
    return np.stack(rows) if rows[0].dtype == object else np.array(rows)


def _padded(rows: Sequence[Array], sizes: Sizes, fill: Array) -> Array:
    _require_scalar(fill.shape)
    for row in rows:
        _require_room(row.shape, sizes)
    largest = map(max, zip(*[row.shape for row in rows], strict=True))
    shape = [most if size is None else size for size, most in zip(sizes, largest, strict=True)]
    batch = np.full((len(rows), *shape), fill)
    for number, row in enumerate(rows):
        corner: Any = (number, *map(slice, row.shape), ...)
        batch[corner] = row
    return batch


def _read_shape(shape: Any, spec: Spec) -> Sizes:
    if isinstance(shape, Operand) and (shape := shape.as_tensor().static_value()) is None:
        raise ValueError("a padded shape must be known now; write None for a size that varies")
    if isinstance(shape, (int, np.integer, np.ndarray)):
        shape = np.ravel(shape).tolist()
    if isinstance(shape, (list, tuple)):
        shape = [None if size == -1 else size for size in shape]
    if (sizes := as_shape(shape)) is None:
        raise ValueError("a padded shape needs a rank; write [None] for a vector of any length")
    if spec.shape is not None:
        _require_room(spec.shape, sizes)
    return sizes


def _read_fill(value: Any, spec: Spec) -> Tensor:
    if value is None:
        value = b"" if spec.dtype is dtypes.string else np.zeros((), spec.dtype.numpy)
    fill = convert_to_tensor(value, spec.dtype)
    _require_scalar(fill.spec.shape)
    return fill


def _require_scalar(shape: Sizes | None) -> None:
    if shape:
        raise ValueError(f"a padding value must be a scalar, but has the shape {shape}")


def _require_room(shape: Sizes, padded: Sizes) -> None:
    if len(shape) != len(padded) or any(
        size is not None and room is not None and size > room
        for size, room in zip(shape, padded, strict=True)
    ):
        raise ValueError(f"cannot pad an element of the shape {shape} to {padded}")


# Running a user's generator inside a pipeline.
#
# Python runs a generator in the context of whoever resumes it. A `with` block around a `yield`
# would then change the settings of the code that asks for elements, and could not end in another
# thread. So each generator gets a context of its own.

_NOTHING = object()
UsersGenerator = Callable[..., Iterable[Any]]


def generated(
    generator: UsersGenerator, arguments: list[Array], layout: Layout, store: Store
) -> Elements:
    items, context = _reporting_failure(generator, arguments), _OwnContext()
    try:
        while (item := context.run(lambda: next(items, _NOTHING))) is not _NOTHING:
            parts = parts_of(item, layout.nesting, "what the generator yields")
            # A copy, since a generator may fill one buffer again and again.
            arrays = [
                as_declared(part, spec.dtype, store).copy()
                for part, spec in zip(parts, layout.specs, strict=True)
            ]
            yield layout.checked(arrays, "the generator yielded")
    finally:
        context.run(items.close)  # The blocks of an abandoned generator end where they began.


def _reporting_failure(
    generator: UsersGenerator, arguments: list[Array]
) -> Generator[Any, None, None]:
    try:
        yield from generator(*[np.array(argument)[()] for argument in arguments])
    except (TypeError, ValueError):
        raise
    except Exception as error:
        raise UnknownError(f"the generator raised {type(error).__name__}: {error}") from error


def _users_context() -> contextvars.Context:
    with as_the_user():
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
