"""Each lab fails as given and passes solved."""

import ast
import functools
import os
import pathlib
import re
import runpy
import shutil
import subprocess
import sys

import pytest

import minigraph as mg
from examples.make_labs import GAP, SOLUTIONS, write_labs

ROOT = pathlib.Path(__file__).parents[2]
NAMES = sorted(path.name for path in SOLUTIONS.glob("*.py"))
WHAT_EACH_PRINTS = {
    "1_backward_pass.py": r"After 300 steps, (9[5-9]|100)% of the points",
    "2_scheduler.py": r"early sees \[100.0, 120.0\].*'pay'.*\nlate sees \[120.0\].*Races: \[\]",
    "3_batch_norm.py": r"in inference 0\.00.*\nWithout them: .* 0\.00.*in inference \d\d+\.",
    "4_sparse_adam.py": r"After 300 steps, the loss is 0\.00.*\n20 rows",
    "5_forward_mode.py": r"misfit is \S+e-0[6-9]",
    "6_vmap.py": r"loop: \[\]\nBy vmap:   (.*)\nBy a loop: \1\n.*\nBy vmap:   (.*)\nBy a loop: \2",
    "7_fusion.py": r"= Fused\(.*\n\s+return.*\s+The same bits: True",
    "8_attention.py": r"3 1 4 1 -> 1 4 1 3\n2 7 1 8 -> 8 1 7 2",
}
each_lab = pytest.mark.parametrize("name", NAMES)


def solution(name):
    return (SOLUTIONS / name).read_text("utf-8")


@pytest.fixture(scope="module")
def labs(tmp_path_factory):
    """The folder that a student gets."""
    folder = tmp_path_factory.mktemp("course") / "labs"
    subprocess.run([sys.executable, ROOT / "examples" / "make_labs.py", folder], check=True)
    return folder


@functools.cache
def compiled(cell):
    return compile(cell, "<cell>", "exec")


def run_step(source, step, change=lambda names: None):
    """Run a lab's cells up to the check of `step`, as a student who skips the other checks."""
    names = {"__name__": "lab"}
    for cell in source.split("# %%"):
        is_check = f"@lab.check({step}," in cell
        if is_check:
            change(names)
        elif "@lab.check(" in cell:
            cell = cell.partition("@lab.check(")[0]
        exec(compiled(f"#{cell}"), names)
        if is_check:
            return


def test_every_lab_has_a_solution_and_a_place_on_the_lecturers_page(labs):
    assert sorted(path.name for path in labs.glob("*.py")) == NAMES == list(WHAT_EACH_PRINTS)
    page = (ROOT / "docs" / "teaching.md").read_text("utf-8")
    assert [name for name in NAMES if f"examples/labs/solutions/{name}" not in page] == []


def test_writing_the_labs_again_keeps_a_students_work(tmp_path, capsys):
    (tmp_path / NAMES[0]).write_text("my answers", "utf-8")
    write_labs(tmp_path)
    assert (tmp_path / NAMES[0]).read_text("utf-8") == "my answers"
    assert sorted(path.name for path in tmp_path.iterdir()) == NAMES
    assert f"Kept {tmp_path / NAMES[0]}" in capsys.readouterr().out


def test_for_a_browser_a_lab_begins_by_choosing_the_kernel_and_installing(labs, tmp_path):
    script = ROOT / "examples" / "make_labs.py"
    subprocess.run([sys.executable, script, "--browser", tmp_path], check=True)
    start, found, rest = (
        (tmp_path / NAMES[0]).read_text("utf-8").partition((labs / NAMES[0]).read_text("utf-8"))
    )
    assert found and not rest
    assert "kernelspec: {name: python," in start and "# %%\n# %pip install minigraph\n" in start


@each_lab
def test_a_lab_differs_from_its_solution_only_in_the_gaps(name, labs):
    given = (labs / name).read_text("utf-8")
    assert GAP.sub("", given) == GAP.sub("", solution(name))
    answers = [gap[4].strip() for gap in GAP.finditer(given)]
    assert answers == ["raise NotImplementedError"] * given.count("# ---- Your code ends")
    steps = sorted({gap[3] for gap in GAP.finditer(given)})
    assert steps == re.findall(r"@lab\.check\((\d)", given) == re.findall(r"## Step (\d)", given)
    assert f"Lab(steps={len(steps)})" in given
    assert given.startswith("# %% [markdown]\n")


@each_lab
def test_as_given_a_lab_fails_and_says_what_to_do_even_when_copied_alone(name, labs, tmp_path):
    shutil.copy(labs / name, tmp_path)
    environment = os.environ | {"PYTHONPATH": str(pathlib.Path(mg.__file__).parents[1])}
    run = subprocess.run(
        [sys.executable, name], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert (run.returncode, run.stderr) == (1, "")
    assert set(re.findall(r"^Step \d, .*: (.*)", run.stdout, re.MULTILINE)) == {"to do"}
    line = int(re.search(r"Fill the gap in `\w+`, at line (\d+)", run.stdout)[1])
    assert "step 1 begins" in (labs / name).read_text("utf-8").splitlines()[line - 2]
    assert "Next: do step 1" in run.stdout


@each_lab
def test_solved_a_lab_passes_and_shows_its_point(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(shutil.copy(SOLUTIONS / name, tmp_path), run_name="__main__")
    printed = capsys.readouterr().out
    assert re.search(r"All \d steps pass", printed)
    assert re.search(WHAT_EACH_PRINTS[name], printed), printed


@each_lab
def test_the_pages_and_sections_that_a_lab_names_exist(name):
    prose = " ".join(line[2:] for line in solution(name).splitlines() if line.startswith("# "))
    paths = re.findall(r"`((?:docs|examples|minigraph)/[^`]*)`", prose)
    assert any(path.startswith("docs/") for path in paths)
    assert [path for path in paths if not (ROOT / path).exists()] == []
    for titles, page in re.findall(r'((?:"[^"]+"(?: and)? )+)in `(docs/[^`]*)`', prose):
        headings = re.findall(r"^#+ (.*)", (ROOT / page).read_text("utf-8"), re.MULTILINE)
        assert set(re.findall(r'"([^"]+)"', titles)) <= set(headings), page


@each_lab
def test_a_lab_imports_only_the_public_packages(name):
    nodes = list(ast.walk(ast.parse(solution(name))))
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    modules |= {x.name for node in nodes if isinstance(node, ast.Import) for x in node.names}
    assert modules <= {"random", "numpy", "minigraph", "minigraph.testing"}


def functions_with_gaps():
    for name in NAMES:
        source = solution(name)
        for gap in GAP.finditer(source):
            kind, function = re.findall(r"^(def|class) (\w+)", source[: gap.start()], re.M)[-1]
            if kind == "def":
                yield name, int(gap[3]), function


@pytest.mark.parametrize(("name", "step", "function"), list(functions_with_gaps()))
def test_no_constant_passes_a_check_not_even_the_first_right_answer(name, step, function, capsys):
    def freeze(names):
        right, answers = names[function], []

        def constant(*arguments, **keywords):
            answers[:] = answers or [right(*arguments, **keywords)]
            return answers[0]

        names[function] = constant

    run_step(solution(name), step, freeze)
    assert re.search(rf"Step {step}, .*: (not right yet|an error)", capsys.readouterr().out)


def cases(file):
    _, *lines = pathlib.Path(__file__).with_name(file).read_text("utf-8").splitlines()
    return pytest.mark.parametrize("case", lines, ids=lambda line: line[:40])


def try_answer(case, capsys):
    """Return what the check prints once the answer is changed, and the rest of the case."""
    name, step = NAMES[int(case[0]) - 1], case[2]
    old, new, *rest = case[4:].replace("\\n", "\n").split(" | ")

    def change(gap):
        return gap[0].replace(old, new) if gap[3] == step else gap[0]

    source = GAP.sub(change, solution(name))
    assert source != solution(name)
    run_step(source, step)
    return " ".join(capsys.readouterr().out.split()), rest


@cases("lab_mistakes.txt")
def test_a_likely_mistake_gets_its_own_hint(case, capsys):
    printed, (hint,) = try_answer(case, capsys)
    assert hint in printed and not printed.endswith("passed")


@cases("lab_alternatives.txt")
def test_another_right_answer_passes(case, capsys):
    assert try_answer(case, capsys)[0].endswith(": passed")
