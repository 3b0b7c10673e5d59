"""Values are compared in the order in which variables are made, so a wrong name cannot pass."""

import subprocess
import sys

import numpy as np
import pytest

import minigraph as mg
from minigraph.errors import DataLossError, InvalidArgumentError, NotFoundError
from minigraph.train import Saver, init_from_checkpoint, latest_checkpoint, load_variable
from tests.compat.checkpoints import programs
from tests.compat.checkpoints.programs import cut_variable


@pytest.fixture(scope="module")
def recorded(saved):
    with np.load(saved / "expected.npz") as file:
        arrays = dict(file)
    return lambda name, steps=3: [v for k, v in arrays.items() if k.startswith(f"{name} {steps} ")]


@pytest.fixture(autouse=True)
def kept():
    """Eager mode forgets a variable that nobody holds, and the programs hold none."""
    with mg.eager_mode() as mode:
        listener, variables = mg.core.store.Listener(), []
        listener.note_variable = variables.append
        mode.store.listeners.append(listener)


def initialize(session):
    if session:
        session.run(mg.global_variables_initializer())


def assert_values(expected, tolerance=0.0):
    for variable, value in zip(mg.global_variables(), expected, strict=True):
        if tolerance:
            np.testing.assert_allclose(variable.eval(), value, tolerance, err_msg=variable.name)
        else:
            np.testing.assert_array_equal(variable.eval(), value, variable.name)


def name_of(program):
    return program.__name__


@pytest.mark.parametrize("program", programs.PROGRAMS, ids=name_of)
def test_a_graph_gets_tensorflows_values_and_trains_on_as_it_did(program, saved, recorded):
    name, step = program.__name__, program(mg)()
    with mg.Session() as session:
        Saver().restore(session, latest_checkpoint(saved / name))
        assert_values(recorded(name))
        session.run(step), session.run(step)
        assert_values(recorded(name, 5), 1e-2 if name == "half_precision" else 1e-5)


@pytest.mark.parametrize("wrap", [lambda step: step, mg.function], ids=["plain", "function"])
@pytest.mark.parametrize("first", ["restore", "build"])
@pytest.mark.parametrize("program", programs.EVERY_MODE, ids=name_of)
def test_eager_variables_get_the_values_whenever_they_are_made(
    program, first, wrap, saved, recorded
):
    name = program.__name__
    with mg.eager_mode():
        step = program(mg) if first == "build" else None
        Saver().restore(None, latest_checkpoint(saved / name))
        step = wrap(step or program(mg))
        step(), step()
        assert_values(recorded(name, 5), 1e-2 if name == "half_precision" else 1e-5)


def test_what_was_restored_is_saved_in_our_format_beside_it(session, copy, recorded):
    folder = copy("dtypes")
    programs.dtypes(mg)
    Saver().restore(session, latest_checkpoint(folder))
    Saver(max_to_keep=1).save(session, folder / "ours")
    assert latest_checkpoint(folder) == str(folder / "ours")
    assert load_variable(folder / "ours.npz", "int64").tolist() == recorded("dtypes")[6].tolist()
    assert (folder / "model.index").exists()


def test_random_streams_go_on_as_they_were(saved):
    def draws(restore):
        with mg.Graph().as_default(), mg.eager_mode():
            mg.set_random_seed(1)
            mg.random_normal([])
            if restore:
                Saver().restore(None, saved / "dtypes/model")
            return float(mg.random_normal([]))

    assert draws(True) == draws(False)


def test_a_dict_of_names_means_what_it_says(session, saved, recorded):
    with mg.name_scope("hidden"):
        variable = mg.Variable([0.0, 0.0])
    Saver({"Variable": variable}).restore(session, saved / "name_scopes/model")
    assert variable.eval().tolist() == recorded("name_scopes")[2].tolist()


def test_averages_are_restored_into_variables_in_name_scopes(session, saved, recorded):
    averages = programs.name_scopes(mg).averages
    names = {averages.average_name(v): v for v in mg.trainable_variables()}
    Saver(names).restore(session, saved / "name_scopes/model")
    for variable, value in zip(names.values(), recorded("name_scopes")[3:6], strict=True):
        assert variable.eval().tolist() == value.tolist()


def test_a_variable_in_another_name_scope_is_missing_though_its_key_is_there(session, saved):
    with mg.name_scope("other"):
        variable = mg.Variable([0.0, 0.0])
    with pytest.raises(NotFoundError, match="other/Variable: missing"):
        Saver([variable]).restore(session, saved / "name_scopes/model")


def test_a_slot_never_gets_the_state_of_another_variable(saved):
    adam, weight = mg.train.AdamOptimizer(), mg.get_variable("whole", [5])
    adam.minimize(mg.reduce_sum(weight))
    with pytest.raises(NotFoundError, match="whole/Adam: missing"):
        Saver([adam.get_slot(weight, "m")]).restore(mg.Session(), saved / "partitioned/model")


def test_eager_mode_does_not_guess_between_the_state_of_several_optimizers(saved):
    with mg.eager_mode():
        step = programs.rivals(mg)
        Saver().restore(None, saved / "rivals/model")
        with pytest.raises(NotFoundError, match=r"beta1_power .*'d/', 'g/'"):
            step()


# Partitioned variables


@pytest.mark.parametrize(("parts", "axis"), [(1, 0), (2, 0), (3, 1), (5, 1), (2, 2)])
@pytest.mark.parametrize("name", ["net/columns", "net/whole"])
def test_the_parts_may_differ_from_the_saved_ones(session, saved, name, parts, axis):
    whole = load_variable(saved / "partitioned", name)
    variable = cut_variable(mg, name, whole * 0, parts, axis % whole.ndim)
    for var_list in ([variable], {name: variable}, {name: list(variable)[::-1]}):
        for part in variable:
            part.load(np.zeros(part.shape))
        Saver(var_list).restore(session, saved / "partitioned/model")
        joined = np.concatenate([part.eval() for part in variable], variable.axis)
        assert joined.tolist() == whole.tolist()


def test_saved_parts_make_up_one_variable(session, saved, recorded):
    rows = mg.get_variable("rows", [200, 1])
    Saver([rows]).restore(session, saved / "partitioned/model")
    assert rows.eval().tolist() == np.concatenate(recorded("partitioned")[:3]).tolist()


def test_parts_that_add_up_to_another_shape_are_refused(session, saved):
    rows = cut_variable(mg, "rows", np.zeros((134, 1), np.float32), 2)
    with pytest.raises(InvalidArgumentError, match=r"rows: saved as float32 \(200, 1\).*add up"):
        Saver([rows]).restore(session, saved / "partitioned/model")


def test_parts_that_are_made_after_an_eager_restore_must_be_as_saved(saved):
    with mg.eager_mode():
        Saver().restore(None, saved / "partitioned/model")
        with pytest.raises(InvalidArgumentError, match=r"saved as float32 \(67, 1\)"):
            programs.partitioned(mg, rows=2)


def test_a_variable_of_which_only_one_part_was_saved_is_refused(saved):
    with pytest.raises(DataLossError, match=r"model.index.*slices of 'w'"):
        load_variable(saved / "one_part", "w")


def test_that_one_part_can_be_restored(saved):
    first, _ = cut_variable(mg, "w", np.zeros(4, np.float32), 2)
    with mg.Session() as session:
        Saver([first]).restore(session, saved / "one_part" / "model")
        np.testing.assert_array_equal(first.eval(), programs.numbers((4,))[:2])


# All or nothing


def restore(session, path):
    Saver().restore(session, path)


def warm_start(session, path):
    try:
        init_from_checkpoint(path, {"/": "/"})
    finally:
        initialize(session)


@pytest.mark.parametrize("load", [restore, warm_start])
@pytest.mark.parametrize("file", ["index", "data-00000-of-00002", "data-00001-of-00002"])
@pytest.mark.parametrize("harm", ["remove", "truncate", "flip"])
def test_a_harmed_file_is_named_and_no_variable_changes(session, copy, load, file, harm):
    file = copy("partitioned") / f"model.{file}"
    data = file.read_bytes()
    file.unlink()
    if harm != "remove":
        file.write_bytes(data[:10] if harm == "truncate" else bytes(x ^ 1 for x in data))
    programs.partitioned(mg)
    initialize(session)
    before = [variable.eval() for variable in mg.global_variables()]
    with pytest.raises(NotFoundError if harm == "remove" else DataLossError, match=file.name):
        load(session, file.with_name("model"))
    assert_values(before)


def test_another_dtype_is_refused(session, saved):
    names = {"w": mg.Variable([0.0, 0.0]), "bfloat16": mg.Variable([0.0, 0.0])}
    initialize(session)
    with pytest.raises(InvalidArgumentError, match="saved as bfloat16"):
        Saver(names).restore(session, saved / "foreign/model")
    assert not names["w"].eval().any()


def test_arrays_that_no_variable_can_hold_do_not_stop_a_restore(session, saved):
    variable = mg.Variable([0.0, 0.0], name="w")
    restore(session, saved / "foreign/model")
    assert variable.eval().tolist() == [1, 2]


# init_from_checkpoint


@pytest.fixture(params=["tensorflow", "minigraph"])
def source(request, saved, tmp_path):
    """One model in either format."""
    if request.param == "tensorflow":
        return saved / "partitioned"
    with mg.Graph().as_default(), mg.Session() as session:
        programs.partitioned(mg)()
        restore(session, saved / "partitioned/model")
        return Saver().save(session, tmp_path / "ours")


MAPS = {
    "scopes": ("new/", lambda whole, cut: {"net/": "new/"}),
    "deeper": ("a/b/", lambda whole, cut: {"net/": "a/b/"}),
    "no slash": ("new/", lambda whole, cut: {"net/": "new"}),
    "from the top": ("new/net/", lambda whole, cut: {"/": "new/"}),
    "to the top": ("", lambda whole, cut: {"net/": "/"}),
    "top": ("net/", lambda whole, cut: {"/": "/"}),
    "names": ("x/", lambda whole, cut: {"net/whole": "x/whole", "net/columns": "x/columns"}),
    "variables": ("", lambda whole, cut: {"net/whole": whole, "net/columns": cut}),
    "parts": ("", lambda whole, cut: {"net/whole": whole, "net/columns": list(cut)}),
}


@pytest.mark.parametrize("form", MAPS)
def test_each_form_of_assignment_map(session, source, recorded, form):
    scope, assignment_map = MAPS[form]
    cut = cut_variable(mg, f"{scope}columns", np.zeros((2, 5, 2), np.float32), 2, axis=1)
    whole, other = mg.get_variable(f"{scope}whole", [5]), mg.Variable(7.0)
    init_from_checkpoint(source, assignment_map(whole, cut))
    initialize(session)
    assert_values([*recorded("partitioned")[3:6], 7.0])
    assert other.eval() == 7


def test_a_scope_includes_all_that_was_saved(source, recorded):
    programs.partitioned(mg)()
    init_from_checkpoint(source, {"/": "/"})
    with mg.Session() as session:
        initialize(session)
        assert_values(recorded("partitioned"))


def test_tensorflows_scope_includes_slots_but_not_the_powers_of_beta(tf, source, recorded):
    programs.partitioned(mg)()
    tf.train.init_from_checkpoint(source, {"/": "/"})
    expected = recorded("partitioned")
    with mg.Session() as session:
        initialize(session)
        assert_values([*expected[:6], np.float32(0.9), np.float32(0.999), *expected[8:]])


def test_layers_are_found_by_the_names_that_list_variables_gives(session, saved, recorded):
    programs.layers(mg)
    names = {name: name for name, _ in mg.train.list_variables(saved / "layers")}
    init_from_checkpoint(saved / "layers", names)
    initialize(session)
    assert_values(recorded("layers"))


def test_a_name_overrules_a_scope_and_later_variables_start_from_the_saved_value(saved):
    variable = mg.get_variable("whole", [5])
    init_from_checkpoint(saved / "partitioned", {"net/whole/Adam": variable, "net/": "/"})
    twin = mg.Variable(variable.initialized_value())
    with mg.Session() as session:
        session.run(twin.initializer)
        assert (twin.eval() == load_variable(saved / "partitioned", "net/whole/Adam")).all()


@pytest.mark.parametrize(
    ("wrong", "error", "message"),
    [
        ({"nothing": "w"}, ValueError, "nothing: missing"),
        ({"rows": "w"}, ValueError, r"rows: saved as float32 \(200, 1\), but is float32 \(5,\)"),
        ({"other/": "/"}, ValueError, "other/w: missing"),
        ({"rows": "nothing"}, ValueError, "no variable 'nothing'"),
        ({"rows": 3}, TypeError, "must lead to a variable"),
        ({"rows": []}, TypeError, "must lead to a variable"),
        ({3: "w"}, TypeError, "keys are names"),
    ],
)
def test_a_wrong_map_changes_nothing(session, saved, wrong, error, message):
    right, _ = mg.Variable(mg.zeros([5])), mg.get_variable("w", [5])
    with pytest.raises(error, match=message):
        init_from_checkpoint(saved / "partitioned", {"net/whole": right, **wrong})
    initialize(session)
    assert not right.eval().any()


def test_a_scope_with_no_variables_is_an_error_except_in_tensorflow(tf, saved):
    tf.train.init_from_checkpoint(saved / "partitioned", {"net/": "typo/"})
    with pytest.raises(ValueError, match="no variables in the scope 'typo/'"):
        init_from_checkpoint(saved / "partitioned", {"net/": "typo/"})


def test_a_script_reads_them_under_the_run_command(saved, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import sys, tensorflow as tf\n"
        "w = tf.get_variable('w', [2])\n"
        "tf.train.init_from_checkpoint(sys.argv[1], {'w': 'w'})\n"
        "with tf.Session() as s:\n"
        "    s.run(tf.global_variables_initializer())\n"
        "    print(s.run(w), tf.train.NewCheckpointReader(sys.argv[1]).get_tensor('w'))\n"
    )
    command = [sys.executable, "-m", "minigraph", "run", script, saved / "foreign/model"]
    assert subprocess.check_output(command, text=True).strip() == "[1. 2.] [1. 2.]"


def test_the_file_is_read_here_even_for_a_variable_on_a_server(saved):
    with mg.device("/job:ps/task:0"):
        variable = mg.get_variable("w", [2])
        init_from_checkpoint(saved / "foreign/model", {"w": variable})
    assert (variable.device, variable.initial_value.device) == ("/job:ps/task:0", "")
