"""Telling when a repeated name makes a save or a restore doubtful.

A name that is taken gets a number, so a model that is built twice in one process has the keys
`net_1/...`, which the next process will not have. But `dense` and `dense_1` in one model are in
order. So a number counts only together with a sign that something was replaced.
"""

import gc
import itertools
from collections.abc import Collection, Container, Iterable, Iterator, Sequence
from typing import Any

from minigraph import nest
from minigraph.core.mode import current_mode
from minigraph.core.store import GraphKeys, Store
from minigraph.variables.collections import VariableTable
from minigraph.variables.variable import Variable

_ADVICE = (
    "Keys are numbered in the order in which things are made, so a program that makes this only "
    "once has other keys. Call reset_default_graph() before building again, or restart; if both "
    "are meant, give each its own `name`, or give the Saver a dict from names to variables."
)


def doubt_about(store: Store, variables: Iterable[Variable]) -> str | None:
    """Return a warning's text if one of these has the key it has because it replaces another."""
    table = store.part(VariableTable)
    numbered = dict.fromkeys(filter(_is_numbered, variables))
    reasons = itertools.chain(
        (_reason_of_its_own(table, variable) for variable in numbered),
        (_repeat(old, new) for old, new in _replaced_models(table) if new[0] in numbered),
    )
    reason = next(filter(None, reasons), None) if numbered else None
    return reason and f"{reason}. {_ADVICE}"


class SecondModel:
    """After an eager restore, watches for a model like the restored one, which gets no values."""

    def __init__(self, store: Store, saved: Container[str]) -> None:
        self._table = store.part(VariableTable)
        restored = [v for v in _weights(self._table) if v.checkpoint_key in saved]
        models = [restored, *_trained_models(restored), *_scopes_of_several_layers(restored)]
        self._models = {_outline(model): model[0].checkpoint_key for model in models if model}
        self._longest = len(restored)
        self._new: list[tuple[str, Any]] = []  # The latest variables, as in an outline.

    def doubt_about(self, variable: Variable) -> str | None:
        """Hear of a new variable that the checkpoint lacks."""
        if not _is_numbered(variable):
            return None
        reason = _reason_of_its_own(self._table, variable)
        if variable.trainable:
            self._new = [*self._new, *_outline([variable])][-self._longest - 1 :]
            for outline, first_key in self._models.items():
                if tuple(self._new[-len(outline) :]) == outline:
                    key = variable.checkpoint_key
                    reason = f"{key!r} completes a second model like the one of {first_key!r}"
        return reason and f"{reason}. {_ADVICE}"


def collect_garbage(store: Store) -> None:
    """Free the models that only await collection, so that nothing depends on when that happens."""
    table = store.part(VariableTable)
    if store.builds_as_it_runs and table.last_sweep != table.newest:
        table.last_sweep = table.newest
        if any(_is_numbered(v) and not v.is_optimizer_state for v in table.by_key.values()):
            gc.collect()


def note_use_by(loss: Any, trained: Collection[Variable]) -> None:
    """A graph reads a variable once, as it is built. It is still in use if a loss depends on it."""
    mode = current_mode()
    table = mode.store.part(VariableTable)
    if others := set(_weights(table)).difference(trained):
        read = {
            x for call in mode.history([x.anchor for x in nest.flatten(loss)]) for x in call.inputs
        }
        for variable in others:
            if variable.anchor in read:
                variable.used_at = table.newest


# Signs in one variable


def _is_numbered(variable: Variable) -> bool:
    return variable.checkpoint_key != variable.stem


def _reason_of_its_own(table: VariableTable, variable: Variable) -> str | None:
    key = variable.checkpoint_key
    if variable.repeats_a_name:
        return f"{key!r} has a number because the name of its layer or template was given twice"
    for earlier_key in _earlier_keys(variable):
        earlier = table.by_key.get(earlier_key)
        if earlier is None and earlier_key in table.checkpoint_keys:
            return f"{key!r} has its number because of {earlier_key!r}, which no longer exists"
        is_slot = variable.is_optimizer_state and "/" in key and variable.used_at >= 0
        if is_slot and earlier is not None and earlier.used_at < variable.number:
            return f"{key!r} belongs to a second optimizer, after the one with {earlier_key!r}"
    return None


def _earlier_keys(variable: Variable) -> Iterator[str]:
    """`net_2/dense_1/kernel` gives `net_1/dense_1/kernel` and `net_2/dense/kernel`."""
    names = variable.checkpoint_key.split("/")
    for index, (name, stem) in enumerate(zip(names, variable.stem.split("/"), strict=False)):
        if name != stem and (number := name.rpartition("_")[2]).isdecimal():
            earlier = stem if number == "1" else f"{stem}_{int(number) - 1}"
            yield "/".join([*names[:index], earlier, *names[index + 1 :]])


# Signs in a whole model: a run of trainable variables, in the order in which they were made


def _weights(table: VariableTable) -> list[Variable]:
    variables = table.by_key.values()
    return [v for v in variables if v.trainable and GraphKeys.GLOBAL_VARIABLES in v.collections]


def _outline(model: Sequence[Variable]) -> tuple[tuple[str, Any], ...]:
    return tuple((variable.stem, variable.spec) for variable in model)


def _top_scope(variable: Variable) -> str:
    return variable.checkpoint_key.partition("/")[0]


def _scopes_of_several_layers(weights: list[Variable]) -> list[list[Variable]]:
    scopes = [list(scope) for _, scope in itertools.groupby(weights, _top_scope)]
    return [scope for scope in scopes if scope[0].checkpoint_key.count("/") > 1]


def _trained_models(weights: list[Variable]) -> list[list[Variable]]:
    """Return the runs that optimizers have trained, each widened to whole top-level scopes."""
    scopes = [list(scope) for _, scope in itertools.groupby(weights, _top_scope)]
    spans: dict[int, list[int]] = {}
    for index, scope in enumerate(scopes):
        for variable in scope:
            if variable.trained_with is not None:
                spans.setdefault(variable.trained_with, []).append(index)
    return [[v for scope in scopes[at[0] : at[-1] + 1] for v in scope] for at in spans.values()]


def _replaced_models(table: VariableTable) -> Iterator[tuple[list[Variable], list[Variable]]]:
    """Yield pairs alike in names and shapes, where the old has been idle since the new was made.

    Where a model begins and ends is known only once it is trained, so one of the two must be.
    """
    weights = _weights(table)
    trained = _trained_models(weights)
    outline, position = _outline(weights), {v: index for index, v in enumerate(weights)}
    inner = {v for model in trained for v in model[1:]}  # No model begins with one of these.
    inner |= {b for a, b in itertools.pairwise(weights) if _top_scope(a) == _top_scope(b)}
    starts = [index for index, v in enumerate(weights) if v not in inner]
    borders = {*starts, len(weights)}
    for model in trained:
        at, size = position[model[0]], len(model)
        for start in starts:
            is_apart = abs(start - at) >= size and start + size in borders
            if is_apart and outline[start : start + size] == outline[at : at + size]:
                other = weights[start : start + size]
                old, new = (other, model) if start < at else (model, other)
                # A variable with no name that nothing has used yet is like any other.
                is_blank = any(m[0].stem == "Variable" and m[0].used_at < 0 for m in (old, new))
                if all(v.used_at < new[0].number for v in old) and not is_blank:
                    yield old, new


def _repeat(old: list[Variable], new: list[Variable]) -> str:
    return (
        f"{new[0].checkpoint_key!r} begins a second model like the one of "
        f"{old[0].checkpoint_key!r}, which has not been used since"
    )
