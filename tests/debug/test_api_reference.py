import inspect
import pathlib
import re
import subprocess
import sys

import minigraph as mg
from minigraph import debug, extend, testing

GENERATOR = pathlib.Path(__file__).parents[2] / "docs" / "make_api.py"


def test_the_generator_covers_the_public_names_with_their_docstrings(tmp_path):
    subprocess.run([sys.executable, GENERATOR, tmp_path / "api.md"], check=True)
    page = (tmp_path / "api.md").read_text("utf-8")
    _, *parts = re.split(r"^## `(.*)`$", page, flags=re.MULTILINE)
    sections = dict(zip(parts[::2], parts[1::2], strict=True))
    for module in (mg, mg.layers, mg.nn, mg.slim, mg.train, debug, extend, testing):
        for name, value in vars(module).items():
            is_ours = getattr(value, "__module__", "").startswith("minigraph")
            if is_ours and callable(value) and not name.startswith("_"):
                assert f"### `{name}`" in sections[module.__name__]
    assert inspect.getdoc(debug.lint) in page
    assert "- `run(fetches, feed_dict=None" in page
    assert " at 0x" not in page
