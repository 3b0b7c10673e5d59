"""An LSTM's steps: a compiled product, and then all the gates' arithmetic in one loop."""

import functools
from collections.abc import Callable
from typing import Any

from minigraph.backends.compiled.kernels import replaces
from minigraph.backends.compiled.loops import Load, Place, loop_for
from minigraph.backends.compiled.products import Offsets, product
from minigraph.backends.compiled.values import FLOAT
from minigraph.core.op import Kernel
from minigraph.ops.lstm import advance, lstm_gradient, lstm_op, retreat

_ANY_BATCH = 1 << 40


def _side_by_side(array: int) -> list[Place]:
    """The gates in `[batch, 4 * units]`, which is four rows of `units` for each example."""
    return [Place(array, True, ((1, _ANY_BATCH, 4),), gate) for gate in range(4)]


def _loads(places: list[Place]) -> list[Load]:
    return [Load(FLOAT, place) for place in places]


@functools.cache
def _forwards() -> Callable[..., None]:
    given, products = _loads(_side_by_side(0)), _loads(_side_by_side(1))
    logits = [x + y for x, y in zip(given, products, strict=True)]
    values = advance(logits, Load(FLOAT, Place(2, True)))
    places = [*_side_by_side(3), Place(4, True), Place(5, True)]
    return loop_for(list(zip(places, values, strict=True)), 6)


@functools.cache
def _backwards() -> Callable[..., None]:
    old_c, c, given_c, given_h, later_h, later_c = _loads([Place(n, True) for n in range(1, 7)])
    values = retreat(_loads(_side_by_side(0)), old_c, c, given_c + later_c, given_h + later_h)
    return loop_for(list(zip([*_side_by_side(7), later_c.place], values, strict=True)), 8)


def _kernel(op: Any, loop: Callable[..., None], c: Any, depth: int, columns: int) -> Kernel:
    batch, units = c.shape
    multiply = product(Offsets(batch, depth), Offsets(depth, 1), columns, (batch, columns))
    step = functools.partial(loop, 0, batch, units, batch * units)
    return functools.partial(op.kernel, step=step, **{"multiply": multiply} if batch > 1 else {})


@replaces("Lstm")
def _(given: Any, c: Any, h: Any, weights: Any) -> Kernel:
    return _kernel(lstm_op, _forwards(), c, *weights.shape)


@replaces("LstmGradient")
def _(given: Any, c: Any, h: Any, weights: Any, *others: Any) -> Kernel:
    return _kernel(lstm_gradient, _backwards(), c, *weights.shape[::-1])
