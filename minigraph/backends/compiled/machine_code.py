"""From a loop in LLVM's language to machine code. Numba would take ten times as long over it."""

import functools

from llvmlite import binding

from minigraph.core.resources import atomic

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

    @staticmethod
    @functools.lru_cache(512)
    def of(text: str) -> "Loop":
        return Loop(text)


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
%status = call i32 %function(ptr %result, ptr %error, i64 %first, i64 %last, {arguments})
%failed = zext i32 %status to i64
%returned = load i64, ptr %result
%jumps = or i64 %failed, %returned
ret i64 %jumps
}}
"""


@functools.cache
def adapter(count: int) -> Loop:
    """Return a loop that calls one of Numba's functions: its first word, on the `count` others."""
    names = [f"%word{n}" for n in range(count)]
    words = read_words({"%function": "ptr"} | dict.fromkeys(names, "i64"))
    return Loop(_ADAPTER.format(words=words, arguments=", ".join(f"i64 {x}" for x in names)))
