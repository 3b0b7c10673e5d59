"""Every op in the registry and its first two derivatives, on numbers at the edges of each dtype.

The reference is the same op in float64, where those numbers are ordinary ones. A result that fits
the narrow dtype may differ from it only as much as rounding the inputs would move it, however small
it is. The last part holds whole functions to their definitions, computed with 200 digits.
"""

import decimal
import functools
import itertools
import zlib
from decimal import Decimal

import numpy as np
import pytest

import minigraph as mg
from minigraph import extend, nn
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
        MatMul Einsum Conv2D Conv2DTranspose Conv2DKernelGradient SelfAdjointEig AddN AvgPool
        BatchNorm BatchNormGradient BatchNormInference FloorDivide TriangularSolve RmsNormGradient
    """,
    # They round at each step: a sparse gradient must, to give the bits of a dense one.
    None: "Densify AccumulateRows Pow",
}
# These subtract numbers near one, and so are right to a rounding of one, not of a tiny result.
SATURATING = ["BatchNorm", "BatchNormGradient"]
# Their second derivatives mix all the inputs, so they are right to a rounding of the largest one.
MIXED_CURVATURES = ["EuclideanNorm", "BatchNorm", "SelfAdjointEig", "Svd"]
# So do these ops' first derivatives. `DEFINITIONS` holds them to layer norm's formula.
MIXED_SLOPES = ["RmsNorm", "RmsNormGradient"]
# Each result mixes many inputs, so one that is not finite spoils the gradients of the others.
SPREADING = """
    MatMul Einsum Conv2D Conv2DTranspose Conv2DKernelGradient BatchNorm BatchNormGradient
    BatchNormInference MatrixDeterminant MatrixInverse MatrixSolve Cholesky SelfAdjointEig
    Tensordot Slogdet TriangularSolve Qr Svd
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


def outputs_and_gradients(op, inputs, attributes, values, dtype, weigh=lambda x: x, order=1):
    """Run `op` with `values` for its floats. Return its outputs, then each order's gradients."""
    if getattr(attributes.get("dtype"), "is_floating", False):
        attributes = {**attributes, "dtype": mg.as_dtype(dtype)}
    given = {}
    for n, value in values.items():
        is_statistic = op.kinds(len(inputs))[n].default and dtype is np.float16
        given[n] = mg.constant(np.asarray(value, np.float32 if is_statistic else dtype))

    def up_to(order):
        if not order:
            outputs = op(*[given.get(n, x) for n, x in enumerate(inputs)], **attributes)
            return [[y for y in mg.nest.flatten(outputs) if y is not None]]
        with mg.GradientTape() as tape:
            tape.watch(list(given.values()))
            results = up_to(order - 1)
        floats = [y for y in results[-1] if y.dtype.is_floating]
        if not (floats and op.gradient_function):
            return [*results, []]
        # Halves are exact in every dtype.
        weights = [
            mg.cast(weigh((np.arange(np.size(y)) % 3 + 2).reshape(np.shape(y)) / 2), y.dtype)
            for y in floats
        ]
        grads = tape.gradient(floats, list(given.values()), weights, "zero")
        return [*results, list(map(mg.convert_to_tensor, grads))]

    outputs, *grads = up_to(order)
    return list(map(np.asarray, outputs)), list(map(np.asarray, itertools.chain(*grads)))


def mismatches(op, inputs, attributes, values, dtype, random, order=1):
    def run(values, dtype, weigh=lambda x: x):
        outputs, grads = outputs_and_gradients(op, inputs, attributes, values, dtype, weigh, order)
        return outputs + grads

    def nudge(x, random):
        return x * (1 + np.finfo(dtype).eps * random.uniform(-1, 1, x.shape))

    def run_nudged():
        """The incoming gradients are inputs too."""
        moved = {n: nudge(x, random) for n, x in values.items()}
        return run(moved, np.float64, functools.partial(nudge, random=random.spawn(1)[0]))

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
        is_mixed = (order == 2 and op.name in MIXED_CURVATURES) or op.name in MIXED_SLOPES
        size = abs(right[fits]).max(initial=0) if is_mixed else abs(right)
        allowed = limits.eps * size + limits.tiny + limits.eps * (op.name in SATURATING)
        if (wrong := fits & ~(abs(got - right) <= ROUNDINGS * allowed)).any():
            nearby = nearby or [run_nudged() for _ in range(6)]
            allowed += np.max([abs(each[number] - right) for each in nearby], 0)
            wrong &= ~(abs(got - right) <= ROUNDINGS * allowed)
        if wrong.any():
            yield f"{dtype.__name__} result {number}: {got[wrong]} for {right[wrong]} at {values}"


@pytest.fixture
def trial(name, calls):  # noqa: F811
    """Give the op, some calls of it, and a generator of its own, in eager mode."""
    with mg.eager_mode(), np.errstate(all="ignore"):
        yield OPS[name], calls[name][:CALLS_TRIED], np.random.default_rng(zlib.crc32(name.encode()))


def edge_values(op, inputs, dtype, random, moderate=False):
    """Yield values for the floats among `inputs`, which `dtype` holds exactly."""
    places, kinds = floats_among(inputs), op.kinds(len(inputs))
    if all(mg.as_dtype(dtype) in kinds[n].accepts for n in places):
        moderate |= op.name in f"{MODERATE.get(dtype, '')} {MODERATE[None]}".split()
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


@pytest.mark.parametrize("name", [name for name in PURE if OPS[name].gradient_function])
def test_a_second_derivative_gives_what_float64_gives(trial):
    """It is a product of two slopes, so the numbers stay where both of those fit."""
    op, examples, random = trial
    for inputs, attributes in examples:
        for values in edge_values(op, inputs, np.float32, random, moderate=True):
            assert list(mismatches(op, inputs, attributes, values, np.float32, random, 2)) == []


@pytest.mark.parametrize(
    "name", [name for name in PURE if OPS[name].gradient_function and name not in SPREADING]
)
def test_a_zero_gradient_stays_zero_whatever_the_slope(trial):
    """float64 is no judge of this: `0 * inf` is NaN there too."""
    op, examples, random = trial
    for inputs, attributes in examples * 2:
        wild = [0, 1, -1, 1e30, -1e30, np.inf, -np.inf, np.nan]
        values = {n: random.choice(wild, np.shape(inputs[n])) for n in floats_among(inputs)}
        _, grads = outputs_and_gradients(op, inputs, attributes, values, np.float32, np.zeros_like)
        for grad in grads:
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


# Whole functions. float64 is no judge of a kink, nor of a tail that cancels there too. So here the
# reference is the definition, in decimals, and its derivatives are finite differences.

ROOT_OF_PI = Decimal(
    "1.7724538509055160272981674833411451827975494561223871282138077898529112845910321813749506567385"
    "4466541622682362428257066623615286572442260252509370960278706846203769865310512284992517302895"
)
ONE_HOT, YES_AND_NO = np.array([1, 0, 0]), np.array([1, 0, 1])
exp, log, sqrt = np.exp, np.vectorize(Decimal.ln), np.sqrt


@np.vectorize
def erf(x):
    total, term, n = 0, x, 0
    while abs(term) > Decimal("1e-160"):
        total, term, n = total + term / (2 * n + 1), -term * x * x / (n + 1), n + 1
    return 2 * total / ROOT_OF_PI


def sigmoid(x):
    return 1 / (1 + exp(-x))


def softmax(x):
    return exp(x) / exp(x).sum()


def tanh_gelu(x):
    return x * sigmoid(Decimal(8).sqrt() / ROOT_OF_PI * (x + Decimal("0.044715") * x**3))


def selu(x):
    below = Decimal("1.6732632423543772848") * (exp(x) - 1)
    return Decimal("1.0507009873554804934") * np.where(x > 0, x, below)


def binary_entropy(p, weight=1, epsilon=0):
    return -weight * YES_AND_NO * log(p + epsilon) - (1 - YES_AND_NO) * log(1 - p + epsilon)


def huber(error):
    return np.where(abs(error) < 1, error * error / 2, abs(error) - Decimal("0.5"))


def standardized(x, epsilon):
    centered = x - x.mean()
    return centered / sqrt((centered**2).mean() + Decimal(epsilon))


def each_loss(loss):
    return lambda x: loss(YES_AND_NO, x, reduction="none", loss_collection=None)


def like(x, numbers):
    return mg.constant(numbers, x.dtype)


def batch_norm(x):
    ones, zeros = like(x, [1]), like(x, [0])
    return nn.batch_norm(x[:, None], ones, zeros, zeros, ones, training=True)[0][:, 0]


NEAR = [[0, 0, 0], [1e-9, -1e-9, 1e-4], [0.5, -1.5, 2.5]]
TAILS = [[size, -size, -size / 2] for size in (5, 9, 20, 40)] + [[-20, 20, 10], [80, -80, 30]]
BELL = [[-3, -5, -6], [-8, -10, -12], [4, 7, 12]]
LOGITS = [[0, -20, -25], [0, -60, -80], [-40, 0, -20], [1e3, 980, 970], [1, 1, -30], [3, 3, 3]]
LENGTHS = [np.multiply([1, -2, 4], size) for size in (1e-30, 1e-12, 1, 1e12, 1e20, 1e37)]
FLAT = [[0, 0, 0], [1e30] * 3, [1e4, 1e4 + 1, 1e4 + 3]]

# Our function, its definition, and the points. None of them has a kink there.
DEFINITIONS = {
    "sigmoid": (mg.sigmoid, sigmoid, NEAR + TAILS),
    "tanh": (mg.tanh, lambda x: 2 * sigmoid(2 * x) - 1, NEAR + TAILS),
    "softplus": (nn.softplus, lambda x: log(1 + exp(x)), NEAR + TAILS),
    "softsign": (nn.softsign, lambda x: x / (1 + abs(x)), [*NEAR[1:], [1e9, -1e9, 1e3]]),
    "elu": (nn.elu, lambda x: np.where(x > 0, x, exp(x) - 1), NEAR[1:] + TAILS),
    "selu": (nn.selu, selu, NEAR[1:] + TAILS),
    "silu": (nn.silu, lambda x: x * sigmoid(x), NEAR + TAILS),
    "gelu": (nn.gelu, lambda x: x * (1 + erf(x / Decimal(2).sqrt())) / 2, NEAR + BELL),
    "tanh_gelu": (lambda x: nn.gelu(x, True), tanh_gelu, [*NEAR, [-5, -7, -9], [4, 7, 9]]),
    "erf": (mg.erf, erf, [*NEAR, [4, -6, 9]]),
    "erfc": (mg.erfc, lambda x: 1 - erf(x), [*NEAR, [4, -6, 9]]),
    "expm1": (mg.expm1, lambda x: exp(x) - 1, NEAR + TAILS),
    "powers": (lambda x: x**2 + x**3, lambda x: x**2 + x**3, NEAR),
    "softmax": (nn.softmax, softmax, LOGITS),
    "log_softmax": (nn.log_softmax, lambda x: log(softmax(x)), LOGITS),
    "logsumexp": (mg.reduce_logsumexp, lambda x: log(exp(x).sum()), LOGITS),
    "cross_entropy": (
        lambda x: nn.softmax_cross_entropy_with_logits_v2(ONE_HOT, x),
        lambda x: -log(softmax(x)[0]),
        LOGITS,
    ),
    "sparse_cross_entropy": (
        lambda x: mg.losses.sparse_softmax_cross_entropy([0], x[None], 0.1, loss_collection=None),
        lambda x: -log(softmax(x)[0]) / 10,
        LOGITS,
    ),
    "sigmoid_cross_entropy": (
        each_loss(mg.losses.sigmoid_cross_entropy),
        lambda x: binary_entropy(sigmoid(x)),
        NEAR + TAILS,
    ),
    "weighted_cross_entropy": (
        lambda x: nn.weighted_cross_entropy_with_logits(YES_AND_NO, x, 3),
        lambda x: binary_entropy(sigmoid(x), 3),
        NEAR + TAILS,
    ),
    "log_loss": (
        each_loss(mg.losses.log_loss),
        lambda p: binary_entropy(p, epsilon=Decimal("1e-7")),
        [[1e-9, 1e-9, 0.5], [0, 1e-5, 1e-3], [0.9, 0.9, 0.99], [0.1, 1, 0.1]],
    ),
    "huber_loss": (
        each_loss(mg.losses.huber_loss),
        lambda x: huber(x - YES_AND_NO),
        [[1, 0, 1], [0.5, 1e-9, 3], [1e30, -1e30, -20]],
    ),
    "squared_error": (
        each_loss(mg.losses.mean_squared_error),
        lambda x: (x - YES_AND_NO) ** 2,
        [[1, 0, 1], [0.5, 1e-9, 1e18]],
    ),
    "norm": (mg.norm, lambda x: sqrt((x**2).sum()), [*LENGTHS, [1, 0, 1e-3]]),
    "norm_of_order_4": (
        lambda x: mg.norm(x, 4),
        lambda x: sqrt(sqrt((x**4).sum())),
        [*LENGTHS, [1, 0, 2]],
    ),
    "l2_normalize": (
        lambda x: nn.l2_normalize(x, epsilon=0),
        lambda x: x / sqrt((x**2).sum()),
        LENGTHS,
    ),
    "layer_norm": (nn.layer_norm, lambda x: standardized(x, "1e-5"), LENGTHS[2:] + FLAT),
    "exact_layer_norm": (
        lambda x: nn.layer_norm(x, epsilon=0),
        lambda x: standardized(x, 0),
        LENGTHS,
    ),
    "batch_norm": (batch_norm, lambda x: standardized(x, "1e-5"), LENGTHS[2:3] + LENGTHS[4:]),
}
# Their derivatives mix all the inputs, and so are right to a rounding of the largest element.
MIXING = ["norm", "l2_normalize", "layer_norm", "exact_layer_norm", "batch_norm"]


@functools.cache
def by_definition(name, point):
    """Return the value, the Jacobian and the Hessian, each with the inputs' axes last."""
    with decimal.localcontext(prec=200):
        x = np.array([Decimal(each) for each in point])
        step = Decimal("1e-40") * (min(abs(x).max(), 1) or 1)

        @functools.cache
        def at(*moves):
            return np.asarray(DEFINITIONS[name][1](x + step * np.array(moves)))

        def along(function):
            return lambda moves: np.stack(
                [
                    (function(moves + e) - function(moves - e)) / (2 * step)
                    for e in np.eye(3, dtype=int)
                ],
                -1,
            )

        orders = [lambda moves: at(*moves.tolist())]
        orders += [along(orders[0]), along(along(orders[0]))]
        return [np.asarray(order(np.zeros(3, int)), float) for order in orders]


@pytest.mark.parametrize(
    ("backend", "dtype"),
    [("numpy", np.float32), ("numpy", np.float64), ("numba", np.float32)],
    indirect=["backend"],
)
@pytest.mark.parametrize("name", DEFINITIONS)
def test_a_function_and_two_derivatives_keep_their_digits(name, dtype):
    (function, _, points), random = DEFINITIONS[name], np.random.default_rng(0)
    for point in np.float32(points):
        with mg.eager_mode():
            x = mg.constant(point, dtype)
            found = [
                np.asarray(f(x)) for f in (function, mg.jacobian(function), mg.hessian(function))
            ]
        exact = by_definition(name, tuple(point.tolist()))
        # A point that is a thousand roundings away shows how much one of them moves a result.
        nudges = 1 + 1000 * float(np.finfo(dtype).eps) * random.uniform(-1, 1, (3, 3))
        for order, (got, right) in enumerate(zip(found, exact, strict=True)):
            limits = np.finfo(got.dtype)
            size = abs(right).max() if name in MIXING else abs(right)
            allowed = limits.eps * size + max(limits.tiny, 1e-70)
            if not (abs(got - right) <= ROUNDINGS * allowed).all():
                nearby = [by_definition(name, tuple(point * each))[order] for each in nudges]
                allowed += abs(np.array(nearby) - right).max(0) / 1000
            is_right = (abs(got - right) <= ROUNDINGS * allowed) | (size > limits.max)
            assert is_right.all(), (
                f"order {order} at {point}: {got[~is_right]} for {right[~is_right]}"
            )
