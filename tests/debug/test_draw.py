import shutil
import struct
import sys
from xml.etree import ElementTree

import networkx
import pytest

import minigraph as mg
from examples import inception
from minigraph import debug

needs_dot = pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz's program dot")


def texts(picture):
    return [node.text for node in ElementTree.fromstring(picture.svg()).findall(".//{*}text")]


def boxes(picture):
    return picture.source.count("fillcolor=")


def size_as_png(picture, folder):
    picture.save(folder / "graph.png")
    return struct.unpack(">II", (folder / "graph.png").read_bytes()[16:24])


@needs_dot
def test_the_demos_step_shows_its_layers_on_one_screen(demo, tmp_path):
    picture = debug.draw(demo.loss)
    shown = texts(picture)
    assert "batch_normalization_1 (9 ops, 4 variables, 2 updates)" in [
        " ".join(text.split()) for text in shown
    ]
    assert "\N{MULTIPLICATION SIGN}".join(["?", "4", "4", "32"]) in map(str.strip, shown)
    assert picture.source.count("style=dashed") == 3
    width, height = size_as_png(picture, tmp_path)
    assert width <= 1920 and height <= 1080


@needs_dot
def test_inception_folds_into_its_blocks(tmp_path):
    images, labels = (
        mg.placeholder(mg.float32, [None, 299, 299, 3]),
        mg.placeholder(mg.int64, [None]),
    )
    fetches = inception.make_training_step()(images, labels)
    picture = debug.draw(fetches)
    assert "block_17_3" in picture.source
    assert boxes(picture) < 26
    assert size_as_png(picture, tmp_path)[1] <= 1080
    assert debug.lint(fetches) == []


def test_depth_and_expand_choose_what_is_folded(demo):
    assert "conv2d" not in debug.draw(demo.loss, depth=1).source
    opened = debug.draw(demo.loss, expand=["model/batch_normalization"]).source
    assert opened.count("update_mean") == 1
    with pytest.raises(ValueError, match="no name scope 'modle'"):
        debug.draw(demo.loss, expand="modle")


def test_a_function_is_drawn_with_its_variables_and_needs_arguments_only_once(traced):
    function, arguments = traced
    source = debug.draw(function, *arguments).source
    assert "4 variables, 2 updates" in source
    assert debug.draw(function).source == source


def test_findings_are_marked():
    v, x = mg.Variable(1.0), mg.placeholder(mg.float32, [None, 2])
    assert "race" in debug.draw([v + 1, v.assign(2.0)]).source
    branch = mg.cond(mg.constant(True), lambda: v + v.assign(2.0) * v, lambda: 0.0)
    assert "race" in debug.draw(branch).source
    assert "race" not in debug.draw(v.assign(v + 1)).source
    loss = mg.reduce_sum(mg.layers.batch_normalization(x, training=True))
    gamma = mg.trainable_variables()[1]
    source = debug.draw(gamma.assign_sub(mg.gradients(loss, gamma)[0]), depth=2).source
    assert "missed-update" in source
    assert "never runs" in source


@needs_dot
@pytest.mark.parametrize(
    "name",
    [
        'a"b',
        "a\\",
        '\\"',
        "\\N\\l\\G",
        "<b>x<b>",
        "<<i>>",
        "{a|b}",
        "&lt;&#65;",
        "a:b",
        "é",
        "node",
    ],
)
def test_any_name_stays_plain_text(name):
    with mg.name_scope(name):
        y = mg.tanh(mg.placeholder(mg.float32, name=name))
    shown = texts(debug.draw(y))
    assert name in shown
    assert f"{name} (Placeholder)" in [" ".join(text.split()) for text in shown]


@needs_dot
def test_control_characters_are_spelled_out():
    assert texts(debug.draw(mg.no_op("a\n\0b")))[1].startswith("a\\n\\x00b")


@needs_dot
def test_a_picture_shows_in_a_notebook_and_saves_in_three_formats(tmp_path):
    picture = debug.draw(mg.constant(1) + 1)
    assert "<svg" in picture._repr_svg_()
    for suffix, mark in [("svg", b"<svg"), ("png", b"PNG"), ("dot", b"digraph")]:
        picture.save(tmp_path / f"graph.{suffix}")
        assert mark in (tmp_path / f"graph.{suffix}").read_bytes()
    with pytest.raises(ValueError, match="must end in"):
        picture.save(tmp_path / "graph.gif")


def test_without_graphviz_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "graphviz", None)
    with pytest.raises(ImportError, match="viz"):
        debug.draw(mg.constant(1))


def test_to_networkx_has_the_needed_ops_and_both_kinds_of_edge():
    x, first = mg.placeholder(mg.float32, [2, 3]), mg.no_op()
    with mg.control_dependencies([first]):
        y = mg.tanh(x, "y")
    mg.exp(x)
    digraph = debug.to_networkx("y:0")
    assert set(digraph) == {x.op, first, y.op}
    assert digraph.nodes[y.op] == {"name": "y", "type": "Tanh"}
    assert digraph[first][y.op]["control"]
    assert digraph[x.op][y.op] == {"control": False, "shape": "2\N{MULTIPLICATION SIGN}3"}


def test_to_networkx_takes_a_function(traced):
    digraph = debug.to_networkx(traced[0], *traced[1])
    assert networkx.is_directed_acyclic_graph(digraph)
    assert "model/dense/kernel" in dict(digraph.nodes(data="name")).values()
