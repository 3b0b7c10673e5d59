"""A transform that counts floating-point operations. No op, layer or mode knows about it."""

import math
from collections import Counter

import minigraph as mg
from minigraph import extend


class CountFlops(extend.Transform):
    """In a graph it counts each op once, as it is recorded, and so needs the shapes by then."""

    def __init__(self):
        self.flops = Counter()

    def apply(self, op, inputs, attributes, name):
        result = op(*inputs, name=name, **attributes)
        if op.name == "MatMul":  # Each term of a sum costs a multiplication and an addition.
            each = 2 * inputs[0].shape[-2 if attributes.get("transpose_a") else -1]
        elif op.name == "Conv2D":
            each = 2 * math.prod(inputs[1].shape[:3])
        else:
            each = op.elementwise and result.dtype.is_floating
        if each:
            self.flops[op.name] += each * result.shape.num_elements()
        return result


def main():
    with mg.eager_mode():
        model = mg.layers.Sequential([mg.layers.Dense(64, mg.nn.relu), mg.layers.Dense(10)])
        with extend.transforming(CountFlops()) as counter:
            with mg.GradientTape() as tape:
                loss = mg.reduce_sum(model(mg.ones([32, 100])))
            print(f"forward: {counter.flops.total():,}")
            tape.gradient(loss, model.trainable_variables)
            print(f"forward and backward: {counter.flops.total():,}")


if __name__ == "__main__":
    main()
