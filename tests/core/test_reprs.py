import pytest

import minigraph as mg
from minigraph import extend, layers


@pytest.fixture(autouse=True)
def graph():
    with mg.Graph().as_default():
        yield


def test_a_model_shows_its_layers_with_their_settings_and_sizes():
    head = layers.Sequential([layers.Flatten(), layers.Dense(3, trainable=False)], "head")
    model = layers.Sequential([layers.Conv2D(2, 3, activation="relu"), head], "model")
    assert "filters=2, kernel_size=(3, 3), activation=relu, not built yet>" in repr(model)
    model(mg.zeros([1, 4, 4, 1]))
    assert repr(model).splitlines() == [
        "<Sequential 'model' 47 parameters>",
        "  0: <Conv2D 'conv2d' filters=2, kernel_size=(3, 3), activation=relu, 20 parameters>",
        "  1: <Sequential 'head' 27 parameters>",
        "    1.0: <Flatten 'flatten'>",
        "    1.1: <Dense 'dense' units=3, 27 parameters, frozen>",
    ]


def test_optimizers_and_datasets_show_their_settings():
    optimizer = mg.train.MomentumOptimizer(lambda: 0.1, 0.9)
    assert repr(optimizer) == "<MomentumOptimizer learning_rate=<function>, momentum=0.9>"
    dataset = mg.data.Dataset.range(5).batch(2)
    assert repr(dataset) == "<Dataset shapes=(None,) types=int64 length=3>"


def test_a_tape_shows_what_it_has():
    w = mg.Variable(1.0, name="w")
    with mg.GradientTape() as tape:
        y = mg.square(w)
        assert repr(tape) == "<GradientTape, recording: 2 ops, watching ['w:0']>"
    tape.gradient(y, w)
    assert "used" in repr(tape)


def test_a_plan_counts_its_steps():
    seen, x = [], mg.placeholder(mg.float32, [], "x")
    with extend.rewriting(lambda plan: seen.append((repr(plan), repr(plan.steps[0])))):
        mg.Session().run(mg.cos(mg.sin(mg.sin(x))), {x: 1})
    assert seen == [("<Plan from ['x:0'], 3 steps: 2 Sin, 1 Cos>", "<Step 'Sin' type=Sin>")]
