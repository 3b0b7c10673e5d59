"""Saves that fail, and files that are damaged, foreign, or rewritten by their users."""

import errno
import io
import json
import os
import signal
import subprocess
import sys
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest

import minigraph as mg
from minigraph.errors import DataLossError
from minigraph.train import Saver, latest_checkpoint, load_variable
from minigraph.train.checkpoints.archive import Archive

SECOND_SAVE = """
import os, resource, signal, sys
import numpy as np
import minigraph as mg

def die_after(owner, name):
    original = getattr(owner, name)
    setattr(owner, name, lambda *a, **k: (original(*a, **k), os.kill(os.getpid(), signal.SIGKILL)))

mg.enable_eager_execution()
v = mg.Variable(np.zeros(100_000), name="v")
saver = mg.train.Saver(max_to_keep=1)
saver.save(None, sys.argv[1], 1)
v.assign(v + 1)
{trouble}
try:
    saver.save(None, sys.argv[1], {step})
except OSError as error:
    print(error.errno, error.filename)
"""
posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and resource limits")


def save_twice(folder, trouble, step):
    script = SECOND_SAVE.format(trouble=trouble, step=step)
    command = [sys.executable, "-B", "-c", script, folder / "model"]
    return subprocess.run(command, cwd=Path(mg.__file__).parents[1], capture_output=True, text=True)


@posix
@pytest.mark.parametrize(
    ("moment", "step"), [("np.lib.format, 'write_array'", 1), ("os, 'replace'", 2)]
)
def test_a_killed_save_leaves_the_previous_checkpoint_whole_and_latest(tmp_path, moment, step):
    assert save_twice(tmp_path, f"die_after({moment})", step).returncode == -signal.SIGKILL
    assert latest_checkpoint(tmp_path) == str(tmp_path / "model-1")
    assert not load_variable(tmp_path, "v").any()


@posix
def test_a_full_disk_leaves_the_previous_checkpoint_whole_and_latest(tmp_path):
    process = save_twice(tmp_path, "resource.setrlimit(resource.RLIMIT_FSIZE, (9999, 9999))", 2)
    assert process.stdout.strip() == f"{errno.EFBIG} {tmp_path / 'model-2.npz'}"
    assert sorted(os.listdir(tmp_path)) == ["checkpoint", "model-1.npz"]
    assert not load_variable(tmp_path, "v").any()


def test_a_disk_that_fills_at_the_index_keeps_the_previous_checkpoint(tmp_path, monkeypatch):
    saver, replace = Saver([mg.Variable(0)], max_to_keep=1), Path.replace
    first = saver.save(None, tmp_path / "model", 1)

    def failing(path, target):
        if target.name == "checkpoint":
            raise OSError(errno.ENOSPC, "No space left on device")
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", failing)
    with pytest.raises(OSError, match="No space"):
        saver.save(None, tmp_path / "model", 2)
    assert [latest_checkpoint(tmp_path)] == saver.last_checkpoints == [first]


def test_a_later_save_deletes_what_killed_saves_left_long_ago(tmp_path):
    old, fresh = tmp_path / ".a.minigraph-partial", tmp_path / ".b.minigraph-partial"
    old.touch()
    fresh.touch()
    os.utime(old, (0, 0))
    Saver([mg.Variable(0)]).save(None, tmp_path / "model")
    assert (old.exists(), fresh.exists()) == (False, True)


@pytest.fixture
def variables():
    return [mg.Variable([1.0, 2.0], name="a"), mg.Variable([[3, 4], [5, 6]], name="b")]


@pytest.fixture
def file(tmp_path, variables):
    """A checkpoint of the variables, which have been zeroed since."""
    Saver().save(None, tmp_path / "model")
    zero(variables)
    return tmp_path / "model.npz"


def zero(variables):
    for v in variables:
        v.load(v.numpy() * 0)


def is_restored(variables):
    return [v.numpy().tolist() for v in variables] == [[1, 2], [[3, 4], [5, 6]]]


def is_untouched(variables):
    return not any(v.numpy().any() for v in variables)


def rewrite(file, save=np.savez, **changes):
    with np.load(file) as archive:
        arrays = dict(archive) | changes
    save(file, **{name: array for name, array in arrays.items() if array is not None})


def test_a_truncated_file_is_refused_by_name(file, variables):
    whole = file.read_bytes()
    for size in (*range(0, len(whole), 37), len(whole) - 1):
        file.write_bytes(whole[:size])
        with pytest.raises(DataLossError, match=r"model\.npz.*truncated or damaged"):
            Saver().restore(None, file)
    assert is_untouched(variables)


def test_a_flipped_bit_anywhere_is_refused_or_harmless(file, variables):
    whole, saver, refused = file.read_bytes(), Saver(variables), 0
    for at in range(len(whole)):
        file.write_bytes(whole[:at] + bytes([whole[at] ^ 0x40]) + whole[at + 1 :])
        try:
            saver.restore(None, file, partial=True)
        except DataLossError as error:
            assert "model.npz" in str(error) and is_untouched(variables), at
            refused += 1
        else:
            assert is_restored(variables), at
            zero(variables)
    assert refused > len(whole) / 2


def test_damage_deep_in_the_last_array_changes_no_variable_and_no_stream(tmp_path):
    small, large = mg.Variable(1.0), mg.Variable(np.ones(50_000))
    mg.random_normal([], seed=1)
    file = Path(Saver().save(None, tmp_path / "model") + ".npz")
    damaged = bytearray(file.read_bytes())
    damaged[-5000] ^= 1
    file.write_bytes(damaged)
    small.load(0.0)
    second = float(mg.random_normal([], seed=1))
    with pytest.raises(DataLossError, match="damaged"):
        Saver([small, large]).restore(None, file)
    assert float(small) == 0
    assert float(mg.random_normal([], seed=1)) != second


class Alarm:
    def __reduce__(self):
        return pytest.fail, ("the file was unpickled",)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"__minigraph__": json.dumps({"format": 2})}, "newer format 2.*upgrade"),
        ({"__minigraph__": "[]"}, "damaged"),
        ({"__minigraph__": None}, "no Saver wrote it.*numpy.load"),
        ({"__minigraph__": np.array(Alarm())}, "pickled"),
        ({"b": np.array([Alarm()])}, "'b' holds pickled objects"),
        ({"b": np.array(["text"])}, "'b' has the dtype <U4"),
    ],
)
def test_a_foreign_archive_is_refused_with_its_cause(file, variables, changes, message):
    rewrite(file, **changes)
    with pytest.raises(DataLossError, match=rf"model\.npz.*{message}"):
        Saver().restore(None, file)
    assert is_untouched(variables)


@pytest.mark.parametrize("zip_agrees", [False, True])
def test_a_huge_claimed_shape_is_refused_before_reading(file, zip_agrees):
    header = io.BytesIO()
    fields = {"descr": "<f4", "fortran_order": False, "shape": (10**6, 10**6)}
    np.lib.format.write_array_header_1_0(header, fields)
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("huge.npy", header.getvalue() + bytes(10_000))
        if zip_agrees:
            archive.getinfo("huge.npy").file_size = header.tell() + 4 * 10**12
    with pytest.raises(DataLossError, match=r"'huge' claims the shape \(1000000, 1000000\)"):
        load_variable(file, "huge")


def header_of(shape):
    header = io.BytesIO()
    fields = {"descr": "<f4", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(header, fields)
    return header.getvalue()


@pytest.mark.parametrize(
    ("content", "method"),
    [
        (header_of((0, 2**63)), zipfile.ZIP_STORED),
        (header_of((-1, -1)) + bytes(4), zipfile.ZIP_STORED),
        (header_of((1,)) + bytes(1 << 25), zipfile.ZIP_DEFLATED),
        (b"\x93NUMPY\2\0" + (1 << 25).to_bytes(4, "little") + bytes(1 << 25), zipfile.ZIP_DEFLATED),
        (header_of((1 << 21,)) + bytes(1 << 23), zipfile.ZIP_BZIP2),
    ],
    ids=["too wide", "negative", "more data", "long header", "bzip2"],
)
def test_a_member_that_lies_is_refused_without_being_unpacked(file, content, method):
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("odd.npy", content, method)
    tracemalloc.start()
    try:
        with pytest.raises(DataLossError, match=r"model\.npz"):
            mg.train.list_variables(file)
        assert tracemalloc.get_traced_memory()[1] < 1 << 21
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("field", [{"twins": [[1]]}, {"random_streams": {"a": 1}}, {"objects": 5}])
def test_a_description_that_makes_no_sense_is_refused_by_name(file, field):
    rewrite(file, __minigraph__=json.dumps({"format": 1} | field))
    with pytest.raises(DataLossError, match=r"model\.npz.*damaged"):
        Saver().restore(None, file)


def test_readers_and_initializers_keep_no_file_open(file, monkeypatch):
    opened, path_open = [], Path.open
    monkeypatch.setattr(Path, "open", lambda *a: opened.append(path_open(*a)) or opened[-1])
    reader = mg.train.load_checkpoint(file)
    with mg.graph_mode(), mg.Session() as session:
        a = mg.Variable([0.0, 0.0])
        mg.train.init_from_checkpoint(file, {"a": a})
        session.run(a.initializer)
        assert a.eval().tolist() == reader.get_tensor("a").tolist() == [1, 2]
    assert opened and all(each.closed for each in opened)


def test_a_reader_never_mixes_in_a_newer_file(file):
    reader = mg.train.load_checkpoint(file)
    Saver().save(None, file)
    with pytest.raises(DataLossError, match=r"model\.npz.*changed while in use"):
        reader.get_tensor("a")


def test_a_misshapen_entry_is_refused_before_any_variable_is_read(file, monkeypatch):
    rewrite(file, b=np.zeros(100_000))
    monkeypatch.setattr(Archive, "read", lambda self, name: pytest.fail(f"{name} was read"))
    with pytest.raises(mg.errors.InvalidArgumentError, match="b: saved as float64"):
        Saver().restore(None, file)


def test_a_file_that_numpy_has_rewritten_is_restored(file, variables):
    swapped = np.asfortranarray(np.array([[3, 4], [5, 6]], ">i4"))
    rewrite(file, np.savez_compressed, b=swapped, unused=np.zeros(10**6))
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("notes.txt", "the best run")
    Saver().restore(None, file)
    assert is_restored(variables)


@pytest.mark.parametrize("name", ["best.ckpt", "best copy.npz", "best", "best.meta"])
def test_a_renamed_file_is_restored(file, variables, name):
    Saver().restore(None, file.rename(file.with_name(name)))
    assert is_restored(variables)


@pytest.fixture
def theirs(tmp_path):
    """A moved folder with the names, the index and the file ending that TensorFlow 1.15 writes."""
    (tmp_path / "modèle-3.index").write_bytes(bytes(40) + bytes.fromhex("57fb808b247547db"))
    (tmp_path / "modèle-3.meta").write_bytes(bytes(8))
    (tmp_path / "modèle-3.data-00000-of-00001").write_bytes(bytes(8))
    line = r'"/gone/mod\303\250le-3"'
    text = f"model_checkpoint_path: {line}\nall_model_checkpoint_paths: {line}\n"
    (tmp_path / "checkpoint").write_text(text)
    return tmp_path


@pytest.mark.parametrize("suffix", ["", ".index", ".meta", ".data-00000-of-00001"])
def test_a_damaged_tensorflow_checkpoint_is_refused_by_name(theirs, suffix):
    with pytest.raises(DataLossError, match=r"modèle-3.index.*damaged"):
        Saver().restore(None, latest_checkpoint(theirs) + suffix)


def test_saving_beside_tensorflows_checkpoints_keeps_them_listed(theirs):
    path = Saver([mg.Variable(0)], max_to_keep=1).save(None, theirs / "ours")
    assert mg.train.get_checkpoint_state(theirs) == (path, [str(theirs / "modèle-3"), path])


def test_an_index_from_a_text_editor_is_read(file):
    file.rename(file.with_name("été.npz"))
    file.with_name("checkpoint").write_bytes(
        'model_checkpoint_path: "été" \r\n'.encode("utf-8-sig")
    )
    assert latest_checkpoint(file.parent) == str(file.with_name("été"))


@pytest.mark.parametrize("text", [b"", b'model_checkpoint_path: "mod', b"\xff\xfe\x00"])
def test_a_damaged_index_is_named_and_the_next_save_mends_it(file, text):
    file.with_name("checkpoint").write_bytes(text)
    with pytest.raises(DataLossError, match=r"checkpoint': it is damaged"):
        latest_checkpoint(file.parent)
    assert Saver().save(None, file) == latest_checkpoint(file.parent)
