"""Indexing and methods mean what they mean in NumPy, and NumPy's functions still give arrays."""

import random

import numpy as np
import pytest

import minigraph as mg
from minigraph.testing import evaluate, run_in_graph_and_eager_modes

BLOCK = np.random.default_rng(0).permutation(24).reshape(2, 3, 4) - 4
MASK = BLOCK % 3 == 0
PARTS = [
    0, -1, None, ..., slice(None), slice(1, None), slice(None, None, -1), [1, 0], [-1], [[0], [1]],
    [], [2, -3], (0, 1), range(2), np.uint8([1, 1]), np.int64(1), [True, False], MASK[0, :, 0],
    MASK[0], MASK[..., 0],
]  # fmt: skip


def keys(count):
    choose = random.Random(0)
    return [tuple(choose.choices(PARTS, k=choose.randint(1, 4))) for _ in range(count)]


def with_unknown_sizes(function, array):
    with mg.Graph().as_default(), mg.Session() as session:
        x = mg.placeholder(array.dtype, [None] * array.ndim)
        return session.run(function(x), {x: array})


def eagerly(function, array):
    with mg.eager_mode():
        return function(mg.constant(array)).numpy()


def on_a_variable(function, array):
    with mg.Graph().as_default(), mg.eager_mode():
        variable = mg.Variable(array)
        return mg.function(lambda: function(variable))().numpy()


RUNNERS = [eagerly, with_unknown_sizes, on_a_variable]


@pytest.mark.parametrize("run", RUNNERS)
def test_an_index_gives_what_numpy_gives_or_is_refused_as_there(run):
    for key in keys(400):
        try:
            expected = BLOCK[key]
        except IndexError:
            with pytest.raises((ValueError, mg.errors.InvalidArgumentError)):
                run(lambda x, key=key: x[key], BLOCK)
        else:
            actual = run(lambda x, key=key: x[key], BLOCK)
            np.testing.assert_array_equal(actual, expected, str(key), strict=True)


@run_in_graph_and_eager_modes
def test_tensors_serve_as_indices_and_shapes_stay_known():
    x, rows = mg.constant(BLOCK), mg.constant([1, -2])
    picked = x[rows, mg.constant(1), [rows[0], 3]]
    assert (picked.shape, x[:, rows].shape, x[rows[None]].shape) == ([2], [2, 2, 4], [1, 2, 3, 4])
    assert evaluate(picked).tolist() == BLOCK[[1, 0], 1, [1, 3]].tolist()
    assert evaluate(x[:, x[0] > 3]).tolist() == BLOCK[:, BLOCK[0] > 3].tolist()


@run_in_graph_and_eager_modes
def test_rows_of_a_variable_have_a_sparse_gradient():
    table = mg.Variable(np.ones((5, 2)))
    with mg.GradientTape() as tape:
        total = table[[1, -1]].sum()
    gradient = tape.gradient(total, table)
    evaluate(table.initializer)
    assert evaluate(gradient.indices).tolist() == [1, 4]


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ([2], r"index 2 is not in \[0, 2\)"),
        (([0], [-4]), r"index -4 is not in \[0, 3\)"),
        ([0.5], "holds integers"),
        (([0], True), "array of booleans"),
        ((0, [True, False]), "the mask and of its axes"),
    ],
)
def test_a_bad_index_is_explained(key, message):
    with pytest.raises((TypeError, ValueError, mg.errors.OpError), match=message):
        eagerly(lambda x: x[key], BLOCK)


CALLS = """
    T; reshape(4,6); reshape((4,-1)); reshape(-1); reshape([2,12]); transpose(); transpose(1,0,2);
    transpose((2,0,-2)); swapaxes(-1,0); flatten(); ravel(); reshape(1,24,1).squeeze();
    reshape(1,24,1).squeeze(0); reshape(1,24).squeeze(()); astype(float); astype(int); astype(bool);
    astype(np.float16); astype('int8'); sum(); sum(1); sum((0,2),keepdims=True); sum(dtype=float);
    sum(()); prod(0); mean(); mean(axis=-1); var(); var(1,ddof=1); std((0,1),ddof=1,keepdims=True);
    std(ddof=2); max(); max(1,keepdims=True); min(axis=0); all(); all(2); any(axis=(0,1)); argmax();
    argmax(1); argmin(keepdims=True); argmin(-1,keepdims=True); cumsum(); cumsum(1); cumprod(0);
    max().reshape(()); max().sum(); max().argmax(); astype(int).clip(0,5); astype(int).clip(max=3)
"""


@pytest.mark.parametrize("dtype", ["float32", "int32", "bool"])
@pytest.mark.parametrize("call", [call.strip() for call in CALLS.split(";")])
def test_a_method_gives_numpys_values_and_dtype_with_the_same_bits_in_every_mode(call, dtype):
    function, array = eval(f"lambda x: x.{call}"), BLOCK.astype(dtype)
    first, *others = [run(function, array) for run in RUNNERS]
    np.testing.assert_allclose(first, function(array), rtol=1e-6, strict=True)
    assert all(other.tobytes() == first.tobytes() for other in others)


@pytest.mark.parametrize("make", [mg.constant, mg.Variable])
def test_a_value_can_be_taken_out_and_formatted_eagerly(make):
    with mg.eager_mode():
        loss, pair = make(0.125), make([1, 2])
        assert (f"{loss:.2f}", loss.item(), pair.item(1), pair.tolist()) == (
            "0.12",
            0.125,
            2,
            [1, 2],
        )


def test_a_graphs_tensor_can_be_printed_but_has_no_value_to_format():
    with mg.Graph().as_default():
        x = mg.constant(1.0)
        assert f"{x}" == str(x)
        for use in (x.item, lambda: f"{x:.2f}", lambda: np.mean(x)):
            with pytest.raises(TypeError, match="has no value yet"):
                use()


FUNCTIONS = """
    all(x) amax(x) amin(x) any(x) argmax(x,0) argmin(x,1) clip(x,0,3) cumprod(x,0) cumsum(x) max(x)
    mean(x) mean(a=x,axis=1) min(x,0) moveaxis(x,0,1) prod(x,0) reshape(x,(6,4)) squeeze(x) std(x)
    sum(x,dtype=float) swapaxes(x,0,1) transpose(x) var(x) ravel(x) concatenate([x,x]) median(x)
    average(x) nansum(x) split(x,2)[0] allclose(x,x)
"""


@pytest.mark.parametrize("make", [mg.constant, mg.Variable])
@pytest.mark.parametrize("call", FUNCTIONS.split())
def test_numpys_functions_give_arrays_and_not_tensors(call, make):
    function, array = eval(f"lambda x: np.{call}"), BLOCK.astype(np.float32)
    with mg.eager_mode():
        actual = function(make(array))
    assert type(actual) is type(function(array))
    np.testing.assert_array_equal(actual, function(array), strict=True)


def test_numpys_sum_does_not_freeze_a_graphs_variable():
    with mg.Graph().as_default(), mg.Session():
        variable = mg.Variable([1.0])
        variable.initializer.run()
        with pytest.raises(TypeError, match="would freeze a graph's variable"):
            np.sum(variable)


@pytest.mark.parametrize("key", [False, (0, True)])
def test_a_python_bool_is_no_index(key):
    with mg.eager_mode(), pytest.raises(ValueError, match=r"int\(flag\)"):
        mg.ones([2, 2])[key]


def test_a_tensor_knows_its_rank_in_a_graph_too():
    with mg.Graph().as_default():
        assert mg.placeholder(mg.float32, [None, 2]).ndim == mg.Variable([[1]]).ndim == 2
