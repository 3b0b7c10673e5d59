"""`tf.gfile`: local files and folders, with TensorFlow's names and errors."""

import contextlib
import errno
import glob
import os
import re
import shutil
import weakref
from collections.abc import Iterable, Iterator
from typing import IO, NamedTuple

from minigraph.core import errors

Path = str | bytes | os.PathLike[str]


# Each error is also Python's own, so that either `except` catches it.


class NotFoundError(errors.NotFoundError, FileNotFoundError):
    """A file or folder does not exist."""


class AlreadyExistsError(errors.OpError, FileExistsError):
    """A file or folder is in the way."""


class PermissionDeniedError(errors.OpError, PermissionError):
    """A file may not be read, or may not be written."""


class FailedPreconditionError(errors.FailedPreconditionError, OSError):
    """The file system refused for another reason, as when a file is taken for a folder."""


_ERRORS: dict[type, type[OSError]] = {
    FileNotFoundError: NotFoundError,
    FileExistsError: AlreadyExistsError,
    PermissionError: PermissionDeniedError,
}


@contextlib.contextmanager
def _tensorflows_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        ours = _ERRORS.get(type(error), FailedPreconditionError)(str(error))
        if error.errno:
            ours.errno, ours.strerror, ours.filename = error.errno, error.strerror, error.filename
        raise ours from None


def _local(path: Path) -> str:
    path = os.fsdecode(path)
    if re.match(r"(gs|s3|hdfs)://", path):
        problem = f"reaches only local files; copy {path!r} to this machine first"
        raise errors.blame("gfile", NotImplementedError(problem))
    return path


def Exists(filename: Path) -> bool:
    return os.path.exists(_local(filename))


def IsDirectory(dirname: Path) -> bool:
    return os.path.isdir(_local(dirname))


def Glob(filename: Path | Iterable[Path]) -> list[str]:
    """Return the paths that match a pattern, or any of several. `*` matches a leading dot too."""
    patterns = [filename] if isinstance(filename, (str, bytes, os.PathLike)) else filename
    return [path for each in patterns for path in glob.glob(_local(each), include_hidden=True)]


def Walk(top: Path, in_order: bool = True) -> Iterator[tuple[str, list[str], list[str]]]:
    return os.walk(_local(top), in_order, followlinks=True)


@_tensorflows_errors()
def ListDirectory(dirname: Path) -> list[str]:
    if not IsDirectory(dirname):
        raise FileNotFoundError(errno.ENOENT, "No such folder", _local(dirname))
    return os.listdir(_local(dirname))


@_tensorflows_errors()
def MakeDirs(dirname: Path) -> None:
    """Make a folder and its parents, unless they exist. The empty path is the current folder."""
    os.makedirs(_local(dirname) or ".", exist_ok=True)


@_tensorflows_errors()
def MkDir(dirname: Path) -> None:
    if not IsDirectory(dirname or "."):
        os.mkdir(dirname)


@_tensorflows_errors()
def Remove(filename: Path) -> None:
    os.remove(_local(filename))


@_tensorflows_errors()
def DeleteRecursively(dirname: Path) -> None:
    shutil.rmtree(_local(dirname))


def _free(path: Path, overwrite: bool) -> str:
    if Exists(path) and not overwrite:
        raise FileExistsError(errno.EEXIST, "It exists, and `overwrite` is False", _local(path))
    return _local(path)


@_tensorflows_errors()
def Copy(oldpath: Path, newpath: Path, overwrite: bool = False) -> None:
    shutil.copyfile(_local(oldpath), _free(newpath, overwrite))


@_tensorflows_errors()
def Rename(oldname: Path, newname: Path, overwrite: bool = False) -> None:
    os.replace(_local(oldname), _free(newname, overwrite))


class FileStatistics(NamedTuple):
    length: int
    mtime_nsec: int
    is_directory: bool


@_tensorflows_errors()
def Stat(filename: Path) -> FileStatistics:
    status = os.stat(_local(filename))
    return FileStatistics(status.st_size, status.st_mtime_ns, IsDirectory(filename))


class GFile(Iterator[str | bytes], contextlib.AbstractContextManager["GFile"]):
    """A file that is opened when it is first used.

    It takes text or bytes in any mode, and gives bytes only if the mode has a `b`. Text is UTF-8,
    and sizes and positions count bytes.
    """

    def __init__(self, name: Path, mode: str = "r") -> None:
        if mode.replace("b", "") not in ("r", "w", "a", "r+", "w+", "a+"):
            problem = f"the mode must be r, w, a, r+, w+ or a+, with or without b, not {mode!r}"
            raise errors.blame("GFile", errors.InvalidArgumentError(problem))
        self.name, self.mode = _local(name), mode
        self._file: IO[bytes] | None = None

    def _opened(self, purpose: str = "", modes: str = "rwa") -> IO[bytes]:
        if not set(modes + "+").intersection(self.mode):
            raise PermissionDeniedError(f"{self.name!r} is not open for {purpose}")
        if self._file is None:
            with _tensorflows_errors():
                self._file = open(self.name, self.mode.replace("b", "") + "b")  # noqa: SIM115
            weakref.finalize(self, self._file.close)  # Programs write `GFile(path).read()`.
        return self._file

    def read(self, n: int = -1) -> str | bytes:
        content = self._opened("reading", "r").read(n)
        return content if "b" in self.mode else content.decode()

    def readline(self) -> str | bytes:
        """Return the next line. As text it has no carriage returns."""
        line = self._opened("reading", "r").readline()
        return line if "b" in self.mode else line.replace(b"\r", b"").decode()

    def readlines(self) -> list[str | bytes]:
        return list(self)

    def write(self, file_content: str | bytes | memoryview) -> None:
        content = file_content.encode() if isinstance(file_content, str) else file_content
        self._opened("writing", "wa").write(content)

    def size(self) -> int:
        self.flush()
        return Stat(self.name).length

    def seek(self, offset: int, whence: int = 0) -> int:
        return self._opened().seek(offset, whence)

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._opened().tell()

    def flush(self) -> None:
        if self._file and not self._file.closed:
            self._file.flush()

    def close(self) -> None:
        if self._file:
            self._file.close()

    def __next__(self) -> str | bytes:
        if line := self.readline():
            return line
        raise StopIteration

    def __exit__(self, *exception: object) -> None:
        self.close()


# The contents of `tf.io.gfile`, whose functions and arguments have other names.
IO_NAMES = {
    "GFile": GFile,
    "copy": lambda src, dst, overwrite=False: Copy(src, dst, overwrite),
    "exists": lambda path: Exists(path),
    "glob": lambda pattern: Glob(pattern),
    "isdir": lambda path: IsDirectory(path),
    "listdir": lambda path: ListDirectory(path),
    "makedirs": lambda path: MakeDirs(path),
    "mkdir": lambda path: MkDir(path),
    "remove": lambda path: Remove(path),
    "rename": lambda src, dst, overwrite=False: Rename(src, dst, overwrite),
    "rmtree": lambda path: DeleteRecursively(path),
    "stat": lambda path: Stat(path),
    "walk": lambda top, topdown=True: Walk(top, topdown),
}
