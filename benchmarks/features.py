"""The rows of `sweep.py`: each feature, written for minigraph and for a peer.

A row is a *builder* and its arguments, among which a tuple stands for normal numbers of that shape.
The builder returns the row's *sides*: for each interface, minigraph's step and the peer's.
"""

import dataclasses
import os
import subprocess
import sys
import tempfile
from functools import partial
from types import SimpleNamespace
from typing import NamedTuple

import jax
import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch.nn import functional

import minigraph as mg
from minigraph import nn, train

torch.set_num_threads(1)
jax.config.update("jax_cpu_enable_async_dispatch", False)
random = np.random.default_rng(0)
attend, attend_in_torch = nn.scaled_dot_product_attention, functional.scaled_dot_product_attention


class Sizes(NamedTuple):
    images: int
    side: int
    channels: int
    sequences: int
    length: int
    width: int
    rows: int
    words: int
    examples: int

    @property
    def image(self):
        return self.images, self.side, self.side, self.channels

    @property
    def sequence(self):
        return self.sequences, self.length, self.width


def table(sizes):
    """Return the rows by their names."""
    families = [convolutions, on_images, on_sequences, by_index, on_matrices, rarer_ops]
    families += [training, transforms, programs]
    return {name: row for family in families for name, row in family(sizes).items()}


def checked(sides):
    """Return the sides, once their results agree. An entry "compare" says which ones must."""
    compared = sides.pop("compare", list)

    def results(step):
        leaves = jax.tree.leaves(step())
        return compared([np.array(x.detach().numpy() if torch.is_tensor(x) else x) for x in leaves])

    for name, (ours, theirs) in sides.items():
        for x, y in zip(results(ours), results(theirs), strict=True):
            error = np.linalg.norm(np.float64(x) - y) / (np.linalg.norm(np.float64(y)) or 1)
            if x.shape != y.shape or not error < (1e-2 if x.dtype == np.float16 else 1e-3):
                raise ValueError(f"{name}: {x.shape} and {y.shape} differ by {error}")
    return sides


# What many rows share


def normal(shape, scale=1):
    return random.standard_normal(shape, np.float32) * np.float32(scale)


def mlp(library, x, first, second):
    return library.tanh(library.tanh(x @ first) @ second)


def channels_last(function, *arguments, **options):
    """Make one of PyTorch's functions take and give images in minigraph's layout."""
    return lambda x: function(x.permute(0, 3, 1, 2), *arguments, **options).permute(0, 2, 3, 1)


def word_ids(sizes):
    """A few words are frequent, as in a text."""
    return (random.zipf(1.2, 8 * sizes.rows) - 1) % sizes.words


def forward(ours, theirs, *inputs):
    arrays = [normal(x) if isinstance(x, tuple) else x for x in inputs]
    xs, peer = list(map(mg.constant, arrays)), partial(theirs, *map(torch.tensor, arrays))
    traced = partial(mg.function(ours), *xs)
    return {"eager": (partial(ours, *xs), peer), "function": (traced, peer)}


def backward(ours, theirs, *inputs, layers=(), net=None):
    """The result, and the gradients for float inputs and for weights, which are not compared."""
    arrays = [normal(x) if isinstance(x, tuple) else x for x in inputs]
    floats = sum(x.dtype.kind == "f" for x in arrays)
    result = ours(*map(mg.constant, arrays)).numpy()
    weights = [weight for layer in layers for weight in layer.variables]
    parameters = list(net.parameters()) if net else []

    def our_step(upstream, *xs):
        with mg.GradientTape() as tape:
            tape.watch(xs[:floats])
            y = ours(*xs)
        return y, *map(mg.convert_to_tensor, tape.gradient(y, [*xs[:floats], *weights], upstream))

    def their_step(upstream, *xs):
        sources = [x.requires_grad_() for x in xs[:floats]] + parameters
        y = theirs(*xs)
        return y, *torch.autograd.grad(y, sources, upstream)

    sides = forward(our_step, their_step, normal(result.shape).astype(result.dtype), *arrays)
    return sides | {"compare": lambda results: results[: 1 + floats]}


# Images


def convolutions(sizes):
    image, channels, half = sizes.image, sizes.channels, sizes.side // 2
    same = partial(nn.conv2d, strides=1, padding="SAME")

    def convolve(x, kernel, stride=1, function=functional.conv2d, **options):
        return channels_last(function, kernel.permute(3, 2, 0, 1), None, stride, **options)(x)

    rows = {
        "conv_depthwise": [
            lambda x, w: nn.depthwise_conv2d(x, w, 1, "SAME"),
            lambda x, w: convolve(x, w.mT, padding=1, groups=channels),
            *[image, (3, 3, channels, 1)],
        ],
        "conv_separable": [
            lambda x, w, mixing: nn.separable_conv2d(x, w, mixing, 2, "VALID"),
            lambda x, w, mixing: convolve(convolve(x, w.mT, 2, groups=channels), mixing),
            *[image, (3, 3, channels, 1), (1, 1, channels, channels)],
        ],
        "conv_grouped": [
            same,
            partial(convolve, padding=1, groups=4),
            *[image, (3, 3, channels // 4, channels)],
        ],
        "conv_transposed": [
            lambda x, w: nn.conv2d_transpose(x, w, image, 2),
            lambda x, w: convolve(x, w, 2, functional.conv_transpose2d, padding=1),
            *[(sizes.images, half, half, channels), (4, 4, channels, channels)],
        ],
        "conv_dilated": [
            partial(same, dilations=2),
            partial(convolve, padding=2, dilation=2),
            *[image, (3, 3, channels, channels)],
        ],
        "conv_1x1": [same, convolve, image, (1, 1, channels, 2 * channels)],
        "conv_1d": [
            lambda x, w: nn.conv1d(x, w, 1, "SAME"),
            lambda x, w: functional.conv1d(x.mT, w.permute(2, 1, 0), padding=2).mT,
            *[sizes.sequence, (5, sizes.width, sizes.width)],
        ],
    }
    return {name: [backward, *row] for name, row in rows.items()}


def on_images(sizes):
    image, larger, margins = sizes.image, 2 * sizes.side, [[0, 0], [2, 2], [2, 2], [0, 0]]
    pairs = {
        "avg_pool": [
            mg.layers.AveragePooling2D(3, 1, "same"),
            channels_last(functional.avg_pool2d, 3, 1, 1, count_include_pad=False),
        ],
        "max_pool_overlap": [
            mg.layers.MaxPooling2D(3, 2),
            channels_last(functional.max_pool2d, 3, 2),
        ],
        "softmax_axis_1": [lambda x: nn.softmax(x, 1), lambda x: x.softmax(1)],
        "gelu": [nn.gelu, functional.gelu],
        "resize_bilinear": [
            lambda x: mg.image.resize_bilinear(x, [larger, larger], True),
            channels_last(functional.interpolate, larger, mode="bilinear", align_corners=True),
        ],
        "resize_nearest": [mg.layers.UpSampling2D(), channels_last(functional.interpolate, larger)],
        "pad_zeros": [lambda x: mg.pad(x, margins), channels_last(functional.pad, [2] * 4)],
        "pad_reflect": [
            lambda x: mg.pad(x, margins, "REFLECT"),
            channels_last(functional.pad, [2] * 4, "reflect"),
        ],
        "split_concat_stack": [
            lambda x: mg.stack([mg.concat(mg.split(x, 4, 3), 1)] * 2),
            lambda x: torch.stack([torch.cat(x.chunk(4, 3), 1)] * 2),
        ],
        "transpose": [
            lambda x: mg.reshape(mg.transpose(x, [0, 3, 1, 2]), [-1]),
            lambda x: x.permute(0, 3, 1, 2).reshape(-1),
        ],
        "strided_slices": [lambda x: x[:, ::2, ::2] * x[:, 1::2, 1::2]] * 2,
    }
    return {name: [backward, *pair, image] for name, pair in pairs.items()} | {
        "group_norm": [group_norm, image],
        "dropout": [
            drawn,
            partial(nn.dropout, rate=0.2),
            partial(functional.dropout, p=0.2),
            image,
        ],
        "random_normal": [drawn, lambda x: mg.random_normal(image), torch.randn_like, image],
    }


def group_norm(shape):
    layer, net = mg.layers.GroupNormalization(4, epsilon=1e-5), torch.nn.GroupNorm(4, shape[-1])
    return backward(layer, channels_last(net), shape, layers=[layer], net=net)


def drawn(ours, theirs, shape):
    def moments(results):
        """Beside the 100, they must agree within 0.1."""
        return [np.float32([100, results[0].mean(), results[0].std()])]

    return forward(ours, theirs, np.ones(shape, np.float32)) | {"compare": moments}


# Sequences


def on_sequences(sizes):
    batch, length, width = sizes.sequence
    heads, long = [(batch, 4, length, width // 4)] * 3, [(1, 2, 16 * length, 32)] * 3
    causal = partial(attend, is_causal=True), partial(attend_in_torch, is_causal=True)
    mask = np.arange(length) < random.integers(1, length, (batch, 1, 1, 1))
    labels = random.integers(sizes.words, size=sizes.rows // 8)
    return {
        "layer_norm": [
            backward,
            nn.layer_norm,
            lambda x, gamma, beta: functional.layer_norm(x, [width], gamma, beta),
            *[(8 * sizes.rows, width), (width,), (width,)],
        ],
        "rms_norm": [rms_norm, (8 * sizes.rows, width)],
        "stateful_ensemble": [ensemble, (sizes.rows, width)],
        "attention_causal": [backward, *causal, *heads],
        "attention_masked": [backward, attend, attend_in_torch, *heads, mask],
        "attention_long": [backward, *causal, *long],
        "gru": [recurrent, torch.nn.GRU, sizes.sequence, 1, False],
        "lstm_bidirectional": [recurrent, torch.nn.LSTM, sizes.sequence, 1, True],
        "lstm_stacked": [recurrent, torch.nn.LSTM, sizes.sequence, 2, False],
        "cross_entropy": [
            backward,
            lambda x, y: nn.sparse_softmax_cross_entropy_with_logits(labels=y, logits=x),
            partial(functional.cross_entropy, reduction="none"),
            *[(len(labels), sizes.words), labels],
        ],
    }


def rms_norm(shape):
    layer, net = mg.layers.RMSNormalization(), torch.nn.RMSNorm(shape[-1], 1e-6)
    return backward(layer, net, shape, layers=[layer], net=net)


def ensemble(shape):
    """Eight batch norms, each with its own input, return their outputs and new means."""
    layer, paths = mg.layers.BatchNormalization(), ("moving_mean", "moving_variance")
    layer(mg.zeros(shape))

    def ours(x, *statistics):
        state = dict(zip(paths, statistics, strict=True))
        y, state = mg.stateful_call(layer, state, x, training=True)
        return y, state["moving_mean"]

    def theirs(x, *statistics):
        mean, variance = (each.clone() for each in statistics)
        return functional.batch_norm(x, mean, variance, None, None, True, 0.01, 1e-3), mean

    return forward(mg.vmap(ours), torch.vmap(theirs), (8, *shape), *[(8, shape[1])] * 2)


def recurrent(kind, shape, depth, both_ways):
    width, is_gru = shape[-1], kind is torch.nn.GRU
    net = kind(width, width, depth, batch_first=True, bidirectional=both_ways)
    make_cell = mg.rnn.GRUCell if is_gru else partial(mg.rnn.LSTMCell, forget_bias=0)
    cells = [make_cell(width) for _ in net.all_weights]
    stack = mg.rnn.MultiRNNCell(cells) if depth > 1 else cells[0]

    def ours(x):
        if both_ways:
            return mg.concat(nn.bidirectional_dynamic_rnn(*cells, x, dtype=x.dtype)[0], 2)
        return nn.dynamic_rnn(stack, x, dtype=x.dtype)[0]

    ours(mg.zeros(shape))
    gates = np.arange(4 * width).reshape(4, width)
    parts = [gates[order].ravel() for order in ([[0, 1], [2]] if is_gru else [[0, 2, 1, 3]])]
    for cell, values in zip(cells, net.all_weights, strict=True):
        from_input, from_state, bias, second_bias = (x.detach().numpy() for x in values)
        bias[:width] += 20 * is_gru  # The two GRUs are the same only while the reset gate is open.
        weights = np.hstack([from_input, from_state]), bias + second_bias
        cell.set_weights([x[part].T for part in parts for x in weights])
    return backward(ours, lambda x: net(x)[0], shape, layers=cells, net=net)


# Indices and matrices


def by_index(sizes):
    rows, width, ids = sizes.rows, sizes.width, word_ids(sizes)
    pairs = random.integers(rows, size=(40 * rows, 2))
    distinct = random.permutation(rows // 4 * rows).reshape(-1, rows).astype(np.float32)
    return {
        "gather_columns": [
            backward,
            partial(mg.gather, axis=1),
            lambda x, i: x.index_select(1, i),
            *[(width, sizes.words), ids],
        ],
        "gather_nd": [backward, mg.gather_nd, lambda x, i: x[i.unbind(1)], (rows, rows), pairs],
        "scatter_nd": [
            backward,
            lambda x, i: mg.scatter_nd(i, x, [rows, rows]),
            lambda x, i: torch.zeros(rows, rows).index_put(i.unbind(1), x, True),
            *[(len(pairs),), pairs],
        ],
        "segment_sum": [
            backward,
            lambda x, i: mg.unsorted_segment_sum(x, i, rows),
            lambda x, i: torch.zeros(rows, width).index_add(0, i, x),
            *[(len(ids), width), ids % rows],
        ],
        "one_hot": [
            forward,
            lambda i: mg.one_hot(i, width),
            lambda i: functional.one_hot(i, width).float(),
            ids % width,
        ],
        "top_k": [
            backward,
            lambda x: nn.top_k(x, 5)[0],
            lambda x: x.topk(5)[0],
            (sizes.sequences, sizes.words),
        ],
        "sort": [backward, mg.sort, lambda x: x.sort()[0], distinct],
        "argmax": [forward, lambda x: mg.argmax(x, 0), lambda x: x.argmax(0), (rows, rows)],
    }


def on_matrices(sizes):
    rows, width = sizes.rows, sizes.width
    heads = sizes.sequences, sizes.length, 4, width // 4
    scores = [partial(library.einsum, "bqhd,bkhd->bhqk") for library in (mg, torch)]

    def mlp_in(dtype):
        arrays = [normal((height, width), 0.1) for height in (rows // 4, width, width)]
        return [backward, partial(mlp, mg), partial(mlp, torch), *[x.astype(dtype) for x in arrays]]

    return {
        "cumsum": [backward, lambda x: mg.cumsum(x, 1), lambda x: x.cumsum(1), (rows, rows)],
        "einsum": [backward, *scores, heads, heads],
        "small_matmuls": [backward, mg.matmul, torch.matmul, (8 * rows, 4, 4), (8 * rows, 4, 4)],
        "column_variance": [
            backward,
            lambda x: nn.moments(x, [0])[1],
            lambda x: (x - x.mean(0)).square().mean(0),
            (40 * rows, 12),
        ],
        "mlp_float64": mlp_in(np.float64),
        "mlp_float16": mlp_in(np.float16),
    }


def rarer_ops(sizes):
    rows, width, image = sizes.rows, sizes.width, sizes.image
    ids = random.integers(rows, size=8 * rows)
    places = random.permutation(8 * rows)[:rows, None]
    inside = random.uniform(0.05, 0.95, image).astype(np.float32)
    side = min(2 * width, 8 * sizes.channels)
    scales = np.linspace(1, 3, side, dtype=np.float32)  # Singular values that lie well apart.
    square = np.linalg.qr(normal((side, side)))[0] * scales
    triangle = normal((2 * side, 2 * side)) / side + np.eye(2 * side, dtype=np.float32)

    def segments(x, i, reduction):
        index = i[:, None].expand_as(x)
        return torch.zeros(rows, width).scatter_reduce(0, index, x, reduction, include_self=False)

    functions = ["asin", "acos", "atan", "sinh", "cosh", "asinh", "atanh", "lgamma", "digamma"]
    return {
        **{f: [backward, getattr(mg, f), getattr(torch, f), inside] for f in functions},
        "acosh": [backward, mg.acosh, torch.acosh, inside + 1],
        "atan2": [backward, mg.atan2, torch.atan2, image, image],
        "log_sigmoid": [backward, mg.log_sigmoid, functional.logsigmoid, image],
        "segment_max": [
            backward,
            lambda x, i: mg.unsorted_segment_max(x, i, rows),
            lambda x, i: segments(x, i, "amax"),
            *[(len(ids), width), np.concatenate([np.arange(rows), ids[rows:]])],
        ],
        "segment_mean": [
            backward,
            lambda x, i: mg.unsorted_segment_mean(x, i, rows),
            lambda x, i: segments(x, i, "mean"),
            *[(len(ids), width), ids],
        ],
        "scatter_update": [
            backward,
            lambda x, y, i: mg.tensor_scatter_nd_update(x, i, y),
            lambda x, y, i: x.index_put(i.unbind(1), y),
            *[(8 * rows, width), (rows, width), places],
        ],
        "scatter_add": [
            backward,
            lambda x, y, i: mg.tensor_scatter_nd_add(x, i, y),
            lambda x, y, i: x.index_put(i.unbind(1), y, True),
            *[(8 * rows, width), (rows, width), places],
        ],
        "repeat": [
            backward,
            lambda x: mg.repeat(x, 3, 1),
            lambda x: x.repeat_interleave(3, 1),
            image,
        ],
        "roll": [
            backward,
            lambda x: mg.roll(x, [3, 3], [1, 2]),
            lambda x: x.roll([3, 3], [1, 2]),
            image,
        ],
        "svd": [
            backward,
            lambda x: mg.svd(x)[1] ** 2,
            lambda x: torch.linalg.svd(x, False)[0] ** 2,
            square,
        ],
        "qr": [backward, lambda x: mg.qr(x)[0], lambda x: torch.linalg.qr(x)[0], (2 * side, side)],
        "slogdet": [backward, lambda x: mg.linalg.slogdet(x)[1], lambda x: x.slogdet()[1], square],
        "triangular_solve": [
            backward,
            mg.linalg.triangular_solve,
            partial(torch.linalg.solve_triangular, upper=False),
            *[triangle, (2 * side, 16)],
        ],
    }


# Updates of many small variables, and of one large one


def training(sizes):
    shape, optim = (sizes.width, sizes.channels), torch.optim
    return {
        "clip_global_norm": [
            forward,
            lambda *x: mg.clip_by_global_norm(x, 1.0)[0],
            lambda *x: torch._foreach_mul(x, 1 / torch.nn.utils.get_total_norm(x).clamp(1)),
            *[shape] * 200,
        ],
        "adam_200": [update, train.AdamOptimizer, partial(optim.Adam, fused=True), shape],
        "adamw_200": [update, train.AdamWOptimizer, partial(optim.AdamW, fused=True), shape],
        "rmsprop_200": [
            update,
            train.RMSPropOptimizer,
            partial(optim.RMSprop, alpha=0.9, foreach=True),
            shape,
        ],
        "ema_200": [averaging, shape],
        "embedding_adam": [embedding, (sizes.words, sizes.width), word_ids(sizes)],
    }


def variables_and_parameters(count, shape):
    starts = normal((count, *shape), 0.01)
    return list(map(mg.Variable, starts)), [torch.nn.Parameter(torch.tensor(x)) for x in starts]


def update(make_ours, make_theirs, shape):
    """The gradients are so large that epsilons and the slots' initial values do not matter."""
    variables, parameters = variables_and_parameters(200, shape)
    ours, theirs, slopes = (
        make_ours(0.01),
        make_theirs(parameters, 0.01),
        normal((200, *shape), 1e6),
    )
    for parameter, slope in zip(parameters, slopes, strict=True):
        parameter.grad = torch.tensor(slope)

    def our_step(*grads):
        ours.apply_gradients(zip(grads, variables, strict=True))
        return variables[0][0]

    def their_step(*grads):
        theirs.step()
        return parameters[0][0]

    return forward(our_step, their_step, *slopes)


def averaging(shape):
    variables, parameters = variables_and_parameters(200, shape)
    ours, means = train.ExponentialMovingAverage(0.99), [torch.zeros(shape) for _ in parameters]
    ours.apply(variables)
    ours.average(variables[0]).assign(mg.zeros(shape))
    blend = torch.no_grad()(torch._foreach_lerp_)

    def our_step():
        ours.apply(variables)
        return ours.average(variables[0])[0]

    def their_step():
        blend(means, parameters, 0.01)
        return means[0][0]

    return forward(our_step, their_step)


def embedding(shape, ids):
    [variable], [parameter] = variables_and_parameters(1, shape)
    ours, theirs = train.AdamOptimizer(), torch.optim.Adam([parameter], fused=True)

    def our_step(ids, upstream):
        ours.minimize(lambda: (nn.embedding_lookup(variable, ids) * upstream).sum())
        return mg.gather(variable, 0)

    def their_step(ids, upstream):
        loss = (functional.embedding(ids, parameter) * upstream).sum()
        [parameter.grad] = torch.autograd.grad(loss, parameter)
        theirs.step()
        return parameter[0]

    return forward(our_step, their_step, ids, (len(ids), shape[1]))


# Loops and transforms. Each is written once, with names that `f` has in every framework.


def transforms(sizes):
    length, width, channels = sizes.length, sizes.width, sizes.channels

    def loop(f, x):
        return f.repeat(4 * length, lambda y: f.tanh(y) / 2 + x, x)

    def scan_grad(f, x, w):
        return f.grad(lambda w: f.scan(lambda y, row: f.tanh(y @ w + row), x, x[0]).sum())(w)

    def vmap_grad(f, x, w):
        return f.vmap(f.grad(lambda w, x: mlp(f, x[None], w, w).sum()), (None, 0))(w, x)

    def jacobian(f, x, w):
        return f.jacobian(partial(mlp, f))(x, w, w)

    def hessian(f, x, w):
        return f.hessian(lambda x: mlp(f, x, w, w).sum())(x)

    def jvp(f, x, w):
        return f.jvp(partial(mlp, f, x, w), (w,), (w,))

    def dataclass_grad(f, x, w):
        slopes = f.grad(lambda p: mlp(f, x, p.first, p.second).sum())(Weights(w, w))
        return slopes.first, slopes.second

    def custom_jvp(f, x, w):
        squash = f.with_jvp(f.tanh, lambda y, dx: (1 - y * y) * dx)
        return f.grad(lambda w: squash(squash(x @ w) @ w).sum())(w)

    return {
        "while_loop": [transform, loop, (width,)],
        "scan_grad": [transform, scan_grad, (2 * length, 2, channels), (channels, channels)],
        "vmap_grad": [transform, vmap_grad, (sizes.rows // 4, channels), (channels, channels)],
        "jacobian": [transform, jacobian, (4, width), (width, width)],
        "hessian": [transform, hessian, (2, width), (width, width)],
        "jvp": [transform, jvp, (sizes.rows, width), (width, width)],
        "dataclass_grad": [transform, dataclass_grad, (sizes.rows, width), (width, width)],
        "custom_jvp": [transform, custom_jvp, (sizes.rows, width), (width, width)],
    }


@dataclasses.dataclass(frozen=True)
class Weights:
    first: object
    second: object


jax.tree_util.register_dataclass(Weights, ["first", "second"], [])
torch.utils._pytree.register_pytree_node(
    Weights, lambda w: ([w.first, w.second], None), lambda parts, _: Weights(*parts)
)


def _names(library, **others):
    shared = {name: getattr(library, name) for name in ("grad", "hessian", "jvp", "vmap")}
    return SimpleNamespace(**shared, **others, with_jvp=partial(_with_jvp, library))


def _with_jvp(library, function, tangent):
    """PyTorch has no `custom_jvp`, and gets the plain function."""
    if library is torch.func:
        return function
    custom = library.custom_jvp(lambda x: function(x))
    custom.defjvp(lambda xs, dxs: (y := custom(*xs), tangent(y, dxs[0])))
    return custom


def _repeat_in_minigraph(count, body, x):
    return mg.while_loop(lambda i, y: i < count, lambda i, y: (i + 1, body(y)), (0, x))[1]


def _repeat_in_python(count, body, x):
    for _ in range(count):
        x = body(x)
    return x


ON_MINIGRAPH = _names(
    mg, tanh=mg.tanh, jacobian=mg.jacobian, scan=mg.scan, repeat=_repeat_in_minigraph
)
ON_TORCH = _names(
    torch.func,
    tanh=torch.tanh,
    jacobian=torch.func.jacrev,
    scan=lambda body, rows, y: torch.stack([y := body(y, row) for row in rows]),
    repeat=_repeat_in_python,
)
ON_JAX = _names(
    jax,
    tanh=jax.numpy.tanh,
    jacobian=jax.jacobian,
    scan=lambda body, rows, y: jax.lax.scan(lambda y, row: (body(y, row),) * 2, y, rows)[1],
    repeat=lambda count, body, x: jax.lax.fori_loop(0, count, lambda i, y: body(y), x),
)


def transform(program, *shapes):
    arrays = [normal(shape, 0.1) for shape in shapes]
    sides = forward(partial(program, ON_MINIGRAPH), partial(program, ON_TORCH), *arrays)
    jitted = partial(jax.jit(partial(program, ON_JAX)), *map(jax.numpy.array, arrays))
    return sides | {"function": (sides["function"][0], lambda: jax.block_until_ready(jitted()))}


# Whole programs


def programs(sizes):
    shapes = [(1 + number % 5, sizes.length + number, sizes.width) for number in range(24)]
    elements = sizes.rows**2 * 16 // 45  # Thirty of these make 100 MB at the usual large size.
    rows = {
        "varying_length": [varying_length, shapes],
        "sampling": [sampling, sizes.words // 10, sizes.width, sizes.length],
        "dataset": [dataset, sizes.examples, sizes.side**2 // 2],
        "dataset_stages": [dataset_stages, sizes.examples, sizes.side**2 // 2],
        "saver": [saving, elements, False],
        "safetensors": [saving, elements, True],
        "first_call": [first_call, sizes.sequences, sizes.width],
    }
    return rows | ({"import": [importing]} if sizes.examples < 10_000 else {})


def repeated(run, ours, theirs, shapes, *arrays):
    """`run(step, *arrays)` calls a step many times, and one trace serves all its shapes."""
    specs = [mg.TensorSpec(shape, x.dtype) for shape, x in zip(shapes, arrays, strict=False)]
    steps = {"eager": ours, "function": mg.function(ours, input_signature=specs)}
    return {
        name: forward(partial(run, step), partial(run, theirs), *arrays)["eager"]
        for name, step in steps.items()
    }


def varying_length(shapes):
    width = shapes[0][-1]

    def run(step, w, *xs):
        return [step(w, x) for x in xs]

    def ours(w, x):
        return mg.grad(lambda w: mlp(mg, attend(x, x, x), w, w).sum())(w)

    def theirs(w, x):
        w.requires_grad_()
        return torch.autograd.grad(mlp(torch, attend_in_torch(x, x, x), w, w).sum(), w)

    arrays = normal((width, width), 0.1), *[normal(shape, 0.3) for shape in shapes]
    return repeated(run, ours, theirs, [(width, width), (None, None, width)], *arrays)


def sampling(words, width, length):
    """Draw token by token from attention on a growing cache. Sharp logits make the draws agree."""

    def run(step, token, cache, *weights):
        for _ in range(length):
            token, cache = step(token, cache, *weights)
        return cache

    def ours(token, cache, embeddings, w, head):
        cache = mg.concat([cache, x := mg.gather(embeddings, token)], 0)
        return mg.multinomial(mlp(mg, attend(x, cache, cache), w, w) @ head, 1)[0], cache

    def theirs(token, cache, embeddings, w, head):
        cache = torch.concat([cache, x := embeddings[token]], 0)
        logits = mlp(torch, attend_in_torch(x, cache, cache), w, w) @ head
        return logits.softmax(-1).multinomial(1)[0], cache

    weights = normal((words, width)), normal((width, width), 0.1), normal((width, words), 1e5)
    shapes = [(1,), (None, width), *[x.shape for x in weights]]
    return repeated(run, ours, theirs, shapes, np.int64([0]), normal((1, width)), *weights)


def total(batches):
    return sum(float(x.numpy()[:, 0].sum()) for x, _ in batches)


def dataset(count, width):
    """One epoch of shuffle, map and batch, beside a `DataLoader` that maps each row too."""
    x, y = random.integers(256, size=(count, width), dtype=np.uint8), np.arange(count)
    rows = mg.data.Dataset.from_tensor_slices((x, y)).shuffle(count)
    batches = rows.map(lambda x, y: (mg.cast(x, "float32") / 255, y)).batch(100)
    get_next = mg.function(batches.repeat().make_one_shot_iterator().get_next)
    pixels, labels = torch.tensor(x), torch.tensor(y)

    class Rows:
        def __len__(self):
            return count

        def __getitem__(self, row):
            return pixels[row].float() / 255, labels[row]

    peer = partial(total, torch.utils.data.DataLoader(Rows(), 100, True))
    return {
        "eager": (partial(total, batches), peer),
        "function": (lambda: total(get_next() for _ in range(count // 100)), peer),
    }


def dataset_stages(count, width):
    """One epoch of a cache, a concatenation and a filter, beside PyTorch's iterable datasets."""
    x, y = random.integers(256, size=(count // 2, width), dtype=np.uint8), np.arange(count // 2)
    rows = mg.data.Dataset.from_tensor_slices((x, y))
    rows = rows.map(lambda x, y: (mg.cast(x, "float32") / 255, y)).cache()
    batches = rows.concatenate(rows).filter(lambda x, y: y % 4 > 0).batch(100)
    cached = list(zip(torch.tensor(x).float() / 255, torch.tensor(y), strict=True))

    class Kept(torch.utils.data.IterableDataset):
        def __iter__(self):
            return (row for row in cached if row[1] % 4 > 0)

    loader = torch.utils.data.DataLoader(Kept() + Kept(), 100)
    return {"eager": (partial(total, batches), partial(total, loader))}


def saving(elements, as_safetensors):
    """Save and load 30 arrays."""
    variables, parameters = variables_and_parameters(30, [elements])
    model, saver, net = (
        mg.layers.Layer(),
        train.Saver(variables),
        torch.nn.ParameterList(parameters),
    )
    model.arrays, model.built, folder = variables, True, tempfile.TemporaryDirectory()
    save, load = (save_file, load_file) if as_safetensors else (torch.save, torch.load)

    def path(name):
        return os.path.join(folder.name, f"{name}.safetensors" if as_safetensors else name)

    def ours():
        if as_safetensors:
            model.save_weights(path("ours"))
            model.load_weights(path("ours"))
        else:
            saver.restore(None, saver.save(None, path("ours")))
        return mg.gather(variables[0], [0])

    def theirs():
        save(net.state_dict(), path("theirs"))
        net.load_state_dict(load(path("theirs")))
        return parameters[0][:1]

    return {"eager": (ours, theirs)}


def first_call(batch, width):
    """Make the gradient of 50 residual layers anew, and call it once."""
    x, weights = normal((batch, width)), list(normal((50, width, width), 0.02))

    def slopes(f):
        def loss(x, weights):
            for w in weights:
                x = x + f.tanh(x @ w)
            return x.sum()

        return f.grad(loss, 1)

    def in_a_session():
        with mg.Graph().as_default(), mg.graph_mode(), mg.Session() as session:
            feeds = {mg.placeholder("float32", array.shape): array for array in (x, *weights)}
            first, *others = feeds
            return session.run(slopes(ON_MINIGRAPH)(first, others), feeds)

    def traced():
        return mg.function(slopes(ON_MINIGRAPH))(x, weights)

    def peer():
        return jax.block_until_ready(jax.jit(slopes(ON_JAX))(x, weights))

    return {"function": (traced, peer), "session": (in_a_session, peer)}


def importing():
    def step(name):
        return partial(subprocess.check_call, [sys.executable, "-c", f"import {name}"])

    return {"eager": (step("minigraph"), step("torch"))}
