"""Writing a file so that a crash, or a full disk, leaves the one before it whole."""

import errno
import os
import sys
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
    """Yield a new file, which takes the place of `path` once it is complete and on disk.

    As with `open`, a symbolic link is followed, and the same people may use the file as before.
    """
    target = Path(os.path.realpath(path))
    _delete_abandoned(target.parent)
    partial = target.with_name(f".{uuid.uuid4().hex}{_SUFFIX}")
    try:
        if target.exists() and not (target.is_file() or target.is_dir()):  # Such as /dev/null.
            raise OSError(errno.EINVAL, "Not a regular file")
        with partial.open("xb") as file:
            _copy_permissions(target, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:  # It names no file, or one that the user has never heard of.
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error
    finally:
        partial.unlink(missing_ok=True)
    _sync_folder(target.parent)


def _copy_permissions(source: Path, target: Path) -> None:
    with suppress(OSError):  # There may be no old file, or a file system without permissions.
        old = source.stat()
        if sys.platform != "win32":
            target.chmod(old.st_mode)
            os.chown(target, -1, old.st_gid)
            os.chown(target, old.st_uid, -1)  # Only root may do this.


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
