"""The code in the docs runs, and their links, the files they name and the README's figures hold."""

import configparser
import pathlib
import pkgutil
import re

import pytest

import minigraph as mg

ROOT = pathlib.Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md"]
PAGES += sorted((ROOT / "docs").glob("*.md"))
# A block of Python, and the block right after it that shows what it prints, if there is one.
CODE = re.compile(r"^```python\n(.*?)^```(?:\s*^```output\n(.*?)^```)?", re.DOTALL | re.MULTILINE)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def text_of(page):
    return page.read_text(encoding="utf-8")


def without_blocks(page):
    return re.sub(r"^```.*?^```", "", text_of(page), flags=re.DOTALL | re.MULTILINE)


def links_of(page):
    """Return each link within the project, as a path and the heading after its `#`."""
    prose = re.sub(r"`[^`\n]*`", "", without_blocks(page))
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose)
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in links]


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", without_blocks(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page", [p for p in PAGES if CODE.search(text_of(p))], ids=lambda p: p.name
)
def test_a_pages_code_runs_and_prints_what_the_page_shows(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    text, namespace = text_of(page), {"__name__": "page"}
    with mg.Graph().as_default():
        for block in CODE.finditer(text):
            blank_lines = "\n" * text.count("\n", 0, block.start(1))  # For true line numbers.
            exec(compile(blank_lines + block[1], str(page), "exec"), namespace)
            printed = capsys.readouterr().out
            assert block[2] is None or printed == block[2]
    assert not mg.executing_eagerly()


@each_page
def test_a_pages_links_lead_to_files_and_headings(page):
    assert [path for path, _ in links_of(page) if not path.exists()] == []
    sections = [(path, anchor) for path, anchor in links_of(page) if anchor]
    assert [
        (path.name, anchor) for path, anchor in sections if anchor not in anchors_of(path)
    ] == []


@each_page
def test_the_files_that_a_page_names_exist(page):
    folders = "minigraph|examples|tests|benchmarks|docs|core|eager|graph|ops|autodiff|backends"
    named = re.findall(rf"`(?:\S*python )?((?:{folders})/[\w./-]*)[` ]", without_blocks(page))
    homes = (ROOT, ROOT / "minigraph")
    assert [name for name in named if not any((home / name).exists() for home in homes)] == []


def test_the_readme_links_to_every_page():
    assert {*PAGES[1:]} - {path for path, _ in links_of(ROOT / "README.md")} == set()


def test_the_reading_order_names_what_its_files_define():
    page = text_of(ROOT / "docs" / "reading-the-source.md")
    rows = re.findall(r"^\| \d+ \| \[`(.*?)`\]\S* \| (.*?) \|", page, re.MULTILINE)
    assert len(rows) == 12
    for file, names in rows:
        module = "minigraph." + file.removesuffix(".py").replace("/", ".")
        for name in re.findall(r"`(.*?)`", names):
            assert pkgutil.resolve_name(f"{module}:{name}")


def test_the_table_of_packages_has_the_rows_that_imports_must_keep_to():
    config = configparser.ConfigParser()
    config.read(ROOT / "setup.cfg", encoding="utf-8")
    contract = config["importlinter:contract:rows"]["layers"].strip().splitlines()
    section = text_of(ROOT / "docs" / "architecture.md").split("## Packages")[1].split("\n## ")[0]
    cells = re.findall(r"^\| (`.*?) \|", section, re.MULTILINE)
    rows = [row for cell in cells for row in cell.split(", then ")]
    documented = [set(re.findall(r"`(\w+)(?:/|\.py)`", row)) for row in rows]
    assert documented == [set(row.split(" | ")) for row in reversed(contract)]


def test_the_readme_gives_the_cores_size_to_within_a_twentieth():
    files = [
        f for part in ("core", "eager", "graph") for f in (ROOT / "minigraph" / part).rglob("*.py")
    ]
    lines = sum(len(text_of(file).splitlines()) for file in files)
    claimed = re.search(r"about ([\d,]+) lines", text_of(ROOT / "README.md"))[1]
    assert int(claimed.replace(",", "")) == pytest.approx(lines, rel=0.05)
