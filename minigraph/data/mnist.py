"""MNIST, or any data set in its four IDX files, read from a folder. Nothing is ever downloaded."""

import gzip
import math
import os
import pathlib
import zlib
from typing import Any, NamedTuple

import numpy as np

from minigraph.core import dtypes
from minigraph.core.dtypes import DTypeLike
from minigraph.core.errors import blame, refuse_unsupported
from minigraph.core.mode import current_mode
from minigraph.core.resources import new_stream
from minigraph.core.spec import Array

_FILES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)
_SOURCE = "https://storage.googleapis.com/cvdf-datasets/mnist/"
_CLASSES = 10


class DataSet:
    """Some `images` and their `labels`, which `next_batch` hands out epoch after epoch."""

    def __init__(self, images: Array, labels: Array, stream: "np.random.Generator") -> None:
        self.images, self.labels, self.num_examples = images, labels, len(images)
        self.epochs_completed = 0
        self._stream = stream
        self._remaining: Array | None = None  # The numbers of this epoch's unused examples.

    def next_batch(
        self, batch_size: int, fake_data: bool = False, shuffle: bool = True
    ) -> tuple[Array, Array]:
        """Return `batch_size` images and their labels. A batch may run on into the next epoch."""
        refuse_unsupported("next_batch", fake_data=fake_data)
        if batch_size < 0 or (batch_size and not self.num_examples):
            problem = f"cannot take {batch_size} of {self.num_examples} examples"
            raise blame("next_batch", ValueError(problem))
        new_order: Any = self._stream.permutation if shuffle else np.arange
        order = new_order(self.num_examples) if self._remaining is None else self._remaining
        while len(order) < batch_size:
            order = np.concatenate([order, new_order(self.num_examples)])
            self.epochs_completed += 1
        chosen, self._remaining = order[:batch_size], order[batch_size:]
        return self.images[chosen], self.labels[chosen]


class Datasets(NamedTuple):
    train: DataSet
    validation: DataSet
    test: DataSet


def read_data_sets(
    train_dir: str | os.PathLike[str],
    fake_data: bool = False,
    one_hot: bool = False,
    dtype: DTypeLike = dtypes.float32,
    reshape: bool = True,
    validation_size: int = 5000,
    seed: int | None = None,
    source_url: str | None = None,
) -> Datasets:
    """Read the files in `train_dir`. The first training examples become the validation set.

    Pixels are in [0, 1] as float32, or in [0, 255] as uint8. `reshape` makes each image a row.
    `source_url` only says where missing files can be found.
    """
    refuse_unsupported("read_data_sets", fake_data=fake_data)
    try:
        if dtypes.as_dtype(dtype) not in (dtypes.float32, dtypes.uint8):
            raise TypeError(f"dtype must be float32 or uint8, but is {dtype}")
        source = source_url or _SOURCE
        paths = _find_files(pathlib.Path(train_dir), source)
        train, test = _read_pair(paths[0], paths[1], source), _read_pair(paths[2], paths[3], source)
        if not 0 <= validation_size <= len(train[0]):
            raise ValueError(
                f"validation_size is {validation_size}, but there are {len(train[0])} examples"
            )
    except (TypeError, ValueError, FileNotFoundError) as error:
        raise blame("read_data_sets", error) from None
    graph_seed = current_mode().store.seed.value

    def data_set(name: str, images: Array, labels: Array, rows: slice) -> DataSet:
        images, labels = images[rows], labels[rows]
        images = (
            images.reshape(len(images), math.prod(images.shape[1:]))
            if reshape
            else images[..., None]
        )
        images = images.copy() if dtypes.uint8 == dtype else images * np.float32(1 / 255)
        labels = np.eye(_CLASSES)[labels] if one_hot else labels.copy()
        seeded = (graph_seed, seed) != (None, None)
        return DataSet(images, labels, new_stream(graph_seed, f"{name} {seed}" if seeded else None))

    return Datasets(
        data_set("train", *train, slice(validation_size, None)),
        data_set("validation", *train, slice(validation_size)),
        data_set("test", *test, slice(None)),
    )


def _find_files(folder: pathlib.Path, source: str) -> list[pathlib.Path]:
    paths, missing = [], []
    for name in _FILES:
        unpacked = name.replace("-idx", ".idx")  # The name stored inside the original archives.
        spellings = [folder / each for each in (f"{name}.gz", name, f"{unpacked}.gz", unpacked)]
        if found := [path for path in spellings if path.is_file()]:
            paths.append(found[0])
        else:
            missing.append(f"{name}.gz")
    if missing:
        raise FileNotFoundError(
            f"{folder.resolve()} lacks {', '.join(missing)}; minigraph downloads nothing, so get "
            f"each from {source}<name> and put it there, gzipped or not"
        )
    return paths


def _read_pair(
    images_path: pathlib.Path, labels_path: pathlib.Path, source: str
) -> tuple[Array, Array]:
    images, labels = _read_idx(images_path, 3, source), _read_idx(labels_path, 1, source)
    if len(images) != len(labels):
        raise ValueError(
            f"{images_path} has {len(images)} images, but {labels_path} has {len(labels)} labels; "
            f"get both again from {source}"
        )
    if labels.max(initial=0) >= _CLASSES:
        raise _damaged(labels_path, f"it has the label {labels.max()}, which is no digit", source)
    return images, labels


def _read_idx(path: pathlib.Path, rank: int, source: str) -> Array:
    """An IDX file is 0, 0, 8 (for bytes), the rank, each size in 32 bits, and then the elements."""
    content = path.read_bytes()
    try:
        # Browsers unpack some downloads and keep the name, so the content decides.
        content = gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise _damaged(path, str(error), source) from None
    start = 4 + 4 * rank
    if len(content) < start or not content.startswith(bytes([0, 0, 8, rank])):
        raise _damaged(path, f"it is no IDX file of {'images' if rank > 1 else 'labels'}", source)
    shape = np.frombuffer(content, ">u4", rank, offset=4).tolist()
    if len(content) - start != math.prod(shape):
        problem = f"it should hold {math.prod(shape)} values, but has {len(content) - start}"
        raise _damaged(path, problem, source)
    return np.frombuffer(content, np.uint8, offset=start).reshape(shape)


def _damaged(path: pathlib.Path, problem: str, source: str) -> ValueError:
    return ValueError(f"{path} is damaged ({problem}); get it again from {source}")
