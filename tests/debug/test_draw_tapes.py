import numpy as np
import pytest

import minigraph as mg
from minigraph import debug
from minigraph.debug.picture import FILLS
from tests.debug.reading import Seen, needs_dot

pytestmark = needs_dot
D = "\N{PARTIAL DIFFERENTIAL}"


@pytest.fixture(autouse=True)
def eagerly(graph):
    with mg.eager_mode():
        yield


def neuron(**options):
    x, w, b = mg.constant(2.0), mg.Variable(3.0, name="w"), mg.Variable(1.0, name="b")
    with mg.GradientTape(**options) as tape:
        loss = mg.square(w * x + b)
    return tape, loss, x, w, b


def test_a_tape_is_drawn_with_its_variables_and_the_names_given():
    tape, _, x, *_ = neuron()
    seen = Seen(debug.draw(tape, x=x))
    assert {edge[:2] for edge in seen.edges} == {
        ("w", "Multiply"),
        ("x", "Multiply"),
        ("Multiply", "Add"),
        ("b", "Add"),
        ("Add", "Square"),
    }
    assert seen.filled(FILLS["backward pass"]) == []


def test_a_loss_adds_the_backward_pass_of_just_what_leads_to_it():
    w, unused = mg.Variable([1.0, 2.0], name="w"), mg.Variable(1.0, name="unused")
    with mg.GradientTape() as tape:
        mg.exp(unused)
        loss = mg.reduce_sum(mg.sin(w))
    seen = Seen(debug.draw(tape, loss))
    assert sorted(seen.filled(FILLS["backward pass"])) == ["ReduceSum", "Sin", f"{D}loss/{D}w"]
    assert {("ReduceSum", "Sin", "2"), ("Sin", f"{D}loss/{D}w", "2")} < seen.edges


def test_each_box_has_its_value_and_gradient():
    tape, loss, x, *_ = neuron()
    seen = Seen(debug.draw_values(tape, loss, x=x))
    assert seen["loss = Square"] == "value 49 grad 1"
    assert seen["Multiply"] == "value 6 grad 14"
    assert seen["w"] == "value 3 grad 28"
    assert seen["x"] == "value 2"  # The tape did not watch it.
    assert Seen(debug.draw_values(tape))["w"] == "value 3 grad 28"


@pytest.mark.parametrize("tool", [debug.draw, debug.draw_values])
def test_drawing_neither_uses_up_a_tape_nor_adds_to_one(tool):
    w = mg.Variable(3.0)
    with mg.GradientTape() as outer, mg.GradientTape() as tape:
        loss = w * w
        before = repr(outer), repr(tape)
        tool(tape, loss)
        assert (repr(outer), repr(tape)) == before
    assert tape.gradient(loss, w).numpy() == 6


def test_a_custom_gradient_changes_no_variable_and_no_random_stream():
    count, w = mg.Variable(0, trainable=False), mg.Variable(3.0, name="w")

    @mg.custom_gradient
    def noisy(x):
        def gradient(upstream):
            count.assign_add(1)
            return upstream * mg.random_uniform([])

        return x * 1, gradient

    with mg.GradientTape() as tape:
        loss = noisy(w.read_value())
    shown = Seen(debug.draw_values(tape, loss))["w"]
    assert count.numpy() == 0
    assert shown == f"value 3 grad {tape.gradient(loss, w).numpy():.4g}"


def test_a_variable_shows_the_values_that_the_tape_read():
    w = mg.Variable(3.0, name="w")
    with mg.GradientTape() as tape:
        first = w * 2
        w.assign(5.0)
        loss = first + w * w.read_value()
    w.assign(0.0)
    seen = Seen(debug.draw_values(tape, loss))
    assert seen["w"] == "value 3 grad 12"
    assert ["ReadVariable", "value", "5", "grad", "5"] in seen.boxes


def test_sparse_gradients_loops_and_recomputed_values():
    table = mg.Variable([1.0, 2.0, 3.0], name="table")
    with mg.GradientTape() as tape:
        row = mg.gather(table, 1)
        _, y = mg.while_loop(lambda i, y: i < 2, lambda i, y: (i + 1, y * row), [0, row])
        loss = mg.recompute_grad(lambda y: mg.negative(mg.square(y)))(y)
    seen = Seen(debug.draw_values(tape, loss))
    assert seen["table"] == "value [1, 2, 3] grad [0, -192, 0]"
    assert seen["Square"] == "value not kept grad -1"
    assert seen.titles.count("Multiply") == 2
    assert f"{D}loss/{D}table" in Seen(debug.draw(tape, loss)).titles


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        ([[1.0, 2.0], [3.0, 4.5]], "[1, 2] [3, 4.5]"),
        ([[1.0, 2.0]], "[[1, 2]]"),
        (np.float32(1 / 3), "0.3333"),
        ([0, np.nan, 2, np.inf, -1], "shape 5 -1 to inf 1 nan"),
        (np.zeros([0, 2]), "shape 0\N{MULTIPLICATION SIGN}2"),
    ],
)
def test_small_arrays_are_shown_whole_and_others_by_their_range(value, shown):
    x = mg.constant(value)
    with mg.GradientTape() as tape:
        tape.watch(x)
        mg.identity(x)
    assert Seen(debug.draw_values(tape, x=x))["x"].startswith(f"value {shown} grad")


@pytest.mark.parametrize(
    "name", ['a"b', "\\N\\l", "a\\", "<b>x</b>", "{a|b}", "&lt;", "é→'", "-->"]
)
def test_any_name_stays_plain_text(name):
    x = mg.constant(1.0)
    with mg.GradientTape() as tape:
        tape.watch(x)
        y = -x
    assert f"{D}loss/{D}{name}" in Seen(debug.draw(tape, y, **{name: x})).titles
    seen = Seen(debug.draw_values(tape, y, **{name: y}))
    assert f"{name} = Negative" in seen.titles
    assert f"grad: the gradient of {name}" in seen.legend


@pytest.mark.parametrize("tool", [debug.draw, debug.draw_values])
def test_a_tape_that_cannot_be_drawn_says_why(tool):
    tape, loss, x, w, _ = neuron()
    with pytest.raises(ValueError, match="the loss is not on this tape"):
        tool(tape, loss + 1)
    with pytest.raises(ValueError, match="`z` is not on this tape"):
        tool(tape, z=x + 1)
    with pytest.raises(TypeError, match="only one tensor"):
        tool(tape, loss, w)
    tape.gradient(loss, w)
    with pytest.raises(ValueError, match="draw it before you call `gradient`"):
        tool(tape)
    with pytest.raises(ValueError, match="empty"):
        tool(mg.GradientTape())
    with mg.GradientTape() as long:
        sum([w] * 300)
    with pytest.raises(ValueError, match=r"up to [12]00 ops of a tape, but this one has 600"):
        tool(long)
    with mg.graph_mode(), pytest.raises(ValueError, match="recorded in a graph"):
        tool(neuron()[0])

    def inside(row):
        with mg.GradientTape() as tape:
            w * row
        tool(tape)

    with pytest.raises(ValueError, match="such as vmap"):
        mg.vmap(inside)(mg.ones([2]))


def test_a_tape_refuses_the_arguments_that_only_a_graph_has():
    with pytest.raises(ValueError, match="no `depth` or `expand`"):
        debug.draw(neuron()[0], depth=2)
    with pytest.raises(ValueError, match="takes no session"):
        debug.draw_values(neuron()[0], session=object())
