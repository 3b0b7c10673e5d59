"""A Saver gives each variable its own value or refuses, and lets ordinary programs be."""

import contextlib
import copy
import gc

import numpy as np
import pytest

import minigraph as mg
from minigraph import layers, slim
from minigraph.errors import FailedPreconditionError, InvalidArgumentError, NotFoundError
from minigraph.train import AdamOptimizer, MomentumOptimizer, Saver

X = np.ones((2, 4), np.float32)


def stack(*sizes, name=None):
    return layers.Sequential([layers.Dense(size) for size in sizes], name)


def loose(*sizes):
    parts = [layers.Dense(size) for size in sizes]
    return lambda x: [x := part(x) for part in parts][-1]


def raw():
    weights = mg.Variable(mg.random_normal([4, 4]), name="weights")
    return lambda x: mg.matmul(x, weights)


class MadeInBuild(layers.Layer):
    def build(self, shape):
        self.parts = [layers.Dense(4) for _ in range(3)]

    def call(self, x):
        return self.parts[0](self.parts[2](self.parts[1](x)))


OBJECTS = {
    "dense": lambda: layers.Dense(2),
    "named": lambda: stack(4, 1, name="net"),
    "unnamed": lambda: stack(4, 4, 1),
    "loose": lambda: loose(4, 4, 4),
    "made in build": MadeInBuild,
    "copies": lambda: layers.Sequential([first := layers.Dense(4), copy.deepcopy(first)]),
    "template": lambda: mg.make_template(
        "net", slim.fully_connected, num_outputs=2, activation_fn=mg.tanh
    ),
}
MODELS = OBJECTS | {"raw": raw}
each_object = pytest.mark.parametrize("make", OBJECTS.values(), ids=OBJECTS)
each_model = pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)
each_way = pytest.mark.parametrize("way", ["graph", "eager", "restore first"])
refused = pytest.raises((InvalidArgumentError, NotFoundError), match=r"train\.Checkpoint")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model"


@contextlib.contextmanager
def program(way):
    with mg.Graph().as_default(), mg.Session() if way == "graph" else mg.eager_mode() as entered:
        yield entered if way == "graph" else None


def values(session, outputs):
    return [x.tolist() for x in (session.run(outputs) if session else outputs)]


def saved_outputs(path, make_all, way="eager"):
    with program(way) as session:
        models = make_all()
        outputs = [model(X) for model in models]
        if session:
            session.run(mg.global_variables_initializer())
        Saver().save(session, path)
        return values(session, outputs)


def restored_outputs(path, make_all, way):
    with program(way) as session:
        models = make_all()
        outputs = [model(X) for model in models if way != "restore first"]
        Saver().restore(session, path)
        return values(session, outputs if session else [model(X) for model in models])


@each_way
@each_model
@pytest.mark.parametrize("count", [1, 3])
def test_the_same_program_gets_its_values(path, make, way, count):
    def make_all():
        return [make() for _ in range(count)][::-1]

    expected = saved_outputs(path, make_all, "graph" if way == "eager" else "eager")
    assert restored_outputs(path, make_all, way) == expected


@each_way
@each_object
def test_twins_that_are_called_in_another_order_are_refused(path, make, way):
    saved_outputs(path, lambda: [make(), make()])
    with refused:
        restored_outputs(path, lambda: [make(), make()][::-1], way)


@each_way
@each_model
def test_one_of_two_twins_is_refused(path, make, way):
    saved_outputs(path, lambda: [make(), make()], "graph")
    with refused:
        restored_outputs(path, lambda: [make()], way)


@each_way
@pytest.mark.parametrize(
    "makers",
    [
        [lambda: stack(4, 1), lambda: stack(4, 2)],
        [lambda: loose(3), lambda: loose(2, 3)],
        [lambda: stack(4, name="net"), lambda: stack(4, name="net_1")],
    ],
)
def test_the_first_of_two_different_models_can_be_restored_alone(path, makers, way):
    expected = saved_outputs(path, lambda: [make() for make in makers])
    assert restored_outputs(path, lambda: [makers[0]()], way) == expected[:1]


@each_model
def test_twins_may_be_made_or_built_after_an_eager_restore(path, make):
    expected = saved_outputs(path, lambda: [make(), make()])
    Saver().restore(None, path)
    assert values(None, [(_first := make())(X), make()(X)]) == expected
    with program("eager"):
        first, second = make(), make()
        first(X)
        Saver().restore(None, path)
        assert values(None, [first(X), second(X)]) == expected


def test_a_dict_may_pick_one_of_two_twins(path):
    saved_outputs(path, lambda: [layers.Dense(2), layers.Dense(2)])
    kernel = mg.Variable(mg.zeros([4, 2]))
    Saver({"dense_1/kernel": kernel}).restore(None, path)
    assert (kernel.numpy() == mg.train.load_variable(path, "dense_1/kernel")).all()


def test_a_twin_that_has_been_freed_is_not_missed(path):
    old, new = layers.Dense(2), layers.Dense(2)
    old(X), new(X)
    Saver().save(None, path)
    expected = new(X).tolist()
    del old
    gc.collect()
    new.bias.assign([1.0, 1.0])
    Saver().restore(None, path)
    assert new(X).tolist() == expected


@pytest.mark.parametrize("kind", [AdamOptimizer, lambda: MomentumOptimizer(0.1, 0.9)])
def test_the_state_of_one_of_two_optimizers_is_refused(path, kind):
    for count in (2, 1):
        with program("graph") as session, refused if count == 1 else contextlib.nullcontext():
            loss = layers.dense(X, 1)
            for _ in range(count):
                kind().minimize(loss)
            session.run(mg.global_variables_initializer())
            Saver().save(session, path) if count == 2 else Saver().restore(session, path)


def test_two_optimizers_in_another_order_are_refused(path):
    for order in (1, -1):
        with program("graph") as session, refused if order < 0 else contextlib.nullcontext():
            for loss in [layers.dense(X, 1, name="a"), layers.dense(X, 2, name="b")][::order]:
                AdamOptimizer().minimize(loss)
            session.run(mg.global_variables_initializer())
            Saver().save(session, path) if order > 0 else Saver().restore(session, path)


@each_object
def test_a_second_model_that_was_made_for_the_restore_is_refused(path, make):
    (_old := make())(X)
    Saver().save(None, path)
    new = make()
    Saver().restore(None, path)
    with refused:
        new(X)


@each_model
def test_a_new_head_or_a_new_model_after_a_restore_starts_afresh(path, make):
    old, head = make(), layers.Dense(7)
    expected = old(X).tolist()
    Saver().save(None, path)
    Saver().restore(None, path)
    assert head(old(X)).shape == (2, 7)
    assert make()(X).tolist() != expected == old(X).tolist()


# A Saver that was made before the rest of its graph


def early_program(head_size=1):
    hidden, saver = layers.dense(X, 2, name="base"), Saver()
    output = layers.dense(hidden, head_size, name="head") if head_size else hidden
    step = AdamOptimizer().minimize(output, mg.train.get_or_create_global_step())
    return saver, step, mg.global_variables_initializer()


@pytest.mark.parametrize("head_size", [0, 1])
def test_an_early_saver_saves_and_restores_everything(path, head_size):
    with program("graph") as session:
        saver, step, initializer = early_program(head_size)
        session.run(initializer), session.run(step)
        saver.save(session, path)
        expected = values(session, mg.global_variables())
    with program("graph") as session:
        early_program(head_size)[0].restore(session, path)
        assert values(session, mg.global_variables()) == expected


def test_an_early_saver_still_leaves_out_a_new_head_and_its_counter(path):
    with program("graph") as session:
        _, step, initializer = early_program()
        session.run(initializer), session.run(step)
        Saver().save(session, path)
    with program("graph") as session:
        saver, step, initializer = early_program(head_size=3)
        session.run(initializer)
        saver.restore(session, path)
        kernel, counter = session.run([mg.global_variables()[0], mg.train.get_global_step()])
        assert counter == 0 and (kernel == mg.train.load_variable(path, "base/kernel")).all()


# Restores that come to nothing


@pytest.mark.parametrize("way", ["graph", "eager"])
def test_a_partial_restore_of_no_weight_is_refused(path, way):
    Saver([mg.Variable(1.0, name="old"), mg.train.get_or_create_global_step()]).save(None, path)
    with program(way) as session, pytest.raises(NotFoundError, match="nothing was restored"):
        variables = [mg.Variable(0.0, name="new"), mg.train.get_or_create_global_step()]
        Saver(variables).restore(session, path, partial=True)


def test_values_that_nothing_has_taken_are_refused_when_training_starts(path):
    saved_outputs(path, lambda: [stack(1, name="old")])
    model = stack(1, name="new")
    Saver().restore(None, path, partial=True)
    with pytest.raises(NotFoundError, match="nothing was restored"):
        AdamOptimizer().minimize(lambda: model(X))


@pytest.fixture
def restored(path):
    Saver([mg.Variable(7.0, name=name) for name in "ab"]).save(None, path)
    with program("graph") as session:
        a, b = (mg.Variable(0.0, name=name) for name in "ab")
        Saver().restore(session, path)
        yield session, a, b


def test_an_initializer_that_would_wipe_a_restore_is_refused(restored):
    session, a, _ = restored
    session.run(mg.local_variables_initializer())
    with pytest.raises(FailedPreconditionError, match=r"wipe.*run it first"):
        session.run(mg.global_variables_initializer())
    assert session.run(a) == 7


@pytest.mark.parametrize(
    "use", [lambda s, a: s.run(a), lambda s, a: s.run(a + 1), lambda s, a: a.eval()]
)
def test_values_that_were_used_may_be_initialized_again(restored, use):
    session, a, _ = restored
    use(session, a)
    session.run(mg.global_variables_initializer())
    assert session.run(a) == 0


def test_some_variables_or_another_session_may_be_initialized(restored):
    session, a, b = restored
    mg.Session().run(mg.global_variables_initializer())
    session.run(b.initializer)
    assert session.run([a, b]) == [7, 0]


# Random streams


@pytest.mark.parametrize(
    ("saved", "now", "op_seed", "goes_on"),
    [
        (1, 1, None, True),
        (None, None, 5, True),
        (None, None, None, False),
        (1, None, None, False),
        (1, 2, None, False),
        (None, 2, None, False),
    ],
)
def test_streams_are_restored_only_under_the_same_seed(path, saved, now, op_seed, goes_on):
    mg.set_random_seed(saved)
    saver = Saver([mg.Variable(0)])
    mg.random_normal([], seed=op_seed)
    saver.save(None, path)
    following = float(mg.random_normal([], seed=op_seed))
    mg.set_random_seed(now)
    saver.restore(None, path)
    assert (float(mg.random_normal([], seed=op_seed)) == following) == goes_on


# Other files


def test_each_series_keeps_its_own_last_checkpoints(tmp_path):
    saver = Saver([mg.Variable(0)], max_to_keep=1)
    for name, step in [("best", None), ("a", 1), ("b", 1), ("a", None), ("a", 2), ("fold2", None)]:
        saver.save(None, tmp_path / name, step)
    assert {file.stem for file in tmp_path.glob("*.npz")} == {"best", "a", "a-2", "b-1", "fold2"}


@pytest.mark.parametrize("name", ["model.npz", "checkpoint"])
@pytest.mark.parametrize(
    "write", [lambda file: file.write(b"notes"), lambda file: np.savez(file, x=X)]
)
def test_another_kind_of_file_is_never_replaced(path, name, write):
    with (other := path.with_name(name)).open("wb") as file:
        write(file)
    before = other.read_bytes()
    with pytest.raises(FileExistsError, match=name):
        Saver([mg.Variable(0)]).save(None, path)
    assert [*path.parent.iterdir()] == [other] and other.read_bytes() == before


def test_another_kind_of_file_is_never_deleted(path):
    saver = Saver([mg.Variable(0)], max_to_keep=1)
    np.savez(first := saver.save(None, path, 1), x=X)
    saver.save(None, path, 2)
    with np.load(f"{first}.npz") as data:
        assert [*data] == ["x"]


def test_the_latest_checkpoint_is_the_last_that_still_exists(tf, path):
    with program("eager"):
        saver = Saver([mg.Variable(0)])
        paths = [saver.save(None, path, step) for step in range(3)]
    path.with_name("model-2.npz").unlink()
    assert mg.train.latest_checkpoint(path.parent) == paths[1]
    assert tf.train.latest_checkpoint(path.parent) is None


def test_tensorflows_saver_goes_by_names_and_counts_all_its_files(tf, path):
    expected = saved_outputs(path, lambda: [layers.Dense(2), layers.Dense(2)])
    with tf.Session() as session:
        output, saver = tf.layers.dense(X, 2), tf.train.Saver(max_to_keep=1)
        tf.Variable(0.0, name="later")
        saver.restore(session, path)
        assert values(session, [output]) == expected[:1]
        saver.restore(session, path)
        session.run(tf.global_variables_initializer())
        best, last = saver.save(session, path.with_name("best")), saver.save(session, path, 1)
    assert not tf.train.checkpoint_exists(best) and len(tf.train.list_variables(last)) == 2
    assert not hasattr(tf.train, "Checkpoint")


def test_tensorflows_saver_leaves_the_streams_alone(tf, path):
    tf.set_random_seed(1)
    variable, sample = tf.Variable(0), tf.random_normal([])
    with tf.Session() as session:
        session.run(variable.initializer)
        tf.train.Saver().save(session, path)
        first = session.run(sample)
        tf.train.Saver().restore(session, path)
        assert session.run(sample) != first
