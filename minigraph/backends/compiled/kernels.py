"""Making machine code: from Python with Numba, which keeps it on disk, or from LLVM's language."""

import contextlib
import functools
import hashlib
import importlib.resources
import pickle
import sys

import llvmlite
import numba
import numpy as np
from llvmlite import binding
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


# From a loop in LLVM's language to machine code. Numba would take ten times as long over it.

_FEATURES = binding.get_host_cpu_features()
HAS_FMA = _FEATURES.get("fma", True)  # One instruction for `a * b + c`. Only on x86 is it optional.


class Loop:
    """The function `@loop(first, last, words)` of a text, at an `address` while this is alive."""

    @atomic  # `fork` waits, or the child would find LLVM's lock held forever.
    def __init__(self, text: str) -> None:
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        machine = binding.Target.from_default_triple().create_target_machine(
            binding.get_host_cpu_name(), _FEATURES.flatten(), jit=True
        )
        module, passes = binding.parse_assembly(text), binding.create_new_module_pass_manager()
        passes.add_sroa_pass()  # It moves the running sums into registers.
        passes.run(module, binding.create_pass_builder(machine, binding.PipelineTuningOptions()))
        self._engine = binding.create_mcjit_compiler(module, machine)
        self._engine.finalize_object()
        self.address: int = self._engine.get_function_address("loop")


cached_loop = functools.lru_cache(512)(Loop)


def read_words(types: dict[str, str]) -> str:
    """Return the code that loads a loop's words, under these names and with these types."""
    return "\n".join(
        f"{name}.at = getelementptr i64, ptr %words, i64 {n}\n{name} = load {kind}, ptr {name}.at"
        for n, (name, kind) in enumerate(types.items())
    )


_ADAPTER = """
define i64 @loop(i64 %first, i64 %last, ptr %words) {{
%result = alloca i64
%error = alloca ptr
store i64 0, ptr %result
{words}
%status = call i32 %function(ptr %result, ptr %error, i64 %first, i64 %last, i64 1, {arguments})
%failed = zext i32 %status to i64
%returned = load i64, ptr %result
%jumps = or i64 %failed, %returned
ret i64 %jumps
}}
"""


@functools.cache
def adapter(count: int) -> Loop:
    """Return a loop that calls one of Numba's functions: its first word, on the `count` others.

    Before those come the start, the stop and the step of a range of tasks.
    """
    names = [f"%word{n}" for n in range(count)]
    words = read_words({"%function": "ptr"} | dict.fromkeys(names, "i64"))
    return Loop(_ADAPTER.format(words=words, arguments=", ".join(f"i64 {x}" for x in names)))
