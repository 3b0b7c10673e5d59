"""Writing a file so that a crash, or a full disk, leaves the one before it whole."""

import os
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_SUFFIX = ".minigraph-partial"
_ABANDONED_AFTER = 24 * 3600  # Seconds. A younger file may be another process's, still growing.


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Yield a new file, which takes the place of `path` once it is complete and on disk."""
    _delete_abandoned(path.parent)
    partial = path.with_name(f".{uuid.uuid4().hex}{_SUFFIX}")
    try:
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:  # It names no file, or one that the user has never heard of.
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error
    finally:
        partial.unlink(missing_ok=True)
    _sync_folder(path.parent)


def _delete_abandoned(folder: Path) -> None:
    """A process that is killed cannot delete its unfinished file."""
    for partial in folder.glob(f".*{_SUFFIX}"):
        with suppress(OSError):
            if time.time() - partial.stat().st_mtime > _ABANDONED_AFTER:
                partial.unlink()


def _sync_folder(folder: Path) -> None:
    """Put a new name on disk before older files are deleted, where the file system can."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
