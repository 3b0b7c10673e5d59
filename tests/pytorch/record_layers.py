"""Records PyTorch's answers for `test_layers.py`. Run it with a Python that has torch.

A case has the shapes of its inputs and then of its weights, in minigraph's layouts. Its answers are
the output, and the gradients of `sum(output * wave(output.shape))` for all of those, in float64.
"""

import json
import math
import pathlib

import numpy as np

ANSWERS = pathlib.Path(__file__).with_name("layers.json")
# The second query may see no key, and the third none once the mask is also causal.
MASK = np.array([[1, 0, 1, 1], [0, 0, 0, 0], [0, 0, 0, 1]], bool)
MASKS = np.stack([MASK, ~MASK])
HIDING = np.where(MASK, 0.0, -np.inf)
IDS = np.array([[3, 0, 3], [1, 3, 0]])
QKV = [(2, 3, 2), (2, 4, 2), (2, 4, 3)]
HEADS = [(4, 2, 2), (2, 2)] * 3 + [(2, 2, 4), (4,)]
CROSS = [(3, 2, 2), (2, 2), (1, 2, 2), (2, 2), (2, 2, 3), (2, 3), (2, 3, 2, 2), (2, 2)]
SHAPES = {
    "gelu": [(2, 6)],
    "approximate gelu": [(2, 6)],
    "silu": [(2, 6)],
    "selu": [(2, 6)],
    "layer_norm": [(2, 2, 3), (3,), (3,)],
    "layer_norm of two axes": [(2, 2, 3), (2, 3), (2, 3)],
    "attention": QKV,
    "causal attention": QKV,
    "attention with a boolean mask": QKV,
    "attention with a float mask": [*QKV, (3, 4)],
    "causal attention with a mask": QKV,
    "attention with shared keys": [(2, 2, 3, 2), (2, 1, 4, 2), (2, 1, 4, 1)],
    "conv1d": [(2, 5, 2), (2, 2, 3)],
    "grouped conv2d": [(2, 3, 4, 4), (2, 3, 2, 6)],
    "grouped conv2d_transpose": [(1, 2, 2, 4), (2, 2, 3, 4)],
    "depthwise_conv2d": [(1, 4, 5, 2), (2, 2, 2, 2)],
    "separable_conv2d": [(1, 3, 3, 2), (2, 2, 2, 2), (1, 1, 4, 3)],
    "Embedding": [(4, 2)],
    "LayerNormalization": [(2, 2, 3), (3,), (3,)],
    "LayerNormalization of middle axes": [(2, 3, 2, 2), (3, 2), (3, 2)],
    "GroupNormalization": [(2, 2, 2, 6), (6,), (6,)],
    "GroupNormalization with channels first": [(2, 4, 3), (4,), (4,)],
    "instance normalization": [(2, 3, 2), (2,), (2,)],
    "MultiHeadAttention": [(2, 3, 4), *HEADS],
    "MultiHeadAttention's scores": [(2, 3, 4), *HEADS],
    "masked cross-attention": [(2, 3, 3), (2, 4, 2), (2, 4, 1), *CROSS],
    "causal Conv1D": [(2, 5, 4), (2, 2, 2), (2,)],
    "Conv1D with channels first": [(2, 2, 6), (3, 2, 2), (2,)],
    "grouped Conv2D": [(1, 3, 3, 6), (2, 2, 2, 3), (3,)],
    "DepthwiseConv2D": [(2, 4, 3, 3), (3, 3, 3, 1), (3,)],
    "DepthwiseConv2D with channels first": [(1, 2, 4, 3), (2, 2, 2, 3), (6,)],
    "SeparableConv2D": [(1, 4, 4, 2), (2, 2, 2, 2), (1, 1, 4, 3), (3,)],
    "GlobalAveragePooling2D": [(2, 2, 3, 2)],
    "UpSampling2D": [(1, 2, 2, 2)],
    "bilinear UpSampling2D": [(1, 2, 2, 3)],
}


def wave(shape, phase=0):
    """Numbers without a pattern, which depend on no random generator."""
    return 1.5 * np.sin((np.arange(math.prod(shape)) + 1 + 7 * phase) ** 2 * 0.37).reshape(shape)


def arrays(case):
    return [wave(shape, number + 1) for number, shape in enumerate(SHAPES[case])]


def functions():
    import torch
    from torch.nn import functional as f

    attend, mask = f.scaled_dot_product_attention, torch.tensor(MASK)

    def on_images(function, x):
        return function(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)

    def conv(x, kernel, bias=None, pads=(0, 0, 0, 0), **options):
        """`pads` are left, right, top and bottom."""
        kernel = kernel.permute(3, 2, 0, 1)
        return on_images(lambda x: f.conv2d(f.pad(x, pads), kernel, bias, **options), x)

    def depthwise(x, kernel, *args, **options):
        return conv(x, kernel.flatten(2)[:, :, None], *args, groups=x.shape[3], **options)

    def conv1d(x, kernel, bias, pads, **options):
        return f.conv1d(f.pad(x, pads), kernel.permute(2, 1, 0), bias, **options)

    def self_attention(x, wq, bq, wk, bk, wv, bv, wo, bo):
        weights = torch.cat([w.flatten(1).T for w in (wq, wk, wv)])
        biases = torch.cat([b.flatten() for b in (bq, bk, bv)])
        x, later = x.transpose(0, 1), torch.ones(3, 3, dtype=torch.bool).triu(1)
        y, scores = f.multi_head_attention_forward(
            x, x, x, 4, 2, weights, biases, None, None, False, 0.0, wo.flatten(0, 1).T, bo,
            attn_mask=later, average_attn_weights=False,
        )  # fmt: skip
        return y.transpose(0, 1), scores

    def cross_attention(query, value, key, wq, bq, wk, bk, wv, bv, wo, bo):
        q, k, v = (
            (torch.tensordot(x, w, 1) + b).transpose(1, 2)
            for x, w, b in ((query, wq, bq), (key, wk, bk), (value, wv, bv))
        )
        heads = attend(q, k, v, torch.tensor(MASKS)[:, None])
        return torch.tensordot(heads.transpose(1, 2), wo, 2) + bo

    def group_norm(groups):
        return lambda x, *w: f.group_norm(x.movedim(-1, 1), groups, *w, 1e-3).movedim(1, -1)

    return {
        "gelu": lambda x: f.gelu(3 * x),
        "approximate gelu": lambda x: f.gelu(3 * x, approximate="tanh"),
        "silu": lambda x: f.silu(3 * x),
        "selu": lambda x: f.selu(3 * x),
        "layer_norm": lambda x, *w: f.layer_norm(x, (3,), *w),
        "layer_norm of two axes": lambda x, *w: f.layer_norm(x, (2, 3), *w, 0.1),
        "attention": attend,
        "causal attention": lambda *x: attend(*x, is_causal=True),
        "attention with a boolean mask": lambda *x: attend(*x, mask),
        "attention with a float mask": lambda q, k, v, m: attend(q, k, v, m + torch.tensor(HIDING)),
        "causal attention with a mask": lambda *x: attend(*x, mask.tril()),
        "attention with shared keys": attend,
        "conv1d": lambda x, k: conv1d(x.mT, k, None, (0, 1), stride=2).mT,
        "grouped conv2d": lambda x, k: conv(x, k, None, (0, 1, 0, 1), stride=(1, 2), groups=2),
        "grouped conv2d_transpose": lambda x, k: on_images(
            lambda x: f.conv_transpose2d(x, k.permute(3, 2, 0, 1), stride=(2, 1), groups=2), x
        ),
        "depthwise_conv2d": lambda x, k: depthwise(x, k, dilation=(2, 3)),
        "separable_conv2d": lambda x, k, mixing: conv(depthwise(x, k), mixing),
        "Embedding": lambda table: f.embedding(torch.tensor(IDS), table),
        "LayerNormalization": lambda x, *w: f.layer_norm(x, (3,), *w, 1e-3),
        "LayerNormalization of middle axes": lambda x, *w: f.layer_norm(
            x.movedim(3, 1), (3, 2), *w, 1e-3
        ).movedim(1, 3),
        "GroupNormalization": group_norm(2),
        "GroupNormalization with channels first": lambda x, *w: f.group_norm(x, 2, *w, 1e-3),
        "instance normalization": group_norm(2),
        "MultiHeadAttention": lambda *x: self_attention(*x)[0],
        "MultiHeadAttention's scores": lambda *x: self_attention(*x)[1],
        "masked cross-attention": cross_attention,
        "causal Conv1D": lambda x, *w: conv1d(x.mT, *w, (3, 0), dilation=3, groups=2).mT,
        "Conv1D with channels first": lambda x, *w: f.gelu(conv1d(x, *w, (0, 1), stride=2)),
        "grouped Conv2D": lambda x, *w: conv(x, *w, groups=3),
        "DepthwiseConv2D": lambda x, *w: depthwise(x, *w, (1, 1, 0, 1), stride=2),
        "DepthwiseConv2D with channels first": lambda x, *w: depthwise(
            x.permute(0, 2, 3, 1), *w, dilation=2
        ).permute(0, 3, 1, 2),
        "SeparableConv2D": lambda x, k, *w: f.silu(conv(depthwise(x, k, stride=2), *w)),
        "GlobalAveragePooling2D": lambda x: on_images(
            lambda x: f.adaptive_avg_pool2d(x, 1), x
        ).flatten(1),
        "UpSampling2D": lambda x: on_images(lambda x: f.interpolate(x, scale_factor=(2, 3)), x),
        "bilinear UpSampling2D": lambda x: f.interpolate(x, scale_factor=2, mode="bilinear"),
    }


def main():
    import torch

    lines = []
    for case, function in functions().items():
        inputs = [torch.tensor(array, requires_grad=True) for array in arrays(case)]
        y = function(*inputs)
        gradients = torch.autograd.grad(
            y, inputs, torch.tensor(wave(y.shape)), materialize_grads=True
        )
        answers = [np.round(x.detach().numpy(), 12).tolist() for x in (y, *gradients)]
        lines.append(f"{json.dumps(case)}: {json.dumps(answers, separators=(',', ':'))}")
    ANSWERS.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")


if __name__ == "__main__":
    main()
