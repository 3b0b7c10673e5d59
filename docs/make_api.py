"""Write the API reference from the docstrings: `python docs/make_api.py [output]`."""

import importlib
import inspect
import pathlib
import pkgutil
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import minigraph

# What these hold for users, `minigraph` gathers; or they are only other spellings of it.
_NOT_LISTED = {
    "__main__", "advice", "hints",
    "annotations", "array_methods", "assumptions", "autodiff", "backends", "batching",
    "callbacks", "compat", "context", "contrib", "control_flow", "core", "diagnostics", "eager",
    "extras", "files", "fusion", "graph", "graph_def", "listening", "locks", "modes", "names",
    "ops", "passes", "tracebacks", "tracing", "transforms", "variables",
}  # fmt: skip
_INTRODUCTION = """# API reference

`python docs/make_api.py` writes this page from the docstrings. The examples in the other pages
begin with `import minigraph as mg`.
"""


def namespaces() -> dict[str, ModuleType]:
    """Return the modules that users reach, by the names that they reach them by."""
    modules = {name: value for name, value in vars(minigraph).items() if inspect.ismodule(value)}
    for _, name, _ in pkgutil.iter_modules(minigraph.__path__):
        if name not in _NOT_LISTED:
            modules[name] = importlib.import_module(f"minigraph.{name}")
    return {"minigraph": minigraph} | {
        f"minigraph.{name}": module
        for name, module in sorted(modules.items())
        if name not in _NOT_LISTED and not name.startswith("_")
    }


def public_names(module: ModuleType) -> list[str]:
    """A module offers its `__all__`, or else what it defines."""
    if hasattr(module, "__all__"):
        names = [name for name in module.__all__ if not inspect.ismodule(getattr(module, name))]
        return sorted(names, key=str.lower)
    homes = {
        name: getattr(value, "__module__", None) or module.__name__
        for name, value in vars(module).items()
        if not name.startswith("_") and not inspect.ismodule(value)
    }
    return sorted((name for name, home in homes.items() if home == module.__name__), key=str.lower)


class _Shown(str):
    def __repr__(self) -> str:
        return str(self)


def _signature(function: Any) -> str:
    """Return the parameters without annotations, `self`, or the addresses in defaults' reprs."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return "(...)"
    shown = []
    for parameter in parameters:
        default = parameter.default
        if default is not parameter.empty and " at 0x" in repr(default):
            default = _Shown(getattr(default, "__name__", f"{type(default).__name__}()"))
        if parameter.name != "self":
            shown.append(parameter.replace(annotation=parameter.empty, default=default))
    return str(inspect.Signature(shown))


def _members(cls: type) -> Iterator[str]:
    """List a class's own methods and properties, and those of bases that have no entry."""
    listed = [getattr(m, name) for m in _NAMESPACES.values() for name in public_names(m)]
    for name, member in inspect.getmembers_static(cls):
        owner = next((base for base in cls.__mro__ if name in vars(base)), object)
        bases = [base for base in cls.__mro__[1:] if any(base is each for each in listed)]
        inherited = any(issubclass(base, owner) for base in bases)
        if name.startswith("_") or inherited or not owner.__module__.startswith("minigraph"):
            continue
        if isinstance(member, property) or inspect.isroutine(member):
            call = "" if isinstance(member, property) else _signature(getattr(cls, name))
            first = " ".join((inspect.getdoc(member) or "").split("\n\n")[0].split())
            yield f"- `{name}{call}`" + (f": {first}" if first else "")


def _entry(name: str, value: Any) -> str:
    if inspect.isclass(value) or inspect.isroutine(value):
        parts = [f"`{name}{_signature(value)}`", inspect.cleandoc(value.__doc__ or "")]
        parts += ["\n".join(_members(value))] if inspect.isclass(value) else []
    elif hasattr(value, "kernel"):
        parts = ["An op.", inspect.getdoc(value.kernel) if inspect.isfunction(value.kernel) else ""]
    elif hasattr(value, "accepts"):
        parts = [f"The kind of input that takes {value.description}."]
    elif type(value).__module__ in ("types", "typing", "collections.abc"):
        parts = ["A type, for annotations."]
    else:
        parts = [f"A constant of the type `{type(value).__name__}`."]
    return "\n\n".join([f"### `{name}`", *filter(None, parts)])


def reference() -> str:
    """Return the whole page."""
    contents = ", ".join(f"[`{name}`](#{name.replace('.', '')})" for name in _NAMESPACES)
    parts = [_INTRODUCTION + "\n" + contents]
    for title, module in _NAMESPACES.items():
        parts += [f"## `{title}`", (inspect.getdoc(module) or "").split("\n\n")[0]]
        parts += [_entry(name, getattr(module, name)) for name in public_names(module)]
    return "\n\n".join(parts) + "\n"


_NAMESPACES = namespaces()

if __name__ == "__main__":
    output = sys.argv[1] if len(sys.argv) > 1 else pathlib.Path(__file__).with_name("api.md")
    pathlib.Path(output).write_text(reference(), "utf-8")
