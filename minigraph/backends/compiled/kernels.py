"""What all compiled kernels share: how they are compiled, and how they are registered."""

import contextlib
import hashlib
import importlib.resources
import pickle
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import llvmlite
import numba
import numpy as np
from numba.core.caching import FunctionCache, IndexDataCacheFile

from minigraph.core import dtypes
from minigraph.core.op import Kernel
from minigraph.core.resources import atomic
from minigraph.core.spec import Array
from minigraph.core.tensor import registry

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
        if name.isupper() and isinstance(value, (int, float, np.number))
    )


class _Cache(FunctionCache):
    """Each key has files of its own. Numba would reuse a file's name for other code, and list it
    before writing it, so Ctrl-C or a second process could leave the wrong code under a key.
    """

    def _choose_files(self, signature: Any, codegen: Any) -> None:
        settings = [getattr(numba.config, name, None) for name in _SETTINGS]
        key = _digest(_ORIGIN, _constants(), settings, self._index_key(signature, codegen))
        name, stamp = f"{self._impl.filename_base}-{key}", self._impl.locator.get_source_stamp()
        self._cache_file = IndexDataCacheFile(self.cache_path, name, stamp)

    def load_overload(self, signature: Any, context: Any) -> Any:
        with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError):
            self._choose_files(signature, context.codegen())
            return super().load_overload(signature, context)

    def save_overload(self, signature: Any, result: Any) -> None:
        with contextlib.suppress(OSError):  # The disk may be full, or no longer writable.
            self._choose_files(signature, result.codegen)
            self._impl.locator.ensure_cache_path()
            self.flush()  # In case the files were damaged.
            super().save_overload(signature, result)


def keep_on_disk(dispatcher: Any) -> None:
    """Give a Numba function a cache, if there is anywhere to write one."""
    with contextlib.suppress(RuntimeError, OSError):
        dispatcher._cache = _Cache(dispatcher.py_func)


# What all compiled kernels share: how they are compiled, and how they are registered.

Function = TypeVar("Function", bound=Callable[..., Any])

FLOAT32 = np.dtype(np.float32)
BLOCK = 1 << 15  # The elements in one task of a loop over memory. They fit in a core's cache.


def compiled(function: Function) -> Function:
    """Compile on first use, keep the result on disk, and run without Python's lock."""
    dispatcher = numba.njit(nogil=True, error_model="numpy")(function)
    if not numba.config.DISABLE_JIT:
        keep_on_disk(dispatcher)
        # `fork` waits for the variables' lock. A child would find Numba's own lock held forever.
        dispatcher.compile = atomic(dispatcher.compile)
    return dispatcher


def replaces(*op_names: str) -> Callable[[Function], Function]:
    """Register `choose(*specs, **attributes)` for float32 inputs that are not empty.

    Compiled code checks no bounds. So `choose` returns None, which leaves the work to NumPy, unless
    the shapes fit each other. It may rely on what the op's rule has checked, and on nothing else.
    """

    def register(choose: Function) -> Function:
        def for_float32(first: Any, *specs: Any, **attributes: Any) -> Kernel | None:
            empty = any(0 in spec.shape for spec in (first, *specs))
            if first.dtype.base_dtype is not dtypes.float32 or empty or not first.shape:
                return None
            return choose(first, *specs, **attributes)

        for name in op_names:
            registry[name].kernel_for("numba")(for_float32)
        return choose

    return register


def numpy_kernel(op_name: str) -> Kernel:
    """Return an op's own kernel, for the rare values that a compiled one would get wrong."""
    return registry[op_name].kernel


@compiled
def all_finite(x: Array) -> bool:
    finite = True
    for element in x.ravel():
        finite &= np.isfinite(element)
    return finite


def count_tasks(size: int, each: int = BLOCK) -> int:
    return -(-size // each)
