"""What a class runs in a browser. `run.mjs` runs this inside Pyodide, on the installed wheel."""

import contextlib
import io
import pathlib
import re
import runpy
import sys
import time
import warnings

import numpy as np

import minigraph as mg

PROJECT = pathlib.Path(__file__).parents[2]
# A block of Python, and the block right after it that shows what it prints, if there is one.
CODE = re.compile(r"^```python\n(.*?)^```(?:\s*^```output\n(.*?)^```)?", re.DOTALL | re.MULTILINE)


def run_page(page):
    blocks, names = list(CODE.finditer(page.read_text("utf-8"))), {"__name__": "page"}
    assert blocks, f"{page.name} has no code"
    for block in blocks:
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(compile(block[1], f"<a block of {page.name}>", "exec"), names)
        assert block[2] in (None, printed.getvalue()), printed.getvalue()


def run_lab(solution):
    with contextlib.redirect_stdout(io.StringIO()) as printed, contextlib.suppress(SystemExit):
        runpy.run_path(str(solution), run_name="__main__")
    assert re.search(r"All \d steps pass", printed.getvalue()), printed.getvalue()


assert sys.platform == "emscripten", "this is not Pyodide; run `make browser-check`"
assert "site-packages" in pathlib.Path(mg.__file__).parts, f"{mg.__file__} is no installed copy"
print(f"minigraph {mg.__version__}, NumPy {np.__version__}, Python {sys.version.split()[0]}")
warnings.simplefilter("error")

solutions = sorted(PROJECT.glob("examples/labs/solutions/*.py"))
assert solutions, "there are no labs"
for path in [PROJECT / "README.md", PROJECT / "docs" / "first-model.md", *solutions]:
    start = time.perf_counter()
    with mg.Graph().as_default():
        (run_lab if path in solutions else run_page)(path)
    print(f"{path.relative_to(PROJECT)} works in Pyodide ({time.perf_counter() - start:.1f} s)")
