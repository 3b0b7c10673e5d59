"""`RawKernel`: NVIDIA's compiler checks the CUDA source, and g++ builds it to run here."""

import ctypes
import functools
import hashlib
import importlib.metadata
import os
import pathlib
import subprocess
import tempfile

import numpy as np

from cupy import cuda

_SHIM = (pathlib.Path(__file__).parent / "threads.h").read_text()
_CACHE = pathlib.Path(os.environ.get("CUPY_CACHE_DIR") or f"{tempfile.gettempdir()}/cupy-stand-in")


@functools.cache
def _nvrtc():
    files = [str(file.locate()) for file in importlib.metadata.files("nvidia-cuda-nvrtc")]
    ctypes.CDLL(next(file for file in files if "libnvrtc-builtins.so" in file))
    return ctypes.CDLL(next(file for file in files if "libnvrtc.so" in file))


def _compile_for_a_gpu(code, options):
    nvrtc, program, log = _nvrtc(), ctypes.c_void_p(), ctypes.create_string_buffer(1 << 22)
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), code.encode(), b"kernel.cu", 0, None, None)
    flags = [flag.encode() for flag in ("-arch=sm_75", *options)]
    failed = nvrtc.nvrtcCompileProgram(program, len(flags), (ctypes.c_char_p * len(flags))(*flags))
    nvrtc.nvrtcGetProgramLog(program, log)
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    if failed:
        raise RuntimeError(log.value.decode())


@functools.cache
def _build(code, name, options):
    waits = any(word in code for word in ("__syncthreads", "__syncwarp", "__shfl"))
    source = f"#define KERNEL {name}\n#define WAITS {int(waits)}\n" + _SHIM.replace(
        "/* KERNEL */", code
    )
    path = _CACHE / f"{hashlib.sha256(repr((source, options)).encode()).hexdigest()}.so"
    if not path.exists():
        _compile_for_a_gpu(code, options)
        _CACHE.mkdir(exist_ok=True)
        contract = "off" if {"--fmad=false", "-fmad=false"} & set(options) else "fast"
        command = f"g++ -O1 -march=native -ffp-contract={contract} -fno-strict-aliasing -w"
        command += " -shared -fPIC -xc++ -"
        subprocess.run(
            [*command.split(), "-o", f"{path}.{os.getpid()}"], input=source.encode(), check=True
        )
        os.replace(f"{path}.{os.getpid()}", path)
    return ctypes.CDLL(path)


class RawKernel:
    def __init__(self, code, name, options=()):
        if type(options) is not tuple or 'extern "C"' not in code:
            raise TypeError('a kernel is `extern "C"`, and its options are a tuple')
        self.code, self.name, self.options = code, name, options

    def __call__(self, grid, block, args):
        library = _build(self.code, self.name, self.options)
        sizes = (ctypes.c_long * 6)(*(*grid, 1, 1)[:3], *(*block, 1, 1)[:3])
        if min(sizes) < 1 or max(sizes[1:3]) > 65535 or np.prod(sizes[3:]) > 1024 or sizes[5] > 64:
            raise RuntimeError("CUDA_ERROR_INVALID_VALUE: invalid argument")
        arrays = [x._array for x in args if hasattr(x, "_array")]
        if any(isinstance(x, np.ndarray) and x.size != 1 for x in args):
            raise TypeError("You are trying to pass a numpy.ndarray as a kernel parameter")
        # A Python int is a `long long`, and a float a `double`. Of an array, only the address goes.
        values = [np.array(x._array.ctypes.data if hasattr(x, "_array") else x) for x in args]
        widths = (ctypes.c_int * 600)()
        if [x.itemsize for x in values] != widths[: library.widths(widths)]:  # A GPU reads junk.
            raise TypeError(f"the arguments do not have the sizes of {self.name}'s parameters")
        pointers = (ctypes.c_void_p * len(values))(*(x.ctypes.data for x in values))

        def launch(alive=(arrays, values)):
            if library.launch(sizes, pointers):
                raise RuntimeError("some threads wait at a barrier that the others never reach")

        cuda.before_writing(arrays)
        launch()
        cuda.note(launch, [x._memory for x in args if hasattr(x, "_array")])
