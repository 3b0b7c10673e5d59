"""A call's signature: what a trace depends on in the arguments. `reads.py` looks inside objects."""

import array
import inspect
import operator
import reprlib
from collections import OrderedDict, abc, deque
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, is_dataclass
from types import MemberDescriptorType, MethodType
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from minigraph import nest
from minigraph.core import dtypes
from minigraph.core.dispatch import convert_to_tensor
from minigraph.core.dtypes import DTypeLike
from minigraph.core.errors import blaming
from minigraph.core.op import is_ours
from minigraph.core.slices import IndexedSlices, flatten_parts
from minigraph.core.spec import Array, Shape, Spec, compatible
from minigraph.core.tensor import Operand, Tensor, TensorLike
from minigraph.core.tensor_shape import ShapeLike, TensorShape

# Snapshots of Python values, which are equal only if one value could stand for the other.

Signature = tuple[Any, ...]  # A type, and then the details that count for that type.

Result = TypeVar("Result", covariant=True)

PLAIN = {type(None), bool, int, float, str, bytes}
CONTAINERS = (list, tuple, deque, abc.Set, Mapping, abc.ValuesView)


def _by_identity(value: object) -> Hashable:
    """A bound method compares its object by identity, and keeps it alive so that the id lasts."""
    return MethodType(id, value)


def snapshot(value: object, within: tuple[int, ...] = ()) -> Signature:
    """Return the type, the value or its identity, and snapshots of any parts."""
    kind, inside = type(value), (*within, id(value))
    if isinstance(value, (float, complex, np.generic, slice)):  # NaN != NaN, and 0.0 == -0.0.
        return kind, repr(value)
    if kind in PLAIN:
        return kind, value
    if is_array(value) or isinstance(value, (bytearray, memoryview, array.array)):
        data = np.asarray(value)
        contents = snapshot(data.tolist(), inside) if data.dtype == object else data.tobytes()
        return kind, data.dtype, data.shape, contents
    has_identity = kind.__hash__ is object.__hash__ and not isinstance(value, CONTAINERS)
    if id(value) in within or has_identity or isinstance(value, Operand):
        return kind, _by_identity(value)
    parts = items_of(value) if isinstance(value, CONTAINERS) else []
    head = len(value) if isinstance(value, CONTAINERS) else value
    try:
        hash(head)  # A frozen dataclass, say, counts by its value.
    except TypeError:
        return kind, _by_identity(value)
    return kind, head, *[snapshot(x, inside) for x in (*parts, *attributes_of(value).items())]


def is_array(value: Any) -> bool:
    """Tell whether NumPy takes it for an array, as it does a pandas batch."""
    return hasattr(type(value), "__array__") and not (isinstance(value, Operand) or is_ours(value))


def items_of(container: Collection[object]) -> list[object]:
    return [*container, *(container.values() if isinstance(container, Mapping) else ())]


def attributes_of(value: object) -> dict[str, object]:
    attributes = dict(getattr(value, "__dict__", {}))
    for cls in type(value).__mro__:
        slots = vars(cls).items() if "__slots__" in vars(cls) else ()
        names = [name for name, member in slots if isinstance(member, MemberDescriptorType)]
        attributes |= {name: getattr(value, name) for name in names if hasattr(value, name)}
    return attributes


# A call's signature. Calls with equal signatures may share a trace.

Input = Tensor | Array
Parts = Mapping[Any, object]  # What a structure holds, by index, key or name of a field.
Path = tuple[Hashable, ...]  # The keys that lead to a part.


class TensorSpec:
    """The dtype and shape of an argument, for `input_signature`. None is a size that may vary."""

    def __init__(
        self, shape: ShapeLike, dtype: DTypeLike = dtypes.float32, name: str | None = None
    ) -> None:
        with blaming("TensorSpec"):
            self.shape, self.dtype = TensorShape(shape), dtypes.as_dtype(dtype)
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
    specs, parts = nest.branches(expected), nest.branches(value)
    if specs.keys() != parts.keys():
        raise ValueError(f"`{name}` must be nested as {nest.outline(expected)}")
    conformed = {key: conform(name, specs[key], part) for key, part in parts.items()}
    return nest.replace(value, conformed) if parts else value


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
    """Return what counts in an argument, and add its tensors and arrays to `inputs`."""
    if isinstance(value, Tensor):
        inputs.append(value)
        return value.spec[:2]  # The dtype and the shape.
    if (kind := type(value)) is list or kind is tuple:
        return kind, *[signature_of(item, inputs) for item in value]
    if kind is Declared:
        inputs.append(value.value)
        return value.spec[:2]
    if kind is np.ndarray or _is_input(value):
        inputs.append(value := np.asarray(value))
        return dtypes.as_dtype(value.dtype), value.shape
    if (parts := parts_of(value)) is None:
        return snapshot(value)
    keys = [key if type(key) is str else snapshot(key) for key in parts]  # Since 1 == 1.0.
    own = isinstance(value, CONTAINERS) and getattr(value, "__dict__", None)  # Of a subclass.
    return kind, own and snapshot(own), *keys, *[signature_of(x, inputs) for x in parts.values()]


def without_sizes(signature: Signature) -> Signature:
    """Return a signature that has each input's rank in the place of its shape."""
    if signature and type(signature[0]) is dtypes.DType and type(signature[-1]) is tuple:
        return signature[0], len(signature[-1])
    return tuple([without_sizes(x) if type(x) is tuple else x for x in signature])


def _is_input(value: object) -> bool:
    """A table with text in it is no tensor, and so counts by its contents."""
    if isinstance(value, (Tensor, Declared, np.ndarray)):
        return True
    return is_array(value) and np.asarray(value).dtype.kind in "biuf"


def parts_of(value: object) -> Parts | None:
    """Return what a structure holds, by key. A dataclass with no tensors is just an object."""
    if isinstance(value, (dict, list, tuple)):  # A dict's order counts: the body may loop over it.
        return value if isinstance(value, dict) else dict(enumerate(value))
    if isinstance(value, IndexedSlices):
        return {"values": value.values, "indices": value.indices, "dense_shape": value.dense_shape}
    is_record = hasattr(type(value), "__dataclass_fields__") and not isinstance(value, Declared)
    is_tree = is_record and any(map(_is_input, flatten_parts(nest.branches(value))))
    return nest.fields_of(value) if is_tree else None


def map_inputs(function: Callable[[Input, Spec], Tensor], value: Any) -> Any:
    """Replace each input that `signature_of` finds, in the same order, by `function(it, spec)`."""
    if _is_input(value):
        spec = Spec(*signature_of(value, found := list[Input]()))
        return function(found[0], spec)
    old = parts_of(value) or {}
    new = {key: map_inputs(function, part) for key, part in old.items()}
    if all(map(operator.is_, old.values(), new.values())):
        return value
    return IndexedSlices(**new) if isinstance(value, IndexedSlices) else nest.replace(value, new)


def walk(value: object, path: Path = ()) -> Iterator[tuple[Path, object]]:
    """Yield a value and all its parts, each with the keys that lead to it."""
    yield path, value
    for key, part in (parts_of(value) or {}).items():
        yield from walk(part, (*path, key))


def describe(arguments: Mapping[str, object]) -> dict[str, tuple[str, Signature]]:
    """Return a few words on each part of the arguments, by its expression, with what they omit."""
    described: dict[str, tuple[str, Signature]] = {}
    for (name, *keys), part in list(walk(dict(arguments)))[1:]:
        expression = str(name) + "".join(f"[{key!r}]" for key in keys)
        if _is_input(part):
            described[expression] = "{} {}".format(*signature_of(part, [])), ()
        elif (parts := parts_of(part)) is not None:
            described[expression] = f"a {type(part).__name__} of {len(parts)}", tuple(parts)
        else:
            described[expression] = reprlib.repr(part), snapshot(part)
    return described


def change_of(expression: str, old: str, new: str) -> str:
    if old == new:
        return f"`{expression}` is another object, or has changed inside"
    return f"`{expression}` was {old} and is now {new}"


# The body gets copies of the structures that hold tensors, so its edits must reach the caller's.

_GONE = object()


class Edited(NamedTuple):
    """The `result` of a body that has changed its arguments, as in `cache["keys"] = keys`."""

    result: Any
    edits: dict[Path, Parts]  # For each structure, the new parts.
    parameters: "Parameters[object]"

    def carry_out(self, args: Sequence[object], kwargs: Mapping[str, object]) -> Any:
        structures = dict(walk(self.parameters.bind(args, kwargs, declare=False)))
        for path, parts in self.edits.items():
            _edit(structures[path], parts)
        return self.result


def _difference(old: Parts, new: Parts) -> Parts:
    changed = {key: part for key, part in new.items() if part is not old.get(key, _GONE)}
    return changed | {key: _GONE for key in old if key not in new}


def _edit(structure: Any, parts: Parts) -> None:
    for key, part in parts.items():
        if isinstance(structure, list):
            structure[key : None if part is _GONE else key + 1] = [] if part is _GONE else [part]
        elif part is _GONE:
            (operator.delitem if isinstance(structure, dict) else delattr)(structure, key)
        else:
            (operator.setitem if isinstance(structure, dict) else setattr)(structure, key, part)


# Matching a call's arguments with the function's parameters, and with `input_signature`.


class Parameters(Generic[Result]):
    """Gives one value for each parameter, so `f(x, 2)`, `f(x, n=2)` and a default look alike."""

    def __init__(self, body: Callable[..., Result], input_signature: Specs | None) -> None:
        self._body, self._signature = body, inspect.signature(body)
        self._all = list(self._signature.parameters.values())
        self.names = [parameter.name for parameter in self._all]
        specs, kinds = list(input_signature or ()), [p.kind for p in self._all]
        if (star := inspect.Parameter.VAR_POSITIONAL) in kinds[: len(specs)]:  # It takes the rest.
            specs[kinds.index(star) :] = [specs[kinds.index(star) :]]
        self._declared = list(enumerate(specs))
        self._is_variadic = any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in self._all)
        is_plain = not specs and set(kinds) <= {inspect.Parameter.POSITIONAL_OR_KEYWORD}
        self.plain_count = len(kinds) if is_plain else None  # So many `args` need no binding.
        # For each `(len(args), *kwargs)` that has been seen to fit, the parameters after `args`.
        self._forms: dict[Hashable, list[inspect.Parameter]] = {}

    def bind(
        self, args: Sequence[object], kwargs: Mapping[str, object], declare: bool = True
    ) -> list[object]:
        """Return the parameters' values. Those that `input_signature` covers become `Declared`."""
        form = (len(args), *kwargs) if kwargs else len(args)
        if (rest := self._forms.get(form)) is not None:  # `inspect` takes longer than a small plan.
            values = [*args]
            for parameter in rest:
                values.append(kwargs.get(parameter.name, parameter.default))
        else:
            bound = self._signature.bind(*args, **kwargs)
            bound.apply_defaults()
            values = list(bound.arguments.values())
            if not self._is_variadic:
                self._forms[form] = self._all[len(args) :]
        for number, specs in self._declared if declare else ():
            if number == len(values):
                raise TypeError("input_signature has more entries than the function has parameters")
            values[number] = conform(self.names[number], specs, values[number])
        return values

    def call(self, values: Sequence[object]) -> Result | Edited:
        """Call the body with one value for each parameter. Its edits are undone, and returned."""
        found = [(path, x, parts_of(x)) for path, x in walk(values)]
        before = [(path, x, dict(parts)) for path, x, parts in found if parts is not None]
        by_name = OrderedDict(zip(self.names, values, strict=True))
        bound = inspect.BoundArguments(self._signature, by_name)
        result, edits = self._body(*bound.args, **bound.kwargs), {}
        for path, structure, old in before:
            new = nest.fields_of(structure) if is_dataclass(structure) else parts_of(structure)
            edit = _difference(old, new := dict(new or {}))
            if edit and any(isinstance(x, Tensor) for x in flatten_parts([old, new])):
                edits[path] = edit
                _edit(structure, _difference(new, old))
        return Edited(result, edits, self) if edits else result
