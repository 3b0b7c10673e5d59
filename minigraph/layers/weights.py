"""Getting a model's weights out and in: as a list, by path, or through a file."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from minigraph.core.errors import DataLossError, NotFoundError, blame, import_extra
from minigraph.core.files import replacing
from minigraph.core.op import Attributes, Op
from minigraph.core.scopes import init_scope
from minigraph.core.spec import Array
from minigraph.core.store import announce_save
from minigraph.core.tensor import Tensor
from minigraph.core.transform import Transform, transforming
from minigraph.layers.contents import Container, Paths
from minigraph.variables.collections import layer_call
from minigraph.variables.state import load_all
from minigraph.variables.variable import Variable

# Arrays by name in a `.safetensors` file, the format of most published weights.

PathLike = str | os.PathLike[str]


def write_weights(arrays: dict[str, Array], path: PathLike) -> None:
    library = import_extra("safetensors.numpy", "safetensors")
    if Path(path).suffix != ".safetensors":
        raise ValueError(f"the file's name must end in .safetensors, unlike {str(path)!r}")
    content = library.save({key: np.asarray(array, order="C") for key, array in arrays.items()})
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with replacing(Path(path)) as file:
        file.write(content)


def read_weights(path: PathLike) -> dict[str, Array]:
    library = import_extra("safetensors.numpy", "safetensors")
    import_extra("ml_dtypes", "safetensors")  # It teaches NumPy bfloat16.
    if not Path(path).is_file():
        raise NotFoundError(f"{path} is not a file")
    try:
        arrays = library.load_file(path)
    except import_extra("safetensors", "safetensors").SafetensorError as error:
        raise DataLossError(f"{path} is damaged, or is not a safetensors file: {error}") from None
    return {k: x.astype(np.float32) if x.dtype.name == "bfloat16" else x for k, x in arrays.items()}


# Loading values into a model by path, all or none, though its variables may not exist yet.


def load(model: Any, values: Mapping[str, Any], session: Any) -> None:
    loading, paths = Loading(model, values), Paths(model)
    loading.require_fit(paths)
    for layer in paths.layers:
        if earlier := layer._own.waiting:
            earlier.leave(layer)
    now = {variable: loading.values.pop(path) for path, variable in paths.variables.items()}
    if model.built:
        load_all(now, session)
    else:
        loading.start_at(now, session)
    loading.loaded.update(paths.variables)
    loading.wait(paths)


class Loading(Transform):
    """Values that wait for their variables.

    A layer makes its variables and uses them in one call, and only in between do they get their
    paths. So this transform watches that call, and loads each variable just before its first use.
    """

    def __init__(self, model: Any, values: Mapping[str, Any]) -> None:
        self.model, self.values = model, {path: np.array(x) for path, x in values.items()}
        self.loaded: set[str] = set()
        self._layers = Paths(model).layers
        self._left: tuple[str, ...] = ()  # The paths of layers that were replaced, or loaded again.
        self._settled: set[Tensor] = set()  # The handles of variables that are loaded, or used.
        self._before: dict[Variable, Any] = {}  # To go back to: an array, or an initializer.

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_before": {}}

    def require_fit(self, paths: Paths, used: Collection[Tensor] = ()) -> None:
        """Raise an error that lists every key that is wrong, as far as that can be known yet."""
        problems = []
        for path, variable in paths.variables.items():
            if path in self.values:
                late = [f"too late: {path} was used before the model held it; build, then load"]
                late *= variable.anchor in used
                problems += misfit(path, variable, self.values[path]) or late
            elif path not in self.loaded and not path.startswith(self._left):
                problems.append(f"missing: {path}")
        for path in self.values:
            if path not in paths.variables and paths.layer_at(path).built:
                problems.append(f"unexpected: {path}")
        if problems:
            lines = "\n  ".join(["the weights do not fit, so none was loaded", *problems])
            raise blame(f"Layer {self.model.name!r}", ValueError(lines))

    def wait(self, paths: Paths) -> None:
        """Have the next call of any unbuilt layer come to `first_call`."""
        if self.values or not self.model.built:
            for layer, prefix in paths.layers.items():
                if not (layer.built or prefix.startswith(self._left)):
                    layer._own.waiting = self

    def leave(self, layer: Any) -> None:
        layer._own.waiting = None
        self._left += (self._layers.get(layer) or Paths(self.model).layers.get(layer, ""),)
        self.values = {p: x for p, x in self.values.items() if not p.startswith(self._left)}

    def first_call(self, call: Callable[[], Any]) -> Any:
        layers = Paths(self.model).layers
        for layer in self._layers.keys() - layers.keys():  # A new head must not get the old values.
            self.leave(layer)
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
            used, self._settled = self._settled, set()
        try:
            self.require_fit(paths := self._load_what_exists(used), used)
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
            self._load_what_exists(self._settled, call and call.owner)
            self._settled |= new
        return op(*inputs, name=name, **attributes)

    def _load_what_exists(self, settled: set[Tensor], running: Any = None) -> Paths:
        paths = Paths(self.model, running)
        for path, variable in paths.variables.items():
            waits = path in self.values and variable.anchor not in settled
            if waits and not misfit(path, variable, self.values[path]):
                self.start_at({variable: self.values.pop(path)})
                self.loaded.add(path)
                settled.add(variable.anchor)
        return paths

    def start_at(self, values: dict[Variable, Array], session: Any = None) -> None:
        """Load variables. In a graph, which may have no session yet, change their initializers."""
        with init_scope():
            for variable, value in values.items():
                if variable.store.builds_as_it_runs:
                    self._before[variable] = variable.eval()
                else:
                    self._before[variable] = variable.initializer
                    variable.initializer = variable.assign(
                        variable.fitting(value), read_value=False
                    )
            at_once = {v: x for v, x in values.items() if session or v.store.builds_as_it_runs}
            load_all(at_once, session)

    def _go_back(self) -> None:
        with init_scope():
            for variable, before in self._before.items():
                if variable.store.builds_as_it_runs:
                    variable.load(before)
                else:
                    variable.initializer = before


def misfit(path: str, variable: Variable, value: Array) -> list[str]:
    """Return a line that says why the value cannot be the variable's, or no line if it can."""
    if value.shape != variable.spec.shape:
        return [f"misshapen: {path} is {value.shape}, but the variable is {variable.spec.shape}"]
    try:
        variable.fitting(value)
    except (TypeError, ValueError):
        return [f"of the wrong type: {path} is {value.dtype}, but the variable is {variable.dtype}"]
    return []


# Getting a model's weights out and in: as a list, by path, or through a file.


class Weights(Container):
    """The part of `Layer` that moves values. A graph's are in `session`, or in the default one."""

    def get_weights(self, session: Any = None) -> list[Any]:
        """Return copies of the values of `variables`."""
        return [variable.eval(session) for variable in self.variables]

    def set_weights(self, weights: Sequence[Any], session: Any = None) -> None:
        """Load values in the order of `get_weights`. If one does not fit, none is loaded."""
        variables = self.variables
        if len(weights) != len(variables):
            problem = f"has {len(variables)} variables, but got {len(weights)} arrays"
            advice = "" if self.built else "; call it once to build it"
            raise blame(f"Layer {self.name!r}", ValueError(problem + advice))
        load_all(dict(zip(variables, weights, strict=True)), session)

    def named_variables(self) -> dict[str, Variable]:
        """Return the variables by the attributes that lead to them, as in `blocks.0.kernel`."""
        return Paths(self).variables

    def state_dict(self, session: Any = None) -> dict[str, Array]:
        """Return copies of the values of `named_variables()`, and of any that wait for a call."""
        paths = Paths(self)
        state = {path: np.asarray(v.eval(session)) for path, v in paths.variables.items()}
        for layer, prefix in paths.layers.items():
            if waiting := layer._own.waiting:
                there = Paths(waiting.model).layers[layer]
                for path, value in waiting.values.items():
                    if path.startswith(there):
                        state[prefix + path.removeprefix(there)] = value.copy()
        return state

    def load_state_dict(self, state: Mapping[str, Any], session: Any = None) -> None:
        """Load all the values, or none and list each key that is missing, unexpected or misshapen.

        Values for layers that are not built yet wait for the first call, which does the checking.
        In a graph they become the variables' initial values.
        """
        if not isinstance(state, Mapping) or not all(isinstance(key, str) for key in state):
            problem = "needs a dict of arrays by their paths, as `state_dict()` gives"
            raise blame("load_state_dict", TypeError(problem))
        load(self, state, session)

    def save_weights(self, path: PathLike, session: Any = None) -> None:
        """Write `state_dict()` to a `.safetensors` file. If that fails, the old file stays."""
        if not (state := self.state_dict(session)) and not self.built:
            problem = "has no weights to save yet; call it once to build it"
            raise blame(f"Layer {self.name!r}", ValueError(problem))
        write_weights(state, path)
        announce_save(self.variables, session)

    def load_weights(self, path: PathLike, session: Any = None) -> None:
        """Do `load_state_dict` with the arrays in a `.safetensors` file."""
        self.load_state_dict(read_weights(path), session)
