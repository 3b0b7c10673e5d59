"""Starting some of a new model's variables from a checkpoint's values, as fine-tuning does."""

import warnings
from collections.abc import Iterator, Mapping
from typing import Any

from minigraph.core.devices import device
from minigraph.core.errors import blame
from minigraph.core.mode import current_mode, use_mode
from minigraph.core.resources import VARIABLE_LOCK
from minigraph.core.scopes import init_scope, name_scope
from minigraph.core.spec import Array
from minigraph.ops.external import py_func
from minigraph.ops.handles import assign_variable_op
from minigraph.train.checkpoints.archive import PathLike
from minigraph.train.checkpoints.contents import Checkpoint, Place, Request
from minigraph.train.checkpoints.matching import describe_misfits, requests_for
from minigraph.train.checkpoints.reader import open_file_or_latest
from minigraph.variables.table import VariableTable
from minigraph.variables.variable import Variable

_SUBJECT = "init_from_checkpoint"


def init_from_checkpoint(ckpt_dir_or_file: PathLike, assignment_map: Mapping[str, Any]) -> None:
    """Make variables start at saved values: in a graph when they are initialized, eagerly at once.

    `assignment_map` leads from names in the checkpoint to the model. A name leads to a variable, to
    its name, or to a list of its parts. A scope leads to a scope, as in `{"old/": "new/"}`, where
    `"/"` is the top. If anything is missing, misshapen or damaged, nothing changes.
    """
    if not isinstance(assignment_map, Mapping) or not all(
        isinstance(n, str) for n in assignment_map
    ):
        raise blame(_SUBJECT, TypeError("assignment_map must be a dict whose keys are names"))
    # Sorted, so that `a/b` overrules `a/` for a variable that both lead to.
    names = {v: n for key in sorted(assignment_map) for n, v in _expand(key, assignment_map[key])}
    checkpoint = open_file_or_latest(ckpt_dir_or_file)  # Initializers keep it open.
    found = checkpoint.locate([(name, v) for v, name in names.items()], names_are_chosen=True)
    places = dict(zip(names, found, strict=True))
    if misfits := describe_misfits([(place, v) for v, place in places.items()]):
        problem = "\n".join(["it does not fit the variables of assignment_map", *misfits])
        raise blame(checkpoint.subject, ValueError(problem))
    if any(variable.initializer is None for variable in places):
        _assign(checkpoint, places)
        return
    for name in dict.fromkeys(place.name for place in found):
        checkpoint.read(name)  # Damage must show now, and not halfway through initializing.
    for variable, place in places.items():
        _replace_initializer(variable, checkpoint, place)


def _assign(checkpoint: Checkpoint, places: dict[Variable, Place]) -> None:
    cells = [variable.cell() for variable in places]
    values = dict(zip(cells, checkpoint.read_places([*places.values()]), strict=True))
    with VARIABLE_LOCK:
        next(iter(places)).mode.resources().assign_all(values)


def _replace_initializer(variable: Variable, checkpoint: Checkpoint, place: Place) -> None:
    """The new one reads the file as it runs. A constant would keep a second copy in the graph."""

    def read() -> Array:
        return place.cut_from(checkpoint.read(place.name)).astype(variable.dtype.numpy, copy=False)

    with use_mode(variable.mode), init_scope(), name_scope(f"{variable.op.name}/"):
        with device(None):  # The file is on this machine, wherever the variable lives.
            value = py_func(read, [], variable.dtype, name="checkpoint_initializer")
        value.set_shape(variable.shape)
        variable.initializer = assign_variable_op(variable.anchor, value)


def _expand(name: str, target: Any) -> list[Request]:
    """Return the names and variables that one item of the map stands for."""
    if not isinstance(target, str):
        requests = requests_for(name, target)
        if not all(isinstance(variable, Variable) for _, variable in requests):
            problem = f"{name!r} must lead to a variable, its parts or a name, not to {target!r}"
            raise blame(_SUBJECT, TypeError(problem))
        return requests
    table = current_mode().store.part(VariableTable)
    if (variable := table.shared.get(target, table.by_key.get(target))) is not None:
        return requests_for(name, variable)
    if not name.endswith("/"):
        problem = f"there is no variable {target!r}; to map a whole scope, end both names with '/'"
        raise blame(_SUBJECT, ValueError(problem))
    old = name.removeprefix("/")
    new = (target[: target.rindex("/") + 1] if "/" in target else f"{target}/").removeprefix("/")
    requests = [
        (old + key.removeprefix(new), v) for key, v in _by_name(table) if key.startswith(new)
    ]
    if not requests:
        message = f"{_SUBJECT} found no variables in the scope {target!r}; build the model first"
        warnings.warn(message, stacklevel=4)
    return requests


def _by_name(table: VariableTable) -> Iterator[Request]:
    """Yield what a scope can hold: the variables of `get_variable` and of layers, and slots."""
    for key, variable in list(table.by_key.items()):
        is_slot = key.rpartition("/")[0] in table.by_key and not variable.trainable
        if is_slot or key in table.shared or key.rpartition("/part_")[0] in table.shared:
            yield key, variable
