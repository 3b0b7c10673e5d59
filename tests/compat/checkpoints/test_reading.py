"""TensorFlow's files: whole, moved, damaged, and forged with right checksums."""

import gzip
import random
import shutil
import sys
import tracemalloc

import numpy as np
import pytest

import minigraph as mg
from minigraph.compat.checkpoints.table import _message_classes, decompress
from minigraph.errors import DataLossError, NotFoundError
from minigraph.train import latest_checkpoint, list_variables, load_checkpoint, load_variable
from tests.compat.checkpoints import programs
from tests.compat.checkpoints.forging import (
    block_of,
    checksum,
    field,
    first_block,
    table_of,
    varint,
)


def read_all(path):
    reader = load_checkpoint(path)
    return {name: reader.get_tensor(name) for name in reader.get_variable_to_shape_map()}


def assert_same(found, expected):
    np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("dtype", programs.DTYPES)
def test_every_dtype(saved, dtype):
    assert_same(load_variable(saved / "dtypes", f"{dtype}:0"), programs.numbers((2, 3), 0, dtype))


def test_dtypes_that_no_variable_has(saved):
    reader = load_checkpoint(saved / "foreign/model")
    for dtype in programs.FOREIGN:
        assert_same(reader.get_tensor(dtype), programs.numbers((3,), 0, dtype))
    assert_same(reader.get_tensor(b"strings"), programs.STRINGS)
    with pytest.raises(DataLossError, match="dtype bfloat16"):
        reader.get_tensor("bfloat16")
    assert reader.debug_string() == (saved / "foreign/debug_string").read_bytes()


def test_a_reader_tells_what_there_is_in_either_format(saved, tmp_path):
    with mg.eager_mode():
        ours = mg.train.Saver({"w": mg.Variable([1.0, 2.0])}).save(None, tmp_path / "ours")
    for path in (ours, saved / "foreign/model"):
        reader = mg.train.NewCheckpointReader(path)
        assert reader.get_variable_to_shape_map()["w"] == [2]
        assert reader.get_variable_to_dtype_map()["w"] is mg.float32
        assert reader.has_tensor("w") and not reader.has_tensor("v")
        assert reader.get_tensor("w").tolist() == [1, 2]
        with pytest.raises(NotFoundError, match="no 'v'"):
            reader.get_tensor("v")


def test_a_partitioned_variable_is_listed_once_even_with_no_shards(copy):
    folder = copy("partitioned")
    for shard in folder.glob("*.data-*"):
        shard.unlink()
    rows = [item for item in list_variables(folder) if "rows" in item[0]]
    assert rows == [("rows", [200, 1]), ("rows/Adam", [200, 1]), ("rows/Adam_1", [200, 1])]


def test_an_index_of_several_blocks(copy):
    folder = copy("many")
    index = gzip.decompress((folder / "model.index.gz").read_bytes())
    assert len(index) > 2**18  # TensorFlow's size of a block.
    (folder / "model.index").write_bytes(index)
    assert read_all(folder / "model") == {programs.long_name(n): n for n in range(programs.MANY)}


@pytest.mark.parametrize("name", ["version_1_1", "snappy"])
def test_an_old_and_a_compressed_checkpoint(saved, name):
    arrays = read_all(saved / name)
    assert_same(arrays["strings"], programs.STRINGS)
    for n in range(30):
        assert_same(arrays[f"layer_{n}/attention/kernel"], programs.numbers((2,), n))


def test_each_kind_of_snappy_item():
    text = bytes(range(256)) + b"xy"
    items = b"\xf4\x01\x01" + text + b"\x21\x01" + b"\x12\x02\x00" + b"\x03\x0b\x01\x00\x00"
    assert decompress(varint(268) + items) == text + b"\1\2\3\4" + b"\3\4\3\4\3" + b"\0"


@pytest.mark.parametrize("suffix", [".index", ".meta", ".data-00000-of-00001"])
def test_any_of_its_files_stands_for_the_checkpoint(copy, suffix):
    folder = copy("dtypes")
    (folder / "model.meta").write_bytes(b"graph")
    assert load_variable(folder / f"model{suffix}", "scalar") == 2.5


def test_a_shard_may_start_as_a_zip_file_does(tmp_path):
    forge(tmp_path, {b"w": entry([1], b"PK\3\4", dtype=3)}, b"PK\3\4")
    assert load_variable(tmp_path / "model.data-00000-of-00001", "w").tobytes() == b"PK\3\4"


@pytest.mark.parametrize("old", ["/gone/model", r"C:\\Users\\me\\model", "gs://b/model", "x/model"])
def test_a_moved_folder(copy, old):
    folder = copy("dtypes")
    lines = f'model_checkpoint_path: "{old}"\nall_model_checkpoint_paths: "{old}"\n'
    (folder / "checkpoint").write_text(lines + "last_preserved_timestamp: 15.5\n")
    assert mg.train.get_checkpoint_state(folder) == (str(folder / "model"), [str(folder / "model")])
    assert mg.train.checkpoint_exists(latest_checkpoint(folder))


def test_a_moved_folder_does_not_lead_to_the_run_that_took_its_place(copy):
    moved, newer = copy("dtypes"), copy("slim")
    (moved / "checkpoint").write_text(f'model_checkpoint_path: "{newer.as_posix()}/model"')
    assert latest_checkpoint(moved) == str(moved / "model")
    (moved / "model.index").unlink()
    assert latest_checkpoint(moved) == f"{newer.as_posix()}/model"


def test_the_old_one_file_format_is_explained(saved):
    with pytest.raises(DataLossError, match=r"model.*one-file format, V1.*save it again"):
        list_variables(saved / "v1")


@pytest.mark.parametrize("package", ["google_crc32c", "google.protobuf.descriptor_pb2"])
def test_a_missing_package_is_named_with_the_command(saved, monkeypatch, package):
    _message_classes.cache_clear()
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ImportError, match=rf'{package}.*pip install ".\[compat\]"'):
        list_variables(saved / "dtypes")


# Forged files

HEADER = field(1, 1)


def entry(shape, data=b"", dtype=1, size=None, more=b""):
    axes = b"".join(field(2, field(1, n)) for n in shape)
    size = len(data) if size is None else size
    return field(1, dtype) + field(2, axes) + field(5, size) + b"\x35" + checksum(data) + more


def forge(folder, entries, data=b"", header=HEADER):
    (folder / "model.index").write_bytes(table_of(block_of({b"": header, **entries}.items())))
    (folder / "model.data-00000-of-00001").write_bytes(data)
    return folder / "model"


def peak_of(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def refuses(path, message=""):
    def attempt():
        with pytest.raises(DataLossError, match=rf"model\.(index|data).*{message}"):
            read_all(path)

    attempt()  # Imports take memory too.
    return peak_of(attempt) < 2**20


def extent(start, length):
    return field(7, field(1, field(1, start) + field(2, length)))


FOUR = bytes(4)
LIES = {
    "a terabyte": {b"w": entry([2**38], size=2**40)},
    "a gigabyte": {b"w": entry([2**28], size=2**30)},
    "shape": {b"w": entry([2**28], FOUR)},
    "negative shape": {b"w": entry([-1, -1], FOUR)},
    "empty yet huge": {b"w": entry([0, 2**62, 2**62])},
    "rank": {b"w": entry([1] * 65, FOUR)},
    "offset": {b"w": entry([1], FOUR, more=field(4, 2**63 - 1))},
    "negative offset": {b"w": entry([1], FOUR, more=field(4, -4))},
    "shard": {b"w": entry([1], FOUR, more=field(3, 1))},
    "shared bytes": {b"v": entry([1], FOUR), b"w": entry([1], FOUR)},
    "many strings": {b"w": entry([2**28], FOUR, dtype=7)},
    "long strings": {b"w": entry([1], dtype=7, size=2**30)},
    "no such slice": {b"w": entry([1], more=extent(0, 1))},
    "too few slices": {
        b"\0w\0\1\1\1\x80\x81": entry([1], FOUR),
        b"w": entry([2**28], more=extent(0, 1)),
    },
    "one slice twice": {
        b"\0w\0\1\1\1\x80\x81": entry([1], FOUR),
        b"w": entry([2], more=extent(0, 1) * 2),
    },
    "name": {b"\xff": entry([1], FOUR)},
    "message": {b"w": b"\x12\x7f"},
}


@pytest.mark.parametrize("lie", LIES)
def test_an_entry_that_lies_is_refused_and_takes_no_memory(tmp_path, lie):
    assert refuses(forge(tmp_path, LIES[lie], bytes(8)))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (table_of(block_of([])), "no header"),
        (table_of(block_of([(b"", HEADER + field(2, 1))])), "big-endian"),
        (table_of(block_of([(b"", HEADER + field(3, field(2, 2)))])), "newer"),
        (table_of(block_of([(b"", HEADER)] * 2)), "same key"),
        (table_of(block_of([(b"", HEADER)]), repeats=2), "overlap"),
        (table_of(block_of([(b"", HEADER)]), compression=2), "unknown compression"),
        (table_of(varint(2**32) + b"\0a", compression=1), "wrong size"),
        (table_of(b"\5\0a\1\2", compression=1), "before its start"),
        (table_of(b"\xff" * 20 + bytes(4)), "more than 64 bits"),
        (table_of(b"\xff" * 4), "too short"),
        (
            table_of(
                block_of([(bytes(9999), b"")])[:-8]
                + b"".join(varint(9999 + n) + b"\1\0x" for n in range(999))
                + bytes(4)
            ),
            "impossible length",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_table_that_lies_is_refused(tmp_path, table, message):
    (tmp_path / "model.index").write_bytes(table)
    assert refuses(tmp_path / "model", message)


def test_a_restore_takes_little_more_memory_than_the_values_that_it_reads(tmp_path):
    data = np.arange(2**19 + 1, dtype=np.float32).tobytes()
    entries = {
        b"w%d" % n: entry([2**19 + 1], data, more=field(4, n * len(data))) for n in range(16)
    }
    path, session = forge(tmp_path, entries, data * 16), mg.Session()
    variables = [mg.get_variable(f"w{n}", [2**19 + 1]) for n in range(8)]
    list_variables(path)
    assert peak_of(lambda: mg.train.Saver().restore(session, path)) < 9.5 * len(data)
    assert all(variable.eval(session).tobytes() == data for variable in variables)


# Fuzzing


def mutate(data, chance):
    data = bytearray(data)
    for _ in range(chance.choice([1, 1, 2, 5])):
        at, count = chance.randrange(len(data) + 1), chance.choice([1, 1, 2, 8])
        data[at : at + chance.choice([count, count, count, 0, 10**6])] = chance.choice(
            [
                bytes(byte ^ 1 << chance.randrange(8) for byte in data[at : at + count]),
                chance.randbytes(count),
                varint(2 ** chance.randrange(64)),
                bytes(count),
                b"",
            ]
        )
    return bytes(data)


def read_or_refuse(folder):
    """Return the arrays, or None after an error that names a file."""
    try:
        return read_all(folder / "model")
    except (DataLossError, NotFoundError) as error:
        assert str(folder / "model.") in str(error)
        return None


@pytest.mark.parametrize("name", ["dtypes", "partitioned", "snappy"])
def test_damage_never_gives_a_wrong_value(saved, copy, name, rounds=100):
    folder, chance, refusals = copy(name), random.Random(name), 0
    expected = read_all(folder)
    for _ in range(rounds):
        file = chance.choice(sorted(folder.glob("model.*")))
        file.write_bytes(mutate(file.read_bytes(), chance))
        found = read_or_refuse(folder)
        refusals += found is None
        if found is not None:
            np.testing.assert_equal(found, expected)
        shutil.copy(saved / name / file.name, file)
    assert refusals > rounds * 0.8


@pytest.mark.parametrize("name", ["dtypes", "partitioned", "snappy"])
def test_damage_under_a_right_checksum_is_refused_or_reads_only_what_is_there(
    copy, name, rounds=100
):
    folder, chance = copy(name), random.Random(name)
    block, outcomes = first_block((folder / "model.index").read_bytes()), set()
    size = sum(file.stat().st_size for file in folder.glob("*.data-*"))

    def attempt():
        found = read_or_refuse(folder)
        outcomes.add(found is None)
        assert sum(np.size(array) for array in (found or {}).values()) <= size

    attempt()
    for _ in range(rounds):
        (folder / "model.index").write_bytes(table_of(mutate(block, chance), name == "snappy"))
        assert peak_of(attempt) < 2**21
    assert outcomes == {True, False}
