"""Check a user's programs against an installed copy, with both checkers. See `make wheel-check`.

The programs in `programs/` must run and pass. In `wrong.py`, the marked lines must be reported.
"""

import json
import os
import pathlib
import shutil
import subprocess
import sys
import tempfile

HERE = pathlib.Path(__file__).parent


def output_of(folder, *command):
    # Otherwise pyright's launcher asks PyPI whether there is a newer version.
    environment = os.environ | {"PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"}
    command = [sys.executable, "-I", "-m", *command]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode not in (0, 1) or not done.stdout.strip():
        sys.exit(f"{' '.join(command)} gave no report:\n{done.stdout}{done.stderr}")
    return done.stdout


def mypy(folder):
    """Yield the file, the line and the message of each error."""
    for line in output_of(folder, "mypy", "--strict", "--output=json", ".").splitlines():
        if (found := json.loads(line))["severity"] == "error":
            yield found["file"], found["line"], found["message"]


def pyright(folder):
    """Yield the same, for warnings too."""
    report = output_of(folder, "pyright", "--outputjson", "--pythonpath", sys.executable, ".")
    for found in json.loads(report)["generalDiagnostics"]:
        yield (
            pathlib.Path(found["file"]).name,
            found["range"]["start"]["line"] + 1,
            found["message"],
        )


def main():
    programs = sorted((HERE / "programs").glob("*.py"))
    lines = (HERE / "wrong.py").read_text("utf-8").splitlines()
    wrong = {("wrong.py", n): line for n, line in enumerate(lines, 1) if line.endswith("# wrong")}
    assert programs and wrong
    problems = []
    # In a folder of their own, the checkers cannot find the source in place of the installed copy.
    with tempfile.TemporaryDirectory() as folder:
        for file in [*programs, HERE / "wrong.py"]:
            shutil.copy(file, folder)
        for program in programs:
            command = [sys.executable, "-I", program.name]
            subprocess.run(command, cwd=folder, stdout=subprocess.DEVNULL, check=True)
        for checker in (mypy, pyright):
            found = {(file, line): message for file, line, message in checker(folder)}
            for place in sorted(found.keys() ^ wrong.keys()):
                what = f"refuses it: {found[place]}" if place in found else f"misses {wrong[place]}"
                problems.append(f"{place[0]}:{place[1]}: {checker.__name__} {what}")
    if problems:
        sys.exit("\n".join(problems))
    print(f"mypy and pyright pass {len(programs)} programs, and report {len(wrong)} wrong calls")


if __name__ == "__main__":
    main()
