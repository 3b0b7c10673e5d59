"""Looking into a checkpoint, with no model."""

import os
from pathlib import Path

from minigraph.core.dtypes import DType
from minigraph.core.errors import NotFoundError, blame
from minigraph.core.spec import Array
from minigraph.train.checkpoints.archive import PathLike
from minigraph.train.checkpoints.contents import Checkpoint
from minigraph.train.checkpoints.folder import checkpoint_exists, get_checkpoint_state
from minigraph.train.checkpoints.formats import open_checkpoint


class CheckpointReader:
    """The arrays of a checkpoint, by name. Each is read when it is asked for."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint, self._entries = checkpoint, dict(sorted(checkpoint.entries.items()))

    def get_variable_to_shape_map(self) -> dict[str, list[int]]:
        """Return the shape of each array."""
        return {name: list(entry.shape) for name, entry in self._entries.items()}

    def get_variable_to_dtype_map(self) -> dict[str, DType]:
        """Return the dtype of each array."""
        return {name: entry.dtype for name, entry in self._entries.items()}

    def has_tensor(self, tensor_str: str | bytes) -> bool:
        """Tell whether there is an array of this name."""
        return _as_text(tensor_str) in self._entries

    def get_tensor(self, tensor_str: str | bytes) -> Array:
        """Return one array."""
        name = _as_text(tensor_str)
        if name not in self._entries:
            problem = f"it has no {name!r}; see list_variables"
            raise blame(self._checkpoint.subject, NotFoundError(problem))
        return self._checkpoint.read(name)[()]

    def debug_string(self) -> bytes:
        """Return a line for each array, with its name, dtype and shape."""
        spellings = {"float16": "half", "float32": "float", "float64": "double"}
        return "".join(
            f"{name} (DT_{spellings.get(dtype.name, dtype.name).upper()}) "
            f"[{','.join(map(str, shape))}]\n"
            for name, (dtype, shape) in self._entries.items()
        ).encode()


def _as_text(name: str | bytes) -> str:
    return name.decode() if isinstance(name, bytes) else name


def open_file_or_latest(path: PathLike) -> Checkpoint:
    """Open a checkpoint, or a folder's latest one."""
    if not Path(path).is_dir() or checkpoint_exists(path):
        return open_checkpoint(path)
    if state := get_checkpoint_state(path):
        return open_checkpoint(state.model_checkpoint_path)
    problem = "it has no checkpoint that a file called `checkpoint` lists; pass one's own path"
    raise blame(f"The folder {os.fspath(path)!r}", NotFoundError(problem))


def load_checkpoint(ckpt_dir_or_file: PathLike) -> CheckpointReader:
    """Return a reader of a checkpoint, or of a folder's latest one."""
    return CheckpointReader(open_file_or_latest(ckpt_dir_or_file))


def NewCheckpointReader(filepattern: PathLike) -> CheckpointReader:
    """Return a reader of a checkpoint."""
    return CheckpointReader(open_checkpoint(filepattern))


def list_variables(ckpt_dir_or_file: PathLike) -> list[tuple[str, list[int]]]:
    """Return the names and shapes in a checkpoint, or in a folder's latest one."""
    with open_file_or_latest(ckpt_dir_or_file) as checkpoint:
        return list(CheckpointReader(checkpoint).get_variable_to_shape_map().items())


def load_variable(ckpt_dir_or_file: PathLike, name: str) -> Array:
    """Return one value from a checkpoint, or from a folder's latest one."""
    with open_file_or_latest(ckpt_dir_or_file) as checkpoint:
        name = name if name in checkpoint.entries else name.removesuffix(":0")
        return CheckpointReader(checkpoint).get_tensor(name)
