"""Running one function on the CPU, and in each way on the GPU."""

import numpy as np

import minigraph as mg
from minigraph.testing import evaluate

TOLERANCES = {2: 1e-2, 4: 1e-4, 8: 1e-10}


def eagerly(function, arrays, device=""):
    with mg.Graph().as_default(), mg.eager_mode(), mg.device(device):
        return mg.nest.flatten(evaluate(function(*map(mg.constant, arrays))))


def replayed(function, arrays):
    """With the fixture `hot`, the third run is a replay. The first two get other numbers."""
    with mg.Graph().as_default(), mg.Session() as session:
        holes = [mg.placeholder(x.dtype, x.shape) for x in arrays]
        fetches = function(*holes)
        for scale in (0.75, 0.5, 1):
            fed = [x * x.dtype.type(scale) if x.dtype.kind == "f" else x for x in arrays]
            results = session.run(fetches, dict(zip(holes, fed, strict=True)))
        return mg.nest.flatten(results)


def assert_same_bits(found, expected):
    for a, b in zip(found, expected, strict=True):
        np.testing.assert_array_equal(a, b, strict=True)
        if a is not None and a.dtype.kind == "f":  # A NaN's bits are not promised.
            np.testing.assert_array_equal(np.signbit(a) & (a == a), np.signbit(b) & (b == b))


def assert_close(found, expected, itemsize=8):
    for a, b in zip(found, expected, strict=True):
        if b is None or b.dtype.kind != "f":
            np.testing.assert_array_equal(a, b, strict=True)
        else:
            tolerance = TOLERANCES[min(itemsize, b.itemsize)]
            scale = np.abs(b[np.isfinite(b)]).max(initial=1)
            np.testing.assert_allclose(a, b, tolerance, tolerance * scale, strict=True)


def assert_like_the_cpu_in_every_mode(function, *arrays):
    arrays = list(map(np.asarray, arrays))
    on_gpu = eagerly(function, arrays)
    narrowest = min((x.itemsize for x in arrays if x.dtype.kind == "f"), default=8)
    assert_close(on_gpu, eagerly(function, arrays, "/cpu:0"), narrowest)
    assert_same_bits(replayed(function, arrays), on_gpu)


def with_gradients(function):
    def both(*inputs):
        floats = [x for x in inputs if x.dtype.is_floating]
        with mg.GradientTape() as tape:
            tape.watch(floats)
            outputs = mg.nest.flatten(function(*inputs))
            squares = [y * y for y in outputs]
        grads = tape.gradient(squares, floats, None, "zero")
        return outputs, list(map(mg.convert_to_tensor, grads))

    return both
