import gc

import pytest

import minigraph as mg


@pytest.fixture(autouse=True)
def eagerly():
    with mg.Graph().as_default(), mg.eager_mode():
        yield


def test_variables_have_unique_names_and_are_collected_while_they_live():
    variables = [mg.Variable(0.0, name="w") for _ in range(3)]
    mg.get_variable("shared", [])
    del variables[1]
    assert [v.name for v in mg.trainable_variables()] == ["w:0", "w_2:0", "shared:0"]


def test_the_collections_own_list_can_be_edited():
    first, second = mg.Variable(0.0), mg.Variable(0.0)
    mg.get_collection_ref(mg.GraphKeys.TRAINABLE_VARIABLES).remove(first)
    third = mg.Variable(0.0)
    assert mg.trainable_variables() == [second, third]


def test_a_total_over_losses_that_were_not_collected_raises():
    mg.losses.mean_squared_error([1.0], [2.0])
    with pytest.raises(RuntimeError, match="does not collect"):
        mg.losses.get_total_loss()


def test_training_steps_leave_no_objects_behind(hot):
    model = mg.layers.Sequential([mg.layers.Dense(2), mg.layers.BatchNormalization()])
    optimizer, x = mg.train.AdamOptimizer(), mg.ones([4, 2])

    def loss():
        mg.Variable(0.0, trainable=False)
        y = mg.layers.dropout(model(x, training=True), training=True)
        return mg.losses.mean_squared_error(x, y)

    def objects_after(steps):
        for _ in range(steps):
            optimizer.minimize(loss)
        gc.collect()
        return len(gc.get_objects())

    before = objects_after(5)
    assert objects_after(100) - before < 50
