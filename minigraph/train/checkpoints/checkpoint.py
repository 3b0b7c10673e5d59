"""`Checkpoint`: saving a run by the attributes that lead to its variables, as `model.0.kernel`.

A path depends on nothing else that the program has built, and on no order.
"""

from __future__ import annotations

import os
import re
import weakref
from collections.abc import Mapping
from contextlib import closing
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Self

from minigraph.core.context import Binding
from minigraph.core.errors import InvalidArgumentError, blame
from minigraph.core.mode import Mode, current_mode, use_mode
from minigraph.core.resources import VARIABLE_LOCK, Resources
from minigraph.core.spec import Array
from minigraph.core.store import GraphKeys, Listener, Planner, announce_save
from minigraph.layers.base import Layer
from minigraph.layers.contents import Paths
from minigraph.train.averaging import ExponentialMovingAverage
from minigraph.train.checkpoints.archive import Description, PathLike
from minigraph.train.checkpoints.folder import open_checkpoint, write_checkpoint
from minigraph.train.checkpoints.matching import nothing_fits
from minigraph.train.optimizer import Optimizer
from minigraph.train.slots import Primary, Slots, Start
from minigraph.variables.partitioned import PartitionedVariable
from minigraph.variables.variable import Variable

if TYPE_CHECKING:
    from minigraph.data.dataset import Dataset
    from minigraph.data.iterator import Bookmark, Iterator
    from minigraph.graph.session import Session


class Checkpoint:
    """Saves and restores layers, variables, optimizers, moving averages, iterators and datasets.

    Each has a keyword, or is assigned as an attribute; it may be a list or a dict of them. A
    graph's values are in the `session` that a method is given, or in the default one.
    """

    __slots__ = ("__dict__", "__weakref__", "_in_file")  # So `vars` has only the objects.
    save_counter = 0  # How often `save` was called, here and in the runs that were restored.

    def __init__(self, **objects: object) -> None:
        if taken := [name for name in objects if hasattr(Checkpoint, name)]:
            raise blame("Checkpoint", ValueError(f"the keyword {taken[0]!r} is taken"))
        vars(self).update(objects)
        _Objects(self)  # It refuses what cannot be saved.

    def __setattr__(self, name: str, value: object) -> None:
        if name in getattr(self, "_in_file", ()) and name not in vars(self):
            problem = f"{name!r} would not get its saved values; assign it before any restore"
            raise blame("Checkpoint", AttributeError(problem))
        super().__setattr__(name, value)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    def save(self, file_prefix: PathLike, session: Session | None = None) -> str:
        """Write `file_prefix-N.npz` as the folder's latest, for the Nth save. Return its path."""
        path = f"{os.fspath(file_prefix).removesuffix('.npz')}-{self.save_counter + 1}"
        write_checkpoint(path, *_Objects(self).snapshot(session, self.save_counter + 1))
        self.save_counter += 1
        return path

    def write(self, file_prefix: PathLike, session: Session | None = None) -> str:
        """Write `file_prefix.npz`, which is neither numbered nor listed. Return its path."""
        path = os.fspath(file_prefix).removesuffix(".npz")
        write_checkpoint(path, *_Objects(self).snapshot(session, self.save_counter), None)
        return path

    def restore(
        self, save_path: PathLike | None, session: Session | None = None, partial: bool = False
    ) -> Restoration:
        """Restore each object whole, or raise and change nothing. Others in the file are left.

        Values wait for layers and slots that are yet to be built, and for a session. With
        `partial`, the variables that exist and were saved are restored, and the others are left.
        """
        return Restoration(self, save_path, session, partial)


_is_finishing = ContextVar("finishing a restore", default=False)  # Later ones must wait their turn.


class Restoration(Listener):
    """What `restore` returns. Its methods are TensorFlow's, and no program needs to call them.

    If a graph's restore lacks a session, or variables yet to be built, it listens for a first run.
    """

    def __init__(
        self, owner: Checkpoint, path: PathLike | None, session: Session | None, partial: bool
    ) -> None:
        self._owner, self._partial = owner, partial
        mode = (objects := _Objects(owner)).mode(session)
        self._store, self._variables = mode.store, objects.variables
        self._awaited: weakref.WeakSet[Resources] | None = None  # Sessions' resources; None is any.
        with closing(open_checkpoint(path)) as self._file:
            wanted = [key for key in self._file.entries if re.split("[./]", key)[0] in vars(owner)]
            self._values = {key: self._file.read(key) for key in wanted}
        try:
            mode.resources(session)
        except ValueError:  # There is no session yet.
            self._store.listeners.append(self)
        else:
            self.run_restore_ops(session)
        owner.save_counter = self._file.description.save_counter
        owner._in_file = {name.partition(".")[0] for name in self._file.description.objects}

    def run_restore_ops(self, session: Session | None = None) -> None:
        """Restore into a session now."""
        objects = self._load(session)
        resources, variables = objects.mode(session).resources(session), objects.named_variables()
        self._variables = [variables[key] for key in self._values if key in variables]
        if len(self._variables) < len(self._values) and not self._store.defers_restores:
            resources.loads.clear()  # All is loaded again then, so an initializer may come first.
            self._awaited = weakref.WeakSet([resources, *(self._awaited or ())])
            self._store.listeners.append(self)

    initialize_or_restore = run_restore_ops

    def note_use(self, resources: Resources, session: Session | None, plan: Planner | None) -> None:
        is_mine = self._awaited is None or resources in self._awaited
        if _is_finishing.get() or (self._awaited and not is_mine):
            return
        if is_mine and plan:  # The initializer comes first.
            operations = {step.operation for step in plan().steps}
            variables = self._variables or self._store.get(GraphKeys.GLOBAL_VARIABLES)
            if variables and all(v.initializer in operations for v in variables):
                return
        with VARIABLE_LOCK, Binding(_is_finishing, True):
            if self in self._store.listeners:
                self._store.listeners.remove(self)
                self._awaited = self._awaited and self._awaited.difference([resources])
                if is_mine:  # Or else its session is gone.
                    self._load(session)

    def _load(self, session: Session | None) -> _Objects:
        objects, description = _Objects(self._owner), self._file.description
        mode = objects.mode(session)
        resources, saved = mode.resources(session), description.objects
        for name, now in objects.describe(session).items():
            if (kind := saved.get(name, {}).get("kind")) != now["kind"]:
                if not self._partial:
                    problem = f"{name!r} is {now['kind']}, but was saved as {kind}"
                    problem = problem if kind else f"it has no {name!r}, only {sorted(saved)}"
                    problem = problem if saved else "a Saver wrote it, so restore it with one"
                    raise blame(self._file.subject, InvalidArgumentError(problem))
                objects.optimizers.pop(name, None), objects.data.pop(name, None)
        with use_mode(mode):
            objects.load(self._file.subject, dict(self._values), session, self._partial)
        for name, data in objects.data.items():
            data.resume(saved[name], resources)
        description.restore_streams(resources, mode.store.seed.value)
        return objects

    def assert_consumed(self) -> Self:
        """Raise unless each value in the file has found its variable."""
        objects = _Objects(self._owner)
        with use_mode(objects.mode(None)):
            objects.hold_slots()
        if unused := self._file.entries.keys() - objects.named_variables().keys():
            raise blame(self._file.subject, AssertionError(f"nothing has taken {sorted(unused)}"))
        return self

    def assert_existing_objects_matched(self) -> Self:
        """Do nothing: `restore` has checked that."""
        return self

    expect_partial = assert_existing_objects_matched


class _Objects(Layer):
    """A checkpoint's objects as one model, so that its variables have paths and load as one."""

    _list_name, has_variables, setting_names = "parts", False, ("optimizers", "data")

    def __init__(self, owner: Checkpoint) -> None:
        super().__init__(name="Checkpoint")
        self.built = True
        self.parts: dict[str, Layer | Variable] = {}
        self.optimizers: dict[str, Optimizer | ExponentialMovingAverage] = {}
        self.data: dict[str, Dataset | Iterator] = {}
        self._add("", owner)
        for layer, prefix in Paths(self).layers.items():  # A model may hold its own optimizer.
            for name, item in vars(layer).items():
                if isinstance(item, (Optimizer, ExponentialMovingAverage)):
                    self._add(prefix + name, item)
        names = {id(each): name for name, each in self.optimizers.items()}  # One for each.
        self.optimizers = {name: self.optimizers[name] for name in names.values()}

    def _add(self, name: str, item: Any) -> None:
        if isinstance(item, Checkpoint):
            item = {key: part for key, part in sorted(vars(item).items()) if key != "save_counter"}
        if isinstance(item, (Layer, Variable)):
            self.parts[name] = item
        elif isinstance(item, (Optimizer, ExponentialMovingAverage)):
            self.optimizers[name] = item
            settings = vars(item).get("_hyper", {})  # Such as a rate that the program assigns.
            self._add(name, {key: x for key, x in settings.items() if isinstance(x, Variable)})
        elif hasattr(item, "bookmark"):
            self.data[name] = item
        elif isinstance(item, (Mapping, list, tuple, PartitionedVariable)):
            for key, part in item.items() if isinstance(item, Mapping) else enumerate(item):
                self._add(f"{name}.{key}".removeprefix("."), part)
        elif item is not None:
            problem = (
                f"cannot save {name!r}, which is {item!r}. Keep a number in a Variable, and "
                "functional layers or a template in the `call` of a Layer"
            )
            raise blame("Checkpoint", TypeError(problem))

    def mode(self, session: Session | None) -> Mode:
        current_mode().require_values("Checkpoint")
        if session is not None:
            return session.graph
        return next((variable.mode for variable in self.variables), current_mode())

    def describe(self, session: Session | None) -> dict[str, Bookmark]:
        """Return what kind of thing each object is and, for data, its position."""
        mode = self.mode(session)
        mode.store.announce_use(resources := mode.resources(session), session)
        kinds = dict.fromkeys(self.parts, "weights")
        kinds |= {name: type(each).__name__ for name, each in self.optimizers.items()}
        positions = {name: data.bookmark(resources) for name, data in self.data.items()}
        return {name: {"kind": kind} for name, kind in kinds.items()} | positions

    def hold_slots(self, strict: bool = False) -> None:
        """Add what optimizers keep, as `optimizer/m/model.kernel` and `optimizer/beta1_power`."""
        paths = {variable: path for path, variable in self.named_variables().items()}
        for name, optimizer in self.optimizers.items():
            slots = _slots_of(optimizer)
            keys = {variable: key for (_, key), variable in slots.non_slots.items()}
            for primary, served in (pair for pair in slots.pairs() if pair[0] in paths):
                keys |= {slot: f"{key}/{paths[primary]}" for key, slot in served.items()}
            for variable in slots.variables():
                if variable in keys:
                    self.parts[f"{name}/{keys[variable]}"] = variable
                elif strict:
                    problem = f"{name!r} has {variable.name!r}; give the variable it serves too"
                    raise blame("Checkpoint", ValueError(problem))

    def snapshot(self, session: Session | None, count: int) -> tuple[dict[str, Array], Description]:
        mode, objects = self.mode(session), self.describe(session)
        with VARIABLE_LOCK, use_mode(mode):
            self.hold_slots(strict=True)
            arrays = self.state_dict(session)
            for name, optimizer in self.optimizers.items():
                if waiting := _slots_of(optimizer).restored:
                    arrays |= {f"{name}/{key}": value for key, value in waiting.values.items()}
            description = Description.of(mode.resources(session), mode.store.seed.value)
        announce_save(self.variables, session)
        return arrays, description._replace(objects=objects, save_counter=count)

    def load(
        self, subject: str, values: dict[str, Array], session: Session | None, partial: bool
    ) -> None:
        self.hold_slots()
        later, fresh = {}, []
        for name, optimizer in self.optimizers.items():
            keys = [key for key in values if key.startswith(f"{name}/")]
            later[name] = {k[len(name) + 1 :]: values.pop(k) for k in keys if k not in self.parts}
            if not keys and isinstance(optimizer, Optimizer) and optimizer.variables():
                fresh.append(optimizer)  # It was saved before its first step.
                self.parts = {k: x for k, x in self.parts.items() if not k.startswith(f"{name}/")}
        if partial and not all(getattr(part, "built", True) for part in self.parts.values()):
            raise blame(subject, ValueError("partial=True needs built layers; call them once"))
        if partial and values.keys().isdisjoint(self.named_variables()):
            raise nothing_fits(subject)
        self.load_state_dict(values, session, strict=not partial)
        for name, optimizer in self.optimizers.items():
            _slots_of(optimizer).restored = SavedSlots(self, later[name]) if later[name] else None
        for reset in filter(None, [optimizer.reset() for optimizer in fresh]):
            reset.run(session=session)


def _slots_of(optimizer: Optimizer | ExponentialMovingAverage) -> Slots:
    return next(each for each in vars(optimizer).values() if isinstance(each, Slots))


class SavedSlots:
    """Values that wait for an optimizer to make its slots. One that has none starts as usual."""

    def __init__(self, model: Layer, values: dict[str, Array]) -> None:
        self._model, self.values = model, values
        self._paths: dict[Primary, str] = {}

    def take(self, primary: Primary | None, name: str, usual: Start) -> Start:
        if primary is not None and primary not in self._paths:
            self._paths = {v: path for path, v in self._model.named_variables().items()}
        key = name if primary is None else f"{name}/{self._paths.get(primary)}"
        return self.values.pop(key, usual)
