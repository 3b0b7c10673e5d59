"""`docs/api.md` is what `docs/make_api.py` writes, and that has every public name once."""

import collections
import operator
import pathlib
import re
import sys

import pytest

import minigraph as mg
from docs import make_api

PAGE = pathlib.Path(make_api.__file__).with_name("api.md")


def section_of(page, name):
    return re.findall(r"^## (.*)", page[: page.index(f"- [`{name}`]")], re.MULTILINE)[-1]


def test_the_page_is_not_stale():
    written, fresh = PAGE.read_text("utf-8").splitlines(), make_api.reference().splitlines()
    if written != fresh:
        changed = "\n".join(sorted({*written} ^ {*fresh})[:6])
        pytest.fail(f"docs/api.md is stale; run `python docs/make_api.py`\n{changed}", False)


def test_each_public_name_is_on_exactly_one_line():
    counts = collections.Counter()
    for line in make_api.reference().splitlines():
        if first := re.match(r"- \[?`([\w.]+)`", line):
            aliases = re.search(r"Also ((`[\w.]+`(, )?)+)\.$", line)
            counts.update([first[1], *re.findall(r"[\w.]+", aliases[1] if aliases else "")])
    expected = [
        f"{title}.{name}".removeprefix("minigraph.")
        for title, module in make_api.namespaces().items()
        for name in make_api.public_names(module)
    ]
    assert {"tanh", "nn.relu", "train.Saver", "debug.lint", "extend.define_op"} < {*expected}
    assert counts == dict.fromkeys(expected, 1)


def test_classes_list_their_methods_but_not_the_stand_ins_that_give_hints():
    page = make_api.reference()
    assert "  - `run(fetches, feed_dict=None" in page
    assert "`zero_grad" not in page
    assert " at 0x" not in page


def test_internal_members_exist_and_are_left_out():
    entries = re.split(r"^- ", make_api.reference(), flags=re.MULTILINE)
    for path, names in make_api.INTERNAL.items():
        cls = operator.attrgetter(path)(mg)
        (entry,) = [entry for entry in entries if entry.startswith(f"[`{path}`]")]
        shown = re.findall(r"(?:^  - |`, )`(\w+)", entry, re.MULTILINE)
        assert [name for name in names.split() if name in shown or not hasattr(cls, name)] == []


@pytest.mark.parametrize(
    ("module", "section"),
    [
        ("ops.unary", "Arithmetic"),
        ("ops.new_family", "Other ops"),
        ("train.checkpoints.new_format", "Saving and exporting"),
        ("audio.spectra", "Audio"),
    ],
)
def test_a_new_name_finds_a_section_by_its_module(module, section, monkeypatch):
    def novelty():
        """Do something new."""

    novelty.__module__ = f"minigraph.{module}"
    monkeypatch.setattr(mg, "novelty", novelty, raising=False)
    monkeypatch.setattr(mg, "__all__", [*mg.__all__, "novelty"])
    monkeypatch.setitem(sys.modules, novelty.__module__, mg.nest)  # Some file to link to.
    assert section_of(make_api.reference(), "novelty") == section
