"""The registry's sweep on the GPU: every op against the CPU, and replayed against eager mode."""

import itertools

import numpy as np
import pytest

import minigraph as mg
from minigraph.core import dtypes
from tests.gpu.comparing import (
    assert_close,
    assert_like_the_cpu_in_every_mode,
    assert_same_bits,
    eagerly,
    with_gradients,
)
from tests.ops import examples
from tests.ops.test_edge_values import (  # noqa: F401
    PURE,
    edge_values,
    mismatches,
    outputs_and_gradients,
    test_a_zero_gradient_stays_zero_whatever_the_slope,
    test_an_op_and_its_gradient_take_an_empty_axis,
    test_an_op_on_integers_is_right_if_the_result_fits,
    trial,
)
from tests.ops.test_registry import OPS
from tests.transforms.test_every_op import collected_calls

EXAMPLES = examples.SMOOTH | examples.NARROW
# Their results have sizes that depend on the data, or Python must read an input.
WAITING = """
    BooleanMask BooleanMaskGradient Coordinates StridedSlice StridedSliceGradient
""".split()  # noqa: SIM905


@pytest.fixture(scope="module")
def calls():
    with mg.device("/cpu:0"):
        return collected_calls()


def in_dtype(op, inputs, dtype):
    """Return the inputs' arrays, with the floats in `dtype` if the op takes that."""
    kinds, arrays = op.kinds(len(inputs)), list(map(np.asarray, inputs))
    is_taken = all(mg.as_dtype(dtype) in kind.accepts or not kind.tied for kind in kinds)
    wide = np.promote_types(dtype, np.float32)  # For a batch norm's parameters.
    return [
        x.astype(dtype if kind.tied else wide) if x.dtype.kind == "f" and is_taken else x
        for kind, x in zip(kinds, arrays, strict=True)
    ]


@pytest.mark.parametrize("name", [*PURE, "Lstm", "LstmGradient"])
def test_an_op_gives_what_the_cpu_gives_and_can_be_replayed(name, calls, graphs):
    op = OPS[name]
    assert calls[name]
    for dtype in (np.float32, np.float64, np.float16):
        for inputs, attributes in calls[name][: 6 if dtype is np.float32 else 2]:
            if any(x.dtype is dtypes.string or x.dtype.is_ref for x in inputs):
                continue
            arrays, kinds = in_dtype(op, inputs, dtype), op.kinds(len(inputs))
            fed = [n for n, kind in enumerate(kinds) if not kind.on_host and not op.on_host]

            def call(*tensors, arrays=arrays, fed=fed, attributes=attributes):
                given = dict(zip(fed, tensors, strict=True))
                return op(*[given.get(n, x) for n, x in enumerate(arrays)], **attributes)

            graphs.clear()
            assert_like_the_cpu_in_every_mode(call, *[arrays[n] for n in fed])
            reads_floats = any(
                arrays[n].dtype.kind == "f" and kinds[n].carries_gradient for n in fed
            )
            is_idle = op.is_identity or op.changes_only_shape
            if reads_floats and not is_idle and name not in WAITING:
                assert any(name in graph for graph in graphs)


@pytest.mark.parametrize("name", PURE)
def test_an_op_and_its_gradient_give_what_float64_gives(trial):  # noqa: F811
    """A GPU takes a subnormal result for zero, so a gradient that is computed from one is lost."""
    op, examples, random = trial
    for (inputs, attributes), dtype in itertools.product(examples, (np.float16, np.float32)):
        for values in edge_values(op, inputs, dtype, random):
            for found in mismatches(op, inputs, attributes, values, dtype, random):
                [y], _ = outputs_and_gradients(op, inputs, attributes, values, np.float64)
                is_subnormal = (y != 0) & (abs(y) < np.finfo(np.float32).tiny)
                assert found.startswith("float32 result 1") and is_subnormal.any(), found


@pytest.mark.parametrize("label", EXAMPLES)
def test_an_example_and_its_gradient_are_the_cpus_in_every_mode(label, hot):
    function, inputs = EXAMPLES[label]
    dtype = np.float64 if label in ("map", "factor") else np.float32  # They name that dtype.
    arrays = [np.asarray(x, dtype if np.asarray(x).dtype.kind == "f" else None) for x in inputs]
    assert_like_the_cpu_in_every_mode(with_gradients(function), *arrays)


@pytest.mark.parametrize("program", [examples.on_variables, examples.without_gradients])
def test_ops_with_effects_and_without_gradients_are_the_cpus(program, hot, monkeypatch):
    def run():
        monkeypatch.setattr(examples, "RANDOM", np.random.default_rng(0))
        mg.set_random_seed(1)
        return program()

    def arrays_in(results):
        return [np.asarray(x) for x in mg.nest.flatten(results) if x is not None]

    on_gpu = arrays_in(eagerly(run, []))
    assert_close(on_gpu, arrays_in(eagerly(run, [], "/cpu:0")))
    with mg.Session() as session:
        results = mg.nest.flatten(run())  # Eagerly, a layer's updates have run and are not listed.
        fetches = [
            x for x in results if not (isinstance(x, mg.Tensor) and x.op.type == "MovingAverage")
        ]
        session.run(mg.global_variables_initializer())
        assert_same_bits(arrays_in(session.run(fetches)), on_gpu)
