"""`Saver`: saving variables by their names, and restoring them in any mode."""

from __future__ import annotations

import operator
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import closing
from typing import TYPE_CHECKING, Any, SupportsIndex

from minigraph import nest
from minigraph.core.errors import OpError, blame, blaming, refuse_unsupported
from minigraph.core.mode import Mode, current_mode
from minigraph.core.resources import VARIABLE_LOCK
from minigraph.core.spec import Array
from minigraph.core.store import GraphKeys, Store, announce_save
from minigraph.core.tensor import Operand
from minigraph.train.checkpoints import archive, folder, matching
from minigraph.train.checkpoints.archive import PathLike, SavedArrays
from minigraph.variables.partitioned import parts_of
from minigraph.variables.state import global_variables, guard_loaded
from minigraph.variables.variable import Variable
from minigraph.variables.variable_scopes import Maker

if TYPE_CHECKING:
    from minigraph.graph.session import Session

_NEVER = 10000.0  # Hours: TensorFlow's way to say that none is kept for good.
Named = dict[str, Variable]  # By their names in a checkpoint.


class Saver:
    """Saves and restores `var_list`: a list of variables, or a dict from names to them.

    By default that is the global variables at each call. Of each series of checkpoints that it
    saves, such as `model-1`, `model-2`, it keeps the last `max_to_keep`.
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
        saver_def: None = None,
        builder: None = None,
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
            var_list = [] if current_mode().store.defers_restores else global_variables()
        self._variables = _by_name(var_list)
        # From the oldest on: the absolute path, which survives `chdir`, and the path as given.
        self._saved: dict[str, str] = {}

    @property
    def last_checkpoints(self) -> list[str]:
        """The checkpoints that count towards `max_to_keep`, from the oldest on."""
        return list(self._saved.values())

    def recover_last_checkpoints(self, checkpoint_paths: Iterable[PathLike]) -> None:
        """Count an earlier run's checkpoints, given from the oldest on, towards `max_to_keep`."""
        paths = [os.fspath(path) for path in checkpoint_paths if archive.file_of(path).is_file()]
        self._saved = {folder.absolute(path): path for path in paths}

    def save(
        self,
        sess: Session | None,
        save_path: PathLike,
        global_step: SupportsIndex | Operand | None = None,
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
        later = self._later_variables(mode.store, variables)
        later = {name: v for name, v in later.items() if v.cell(sess).is_initialized}
        variables = variables | later
        waiting = [x for x in mode.store.listeners if isinstance(x, matching.WaitingValues)]
        with VARIABLE_LOCK:  # Later training changes none of these arrays.
            # Values that still wait are saved too, or a resumed run would lose them.
            arrays = dict(waiting[0].values) if waiting and self._takes_all else {}
            try:
                arrays |= {name: v.cell(sess).read() for name, v in variables.items()}
            except OpError as error:
                raise blame("Saver.save", error) from None
            description = archive.Description.of(mode.resources(sess), mode.store.seed.value)
        if not (arrays or self._allow_empty):
            raise blame("Saver.save", ValueError("there are no variables to save"))
        announce_save(variables.values(), sess)
        twins = [] if self._chooses_names else matching.find_twins(variables.values())
        description = description._replace(twins=twins, has_later_variables=bool(later))
        path = os.fspath(save_path).removesuffix(".npz")
        if global_step is not None:
            step = global_step.eval(session=sess) if hasattr(global_step, "eval") else global_step
            path += f"-{_whole('Saver.save', 'global_step', step):{self._step_format}}"
        with folder.WRITING:
            newest = folder.absolute(path)
            saved = {key: p for key, p in self._saved.items() if key != newest} | {newest: path}
            series = [key for key in saved if self._series(key) == self._series(newest)]
            stale = series[: -self._max_to_keep] if self._max_to_keep else []
            index_name = (latest_filename or "checkpoint") if write_state else None
            folder.write_checkpoint(path, arrays, description, index_name, stale)
            self._saved = {key: given for key, given in saved.items() if key not in stale}
        return path

    def restore(
        self, sess: Session | None, save_path: PathLike | None, partial: bool = False
    ) -> None:
        """Load all the variables, and a seeded program's random streams; or raise, and load none.

        With `partial`, variables that the checkpoint lacks keep their values. Eagerly, `sess` is
        None, and without a `var_list`, values wait for variables that have yet to be made.
        The checkpoint may be one that TensorFlow 1.x wrote.
        """
        mode, variables = self._find("Saver.restore", sess)
        waits = self._takes_all and mode.store.defers_restores
        if save_path is not None and not (variables or waits or self._allow_empty):
            raise blame("Saver.restore", ValueError("there are no variables; build them first"))
        with closing(folder.open_checkpoint(save_path)) as checkpoint:
            resources = mode.resources(sess)
            pairs = _located(checkpoint, variables, self._chooses_names)
            pairs = [(place, variable) for place, variable in pairs if place.entry or not partial]
            summary = "it does not fit the variables, so nothing was restored"
            matching.require_fit(checkpoint.subject, pairs, summary)
            # A Saver may be made early on purpose, to leave out a new head or an optimizer.
            later = _located(checkpoint, self._later_variables(mode.store, variables))
            later = [(place, variable) for place, variable in later if place.fits(variable)]
            if checkpoint.description.has_later_variables or any(v.trainable for _, v in later):
                pairs += later
            self._require_sense(checkpoint, variables, found := [v for _, v in pairs], waits)
            values = {v.cell(sess): value for v, value in _read_values(checkpoint, pairs).items()}
            waiting = matching.WaitingValues(checkpoint, pairs, partial) if waits else None
        with VARIABLE_LOCK:
            resources.assign_all(values)
            self._resume(checkpoint, mode, sess, found)
            if waiting:
                waiting.wait_in(mode.store)

    def _find(self, subject: str, sess: Session | None) -> tuple[Mode, Named]:
        """Return the mode that holds the variables, and those."""
        current_mode().require_values(subject)
        if sess is not None and not hasattr(sess, "graph"):
            problem = f"the first argument must be a Session, or None in eager mode, not {sess!r}"
            raise blame(subject, TypeError(problem))
        if self._variables:
            return next(iter(self._variables.values())).mode, self._variables
        mode = current_mode() if sess is None else sess.graph
        return mode, _by_name(mode.store.get(GraphKeys.GLOBAL_VARIABLES) if self._takes_all else [])

    # TensorFlow's Saver overrides these.

    def _series(self, path: str) -> str:
        return re.sub(r"-\d+$", "-", path)

    def _later_variables(self, store: Store, known: Named) -> Named:
        """Return those that a graph has gained since this Saver was made."""
        everything = store.get(GraphKeys.GLOBAL_VARIABLES) if self._takes_all else []
        return {name: v for name, v in _by_name(everything).items() if name not in known}

    def _require_sense(
        self, checkpoint: SavedArrays, asked: Named, found: list[Variable], waits: bool
    ) -> None:
        """Refuse a restore that would load no weight, or perhaps another's."""
        weights = {v for v in asked.values() if v.trainable} or {*asked.values()}
        if weights and weights.isdisjoint(found) and not (waits and Maker.waiting):
            raise matching.nothing_fits(checkpoint.subject)
        twins = matching.Twins(checkpoint)
        for variable in () if self._chooses_names else found:
            twins.require_same(variable)

    def _resume(
        self, checkpoint: SavedArrays, mode: Mode, sess: Session | None, found: list[Variable]
    ) -> None:
        checkpoint.description.restore_streams(mode.resources(sess), mode.store.seed.value)
        guard_loaded(found, sess)


def _located(checkpoint: SavedArrays, variables: Named, are_chosen: bool = False) -> matching.Pairs:
    places = checkpoint.locate([*variables.items()], are_chosen)
    return [*zip(places, variables.values(), strict=True)]


def _whole(subject: str, name: str, value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise blame(subject, TypeError(f"{name} must be an integer, not {value!r}")) from None


def _read_values(checkpoint: SavedArrays, pairs: matching.Pairs) -> dict[Variable, Array]:
    """Return each variable's value. A dict may give one variable two names, which must agree."""
    found: dict[Variable, tuple[str, Array]] = {}
    arrays = checkpoint.read_places([place for place, _ in pairs])
    for (place, variable), array in zip(pairs, arrays, strict=True):
        name, first = found.setdefault(variable, (place.name, array))
        if first is not array and first.tobytes() != array.tobytes():
            problem = f"{name!r} and {place.name!r} differ, but are for one variable; list it once"
            raise blame("Saver.restore", ValueError(problem))
    return {variable: array for variable, (_, array) in found.items()}


@blaming("Saver")
def _by_name(var_list: Any) -> Named:
    if isinstance(var_list, Mapping):
        pairs = [pair for item in var_list.items() for pair in matching.requests_for(*item)]
    else:
        is_many = isinstance(var_list, Iterable) and not isinstance(var_list, (Variable, str))
        items = parts_of(nest.flatten(list(var_list) if is_many else var_list))
        pairs = [(getattr(item, "checkpoint_key", ""), item) for item in items]
    variables: Named = {}
    for name, variable in pairs:
        if not isinstance(variable, Variable) or not isinstance(name, str):
            raise TypeError(f"var_list must hold variables, by name or in a list, not {variable!r}")
        is_taken = variables.setdefault(name, variable) is not variable
        if is_taken or name == archive.DESCRIPTION or "\0" in name:
            raise ValueError(f"the name {name!r} is taken or not allowed; give var_list as a dict")
    if len({variable.store for variable in variables.values()}) > 1:
        raise ValueError("var_list mixes variables of different graphs or modes")
    return variables
