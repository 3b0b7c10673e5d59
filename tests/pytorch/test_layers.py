"""The layers of transformers and modern convolutional networks give PyTorch's values and slopes."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import minigraph as mg
from minigraph import layers, nn
from minigraph.testing import evaluate
from tests.pytorch import record_layers as cases
from tests.pytorch.record_layers import HIDING, IDS, MASK, MASKS, wave

ANSWERS = json.loads(cases.ANSWERS.read_text("utf-8"))
FIRST = "channels_first"
attend = nn.scaled_dot_product_attention
FUNCTIONS = {
    "gelu": lambda x: nn.gelu(3 * x),
    "approximate gelu": lambda x: nn.gelu(3 * x, approximate=True),
    "silu": lambda x: nn.silu(3 * x),
    "selu": lambda x: nn.selu(3 * x),
    "layer_norm": nn.layer_norm,
    "layer_norm of two axes": lambda *x: nn.layer_norm(*x, 0.1),
    "attention": attend,
    "causal attention": lambda *x: attend(*x, is_causal=True),
    "attention with a boolean mask": lambda *x: attend(*x, MASK),
    "attention with a float mask": lambda q, k, v, mask: attend(q, k, v, mask + HIDING),
    "causal attention with a mask": lambda *x: attend(*x, MASK, is_causal=True),
    "attention with shared keys": attend,
    "conv1d": lambda *x: nn.conv1d(*x, [1, 2, 1], "SAME"),
    "grouped conv2d": lambda *x: nn.conv2d(*x, [1, 2], "SAME"),
    "grouped conv2d_transpose": lambda *x: nn.conv2d_transpose(*x, [1, 4, 3, 6], [2, 1], "VALID"),
    "depthwise_conv2d": lambda *x: nn.depthwise_conv2d(*x, [1, 1, 1, 1], "VALID", [2, 3]),
    "separable_conv2d": lambda *x: nn.separable_conv2d(*x, 1, "VALID"),
}
LAYERS = {
    "Embedding": lambda dtype: layers.Embedding(4, 2, dtype=dtype),
    "LayerNormalization": lambda _: layers.LayerNormalization(),
    "LayerNormalization of middle axes": lambda _: layers.LayerNormalization([1, 2]),
    "GroupNormalization": lambda _: layers.GroupNormalization(2),
    "GroupNormalization with channels first": lambda _: layers.GroupNormalization(2, axis=1),
    "instance normalization": lambda _: layers.GroupNormalization(-1),
    "MultiHeadAttention": lambda _: layers.MultiHeadAttention(2, 2),
    "MultiHeadAttention's scores": lambda _: layers.MultiHeadAttention(2, 2, dropout=0.5),
    "masked cross-attention": lambda _: layers.MultiHeadAttention(2, 2, 3, output_shape=(2, 2)),
    "causal Conv1D": lambda _: layers.Conv1D(2, 2, padding="causal", dilation_rate=3, groups=2),
    "Conv1D with channels first": lambda _: layers.Conv1D(2, 3, 2, "same", FIRST, 1, "gelu"),
    "grouped Conv2D": lambda _: layers.Conv2D(3, 2, groups=3),
    "DepthwiseConv2D": lambda _: layers.DepthwiseConv2D(3, 2, "same"),
    "DepthwiseConv2D with channels first": lambda _: layers.DepthwiseConv2D(
        2, depth_multiplier=3, data_format=FIRST, dilation_rate=2
    ),
    "SeparableConv2D": lambda _: layers.SeparableConv2D(
        3, 2, 2, depth_multiplier=2, activation="swish"
    ),
    "GlobalAveragePooling2D": lambda _: layers.GlobalAveragePooling2D(),
    "UpSampling2D": lambda _: layers.UpSampling2D((2, 3)),
    "bilinear UpSampling2D": lambda _: layers.UpSampling2D(2, FIRST, "bilinear"),
}
CALLS = {  # The number of inputs, and how the layer gets them. The others take one.
    "Embedding": (0, lambda layer: layer(IDS)),
    "MultiHeadAttention": (1, lambda layer, x: layer(query=x, value=x, use_causal_mask=True)),
    "MultiHeadAttention's scores": (
        1,
        lambda layer, x: layer(
            x, x, use_causal_mask=True, return_attention_scores=True, training=True
        )[1],
    ),
    "masked cross-attention": (3, lambda layer, *x: layer(*x, attention_mask=MASKS)),
}


def make(case, dtype):
    """Return the case as a function of its inputs, those inputs, its layer, and its weights."""
    arrays = [array.astype(dtype) for array in cases.arrays(case)]
    if case in FUNCTIONS:
        return FUNCTIONS[case], arrays, layers.Layer(), []
    layer = LAYERS[case](dtype)
    count, call = CALLS.get(case, (1, lambda layer, x: layer(x)))
    return lambda *inputs: call(layer, *inputs), arrays[:count], layer, arrays[count:]


def with_gradients(case, function, layer):
    def program(*inputs):
        with mg.GradientTape() as tape:
            tape.watch(inputs)
            y = function(*inputs)
        seed = mg.constant(wave(np.shape(ANSWERS[case][0])), y.dtype)
        gradients = tape.gradient(y, [*inputs, *layer.variables], seed, "zero")
        return [y, *map(mg.convert_to_tensor, gradients)]

    return program


def eagerly(case, dtype, wrap=lambda program: program):
    with mg.Graph().as_default(), mg.eager_mode():
        function, inputs, layer, weights = make(case, dtype)
        inputs = list(map(mg.constant, inputs))
        function(*inputs)
        layer.set_weights(weights)
        return evaluate(wrap(with_gradients(case, function, layer))(*inputs))


def in_a_session(case, dtype):
    """A layer knows only the sizes that its weights need, and a function none."""
    with mg.Graph().as_default(), mg.Session() as session:
        function, inputs, layer, weights = make(case, dtype)
        known = {1, 2} if "middle" in case else {1 if "first" in case else -1} if weights else ()
        fed = [
            mg.placeholder(
                dtype, [n if {i, i - x.ndim} & {*known} else None for i, n in enumerate(x.shape)]
            )
            for x in inputs
        ]
        results = with_gradients(case, function, layer)(*fed)
        layer.set_weights(weights)
        return session.run(results, dict(zip(fed, inputs, strict=True)))


def test_every_recorded_case_is_checked():
    assert set(ANSWERS) == set(cases.SHAPES) == {*FUNCTIONS, *LAYERS}


@pytest.mark.parametrize(
    ("dtype", "tolerance", "backend"),
    [
        (np.float64, 1e-11, "numpy"),
        (np.float32, 5e-6, "numpy"),
        (np.float32, 5e-6, "numba"),
        (np.float16, 1e-2, "numpy"),
    ],
    indirect=["backend"],
)
@pytest.mark.parametrize("case", ANSWERS)
def test_values_and_gradients_are_pytorchs_with_the_same_bits_in_all_modes(case, dtype, tolerance):
    results = eagerly(case, dtype)
    assert results[0].dtype == dtype
    largest = max(np.abs(answer).max() for answer in ANSWERS[case])
    for result, answer in zip(results, ANSWERS[case], strict=True):
        assert result.shape == np.shape(answer)
        assert_allclose(result, answer, rtol=0, atol=tolerance * largest)
    for others in (eagerly(case, dtype, mg.function), in_a_session(case, dtype)):
        assert [x.tobytes() for x in others] == [x.tobytes() for x in results]


@pytest.mark.parametrize("case", [case for case in ANSWERS if case != "Embedding"])
def test_jvp_vmap_and_three_orders_of_derivative_agree_with_plain_calls(case):
    with mg.Graph().as_default(), mg.eager_mode():
        function, inputs, layer, weights = make(case, np.float64)
        function(*map(mg.constant, inputs))
        layer.set_weights(weights)
        directions = [wave(x.shape, 20) for x in inputs]

        def moved(t):
            return function(*(x + t * d for x, d in zip(inputs, directions, strict=True)))

        def along(t):
            return mg.reduce_sum(mg.sin(moved(t)))

        def difference(f):
            return (f(zero + 1e-6) - f(zero - 1e-6)).numpy() / 2e-6

        zero, steps = mg.zeros([], mg.float64), mg.constant([0, 0.1, -0.3], mg.float64)
        assert_allclose(mg.jvp(moved, (zero,), (zero + 1,))[1], difference(moved), 1e-6, 1e-7)
        for f in (along, mg.grad(along), mg.grad(mg.grad(along))):
            assert_allclose(mg.grad(f)(zero), difference(f), 1e-6, 1e-7)
        for f in (moved, mg.grad(along)):
            assert_allclose(mg.vmap(f)(steps), [f(t).numpy() for t in steps], 1e-10, 1e-10)
