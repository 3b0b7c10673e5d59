"""What a Saver takes, what it keeps, and how it matches variables."""

import os
import shutil

import numpy as np
import pytest

import minigraph as mg
from minigraph.core.resources import Cell
from minigraph.train import Saver, get_checkpoint_state, latest_checkpoint, load_variable


def names_in(folder):
    return sorted(os.listdir(folder))


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "int64", "float16", "float64"])
@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)])
def test_every_dtype_and_shape_comes_back(tmp_path, dtype, shape):
    v = mg.Variable(np.ones(shape, dtype), trainable=False)
    path = Saver().save(None, tmp_path / "model")
    v.load(np.zeros(shape, dtype))
    Saver().restore(None, path)
    np.testing.assert_array_equal(v.numpy(), np.ones(shape, dtype), strict=True)


@pytest.mark.parametrize("name", ["file", "allow_pickle", "couche/poids é", "../up", "a.npy"])
def test_a_dict_gives_variables_any_names(tmp_path, name):
    path = Saver({name: mg.Variable(3.0)}).save(None, tmp_path / "model")
    other = mg.Variable(0.0)
    Saver({name: other}).restore(None, path)
    with np.load(f"{path}.npz") as archive:
        assert float(other) == archive[name] == load_variable(path, name) == 3


def test_a_list_chooses_the_variables(tmp_path):
    a, b = mg.Variable(1.0, name="a"), mg.Variable([2.0], name="b")
    assert mg.train.list_variables(Saver([b]).save(None, tmp_path / "one")) == [("b", [1])]
    path = Saver().save(None, tmp_path / "both")
    a.load(7.0)
    b.load([7.0])
    Saver([a]).restore(None, path)
    assert (float(a), b.numpy().tolist(), load_variable(tmp_path, "b:0").tolist()) == (1, [7], [2])


def test_a_partitioned_variable_is_saved_as_its_parts(tmp_path):
    table = mg.get_variable("table", [4, 1], partitioner=mg.fixed_size_partitioner(2))
    for var_list in ([table], {"table": table}):
        path = Saver(var_list).save(None, tmp_path / "model")
        assert mg.train.list_variables(path) == [(f"table/part_{n}", [2, 1]) for n in (0, 1)]


def test_the_step_may_be_a_number_a_variable_or_a_tensor(tmp_path):
    with mg.graph_mode(), mg.Session() as session:
        counter, prefix = mg.train.get_or_create_global_step(), str(tmp_path / "model")
        session.run(counter.initializer)
        paths = [Saver().save(session, prefix, n) for n in (counter, counter + 1, np.int64(2), 3)]
        assert paths == [f"{prefix}-{n}" for n in range(4)]
        assert Saver(pad_step_number=True).save(session, prefix, 4) == f"{prefix}-00000004"


def test_max_to_keep_deletes_only_its_own_oldest_checkpoints(tmp_path):
    variables = [mg.Variable(0)]
    Saver(variables).save(None, tmp_path / "best")
    saver = Saver(variables, max_to_keep=2)
    for step in (1, 2, 3, 2, 4):
        saver.save(None, tmp_path / "model", step)
    kept = [str(tmp_path / name) for name in ("best", "model-2", "model-4")]
    assert names_in(tmp_path) == ["best.npz", "checkpoint", "model-2.npz", "model-4.npz"]
    assert get_checkpoint_state(tmp_path) == (kept[-1], kept)
    assert saver.last_checkpoints == kept[1:]


def test_an_earlier_runs_checkpoints_can_be_counted(tmp_path):
    variables = [mg.Variable(0)]
    old = Saver(variables).save(None, tmp_path / "model", 1)
    saver = Saver(variables, max_to_keep=1)
    saver.recover_last_checkpoints([old])
    saver.save(None, tmp_path / "model", 2)
    assert names_in(tmp_path) == ["checkpoint", "model-2.npz"]


def test_changing_directory_deletes_no_strangers_file(tmp_path, monkeypatch):
    saver = Saver([mg.Variable(0)], max_to_keep=1)
    monkeypatch.chdir(tmp_path)
    saver.save(None, "model", 1)
    (tmp_path / "other").mkdir()
    (tmp_path / "other/model-1.npz").write_text("precious")
    monkeypatch.chdir("other")
    saver.save(None, "model", 2)
    assert names_in(".") == ["checkpoint", "model-1.npz", "model-2.npz"]


@pytest.mark.skipif(os.name == "nt", reason="Windows lets few users make links")
def test_saving_through_a_linked_folder_does_not_delete_the_new_file(tmp_path):
    saver = Saver([mg.Variable(0)], max_to_keep=1)
    saver.save(None, tmp_path / "run/model")
    (tmp_path / "link").symlink_to(tmp_path / "run")
    assert mg.train.checkpoint_exists(saver.save(None, tmp_path / "link/model"))


NOT_ON_WINDOWS = [] if os.name == "nt" else ['a "b": \\n']  # No file there has such a name.


@pytest.mark.parametrize("name", ["modèle 1.5", "模型.ckpt", "model.npz", *NOT_ON_WINDOWS])
def test_a_folder_with_spaces_and_accents_can_be_moved(tmp_path, name):
    v = mg.Variable(3.0)
    Saver().save(None, tmp_path / "mes données [1]" / name, 5)
    moved = shutil.move(tmp_path / "mes données [1]", tmp_path / "déjà vu")
    v.load(0.0)
    Saver().restore(None, latest_checkpoint(moved))
    assert float(v) == 3


def test_the_index_may_have_another_name_or_be_left_alone(tmp_path):
    saver = Saver([mg.Variable(0)])
    best = saver.save(None, tmp_path / "best", latest_filename="best.txt")
    saver.save(None, tmp_path / "aside", write_state=False)
    assert (latest_checkpoint(tmp_path), latest_checkpoint(tmp_path, "best.txt")) == (None, best)


def test_what_is_not_there_is_named(tmp_path):
    saver = Saver([mg.Variable(0)])
    assert latest_checkpoint(tmp_path / "none") is get_checkpoint_state(tmp_path) is None
    with pytest.raises(ValueError, match="path is None"):
        saver.restore(None, None)
    with pytest.raises(mg.errors.NotFoundError, match=r"no file.*none\.npz"):
        saver.restore(None, tmp_path / "none")
    with pytest.raises(mg.errors.NotFoundError, match=r"latest_checkpoint\(folder\)"):
        saver.restore(None, tmp_path)
    with pytest.raises(mg.errors.NotFoundError, match="has no checkpoint"):
        mg.train.list_variables(tmp_path)
    with pytest.raises(mg.errors.NotFoundError, match="no 'w'"):
        load_variable(saver.save(None, tmp_path / "model"), "w")


def test_all_misfits_are_listed_at_once_and_nothing_changes(tmp_path):
    saved = {"fits": mg.Variable(1.0), "wide": mg.Variable([1.0]), "whole": mg.Variable(1.0)}
    path = Saver(saved).save(None, tmp_path / "model")
    starts = {"fits": 0.0, "wide": [0.0, 0.0], "whole": 0, "new": 0.0, "newer": 0.0}
    variables = {name: mg.Variable(start) for name, start in starts.items()}
    with pytest.raises(mg.errors.NotFoundError) as caught:
        Saver(variables).restore(None, path)
    lines = "new: missing", "newer: missing", "wide: saved as float32 (1,)", "but is int32"
    assert all(line in str(caught.value) for line in lines)
    assert "optimizer" not in str(caught.value)
    with pytest.raises(mg.errors.InvalidArgumentError, match="wide"):
        Saver(variables).restore(None, path, partial=True)
    assert float(variables["fits"]) == 0


def test_missing_optimizer_state_is_called_so_and_partial_goes_on(tmp_path):
    path = Saver({"w": mg.Variable(3.0)}).save(None, tmp_path / "model")
    with mg.graph_mode(), mg.Session() as session:
        w, optimizer = mg.Variable(0.0, name="w"), mg.train.AdamOptimizer()
        optimizer.minimize(w * w)
        session.run(mg.global_variables_initializer())
        with pytest.raises(mg.errors.NotFoundError, match="only optimizer state"):
            Saver().restore(session, path)
        Saver().restore(session, path, partial=True)
        assert session.run([w, optimizer.get_slot(w, "m")]) == [3, 0]


def test_ctrl_c_in_the_middle_of_a_restore_changes_nothing(tmp_path, monkeypatch):
    variables = [mg.Variable(1.0), mg.Variable(1.0)]
    path = Saver().save(None, tmp_path / "model")
    for v in variables:
        v.load(0.0)
    assign, calls = Cell.assign, []

    def interrupted(cell, value):
        assign(cell, value)
        calls.append(cell)
        if len(calls) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(Cell, "assign", interrupted)
    with pytest.raises(KeyboardInterrupt):
        Saver().restore(None, path)
    assert [float(v) for v in variables] == [0, 0]


def test_a_restore_reaches_a_function_that_is_already_traced(tmp_path):
    mg.set_random_seed(1)
    v = mg.Variable(0.0)
    step = mg.function(lambda: v.assign_add(mg.random_normal([])))
    step()
    path = Saver().save(None, tmp_path / "model")
    expected = float(step())
    Saver().restore(None, path)
    assert float(step()) == expected


def test_a_graph_needs_variables_a_session_and_values(tmp_path):
    path = Saver([mg.Variable(0)]).save(None, tmp_path / "model")
    with mg.graph_mode():
        with pytest.raises(ValueError, match="no variables"):
            Saver().restore(mg.Session(), path)
        with pytest.raises(ValueError, match="no variables"):
            Saver().save(mg.Session(), path)
        mg.Variable(0, name="v")
        with pytest.raises(mg.errors.FailedPreconditionError, match="'v' is not initialized"):
            Saver().save(mg.Session(), path)
    assert mg.train.list_variables(path) == [("Variable", [])]


@pytest.mark.parametrize(
    ("misuse", "error", "message"),
    [
        (lambda v, path: Saver([v * 2]), TypeError, "must hold variables"),
        (lambda v, path: Saver(mg.global_variables), TypeError, "must hold variables"),
        (lambda v, path: Saver({"__minigraph__": v}), ValueError, "not allowed"),
        (lambda v, path: Saver(max_to_keep=-1), ValueError, "negative"),
        (
            lambda v, path: Saver().save(None, path, 1.5),
            TypeError,
            "global_step must be an integer",
        ),
        (lambda v, path: Saver().save(None, f"{path}/"), ValueError, "is a folder"),
        (lambda v, path: Saver().save(path, 5), TypeError, "must be a Session"),
        (lambda v, path: Saver().save(None, path, None, "a/b"), ValueError, "latest_filename"),
        (
            lambda v, path: Saver().save(None, path, save_debug_info=True),
            NotImplementedError,
            "debug",
        ),
    ],
)
def test_bad_arguments_are_named_and_write_nothing(tmp_path, misuse, error, message):
    with pytest.raises(error, match=message):
        misuse(mg.Variable(0), tmp_path / "model")
    assert names_in(tmp_path) == []


@pytest.mark.parametrize(
    "name",
    [
        "reshape",
        "keep_checkpoint_every_n_hours",
        "saver_def",
        "builder",
        "defer_build",
        "write_version",
        "filename",
    ],
)
def test_tensorflows_other_arguments_are_refused(name):
    with pytest.raises(NotImplementedError, match=name):
        Saver(**{name: 1})
