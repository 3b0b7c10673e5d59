"""A folder of checkpoints, whose index file says which is the latest.

The index holds names without their folder, so the folder can be moved.
"""

import codecs
import ntpath
import os
from pathlib import Path
from typing import NamedTuple

from minigraph.core.errors import DataLossError, blame
from minigraph.files import replacing
from minigraph.train.checkpoints.archive import PathLike
from minigraph.train.checkpoints.formats import find_file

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
    """TensorFlow lists full paths, which go stale when the folder moves.

    By then the old place may hold another run, so the checkpoint beside the index comes first.
    """
    own_name = ntpath.basename(name)  # `ntpath` splits at slashes, and at Windows' backslashes.
    listed, here = os.path.join(folder, name), os.path.join(folder, own_name)
    listed_file, file_here = find_file(listed), find_file(here)
    if listed_file and file_here:
        is_tensorflows = os.path.isabs(name) and file_here.suffix == ".index"
        return here if is_tensorflows and not file_here.samefile(listed_file) else listed
    return here if file_here else listed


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
