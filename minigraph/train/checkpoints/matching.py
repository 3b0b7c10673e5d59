"""Matching a checkpoint's entries with variables, now or when eager mode makes them."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from minigraph.core.devices import device
from minigraph.core.dtypes import ELEMENTS
from minigraph.core.errors import InvalidArgumentError, NotFoundError, blame, blaming
from minigraph.core.mode import use_mode
from minigraph.core.scopes import init_scope, name_scope
from minigraph.core.spec import Array, Spec
from minigraph.core.store import GraphKeys, Listener, Store
from minigraph.ops import external, handles
from minigraph.train.checkpoints.archive import PathLike, Place, Request, SavedArrays
from minigraph.train.checkpoints.folder import load_checkpoint
from minigraph.variables.collections import VariableTable, variable_table
from minigraph.variables.partitioned import PartitionedVariable
from minigraph.variables.state import load_all
from minigraph.variables.variable import Variable
from minigraph.variables.variable_scopes import Maker, numbers

Pairs = list[tuple[Place, Variable]]
Parts = Variable | PartitionedVariable | Sequence[Variable]
_BY_ORDER = (
    "A Saver's keys are numbered in the order of first use. If a model was built twice, call "
    "reset_default_graph() before building again. If not, use train.Checkpoint, give each model "
    "its own `name`, or give the Saver a dict from names to variables."
)


def requests_for(name: str, item: Any) -> list[Request]:
    """Return what to look for, when a dict gives `name` to a variable or to a list of parts."""
    if isinstance(item, PartitionedVariable):
        return [(f"{name}/part_{number}", part) for number, part in enumerate(item)]
    if isinstance(item, (list, tuple)):
        keys = [getattr(part, "checkpoint_key", "").rpartition("/part_") for part in item]
        if len({whole for whole, _, _ in keys}) == 1 and all(key[1] for key in keys):
            return [(f"{name}/part_{key[2]}", part) for key, part in zip(keys, item, strict=True)]
    return [(name, item)]


def describe_misfits(pairs: Pairs) -> list[str]:
    """Return a line for each variable that is missing or misshapen."""
    lines = [f"    {place.name}: missing" for place, _ in pairs if place.entry is None]
    for place, variable in pairs:
        if (saved := place.entry) and not place.fits(variable):
            misfit = place.misfit or f"is {variable.dtype} {variable.shape}"
            lines.append(f"    {place.name}: saved as {saved.dtype} {saved.shape}, but {misfit}")
    return list(dict.fromkeys(lines))


def require_fit(subject: str, pairs: Pairs, summary: str) -> None:
    """Raise one error that lists every variable that is missing or misshapen."""
    if misfits := [(place, variable) for place, variable in pairs if not place.fits(variable)]:
        lines = [summary, *describe_misfits(misfits)]
        if all(variable.is_optimizer_state for _, variable in misfits):
            lines.append("  These are only optimizer state; the model's own variables all fit.")
        missing = [variable for place, variable in misfits if not place.entry]
        if any(variable.checkpoint_key != variable.stem for variable in missing):
            lines.append(f"  {_BY_ORDER}")
        if missing:
            lines.append("  To go on without the missing ones, restore with partial=True.")
        raise blame(subject, (NotFoundError if missing else InvalidArgumentError)("\n".join(lines)))


# Twins: layers or variables that differ only in their numbers, as `dense` and `dense_1` may.
#
# Nothing would show if one got the other's values. So a file lists its twins in the order in which
# they were made, and a restore demands that the program has them all, made in that order.


def _order(variable: Variable) -> list[int]:
    return [*(number for number, _ in variable.makers), variable.number]


def find_twins(variables: Iterable[Variable]) -> list[tuple[str, str, str]]:
    """Return for each pair of neighbouring twins the first key in each, and their stem."""
    by_key = {v.checkpoint_key: v for v in sorted(variables, key=_order)}
    firsts: dict[tuple[str, ...], tuple[str, str]] = {}
    outlines: dict[tuple[str, ...], set[tuple[str, Spec]]] = defaultdict(set)
    for key, variable in by_key.items():
        names, is_slot = key.split("/"), key.rpartition("/")[0] in by_key
        for depth, stem in enumerate(variable.stem.split("/")[: len(names)], 1):
            if depth == len(names) or not is_slot:
                firsts.setdefault(scope := tuple(names[:depth]), (key, stem))
                outlines[scope].add(("/".join(names[depth:]), variable.spec))
    groups = defaultdict(list)
    for scope, (key, stem) in firsts.items():
        groups[stem, scope[:-1], frozenset(outlines[scope])].append(key)
    return [(*pair, kind[0]) for kind, keys in groups.items() for pair in itertools.pairwise(keys)]


class Twins:
    """Checks a program's variables against the twins of the checkpoint that is being restored."""

    def __init__(self, checkpoint: SavedArrays) -> None:
        self._subject, self._start = checkpoint.subject, next(numbers)
        self._neighbours = defaultdict(list)
        for earlier, later, stem in checkpoint.description.twins:
            self._neighbours[earlier].append((later, stem, True))
            self._neighbours[later].append((earlier, stem, False))

    def require_same(self, variable: Variable) -> None:
        key, table = variable.checkpoint_key, variable.store.part(VariableTable)
        for other_key, stem, is_later in self._neighbours.get(key, ()):
            if (other := table.by_key.get(other_key)) is not None:
                is_same = (_order(other) > _order(variable)) == is_later
            else:
                was_freed = other_key in table.checkpoint_keys
                is_same = was_freed or self._may_come(variable, stem, is_later)
            if not is_same:
                problem = (
                    f"its {key!r} and {other_key!r} are alike, and this program has only one of "
                    f"them or uses them in another order, so {key!r} may be the wrong one"
                )
                raise blame(self._subject, InvalidArgumentError(f"{problem}. {_BY_ORDER}"))

    def _may_come(self, variable: Variable, stem: str, is_later: bool) -> bool:
        """Tell whether a twin that has no variables yet could be made on that side of this one."""
        number = max((n for n, each in variable.makers if each == stem), default=variable.number)
        is_growing = number > self._start or variable.is_optimizer_state
        if is_growing and is_later and variable.store.defers_restores:
            return True
        return any(m.stem == stem and (m.number > number) == is_later for m in Maker.waiting)


def nothing_fits(subject: str) -> NotFoundError:
    problem = "it has none of the model's variables, so nothing was restored; see list_variables"
    return blame(subject, NotFoundError(problem))


class WaitingValues(Listener):
    """The part of an eager restore that waits for layers and slots to be built.

    A new variable that the checkpoint lacks is an error until training has resumed: that is, until
    no value waits and an optimizer has taken a step. If none ever waited, the model was complete,
    and only optimizer state is still expected, or a second model that was made to get the values.
    """

    def __init__(self, checkpoint: SavedArrays, restored: Pairs, partial: bool) -> None:
        usable = [name for name, entry in checkpoint.entries.items() if entry.dtype in ELEMENTS]
        taken = {place.name for place, _ in restored}
        self.values = {name: checkpoint.read(name) for name in usable if name not in taken}
        self._checkpoint, self._twins = checkpoint, Twins(checkpoint)
        self._strict, self._model_was_complete = not partial, not self.values
        self._kinds = {(v.stem, v.spec) for _, v in restored if v.trainable}  # Of restored weights.
        self._unbuilt = {maker.number for maker in Maker.waiting}

    def wait_in(self, store: Store) -> None:
        """Take the place of whatever an earlier restore left waiting."""
        store.listeners[:] = [*(x for x in store.listeners if not isinstance(x, type(self))), self]

    def note_variable(self, variable: Variable) -> None:
        """Give a new variable its saved value, or refuse it."""
        if GraphKeys.GLOBAL_VARIABLES not in variable.collections:
            return
        subject, request = self._checkpoint.subject, (variable.checkpoint_key, variable)
        (place,) = self._checkpoint.locate([request], names_are_chosen=False)
        kind, model = (variable.stem, variable.spec), _order(variable)[0]
        is_second_model = model in self._unbuilt and kind in self._kinds
        expected = variable.is_optimizer_state or is_second_model or not self._model_was_complete
        if place.name in self.values or (expected and self._strict):
            summary = "it was restored earlier, and does not fit a variable that is being made now"
            require_fit(subject, [(place, variable)], summary)
            self._twins.require_same(variable)
            array = self.values[place.name]
            variable.load(place.cut_from(array).astype(variable.dtype.numpy, copy=False))
            self._kinds |= {kind} if variable.trainable else set()
            if tuple(axis.stop for axis in place.region) in ((), array.shape):
                del self.values[place.name]  # That was all of it, or its last part.
        self._unbuilt.discard(model)  # A model's first variable tells.

    def note_training(self, variables: Sequence[Variable]) -> None:
        if not self.values:
            self._strict = False
        elif not self._kinds:
            raise nothing_fits(self._checkpoint.subject)


# Starting some of a new model's variables from a checkpoint's values, as fine-tuning does.


def init_from_checkpoint(
    ckpt_dir_or_file: PathLike, assignment_map: Mapping[str, Parts | str]
) -> None:
    """Make variables start at saved values: in a graph when they are initialized, eagerly at once.

    `assignment_map` leads from names in the checkpoint to the model. A name leads to a variable, to
    its name, or to a list of its parts. A scope leads to a scope, as in `{"old/": "new/"}`, where
    `"/"` is the top. If anything is missing, misshapen or damaged, nothing changes.
    """
    start_from(ckpt_dir_or_file, assignment_map, by_name_only=False)


def _goes_by_name(key: str) -> bool:
    """Tell whether a key is that of a slot, or of a variable from `get_variable` or a layer."""
    table = variable_table()
    is_slot = key.rpartition("/")[0] in table.by_key and not table.by_key[key].trainable
    return is_slot or key in table.shared or key.rpartition("/part_")[0] in table.shared


@blaming("init_from_checkpoint")
def start_from(path: PathLike, targets: Mapping[str, Parts | str], by_name_only: bool) -> None:
    """With `by_name_only`, a scope leaves out plain `Variable`s, and may be empty."""
    if not isinstance(targets, Mapping) or not all(isinstance(name, str) for name in targets):
        raise TypeError("assignment_map must be a dict whose keys are names")
    checkpoint = load_checkpoint(path)
    names: dict[Variable, str] = {}
    for key in sorted(targets):  # So `a/b` overrules `a/` for a variable that both lead to.
        names |= {v: name for name, v in _expand(key, targets[key], checkpoint, by_name_only)}
    found = checkpoint.locate([(name, v) for v, name in names.items()], names_are_chosen=True)
    if misfits := describe_misfits(pairs := [*zip(found, names, strict=True)]):
        problem = "\n".join(["it does not fit the variables of assignment_map", *misfits])
        raise blame(checkpoint.subject, ValueError(problem))
    if any(variable.initializer is None for variable in names):
        load_all(dict(zip(names, checkpoint.read_places(found), strict=True)))
        return
    for name in dict.fromkeys(place.name for place in found):
        checkpoint.read(name)  # Damage must show now, and not halfway through initializing.
    for place, variable in pairs:
        _replace_initializer(variable, checkpoint, place)


def _replace_initializer(variable: Variable, checkpoint: SavedArrays, place: Place) -> None:
    """The new one reads the file as it runs. A constant would keep a second copy in the graph."""

    def read() -> Array:
        return place.cut_from(checkpoint.read(place.name)).astype(variable.dtype.numpy, copy=False)

    with use_mode(variable.mode), init_scope(), name_scope(f"{variable.op.name}/"):
        with device(None):  # The file is on this machine, wherever the variable lives.
            value = external.py_func(read, [], variable.dtype, name="checkpoint_initializer")
        value.set_shape(variable.shape)
        variable.initializer = handles.assign_variable_op(variable.anchor, value)


def _expand(
    name: str, target: Parts | str, checkpoint: SavedArrays, by_name_only: bool
) -> list[Request]:
    """Return the names and variables that one item of the map stands for."""
    if not isinstance(target, str):
        requests = requests_for(name, target)
        if not all(isinstance(variable, Variable) for _, variable in requests):
            raise TypeError(f"{name!r} must lead to a variable, parts or a name, not {target!r}")
        return requests
    table = variable_table()
    if (variable := table.shared.get(target, table.by_key.get(target))) is not None:
        return requests_for(name, variable)
    if not name.endswith("/"):
        raise ValueError(f"there is no variable {target!r}; to map a scope, end both with '/'")
    old = name.removeprefix("/")
    new = (target[: target.rindex("/") + 1] if "/" in target else f"{target}/").removeprefix("/")
    requests = []
    for key in (key for key in table.by_key if key.startswith(new)):
        request = old + key.removeprefix(new), table.by_key[key]
        if _goes_by_name(key) or (not by_name_only and checkpoint.locate([request], True)[0].entry):
            requests.append(request)
    if not (requests or by_name_only):
        raise ValueError(f"found no variables in the scope {new!r}; build the model first")
    return requests
