"""Finding a checkpoint, in a folder or by its path, and looking into it."""

import codecs
import errno
import ntpath
import os
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from minigraph.core.context import renewed_lock
from minigraph.core.errors import DataLossError, NotFoundError, blame
from minigraph.core.files import replacing
from minigraph.core.spec import Array
from minigraph.train.checkpoints import archive
from minigraph.train.checkpoints.archive import Archive, Description, PathLike, SavedArrays

TENSORFLOW_ENDING = bytes.fromhex("57fb808b247547db")  # Of its `.index` and one-file checkpoints.
_TENSORFLOW_SUFFIX = re.compile(r"\.(index|meta|data-\d+-of-\d+)$")
_IS_V1 = (
    "it is in TensorFlow's old one-file format, V1, which minigraph does not read; restore it in "
    "TensorFlow 1.x and save it again, which writes .index and .data files"
)
_IS_A_GRAPH = "it is a graph; a SavedModel's checkpoint is `variables/variables`, in that folder"


def find_file(path: PathLike) -> Path | None:
    """Return the file that a checkpoint's path stands for, be it renamed or TensorFlow's."""
    candidates = archive.file_of(path), Path(f"{os.fspath(path)}.index"), Path(path)
    return next((file for file in candidates if file.is_file()), None)


def open_checkpoint(path: PathLike | None) -> SavedArrays:
    """Open a checkpoint of minigraph's or of TensorFlow's."""
    if path is None:
        problem = "the path is None, as latest_checkpoint gives for a folder with no checkpoint"
        raise blame("restore", ValueError(problem))
    subject = f"The checkpoint {(path := os.fspath(path))!r}"
    if (file := find_file(path)) is None:
        problem = f"there is no file {str(archive.file_of(path))!r}, nor {path + '.index'!r}"
        if os.path.isdir(path):
            problem = "it is a folder; pass latest_checkpoint(folder), which is None if it is empty"
        problem = "there is no such file" if _TENSORFLOW_SUFFIX.search(path) else problem
        raise blame(subject, NotFoundError(problem))
    with file.open("rb") as data:
        is_zip = data.read(2) == b"PK"  # Then it is ours, whatever it is called.
        data.seek(max(0, file.stat().st_size - len(TENSORFLOW_ENDING)))
        is_table = data.read() == TENSORFLOW_ENDING
    index = Path(_TENSORFLOW_SUFFIX.sub(".index", str(file)))
    if index.suffix == ".index" and (not is_zip or (index != file and index.is_file())):
        # A leaf that builds on this package, and is imported only when such a file turns up.
        from minigraph.compat.checkpoints.bundle import Bundle

        return Bundle(index)
    if not is_zip and (is_table or file.suffix == ".pb"):
        raise blame(subject, DataLossError(_IS_V1 if is_table else _IS_A_GRAPH))
    return Archive(file)


# A folder of checkpoints, whose index file says which is the latest.
#
# The index holds names without their folder, so the folder can be moved.

_LATEST, _ALL = "model_checkpoint_path", "all_model_checkpoint_paths"  # The index's two fields.
WRITING = renewed_lock()  # Two saves into one folder would each rewrite its index.


class CheckpointState(NamedTuple):
    """The latest checkpoint of a folder, and all of them from the oldest on."""

    model_checkpoint_path: str
    all_model_checkpoint_paths: list[str]


def _quoted(name: str) -> str:
    """Quote a name as TensorFlow's index does: any byte that could confuse is an octal escape."""
    plain = set(range(32, 127)) - set(b'"\\')
    return '"' + "".join(chr(b) if b in plain else f"\\{b:03o}" for b in os.fsencode(name)) + '"'


def _unquoted(text: bytes) -> str:
    if len(text) < 3 or text[0] != text[-1] or text[0] not in b"\"'":
        raise ValueError(f"{text!r} is not a name in quotes")
    return os.fsdecode(text[1:-1].decode("unicode_escape").encode("latin-1"))


def write_checkpoint(
    path: str,
    arrays: Mapping[str, Array],
    description: Description,
    index_name: str | None = "checkpoint",
    stale: Collection[str] = (),
) -> None:
    """Write the file, then list it as the latest, and only then delete the `stale` ones."""
    if os.path.basename(path) in ("", ".", ".."):
        raise blame("save", ValueError(f"{path!r} is a folder; add a name for the file"))
    file, index = archive.file_of(path), Path(path).parent / (index_name or "")
    with WRITING:
        for each, is_ours in ((file, archive.is_archive), (index, _is_index)):
            if each.is_file() and each.stat().st_size and not is_ours(each):
                problem = "A checkpoint would replace another kind of file; choose a new path"
                raise FileExistsError(errno.EEXIST, problem, str(each))
        file.parent.mkdir(parents=True, exist_ok=True)
        archive.write_archive(path, arrays, description)
        if index_name:
            _list_as_latest(index, path, stale)
        for old in map(archive.file_of, stale):
            if old.is_file() and archive.is_archive(old):
                old.unlink()


def absolute(path: str) -> str:
    """Return one spelling for all the paths of a checkpoint, even through linked folders."""
    folder, name = os.path.split(path.removesuffix(".npz"))
    return os.path.join(os.path.realpath(folder), name)


def _is_index(file: Path) -> bool:
    """It may have been cut short, blanked by a crash, or saved as UTF-16 by an editor."""
    with file.open("rb") as data:
        text = data.read(4096).translate(None, b"\0\xfe\xff").strip()
    return _LATEST.encode() in text or _LATEST.encode().startswith(text)


def _list_as_latest(index: Path, path: str, stale: Collection[str]) -> None:
    listed, gone = list[str](), (absolute(path), *stale)
    with suppress(DataLossError):  # The index is about to be replaced anyway.
        _, listed = get_checkpoint_state(index.parent, index.name) or (None, listed)
    older = [each for each in listed if checkpoint_exists(each) and absolute(each) not in gone]
    names = [_quoted(os.path.relpath(each, index.parent)) for each in (*older, path)]
    text = f"{_LATEST}: {names[-1]}\n" + "".join(f"{_ALL}: {name}\n" for name in names)
    if not index.is_file() or index.read_bytes() != text.encode():
        with replacing(index) as file:
            file.write(text.encode())


def _locate(folder: PathLike, name: str) -> str:
    """TensorFlow lists full paths, which go stale when the folder moves.

    By then the old place may hold another run, so the checkpoint beside the index comes first.
    """
    # `ntpath` splits at slashes, and at Windows' backslashes.
    listed, here = os.path.join(folder, name), os.path.join(folder, ntpath.basename(name))
    listed_file, file_here = find_file(listed), find_file(here)
    if listed_file and file_here:
        is_tensorflows = os.path.isabs(name) and file_here.suffix == ".index"
        return here if is_tensorflows and not file_here.samefile(listed_file) else listed
    return here if file_here else listed


def get_checkpoint_state(
    checkpoint_dir: PathLike, latest_filename: str | None = None
) -> CheckpointState | None:
    """Return what the folder's index lists, or None if it has no index."""
    index = Path(checkpoint_dir, latest_filename or "checkpoint")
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
    """Return the path of the last saved checkpoint that a folder still has, or None."""
    latest, listed = get_checkpoint_state(checkpoint_dir, latest_filename) or (None, [])
    return next((x for x in (latest, *reversed(listed)) if x and checkpoint_exists(x)), None)


# Looking into a checkpoint, with no model.


def NewCheckpointReader(filepattern: PathLike) -> SavedArrays:
    """Return a reader of a checkpoint."""
    reader = open_checkpoint(filepattern)
    reader.close()  # Windows can neither replace nor delete an open file.
    return reader


def load_checkpoint(ckpt_dir_or_file: PathLike) -> SavedArrays:
    """Return a reader of a checkpoint, or of a folder's latest one."""
    if not Path(ckpt_dir_or_file).is_dir() or checkpoint_exists(ckpt_dir_or_file):
        return NewCheckpointReader(ckpt_dir_or_file)
    if state := get_checkpoint_state(ckpt_dir_or_file):
        return NewCheckpointReader(state.model_checkpoint_path)
    problem = "it has no checkpoint that a file called `checkpoint` lists; pass one's own path"
    raise blame(f"The folder {os.fspath(ckpt_dir_or_file)!r}", NotFoundError(problem))


def list_variables(ckpt_dir_or_file: PathLike) -> list[tuple[str, list[int]]]:
    """Return the names and shapes in a checkpoint, or in a folder's latest one."""
    return list(load_checkpoint(ckpt_dir_or_file).get_variable_to_shape_map().items())


def load_variable(ckpt_dir_or_file: PathLike, name: str) -> Array:
    """Return one value from a checkpoint, or from a folder's latest one."""
    reader = load_checkpoint(ckpt_dir_or_file)
    return reader.get_tensor(name if reader.has_tensor(name) else name.removesuffix(":0"))
