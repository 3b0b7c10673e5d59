"""What a student from NumPy, PyTorch or Keras types in the first week, and what they are told."""

import numpy as np
import pytest

import minigraph as mg
from minigraph import layers, train

X, Y = np.ones((8, 4), np.float32), np.arange(8) % 3
SCORES, ONE_HOT = X[:, :3], np.eye(3, dtype=np.float32)[Y]


class NoSuper(layers.Layer):
    def __init__(self):
        self.dense = layers.Dense(2)


class Torchlike(layers.Layer):
    def forward(self, x):
        return x


def descend(w):
    optimizer = train.GradientDescentOptimizer(0.1)
    return [optimizer.minimize(lambda: w * w) for _ in range(12)]


def built_eagerly():
    with mg.eager_mode():
        (layer := layers.Dense(2))(X)
    return layer


EITHER_MODE = {
    "NoSuper()(X)": r"super\(\).__init__\(\)",
    "Torchlike()(X)": "rename its `forward`",
    "losses.sparse_softmax_cross_entropy(ONE_HOT, SCORES)": "For one-hot labels, use softmax_",
    "losses.sparse_softmax_cross_entropy(Y * 1.0, SCORES)": r"cast\(labels",
    "losses.sparse_softmax_cross_entropy(SCORES, Y)": "swapped",
    "losses.softmax_cross_entropy(SCORES, Y)": "swapped",
    "losses.softmax_cross_entropy(Y, SCORES)": "For class numbers, use sparse_",
    "losses.softmax_cross_entropy(ONE_HOT, layers.Dense(3, 'softmax')(X))": "Leave the softmax out",
    "losses.mean_squared_error(Y, X[:, :1])": r"y\[:, None\]",
    "mg.nn.softmax_cross_entropy_with_logits(SCORES, ONE_HOT)": r"\(labels=, logits=",
    "layers.Conv2D(2, 3, padding='same')(np.zeros((5, 3, 8, 8), 'f'))": "channels last",
    "layers.Conv2D(2, 3)(np.zeros((5, 8, 8), 'f'))": "adds one channel",
    "layers.Conv2D(3, 16, 3)(np.zeros((5, 8, 8, 3), 'f'))": r"kernel_size=\(16, 16\)",
    "layers.Conv2D(16, 3, stride=2)": "Conv2D: .* write `strides`",
    "layers.MaxPooling2D(2)": r"MaxPooling2D: .*\(pool_size, strides",
    "layers.Dense(4, 3)": "number of outputs alone",
    "layers.Dense(3, input_shape=[4])": "leave it out",
    "layers.Dense(X)": "then call the layer",
    "layers.Dense(3)(X[0])": r"x\[None\]",
    "mg.constant(X).transpose(0, 1)": "use swapaxes",
    "mg.constant(X).transpose(-2, -1)": "use swapaxes",
    "mg.random_uniform(2, 3)": r"write \[2, 3\]",
    "mg.truncated_normal(5, 1)": r"write \[5, 1\]",
    "mg.nn.dropout(X, 0.1)": "`rate=` .* `keep_prob=`",
    "mg.nn.dropout(X, mg.constant(0.5))": "`rate=` .* `keep_prob=`",
    "mg.nn.moments(Y, [0])": "lose their fractions",
    "p = nn.softmax(SCORES); nn.softmax(X); losses.sparse_softmax_cross_entropy(Y, p)": "Leave",
    "mg.Variable(1.0).trainable = False": "on its layer",
    "mg.Variable(1.0, trainable=False).trainable = True": "when you make the variable",
    "mg.Variable(1.0).requires_grad = False": "var_list",
    "mg.Variable(1.0).data = 2.0": r"assign\(value\)",
    "layers.Dense(1).requires_grad = False": "layer.trainable = False",
    "(dense := layers.Dense(1))(X); dense.units = 2": "`units` of Dense: .*built already",
    "(dense := layers.Dense(1))(X); dense.kernel_regularizer = abs": "built already",
    "(norm := layers.LayerNormalization())(X); norm.scale = False": "built already",
    "(heads := layers.MultiHeadAttention(1, 2))(X, X); heads.dropout = 0.5": "built already",
    "dense = layers.Dense(4); dense.kernel = mg.Variable(X[:4]); dense(X)": "assign yours after",
    "train.MomentumOptimizer(0.1, 0.9).use_nesterov = True": "another optimizer",
    "train.AdamOptimizer().weight_decay = 0.1": "another optimizer",
    "mg.Variable(0) * (X / 2)": "write 0.0 and not 0",
    "[-1] + mg.constant(X).shape[1:]": "as_list",
    "train.AdamOptimizer().apply_gradients(zip([], []))": "in its first call",
    "layers.Dense(3).kernel": "when it is first called",
    "(dense := layers.Dense(3, name='wide'))(X), dense(SCORES)": "'wide' was built for 4",
    "layers.BatchNormalization(4)(X)": "number of features",
    "layers.LayerNormalization(4)(X)": "number of features",
    "layers.Sequential(layers.Dense(2), mg.nn.relu, layers.Dense(3))": "one list",
    "layers.Sequential([layers.Flatten])": r"write Flatten\(\)",
    "layers.Sequential().fit(X, Y)": "training loop",
    "layers.Sequential().parameters()": "trainable_variables",
    "layers.Sequential().eval()": "training=False",
    "layers.Linear": "layers.Dense",
    "mg.nn.CrossEntropyLoss": "sparse_softmax_cross_entropy",
    "mg.tensor": "constant",
    "mg.mean": "reduce_mean",
    "mg.relu": "mg.nn.relu",
    "train.Adam": "AdamOptimizer",
    "train.AdamOptimizer([mg.Variable(1.0)], 0.1)": "var_list",
    "train.AdamOptimizer(lr=0.1)": "write `learning_rate`",
    "train.AdamOptimizer().step()": "minimize",
    "train.AdamOptimizer().minimize(lambda: v * v, [v := mg.Variable(1.0)])": "var_list=",
    "(v := mg.Variable(1.0)), (y := v * v), train.AdamOptimizer().minimize(lambda: y)": "inside",
    "(v := mg.Variable(1)), train.AdamOptimizer().minimize(lambda: v * v)": r"Variable\(1.0\)",
    "train.AdamOptimizer().minimize(lambda: None)": "lack its `return`",
    "train.AdamOptimizer().apply_gradients([mg.ones([2])])": r"zip\(gradients, variables\)",
    "train.AdamOptimizer().apply_gradients([(mg.Variable(1.0), mg.ones([]))])": "comes first",
    "mg.constant(1.0).backward()": "GradientTape",
    "mg.constant(X).view(-1)": "reshape",
    "mg.constant(X).sum(dim=1)": "write `axis`",
    "mg.Variable(1.0, requires_grad=True)": "write `trainable`",
    "v = mg.Variable(1.0); v -= 1": "assign_sub",
    "v = mg.Variable(1, trainable=False); v *= 2": r"assign\(value\)",
    "train.AdamOptimizer().lr = 0": "Give the optimizer a variable",
    "train.MomentumOptimizer(0.1, 0.9).momentum = 0": "Give the optimizer a variable",
    "layers.Dropout().training = True": r"layer\(x, training=True\)",
    "Torchlike().training = True": r"layer\(x, training=True\)",
    "(dense := layers.Dense(1))(X); dense.bias = np.ones(1)": r"layer.bias.assign",
    "train.AdamOptimizer().minimize(lambda: mg.ones([]), var_list=[])": "var_list is empty",
    "mg.constant(X)[0] = 1": "where",
    "mg.Variable(X)[0] = 1": "scatter_update",
    "mg.constant(X) @ X[0]": "for a column",
    "mg.zeros(2, 3)": "A shape is one list",
    "mg.random_normal(2, 3)": r"write \[2, 3\]",
    "mg.reshape(X, 2, 16)": "in one list",
    "mg.reshape(X, [None, 2])": "write -1",
    "mg.concat(X, X)": "Several tensors go in one list",
    "mg.data.Dataset.from_tensor_slices(X, Y)": "one tuple",
    "mg.data.Dataset.from_tensor_slices([X, Y])": "pass a tuple",
}
IN_A_GRAPH = {
    "descend(w := mg.Variable(1.0)), float(w)": "needs a session.*eager_mode",
    "built_eagerly()(X)": r"(?s)inside `with eager_mode(?!.*another layer)",
    "mg.constant(1.0).numpy()": "session.run.*eager_mode",
    "mg.Variable(1.0).numpy()": "Session.*eager_mode",
    "mg.Session().run(mg.global_variables_initializer)": "call it",
    "mg.Session().run(x := mg.placeholder('float32'), X)": "feed_dict is a dict",
    "mg.Session().run(x := mg.placeholder('float32', [None, 4]), {x: X[0]})": r"value\[None\]",
    "mg.Session().run(mg.placeholder('float32', name='x'), {'x': X})": "'x:0'",
    "mg.placeholder([None, 4])": "A shape is one list",
}
EAGERLY = {
    "losses.sparse_softmax_cross_entropy(Y + 1, SCORES)": "classes from 0",
    "mg.placeholder('float32')": "eager mode",
    "mg.grad(lambda x: x * np.exp(x))(1.0)": "np.exp: .*no gradient",
    "mg.grad(lambda x: mg.reduce_sum(x) / np.sum(x))(X)": "np.sum: .*no gradient",
}
CASES = [
    (mode, *case)
    for mode, own in ((mg.graph_mode, IN_A_GRAPH), (mg.eager_mode, EAGERLY))
    for case in (EITHER_MODE | own).items()
]


@pytest.fixture(autouse=True)
def graph():
    with mg.Graph().as_default():
        yield


@pytest.mark.parametrize(("mode", "mistake", "fix"), CASES)
def test_a_mistake_is_told_its_fix(mode, mistake, fix):
    with mode(), pytest.raises(Exception, match=fix):  # A warning is an error in these tests.
        exec(mistake, vars(mg) | globals() | {"losses": mg.losses})  # It loads on first use.


def test_many_steps_may_be_taken_or_recorded():
    with mg.eager_mode():
        mg.function(descend)(w := mg.Variable(1.0))
        assert w.numpy() == pytest.approx(0.8**12)
    with mg.Session():
        assert len(descend(mg.Variable(1.0))) == 12


def test_what_is_not_ambiguous_is_not_refused():
    with mg.eager_mode():
        assert set(mg.nn.dropout(mg.ones([99]), 0.5).tolist()) == {0, 2}
        assert mg.random_normal(99, mean=50).numpy().min() > 40
        assert mg.random_uniform([9], 2, 3).numpy().min() >= 2
        assert [mg.constant(X).transpose(*axes).shape for axes in ([1, 0], [[0, 1]])] == [
            [4, 8],
            [8, 4],
        ]
        twice = mg.identity(mg.nn.softmax([[0.0, 0.0]]))
        assert float(mg.losses.sparse_softmax_cross_entropy([0], twice)) == pytest.approx(np.log(2))


def test_an_assignment_that_is_not_refused_acts():
    class Scaling(layers.Layer):
        scale = 1.0

        def call(self, x):
            return x * self.scale

    with mg.eager_mode():
        dense, attention, scaling = layers.Dense(1), layers.MultiHeadAttention(1, 2), Scaling()
        dense.units, dense.kernel_initializer, attention.num_heads, attention.dropout = (
            2,
            "ones",
            3,
            0.5,
        )
        assert dense(X)[0].tolist() == [4, 4]
        dense.activation, dense.kernel.trainable = mg.negative, True
        assert dense(X)[0].tolist() == [-4, -4]
        outputs = [attention(X, X, training=training).tolist() for training in (True, False)]
        assert outputs[0] != outputs[1] and attention.key_dense.kernel.shape == [4, 3, 2]
        for scaling.scale in (2.0, 3.0):
            assert scaling(X)[0, 0].item() == scaling.scale


@pytest.mark.parametrize("name", ["train", "summary", "apply"])
def test_a_function_notices_an_attribute_that_hides_a_hint_or_a_method(name):
    with mg.eager_mode():
        model, read = Torchlike(), mg.function(lambda model: mg.constant(getattr(model, name)))
        for value in (1, 2):
            setattr(model, name, value)
            assert read(model).numpy() == value


def test_arrays_still_leave_their_operators_to_a_variable():
    with mg.eager_mode():
        v, two = mg.Variable([[4.0]]), np.full((1, 1), 2, np.float32)
        results = [two + v, two - v, np.float32(2) * v, two / v, two**v, two @ v, two < v]
    assert [x.item() for x in results] == [6, -2, 8, 0.5, 16, 8, True]


def test_a_hint_hides_nothing_that_a_class_has_and_offers_nothing():
    class Fitting:
        def fit(self):
            return "fitted"

    class Model(layers.Layer, Fitting):
        pass

    model = Model()
    model.train = "mine"
    assert (model.fit(), model.train) == ("fitted", "mine")
    assert not hasattr(model, "predict") and not hasattr(Model, "predict")
    assert "predict" not in dir(model) and "train" in dir(model)


@pytest.mark.parametrize("how", ["saver", "save_weights"])
def test_saving_statistics_that_were_never_updated_is_an_error(how, tmp_path):
    norm = layers.BatchNormalization()
    loss = (norm(ONE_HOT, training=True) - 1) ** 2
    [slope] = mg.gradients(loss, norm.beta)
    step = norm.beta.assign_sub(slope)
    with mg.Session() as session:
        session.run(mg.global_variables_initializer())
        session.run(step)
        with pytest.raises(
            mg.errors.FailedPreconditionError, match=r"saved file holds .* never updated"
        ):
            if how == "saver":
                train.Saver().save(session, tmp_path / "model")
            else:
                norm.save_weights(tmp_path / "model.safetensors")
