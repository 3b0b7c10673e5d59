import pytest

import minigraph as mg
from minigraph.testing import evaluate, run_in_graph_and_eager_modes

pytestmark = pytest.mark.usefixtures("no_cupy")
SOFT = mg.ConfigProto(allow_soft_placement=True)


@pytest.mark.parametrize("name", ["/gpu:0", "/job:ps/task:0", "/cpu:1"])
@run_in_graph_and_eager_modes
def test_running_on_a_missing_device_is_an_error_that_names_the_fix(name):
    with (
        pytest.raises(mg.errors.InvalidArgumentError, match="allow_soft_placement"),
        mg.device(name),
    ):
        evaluate(mg.tanh(1.0))


@run_in_graph_and_eager_modes(config=SOFT)
def test_soft_placement_runs_on_the_cpu_and_keeps_the_label():
    with mg.device("/job:worker"), mg.device(lambda op: "/gpu:1" if op.type == "Tanh" else ""):
        y = mg.tanh(0.0)
    with mg.colocate_with(y), mg.name_scope("near"):
        near = mg.exp(y)
    assert y.device == near.device == "/job:worker/device:GPU:1"
    assert evaluate(near) == 1


def test_only_the_ops_that_a_run_needs_must_have_a_device():
    with mg.Graph().as_default(), mg.Session() as session:
        with mg.device("/gpu:0"):
            mg.constant(1)
        assert session.run(mg.constant(2)) == 2
