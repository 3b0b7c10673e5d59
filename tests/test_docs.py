"""The code in the README and the docs runs, and their links and the README's figures hold."""

import pathlib
import re

import pytest

import minigraph as mg

ROOT = pathlib.Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
CODE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


def text_of(page):
    return page.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "page", [p for p in PAGES if CODE.search(text_of(p))], ids=lambda p: p.name
)
def test_a_pages_code_runs_from_top_to_bottom(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, namespace = text_of(page), {"__name__": "page"}
    with mg.Graph().as_default():
        for block in CODE.finditer(text):
            blank_lines = "\n" * text.count("\n", 0, block.start(1))  # For true line numbers.
            exec(compile(blank_lines + block[1], str(page), "exec"), namespace)
    assert not mg.executing_eagerly()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", text_of(page), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_gives_the_cores_size_to_within_a_twentieth():
    files = [
        f for part in ("core", "eager", "graph") for f in (ROOT / "minigraph" / part).rglob("*.py")
    ]
    lines = sum(len(text_of(file).splitlines()) for file in files)
    claimed = re.search(r"about ([\d,]+) lines", text_of(ROOT / "README.md"))[1]
    assert int(claimed.replace(",", "")) == pytest.approx(lines, rel=0.05)
