import copy
import json

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

import minigraph as mg
from minigraph import layers

X = np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32)


class Model(layers.Layer):
    def __init__(self, width=5):
        super().__init__()
        self.blocks = [layers.Dense(width), layers.BatchNormalization(center=False, scale=False)]
        self.head = layers.Sequential([mg.nn.relu, layers.Dense(2)])
        self.gains = {"out": mg.Variable(2.0)}

    def build(self, input_shape):
        self.add_weight("unheld", [1])

    def call(self, x, training=False):
        x = self.blocks[1](self.blocks[0](x), training=training)
        x = layers.dense(x, 5, name="mix") + mg.get_variable("shift", [5])
        return self.head(x) * self.gains["out"]


KEYS = {
    "blocks.0.kernel", "blocks.0.bias", "blocks.1.moving_mean", "blocks.1.moving_variance",
    "head.1.kernel", "head.1.bias", "gains.out", "unheld", "shift", "mix.kernel",
    "mix.bias",
}  # fmt: skip


@pytest.fixture(autouse=True)
def eagerly():
    with mg.eager_mode():
        yield


def trained(make=Model):
    model, rng = make(), np.random.default_rng(1)
    model(X)
    model.set_weights([rng.uniform(0.5, 1, v.shape).astype("f") for v in model.variables])
    return model


def assert_same(first, second):
    assert first.keys() == second.keys()
    for key in first:
        np.testing.assert_array_equal(first[key], second[key], strict=True)


def test_keys_are_paths_whatever_else_the_program_has_made():
    first, second = trained(), trained()
    assert set(first.state_dict()) == set(second.state_dict()) == KEYS
    assert set(copy.deepcopy(second).state_dict()) == KEYS
    assert all(type(value) is np.ndarray for value in first.state_dict().values())
    assert first.named_variables()["head.1.bias"] is first.head[1].bias


def test_a_tied_variable_is_listed_once():
    dense = layers.Dense(3)
    model = layers.Sequential([dense, dense])
    model(X)
    assert list(model.state_dict()) == ["0.kernel", "0.bias"]


def test_a_bad_load_lists_every_key_and_changes_nothing():
    model = trained()
    before = model.state_dict()
    state = {key: value + 1 for key, value in before.items() if key != "shift"}
    state |= {"extra": X, "head.1.bias": np.zeros(7), "unheld": np.array(["a"])}
    with pytest.raises(ValueError, match="none was loaded") as error:
        model.load_state_dict(state)
    for line in ("missing: shift", "unexpected: extra", "misshapen: head.1.bias", "type: unheld"):
        assert line in str(error.value)
    assert_same(model.state_dict(), before)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("mode", ["eager", "function", "graph"])
def test_values_wait_for_the_first_call_which_already_uses_them(mode, training):
    source = trained()
    state = source.state_dict()
    expected = source(X, training=training).numpy()
    if mode == "graph":
        with mg.graph_mode(), mg.Graph().as_default(), mg.Session() as session:
            (model := Model()).load_state_dict(state)
            y = model(X, training=training)
            session.run(mg.global_variables_initializer())
            found, after = session.run([y, model.updates])[0], model.state_dict()
    else:
        (model := Model()).load_state_dict(state)
        assert_same(model.state_dict(), state)
        call = mg.function(model) if mode == "function" else model
        found, after = call(X, training=training).numpy(), model.state_dict()
    np.testing.assert_array_equal(found, expected)
    assert_same(after, source.state_dict())


def test_the_first_call_reports_waiting_values_that_do_not_fit_and_keeps_none():
    state = trained().state_dict() | {"haed.1.bias": X}
    (model := Model(width=6)).load_state_dict(state)
    with pytest.raises(ValueError, match=r"(?s)misshapen: blocks.0.kernel.*unexpected: haed"):
        model(X)
    assert model.gains["out"].numpy() == 2
    assert not model.head[1].bias.numpy().any()


def test_a_part_that_is_called_alone_gets_its_values_and_the_rest_wait_on():
    source = trained()
    (model := Model()).load_state_dict(source.state_dict())
    np.testing.assert_array_equal(model.blocks[0](X), source.blocks[0](X))
    with pytest.raises(TypeError):
        model(X, wrong=1)
    np.testing.assert_array_equal(copy.deepcopy(model)(X), source(X))
    np.testing.assert_array_equal(model(X), source(X))


def test_a_variable_that_is_used_before_it_has_a_path_is_reported():
    class Late(layers.Layer):
        def call(self, x):
            y = x * (gain := mg.Variable(1.0))
            self.gain = gain
            return y

    (model := Late()).load_state_dict({"gain": 2.0})
    with pytest.raises(ValueError, match="too late: gain"):
        model(X)


def test_a_head_that_is_replaced_after_a_load_starts_afresh():
    source = trained()
    (model := Model()).load_state_dict(source.state_dict())
    model.head = layers.Dense(7, kernel_initializer="zeros")
    assert model(X).numpy().tolist() == np.zeros((4, 7)).tolist()
    assert_same(model.blocks[0].state_dict(), source.blocks[0].state_dict())


def test_the_later_of_two_waiting_loads_wins():
    state = trained().state_dict()
    head = {"1.kernel": np.zeros((5, 2)), "1.bias": np.array([1.0, 2.0])}
    (model := Model()).load_state_dict(state)
    model.head.load_state_dict(head)
    assert model(X).numpy()[0].tolist() == (state["gains.out"] * np.float32([1, 2])).tolist()
    (model := Model()).head.load_state_dict(head)
    model.load_state_dict(state)
    model(X)
    assert_same(model.state_dict(), state)


def test_a_recurrent_cell_takes_waiting_values_inside_a_loop():
    def run(cell):
        return mg.nn.dynamic_rnn(cell, X[None], dtype=mg.float32, scope=cell.name)[0]

    expected = run(source := mg.rnn.LSTMCell(2)).numpy()
    for wrap in (mg.function, lambda f: f):
        (cell := mg.rnn.LSTMCell(2)).load_state_dict(source.state_dict())
        np.testing.assert_array_equal(wrap(run)(cell), expected)


def test_a_file_carries_the_weights_and_is_plain_safetensors(tmp_path):
    source, path = trained(), tmp_path / "new" / "model.safetensors"
    source.head[1].kernel.load(np.arange(10.0).reshape(2, 5).T)
    source.save_weights(path)
    assert_same(safetensors.numpy.load_file(path), source.state_dict())
    (model := Model()).load_weights(str(path))
    np.testing.assert_array_equal(model(X), source(X))


FLOAT8 = ["float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz"]


@pytest.mark.parametrize("name", ["float16", "float64", "bfloat16", *FLOAT8])
@pytest.mark.parametrize("is_built", [False, True])
def test_a_file_or_a_dict_may_hold_other_floats(tmp_path, name, is_built):
    dtype = getattr(ml_dtypes, name, name)
    arrays = {"kernel": np.full((3, 1), 1.5, dtype), "bias": np.ones(1, dtype)}
    safetensors.numpy.save_file(arrays, path := tmp_path / "a.safetensors")
    for method, source in [("load_weights", path), ("load_state_dict", arrays)]:
        dense = trained(lambda: layers.Dense(1)) if is_built else layers.Dense(1)
        getattr(dense, method)(source)
        assert dense(np.ones((1, 3), "f")).numpy().tolist() == [[5.5]]


def test_every_dtype_and_an_empty_array_come_back(tmp_path):
    def holder(fill):
        layer, kinds = layers.Layer(), ["?", "u1", "i4", "i8", "f2", "f4", "f8"]
        layer.held = [mg.Variable(np.full(s, fill, k)) for k in kinds for s in [(), (2, 0), (3,)]]
        layer.built = True
        return layer

    (source := holder(1)).save_weights(path := tmp_path / "a.safetensors")
    (twin := holder(0)).load_weights(path)
    assert_same(twin.state_dict(), source.state_dict())


def test_a_value_that_the_variable_cannot_hold_is_named_and_nothing_is_loaded():
    layer = layers.Layer()
    layer.count, layer.gain, layer.built = mg.Variable(1), mg.Variable(1.0), True
    with pytest.raises(ValueError, match="out of range: count has int64 values that int32 cannot"):
        layer.load_state_dict({"count": np.int64(2**40), "gain": 2.0})
    assert layer.get_weights() == [1, 1]


def test_no_flipped_bit_of_our_own_file_gives_other_weights(tmp_path):
    model, path = trained(lambda: layers.Dense(1)), tmp_path / "model.safetensors"
    model.save_weights(path)
    whole, state = path.read_bytes(), model.state_dict()
    for bit in range(8 * len(whole)):
        (content := bytearray(whole))[bit // 8] ^= 1 << bit % 8
        path.write_bytes(content)
        try:
            model.load_weights(path)
        except mg.errors.DataLossError as error:
            assert "model.safetensors" in str(error)
        else:  # It has hit the checksum's own name, or the padding.
            assert bit < 8 * (len(whole) - 16)
        assert_same(model.state_dict(), state)


@pytest.mark.parametrize(
    ("dtype", "shape", "size", "kind"),
    [
        ("F32", [2**63, 0], 0, mg.errors.DataLossError),
        ("F32", [2**40, 2**40, 0], 0, mg.errors.DataLossError),
        ("F32", [1] * 100, 4, mg.errors.DataLossError),
        ("F32", [2**40], 4, mg.errors.DataLossError),
        ("F99", [1], 4, mg.errors.DataLossError),
        ("C64", [1], 8, TypeError),
    ],
)
def test_a_header_that_cannot_be_followed_is_refused_by_name(tmp_path, dtype, shape, size, kind):
    header = json.dumps({"bias": {"dtype": dtype, "shape": shape, "data_offsets": [0, size]}})
    content = len(header).to_bytes(8, "little") + header.encode() + bytes(size)
    (path := tmp_path / "odd.safetensors").write_bytes(content)
    with pytest.raises(kind, match=r"odd\.safetensors"):
        layers.Dense(1).load_weights(path)


@pytest.fixture
def sharded(tmp_path):
    """Return a model, the index of its two shards, and the shard of each key."""
    model, index = trained(), tmp_path / "model.safetensors.index.json"
    names = {key: f"model-{n % 2}.safetensors" for n, key in enumerate(model.state_dict())}
    for name in set(names.values()):
        arrays = {key: x for key, x in model.state_dict().items() if names[key] == name}
        safetensors.numpy.save_file(arrays, tmp_path / name, {"format": "pt"})
    index.write_text(json.dumps({"metadata": {"total_size": 0}, "weight_map": names}), "utf-8")
    return model, index, names


def test_a_sharded_model_loads_from_its_index(sharded):
    source, index, _ = sharded
    (model := Model()).load_weights(index)
    np.testing.assert_array_equal(model(X), source(X))
    index.with_name("model-1.safetensors").unlink()
    with pytest.raises(mg.errors.NotFoundError, match=r"model-1\.safetensors"):
        model.load_weights(index)


@pytest.mark.parametrize(
    "change",
    [
        lambda names: names | {"ghost": "model-0.safetensors"},
        lambda names: dict([*names.items()][1:]),
        lambda names: dict.fromkeys(names, "../model-0.safetensors"),
        lambda names: dict.fromkeys(names, "model.safetensors.index.json"),
        lambda names: dict.fromkeys(names, 3),
        list,
    ],
)
def test_an_index_that_lies_is_refused_by_name(sharded, change):
    model, index, names = sharded
    for text in (json.dumps({"weight_map": change(names)}), "[" * 100_000, "<html>"):
        index.write_text(text, "utf-8")
        with pytest.raises(mg.errors.DataLossError, match=r"index\.json is damaged"):
            model.load_weights(index)


def test_a_damaged_or_missing_file_is_named(tmp_path):
    model, path = trained(), tmp_path / "model.safetensors"
    with pytest.raises(mg.errors.NotFoundError, match=r"model\.safetensors"):
        model.load_weights(path)
    model.save_weights(path)
    whole = path.read_bytes()
    for content in (b"", whole[:5], whole[:40], whole[:-1], b"\xff" * 8 + whole[8:]):
        path.write_bytes(content)
        with pytest.raises(mg.errors.DataLossError, match=r"model\.safetensors is damaged"):
            model.load_weights(path)


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    model, path = trained(), tmp_path / "model.safetensors"
    path.write_bytes(b"old")
    with pytest.raises(ValueError, match="call it once"):
        layers.Dense(1).save_weights(path)

    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        model.save_weights(path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


@pytest.mark.parametrize("units", [2, 7])
def test_a_layer_that_replaces_another_starts_afresh_and_the_others_keep_their_weights(units):
    class Mixed(layers.Layer):
        def __init__(self):
            super().__init__()
            self.head = layers.Dense(2, bias_initializer="ones")

        def call(self, x):
            return self.head(x), layers.dense(x, 2)

    model = Mixed()
    old, (_, other) = model.head, model(X)
    model.head = layers.Dense(units, kernel_initializer="zeros")
    for _ in range(2):
        np.testing.assert_equal(
            [y.numpy() for y in model(X)], [np.zeros((4, units)), other.numpy()]
        )
    assert len(model.variables) == 4
    assert old.kernel is not model.head.kernel


def test_a_sequential_is_indexed_as_a_list_is():
    model = layers.Sequential([layers.Dense(2), mg.tanh, layers.Dense(1)])
    y = model(X)
    assert (model[0], model[-1], len(model)) == (model.layers[0], model.layers[2], 3)
    np.testing.assert_array_equal(model[-1](model[:-1](X)), y)
    assert layers.Sequential()


@pytest.fixture
def in_a_session():
    """Yield a session, a model, its output, and weights that make that 4."""
    with mg.graph_mode(), mg.Graph().as_default(), mg.Session() as session:
        model = layers.Dense(1, kernel_initializer="zeros")
        y = model(np.ones((1, 3), "f"))[0, 0]
        yield session, model, y, {"kernel": np.ones((3, 1)), "bias": np.ones(1)}


@pytest.mark.parametrize("has_run", [False, True])
@pytest.mark.parametrize("by_position", [False, True])
def test_an_initializer_cannot_wipe_what_was_just_loaded(in_a_session, has_run, by_position):
    session, model, y, state = in_a_session
    early = mg.global_variables_initializer()
    if has_run:
        session.run(early)
    model.set_weights([*state.values()]) if by_position else model.load_state_dict(state)
    for initializer in (early, mg.global_variables_initializer()):
        with pytest.raises(mg.errors.FailedPreconditionError, match="variables_initializer"):
            session.run(initializer)
    assert session.run(y) == 4
    with mg.Session() as another:
        another.run(early)
        assert another.run(y) == 0


def test_an_initializer_for_new_slots_cannot_wipe_a_model_in_use(in_a_session):
    session, model, y, state = in_a_session
    session.run(mg.global_variables_initializer())
    model.load_state_dict(state)
    assert session.run(y) == 4
    (adam := mg.train.AdamOptimizer()).minimize(y)
    with pytest.raises(mg.errors.FailedPreconditionError, match="were loaded"):
        session.run(mg.global_variables_initializer())
    session.run(mg.variables_initializer(adam.variables()))
    assert session.run(y) == 4


def test_a_part_of_a_loaded_model_or_all_of_a_used_one_may_start_afresh(in_a_session):
    session, model, y, state = in_a_session
    for _ in range(3):
        session.run(mg.global_variables_initializer())
        assert session.run(y) == 0
        model.load_state_dict(state)
        session.run(model.bias.initializer)
        assert session.run(y) == 3
