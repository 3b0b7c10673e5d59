"""`tf.gfile`, `tf.flags`, `tf.logging` and `tf.summary`."""

import json
import logging
import os
import pickle

import pytest
from absl import flags as absl_flags


@pytest.fixture
def gfile(tf, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a" / "b").mkdir(parents=True)
    (tmp_path / "a" / "f").write_bytes("é\r\nx".encode())
    (tmp_path / "a" / ".h").touch()
    return tf.gfile


@pytest.mark.parametrize(
    ("use", "kind", "pythons"),
    [
        ("Remove('z')", "NotFoundError", FileNotFoundError),
        ("DeleteRecursively('z')", "NotFoundError", FileNotFoundError),
        ("ListDirectory('z')", "NotFoundError", FileNotFoundError),
        ("ListDirectory('a/f')", "NotFoundError", OSError),
        ("MkDir('z/y')", "NotFoundError", FileNotFoundError),
        ("Stat('z')", "NotFoundError", FileNotFoundError),
        ("Copy('z', 'y')", "NotFoundError", FileNotFoundError),
        ("GFile('z').read()", "NotFoundError", FileNotFoundError),
        ("Copy('a/.h', 'a/f')", "AlreadyExistsError", FileExistsError),
        ("Rename('a/.h', 'a/f')", "AlreadyExistsError", FileExistsError),
        ("MakeDirs('a/f/y')", "FailedPreconditionError", OSError),
        ("DeleteRecursively('a/f')", "FailedPreconditionError", OSError),
        ("GFile('a/f').write('y')", "PermissionDeniedError", PermissionError),
        ("GFile('a/f', 'w').read()", "PermissionDeniedError", PermissionError),
    ],
)
def test_a_failure_is_tensorflows_error_and_pythons(tf, gfile, use, kind, pythons):
    with pytest.raises(getattr(tf.errors, kind), match=r"'(z|a/f)") as caught:
        eval(use, vars(gfile))
    assert isinstance(caught.value, pythons)
    assert gfile.Stat("a/f").length == 5


def test_folders_are_listed_and_made(tf, gfile):
    gfile.MakeDirs(os.path.dirname("model.ckpt"))
    gfile.MkDir("a")
    assert sorted(gfile.Glob("a/*")) == ["a/.h", "a/b", "a/f"]
    assert tf.io.gfile.glob(["a/f", b"a/b", "a/z*"]) == ["a/f", "a/b"]
    gfile.Copy("a/f", "a/b/g")
    gfile.Rename("a/b/g", "a/.h", overwrite=True)
    assert [(top, sorted(files)) for top, _, files in gfile.Walk("a")] == [
        ("a", [".h", "f"]),
        ("a/b", []),
    ]
    assert gfile.GFile("a/.h").size() == 5


def test_a_file_takes_text_or_bytes_and_gives_what_its_mode_says(gfile):
    assert gfile.GFile("a/f").read() == "é\r\nx"
    assert gfile.Open("a/f").readlines() == ["é\n", "x"]
    with gfile.GFile("settings", "wb") as file:
        json.dump({"é": 1}, file, ensure_ascii=False)
    gfile.FastGFile("weights", "w").write(pickle.dumps([1.5]))  # It is closed as it is dropped.
    assert json.load(gfile.GFile("settings")) == {"é": 1}
    assert pickle.load(gfile.GFile("weights", "rb")) == [1.5]


def test_a_bucket_is_not_taken_for_a_folder(gfile):
    with pytest.raises(NotImplementedError, match="only local files"):
        gfile.MakeDirs("gs://bucket/run")
    assert os.listdir() == ["a"]


@pytest.fixture
def flags(tf):
    known = {*absl_flags.FLAGS}
    yield tf.flags
    for name in {*absl_flags.FLAGS} - known:
        delattr(absl_flags.FLAGS, name)
    absl_flags.FLAGS.unparse_flags()


def test_flags_has_the_methods_of_absls(flags):
    values = flags.FLAGS
    before = len(values)
    flags.DEFINE_integer("rounds", 1, "", flag_values=values)
    flags.DEFINE_string(flag_name="title", default_value="a", docstring="What to call it.")
    values(["lesson.py", "--rounds=3"])
    assert (values.rounds, values.title, len(values)) == (3, "a", before + 2)
    assert "rounds" in values
    assert "rounds" in dir(values)
    assert "rounds" in vars(values)["__flags"]
    assert "What to call it." in str(values)
    assert values.find_module_defining_flag("title") == __name__
    del values.rounds
    flags.DEFINE_integer("rounds", 2, "As when a notebook's cell runs again.")
    assert values.rounds == 2


def test_a_line_may_log_only_some_of_its_messages(tf, caplog):
    for step in range(5):
        tf.logging.log_every_n(logging.ERROR, "every %d", 3, step)
        tf.logging.log_first_n(logging.ERROR, "first %d", 1, step)
    assert caplog.messages == ["every 0", "first 0", "every 3"]


def test_a_summary_is_a_string_so_a_branch_may_give_an_empty_one(tf):
    wanted = tf.placeholder(tf.bool, [])
    summary = tf.cond(wanted, lambda: tf.summary.scalar("loss", 0.5), lambda: tf.constant(""))
    merged, session = tf.summary.merge([summary]), tf.Session()
    messages = [tf.Summary.FromString(session.run(merged, {wanted: x})) for x in (True, False)]
    assert [[value.simple_value for value in each.value] for each in messages] == [[0.5], []]


def test_a_graph_tells_the_next_free_name(tf):
    graph = tf.get_default_graph()
    assert [graph.unique_name("G", mark_as_used=False), graph.unique_name("G")] == ["G", "G"]
    assert tf.constant(1, name="G").name == "G_1:0"
    with tf.name_scope("outer"):
        assert graph.unique_name("G") == "outer/G"


def test_an_unknown_size_is_written_as_a_question_mark(tf):
    assert [str(size) for size in tf.placeholder(tf.float32, [None, 3]).shape] == ["?", "3"]


def test_a_device_function_may_read_the_node_def(tf):
    def choose(op):
        node = op if isinstance(op, tf.NodeDef) else op.node_def
        return "/gpu:0" if node.op == "MatMul" else "/cpu:0"

    with tf.device(choose):
        x = tf.Variable([[1.0]])
        assert (x.device, (x @ x).device) == ("/device:CPU:0", "/device:GPU:0")
