"""A pass that folds batch norm's inference into the convolution before it.

With `scale = gamma / sqrt(variance + epsilon)`, `(conv(x, w) + b - mean) * scale + beta` is
`conv(x, w * scale) + (b - mean) * scale + beta`. That rounds differently, so it is not built in.
"""

import functools

import minigraph as mg
from minigraph import debug, extend


def fold_batch_norm(plan):
    for each in plan.walk():  # A branch or a loop's body is a plan of its own.
        makers = {y: step for step in each.steps for y in step.outputs}
        for norm in [step for step in each.steps if step.op.name == "BatchNormInference"]:
            conv, bias = makers.get(norm.input), 0.0
            if conv and conv.op.name == "BiasAdd":
                conv, bias = makers.get(conv.input), conv.inputs[1]
            if conv and conv.op.name == "Conv2D" and norm.inputs[1].shape.ndims == 1:
                each.rewrite(norm, functools.partial(folded, conv, bias, **norm.attributes))


def folded(conv, bias, _, gamma, beta, mean, variance, epsilon):
    images, kernel = conv.inputs
    scale = gamma * mg.rsqrt(variance + epsilon)
    return conv.op(images, kernel * scale, **conv.attributes) + ((bias - mean) * scale + beta)


def main():
    images = mg.placeholder(mg.float32, [1, 8, 8, 3], "images")
    y = mg.layers.batch_normalization(mg.layers.conv2d(images, 4, 3), training=False)
    with extend.rewriting(fold_batch_norm):
        print(debug.explain(y))  # The old convolution is dead now, and the built-in passes drop it.


if __name__ == "__main__":
    main()
