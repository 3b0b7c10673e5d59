"""Compiling Python with Numba, and keeping the result on disk."""

import contextlib
import hashlib
import importlib.resources
import pickle
import sys

import llvmlite
import numba
import numpy as np
from numba.core.base import BaseContext
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.codegen import Codegen
from numba.core.compiler import CompileResult
from numba.core.typing import Signature

from minigraph.core.op import Function
from minigraph.core.resources import atomic


def compiled(function: Function) -> Function:
    """Compile on first use, keep the result on disk, and run without Python's lock."""
    dispatcher = numba.njit(nogil=True, error_model="numpy")(function)
    with contextlib.suppress(RuntimeError, OSError):  # There may be nowhere to write.
        dispatcher._cache = _Cache(function)
    # `fork` waits for the variables' lock. A child would find Numba's own lock held forever.
    dispatcher.compile = atomic(dispatcher.compile)
    return dispatcher


# Keeping compiled kernels on disk, under names that tell all that they were compiled from.
#
# Numba's own key covers the processor and the file of the function itself. But the machine code
# also holds the functions that it calls and the constants that it reads, from whatever file.

_PACKAGE = "minigraph.backends.compiled"  # Cached code uses nothing of ours from outside it.
_SETTINGS = ("OPT", "BOUNDSCHECK", "LOOP_VECTORIZE", "SLP_VECTORIZE", "USING_SVML")


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def _origin() -> str:
    """Return a digest of the kernels' source, and of the versions of what compiles it."""
    files = importlib.resources.files(_PACKAGE).iterdir()
    sources = sorted((file.name, file.read_bytes()) for file in files if file.name.endswith(".py"))
    return _digest(sources, sys.version, np.__version__, numba.__version__, llvmlite.__version__)


_ORIGIN = _origin()  # Taken on import: a later edit does not change what this process compiles.


def _constants() -> list[tuple[str, str, object]]:
    """The source does not determine them all: the width of a vector depends on the processor."""
    return sorted(
        (module_name, name, value)
        for module_name, module in sys.modules.copy().items()
        if module_name.startswith(_PACKAGE)
        for name, value in vars(module).items()
        if name.isupper() and name != "_ORIGIN" and isinstance(value, (int, float, str, np.number))
    )


class _Cache(FunctionCache):
    """Each key has files of its own. Numba would reuse a file's name for other code, and list it
    before writing it, so Ctrl-C or a second process could leave the wrong code under a key.
    """

    def _choose_files(self, signature: Signature, codegen: Codegen) -> None:
        settings = [getattr(numba.config, name, None) for name in _SETTINGS]
        key = _digest(_ORIGIN, _constants(), settings, self._index_key(signature, codegen))
        name, stamp = f"{self._impl.filename_base}-{key}", self._impl.locator.get_source_stamp()
        self._cache_file = IndexDataCacheFile(self.cache_path, name, stamp)

    def load_overload(self, signature: Signature, context: BaseContext) -> CompileResult:
        with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError):
            self._choose_files(signature, context.codegen())
            return super().load_overload(signature, context)

    def save_overload(self, signature: Signature, result: CompileResult) -> None:
        with contextlib.suppress(OSError):  # The disk may be full, or no longer writable.
            self._choose_files(signature, result.codegen)
            self._impl.locator.ensure_cache_path()
            self.flush()  # In case the files were damaged.
            super().save_overload(signature, result)
