"""A call's signature: all that a trace depends on. Calls with equal signatures share one."""

import array
import contextlib
import enum
import functools
import inspect
import io
import pickle
import random
import reprlib
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence, Set, ValuesView
from contextvars import ContextVar
from dataclasses import dataclass
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from minigraph import nest
from minigraph.core import dtypes
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.dtypes import DTypeLike
from minigraph.core.errors import blame
from minigraph.core.op import is_ours
from minigraph.core.slices import IndexedSlices
from minigraph.core.spec import Spec, compatible
from minigraph.core.tensor import Tensor
from minigraph.core.tensor_shape import ShapeLike, TensorShape
from minigraph.layers.base import Layer

# Snapshots of Python values, which are equal only if the values would give the same trace.

Snapshot = tuple[Any, ...]  # The type; the value or its identity; then a pair for each part.

_PLAIN = {type(None), bool, int, str, bytes}
_IMMUTABLE_TYPE = 1 << 8  # Among a class's `__flags__`. Nearly all that are written in C have it.

# While a function is traced, this hears of the ordinary objects that snapshots come across.
on_object: ContextVar[Callable[[Any], None] | None] = ContextVar("on an object", default=None)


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


def snapshot(value: Any, within: tuple[int, ...] = ()) -> Snapshot:
    """Of an ordinary object, it holds just the identity: `attributes.py` sees to the rest."""
    kind = type(value)
    if kind in _PLAIN or isinstance(value, enum.Enum):
        return kind, value
    if isinstance(value, (float, complex, np.generic)):  # NaN equals no NaN, and 0.0 equals -0.0.
        return kind, repr(value)
    if id(value) in within or (is_ours(kind) and _is_opaque(value)):
        return kind, ByIdentity(value)
    inside = (*within, id(value))
    if isinstance(value, (bytearray, memoryview, array.array)) or hasattr(kind, "__array__"):
        data = np.asarray(value)
        contents = snapshot(data.tolist(), inside) if data.dtype == object else data.tobytes()
        return kind, f"an array of {data.dtype} {data.shape}", ("contents", contents)
    if isinstance(value, (list, tuple, deque, Set, Mapping, ValuesView)):
        items = value.items() if isinstance(value, Mapping) else enumerate(value)
        pairs = [(snapshot(key, inside), snapshot(item, inside)) for key, item in items]
        return kind, f"a {kind.__name__} of {len(pairs)}", *pairs, *fields_of(value, inside)
    if isinstance(value, (FunctionType, MethodType, functools.partial)):
        own = value.__func__ if isinstance(value, MethodType) else value
        return kind, ByIdentity(own), ("values", snapshot(_held_by(value), inside))
    if isinstance(value, slice):
        return kind, repr(value), ("bounds", snapshot((value.start, value.stop, value.step)))
    if _has_hidden_state(value):
        with contextlib.suppress(TypeError, AttributeError, pickle.PicklingError):
            return kind, ByIdentity(value), ("state", pickle.dumps(value))
        raise _cannot_compare(kind)
    if kind.__eq__ is object.__eq__ and not kind.__flags__ & _IMMUTABLE_TYPE:
        if not isinstance(value, type) and (note := on_object.get()):
            note(value)
        return kind, ByIdentity(value), *fields_of(value, inside) * isinstance(value, type)
    fields = fields_of(value, inside)
    if _is_hashable(value):
        return kind, value, *fields
    if kind.__flags__ & _IMMUTABLE_TYPE and not hasattr(value, "__dict__"):
        raise _cannot_compare(kind)
    return kind, ByIdentity(value), *fields


def _is_opaque(value: Any) -> bool:
    """Our own objects keep what changes in variables. But a layer has settings, such as a rate."""
    return not isinstance(value, Layer) and type(value).__hash__ is object.__hash__


def _has_hidden_state(value: Any) -> bool:
    """Using an iterator or a source of random numbers changes it, yet no attribute shows that."""
    is_built_in_iterator = isinstance(value, Iterator) and type(value).__flags__ & _IMMUTABLE_TYPE
    is_random = isinstance(value, (random.Random, np.random.Generator, np.random.RandomState))
    return is_random or bool(is_built_in_iterator and not isinstance(value, io.IOBase))


def _cannot_compare(kind: type) -> TypeError:
    return TypeError(
        f"cannot tell whether a {kind.__name__} has changed since the last call; pass its contents "
        "as arrays, numbers, lists or dicts"
    )


def _is_hashable(value: Any) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True


def _held_by(function: Any) -> list[Any]:
    if isinstance(function, MethodType):
        return [function.__self__]
    if isinstance(function, functools.partial):
        return [function.func, function.args, function.keywords]
    cells = [] if is_ours(function) else function.__closure__ or []
    held = []
    for cell in cells:
        with contextlib.suppress(ValueError):  # The variable has no value yet.
            held.append(cell.cell_contents)
    return held


def fields_of(value: Any, within: tuple[int, ...]) -> tuple[tuple[str, Snapshot], ...]:
    """Return snapshots of the attributes. Of a class or a module, take just the plain values."""
    fields = dict(getattr(value, "__dict__", {}))
    if isinstance(value, (type, ModuleType)):
        plain = (*_PLAIN, float)
        fields = {name: x for name, x in fields.items() if isinstance(x, plain) and name[0] != "_"}
    elif getattr(value, "__dict__", None) is value:
        return ()  # It is a dict whose items are its attributes.
    for cls in type(value).__mro__:
        slots = vars(cls).items() if "__slots__" in vars(cls) else ()
        names = [name for name, member in slots if isinstance(member, MemberDescriptorType)]
        fields |= {name: getattr(value, name) for name in names if hasattr(value, name)}
    return tuple((name, snapshot(x, within)) for name, x in fields.items())


def describe(taken: Snapshot) -> str:
    kind, head, *parts = taken
    fields = [f"{n}={describe(x)}" for n, x in parts if isinstance(n, str) and type(x) is tuple]
    if isinstance(head, str):
        return reprlib.repr(head) if kind is str else head
    return f"a {kind.__name__} with {', '.join(fields)}" if fields else reprlib.repr(head)


# A call's signature: all that a trace depends on. Calls with equal signatures share one.

_ARRAYS = (np.ndarray, np.number, np.bool_)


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


@dataclass(slots=True)
class Declared:
    """A tensor or array of which a trace may know only what `input_signature` says."""

    value: Any
    spec: Spec


def conform(name: str, expected: Any, value: Any) -> Any:
    """Return the argument `value` with a `Declared` for each `TensorSpec` in `expected`."""
    if isinstance(expected, TensorSpec):
        return _declared(name, expected, value)
    if isinstance(expected, dict) and isinstance(value, dict) and value.keys() == expected.keys():
        return _like(value, [conform(name, expected[key], item) for key, item in value.items()])
    are_sequences = isinstance(expected, (list, tuple)) and isinstance(value, (list, tuple))
    if are_sequences and len(value) == len(expected):
        return _like(value, [conform(name, *pair) for pair in zip(expected, value, strict=True)])
    raise ValueError(f"`{name}` must be nested as {nest.outline(expected)}")


def _declared(name: str, expected: TensorSpec, value: Any) -> Declared:
    if type(value) is np.ndarray and value.dtype is expected.dtype.numpy:
        shape: Any = value.shape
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


def signature_of(value: Any, inputs: list[Any]) -> tuple[Any, ...]:
    """Return `(kind, *details)` for an argument, and add its tensors and arrays to `inputs`.

    The details of a tensor or an array are its dtype and shape; of anything else, its value.
    """
    if isinstance(value, Tensor):
        inputs.append(value)
        return Tensor, value.spec.dtype, value.spec.shape
    if isinstance(value, _ARRAYS):
        inputs.append(value)
        return Tensor, dtypes.as_dtype(value.dtype), value.shape
    if isinstance(value, Declared):
        inputs.append(value.value)
        return Tensor, value.spec.dtype, value.spec.shape
    if isinstance(value, (list, tuple, dict)) and getattr(value, "__dict__", None):
        # A subclass's object may have attributes as well as items.
        items = dict(value) if isinstance(value, dict) else list(value)
        return object, signature_of(items, inputs), (type(value), fields_of(value, ()))
    if isinstance(value, (list, tuple)):
        return type(value), *[signature_of(item, inputs) for item in value]
    if isinstance(value, dict):  # Its order counts: the body may loop over it.
        return type(value), *[
            (key, signature_of(item, inputs), _exactly(key)) for key, item in value.items()
        ]
    if isinstance(value, IndexedSlices):
        return IndexedSlices, *[signature_of(part, inputs) for part in _parts(value)]
    return type(value), snapshot(value)


def map_inputs(function: Callable[[Any, Spec], Any], value: Any) -> Any:
    """Replace each input that `signature_of` finds, in the same order, by `function(it, spec)`."""
    if isinstance(value, (Tensor, Declared, *_ARRAYS)):
        found: list[Any] = []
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


def _exactly(key: Any) -> Any:
    """As keys, 1 and 1.0 are equal."""
    return None if type(key) is str else snapshot(key)


def _parts(slices: IndexedSlices) -> tuple[Any, ...]:
    return slices.values, slices.indices, slices.dense_shape


def _like(container: Any, items: list[Any]) -> Any:
    """Return a list, tuple or dict of the same type and keys, with other items."""
    if isinstance(container, dict):
        copy = container.copy()
        copy.update(zip(container, items, strict=True))
        return copy
    return getattr(container, "_make", type(container))(items)


def describe_changes(name: str, old: tuple[Any, ...], new: tuple[Any, ...]) -> list[str]:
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
    return [describe_change(name, _describe(old), _describe(new))]


def describe_change(name: str, old: str, new: str) -> str:
    if old == new:
        return f"`{name}` is another object, or has changed inside, but still looks like {new}"
    return f"`{name}` was {old} and is now {new}"


def _items(signature: tuple[Any, ...]) -> list[Any]:
    kind, *details = signature
    if issubclass(kind, (list, tuple, IndexedSlices)):
        return list(enumerate(details))
    return details if issubclass(kind, dict) else []


def _describe(signature: tuple[Any, ...]) -> str:
    kind, *details = signature
    if kind is Tensor:
        return f"{details[0]} {details[1]}"
    if issubclass(kind, (list, tuple, dict, IndexedSlices)):
        return f"a {kind.__name__} of {len(details)}"
    return "a container with attributes" if kind is object else describe(details[0])


# Matching a call's arguments with the function's parameters, and with `input_signature`.


class Parameters:
    """Gives one value for each parameter, so `f(x, 2)`, `f(x, n=2)` and a default look alike."""

    def __init__(self, body: Callable[..., Any], input_signature: Sequence[Any] | None) -> None:
        self._signature = inspect.signature(body)
        self._all = list(self._signature.parameters.values())
        self.names = [parameter.name for parameter in self._all]
        self._input_signature = list(input_signature or ())
        self._is_variadic = any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in self._all)
        self._valid_forms: set[tuple[Any, ...]] = set()  # Each is (len(args), *kwargs).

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

    def call(self, body: Callable[..., Any], values: Sequence[Any]) -> Any:
        """Call `body` with one value for each parameter."""
        by_name: Any = dict(zip(self.names, values, strict=True))
        bound = inspect.BoundArguments(self._signature, by_name)
        return body(*bound.args, **bound.kwargs)
