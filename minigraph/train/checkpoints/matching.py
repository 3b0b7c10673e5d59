"""Matching a checkpoint's entries with variables, now or when eager mode makes them."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from minigraph.core.devices import device
from minigraph.core.errors import InvalidArgumentError, NotFoundError, blame
from minigraph.core.mode import current_mode, use_mode
from minigraph.core.resources import VARIABLE_LOCK
from minigraph.core.scopes import init_scope, name_scope
from minigraph.core.spec import Array
from minigraph.core.store import GraphKeys, Listener, Store
from minigraph.ops.external import py_func
from minigraph.ops.handles import assign_variable_op
from minigraph.train.checkpoints.archive import Checkpoint, PathLike, Place, Request
from minigraph.train.checkpoints.doubts import SecondModel
from minigraph.train.checkpoints.folder import open_file_or_latest
from minigraph.variables.collections import VariableTable
from minigraph.variables.partitioned import PartitionedVariable
from minigraph.variables.variable import Variable


def requests_for(name: str, item: Any) -> list[Request]:
    """Return what to look for, when a dict gives `name` to a variable or to a list of parts."""
    if isinstance(item, PartitionedVariable):
        return [(f"{name}/part_{number}", part) for number, part in enumerate(item)]
    if isinstance(item, (list, tuple)):
        keys = [getattr(part, "checkpoint_key", "").rpartition("/part_") for part in item]
        if len({whole for whole, _, _ in keys}) == 1 and all(key[1] for key in keys):
            return [(f"{name}/part_{key[2]}", part) for key, part in zip(keys, item, strict=True)]
    return [(name, item)]


def describe_misfits(pairs: Sequence[tuple[Place, Variable]]) -> list[str]:
    """Return a line for each variable that is missing or misshapen."""
    lines = [f"    {place.name}: missing" for place, _ in pairs if place.entry is None]
    for place, variable in pairs:
        if (saved := place.entry) and not place.fits(variable):
            misfit = place.misfit or f"is {variable.dtype} {variable.shape}"
            lines.append(f"    {place.name}: saved as {saved.dtype} {saved.shape}, but {misfit}")
    return list(dict.fromkeys(lines))


def require_fit(
    subject: str,
    pairs: Sequence[tuple[Place, Variable]],
    summary: str = "it does not fit the variables, so nothing was restored",
    doubt: str | None = None,
) -> None:
    """Raise one error that lists every variable that is missing or misshapen."""
    misfits = [(place, variable) for place, variable in pairs if not place.fits(variable)]
    if not misfits:
        return
    lines = [summary, *describe_misfits(misfits)]
    missing = any(place.entry is None for place, _ in misfits)
    if all(variable.is_optimizer_state for _, variable in misfits):
        lines.append("  These are only optimizer state; the model's own variables all fit.")
    if doubt:
        lines.append(f"  {doubt}")
    if missing:
        lines.append("  To go on without the missing ones, restore with partial=True.")
    raise blame(subject, (NotFoundError if missing else InvalidArgumentError)("\n".join(lines)))


class WaitingValues(Listener):
    """The part of an eager restore that waits for layers and slots to be built.

    A new variable that the checkpoint lacks is an error until training has resumed: that is, until
    no value waits and an optimizer has taken a step. If none ever waited, the model was complete,
    and only optimizer state is still expected.
    """

    def __init__(self, checkpoint: Checkpoint, values: dict[str, Array], partial: bool) -> None:
        self.values, self._checkpoint = values, checkpoint  # Closed, and kept only for its names.
        self._strict, self._model_was_complete = not partial, not values
        self._second_model: SecondModel | None = None

    @classmethod
    def of(cls, store: Store) -> "WaitingValues | None":
        return next((each for each in store.listeners if isinstance(each, cls)), None)

    def wait_in(self, store: Store) -> None:
        """Take the place of whatever an earlier restore left waiting."""
        if earlier := self.of(store):
            store.listeners.remove(earlier)
        self._second_model = SecondModel(store, self._checkpoint.entries)
        store.listeners.append(self)

    def note_variable(self, variable: Any) -> None:
        """Give a new variable its saved value, or refuse it."""
        if GraphKeys.GLOBAL_VARIABLES not in variable.collections:
            return
        subject, request = self._checkpoint.subject, (variable.checkpoint_key, variable)
        (place,) = self._checkpoint.locate([request], names_are_chosen=False)
        expected = self._strict and (variable.is_optimizer_state or not self._model_was_complete)
        watch = None if place.entry else self._second_model
        doubt = watch.doubt_about(variable) if watch else None
        if place.name in self.values or expected:
            summary = "it was restored earlier, and does not fit a variable that is being made now"
            require_fit(subject, [(place, variable)], summary, doubt)
            array = self.values[place.name]
            variable.load(place.cut_from(array).astype(variable.dtype.numpy, copy=False))
            if all(
                axis.stop == size for axis, size in zip(place.region, array.shape, strict=False)
            ):
                del self.values[place.name]  # That was all of it, or its last part.
        elif doubt:
            self._second_model = None
            message = f"{subject} was restored earlier, but not into this model. {doubt}"
            warnings.warn_explicit(message, UserWarning, *variable.location)

    def note_training(self, variables: Sequence[Any]) -> None:
        if not self.values:
            self._strict, self._second_model = False, None


# Starting some of a new model's variables from a checkpoint's values, as fine-tuning does.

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
