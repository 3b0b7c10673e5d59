"""MNIST, or any data set in its four IDX files, read from a folder. Nothing is ever downloaded."""

import gzip
import io
import math
import os
import re
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from minigraph.core import dtypes
from minigraph.core.dtypes import DTypeLike
from minigraph.core.errors import blame, blaming, refuse_unsupported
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
_NAME = re.compile(r"(.*?)(train|t10k|test)-(images|labels)[-.]idx\d+-[a-z]+(\.gz)?")
_ELEMENT_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_BEST_COMPRESSION = 1032  # gzip makes nothing smaller by a larger factor.
_FEWEST_CLASSES = 10  # A small sample of MNIST may lack its nines.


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
        new_order = self._stream.permutation if shuffle else np.arange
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


@blaming("read_data_sets")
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

    Pixels that are bytes are in [0, 1] as float32, or in [0, 255] as uint8; other numbers keep
    their values. `reshape` makes each image a row. With `one_hot`, label `n` sets column `n`.
    `source_url` only says where missing files can be found.
    """
    refuse_unsupported("read_data_sets", fake_data=fake_data)
    if (dtype := dtypes.as_dtype(dtype)) not in (dtypes.float32, dtypes.uint8):
        raise TypeError(f"dtype must be float32 or uint8, but is {dtype}")
    paths = _find_files(Path(train_dir), source := source_url or _SOURCE)
    train, test = _read_pair(paths[:2], source), _read_pair(paths[2:], source)
    if not 0 <= validation_size <= (count := len(train[0])):
        raise ValueError(f"validation_size is {validation_size}, but there are {count} examples")
    if dtype is dtypes.uint8 and not train[0].dtype == test[0].dtype == np.uint8:
        raise TypeError("dtype is uint8, but the images are not bytes; use float32")
    classes = _count_classes(train[1], test[1]) if one_hot else 0
    graph_seed = current_mode().store.seed.value

    def data_set(name: str, images: Array, labels: Array, rows: slice) -> DataSet:
        images, labels = images[rows], labels[rows]
        if reshape:
            images = images.reshape(len(images), math.prod(images.shape[1:]))
        elif images.ndim == 3:  # Gray images have one channel.
            images = images[..., None]
        if dtype is dtypes.float32 and images.dtype == np.uint8:
            images = images * np.float32(1 / 255)
        else:
            images = images.astype(dtypes.as_dtype(dtype).numpy)
        if one_hot:
            labels = (labels[..., None] == np.arange(classes)).astype(np.float64)
        seeded = (graph_seed, seed) != (None, None)
        stream = new_stream(graph_seed, f"{name} {seed}" if seeded else None)
        return DataSet(images, labels.copy(), stream)

    return Datasets(
        data_set("train", *train, slice(validation_size, None)),
        data_set("validation", *train, slice(validation_size)),
        data_set("test", *test, slice(None)),
    )


def _count_classes(*splits: Array) -> int:
    """All the splits get the same number of columns, whichever labels each happens to have."""
    labels = np.concatenate([split.ravel() for split in splits]).astype(np.float64)
    if (odd := labels[~np.isfinite(labels) | (labels < 0) | (labels != np.floor(labels))]).size:
        raise ValueError(f"one_hot needs labels that are 0, 1, 2 and so on, but one is {odd[0]:g}")
    return max(_FEWEST_CLASSES, int(labels.max(initial=0)) + 1)


def _find_files(folder: Path, source: str) -> list[Path]:
    """Names vary, as in `emnist-letters-test-labels-idx1-ubyte` and `t10k-images.idx3-ubyte`."""
    by_prefix: dict[str, dict[str, Path]] = {}
    # Of several files for one part, the last wins: MNIST's own name, and then a gzipped one.
    for path in sorted(folder.glob("[!.]*"), key=lambda p: (p.name.startswith(_FILES), p.name)):
        if (match := _NAME.fullmatch(path.name)) and path.is_file():
            part = f"{match[2].replace('test', 't10k')}-{match[3]}"
            by_prefix.setdefault(match[1], {})[part] = path
    if len(by_prefix) > 1 and "" not in by_prefix:
        raise ValueError(f"{folder.resolve()} has several data sets, {sorted(by_prefix)}; keep one")
    found = by_prefix[min(by_prefix)] if by_prefix else {}
    parts = {name: name.partition("-idx")[0] for name in _FILES}
    if missing := [f"{name}.gz" for name, part in parts.items() if part not in found]:
        problem = (
            f"{folder.resolve()} lacks {', '.join(missing)}; minigraph downloads nothing, so get "
            f"each from {source}<name> and put it there, gzipped or not"
        )
        raise blame("read_data_sets", FileNotFoundError(problem))
    return [found[part] for part in parts.values()]


def _read_pair(paths: list[Path], source: str) -> tuple[Array, Array]:
    arrays = []
    for path, what in zip(paths, ("images", "labels"), strict=True):
        try:
            arrays.append(_parse_idx(path.read_bytes(), what))
        except (ValueError, EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise ValueError(f"{path} is damaged ({error}); get it again from {source}") from None
    images, labels = arrays
    if len(images) != len(labels):
        problem = f"{paths[0]} has {len(images)} images, but {paths[1]} has {len(labels)} labels"
        raise ValueError(f"{problem}; get both again from {source}")
    return images, labels


def _parse_idx(content: bytes, what: str) -> Array:
    """An IDX file is 0, 0, the elements' type, the rank, each size in 32 bits, and the elements."""
    is_packed = content.startswith(b"\x1f\x8b")  # Browsers unpack some files, and keep the name.
    file = gzip.open(io.BytesIO(content)) if is_packed else io.BytesIO(content)  # noqa: SIM115
    first, second, code, rank = file.read(4).ljust(4, b"\0")
    sizes = file.read(4 * rank)
    if first or second or code not in _ELEMENT_TYPES or not rank or len(sizes) < 4 * rank:
        raise ValueError(f"it is no IDX file of {what}")
    shape, stored = np.frombuffer(sizes, ">u4").tolist(), np.dtype(_ELEMENT_TYPES[code])
    promised = math.prod(shape)
    if promised * stored.itemsize > len(content) * _BEST_COMPRESSION:
        raise ValueError(f"it is too small to hold {promised} values")
    elements = file.read(promised * stored.itemsize + 1)  # Whatever follows is never unpacked.
    if (count := len(elements) / stored.itemsize) != promised:
        found = "more" if count > promised else f"{count:.15g}"
        raise ValueError(f"it should hold {promised} values, but has {found}")
    array = np.frombuffer(elements, stored).reshape(shape)
    return array.astype(stored.newbyteorder("="), copy=False)
