"""What has been released keeps working: every name, and every way to call it."""

import pathlib
import pkgutil

import pytest

from minigraph.compat.modules import MODULES
from tests.released.listing import parameters_of

# Positions whose released meaning gave wrong results. As keywords, the old names still work.
_AVERAGE = "tf.python.training.moving_averages.assign_moving_average"
CORRECTED = {
    "0.1.0": [f"{_AVERAGE}: {name} is gone or has moved" for name in ("enabled", "momentum")]
}


def find(path):
    if path.startswith("minigraph."):
        return pkgutil.resolve_name(path)
    module = max((name for name in MODULES if path.startswith(f"{name}.")), key=len)
    name, *members = path.removeprefix(f"{module}.").split(".")
    value = MODULES[module]()[name]
    return getattr(value, members[0]) if members else value


def broken_calls(old, new):
    """Yield what a call that fits the parameters `old` would trip over in `new`."""

    def parse(parameters):
        return {name: default for name, _, default in (p.partition("=") for p in parameters)}

    old, new = parse(old), parse(new)
    positional = [name for name in new if name[0] not in ":*"]
    kept = set()
    for number, (name, default) in enumerate(old.items()):
        if name[0] == "*":
            twin = next((n for n in new if n.count("*") == name.count("*")), None)
        elif name[0] == ":":
            twin = next((n for n in new if n in (name, name[1:])), None)
        else:
            twin = positional[number] if number < len(positional) else None
            twin = twin if name[0] == "/" or twin == name else None
        kept.add(twin)
        if twin is None:
            yield f"{name} is gone or has moved"
        elif default and new[twin] != default:
            yield f"the default of {name} has changed"
    yield from (
        f"{n} is new, and required" for n in new.keys() - kept if n[0] != "*" and not new[n]
    )


@pytest.mark.parametrize(
    "release", sorted(pathlib.Path(__file__).parent.glob("*.tsv")), ids=lambda p: p.stem
)
def test_every_released_name_exists_and_takes_its_released_arguments(release):
    problems = []
    for line in release.read_text("utf-8").splitlines():
        path, *parameters = line.split("\t")
        try:
            value = find(path)
        except (AttributeError, KeyError):
            problems.append(f"{path} is gone")
            continue
        if parameters:
            problems += [f"{path}: {p}" for p in broken_calls(parameters, parameters_of(value))]
    assert sorted(problems) == CORRECTED.get(release.stem, [])


@pytest.mark.parametrize(
    ("new", "breaks"),
    [
        (["x", "axis=0", ":name=None"], False),
        (["x", "axis=0", "name=None", "more=1"], False),
        (["input", "axis=0", ":name=None"], True),
        (["x", "more=1", "axis=0", ":name=None"], True),
        (["x", "axis=1", ":name=None"], True),
        (["x", "axis=0"], True),
        (["x", "axis=0", ":name=None", ":more"], True),
    ],
)
def test_the_comparison_finds_each_kind_of_break(new, breaks):
    assert bool(list(broken_calls(["x", "axis=0", ":name=None"], new))) is breaks
