import inspect

import numpy as np
import pytest

import minigraph as mg
from minigraph import layers
from minigraph.testing import evaluate, run_in_graph_and_eager_modes

X = np.array([[1, 2], [3, 6], [5, 1]], np.float32)
ONES = mg.ones_initializer()


def initialize():
    evaluate(mg.global_variables_initializer())


def names(variables):
    return [variable.op.name for variable in variables]


class Scale(layers.Layer):
    """Multiplies by a weight, and counts its calls."""

    def build(self, input_shape):
        self.factor = self.add_weight("factor", input_shape[-1:], initializer="ones")
        self.calls = self.add_weight("calls", initializer=0.0, trainable=False)

    def call(self, inputs):
        self.add_update(lambda: self.calls.assign_add(1.0), inputs=inputs)
        return inputs * self.factor


class Penalized(layers.Layer):
    def call(self, inputs):
        self.add_loss(mg.reduce_sum(inputs))
        return inputs


class Nest(layers.Layer):
    def __init__(self):
        super().__init__()
        self.first = Scale(name="first")
        self.others = [{"deep": Scale(name="deep")}, self.first]
        self.offset = mg.Variable(0.0, name="offset")
        self.first.parent = self

    def call(self, inputs):
        return self.others[0]["deep"](self.first(inputs)) + self.offset


@run_in_graph_and_eager_modes
def test_a_subclass_builds_once_with_the_dtype_of_its_input():
    layer = Scale()
    assert not layer.built and layer.variables == []
    layer(X.astype(float))
    y = layer.apply(X.astype(float))
    assert names(layer.variables) == ["scale/factor", "scale/calls"]
    assert layer.built and y.dtype == layer.factor.dtype == mg.float64


@run_in_graph_and_eager_modes
def test_nested_layers_report_each_variable_once():
    model = Nest()
    model(X)
    assert names(model.trainable_variables) == ["offset", "nest/first/factor", "nest/deep/factor"]
    assert names(model.non_trainable_variables) == ["nest/first/calls", "nest/deep/calls"]
    assert model.count_params() == 7


@run_in_graph_and_eager_modes
def test_updates_of_nested_layers_run_once_in_a_step():
    model = Nest()
    model(X)
    initialize()
    assert model.updates == mg.get_collection(mg.GraphKeys.UPDATE_OPS)
    evaluate(model.updates)
    assert evaluate(model.non_trainable_variables) == [1, 1]


def test_a_graph_runs_updates_only_when_asked():
    with mg.Graph().as_default(), mg.Session():
        layer = Scale()
        y = layer(X)
        initialize()
        evaluate(y)
        assert evaluate(layer.calls) == 0


@run_in_graph_and_eager_modes
def test_freezing_reaches_nested_layers_and_stops_updates():
    model = Nest()
    model.trainable = False
    model(X)
    initialize()
    evaluate(model.updates)
    assert model.trainable_variables == [] and evaluate(model.first.calls) == 0


@run_in_graph_and_eager_modes
def test_losses_hold_regularizers_tensors_and_functions():
    dense = layers.Dense(1, kernel_initializer=ONES, kernel_regularizer=mg.reduce_sum)
    model = layers.Sequential([Penalized(), dense])
    model(X)
    model.add_loss(lambda: 10 * mg.reduce_sum(dense.kernel))
    initialize()
    assert evaluate(model.losses) == [2, 20, 18]
    evaluate(dense.kernel.assign([[2.0], [2.0]]))
    assert evaluate(model.losses) == [4, 40, 18]


@run_in_graph_and_eager_modes
def test_an_activity_regularizer_is_divided_by_the_batch_size():
    layer = layers.Dense(1, kernel_initializer=ONES, activity_regularizer=mg.reduce_sum)
    layer(X)
    initialize()
    assert evaluate(layer.losses) == [6]


@pytest.mark.parametrize("wrap", [lambda layer: layer, lambda layer: layer.apply])
def test_eager_losses_are_those_of_the_latest_outermost_call(wrap):
    with mg.Graph().as_default(), mg.eager_mode():
        inner = Penalized()
        model = layers.Sequential([wrap(inner), wrap(inner)])
        for factor in (1, 2, 3):
            model(X * factor)
        assert evaluate(inner.losses) == [54, 54]


@run_in_graph_and_eager_modes
def test_weights_are_copied_from_layer_to_layer():
    mg.set_random_seed(1)
    source, target = layers.Dense(2), layers.Dense(2)
    source(X), target(X)
    initialize()
    weights = source.get_weights()
    target.set_weights(weights)
    weights[0][:] = 0
    np.testing.assert_array_equal(*evaluate([source(X), target(X)]))
    assert target.get_weights()[0].all()
    return target.get_weights()


@pytest.mark.parametrize("weights", [[np.zeros((2, 2))], [np.zeros((2, 2)), np.zeros(3)]])
@run_in_graph_and_eager_modes
def test_weights_that_do_not_fit_change_nothing(weights):
    layer = layers.Dense(2, kernel_initializer=ONES)
    layer(X)
    initialize()
    with pytest.raises(ValueError, match=r"(?s)dense.*layer.set_weights\(weights\)"):
        layer.set_weights(weights)
    assert layer.get_weights()[0].all()


@pytest.mark.parametrize("make", [lambda: layers.Conv2D(2, 1), layers.BatchNormalization])
@run_in_graph_and_eager_modes
def test_a_layer_built_by_hand_is_not_built_again(make):
    layer = make()
    layer.build([None, 1, 1, 2])
    variables = layer.variables
    layer(X[:, None, None])
    assert layer.variables == mg.global_variables() == variables


@run_in_graph_and_eager_modes
def test_the_first_call_may_choose_the_scope():
    layer = layers.Dense(1)
    layer(X, scope="mine")
    layer(X, scope="other")
    assert layer.scope_name == "mine" and names(layer.variables) == ["mine/kernel", "mine/bias"]


@run_in_graph_and_eager_modes
def test_functional_layers_inside_call_are_shared_by_later_calls():
    class Block(layers.Layer):
        def call(self, inputs):
            return layers.dense(layers.dense(inputs, 2), 2)

    block = Block()
    block(X), block(X)
    assert names(mg.global_variables())[::2] == ["block/dense/kernel", "block/dense_1/kernel"]


@run_in_graph_and_eager_modes
def test_a_layer_reports_the_variables_behind_a_custom_getter():
    with mg.variable_scope("doubled", custom_getter=lambda get, **options: 2 * get(**options)):
        layer = layers.Dense(1)
        layer(X)
    assert layer.variables == mg.global_variables() and layer.losses == []


@run_in_graph_and_eager_modes
def test_sequential_passes_training_to_those_that_take_it():
    mg.set_random_seed(0)
    model = layers.Sequential([layers.Dropout(0.5), mg.negative])
    model.add(lambda x, training=False: x * (10.0 if training else 1.0))
    x = np.ones((4, 8), np.float32)
    dropped = evaluate(model(x, training=True))
    assert set(dropped.flat) == {0, -20} and (evaluate(model(x)) == -1).all()
    return dropped


@pytest.mark.parametrize("data_format", ["channels_last", "channels_first"])
@run_in_graph_and_eager_modes
def test_image_layers_compose_in_either_layout(data_format):
    mg.set_random_seed(0)
    images = np.random.default_rng(0).normal(size=(2, 8, 8, 8)).astype(np.float32)
    layout = {"data_format": data_format}
    model = layers.Sequential(
        [
            layers.Conv2D(4, 3, padding="same", activation="relu", **layout),
            layers.MaxPooling2D(2, 2, **layout),
            layers.Conv2DTranspose(3, 3, strides=2, **layout),
            layers.AveragePooling2D(3, 3, **layout),
            layers.Flatten(**layout),
        ]
    )
    y = model(images)
    initialize()
    assert y.shape == [2, 27] and model.count_params() == 292 + 111
    return y


@pytest.mark.parametrize("name", ["Dense", "Conv2D"])
def test_classes_and_functions_list_the_same_options(name):
    of_class = list(inspect.signature(getattr(layers, name)).parameters)
    of_function = list(inspect.signature(getattr(layers, name.lower())).parameters)
    of_function.remove("reuse")
    assert of_class[:-1] == of_function[1:]


@pytest.mark.parametrize(
    ("misuse", "kind", "words"),
    [
        (lambda: layers.Dense(2)(X.astype(int)), TypeError, "Dense.*floating-point"),
        (lambda: layers.Dense(2)(X[0]), ValueError, "Dense.*batch of vectors"),
        (lambda: layers.Dense(2.5), ValueError, "Dense.*units"),
        (lambda: layers.Dense(2, "swoosh"), ValueError, "Dense.*activation"),
        (lambda: layers.Dense(2, None, True, "one")(X), ValueError, "Dense.*initializer"),
        (lambda: layers.dense(X, 2, size=1), TypeError, "dense.*size"),
        (lambda: layers.Conv2D(2, 3)(X), ValueError, "Conv2D.*rank 4"),
        (lambda: layers.Conv2D(2, 3, padding="full"), ValueError, "Conv2D.*padding"),
        (lambda: layers.MaxPooling2D(0, 1), ValueError, "MaxPooling2D.*pool_size"),
        (lambda: layers.Dropout(1.0), ValueError, "Dropout.*rate"),
        (lambda: layers.Sequential([layers.Flatten]), TypeError, "Sequential.*layer objects"),
        (lambda: layers.Layer()(X), NotImplementedError, "define `call`"),
    ],
)
@run_in_graph_and_eager_modes
def test_misuse_names_the_layer_and_the_line_and_makes_no_variable(misuse, kind, words):
    with pytest.raises(kind, match=rf"{words}.*\n.*test_base.py:\d+: \(lambda"):
        misuse()
    assert mg.global_variables() == []


@run_in_graph_and_eager_modes
def test_a_norm_that_is_built_by_hand_is_not_built_again():
    (norm := layers.RMSNormalization()).build([None, 3])
    assert norm(mg.ones([2, 3])).shape == [2, 3] and len(mg.global_variables()) == 1
