"""Every op in the registry: its rule against its kernel, its inputs, and its gradient.

The examples run once, with each kernel and gradient wrapped in an audit. A new op fails here until
an example uses it.
"""

import collections
import itertools

import numpy as np
import pytest

import minigraph as mg
from minigraph.core import dtypes
from minigraph.core.resources import Cell
from minigraph.core.spec import Spec, compatible
from minigraph.graph.all_ops import ALL_OPS
from minigraph.graph.control_flow.loop import History
from minigraph.ops.containers import LinkedList
from minigraph.ops.identity import pass_on
from minigraph.testing import check_gradients, evaluate
from tests.data.examples import pipelines_and_summaries
from tests.ops import examples

# Copied on import, before any other test defines an op. Three have kernels that never run:
# a feed, `vmap` and the servers' pass stand in for them. `tests/backends` covers the fourth, and
# `tests/gpu` those of its back end.
OPS = {
    name: op
    for name, op in ALL_OPS.items()
    if name not in ("Placeholder", "Guard", "Exchange", "Fused") and op.is_built_in
    if not getattr(op.kernel, "__module__", "").startswith("minigraph.backends")
}


class Audit:
    def __init__(self):
        self.ran, self.differentiated = set(), set()
        self.faults = collections.defaultdict(list)
        self.wrong_gradients = {}
        self._seen, self._in_example = set(), set()

    def kernel(self, op, kernel):
        def audited(*inputs, **keywords):
            before = [x.copy() if isinstance(x, np.ndarray) else x for x in inputs]
            result = kernel(*inputs, **keywords)
            attributes = {key: value for key, value in keywords.items() if key != "resources"}
            signature = op.name, *[getattr(x, "shape", None) for x in inputs]
            if signature not in self._seen:
                self._seen.add(signature)
                self.ran.add(op.name)
                try:
                    check_inputs_unchanged(before, inputs)
                    # A branch's or loop's rule reads subgraphs; its kernel gets them compiled.
                    if not op.is_control_flow and not any(x is None for x in inputs):
                        check_rule(op, inputs, attributes, result)
                except Exception as fault:
                    self.faults[op.name].append(fault)
            return result

        return audited

    def gradient(self, op, function):
        def audited(*arguments):
            self._in_example.add(op.name)
            return function(*arguments)

        return audited

    def checked(self, label, check, *arguments):
        """Run a check of gradients, and hold a failure against every op that took part."""
        self._in_example = set()
        try:
            check(*arguments)
        except AssertionError as fault:
            self.wrong_gradients |= dict.fromkeys([label, *self._in_example], f"{label}: {fault}")
        self.differentiated |= self._in_example


def check_inputs_unchanged(before, after):
    for old, new in zip(before, after, strict=True):
        if isinstance(old, np.ndarray):
            np.testing.assert_array_equal(old, new, "the kernel changed an input")


def spec_of(value):
    if isinstance(value, np.ndarray) and isinstance(next(value.flat, None), bytes):
        return Spec(dtypes.string, value.shape)
    if isinstance(value, (LinkedList, History)) or value.dtype == object:
        return Spec(dtypes.variant, ())
    dtype = mg.as_dtype(value.dtype)
    return Spec(dtype.ref if isinstance(value, Cell) else dtype, value.shape)


def blurrings(specs):
    """Yield the specs as they are, and with less known about each input in turn."""
    yield specs
    for number, spec in enumerate(specs):
        partial = [(*spec.shape[:i], None, *spec.shape[i + 1 :]) for i in range(len(spec.shape))]
        for shape in [] if spec.dtype.is_ref else [spec.shape, None, *partial]:
            yield [*specs[:number], Spec(spec.dtype, shape), *specs[number + 1 :]]


def check_rule(op, inputs, attributes, result):
    pairs = zip(op.kinds(len(inputs)), inputs, strict=True)
    exact = [spec_of(x).holding(x if kind.static else None) for kind, x in pairs]
    for specs in itertools.islice(blurrings(exact), 1 if op.name == "Unstack" else None):
        answer = op.infer(specs, attributes)
        promised = [answer] if isinstance(answer, Spec) else answer or []
        values = result if isinstance(answer, list) else [result] * len(promised)
        for spec, value in zip(promised, values, strict=True):
            if value is None:
                assert spec.optional
            else:
                assert spec.dtype is spec_of(value).dtype
                assert compatible(spec.shape, value.shape), (specs, spec, value.shape)
                assert not isinstance(value, np.ndarray) or value.flags.c_contiguous


def check_variable_gradients():
    gradient, expected = examples.variable_gradients()
    evaluate(mg.global_variables_initializer())
    np.testing.assert_allclose(evaluate(gradient), expected)


def run_examples(audit, order):
    for table, highest in [(examples.SMOOTH, order), (examples.NARROW, 1)]:
        for label, (function, inputs) in table.items():
            audit.checked(label, check_gradients, function, inputs, highest)
    audit.checked("variables", check_variable_gradients)
    results = [examples.without_gradients(), examples.on_variables(), pipelines_and_summaries()]
    evaluate(mg.global_variables_initializer())
    evaluate(results)


def auditing_chooser(audit, op, choose):
    return lambda *signature: audit.kernel(op, choose(*signature))


@pytest.fixture(scope="module")
def audit():
    audit = Audit()
    with pytest.MonkeyPatch.context() as patch:
        for op in OPS.values():
            patch.setattr(op, "prepared", {})
            patch.setattr(op, "_choose_kernel", auditing_chooser(audit, op, op._choose_kernel))
            for hook in ("gradient_function", "backward"):
                if getattr(op, hook) not in (None, pass_on):
                    patch.setattr(op, hook, audit.gradient(op, getattr(op, hook)))
        with mg.Graph().as_default(), mg.eager_mode():
            run_examples(audit, order=3)
            examples.traced_setting()
        with mg.Graph().as_default(), mg.Session():
            run_examples(audit, order=1)
            for label in ("cond", "sparse_cond", "while", "scan"):
                audit.checked(label, check_gradients, *examples.SMOOTH[label], 3)
    return audit


@pytest.mark.parametrize("name", OPS)
def test_op_keeps_to_its_rule_leaves_its_inputs_alone_and_has_the_right_gradient(name, audit):
    op = OPS[name]
    assert name in audit.ran, "no example in examples.py uses this op"
    assert not audit.faults[name]
    assert name not in audit.wrong_gradients, audit.wrong_gradients[name]
    if op.backward or op.gradient_function not in (None, pass_on):
        assert name in audit.differentiated, "no example checks this op's gradient"


def test_every_example_has_the_right_gradient(audit):
    assert audit.wrong_gradients == {}
