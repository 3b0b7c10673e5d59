import numpy as np
import onnx
import onnxruntime
import pytest

import minigraph as mg
from examples import gpt, pretrained_resnet
from minigraph import extend, nn
from minigraph.export.writer import RULES, node
from minigraph.ops import unary
from minigraph.testing import evaluate

RANDOM = np.random.default_rng(0)
ROWS, IMAGES = [None, 3, 4], [None, 7, 6, 4]


@pytest.fixture(autouse=True)
def eagerly():
    with mg.Graph().as_default(), mg.eager_mode():
        yield


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def run(path, *arrays):
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path)
    return session.run(None, {x.name: a for x, a in zip(session.get_inputs(), arrays, strict=True)})


def normal(shape, size=2):
    return RANDOM.normal(size=[size if n is None else n for n in shape]).astype(np.float32)


def whole(x):
    return mg.cast(x * 3, mg.int32)


def kernel(*shape):
    return np.cos(np.arange(np.prod(shape), dtype=np.float32)).reshape(shape)


UNARY = [mg.negative, mg.abs, mg.sign, mg.square, mg.exp, mg.expm1, mg.sin, mg.cos, mg.tan, mg.tanh]
UNARY += [mg.sigmoid, mg.floor, mg.ceil, mg.round, nn.relu, nn.relu6, nn.elu, nn.softplus]
UNARY += [
    nn.softsign,
    nn.leaky_relu,
    nn.softmax,
    nn.log_softmax,
    mg.is_nan,
    mg.is_inf,
    mg.is_finite,
]
UNARY += [mg.stop_gradient, mg.zeros_like, mg.shape, mg.size, mg.rank, mg.matrix_transpose]
BINARY = [mg.add, mg.subtract, mg.multiply, mg.divide, mg.maximum, mg.minimum, mg.mod, mg.floordiv]
BINARY += [mg.equal, mg.not_equal, mg.less, mg.less_equal, mg.greater, mg.greater_equal]
REDUCTIONS = [mg.reduce_sum, mg.reduce_mean, mg.reduce_prod, mg.reduce_max, mg.reduce_min]

PROGRAMS = {
    "unary": (lambda x: [f(x) for f in UNARY], ROWS),
    "positive": (
        lambda x: [f(abs(x)) for f in (mg.sqrt, mg.rsqrt, mg.reciprocal, mg.log, mg.log1p)],
        ROWS,
    ),
    "binary": (lambda x: [f(x, x[:, :1] + 0.1) for f in BINARY] + [abs(x) ** x], ROWS),
    "integers": (lambda x: [f(whole(x), [2, -3, 4, 5]) for f in BINARY], ROWS),
    "logic": (
        lambda x: [
            [(x > 0) & (x < 1), (x > 0) | (x < -1), (x > 0) ^ (x < 1), ~(x > 0)],
            [mg.reduce_all(x > -1, 1), mg.reduce_any(x > 1, [0, 2], True), x[x[:, :, 0] > 0]],
            [mg.where(x[:, 0, 0] > 0, x, -x), mg.where_v2(x > 0, x, 2.0), mg.add_n([x, x, x])],
        ],
        ROWS,
    ),
    "reductions": (
        lambda x: [
            [[f(x), f(x, -1), f(x, [0, 2], True), f(x, [])] for f in REDUCTIONS],
            [mg.reduce_logsumexp(x, 1), mg.argmax(x, 1), mg.argmin(x, -1), nn.top_k(x, 2)],
            [mg.cumsum(x, 1), mg.cumsum(x, -1, True, True), nn.moments(x, [1]), mg.norm(x, axis=1)],
            [nn.l2_normalize(x, -1), mg.clip_by_value(x, -0.5, 0.5)],
        ],
        ROWS,
    ),
    "products": (
        lambda x: [
            [x @ kernel(4, 2), mg.matmul(x, x, True), mg.matmul(x, x, False, True)],
            [mg.einsum("bij,bkj->kib", x, x), mg.tensordot(x, kernel(4, 2), 1)],
            [mg.matrix_determinant(x[:, :, :3]), mg.matrix_band_part(x, 1, 0)],
        ],
        ROWS,
    ),
    "shapes": (
        lambda x: [
            [mg.reshape(x, [mg.shape(x)[0], -1, 2]), mg.layers.flatten(x), mg.transpose(x)],
            [mg.squeeze(mg.expand_dims(x, -1), -1), mg.transpose(x, [1, -1, 0])],
            [mg.tile(x, [2, 1, 3]), mg.pad(x, [[0, 1], [2, 0], [1, 1]], constant_values=3)],
            [mg.broadcast_to(x[:, :1], mg.shape(x)), mg.fill(mg.shape(x)[:2], x[0, 0, 0])],
            [mg.concat([x, -x], -1), mg.stack([x, -x], -1), mg.unstack(x, axis=1)],
            [mg.split(x, 2, -1), mg.split(x, [1, -1], 0), mg.split(x, [1, 2], 1)],
            [mg.reverse(x, [0, -1]), mg.range(mg.shape(x)[0]), mg.one_hot(whole(x), 3, axis=1)],
        ],
        ROWS,
    ),
    "indices": (
        lambda x: [
            [x[1], x[..., ::-2], x[None, :, -1, 1:3], x[-1:, None], x[mg.shape(x)[0] - 1 :]],
            [x[mg.shape(x)[0] - 1, 1], mg.slice(x, [1, 0, 1], [-1, 2, 2])],
            [mg.gather(x, [[2, 0]], axis=1), mg.gather_nd(x, [[1, 2], [0, 0]])],
        ],
        ROWS,
    ),
    **{
        f"images {padding} {shape[1]}": (
            lambda x, padding=padding: [
                nn.conv2d(x, kernel(3, 2, 4, 5), [1, 2, 1, 1], padding),
                nn.conv2d(x, kernel(2, 3, 4, 5), 1, padding, dilations=2),
                nn.max_pool(x, [3, 2], [2, 2], padding),
                nn.avg_pool(x, [3, 2], [2, 1], padding),
            ],
            shape,
        )
        for padding in ("SAME", "VALID")
        for shape in (IMAGES, [None, None, None, 4])
    },
    "transposed": (
        lambda x: [
            nn.conv2d_transpose(x, kernel(3, 3, 2, 4), [mg.shape(x)[0], *sizes, 2], 2, padding)
            for sizes, padding in [((14, 11), "SAME"), ((16, 13), "VALID")]
        ],
        IMAGES,
    ),
    "control flow": (
        lambda x: [
            mg.cond(mg.size(x) > 100, lambda: (mg.sin(x), 1), lambda: (x * 2, 2)),
            mg.while_loop(lambda i, _: i < mg.shape(x)[0], lambda i, y: (i + 1, y * x), (0, x)),
            mg.scan(lambda a, b: mg.tanh(a + b), x, reverse=True),
            mg.map_fn(lambda row: mg.cond(row[0, 0] > 0, lambda: row, lambda: -row), x),
            mg.scan(lambda a, b: a * b, kernel(3, 3, 4), x[0]),
        ],
        ROWS,
    ),
    "transforms": (
        lambda x: [
            mg.vmap(lambda row: row @ kernel(4, 2))(x),
            mg.recompute_grad(mg.sin)(x),
            mg.custom_gradient(lambda x: (x * 2, mg.identity))(x),
        ],
        ROWS,
    ),
}


def assert_agrees(path, function, shape):
    for size in (8, 11):
        x = normal(shape, size)
        expected = mg.nest.flatten(evaluate(function(mg.constant(x))))
        for number, (found, wanted) in enumerate(zip(run(path, x), expected, strict=True)):
            assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape), number
            np.testing.assert_allclose(found, wanted, 1e-4, 1e-5, err_msg=str(number))


@pytest.mark.parametrize("label", PROGRAMS)
def test_onnxruntime_gives_our_answers_for_any_batch_size(label, path):
    function, shape = PROGRAMS[label]
    mg.export.to_onnx(function, [mg.TensorSpec(shape)], path)
    assert_agrees(path, function, shape)


LAYERS = {
    "group norm": lambda: mg.layers.GroupNormalization(2),
    "layer norm": mg.layers.LayerNormalization,
    "depthwise": lambda: mg.layers.DepthwiseConv2D(3, depth_multiplier=2, activation="gelu"),
    "separable": lambda: mg.layers.SeparableConv2D(5, 3, 2, "same", activation="silu"),
    "groups": lambda: mg.layers.Conv2D(6, 2, groups=2, activation="selu"),
    "nearest": mg.layers.UpSampling2D,
    "bilinear": lambda: mg.layers.UpSampling2D(interpolation="bilinear"),
    "average": mg.layers.GlobalAveragePooling2D,
    "conv1d": lambda: mg.layers.Sequential([lambda x: x[:, 0], mg.layers.Conv1D(2, 3)]),
    "mirror": lambda: lambda x: mg.pad(x, [[0, 0], [1, 2], [2, 0], [0, 0]], "REFLECT"),
    "resize": lambda: lambda x: mg.image.flip_left_right(mg.image.resize(x, [5, 9])),
    "attention": lambda: lambda x: nn.scaled_dot_product_attention(x, x, x, x[..., :1].T.T > 0),
    "sort": lambda: lambda x: [mg.sort(x, 1), mg.argsort(x), mg.count_nonzero(x > 0, 1)],
    "numpy": lambda: lambda x: [x[:, [0, -1]], x.std(axis=1), x.reshape(-1, 4).T],
}


@pytest.mark.parametrize("label", LAYERS)
def test_the_layers_of_todays_models_go_out(label, path):
    mg.export.to_onnx(layer := LAYERS[label](), [mg.TensorSpec(IMAGES)], path)
    assert_agrees(path, layer, IMAGES)


def test_the_examples_resnet_goes_out(path):
    model, shape = pretrained_resnet.ResNet18(10, 4), [None, 40, 36, 3]
    mg.export.to_onnx(model, [mg.TensorSpec(shape)], path)
    assert_agrees(path, model, shape)


def test_the_examples_gpt_goes_out_with_any_batch_and_time(path):
    model = gpt.GPT(7, width=16)
    mg.export.to_onnx(model, [mg.TensorSpec([None, None], mg.int32)], path)
    for shape in (1, 32), (3, 5):
        tokens = RANDOM.integers(7, size=shape, dtype=np.int32)
        np.testing.assert_allclose(run(path, tokens)[0], model(tokens), 1e-4, 1e-5)


def convolutional():
    layers = mg.layers
    first = [layers.Conv2D(3, 3, padding="same"), layers.BatchNormalization(), layers.Dropout(0.5)]
    return layers.Sequential([*first, layers.MaxPooling2D(2, 2), layers.Flatten(), layers.Dense(2)])


@pytest.mark.parametrize("mode", ["eager", "function", "graph"])
def test_a_model_goes_out_with_its_present_weights(mode, path):
    with mg.Session() if mode == "graph" else mg.eager_mode():
        model = convolutional()
        model(normal(IMAGES))
        model.set_weights([abs(normal(v.shape.as_list())) for v in model.variables])
        exported = mg.function(model) if mode == "function" else model
        mg.export.to_onnx(exported, [mg.TensorSpec(IMAGES)], str(path))
        assert_agrees(path, model, IMAGES)


def test_a_recurrent_network_keeps_its_length_unknown_too(path):
    cell = mg.rnn.LSTMCell(5)

    def network(x):
        return nn.dynamic_rnn(cell, x, dtype=mg.float32)

    mg.export.to_onnx(network, [mg.TensorSpec([None, None, 3])], path)
    assert_agrees(path, network, [None, None, 3])


def test_the_file_has_the_users_names_and_one_copy_of_a_shared_table(path):
    table = mg.Variable(normal([5, 3]), name="table")

    def model(ids, extra):
        return {"scores": mg.matmul(mg.gather(table, ids) + extra, table, transpose_b=True)}

    signature = [mg.TensorSpec([None], mg.int32, "ids"), mg.TensorSpec([3])]
    mg.export.to_onnx(model, signature, path)
    graph = onnx.load(path).graph
    assert [x.name for x in (*graph.input, *graph.output)] == ["ids", "input_1", "scores"]
    assert graph.input[0].type.tensor_type.shape.dim[0].dim_param
    assert [x.name for x in graph.initializer if x.dims == [5, 3]] == ["table"]


@extend.define_op(extend.like_input, extend.FLOAT, name="Tanh")
def not_tanh(x):
    return -x


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: mg.cholesky(x), r"Cholesky.*\n.*test_onnx.py.*mg.cholesky\(x\)"),
        (lambda x: mg.cond(x[0, 0] > 0, lambda: mg.cholesky(x), lambda: x), "Cholesky"),
        (lambda x: nn.dropout(x, 0.5), "DropoutMask.*training=False"),
        (lambda x: not_tanh(x), "Tanh"),
    ],
)
def test_an_op_that_cannot_go_out_is_named_and_no_file_is_left(function, message, path):
    with pytest.raises(NotImplementedError, match=f"to_onnx cannot export {message}"):
        mg.export.to_onnx(function, [mg.TensorSpec([3, 3])], path)
    assert list(path.parent.iterdir()) == []


@pytest.mark.parametrize(
    ("function", "signature", "message"),
    [
        (mg.sin, mg.TensorSpec([1]), "is a list of TensorSpecs"),
        (mg.sin, [mg.TensorSpec(None)], "of known rank"),
        (lambda x: None, [mg.TensorSpec([1])], "must return tensors"),
        (lambda x: {"input": x}, [mg.TensorSpec([1])], "need different names"),
    ],
)
def test_bad_input_leaves_an_earlier_file_alone(function, signature, message, path):
    path.write_text("earlier")
    with pytest.raises((TypeError, ValueError), match=message):
        mg.export.to_onnx(function, signature, path)
    assert path.read_text() == "earlier"


def test_a_faulty_rule_is_caught_before_anything_is_written(path, monkeypatch):
    monkeypatch.setitem(RULES, unary.sin_op, lambda x: node("Not", x))
    with pytest.raises(ValueError, match=r"(?s)cannot export Sin.*checker.*mg.sin\(x\)"):
        mg.export.to_onnx(lambda x: mg.sin(x), [mg.TensorSpec([3])], path)
    assert list(path.parent.iterdir()) == []


def with_large_weights():
    """The first weight's length is odd, and the last is a constant."""
    flags, dense = mg.Variable(np.arange(1025, dtype=np.uint8)), mg.layers.Dense(1025)
    return lambda x: (dense(x) + mg.cast(flags, x.dtype)) @ kernel(1025, 2) / 1e4


def test_weights_that_fit_are_in_the_one_file(path):
    mg.export.to_onnx(model := with_large_weights(), [mg.TensorSpec(ROWS)], path)
    assert list(path.parent.iterdir()) == [path]
    assert_agrees(path, model, ROWS)


def test_weights_that_do_not_fit_go_to_a_file_that_moves_with_the_model(tmp_path, monkeypatch):
    monkeypatch.setattr("minigraph.export.model.LARGEST_FILE", 10_000)
    (folder := tmp_path / "first").mkdir()
    model = with_large_weights()
    for _ in range(2):  # The second export replaces both files.
        mg.export.to_onnx(model, [mg.TensorSpec(ROWS)], folder / "model.onnx")
    sizes = {file.name: file.stat().st_size for file in folder.iterdir()}
    assert sizes.keys() == {"model.onnx", "model.onnx.data"}
    assert sizes["model.onnx"] < 10_000 < sizes["model.onnx.data"] < 50_000
    assert_agrees(folder.rename(tmp_path / "second") / "model.onnx", model, ROWS)
