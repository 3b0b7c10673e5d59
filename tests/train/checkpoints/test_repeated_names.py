"""Warnings when a model was built twice, and silence otherwise. Any stray warning is an error."""

import gc

import numpy as np
import pytest

import minigraph as mg
from minigraph import layers, slim
from minigraph.train import AdamOptimizer, Saver
from minigraph.train.checkpoints.doubts import doubt_about

X = np.ones((2, 4), np.float32)
ADVICE = "reset_default_graph"


def stack(*sizes, name=None):
    return layers.Sequential([layers.Dense(size) for size in sizes], name)


def loose(*sizes):
    parts = [layers.Dense(size) for size in sizes]
    return lambda x: [x := part(x) for part in parts][-1]


def raw():
    weights = mg.Variable(mg.ones([4, 4]), name="weights")
    return lambda x: mg.matmul(x, weights)


MODELS = {
    "named": lambda: stack(4, 1, name="net"),
    "unnamed": lambda: stack(4, 1),
    "loose": lambda: loose(4, 4, 4),
    "raw": raw,
    "template": lambda: mg.make_template("net", slim.fully_connected, num_outputs=2),
}
each_model = pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)


class Program:
    """Builds, trains, saves and restores in one mode."""

    def __init__(self, session, path):
        self.session, self.path = session, path

    def build(self, model):
        model(X)
        return model

    def train(self, model, optimizer=None, var_list=None):
        optimizer = optimizer or AdamOptimizer()
        if self.session:
            optimizer.minimize(model(X), var_list=var_list)
        for _ in range(0 if self.session else 2):
            optimizer.minimize(lambda: model(X), var_list=var_list)
        return model, optimizer

    def save(self, var_list=None):
        if self.session:
            self.session.run(mg.global_variables_initializer())
        Saver(var_list).save(self.session, self.path)

    def restore(self, **options):
        Saver().restore(self.session, self.path, **options)


@pytest.fixture(params=["eager", "graph"])
def program(request, tmp_path):
    if request.param == "eager":
        yield Program(None, tmp_path / "model")
    else:
        with mg.graph_mode(), mg.Session() as session:
            yield Program(session, tmp_path / "model")


@each_model
@pytest.mark.parametrize("old_is_trained", [False, True])
def test_saving_a_model_that_was_built_twice_warns_and_still_writes(program, make, old_is_trained):
    _old = (program.train if old_is_trained else program.build)(make())
    _new = program.train(make())
    with pytest.warns(UserWarning, match=rf"_\d.*{ADVICE}") as caught:
        program.save()
    assert caught[0].filename == __file__ and mg.train.checkpoint_exists(program.path)


@pytest.mark.parametrize("in_a_cycle", [False, True])
def test_a_predecessor_that_is_gone_warns_and_is_not_saved(tmp_path, in_a_cycle):
    gc.disable()
    try:
        old = stack(2)
        old(X)
        old.itself = old if in_a_cycle else None
        del old
        new = stack(3)
        new(X)
        with pytest.warns(UserWarning, match="no longer exists"):
            path = Saver().save(None, tmp_path / "model")
    finally:
        gc.enable()
    assert len(mg.train.list_variables(path)) == 2


def test_a_list_of_the_second_models_variables_warns_but_a_dict_does_not(program):
    old, new = (program.build(stack(1, name="net")) for _ in range(2))
    with pytest.warns(UserWarning, match="given twice"):
        program.save(new.variables)
    program.save(old.variables)
    program.save({str(number): v for number, v in enumerate(new.variables)})


def test_a_second_optimizer_warns(program):
    model, _old = program.train(stack(1))
    _new = program.train(model)
    with pytest.warns(UserWarning, match="second optimizer"):
        program.save()


@each_model
def test_restoring_into_a_second_model_explains_the_missing_keys_or_warns(program, make):
    _old = program.train(make())
    program.save()
    _new = program.build(make())
    with pytest.raises(mg.errors.NotFoundError, match=ADVICE):
        program.restore()
    with pytest.warns(UserWarning, match=ADVICE):
        program.restore(partial=True)


@each_model
@pytest.mark.parametrize("is_trained", [False, True])
def test_a_second_model_that_is_built_after_the_restore_warns(tmp_path, make, is_trained):
    program = Program(None, tmp_path / "model")
    _old = (program.train if is_trained else program.build)(make())
    program.save()
    program.restore()
    with pytest.warns(UserWarning, match=f"not into this model.*{ADVICE}"):
        program.build(make())


@each_model
def test_one_model_is_no_cause_for_alarm(program, make):
    model = program.build(make())
    program.save()
    program.restore()
    if not program.session:
        program.restore(partial=True)
    _kept = program.train(model)
    program.save()
    program.restore()


@pytest.mark.parametrize(
    "makers",
    [
        [lambda: stack(4, 1), lambda: stack(4, 2)],
        [lambda: stack(4), lambda: stack(4, 1)],
        [lambda: loose(4), lambda: loose(4, 1)],
        [lambda: stack(4, name="net_1"), lambda: stack(4, name="net_2")],
    ],
)
def test_different_networks_are_no_cause_for_alarm(program, makers):
    _kept = [program.train(make()) for make in makers]
    program.save()
    program.restore()


def test_a_like_network_that_is_still_in_use_is_no_cause_for_alarm(program):
    target, online = (program.build(stack(4, 1)) for _ in range(2))
    _kept = program.train(lambda x: online(x) - target(x), var_list=online.variables)
    program.save()


def test_training_only_the_last_of_like_layers_is_no_cause_for_alarm():
    with mg.graph_mode():
        loss = layers.dense(layers.dense(X, 4), 4)
        AdamOptimizer().minimize(loss, var_list=mg.trainable_variables("dense_1"))
        assert doubt_about(mg.get_default_graph().store, mg.global_variables()) is None


def test_a_new_head_after_a_restore_is_no_cause_for_alarm(tmp_path):
    program = Program(None, tmp_path / "model")
    _base = program.build(loose(4, 4))
    program.save()
    program.restore()
    program.build(layers.Dense(4))
