import gzip

import numpy as np
import pytest

import minigraph as mg
from minigraph.data.mnist import read_data_sets
from tests.data.idx_files import write_idx_files, write_mnist


def read(folder, **options):
    return read_data_sets(folder, **{"validation_size": 2, **options})


def numbers(batch):
    return np.rint(batch[0][:, 0] * 255).astype(int).tolist()


@pytest.mark.parametrize(
    "saving",
    [
        {},
        {"pack": bytes, "rename": str},
        {"pack": bytes},
        {"rename": str},
        {"pack": bytes, "rename": lambda name: name.replace("-idx", ".idx")},
    ],
    ids=["gzipped", "unpacked", "unpacked-but-named-gz", "gzipped-without-suffix", "dotted"],
)
def test_files_are_read_however_they_were_saved(tmp_path, saving):
    train, validation, test = read(write_mnist(tmp_path, **saving))
    assert (train.num_examples, validation.num_examples, test.num_examples) == (10, 2, 4)
    assert (train.images.shape, train.images.dtype) == ((10, 784), np.float32)
    assert train.images.max() == 1
    assert train.labels.tolist() == [2, 3, 4, 5, 6, 7, 8, 9, 0, 1]


def test_options_give_one_hot_labels_and_whole_images_of_bytes(tmp_path):
    test = read(write_mnist(tmp_path), one_hot=True, dtype=mg.uint8, reshape=False).test
    assert (test.images.shape, test.images.dtype) == ((4, 28, 28, 1), np.uint8)
    np.testing.assert_array_equal(test.labels, np.eye(10)[:4], strict=True)


def test_every_split_has_a_column_for_the_largest_label_of_any(tmp_path):
    images = np.zeros((3, 2, 2), np.uint8)
    labels = np.uint8([1, 26, 2]), np.uint8([1, 1, 255])
    write_idx_files(tmp_path, (images, labels[0]), (images, labels[1]))
    splits = read(tmp_path, one_hot=True)
    assert [split.labels.shape for split in splits] == [(1, 256), (2, 256), (3, 256)]
    assert [split.labels.argmax(1).tolist() for split in splits] == [[2], [1, 26], [1, 1, 255]]


@pytest.mark.parametrize("dtype", ["i1", "i2", "i4", "f4", "f8"])
def test_elements_that_are_not_bytes_keep_their_values(tmp_path, dtype):
    pair = np.arange(-6, 6).reshape(3, 2, 2).astype(dtype), np.array([0, 100, 3], dtype)
    test = read(write_idx_files(tmp_path, pair, pair)).test
    np.testing.assert_array_equal(test.images, np.float32(pair[0].reshape(3, 4)), strict=True)
    np.testing.assert_array_equal(test.labels, pair[1], strict=True)
    assert read(tmp_path, one_hot=True).test.labels.argmax(1).tolist() == [0, 100, 3]
    with pytest.raises(TypeError, match="not bytes"):
        read(tmp_path, dtype=mg.uint8)


@pytest.mark.parametrize(
    ("stored", "whole"), [((5,), (5,)), ((4, 5), (4, 5, 1)), ((4, 5, 3), (4, 5, 3))]
)
def test_images_and_labels_may_have_any_rank(tmp_path, stored, whole):
    pair = np.full((3, *stored), 255, np.uint8), np.ones((3, 8), np.int32)
    write_idx_files(tmp_path, pair, pair)
    assert read(tmp_path).test.images.shape == (3, np.prod(stored))
    images, labels = read(tmp_path, reshape=False).test.next_batch(2)
    assert (images.shape, labels.shape, images.min()) == ((2, *whole), (2, 8), 1)


@pytest.mark.parametrize("label", [-1, 0.5, np.nan])
def test_one_hot_refuses_a_label_that_has_no_column(tmp_path, label):
    pair = np.zeros((2, 1), np.uint8), np.float32([0, label])
    with pytest.raises(ValueError, match=f"but one is {label}"):
        read(write_idx_files(tmp_path, pair, pair), one_hot=True)


def test_names_may_have_a_prefix_unless_that_leaves_a_choice(tmp_path):
    write_mnist(tmp_path, rename=lambda name: f"emnist-letters-{name.replace('t10k', 'test')}.gz")
    assert read(tmp_path).test.num_examples == 4
    write_mnist(tmp_path, test=5, rename="emnist-digits-{}".format)
    with pytest.raises(ValueError, match="several data sets"):
        read(tmp_path)
    assert read(write_mnist(tmp_path, test=6)).test.num_examples == 6


def test_the_validation_set_may_be_empty(tmp_path):
    assert read(write_mnist(tmp_path), validation_size=0).validation.images.shape == (0, 784)


def test_batches_cover_each_epoch_once_and_keep_their_labels(tmp_path):
    train = read(write_mnist(tmp_path), seed=1).train
    batches = [train.next_batch(4) for _ in range(5)]
    seen = [number for batch in batches for number in numbers(batch)]
    assert sorted(seen[:10]) == sorted(seen[10:]) == list(range(2, 12))
    assert seen[:10] != seen[10:]
    assert np.concatenate([labels for _, labels in batches]).tolist() == [n % 10 for n in seen]
    assert train.epochs_completed == 1


def test_an_unshuffled_batch_wraps_around(tmp_path):
    assert numbers(read(write_mnist(tmp_path)).test.next_batch(9, shuffle=False)) == [
        *range(4),
        *range(4),
        0,
    ]


def test_the_graph_seed_fixes_the_order(tmp_path):
    with mg.Graph().as_default():
        mg.set_random_seed(7)
        first, second = [read(write_mnist(tmp_path)).train.next_batch(10) for _ in range(2)]
    assert numbers(first) == numbers(second)


def test_missing_files_are_named_with_where_to_get_them(tmp_path):
    (write_mnist(tmp_path) / "t10k-labels-idx1-ubyte.gz").unlink()
    with pytest.raises(FileNotFoundError, match=r"lacks t10k-labels-idx1-ubyte.gz; .*https://"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda content: gzip.compress(content)[:-12], "ended before"),
        (lambda content: gzip.compress(content)[:-8] + bytes(8), "CRC"),
        (lambda content: content[:-1], "should hold 12 values, but has 11"),
        (lambda content: gzip.compress(content + bytes(1 << 22))[:-12], "but has more"),
        (lambda content: content[:4] + b"\xff" * 4 + content[8:], "4294967295 values, but has 12"),
        (lambda content: b"<html>Forbidden</html>", "no IDX file of labels"),
        (lambda content: b"", "no IDX file of labels"),
        (lambda content: b"\0\0\x0a" + content[3:], "no IDX file of labels"),
        (lambda content: content[:7] + b"\x0b" + content[8:-1], "has 11 labels"),
    ],
)
def test_a_damaged_file_is_named_with_where_to_get_it(tmp_path, damage, cause):
    path = write_mnist(tmp_path, pack=bytes) / "train-labels-idx1-ubyte.gz"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ValueError, match=f"{path.name}.*https://") as caught:
        read(tmp_path)
    assert cause in str(caught.value)


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ({"validation_size": 13}, "there are 12 examples"),
        ({"dtype": mg.int32}, "float32 or uint8"),
        ({"fake_data": True}, "`fake_data` is not supported"),
    ],
)
def test_a_bad_option_is_refused(tmp_path, option, cause):
    with pytest.raises(Exception, match=cause):
        read(write_mnist(tmp_path), **option)
