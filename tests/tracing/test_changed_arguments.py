import argparse
import array
import collections
import dataclasses
import functools
import types

import numpy as np
import pytest

import minigraph as mg


@pytest.fixture(autouse=True)
def eagerly():
    with mg.Graph().as_default(), mg.eager_mode():
        yield


class Plain:
    def __init__(self, value=None):
        self._value = value

    @property
    def value(self):
        return self._value


class Slots:
    __slots__ = ("value",)


@dataclasses.dataclass(slots=True)
class Record:
    value: object = None


@dataclasses.dataclass(frozen=True)
class Frozen:
    value: object


class Row(list):
    pass


def setting(name):
    return lambda holder, value: setattr(holder, name, value)


def set_first(holder, value):
    holder[0] = value


def closure():
    box = [0]
    return lambda: box


# How to make a holder, how to read the value in it, and how to change that.
HOLDERS = {
    "private": (Plain, lambda x: x.value, setting("_value")),
    "slots": (Slots, lambda x: x.value, setting("value")),
    "dataclass": (Record, lambda x: x.value, setting("value")),
    "namespace": (types.SimpleNamespace, lambda x: x.value, setting("value")),
    "options": (argparse.Namespace, lambda x: x.value, setting("value")),
    "vars": (Plain, lambda x: vars(x)["_value"], setting("_value")),
    "class": (lambda: type("Settings", (), {}), lambda x: x.value, setting("value")),
    "module": (lambda: types.ModuleType("settings"), lambda x: x.value, setting("value")),
    "list subclass": (Row, lambda x: x.value, setting("value")),
    "deque": (lambda: collections.deque([0]), lambda x: x[0], set_first),
    "user dict": (collections.UserDict, lambda x: x[0], set_first),
    "array module": (lambda: array.array("f", [0]), lambda x: x[0], set_first),
    "array": (lambda: Plain(np.zeros(1)), lambda x: x.value[0], lambda x, v: x.value.fill(v)),
    "nested": (
        lambda: Frozen(Plain({"a": [Plain()]})),
        lambda x: x.value.value["a"][0].value,
        lambda x, v: setattr(x.value.value["a"][0], "_value", v),
    ),
    "closure": (closure, lambda x: x()[0], lambda x, v: set_first(x(), v)),
    "partial": (
        lambda: functools.partial(min, [0]),
        lambda x: x(),
        lambda x, v: set_first(x.args[0], v),
    ),
    "layer": (mg.layers.Dropout, lambda x: x.rate, setting("rate")),
}


@pytest.mark.parametrize("kind", HOLDERS)
def test_a_changed_argument_is_traced_again_and_an_unchanged_one_is_not(kind):
    make, read, change = HOLDERS[kind]
    holder, function = make(), mg.function(lambda holder: mg.constant(read(holder)))
    for value in (2.0, 2.0, 3.0, 2.0):
        change(holder, value)
        assert float(function(holder)) == value
    assert function.trace_count == 2


@pytest.mark.parametrize("wrap", [Frozen, lambda x: {x: 0}, lambda x: {x}, lambda x: Frozen((x,))])
def test_values_that_python_calls_equal_do_not_share_a_trace(wrap):
    function = mg.function(lambda x: mg.constant(len(repr(x))))
    for value in (0, False, 0.0, -0.0):
        assert int(function(wrap(value))) == len(repr(wrap(value)))


def test_a_method_follows_what_it_reads_of_self_and_nothing_else():
    class Trainer:
        rate, steps = 2.0, 0

        @mg.function
        def step(self):
            return mg.constant(self.scaled())

        def scaled(self):
            return self.rate * getattr(self, "scale", 1)

    trainer, results = Trainer(), []
    for change in [{}, {"steps": 1}, {"rate": 3.0}, {"steps": 2}, {"scale": 2}]:
        vars(trainer).update(change)
        results.append(float(trainer.step()))
    assert (results, trainer.step.trace_count) == ([2, 2, 3, 3, 6], 3)
    assert "__getattribute__" not in vars(Trainer)


def test_a_generator_is_advanced_in_each_call():
    take, numbers = mg.function(lambda x: mg.constant(next(x))), (x for x in range(3))
    assert [int(take(numbers)) for _ in range(3)] == [0, 1, 2]


def test_slices_iterators_and_sources_of_random_numbers_give_what_they_give_eagerly():
    def body(part, numbers, random):
        return mg.range(5.0)[part] * next(numbers) + random.normal()

    def results(function):
        numbers, random = iter([1, 2, 3]), np.random.default_rng(0)
        return [function(slice(n), numbers, random).numpy().tolist() for n in (2, 2, 3)]

    assert results(mg.function(body)) == results(body)


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        (lambda n, _: Record(1.0), "`x` is another object, or has changed inside"),
        (lambda n, same: setattr(same, "_value", n) or same, "`x._value` was 3 and is now 4"),
    ],
)
def test_the_warning_about_retracing_shows_what_differs(argument, message):
    function, same = mg.function(lambda x: mg.constant(x.value)), Plain()
    with pytest.warns(UserWarning, match=message):
        for n in range(5):
            function(argument(n, same))
