import numpy as np
import pytest

import minigraph as mg
from minigraph import extend
from minigraph.testing import evaluate, run_in_graph_and_eager_modes


@run_in_graph_and_eager_modes
def test_a_constant_gives_its_bytes_back():
    hello = mg.constant("Hello, wörld\0")
    assert hello.dtype is mg.string and hello.shape == ()
    assert evaluate(mg.identity(hello)) == "Hello, wörld\0".encode()
    assert evaluate(mg.constant([["a", b"b"]])).tolist() == [[b"a", b"b"]]
    assert evaluate(mg.constant("a", shape=[2])).tolist() == [b"a", b"a"]


@run_in_graph_and_eager_modes
def test_fetched_strings_make_a_constant_again():
    fetched = evaluate(mg.constant(["a", "b"]))
    assert evaluate(mg.constant(fetched)).tolist() == [b"a", b"b"]


@run_in_graph_and_eager_modes
def test_strings_join_by_plus_and_by_string_join():
    hello, names = mg.constant("Hello"), mg.constant(["Ada", "Bo"])
    assert evaluate("¡" + hello + "!") == "¡Hello!".encode()
    assert evaluate(mg.add("Hello, ", b"you")) == b"Hello, you"
    assert evaluate(mg.string_join([hello, "you"], " ")) == b"Hello you"
    joined = mg.string_join([hello, names, np.array(["1", "2"])], separator=",")
    assert evaluate(joined).tolist() == [b"Hello,Ada,1", b"Hello,Bo,2"]


@pytest.mark.parametrize("value", ["x", b"x", ["x", "y"], np.array(["x"]), ["x"] * 200_000])
def test_strings_can_be_fed(value):
    with mg.Graph().as_default(), mg.Session() as session, extend.rewriting(extend.fuse):
        text = mg.placeholder(mg.string)
        result = session.run(text + "a" + "b", {text: value})
    assert np.shape(result) == np.shape(value)
    assert np.ravel(result)[0] == b"xab"


def test_a_function_takes_and_returns_strings():
    with mg.Graph().as_default(), mg.eager_mode():
        assert mg.function(lambda text: text + "!")(mg.constant("hi")).numpy() == b"hi!"


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: mg.constant(["a", 1]), "strings cannot hold 1"),
        (lambda: mg.constant("a") * 2, "strings cannot hold 2"),
        (lambda: mg.constant("a") + mg.constant(1), "cannot mix string with int32"),
        (lambda: mg.string_join([["a"], ["b", "c"]]), "shapes of the strings"),
        (lambda: mg.Variable("a", dtype=mg.string), "Variable: needs numbers, but got string"),
        (lambda: mg.cast(1, mg.string), "but got string"),
        (lambda: mg.ones_like(mg.constant("a")), "but got string"),
        (lambda: mg.reduce_sum(mg.constant("a")), "but got string"),
    ],
)
@run_in_graph_and_eager_modes
def test_strings_do_not_mix_with_numbers(mistake, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mistake()


@run_in_graph_and_eager_modes
def test_strings_can_be_indexed():
    table = mg.constant([["a", "b"], ["c", "d\0"]])
    assert evaluate(table[mg.constant(1), -1]) == b"d\0"
    assert evaluate(table[::-1, 0]).tolist() == [b"c", b"a"]


@run_in_graph_and_eager_modes
def test_a_py_func_gets_bytes_and_may_return_text():
    def shout(one, many):
        return one.decode().upper() + "\0", np.array([x.upper() for x in many])

    one, many = evaluate(mg.py_func(shout, ["é", ["a", "bc"]], [mg.string, mg.string]))
    assert one == "É\0".encode() and many.tolist() == [b"A", b"BC"]


@pytest.mark.parametrize(("result", "dtype"), [("1", mg.int32), (1, mg.string), (None, mg.string)])
@run_in_graph_and_eager_modes
def test_a_py_func_turns_no_number_into_a_string_nor_back(result, dtype):
    with pytest.raises((TypeError, mg.errors.InvalidArgumentError), match=r"Tout is|cannot hold"):
        evaluate(mg.py_func(lambda: result, [], dtype))


@run_in_graph_and_eager_modes
def test_text_becomes_a_tensor_wherever_numbers_do():
    assert evaluate(mg.convert_to_tensor("a")) == evaluate(mg.identity(b"a")) == b"a"
    assert evaluate(mg.convert_to_tensor(["a", "b"])).tolist() == [b"a", b"b"]
    assert evaluate(mg.cond(mg.constant(False), lambda: "yes", lambda: "no")) == b"no"
