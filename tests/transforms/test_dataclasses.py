"""Dataclasses nest as dicts do."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np
import pytest

import minigraph as mg

X = np.float32([1, 2, 3])


@dataclasses.dataclass(frozen=True, slots=True)
class Weights:
    w: mg.Tensor
    more: dict
    power: int = 2
    label: str = "weights"
    activation: Callable = mg.negative
    bias: mg.Tensor | None = None
    sizes: tuple = dataclasses.field(default=(1, 2.0), metadata={"static": True})


@dataclasses.dataclass
class State:
    count: int
    x: mg.Tensor
    label: str = "state"


def loss(p):
    return mg.reduce_sum(p.activation(p.w) ** p.power * p.more["scale"])


def test_fields_that_are_no_tensors_are_part_of_the_structure():
    p = Weights(1.0, {"b": 3.0, "a": 2.0})
    assert mg.nest.flatten(p) == [1, 2, 3, 2]
    assert mg.nest.pack_sequence_as(p, [5, 6, 7, 8]) == Weights(5, {"a": 6, "b": 7}, 8)
    assert mg.nest.outline(p) != mg.nest.outline(dataclasses.replace(p, label="other"))
    assert mg.nest.flatten(Weights) == [Weights]


def test_a_copy_runs_no_constructor_and_keeps_no_cached_value():
    @dataclasses.dataclass
    class Checked:
        x: float
        double = functools.cached_property(lambda self: 2 * self.x)

        def __post_init__(self):
            assert self.x > 0
            self.half = self.x / 2

    old = Checked(4.0)
    assert old.double == 8
    new = mg.nest.map_structure(lambda x: -x, old)
    assert (new.x, new.half, new.double) == (-4, -2, -8)


def test_a_layer_that_is_a_dataclass_stays_a_layer(run):
    @dataclasses.dataclass(eq=False)
    class Scale(mg.layers.Layer):
        by: float

        def __post_init__(self):
            super().__init__()

        def call(self, x):
            return x * self.by

    def program(x):
        layer = Scale(2.0)
        assert mg.nest.flatten([layer]) == [layer]
        return mg.vmap(lambda layer, x: layer(x), (None, 0))(layer, x)

    assert run(program, X).tolist() == [2, 4, 6]


def test_derivatives_are_nested_as_their_arguments(agreed):
    def program(x):
        p = Weights(x, {"scale": 2.0})
        slopes, matrix = mg.grad(loss)(p), mg.hessian(loss)(p)
        assert (slopes.power, slopes.label, matrix.w.power) == (2, "weights", 2)
        return slopes.w, slopes.more, matrix.w.more, mg.jvp(loss, [p], [slopes])[1]

    w, more, mixed, along = agreed(program, X)
    assert (w.tolist(), more, mixed["scale"].tolist()) == ([4, 8, 12], {"scale": 14}, [2, 4, 6])
    assert along == 224 + 14 * 14


def test_an_integer_where_a_tensor_is_declared_is_refused():
    with mg.eager_mode(), pytest.raises(TypeError, match="along floats"):
        mg.grad(loss)(Weights(1, {"scale": 2.0}))


@pytest.mark.parametrize("axes", [0, (Weights(0, None),), (Weights(0, {"scale": None}),)])
def test_vmap_maps_the_tensors_and_shares_the_settings(axes, agreed):
    def program(x):
        slopes = mg.vmap(mg.grad(loss), axes)(Weights(x, {"scale": 2.0}))
        assert slopes.power == 2
        return slopes.w

    assert agreed(program, X).tolist() == [4, 8, 12]


def test_control_flow_carries_them(agreed):
    def step(s):
        return mg.cond(s.count < 1, lambda: State(1, s.x * 2), lambda: State(s.count + 1, s.x + 1))

    def program(x):
        final = mg.while_loop(lambda s: s.count < 3, step, [State(0, x)])
        return final, mg.scan(lambda s, row: State(s.count + 1, s.x + row), x, State(0, 0.0))

    final, sums = agreed(program, X)
    assert (final.count, final.x.tolist(), final.label) == (3, [4, 6, 8], "state")
    assert (sums.count.tolist(), sums.x.tolist()) == ([1, 2, 3], [1, 3, 6])


@pytest.mark.parametrize("specs", [None, [Weights(mg.TensorSpec([None]), {}, mg.TensorSpec([]))]])
def test_one_trace_serves_all_values_of_the_tensors(specs):
    step = mg.function(lambda p: dataclasses.replace(p, w=p.w * p.power + len(p.label)), specs)
    with mg.eager_mode():
        for n, label in enumerate(["a", "a", "a", "bb"]):
            result = step(Weights(X * n, {}, label=label))
            assert (result.w.numpy() == X * n * 2 + len(label)).all() and result.label == label
    assert step.trace_count == 2
