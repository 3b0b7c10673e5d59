"""Looking into users' functions: which arguments they want, and what else they use."""

import dis
import functools
import inspect
from collections.abc import Callable, Collection
from contextvars import ContextVar
from itertools import pairwise
from types import CellType, CodeType, FunctionType
from typing import Any


def needs_arguments(function: Callable[..., object]) -> bool:
    return any(p.default is p.empty for p in inspect.signature(function).parameters.values())


def takes_keyword(function: Callable[..., object], keyword: str) -> bool:
    code = getattr(function, "__code__", None)
    if code and not hasattr(function, "__wrapped__"):  # Much faster than `signature`.
        names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        return keyword in names or bool(code.co_flags & inspect.CO_VARKEYWORDS)
    parameters = inspect.signature(function).parameters.values()
    return any(p.name == keyword or p.kind is p.VAR_KEYWORD for p in parameters)


def taken_by(function: FunctionType) -> dict[str, object]:
    """Return what a function takes from its closure and, unless it is ours, from its module."""
    is_ours = function.__globals__.get("__name__", "").startswith("minigraph.")
    return {
        name: content_of(holder) if isinstance(holder, CellType) else holder.get(name)
        for name, holder in outer_variables(function).items()
        if isinstance(holder, CellType) or not is_ours
    }


def outer_variables(
    function: FunctionType, skipped: Collection[int] = ()
) -> dict[str, CellType | dict[str, Any]]:
    """Return the outer variables that a function reads, each with its cell or its globals."""
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    return {
        each.argval: cells.get(each.argval, function.__globals__)
        for code in codes_in(function.__code__, skipped)
        for each in _instructions(code)
        if each.opname == "LOAD_GLOBAL" or (each.opname == "LOAD_DEREF" and each.argval in cells)
    }


def content_of(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:  # The variable has no value yet.
        return None


def codes_in(code: CodeType, skipped: Collection[int] = ()) -> list[CodeType]:
    """Return a function's code and that of the functions inside it, unless its id is `skipped`."""
    inner = [x for x in code.co_consts if isinstance(x, CodeType) and id(x) not in skipped]
    return [code, *[each for x in inner for each in codes_in(x, skipped)]]


@functools.lru_cache(1024)
def _instructions(code: CodeType) -> list[dis.Instruction]:
    idle = "EXTENDED_ARG", "PRECALL", "PUSH_NULL"
    return [each for each in dis.get_instructions(code) if each.opname not in idle]


@functools.lru_cache(1024)
def chains_in(code: CodeType) -> list[list[str]]:
    """Return each use of a variable, with the steps that are taken from it straight away.

    `len(self.data["x"])` gives `["len"]` and `["self", "data", "[x]", "len()"]`. Steps from any
    other expression start with an empty name.
    """
    chains: list[list[str]] = [[""], [""]]
    for each, following in pairwise(_instructions(code)):
        kind, value, caller = each.opname, each.argval, chains[-2]
        is_text = kind == "LOAD_CONST" and isinstance(value, str)
        is_complete = following.opname in ("LOAD_CONST", "CALL")  # No other text is added to it.
        if kind.startswith(("LOAD_FAST", "LOAD_GLOBAL", "LOAD_DEREF", "STORE_FAST_LOAD")):
            chains += [[name] for name in (value if isinstance(value, tuple) else [value])]
        elif kind in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR"):
            chains[-1].append(value)
        elif is_text and following.opname.endswith("_SUBSCR"):
            chains[-1].append(f"[{value}]")
        elif is_text and caller in (["getattr"], ["hasattr"]) and is_complete:
            chains[-2:] = [[*chains[-1], value], [""]]
        elif kind == "CALL" and (value == 0 or (value == 1 and caller == ["len"])):
            chains[-1:] = [[*chains[-1], "len()" if value else "()"], [""]]
        elif not (kind == "BINARY_SUBSCR" and chains[-1][-1].startswith("[")):
            chains.append([""])
    return [chain for chain in chains if chain != [""]]


# Python values that a trace has taken for granted, such as whether a layer is trainable.
#
# Code that decides by such a value asks for it through `assume`. A `function` then uses the trace
# only for as long as the value stays the same.

Assumptions = dict[tuple[int, str], tuple[object, str, object]]  # An owner, an attribute, a value.
assumed: ContextVar[Assumptions | None] = ContextVar("assumptions", default=None)


def assume(owner: object, attribute: str) -> Any:
    """Return `getattr(owner, attribute)`, and note it for the trace that is being made."""
    value = getattr(owner, attribute)
    if (noted := assumed.get()) is not None:
        seen = value.copy() if isinstance(value, list) else value
        noted.setdefault((id(owner), attribute), (owner, attribute, seen))
    return value
