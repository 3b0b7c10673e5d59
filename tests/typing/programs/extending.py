"""A right program that adds an op, a transform, an optimizer and a cell, and tests them."""

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np

import minigraph as mg
from minigraph import extend, testing


@extend.define_op(extend.like_input, extend.FLOAT)
def cube(x: extend.Array) -> extend.Array:
    return x * np.square(x)


@cube.gradient
def cube_gradient(call: extend.Call, grad: mg.Tensor) -> mg.Tensor:
    return 3 * grad * mg.square(call.input)


class Count(extend.Transform):
    def __init__(self) -> None:
        self.counts = collections.Counter[str]()

    def apply(
        self,
        op: extend.Op,
        inputs: Sequence[mg.Tensor],
        attributes: dict[str, Any],
        name: str | None,
    ) -> Any:
        self.counts[op.name] += 1
        return super().apply(op, inputs, attributes, name)


class SignDescent(mg.train.Optimizer):
    def _resource_apply_dense(self, grad: mg.Tensor, var: mg.Variable) -> mg.Tensor:
        return var.assign_sub(0.1 * mg.sign(grad))


class Sum(mg.rnn.RNNCell):
    state_size = 1

    @property
    def output_size(self) -> int:
        return 1

    def call(self, inputs: mg.Tensor, state: mg.Tensor) -> tuple[mg.Tensor, mg.Tensor]:
        return inputs + state, inputs + state


@testing.run_in_graph_and_eager_modes
def train() -> None:
    weight = mg.Variable([1.0, -2.0])
    testing.evaluate(mg.global_variables_initializer())
    with extend.transforming(Count()) as count:
        step = SignDescent(False, "sign").minimize(lambda: mg.reduce_sum(cube(weight)))
    testing.evaluate(step)
    assert count.counts["Cube"] == 1


@testing.run_in_graph_and_eager_modes(reset_test=False)
def add_up() -> None:
    _, total = mg.nn.dynamic_rnn(Sum(), mg.ones([1, 3, 1]), dtype=mg.float32)
    assert testing.evaluate(total) == 3


train()
add_up()
