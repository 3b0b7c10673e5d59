"""The recorded cases whose names only `import tensorflow` has."""

import pathlib

import pytest
from harness import assert_same, load_cases, load_expected, run_case

import minigraph
from tests.compat.conftest import tf  # noqa: F401

FOLDER = pathlib.Path(__file__).with_name("spellings")


def parameters():
    for path in sorted(FOLDER.glob("cases/*.py")):
        recorded = load_expected(FOLDER / "expected" / f"{path.stem}.json")
        for case in load_cases(path):
            for mode in case.modes:
                yield pytest.param(case, mode, recorded, id=f"{path.stem}-{case.name}-{mode}")


@pytest.mark.parametrize(("case", "mode", "recorded"), list(parameters()))
def test_matches_tensorflow(tf, case, mode, recorded):  # noqa: F811
    actual = run_case(tf, case, mode, recorded["seed"], minigraph.eager_mode)
    assert_same(actual, recorded["cases"][case.name])
