"""List the public names and their parameters.

At a release, `python -m tests.released.listing > tests/released/<version>.tsv` pins them.
"""

import importlib
import inspect

from docs import make_api
from minigraph import contrib
from minigraph.compat.modules import MODULES


def parameters_of(value):
    """Describe each parameter. `/name` is only positional, and `:name` only a keyword."""
    if not (inspect.isclass(value) or inspect.isroutine(value)):
        return None
    if not (getattr(value, "__module__", None) or "").startswith("minigraph"):
        return None
    try:
        parameters = inspect.signature(value).parameters.values()
    except (TypeError, ValueError):
        return None
    return [_describe(parameter) for parameter in parameters]


def _describe(parameter):
    marks = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}
    marks |= {parameter.POSITIONAL_ONLY: "/", parameter.KEYWORD_ONLY: ":"}
    text = marks.get(parameter.kind, "") + parameter.name
    if parameter.default is parameter.empty:
        return text
    default = repr(parameter.default)
    return f"{text}={'...' if ' at 0x' in default else default.replace(' ', '')}"


def _members(cls):
    for name, member in inspect.getmembers_static(cls):
        owner = next((base for base in cls.__mro__ if name in vars(base)), object)
        is_public = not name.startswith("_") or name == "__call__"
        is_hint = type(member).__module__.startswith("minigraph.hints")
        if is_public and not is_hint and owner.__module__.startswith("minigraph"):
            yield name, getattr(cls, name) if inspect.isroutine(member) else None


def _namespaces():
    for title, module in make_api.namespaces().items():
        yield title, {name: getattr(module, name) for name in make_api.public_names(module)}
    for name in ("eager", "framework", "layers", "legacy_seq2seq", "seq2seq"):
        module = importlib.import_module(f"minigraph.contrib.{name}")
        assert module is getattr(contrib, name)
        yield f"minigraph.contrib.{name}", MODULES[f"tf.contrib.{name}"]()
    for title, names in MODULES.items():
        yield title, names()


def listing():
    """Yield each public path with its parameters. A second path to one object has none."""
    seen = {}
    for title, names in _namespaces():
        for name, value in names.items():
            home = getattr(value, "__module__", None) or "minigraph"
            if home.partition(".")[0] in ("typing", "collections", "__future__"):
                continue
            is_new = id(value) not in seen
            seen[id(value)] = value
            yield f"{title}.{name}", parameters_of(value) if is_new else None
            if is_new and inspect.isclass(value):
                for member_name, member in _members(value):
                    yield f"{title}.{name}.{member_name}", parameters_of(member)


if __name__ == "__main__":
    for path, parameters in listing():
        print(path, *parameters or [], sep="\t")
