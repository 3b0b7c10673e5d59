"""A folder of checkpoints, whose index file says which is the latest.

The index holds names without their folder, so the folder can be moved.
"""

import codecs
import os
from pathlib import Path
from typing import NamedTuple

from minigraph.core.errors import DataLossError, NotFoundError, blame
from minigraph.core.spec import Array
from minigraph.files import replacing
from minigraph.train.checkpoints.archive import Archive, PathLike, find_file

_LATEST, _ALL = "model_checkpoint_path", "all_model_checkpoint_paths"  # The index's two fields.


class CheckpointState(NamedTuple):
    """The latest checkpoint of a folder, and all of them from the oldest on."""

    model_checkpoint_path: str
    all_model_checkpoint_paths: list[str]


def _index_of(folder: PathLike, latest_filename: str | None) -> Path:
    return Path(folder, latest_filename or "checkpoint")


def _quoted(name: str) -> str:
    """Quote a name as TensorFlow's index does: any byte that could confuse is an octal escape."""
    plain = set(range(32, 127)) - set(b'"\\')
    return '"' + "".join(chr(b) if b in plain else f"\\{b:03o}" for b in os.fsencode(name)) + '"'


def _unquoted(text: bytes) -> str:
    if len(text) < 3 or text[0] != text[-1] or text[0] not in b"\"'":
        raise ValueError(f"{text!r} is not a name in quotes")
    return os.fsdecode(text[1:-1].decode("unicode_escape").encode("latin-1"))


def write_index(folder: PathLike, names: list[str], latest_filename: str | None) -> None:
    """List `names`, from the oldest to the latest, in the folder's index."""
    lines = [f"{_LATEST}: {_quoted(names[-1])}\n"]
    lines += [f"{_ALL}: {_quoted(name)}\n" for name in names]
    index, text = _index_of(folder, latest_filename), "".join(lines).encode()
    if not index.is_file() or index.read_bytes() != text:
        with replacing(index) as file:
            file.write(text)


def _locate(folder: PathLike, name: str) -> str:
    """TensorFlow lists full paths, which go stale when the folder moves."""
    listed, here = os.path.join(folder, name), os.path.join(folder, os.path.basename(name))
    return here if checkpoint_exists(here) and not checkpoint_exists(listed) else listed


def get_checkpoint_state(
    checkpoint_dir: PathLike, latest_filename: str | None = None
) -> CheckpointState | None:
    """Return what the folder's index lists, or None if it has no index."""
    index = _index_of(checkpoint_dir, latest_filename)
    if not index.is_file():
        return None
    paths: dict[str, list[str]] = {_LATEST: [], _ALL: []}
    try:
        for line in index.read_bytes().removeprefix(codecs.BOM_UTF8).splitlines():
            key, _, name = line.partition(b":")
            if (field := key.strip().decode("latin-1")) in paths:
                paths[field].append(_locate(checkpoint_dir, _unquoted(name.strip())))
        return CheckpointState(paths[_LATEST][0], paths[_ALL])
    except (ValueError, IndexError) as error:
        problem = "it is damaged; restore a checkpoint by its own path, and the next save mends it"
        raise blame(f"The index {str(index)!r}", DataLossError(problem)) from error


def checkpoint_exists(checkpoint_prefix: PathLike) -> bool:
    """Tell whether there is a checkpoint at this path, even one of TensorFlow's."""
    return find_file(checkpoint_prefix) is not None


def latest_checkpoint(checkpoint_dir: PathLike, latest_filename: str | None = None) -> str | None:
    """Return the path of the checkpoint that was saved last in a folder, or None."""
    state = get_checkpoint_state(checkpoint_dir, latest_filename)
    if state and checkpoint_exists(state.model_checkpoint_path):
        return state.model_checkpoint_path
    return None


def _open(path: PathLike) -> Archive:
    if Path(path).is_dir() and not checkpoint_exists(path):
        latest = latest_checkpoint(path)
        if latest is None:
            raise blame(f"The folder {os.fspath(path)!r}", NotFoundError("it has no checkpoint"))
        return Archive(latest)
    return Archive(path)


def list_variables(ckpt_dir_or_file: PathLike) -> list[tuple[str, list[int]]]:
    """Return the names and shapes in a checkpoint, or in a folder's latest one."""
    with _open(ckpt_dir_or_file) as archive:
        return sorted((name, list(entry.shape)) for name, entry in archive.entries.items())


def load_variable(ckpt_dir_or_file: PathLike, name: str) -> Array:
    """Return one value from a checkpoint, or from a folder's latest one."""
    with _open(ckpt_dir_or_file) as archive:
        name = name if name in archive.entries else name.removesuffix(":0")
        if name not in archive.entries:
            raise blame(archive.subject, NotFoundError(f"it has no {name!r}; see list_variables"))
        return archive.read(name)[()]
