"""When a function is traced, and what its arguments and results may be."""

import collections
import copy
import dataclasses
import gc
import pickle
import sys
import types
import weakref

import numpy as np
import pytest

import minigraph as mg

Pair = collections.namedtuple("Pair", "first second")


def ones(*shape):
    return np.ones(shape, np.float32)


def test_it_traces_once_for_each_dtype_and_shape():
    double = mg.function(lambda x: x * 2)
    for x in (ones(2), 3 * ones(2), mg.constant([5.0, 6.0])):
        np.testing.assert_array_equal(double(x), np.array(x) * 2)
    assert double.trace_count == 1
    double(ones(3))
    assert double(np.ones(3)).dtype is mg.float64
    assert double.trace_count == 3


def test_a_tensor_that_holds_a_shape_is_not_frozen():
    same = mg.function(lambda sizes: mg.zeros(sizes))
    assert [same(mg.shape(ones(n))).shape.as_list() for n in (2, 3)] == [[2], [3]]
    assert same.trace_count == 1


@pytest.mark.parametrize(
    ("a", "b"), [(1, 2), (1, 1.0), (1, True), (0.0, -0.0), ("a", "b"), ([1], (1,)), ({1}, {2})]
)
def test_other_arguments_count_by_value(a, b):
    text = mg.function(lambda value: repr(value))
    assert [text(a), text(b), text(copy.copy(a))] == [repr(a), repr(b), repr(a)]
    assert text.trace_count == 2


def test_nan_is_traced_once():
    constant = mg.function(lambda value: mg.constant(value))
    assert all(np.isnan(constant(float("nan")).numpy()) for _ in range(3))
    assert constant.trace_count == 1


def test_positions_keywords_and_defaults_share_a_trace():
    scale = mg.function(lambda x, by=2.0, *, plus=0.0: x * by + plus)
    x = np.float32(3)
    for _ in range(2):
        assert {float(y) for y in (scale(x), scale(x, 2.0), scale(by=2.0, x=x, plus=0.0))} == {6}
    assert scale.trace_count == 1
    assert float(scale(x, plus=1.0)) == 7


def test_variadic_parameters_take_tensors():
    total = mg.function(lambda *xs, **named: mg.add_n(xs) - named["less"])
    assert [float(total(np.float32(n), np.float32(2), less=np.float32(1))) for n in (1, 5)] == [
        2,
        6,
    ]
    assert total.trace_count == 1


def test_a_wrong_call_names_the_function():
    @mg.function
    def step(x):
        return x

    with pytest.raises(TypeError, match=r"step: missing a required argument: 'x'"):
        step()
    with pytest.raises(TypeError, match=r"step: .*not a supported dtype"):
        step(np.array(["text"]))


def test_structures_go_in_and_come_out():
    @mg.function
    def swap(batch):
        return {"pair": Pair(batch["z"].second, batch["z"].first), "rest": [batch["a"], None, 7]}

    for n in (1, 2):
        result = swap({"z": Pair(n * ones(1), ones(2)), "a": np.int32(n)})
        assert result["pair"].second.numpy().tolist() == [n]
        assert [int(result["rest"][0]), *result["rest"][1:]] == [n, None, 7]
    assert swap.trace_count == 1


def test_indexed_slices_go_in_and_come_out():
    negate = mg.function(lambda rows: -rows)
    for n in (0, 1):
        rows = negate(mg.IndexedSlices(mg.ones([1, 2]), mg.constant([n]), mg.constant([2, 2])))
        assert mg.convert_to_tensor(rows).numpy()[n].tolist() == [-1, -1]
    assert negate.trace_count == 1


def test_a_variable_argument_is_the_variable_itself():
    bump = mg.function(lambda v: v.assign_add(1))
    a, b = mg.Variable(0), mg.Variable(10)
    assert [int(bump(v)) for v in (a, b, a)] == [1, 11, 2]


def test_a_changed_settings_object_is_traced_again():
    @dataclasses.dataclass
    class Settings:
        scale: float
        sizes: list

    settings, x = Settings(2.0, [1]), np.float32(1)
    apply = mg.function(lambda x, s: x * s.scale * sum(s.sizes))
    assert float(apply(x, settings)) == float(apply(x, settings)) == 2
    settings.scale = 3.0
    assert float(apply(x, settings)) == 3
    settings.sizes.append(1)
    assert float(apply(x, settings)) == 6
    assert apply.trace_count == 3


def test_results_and_variables_never_alias_an_argument():
    v, x = mg.Variable(ones(4)), ones(4)
    results = mg.function(lambda x: (x, mg.reshape(x, [2, 2]), v.assign(x)))(x)
    x[:] = 9
    assert all((y.numpy() == 1).all() for y in (*results, v))


@pytest.mark.parametrize("arrange", [np.asfortranarray, lambda x: x.astype(">f4")])
def test_the_layout_of_an_array_changes_no_bit(arrange):
    x = np.random.default_rng(0).normal(size=(300, 200)).astype(np.float32)
    total = mg.function(lambda x: mg.reduce_sum(x, 0))
    assert total(arrange(x)).numpy().tobytes() == mg.reduce_sum(x, 0).numpy().tobytes()


def test_input_signature_allows_unknown_sizes():
    @mg.function(input_signature=[mg.TensorSpec([None, 2])])
    def total(x, scale=1.0):
        assert x.shape.as_list() == [None, 2]
        return mg.reduce_sum(x, 1) * scale

    for x in (ones(1, 2), mg.ones([3, 2]), [[1, 1]] * 4, mg.Variable(ones(5, 2)), ones(0, 2)):
        assert total(x).numpy().tolist() == [2] * len(np.array(x))
    assert total.trace_count == 1
    assert total(x=ones(1, 2), scale=2.0).numpy().tolist() == [4]


def test_input_signature_covers_structures_and_variadic_parameters():
    vector, whole = mg.TensorSpec([None]), mg.TensorSpec([], mg.int32)
    pick = mg.function(
        lambda d, *rest: d["x"][d["at"]] + rest[1], [{"at": whole, "x": vector}, vector, vector]
    )
    assert pick({"x": [1, 2], "at": 1}, [0], [10]).numpy().tolist() == [12]
    assert pick({"at": 2, "x": [1, 2, 3]}, [0], [10]).numpy().tolist() == [13]


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: [ones(2, 3)], ValueError, r"`x` has the shape \(2, 3\)"),
        (lambda: [mg.ones([1, 2], mg.int32)], TypeError, "`x` does not fit.*int32"),
        (lambda: [ones(1, 2), ones(1, 2)], ValueError, "`x` must be nested"),
    ],
)
def test_an_argument_that_does_not_fit_input_signature_is_named(make, error, message):
    with pytest.raises(error, match=message):
        mg.function(lambda x: x, [[mg.TensorSpec([None, 2])]])(make())


def test_a_bad_input_signature_is_refused():
    with pytest.raises(TypeError, match="list of TensorSpecs"):
        mg.function(lambda x: x, mg.TensorSpec([]))
    with pytest.raises(TypeError, match="more entries"):
        mg.function(lambda x: x, [mg.TensorSpec([])] * 2)(1.0)


@pytest.mark.parametrize(
    "name",
    [
        "autograph",
        "experimental_autograph_options",
        "experimental_relax_shapes",
        "experimental_compile",
    ],
)
def test_tensorflows_other_arguments_are_refused(name):
    with pytest.raises(NotImplementedError, match=name):
        mg.function(lambda: None, **{name: True})


@pytest.mark.parametrize(
    ("make", "change"),
    [
        (lambda n: n, "`rate` was 3 and is now 4"),
        (lambda n: ones(n), r"`rate` was float32 \(3,\) and is now float32 \(4,\)"),
        (lambda n: {"a": 0, "b": [n / 2]}, r"`rate\['b'\]\[0\]` was 1.5 and is now 2.0"),
        (lambda n: [0] * n, "`rate` was a list of 3 and is now a list of 4"),
    ],
)
def test_repeated_retracing_warns_once_and_names_the_argument(make, change):
    step = mg.function(lambda x, rate: x)
    with pytest.warns(UserWarning, match=change) as caught:
        for n in range(12):
            step(ones(1), make(n))
    assert [(w.filename, "`x`" in str(w.message)) for w in caught] == [(__file__, False)]


class Scaler:
    def __init__(self, by):
        self.by = by

    @mg.function(input_signature=[mg.TensorSpec(None)])
    def apply(self, x):
        """Scale."""
        return x * self.by


def test_a_method_has_its_own_traces_for_each_object():
    a, b = Scaler(2.0), Scaler(3.0)
    assert [float(s.apply(x)) for s in (a, b) for x in (1.0, [2.0])] == [2, 4, 3, 6]
    assert (a.apply.trace_count, b.apply.trace_count) == (1, 1)
    assert (a.apply.__name__, a.apply.__doc__) == ("apply", "Scale.")


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_a_copied_object_does_not_share_traces(clone, monkeypatch):
    monkeypatch.setitem(sys.modules, __name__, types.SimpleNamespace(Scaler=Scaler))
    a = Scaler(2.0)
    a.apply(1.0)
    b = clone(a)
    b.by = 5.0
    assert (float(a.apply(1.0)), float(b.apply(1.0))) == (2, 5)


def test_a_traced_method_does_not_keep_its_object_alive():
    scaler = Scaler(mg.Variable(2.0))
    scaler.apply(1.0)
    references = weakref.ref(scaler), weakref.ref(scaler.by)
    del scaler
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_methods_of_objects_with_slots_are_traced_once():
    class Slotted:
        __slots__ = ()
        double = mg.function(lambda self, x: x * 2)

    slotted = Slotted()
    assert [float(slotted.double(np.float32(n))) for n in (1, 2)] == [2, 4]
    assert slotted.double.trace_count == 1


def test_a_layer_can_be_the_function_or_an_argument():
    layer, x = mg.layers.Dense(2), ones(1, 3)
    traced = mg.function(layer)(x), mg.function(lambda model, x: model(x))(layer, x)
    assert {y.numpy().tobytes() for y in traced} == {layer(x).numpy().tobytes()}


def test_trace_for_gives_the_trace_without_running_it():
    v = mg.Variable(0.0)
    step = mg.function(lambda x: v.assign_add(x) * 2)
    trace = step.trace_for(np.float32(1))
    assert float(v) == 0
    assert trace.results[0].op is trace.operations[-1]
    assert "Multiply" in trace.compiler.compile(None).source
    assert (float(step(np.float32(3))), step.trace_count) == (6, 1)
    with mg.graph_mode(), pytest.raises(RuntimeError, match="eager_mode"):
        step.trace_for(np.float32(1))


def test_one_trace_serves_the_sizes_that_keep_changing():
    ran = []
    total = mg.function(lambda x, w: ran.append(1) or mg.reduce_sum(x["a"]) * w.shape[0])
    with pytest.warns(UserWarning, match="traced 5 times"):
        totals = [float(total({"a": ones(n, 2)}, ones(3))) for n in range(60)]
    assert totals == [6 * n for n in range(60)] and len(ran) == total.trace_count == 5
    assert total.last_trace.parameters[0].shape.as_list() == [None, 2]


@pytest.mark.parametrize(
    "body",
    [
        lambda x: x * (2 if x.shape[0] == 9 else 1),
        lambda x: x * (2 if (x + x).get_shape().as_list() == [9] else 1),
        lambda x: x * (2 if np.shape(x)[0] == 9 else 1),
        lambda x: x * (2 if mg.constant_value(mg.size(x)) == 9 else 1),
        lambda x: mg.add_n([*x]),
    ],
)
def test_a_body_that_needs_its_sizes_runs_eagerly_while_they_keep_changing(body):
    step = mg.function(body)
    with pytest.warns(UserWarning, match="now run eagerly"):
        for x in map(mg.ones, [[n] for n in range(1, 30)] * 3):
            assert step(x).numpy().tolist() == body(x).numpy().tolist()
    assert step.trace_count == 5


def test_a_loop_keeps_its_sizes_since_it_may_take_no_turn():
    slopes = mg.function(mg.grad(lambda x: mg.reduce_sum(mg.scan(mg.add, x))))
    with pytest.warns(UserWarning):
        for n in range(8, 0, -1):
            assert slopes(ones(n, n + 1))[:, 0].numpy().tolist() == list(range(n, 0, -1))


@pytest.mark.parametrize(("cases", "rounds"), [(6, 5), (10, 25)])
def test_a_few_cases_that_keep_coming_soon_get_their_traces(cases, rounds):
    scaled = mg.function(lambda x, n: x * n)
    with pytest.warns(UserWarning):
        for n in [*range(cases)] * rounds:
            assert float(scaled(ones(), n)) == n
    assert scaled.trace_count == cases


def test_a_late_case_may_be_the_first_to_need_a_graph():
    v, optimizer = mg.Variable(0.0), mg.train.GradientDescentOptimizer(1.0)
    step = mg.function(lambda n: optimizer.minimize(v * 2) if n == 8 else None)
    with pytest.warns(UserWarning):
        for n in range(9):
            step(n)
    assert float(v) == -2


@pytest.mark.parametrize("body", [lambda x: mg.gradients(x * x, x)[0], lambda x: 2 * x.op.output])
def test_a_body_that_needs_a_graph_is_always_traced(body):
    step = mg.function(body)
    with pytest.warns(UserWarning):
        assert all(step(ones(n)).numpy().tolist() == [2] * n for n in range(8))
