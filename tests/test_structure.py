"""The design's rules about the source itself."""

import ast
import os
import pathlib
import shutil
import subprocess
import sys

import networkx
import pytest

import minigraph

PACKAGE = pathlib.Path(minigraph.__file__).parent
WRITTEN_ONCE = ["ops", "variables", "transforms", "layers", "train", "losses.py", "metrics.py"]
WRITTEN_ONCE += ["compat/slim"]
MODE_NAMES = {"executing_eagerly", "eager_mode", "graph_mode", "EagerMode", "EagerTensor"}
MODE_NAMES |= {"GraphMode", "GraphTensor", "Graph", "Operation", "Session", "EagerStore"}
# An eager tensor's `graph` is None, so to read it is to learn the mode. These functions may.
READS_OF_A_GRAPH = {
    # These have a branch, a loop's body, a session or a batch of `vmap` in hand.
    "inside: block.graph",
    "_end_blocks: blocks[0].graph",
    "_find: hasattr(sess, 'graph')",
    "_find: sess.graph",
    "mode: session.graph",
    "_guard: self._pred.graph",
    "owns: x.graph",
    # These pass it on, or go through it to its store.
    "_create: self._handle.graph",
    "__init__: parts[0].graph",
    "_set_trainable: updates[0].graph",
    # These do tell the modes apart, but change no number.
    "unbroadcast: grad.graph",  # It skips an op that would do nothing.
    "__getstate__: x.graph",  # A copy of a layer leaves out the losses of a trace.
}


def sources(*parts):
    paths = [PACKAGE / part for part in parts]
    return [file for path in paths for file in ([path] if path.suffix else path.rglob("*.py"))]


def without_types(source):
    """Parse it, but leave out what only a type checker reads."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        vars(node).update({key: None for key in ("annotation", "returns") if key in vars(node)})
        if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
            node.body = []
    return tree


def names_in(source):
    for node in ast.walk(without_types(source)):
        for field in ("id", "attr", "name"):
            yield getattr(node, field, None)


def reads_of_a_graph(node, function="<module>"):
    """Yield `function: expression` for each read of an attribute `graph`, however it is used."""
    match node:
        case ast.FunctionDef(name=name):
            function = name
        case ast.Attribute(attr="graph", ctx=ast.Load()):
            yield f"{function}: {ast.unparse(node)}"
        case ast.Call(func=ast.Name("getattr" | "hasattr"), args=[_, ast.Constant("graph"), *_]):
            yield f"{function}: {ast.unparse(node)}"
    for child in ast.iter_child_nodes(node):
        yield from reads_of_a_graph(child, function)


@pytest.mark.parametrize("part", WRITTEN_ONCE)
def test_ops_layers_and_optimizers_never_ask_for_the_mode(part):
    files = sources(part)
    assert files
    for file in files:
        assert not MODE_NAMES.intersection(names_in(file.read_text("utf-8"))), file


def test_the_search_for_mode_questions_would_find_one():
    assert MODE_NAMES.intersection(names_in("if mg.executing_eagerly(): pass"))


def test_ops_layers_and_optimizers_do_not_tell_the_mode_from_a_tensors_graph():
    trees = [ast.parse(file.read_text("utf-8")) for file in sources(*WRITTEN_ONCE)]
    assert {read for tree in trees for read in reads_of_a_graph(tree)} == READS_OF_A_GRAPH


@pytest.mark.parametrize(
    "line",
    [
        "if inputs.graph is None: pass",
        "return 1 if inputs.graph else 2",
        "graph = inputs.graph",
        "is_eager = not getattr(inputs, 'graph', None)",
    ],
)
def test_the_search_for_reads_of_a_graph_would_find_one(line):
    (read,) = reads_of_a_graph(ast.parse(f"def call(self, inputs):\n    {line}"))
    assert read.startswith("call: ") and read not in READS_OF_A_GRAPH


def test_no_module_imports_an_underscored_name():
    for file in sources(""):
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom):
                assert not [alias for alias in node.names if alias.name.startswith("_")], file


def test_no_modules_import_each_other_in_a_circle_as_they_load():
    def name_of(file):
        return ".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(
            ".__init__"
        )

    files, imports = {name_of(file): file for file in sources("")}, networkx.DiGraph()
    del files["minigraph"]  # It gathers the others, and a few of the last ones use it as users do.
    for name, file in files.items():
        for node in ast.parse(file.read_text("utf-8")).body:
            for alias in node.names if isinstance(node, ast.ImportFrom) else ():
                module = f"{node.module}.{alias.name}"
                imports.add_edge(name, module if module in files else node.module)
    assert imports.has_edge("minigraph.core.op", "minigraph.core.dispatch")
    imports.remove_edge("minigraph.core.tensor", "minigraph.core")  # Its methods look there later.
    assert list(networkx.simple_cycles(imports)) == []


TRAINING = """
import sys, numpy as np, minigraph as mg
from minigraph.eager import replay
from minigraph.graph import warming

warming.RUNS = replay.RUNS = 0  # Plans are hot at once, as in a long run.
warming.SECONDS = replay.SECONDS = -np.inf

def step():
    model = mg.layers.Sequential([mg.layers.Dense(3), mg.layers.BatchNormalization()])
    return mg.train.AdamOptimizer().minimize(lambda: model(np.ones((4, 2)), training=True).sum())

with mg.eager_mode():
    step()
with mg.Session() as session:
    train = step()
    session.run(mg.global_variables_initializer())
    session.run(train)
for name, module in list(sys.modules.items()):
    if name.startswith("minigraph"):
        print(module.__file__)
"""
LEAVES = """
    compat debug export distribute summary testing data tracing train/checkpoints
    backends/compiled backends/cuda
"""


def test_a_model_trains_with_the_leaves_deleted_and_loads_at_most_22000_lines(tmp_path):
    shutil.copytree(PACKAGE, tmp_path / "minigraph", ignore=shutil.ignore_patterns("__pycache__"))
    for leaf in LEAVES.split():
        shutil.rmtree(tmp_path / "minigraph" / leaf)
    environment = os.environ | {"PYTHONPATH": "", "MINIGRAPH_BACKEND": "numpy"}
    command = [sys.executable, "-c", TRAINING]
    output = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)
    files = [pathlib.Path(line).resolve() for line in output.splitlines()]
    assert files and all(file.is_relative_to(tmp_path.resolve()) for file in files)
    assert sum(file.read_text("utf-8").count("\n") for file in files) <= 22_000


def test_the_table_of_all_ops_lacks_none():
    program = (
        "import pkgutil, minigraph.ops as ops; from minigraph.graph.all_ops import ALL_OPS;"
        "before = set(ALL_OPS);"
        "[__import__(f'minigraph.ops.{m.name}') for m in pkgutil.iter_modules(ops.__path__)];"
        "print(set(ALL_OPS) - before)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"


def test_a_plain_run_imports_nothing_but_numpy():
    program = (
        "import sys, minigraph as mg; mg.Session().run(mg.constant(1) + 1);"
        "print({'networkx', 'numba', 'graphviz', 'unittest'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"
