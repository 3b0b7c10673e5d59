"""Loops and conds opened in a picture, and the colours."""

import pytest

import minigraph as mg
from docs.images.make_images import PICTURES
from minigraph import debug
from minigraph.debug.picture import FILLS
from tests.debug.reading import Seen, needs_dot

pytestmark = needs_dot


def nested(x):
    def body(y):
        with mg.name_scope("part"):
            z = mg.sin(mg.cos(y))
        return mg.cond(z > 0, lambda: y * x, lambda: mg.exp(y))

    return mg.while_loop(lambda y: y < 9, body, [x])


@pytest.fixture
def x():
    return mg.placeholder(mg.float32, [], "x")


def test_a_small_graphs_bodies_are_open_and_wired(x):
    seen = Seen(debug.draw(nested(x)))
    assert (seen.frames["if true"], seen.frames["if false"]) == ({"Multiply"}, {"Exp"})
    assert seen.frames["body"] == {"Cos", "Sin", "Greater", "Multiply", "Exp", "Cond"}
    assert seen.edges > {
        ("x (Placeholder)", "loop variable 0", "start"),
        ("x (Placeholder)", "Multiply", ""),
        ("loop variable 0", "Less", ""),
        ("Less", "While", "go on?"),
        ("Greater", "Cond", "which?"),
        ("Exp", "Cond", "if false"),
        ("Cond", "loop variable 0", "next turn"),
        ("loop variable 0", "While", "end"),
    }


@pytest.mark.parametrize(
    ("options", "frames"),
    [
        ({"depth": 1}, ""),
        ({"depth": 2}, "while"),
        ({"depth": 3}, "while,condition,body"),
        ({"depth": 9}, "while,condition,body,part,cond,if true,if false"),
        ({"depth": 1, "expand": "while"}, "while,condition,body"),
        ({"depth": 1, "expand": "while/While"}, "while,condition,body"),
        ({"depth": 1, "expand": "while/part"}, "while,condition,body,part"),
        ({"depth": 1, "expand": "while/cond"}, "while,condition,body,cond,if true,if false"),
    ],
)
def test_depth_and_expand_open_bodies_too(x, options, frames):
    assert set(Seen(debug.draw(nested(x), **options)).frames) == set(frames.split(",")) - {""}


def test_a_functions_body_opens_and_shows_its_variables():
    with mg.eager_mode():
        w = mg.Variable(2.0, name="w")
        step = mg.function(lambda x: mg.while_loop(lambda y: y < 9, lambda y: y * w, [x]))
        assert ("w", "Multiply", "") in Seen(debug.draw(step, mg.constant(1.0))).edges


def test_a_finding_is_marked_on_the_op_inside_an_open_body():
    v = mg.Variable(1.0)
    seen = Seen(debug.draw(mg.cond(mg.constant(True), lambda: v + v.assign(2.0) * v, lambda: 0.0)))
    assert (seen["Assign"], seen["Cond"]) == ("race", "")


def test_just_the_backward_pass_is_orange_also_in_a_loop(x):
    y = nested(x)
    forward = Seen(debug.draw(y))
    both = Seen(debug.draw(mg.gradients(y, x), depth=9))
    assert forward.filled(FILLS["backward pass"]) == []
    assert set(both.filled(FILLS["backward pass"])) == both.frames["gradients"]
    assert len(both.filled(FILLS["op"])) >= len(forward.filled(FILLS["op"]))
    assert any(label == "saved" for *_, label in both.edges)


def test_a_huge_picture_comes_with_a_warning(x):
    with pytest.warns(UserWarning, match="501 boxes may take minutes"):
        debug.draw(sum([x] * 500))


@pytest.mark.parametrize("name", PICTURES)
def test_the_manuals_pictures_can_be_made(name):
    assert len(Seen(PICTURES[name]()).boxes) > 5
