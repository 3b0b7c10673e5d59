"""A model's weights by path: in a file, and on their way into its variables."""

from __future__ import annotations

import json
import os
import re
import zlib
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from minigraph.core.annotations import ArrayLike
from minigraph.core.context import Result
from minigraph.core.errors import DataLossError, NotFoundError, blame, import_extra
from minigraph.core.files import replacing
from minigraph.core.op import Attributes, Op, is_ours
from minigraph.core.resources import VARIABLE_LOCK
from minigraph.core.scopes import init_scope
from minigraph.core.spec import Array
from minigraph.core.store import announce_save
from minigraph.core.tensor import Tensor
from minigraph.core.transform import Transform, transforming
from minigraph.layers.contents import Paths
from minigraph.variables.calls import layer_call
from minigraph.variables.state import guard_loaded, load_all
from minigraph.variables.variable import Variable

if TYPE_CHECKING:
    from minigraph.graph.session import Session
    from minigraph.layers.base import Layer

# Arrays by name in a `.safetensors` file, the format of most published weights.

PathLike = str | os.PathLike[str]
_CHECKSUM = "minigraph.crc32"  # A key of the file's metadata, which other programs ignore.
_SHARD = re.compile(r"[^/\\:]+\.safetensors")  # The name of a file, with no folder.
_DTYPES = {
    "F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "bfloat16", "BOOL": "bool",
    "F8_E4M3": "float8_e4m3fn", "F8_E4M3FNUZ": "float8_e4m3fnuz", "F8_E8M0": "float8_e8m0fnu",
    "F8_E5M2": "float8_e5m2", "F8_E5M2FNUZ": "float8_e5m2fnuz",
    **{f"{kind.upper()}{8 * size}": f"<{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8)},
}  # fmt: skip


def write_weights(arrays: dict[str, Array], path: PathLike) -> None:
    """The file has the length of a header in JSON, that header, and then the arrays' bytes."""
    import_extra("ml_dtypes", "safetensors")
    if (path := Path(path)).suffix != ".safetensors":
        raise ValueError(f"the file's name must end in .safetensors, unlike {str(path)!r}")
    codes = {np.dtype(dtype): code for code, dtype in _DTYPES.items()}
    keys = sorted(arrays, key=lambda key: -arrays[key].itemsize)  # So each array is aligned.
    entries: dict[str, object] = {"__metadata__": {_CHECKSUM: _checksum(arrays)}}
    end = 0
    for key in keys:
        x, span = arrays[key], [end, end := end + arrays[key].nbytes]
        entries[key] = {"dtype": codes[x.dtype], "shape": x.shape, "data_offsets": span}
    header = json.dumps(entries, separators=(",", ":")).encode()
    header += b" " * (-len(header) % 8)
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        file.write(len(header).to_bytes(8, "little") + header)
        file.writelines(_bytes_of(arrays[key]) for key in keys)


def read_weights(path: PathLike) -> dict[str, Array]:
    """Return views of the arrays in one file, or in all the shards that a `.json` index lists."""
    library = import_extra("safetensors", "safetensors")
    import_extra("ml_dtypes", "safetensors")  # It teaches NumPy bfloat16 and float8.
    if not (path := Path(path)).is_file():
        raise NotFoundError(f"{path} is not a file")
    try:
        if path.suffix == ".json":
            return _read_shards(path)
        with library.safe_open(path, "numpy") as header:  # It reads and checks only the header.
            checksum = (header.metadata() or {}).get(_CHECKSUM)
            entries = {key: header.get_slice(key) for key in header.offset_keys()}
        content, arrays = np.memmap(path, mode="r"), {}
        start = 8 + int.from_bytes(content[:8], "little")
        for key, entry in entries.items():
            if (code := entry.get_dtype()) not in _DTYPES:
                raise TypeError(f"{path} holds {key} as {code}, which cannot be loaded")
            arrays[key] = np.ndarray(entry.get_shape(), _DTYPES[code], content.data, start)
            start += arrays[key].nbytes
        if checksum and checksum != _checksum(arrays):
            raise ValueError("its arrays have changed since save_weights wrote their checksum")
        return arrays
    except (library.SafetensorError, ValueError, RecursionError) as error:
        raise DataLossError(f"{path} is damaged, or is not a file of weights: {error}") from None


def _bytes_of(array: Array) -> memoryview:
    return array.ravel().view(np.uint8).data


def _read_shards(index: Path) -> dict[str, Array]:
    """The index says which of the files beside it has each array."""
    match json.loads(index.read_bytes()):
        case {"weight_map": dict(names)} if all(_SHARD.fullmatch(str(x)) for x in names.values()):
            shards = {name: read_weights(index.with_name(name)) for name in set(names.values())}
        case _:
            raise ValueError('it needs a "weight_map" that names .safetensors files in its folder')
    if odd := names.items() ^ {(key, name) for name, arrays in shards.items() for key in arrays}:
        raise ValueError("it disagrees with {1} on whether {0} is there".format(*min(odd)))
    return {key: shards[name][key] for key, name in names.items()}


def _checksum(arrays: dict[str, Array]) -> str:
    total = 0
    for key, array in sorted(arrays.items()):
        total = zlib.crc32(json.dumps([key, array.dtype.name, array.shape]).encode(), total)
        total = zlib.crc32(_bytes_of(array), total)
    return f"{total:08x}"


# Loading values into a model by path, all or none, though its variables may not exist yet.


class UnmatchedKeys(NamedTuple):
    """The paths of the variables that a load had no value for, and the keys that are no path."""

    missing_keys: list[str]
    unexpected_keys: list[str]


def state_of(model: Layer, read: Callable[[Variable], Array]) -> dict[str, Array]:
    paths = Paths(model)
    state = {path: np.asarray(read(variable)) for path, variable in paths.variables.items()}
    return state | {path: value.copy() for path, value in _waiting_values(paths).items()}


def save(model: Layer, path: PathLike, session: Session | None) -> None:
    if is_ours(model.state_dict):
        with VARIABLE_LOCK:  # A read is a snapshot, and so needs no copy.
            state = state_of(model, lambda variable: variable.cell(session).read())
    else:
        state = {path: np.asarray(value) for path, value in model.state_dict(session).items()}
    if not (state or model.built):
        problem = "has no weights to save yet; call it once to build it"
        raise blame(f"Layer {model.name!r}", ValueError(problem))
    write_weights(state, path)
    announce_save(model.variables, session)


def _waiting_values(paths: Paths) -> dict[str, Array]:
    """Return what earlier loads, even into a part or a larger model, have left for a first call."""
    values: dict[str, Array] = {}
    for layer, prefix in paths.layers.items():
        if waiting := layer._own.waiting:
            there = waiting.follow_changes().layers[layer]
            found = [(path, x) for path, x in waiting.values.items() if path.startswith(there)]
            values |= {prefix + path.removeprefix(there): x for path, x in found}
    return values


def load(
    model: Layer, values: Mapping[str, ArrayLike], session: Session | None, strict: bool
) -> UnmatchedKeys:
    if not isinstance(values, Mapping) or not all(isinstance(key, str) for key in values):
        problem = "needs a dict of arrays by their paths, as `state_dict()` gives"
        raise blame("load_state_dict", TypeError(problem))
    paths = Paths(model)
    earlier = {} if strict else _waiting_values(paths)  # A partial load only adds to these.
    loading = Loading(model, {**earlier, **values}, strict)
    loading.require_fit(paths)
    for layer in paths.layers:
        if layer._own.waiting:
            layer._own.waiting.leave(layer)
    loading.loaded = {p: loading.values.pop(p) for p in paths.variables if p in loading.values}
    now = {paths.variables[path]: value for path, value in loading.loaded.items()}
    if model.built:
        load_now(now, session)
    else:
        loading.start_at(now, session)
    loading.wait(paths)
    return loading.unmatched


def load_now(values: Mapping[Variable, ArrayLike], session: Session | None) -> None:
    """Set the variables, and have a session refuse to initialize them again by mistake."""
    load_all(values, session)
    guard_loaded(values, session)


class Loading(Transform):
    """Values that wait for their variables.

    A layer makes its variables and uses them in one call, and only in between do they get their
    paths. So this transform watches that call, and loads each variable just before its first use.
    """

    def __init__(self, model: Layer, values: Mapping[str, ArrayLike], strict: bool) -> None:
        self.model, self.strict, self.unmatched = model, strict, UnmatchedKeys([], [])
        self.loaded: dict[str, Array] = {}
        self._layers = Paths(model).layers
        may_wait = not all(layer.built for layer in self._layers)  # And the caller's may change.
        self.values = {path: _widened(value, copy=may_wait) for path, value in values.items()}
        self._prefixes: dict[Layer, str] = {}  # During a call: of the layers found so far.
        self._left: tuple[str, ...] = ()  # The paths of layers that were replaced, or loaded again.
        self._settled: set[Tensor] = set()  # The handles of variables that are loaded, or used.
        self._before: dict[Variable, Any] = {}  # To go back to: an array, or an initializer.

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_before": {}}

    def require_fit(self, paths: Paths, used: Collection[Tensor] = ()) -> None:
        """Raise an error that lists every key that is wrong, as far as that can be known yet."""
        problems, missing = self._untie(paths), []
        for path, variable in paths.variables.items():
            if path in self.values:
                problems += (found := misfit(path, variable, self.values[path]))
                if variable.anchor in used and not found:
                    late = "was used before the model held it; build, then load"
                    problems.append(f"too late: {path} {late}")
            elif path not in self.loaded and not path.startswith(self._left):
                missing.append(path)
        others = [path for path in self.values if path not in paths.variables]
        unexpected = [path for path in others if paths.layer_at(path).built]
        if self.strict:
            problems += [f"missing: {path}" for path in missing]
            problems += [f"unexpected: {path}" for path in unexpected]
        if problems:
            lines = "\n  ".join(["the weights do not fit, so none was loaded", *problems])
            raise blame(f"Layer {self.model.name!r}", ValueError(lines))
        self.unmatched.missing_keys[:] = missing
        self.unmatched.unexpected_keys.extend(unexpected)
        for path in unexpected:
            del self.values[path]

    def _untie(self, paths: Paths) -> list[str]:
        """Put each tied weight under its first path, and list those whose values differ."""
        problems = []
        self.loaded |= {paths.first_path(path): value for path, value in self.loaded.items()}
        for path in list(self.values):
            if (first := paths.first_path(path)) != path or path in self.loaded:
                known = self.loaded.get(first, self.values.get(first, self.values[path]))
                if not np.array_equal(known, self.values[path], equal_nan=True):
                    problems.append(f"tied: {path} is {first}, but their values differ")
                elif (value := self.values.pop(path)) is known:
                    self.values[first] = value
        return problems

    def wait(self, paths: Paths) -> None:
        """Have the next call of any unbuilt layer come to `first_call`."""
        if self.values or not self.model.built:
            for layer, prefix in paths.layers.items():
                if not (layer.built or prefix.startswith(self._left)):
                    layer._own.waiting = self

    def leave(self, layer: Layer) -> None:
        layer._own.waiting = None
        self._left += (self._layers.get(layer) or Paths(self.model).layers.get(layer, ""),)
        self.values = {p: x for p, x in self.values.items() if not p.startswith(self._left)}

    def follow_changes(self) -> Paths:
        """A layer that has been put in since the load, such as a new head, starts afresh."""
        paths = Paths(self.model)
        for layer in self._layers.keys() - paths.layers.keys():
            self.leave(layer)
        for layer, prefix in paths.layers.items():
            if layer not in self._layers and not any(p.startswith(prefix) for p in self.values):
                self._left += (prefix,)
        return paths

    def first_call(self, call: Callable[[], Result]) -> Result:
        layers = self._prefixes = (paths := self.follow_changes()).layers
        self._settled = {v.anchor for path, v in paths.variables.items() if path not in self.values}
        waiting = [layer for layer in layers if layer._own.waiting is self]
        try:
            for layer in waiting:
                layer._own.waiting = None
            with transforming(self):
                outputs = call()
        except BaseException:
            for layer in waiting:
                layer._own.waiting = self
            raise
        finally:
            used, self._settled, self._prefixes = self._settled, set(), {}
        try:
            self.require_fit(paths := self._load_into(self.model, used), used)
        except ValueError as error:
            error.add_note("The model keeps its initial weights. Load others before using it.")
            self._go_back()
            raise
        self._before = {}
        self.wait(paths)
        return outputs

    def apply(
        self, op: Op, inputs: Sequence[Tensor], attributes: Attributes, name: str | None
    ) -> Any:
        if new := {x for x in inputs if x.dtype.is_ref} - self._settled:
            call = layer_call.get()
            running = [each.layer for each in call.and_outer_ones()] if call else []
            # To search the whole model for each variable would be quadratic, so look nearby first.
            near = next((layer for layer in running if layer in self._prefixes), self.model)
            for part in (near, self.model):
                if new - self._settled and not self._prefixes[near].startswith(self._left):
                    self._load_into(part, self._settled, *running[:1])
            self._settled |= new
        return op(*inputs, name=name, **attributes)

    def _load_into(self, part: Layer, settled: set[Tensor], running: Layer | None = None) -> Paths:
        paths, prefix = Paths(part, running), self._prefixes.get(part, "")
        for layer, rest in paths.layers.items():
            self._prefixes.setdefault(layer, prefix + rest)
        if part is self.model:
            self._untie(paths)
        for rest, variable in paths.variables.items():
            path = prefix + rest
            waits = path in self.values and variable.anchor not in settled
            if waits and not misfit(path, variable, self.values[path]):
                self.loaded[path] = self.values.pop(path)
                self.start_at({variable: self.loaded[path]})
                settled.add(variable.anchor)
        return paths

    def start_at(self, values: dict[Variable, Array], session: Session | None = None) -> None:
        """Load variables. Those that wait for a session get another initializer."""
        with init_scope():
            for variable, value in values.items():
                self._before[variable] = variable.initializer or variable.eval()
                if variable.initializer:
                    start = variable.fitting(value)
                    variable.initializer = variable.assign(start, read_value=False)
            load_all({v: x for v, x in values.items() if session or not v.initializer}, session)

    def _go_back(self) -> None:
        with init_scope():
            for variable, before in self._before.items():
                if variable.initializer:
                    variable.initializer = before
                else:
                    variable.load(before)


def misfit(path: str, variable: Variable, value: Array) -> list[str]:
    """Return a line that says why the value cannot be the variable's, or no line if it can."""
    if value.shape != variable.spec.shape:
        return [f"misshapen: {path} is {value.shape}, but the variable is {variable.spec.shape}"]
    try:
        variable.fitting(value)
    except (TypeError, ValueError, OverflowError):
        fault = "out of range" if value.dtype.kind in "iuf" else "of the wrong type"
        return [f"{fault}: {path} has {value.dtype} values that {variable.dtype} cannot hold"]
    return []


def _widened(value: ArrayLike, copy: bool) -> Array:
    """bfloat16 and float8 become float32, which holds all their values."""
    dtype = (array := np.asarray(value)).dtype
    return array.astype(np.float32 if dtype.type.__module__ == "ml_dtypes" else dtype, copy=copy)
