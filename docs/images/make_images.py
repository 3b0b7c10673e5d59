"""Draws the manual's pictures. Run `python -m docs.images.make_images` in the repository's root.

It needs the `viz` and `examples` extras, and Graphviz's program `dot`.
"""

import pathlib

import numpy as np

import minigraph as mg
from examples import digits
from minigraph import debug


def first_model() -> debug.Picture:
    with mg.eager_mode():
        x, y = mg.ones([8, 3]), mg.ones([8, 1])
        w, b = mg.Variable(np.zeros((3, 1), np.float32), name="w"), mg.Variable(0.0, name="b")
        with mg.GradientTape() as tape:
            loss = mg.reduce_mean(mg.square(x @ w + b - y))
        return debug.draw(tape, loss, x=x, y=y)


def values() -> debug.Picture:
    with mg.eager_mode():
        x = mg.constant(2.0)
        w, b = mg.Variable(-0.5, name="w"), mg.Variable(1.5, name="b")
        with mg.GradientTape() as tape:
            y = mg.tanh(w * x + b)
            loss = mg.square(y - 1)
        return debug.draw_values(tape, loss, x=x, y=y)


def loop() -> debug.Picture:
    n = mg.placeholder(mg.int32, [], name="n")

    def halve_or_triple(n: mg.Tensor) -> mg.Tensor:
        return mg.cond(mg.equal(n % 2, 0), lambda: n // 2, lambda: 3 * n + 1)

    return debug.draw(mg.while_loop(lambda n: n > 1, halve_or_triple, [n]))


def training_step() -> debug.Picture:
    images = mg.placeholder(mg.float32, [None, 8, 8, 1], "images")
    labels = mg.placeholder(mg.int32, [None], "labels")
    optimizer = mg.train.AdamOptimizer()
    return debug.draw(digits.train_step(digits.make_model(), optimizer, images, labels))


PICTURES = {
    "first-model": first_model,
    "values": values,
    "loop": loop,
    "training-step": training_step,
}

if __name__ == "__main__":
    for name, make in PICTURES.items():
        with mg.Graph().as_default():
            make().save(pathlib.Path(__file__).with_name(f"{name}.svg"))
