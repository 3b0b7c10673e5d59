"""Getting values out of tensors in any mode, and checking gradients with them."""

import functools
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

import minigraph as mg
from minigraph import Operation, Session, Tensor, constant, nest
from minigraph.core.context import Binding
from minigraph.core.slices import flatten_parts, pack_parts
from minigraph.core.spec import Array
from minigraph.core.tensor import Operand
from minigraph.graph.checks import growth_is_intended
from minigraph.variables.partitioned import PartitionedVariable


def evaluate(tensors: object, session: Session | None = None) -> Any:
    """Return NumPy values for nested tensors and variables, and None for ops and for None.

    What belongs to a graph is computed in one run of `session`, or of the default session. A
    function of no arguments, such as an eager schedule, is called first.
    """
    leaves = flatten_parts(tensors)
    if any(map(callable, leaves)):
        return evaluate(pack_parts(tensors, [x() if callable(x) else x for x in leaves]), session)
    leaves = [x.as_tensor() if isinstance(x, PartitionedVariable) else x for x in leaves]
    symbolic: list[Any] = [x for x in leaves if isinstance(x, Operand | Operation) and x.graph]
    results, session = {}, session or mg.get_default_session()
    if symbolic:
        block = nullcontext(session) if session else Session(graph=symbolic[0].graph.root)
        with block as session, Binding(growth_is_intended, True):
            results = dict(zip(symbolic, session.run(symbolic), strict=True))
    for number, leaf in enumerate(leaves):
        if isinstance(leaf, (Operand, Operation)):
            leaves[number] = results[leaf] if leaf in results else leaves[number].numpy()
    return pack_parts(tensors, leaves)


# Checking gradients against finite differences, along random directions.

Checked = Callable[..., object]  # It takes tensors, and returns them in any nesting.
Scalar = Callable[[Sequence[Tensor]], Tensor]

# The step of the differences and the relative tolerance, for the narrowest dtype involved.
_PRECISION = {4: (3e-3, 2e-2), 8: (1e-6, 1e-5)}


def check_gradients(f: Checked, inputs: object, order: int = 2, seed: int = 0) -> None:
    """Raise `AssertionError` unless the derivatives of `f(*inputs)` are right, up to `order`.

    It works in the current mode. `f` must be deterministic, and smooth near `inputs`. Those are
    checked in float64, unless `f` only takes their own dtype; integer inputs stay fixed.
    """
    inputs = inputs if isinstance(inputs, (list, tuple)) else [inputs]
    given = [np.asarray(x) for x in evaluate(inputs)]
    floats = [number for number, x in enumerate(given) if x.dtype.kind == "f"]
    if not floats or order < 1:
        raise ValueError("check_gradients needs a floating-point input, and an order of 1 or more")
    points = [x.astype(np.float64) if x.dtype.kind == "f" else x for x in given]
    try:
        outputs = _float_outputs(f, list(map(constant, points)))
    except TypeError:
        points = given
        outputs = _float_outputs(f, list(map(constant, points)))
    if not outputs:
        raise ValueError("check_gradients needs a function that returns a floating-point tensor")
    random = np.random.default_rng(seed)
    sizes = [y.dtype.size for y in outputs] + [points[number].itemsize for number in floats]
    if min(sizes) not in _PRECISION:
        raise ValueError("float16 is too coarse for finite differences; check a wider dtype")
    step, tolerance = _PRECISION[min(sizes)]
    weights = [random.normal(size=(2, *np.shape(y))) for y in evaluate(outputs)]
    scalar: Scalar = functools.partial(_projection, f, weights)

    for level in range(1, order + 1):
        directions = {n: random.normal(size=points[n].shape) for n in floats}
        for number, direction in directions.items():
            computed = _value(functools.partial(_slope, scalar, {number: direction}), points)
            above = _value(scalar, points, number, step * direction)
            below = _value(scalar, points, number, -step * direction)
            estimate = (above - below) / (2 * step)
            rounding = 20 * np.finfo(f"f{min(sizes)}").eps.item() * (1 + abs(above)) / step
            if not abs(computed - estimate) <= tolerance * abs(estimate) + rounding:
                raise AssertionError(
                    f"the derivative of order {level} for input {number} is wrong: along a random "
                    f"direction it gives {computed:.8g}, but finite differences give {estimate:.8g}"
                )
        scalar = functools.partial(_slope, scalar, directions)


def _float_outputs(f: Checked, inputs: Sequence[Tensor]) -> list[Tensor]:
    outputs = [y.as_tensor() for y in nest.flatten(f(*inputs)) if isinstance(y, Operand)]
    return [y for y in outputs if y.dtype.is_floating]


def _projection(f: Checked, weights: Sequence[Array], inputs: Sequence[Tensor]) -> Tensor:
    """Reduce the outputs to one number. The square makes their gradients depend on the inputs."""
    total = constant(0, mg.float64)
    for output, (linear, quadratic) in zip(_float_outputs(f, inputs), weights, strict=True):
        y = mg.cast(output, mg.float64)
        total += mg.reduce_sum(y * linear + y * y * (0.1 * quadratic))
    return total


def _slope(scalar: Scalar, directions: dict[int, Array], inputs: Sequence[Tensor]) -> Tensor:
    """Return the derivative of `scalar` along `directions`, by the gradients under test."""
    sources = [inputs[number] for number in directions]
    with mg.GradientTape() as tape:
        tape.watch(sources)
        y = scalar(inputs)
    grads = map(mg.convert_to_tensor, tape.gradient(y, sources, unconnected_gradients="zero"))
    pairs = zip(grads, directions.values(), strict=True)
    return mg.add_n(mg.reduce_sum(mg.cast(grad, mg.float64) * along) for grad, along in pairs)


def _value(scalar: Scalar, points: list[Array], number: int = -1, change: Array | int = 0) -> float:
    """Return `scalar` at `points`, with `change` added to the one of this `number`."""
    moved = [(x + change).astype(x.dtype) if n == number else x for n, x in enumerate(points)]
    return float(evaluate(scalar(list(map(constant, moved)))))
