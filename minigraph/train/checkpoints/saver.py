"""Saving variables, optimizer state and random streams, and restoring them in any mode."""

import operator
import os
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from minigraph.core import nest
from minigraph.core.errors import DataLossError, OpError, blame, refuse_unsupported
from minigraph.core.mode import Mode, current_mode, use_mode
from minigraph.core.resources import VARIABLE_LOCK
from minigraph.train.checkpoints.archive import (
    DESCRIPTION,
    Archive,
    PathLike,
    file_of,
    write_archive,
)
from minigraph.train.checkpoints.folder import checkpoint_exists, get_checkpoint_state, write_index
from minigraph.train.checkpoints.matching import WaitingValues, require_fit
from minigraph.variables.partitioned import PartitionedVariable, parts_of
from minigraph.variables.state import global_variables
from minigraph.variables.variable import Variable

_WRITING = threading.Lock()  # Two saves into one folder would each rewrite its index.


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
        keep_checkpoint_every_n_hours: float | None = None,
        name: str | None = None,
        *,
        allow_empty: bool = False,
        save_relative_paths: bool = True,
    ) -> None:
        refuse_unsupported(
            "Saver", reshape=reshape, keep_checkpoint_every_n_hours=keep_checkpoint_every_n_hours
        )
        self._takes_all, self._allow_empty = var_list is None, allow_empty
        chosen = current_mode().defer(global_variables) if var_list is None else var_list
        self._variables = (
            None if callable(chosen) or (var_list is None and not chosen) else _by_name(chosen)
        )
        self._max_to_keep = max_to_keep
        self.last_checkpoints: list[str] = []

    def _find(self, sess: Any) -> tuple[Mode, dict[str, Variable]]:
        """Return the mode that holds the variables, and those by their names in a checkpoint."""
        if self._variables:
            return next(iter(self._variables.values())).mode, self._variables
        with use_mode(getattr(sess, "graph", None) or current_mode()) as mode:
            return mode, _by_name(global_variables() if self._takes_all else [])

    def save(
        self,
        sess: Any,
        save_path: PathLike,
        global_step: Any = None,
        latest_filename: str | None = None,
        meta_graph_suffix: str = "meta",
        write_meta_graph: bool = True,
        write_state: bool = True,
    ) -> str:
        """Write `save_path-global_step.npz`, and return that path without its suffix.

        Eagerly, `sess` is None. If saving fails, the previous checkpoint stays whole and latest.
        """
        path = os.fspath(save_path).removesuffix(".npz")
        if not os.path.basename(path) and global_step is None:
            raise blame("Saver.save", ValueError(f"{path!r} is a folder; add a name for the file"))
        if global_step is not None:
            step = global_step.eval(session=sess) if hasattr(global_step, "eval") else global_step
            path += f"-{operator.index(step)}"
        mode, variables = self._find(sess)
        waiting = (
            mode.store.waiting_values.values
            if mode.store.waiting_values and self._takes_all
            else {}
        )
        if not (variables or waiting or self._allow_empty):
            raise blame("Saver.save", ValueError("there are no variables to save"))
        try:
            with (
                VARIABLE_LOCK
            ):  # Reads are snapshots, so training can go on while they are written.
                arrays = waiting | {name: v.cell(sess).read() for name, v in variables.items()}
                streams = {
                    name: s.bit_generator.state
                    for name, s in list(mode.resources(sess).streams.items())
                }
        except OpError as error:
            raise blame("Saver.save", error) from None
        with _WRITING:
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            write_archive(path, arrays, streams)
            self._make_latest(path, latest_filename, write_state)
        return path

    def _make_latest(self, path: str, latest_filename: str | None, write_state: bool) -> None:
        """List the new checkpoint first, and delete old ones only then."""
        mine = [*(other for other in self.last_checkpoints if not _same(other, path)), path]
        stale = mine[: -self._max_to_keep] if self._max_to_keep else []
        if write_state:
            folder = os.path.dirname(path)
            try:
                state = get_checkpoint_state(folder, latest_filename)
            except DataLossError:  # The index is about to be replaced anyway.
                state = None
            listed = state.all_model_checkpoint_paths if state else []
            kept = [
                p
                for p in listed
                if checkpoint_exists(p) and not any(_same(p, q) for q in (*stale, path))
            ]
            write_index(
                folder, [os.path.relpath(p, folder or ".") for p in (*kept, path)], latest_filename
            )
        self.last_checkpoints = mine[len(stale) :]
        for old in stale:
            file_of(old).unlink(missing_ok=True)

    def restore(self, sess: Any, save_path: PathLike | None, partial: bool = False) -> None:
        """Load all the variables and the random streams, or raise and change nothing.

        With `partial`, variables that the checkpoint lacks keep their values. Eagerly, `sess` is
        None, and without a `var_list`, values wait for variables that have yet to be made.
        """
        if save_path is None:
            raise blame(
                "Saver.restore", ValueError("the path is None; the folder has no checkpoint yet")
            )
        mode, variables = self._find(sess)
        resources, waits = mode.resources(sess), self._takes_all and mode.store.lets_values_wait
        cells = {name: variable.cell(sess) for name, variable in variables.items()}
        with Archive(save_path) as archive:
            require_fit(archive.subject, archive.entries, variables, partial)
            values = {
                name: archive.read(name) for name in archive.entries if waits or name in cells
            }
        with VARIABLE_LOCK:
            for name in cells.keys() & values.keys():
                cells[name].assign(values.pop(name))
            resources.streams.clear()
            resources.streams.update(archive.streams)
            if waits:
                mode.store.waiting_values = WaitingValues(
                    archive.subject, archive.entries, values, partial
                )


def _same(a: str, b: str) -> bool:
    return os.path.abspath(a) == os.path.abspath(b)


def _by_name(var_list: Any) -> dict[str, Variable]:
    pairs: list[tuple[Any, Any]] = []
    if isinstance(var_list, Mapping):
        for name, item in var_list.items():
            whole = isinstance(item, PartitionedVariable)
            pairs += (
                [(f"{name}/part_{n}", part) for n, part in enumerate(item)]
                if whole
                else [(name, item)]
            )
    else:
        pairs = [
            (getattr(v, "checkpoint_key", None), v) for v in parts_of(nest.flatten(list(var_list)))
        ]
    variables: dict[str, Variable] = {}
    for name, variable in pairs:
        if not isinstance(variable, Variable) or not isinstance(name, str):
            raise blame(
                "Saver",
                TypeError(f"var_list must hold variables, by name or in a list, not {variable!r}"),
            )
        if (
            variables.setdefault(name, variable) is not variable
            or name == DESCRIPTION
            or "\0" in name
        ):
            raise blame(
                "Saver",
                ValueError(f"the name {name!r} is taken or not allowed; give var_list as a dict"),
            )
    return variables
