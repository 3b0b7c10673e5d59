"""What `print(model)` shows: each layer's settings and size, with nested layers indented."""

import inspect
from typing import Any

from minigraph.layers.contents import Container
from minigraph.layers.paths import Paths


def describe(model: Any) -> str:
    layers, lines = Paths(model).layers, []
    for layer, prefix in layers.items():
        depth = sum(prefix.startswith(outer) for outer in layers.values()) - 1
        lines.append("  " * depth + (prefix and f"{prefix[:-1]}: ") + _one_line(layer))
    return "\n".join(lines)


def _one_line(layer: Any) -> str:
    facts = [f"{name}={value}" for name, value in _settings(layer).items()]
    if count := layer.count_params():
        facts.append(f"{count:,} parameters")
    elif layer.has_variables and not layer.built:
        facts.append("not built yet")
    facts += ["frozen"] * (not layer._trainable)
    return f"<{type(layer).__name__} {layer.name!r}" + (" " * bool(facts)) + ", ".join(facts) + ">"


def _settings(layer: Container) -> dict[str, str]:
    """Return the arguments that the layer has kept under their names, unless they are defaults."""
    settings = {}
    for name, parameter in inspect.signature(type(layer).__init__).parameters.items():
        value, default = vars(layer).get(name), parameter.default
        if inspect.isfunction(value) and value is not default:
            settings[name] = value.__name__
        elif isinstance(value, (int, float, str, tuple)) and name != "name":
            parts = value if isinstance(value, tuple) else [value]
            is_plain = all(isinstance(part, (int, float, str)) for part in parts)
            if is_plain and value != default and set(parts) != {default}:
                settings[name] = repr(value)
    return settings
