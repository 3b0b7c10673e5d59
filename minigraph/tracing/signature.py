"""A call's signature: what a trace depends on in the arguments. `reads.py` looks inside objects."""

import array
import inspect
import reprlib
from collections import OrderedDict, deque
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence, Set, ValuesView
from dataclasses import dataclass
from types import MemberDescriptorType
from typing import Any, Generic, TypeVar

import numpy as np

from minigraph import nest
from minigraph.core import dtypes
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.dtypes import DTypeLike
from minigraph.core.errors import blame
from minigraph.core.op import is_ours
from minigraph.core.slices import IndexedSlices
from minigraph.core.spec import Array, Shape, Spec, compatible
from minigraph.core.tensor import Operand, Tensor, TensorLike
from minigraph.core.tensor_shape import ShapeLike, TensorShape

# Snapshots of Python values, which are equal only if one value could stand for the other.

Signature = tuple[Any, ...]  # A type, and then the details that count for that type.

Item = TypeVar("Item")
Result = TypeVar("Result", covariant=True)

PLAIN = {type(None), bool, int, float, str, bytes}
CONTAINERS = (list, tuple, deque, Set, Mapping, ValuesView)


@dataclass(frozen=True, eq=False, slots=True)
class ByIdentity:
    """Stands for an object in a dict's key, and keeps it alive so that no other gets its id."""

    value: Any

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ByIdentity) and other.value is self.value

    def __repr__(self) -> str:
        return reprlib.repr(self.value)


def snapshot(value: Any, within: tuple[int, ...] = ()) -> Signature:
    """Return the type, the value or its identity, and snapshots of any parts."""
    kind, inside = type(value), (*within, id(value))
    if isinstance(value, (float, complex, np.generic, slice)):  # NaN != NaN, and 0.0 == -0.0.
        return kind, repr(value)
    if kind in PLAIN:
        return kind, value
    if is_array(value) or isinstance(value, (bytearray, memoryview, array.array)):
        data = np.asarray(value)
        contents = snapshot(data.tolist(), inside) if data.dtype == object else data.tobytes()
        return kind, f"an array of {data.dtype} {data.shape}", contents
    has_identity = kind.__hash__ is object.__hash__ and not isinstance(value, CONTAINERS)
    if id(value) in within or has_identity or isinstance(value, Operand):
        return kind, ByIdentity(value)
    parts = items_of(value) if isinstance(value, CONTAINERS) else []
    head = f"a {kind.__name__} of {len(value)}" if isinstance(value, CONTAINERS) else value
    try:
        hash(head)  # A frozen dataclass, say, counts by its value.
    except TypeError:
        return kind, ByIdentity(value)
    return kind, head, *[snapshot(x, inside) for x in (*parts, *attributes_of(value).items())]


def is_array(value: Any) -> bool:
    """Tell whether NumPy takes it for an array, as it does a pandas batch."""
    return hasattr(type(value), "__array__") and not (isinstance(value, Operand) or is_ours(value))


def items_of(container: Collection[Item]) -> list[Item]:
    if type(container) is not list and isinstance(container, Mapping):  # Which is slow to ask.
        return [*container, *container.values()]
    return [*container]


def attributes_of(value: Any) -> dict[str, Any]:
    attributes = dict(getattr(value, "__dict__", {}))
    for cls in type(value).__mro__:
        slots = vars(cls).items() if "__slots__" in vars(cls) else ()
        names = [name for name, member in slots if isinstance(member, MemberDescriptorType)]
        attributes |= {name: getattr(value, name) for name in names if hasattr(value, name)}
    return attributes


# A call's signature. Calls with equal signatures may share a trace.

Input = Tensor | Array


class TensorSpec:
    """The dtype and shape of an argument, for `input_signature`. None is a size that may vary."""

    def __init__(
        self, shape: ShapeLike, dtype: DTypeLike = dtypes.float32, name: str | None = None
    ) -> None:
        try:
            self.shape, self.dtype = TensorShape(shape), dtypes.as_dtype(dtype)
        except (TypeError, ValueError) as error:
            raise blame("TensorSpec", error) from None
        self.name, self.spec = name, Spec(self.dtype, self.shape.sizes)

    def __repr__(self) -> str:
        return f"TensorSpec(shape={self.shape}, dtype={self.dtype})"


Specs = Sequence["NestedSpec"]
NestedSpec = TensorSpec | Specs | Mapping[str, "NestedSpec"]


@dataclass(slots=True)
class Declared:
    """A tensor or array of which a trace may know only what `input_signature` says."""

    value: Input
    spec: Spec


def conform(name: str, expected: NestedSpec, value: Any) -> Any:
    """Return the argument `value` with a `Declared` for each `TensorSpec` in `expected`."""
    if isinstance(expected, TensorSpec):
        return _declared(name, expected, value)
    if isinstance(expected, dict) and isinstance(value, dict) and value.keys() == expected.keys():
        return _like(value, [conform(name, expected[key], item) for key, item in value.items()])
    is_sequence = isinstance(value, (list, tuple))
    if is_sequence and isinstance(expected, (list, tuple)) and len(value) == len(expected):
        return _like(value, [conform(name, *pair) for pair in zip(expected, value, strict=True)])
    raise ValueError(f"`{name}` must be nested as {nest.outline(expected)}")


def _declared(name: str, expected: TensorSpec, value: TensorLike) -> Declared:
    if type(value) is np.ndarray and value.dtype is expected.dtype.numpy:
        shape: Shape = value.shape
    else:
        try:
            if not (isinstance(value, Tensor) and value.spec.dtype is expected.dtype):
                value = convert_to_tensor(value, expected.dtype)
        except TypeError as error:
            problem = str(error).rpartition("\n  at ")[0]  # The caller names the line.
            raise TypeError(f"`{name}` does not fit {expected}: {problem}") from None
        shape = value.spec.shape
    if not compatible(shape, expected.spec.shape):
        raise ValueError(f"`{name}` has the shape {shape}, which does not fit {expected}")
    return Declared(value, expected.spec)


def signature_of(value: Any, inputs: list[Input]) -> Signature:
    """Return `(kind, *details)` for an argument, and add its tensors and arrays to `inputs`.

    The details of a tensor or an array are its dtype and shape; of anything else, its value.
    """
    if isinstance(value, Tensor):
        inputs.append(value)
        return Tensor, value.spec.dtype, value.spec.shape
    if type(value) is np.ndarray or _is_numbers(value):
        inputs.append(value := np.asarray(value))
        return Tensor, dtypes.as_dtype(value.dtype), value.shape
    if isinstance(value, Declared):
        inputs.append(value.value)
        return Tensor, value.spec.dtype, value.spec.shape
    if isinstance(value, (list, tuple, dict)) and getattr(value, "__dict__", None):
        # A subclass's object may have attributes as well as items.
        items = dict(value) if isinstance(value, dict) else list(value)
        return object, signature_of(items, inputs), (type(value), snapshot(vars(value)))
    if isinstance(value, (list, tuple)):
        return type(value), *[signature_of(item, inputs) for item in value]
    if isinstance(value, dict):  # Its order counts: the body may loop over it.
        return type(value), *[
            (key, signature_of(item, inputs), _exactly(key)) for key, item in value.items()
        ]
    if isinstance(value, IndexedSlices):
        return IndexedSlices, *[signature_of(part, inputs) for part in _parts(value)]
    return type(value), snapshot(value)


def _is_numbers(value: Any) -> bool:
    """A table with text in it is no tensor, and so counts by its contents."""
    return is_array(value) and np.asarray(value).dtype.kind in "biuf"


def map_inputs(function: Callable[[Input, Spec], Tensor], value: Any) -> Any:
    """Replace each input that `signature_of` finds, in the same order, by `function(it, spec)`."""
    if isinstance(value, (Tensor, Declared, np.ndarray)) or _is_numbers(value):
        found: list[Input] = []
        _, dtype, shape = signature_of(value, found)
        return function(found[0], Spec(dtype, shape))
    if isinstance(value, IndexedSlices):
        return IndexedSlices(*map_inputs(function, _parts(value)))
    if isinstance(value, (list, tuple, dict)):
        old = list(value.values() if isinstance(value, dict) else value)
        new = [map_inputs(function, item) for item in old]
        if any(a is not b for a, b in zip(old, new, strict=True)):
            return _like(value, new)
    return value


def _exactly(key: Hashable) -> Signature | None:
    """As keys, 1 and 1.0 are equal."""
    return None if type(key) is str else snapshot(key)


def _parts(slices: IndexedSlices) -> tuple[Tensor, Tensor, Tensor | None]:
    return slices.values, slices.indices, slices.dense_shape


def _like(container: Any, items: list[Item]) -> Collection[Item]:
    """Return a list, tuple or dict of the same type and keys, with other items."""
    if isinstance(container, dict):
        copy = container.copy()
        copy.update(zip(container, items, strict=True))
        return copy
    return getattr(container, "_make", type(container))(items)


def describe_changes(name: str, old: Signature, new: Signature) -> list[str]:
    """Say where two signatures of the argument `name` differ."""
    if old == new:
        return []
    pairs = list(zip(_items(old), _items(new), strict=False))
    if (
        pairs
        and old[0] is new[0]
        and len(old) == len(new)
        and all(a[::2] == b[::2] for a, b in pairs)
    ):
        return [
            change
            for (key, before, *_), (_, after, *_) in pairs
            for change in describe_changes(f"{name}[{key!r}]", before, after)
        ]
    if _describe(old) == _describe(new):
        return [f"`{name}` is another object, or has changed inside"]
    return [f"`{name}` was {_describe(old)} and is now {_describe(new)}"]


def _items(signature: Signature) -> list[Signature]:
    kind, *details = signature
    if issubclass(kind, (list, tuple, IndexedSlices)):
        return list(enumerate(details))
    return details if issubclass(kind, dict) else []


def _describe(signature: Signature) -> str:
    kind, *details = signature
    if kind is Tensor:
        return f"{details[0]} {details[1]}"
    if issubclass(kind, (list, tuple, dict, IndexedSlices)):
        return f"a {kind.__name__} of {len(details)}"
    if kind is object:
        return "a container with attributes"
    head = details[0][1]
    return head if isinstance(head, str) and kind is not str else reprlib.repr(head)


# Matching a call's arguments with the function's parameters, and with `input_signature`.


class Parameters(Generic[Result]):
    """Gives one value for each parameter, so `f(x, 2)`, `f(x, n=2)` and a default look alike."""

    def __init__(self, body: Callable[..., Result], input_signature: Specs | None) -> None:
        self._body, self._signature = body, inspect.signature(body)
        self._all = list(self._signature.parameters.values())
        self.names = [parameter.name for parameter in self._all]
        self._input_signature = list(input_signature or ())
        self._is_variadic = any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in self._all)
        self._valid_forms: set[tuple[Hashable, ...]] = set()  # Each is (len(args), *kwargs).

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        """Return the parameters' values. Those that `input_signature` covers become `Declared`."""
        form = (len(args), *kwargs)
        if form in self._valid_forms:  # `inspect` takes longer than a small plan, so ask it once.
            values = list(args)
            for parameter in self._all[len(args) :]:
                values.append(kwargs.get(parameter.name, parameter.default))
        else:
            bound = self._signature.bind(*args, **kwargs)
            bound.apply_defaults()
            values = list(bound.arguments.values())
            if not self._is_variadic:
                self._valid_forms.add(form)
        if self._input_signature:
            self._declare(values)
        return values

    def _declare(self, values: list[Any]) -> None:
        for number, expected in enumerate(self._input_signature):
            if number == len(values):
                raise TypeError("input_signature has more entries than the function has parameters")
            name = self.names[number]
            if self._is_variadic and self._all[number].kind is inspect.Parameter.VAR_POSITIONAL:
                values[number] = conform(name, self._input_signature[number:], values[number])
                return
            values[number] = conform(name, expected, values[number])

    def call(self, values: Sequence[Any]) -> Result:
        """Call the body with one value for each parameter."""
        by_name = OrderedDict(zip(self.names, values, strict=True))
        bound = inspect.BoundArguments(self._signature, by_name)
        return self._body(*bound.args, **bound.kwargs)
