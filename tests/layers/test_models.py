"""What recorded answers cannot show of the layers in docs/models.md: extremes, names and errors."""

import copy
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import minigraph as mg
from minigraph import layers, nn
from minigraph.testing import evaluate

RANDOM = np.random.default_rng(0)
X, IMAGES = (RANDOM.standard_normal(shape, np.float32) for shape in [(2, 3, 4), (2, 5, 5, 4)])
attend = nn.scaled_dot_product_attention


@pytest.fixture(autouse=True)
def eager():
    with mg.Graph().as_default(), mg.eager_mode():
        yield


def ones(*shape):
    return np.ones(shape, np.float32)


def slope(function):
    return mg.grad(lambda x: mg.reduce_sum(function(x)))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("gated", [nn.gelu, lambda x: nn.gelu(x, True), nn.silu])
def test_far_from_zero_a_gated_activation_is_relu(gated, dtype):
    most = np.finfo(dtype).max
    x = np.array([-np.inf, -most, -900, 900, most, np.inf], dtype)
    assert_array_equal(gated(x), np.maximum(x, 0))
    assert_array_equal(slope(lambda x: 4 * gated(x))(x), 4 * (x > 0))
    assert_array_equal(slope(slope(gated))(x), 0)
    assert np.isnan(gated(dtype("nan")))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_selu_has_finite_slopes_for_huge_inputs(dtype):
    x = np.array([-1, 1], dtype) * (np.finfo(dtype).max / 2)
    assert_allclose(nn.selu(x), [-1.7581, 1.0507 * float(x[1])], 1e-3)
    assert_allclose(slope(nn.selu)(x), [0, 1.0507], 1e-3)
    assert_array_equal(slope(slope(nn.selu))(x), 0)


@pytest.mark.parametrize("name", ["gelu", "silu", "swish", "selu"])
def test_layers_know_the_activations_by_name(name):
    assert layers.Dense(1, name).activation is getattr(nn, name)


@pytest.mark.parametrize(
    "make", [lambda: nn.layer_norm, layers.LayerNormalization, lambda: layers.GroupNormalization(1)]
)
def test_a_large_mean_costs_normalization_no_digits(make):
    normalize, small = make(), np.float32([[0, 1, 1, 5, 2, 3, 7]])
    for f in (normalize, slope(lambda x: normalize(x) ** 3)):
        assert_allclose(f(small + 2**23), f(small), atol=2e-6)
    assert not normalize(ones(1, 7) * 1234567.9).numpy().any()


def test_float16_is_normalized_and_attended_to_in_float32():
    layer, large = layers.LayerNormalization(), np.float16([[60000, -60000]])
    assert layer(large).numpy().tolist() == [[1, -1]]
    assert (layer(large).dtype, layer.gamma.dtype) == (mg.float16, mg.float32)
    assert_array_equal(attend(large, large, large), large)


@pytest.mark.parametrize("mask", [[[False] * 3], [[-np.inf] * 3]])
def test_queries_that_see_nothing_give_zeros_at_every_order(mask):
    def function(x):
        return attend(x, x, x, mask)

    for f in (function, slope(function), slope(slope(function))):
        assert_array_equal(f(X), 0)


def test_a_hidden_key_may_be_anything():
    keys = X.copy()
    keys[:, 2] = np.nan
    for mask in ([True, True, False], [0, 0, -np.inf]):
        assert_allclose(attend(X, keys, X, mask), attend(X, X[:, :2], X[:, :2]), atol=1e-6)


def test_each_example_of_a_vmap_may_have_its_own_mask_and_tokens():
    masks, table = RANDOM.random((2, 3, 3)) < 0.5, layers.Embedding(2, 4)
    attention = layers.MultiHeadAttention(2, 3)

    def model(tokens, mask):
        return attention(table(tokens), table(tokens), attention_mask=mask)

    tokens = np.int32([[0, 1, 1], [1, 0, 0]])
    assert_allclose(mg.vmap(model)(tokens, masks), model(tokens, masks), atol=1e-6)


def test_attention_drops_weights_only_in_training():
    layer = layers.MultiHeadAttention(2, 3, dropout=0.5)
    assert_array_equal(layer(X, X), layer(X, X, training=False))
    assert not np.allclose(layer(X, X), layer(X, X, training=True))


def test_a_mask_may_be_for_all_examples_for_each_or_for_each_head():
    layer, mask = layers.MultiHeadAttention(2, 3), np.tri(3, dtype=np.int32)
    for shape in [(3, 3), (2, 3, 3), (2, 2, 3, 3)]:
        masked = layer(X, X, attention_mask=np.broadcast_to(mask, shape))
        assert_array_equal(masked, layer(X, X, use_causal_mask=True))


MODELS = {
    "embedding": (lambda: layers.Embedding(3, 2), [np.int32([[1], [2]])], "embeddings"),
    "layer_normalization": (layers.LayerNormalization, [X], "gamma beta"),
    "group_normalization": (lambda: layers.GroupNormalization(2, scale=False), [X], "beta"),
    "multi_head_attention": (
        lambda: layers.MultiHeadAttention(2, 3, use_bias=False),
        [X, X],
        "query/kernel key/kernel value/kernel attention_output/kernel",
    ),
    "conv1d": (lambda: layers.Conv1D(2, 2, groups=2), [X], "kernel bias"),
    "depthwise_conv2d": (lambda: layers.DepthwiseConv2D(2), [IMAGES], "depthwise_kernel bias"),
    "separable_conv2d": (
        lambda: layers.SeparableConv2D(3, 2, depth_multiplier=2),
        [IMAGES],
        "depthwise_kernel pointwise_kernel bias",
    ),
    "up_sampling2d": (layers.UpSampling2D, [IMAGES], ""),
    "global_average_pooling2d": (layers.GlobalAveragePooling2D, [IMAGES], ""),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_layer_has_keras_names_can_be_copied_and_takes_an_empty_batch(name):
    make, inputs, weights = MODELS[name]
    layer = make()
    y = layer(*inputs)
    assert layer.name == name
    assert [v.name for v in layer.variables] == [f"{name}/{w}:0" for w in weights.split()]
    assert_array_equal(copy.deepcopy(layer)(*inputs), y)
    with mg.GradientTape() as tape:
        nothing = layer(*(x[:0] for x in inputs))
    assert nothing.shape.as_list() == [0, *y.shape.as_list()[1:]]
    for gradient in tape.gradient(nothing, layer.variables):
        assert_array_equal(mg.convert_to_tensor(gradient), 0)


def test_the_functional_convolutions_share_their_variables():
    for function, x in ((layers.conv1d, X), (layers.separable_conv2d, IMAGES)):
        first = function(x, 3, 2, name=function.__name__)
        assert_array_equal(function(x, 3, 2, name=function.__name__, reuse=True), first)


@pytest.mark.parametrize("backend", ["numpy", "numba"], indirect=True)
@pytest.mark.parametrize(("inputs", "outputs"), [(1, 1), (1, 2), (3, 1), (3, 2)])
def test_a_grouped_convolution_is_ordinary_ones_side_by_side(inputs, outputs):
    def whole(x, kernel):
        return nn.conv2d(x, kernel, [2, 1], "SAME", dilations=[1, 2])

    def in_parts(x, kernel):
        return mg.concat(list(map(whole, mg.split(x, 4, 3), mg.split(kernel, 4, 3))), 3)

    def results(convolve):
        y, backward = mg.vjp(convolve, x, kernel)
        return evaluate([y, *backward(mg.sin(y))])

    x = RANDOM.standard_normal((3, 9, 8, 4 * inputs), np.float32)
    kernel = RANDOM.standard_normal((3, 2, inputs, 4 * outputs), np.float32)
    for result, expected in zip(results(whole), results(in_parts), strict=True):
        assert_allclose(result, expected, atol=1e-5 * np.abs(expected).max())


def again(layer, first, second, *others):
    layer(first, *others)
    layer(second, *others)


@pytest.mark.parametrize(
    ("misuse", "words"),
    [
        (lambda: nn.gelu([1, 2]), "gelu.*floating-point"),
        (lambda: nn.gelu(X, "none"), "gelu.*True or False"),
        (lambda: nn.layer_norm(X, ones(3)), "layer_norm.*last sizes"),
        (lambda: nn.layer_norm(X, ones(3, 4), ones(4)), "layer_norm.*last sizes"),
        (lambda: nn.layer_norm(X, epsilon=-1), "layer_norm.*epsilon"),
        (lambda: attend(X[0, 0], X, X), r"attention.*time, depth"),
        (lambda: attend(X, X[..., :2], X), "attention.*depths"),
        (lambda: attend(X, X, X[:, :2]), "attention.*keys and values"),
        (lambda: attend(X, X, mg.cast(X, mg.float16)), "attention.*cannot mix"),
        (lambda: attend(X, X, X, [1, 1, 0]), "attention.*booleans"),
        (lambda: attend(X[:, :1], X, X, ones(3, 3)), "attention.*does not broadcast"),
        (lambda: layers.Embedding(3, 2)([3]), r"embedding.*index 3 is not in \[0, 3\)"),
        (lambda: layers.Embedding(3, 2)([-1]), r"embedding.*index -1 is not in \[0, 3\)"),
        (lambda: layers.Embedding(3, 2)(X), "Embedding.*integer"),
        (lambda: layers.Embedding(3, 2, mask_zero=True), "Embedding.*mask_zero"),
        (lambda: layers.LayerNormalization([2, -1])(X), "LayerNormalization.*distinct"),
        (lambda: again(layers.LayerNormalization(), X, X[..., :1]), "LayerNormalization.*sizes"),
        (lambda: layers.GroupNormalization(3)(X), "GroupNormalization.*4 channels.*3 equal"),
        (lambda: layers.GroupNormalization(2, 0)(X), "GroupNormalization.*batch"),
        (lambda: layers.MultiHeadAttention(0, 2), "MultiHeadAttention.*num_heads"),
        (lambda: layers.MultiHeadAttention(2, 2)(IMAGES, IMAGES), "MultiHeadAttention.*time"),
        (lambda: layers.MultiHeadAttention(2, 2)(X, X, X[:, :2]), "MultiHeadAttention.*keys"),
        (lambda: layers.MultiHeadAttention(2, 2)(X, X, X, ones(3, 3)), "MultiHead.*booleans"),
        (lambda: again(layers.MultiHeadAttention(2, 2), X, X[..., :2], X), "MultiHead.*features"),
        (lambda: nn.conv2d(IMAGES, ones(1, 1, 3, 2), 1, "SAME"), "Conv2D.*multiple"),
        (lambda: nn.conv2d(IMAGES, ones(1, 1, 2, 3), 1, "SAME"), "Conv2D.*2 equal groups"),
        (lambda: nn.conv1d(IMAGES, ones(1, 4, 2), 1, "SAME"), "conv1d.*rank 3"),
        (lambda: nn.conv1d(X, ones(1, 4, 2), [1, 1], "SAME"), "conv1d.*stride"),
        (lambda: nn.depthwise_conv2d(IMAGES, ones(1, 1, 2, 2), 1, "SAME"), "depthwise.*channels"),
        (
            lambda: nn.separable_conv2d(IMAGES, ones(1, 1, 4, 1), ones(1, 1, 2, 2), 1, "SAME"),
            "separable.*pointwise",
        ),
        (lambda: layers.Conv2D(3, 1, groups=2), "Conv2D.*3 filters"),
        (lambda: layers.Conv2D(3, 1, groups=3)(IMAGES), "Conv2D.*4 channels"),
        (lambda: again(layers.Conv2D(2, 1), IMAGES[..., :2], IMAGES), "Conv2D.*channels"),
        (lambda: again(layers.Conv1D(2, 1), X[..., :2], X), "Conv1D.*channels"),
        (lambda: layers.Conv1D(2, (1, 1)), "Conv1D.*kernel_size"),
        (lambda: layers.Conv1D(2, 1)(IMAGES), "Conv1D.*rank 3"),
        (lambda: layers.Conv2D(2, 1, padding="causal"), "Conv2D.*padding"),
        (lambda: layers.DepthwiseConv2D(1, depth_multiplier=0), "Depthwise.*depth_multiplier"),
        (lambda: layers.GlobalAveragePooling2D()(X), "GlobalAveragePooling2D.*rank 4"),
        (lambda: layers.UpSampling2D(interpolation="cubic"), "UpSampling2D.*interpolation"),
    ],
)
def test_an_error_names_the_culprit_and_the_users_line(misuse, words):
    kinds = (TypeError, ValueError, NotImplementedError, mg.errors.InvalidArgumentError)
    with pytest.raises(kinds, match=f"{words}.*\n  at {re.escape(__file__)}"):
        misuse()


def test_a_layer_does_not_take_more_fed_channels_for_groups():
    with mg.graph_mode(), mg.Session() as session:
        layer, fed = layers.Conv2D(2, 1), mg.placeholder(mg.float32, [None] * 4)
        layer(IMAGES[..., :2])
        y = layer(mg.tanh(fed))
        session.run(mg.global_variables_initializer())
        with pytest.raises((ValueError, mg.errors.InvalidArgumentError), match="shape"):
            session.run(y, {fed: IMAGES})


@pytest.mark.parametrize(
    ("initializer", "variance"),
    [
        ("glorot_uniform", lambda inputs, outputs: 2 / (inputs + outputs)),
        (None, lambda inputs, outputs: 2 / (inputs + outputs)),
        (mg.glorot_normal_initializer, lambda inputs, outputs: 2 / (inputs + outputs)),
        (mg.initializers.he_normal(), lambda inputs, outputs: 2 / inputs),
    ],
)
def test_attentions_kernels_start_at_the_scale_of_matrices(initializer, variance):
    layer = layers.MultiHeadAttention(
        4, 16, 32, output_shape=[8, 12], kernel_initializer=initializer
    )
    layer(mg.ones([1, 2, 200]), mg.ones([1, 2, 100]))
    found = [x.var() for path, x in layer.state_dict().items() if path.endswith("kernel")]
    fans = [(200, 64), (100, 64), (100, 128), (128, 96)]
    assert_allclose(found, [variance(*pair) for pair in fans], 0.1)
    assert getattr(initializer, "fans", None) is None


@pytest.mark.parametrize("axis", [-1, 1, (1, 2)])
@pytest.mark.parametrize(("dtype", "size"), [("float32", 1), ("float32", 1e30), ("float16", 1e3)])
def test_rms_normalization_follows_its_formula_at_any_size(axis, dtype, size):
    x = (size * np.random.default_rng(0).normal(size=(2, 3, 4))).astype(dtype)
    x[0] = 0
    with mg.Graph().as_default(), mg.eager_mode():
        (norm := layers.RMSNormalization(axis))(x)
        scale = np.arange(1.0, norm.count_params() + 1).reshape(norm.scale.shape)
        norm.load_state_dict({"scale": scale})
        found = norm(x).numpy()
    expected = x / np.sqrt(np.mean(np.float64(x) ** 2, axis, keepdims=True) + 1e-6)
    expected *= scale[:, None] if axis == 1 else scale
    assert found.dtype == dtype
    np.testing.assert_allclose(found, expected, rtol=4 * np.finfo(dtype).eps)


def test_rms_normalization_has_the_gradient_of_its_formula():
    def formula(x):
        return x * mg.rsqrt(mg.reduce_mean(x * x, -1, True) + 0.1)

    x = np.random.default_rng(0).normal(size=(2, 3))
    with mg.Graph().as_default(), mg.eager_mode():
        ways = layers.RMSNormalization(epsilon=0.1), formula
        slopes = [mg.grad(lambda x, f=f: mg.sin(f(x)).sum())(x) for f in ways]
    np.testing.assert_allclose(*slopes, rtol=1e-12)
