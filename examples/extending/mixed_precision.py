"""A transform that computes products in float16, and leaves everything else in float32."""

import numpy as np

import minigraph as mg
from minigraph import extend

PRODUCTS = {extend.find_op(name) for name in ("MatMul", "Einsum", "Conv2D")}


class MixedPrecision(extend.Transform):
    """A tape outside it sees the casts, so the backward pass's products are in float16 too."""

    def apply(self, op, inputs, attributes, name):
        if op not in PRODUCTS or inputs[0].dtype is not mg.float32:
            return op(*inputs, name=name, **attributes)
        narrow = [mg.cast(x, mg.float16) for x in inputs]
        return mg.cast(op(*narrow, name=name, **attributes), mg.float32)


def main():
    mg.set_random_seed(0)
    x = np.random.default_rng(0).normal(size=(32, 100)).astype(np.float32)
    model = mg.layers.Sequential([mg.layers.Dense(64, mg.tanh), mg.layers.Dense(10)])
    exact = model(x)
    with extend.transforming(MixedPrecision()):
        mixed = model(x)
    with mg.Session() as session:
        session.run(mg.global_variables_initializer())
        print(f"largest difference: {session.run(mg.reduce_max(abs(mixed - exact))):.4f}")


if __name__ == "__main__":
    main()
