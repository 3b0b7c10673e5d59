"""Writing formulas out as one loop over rows, in LLVM's language.

Each row is passed over once for each *stage*: a softmax takes three, for the maximum, the sum and
the quotients. A pass takes whole vectors while it can, and then one that is partly masked out.
"""

import contextlib
import functools
import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from minigraph.backends.compiled.intrinsics import LANES
from minigraph.backends.compiled.kernels import Loop, cached_loop, read_words
from minigraph.backends.formulas import Formula, values
from minigraph.backends.formulas.values import BOOL, DOUBLE, FLOAT, INTEGER, LONG, Kind, Value

RUN = 1 << 12  # Elements, in a row where nothing broadcasts.
ENDLESS = 1 << 40  # Rows, in a term of a `Place` that never starts again.
LOADABLE = FLOAT, DOUBLE, INTEGER, LONG, BOOL
_BYTE = np.dtype(np.uint8)  # How a boolean is kept in memory.
_TYPES = {FLOAT: "float", DOUBLE: "double", INTEGER: "i32", LONG: "i64", BOOL: "i1", _BYTE: "i8"}

# How LLVM spells each operation of a formula. The machine does it for `LANES` elements at once.
_ON_FLOATS = {
    "add": "fadd", "subtract": "fsub", "multiply": "fmul", "divide": "fdiv", "negative": "fneg",
    "equal": "fcmp oeq", "not_equal": "fcmp une", "less": "fcmp olt", "less_equal": "fcmp ole",
    "greater": "fcmp ogt", "greater_equal": "fcmp oge",
}  # fmt: skip
_ON_BITS = {
    "add": "add", "subtract": "sub", "multiply": "mul", "and": "and", "or": "or", "xor": "xor",
    "left": "shl", "right": "lshr", "equal": "icmp eq", "not_equal": "icmp ne", "less": "icmp slt",
    "less_equal": "icmp sle", "greater": "icmp sgt", "greater_equal": "icmp sge",
}  # fmt: skip
_INTRINSICS = {"absolute": "fabs", "rint": "roundeven"}  # The others have NumPy's names.
_CONVERSIONS = {FLOAT: "fpext", DOUBLE: "fptrunc", BOOL: "zext"}  # By source. Integers: "sitofp".


class Code(Value):
    """A value whose operation is LLVM's already. In it, `{0}` is the name of the first operand."""


def vector(dtype: Kind) -> str:
    return f"<{LANES} x {_TYPES[dtype]}>"


def constant(x: values.Literal) -> str:
    bits = struct.pack(">d", np.float32(x.value) if x.dtype == FLOAT else x.value).hex()
    return f"splat ({_TYPES[x.dtype]} {f'0x{bits}' if x.dtype.kind == 'f' else int(x.value)})"


def instruction(value: Value, names: list[str]) -> str:
    """Return the code that computes `value` from the vectors with these names."""
    if isinstance(value, Code):
        return value.operation.format(*names)
    operation, result = value.operation, vector(value.dtype)
    typed = ", ".join(f"{vector(x.dtype)} {n}" for x, n in zip(value.operands, names, strict=True))
    given = value.operands[0].dtype
    if operation == "select":
        return f"select {typed}"
    if operation in ("convert", "reinterpret"):
        word = _CONVERSIONS.get(given, "sitofp") if operation == "convert" else "bitcast"
        return f"{word} {typed} to {result}"
    if word := (_ON_FLOATS if given.kind == "f" else _ON_BITS).get(operation, ""):
        return f"{word} {vector(given)} {', '.join(names)}"
    return f"call {result} @llvm.{_INTRINSICS.get(operation, operation)}({typed})"


_ALL, _MASK = "splat (i1 true)", vector(BOOL)
_FUNCTION = "define i64 @loop(i64 %first, i64 %last, ptr %words) {{\n{}\nret i64 0\n}}"
# The frame of a `for` loop: over the rows, or over the vectors of one pass. `n` is its counter.
_FOR = """br label %{n}.start
{n}.start:
br label %{n}.test
{n}.test:
%{n} = phi i64 [{first}, %{n}.start], [%{n}.next, %{n}.end]
%{n}.more = icmp slt i64 %{n}, {last}
br i1 %{n}.more, label %{n}.body, label %{n}.done
{n}.body:"""
_END_FOR = """br label %{n}.end
{n}.end:
%{n}.next = add i64 %{n}, {step}
br label %{n}.test
{n}.done:"""


class Place(NamedTuple):
    """Where a row is, in the array that is the loop's argument number `array`."""

    array: int
    wide: bool  # Otherwise it has one number for the whole row.
    # Its own row is the sum of `row // divisor % size * step` over these, or for None, `row`.
    terms: tuple[tuple[int, int, int], ...] | None = None
    start: int = 0  # Rows, to add to that sum.
    indices: int | None = None  # An argument of int64, in which that row is then looked up.
    dtype: Kind = FLOAT  # Of what is loaded.


Places = tuple[Place, ...]
Stores = list[tuple[str, Value]]  # Where a row starts, and what it gets.


class Load(Value):
    def __init__(self, place: Place) -> None:
        super().__init__(place.dtype, "load", wide=place.wide)
        self.place = place


def loop_for(places: Sequence[Place], results: Sequence[Value]) -> Loop:
    """Return a loop that stores the results. A task is a row, and its words `width, size, *arrays`.

    The last row is shorter if `width` does not divide `size`. Nothing checks the arrays.
    """
    return cached_loop(_Writer(list(zip(places, results, strict=True))).function())


@functools.lru_cache(256)
def loop_of(formula: Formula, loads: Places, stores: Places, **options: bool) -> Loop:
    return loop_for(stores, formula(*map(Load, loads), **options))


class _Writer:
    """Collects the `lines` for one row, and the `setup` that comes before the first."""

    def __init__(self, stores: Sequence[tuple[Place, Value]]) -> None:
        self.stores, self.lines, self.setup = stores, list[str](), list[str]()
        self.values = values.in_order(value for _, value in stores)
        self.names: dict[Value, str] = {}  # Those that hold for the whole row.
        self.memory: dict[Value, str] = {}  # A reduction so far, or a row kept for a later stage.
        self.rows: dict[Place, str] = {}

    def add(self, code: str) -> str:
        self.lines.append(f"%v{len(self.lines)} = {code}")
        return f"%v{len(self.lines) - 1}"

    def reserve(self, value: Value, kind: str) -> str:
        self.setup.append(f"%m{len(self.memory)} = alloca {kind}, align 64")
        return self.memory.setdefault(value, f"%m{len(self.memory)}")

    @contextlib.contextmanager
    def repeating(self, first: str, last: str, step: int) -> Iterator[str]:
        """Put the lines that the block adds into a `for` loop, and yield its counter."""
        name = f"for{len(self.lines)}"
        self.lines.append(_FOR.format(n=name, first=first, last=last))
        yield f"%{name}"
        self.lines.append(_END_FOR.format(n=name, step=step))

    def function(self) -> str:
        used = [(x.place, x) for x in self.values if isinstance(x, Load)] + [*self.stores]
        arrays = range(1 + max(max(place.array, place.indices or 0) for place, _ in used))
        words = {"%width": "i64", "%size": "i64"} | {f"%data{n}": "ptr" for n in arrays}
        with self.repeating("%first", "%last", 1) as row:
            left = self.add(f"sub i64 %size, {self.add(f'mul i64 {row}, %width')}")
            self.lines.append(f"%count = call i64 @llvm.smin(i64 %width, i64 {left})")
            self.lines.append(f"%in_vectors = and i64 %count, {-LANES}")
            self.names[values.WIDTH] = self._in_all_lanes("uitofp i64 %count to double", DOUBLE)
            self.rows = {place: self._find_row(row, place, _stored(x)) for place, x in used}
            self._write_row()
        return _FUNCTION.format("\n".join([read_words(words), *self.setup, *self.lines]))

    def _write_row(self) -> None:
        for stage in range(max(value.stage for value in self.values) + 1):
            for value in self.values:
                if value.stage == stage and not value.wide:
                    self._name(value, self.names)
            for place, value in self.stores:
                if value.stage == stage and not place.wide:
                    kind, row = _stored(value), self.rows[place]
                    lanes = self._name(value.to(kind), self.names)
                    first = self.add(f"extractelement {vector(kind)} {lanes}, i32 0")
                    self.lines.append(f"store {_TYPES[kind]} {first}, ptr {row}, align 1")
            self._write_pass(stage)

    def _find_row(self, task: str, place: Place, kind: Kind) -> str:
        row = task if place.terms is None else str(place.start)
        for divisor, size, step in place.terms or ():
            index = self.add(f"urem i64 {self.add(f'udiv i64 {task}, {divisor}')}, {size}")
            row = self.add(f"add i64 {row}, {self.add(f'mul i64 {index}, {step}')}")
        if place.indices is not None:
            index = self.add(f"getelementptr i64, ptr %data{place.indices}, i64 {row}")
            row = self.add(f"load i64, ptr {index}")
        start = self.add(f"mul i64 {row}, %width") if place.wide else row
        return self.add(f"getelementptr {_TYPES[kind]}, ptr %data{place.array}, i64 {start}")

    def _write_pass(self, stage: int) -> None:
        following = [x for x in self.values if x.stage > stage]
        reductions = [x for x in following if type(x) is values.Reduction and x.stage == stage + 1]
        later = {x for y in set(following).difference(reductions) for x in y.operands}
        kept = [x for x in self.values if x in later and x.wide and x.stage == stage and x.operands]
        stores = [(self.rows[p], x) for p, x in self.stores if p.wide and x.stage == stage]
        stores += [(self.reserve(x, f"{_TYPES[_stored(x)]}, i64 %width"), x) for x in kept]
        for x in reductions:
            self._keep(self.reserve(x, vector(x.dtype)), x.start, {})
        if stores or reductions:
            with self.repeating("0", "%in_vectors", LANES) as at:
                self._write_vector(stage, at, _ALL, stores, reductions)
            with self.repeating("%in_vectors", "%count", LANES) as at:  # It has one turn at most.
                mask = self.add(f"call {_MASK} @llvm.get.active.lane.mask(i64 {at}, i64 %count)")
                self._write_vector(stage, at, mask, stores, reductions)

    def _write_vector(
        self, stage: int, at: str, mask: str, stores: Stores, reductions: list[values.Reduction]
    ) -> None:
        self.stage, self.at, self.mask, names = stage, at, mask, dict(self.names)
        for value in self.values:  # In this order, no chain of operands is followed far.
            if value.wide and value.stage == stage and value.operands:
                self._name(value, names)
        for row, value in stores:
            kind, lanes = vector(_stored(value)), self._name(value.to(_stored(value)), names)
            arguments = f"{kind} {lanes}, ptr {self._here(row, value)}, i32 1, {_MASK} {mask}"
            self.lines.append(f"call void @llvm.masked.store.{_suffix(value)}({arguments})")
        for x in reductions:
            names[inside := Code(BOOL, "")] = mask
            term = values.select(inside, x.operands[0], x.start)
            self._keep(self.memory[x], x.combine(self._so_far(x), term), names)

    def _here(self, row: str, value: Value) -> str:
        return self.add(f"getelementptr {_TYPES[_stored(value)]}, ptr {row}, i64 {self.at}")

    def _keep(self, memory: str, value: Value, names: dict[Value, str]) -> None:
        self.lines.append(f"store {vector(value.dtype)} {self._name(value, names)}, ptr {memory}")

    def _so_far(self, x: values.Reduction) -> Value:
        return Code(x.dtype, f"load {vector(x.dtype)}, ptr {self.memory[x]}")

    def _name(self, value: Value, names: dict[Value, str]) -> str:
        """Return the name of the vector that holds `value`, and write its code if need be."""
        if value in names:
            return names[value]
        if isinstance(value, values.Literal):
            name = constant(value)
        elif isinstance(value, values.Reduction):
            name = self._name(_across_lanes(self._so_far(value), value.combine), names)
        elif isinstance(value, Load):
            name = self._load(self.rows[value.place], value)
        elif value in self.memory and value.stage < self.stage:
            name = self._load(self.memory[value], value)
        else:
            operands = [self._name(x, names) for x in value.operands]
            name = self.add(instruction(value, operands))
        names[value] = name
        return name

    def _load(self, row: str, value: Value) -> str:
        kind = _stored(value)
        if value.wide:
            arguments = f"ptr {self._here(row, value)}, i32 1, {_MASK} {self.mask}"
            function = f"{vector(kind)} @llvm.masked.load.{_suffix(value)}"
            lanes = self.add(f"call {function}({arguments}, {vector(kind)} zeroinitializer)")
        else:
            lanes = self._in_all_lanes(f"load {_TYPES[kind]}, ptr {row}, align 1", kind)
        is_byte = value.dtype == BOOL
        return self.add(f"icmp ne {vector(kind)} {lanes}, zeroinitializer") if is_byte else lanes

    def _in_all_lanes(self, code: str, kind: Kind) -> str:
        single = f"<1 x {_TYPES[kind]}>"
        one = self.add(f"bitcast {_TYPES[kind]} {self.add(code)} to {single}")
        pair = f"{single} {one}, {single} poison"
        return self.add(f"shufflevector {pair}, {vector(INTEGER)} zeroinitializer")


def _stored(value: Value) -> Kind:
    return _BYTE if value.dtype == BOOL else value.dtype


def _suffix(value: Value) -> str:
    return f"v{LANES}{'f' if value.dtype.kind == 'f' else 'i'}{8 * value.dtype.itemsize}.p0"


def _across_lanes(x: Value, combine: values.Operation) -> Value:
    """Combine each lane with its neighbor, then each pair with the next, until all are equal."""
    for distance in (2**n for n in range(LANES.bit_length() - 1)):
        order = ", ".join(f"i32 {lane ^ distance}" for lane in range(LANES))
        kind = vector(x.dtype)
        code = f"shufflevector {kind} {{0}}, {kind} poison, {vector(INTEGER)} <{order}>"
        x = combine(x, Code(x.dtype, code, x))
    return x
