"""Every op in the registry under `vmap` and `jvp`, on the calls that the examples make of it."""

import collections

import numpy as np
import pytest

import minigraph as mg
from minigraph import extend
from minigraph.core import dtypes
from minigraph.testing import evaluate
from tests.data.examples import pipelines_and_summaries
from tests.ops import examples
from tests.ops.test_registry import OPS

# No program calls these on plain tensors. The whole examples, further down, go through them.
STRUCTURAL = """
    Const Cond While ValueInTurn Absent AsOptional AllPresent OrZeros AlongWith NoRows
    EmptyList HasItems Push Pop PopLike ToList FromList FromListLike CustomGradient
    VarHandleOp MakeIterator IteratorGetNext CallSetting MergeSummary
    TensorArray TensorArraySize TensorArrayRead TensorArrayReadLike TensorArrayWrite
""".split()  # noqa: SIM905
CALLS_KEPT = 6
ROWS = 3


class Collecting(extend.Transform):
    def __init__(self):
        self.calls = collections.defaultdict(dict)

    def apply(self, op, inputs, attributes, name):
        kept = self.calls[op.name]
        # Calls on integers must not crowd out those on floats, which alone have a gradient.
        has_room = len(kept) < CALLS_KEPT or (
            floats_among(inputs) and not any(floats_among(xs) for xs, _ in kept.values())
        )
        if has_room and all(x.dtype is not dtypes.variant for x in inputs):
            kept.setdefault(repr([[x.spec for x in inputs], attributes]), (inputs, attributes))
        return op(*inputs, name=name, **attributes)


def slope_of(function):
    def total(*inputs):
        outputs = mg.nest.flatten(function(*inputs))
        return mg.add_n([mg.reduce_sum(mg.sin(mg.cast(y, mg.float64))) for y in outputs])

    return lambda *inputs: mg.grad(total, floats_among(inputs))(*inputs)


def floats_among(inputs):
    return [n for n, x in enumerate(inputs) if mg.as_dtype(x.dtype) in dtypes.FLOATS]


def collected_calls(more=lambda: None):
    with mg.Graph().as_default(), mg.eager_mode(), extend.transforming(Collecting()) as seen:
        for function, inputs in (examples.SMOOTH | examples.NARROW).values():
            slope_of(slope_of(function))(*map(mg.constant, inputs))
        examples.without_gradients()
        examples.on_variables()
        examples.variable_gradients()
        more()
    return {name: list(kept.values()) for name, kept in seen.calls.items()}


@pytest.fixture(scope="module")
def calls():
    return collected_calls(pipelines_and_summaries)


def variations(kind, x, random):
    """Return other values that the op still accepts."""
    value = np.asarray(x)
    if kind.static or kind.default is mg.float64:
        return np.stack([value] * ROWS)
    if x.dtype.is_floating:
        return (value * random.uniform(0.9, 1, (ROWS, *value.shape))).astype(value.dtype)
    return np.stack([value, value[::-1] if value.ndim else value, value])


def tolerance_for(value):
    return {2: 1e-2, 4: 1e-4}.get(np.asarray(value).itemsize, 1e-9)


def assert_close(found, expected):
    for a, b in zip(mg.nest.flatten(found), mg.nest.flatten(expected), strict=True):
        assert (a.dtype, a.shape) == (b.dtype, b.shape)
        np.testing.assert_allclose(a, b, tolerance_for(b), tolerance_for(b))


def stacked(results):
    rows = [mg.nest.flatten(evaluate(result)) for result in results]
    return [np.stack(column) for column in zip(*rows, strict=True)]


@pytest.mark.parametrize("name", [name for name in OPS if name not in STRUCTURAL])
def test_vmap_of_an_op_gives_what_a_loop_gives(name, calls):
    op, random = OPS[name], np.random.default_rng(0)
    assert calls.get(name), "no example in examples.py uses this op"
    if name == "StringJoin":  # Strings cannot be stacked.
        with mg.eager_mode(), pytest.raises(TypeError, match="but got string"):
            mg.vmap(lambda text: mg.string_join([text, "!"]))(mg.constant(["a", "b"]))
        return
    if name == "TextSummary":
        with mg.eager_mode(), pytest.raises(ValueError, match="under vmap, it has no meaning"):
            mg.vmap(lambda text: mg.summary.text("note", text))(mg.constant(["a", "b"]))
        return
    for inputs, attributes in calls[name]:
        kinds = op.kinds(len(inputs))
        plain = [n for n, x in enumerate(inputs) if not x.dtype.is_ref]
        for chosen in {(n,) for n in plain} | {tuple(plain)}:
            batches = {n: variations(kinds[n], inputs[n], random) for n in chosen}
            with mg.eager_mode():
                check_batching(op, inputs, attributes, batches)


def check_batching(op, inputs, attributes, batches):
    def apply(_, rows):
        return op(*[rows.get(n, x) for n, x in enumerate(inputs)], **attributes)

    def mapped():
        return evaluate(mg.vmap(apply)(np.arange(ROWS), batches))

    if op.effects & extend.Effect.WRITES:
        with pytest.raises(ValueError, match="a write to a variable has no meaning"):
            mapped()
        return
    if op.name.endswith("Summary"):
        with pytest.raises(ValueError, match="under vmap, it has no meaning"):
            mapped()
        return
    rows = [{n: mg.constant(batch[i]) for n, batch in batches.items()} for i in range(ROWS)]
    try:
        expected = [apply(None, row) for row in rows]
    except mg.errors.InvalidArgumentError:
        with pytest.raises(mg.errors.InvalidArgumentError):
            mapped()
        return
    if expected[0] is None:
        assert mapped() is None
    elif op.effects & extend.Effect.RANDOM:
        found = mg.nest.flatten(mapped())
        assert [(x.dtype, x.shape) for x in found] == [
            (x.dtype, x.shape) for x in stacked(expected)
        ]
    else:
        assert_close(mapped(), stacked(expected))


@pytest.mark.parametrize(
    "name", [n for n, op in OPS.items() if op.gradient_function and n not in STRUCTURAL]
)
def test_jvp_of_an_op_is_the_transpose_of_its_gradient(name, calls):
    """`test_registry.py` checks the gradients themselves, against finite differences."""
    op, random, checked = OPS[name], np.random.default_rng(0), 0
    for inputs, attributes in calls[name]:
        with mg.eager_mode():
            checked += check_transpose(op, inputs, attributes, random)
    assert checked or all(kind is extend.HANDLE or kind is extend.INDEX for kind in op.takes)


def check_transpose(op, inputs, attributes, random):
    def apply(given):
        outputs = op(*[given.get(n, x) for n, x in enumerate(inputs)], **attributes)
        return [y for y in mg.nest.flatten(outputs) if y.dtype.is_floating]

    def like(x):
        return random.normal(size=x.shape.as_list()).astype(x.dtype.as_numpy_dtype)

    def dot(a, b):
        pairs = zip(mg.nest.flatten(a), mg.nest.flatten(evaluate(b)), strict=True)
        return sum(np.sum(x * y, dtype=float) for x, y in pairs)

    if not (primals := {n: inputs[n] for n in floats_among(inputs)}):
        return False
    outputs, pull_back = mg.vjp(apply, primals)
    u, v = mg.nest.map_structure(like, (outputs, primals))
    same_outputs, slopes = mg.jvp(apply, [primals], [v])
    assert_close(evaluate(same_outputs), evaluate(outputs))
    tolerance = max(map(tolerance_for, mg.nest.flatten([u, v])))
    np.testing.assert_allclose(dot(u, slopes), dot(v, pull_back(u)), tolerance, tolerance)
    return True


def test_every_op_that_is_left_out_exists():
    assert set(STRUCTURAL) <= {op.name for op in extend.list_ops()}


@pytest.mark.parametrize("label", examples.SMOOTH)
def test_whole_examples_compose_with_vmap_and_jvp_and_give_the_same_bits_in_every_mode(label):
    function, inputs = examples.SMOOTH[label]
    random, floats = np.random.default_rng(0), floats_among(inputs)
    scales = random.uniform(0.9, 1, ROWS)
    batches = [
        np.stack([x * s if n in floats else x for s in scales]) for n, x in enumerate(inputs)
    ]

    def forward(*xs):
        def of_floats(*given):
            return function(*given, *xs[len(floats) :])

        return mg.jvp(of_floats, xs[: len(floats)], [mg.cos(xs[n]) for n in floats])

    def composed(*xs):
        return [
            mg.vmap(forward)(*xs),
            mg.vmap(slope_of(function))(*xs),
            slope_of(mg.vmap(function))(*xs),
        ]

    with mg.Graph().as_default(), mg.eager_mode():
        rows = [[mg.constant(batch[i]) for batch in batches] for i in range(ROWS)]
        slopes = stacked([slope_of(function)(*row) for row in rows])
        eagerly = evaluate(composed(*map(mg.constant, batches)))
        assert_close(eagerly, [stacked([forward(*row) for row in rows]), slopes, slopes])
        step, moves = 1e-6, [np.cos(x) * (n in floats) for n, x in enumerate(batches)]
        above, below = (
            mg.nest.flatten(
                evaluate(
                    mg.vmap(function)(
                        *[(x + d * m).astype(x.dtype) for x, m in zip(batches, moves, strict=True)]
                    )
                )
            )
            for d in (step, -step)
        )
        for found, a, b in zip(mg.nest.flatten(eagerly[0][1]), above, below, strict=True):
            np.testing.assert_allclose(found, (a - b) / (2 * step), 1e-4, 1e-5)
        traced = evaluate(mg.function(composed)(*batches))
    with mg.Graph().as_default(), mg.Session() as session:
        fed = [mg.placeholder(x.dtype, [None, *x.shape[1:]]) for x in batches]
        in_graph = session.run(composed(*fed), dict(zip(fed, batches, strict=True)))
    bits = [[x.tobytes() for x in mg.nest.flatten(each)] for each in (eagerly, traced, in_graph)]
    assert bits[0] == bits[1] == bits[2]
