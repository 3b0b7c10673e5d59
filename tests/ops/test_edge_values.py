"""Every op in the registry and its gradient, on numbers at the edges of each dtype.

The reference is the same op in float64, where those numbers are ordinary ones. A result that fits
the narrow dtype may differ from it only as much as rounding the inputs would move it.
"""

import itertools
import zlib

import numpy as np
import pytest

import minigraph as mg
from minigraph import extend
from minigraph.extend import NUMBER
from tests.ops.test_registry import OPS
from tests.transforms.test_every_op import STRUCTURAL, calls, floats_among  # noqa: F401

PURE = [
    name
    for name, op in OPS.items()
    if op.effects is extend.Effect.NONE and name not in STRUCTURAL and not name.endswith("Summary")
    # A recurrence magnifies each rounding. `tests/layers` holds these to their separate ops.
    if not name.startswith("Lstm")
]
CALLS_TRIED = 3
ROUNDINGS = 8  # How many of them a result may be off by.

# These get no numbers whose products overflow, in the dtypes named.
MODERATE = {
    # They add up terms in float32, as BLAS and LAPACK do.
    np.float32: """
        MatMul Einsum Conv2D Conv2DTranspose Conv2DKernelGradient Cross SelfAdjointEig AddN AvgPool
        BatchNorm BatchNormGradient BatchNormInference FloorDivide
    """,
    # They round at each step: a sparse gradient must, to give the bits of a dense one.
    None: "Densify AccumulateRows Pow",
}
# These subtract numbers near one, and so are right to a rounding of one, not of a tiny result.
SATURATING = """
    Tanh Sigmoid Elu Softmax LogSoftmax ReduceLogsumexp SoftmaxCrossEntropy
    SparseSoftmaxCrossEntropy SigmoidCrossEntropy BatchNorm BatchNormGradient
""".split()  # noqa: SIM905
# Each result mixes many inputs, so one that is not finite spoils the gradients of the others.
SPREADING = """
    MatMul Einsum Cross Conv2D Conv2DTranspose Conv2DKernelGradient BatchNorm BatchNormGradient
    BatchNormInference MatrixDeterminant MatrixInverse MatrixSolve Cholesky SelfAdjointEig
    Tensordot TensordotGradient
""".split()  # noqa: SIM905


def edge_arrays(shape, dtype, random, moderate, alone):
    """Yield arrays of one edge each, and then mixtures of all.

    An input that is not `alone` leaves room for the sum over the others' broadcast axes.
    """
    limits = np.finfo(dtype)
    small, large = float(limits.tiny), float(limits.max)
    sizes = [small ** (1 / 8), 1, 20, large ** (1 / 8)]
    if not moderate:
        sizes += [4 * small, small**0.6, large**0.6, large / 2 if alone else large / 32]
    for size in sizes:
        yield size * random.uniform(0.5, 1, shape) * random.choice([-1, 1, 1], shape)
    yield np.zeros(shape)
    offset = 10 if moderate else 1 / np.sqrt(limits.eps)
    yield offset + random.uniform(size=shape)  # Close together, far from zero.
    for special in ([0], [0], [0, 0, np.inf], [0, 0, -np.inf]):
        yield random.choice(sizes + special, shape) * random.choice([-1, 1, 1], shape)


def outputs_and_gradients(op, inputs, attributes, values, dtype, weight=1):
    """Run `op` with `values` for its floats. Return its outputs, then its gradients."""
    if getattr(attributes.get("dtype"), "is_floating", False):
        attributes = {**attributes, "dtype": mg.as_dtype(dtype)}
    given = {}
    for n, value in values.items():
        is_statistic = op.kinds(len(inputs))[n].default and dtype is np.float16
        given[n] = mg.constant(np.asarray(value, np.float32 if is_statistic else dtype))
    with mg.GradientTape() as tape:
        tape.watch(list(given.values()))
        arguments = [given.get(n, x) for n, x in enumerate(inputs)]
        outputs = mg.nest.flatten(op(*arguments, **attributes))
    outputs = [y for y in outputs if y is not None]
    floats = [y for y in outputs if y.dtype.is_floating]
    if not (floats and op.gradient_function):
        return [np.asarray(y) for y in outputs], []
    # Halves are exact in every dtype.
    weights = [
        mg.cast((np.arange(np.size(y)) % 3 + 2).reshape(np.shape(y)) / 2 * weight, y.dtype)
        for y in floats
    ]
    grads = tape.gradient(floats, list(given.values()), weights, "zero")
    return [np.asarray(y) for y in outputs], [np.asarray(mg.convert_to_tensor(g)) for g in grads]


def mismatches(op, inputs, attributes, values, dtype, random):
    def run(values, dtype):
        outputs, grads = outputs_and_gradients(op, inputs, attributes, values, dtype)
        return outputs + grads

    def nudged():
        eps = np.finfo(dtype).eps
        return {n: x * (1 + eps * random.uniform(-1, 1, x.shape)) for n, x in values.items()}

    try:
        exact = run(values, np.float64)
        found = run(values, dtype)
    except mg.errors.InvalidArgumentError:  # Such as a singular matrix.
        return
    nearby = []
    for number, (got, right) in enumerate(zip(found, exact, strict=True)):
        if got.dtype.kind != "f":
            continue
        limits = np.finfo(dtype)
        fits = abs(right) <= limits.max
        allowed = limits.eps * abs(right) + limits.tiny + limits.eps * (op.name in SATURATING)
        if (wrong := fits & ~(abs(got - right) <= ROUNDINGS * allowed)).any():
            nearby = nearby or [run(nudged(), np.float64) for _ in range(6)]
            allowed += np.max([abs(each[number] - right) for each in nearby], 0)
            wrong &= ~(abs(got - right) <= ROUNDINGS * allowed)
        if wrong.any():
            yield f"{dtype.__name__} result {number}: {got[wrong]} for {right[wrong]} at {values}"


@pytest.fixture
def trial(name, calls):  # noqa: F811
    """Give the op, some calls of it, and a generator of its own, in eager mode."""
    with mg.eager_mode(), np.errstate(all="ignore"):
        yield OPS[name], calls[name][:CALLS_TRIED], np.random.default_rng(zlib.crc32(name.encode()))


def edge_values(op, inputs, dtype, random):
    """Yield values for the floats among `inputs`, which `dtype` holds exactly."""
    places, kinds = floats_among(inputs), op.kinds(len(inputs))
    if all(mg.as_dtype(dtype) in kinds[n].accepts for n in places):
        moderate = op.name in f"{MODERATE.get(dtype, '')} {MODERATE[None]}".split()
        series = [
            edge_arrays(np.shape(inputs[n]), dtype, random, moderate, len(places) == 1)
            for n in places
        ]
        for arrays in zip(*series, strict=True):
            exact = [np.asarray(x, dtype).astype(np.float64) for x in arrays]
            if op.name == "SoftmaxCrossEntropy":  # Its labels are probabilities.
                exact[1] = np.eye(*exact[1].shape)
            yield dict(zip(places, exact, strict=True))


@pytest.mark.parametrize("name", PURE)
def test_an_op_and_its_gradient_give_what_float64_gives(trial):
    op, examples, random = trial
    for (inputs, attributes), dtype in itertools.product(examples, (np.float16, np.float32)):
        for values in edge_values(op, inputs, dtype, random):
            assert list(mismatches(op, inputs, attributes, values, dtype, random)) == []


@pytest.mark.parametrize(
    "name", [name for name in PURE if OPS[name].gradient_function and name not in SPREADING]
)
def test_a_zero_gradient_stays_zero_whatever_the_slope(trial):
    """float64 is no judge of this: `0 * inf` is NaN there too."""
    op, examples, random = trial
    for inputs, attributes in examples * 2:
        wild = [0, 1, -1, 1e30, -1e30, np.inf, -np.inf, np.nan]
        values = {n: random.choice(wild, np.shape(inputs[n])) for n in floats_among(inputs)}
        for grad in outputs_and_gradients(op, inputs, attributes, values, np.float32, 0)[1]:
            np.testing.assert_array_equal(grad, 0, f"at {values}")


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16])
@pytest.mark.parametrize(
    "name",
    [name for name in PURE if NUMBER in OPS[name].takes and name not in ("Range", "Linspace")],
)
def test_an_op_on_integers_is_right_if_the_result_fits(trial, dtype):
    op, examples, random = trial
    limits = np.iinfo(dtype)
    edges = np.array([limits.min, limits.min + 1, 0, 1, 2, limits.max - 1, limits.max])
    for inputs, attributes in examples * 3:
        places = [n for n, kind in enumerate(op.kinds(len(inputs))) if kind is NUMBER]
        values = {n: np.asarray(random.choice(edges, np.shape(inputs[n]))) for n in places}
        try:
            found, right = (on(op, inputs, attributes, values, t) for t in (dtype, np.float64))
        except mg.errors.InvalidArgumentError:  # Such as a division by zero.
            continue
        if found.dtype == dtype:
            fits = (limits.min <= right) & (right <= limits.max)
            np.testing.assert_array_equal(found[fits], np.trunc(right[fits]), f"at {values}")
        else:
            np.testing.assert_allclose(found, right, 1e-6, err_msg=f"at {values}")


def on(op, inputs, attributes, values, dtype):
    given = [values[n].astype(dtype) if n in values else x for n, x in enumerate(inputs)]
    return np.asarray(op(*given, **attributes))


def only_computes(op):
    """Nothing can be picked from an empty axis, and gradient ops are reached through the others."""
    picks = op.name.startswith(("Arg", "Pick")) or extend.INDEX in op.takes
    return not picks and extend.LIKE not in op.takes and not op.name.endswith("Gradient")


def emptied(array, size):
    return array[tuple(slice(0 if n == size else n) for n in array.shape)]


@pytest.mark.parametrize("name", [name for name in PURE if only_computes(OPS[name])])
def test_an_op_and_its_gradient_take_an_empty_axis(trial):
    op, examples, _ = trial
    for inputs, attributes in examples:
        for size in {size for x in inputs for size in np.shape(x)}:
            # Axes of one size mostly belong together, so they are all emptied at once.
            empty = [
                x if kind.static else mg.constant(emptied(np.asarray(x), size), x.dtype)
                for kind, x in zip(op.kinds(len(inputs)), inputs, strict=True)
            ]
            values = {n: np.asarray(empty[n]) for n in floats_among(empty)}
            try:
                op.infer(op.specs_of(empty), attributes)
            except ValueError:
                continue
            _, grads = outputs_and_gradients(op, empty, attributes, values, np.float64)
            for grad, x in zip(grads, values.values(), strict=False):
                assert grad.shape == x.shape
                assert np.isfinite(grad).all()
