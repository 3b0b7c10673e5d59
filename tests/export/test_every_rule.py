"""Every op that has a rule for ONNX, in onnxruntime against minigraph.

Each call that the examples make of an op goes out in each dtype, with known and with unknown sizes,
and runs on ordinary numbers, on those at the edges, and on empty inputs. A new rule fails here
until some call uses its op.
"""

import collections
import contextlib
import re
import zlib

import numpy as np
import onnxruntime
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument

import minigraph as mg
from minigraph import extend, nn
from minigraph.core import dtypes
from minigraph.core.spec import compatible
from minigraph.export.writer import RULES
from minigraph.ops import logic, shapes
from minigraph.ops.reductions import same_dtype_mean
from tests.ops.test_edge_values import emptied
from tests.transforms.test_every_op import collected_calls

DTYPES = sorted(dtypes.ELEMENTS, key=str)
INTEGERS = sorted(dtypes.INTEGERS, key=str)
CALLS_TRIED = 2  # Of the examples' calls, besides all of `corners`.

# These take or give no plain tensors. The whole programs at the end go through them.
STRUCTURAL = """
    Cond While HasItems Push Pop ToList FromList AsPresent SameLength NoOp CustomGradient EndSegment
    ReadVariable ResourceGather
""".split()  # noqa: SIM905
NOT_IN_FLOAT64 = ["Conv2D", "Conv2DTranspose", "AvgPool", "MatrixDeterminant", "Tan"]
NOT_IN_FLOAT64 += ["Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh"]
ON_IMAGES = ["Conv2D", "MaxPool", "AvgPool"]
# These get no numbers whose sums or products leave the dtype's range on the way.
MODERATE = [
    "MatMul",
    "Einsum",
    "BatchNormInference",
    "Conv2D",
    "Conv2DTranspose",
    "AvgPool",
    "MatrixDeterminant",
]
# These subtract, and so are right to a rounding of one, not of a tiny result.
CANCELLING = ["BatchNormInference", "MatrixDeterminant"]
# And these subtract a multiple of pi, which onnxruntime knows only to the digits of a float64.
PERIODIC = ["Sin", "Cos"]


def corners():
    """Call ops with attributes and shapes that the examples lack."""
    x, images = mg.ones([2, 3, 5]), mg.ones([2, 8, 7, 4])
    for reduce in (
        mg.reduce_sum,
        same_dtype_mean,
        mg.reduce_prod,
        mg.reduce_max,
        mg.reduce_logsumexp,
    ):
        reduce(x, [-1, 0]), reduce(x, []), reduce(x, None, True), reduce(1.0)
    mg.reduce_min(x, -1), mg.norm(x, axis=-1, keepdims=True), mg.argmax(x, -1)
    mg.reduce_any(x > 0, -1), mg.reduce_all(x > 0, [0, 1], True), nn.softmax(x, 1)
    nn.top_k(x, 5), nn.top_k(x, 0), mg.cumsum(x, -1, True), mg.einsum("abC->Ca", x)
    x[:, -4::-1], x[..., 9:-9:-2], x[:0:-1, -9:9], x[:, : 2**31 - 1 : -1], x[-1, None, 3:1]
    x[mg.constant(-3) : mg.constant(-9) : -1], x[:, mg.constant(-1)], x[mg.constant(True)]
    mg.split(x, 3, 1), mg.unstack(x, axis=-1), mg.reverse(x, [-1, 0]), mg.squeeze(x[:1], 0)
    mg.pad(x, [[2, 0], [0, 0], [1, 5]], "SYMMETRIC"), mg.pad(x, [[0, 0], [2, 2], [0, 0]], "REFLECT")
    mg.tile(x, [0, 1, 2]), mg.broadcast_to(x[:1], [0, 3, 5]), mg.pad(1.0, np.zeros([0, 2], int))
    mg.one_hot([-1, 3, 2], 3), mg.one_hot([1], 0), mg.matrix_band_part(x, 1, -1)
    mg.gather_nd(x, np.zeros([4, 0], int)), mg.gather_nd(x, np.zeros([0, 2], int))
    mg.boolean_mask(x, np.eye(2, 3) > 0), mg.where(True, x, x), mg.matmul(x, x[:1], True)
    mg.einsum("abc,adc->abd", x, mg.ones([2, 4, 5])), mg.matmul(x[:, None], mg.ones([4, 5, 6]))
    long = mg.ones([3, 37])  # Runtimes take long rows several elements at a time.
    nn.softmax(long), nn.log_softmax(long), nn.log_softmax(long, 0), nn.top_k(long, 1)
    mg.reduce_max(long, 1), mg.reduce_min(long, 0), mg.argmin(long, 1), nn.top_k(long, 9)
    mg.repeat(x, 0, 1), mg.repeat(x, [3], -2), mg.roll(x, [-7], [-1])
    shapes.require_same_shape(x, x), logic.zero_or_quotient(x, x)
    for padding in "SAME", "VALID":
        for window, strides in ((1, 2), (4, 5)), ((3, 2), (2, 1)):
            y = nn.conv2d(images, mg.ones([*window, 2, 6]), strides, padding)
            nn.conv2d_transpose(y, mg.ones([*window, 2, 6]), images.shape, strides, padding)
            nn.max_pool(images, window, strides, padding)
            nn.avg_pool(images, window, strides, padding)
    nn.conv2d(images, mg.ones([3, 2, 4, 3]), 1, "SAME", dilations=[2, 3])
    nn.conv2d(images, mg.ones([3, 2, 4, 3]), 2, "SAME", dilations=[2, 3])
    nn.max_pool(images, 9, 1, "SAME"), nn.avg_pool(images, 9, 1, "SAME")


class Noting(extend.Transform):
    def __init__(self):
        self.calls = collections.defaultdict(dict)

    def apply(self, op, inputs, attributes, name):
        sizes = [x for kind, x in zip(op.kinds(len(inputs)), inputs, strict=True) if kind.static]
        if op.name != "Fill":  # It makes the others' inputs.
            self.calls[op][repr([[x.spec for x in inputs], sizes, attributes])] = inputs, attributes
        return op(*inputs, name=name, **attributes)


@pytest.fixture(scope="module")
def calls():
    with mg.Graph().as_default(), mg.eager_mode(), extend.transforming(Noting()) as seen:
        corners()
    usual = collected_calls()
    return {op: [*usual.get(op.name, [])[:CALLS_TRIED], *seen.calls[op].values()] for op in RULES}


@pytest.fixture(autouse=True)
def eagerly():
    with mg.Graph().as_default(), mg.eager_mode(), np.errstate(all="ignore"):
        yield


def edges(dtype):
    if dtype.is_bool:
        return np.array([False, True])
    if dtype.is_integer:
        near = [dtype.min, dtype.min + 1, dtype.max // 3, dtype.max - 1, dtype.max]
        return np.array([*near, -7, -2, -1, 0, 1, 2, 3, 7, 39]).astype(dtype.numpy)
    limits = np.finfo(dtype.numpy)
    sizes = [
        0,
        limits.tiny**0.6,
        1e-8,
        1e-4,
        0.1,
        0.5,
        0.9,
        1,
        1.5,
        np.pi / 2,
        2.5,
        np.pi,
        5,
        9,
        17,
        26,
        80,
    ]
    sizes = np.array([*sizes, 200, 1e4, 1e9, limits.max**0.6, limits.max, np.inf], dtype.numpy)
    return np.array([*sizes, *-sizes[1:], np.nan], dtype.numpy)


def draws(dtype, shape, random, moderate):
    """Yield arrays whose sums do not hang on the order of the terms."""
    if not dtype.is_floating:
        yield random.integers(-9, 9, shape)
        yield from (random.choice(edges(dtype), shape) for _ in range(6))
        return
    yield (quarters := random.integers(-9, 9, shape) / 4)
    for special, share in ([np.nan], 0.1), ([np.inf, -np.inf, np.nan, 0], 0.4), ([-np.inf], 0.9):
        yield np.where(random.uniform(size=shape) < share, random.choice(special, shape), quarters)
    limits = np.finfo(dtype.numpy)
    for size in [1e-2, 30] if moderate else [1e-2, 30, limits.tiny**0.6, -limits.max]:
        yield size * random.uniform(0.5, 1, shape)


def variations(op, arrays, random):
    """Yield other inputs of the same shapes. Sizes and indices stay as they are."""
    series = [
        [x] * 8
        if kind.accepts == dtypes.INTEGERS
        else draws(mg.as_dtype(x.dtype), x.shape, random, op.name in MODERATE)
        for kind, x in zip(op.kinds(len(arrays)), arrays, strict=True)
    ]
    for values in zip(*series, strict=False):
        if op.name == "Einsum" and len(values) > 2 and any(np.isinf(x).any() for x in values):
            continue  # Whether that gives inf or NaN depends on the order of the products.
        yield [np.asarray(new).astype(old.dtype) for new, old in zip(values, arrays, strict=True)]


def in_dtype(op, inputs, dtype):
    """Give the inputs `dtype`, and the sizes and indices some type of integer."""
    arrays, index_dtype = [], INTEGERS[DTYPES.index(dtype) % len(INTEGERS)]
    for kind, x in zip(op.kinds(len(inputs)), map(np.asarray, inputs), strict=True):
        if kind.accepts == dtypes.INTEGERS:
            arrays.append(x.astype(index_dtype.numpy) if (x >= 0).all() else x)
        elif kind.default:  # The statistics of a batch norm.
            arrays.append(x.astype(np.promote_types(dtype.numpy, np.float32)))
        else:
            arrays.append(x.astype(dtype.numpy) if dtype in kind.accepts else x)
    return arrays


def examples_of(op, calls, dtype):
    """Return inputs and attributes. For an elementwise op, each edge meets each other one."""
    if op.name == "Cast":  # A float that no integer holds may become any.
        inside = edges(dtype)[abs(edges(dtype)) < 127] if dtype.is_floating else edges(dtype)
        return [([inside if to.is_integer else edges(dtype)], {"dtype": to}) for to in DTYPES]
    if op.name == "Range":
        bounds = [(0, 3, 0.03), (0.1, 0.7, 0.1), (1, 120, 1.3), (5, 5, 1), (100, 1, -7)]
        bounds += [(dtype.min, dtype.max, dtype.max // 3)]
        return [(three, {"count": None}) for three in bounds]
    if not op.elementwise or op.name == "BiasAdd":
        return calls[op]
    vectors = [edges(dtype if kind.tied else dtypes.bool) for kind in op.takes]
    if op.name in ("Mod", "FloorDivide", "Pow") and dtype.is_integer:
        vectors[1] = vectors[1][vectors[1] >= 0 if op.name == "Pow" else vectors[1] != 0]
    return [([x.reshape(-1, *[1] * axes) for axes, x in enumerate(vectors)], {})]


class Exported:
    """A function's file, loaded in onnxruntime."""

    def __init__(self, function, arrays, folder, shapes=None):
        shapes = shapes or [x.shape for x in arrays]
        specs = [mg.TensorSpec(shape, x.dtype) for shape, x in zip(shapes, arrays, strict=True)]
        mg.export.to_onnx(function, specs, folder / "model.onnx")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        self.function = function
        self.session = onnxruntime.InferenceSession(folder / "model.onnx", options)

    def run(self, arrays):
        names = [x.name for x in self.session.get_inputs()]
        return self.session.run(None, dict(zip(names, map(np.asarray, arrays), strict=True)))

    def check(self, arrays, least=0):
        """A float may be off by a small share of itself, or by `least` roundings of one."""
        expected = mg.nest.flatten(self.function(*map(mg.constant, arrays)))
        for got, right in zip(self.run(arrays), map(np.asarray, expected), strict=True):
            assert (got.dtype, got.shape) == (right.dtype, right.shape), arrays
            if right.dtype.kind != "f":
                np.testing.assert_array_equal(got, right, f"at {arrays}")
                continue
            floats = [x.dtype for x in (*arrays, right) if x.dtype.kind == "f"]
            limits = np.finfo(min(floats, key=lambda dtype: dtype.itemsize))
            share = {16: 2e-3, 32: 1e-5, 64: 1e-12}[limits.bits]
            allowed = max(least * limits.eps, limits.tiny)
            np.testing.assert_allclose(got, right, share, allowed, err_msg=f"at {arrays}")


def trials(op, arrays, attributes, random):
    """Yield a function, the shapes that it goes out with, and lists of inputs to run it on."""
    kinds = op.kinds(len(arrays))
    # In a file with known sizes they are constants, and in the other one they are fed.
    is_sizes = [kind.static for kind in kinds]
    others = [] if op.elementwise or op.name == "Range" else list(variations(op, arrays, random))
    empty = [
        [x if stays else emptied(x, size) for x, stays in zip(arrays, is_sizes, strict=True)]
        for size in sorted({size for x in arrays for size in x.shape})
    ]

    def with_constants(*inputs):
        given = zip(is_sizes, arrays, inputs, strict=True)
        return op(*[constant if stays else x for stays, constant, x in given], **attributes)

    def with_fed_sizes(*inputs):
        return op(*inputs, **attributes)

    yield with_constants, [x.shape for x in arrays], [arrays, *others]
    for inputs in empty if mg.as_dtype(arrays[0].dtype) in (mg.float32, mg.int64) else []:
        yield with_constants, [x.shape for x in inputs], [inputs]
    unknown = [
        x.shape if stays else [None] * x.ndim for x, stays in zip(arrays, is_sizes, strict=True)
    ]
    function = with_fed_sizes
    if op.name.startswith("Conv2D"):  # ONNX needs the kernel's shape, and the output's channels.
        unknown[1], function = arrays[1].shape, with_constants
    if op.name == "GatherNd":  # The depth of the indices settles the result's rank.
        unknown[1][-1] = arrays[1].shape[-1]
    if op.name in ("Unstack", "Squeeze"):
        unknown[0] = arrays[0].shape if attributes.get("axes") is None else unknown[0]
    fitting = [run for run in empty if all(map(compatible, unknown, [x.shape for x in run]))]
    yield function, unknown, [arrays, *others, *fitting]
    if op.name == "Conv2D":  # With known channels, it needs no loop over the groups.
        yield function, [[None, None, None, arrays[0].shape[3]], unknown[1]], [arrays, *others]


def accepts(function, arrays):
    try:
        return bool(mg.nest.flatten(function(*map(mg.constant, arrays))))
    except (ValueError, mg.errors.InvalidArgumentError):
        return False


def is_refused(op, dtype, sizes):
    """These are all the calls that may not go out."""
    return (
        (op.name in NOT_IN_FLOAT64 and dtype is mg.float64)
        or (op.name in ON_IMAGES and 0 in sizes[0][1:])
        or (op.name.startswith("Conv2D") and 0 in sizes[1])
        or (op.name == "Repeat" and tuple(sizes[1]) not in ((), (1,)))
        or (op.name == "GatherNd" and sizes[1][-1] == 0)
    )


PLAIN = [op for op in RULES if op.name not in STRUCTURAL]


@pytest.mark.parametrize("op", PLAIN, ids=lambda op: op.name)
def test_a_rule_gives_what_its_op_gives_or_the_export_is_refused(op, calls, tmp_path):
    random, tried = np.random.default_rng(zlib.crc32(op.name.encode())), set()
    taken = [t for t in DTYPES if any(t in k.accepts for k in op.takes if k.tied)] or [mg.float32]
    for dtype in taken:
        least = 100 if op.name in CANCELLING else op.name in PERIODIC and dtype is mg.float64
        for inputs, attributes in examples_of(op, calls, dtype):
            arrays = in_dtype(op, inputs, dtype)
            for function, sizes, runs in trials(op, arrays, attributes, random):
                if not (runs := [run for run in runs if accepts(function, run)]):
                    continue
                tried.add(dtype)
                if is_refused(op, dtype, sizes):
                    message = rf"(?s)cannot export {op.name}.*{re.escape(__file__)}:\d+: return op"
                    with pytest.raises((NotImplementedError, ValueError), match=message):
                        Exported(function, arrays, tmp_path, sizes)
                    continue
                exported = Exported(function, arrays, tmp_path, sizes)
                for run in runs:
                    # If only a run shows that an image has no pixels, onnxruntime may raise.
                    lacks_pixels = op.name in ON_IMAGES and 0 in run[0].shape[1:]
                    with contextlib.suppress(*[Fail, InvalidArgument] * lacks_pixels):
                        exported.check(run, least)
    assert tried == set(taken)


def through_structures(x, table):
    """A program with the ops of `STRUCTURAL`, for any dtype."""
    rows = mg.shape(x)[0]
    mirror = mg.custom_gradient(lambda x: (x[:, ::-1], mg.identity))
    with mg.control_dependencies([mg.no_op()]):
        return [
            mg.cond(rows > 2, lambda: (x[1:], 1), lambda: (mirror(x), 2)),
            mg.while_loop(lambda i, _: i < rows, lambda i, y: (i + 1, y[::-1]), (0, x)),
            mg.scan(lambda _, pair: pair[1], (x, x[::-1]), table[0], reverse=True),
            mg.map_fn(lambda row: mg.map_fn(lambda _: row, table), x),
            mg.map_fn(lambda row: row[::-1], np.asarray(TABLE, x.dtype.numpy)),
            mg.recompute_grad(lambda x: x[::-1])(x),
            mg.gather(table, mg.range(rows) % 2),
        ]


TABLE = [[1, 0], [0, 3], [2, 2]]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_branches_loops_and_variables_go_out_with_any_number_of_rows(dtype, tmp_path):
    table, random = mg.Variable(np.asarray(TABLE, dtype.numpy)), np.random.default_rng(0)
    # Traced, since an eager loop without turns cannot know the shape of a row.
    function = mg.function(lambda x: through_structures(x, table))
    runs = [[random.choice(edges(dtype), (rows, 2))] for rows in (0, 1, 4)]
    any_rows = Exported(function, runs[0], tmp_path, [[None, 2]])
    for run in runs:
        any_rows.check(run)
        Exported(function, run, tmp_path).check(run)


def test_a_loop_without_turns_gives_no_rows_even_of_an_unknown_width(tmp_path):
    x = np.ones((0, 3), np.float32)
    exported = Exported(lambda x: mg.map_fn(mg.sin, x), [x], tmp_path, [[None, None]])
    assert exported.run([x])[0].shape == (0, 0)
    exported.check([np.ones((2, 0), np.float32)])
    exported.check([np.ones((2, 3), np.float32)])


@pytest.mark.parametrize("dtype", [mg.float16, mg.float32, mg.float64, mg.int32], ids=str)
def test_neighbours_that_onnxruntime_merges_keep_their_meaning(dtype, tmp_path):
    def pairs(x):
        return [nn.relu6(nn.relu(x)), mg.cast(mg.cast(x, mg.float16), mg.float64), x + 2048 - 2048]

    Exported(pairs, [edges(dtype)], tmp_path).check([edges(dtype)])


def test_a_long_sum_does_not_drift(tmp_path):
    def sums(x):
        reductions = mg.reduce_sum, mg.reduce_mean, mg.reduce_logsumexp, mg.cumsum
        return [[f(x, 0) for f in reductions], mg.norm(x, axis=0), mg.einsum("ij->j", x)]

    x = np.full((300_000, 2), 0.1, np.float32)
    Exported(sums, [x], tmp_path).check([x])
