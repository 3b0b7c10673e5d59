import pytest

import minigraph as mg
from minigraph import slim
from minigraph.testing import run_in_graph_and_eager_modes

SOFT = mg.ConfigProto(allow_soft_placement=True)
SERVERS = ["/job:ps/task:0/device:CPU:0", "/job:ps/task:1/device:CPU:0"]


@run_in_graph_and_eager_modes
def test_a_variable_always_joins_the_global_and_model_variables():
    a = slim.variable("a", [1], collections=["mine"])
    b = slim.variable("b", [1], restore=False)
    assert mg.global_variables() == mg.model_variables() == [a, b]
    assert mg.get_collection("mine") == slim.get_variables_to_restore() == [a]


@run_in_graph_and_eager_modes
def test_get_model_variables_lists_only_those_of_model_variable():
    slim.variable("plain", [1])
    v = slim.model_variable("v", [1])
    assert slim.get_model_variables() == [v]


@run_in_graph_and_eager_modes
def test_variables_are_found_by_scope_and_name():
    with mg.variable_scope("a"):
        w, bw = slim.variable("w", [1]), slim.variable("bw", [1], trainable=False)
    with mg.variable_scope("b"):
        other = slim.variable("w", [1])
    assert slim.get_variables("a") == slim.get_variables_to_restore(exclude=["b"]) == [w, bw]
    assert slim.get_variables_by_name("w") == slim.get_trainable_variables() == [w, other]
    assert slim.get_variables_to_restore(include=["b"]) == [slim.get_unique_variable("b/w")]
    with pytest.raises(ValueError, match="no variable is named"):
        slim.get_unique_variable("a")


@pytest.mark.parametrize("function", [slim.variable, slim.model_variable])
@run_in_graph_and_eager_modes(config=SOFT)
def test_an_arg_scope_on_variables_reaches_those_of_layers(function):
    with slim.arg_scope([function], device=slim.VariableDeviceChooser(2), restore=False):
        slim.fully_connected([[1.0]], 1)
    assert [v.device for v in mg.global_variables()] == SERVERS
    assert slim.get_variables_to_restore() == []


@run_in_graph_and_eager_modes
def test_there_is_one_untrainable_restorable_global_step():
    with mg.variable_scope("inner"):
        step = slim.global_step()
    assert step is slim.global_step() is mg.train.get_or_create_global_step()
    assert step.dtype == mg.int64 and step.shape == [] and mg.trainable_variables() == []
    assert slim.get_variables_to_restore() == [step]


@pytest.mark.parametrize("device", ["/gpu:1", lambda node: "/gpu:1"])
@run_in_graph_and_eager_modes(config=SOFT)
def test_the_global_step_takes_its_device_from_an_arg_scope(device):
    with slim.arg_scope([slim.global_step], device=device):
        assert slim.global_step().device == "/device:GPU:1"


@pytest.mark.parametrize(
    ("arguments", "devices"),
    [
        ({}, ["/device:CPU:0"] * 3),
        ({"placement": "GPU:1"}, ["/device:GPU:1"] * 3),
        ({"num_parameter_servers": 2}, [*SERVERS, SERVERS[0]]),
        ({"num_tasks": 2}, [*SERVERS, SERVERS[0]]),
        ({"num_tasks": 1, "ps_device": "/job:store"}, ["/job:store/task:0/device:CPU:0"] * 3),
    ],
)
@run_in_graph_and_eager_modes(config=SOFT)
def test_a_chooser_takes_one_turn_for_each_new_variable(arguments, devices):
    chooser = slim.VariableDeviceChooser(**arguments)
    with mg.variable_scope("shared", reuse=mg.AUTO_REUSE):
        for name in "aabbc":
            slim.variable(name, [2], device=chooser)
    assert [v.device for v in mg.global_variables()] == devices


@run_in_graph_and_eager_modes(config=mg.ConfigProto(allow_soft_placement=True))
def test_a_chooser_spreads_the_parts_of_a_table():
    chooser, three = slim.VariableDeviceChooser(2), mg.fixed_size_partitioner(3)
    slim.variable("table", [9, 2], partitioner=three, device=chooser)
    slim.variable("next", [2], device=chooser)
    expected = [f"/job:ps/task:{task}/device:CPU:0" for task in (0, 1, 0, 1)]
    assert [v.device for v in mg.global_variables()] == expected


@run_in_graph_and_eager_modes
def test_variable_device_takes_a_function_a_string_or_none():
    with mg.variable_scope("outer"):
        assert slim.variable_device(lambda node: node.name, "v") == "outer/v"
    assert slim.variable_device("/cpu:0", "v") == "/cpu:0" and slim.variable_device(None, "v") == ""
