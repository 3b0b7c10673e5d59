"""Write the labs for students: `python examples/make_labs.py [folder]`.

A lab is its solution with the gaps emptied, so only the solutions are kept in the repository.
"""

import argparse
import pathlib
import re

LABS = pathlib.Path(__file__).with_name("labs")
SOLUTIONS = LABS / "solutions"
GAP = re.compile(
    r"^( +)(# ---- Your code for step (\d) begins\.\n)(.*?)^(\1# ---- Your code ends\.\n)",
    re.DOTALL | re.MULTILINE,
)
# From this, Jupytext takes the name of JupyterLite's kernel, and makes a first cell of the command.
FOR_A_BROWSER = """\
# ---
# jupyter:
#   kernelspec: {name: python, display_name: Python (Pyodide), language: python}
# ---

# %%
# %pip install minigraph

"""


def with_empty_gaps(solution: str) -> str:
    return GAP.sub(r"\1\2\1raise NotImplementedError\n\5", solution)


def write_labs(folder: pathlib.Path, start: str = "") -> None:
    """Write each lab that `folder` lacks. One that is there may hold a student's work."""
    folder.mkdir(parents=True, exist_ok=True)
    for solution in sorted(SOLUTIONS.glob("*.py")):
        lab = folder / solution.name
        if lab.exists():
            print(f"Kept {lab}; delete it to start again")
        else:
            lab.write_text(start + with_empty_gaps(solution.read_text("utf-8")), "utf-8")
            print(f"Wrote {lab}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Write the labs, with their gaps empty.")
    parser.add_argument("folder", nargs="?", type=pathlib.Path, default=LABS)
    parser.add_argument("--browser", action="store_true", help="for JupyterLite")
    arguments = parser.parse_args()
    write_labs(arguments.folder, FOR_A_BROWSER if arguments.browser else "")
