"""A mode of your own, which counts floating-point operations. No op or layer knows about it."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import minigraph as mg
from minigraph.extend import EagerMode, Op, use_mode

ELEMENTWISE = {"Add", "Subtract", "Multiply", "Divide", "BiasAdd", "Relu", "Square"}


class CountingMode(EagerMode):
    """Runs each op as eager mode does, and adds its arithmetic to `flops`."""

    def __init__(self, eager: EagerMode) -> None:
        super().__init__(eager.root, eager.store, eager.config)  # The same variables and names.
        self.flops: Counter[str] = Counter()

    def apply(
        self, op: Op, inputs: Sequence[mg.Tensor], attributes: dict[str, Any], name: str | None
    ) -> Any:
        result = super().apply(op, inputs, attributes, name)
        if each := flops_per_element(op, inputs, attributes):
            self.flops[op.name] += each * result.shape.num_elements()
        return result


def flops_per_element(op: Op, inputs: Sequence[mg.Tensor], attributes: dict[str, Any]) -> int:
    """Each term of a sum of products costs one multiplication and one addition."""
    if op.name == "MatMul":
        return 2 * inputs[0].spec.shape[-2 if attributes.get("transpose_a") else -1]
    if op.name == "Conv2D":
        return 2 * math.prod(inputs[1].spec.shape[:3])
    return int(op.name in ELEMENTWISE)


def main() -> None:
    with mg.eager_mode() as eager:
        model = mg.layers.Sequential([mg.layers.Dense(64, mg.nn.relu), mg.layers.Dense(10)])
        inputs = mg.ones([32, 100])
        model(inputs)  # Making the variables is not to be counted.
        with use_mode(CountingMode(eager)) as counting:
            with mg.GradientTape() as tape:
                loss = mg.reduce_sum(model(inputs))
            print(f"forward: {counting.flops.total():,}")
            tape.gradient(loss, model.trainable_variables)
            print(f"forward and backward: {counting.flops.total():,}")


if __name__ == "__main__":
    main()
