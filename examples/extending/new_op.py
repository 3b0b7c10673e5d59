"""An op of your own, with its gradient. It works at once in every mode, and to any order."""

import numpy as np

import minigraph as mg
from minigraph.extend import FLOAT, Array, Call, define_op, like_input


@define_op(like_input, FLOAT)
def log_cosh(x: Array) -> Array:
    """`log(cosh(x))`, without the overflow of `cosh`."""
    return np.logaddexp(x, -x) - x.dtype.type(np.log(2))


@log_cosh.gradient
def _(call: Call, grad: mg.Tensor) -> mg.Tensor:
    return grad * mg.tanh(call.input)


def value_and_slope(x: mg.Tensor) -> tuple[mg.Tensor, mg.Tensor]:
    with mg.GradientTape() as tape:
        tape.watch(x)
        y = log_cosh(x)
    return y, tape.gradient(y, x)


def main() -> None:
    points = [0.0, 1.0, 1000.0]
    with mg.Session() as session:
        print("session: ", *session.run(value_and_slope(mg.constant(points))))
    with mg.eager_mode():
        print("eager:   ", *map(np.array, value_and_slope(mg.constant(points))))
        print("function:", *map(np.array, mg.function(value_and_slope)(mg.constant(points))))


if __name__ == "__main__":
    main()
