"""What is written is read back with TensorBoard's own reader."""

import io
import sys

import numpy as np
import pytest
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import minigraph as mg
from minigraph import summary


@pytest.fixture(autouse=True)
def fresh_graph():
    with mg.Graph().as_default():
        yield


@pytest.fixture
def writer(tmp_path):
    with summary.FileWriter(tmp_path / "new" / "folder") as writer:
        yield writer


def read_back(writer):
    return EventAccumulator(writer.get_logdir(), {"histograms": 0, "images": 0}).Reload()


def curve(writer, tag):
    return [(event.step, event.value) for event in read_back(writer).Scalars(tag)]


def test_scalars_can_be_read_before_the_writer_is_flushed_or_closed(writer):
    loss = mg.placeholder(mg.float32)
    summary.scalar("loss", loss)
    merged, session = summary.merge_all(), mg.Session()
    for step, value in enumerate([4, 0.5, 0]):
        writer.add_summary(session.run(merged, {loss: value}), np.int32(step))
    assert curve(writer, "loss") == [(0, 4), (1, 0.5), (2, 0)]


def test_eager_and_traced_summaries_keep_their_tag_in_every_step(writer):
    def report(value):
        return summary.merge([summary.scalar("loss", value), summary.histogram("all", value)])

    with mg.eager_mode():
        step = mg.Variable(0)
        for make in (report, report, mg.function(report)):
            writer.add_summary(make(mg.constant(2.0)), step.assign_add(1))
    assert curve(writer, "loss") == [(1, 2), (2, 2), (3, 2)]


def test_a_summary_message_made_by_hand_is_written(writer):
    value = summary.Summary.Value(tag="score", simple_value=7)
    writer.add_summary(summary.Summary(value=[value]), 3)
    assert curve(writer, "score") == [(3, 7)]


def test_a_histogram_counts_every_element(writer):
    writer.add_summary(mg.Session().run(summary.histogram("w", [[-1.0, 0.0], [2.0, 2.0]])))
    found = read_back(writer).Histograms("w")[0].histogram_value
    assert (found.min, found.max, found.num, found.sum) == (-1, 2, 4, 3)
    assert [count for count in found.bucket if count] == [1, 1, 2]


@pytest.mark.parametrize(
    ("pixels", "expected"),
    [
        (np.array([[3], [9]], np.uint8), [3, 9]),
        ([[0.0], [1.0], [4.0]], [0, 63, 255]),
        ([[-2.0], [0.0], [1.0]], [1, 128, 191]),
        ([[0.0], [0.0]], [0, 0]),
        ([[1.0, 0, 1], [0, np.nan, 9]], [[255, 0, 255], [255, 0, 0]]),
    ],
)
def test_images_of_floats_are_rescaled_and_nan_is_red(writer, pixels, expected):
    writer.add_summary(mg.Session().run(summary.image("x", np.array(pixels)[None, None], 1)))
    png = read_back(writer).Images("x/image")[0].encoded_image_string
    assert np.array(Image.open(io.BytesIO(png))).tolist() == [expected]


@pytest.mark.parametrize("describe", [lambda graph: graph, mg.Graph.as_graph_def])
def test_the_graph_has_its_nodes_edges_and_shapes(tmp_path, describe):
    x = mg.placeholder(mg.float32, [None, 4], name="x")
    with mg.name_scope("model"), mg.control_dependencies([mg.no_op(name="first")]):
        mg.add(*mg.split(x, 2, axis=1, name="halves"), name="sum")
    with summary.FileWriter(tmp_path, describe(x.graph)) as writer:
        nodes = {node.name: node for node in read_back(writer).Graph().node}
    assert list(nodes) == [operation.name for operation in x.graph.get_operations()]
    assert nodes["model/sum"].input == ["model/halves", "model/halves:1", "^model/first"]
    assert [size.size for size in nodes["x"].attr["_output_shapes"].list.shape[0].dim] == [-1, 4]


def test_a_graph_def_prints_its_nodes_and_constants():
    mg.negative(mg.constant([1.0, 2.0], name="pair"))
    assert str(mg.get_default_graph().as_graph_def()) == (
        'node {\n  name: "pair"\n  op: "Const"\n  value: [1. 2.]\n}\n'
        'node {\n  name: "Negative"\n  op: "Negative"\n  input: "pair"\n}\n'
    )


def test_two_writers_in_one_folder_keep_each_others_events(writer):
    value = mg.Session().run(summary.scalar("loss", 1))
    writer.add_summary(value, 1)
    with summary.FileWriter(writer.get_logdir()) as second:
        second.add_summary(value, 2)
    assert curve(writer, "loss") == [(1, 1), (2, 1)]


def test_a_closed_writer_still_writes_and_holds_no_file(writer):
    value = mg.Session().run(summary.scalar("loss", 1))
    writer.close()
    writer.add_summary(value, 1)
    assert writer._file.closed
    writer.reopen()
    writer.add_summary(value, 2)
    assert curve(writer, "loss") == [(1, 1), (2, 1)]


def test_tensorflows_closed_writer_warns_until_it_is_reopened(tf, tmp_path):
    value, writer = mg.Session().run(summary.scalar("loss", 1)), tf.summary.FileWriter(tmp_path)
    writer.close()
    with pytest.warns(UserWarning, match="closed"):
        writer.add_summary(value, 1)
    writer.reopen()
    writer.add_summary(value, 2)
    assert curve(writer, "loss") == [(2, 1)]


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda writer: writer.add_summary(summary.scalar("a", 1)), r"session.run\(summary\)"),
        (lambda writer: writer.add_graph(mg.Session()), "session.graph"),
        (lambda writer: summary.scalar("a", [1, 2]), "needs a scalar"),
        (lambda writer: summary.scalar(mg.constant(1), "a"), "name comes first"),
        (lambda writer: summary.image("a", np.ones((2, 784))), "batch, height, width"),
        (lambda writer: summary.merge([mg.constant(1)]), "needs summaries"),
    ],
)
def test_a_mistake_is_named_with_its_line(writer, mistake, cause):
    with pytest.raises((TypeError, ValueError), match=cause) as caught:
        mistake(writer)
    assert __file__ in str(caught.value)


def test_merge_all_is_refused_eagerly():
    with mg.eager_mode(), pytest.raises(RuntimeError, match=r"pass them to merge\(\)"):
        summary.merge_all()


def test_without_tensorboardx_the_error_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboardX.record_writer", None)
    with pytest.raises(ImportError, match=r"\[summary\]"):
        summary.FileWriter(tmp_path)


def test_a_text_has_the_bytes_that_tensorflow_gives():
    session, plugin = mg.Session(), b"J\x08\n\x06\n\x04text"
    one = b"\n\x19\n\x03a_bB\x08\x08\x07\x12\x00B\x02hi"
    assert session.run(summary.text("a b", "hi")) == one + plugin
    with mg.name_scope("n"):
        table = summary.text("m", mg.constant([["a", "é"]]))
    many = b"\n$\n\x03n/mB\x13\x08\x07\x12\x08\x12\x02\x08\x01\x12\x02\x08\x02B\x01aB\x02\xc3\xa9"
    assert session.run(table) == many + plugin
    with pytest.raises(TypeError, match="strings"):
        summary.text("number", mg.constant(1))
