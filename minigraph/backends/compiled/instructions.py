"""How LLVM spells each operation of a formula. The machine does it for `LANES` elements at once."""

import struct

import numpy as np

from minigraph.backends.compiled.tile import LANES
from minigraph.backends.formulas.values import BOOL, DOUBLE, FLOAT, INTEGER, Kind, Literal, Value

BYTE = np.dtype(np.uint8)  # How a boolean is kept in memory.
TYPES = {FLOAT: "float", DOUBLE: "double", INTEGER: "i32", BOOL: "i1", BYTE: "i8"}

_ON_FLOATS = {
    "add": "fadd", "subtract": "fsub", "multiply": "fmul", "divide": "fdiv", "negative": "fneg",
    "equal": "fcmp oeq", "not_equal": "fcmp une", "less": "fcmp olt", "less_equal": "fcmp ole",
    "greater": "fcmp ogt", "greater_equal": "fcmp oge",
}  # fmt: skip
_ON_BITS = {"add": "add", "and": "and", "or": "or", "xor": "xor", "left": "shl", "right": "lshr"}
_INTRINSICS = {"absolute": "fabs", "rint": "roundeven"}  # The others have NumPy's names.
_CONVERSIONS = {FLOAT: "fpext", DOUBLE: "fptrunc", INTEGER: "sitofp", BOOL: "zext"}  # By source.


class Code(Value):
    """A value whose operation is LLVM's already. In it, `{0}` is the name of the first operand."""


def vector(dtype: Kind) -> str:
    return f"<{LANES} x {TYPES[dtype]}>"


def constant(x: Literal) -> str:
    bits = struct.pack(">d", np.float32(x.value) if x.dtype == FLOAT else x.value).hex()
    return f"splat ({TYPES[x.dtype]} {f'0x{bits}' if x.dtype.kind == 'f' else int(x.value)})"


def instruction(value: Value, names: list[str]) -> str:
    """Return the code that computes `value` from the vectors with these names."""
    if isinstance(value, Code):
        return value.operation.format(*names)
    operation, result = value.operation, vector(value.dtype)
    if operation == "width":
        return f"uitofp <{LANES} x i64> %counts to {result}"
    typed = ", ".join(f"{vector(x.dtype)} {n}" for x, n in zip(value.operands, names, strict=True))
    given = value.operands[0].dtype
    if operation == "select":
        return f"select {typed}"
    if operation in ("convert", "reinterpret"):
        return f"{_CONVERSIONS[given] if operation == 'convert' else 'bitcast'} {typed} to {result}"
    if word := (_ON_FLOATS if given.kind == "f" else _ON_BITS).get(operation):
        return f"{word} {vector(given)} {', '.join(names)}"
    return f"call {result} @llvm.{_INTRINSICS.get(operation, operation)}({typed})"
