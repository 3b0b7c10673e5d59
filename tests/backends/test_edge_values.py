"""Every compiled kernel against NumPy's: at edge values, on long sums, and on shapes that clash."""

import contextlib
import itertools
import re

import numpy as np
import pytest

import minigraph as mg
from minigraph.core.arrays import quietly
from minigraph.core.resources import Cell
from minigraph.core.spec import Spec
from minigraph.core.tensor import registry
from minigraph.layers import substitution  # noqa: F401
from minigraph.ops.pooling import Sliding

SAME, STRIDED, VALID = Sliding((1, 1), "SAME"), Sliding((2, 3), "SAME"), Sliding((2, 2), "VALID")
IMAGES, KERNEL, POOLED, ROW, TABLE = (2, 5, 7, 3), (3, 2, 3, 4), (2, 3, 3, 3), (3,), (5, 3)
POOLING, EPSILON = {"window": (3, 2), "sliding": STRIDED}, {"epsilon": 1e-3}
INDICES, SIZES, COUNT = np.int32([4, 0, 4, 1, 4]), np.int32(IMAGES), np.array(6, np.int32)
TABLE_SIZES = np.int32(TABLE)
EDGES = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-42, 1e25, -3e38]
FREE_AXES = {  # Of an op's input, those whose sizes the other inputs do not determine.
    ("Conv2DKernelGradient", 1): [0, 1],
    ("Conv2DTranspose", 1): [0, 1],
    ("SparseSoftmaxCrossEntropy", 0): [-1],
    ("GatherGradient", 1): [1],
    ("ScatterAdd", 0): [0],
    ("ScatterSub", 0): [0],
}
SETTINGS = {  # For each rule, its number of variables, and hyperparameters to try.
    "GradientDescent": (1, [[0.1], [0.0]]),
    "Momentum": (2, [[0.1, 0.9], [0.1, 0.0], [0.0, 0.9]]),
    "Adam": (3, [[0.5, 0.5, 0.1, 0.9, 0.99, 1e-8], [0, 0, 0.1, 0, 0, 0], [0.5, 0.5, 0, 1, 1, 1]]),
    "AdamW": (
        3,
        [[3, 0.1, 0.01, 0.5, 0.5, -0.7, -0.7, 1e-8], [1, 0, 0, 0, 0, -np.inf, -np.inf, 0]],
    ),
    "Adagrad": (2, [[0.1], [0.0]]),
    "RMSProp": (3, [[0.1, 0.9, 0.5, 1e-10], [0.1, 0, 0, 0], [0, 1, 0, 1]]),
    "CenteredRMSProp": (4, [[0.1, 0.9, 0.5, 1e-10], [0.1, 0, 0, 0], [0, 1, 0, 1]]),
}


def uses():
    """Yield names, attributes and inputs. A tuple is a tensor's shape, and a list a variable's."""
    for name in "Relu", "Relu6", "Elu", "Exp", "Log", "Tanh", "Erf", "Sigmoid":
        yield name, {}, [TABLE]
    for name in "TanhSlope", "NormalProbability":
        yield name, {}, [TABLE]
    for name in "Maximum", "Minimum":
        yield name, {}, [IMAGES, ROW]
    for name in "Softmax", "LogSoftmax":
        yield name, {"axis": -1}, [IMAGES]
    for name, axes in ("ReduceSum", None), ("ReduceMean", (-1,)), ("ReduceMax", (3,)):
        yield name, {"axes": axes, "keepdims": False}, [IMAGES]
    for name in "ReduceSum", "ReduceMean":
        yield name, {"axes": (1, 2), "keepdims": True}, [IMAGES]
    for exclusive, reverse in itertools.product([False, True], repeat=2):
        yield "Cumsum", {"axis": -1, "exclusive": exclusive, "reverse": reverse}, [IMAGES]
    yield "Center", {"axes": (3,), "twice": True}, [IMAGES]
    yield "RmsNorm", {"axes": (3,), **EPSILON}, [IMAGES]
    yield "RmsNormGradient", {"axes": (3,), **EPSILON}, [IMAGES, IMAGES]
    yield "Densify", {}, [TABLE, INDICES, TABLE_SIZES]
    lstm = [(2, 5, 12), TABLE, TABLE, (3, 12)]
    yield "UnsortedSegmentSum", {"in_turn": True}, [TABLE, INDICES, COUNT]
    yield "UnsortedSegmentSum", {}, [TABLE, INDICES, COUNT]
    yield "GatherGradient", {"axis": 1}, [IMAGES, (2, 6, 7, 3), INDICES]
    yield "SparseSoftmaxCrossEntropy", {}, [(2, *TABLE), np.stack([INDICES % 3] * 2)]
    yield "Lstm", {}, lstm
    yield "LstmGradient", {}, [*lstm, *[(3, *TABLE)] * 3, (2, 5, 12)]
    yield "ReluGradient", {}, [TABLE, TABLE]
    yield "BiasAdd", {}, [IMAGES, ROW]
    yield "SumLike", {}, [IMAGES, ROW]
    yield "SoftmaxCrossEntropy", {"axis": -1}, [TABLE, TABLE]
    yield "SparseSoftmaxCrossEntropy", {}, [TABLE, INDICES % 3]
    yield "BatchNorm", EPSILON, [IMAGES, ROW, ROW]
    yield "BatchNormInference", EPSILON, [IMAGES, ROW, ROW, ROW, ROW]
    yield "BatchNormGradient", EPSILON, [IMAGES, IMAGES, ROW, ROW, ROW]
    yield "MatMul", {}, [(67, 65), (65, 69)]
    yield "MatMul", {"transpose_a": True, "transpose_b": True}, [(2500, 11), (13, 2500)]
    for sliding, y in (SAME, (2, 5, 7, 4)), (STRIDED, (2, 3, 3, 4)), (VALID, (2, 2, 3, 4)):
        yield "Conv2D", {"sliding": sliding}, [IMAGES, KERNEL]
        yield "Conv2DTranspose", {"sliding": sliding}, [y, KERNEL, SIZES]
        yield "Conv2DKernelGradient", {"sliding": sliding}, [IMAGES, KERNEL, y]
    yield "MaxPool", POOLING, [IMAGES]
    yield "MaxPoolGradient", POOLING, [POOLED, IMAGES, POOLED]
    tiling, tiled = {"window": (2, 3), "sliding": STRIDED}, (2, 6, 9, 3)
    yield "MaxPool", tiling, [tiled]
    yield "MaxPoolGradient", tiling, [POOLED, tiled, POOLED]
    yield "AvgPool", POOLING, [IMAGES]
    yield "AvgPoolGradient", POOLING, [POOLED, IMAGES]
    for name in "ScatterAdd", "ScatterSub":
        yield name, {"returns": True}, [[*TABLE], INDICES, TABLE]
    for momentum in 0.0, 0.2, 0.99, 1.0:
        yield "MovingAverage", {}, [[*TABLE], TABLE, np.array(momentum), np.array(True)]
    average = [TABLE, TABLE, np.array(0.9), np.array(True)]
    yield "AfterWrite", {"write": registry["MovingAverage"]}, average
    for rule, (count, choices) in SETTINGS.items():
        options = [{"nesterov": False}, {"nesterov": True}] if rule == "Momentum" else [{}]
        for settings, attributes in itertools.product(choices, options):
            start, settings = [[*TABLE]] * count + [TABLE], list(map(np.array, settings))
            yield f"Apply{rule}", attributes, start + settings
            if rule != "GradientDescent":
                yield f"SparseApply{rule}", attributes, [*start, INDICES, *settings]


USES = list(uses())
each_use = pytest.mark.parametrize(("name", "attributes", "forms"), USES, ids=[u[0] for u in USES])


@pytest.fixture(autouse=True)
def _compiled_kernels_are_registered(backend):
    mg.set_backend("numba")


def arrays_for(forms, random):
    return [
        form if isinstance(form, np.ndarray) else random.uniform(0.5, 2, form).astype(np.float32)
        for form in forms
    ]


def choose(name, attributes, forms, arrays, backend):
    specs = []
    for form, array in zip(forms, arrays, strict=True):
        dtype = mg.as_dtype(array.dtype)
        spec = Spec(dtype.ref if isinstance(form, list) else dtype, array.shape)
        specs.append(
            spec.holding(array) if id(array) in map(id, [SIZES, TABLE_SIZES, COUNT]) else spec
        )
    return registry[name].prepare(specs, attributes, backend).kernel


def run(name, attributes, forms, arrays, backend):
    """Return the op's results, and then the values of its variables."""
    inputs, cells = list(arrays), []
    for position, form in enumerate(forms):
        if isinstance(form, list):
            inputs[position] = cell = Cell("cell", mg.float32, arrays[position].shape)
            cell.assign(arrays[position])
            cells.append(cell)
    results = quietly(choose(name, attributes, forms, arrays, backend), *inputs, **attributes)
    return [x for x in mg.nest.flatten(results) if x is not None] + [c.read() for c in cells]


def assert_agreement(*use):
    for right, compiled in zip(run(*use, "numpy"), run(*use, "numba"), strict=True):
        scale = np.abs(right[np.isfinite(right)]).max(initial=1)
        np.testing.assert_allclose(compiled, right, 1e-4, 1e-5 * scale, strict=True)


def test_every_compiled_kernel_is_swept():
    compiled = {name for name, op in registry.items() if op.is_built_in and "numba" in op._choosers}
    assert compiled == {name for name, _, _ in USES}


@each_use
def test_the_back_ends_agree_at_edge_values(name, attributes, forms):
    random = np.random.default_rng(0)
    chosen = choose(name, attributes, forms, arrays_for(forms, random), "numba")
    assert chosen is not registry[name].kernel
    floats = [i for i, form in enumerate(forms) if not isinstance(form, np.ndarray)]
    singles = [[(i, edge)] for i in floats for edge in EDGES]
    pairs = itertools.product(itertools.product(floats, EDGES[:4]), repeat=2)
    for changes in [*singles, *pairs]:
        arrays = arrays_for(forms, random)
        for position, edge in changes:
            arrays[position].flat[[0, random.integers(arrays[position].size)]] = edge
        if name == "MaxPoolGradient":
            arrays[2] = registry["MaxPool"].kernel(arrays[1], **attributes)
        assert_agreement(name, attributes, forms, arrays)


@pytest.mark.parametrize("images", [IMAGES, (1, 9, 6, 37)])
@pytest.mark.parametrize("window", [(3, 3), (1, 5), (2, 3)])
@pytest.mark.parametrize(
    "sliding", [SAME, STRIDED, VALID, Sliding((2, 1), "VALID"), Sliding((1, 1), "SAME", (2, 3))]
)
def test_the_back_ends_agree_on_depthwise_convolutions(images, window, sliding):
    kernel, attributes = (*window, 1, images[3]), {"sliding": sliding}
    y = registry["Conv2D"].kernel(np.zeros(images), np.zeros(kernel), sliding).shape
    check = test_the_back_ends_agree_at_edge_values
    check("Conv2D", attributes, [images, kernel])
    if sliding.strides[1] == 1:
        check("Conv2DKernelGradient", attributes, [images, kernel, y])
    if y == images == IMAGES and window != (2, 3):
        check("Conv2DTranspose", attributes, [y, kernel, SIZES])


@each_use
def test_empty_inputs_are_left_to_numpy(name, attributes, forms):
    arrays = arrays_for(forms, np.random.default_rng(0))
    for size in {size for array in arrays for size in array.shape}:
        shapes = [[0 if each == size else each for each in x.shape] for x in arrays]
        emptied = [np.zeros(shape, x.dtype) for shape, x in zip(shapes, arrays, strict=True)]
        try:
            kernel = choose(name, attributes, forms, emptied, "numba")
        except ValueError:  # The op's rule refuses them.
            continue
        assert kernel is registry[name].kernel


@pytest.mark.parametrize(
    ("name", "attributes", "forms"),
    [use for use in USES if re.search("Gradient|Apply|Sparse|Scatter|Transpose", use[0])],
)
def test_no_compiled_kernel_is_chosen_for_inputs_that_do_not_fit(name, attributes, forms):
    arrays = arrays_for(forms, np.random.default_rng(0))
    for position, array in enumerate(x for x in arrays if x is not SIZES):
        shapes = [(*array.shape, 2), (1, *array.shape)]
        for axis, size in enumerate(array.shape):
            shapes += [(*array.shape[:axis], n, *array.shape[axis + 1 :]) for n in (1, 4 * size)]
        wrong = [np.zeros(shape, array.dtype) for shape in shapes]
        if array.dtype == np.float32 and name != "AvgPoolGradient":
            wrong.append(array.astype(np.float16))
        for misfit in wrong:
            axes = FREE_AXES.get((name, position), [])
            fixed = [np.delete(x.shape, axes).tolist() for x in (misfit, array)]
            if axes and fixed[0] == fixed[1]:
                continue
            changed = [*arrays[:position], misfit, *arrays[position + 1 :]]
            try:
                kernel = choose(name, attributes, forms, changed, "numba")
            except (ValueError, TypeError):
                continue
            assert kernel is registry[name].kernel, (position, misfit.shape, misfit.dtype)


def test_a_convolution_of_more_channels_than_its_kernel_takes_is_not_compiled():
    forms = [IMAGES, (3, 2, 1, 6)]
    arrays = arrays_for(forms, np.random.default_rng(0))
    with contextlib.suppress(ValueError):  # The op's rule may refuse them itself.
        kernel = choose("Conv2D", {"sliding": SAME}, forms, arrays, "numba")
        assert kernel is registry["Conv2D"].kernel


def test_an_update_with_too_few_hyperparameters_is_not_compiled():
    forms = [[3], [3], (3,), np.array(0.1)]
    arrays = arrays_for(forms, np.random.default_rng(0))
    kernel = choose("ApplyMomentum", {"nesterov": False}, forms, arrays, "numba")
    assert kernel is registry["ApplyMomentum"].kernel


def run_on(name, attributes, *arrays):
    return run(name, attributes, arrays, arrays, "numba")


@pytest.mark.parametrize("shape", [(1 << 21, 1), (700_001, 3), (32_000, 1), (2_000, 2_100)])
def test_channel_sums_and_statistics_do_not_drift(shape):
    x, ones = np.full(shape, 1000.1, np.float32), np.ones(shape[1], np.float32)
    np.testing.assert_allclose(run_on("SumLike", {}, x, ones)[0], 1000.1 * len(x), 2e-6)
    dbeta = run_on("BatchNormGradient", EPSILON, x, x, ones, ones, ones)[2]
    np.testing.assert_allclose(dbeta, 1000.1 * len(x), 2e-6)
    x[::2] += 1
    _, mean, variance = run_on("BatchNorm", EPSILON, x, ones, ones)
    np.testing.assert_allclose(mean, x.mean(0, np.float64), 1e-7)
    np.testing.assert_allclose(variance, x.var(0, np.float64), 2e-6)


def test_the_mean_of_a_large_window_does_not_drift():
    x = np.full((1, 500, 500, 1), 0.1, np.float32)
    np.testing.assert_allclose(run_on("AvgPool", {"window": (500, 500), "sliding": VALID}, x), 0.1)


@pytest.mark.parametrize("channels", [2, 130])
def test_a_kernel_gradient_over_many_pixels_does_not_drift(channels):
    x = np.full((4, 100, 100, channels), 0.1, np.float32)
    like = np.zeros((1, 1, channels, channels), np.float32)
    (total,) = run_on("Conv2DKernelGradient", {"sliding": SAME}, x, like, x)
    np.testing.assert_allclose(total, 400, 2e-5)
