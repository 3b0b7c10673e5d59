import pathlib
import runpy

import matplotlib
import pytest

import minigraph as mg

ROOT = pathlib.Path(__file__).parents[2]
WHAT_EACH_PRINTS = {
    "1_two_modes": "the modes differ in step 1: Multiply",
    "2_control_dependencies": "race: no path",
    "3_batch_norm_updates": "never updated although its layer was trained",
    "4_gradients": "distance = mg.sqrt",
    "5_write_an_optimizer": "agree, bit for bit",
    "6_write_an_op_and_a_pass": "fuse_gates: removed 1 step",
}


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/lessons/*.py")), ids=lambda x: x.stem)
def test_a_lesson_runs_and_shows_its_point(path, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("Agg")
    with mg.Graph().as_default():
        names = runpy.run_path(str(path))
    assert WHAT_EACH_PRINTS[path.stem] in capsys.readouterr().out
    assert path.read_text("utf-8").startswith("# %% [markdown]\n")
    if "curves" in names:
        careful, forgetful = (accuracies[-1] for _, accuracies in names["curves"].values())
        assert careful > 0.95 and forgetful < careful - 0.05
        assert (tmp_path / "update_ops.png").exists()
