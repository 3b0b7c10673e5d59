"""A folder of checkpoints, whose index file says which is the latest.

The index holds names without their folder, so the folder can be moved.
"""

import json
import os
from pathlib import Path
from typing import NamedTuple

from minigraph.core.errors import DataLossError, NotFoundError, blame
from minigraph.core.spec import Array
from minigraph.train.checkpoints.archive import Archive, PathLike, file_of
from minigraph.train.checkpoints.files import replacing


class CheckpointState(NamedTuple):
    """The latest checkpoint of a folder, and all of them from the oldest on."""

    model_checkpoint_path: str
    all_model_checkpoint_paths: list[str]


def _index_of(folder: PathLike, latest_filename: str | None) -> Path:
    return Path(folder, latest_filename or "checkpoint")


def write_index(folder: PathLike, names: list[str], latest_filename: str | None) -> None:
    fields = [("model_checkpoint_path", names[-1])]
    fields += [("all_model_checkpoint_paths", name) for name in names]
    with replacing(_index_of(folder, latest_filename)) as file:
        file.write("".join(f"{key}: {json.dumps(name)}\n" for key, name in fields).encode())


def get_checkpoint_state(
    checkpoint_dir: PathLike, latest_filename: str | None = None
) -> CheckpointState | None:
    """Return what the folder's index lists, or None if it has no index."""
    index = _index_of(checkpoint_dir, latest_filename)
    if not index.is_file():
        return None
    paths: dict[str, list[str]] = {"model_checkpoint_path": [], "all_model_checkpoint_paths": []}
    try:
        for line in index.read_text(encoding="utf-8-sig").splitlines():
            key, _, name = map(str.strip, line.partition(":"))
            if key in paths:
                paths[key].append(os.path.join(checkpoint_dir, json.loads(name)))
        return CheckpointState(
            paths["model_checkpoint_path"][0], paths["all_model_checkpoint_paths"]
        )
    except (ValueError, TypeError, IndexError) as error:
        problem = "it is damaged; restore a checkpoint by its own path, and delete this file"
        raise blame(f"The index {str(index)!r}", DataLossError(problem)) from error


def checkpoint_exists(checkpoint_prefix: PathLike) -> bool:
    """Tell whether there is a checkpoint at this path, even one of TensorFlow's."""
    return file_of(checkpoint_prefix).is_file() or Path(f"{checkpoint_prefix}.index").is_file()


def latest_checkpoint(checkpoint_dir: PathLike, latest_filename: str | None = None) -> str | None:
    """Return the path of the checkpoint that was saved last in a folder, or None."""
    state = get_checkpoint_state(checkpoint_dir, latest_filename)
    return (
        state.model_checkpoint_path
        if state and checkpoint_exists(state.model_checkpoint_path)
        else None
    )


def _open(path: PathLike) -> Archive:
    return Archive(
        (Path(path).is_dir() and not checkpoint_exists(path) and latest_checkpoint(path)) or path
    )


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
