"""The design's rules about the source itself."""

import ast
import pathlib
import subprocess
import sys

import networkx
import pytest

import minigraph

PACKAGE = pathlib.Path(minigraph.__file__).parent
WRITTEN_ONCE = ["ops", "autodiff", "variables", "layers", "train", "slim", "losses.py"]
WRITTEN_ONCE += ["batching", "transforms"]
MODE_NAMES = {"executing_eagerly", "eager_mode", "graph_mode", "EagerMode", "EagerTensor"}
MODE_NAMES |= {"GraphMode", "GraphTensor", "Graph", "Operation", "Session", "EagerStore"}


def sources(*parts):
    paths = [PACKAGE / part for part in parts]
    return [file for path in paths for file in ([path] if path.suffix else path.rglob("*.py"))]


def names_in(source):
    for node in ast.walk(ast.parse(source)):
        for field in ("id", "attr", "name"):
            yield getattr(node, field, None)


@pytest.mark.parametrize("part", WRITTEN_ONCE)
def test_ops_layers_and_optimizers_never_ask_for_the_mode(part):
    files = sources(part)
    assert files
    for file in files:
        assert not MODE_NAMES.intersection(names_in(file.read_text("utf-8"))), file


def test_the_search_for_mode_questions_would_find_one():
    assert MODE_NAMES.intersection(names_in("if mg.executing_eagerly(): pass"))


def test_no_module_imports_an_underscored_name():
    for file in sources(""):
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom):
                assert not [alias for alias in node.names if alias.name.startswith("_")], file


def test_no_modules_import_each_other_in_a_circle_not_even_for_types():
    def name_of(file):
        return ".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(
            ".__init__"
        )

    files, imports = {name_of(file): file for file in sources("")}, networkx.DiGraph()
    del files["minigraph"]  # It gathers the others, and a few of the last ones use it as users do.
    for name, file in files.items():
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            for alias in node.names if isinstance(node, ast.ImportFrom) else ():
                module = f"{node.module}.{alias.name}"
                imports.add_edge(name, module if module in files else node.module)
    assert imports.has_edge("minigraph.core.dispatch", "minigraph.core.op")
    imports.remove_edge("minigraph.core.devices", "minigraph.backends.cuda")  # See `setup.cfg`.
    assert list(networkx.simple_cycles(imports)) == []


def test_a_plain_run_imports_nothing_but_numpy():
    program = (
        "import sys, minigraph as mg; mg.Session().run(mg.constant(1) + 1);"
        "print({'networkx', 'numba', 'graphviz', 'unittest'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"
