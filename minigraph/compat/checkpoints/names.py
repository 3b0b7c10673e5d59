"""Which array in a checkpoint of TensorFlow's is for which variable.

TensorFlow saves a variable under the name of its op, and ours nearly always has the same name.
This module knows the exceptions, which `docs/checkpoints.md` lists.
"""

import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from minigraph.core.store import GraphKeys
from minigraph.train.checkpoints.archive import Entry, Place, Region, Request, SavedArrays
from minigraph.variables.collections import VariableTable
from minigraph.variables.variable import Variable

# Patterns of our names, and what TensorFlow has in their place.
_SPELLINGS = {
    # With no `scope`, `slim.repeat` and `slim.stack` use the name of the layer's function.
    r"\b((?:Repeat|Stack)(?:_\d+)?/)conv(?=\dd(_transpose)?_\d+/)": r"\1convolution",
    # The moving average of a tensor is named after the op that gives the tensor.
    r"\b(moments(?:_\d+)?)/ReshapeLike/": r"\1/Squeeze/",
    r"\b(moments(?:_\d+)?)/ReduceMean_1/": r"\1/Squeeze_1/",
    r"\bReduce(?=(Mean|Sum|Max|Min|Prod)(_\d+)?/[^/]+$)": "",
}
_PART = re.compile(r"(?P<whole>.+)/part_(?P<number>\d+)(?P<slot>/.+)?")


class Locator(SavedArrays):
    """Saved arrays with TensorFlow's names. `regions` has the slices in which each was saved."""

    regions: Mapping[str, list[Region]]

    @functools.cached_property
    def _scopes(self) -> dict[str, set[str]]:
        """For each ending of a name, what comes before it: `a/` for the `b/c` of `a/b/c_1`."""
        scopes = defaultdict(set)
        for name in map(_unnumbered, self.entries):
            for start in _starts(name):
                scopes[name[start:]].add(name[:start])
        return scopes

    def locate(self, requests: Sequence[Request], names_are_chosen: bool) -> list[Place]:
        """Names that the user chose mean what they say, if the file has them all.

        If not, they may have been made from our keys, as `variables_to_restore` makes them.
        """
        as_given = [self._place(name, variable) for name, variable in requests]
        if names_are_chosen and all(place.entry for place in as_given):
            return as_given
        places = [self._search(name, variable) for name, variable in requests]
        pairs = zip(places, as_given, strict=True)
        return [given if names_are_chosen and not found.entry else found for found, given in pairs]

    def _search(self, name: str, variable: Variable) -> Place:
        """Look for what TensorFlow would have called `name`."""
        key = variable.checkpoint_key
        if f"{name}/".startswith(f"{key}/"):
            name = variable.op.name + name.removeprefix(key)  # With its name scopes.
        respelled = name
        for ours, theirs in _SPELLINGS.items():
            respelled = re.sub(ours, theirs, respelled)
        places = [self._in_its_scope(each, variable) for each in dict.fromkeys([name, respelled])]
        return next((place for place in places if place.entry), places[0])

    def _in_its_scope(self, name: str, variable: Variable) -> Place:
        """TensorFlow puts the scope that was open before the name of a slot or a step counter."""
        place = self._place(name, variable)
        is_step = GraphKeys.GLOBAL_STEP in variable.collections
        is_average = "ExponentialMovingAverage" in name.rpartition("/")[2]
        if not (variable.is_optimizer_state or is_average or (is_step and not place.entry)):
            return place
        scopes = self._scopes.get(_unnumbered(place.name), set())
        scopes = {scope for scope in scopes if not self._is_anothers(scope, place.name, variable)}
        if len(scopes) < 2:
            return self._place("".join(scopes) + name, variable)
        if scoped := _name_by_use(name, variable, scopes):
            return self._place(scoped, variable)
        return Place(f"{name} (the scopes {sorted(scopes)} each have one)", None)

    def _is_anothers(self, scope: str, name: str, variable: Variable) -> bool:
        """`a/b/w/Adam` is no slot of `w` if there is a `b/w` or an `a/b/w`, nor a variable here."""
        primary = name.rpartition("/")[0]
        if any(scope[start:] + primary in self.entries for start in _starts(scope)[:-1]):
            return True
        return bool(scope) and scope + name in variable.store.part(VariableTable).by_key

    def _place(self, name: str, variable: Variable) -> Place:
        """`w/part_1` is a region of TensorFlow's `w`, and `w/part_1/Adam` one of `w/Adam`."""
        part, own = _PART.fullmatch(name), _PART.fullmatch(variable.checkpoint_key)
        place = Place(name, self.entries.get(name))
        if part and own and not place.entry:
            return self._part_of(self._name_of_whole(part), variable, own)
        return place

    def _name_of_whole(self, part: re.Match[str]) -> str:
        """Return the name of the array that a part, or a part's slot, is a slice of.

        To name a slot's, TensorFlow drops as many letters as the part's name has, forgetting that
        a variable scope may come first. In `net/`, `w/part_1/Adam` thus ends up in `w/t_1/Adam`.
        """
        name, whole = part[0], part["whole"]
        if (plain := whole + (part["slot"] or "")) in self.entries or not part["slot"]:
            return plain
        short = {f"{whole}/{name[start:]}" for start in range(part.end("number"))}
        scopes = self._scopes.get(_unnumbered(name), ())
        long = {scope + name for scope in scopes if scope.startswith(f"{whole}/")}
        found = [each for each in short | long if self.regions.get(each)]
        return found[0] if len(found) == 1 else plain

    def _part_of(self, name: str, variable: Variable, key: re.Match[str]) -> Place:
        if name not in self.entries:
            return Place(name, None)
        (dtype, whole), number = self.entries[name], int(key["number"])
        made = variable.store.part(VariableTable).by_key
        keys = (f"{key['whole']}/part_{n}" for n in itertools.count())
        shapes = [made[each].spec.shape for each in itertools.takewhile(made.__contains__, keys)]
        if number < len(shapes):
            region = _region_of_part(number, shapes, whole)
        else:  # It is being made, eagerly, and how many will follow is unknown: take it as saved.
            saved = sorted(self.regions[name], key=lambda each: [axis.start for axis in each])
            region = saved[number] if number < len(saved) else None
        if region is None:
            return Place(name, Entry(dtype, whole), misfit="the parts do not add up to that")
        return Place(name, Entry(dtype, tuple(axis.stop - axis.start for axis in region)), region)


def _region_of_part(
    number: int, shapes: list[tuple[int, ...]], whole: tuple[int, ...]
) -> Region | None:
    """Return where a part lies if, along some axis, parts of these shapes make up `whole`."""
    for axis, size in enumerate(whole):
        others = {(*shape[:axis], size, *shape[axis + 1 :]) for shape in shapes}
        if others == {whole} and len(shapes[0]) == len(whole):
            cuts = [0, *itertools.accumulate(shape[axis] for shape in shapes)]
            if cuts[-1] == size:
                cut = slice(cuts[number], cuts[number + 1])
                return tuple(cut if i == axis else slice(0, n) for i, n in enumerate(whole))
    return None


def _name_by_use(name: str, variable: Variable, scopes: set[str]) -> str | None:
    """Tell apart the state of several optimizers, by the scopes of a graph's ops that use it."""
    if variable.graph is None:
        return None
    made = variable.store.part(VariableTable).by_key.values()
    alike = {v.anchor: v for v in made if v.stem == variable.stem and v.number <= variable.number}
    homes: dict[Variable, str | None] = {}
    for op in variable.graph.operations:
        for user in (alike[x] for x in op.inputs if x in alike):
            if user not in homes and not op.name.startswith(f"{user.op.name}/"):
                homes[user] = max(filter(op.name.startswith, scopes), key=len, default=None)
    if (scope := homes.get(variable)) is None:
        return None
    earlier = [*homes.values()].count(scope) - 1
    return scope + _unnumbered(name) + (f"_{earlier}" if earlier else "")


def _starts(name: str) -> list[int]:
    """Return where each piece of a name begins. No real name has more than these."""
    return [0, *(slash.end() for slash in itertools.islice(re.finditer("/", name), 64))]


def _unnumbered(name: str) -> str:
    stem, _, number = name.rpartition("_")
    return stem if stem and number.isdecimal() else name
