"""`minigraph run`, in a process of its own, as a lecturer would use it."""

import subprocess
import sys
import textwrap

import pytest

from minigraph.__main__ import main
from tests.data.idx_files import write_mnist


@pytest.fixture
def run(tmp_path):
    (tmp_path / "week 1").mkdir()

    def run(source, *arguments, command=("-m", "minigraph", "run")):
        content = source if isinstance(source, bytes) else textwrap.dedent(source).encode()
        (tmp_path / "week 1" / "lesson.py").write_bytes(content)
        words = [sys.executable, *command, "week 1/lesson.py", *arguments]
        return subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)

    return run


def test_a_script_gets_its_arguments_and_neighbours_and_sets_the_exit_status(run, tmp_path):
    (tmp_path / "week 1" / "neighbour.py").write_text("import tensorflow.compat.v1 as tf")
    source = """
        import sys
        from neighbour import tf
        print(__name__, sys.argv[1:], tf.Session().run(tf.add(1, 2)))
        sys.exit(7)
    """
    result = run(source, "--", "-h", "--version", "a b")
    assert (result.returncode, result.stderr) == (7, "")
    assert result.stdout == "__main__ ['--', '-h', '--version', 'a b'] 3\n"


@pytest.mark.parametrize(
    "source", [b"\xef\xbb\xbfprint(len('\xc3\xa9'))\r\n", b"# coding: latin-1\nprint(len('\xe9'))"]
)
def test_a_script_may_be_saved_in_any_way_that_python_reads(run, source):
    assert run(source).stdout == "1\n"


def test_a_failure_shows_a_traceback_that_starts_in_the_script(run):
    result = run("import tensorflow as tf\ntf.matmul([[1.0]], [[1.0], [2.0]])")
    assert result.returncode == 1
    assert 'lesson.py", line 2' in result.stderr.splitlines()[1]


def test_a_syntax_error_is_shown_as_python_shows_it(run):
    result, plain = run("print 1"), run("print 1", command=())
    assert (result.returncode, result.stderr) == (plain.returncode, plain.stderr)


def test_something_out_of_scope_ends_the_script_with_one_line(run):
    result = run("import tensorflow as tf\n\ntf.keras.Sequential()")
    [line] = result.stderr.splitlines()
    assert "lesson.py:3: tf.keras.Sequential is out of scope: minigraph has no Keras." in line
    assert result.returncode == 1


@pytest.mark.parametrize(
    "use",
    [
        "tf.ones_like(['a', 'b'])",
        "tf.Variable('a')",
        "tf.concat([['a.png'], ['b.png']], 0)",
        "tf.reshape(tf.constant('a'), [1])",
    ],
)
def test_a_string_given_to_any_op_ends_the_script_with_one_line(run, use):
    result = run(f"import tensorflow as tf\n{use}")
    [line] = result.stderr.splitlines()
    assert "lesson.py:2: this tensor is out of scope: minigraph has no string ops except" in line
    assert result.returncode == 1


def test_a_real_tensorflow_is_shadowed_only_by_the_runner(run, tmp_path):
    (tmp_path / "week 1" / "tensorflow.py").write_text("__version__ = 'real'")
    source = "import minigraph.compat, tensorflow; print(tensorflow.__version__)"
    assert run(source, command=()).stdout == "real\n"
    assert run(source).stdout == "1.15.5\n"


FLAGS = """
    import tensorflow as tf
    tf.app.flags.DEFINE_integer("steps", 1, "How long to train.")
    tf.flags.DEFINE_string("log_dir", "logs", "Where to write.")
    FLAGS = tf.flags.FLAGS
    def main(argv):
        print(FLAGS.steps, FLAGS.log_dir, argv[1:])
        return 4
"""


@pytest.mark.parametrize(
    ("start", "arguments", "status", "output"),
    [
        ("tf.app.run()", ["--steps=5", "--other", "file"], 4, "5 logs ['--other', 'file']"),
        ("main([])", ["--steps", "6"], 0, "6 logs []"),
        ("tf.app.run()", ["--help"], 0, "How long to train."),
        ("tf.app.run()", ["--steps=many"], 1, "--steps=many"),
    ],
)
def test_flags_come_from_the_command_line(run, start, arguments, status, output):
    result = run(f"{FLAGS}    {start}", *arguments)
    assert result.returncode == status
    assert output in result.stdout + result.stderr
    assert "Traceback" not in result.stderr


def test_test_main_runs_the_scripts_tests(run):
    source = """
        import tensorflow as tf
        class Squares(tf.test.TestCase):
            def test_right(self):
                with self.test_session():
                    self.assertAllEqual(tf.square([2]).eval(), [4])
            def test_wrong(self):
                self.assertAllClose(tf.square(2.0), 5)
        tf.test.main()
    """
    result = run(source)
    assert result.returncode == 1
    assert "Ran 2 tests" in result.stderr
    assert "failures=1" in result.stderr


def test_an_old_mnist_program_learns_and_leaves_its_summaries(run, tmp_path):
    write_mnist(tmp_path, train=5050, test=20)
    source = """
        import tensorflow as tf
        from tensorflow.examples.tutorials.mnist import input_data
        digits = input_data.read_data_sets(".", one_hot=True)
        images, labels = tf.placeholder("float", [None, 784]), tf.placeholder("float")
        odds = tf.nn.softmax(tf.contrib.layers.fully_connected(images, 10, None))
        loss = -tf.reduce_mean(tf.reduce_sum(labels * tf.log(odds), reduction_indices=1))
        fetches = tf.train.AdamOptimizer(0.02).minimize(loss), tf.summary.scalar("loss", loss)
        session = tf.InteractiveSession()
        writer = tf.summary.FileWriter("logs", session.graph_def)
        tf.initialize_all_variables().run()
        for step in range(20):
            feeds = dict(zip([images, labels], digits.train.next_batch(25)))
            writer.add_summary(session.run(fetches, feeds)[1], step)
        print(loss.eval({images: digits.test.images, labels: digits.test.labels}))
    """
    result = run(source)
    assert result.stderr == ""
    assert float(result.stdout) < 0.1
    [events] = (tmp_path / "logs").iterdir()
    assert events.read_bytes().count(b"loss") >= 20


def test_a_script_is_main_for_its_workers_and_to_its_end(run):
    source = """
        import atexit, multiprocessing, pickle, sys
        import tensorflow as tf
        class Results:
            pass
        def double(x):
            return int(tf.Session().run(tf.constant(x) * 2))
        if __name__ == "__main__":
            atexit.register(lambda: print(type(pickle.loads(pickle.dumps(Results()))).__name__))
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(sys.argv[0], pool.map_async(double, [1, 2]).get(100))
    """
    result = run(source)
    assert (result.stdout, result.stderr) == ("week 1/lesson.py [2, 4]\nResults\n", "")


def test_tensorboard_reads_events_in_the_same_process(run):
    source = """
        import tensorflow as tf
        from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
        with tf.summary.FileWriter("logs") as writer:
            writer.add_summary(tf.Summary(value=[{"tag": "loss", "simple_value": 0.5}]), 3)
        events = EventAccumulator("logs").Reload().Scalars("loss")
        print([(event.step, event.value) for event in events])
    """
    assert run(source).stdout == "[(3, 0.5)]\n"


def test_a_script_that_needs_six_is_told_the_extra(run):
    result = run("import sys; sys.modules['six'] = None\nfrom six.moves import xrange")
    [line] = result.stderr.splitlines()
    assert "lesson.py:2: No module named 'six'" in line
    assert line.endswith('pip install ".[compat]"')


@pytest.mark.parametrize("use", ["tf.flags.FLAGS", "from tensorflow.python.platform import flags"])
def test_a_name_that_needs_an_extra_ends_the_script_with_one_line(run, use):
    result = run(f"import sys, tensorflow as tf; sys.modules['absl'] = None\n{use}")
    [line] = result.stderr.splitlines()
    assert "lesson.py:2: this needs absl.flags" in line
    assert line.endswith('pip install ".[compat]"')


def test_importing_minigraph_imports_no_extra(run):
    source = """
        import sys, minigraph.compat
        minigraph.compat.install()
        import tensorflow
        print({"absl", "tensorboardX", "google.protobuf", "PIL"} & set(sys.modules))
    """
    assert run(source, command=()).stdout == "set()\n"


@pytest.mark.parametrize(
    ("words", "cause"),
    [([], "name the script"), (["absent.py"], "no file 'absent.py'"), (["a.ipynb"], "install()")],
)
def test_what_is_no_script_is_a_usage_error(words, cause, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.ipynb").write_text("{}")
    with pytest.raises(SystemExit, match="2"):
        main(["run", *words])
    assert cause in capsys.readouterr().err
