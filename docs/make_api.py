"""Write the API reference from the docstrings: `python docs/make_api.py [output]`.

Each public object gets one line, under the task of the module that defines it.
"""

import enum
import functools
import inspect
import pathlib
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import minigraph
from minigraph.core.tensor import Operand

# For each task, the packages and modules that serve it. A module that is not named goes with its
# package, and a package that is not named gets a heading of its own.
_TASKS = {
    "Tensors, dtypes and shapes": "core",
    "Making tensors": "ops.constants",
    "Random numbers": "ops.random",
    "Arithmetic": "ops.arithmetic ops.unary",
    "Comparing and sorting": "ops.logic ops.sorting",
    "Sums and other reductions": "ops.reductions",
    "Reshaping, joining and indexing": "ops.gathering ops.indexing ops.joining ops.shapes",
    "Linear algebra": "ops.contraction ops.linear_algebra ops.matmul",
    "Images": "ops.images",
    "Branches and loops": "ops.control_flow ops.sequences",
    "Other ops": "ops",
    "Modes, graphs and sessions": "backends core.devices core.scopes core.store eager graph "
    "tracing variables.collections",
    "Gradients and transforms": "transforms layers.substitution",
    "Variables": "variables ops.handles",
    "Initializers, regularizers and constraints": "variables.constraints variables.initializers "
    "variables.regularizers",
    "Layers": "layers",
    "Functions for neural networks": "nn layers.lookup ops.activations ops.convolution "
    "ops.normalization ops.pooling",
    "Recurrent nets": "rnn layers.cells layers.recurrent",
    "Slim": "slim compat.slim",
    "Losses and metrics": "losses metrics ops.cross_entropy",
    "Training": "train ops.clipping ops.updates",
    "Saving and exporting": "export train.checkpoints",
    "Data and summaries": "data summary",
    "Parameter servers": "distribute",
    "Debugging and testing": "debug testing",
    "Errors": "errors core.errors",
    "Nested lists and dicts": "nest",
    "Extending": "extend",
}
_TASK_OF = {module: task for task, modules in _TASKS.items() for module in modules.split()}
# Members that have no underscore only because minigraph's other modules use them. The page leaves
# them out, so they are free to change.
INTERNAL = {
    "Tensor": "anchor as_tensor bare static_value",
    "IndexedSlices": "anchor as_tensor spec",
    "TensorShape": "of",
    "Graph": "explain_misuse require_member updates_behind wait_for",
    "Operation": "add_output effects is_stateful",
    "Session": "resources",
    "GradientTape": "is_watching recorded_calls",
    "Variable": "anchor as_tensor cell fitting freeze make_trainable regularization_loss "
    "regularize withdraw",
    "VariableScope": "note_entered qualify reopened stem_of",
    "layers.AveragePooling2D": "pool",
    "layers.MaxPooling2D": "pool",
    "layers.Conv2D": "add_bias add_kernel_and_bias bias_and_activate input_channels",
    "layers.Dense": "add_bias add_kernel_and_bias bias_and_activate",
    "layers.DepthwiseConv2D": "add_depthwise_kernel",
    "layers.LayerNormalization": "standardize",
    "layers.RMSNormalization": "standardize",
    "rnn.BasicRNNCell": "add_affine",
    "rnn.GRUCell": "add_affine",
    "rnn.LSTMCell": "add_affine",
    "data.Dataset": "bookmark resume",
    "data.Iterator": "bookmark resume",
    "distribute.ParameterServers": "exchange resources_for tell",
    "extend.Op": "chooser is_built_in kinds",
    "extend.Plan": "add_step",
    "extend.Step": "verified",
}
_OTHER_NAMESPACES = (
    "data", "debug", "distribute", "export", "extend", "image", "linalg", "math", "random", "slim",
    "summary", "testing",
)  # fmt: skip
_PROPERTIES = (property, functools.cached_property)
_INTRODUCTION = """# API reference

Every public name has one line here, and links to its source. Write `mg.` before it, after
`import minigraph as mg`. `help(mg.name)` gives the whole docstring, with formulas and examples.
[TensorFlow programs](tensorflow-programs.md) has the names that only TensorFlow's scripts need.

`python docs/make_api.py` writes this page from the docstrings.
"""


def namespaces() -> dict[str, ModuleType]:
    """Return the modules that users reach, by the names that they reach them by."""
    found = {"minigraph": minigraph}
    for name in sorted({*minigraph.__all__, *_OTHER_NAMESPACES}):
        if inspect.ismodule(module := getattr(minigraph, name)):
            found[f"minigraph.{name}"] = module
            for inner in getattr(module, "__all__", ()):
                if inspect.ismodule(getattr(module, inner)):
                    found[f"minigraph.{name}.{inner}"] = getattr(module, inner)
    return found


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


def _is_ours(value: Any) -> bool:
    return str(getattr(value, "__module__", "")).startswith("minigraph.")


def _task(path: str, value: Any) -> str:
    """Return the heading for `value`, which users call `mg.<path>`."""
    namespace = path.rpartition(".")[0]
    home = value.__module__.removeprefix("minigraph.") if _is_ours(value) else namespace or "core"
    parts = ["extend"] if namespace == "extend" else home.split(".")  # It gathers from all over.
    enclosing = (".".join(parts[:length]) for length in range(len(parts), 0, -1))
    return next((_TASK_OF[name] for name in enclosing if name in _TASK_OF), parts[0].capitalize())


class _Shown(str):
    def __repr__(self) -> str:
        return str(self)


def _signature(function: Any) -> str:
    """Return the parameters without annotations, `self`, or the addresses in defaults' reprs."""
    if isinstance(function, enum.EnumType):  # Its signature depends on Python's version.
        return ""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return ""
    shown = []
    for parameter in parameters:
        default = parameter.default
        if default is not parameter.empty and " at 0x" in repr(default):
            default = _Shown(getattr(default, "__name__", f"{type(default).__name__}()"))
        if parameter.name != "self":
            shown.append(parameter.replace(annotation=parameter.empty, default=default))
    return str(inspect.Signature(shown))


def _summary(value: Any) -> str:
    """Return the first paragraph of a docstring, or say what kind of constant this is."""
    if inspect.isclass(value) or inspect.isroutine(value) or isinstance(value, _PROPERTIES):
        return " ".join(re.split(r"\n\s*\n", value.__doc__ or "")[0].split())
    if isinstance(value, minigraph.extend.Op):
        return _summary(value.kernel) if inspect.isfunction(value.kernel) else "An op."
    if isinstance(value, minigraph.extend.Kind):
        return f"The kind of input that takes {value.description}."
    if type(value).__module__ in ("types", "typing", "collections.abc"):
        return "A type, for annotations."
    return "A dtype." if isinstance(value, minigraph.DType) else "A constant."


def _members(path: str, cls: type, listed: set[int]) -> Iterator[str]:
    """Yield a line for each method that no listed base has, and one for undocumented members."""
    bases = [base for base in cls.__mro__[1:] if id(base) in listed]
    members = {}
    for base in reversed(cls.__mro__):
        members |= vars(base) if _is_ours(base) else {}
    if issubclass(cls, Operand) and cls is not minigraph.Tensor:
        yield "  - It has the operators and the NumPy-style methods of `Tensor`."
        members = {name: each for name, each in members.items() if name in vars(cls)}
    internal, undocumented = INTERNAL.get(path, "").split(), []
    for name, member in sorted(members.items()):
        if name.startswith("_") or name in internal or any(hasattr(base, name) for base in bases):
            continue
        if inspect.isfunction(member) or isinstance(member, staticmethod | classmethod):
            shown, summary = name + _signature(getattr(cls, name)), _summary(getattr(cls, name))
        elif isinstance(member, _PROPERTIES):
            shown, summary = name, _summary(member)
        elif name.isupper():
            shown, summary = name, ""
        else:
            continue
        if summary:
            yield f"  - `{shown}`: {summary}"
        else:
            undocumented.append(f"`{shown}`")
    if undocumented:
        yield "  - " + ", ".join(undocumented)


def _line(paths: list[str], value: Any) -> str:
    first, *others = paths
    line = f"`{first}`"
    if (inspect.isclass(value) or inspect.isroutine(value)) and _is_ours(value):
        source = pathlib.Path(inspect.getfile(sys.modules[value.__module__]))
        link = source.relative_to(pathlib.Path(minigraph.__file__).parents[1]).as_posix()
        line = f"[{line}](../{link})" + (f"`{call}`" if (call := _signature(value)) else "")
    aliases = "Also " + ", ".join(f"`{path}`" for path in others) + "." if others else ""
    text = " ".join(filter(None, [_summary(value), aliases]))
    return f"- {line}: {text}" if text else f"- {line}"


def _preference(value: Any, path: str) -> tuple[int, bool, bool]:
    """Put short paths first, then those outside the gathering namespaces, then its own name."""
    own = str(getattr(value, "__name__", None) or getattr(value, "name", "")).strip("_")
    return path.count("."), path.startswith(("math.", "slim.")), path.rpartition(".")[2] != own


def _public_objects() -> list[tuple[list[str], Any]]:
    """Return each object with all the paths to it."""
    found: dict[object, tuple[list[str], Any]] = {}
    for title, module in namespaces().items():
        for name in public_names(module):
            value, path = getattr(module, name), f"{title}.{name}".removeprefix("minigraph.")
            found.setdefault(id(value) if _is_ours(value) else path, ([], value))[0].append(path)
    for paths, value in found.values():
        paths.sort(key=functools.partial(_preference, value))
    return sorted(found.values(), key=lambda entry: (entry[0][0].count("."), entry[0][0].lower()))


def reference() -> str:
    """Return the whole page."""
    objects = _public_objects()
    listed = {id(value) for _, value in objects}
    sections: dict[str, list[str]] = defaultdict(list, {task: [] for task in _TASKS})
    for paths, value in objects:
        members = _members(paths[0], value, listed) if inspect.isclass(value) else ()
        sections[_task(paths[0], value)] += [_line(paths, value), *members]
    anchors = {task: task.lower().replace(",", "").replace(" ", "-") for task in sections}
    parts = [_INTRODUCTION, " · ".join(f"[{task}](#{anchors[task]})" for task in sections) + "\n"]
    parts += [f"## {task}\n\n" + "\n".join(lines) + "\n" for task, lines in sections.items()]
    return "\n".join(parts)


if __name__ == "__main__":
    output = sys.argv[1] if len(sys.argv) > 1 else pathlib.Path(__file__).with_name("api.md")
    pathlib.Path(output).write_text(reference(), "utf-8")
