"""`TensorArray` in every mode and under the transforms. Conformance cases pin its meaning."""

import tracemalloc

import numpy as np
import pytest

import minigraph as mg
from minigraph.testing import evaluate, run_in_graph_and_eager_modes

ROWS = np.cos(np.arange(24, dtype=np.float32)).reshape(4, 3, 2)


def recurrent(x):
    """Each turn reads what the turn before has written, and takes one of two branches."""
    inputs = mg.TensorArray(x.dtype, mg.shape(x)[0]).unstack(x)

    def turn(i, array):
        new = mg.tanh(array.read(i - 1) * inputs.read(i) + inputs.read(0))
        return i + 1, mg.cond(i > 1, lambda: array.write(i, new), lambda: array.write(i, -new))

    start = mg.TensorArray(x.dtype, 1, dynamic_size=True).write(0, x[0])
    return mg.while_loop(lambda i, _: i < inputs.size(), turn, (1, start))[1].stack()


def plain(x):
    first = -mg.tanh(x[0] * x[1] + x[0])
    return mg.stack([x[0], first, mg.tanh(first * x[2] + x[0])])


def ragged(x):
    array = mg.TensorArray(x.dtype, 2, infer_shape=False, element_shape=[None, 2])
    return array.write(1, x[1:] ** 2).write(0, x).concat()


def summed(f):
    return lambda x: mg.sin(f(x)).sum()


TRANSFORMS = {
    "value": lambda f: lambda x: f(x[0]),
    "grad": lambda f: lambda x: mg.grad(summed(f))(x[0]),
    "jvp": lambda f: lambda x: mg.jvp(f, (x[0],), (x[1],))[1],
    "hessian": lambda f: lambda x: mg.hessian(summed(f))(x[0]),
    "recompute": lambda f: lambda x: mg.grad(summed(mg.recompute_grad(f)))(x[0]),
    "vmap": mg.vmap,
    "vmap_twice": lambda f: lambda x: mg.vmap(mg.vmap(f))(mg.stack([x, -x])),
    "vmap_of_grad": lambda f: mg.vmap(mg.grad(summed(f))),
    "grad_of_vmap": lambda f: mg.grad(summed(mg.vmap(f))),
}


@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
@pytest.mark.parametrize(
    ("function", "reference"),
    [(recurrent, plain), (ragged, lambda x: mg.concat([x, x[1:] ** 2], 0))],
    ids=["recurrent", "ragged"],
)
def test_it_is_right_and_has_the_same_bits_in_every_mode(function, reference, transform):
    program = transform(function)
    with mg.eager_mode():
        expected = transform(reference)(mg.constant(ROWS)).numpy()
        eager, traced = program(mg.constant(ROWS)).numpy(), mg.function(program)(ROWS).numpy()
    with mg.Graph().as_default(), mg.Session() as session:
        x = mg.placeholder(mg.float32, [None, None, 2])
        in_graph = session.run(program(x), {x: ROWS})
    np.testing.assert_allclose(eager, expected, atol=1e-5, strict=True)
    assert eager.tobytes() == traced.tobytes() == in_graph.tobytes()


@run_in_graph_and_eager_modes
def test_a_write_leaves_the_old_array_as_it_was():
    old = mg.TensorArray(mg.int32, 3).write(0, 1)
    new = old.write(0, 2).scatter([2, 2], [3, 4])
    assert old.stack().shape == [3]
    assert [x.tolist() for x in evaluate([old.stack(), new.stack()])] == [[1, 0, 0], [2, 0, 7]]


@run_in_graph_and_eager_modes
def test_it_takes_one_shape_invariant_and_is_unpacked_as_a_lone_loop_variable():
    array = mg.while_loop(
        lambda array: array.size() < 3,
        lambda array: array.write(array.size(), [True]),
        [mg.TensorArray(mg.bool, 0, dynamic_size=True)],
        [mg.TensorShape(None)],
    )
    assert array.element_shape == [1]
    assert evaluate(array.identity().concat()).tolist() == [True] * 3


def test_it_goes_into_a_function_and_out_again():
    append = mg.function(lambda array, x: array.write(array.size(), x))
    with mg.eager_mode():
        array = mg.TensorArray(mg.float32, 0, dynamic_size=True)
        for row in ROWS.copy():
            array = append(array, row)
            row[...] = 0
        np.testing.assert_array_equal(array.stack(), ROWS)


@run_in_graph_and_eager_modes
def test_an_element_keeps_the_value_that_a_variable_had():
    variable = mg.Variable([1.0])
    array = mg.TensorArray(mg.float32, 1).write(0, variable)
    evaluate(variable.initializer)
    with mg.control_dependencies([array.flow]), mg.control_dependencies([variable.assign_add([1])]):
        assert evaluate(array.read(0)) == [1]


def test_a_long_loop_and_its_gradient_do_not_copy_the_array_in_each_turn():
    """The tape keeps every version of the array, so copies would show as memory: 320 MB."""
    with mg.eager_mode():
        x = mg.ones([400, 500])
        tracemalloc.start()
        try:
            mg.grad(summed(recurrent))(x)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert peak < 40e6


@run_in_graph_and_eager_modes
def test_under_vmap_an_array_from_outside_can_be_read_at_each_examples_index():
    array = mg.TensorArray(mg.float32, 4).unstack(ROWS)
    np.testing.assert_array_equal(evaluate(mg.vmap(array.read)(np.int32([2, 0]))), ROWS[[2, 0]])


def new():
    return mg.TensorArray(mg.int32, 2)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda _, i: new().write(i, 1).stack(), "the index cannot differ"),
        (lambda _, i: mg.TensorArray(mg.int32, i).size(), "the size cannot differ"),
        (lambda outer, i: outer.write(0, i).stack(), "inside the mapped function"),
        (lambda _, i: mg.cond(i > 0, new, new).size(), "condition differs by example"),
    ],
)
@run_in_graph_and_eager_modes
def test_what_vmap_cannot_do_is_explained(function, message):
    with pytest.raises(ValueError, match=message):
        mg.vmap(function, in_axes=(None, 0))(new(), np.int32([0, 1]))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: mg.TensorArray(mg.int32), "needs a `size`"),
        (lambda: mg.TensorArray(mg.int32, -1), "must not be below 0"),
        (lambda: new().write([0], 1), "the index must have rank 0"),
        (lambda: new().write(0, 0.5), "holds int32, but got float32"),
        (lambda: new().write(2, 1).stack(), r"index 2 is not in \[0, 2\)"),
        (lambda: new().unstack(1), "a scalar has no rows"),
        (lambda: new().scatter([0], 1), "a scalar has no rows"),
        (lambda: new().read(0), "nothing was written"),
        (lambda: new().unstack([1, 2]).concat(), "use stack"),
    ],
)
@run_in_graph_and_eager_modes
def test_a_mistake_is_explained(mistake, message):
    with pytest.raises((TypeError, ValueError, mg.errors.OpError), match=message):
        evaluate(mistake())
