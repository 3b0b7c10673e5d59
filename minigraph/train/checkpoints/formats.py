"""Finding the file that a checkpoint's path stands for, and opening it with the right reader."""

import importlib
import os
import re
from pathlib import Path

from minigraph.core.errors import DataLossError, NotFoundError, blame
from minigraph.train.checkpoints.archive import Archive, PathLike, file_of
from minigraph.train.checkpoints.contents import Checkpoint

TENSORFLOW_ENDING = bytes.fromhex("57fb808b247547db")  # Of its `.index` and one-file checkpoints.
_TENSORFLOW_SUFFIX = re.compile(r"\.(index|meta|data-\d+-of-\d+)$")


def find_file(path: PathLike) -> Path | None:
    """Return the file that a checkpoint's path stands for, be it renamed or TensorFlow's."""
    candidates = file_of(path), Path(f"{os.fspath(path)}.index"), Path(path)
    return next((file for file in candidates if file.is_file()), None)


def open_checkpoint(path: PathLike) -> Checkpoint:
    """Open a checkpoint of minigraph's or of TensorFlow's."""
    subject, file = f"The checkpoint {os.fspath(path)!r}", find_file(path)
    if file is None:
        raise blame(subject, NotFoundError(_why_not_found(path)))
    with file.open("rb") as data:
        is_zip = data.read(2) == b"PK"
        data.seek(max(0, file.stat().st_size - len(TENSORFLOW_ENDING)))
        is_table = data.read() == TENSORFLOW_ENDING
    index = Path(_TENSORFLOW_SUFFIX.sub(".index", str(file)))
    if is_zip and (index == file or not index.is_file()):  # Ours, whatever it is called.
        return Archive(file)
    if index.suffix == ".index":
        # A leaf that builds on this package, and is imported only when such a file turns up.
        reader = importlib.import_module("minigraph.compat.checkpoints.bundle")
        return reader.Bundle(index)
    if is_table:
        problem = (
            "it is in TensorFlow's old one-file format, V1, which minigraph does not read; restore "
            "it in TensorFlow 1.x and save it again, which writes .index and .data files"
        )
        raise blame(subject, DataLossError(problem))
    if file.suffix == ".pb":
        problem = (
            "it is a graph in TensorFlow's format, and no checkpoint; "
            "a SavedModel's checkpoint is `variables/variables`, in the same folder"
        )
        raise blame(subject, DataLossError(problem))
    return Archive(file)


def _why_not_found(path: PathLike) -> str:
    if Path(path).is_dir():
        return "it is a folder; pass latest_checkpoint(folder), which is None if it holds none"
    if _TENSORFLOW_SUFFIX.search(os.fspath(path)):
        return "there is no such file"
    index = f"{os.fspath(path)}.index"
    return f"there is no file {str(file_of(path))!r}, nor TensorFlow's {index!r}"
