"""Saving variables, optimizer state and random streams, and restoring them in any mode."""

import operator
import os
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from minigraph import nest
from minigraph.core.context import renewed_lock
from minigraph.core.dtypes import ELEMENTS
from minigraph.core.errors import DataLossError, OpError, blame, refuse_unsupported
from minigraph.core.mode import Mode, current_mode, use_mode
from minigraph.core.resources import VARIABLE_LOCK
from minigraph.core.spec import Array
from minigraph.core.store import GraphKeys, announce_save
from minigraph.train.checkpoints.archive import (
    DESCRIPTION,
    Checkpoint,
    PathLike,
    Place,
    file_of,
    write_archive,
)
from minigraph.train.checkpoints.doubts import collect_garbage, doubt_about
from minigraph.train.checkpoints.folder import (
    checkpoint_exists,
    get_checkpoint_state,
    open_checkpoint,
    write_index,
)
from minigraph.train.checkpoints.matching import WaitingValues, requests_for, require_fit
from minigraph.variables.partitioned import parts_of
from minigraph.variables.state import global_variables
from minigraph.variables.variable import Variable

_NEVER = 10000.0  # Hours: TensorFlow's way to say that none is kept for good.
_WRITING = renewed_lock()  # Two saves into one folder would each rewrite its index.


class Saver:
    """Saves and restores `var_list`: a list of variables, or a dict from names to them.

    By default that is the global variables: in a graph, those that exist now; eagerly, those that
    exist at each save. It deletes all but the last `max_to_keep` checkpoints that it has saved.
    """

    def __init__(
        self,
        var_list: Any = None,
        reshape: bool = False,
        sharded: bool = False,
        max_to_keep: int | None = 5,
        keep_checkpoint_every_n_hours: float = _NEVER,
        name: str | None = None,
        restore_sequentially: bool = False,
        saver_def: Any = None,
        builder: Any = None,
        defer_build: bool = False,
        allow_empty: bool = False,
        write_version: int = 2,
        pad_step_number: bool = False,
        save_relative_paths: bool = False,
        filename: str | None = None,
    ) -> None:
        refuse_unsupported(
            "Saver",
            reshape=reshape,
            keep_checkpoint_every_n_hours=keep_checkpoint_every_n_hours not in (None, _NEVER),
            saver_def=saver_def,
            builder=builder,
            defer_build=defer_build,
            write_version=write_version != 2,
            filename=filename,
        )
        self._max_to_keep = _whole("Saver", "max_to_keep", max_to_keep or 0)
        if self._max_to_keep < 0:
            raise blame("Saver", ValueError("max_to_keep is negative; None keeps all checkpoints"))
        self._allow_empty, self._step_format = allow_empty, "08d" if pad_step_number else "d"
        self._takes_all, self._chooses_names = var_list is None, isinstance(var_list, Mapping)
        if self._takes_all:
            var_list = [] if current_mode().store.builds_as_it_runs else global_variables()
        self._variables = _by_name(var_list)
        # From the oldest on: the absolute path, which survives `chdir`, and the path as given.
        self._saved: dict[str, str] = {}

    @property
    def last_checkpoints(self) -> list[str]:
        """The checkpoints that count towards `max_to_keep`, from the oldest on."""
        return list(self._saved.values())

    def recover_last_checkpoints(self, checkpoint_paths: Iterable[PathLike]) -> None:
        """Count an earlier run's checkpoints, given from the oldest on, towards `max_to_keep`."""
        paths = [os.fspath(path) for path in checkpoint_paths if file_of(path).is_file()]
        self._saved = {_absolute(path): path for path in paths}

    def save(
        self,
        sess: Any,
        save_path: PathLike,
        global_step: Any = None,
        latest_filename: str | None = None,
        meta_graph_suffix: str = "meta",
        write_meta_graph: bool = True,
        write_state: bool = True,
        strip_default_attrs: bool = False,
        save_debug_info: bool = False,
    ) -> str:
        """Write `save_path-global_step.npz`, and return that path without its suffix.

        Eagerly, `sess` is None. If saving fails, the previous checkpoint stays whole and latest.
        """
        refuse_unsupported("Saver.save", save_debug_info=save_debug_info)
        if os.path.dirname(latest_filename or ""):
            raise blame("Saver.save", ValueError("latest_filename must be a name, with no folder"))
        mode, variables = self._find("Saver.save", sess)
        arrays, streams = self._snapshot(sess, mode, variables)
        path = self._path(sess, save_path, global_step)
        with _WRITING:
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            write_archive(path, arrays, streams)
            self._make_latest(path, latest_filename, write_state)
        if doubt := self._doubt(mode, variables):  # Only now, since a warning may be an error.
            warnings.warn(f"{path} may restore the wrong values. {doubt}", stacklevel=2)
        announce_save(variables.values(), sess)
        return path

    def restore(self, sess: Any, save_path: PathLike | None, partial: bool = False) -> None:
        """Load all the variables and the random streams, or raise and change nothing.

        With `partial`, variables that the checkpoint lacks keep their values. Eagerly, `sess` is
        None, and without a `var_list`, values wait for variables that have yet to be made.
        The checkpoint may be one that TensorFlow 1.x wrote.
        """
        if save_path is None:
            problem = "the path is None, as latest_checkpoint gives for a folder with no checkpoint"
            raise blame("Saver.restore", ValueError(problem))
        mode, variables = self._find("Saver.restore", sess)
        waits = self._takes_all and mode.store.builds_as_it_runs
        if not (variables or waits or self._allow_empty):
            raise blame("Saver.restore", ValueError("there are no variables; build them first"))
        resources = mode.resources(sess)
        cells = {variable: variable.cell(sess) for variable in variables.values()}
        with open_checkpoint(save_path) as checkpoint:
            doubt = self._doubt(mode, variables)
            places = checkpoint.locate([*variables.items()], self._chooses_names)
            pairs = [*zip(places, variables.values(), strict=True)]
            pairs = [(place, variable) for place, variable in pairs if place.entry or not partial]
            require_fit(checkpoint.subject, pairs, doubt=doubt)
            now = {cells[v]: value for v, value in _read_values(checkpoint, pairs).items()}
            later = _read_the_rest(checkpoint, places) if waits else {}
        if doubt:
            warnings.warn(f"{save_path} may restore the wrong variables. {doubt}", stacklevel=2)
        with VARIABLE_LOCK:
            resources.assign_all(now)
            if checkpoint.streams is not None:
                resources.streams.clear()
                resources.streams.update(checkpoint.streams)
            if waits:
                WaitingValues(checkpoint, later, partial).wait_in(mode.store)

    def _find(self, subject: str, sess: Any) -> tuple[Mode, dict[str, Variable]]:
        """Return the mode that holds the variables, and those by their names in a checkpoint."""
        current_mode().require_values(subject)
        if sess is not None and not hasattr(sess, "graph"):
            problem = f"the first argument must be a Session, or None in eager mode, not {sess!r}"
            raise blame(subject, TypeError(problem))
        if self._variables:
            mode = next(iter(self._variables.values())).mode
            collect_garbage(mode.store)
            return mode, self._variables
        with use_mode(current_mode() if sess is None else sess.graph) as mode:
            collect_garbage(mode.store)
            return mode, _by_name(global_variables() if self._takes_all else [])

    def _doubt(self, mode: Mode, variables: dict[str, Variable]) -> str | None:
        """A Saver of all variables also answers for those that a graph has gained since."""
        if self._chooses_names:
            return None
        everything = mode.store.get(GraphKeys.GLOBAL_VARIABLES) if self._takes_all else []
        return doubt_about(mode.store, everything or variables.values())

    def _snapshot(
        self, sess: Any, mode: Mode, variables: dict[str, Variable]
    ) -> tuple[dict[str, Array], dict[str, Any]]:
        """Return the values and the streams' states. Later training does not change them."""
        waiting = WaitingValues.of(mode.store) if self._takes_all else None
        with VARIABLE_LOCK:
            arrays = dict(waiting.values) if waiting else {}  # Or a resumed run would lose them.
            if not (variables or arrays or self._allow_empty):
                raise blame("Saver.save", ValueError("there are no variables to save"))
            try:
                arrays |= {name: v.cell(sess).read() for name, v in variables.items()}
            except OpError as error:
                raise blame("Saver.save", error) from None
            streams = dict(mode.resources(sess).streams)
            return arrays, {name: stream.bit_generator.state for name, stream in streams.items()}

    def _path(self, sess: Any, save_path: PathLike, global_step: Any) -> str:
        path = os.fspath(save_path).removesuffix(".npz")
        if global_step is not None:
            step = global_step.eval(session=sess) if hasattr(global_step, "eval") else global_step
            return f"{path}-{_whole('Saver.save', 'global_step', step):{self._step_format}}"
        if os.path.basename(path) in ("", ".", ".."):
            raise blame("Saver.save", ValueError(f"{path!r} is a folder; add a name for the file"))
        return path

    def _make_latest(self, path: str, latest_filename: str | None, write_state: bool) -> None:
        """List the new checkpoint first, and delete old ones only then."""
        newest = _absolute(path)
        saved = {key: given for key, given in self._saved.items() if key != newest} | {newest: path}
        stale = list(saved)[: -self._max_to_keep] if self._max_to_keep else []
        if write_state:
            folder = os.path.dirname(path) or "."
            older = [
                p for p in _listed(folder, latest_filename) if _absolute(p) not in (*stale, newest)
            ]
            write_index(
                folder, [os.path.relpath(p, folder) for p in (*older, path)], latest_filename
            )
        self._saved = {key: given for key, given in saved.items() if key not in stale}
        for old in stale:
            file_of(old).unlink(missing_ok=True)


def _absolute(path: str) -> str:
    """Return one spelling for all the paths of a checkpoint, even through linked folders."""
    folder, name = os.path.split(path.removesuffix(".npz"))
    return os.path.join(os.path.realpath(folder), name)


def _listed(folder: str, latest_filename: str | None) -> list[str]:
    """Return the checkpoints that a folder's index lists, and that still exist."""
    try:
        state = get_checkpoint_state(folder, latest_filename)
    except DataLossError:  # The index is about to be replaced anyway.
        return []
    return list(filter(checkpoint_exists, state.all_model_checkpoint_paths)) if state else []


def _whole(subject: str, name: str, value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise blame(subject, TypeError(f"{name} must be an integer, not {value!r}")) from None


def _read_values(
    checkpoint: Checkpoint, pairs: list[tuple[Place, Variable]]
) -> dict[Variable, Array]:
    """Return each variable's value. A dict may give one variable two names, which must agree."""
    values: dict[Variable, Array] = {}
    names: dict[Variable, str] = {}
    arrays = checkpoint.read_places([place for place, _ in pairs])
    for (place, variable), array in zip(pairs, arrays, strict=True):
        if variable in values and values[variable].tobytes() != array.tobytes():
            both = f"{names[variable]!r} and {place.name!r}"
            problem = f"{both} differ, but are for one variable; list it once"
            raise blame("Saver.restore", ValueError(problem))
        values[variable], names[variable] = array, place.name
    return values


def _read_the_rest(checkpoint: Checkpoint, places: list[Place]) -> dict[str, Array]:
    """Return the arrays that no variable has taken, but that one could."""
    taken = {place.name for place in places}
    usable = [name for name, entry in checkpoint.entries.items() if entry.dtype in ELEMENTS]
    return {name: checkpoint.read(name) for name in usable if name not in taken}


def _by_name(var_list: Any) -> dict[str, Variable]:
    """Return the variables of a list or a dict, by their names in a checkpoint."""
    pairs: list[tuple[Any, Any]] = []
    if isinstance(var_list, Mapping):
        pairs = [pair for name, item in var_list.items() for pair in requests_for(name, item)]
    else:
        is_many = isinstance(var_list, Iterable) and not isinstance(var_list, (Variable, str))
        items = parts_of(nest.flatten(list(var_list) if is_many else var_list))
        pairs = [(getattr(item, "checkpoint_key", None), item) for item in items]
    variables: dict[str, Variable] = {}
    for name, variable in pairs:
        if not isinstance(variable, Variable) or not isinstance(name, str):
            problem = f"var_list must hold variables, by name or in a list, not {variable!r}"
            raise blame("Saver", TypeError(problem))
        is_taken = variables.setdefault(name, variable) is not variable
        if is_taken or name == DESCRIPTION or "\0" in name:
            problem = f"the name {name!r} is taken or not allowed; give var_list as a dict"
            raise blame("Saver", ValueError(problem))
    if len({variable.store for variable in variables.values()}) > 1:
        raise blame("Saver", ValueError("var_list mixes variables of different graphs or modes"))
    return variables
