"""Every call that fits TensorFlow 1.15's signature fits ours, apart from `differences.tsv`."""

import pathlib
import re

import pytest

from tests.compat.signatures.describe import describe
from tests.compat.signatures.names import callables


def rows(name):
    lines = pathlib.Path(__file__).with_name(name).read_text("utf-8").splitlines()
    return [line.split("\t") for line in lines if not line.startswith("#")]


def differences(theirs, ours):
    """Yield `(parameter, how)`. Further parameters of ours are fine, if they are optional."""

    def parse(parameters):
        triples = (parameter.partition("=") for parameter in parameters)
        return {name: default if sign else None for name, sign, default in triples}

    theirs, ours = parse(theirs), parse(ours)
    places = [name for name in ours if name[0] not in ":*"]
    keywords = {name.lstrip(":"): default for name, default in ours.items() if name[0] != "*"}
    matched = set()
    for place, (name, default) in enumerate(theirs.items()):
        word = name.lstrip(":*")
        if name[0] == "*":
            # What these stand for cannot be seen, and may be any of ours.
            matched.update(places[place:] if name[1] != "*" else ())
            continue
        if name[0] != ":":
            in_place = places[place] if place < len(places) else None
            # Another word in its place will do, if the word itself is a further spelling of that.
            is_respelled = in_place and in_place not in theirs and f":{word}" in ours
            if word in keywords and in_place != word and not is_respelled:
                yield word, "place"
            word = in_place if is_respelled else word
        matched.add(word)
        if word not in keywords:
            yield word, "missing"
        elif default is not None and keywords[word] != default:
            yield name.lstrip(":"), "default"
    for word, default in keywords.items():
        if default is None and word not in matched:
            yield word, "required"


@pytest.fixture(scope="module")
def found():
    ours, found = callables(), []
    for path, *parameters in rows("tensorflow.tsv"):
        pairs = differences(" ".join(parameters).split(), describe(*ours[path]) or [])
        found += [f"{path}({word}) {how}" for word, how in pairs]
    return found


def patterns():
    return [rf"tf\.({path})\(({word})\) ({how})" for path, word, how, _ in rows("differences.tsv")]


def test_every_difference_is_listed_with_its_reason(found):
    listed = re.compile("|".join(patterns()))
    assert len(rows("tensorflow.tsv")) > 1000
    assert [each for each in found if not listed.fullmatch(each)] == []


def test_every_listed_difference_still_exists(found):
    assert [p for p in patterns() if not any(re.fullmatch(p, each) for each in found)] == []


@pytest.mark.parametrize(
    ("ours", "expected"),
    [
        ("x axis=0 name=None more=1", []),
        ("input axis=0 name=None :x=None", []),
        ("input axis=0 name=None", [("x", "missing"), ("input", "required")]),
        ("x name=None axis=0", [("axis", "place"), ("name", "place")]),
        ("x axis=0 :name=None", [("name", "place")]),
        ("x axis=1 name=None", [("axis", "default")]),
        ("x axis name=None", [("axis", "default")]),
        ("x axis=0 **kwargs", [("name", "missing")]),
        ("x axis=0 name=None :more", [("more", "required")]),
    ],
)
def test_the_comparison_finds_each_kind_of_difference(ours, expected):
    assert list(differences(["x", "axis=0", "name=None"], ours.split())) == expected
