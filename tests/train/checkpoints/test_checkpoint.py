"""`Checkpoint`: a run goes on with the same bits, whatever else its program has built."""

import contextlib
import copy
import itertools

import numpy as np
import pytest

import minigraph as mg
from minigraph import layers
from minigraph.data import Dataset, Iterator
from minigraph.errors import FailedPreconditionError, InvalidArgumentError, NotFoundError
from minigraph.train import AdamOptimizer, Checkpoint

MODES = ["session", "eager", "function"]
ROWS = np.random.default_rng(0).normal(size=(10, 4)).astype(np.float32)
X = ROWS[:2]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run"


@contextlib.contextmanager
def program(mode, seed=3):
    with mg.Graph().as_default(), mg.Session() if mode == "session" else mg.eager_mode() as entered:
        mg.set_random_seed(seed)
        yield entered if mode == "session" else None


def noisy_rows():
    rows = Dataset.from_tensor_slices(ROWS).map(lambda x: x + mg.random_normal([4]))
    return rows.shuffle(6).batch(4).repeat()


def network():
    parts = [layers.Dense(4), layers.BatchNormalization(), layers.Dropout(0.3), layers.Dense(4)]
    return layers.Sequential(parts)


def train(mode, steps, target, source=None, restores_first=False):
    with program(mode) as session:
        if source:
            decoy = network()
            AdamOptimizer().minimize(lambda: decoy(X, training=True))
            noisy_rows()
        model, step = network(), mg.Variable(0, trainable=False)
        optimizer = AdamOptimizer(mg.train.exponential_decay(0.1, step, 5, 0.5))
        data = noisy_rows().make_one_shot_iterator()
        checkpoint = Checkpoint(model=model, optimizer=optimizer, step=step, data=data)
        if restores_first:
            checkpoint.restore(source)

        def run():
            x = data.get_next() + mg.random_normal([])
            return optimizer.minimize(lambda: mg.reduce_mean(model(x, training=True) ** 2), step)

        run = (
            session.make_callable(run())
            if session
            else mg.function(run)
            if mode == "function"
            else run
        )
        if session:
            session.run(mg.global_variables_initializer())
        if source and not restores_first:
            checkpoint.restore(source)
        for _ in range(steps):
            run()
        return checkpoint.write(target)


def contents(path):
    with np.load(f"{path}.npz") as archive:
        return {name: (a.dtype, a.tobytes()) for name, a in archive.items() if name[0] != "_"}


@pytest.mark.parametrize("restores_first", [False, True])
@pytest.mark.parametrize(("first", "second"), [*itertools.product(MODES, MODES)])
def test_four_steps_and_five_are_nine(tmp_path, first, second, restores_first):
    half = train(first, 4, tmp_path / "half")
    resumed = contents(train(second, 5, tmp_path / "resumed", half, restores_first))
    assert resumed == contents(train("eager", 9, tmp_path / "whole"))
    assert {"model.0.kernel", "optimizer/m/model.3.bias", "optimizer/beta1_power"} < {*resumed}


@pytest.mark.parametrize("mode", MODES)
def test_a_save_right_after_a_restore_loses_nothing(tmp_path, mode):
    again = train(mode, 0, tmp_path / "again", train("eager", 4, tmp_path / "half"))
    resumed = train("eager", 2, tmp_path / "resumed", again)
    assert contents(resumed) == contents(train("eager", 6, tmp_path / "whole"))


def test_saves_are_numbered_and_listed_across_a_restore(path):
    first = Checkpoint(v=mg.Variable(1.0))
    assert [first.save(path), first.save(path)] == [f"{path}-1", f"{path}-2"]
    first.write(path.with_name("best"))
    second = Checkpoint(v=mg.Variable(0.0))
    second.restore(mg.train.latest_checkpoint(path.parent)).assert_consumed()
    assert (float(second.v), second.save(path)) == (1, f"{path}-3")


def test_twins_get_their_own_values_in_any_order_or_alone(path):
    actor, critic = layers.Dense(1), layers.Dense(1)
    expected = [actor(X).tolist(), critic(X).tolist()]
    Checkpoint(actor=actor, critic=critic).write(path)
    critic, actor, alone = layers.Dense(1), layers.Dense(1), layers.Dense(1)
    Checkpoint(critic=critic, actor=actor).restore(path)
    status = Checkpoint(critic=alone).restore(path)
    assert [critic(X).tolist(), actor(X).tolist(), alone(X).tolist()] == [
        *expected[::-1],
        expected[1],
    ]
    with pytest.raises(AssertionError, match=r"actor\.kernel"):
        status.assert_consumed()


class Learner(layers.Layer):
    def __init__(self):
        super().__init__()
        self.dense, self.rate = layers.Dense(1), mg.Variable(0.1, trainable=False)
        self.optimizer, self.averages = (
            AdamOptimizer(self.rate),
            mg.train.ExponentialMovingAverage(0.5),
        )

    def step(self):
        self.optimizer.minimize(lambda: self.dense(X) ** 2)
        self.averages.apply(self.dense.variables)
        return self.averages.average(self.dense.kernel).numpy().tolist()


@pytest.mark.parametrize(
    "objects",
    [
        lambda model: {"model": model},
        lambda model: {"model": model, "optimizer": model.optimizer},
        lambda model: {"all": [{"model": model.dense}, (model.optimizer, model.averages)]},
        lambda model: {"inner": Checkpoint(model=model), "nothing": None},
    ],
)
def test_state_is_found_in_containers_models_and_settings(path, objects):
    old, new = Learner(), Learner()
    old.step(), old.rate.assign(0.5), old.step()
    Checkpoint(**objects(old)).write(path)
    Checkpoint(**objects(new)).restore(path)
    assert new.step() == old.step()


def test_going_back_to_before_the_first_step_starts_the_optimizer_again(path):
    v, optimizer = mg.Variable(1.0), AdamOptimizer(0.1)
    checkpoint, runs = Checkpoint(v=v, optimizer=optimizer), []
    checkpoint.write(path)
    for _ in range(2):
        checkpoint.restore(path)
        runs.append([optimizer.minimize(lambda: v**4) or float(v) for _ in range(3)])
    with program("session") as session:
        v, optimizer = mg.Variable(0.0), AdamOptimizer(0.1)
        step = optimizer.minimize(v**4)
        Checkpoint(v=v, optimizer=optimizer).restore(path)
        assert [session.run([step, v])[1] for _ in range(3)] == runs[0] == runs[1]


def built(size=1, **options):
    (layer := layers.Dense(size, **options))(X)
    return layer


@pytest.mark.parametrize(
    ("objects", "error", "message"),
    [
        (lambda: {"net": layers.Dense(1)}, InvalidArgumentError, "no 'net', only"),
        (lambda: {"model": built(2)}, ValueError, "misshapen: model.kernel"),
        (lambda: {"model": built(use_bias=False)}, ValueError, "unexpected: model.bias"),
        (lambda: {"optimizer": mg.train.AdagradOptimizer(1.0)}, InvalidArgumentError, "as Adam"),
        (lambda: {"data": Dataset.range(3).shuffle(3)}, InvalidArgumentError, "0 random stages"),
    ],
)
def test_what_does_not_fit_is_refused_and_nothing_changes(path, objects, error, message):
    saved = {"model": built(), "optimizer": AdamOptimizer(), "data": Dataset.range(3)}
    Checkpoint(step=mg.Variable(5), **saved).write(path)
    step = mg.Variable(0)
    with pytest.raises(error, match=message):
        Checkpoint(step=step, **objects()).restore(path)
    assert int(step) == 0


def test_an_unbuilt_model_is_checked_in_its_first_call(path):
    Checkpoint(model=built(use_bias=False)).write(path)
    Checkpoint(model=(model := layers.Dense(1))).restore(path)
    with pytest.raises(ValueError, match=r"missing: model\.bias"):
        model(X)


def test_partial_restores_what_both_have(path):
    Checkpoint(model=(old := built(use_bias=False))).write(path)
    Checkpoint(model=(new := built()), optimizer=AdamOptimizer()).restore(path, partial=True)
    assert new(X).tolist() == old(X).tolist()
    with pytest.raises(NotFoundError, match="nothing was restored"):
        Checkpoint(net=new).restore(path, partial=True)
    with pytest.raises(ValueError, match="needs built layers"):
        Checkpoint(model=layers.Dense(1)).restore(path, partial=True)


def test_misuse_is_named(path):
    v, forgotten, optimizer = mg.Variable(1.0), mg.Variable(1.0, name="t"), AdamOptimizer()
    optimizer.minimize(lambda: v * forgotten)
    with pytest.raises(ValueError, match="'t/Adam:0'"):
        Checkpoint(v=v, optimizer=optimizer).save(path)
    with pytest.raises(TypeError, match=r"'step'.*number in a Variable"):
        Checkpoint(step=0)
    with pytest.raises(ValueError, match="'save' is taken"):
        Checkpoint(save=v)
    with pytest.raises(ValueError, match="path is None"):
        Checkpoint(v=v).restore(None)
    with pytest.raises(InvalidArgumentError, match="a Saver wrote it"):
        Checkpoint(v=v).restore(mg.train.Saver().save(None, path))


def test_an_object_that_comes_too_late_for_its_saved_values_is_refused(path):
    Checkpoint(a=mg.Variable(1), models=[built()]).write(path)
    (checkpoint := Checkpoint(a=mg.Variable(0))).restore(path)
    with pytest.raises(AttributeError, match="'models' would not get its saved values"):
        checkpoint.models = [built()]
    checkpoint.new = mg.Variable(2)
    assert [name for name, _ in mg.train.list_variables(checkpoint.write(path))] == ["a", "new"]


def test_an_optimizer_whose_state_waits_is_not_copied_without_it(path):
    (old := Learner()).step()
    Checkpoint(model=old.dense, optimizer=old.optimizer).write(path)
    optimizer = AdamOptimizer(old.rate)
    Checkpoint(model=built(), optimizer=optimizer).restore(path)
    with pytest.raises(TypeError, match="first step"):
        copy.deepcopy(optimizer)


# Sessions


@pytest.mark.parametrize(
    "then",
    [
        lambda status, session: None,
        lambda status, session: session.run(mg.global_variables_initializer()),
        lambda status, session: status.run_restore_ops(session),
        lambda status, session: status.initialize_or_restore(session),
    ],
)
def test_a_restore_waits_for_a_session_and_the_last_one_wins(tmp_path, then):
    paths = [Checkpoint(v=mg.Variable(n)).write(tmp_path / str(n)) for n in (1, 2)]
    with mg.graph_mode():
        checkpoint = Checkpoint(v=mg.Variable(0))
        *_, status = map(checkpoint.restore, paths)
        then(status, session := mg.Session())
        assert session.run(checkpoint.v) == 2


def test_an_initializer_that_would_wipe_a_restore_is_refused(path):
    Checkpoint(v=mg.Variable(7)).write(path)
    with program("session") as session:
        (checkpoint := Checkpoint(v=mg.Variable(0))).restore(path)
        with pytest.raises(FailedPreconditionError, match="wipe"):
            session.run(mg.global_variables_initializer())
        assert session.run(checkpoint.v) == 7


def test_a_graphs_slots_that_come_after_the_first_run_start_at_their_saved_values(path):
    v, optimizer = mg.Variable(1.0), mg.train.MomentumOptimizer(0.5, 0.5)
    optimizer.minimize(lambda: 3 * v)
    Checkpoint(v=v, optimizer=optimizer).write(path)
    with program("session") as session:
        v, optimizer = mg.Variable(0.0), mg.train.MomentumOptimizer(0.5, 0.5)
        Checkpoint(v=v, optimizer=optimizer).restore(path)
        assert session.run(v) == -0.5
        optimizer.minimize(3 * v)
        session.run(mg.variables_initializer(optimizer.variables()))
        assert session.run(optimizer.variables()) == [3]


# The position in the data


def take(iterator, count):
    return [int(next(iterator)) for _ in range(count)]


@pytest.mark.parametrize("taken", [0, 3, 10, 14])
@pytest.mark.parametrize(("graph_seed", "op_seed"), [(1, None), (None, 1), (None, None)])
def test_an_iterator_goes_on_where_it_was(path, taken, graph_seed, op_seed):
    def iterator():
        numbers = Dataset.from_generator(lambda: range(10), mg.int64, [])
        return iter(numbers.shuffle(5, op_seed).repeat())

    with program("eager", graph_seed):
        take(old := iterator(), taken)
        Checkpoint(data=old).write(path)
        expected = take(old, 20)
    with program("eager", graph_seed):
        take(new := iterator(), 2)
        Checkpoint(data=new).restore(path)
        is_decided = taken or (graph_seed, op_seed) != (None, None)
        assert (take(new, 20) == expected) == bool(is_decided)


@pytest.mark.parametrize(("op_seed", "reshuffle"), [(None, True), (1, True), (None, False)])
def test_a_dataset_goes_on_with_the_orders_to_come(path, op_seed, reshuffle):
    with program("eager", 1 if reshuffle else None):
        list(old := Dataset.range(20).shuffle(20, op_seed, reshuffle))
        Checkpoint(data=old).write(path)
        expected = take(iter(old), 20)
    with program("eager", 1 if reshuffle else None):
        Checkpoint(data=(new := Dataset.range(20).shuffle(20, op_seed, reshuffle))).restore(path)
        assert take(iter(new), 20) == expected


def fed_iterator(session):
    size = mg.placeholder(mg.int64, [])
    iterator = Dataset.range(size).shuffle(9, seed=2).make_initializable_iterator()
    element = iterator.get_next()
    return (
        Checkpoint(data=iterator),
        lambda: session.run(iterator.initializer, {size: 9}),
        lambda count: [session.run(element) for _ in range(count)],
    )


def test_an_initializer_follows_a_restored_end_but_does_not_wipe_a_middle(tmp_path):
    with program("session") as session:
        checkpoint, start, read = fed_iterator(session)
        start(), read(4)
        middle, rest, end = (
            checkpoint.save(tmp_path / "m"),
            read(5),
            checkpoint.save(tmp_path / "m"),
        )
        second = start() or read(9)
    with program("session") as session:
        checkpoint, start, read = fed_iterator(session)
        checkpoint.restore(end)
        assert (start() or read(9)) == second
        checkpoint.restore(middle)
        with pytest.raises(FailedPreconditionError, match="wipe the position"):
            start()
        assert read(5) == rest and (start() or read(9)) == second


def test_a_restored_iterator_needs_no_initializer_unless_it_has_no_dataset(path):
    take(old := iter(Dataset.range(5)), 2)
    Checkpoint(data=old).write(path)
    with program("session") as session:
        Checkpoint(data=(new := Dataset.range(5).make_initializable_iterator())).restore(path)
        assert session.run(new.get_next()) == 2
        with pytest.raises(ValueError, match="no dataset"):
            Checkpoint(data=Iterator.from_structure(mg.int64)).restore(path)


def test_a_position_beyond_the_end_is_refused(path):
    take(old := iter(Dataset.range(5)), 4)
    Checkpoint(data=old).write(path)
    Checkpoint(data=(new := iter(Dataset.range(3)))).restore(path)
    with pytest.raises(FailedPreconditionError, match="after 4 elements, but there are 3"):
        next(new)


def test_a_map_does_not_write_twice(path):
    def objects():
        total = mg.Variable(np.int64(0))
        return Checkpoint(total=total, data=iter(Dataset.range(9).map(total.assign_add)))

    take((old := objects()).data, 4)
    (new := objects()).restore(old.write(path))
    assert take(new.data, 2) == take(old.data, 2) == [10, 15]
