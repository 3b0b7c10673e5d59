"""The examples in the docstrings run, after `import minigraph as mg`, and print what they show."""

import doctest
import importlib
import pathlib

import pytest

import minigraph as mg

ROOT = pathlib.Path(mg.__file__).parents[1]
MODULES = [
    importlib.import_module(".".join(file.relative_to(ROOT).with_suffix("").parts))
    for file in sorted((ROOT / "minigraph").rglob("*.py"))
    if ">>> " in file.read_text("utf-8")
]
EXAMPLES = [
    test for module in MODULES for test in doctest.DocTestFinder().find(module) if test.examples
]


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)
def test_an_example_prints_what_it_shows(example):
    example.globs = {"mg": mg}
    with mg.Graph().as_default():
        assert doctest.DocTestRunner().run(example).failed == 0


def test_no_example_is_overlooked():
    written = sum(pathlib.Path(m.__file__).read_text("utf-8").count(">>> ") for m in MODULES)
    assert written == sum(len(test.examples) for test in EXAMPLES) > 30
