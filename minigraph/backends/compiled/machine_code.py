"""From a loop in LLVM's language to a function that Python can call.

Numba would take ten times as long to compile it, and a call through ctypes takes longer than a
small loop runs. So the loop gets an entry of the kind that Python's own built-in functions have.
"""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

from llvmlite import binding

from minigraph.core.resources import atomic

Loop = Callable[..., None]

_FEATURES = binding.get_host_cpu_features()
HAS_FMA = _FEATURES.get("fma", True)  # One instruction for `a * b + c`. Only on x86 is it optional.

_NUMBERS = 4  # The arguments before the arrays.
_FAST_CALL = 0x80  # The entry gets a pointer to the arguments.
_ENTRY = """
declare i64 @PyLong_AsLongLong(ptr)
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare ptr @PyBool_FromLong(i64)
define ptr @entry(ptr %self, ptr %arguments, i64 %count) {{
{unpack}
%thread = call ptr @PyEval_SaveThread()
call void @loop({arguments})
call void @PyEval_RestoreThread(ptr %thread)
%false = call ptr @PyBool_FromLong(i64 0)
ret ptr %false
}}
"""
_new_function = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, *[ctypes.py_object] * 2)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


class _Definition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("entry", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def _entry(arrays: int) -> str:
    lines, arguments = [], []
    for n in range(_NUMBERS + arrays):
        lines.append(f"%at{n} = getelementptr ptr, ptr %arguments, i64 {n}")
        lines.append(f"%a{n} = load ptr, ptr %at{n}")
        if n < _NUMBERS:
            lines.append(f"%n{n} = call i64 @PyLong_AsLongLong(ptr %a{n})")
        arguments.append(f"i64 %n{n}" if n < _NUMBERS else f"ptr %a{n}")
    return _ENTRY.format(unpack="\n".join(lines), arguments=", ".join(arguments))


@functools.lru_cache(512)
@atomic  # `fork` waits, or the child would find LLVM's lock held forever.
def compile_loop(text: str, arrays: int) -> Loop:
    """Return the function `@loop` of `text`. It lets other threads run, and checks nothing."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_default_triple().create_target_machine(
        binding.get_host_cpu_name(), _FEATURES.flatten(), jit=True
    )
    module = binding.parse_assembly(text + _entry(arrays))
    passes = binding.create_new_module_pass_manager()
    passes.add_sroa_pass()  # It moves the running sums into registers.
    passes.run(module, binding.create_pass_builder(machine, binding.PipelineTuningOptions()))
    engine = binding.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    definition = _Definition(b"loop", engine.get_function_address("entry"), _FAST_CALL)
    definition.engine = engine  # It owns the machine code, and the function keeps both alive.
    signature = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * (_NUMBERS + arrays))
    definition.by_address = signature(engine.get_function_address("loop"))
    return _new_function(ctypes.addressof(definition), definition, __name__)


def for_numba(loop: Any) -> Loop:
    """Return the loop in a form that compiled code can call, with each array's `id`."""
    return loop.__self__.by_address
